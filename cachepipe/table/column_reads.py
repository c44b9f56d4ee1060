"""Reading one column of a view from end to end: `ds["text"]` and `counts`."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encodings, types
from cachepipe.arrow.decode import python_values
from cachepipe.table.columns import batch_column_of
from cachepipe.table.index import Index
from cachepipe.table.merging import unified
from cachepipe.table.selection import check_columns, named_values
from cachepipe.table.view import View

_COUNTED_TOGETHER_BYTES = 2**23


def columns_of(view: View) -> tuple[str, ...]:
    """Unlike `View.names`, this takes rows that Arrow cannot hold, such as decoded images."""
    if view.known_names is not None or not len(view):
        return view.names
    rows = view.known_rows(range(1))
    return tuple(named_values(rows[0], rows.names))


def narrowed(view: View, column: str) -> View:
    """Return a view of one column, whose functions give the same at every reading."""
    if view.known_names is not None or len(view):
        check_columns([column], columns_of(view))
    return view.only(column).seeded()


def values_at(narrow: View, positions: Index) -> list[Any]:
    """Return values of a view of one column, as they are in its rows."""
    if narrow.known_names is not None:
        return [value for batch in narrow.batches(positions) for value in python_values(batch[0])]
    return [next(iter(named_values(row, None).values())) for row in narrow.rows(positions)]


def whole_column(view: View, column: str) -> Any:
    if view.known_names is not None and not view.streamed:
        return view.only(column).take(range(len(view)))[column]
    # A piece at a time, so that a function's other results and streamed files are let go.
    narrow = view.only(column)
    if not len(view):
        return [] if view.known_names is None else narrow.take(range(0))[column]
    batches = unified([batch for cut in narrow.stored_cuts() for batch in narrow.batches(cut)])
    return batch_column_of([batch.column(0) for batch in batches])


def counts(view: View, column: str) -> dict[Any, int]:
    found: Counter[Any] = Counter()
    for values, numbers in _counted_pieces(narrowed(view, column), column):
        for value, number in zip(values, numbers, strict=True):
            is_plain = type(value) in (str, int, bytes)
            found[value if is_plain else _as_key(value, column)] += number
    return dict(found.most_common())


def _counted_pieces(narrow: View, column: str) -> Iterator[tuple[list[Any], list[int]]]:
    """Yield values, and how often each was met. A value may be yielded many times."""
    import pyarrow.compute as pc

    if narrow.known_names is None:  # A function's values may have no one Arrow type.
        for cut in narrow.stored_cuts():
            yield values_at(narrow, cut), [1] * len(cut)
        return
    for array in _in_bundles(narrow.column_pieces(column)):
        kind = array.type
        if types.is_text(kind) or types.is_bytes(kind) or _is_countable(kind):
            counted = pc.value_counts(array)
            yield python_values(counted.field(0)), counted.field(1).to_pylist()
        else:
            yield from ((python_values(chunk), [1] * len(chunk)) for chunk in array.chunks)


def _is_countable(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind)) and kind not in (pa.float16(), pa.null())


def _in_bundles(pieces: Iterator[pa.Array]) -> Iterator[pa.ChunkedArray]:
    """Gather small pieces of one type, so that a common value is decoded once for them all."""
    held: list[pa.Array] = []
    size = 0
    for piece in map(encodings.plain, pieces):
        if held and (size > _COUNTED_TOGETHER_BYTES or piece.type != held[0].type):
            yield pa.chunked_array(held)
            held, size = [], 0
        held.append(piece)
        size += piece.nbytes
    if held:
        yield pa.chunked_array(held)


def _as_key(value: Any, column: str) -> Any:
    """A list cannot be a dict's key, so it becomes a tuple. All NaNs become one."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(_as_key(item, column) for item in value)
    if isinstance(value, float) and value != value:
        return math.nan
    if type(value).__hash__ is None:
        raise TypeError(
            f"Cannot count the column {column!r}: a {type(value).__name__} cannot be a key of the "
            "result. Count a part of it, as in "
            f'ds.map(lambda row: {{"part": row[{column!r}][...]}}).counts("part").'
        )
    return value
