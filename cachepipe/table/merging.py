"""What was read from several parts, put together in the order asked for."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.types import Array
from cachepipe.table.index import Index
from cachepipe.table.ragged import Ragged
from cachepipe.tracebacks import call_notes


def in_pieces(read: Callable[[Index], Any], rows: Index) -> list[Any]:
    """Return `[read(rows)]`, or several results in order where one would outgrow Arrow's offsets.

    An Arrow array of text or lists holds at most 2**31 bytes or items.
    """
    try:
        return [read(rows)]
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        if len(rows) < 2 or call_notes(error):  # A user's function raised one that has notes.
            raise
    half = len(rows) // 2
    return in_pieces(read, rows[:half]) + in_pieces(read, rows[half:])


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
    if all(isinstance(piece, Ragged) for piece in pieces):
        return _joined_ragged(pieces, order)
    arrays = all(isinstance(piece, np.ndarray) for piece in pieces)
    if not arrays or len({(piece.dtype, piece.shape[1:]) for piece in pieces}) > 1:
        return None
    array = np.concatenate(pieces)
    return array if order is None else array[order]


def _joined_ragged(pieces: list[Ragged], order: Array | None) -> Ragged | None:
    kinds = {(piece.values.dtype, piece.values.shape[1:]) for piece in pieces}
    if len(kinds) > 1 or any(piece.axis for piece in pieces):
        return None
    values = np.concatenate([piece.values for piece in pieces])
    lengths = np.concatenate([piece.lengths for piece in pieces])
    if order is not None:
        stops = lengths.cumsum()
        bounds = zip((stops - lengths)[order].tolist(), stops[order].tolist(), strict=True)
        values, lengths = np.concatenate([values[a:b] for a, b in bounds]), lengths[order]
    return Ragged(values, np.concatenate([[0], lengths.cumsum()]))


def join_exactly(schemas: Sequence[pa.Schema]) -> bool:
    """Return whether rows of these schemas keep their Python values when they are unified."""

    def form(kind: pa.DataType) -> object:
        if types.is_list(kind):
            return types.stored_as(kind), form(kind.value_type)
        if pa.types.is_integer(kind) and kind != pa.uint64():  # no type holds that and int64
            return int
        return str if types.is_text(kind) else kind

    first, *others = ({field.name: form(field.type) for field in schema} for schema in schemas)
    return all(other == first for other in others)


def unified(batches: Sequence[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(batches) == 1:
        return list(batches)
    from cachepipe.arrow.schema import conform, rows_before, unify

    schema, result = batches[0].schema, []
    placed = list(zip(itertools.accumulate(map(len, batches), initial=0), batches, strict=False))
    for before, batch in placed:
        with rows_before(before):
            schema = unify(schema, batch, all_rows=lambda: batches)
    for before, batch in placed:
        with rows_before(before):
            result.append(conform(batch, schema))
    return result
