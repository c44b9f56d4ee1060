"""Replacing a column of text by its token ids."""

import itertools
import re
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import token_ids, types
from cachepipe.arrow.decode import assemble, batch_shape, python_values
from cachepipe.arrow.encode import with_shape
from cachepipe.arrow.passed_on import Fields
from cachepipe.engine.ops.bad_rows import without_bad_rows
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.ops.columns import column_of, columns_of, fields_by_name
from cachepipe.engine.ops.encoders import encoder_of
from cachepipe.engine.run.blocks import ArrowBlock, Block, KnownBlock
from cachepipe.errors import CachepipeError
from cachepipe.plan.tokenize import Tokenize

_CHARACTERS_AT_ONCE = 2**21  # while it is encoded, text takes many times its size
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@runs(Tokenize)
class TokenizeOp(Op):
    def __init__(self, node: Tokenize, context: object) -> None:
        self._node, self._encoder = node, encoder_of(node)

    def push(self, block: Block) -> Iterator[Block]:
        return without_bad_rows(self._node, self._tokenized, block)

    def _tokenized(self, block: Block) -> Block:
        node = self._node
        if (batch := block.arrow()) is not None:
            name = batch.schema.names[0] if batch_shape(batch) == "value" else node.column
            texts = column_of(ArrowBlock(batch, block.trail), name, "tokenize")
            ids = self._ids(python_values(texts), block)
            return ArrowBlock(self._replaced(batch, name, ids), block.trail)
        rows = self._dicts(block)
        ids = self._ids(column_of(Block(rows, block.trail), node.column, "tokenize"), block)
        if set(map(len, rows)) == {1}:
            return ArrowBlock(with_shape(pa.record_batch([ids], [node.into]), "dict"), block.trail)
        # The other columns may hold any object, so they stay Python values.
        given = fields_by_name(block, list(rows[0]))
        fields: Fields = {name: each for name, each in given.items() if name != node.column}
        rows = list(map(self._with_ids, rows, python_values(ids)))
        return KnownBlock(rows, block.trail, None, {**fields, node.into: pa.field("", ids.type)})

    def _dicts(self, block: Block) -> list[Any]:
        items = list(block.items())
        if all(isinstance(item, dict | Mapping) for item in items):
            return items
        if not any(isinstance(item, Mapping | tuple) for item in items):
            return [{self._node.column: item} for item in items]
        columns = columns_of(block, "tokenize")
        return assemble(list(columns.values()), list(columns), "dict")

    def _with_ids(self, row: Mapping[str, Any], ids: list[int]) -> dict[str, Any]:
        column, into = self._node.column, self._node.into
        pairs = ((name, value) for name, value in row.items() if name == column or name != into)
        return dict((into, ids) if pair[0] == column else pair for pair in pairs)

    def _replaced(self, batch: pa.RecordBatch, name: str, ids: pa.Array) -> pa.RecordBatch:
        into = self._node.into
        if into != name and into in batch.schema.names:
            batch = batch.drop_columns([into])
        return with_shape(batch.set_column(batch.schema.get_field_index(name), into, ids), "dict")

    def _ids(self, texts: list[Any], block: Block) -> pa.Array:
        column, where = self._node.column, block.where(0)
        if not all(isinstance(text, str) for text in texts):
            raise CachepipeError(
                f"tokenize needs text in the column {column!r}, but {where} has "
                f"{reprlib.repr(texts[0])}. Convert or drop such rows in an earlier stage."
            )
        groups = np.cumsum(list(map(len, texts))) // _CHARACTERS_AT_ONCE
        edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(texts)]
        all_ids, all_lengths = [], [np.zeros(1, np.int64)]
        for start, stop in itertools.pairwise(edges):
            try:
                ids, lengths = self._encoder.encode(texts[start:stop])
            except Exception as error:
                is_broken = _SURROGATE.search(texts[0])  # the library's own message misleads
                raise CachepipeError(
                    f"The tokenizer failed on the column {column!r} of {where}: "
                    f"{'it has a lone surrogate' if is_broken else error}. Mend or drop such rows "
                    "in an earlier stage."
                ) from error
            # A vocabulary may have gaps, and a post-processor may add ids from beyond it.
            largest = max(self._encoder.size - 1, int(ids.max(initial=0)))
            all_ids.append(ids.astype(np.min_scalar_type(largest)))
            all_lengths.append(lengths)
        items = types.arrow_numbers(np.concatenate(all_ids))
        kind = pa.list_(token_ids.item_field(items.type))
        return types.make_list(kind, np.concatenate(all_lengths).cumsum(), items)
