"""Reading one column of a view from end to end: `ds["text"]` and `counts`."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encodings, types
from cachepipe.arrow.decode import numbers, python_values
from cachepipe.table.columns import batch_column_of
from cachepipe.table.index import Index
from cachepipe.table.merging import unified
from cachepipe.table.selection import check_columns, named_values
from cachepipe.table.view import View

_COUNTED_BYTES, _COUNTED_ROWS = 2**23, 2**16  # at a time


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
    for values, times in counted_pieces(narrowed(view, column), column):
        if not {str, int, bytes}.issuperset(map(type, values)):
            values = [_as_key(value, column) for value in values]
        found.update(values if times is None else dict(zip(values, times, strict=True)))
    # Where most values are met once, those are in order already, and only the others are sorted.
    repeated = itertools.compress(found.items(), map((1).__lt__, found.values()))
    return {**dict(sorted(repeated, key=operator.itemgetter(1), reverse=True)), **found}


def counted_pieces(narrow: View, column: str) -> Iterator[tuple[list[Any], list[int] | None]]:
    """Yield values. Where they are distinct, how often each was met comes with them."""
    import pyarrow.compute as pc

    if narrow.known_names is None:  # A function's values may have no one Arrow type.
        yield from ((values_at(narrow, cut), None) for cut in narrow.stored_cuts())
        return
    repeats = True  # Arrow saves making a Python value of each repeat, and else only costs.
    for piece in map(encodings.plain, narrow.column_pieces(column)):
        step = min(_COUNTED_BYTES * len(piece) // (piece.nbytes + 1) + 1, _COUNTED_ROWS)
        for array in (piece.slice(start, step) for start in range(0, len(piece), step)):
            if repeats and _is_countable(array.type):
                counted = pc.value_counts(array)
                repeats = len(counted) <= max(len(array) // 2, 16)
                yield python_values(counted.field(0)), numbers(counted.field(1)).tolist()
            else:
                yield python_values(array), None


def _is_countable(kind: pa.DataType) -> bool:
    """Not floats, as Arrow tells 0.0 from -0.0."""
    tests = types.is_text, types.is_bytes, pa.types.is_integer, pa.types.is_boolean
    return any(test(kind) for test in tests)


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
