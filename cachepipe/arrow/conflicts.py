"""The error for a row that cannot be stored: which row, which field, and what to do."""

import bisect
import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.types import FieldPath, Misfit
from cachepipe.errors import CachepipeError

T = TypeVar("T")

CONVERT = "Convert or drop such rows in an earlier stage."
CHANGE_COLUMNS = "Convert or drop such rows in an earlier stage, or change columns= or schema=."
CHANGE_TYPE = (
    "Change the column's type in schema=, or convert or drop such rows in an earlier stage."
)
_STEPS_SHOWN = 8


class RowConflict(CachepipeError):
    """A row that cannot be stored unchanged beside the others."""

    def __init__(
        self,
        row: int,
        column: str | None,
        reason: str,
        remedy: str = CHANGE_COLUMNS,
        path: FieldPath = (),
        place: str | None = None,
    ) -> None:
        super().__init__(row, column, reason, remedy, path, place)
        self.row, self.column, self.reason = row, column, reason
        self.remedy, self.path, self.place = remedy, path, place

    def __str__(self) -> str:
        what = f"row {self.row}"
        if self.column is not None:
            what += f", column {self.column!r}"
            what += f", field {field_name(self.column, self.path)}" if self.path else ""
        what += f" (from {self.place})" if self.place else ""
        return f"Cannot store {what}: {self.reason}. {self.remedy}"

    def shifted(self, rows: int) -> "RowConflict":
        """Return the same conflict for a block that has `rows` rows before it."""
        return RowConflict(self.row + rows, *self.args[1:])

    def at(self, place: str | None) -> "RowConflict":
        """Return the same conflict, naming where its row came from, as in "line 2 of b.jsonl"."""
        return RowConflict(
            self.row, self.column, self.reason, self.remedy, self.path, self.place or place
        )


def field_name(column: str, path: FieldPath) -> str:
    """Spell a nested field, as in "messages[].content"."""
    name = column
    for step in path[:_STEPS_SHOWN]:
        if isinstance(step, str) and step.isidentifier():
            name += f".{step}"
        else:
            name += "[]" if step is types.ITEMS else f"[{step!r}]"
    return name + "..." * (len(path) > _STEPS_SHOWN)


def how_to_use_json(column: str) -> str:
    listed = json.dumps([column], ensure_ascii=False)
    return f"pass json={listed} to .cache or load, or set json = {listed} in a TOML definition"


def json_remedy(column: str) -> str:
    return f"To keep such values as they are, store the column as JSON: {how_to_use_json(column)}."


@contextlib.contextmanager
def rows_before(count: int) -> Iterator[None]:
    """Give a conflict in a block its place among all rows."""
    try:
        yield
    except RowConflict as conflict:
        raise conflict.shifted(count) from None


def blaming_row(
    column: str | None,
    count: int,
    attempt: Callable[[int], T],
    remedy: Callable[[], str] = lambda: CONVERT,
) -> T:
    """Return `attempt(count)`, which works on that many leading rows, or name the row at fault."""
    misfits: dict[int, Misfit] = {}

    def outcome(rows: int) -> list[T]:
        try:
            return [attempt(rows)]
        except Misfit as misfit:
            misfits[rows - 1] = misfit
        except RecursionError:
            misfits[rows - 1] = Misfit(types.TOO_DEEP)
        return []

    if result := outcome(count):
        return result[0]
    row = bisect.bisect_left(range(count - 1), True, key=lambda row: not outcome(row + 1))
    raise RowConflict(row, column, str(misfits[row]), remedy(), misfits[row].path)


def first_row_with(array: pa.Array, path: FieldPath) -> int | None:
    """Return the first row that has a value at `path`. `None` and empty lists fit any type."""
    if array.null_count == len(array):
        return None
    if path and pa.types.is_struct(array.type):
        child = array.type.get_field_index(str(path[0]))
        return None if child < 0 else first_row_with(array.flatten()[child], path[1:])
    present = np.flatnonzero(np.asarray(array.is_valid()))
    if path and types.is_list(array.type):
        offsets, items = types.list_items(types.without_nulls(array))
        item = first_row_with(items, path[1:])
        return None if item is None else int(present[offsets.searchsorted(item, "right") - 1])
    return int(present[0])
