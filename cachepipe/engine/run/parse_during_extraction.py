"""Giving an archive's members to builds while it is inflated.

Each build that wants the archive listens, and asks for the extraction as usual in a thread. One of
those threads does the work, and offers each portion to all the listeners. So three splits are
parsed in one pass, while its bytes are in memory. Nothing waits for a slow listener: it takes what
it missed from the finished entry.
"""

import queue
import weakref
from collections.abc import Callable, Generator
from contextlib import suppress

from cachepipe.extraction.growing import MOST_WAITING, Portion
from cachepipe.store import Entry, EntryId
from cachepipe.threads import checkpoint, in_thread, stop

_POLL_SECONDS = 0.05


class Audience:
    """Those in a session who wait for one extraction."""

    def __init__(self) -> None:
        self._listeners: list[weakref.ref[Listener]] = []

    def add(self, listener: "Listener") -> None:
        self._listeners.append(weakref.ref(listener))

    def tell(self, portion: Portion) -> bool:
        """Return whether anyone took it."""
        listeners = filter(None, (listener() for listener in self._listeners))
        return sum(listener.offer(portion) for listener in listeners) > 0


class Listener:
    """Making one waits for the first portion, or for the entry."""

    def __init__(self, audience: Audience, ensure: Callable[[], Entry]) -> None:
        self.count = 0  # of the members in the portions that it took
        self.id: EntryId | None = None  # which those have
        self._waiting: queue.SimpleQueue[Portion | None] = queue.SimpleQueue()
        audience.add(self)
        self.entry, waiting = in_thread(ensure), self._waiting
        self.entry.add_done_callback(lambda _: waiting.put(None))
        self._first = [self._next()]

    def offer(self, portion: Portion) -> bool:
        is_next = portion.first == self.count and self.id in (None, portion.id)
        if not is_next or self._waiting.qsize() >= MOST_WAITING:
            return False
        self.id, self.count = portion.id, self.count + len(portion.members())
        self._waiting.put(portion)
        return True

    def portions(self) -> Generator[Portion, None, None]:
        """Yield them until the extraction has ended."""
        try:
            portion = self._first.pop()
            while portion:
                yield portion
                portion = self._next()
        except GeneratorExit as closed:
            # After a function's error the extraction is finished, so that the next try has it. If
            # the archive proves damaged, that was the cause.
            if isinstance(_cause_of(closed), Exception):
                while self._next():
                    pass
                self.entry.result()
            stop([self.entry])
            raise

    def _next(self) -> Portion | None:
        try:
            while True:
                checkpoint()
                with suppress(queue.Empty):
                    return self._waiting.get(timeout=_POLL_SECONDS)
        except BaseException:
            stop([self.entry])
            raise


def _cause_of(closed: BaseException | None) -> BaseException | None:
    """Return the exception for which a generator was closed, through those that close it."""
    while isinstance(closed, GeneratorExit):
        closed = closed.__context__
    return closed
