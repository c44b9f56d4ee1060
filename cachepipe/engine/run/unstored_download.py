"""A source that is read as it arrives, and never stored. Its digest is checked at its end."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import BinaryIO

import xxhash

from cachepipe import progress
from cachepipe.errors import CachepipeError
from cachepipe.formats.streams import Cursor, stream_of
from cachepipe.log import log
from cachepipe.sources import Fetcher, SourceChanged, Wanted, digests, urls
from cachepipe.sources.file import File
from cachepipe.sources.net import pages
from cachepipe.sources.net.random_access import open_in_ranges
from cachepipe.sources.net.stream import stream
from cachepipe.sources.net.transfer import fault_of
from cachepipe.sources.net.transport import CHUNK_BYTES, LARGE_BYTES, Refused, is_barred
from cachepipe.sources.source import Source
from cachepipe.threads import checkpoint, in_thread

_AHEAD_BYTES = 8 * 2**20
_HEAD_BYTES = 4096  # enough to tell a web page or a Git LFS pointer
_LARGEST_PAGE = 4 * 2**20
_UNKNOWN_SIZE = 2**30  # for the limit on expansion, where a server declares no size
_POLL_SECONDS = 0.05
_INDEXED_AT_END = (b"PK\x03\x04", b"PAR1")


class Arriving(File):
    """Only readers and `extract` are given one, and never a user's function.

    For a peek it reads ahead no further than it must, over one connection.
    """

    _flow: "_Flow"
    _chunks: "_ReadAhead"
    _is_peek: bool
    _reopen: Callable[[], "Arriving"]
    _opened: list["Arriving"]  # a tar is read a second time to follow its links

    @classmethod
    def start(cls, fetcher: Fetcher, wanted: Wanted, *, is_peek: bool) -> "Arriving":
        file, flow = object.__new__(cls), _Flow(fetcher, wanted, in_ranges=not is_peek)
        vars(file).update(
            name=wanted.source.name,
            # Content that nobody has hashed yet must not share a key with any other.
            _digest=wanted.digest or f"unknown:{os.urandom(16).hex()}",
            _is_pinned=bool(wanted.source.digest),
            _flow=flow,
            _is_peek=is_peek,
            _reopen=functools.partial(cls.start, fetcher, wanted, is_peek=is_peek),
            _opened=[],
            _chunks=_ReadAhead(flow.chunks(), 1 if is_peek else _AHEAD_BYTES),
        )
        return file

    @property
    def size(self) -> int:
        if not self._opened:
            self._chunks.first()  # the size is known with it
        return self._flow.total or _UNKNOWN_SIZE

    def __repr__(self) -> str:
        return f"<File {self.name!r}, as it arrives>"

    def open(self) -> BinaryIO:
        self._opened.append(file := self._reopen() if self._opened else self)
        return self._in_ranges() or stream_of(Cursor(file._chunks).take)

    def _in_ranges(self) -> BinaryIO | None:
        """A peek at a large zip or Parquet file fetches its index, and then only what it reads."""
        flow = self._flow
        if not (self._is_peek and self._chunks.first().startswith(_INDEXED_AT_END)):
            return None
        if flow.place and (flow.total or 0) >= LARGE_BYTES and (file := open_in_ranges(flow.place)):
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


class _Flow:
    """Gives each byte once. A later place takes over if it starts with the bytes given so far."""

    def __init__(self, fetcher: Fetcher, wanted: Wanted, *, in_ranges: bool) -> None:
        self._fetcher, self._wanted, self._in_ranges = fetcher, wanted, in_ranges
        self._given, self._checksum = 0, xxhash.xxh3_128()
        self.total: int | None = None
        self.place: Source | None = None

    def chunks(self) -> Generator[bytes, None, None]:
        failures: list[tuple[Source, str]] = []
        for place in self._fetcher._places(self._wanted):
            log.debug("trying %s for %s", urls.redacted(place.url), place.name)
            self.place = place
            try:
                with closing(self._bytes_at(place)) as chunks:
                    yield from self._new(self._checked(place, chunks))
                return
            except Refused as refusal:
                failures.append((place, str(refusal)))
        raise CachepipeError(self._fetcher._explain(self._wanted, failures))

    def _bytes_at(self, place: Source) -> Generator[bytes, None, None]:
        if is_barred(place.url):
            raise Refused("not tried, because CACHEPIPE_OFFLINE is set")
        if urls.is_local(place.url) and place.digest:  # a wrong copy must not give any byte
            file = self._fetcher._in_place(place)
            self.total = file.size
            with file.open() as opened:
                yield from iter(lambda: opened.read(CHUNK_BYTES), b"")
            return
        is_pinned = bool(place.digest)
        chunks = stream(place, is_pinned=is_pinned, in_ranges=self._in_ranges, sized=self._sized)
        with closing(chunks), ExitStack() as meter:
            advance = None
            for chunk in chunks:
                label = f"download {place.name}"
                advance = advance or meter.enter_context(progress.meter(label, "B", self.total))
                advance(len(chunk))
                yield chunk

    def _sized(self, total: int | None) -> None:
        self.total = total

    def _checked(self, place: Source, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Hold back a small file or a web page until it is judged, so that mirrors can be tried."""
        hasher, held = digests.hasher(digests.algorithm_of(place.digest)), bytearray()
        head, size, is_held = b"", 0, True
        for chunk in chunks:
            hasher.update(chunk)
            size += len(chunk)
            if not is_held:
                yield chunk
                continue
            held += chunk
            head = bytes(held[:_HEAD_BYTES])
            if size >= (_LARGEST_PAGE if pages.is_stray_page(place.name, head) else _HEAD_BYTES):
                is_held = False
                yield bytes(held)
                held.clear()
        digest = f"{hasher.name}:{hasher.hexdigest()}"
        if fault := fault_of(place, digest, size, head):
            raise Refused(fault) if is_held else _unsound(place, fault)
        if not self._wanted.source.digest and self._wanted.digest not in (None, digest):
            raise SourceChanged(self._wanted, digest)
        yield bytes(held)

    def _new(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        left, repeated = self._given, xxhash.xxh3_128()
        for chunk in chunks:
            if left:
                repeated.update(start := chunk[:left])
                left, chunk = left - len(start), chunk[len(start) :]
                if not left and repeated.digest() != self._checksum.digest():
                    raise Refused(_OTHER_START)
            if chunk:
                self._given += len(chunk)
                self._checksum.update(chunk)
                yield chunk
        if left:
            raise Refused(_OTHER_START)


_OTHER_START = "its file does not start with the bytes that were already read from another place"


def _unsound(place: Source, fault: str) -> CachepipeError:
    return CachepipeError(
        f"{place.name} from {urls.redacted(place.url)} failed its check: {fault}. With "
        "download(keep=False) that shows only at the file's end, so do not trust the items that "
        "came from it. Nothing of it was cached. Check the digest, or leave out keep=False: the "
        "file is then verified before it is read, and its mirrors are tried."
    )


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
