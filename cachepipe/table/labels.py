"""`Dataset.encode_labels` and `Dataset.label_names`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from cachepipe.arrow.encode import KnownRows
from cachepipe.arrow.labels import Name, names_in
from cachepipe.arrow.passed_on import Slot
from cachepipe.arrow.types import Array
from cachepipe.table.coding import CodedTable, Coding
from cachepipe.table.column_reads import columns_of, counted_pieces
from cachepipe.table.composed import side_by_side
from cachepipe.table.index import as_array
from cachepipe.table.mapping import mapped_pieces
from cachepipe.table.parts import Part, RowsOrBatch, Step
from cachepipe.table.selection import check_columns, named_values
from cachepipe.table.view import View

_UNLABELLED = -1  # as in the Hub's test splits


def encoded(view: View, column: str, names: Iterable[Name] | None) -> View:
    check_columns([column], columns_of(view))
    given = None if names is None else _checked(names)
    if (old := _names_of(view, column)) is not None:
        if given is None or given == old:
            return view
        new = {name: number for number, name in enumerate(given)}
        numbers: dict[Any, int] = {at: new[name] for at, name in enumerate(old) if name in new}
        coding = Coding(column, {_UNLABELLED: _UNLABELLED, **numbers}, given)
        if not view.streamed:
            used = (old[at] for at in _values_in(view, column) if at in range(len(old)))
            Coding(column, new, given).numbers_of(list(used))
    else:
        if given is None:
            view.refuse_if_streamed("encode_labels() with no names", "Give it the names.")
        values = [] if view.streamed else _values_in(view, column)
        given = _in_order(values, column) if given is None else given
        coding = Coding(column, {name: number for number, name in enumerate(given)}, given)
        coding.numbers_of(values)  # fail now, and not in the middle of an epoch
    parts = tuple(_coded(part, coding) for part in view.parts)
    return View(parts, view.index, view.owners, view.known_names, view.marks)


def _coded(part: Part, coding: Coding) -> Part:
    if part.steps:
        return part.then(Step.coding(coding))
    table, rows = part.table, range(part.table.length)
    return Part(side_by_side(part.shape, (table, rows), (CodedTable(table, coding), rows)))


def label_names(view: View, column: str) -> list[Name]:
    check_columns([column], columns_of(view))
    if (names := _names_of(view, column)) is None:
        raise ValueError(
            f"The column {column!r} has no label names. It loses them if a function changes it, or "
            f"if it is joined to one with other names. Number its values with "
            f"encode_labels({column!r}), as the last step."
        )
    return names


def _names_of(view: View, column: str) -> list[Name] | None:
    found, position = [], columns_of(view).index(column)
    for number, part in enumerate(view.parts):
        if not part.steps:
            found.append(part.table.label_names().get(column))
        elif any(p.table.label_names() or any(s.coded for s in p.steps) for p in part.walk()):
            pieces = (
                piece for rows in _telling_rows(view, number) for piece in mapped_pieces(part, rows)
            )
            found += [_names_in_piece(piece, column, position) for piece in pieces]
        else:
            return None
    return found[0] if found and all(names == found[0] for names in found) else None


def _names_in_piece(piece: RowsOrBatch, column: str, position: int) -> list[Name] | None:
    if not isinstance(piece, KnownRows):
        return None
    slot: Slot = position if isinstance(piece[0], tuple) else None
    field = piece.fields.get(column if isinstance(piece[0], Mapping) else slot)
    return None if field is None else names_in(field)


def _telling_rows(view: View, number: int) -> Iterator[Any]:
    """Yield a row of each stored label, as a function may change some labels and not others."""
    index = as_array(view.index)
    own = index if view.owners is None else index[view.owners == number]
    chosen: set[int] = set()
    for table in () if view.streamed else (part.table for part in view.parts[number].walk()):
        for name in table.label_names():
            values = table.only((name,)).values(own)[0]
            rows = dict(zip(values, own.tolist(), strict=True))
            chosen.update(row for label, row in rows.items() if label is not None)
    if not view.streamed:
        chosen.update(_rows_of_coded_labels(view.parts[number], own))
    return (range(row, row + 1) for row in sorted(chosen) or own[:1].tolist())


def _rows_of_coded_labels(part: Part, rows: Array) -> Iterator[int]:
    """Labels that were numbered between two functions are found only by calling the first."""
    for at, step in enumerate(part.steps):
        if step.coded and not all(later.is_edit for later in part.steps[at:]):
            before = View((replace(part, steps=part.steps[: at + 1]),), rows, None, None)
            unseen = set(range(len(step.coded.names)))
            for row, found in zip(rows.tolist(), before.only(step.coded.column), strict=True):
                if (label := next(iter(named_values(found, None).values()))) in unseen:
                    unseen.remove(label)
                    yield row
                if not unseen:
                    break


def check_numbered_alike(views: Sequence[View]) -> None:
    """Refuse to concatenate datasets in which one number would mean two things."""
    stored = [[each.table.label_names() for each in view.parts[0].walk()] for view in views]
    coded = [
        {s.coded.column: list(s.coded.names) for s in v.parts[0].steps if s.coded} for v in views
    ]
    known: dict[str, list[Name]] = {}
    for names in itertools.chain(*stored, coded):
        for column in [
            column for column, own in names.items() if known.setdefault(column, own) != own
        ]:
            # A map may have numbered them anew, and then they have no names.
            kept = (_names_of(view, column) for view in views if column in columns_of(view))
            if len({tuple(each) for each in kept if each is not None}) > 1:
                raise ValueError(
                    f"These datasets number the labels in {column!r} differently, so one "
                    "number would mean two things. Give each the same names first, with "
                    f"encode_labels({column!r}, names)."
                )


def _values_in(view: View, column: str) -> list[Any]:
    """Return the distinct values of a column, without None."""
    found: dict[Any, None] = {}
    for values, _ in counted_pieces(view.only(column), column):
        if odd := [kind for kind in set(map(type, values)) if not issubclass(kind, Name | None)]:
            raise TypeError(
                f"encode_labels numbers a column of text, numbers or booleans, but {column!r} "
                f"holds a {odd[0].__name__}. Convert it with map first."
            )
        found |= dict.fromkeys(values)
    return [value for value in found if value is not None]


def _in_order(values: list[Any], column: str) -> list[Name]:
    if any(value != value for value in values):
        raise ValueError(f"The column {column!r} holds NaN, which is no label. Map it to None.")
    try:
        return sorted(values)
    except TypeError:
        raise TypeError(
            f"The column {column!r} holds both text and numbers, which have no order. Give `names`."
        ) from None


def _checked(names: Iterable[Name]) -> list[Name]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str | bytes | Set | Mapping)
    listed = [n.item() if isinstance(n, np.generic) else n for n in names] if is_list else []
    if not is_list or not all(isinstance(name, Name) for name in listed):
        raise TypeError(
            f'names is a list in the order of the numbers, like ["no", "yes"]: {names!r}'
        )
    if len(set(listed)) < len(listed):
        twice = next(name for name in listed if listed.count(name) > 1)
        raise ValueError(f"names has {twice!r} twice. Each label has one number.")
    return listed
