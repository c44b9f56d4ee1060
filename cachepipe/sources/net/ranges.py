"""Fetching a large file over several connections, and giving its bytes in order.

The file starts on one ordinary request. If that proves slow, a second connection asks for a few
bytes that the first has already brought. Only if they match is the rest cut into ranges, so a
server that cannot serve them costs one small request. Ranges are handed out in order, and those
that arrive early wait in memory, which is bounded for each host. Nothing is written out of order.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field

from cachepipe.log import log
from cachepipe.sources.net import hosts
from cachepipe.sources.net.transport import (
    BadRange,
    Forbidden,
    Interrupted,
    Ranges,
    ReadRange,
    Refused,
)
from cachepipe.threads import checkpoint, in_thread

_SMALLEST_BYTES = 2**20
_SECONDS_FOR_A_RANGE = 1.0  # long beside a round trip, and short enough for a steady prefix
_SAMPLE_BYTES = 256
# Ranges take about twice the CPU time of one connection, so they start only when that connection
# has fallen this far behind this rate.
_LAG_SECONDS = 0.05
_FAST_BYTES_PER_SECOND = 200e6
_MOST_CREDIT_SECONDS = 0.5


@dataclass(eq=False)
class _Range:
    start: int
    end: int
    received: int = 0
    is_claimed: bool = True
    chunks: deque[bytes] = field(default_factory=deque)

    @property
    def missing(self) -> int:
        return self.end - self.start - self.received


class _Lag:
    """Times the waits for one connection's bytes, and leaves out the time that using them takes."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._waiting_since = math.inf

    def timed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        self._waiting_since = time.monotonic()
        for chunk in chunks:
            lag, self._waiting_since = self.seconds, math.inf
            self._seconds = max(-_MOST_CREDIT_SECONDS, lag - len(chunk) / _FAST_BYTES_PER_SECOND)
            yield chunk
            self._waiting_since = time.monotonic()

    @property
    def seconds(self) -> float:
        return self._seconds + max(0, time.monotonic() - self._waiting_since)


class Split:
    """One try at the bytes from `start` to `total`. Read `first_part` and then `other_parts`."""

    def __init__(
        self,
        host: hosts.Host,
        rank: hosts.Rank,
        ranges: Ranges,
        start: int,
        total: int,
        is_pinned: bool,
    ) -> None:
        self._host, self._rank, self._ranges = host, rank, ranges
        self._total, self._is_pinned = total, is_pinned
        self._changed = threading.Condition()
        self._lag = _Lag()
        self._position = start  # of the next byte from the first connection
        self._boundary: int | None = None  # where that connection stops, once ranges are proven
        self._unassigned = total  # the first byte that is in no range yet
        self._pending: deque[_Range] = deque()
        self._workers: list[Future[None]] = []
        self._failures_in_a_row = 0
        self._is_closed = False
        self.failure: BaseException | None = None

    def first_part(self, chunks: Iterator[bytes]) -> Generator[bytes, None, None]:
        """Yield the first connection's bytes, up to where the ranges take over if they do."""
        sample = b""
        for chunk in self._lag.timed(chunks):
            with self._changed:
                if self.failure:
                    self._boundary = None
                elif self._boundary is not None:
                    chunk = chunk[: self._boundary - self._position]
                self._position += len(chunk)
                is_last = self._position == self._boundary
                # The trial range starts past byte 0, to expose a server that sends the file's
                # start.
                if not self._workers and len(sample := sample + chunk) > _SAMPLE_BYTES:
                    self._workers.append(
                        in_thread(self._work, (self._position, sample[-_SAMPLE_BYTES:]))
                    )
            yield chunk
            if is_last:
                return
        self.close()

    @property
    def has_other_parts(self) -> bool:
        return not self._is_closed

    def other_parts(self) -> Generator[bytes, None, None]:
        position = self._position
        while position < self._total:
            with self._changed:
                while not (self._pending and self._pending[0].chunks):
                    if self.failure:
                        raise self.failure
                    checkpoint()
                    self._changed.wait(hosts.POLL_SECONDS)
                head = self._pending[0]
                position += len(chunk := head.chunks.popleft())
                if position == head.end:
                    self._host.reserve(head.start - self._pending.popleft().end)
                    self._changed.notify_all()
            yield chunk

    def close(self) -> None:
        """Stop the other connections. A stalled one is not waited for."""
        with self._changed:
            self._is_closed = True
            self._host.reserve(-sum(each.end - each.start for each in self._pending))
            self._pending.clear()
            for worker in self._workers:
                worker.cancel()
            self._changed.notify_all()

    def _work(self, sample: tuple[int, bytes] | None = None) -> None:
        """Keep one connection busy. `sample` is the end and the bytes of the trial range."""
        try:
            size = _SMALLEST_BYTES
            while self._wait_until(self._is_slow if sample else self._has_work):
                rank = self._rank if sample else hosts.rank_by_size(self._rank, self._total)
                with self._host.slot(rank) as slot:
                    try:
                        with self._ranges.connect(not self._is_pinned) as read:
                            if sample:
                                self._try_out(read, *sample)
                                sample, slot.rank = None, hosts.rank_by_size(rank, self._total)
                            while claimed := self._claim(slot, size):
                                size = self._fill(claimed, read)
                    except (Interrupted, Refused) as error:
                        self._forgive(error, slot)
        except BaseException as error:
            with self._changed:
                self.failure = self.failure or error
                self._changed.notify_all()

    def _try_out(self, read: ReadRange, end: int, expected: bytes) -> None:
        if b"".join(read(end - len(expected), end)) != expected:
            raise BadRange("the server answered a range with other bytes")
        with self._changed:
            if not self._is_closed and self._position + _SMALLEST_BYTES < self._total:
                self._boundary = self._unassigned = self._position + _SMALLEST_BYTES
                self._workers += [in_thread(self._work) for _ in range(self._host.connections - 1)]
                log.debug("fetching bytes %d to %d in ranges", self._boundary, self._total)

    def _forgive(self, error: Interrupted | Refused, slot: hosts.Slot) -> None:
        """Return if the range is to be asked for again. Otherwise end this try."""
        if isinstance(error, BadRange):
            raise error
        if isinstance(error, _BrokeOff):
            return
        if isinstance(error, Interrupted) and error.wait:
            self._host.pause(error.wait)
        self._failures_in_a_row += 1
        if not (
            isinstance(error, Interrupted | Forbidden)
            and self._failures_in_a_row <= 2 * self._host.connections
            and self._host.blame_crowding(slot)
        ):
            # Even a refusal is not final: a signed URL that has expired is renewed by a new try.
            raise Interrupted(str(error)) from None
        log.debug("using fewer connections after: %s", error)

    @property
    def _is_over(self) -> bool:
        return self._is_closed or self.failure is not None

    def _has_work(self) -> bool:
        if not all(each.is_claimed for each in self._pending):
            return True
        room = 1.5 * self._host.connections * self._ranges.largest - self._host.reserved_bytes
        # A file may always have one range, so a consumer that has paused holds up no other.
        return self._unassigned < self._total and (room > 0 or not self._pending)

    def _is_slow(self) -> bool:
        return self._lag.seconds > _LAG_SECONDS

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """Return False if this try ends first."""
        with self._changed:
            while not (self._is_over or condition()):
                self._changed.wait(hosts.POLL_SECONDS)
            return not self._is_over

    def _claim(self, slot: hosts.Slot, size: int) -> _Range | None:
        """Return the earliest range that nobody is fetching, or None to give up the slot."""
        with self._changed:
            while True:
                is_idle = not self._has_work()
                if self._is_over or self._host.wants_back(slot, is_idle=is_idle):
                    return None
                if not is_idle:
                    break
                self._changed.wait(hosts.POLL_SECONDS)
            if dropped := next((each for each in self._pending if not each.is_claimed), None):
                dropped.is_claimed = True
                return dropped
            # Ranges shrink toward the end of the file, so that all connections finish together.
            start = self._unassigned
            share = (self._total - start) // self._host.connections
            size = max(_SMALLEST_BYTES, min(size, share, self._ranges.largest))
            self._unassigned = min(start + size, self._total)
            self._pending.append(_Range(start, self._unassigned))
            self._host.reserve(self._unassigned - start)
            return self._pending[-1]

    def _fill(self, wanted: _Range, read: ReadRange) -> int:
        """Fetch a range, and return a size for this connection's next."""
        started, before = time.perf_counter(), wanted.received
        try:
            with closing(read(wanted.start + before, wanted.end)) as chunks:
                for chunk in chunks:
                    checkpoint()
                    with self._changed:
                        if len(chunk) > wanted.missing:
                            raise BadRange("the server sent more than the range")
                        wanted.chunks.append(chunk)
                        wanted.received += len(chunk)
                        self._failures_in_a_row = 0
                        if self._pending and wanted is self._pending[0]:
                            self._changed.notify_all()
            if wanted.received == before:
                raise BadRange("the server answered a range with no bytes")
        except Interrupted as error:
            if wanted.received > before and not isinstance(error, BadRange):
                raise _BrokeOff(str(error)) from None
            raise
        finally:
            with self._changed:
                wanted.is_claimed = not wanted.missing
                self._changed.notify_all()
        seconds = time.perf_counter() - started
        return int((wanted.received - before) * _SECONDS_FOR_A_RANGE / seconds)


class _BrokeOff(Interrupted):
    """A connection broke after it had brought some bytes, so the server did not refuse it."""
