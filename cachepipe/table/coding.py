"""Reading a column's values as the numbers of their labels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from cachepipe.arrow import labels
from cachepipe.arrow.typed import typed
from cachepipe.arrow.types import SHAPE_KEY, Array, CannotShare
from cachepipe.errors import did_you_mean
from cachepipe.keys import versioned
from cachepipe.table.batch import Batch
from cachepipe.table.columns import batch_column
from cachepipe.table.index import Index
from cachepipe.table.selection import check_columns
from cachepipe.table.tables import Table

_MANY_ROWS = 1024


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


class CodedTable(Table):
    """One column of a table, with each value read as the number of its label."""

    def __init__(self, table: Table, coding: Coding) -> None:
        super().__init__({}, table.length, "tuple")
        self.names = (coding.column,)
        self._stored, self._coding = table.only(self.names), coding

    @property
    def row_bytes(self) -> int:
        return self._stored.row_bytes

    def sources(self) -> list[tuple[Table, Index]]:
        return self._stored.sources()

    def where(self, row: int) -> str:
        return self._stored.where(row)

    def only(self, names: tuple[str, ...]) -> Table:
        check_columns(names, self.names)
        return self

    def label_names(self) -> dict[str, list[labels.Name]]:
        return {self._coding.column: list(self._coding.names)}

    def cells(self, row: int) -> list[Any]:
        return self._coding.numbers_of(self._stored.cells(row))

    def values(self, rows: Index) -> list[list[Any]]:
        return [self._coding.numbers_of(self._stored.values(rows)[0] if len(rows) else [])]

    def take(self, rows: Index) -> Batch:
        return Batch({self._coding.column: batch_column(self._numbers(rows))})

    def arrow(self, rows: Index) -> pa.RecordBatch:
        schema = pa.schema([self._coding.field], {SHAPE_KEY: self.shape})
        return pa.RecordBatch.from_arrays([self._numbers(rows)], schema=schema)

    def runs(self, rows: range) -> Iterator[range]:
        return self._stored.runs(rows)

    def share(self, name: str, rows: range, *, writable: bool) -> Array:
        raise CannotShare("its labels are numbered as they are read (cache the dataset first)")

    def identity(self) -> object:
        return self._stored.identity(), self._coding

    def _numbers(self, rows: Index) -> pa.Array:
        if not len(rows):
            return pa.nulls(0, pa.int64())
        if len(rows) >= _MANY_ROWS and (stored := self._stored.arrow(rows)[0]).type == pa.string():
            coded = stored.dictionary_encode()  # so that each distinct text is looked up once
            numbers = self._coding.numbers_of(coded.dictionary.to_pylist())
            return typed(numbers, pa.int64()).take(coded.indices)
        return typed(self.values(rows)[0], pa.int64())


@versioned("cachepipe.encode_labels", 1)
def code_labels(coding: Coding, values: Mapping[str, Any]) -> dict[str, Any]:
    """Number the label among the values of a row that a function made."""
    return {**values, coding.column: coding.numbers_of([values.get(coding.column)])[0]}
