"""The connections that all downloads of one process share at each host, and who gets the next."""

import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from cachepipe import limits
from cachepipe.sources import urls
from cachepipe.threads import checkpoint, step_aside

CONNECTIONS = limits.Limit("CACHEPIPE_CONNECTIONS", 8, "connections to one host")
POLL_SECONDS = 0.05
LONGEST_WAIT_SECONDS = 301  # the Hub's window of five minutes, and a second for rounding
_CROWDED_SECONDS = 60  # for how long a refusal lowers the number of connections
_PARKED_SECONDS = 2

Rank = tuple[float, int]  # the lowest goes first

_URGENT = -1000  # below the rank of any size

_arrivals = itertools.count()
_is_urgent = ContextVar("is_urgent", default=False)


def first_rank() -> Rank:
    """Rank a file's first request. It goes before all ranges, as the file may well be small."""
    return -math.inf, next(_arrivals)


def rank_by_size(first: Rank, size: int) -> Rank:
    """Rank a file's ranges. The largest file goes first, so that parsing it overlaps the rest.

    Files within about a tenth of each other keep their order, in which a pipe will want them.
    """
    return _URGENT if _is_urgent.get() else -round(10 * math.log(size)), first[1]


@contextmanager
def urgently() -> Iterator[None]:
    """Put the downloads in this block before the largest file, as parsing that waits for them."""
    token = _is_urgent.set(True)
    try:
        yield
    finally:
        _is_urgent.reset(token)


@dataclass(eq=False)
class Slot:
    """The right to have one connection open."""

    rank: Rank
    had_company: bool = False
    # When it handed bytes to its consumer, if that has not yet asked for more. A slot that is
    # parked for long is not counted, as its consumer may be waiting for another download.
    parked_at: float = math.inf


class Host:
    def __init__(self) -> None:
        self.connections = CONNECTIONS.value
        self._changed = threading.Condition()
        self._held: list[Slot] = []
        self._waiting: list[Slot] = []
        self._paused_until = self._crowded_until = 0.0
        self._tolerated = self.connections
        self.reserved_bytes = 0  # of memory, for ranges that arrive ahead of their turn

    @contextmanager
    def slot(self, rank: Rank) -> Iterator[Slot]:
        """Wait for a free connection, and for the end of any pause."""
        slot = Slot(rank)
        with self._changed:
            self._waiting.append(slot)
            try:
                while self._free() < 1 or self._is_outranked(slot):
                    checkpoint()
                    self._changed.wait(POLL_SECONDS)
                checkpoint()
            finally:
                self._waiting.remove(slot)
                self._changed.notify_all()
            for other in self._held:
                other.had_company = slot.had_company = True
            self._held.append(slot)
        try:
            yield slot
        finally:
            with self._changed:
                self._held.remove(slot)
                self._changed.notify_all()

    def wants_back(self, slot: Slot, *, is_idle: bool) -> bool:
        """Whether the holder of `slot` should give it up, now that it is between two requests."""
        with self._changed:
            is_wanted = bool(self._waiting) if is_idle else self._is_outranked(slot)
            return self._free() < (1 if is_wanted else 0)

    def pause(self, seconds: float) -> None:
        """Let no request start for a while."""
        with self._changed:
            if seconds <= LONGEST_WAIT_SECONDS:
                self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def wait_out_pause(self) -> None:
        while time.monotonic() < self._paused_until:
            checkpoint()
            step_aside()
            time.sleep(POLL_SECONDS)

    def blame_crowding(self, slot: Slot) -> bool:
        """Use fewer connections, if our others may be why `slot` was refused. Say if they may."""
        with self._changed:
            others, limit = sum(other is not slot for other in self._active()), self._limit()
            if not (others or (slot.had_company and limit > 1)):
                return False
            self._tolerated = max(1, min(others, limit))
            self._crowded_until = max(time.monotonic(), self._paused_until) + _CROWDED_SECONDS
            slot.parked_at = -math.inf  # so that another refusal just now does not count this one
            return True

    def reserve(self, size: int) -> None:
        with self._changed:
            self.reserved_bytes += size

    def _limit(self) -> int:
        return self._tolerated if time.monotonic() < self._crowded_until else self.connections

    def _active(self) -> list[Slot]:
        since = time.monotonic() - _PARKED_SECONDS
        return [slot for slot in self._held if slot.parked_at > since]

    def _free(self) -> int:
        is_paused = time.monotonic() < self._paused_until
        return (0 if is_paused else self._limit()) - len(self._active())

    def _is_outranked(self, slot: Slot) -> bool:
        return any(other.rank < slot.rank for other in self._waiting)


# A host is forgotten with its last download, and with it what it refused.
_hosts: weakref.WeakValueDictionary[tuple[str, int], Host] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def name_of(url: str) -> str:
    """Return a URL's server or bucket."""
    scheme, _, rest = urls.without_login(urls.links_of(url)[-1]).partition("://")
    return f"{scheme}://{rest.partition('/')[0].partition('?')[0]}".lower()


def host_of(url: str) -> Host:
    with _lock:
        return _hosts.setdefault((name_of(url), CONNECTIONS.value), Host())


def _forget_hosts() -> None:
    """A forked child has none of the threads that hold its parent's slots and locks."""
    global _hosts, _lock
    _hosts, _lock = weakref.WeakValueDictionary(), threading.Lock()


os.register_at_fork(after_in_child=_forget_hosts)
