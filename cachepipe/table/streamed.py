"""A stored table whose files are on the disk only while they are needed."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from cachepipe.arrow.files import removed
from cachepipe.reads import hooks
from cachepipe.store import Entry
from cachepipe.table.checked import CheckedFiles, DamagedRows
from cachepipe.table.file_by_file import FileByFile, OpenFiles
from cachepipe.table.tables import MappedFile

_TICK_SECONDS = 0.03
_IDLE_SECONDS = 30.0
_MOST_HELD = 256  # Each takes a descriptor, and a process may have as few as 1,024.


class Reservation(Protocol):
    """One reader's share of the cap."""

    def want(self, now: Sequence[int], later: Sequence[int]) -> None: ...

    def start(self) -> None: ...

    def close(self) -> None: ...


class Supply(Protocol):
    """Where the files come from. They are known by their numbers."""

    def hold(self, number: int) -> tuple[Path, object]:
        """Return a file's path, and an object that keeps it there for as long as it lives."""

    def has(self, number: int) -> bool:
        """Whether the file is on this disk now."""

    def discard(self, number: int) -> None: ...

    def pressure(self) -> int:
        """Return a number that changes when a process waits for held files to be let go."""

    def ahead(self, windows: int, window: int) -> Reservation | None: ...


class LocalSupply:
    """The cache has the whole dataset, so nothing is fetched and nothing is dropped."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder, self._names = folder, names

    def hold(self, number: int) -> tuple[Path, object]:
        return self._folder / self._names[number], None

    def has(self, number: int) -> bool:
        return (self._folder / self._names[number]).exists()

    def discard(self, number: int) -> None:
        pass

    def pressure(self) -> int:
        return 0

    def ahead(self, windows: int, window: int) -> None:
        return None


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


class StreamedTable(FileByFile):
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

    def let_go(self, numbers: set[int]) -> None:
        self._open.drop(numbers)

    def check(self) -> None:
        """Check the files that are here. The others are checked as they arrive."""
        self._open.keep_only(set())
        for number in filter(self.supply.has, range(len(self.edges) - 1)):
            self._sound_file(number)
            self.let_go({number})
        self.trust()

    def _file(self, number: int) -> CheckedFiles:
        is_for_build = hooks.active and hooks.build_under_way()
        return self._sound_file(number) if is_for_build else super()._file(number)

    def _sound_file(self, number: int) -> CheckedFiles:
        """Fetch a file again if it was damaged on this disk."""
        with suppress(DamagedRows):
            (table := super()._file(number)).check(may_mend=True)
            return table
        self.let_go({number})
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
            raise removed(self._entry.folder, error) from error

    def _held(self, number: int) -> CheckedFiles:
        file = MappedFile.map(*self.supply.hold(number))
        return self._table_of([file], number, self._rows_in(number))
