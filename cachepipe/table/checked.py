"""Tables that compare their files with the record before a build takes rows from them.

A hit checks no checksums. But a build gives its rows new ones, under which damage would pass for
sound. The engine checks the datasets that a pipe starts from. Those that a function reaches by
itself are known only when it reads them, so every read asks whether a build is under way.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import xxhash

from cachepipe.arrow.types import Array
from cachepipe.errors import FatalError
from cachepipe.reads import hooks
from cachepipe.store import Entry
from cachepipe.store.entry import checksum_of
from cachepipe.store.locks.readers import hold_for_reading
from cachepipe.table.index import Index
from cachepipe.table.tables import MappedFile, MappedTable, StoredTable

# The last build for which each file was found sound. A function may open a dataset for every item.
_sound: dict[tuple[int, int, str], str] = {}


class DamagedRows(FatalError):
    """A file of rows does not match its checksum."""


class CheckedTable(StoredTable):
    entry: Entry  # the record of its build
    _checked_for: str | None = None  # the token of a build
    _reading: object = None  # keeps the entry from being pruned

    @property
    def checksums(self) -> Sequence[str]:
        """Those of its files. Builds with the same ones have the same rows, whatever their keys."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise `DamagedRows` unless all rows are as they were stored."""
        raise NotImplementedError

    def trust(self) -> None:
        """Note that the rows were checked just now, so the build under way need not do it again."""
        build = hooks.build_under_way()
        self._checked_for = build.token if build else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Tell a build's workers what it has checked, or each would read the whole dataset."""
        state = {"_checked_for": self._checked_for} if self._checked_for and hooks.active else None
        return *super().__reduce__(), state


class CheckedFiles(CheckedTable, MappedTable):
    """Consecutive files of a dataset, of which the first has the number `first`."""

    def __init__(
        self, entry: Entry, files: Sequence[MappedFile], first: int, reopen: Callable[[], Any]
    ) -> None:
        super().__init__(files, entry.meta["shape"], entry.id.key, entry.name, reopen)
        parts = entry.meta["parts"][first : first + len(files)]
        self.entry = entry
        self._checksums = [entry.files[part].checksum for part in parts]

    @property
    def checksums(self) -> Sequence[str]:
        return self._checksums

    @classmethod
    def of(cls, entry: Entry, reopen: Callable[[], Any]) -> Self:
        reading = hold_for_reading(entry.folder)
        files = [MappedFile.map(entry.folder / part) for part in entry.meta["parts"]]
        table = cls(entry, files, 0, reopen)
        table._reading = reading
        return table

    def check(self, *, may_mend: bool = False) -> None:
        """With `may_mend`, the caller can replace a damaged file, so the build may go on."""
        build = hooks.build_under_way()
        if build and build.token == self._checked_for:
            return
        for file, checksum in zip(self._files, self._checksums, strict=True):
            identity = (file.stat.st_dev, file.stat.st_ino, checksum)
            if build and _sound.get(identity) == build.token:
                continue
            if _checksum_of(file) != checksum:
                damage = DamagedRows(
                    f"The cached dataset {self.name} is damaged, so nothing was built from it: "
                    f"{file.path} does not match its checksum. Run `cachepipe verify --repair` on "
                    "that cache, and then this program again."
                )
                if build and not may_mend:
                    build.damage = damage
                raise damage
            if build:
                _sound[identity] = build.token
        self.trust()

    def cells(self, row: int) -> list[Any]:
        if hooks.active and hooks.build_under_way():
            self.check()
        return MappedTable.cells(self, row)

    def _before_reading(self, rows: Index) -> None:
        if hooks.active and hooks.build_under_way():
            self.check()
        super()._before_reading(rows)

    def share(self, name: str, rows: range, *, writable: bool) -> Array:
        if hooks.build_under_way():
            self.check()
        return super().share(name, rows, writable=writable)


def _checksum_of(file: MappedFile) -> str:
    """Read the file if it still has its name, as pages of the mapping would count as memory."""
    with suppress(FileNotFoundError), hooks.declared():
        checksum = checksum_of(file.path)
        if os.path.samestat(os.stat(file.path), file.stat):
            return checksum
    return xxhash.xxh3_128_hexdigest(memoryview(file.memory))
