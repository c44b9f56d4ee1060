"""A verified file on this machine: what `Pipe.download` gives."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.store import EntryId

Stamp = tuple[int, int, int, int]


def stamp_of(path: Path) -> Stamp:
    """A tool may put the modification time back, and a link may be turned to a twin of its file."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@dataclass(frozen=True)
class File:
    name: str
    size: int
    path: Path
    _digest: str = field(repr=False)  # what it counts by, which is its source's pin if it has one
    _entry: EntryId | None = field(default=None, repr=False)  # None for a file used in place
    _stamp: Stamp | None = field(default=None, repr=False)  # how that one stood when it was hashed

    def open(self) -> BinaryIO:
        try:
            return open(self.path, "rb")
        except OSError as error:
            raise CachepipeError(
                f"Cannot read {self.name} at {self.path}: {error.strerror}. "
                "If it was removed while in use, run again."
            ) from error

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def __cachepipe_key__(self) -> object:
        return (self._digest, self.name)

    def _check_unchanged(self) -> None:
        """Refuse what was made from a local file if that changed after it was hashed."""
        if self._stamp and not (self.path.exists() and stamp_of(self.path) == self._stamp):
            raise CachepipeError(
                f"{self.path} changed while it was being read, so nothing made from it was "
                "cached. Run again once it is complete."
            )
