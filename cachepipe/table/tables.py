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
from cachepipe.table.index import Index, as_array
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
        length: int,
        shape: Shape,
        schema: pa.Schema,
        key: str,
        name: str,
        reopen: Callable[[], Any],
    ) -> None:
        self.length, self.shape = length, shape
        self.key, self.name, self._reopen = key, name, reopen
        self._stored_names = self.names = tuple(schema.names)
        self._schema = schema.with_metadata({**(schema.metadata or {}), types.SHAPE_KEY: shape})
        self._made_columns: dict[str, Column] = {}  # shared with the tables that `only` gives

    @cached_property
    def columns(self) -> Mapping[str, Column]:  # type: ignore[override]
        """A table may have thousands, so they are made when rows are first read by column."""
        made = self._made_columns
        made |= {name: self._column(name) for name in self.names if name not in made}
        return {name: made[name] for name in self.names}

    def _column(self, name: str) -> Column:
        return ArrowColumn(self._schema.field(name).type, [])

    @cached_property
    def _has_dictionary(self) -> bool:
        return encodings.has_dictionary(self._schema)

    def __reduce__(self) -> tuple[Any, ...]:
        names = self.names if self._is_narrowed else None
        return _reopened, (self._reopen, self.key, names)

    def only(self, names: tuple[str, ...]) -> Self:
        selection.check_columns(names, self.names)
        table = self._copy()
        table.names = names
        table._schema = pa.schema(map(self._schema.field, names), self._schema.metadata)
        return table

    def label_names(self) -> dict[str, list[labels.Name]]:
        return {field.name: labels.names_in(field) or [] for field in self._label_fields}

    @cached_property
    def _label_fields(self) -> list[pa.Field]:
        return list(filter(labels.has_names, self._schema))

    def _copy(self) -> Self:
        table = object.__new__(type(self))  # `copy.copy` would open the entry again.
        vars(table).update(vars(self))
        for name in list(vars(table)):  # what was cached is of the columns that it had
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(table)[name]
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
        super().__init__(len(table), shape, table.schema, key, name, reopen)
        self._table = table.replace_schema_metadata(self._schema.metadata)
        self._batches = list(filter(len, self._table.to_batches()))
        self._first_rows = [0, *itertools.accumulate(map(len, self._batches))]
        self._starts = np.array(self._first_rows)

    def _column(self, name: str) -> Column:
        column = self._table.column(name)
        return ArrowColumn(column.type, list(filter(len, column.chunks)))

    def _batch(self, number: int) -> pa.RecordBatch:
        batch = self._batches[number]
        return batch.select(self.names) if self._is_narrowed else batch

    @property
    def row_bytes(self) -> int:
        return self._nbytes // max(self.length, 1)

    def values(self, rows: Index) -> list[list[Any]]:
        if (batch := self._run_in_one_batch(rows)) is None:
            return super().values(rows)
        pairs = zip(self._decoders, batch.columns, strict=True)
        return [values_of(array) for values_of, array in pairs]

    def arrow(self, rows: Index) -> pa.RecordBatch:
        """Rows of one stored batch are read with one call, however many columns they have."""
        if (batch := self._run_in_one_batch(rows)) is not None:
            return batch
        if len(rows) and len(self._batches) > 1:
            return super().arrow(rows)
        self._before_reading(rows)
        return encodings.take(self._batch(0), as_array(rows)) if len(rows) else self._empty

    def _run_in_one_batch(self, rows: Index) -> pa.RecordBatch | None:
        if not (isinstance(rows, range) and rows.step == 1 and rows):
            return None
        number = bisect.bisect_right(self._first_rows, rows.start) - 1
        if rows.stop > self._first_rows[number + 1]:
            return None
        self._before_reading(rows)
        return self._batch(number).slice(rows.start - self._first_rows[number], len(rows))

    def cells(self, row: int) -> list[Any]:
        self._fetcher.before_row(row)
        chunk = bisect.bisect_right(self._first_rows, row) - 1
        if (readers := self._readers[chunk]) is None:
            readers = list(map(cell_reader, self._batch(chunk).columns))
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
        return RowFetcher(self._batches, self.names, self._starts, self._nbytes)

    @cached_property
    def _nbytes(self) -> int:
        if self._is_narrowed:
            return int(self._table.select(self.names).get_total_buffer_size())
        return sum(file.memory.size for file in self._files)

    @cached_property
    def _decoders(self) -> list[Callable[[pa.Array], list[Any]]]:
        return list(map(decode.decoder, self._schema.types))

    @cached_property
    def _empty(self) -> pa.RecordBatch:
        from cachepipe.arrow.schema import empty_batch

        return empty_batch(self._schema)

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
