"""Turning a finished pass's results into pointers at its rows, wherever that loses nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.types import Array
from cachepipe.arrow.weight import weight
from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.digests import Digester
from cachepipe.engine.reuse.results import Form, Result, Results, Rows, parts_in, with_numbers
from cachepipe.engine.reuse.stored_rows import StoredRows
from cachepipe.errors import CachepipeError
from cachepipe.threads import checkpoint
from cachepipe.writer.row_files import same_schema

_COMPARED_BYTES, _MOST_COMPARED = 8 * 2**20, 4096  # at once


def settled(
    source: Results, positions: Array, rows: Array, stored: StoredRows | None, left_out: list[int]
) -> Iterator[Result]:
    """Yield some of a table's results. They gave the rows from `rows` on, among those offered."""
    if left_out:  # one that lost a row is made again by a retry
        ends = rows + [form.counts[-1] for form in source.forms_at(positions)]
        before = np.searchsorted(left_out, rows)
        is_whole = before == np.searchsorted(left_out, ends)
        positions, rows = positions[is_whole], (rows - before)[is_whole]
    start, count = 0, 16
    while start < len(positions):
        checkpoint()
        chosen = slice(start, start := start + count)
        found, each = _moved(source, positions[chosen], rows[chosen].tolist(), stored)
        count = max(1, min(4 * count, _MOST_COMPARED, _COMPARED_BYTES // each))
        yield from found


def _moved(
    source: Results, positions: Array, rows: Sequence[int], stored: StoredRows | None
) -> tuple[list[Result], int]:
    """Return results as a pass keeps them, and about how many bytes each has."""
    keys, forms = source.keys[positions].tobytes(), source.forms_at(positions)
    own_values, parts = source.values_at(positions), []
    has_values = [value is not None for value in own_values]
    if not any(has_values) and _have_one_type(source.stored_rows, stored):
        in_rows: Sequence[Form | None] = forms
    elif stored or not all(has_values):
        parts = source.parts_at(positions)
        in_rows = _forms_in_rows(stored, forms, rows, parts) if stored else [None] * len(forms)
    else:
        in_rows = [None] * len(forms)
    moved, encoder, size = [], values.Encoder(is_lenient=False), weight(parts)
    for at, (form, value) in enumerate(zip(forms, own_values, strict=True)):
        key = keys[16 * at : 16 * at + 16]
        if in_rows[at] or not form.parts:
            moved.append(Result(key, in_rows[at] or form, None, rows[at]))
            continue
        try:
            pairs = zip(form.parts, parts[at], strict=True) if value is None else ()
            made = value or values.joined(
                [layout.encode(its, encoder) for (layout, _), its in pairs]
            )
        except values.Unstorable:
            continue
        size += len(made)
        moved.append(Result(key, form, made))
    return moved, size // len(forms) + 1


def _have_one_type(old: StoredRows | None, new: StoredRows | None) -> bool:
    """Rows that came back exactly from one then do from the other."""
    if not (old and new):
        return False
    return old.own.shape == new.own.shape and same_schema(old.own.schema, new.own.schema)


def _forms_in_rows(
    stored: StoredRows, forms: list[Form], rows: Sequence[int], parts: list[list[Rows]]
) -> Sequence[Form | None]:
    """Return for each result the form under which the rows give it back exactly, if any."""
    forms = [form._replace(numbers=()) if form.numbers else form for form in forms]
    try:
        theirs = parts_in(stored, forms, rows)
    except (CachepipeError, pa.ArrowException, KeyError, IndexError):  # they have other columns
        return [None] * len(forms)
    digest = Digester()

    def are_same(ours: Any, other: Any) -> bool:
        return bool(own := digest(ours)) and own == digest(other)

    def form_of(form: Form, ours: list[Rows], other: list[Rows]) -> Form | None:
        if any(layout.has_dictionary for layout, _ in form.parts):  # a dataset may merge those
            return None
        if any(layout.is_arrow for layout, _ in form.parts):
            is_arrow = all(layout.is_arrow for layout, _ in form.parts)
            return form if is_arrow and all(map(pa.RecordBatch.equals, ours, other)) else None
        with suppress(TypeError, ValueError, LookupError, OverflowError):
            numbers = _numbers_in(ours[0][0], other[0][0])
            if are_same(ours, [with_numbers(each, numbers) for each in other]):
                return form._replace(numbers=numbers)
        return None

    has_arrow = any(layout.is_arrow for form in set(forms) for layout, _ in form.parts)
    if not has_arrow and are_same(parts, theirs):
        return forms
    return list(map(form_of, forms, parts, theirs))


def _numbers_in(ours: Any, stored: Any) -> tuple[tuple[Any, str], ...]:
    """Return the columns of a row that hold NumPy's numbers, or ints that came back as floats."""
    if not isinstance(ours, dict | tuple):
        return tuple((None, name) for _, name in _numbers_in((ours,), (stored,)))
    return tuple(
        (slot, "int" if type(value) is int else value.dtype.str)
        for slot, value in (ours.items() if isinstance(ours, dict) else enumerate(ours))
        if isinstance(value, np.number | np.bool_)
        or (type(value), type(stored[slot])) == (int, float)
    )
