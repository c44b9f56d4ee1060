"""`Dataset.with_columns`: two views of one length, side by side."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cachepipe.arrow.types import Array, Shape
from cachepipe.table.arrays import table_of_arrays
from cachepipe.table.column_reads import columns_of
from cachepipe.table.composed import side_by_side
from cachepipe.table.index import Index, as_array, as_run, grouped, pick
from cachepipe.table.parts import Part, Step
from cachepipe.table.view import View


def with_columns(view: View, other: View) -> View:
    """Each pair of parts that meet in some row becomes one part, so a part's types stay uniform."""
    if len(view) != len(other):
        given = ", ".join(map(repr, other.known_names or ())) or "the other dataset"
        raise ValueError(
            f"with_columns needs a value for each of the {len(view):,} rows, but got "
            f"{len(other):,} for {given}. Make the new columns from this very dataset, with no "
            "filter and no row left out, or match the rows by a key with Pipe.join."
        )
    parts = []
    pairs = list(_pairs(view, other))
    for ours, theirs, positions in pairs:
        rows = [_regular(pick(each.index, positions)) for each in (view, other)]
        parts.append(_joined(ours, rows[0], theirs, rows[1]))
    names = None if any(part.steps for part in parts) else parts[0].table.names
    marks = view.marks | other.marks
    if len(parts) == 1:
        return View(tuple(parts), range(len(view)), None, names, marks)
    numbered, owners = np.empty((2, len(view)), np.int64)
    for number, (_, _, positions) in enumerate(pairs):
        numbered[as_array(positions)] = np.arange(len(positions))
        owners[as_array(positions)] = number
    return View(tuple(parts), numbered, owners, names, marks)


def as_column(name: str, values: Any) -> View:
    """Return an array, or a view of one column, as a view of the column `name`."""
    if not isinstance(values, View):
        return View.of(table_of_arrays({name: values}, copies_flat=True))
    names = columns_of(values)
    if len(names) > 1:
        raise ValueError(
            f"The dataset for {name!r} must have one column, but has {names}. Choose one with "
            "select_columns, or add them all with with_columns(dataset)."
        )
    return values.map((Step.renaming(((names[0], name),)),)) if names else values


def _pairs(view: View, other: View) -> Iterator[tuple[Part, Part, Index]]:
    if view.owners is None and other.owners is None:
        yield view.parts[0], other.parts[0], range(len(view))
        return
    count = len(other.parts)
    for pair, positions in grouped(_owners(view) * count + _owners(other), np.arange(len(view)))[0]:
        yield view.parts[pair // count], other.parts[pair % count], positions


def _owners(view: View) -> Array:
    return np.zeros(len(view), np.int64) if view.owners is None else view.owners


def _regular(rows: Index) -> Index:
    return rows if isinstance(rows, range) else as_run(rows)


def _joined(ours: Part, our_rows: Index, theirs: Part, their_rows: Index) -> Part:
    shape = ours.shape
    if not ours.steps and shape != "dict":
        keeps_value = theirs.steps or theirs.table.names == ours.table.names
        shape = "value" if shape == "value" and keeps_value else "tuple"
    if not ours.steps and not theirs.steps:
        return Part(side_by_side(shape, (ours.table, our_rows), (theirs.table, their_rows)))
    # Only a call tells what a function gives, so these are joined row by row.
    their_shape = theirs.shape if theirs.steps else "dict"
    beside = _at_rows(theirs, their_rows, their_shape)
    return _at_rows(ours, our_rows, shape).then(Step.adding(beside))


def _at_rows(part: Part, rows: Index, shape: Shape) -> Part:
    """Return a part whose row `i` is row `rows[i]` of this one."""
    steps = (
        replace(step, beside=_at_rows(step.beside, rows, step.beside.shape))
        if step.beside
        else step
        for step in part.steps
    )
    return Part(side_by_side(shape, (part.table, rows)), tuple(steps))
