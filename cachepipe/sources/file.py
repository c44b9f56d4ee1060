"""A verified file on this machine: what `Pipe.download` gives.

What only cachepipe asks of a file is a function here, so that `File` shows users no more than its
documented members.
"""

import functools
import io
import os
import sys
from collections.abc import Iterable
from dataclasses import field, replace
from pathlib import Path
from typing import Any, BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen_value
from cachepipe.reads.digests import Stamp, stamp_of
from cachepipe.reads.hooks import declared, note_path_asked
from cachepipe.store import EntryId
from cachepipe.store.io_errors import DiskError, ExplainedFile

_FORGET_BYTES = 16 * 2**20
_LARGEST_READ_AT_ONCE = 64 * 2**20


class _ReadOnce(ExplainedFile):
    """Gives its pages back as it goes. Reusing them is cheaper, in a VM, than touching new ones."""

    _start = 0  # of the stretch that was read and is still in memory

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._start = super().seek(offset, whence)
        return self._start

    def readinto(self, buffer: Any) -> int | None:
        if (behind := self.tell() - self._start) >= _FORGET_BYTES and sys.platform == "linux":
            os.posix_fadvise(self.fileno(), self._start, behind, os.POSIX_FADV_DONTNEED)
            self._start += behind
        return super().readinto(buffer)


@frozen_value
class File:
    name: str
    size: int
    _path: Path = field(repr=False)
    _digest: str = field(repr=False)  # identifies it in keys; its source's pin, if any
    _entry: EntryId | None = field(default=None, repr=False)  # None for a file used in place
    _stamp: Stamp | None = field(default=None, repr=False)  # how that one stood when it was hashed
    _is_pinned: bool = field(default=False, repr=False, compare=False)  # its source has a digest

    @property
    def path(self) -> Path:
        note_path_asked(self._path, is_in_cache=self._entry is not None)
        return self._path

    def open(self) -> BinaryIO:
        return self._open(ExplainedFile)

    def _open(self, raw: type[ExplainedFile]) -> BinaryIO:
        try:
            with declared():
                return io.BufferedReader(raw(self._location()))
        except OSError as error:
            raise CachepipeError(
                f"Cannot read {self.name} at {self._path}: {error.strerror}. "
                "If it was removed while in use, run again."
            ) from error

    def _location(self) -> str:
        return str(self._path)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def __cachepipe_key__(self) -> object:
        return (self._digest, self.name)


class HashedFile(File):
    """One of many local files. For a small one, making a `Path` takes as long as reading it."""

    _text: str  # its path

    @classmethod
    def at(cls, path: str, name: str, digest: str, stamp: Stamp) -> "HashedFile":
        file = object.__new__(cls)
        vars(file).update(name=name, size=stamp[0], _text=path, _digest=digest, _stamp=stamp)
        return file

    def __getattr__(self, name: str) -> Any:
        if name != "_path":
            raise AttributeError(f"A file has no attribute {name!r}.", name=name, obj=self)
        return Path(self._text)

    def _location(self) -> str:
        return vars(self).get("_text") or str(self._path)  # `dataclasses.replace` gives a `_path`

    def read(self) -> bytes:
        data = self._stamp and read_if_unchanged(self._location(), self._stamp)
        return data or super().read()


def stored_name(name: str) -> str:
    """Return a download's path in its entry. In a folder, it may even have the record's name."""
    return f"file/{name.rpartition('/')[2]}"


def file_digest(file: File) -> str:
    """Return what identifies a file in keys: its source's pin, or else its own digest."""
    return file._digest


def entry_of(file: File) -> EntryId | None:
    """Return the download that holds a file, or None for a local file that is used in place."""
    return file._entry


def path_of(file: File) -> Path:
    """Unlike `File.path`, this does not make the path an input of the running function."""
    return file._path


def stamp_when_hashed(file: File) -> Stamp | None:
    """Only a file that is used in place has one."""
    return file._stamp


@functools.singledispatch
def local_stamps(file: object) -> Iterable[tuple[str, Stamp]]:
    """Return the user's own files that an item stands for, each as it stood when it was hashed."""
    return [(file._location(), file._stamp)] if isinstance(file, File) and file._stamp else []


def is_pinned(file: File) -> bool:
    return file._is_pinned


def known_as(file: File, digest: str, *, is_pin: bool) -> File:
    """Return the file under another digest, as when a mirror with its own packing gave it."""
    return replace(file, _digest=digest, _is_pinned=is_pin)


def open_once(file: File) -> BinaryIO:
    """Open a download that is being extracted, and so will not be read again."""
    return file._open(_ReadOnce if file._entry else ExplainedFile)


def read_if_unchanged(path: str, stamp: Stamp) -> bytes | None:
    """Read a small file in half the system calls of `open`. Return None on anything unusual."""
    if stamp[0] > _LARGEST_READ_AT_ONCE:
        return None
    try:
        with declared():
            descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, stamp[0])
            return data if stamp_of(descriptor) == stamp and len(data) == stamp[0] else None
        finally:
            os.close(descriptor)
    except OSError:
        return None


def check_stamp(path: str, stamp: Stamp) -> None:
    try:
        is_unchanged = stamp_of(path) == stamp
    except (FileNotFoundError, NotADirectoryError):
        is_unchanged = False
    except OSError as error:
        raise DiskError.of(error, path) from error
    if not is_unchanged:
        raise CachepipeError(
            f"{path} changed while it was being read, so nothing made from it was cached. Run "
            "again once it is complete."
        )
