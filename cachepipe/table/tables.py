"""Named columns of one length: a caller's arrays, or the mapped files of a cache entry."""

from __future__ import annotations

import bisect
import itertools
import mmap
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cachepipe.arrow import decode, encode, encodings, labels, types
from cachepipe.arrow.types import Array, CannotShare, Shape
from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen_value
from cachepipe.table import merging, selection
from cachepipe.table.batch import Batch
from cachepipe.table.cells import Reader, cell_reader
from cachepipe.table.columns import ArrayColumn, ArrowColumn
from cachepipe.table.index import Index
from cachepipe.table.paging import RowFetcher, without_readahead

# Each column of each block has a fixed cost. With less, time would grow with the columns squared.
_LEAST_BYTES_OF_COLUMN = 2**13

Column = ArrayColumn | ArrowColumn


class Table:
    def __init__(self, columns: Mapping[str, Column], length: int, shape: Shape) -> None:
        self.columns, self.length, self.shape = columns, length, shape
        self.names = tuple(columns)

    @property
    def row_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values()) // max(self.length, 1)

    def rows_in_block(self, size: int, most: int) -> int:
        """Return how many rows, up to `most`, take about `size` bytes, or more if they are wide."""
        size = max(size, _LEAST_BYTES_OF_COLUMN * len(self.names))
        return max(min(size // (self.row_bytes + 1), most), 1)

    def where(self, row: int) -> str:
        """Name a row, for the note on an exception."""
        return f"row {row} of the dataset"

    def only(self, names: tuple[str, ...]) -> Table:
        selection.check_columns(names, self.names)
        return Table({name: self.columns[name] for name in names}, self.length, self.shape)

    def label_names(self) -> dict[str, list[labels.Name]]:
        """Return the names of each column of labels."""
        return {}

    def sources(self) -> list[tuple[Table, Index]]:
        """Return the tables that hold its values, each with the row there of each of its own."""
        return [(self, range(self.length))]

    def row(self, row: int) -> Any:
        cells, shape = self.cells(row), self.shape
        if shape == "dict":
            return dict(zip(self.names, cells))  # noqa: B905 (strict= doubles the cost)
        return tuple(cells) if shape == "tuple" else cells if shape == "list" else cells[0]

    def cells(self, row: int) -> list[Any]:
        """Return one row's value in each column."""
        return [column.value(row) for column in self.columns.values()]

    def rows(self, rows: Index) -> list[Any]:
        return decode.assemble(self.values(rows), self.names, self.shape)

    def values(self, rows: Index) -> list[list[Any]]:
        """Return some rows' values in each column."""
        self._before_reading(rows)
        return [column.values(rows) for column in self.columns.values()]

    def take(self, rows: Index) -> Batch:
        self._before_reading(rows)
        return Batch({name: column.take(rows) for name, column in self.columns.items()})

    def arrow(self, rows: Index) -> pa.RecordBatch:
        self._before_reading(rows)
        return self._batch_of([column.arrow(rows) for column in self.columns.values()])

    def runs(self, rows: range) -> Iterator[range]:
        """Cut consecutive rows into runs that `arrow` gives without copying."""
        yield rows

    def share(self, name: str, rows: range, *, writable: bool) -> Array:
        array = self.columns[name].share(rows)
        if writable and not array.flags.writeable:
            raise CannotShare("its memory is read-only, which a tensor cannot be")
        return array

    def identity(self) -> object:
        return tuple((name, _content(column)) for name, column in self.columns.items())

    def _before_reading(self, rows: Index) -> None:
        """A table in memory has nothing to prepare."""

    def _batch_of(self, arrays: list[pa.Array]) -> pa.RecordBatch:
        return encode.with_shape(pa.RecordBatch.from_arrays(arrays, list(self.names)), self.shape)


def _content(column: Column) -> object:
    if isinstance(column, ArrayColumn):
        return column.array
    if types.path_past(column.kind, types.DEEPEST_TYPE) is not None:
        raise CachepipeError(
            f"Cannot cache a column of from_arrays: {types.TOO_DEEP}. "
            "Give the rows to Pipe, and name the column in json=."
        )
    # Joining drops whatever lies outside a slice.
    chunks = column.chunks or [pa.nulls(0)]
    arrays = merging.in_pieces(
        lambda at: pa.concat_arrays([chunks[n] for n in at]), range(len(chunks))
    )
    batches = [pa.RecordBatch.from_arrays([array], [""]) for array in arrays]
    return tuple(np.frombuffer(p.serialize(), np.uint8) for p in (batches[0].schema, *batches))


@frozen_value
class MappedFile:
    path: Path
    stat: os.stat_result
    memory: pa.Buffer

    @classmethod
    def map(cls, path: Path, companion: object = None) -> MappedFile:
        """`companion` is kept alive for as long as anything uses the mapping."""
        # The mapping outlives the descriptor, and the file's name too.
        with pa.memory_map(os.fspath(path)) as file:
            # Arrow has the kernel fetch megabytes of what it is asked to read. So ask for one
            # byte, whose parent is the whole mapping.
            first = file.read_buffer(1)
            memory = first.parent if first.size else first
            if companion is not None:
                memory = pa.foreign_buffer(memory.address, memory.size, (companion, memory))
            return cls(path.absolute(), os.fstat(file.fileno()), memory)

    def read(self) -> pa.Table:
        with without_readahead(self.memory):  # This touches only each record batch's header.
            return pa.ipc.open_file(self.memory).read_all()

    def private_copy(self, array: Array, address: int) -> Array:
        """Map the array at `address` again, so that a page is copied when it is written to."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                if not os.path.samestat(os.fstat(file.fileno()), self.stat):
                    raise CannotShare(f"{self.path} was replaced after the dataset was opened")
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise CannotShare(f"its file cannot be mapped again ({error})") from None
        offset = address - self.memory.address
        return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


class StoredTable(Table):
    """The rows of a cache entry. It is identified by its key, and pickled as a way to reopen it."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        length: int,
        shape: Shape,
        schema: pa.Schema,
        key: str,
        name: str,
        reopen: Callable[[], Any],
    ) -> None:
        super().__init__(columns, length, shape)
        self.key, self.name, self._reopen = key, name, reopen
        self._stored_names = self.names
        self._schema = schema.with_metadata({**(schema.metadata or {}), types.SHAPE_KEY: shape})
        self._has_dictionary = encodings.has_dictionary(schema)

    def __reduce__(self) -> tuple[Any, ...]:
        names = self.names if self._is_narrowed else None
        return _reopened, (self._reopen, self.key, names)

    def only(self, names: tuple[str, ...]) -> Self:
        selection.check_columns(names, self.names)
        table = self._copy()
        table.columns, table.names = {name: self.columns[name] for name in names}, names
        table._schema = pa.schema(map(self._schema.field, names), self._schema.metadata)
        return table

    def label_names(self) -> dict[str, list[labels.Name]]:
        return {f.name: names for f in self._schema if (names := labels.names_in(f)) is not None}

    def _copy(self) -> Self:
        table = object.__new__(type(self))  # `copy.copy` would open the entry again.
        vars(table).update(vars(self))
        for cached in ("_fetcher", "_readers"):
            vars(table).pop(cached, None)
        return table

    def where(self, row: int) -> str:
        return f"row {row} of {self.name}"

    def identity(self) -> object:
        return (self.key, *self.names) if self._is_narrowed else self.key

    @property
    def _is_narrowed(self) -> bool:
        return self.names != self._stored_names

    def _batch_of(self, arrays: list[pa.Array]) -> pa.RecordBatch:
        schema = self._schema
        if self._has_dictionary:  # Dictionaries that cannot be merged come as plain text.
            fields = [f.with_type(array.type) for f, array in zip(schema, arrays, strict=True)]
            schema = pa.schema(fields, schema.metadata)
        return pa.RecordBatch.from_arrays(arrays, schema=schema)


class MappedTable(StoredTable):
    """Files that are all mapped, so that rows are gathered from any of them at once."""

    def __init__(
        self,
        files: Sequence[MappedFile],
        shape: Shape,
        key: str,
        name: str,
        reopen: Callable[[], Any],
    ) -> None:
        self._files = files
        table = pa.concat_tables(file.read() for file in files)
        chunks = [list(filter(len, column.chunks)) for column in table.columns]
        self._starts = np.array([0, *itertools.accumulate(map(len, chunks[0] if chunks else ()))])
        columns = {
            field.name: ArrowColumn(field.type, pieces)
            for field, pieces in zip(table.schema, chunks, strict=True)
        }
        super().__init__(columns, int(self._starts[-1]), shape, table.schema, key, name, reopen)
        self._chunks = dict(zip(table.schema.names, chunks, strict=True))
        self._first_rows: list[int] = self._starts.tolist()

    def cells(self, row: int) -> list[Any]:
        self._fetcher.before_row(row)
        chunk = bisect.bisect_right(self._first_rows, row) - 1
        if (readers := self._readers[chunk]) is None:
            readers = [cell_reader(self._chunks[name][chunk]) for name in self.names]
            self._readers[chunk] = readers
        row -= self._first_rows[chunk]
        return [read(row) for read in readers]

    def runs(self, rows: range) -> Iterator[range]:
        inside = self._starts[(self._starts > rows.start) & (self._starts < rows.stop)]
        return itertools.starmap(
            range, itertools.pairwise([rows.start, *inside.tolist(), rows.stop])
        )

    def share(self, name: str, rows: range, *, writable: bool) -> Array:
        array = self.columns[name].share(rows)
        if not writable or not array.size:
            return array
        address = array.__array_interface__["data"][0]
        for file in self._files:
            if 0 <= address - file.memory.address < file.memory.size:
                return file.private_copy(array, address)
        raise CannotShare("it is not read straight from its file")

    @cached_property
    def _readers(self) -> list[list[Reader] | None]:
        return [None] * len(self._first_rows)

    @cached_property
    def _fetcher(self) -> RowFetcher:
        return RowFetcher([self._chunks[name] for name in self.names], self._starts)

    def _before_reading(self, rows: Index) -> None:
        self._fetcher.before_reading(rows)


def _reopened(reopen: Callable[[], Any], key: str, names: tuple[str, ...] | None = None) -> Table:
    table: StoredTable = reopen().parts[0].table
    if table.key != key:
        raise CachepipeError(
            f"This view was made of the cached dataset {key}, but its inputs now give {table.key}, "
            "where the same row numbers may be other rows. Make the view again."
        )
    return table if names is None else table.only(names)
