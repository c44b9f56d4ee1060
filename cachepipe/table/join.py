"""What was read from several parts, put together in the order asked for."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.table.schema import RowConflict, conform, unify
from cachepipe.table.types import Array


def ordered(lists: Sequence[list[Any]], order: Array | None) -> list[Any]:
    items = lists[0] if len(lists) == 1 else list(itertools.chain.from_iterable(lists))
    return items if order is None else list(operator.itemgetter(*order.tolist())(items))


def joined(pieces: list[Any], order: Array | None) -> Any:
    """Join the parts' shares of a batch's column, or return None if that takes Arrow."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if all(isinstance(piece, list) for piece in pieces):
        return ordered(pieces, order)
    arrays = all(isinstance(piece, np.ndarray) for piece in pieces)
    if not arrays or len({(piece.dtype, piece.shape[1:]) for piece in pieces}) > 1:
        return None
    array = np.concatenate(pieces)
    return array if order is None else array[order]


def unified(batches: Sequence[pa.RecordBatch]) -> list[pa.RecordBatch]:
    schema, before = batches[0].schema, 0
    for batch in batches:
        try:
            schema = unify(schema, batch)
        except RowConflict as conflict:
            raise conflict.shifted(before) from None
        before += len(batch)
    return [conform(batch, schema) for batch in batches]
