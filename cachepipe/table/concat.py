"""Views end to end, as one view of all their parts."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cachepipe.arrow.decode import assemble
from cachepipe.table.index import as_array, as_run
from cachepipe.table.labels import check_numbered_alike
from cachepipe.table.parts import Part
from cachepipe.table.shapes import ShapeCheck
from cachepipe.table.view import View


def concat_views(views: Sequence[View]) -> View:
    filled = [view for view in views if len(view.index)]
    if len(filled) < 2:
        return (filled or views)[0]
    check_numbered_alike(filled)
    numbers = dict(zip(filled[0].parts, itertools.count()))
    owners = []
    for view in filled:
        if view is filled[0]:  # It may have thousands of parts, as a replay buffer does.
            own = np.arange(len(view.parts))
        else:
            own = np.array([numbers.setdefault(part, len(numbers)) for part in view.parts])
        owners.append(own.repeat(len(view)) if view.owners is None else own[view.owners])
    parts = _of_one_shape(list(numbers), len(filled[0].parts))
    # A view that knows its names has no steps, so its many parts need no search.
    unnamed = [view for view in filled if view.known_names is None]
    if any(part.steps for view in unnamed for part in view.parts):
        parts, names = _with_shape_checks(parts), None
    else:
        names = parts[0].table.names
    index = np.concatenate([as_array(view.index) for view in filled])
    marks = frozenset[str]().union(*(view.marks for view in filled))
    if len(parts) == 1:
        return View(parts, as_run(index), None, names, marks)
    return View(parts, index, np.concatenate(owners), names, marks)


def _of_one_shape(parts: list[Part], settled: int) -> tuple[Part, ...]:
    """Give stored rows the shape of the first that are stored.

    The first `settled` parts are those of one view, and so agree already.
    """
    if first := _first_stored(parts):
        parts[settled:] = [part if part.steps else _like(first, part) for part in parts[settled:]]
    return tuple(parts)


def _with_shape_checks(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """Have mapped rows checked against the stored rows' shape, and against each other's."""
    # Where the same functions get rows of the same shape, the concat is not what makes them differ.
    work = _work(parts[0])
    if all(_work(part) == work for part in parts):
        return parts
    check = ShapeCheck()
    if first := _first_stored(parts):
        names = first.table.names
        check(assemble([[0]] * len(names), names, first.shape)[0])
    return tuple(_checked(part, check) if part.steps else part for part in parts)


def _first_stored(parts: Sequence[Part]) -> Part | None:
    return next((part for part in parts if not part.steps), None)


def _like(first: Part, part: Part) -> Part:
    table, names, shape = part.table, first.table.names, first.shape
    if table.names != names:
        # Between tuples, another order may be meant by name or by position.
        if set(table.names) != set(names) or "dict" not in (shape, part.shape):
            raise ValueError(
                f"Cannot join a dataset with the columns {names} and one with {table.names}. "
                "Use select_columns or map to give them the same columns."
            )
        table = table.only(names)
    elif part.shape == shape:
        return part
    return Part(table, new_shape=None if shape == table.shape else shape)


def _checked(part: Part, check: ShapeCheck) -> Part:
    *earlier, last = part.steps
    return Part(part.table, (*earlier, replace(last, check=check)), part.new_shape)


def _work(part: Part) -> list[object]:
    return [part.shape, *(id(step.function.fn) for step in part.steps)]
