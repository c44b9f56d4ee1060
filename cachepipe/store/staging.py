"""The private place where an entry is built, and the files that are written there."""

import ctypes
import errno
import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from cachepipe import threads
from cachepipe.errors import FatalError
from cachepipe.log import Stopwatch
from cachepipe.store.entry import EntryId
from cachepipe.store.entry import FileInfo as FileInfo
from cachepipe.store.folders import make_folder

WRITEBACK_BYTES = 8 * 2**20
_SYNCS_AT_ONCE = 16  # a file system commits syncs that arrive together in one go
_MOST_SYNCS_IN_TURN = 4  # for so few, threads cost more than they save


class CacheWriteError(FatalError):
    """The cache's disk refused a write. Another mirror or another try will not help."""


@contextmanager
def writing_to(root: Path) -> Iterator[None]:
    """Explain an `OSError` that comes from changing the cache at `root`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = "The disk is full. Free some space (`cachepipe prune` may help)"
        elif error.errno in (errno.ENOENT, errno.ESTALE):
            cause = "Something removed files that were in use. Run again"
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            cause = "What was asked for is not cached there yet. Make the folder writable"
        elif error.errno == errno.EEXIST:  # as when two members' names differ only in letter case
            cause = f"On its file system, {error.filename} is taken. Give one of the two a new name"
        else:
            cause = f"Check {error.filename or 'its disk'}"
        raise CacheWriteError(
            f"Cannot write to the cache at {root}: {error.strerror or error}. {cause}, "
            "or choose another place with CACHEPIPE_ROOT or root=."
        ) from error


class Staging:
    """An entry in the making. Its builder fills in `name`, `inputs` and `meta` for the record."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root = root
        self.folder = folder
        self.watch = Stopwatch()
        self.name = ""
        self.inputs: list[EntryId] = []
        self.meta: dict[str, Any] = {}
        self.files: dict[str, FileInfo] = {}

    def create(self, name: str) -> "StagedFile":
        return StagedFile(self, name)

    def write(self, name: str, data: bytes) -> None:
        with self.create(name) as file:
            file.write(data)

    def link(self, name: str, path: Path, info: FileInfo) -> None:
        """Take in another entry's file, without a copy where the file system allows."""
        try:
            os.link(path, self.folder / name)
        except OSError:
            with writing_to(self.root), open(path, "rb") as source, self.create(name) as copy:
                while chunk := source.read(2**20):
                    copy.write(chunk)
        self.files[name] = info

    def sync(self) -> None:
        names = {"."} | set(self.files)
        names |= {
            str(parent) for name in self.files if "/" in name for parent in Path(name).parents
        }
        paths = [self.folder / name for name in sorted(names, reverse=True)]
        if len(paths) <= _MOST_SYNCS_IN_TURN:
            list(map(sync_path, paths))
        else:
            list(threads.map_in_threads(sync_path, paths, _SYNCS_AT_ONCE))


class StagedFile:
    """A new file that is checksummed, and sent on its way to the disk, while it is written."""

    def __init__(self, staging: Staging, name: str, *, resume: bool = False) -> None:
        self.name = name
        self.size = 0
        self._staging = staging
        self._checksum = xxhash.xxh3_128()
        self._sent = 0
        path = staging.folder / name
        with writing_to(staging.root):
            if "/" in name:
                make_folder(path.parent, staging.root)
            self._file = open(path, "r+b" if resume else "xb", buffering=0)  # noqa: SIM115

    def reread(self) -> Iterator[bytes]:
        """Yield the bytes that a resumed file already holds. Writing goes on after them."""
        while chunk := self._file.read(2**20):
            self._checksum.update(chunk)
            self.size += len(chunk)
            yield chunk

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        self._checksum.update(rest)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:  # Arrow writes each buffer apart, and entering `writing_to` takes time
            with writing_to(self._staging.root):
                raise
        self.size += size
        if self.size - self._sent >= WRITEBACK_BYTES:
            self._send()
        return size

    def _send(self) -> None:
        start_writeback(self._file.fileno(), self._sent, self.size - self._sent)
        _start_flush(self._staging.folder)
        self._sent = self.size

    @property
    def closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        if 0 < self._sent < self.size:  # or the ends of many files would all wait for the last sync
            self._send()
        with writing_to(self._staging.root):
            self._file.close()
        self._staging.files[self.name] = FileInfo(self.size, self._checksum.hexdigest())

    def __enter__(self) -> "StagedFile":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Set the disk going now, without waiting, so that the final sync finds little left to do."""
    if sys.platform == "linux":
        sync_file_range_write = 2
        _libc().sync_file_range(
            descriptor, ctypes.c_int64(offset), ctypes.c_int64(size), sync_file_range_write
        )


_flushing = threading.Lock()


def _start_flush(folder: Path) -> None:
    """Keep the disk's own cache draining too, or the next sync of anything waits for all of it.

    The folder is synced and not the file, whose write errors the kernel would report only here.
    """

    def flush() -> None:
        try:
            sync_path(folder)
        finally:
            _flushing.release()

    if _flushing.acquire(blocking=False):
        threads.in_thread(flush)
