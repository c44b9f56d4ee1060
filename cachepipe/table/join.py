"""What was read from several parts, put together in the order asked for."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.table.schema import conform, rows_before, unify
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
    schema, result = batches[0].schema, []
    placed = list(zip(itertools.accumulate(map(len, batches), initial=0), batches, strict=False))
    for before, batch in placed:
        with rows_before(before):
            schema = unify(schema, batch)
    for before, batch in placed:
        with rows_before(before):
            result.append(conform(batch, schema))
    return result
