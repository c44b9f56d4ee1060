"""One try at the rest of a file: resuming where that is safe, and in ranges where that helps."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from math import inf
from time import monotonic
from typing import Protocol

from cachepipe.sources import urls
from cachepipe.sources.location import Location, address_of
from cachepipe.sources.net import hosts
from cachepipe.sources.net.partial import Version
from cachepipe.sources.net.ranges import Split
from cachepipe.sources.net.transport import (
    CHANGED,
    LARGE_BYTES,
    BadRange,
    Busy,
    CannotResume,
    Interrupted,
    Reply,
)
from cachepipe.store.locks import owner

OVERLAP_BYTES = 256


class Received(Protocol):
    """The bytes so far. Whoever takes a chunk from a `Download` adds it before taking the next."""

    version: Version
    is_whole_try: bool
    disposition: str | None
    setbacks: int

    @property
    def size(self) -> int: ...

    def peek(self, start: int, size: int) -> bytes: ...

    def restart(self, version: Version) -> None: ...


class Crowded(Busy):
    """The server refused a connection while we had others, and from now on we open fewer."""


def request(
    location: Location, offset: int = 0, validator: str | None = None, *, as_stored: bool = True
) -> AbstractContextManager[Reply]:
    """Ask once for the bytes from `offset` on. Raises `Refused` or `Interrupted`."""
    if urls.is_hub_file(location.url):
        from cachepipe.sources.net import hub

        location = hub.over_http(location)
    if urls.is_http(location.url):
        from cachepipe.sources.net import http

        return http.request(location, offset, validator, as_stored)
    from cachepipe.sources.net import fsspec_files

    return fsspec_files.request(location, offset, validator, as_stored)


def origin_of(location: Location) -> str:
    """Unsynced bytes may have holes after a power cut, or when seen from another machine.

    Only a digest would show them, so a validator holds under one running kernel alone.
    """
    return f"{address_of(location)}@{owner.boot()}"


class Download:
    """What the tries at one location share."""

    def __init__(self, location: Location, received: Received, *, is_pinned: bool) -> None:
        self.location, self.received = location, received
        self.is_pinned = is_pinned  # whether a checksum of the whole will expose mixed versions
        self.host, self._rank = hosts.host_of(location.url), hosts.first_rank()
        self.in_ranges = self.as_stored = True
        self.is_transcodable = False

    def rest(self) -> Generator[bytes, None, None]:
        """Yield the bytes that are missing, after restarting `received` if it is of no use."""
        received, split = self.received, None
        with ExitStack() as whole_try:
            with ExitStack() as first_connection:
                slot = first_connection.enter_context(self.host.slot(self._rank))
                reply, chunks = self._open(first_connection, slot)
                if split := self._split_of(reply):
                    whole_try.callback(self._close, split)
                    chunks = split.first_part(chunks)
                for chunk in chunks:
                    slot.parked_at = monotonic()
                    yield chunk
                    slot.parked_at = inf
            if split and split.has_other_parts:
                received.is_whole_try = False
                yield from whole_try.enter_context(closing(split.other_parts()))
        if reply.total is not None and received.size != reply.total:
            kind = Interrupted if received.size < reply.total else CannotResume
            raise kind("the reply did not have the size that the server declared")

    def _open(self, stack: ExitStack, slot: hosts.Slot) -> tuple[Reply, Iterator[bytes]]:
        """Make the request, and return its reply with those of its bytes that are new."""
        received, known = self.received, self.received.version
        # If-Range may hold neither a weak ETag nor a date in place of one (RFC 9110, 13.1.5).
        condition = None if _is_weak(known.etag) else known.validator
        # With no digest and no condition, a few bytes are fetched again to see that they match.
        overlap = 0 if self.is_pinned or condition else min(OVERLAP_BYTES, received.size)
        offset = received.size - overlap
        try:
            reply = stack.enter_context(
                request(self.location, offset, condition, as_stored=self.as_stored)
            )
        except Busy as error:
            self.host.pause(error.wait or 0)
            if self.host.blame_crowding(slot):
                raise Crowded(str(error), error.wait) from None
            raise
        received.disposition, self.is_transcodable = reply.disposition, reply.is_transcodable
        if reply.start == 0:
            if offset and (reply.total is None or reply.total != known.total):
                # It may be another file, or the rest of this one under the status of a whole.
                raise CannotResume("the transfer broke off, and the server does not resume it")
            version = Version(origin_of(self.location), reply.total, reply.validator, reply.etag)
            received.restart(version)
            return reply, reply.chunks
        if reply.start != offset:
            raise CannotResume(f"asked for byte {offset:,} on, the server sent {reply.start:,} on")
        if self._has_changed(known, reply):
            raise CannotResume(CHANGED)
        received.is_whole_try = False
        return reply, _after(received.peek(offset, overlap), reply.chunks)

    def _has_changed(self, known: Version, reply: Reply) -> bool:
        """Whether the part in `reply` may be of another file than the bytes so far."""
        if known.total not in (None, reply.total):
            return True
        if known.validator and reply.validator not in (None, known.validator):
            return True
        if self.is_pinned or reply.etag in (None, known.etag):
            return False
        return known.etag is not None or _is_weak(reply.etag)

    def _split_of(self, reply: Reply) -> Split | None:
        start, total, ranges = self.received.size, reply.total or 0, reply.ranges
        is_worth_it = self.host.connections > 1 and total - start >= LARGE_BYTES
        is_safe = self.is_pinned or (ranges and ranges.has_strong_validator)
        if ranges and self.in_ranges and is_worth_it and is_safe:
            return Split(self.host, self._rank, ranges, start, total, self.is_pinned)
        return None

    def _close(self, split: Split) -> None:
        split.close()
        if isinstance(split.failure, BadRange):
            self.in_ranges = False


def _is_weak(etag: str | None) -> bool:
    return etag is not None and etag.startswith("W/")


def _after(expected: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if expected:
            if not expected.startswith(chunk[: len(expected)]):
                raise CannotResume(CHANGED)
            expected, chunk = expected[len(chunk) :], chunk[len(expected) :]
        yield chunk
