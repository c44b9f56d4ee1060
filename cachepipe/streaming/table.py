"""A table whose files are on the disk only while they are needed, and what asks for them."""

import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.files import removed
from cachepipe.arrow.types import Array
from cachepipe.reads import hooks
from cachepipe.store import Entry
from cachepipe.streaming.supply import Reservation, Supply
from cachepipe.streaming.windows import Segments, Windows
from cachepipe.table.checked import CheckedFiles, DamagedRows
from cachepipe.table.file_by_file import OpenFiles, Streamed
from cachepipe.table.index import Index
from cachepipe.table.tables import MappedFile, Table

_TICK_SECONDS = 0.03
_IDLE_SECONDS = 30.0
_MOST_HELD = 256  # Each takes a descriptor, and a process may have as few as 1,024.


class HeldFiles(OpenFiles):
    """A mapped file keeps its room on the disk, and an idle worker would keep it for ever.

    So a thread unmaps the files that are not being read, as soon as any process lacks room.
    """

    def __init__(self, most: int, pressure: Callable[[], int]) -> None:
        super().__init__(most)
        self._pressure, self._is_watched = pressure, False
        self._seen_pressure, self._last_read = 0, 0.0
        self._read_lately: set[int] = set()

    def get(
        self, number: int, names: tuple[str, ...], load: Callable[[int], CheckedFiles]
    ) -> CheckedFiles:
        table = super().get(number, names, load)
        with self._lock:
            self._read_lately.add(number)
            if not self._is_watched:
                self._is_watched, self._seen_pressure = True, self._pressure()
                arguments = (weakref.ref(self),)
                threading.Thread(None, _watch, "cachepipe", arguments, daemon=True).start()
        return table

    def tick(self) -> bool:
        """Return whether any file is left to watch."""
        pressure, now = self._pressure(), time.monotonic()
        with self._lock:
            if self._read_lately:
                self._last_read = now
            if pressure != self._seen_pressure or now - self._last_read > _IDLE_SECONDS:
                self.keep_only(self._read_lately)
            self._seen_pressure, self._read_lately = pressure, set()
            self._is_watched = bool(self._tables)
            return self._is_watched

    def after_fork(self) -> None:
        super().after_fork()
        self._is_watched = False
        self.keep_only(set())


def _watch(reference: Callable[[], HeldFiles | None]) -> None:
    while (files := reference()) and files.tick():
        del files
        time.sleep(_TICK_SECONDS)


class StreamedTable(Streamed):
    def __init__(
        self,
        entry: Entry,
        counts: Sequence[int],
        schema: pa.Schema | None,
        reopen: Callable[[], Any],
        supply: Supply,
        window: int,
    ) -> None:
        self.supply, self.window = supply, window
        files = HeldFiles(min(4 * window, _MOST_HELD), supply.pressure)
        super().__init__(entry, counts, schema, reopen, files, copies=True)

    def fetching_ahead(
        self, tables: Sequence[Table], index: Index, owners: Array | None, cuts: Iterable[range]
    ) -> Iterator[range]:
        windows = Windows(Segments(tables, index, owners))
        with closing(Lookahead(windows, [range(len(index))], 1, is_shuffled=False)) as lookahead:
            for cut in cuts:
                lookahead.move_to(cut.start)
                yield cut

    def unmap(self, numbers: set[int]) -> None:
        self._open.drop(numbers)

    def check(self) -> None:
        """Check the files that are here. The others are checked as they arrive."""
        self._open.keep_only(set())
        for number in filter(self.supply.has, range(len(self.edges) - 1)):
            self._sound_file(number)
            self.unmap({number})
        self.trust()

    def _file(self, number: int) -> CheckedFiles:
        is_for_build = hooks.active and hooks.build_under_way()
        return self._sound_file(number) if is_for_build else super()._file(number)

    def _sound_file(self, number: int) -> CheckedFiles:
        """Fetch a file again if it was damaged on this disk."""
        with suppress(DamagedRows):
            (table := super()._file(number)).check(may_mend=True)
            return table
        self.unmap({number})
        self.supply.discard(number)
        (table := super()._file(number)).check()
        return table

    def _load(self, number: int) -> CheckedFiles:
        try:
            return self._held(number)
        except (OSError, pa.ArrowException):  # It was pruned just now, or damaged on this disk.
            self.supply.discard(number)
        try:
            return self._held(number)
        except (OSError, pa.ArrowException) as error:
            raise removed(self.entry.folder, error) from error

    def _held(self, number: int) -> CheckedFiles:
        file = MappedFile.map(*self.supply.hold(number))
        return self._table_of([file], number, self._rows_in(number))


class Lookahead:
    """Reserves and fetches the files of the windows that a reader is at, and of the next."""

    def __init__(
        self, windows: Windows, stretch: Sequence[range], lead: int, *, is_shuffled: bool
    ) -> None:
        """The reader takes the offsets of `stretch` in turn, and reads up to `lead` at a time."""
        self._windows, self._is_shuffled = windows, is_shuffled
        segments = windows.segments
        self._visits = [(number, piece) for piece in stretch for number in windows.over(piece)]
        edges = windows.edges.tolist()
        sizes = (min(edges[n + 1], p.stop) - max(edges[n], p.start) for n, p in self._visits)
        self._ends = np.fromiter(itertools.accumulate(sizes), np.int64)
        usual = max(edges[-1] * segments.window // max(len(segments), 1), 1)
        self._depth = -(-lead // usual) + 1
        self._wanted: dict[Supply, set[int]] = {}
        self._reservations: dict[Supply, Reservation] = {}
        self.close = weakref.finalize(self, _close, self._reservations)
        try:
            streamed = (table for table in segments.tables if isinstance(table, StreamedTable))
            for supply in dict.fromkeys(table.supply for table in streamed):
                if reservation := supply.ahead(self._depth, segments.window):
                    self._reservations[supply] = reservation
        except BaseException:
            self.close()
            raise
        self._valid = range(0)

    def move_to(self, done: int, *, start: bool = True) -> None:
        """Say that the reader has finished with this many rows of its stretch."""
        if done not in self._valid:
            first = int(self._ends.searchsorted(done, "right"))
            self._valid = range(done, self._ends.item(first) if first < len(self._ends) else done)
            self._want(first)
        for reservation in self._reservations.values() if start else ():
            reservation.start()

    def _want(self, first: int) -> None:
        now = self._files(self._visits[first : first + 1])
        later = self._files(self._visits[first + 1 : first + self._depth])
        wanted = {supply: {*now[supply], *later[supply]} for supply in self._reservations}
        for table in self._windows.segments.tables:
            if isinstance(table, StreamedTable) and table.supply in self._wanted:
                table.unmap(self._wanted[table.supply] - wanted[table.supply])
        for supply, reservation in self._reservations.items():
            reservation.want(now[supply], later[supply])
        self._wanted = wanted

    def _files(self, visits: Sequence[tuple[int, range]]) -> dict[Supply, list[int]]:
        windows, segments = self._windows, self._windows.segments
        files: dict[Supply, list[int]] = {supply: [] for supply in self._reservations}
        for number, piece in visits:
            is_whole = self._is_shuffled
            members = windows.members(number) if is_whole else windows.members_within(number, piece)
            for segment in members:
                table = segments.tables[segments.owners[segment]]
                if isinstance(table, StreamedTable) and table.supply in files:
                    files[table.supply].append(segments.files.item(segment))
        return files


def _close(reservations: dict[Supply, Reservation]) -> None:
    for reservation in reservations.values():
        reservation.close()
