"""When a reader is asked for record batches, and how those say what their rows are."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cachepipe.arrow import labels
from cachepipe.arrow.buffers import pieces
from cachepipe.arrow.declared import Declared
from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.encode import as_read, with_shape
from cachepipe.arrow.json_exchange import imported
from cachepipe.arrow.types import arrow_numbers
from cachepipe.engine.ops.base import Consumer
from cachepipe.engine.run.blocks import ArrowBlock, Block
from cachepipe.engine.run.item_locations import Trail
from cachepipe.formats.found import AsArrow
from cachepipe.plan.nodes import Scope
from cachepipe.plan.readers import Read


def arrow_for(consumer: Consumer, node: Read, gives_lists: bool, threads: int) -> AsArrow | None:
    """Return None where the consumer needs Python values, so that Arrow would only add a step."""
    gives_dicts = not gives_lists and node.reader != "read_lines"
    if consumer is None or (node.with_name and not gives_dicts):
        return None
    if isinstance(consumer, Declared):
        stated = [*(consumer.schema or ()), *(consumer.some_types or ())]
        # Dicts that are stored as maps or as JSON text must keep just the keys that they have.
        if consumer.json or any("map<" in str(f.type) or "json" in str(f.type) for f in stated):
            return None
        if node.with_name:  # the dicts are then nested in a column
            return AsArrow(threads)
        return AsArrow(threads, True, consumer.names, consumer.typed_names)
    # Workers are sent Arrow at less cost. A filter is not, as it may edit the rows that it passes.
    is_for_workers = consumer.scope <= Scope.BATCH and threads > 1 and not consumer.drops_items
    return AsArrow(threads) if gives_dicts and (consumer.takes_arrow or is_for_workers) else None


def dict_rows(batch: pa.RecordBatch, name: str | None, trail: Trail) -> Block:
    """Return the rows as dicts, or with a file's `name` as `(name, dict)` pairs."""
    batch = imported(batch, lambda: trail.where(0) if len(batch) else "an empty file")
    batch = labels.names_in_fields(batch)
    if name is None:
        return ArrowBlock(as_read(batch), trail)
    if not name.isprintable():  # the name of an old archive's member need not be UTF-8
        return Block([(name, row) for row in batch_rows(batch)], trail)
    text = name.encode()
    names = pieces(text * len(batch), np.arange(len(batch) + 1) * len(text))
    pairs = pa.RecordBatch.from_arrays([names, batch.to_struct_array()], ["0", "1"])
    return ArrowBlock(with_shape(as_read(pairs), "tuple"), trail)


def list_rows(fields: pa.RecordBatch, names: Sequence[str] | None, trail: Trail) -> Block:
    """Return rows of CSV fields as the row writer stores lists: whole, or split under `names`."""
    count, width = fields.shape
    if names is not None:
        lists = with_shape(as_read(fields), "list")
        is_split = len(names) == width > 1  # the writer has its own rules for the other cases
        return ArrowBlock(lists, trail) if is_split else Block(batch_rows(lists), trail)
    by_row = np.arange(count * width).reshape(width, count).T.ravel()
    items = pa.concat_arrays(fields.columns).take(arrow_numbers(by_row))
    values = pa.ListArray.from_arrays(
        arrow_numbers(np.arange(count + 1, dtype=np.int32) * width), items
    )
    return value_rows(pa.RecordBatch.from_arrays([values], ["value"]), trail)


def value_rows(column: pa.RecordBatch, trail: Trail) -> Block:
    return ArrowBlock(with_shape(as_read(column), "value"), trail)
