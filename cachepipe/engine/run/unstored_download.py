"""A source that is read as it arrives, and never stored. Its digest is checked at its end."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import BinaryIO

from cachepipe.formats.streams import Cursor, stream_of
from cachepipe.sources import Fetcher, Wanted
from cachepipe.sources.file import File
from cachepipe.sources.net.random_access import open_in_ranges
from cachepipe.sources.net.transport import LARGE_BYTES
from cachepipe.sources.source import Source
from cachepipe.threads import checkpoint, in_thread

_AHEAD_BYTES = 8 * 2**20
_UNKNOWN_SIZE = 2**30  # for the limit on expansion, where a server declares no size
_POLL_SECONDS = 0.05
_INDEXED_AT_END = (b"PK\x03\x04", b"PAR1")


class Arriving(File):
    """Only readers and `extract` are given one, and never a user's function.

    For a peek it reads ahead no further than it must, over one connection.
    """

    _location_read: Source | None  # the one that is being read
    _total: int | None  # the size that it declares
    _chunks: "_ReadAhead"
    _is_peek: bool
    _reopen: Callable[[], "Arriving"]
    _opened: list["Arriving"]  # a tar is read a second time to follow its links

    @classmethod
    def start(cls, fetcher: Fetcher, wanted: Wanted, *, is_peek: bool) -> "Arriving":
        file = object.__new__(cls)

        def opened(location: Source, total: int | None) -> None:
            vars(file).update(_location_read=location, _total=total)

        vars(file).update(
            name=wanted.source.name,
            # Content that nobody has hashed yet must not share a key with any other.
            _digest=wanted.digest or f"unknown:{os.urandom(16).hex()}",
            _is_pinned=bool(wanted.source.digest),
            _location_read=None,
            _total=None,
            _is_peek=is_peek,
            _reopen=functools.partial(cls.start, fetcher, wanted, is_peek=is_peek),
            _opened=[],
        )
        chunks = fetcher.chunks(wanted, opened, in_ranges=not is_peek)
        vars(file)["_chunks"] = _ReadAhead(chunks, 1 if is_peek else _AHEAD_BYTES)
        return file

    @property
    def size(self) -> int:
        if not self._opened:
            self._chunks.first()  # the size is known with it
        return self._total or _UNKNOWN_SIZE

    def __repr__(self) -> str:
        return f"<File {self.name!r}, as it arrives>"

    def open(self) -> BinaryIO:
        self._opened.append(file := self._reopen() if self._opened else self)
        return self._in_ranges() or stream_of(Cursor(file._chunks).take)

    def _in_ranges(self) -> BinaryIO | None:
        """A peek at a large zip or Parquet file fetches its index, and then only what it reads."""
        if not (self._is_peek and self._chunks.first().startswith(_INDEXED_AT_END)):
            return None
        is_large = (self._total or 0) >= LARGE_BYTES
        if is_large and self._location_read and (file := open_in_ranges(self._location_read)):
            self._chunks.close()
            return file
        return None

    def finish(self) -> None:
        """Read what is left, so that the digest is checked even if a reader had no use for it."""
        while not self._is_peek and next(self._chunks, None):
            pass

    def close(self) -> None:
        for file in (self, *self._opened):
            file._chunks.close()
        self._opened.clear()


class _ReadAhead:
    """An iterator over chunks that a thread draws, until it is `most` bytes ahead."""

    def __init__(self, chunks: Generator[bytes, None, None], most: int) -> None:
        self._held: deque[bytes] = deque()
        self._room, self._changed = most, threading.Condition()
        self._thread = in_thread(self._draw, chunks)
        self._thread.add_done_callback(lambda _: self._wake())

    def _draw(self, chunks: Generator[bytes, None, None]) -> None:
        with closing(chunks):
            for chunk in chunks:
                with self._changed:
                    self._held.append(chunk)
                    self._room -= len(chunk)
                    self._changed.notify_all()
                    checkpoint()
                    while self._room <= 0:
                        self._changed.wait(_POLL_SECONDS)
                        checkpoint()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def first(self) -> bytes:
        """Wait for the next chunk, and leave it in its place. It is empty at the end."""
        with self._changed:
            while not (self._held or self._thread.done()):
                checkpoint()
                self._changed.wait(_POLL_SECONDS)
            if not self._held:
                self._thread.result()
            return self._held[0] if self._held else b""

    def __iter__(self) -> "_ReadAhead":
        return self

    def __next__(self) -> bytes:
        with self._changed:
            if not (chunk := self.first()):
                raise StopIteration
            self._room += len(self._held.popleft())
            self._changed.notify_all()
            return chunk

    def close(self) -> None:
        """A stalled connection is not waited for."""
        self._thread.cancel()
        self._wake()
