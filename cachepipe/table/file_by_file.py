"""A stored table whose files are mapped only when their rows are read."""

import bisect
import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encodings
from cachepipe.arrow.files import removed
from cachepipe.arrow.types import Array, CannotShare
from cachepipe.store import Entry
from cachepipe.store.locks.readers import hold_for_reading
from cachepipe.table.batch import Batch
from cachepipe.table.checked import CheckedFiles, CheckedTable
from cachepipe.table.columns import batch_column_of
from cachepipe.table.index import Index, as_array, grouped
from cachepipe.table.merging import in_pieces, joined, ordered, unified
from cachepipe.table.ragged import Ragged, map_arrays
from cachepipe.table.tables import MappedFile, Table

T = TypeVar("T")

# Linux allows a process 65,530 mappings, which it shares among all its datasets and libraries.
_MOST_MAPPED_TOGETHER = 16384
_MOST_MAPPED_APART = 2048
_MOST_FILES_IN_A_RUN = 4


class OpenFiles:
    """The tables of the files that were read last, by number and choice of columns."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._tables: OrderedDict[int, dict[tuple[str, ...], CheckedFiles]] = OrderedDict()
        self._lock = threading.RLock()
        _all_open.add(self)

    def get(
        self, number: int, names: tuple[str, ...], load: Callable[[int], CheckedFiles]
    ) -> CheckedFiles:
        tables = self._tables.get(number) or {(): load(number)}
        if names not in tables:  # An empty tuple means all columns.
            tables[names] = tables[()].only(names)
        with self._lock:
            self._tables[number] = tables
            self._tables.move_to_end(number)
            if len(self._tables) > self._most:
                self._tables.popitem(last=False)
        return tables[names]

    def keep_only(self, numbers: set[int]) -> None:
        with self._lock:
            self.drop(self._tables.keys() - numbers)

    def drop(self, numbers: set[int]) -> None:
        with self._lock:
            for number in numbers:
                self._tables.pop(number, None)

    def after_fork(self) -> None:
        self._lock = threading.RLock()


_all_open: weakref.WeakSet[OpenFiles] = weakref.WeakSet()


def _after_fork() -> None:
    for files in _all_open:
        files.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class FileByFile(CheckedTable):
    """A read visits one file at a time. With `copies`, its result keeps none of them mapped."""

    def __init__(
        self,
        entry: Entry,
        counts: Sequence[int],
        schema: pa.Schema | None,
        reopen: Callable[[], Any],
        files: OpenFiles,
        *,
        copies: bool,
    ) -> None:
        self.edges = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        self.entry, self._open, self._copies = entry, files, copies
        self._first_rows: list[int] = self.edges.tolist()
        self.key, self.name, self.shape = entry.id.key, entry.name, entry.meta["shape"]
        if schema is None:
            schema = files.get(0, (), self._load).arrow(range(0)).schema
        self._row_bytes: int = entry.size // max(self.edges.item(-1), 1)
        super().__init__(self.edges.item(-1), self.shape, schema, self.key, self.name, reopen)

    @property
    def checksums(self) -> Sequence[str]:
        return [self.entry.files[part].checksum for part in self.entry.meta["parts"]]

    def _load(self, number: int) -> CheckedFiles:
        raise NotImplementedError

    def _table_of(self, files: Sequence[MappedFile], first: int, rows: int) -> CheckedFiles:
        """`first` is the number of the first of these files."""
        table = CheckedFiles(self.entry, files, first, lambda: None)
        table._checked_for = self._checked_for
        if table.length != rows:
            raise pa.ArrowInvalid(f"{files[0].path.name} does not have the rows that are listed")
        return table

    def _rows_in(self, number: int) -> int:
        return int(self.edges[number + 1] - self.edges[number])

    def _file(self, number: int) -> CheckedFiles:
        return self._open.get(number, self.names, self._load)

    @property
    def row_bytes(self) -> int:
        return self._row_bytes

    def files_of(self, rows: Any) -> Any:
        return self.edges[1:].searchsorted(rows, "right")

    def cells(self, row: int) -> list[Any]:
        number = bisect.bisect_right(self._first_rows, row) - 1
        return self._file(number).cells(row - self._first_rows[number])

    def values(self, rows: Index) -> list[list[Any]]:
        if not len(rows):
            return [[] for _ in self.names]
        files, order = self._read(rows, Table.values)
        return [ordered(pieces, order) for pieces in zip(*files, strict=True)]

    def rows(self, rows: Index) -> list[Any]:
        return ordered(*self._read(rows, Table.rows)) if len(rows) else []

    def take(self, rows: Index) -> Batch:
        if not len(rows):
            return Table.take(self, rows)
        batches, order = self._read(rows, _copied_batch if self._copies else Table.take)
        columns = {name: joined([each[name] for each in batches], order) for name in self.names}
        for name in [name for name, column in columns.items() if column is None]:
            pieces = unified(in_pieces(self.only((name,)).arrow, rows))
            columns[name] = batch_column_of([piece.column(0) for piece in pieces])
        return Batch(columns)

    def arrow(self, rows: Index) -> pa.RecordBatch:
        if not len(rows):
            return Table.arrow(self, rows)
        batches, order = self._read(rows, _copied_arrow if self._copies else _own_arrow)
        batch = batches[0] if len(batches) == 1 else encodings.concat_batches(unified(batches))
        return self._batch_of((batch if order is None else encodings.take(batch, order)).columns)

    def runs(self, rows: range) -> Iterator[range]:
        first, last = self.files_of([rows.start, rows.stop - 1]).tolist()
        edges = [rows.start, *self.edges[first + 1 : last + 1].tolist(), rows.stop]
        return filter(None, itertools.starmap(range, itertools.pairwise(edges)))

    def share(self, name: str, rows: range, *, writable: bool) -> Array:
        groups, _ = self._groups(rows or range(1))
        if len(groups) > 1:
            raise CannotShare(f"these rows are stored in {len(groups):,} files")
        number, start = groups[0][0], self.edges.item(groups[0][0])
        own = range(rows.start - start, rows.stop - start, rows.step) if rows else rows
        return self._file(number).share(name, own, writable=writable)

    def _read(self, rows: Index, read: Callable[[Table, Index], T]) -> tuple[list[T], Array | None]:
        """Return what `read` gives of each file, and the order, if any, that restores `rows`."""
        groups, order = self._groups(rows)
        return [read(self._file(number), own) for number, own in groups], order

    def _groups(self, rows: Index) -> tuple[list[tuple[int, Index]], Array | None]:
        if isinstance(rows, range) and rows.step == 1:
            runs = list(FileByFile.runs(self, rows))
            numbers = self.files_of([run.start for run in runs])
            starts = zip(numbers.tolist(), self.edges[numbers].tolist(), runs, strict=True)
            return [(n, range(run.start - at, run.stop - at)) for n, at, run in starts], None
        rows = as_array(rows)
        numbers = self.files_of(rows)
        return grouped(numbers, rows - self.edges[numbers])


class Streamed(FileByFile):
    """All that a view knows of a table with only some of its files at hand. See `streaming/`."""

    window: int  # how many of its files are read together

    def fetching_ahead(
        self, tables: Sequence[Table], index: Index, owners: Array | None, cuts: Iterable[range]
    ) -> Iterator[range]:
        """Yield the cuts of a pass over a view of `tables`, each once its files are on the way."""
        raise NotImplementedError


def _copied_batch(table: Table, rows: Index) -> Batch:
    def copied(column: Any) -> Any:
        if isinstance(column, Ragged):
            return map_arrays(column, copied)
        is_shared = isinstance(column, np.ndarray) and not column.flags.writeable
        return column.copy() if is_shared else column

    return Batch({name: copied(column) for name, column in table.take(rows).items()})


def _own_arrow(table: Table, rows: Index) -> pa.RecordBatch:
    return table.arrow(rows)


def _copied_arrow(table: Table, rows: Index) -> pa.RecordBatch:
    """Only a trip through IPC copies every kind of buffer, such as a dictionary's."""
    return encodings.deserialized(encodings.serialized(table.arrow(rows)))


class ManyFiles(FileByFile):
    """A local dataset of many files. Opening it maps only the first.

    Scattered rows are gathered much faster from one table. So the first read of scattered rows
    maps all the files, unless they are more than a process may map.
    """

    def __init__(self, entry: Entry, reopen: Callable[[], Any]) -> None:
        self._reading = hold_for_reading(entry.folder)
        counts = entry.meta["part_rows"]
        self._together: dict[tuple[str, ...], CheckedFiles] = {}  # by choice of columns
        copies = len(counts) > _MOST_MAPPED_TOGETHER
        super().__init__(entry, counts, None, reopen, OpenFiles(_MOST_MAPPED_APART), copies=copies)

    def _load(self, number: int) -> CheckedFiles:
        return self._mapped(slice(number, number + 1), self._rows_in(number))

    def check(self) -> None:
        apart = map(self._file, range(len(self.edges) - 1))
        for table in [self._whole()] if self._together else apart:
            table.check()
        self.trust()

    def _mapped(self, numbers: slice, rows: int) -> CheckedFiles:
        folder: Path = self.entry.folder
        try:
            files = [MappedFile.map(folder / part) for part in self.entry.meta["parts"][numbers]]
            return self._table_of(files, numbers.start, rows)
        except (OSError, pa.ArrowException) as error:
            raise removed(folder, error) from error

    def runs(self, rows: range) -> Iterator[range]:
        if self._copies or self._together:
            yield from super().runs(rows) if self._copies else self._whole().runs(rows)
            return
        for number, own in self._groups(rows)[0]:
            assert isinstance(own, range)
            start = self.edges.item(number)
            runs = self._file(number).runs(own)
            yield from (range(run.start + start, run.stop + start) for run in runs)

    def _read(self, rows: Index, read: Callable[[Table, Index], T]) -> tuple[list[T], Array | None]:
        if not self._copies and not self._together:
            is_run = isinstance(rows, range) and rows.step == 1
            if not is_run and len(self._groups(rows)[0]) > _MOST_FILES_IN_A_RUN:
                self._together[()] = self._mapped(slice(0, None), self.length)
                self._open.keep_only(set())
        if not self._together:
            return super()._read(rows, read)
        return [read(self._whole(), rows)], None

    def cells(self, row: int) -> list[Any]:
        return self._whole().cells(row) if self._together else super().cells(row)

    def _whole(self) -> CheckedFiles:
        if self.names not in self._together:
            self._together[self.names] = self._together[()].only(self.names)
        return self._together[self.names]
