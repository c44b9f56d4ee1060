"""Keeping some number of calls in flight, in threads or as tasks, in bounded memory.

Calls start in the order of their submission. Each keeps its results until its owner takes them.
"""

import functools
import heapq
import itertools
import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, aclosing, closing
from contextvars import Context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cachepipe import settings
from cachepipe.arrow.weight import weight
from cachepipe.threads import checkpoint, in_thread, on_long_wait

if TYPE_CHECKING:
    import asyncio

# Results pile up behind a slow call. Past this, only the calls that are wanted next may start.
MOST_BYTES = 128 * 2**20
# A generator waits when it is this far ahead of its reader.
_MOST_RESULTS_OF_CALL, _MOST_BYTES_OF_CALL = 4096, 2 * 2**20
_POLL_SECONDS = 0.01
_SECONDS_TO_UNWIND = 1.0

_this_thread = threading.local()  # `pool` and `call`, while it makes one


@dataclass(eq=False)
class Owner:
    """One pass's use of a pool."""

    is_async: bool
    may_go_on: Callable[[BaseException], bool]  # after this error
    wake: threading.Event = field(default_factory=threading.Event)
    stopped: threading.Event = field(default_factory=threading.Event)
    wants_room: bool = False  # whether it has calls that wait for room
    is_draining: bool = False  # whether it has no more calls to submit
    submitted: int = 0
    finished: int = 0
    taken: int = 0
    last_wanted: float = math.inf  # the position of its first fatal error
    held_bytes: int = 0
    running: set["Call"] = field(default_factory=set)
    loop: "asyncio.AbstractEventLoop | None" = None
    resources: ExitStack = field(default_factory=ExitStack)


@dataclass(eq=False, slots=True)
class Call:
    owner: Owner
    work: Any  # a generator of the results, which is asynchronous if the owner is
    context: Context  # it runs in a copy
    lane: Hashable = None  # calls of one lane, such as a host, have a limit of their own
    position: int = 0  # among its owner's
    results: deque[tuple[Any, int]] = field(default_factory=deque)  # each with its size
    held_bytes: int = 0
    error: BaseException | None = None
    is_done: bool = False
    is_aside: bool = False
    task: "asyncio.Task[Any] | None" = None

    @property
    def is_far_ahead(self) -> bool:
        count = len(self.results)
        is_heavy = count > 1 and self.held_bytes > _MOST_BYTES_OF_CALL
        return is_heavy or count >= _MOST_RESULTS_OF_CALL


class Pool:
    """The shards of a dataset share one, so that `limit` holds for them all."""

    def __init__(self, limit: int, lane_limit: int | None, *, starts_alone: bool) -> None:
        self.limit, self._lane_limit = limit, min(limit, lane_limit or limit)
        self._limit_now = 1 if starts_alone else limit  # until a call has ended
        self._lock = threading.RLock()
        self._owners: list[Owner] = []
        self._numbers = itertools.count()
        self._ready: list[tuple[int, Call]] = []  # a heap
        self._in_lane: Counter[Hashable] = Counter()  # ready or running
        self._behind_lane: dict[Hashable, deque[tuple[int, Call]]] = {}
        self._running = self._aside = self._held_bytes = 0
        self._idle: list[queue.SimpleQueue[Call | None]] = []  # the inboxes of threads
        self._threads: list[threading.Thread] = []

    @property
    def room(self) -> int:
        """How many more calls it should be given, so that no place stays empty."""
        return 3 * self.limit - self._running - len(self._ready)

    @property
    def draining(self) -> int:
        return sum(owner.is_draining for owner in tuple(self._owners))

    @property
    def is_in_use(self) -> bool:
        return bool(self._owners)

    def submit(self, owner: Owner, calls: Iterable[Call]) -> None:
        with self._lock:
            if owner.is_async:
                self._loop_of(owner)
            if owner not in self._owners:
                self._owners.append(owner)
            for call in calls:
                call.position, owner.submitted = owner.submitted, owner.submitted + 1
                entry = next(self._numbers), call
                if call.lane is not None and self._in_lane[call.lane] >= self._lane_limit:
                    self._behind_lane.setdefault(call.lane, deque()).append(entry)
                else:
                    self._in_lane[call.lane] += 1
                    heapq.heappush(self._ready, entry)
            self._start_more()

    def take(self, call: Call) -> Iterator[Any]:
        """Yield a call's results as they come, and then raise its error."""
        call.owner.taken = call.position + 1
        while not call.is_done or call.results:
            if call.results:
                result, size = call.results.popleft()
                self._hold(call, -size)
                yield result
            else:
                checkpoint()
                time.sleep(_POLL_SECONDS)
        if call.error is not None:
            raise call.error

    def leave(self, owner: Owner) -> None:
        """Cancel the owner's calls. A thread cannot be ended, so it is given only a moment."""
        owner.stopped.set()
        # At interpreter exit a frozen thread may hold the lock.
        if not threading.main_thread().is_alive():
            return
        with owner.resources:
            with self._lock:
                self._owners = [each for each in self._owners if each is not owner]
                self._held_bytes, owner.held_bytes = self._held_bytes - owner.held_bytes, 0
                self._start_more()
                while self._idle and not self._owners:
                    self._idle.pop().put(None)
                if owner.loop and owner.running:
                    owner.loop.call_soon_threadsafe(_cancel_tasks, list(owner.running))
                threads = []
                if not self._owners:
                    threads, self._threads = self._threads, []
            deadline = time.monotonic() + _SECONDS_TO_UNWIND
            while owner.running and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))

    def _loop_of(self, owner: Owner) -> "asyncio.AbstractEventLoop":
        from cachepipe.engine.run.event_loop import running_loop

        with self._lock:
            checkpoint()
            owner.loop = owner.loop or owner.resources.enter_context(running_loop())
            return owner.loop

    def _hold(self, call: Call, size: int) -> None:
        with self._lock:
            if not call.owner.stopped.is_set():
                call.held_bytes += size
                call.owner.held_bytes += size
                self._held_bytes += size
                if size < 0 and self._running < self.limit and self._ready:
                    self._start_more()

    def _start_more(self) -> None:
        while self._ready and self._running < self._limit_now:
            call = self._ready[0][1]
            owner = call.owner
            if owner.stopped.is_set() or call.position > owner.last_wanted:
                heapq.heappop(self._ready)
                self._leave_lane(call)
                continue
            if self._held_bytes > MOST_BYTES and call.position >= owner.taken + self.limit:
                break
            heapq.heappop(self._ready)
            self._running += 1
            owner.running.add(call)
            call.context = call.context.run(settings.copied_context)
            if owner.is_async and owner.loop:
                owner.loop.call_soon_threadsafe(self._make_task, owner.loop, call)
            elif self._idle:
                self._idle.pop().put(call)
            else:
                in_thread(self._serve, inbox := queue.SimpleQueue[Call | None]())
                inbox.put(call)

    def _leave_lane(self, call: Call) -> None:
        if behind := self._behind_lane.get(call.lane):
            heapq.heappush(self._ready, behind.popleft())
        elif self._in_lane[call.lane] > 1:
            self._in_lane[call.lane] -= 1
        else:
            del self._in_lane[call.lane]
            self._behind_lane.pop(call.lane, None)

    def _set_aside(self, call: Call) -> None:
        """Let another call start. Each that waits so keeps a thread, so they are limited too."""
        with self._lock:
            if not (call.is_aside or call.is_done) and self._aside < 8 * max(self.limit, 64):
                call.is_aside = True
                self._running, self._aside = self._running - 1, self._aside + 1
                self._after_change()

    def _add(self, call: Call, result: Any) -> None:
        self._hold(call, size := weight(result))
        call.results.append((result, size))

    def _finish(self, call: Call) -> None:
        owner = call.owner
        with self._lock:
            if call.error is not None and not owner.may_go_on(call.error):
                owner.last_wanted = min(owner.last_wanted, call.position)
            call.is_done, call.task, self._limit_now = True, None, self.limit
            self._running -= not call.is_aside
            self._aside -= call.is_aside
            owner.finished += 1
            owner.running.remove(call)
            self._leave_lane(call)
            self._after_change()
            if not owner.running:
                owner.wake.set()

    def _after_change(self) -> None:
        self._start_more()
        if self.room >= self.limit:
            for owner in self._owners:
                if owner.wants_room:
                    owner.wake.set()

    def _serve(self, inbox: queue.SimpleQueue[Call | None]) -> None:
        """Threads last as long as the pool is used, and so do the clients that they keep."""
        _this_thread.pool = self
        with self._lock:
            self._threads.append(threading.current_thread())
        while call := inbox.get():
            _this_thread.call = call
            call.context.run(self._run, call)
            with self._lock:
                if self._owners:
                    self._idle.append(inbox)
                else:
                    inbox.put(None)
                self._finish(call)
            _this_thread.call = call = None

    def _run(self, call: Call) -> None:
        # Only a lane's limit makes it harmless to have more calls than `limit`.
        on_long_wait.set(None if call.lane is None else functools.partial(self._set_aside, call))
        try:
            with closing(call.work) as results:
                for result in results:
                    self._add(call, result)
                    while call.is_far_ahead and not call.owner.stopped.is_set():
                        time.sleep(_POLL_SECONDS)
                    checkpoint()
        except BaseException as error:
            call.error = error
        on_long_wait.set(None)  # or the call and its context would be a cycle

    def _make_task(self, loop: "asyncio.AbstractEventLoop", call: Call) -> None:
        call.task = loop.create_task(self._run_async(call), context=call.context)
        call.task.add_done_callback(lambda _: self._finish(call))

    async def _run_async(self, call: Call) -> None:
        import asyncio

        try:
            async with aclosing(call.work) as results:
                async for result in results:
                    self._add(call, result)
                    while call.is_far_ahead:
                        await asyncio.sleep(_POLL_SECONDS)
        except BaseException as error:
            call.error = error

    @staticmethod
    def awaited(awaitable: Awaitable[Any]) -> Any:
        """In a thread of a pool, have the event loop await something, and return its result."""
        import asyncio

        pool, call = _this_thread.pool, _this_thread.call

        async def wait() -> Any:
            call.task = asyncio.current_task()
            if call.owner.stopped.is_set():
                _cancel_tasks([call])
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), pool._loop_of(call.owner)).result()


def _cancel_tasks(calls: list[Call]) -> None:
    for call in calls:
        if task := call.task:
            task.cancel()
