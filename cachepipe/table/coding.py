"""Reading a column's values as the numbers of their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from cachepipe.arrow import labels
from cachepipe.arrow.passed_on import GivenValues, Slot
from cachepipe.arrow.typed import typed
from cachepipe.arrow.types import Array, CannotShare
from cachepipe.errors import did_you_mean
from cachepipe.keys import versioned
from cachepipe.table.columns import ArrayColumn, ArrowColumn, batch_column_of
from cachepipe.table.index import Index


class Coding:
    """The number of each value of one column, and the names of those numbers."""

    def __init__(
        self, column: str, numbers: Mapping[Any, int], names: Sequence[labels.Name]
    ) -> None:
        self.column, self.names = column, tuple(names)
        self._numbers: dict[Any, int | None] = {None: None, **numbers}

    def __cachepipe_key__(self) -> object:
        return ("labels", self.column, tuple(self._numbers.items()), self.names)

    @property
    def field(self) -> pa.Field:
        return labels.with_names(pa.field(self.column, pa.int64()), self.names)

    def numbers_of(self, values: Sequence[Any]) -> list[int | None]:
        try:
            return list(map(self._numbers.__getitem__, values))
        except KeyError as error:
            (value,) = error.args
            raise ValueError(
                f"The column {self.column!r} has the value {value!r}, which is not among its "
                f"labels' names. {did_you_mean(str(value), map(str, self.names))} Add it to "
                "`names`, or filter out its rows."
            ) from None


class CodedColumn:
    def __init__(self, stored: "ArrayColumn | ArrowColumn | CodedColumn", coding: Coding) -> None:
        self.stored, self.coding = stored, coding

    @property
    def nbytes(self) -> int:
        return self.stored.nbytes

    def value(self, row: int) -> int | None:
        return self.coding.numbers_of([self.stored.value(row)])[0]

    def values(self, rows: Index) -> list[Any]:
        return self.coding.numbers_of(self.stored.values(rows) if len(rows) else [])

    def take(self, rows: Index) -> Any:
        return batch_column_of([self.arrow(rows)])

    def arrow(self, rows: Index) -> pa.Array:
        return typed(self.values(rows), pa.int64()) if len(rows) else pa.nulls(0, pa.int64())

    def share(self, rows: range) -> Array:
        raise CannotShare("its labels are numbered as they are read (cache the dataset first)")


@versioned("cachepipe.encode_labels", 1)
def coded_row(coding: Coding, position: int, row: Any) -> Any:
    """Number the label in a row that a function made. `position` is its place in a tuple."""
    if isinstance(row, Mapping):
        return {**row, coding.column: coding.numbers_of([row.get(coding.column)])[0]}
    if isinstance(row, tuple | list):
        values = [*row[:position], *coding.numbers_of([row[position]]), *row[position + 1 :]]
        return tuple(values) if isinstance(row, tuple) else values
    return coding.numbers_of([row])[0]


def given_labels(
    coding: Coding, position: int, rows: list[Any], last_names: tuple[str, ...]
) -> GivenValues:
    """Note what `coded_row` gave, so that the names are kept if later functions pass it on.

    `last_names` are those of a tuple's items after all steps, as a selection may move the label.
    """
    slot = slot_in(rows[0], coding.column, position) if rows else None
    if isinstance(slot, int) and coding.column in last_names:
        slot = last_names.index(coding.column)
        rows = [(row[position],) * (slot + 1) for row in rows]
    return GivenValues(rows, {slot: coding.field})


def slot_in(row: Any, column: str, position: int) -> Slot:
    if isinstance(row, Mapping):
        return column
    return position if isinstance(row, tuple | list) else None
