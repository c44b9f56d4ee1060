"""Views end to end, as one view of all their parts."""

import itertools
from collections.abc import Sequence

import numpy as np

from cachepipe.table.index import as_array, as_run
from cachepipe.table.view import View


def concat_views(views: Sequence[View]) -> View:
    filled = [view for view in views if len(view.index)]
    if len(filled) < 2:
        return (filled or views)[0]
    names = {view.known_names: None for view in filled}
    known = [columns for columns in names if columns is not None]
    for other in known[1:]:
        if set(other) != set(known[0]) or any(v.parts[0].table.shape != "dict" for v in filled):
            raise ValueError(
                f"Cannot join a dataset with the columns {known[0]} and one with {other}. "
                "Use select_columns or map to give them the same columns."
            )
    numbers = dict(zip(filled[0].parts, itertools.count()))
    owners = []
    for view in filled:
        if view.owners is None:
            owners.append(np.empty(len(view.index), np.int64))
            owners[-1].fill(numbers.setdefault(view.parts[0], len(numbers)))
        elif view is filled[0]:
            owners.append(view.owners)
        else:
            renumbered = np.array([numbers.setdefault(part, len(numbers)) for part in view.parts])
            owners.append(renumbered[view.owners])
    index = np.concatenate([as_array(view.index) for view in filled])
    known_names = None if None in names else known[0]
    marks = frozenset[str]().union(*(view.marks for view in filled))
    if len(numbers) == 1:
        return View(tuple(numbers), as_run(index), None, known_names, marks)
    return View(tuple(numbers), index, np.concatenate(owners), known_names, marks)
