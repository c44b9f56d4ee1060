"""Turning a finished pass's results into pointers at its rows, wherever that loses nothing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.types import Array
from cachepipe.arrow.weight import weight
from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.digests import Digester
from cachepipe.engine.reuse.results import Form, Layout, Result, Results, Rows, parts_in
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
        in_rows = [True] * len(forms)
    elif stored or not all(has_values):
        parts = source.parts_at(positions)
        in_rows = _are_in_rows(stored, forms, rows, parts) if stored else [False] * len(forms)
    else:
        in_rows = [False] * len(forms)
    moved, encoder, size = [], values.Encoder(is_lenient=False), weight(parts)
    for at, (form, value) in enumerate(zip(forms, own_values, strict=True)):
        key = keys[16 * at : 16 * at + 16]
        if in_rows[at] or not form.parts:
            moved.append(Result(key, form, None, rows[at]))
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


def _are_in_rows(
    stored: StoredRows, forms: list[Form], rows: Sequence[int], parts: list[list[Rows]]
) -> list[bool]:
    try:
        theirs = parts_in(stored, forms, rows)
    except (CachepipeError, pa.ArrowException, KeyError, IndexError):  # they have other columns
        return [False] * len(forms)
    digest = Digester()
    layouts = {layout for form in set(forms) for layout, _ in form.parts}
    has_arrow = any(layout.is_arrow for layout in layouts)
    if not has_arrow and (ours := digest(parts)) and ours == digest(theirs):
        return [True] * len(forms)

    def is_same(layout: Layout, ours: Any, other: Any) -> bool:
        if layout.is_arrow:  # a dataset may merge the dictionaries of its rows
            return not layout.has_dictionary and bool(ours.equals(other))
        return bool(own := digest(ours)) and own == digest(other)

    return [
        all(map(is_same, (layout for layout, _ in form.parts), ours, other))
        for form, ours, other in zip(forms, parts, theirs, strict=True)
    ]
