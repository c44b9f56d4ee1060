"""Binary streams over chunks of bytes."""

import functools
import io
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, cast

from cachepipe.errors import CachepipeError
from cachepipe.seekable import Positioned


def growing_sizes(most: int) -> Iterator[int]:
    """Yield sizes for successive reads. The first are small, so that a peek reads little."""
    size = 2**16
    while size < most:
        yield size
        size *= 2
    yield from itertools.repeat(most)


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each chunk's memory to the system, only to fault it in again.

    It keeps up to twice the size of the largest mapped block that was freed (see mallopt(3)).
    """
    bytes(2**24)


def chunks_of(file: BinaryIO, most: int) -> Iterator[bytes]:
    return itertools.takewhile(bool, map(file.read, growing_sizes(most)))


class Cursor:
    """A position in a stream of chunks, which only moves forward."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk_start = 0
        self.chunk = b""
        self.at = 0

    def tell(self) -> int:
        return self._chunk_start + self.at

    def fill(self) -> bool:
        """Move to the next chunk if this one is used up. Return whether any byte is left."""
        if self.at == len(self.chunk):
            self._chunk_start += self.at
            self.chunk, self.at = next(self._chunks, b""), 0
        return bool(self.chunk)

    def take(self, most: int) -> memoryview:
        """Return some of the next bytes, without copying them, or none at the end."""
        self.fill()
        piece = memoryview(self.chunk)[self.at : self.at + most]
        self.at += len(piece)
        return piece

    def skip_to(self, position: int) -> bool:
        """Return whether the stream is that long."""
        while self.tell() < position:
            if not self.take(position - self.tell()):
                return False
        return True


class _Pulled(io.RawIOBase):
    def __init__(self, pull: Callable[[int], bytes | memoryview]) -> None:
        self._pull = pull

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._pull(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._pull(2**22), b""))


def stream_of(pull: Callable[[int], bytes | memoryview]) -> BinaryIO:
    """Return a file whose bytes come from `pull(most)`, which is empty at the end."""
    return cast(BinaryIO, io.BufferedReader(_Pulled(pull)))


def temporary_copy(chunks: Iterable[bytes], archive: str) -> BinaryIO:
    """Return a nameless file of `chunks`, for an archive that cannot be read in one pass."""
    import tempfile  # kept off the path of a warm start

    try:
        with tempfile.TemporaryFile() as copy:
            copy.writelines(chunks)
            copy.seek(0)
            return open(os.dup(copy.fileno()), "rb")
    except OSError as error:
        raise CachepipeError(
            f"Reading {archive} takes a temporary copy of it, which failed: {error.strerror}. "
            "If that disk is full, free some space or set TMPDIR to a folder with more."
        ) from error


class _Window(Positioned):
    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        super().__init__(size)
        self._file, self._start = file, start

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer)[: max(0, self._size - self._at)]
        self._file.seek(self._start + self._at)
        count: int = self._file.readinto(wanted)  # type: ignore[attr-defined]
        if wanted and not count:
            raise OSError(f"{self._file.name} was cut short while it was being read")
        self._at += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def window_on(file: BinaryIO, start: int, size: int) -> BinaryIO:
    """Return a part of `file` as a seekable file of its own. Closing it closes `file`."""
    return cast(BinaryIO, io.BufferedReader(_Window(file, start, size), 2**16))


class SharedFile:
    """A seekable file that several threads read, each through a reader with its own position."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lock = file, threading.Lock()
        self.size = file.seek(0, io.SEEK_END)

    def read_at(self, position: int, most: int) -> bytes:
        with self._lock:
            self._file.seek(position)
            return self._file.read(most)

    def reader(self) -> BinaryIO:
        """Return a file for one thread. Closing it leaves the shared file open."""
        return cast(BinaryIO, _SharedReader(self))


class _SharedReader(Positioned):
    def __init__(self, shared: SharedFile) -> None:
        super().__init__(shared.size)
        self._shared = shared

    def read(self, most: int = -1) -> bytes:
        left = max(0, self._size - self._at)
        data = self._shared.read_at(self._at, left if most < 0 else min(most, left))
        self._at += len(data)
        return data
