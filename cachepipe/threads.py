"""Overlapping work with threads, in order and in bounded memory."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import nullcontext
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


_SECONDS_TO_UNWIND = 2.0
_stop_signals: ContextVar[tuple[threading.Event, ...]] = ContextVar("stop_signals", default=())
# Set by a pool for each of its calls. See `step_aside`.
on_long_wait: ContextVar[Callable[[], None] | None] = ContextVar("on_long_wait", default=None)


class Cancelled(BaseException):
    """Unwinds a thread whose result nobody waits for any more."""


def checkpoint() -> None:
    """Call this often in long loops: it is where a cancelled thread stops."""
    if any(signal.is_set() for signal in _stop_signals.get()):
        raise Cancelled


def step_aside() -> None:
    """Say that this thread only waits for now. If it holds a place in a pool, another gets it."""
    if notify := on_long_wait.get():
        notify()


def context_until(stopped: threading.Event) -> Context:
    """Copy the caller's context. In the copy, `checkpoint` also heeds this event."""
    context = copy_context()
    context.run(_stop_signals.set, (*_stop_signals.get(), stopped))
    return context


class _ThreadFuture(Future[Result]):
    def __init__(self) -> None:
        super().__init__()
        self.stop = threading.Event()
        self.set_running_or_notify_cancel()

    def cancel(self) -> bool:
        self.stop.set()
        return False


def in_thread(fn: Callable[..., Result], *args: object) -> Future[Result]:
    """Start `fn` in a daemon thread, so that Ctrl-C never waits for a stalled download.

    It runs in a copy of the caller's context, and under the caller's per-thread settings.
    """
    from cachepipe import settings  # a hit starts no thread

    future: _ThreadFuture[Result] = _ThreadFuture()
    signals = (*_stop_signals.get(), future.stop)
    context, values = settings.copied_context(), settings.current(per_thread=True)

    def run() -> None:
        _stop_signals.set(signals)
        try:
            with settings.applied(values, per_thread=True) if values else nullcontext():
                result = fn(*args)
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=context.run, args=(run,), name="cachepipe", daemon=True).start()
    return future


def failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def in_order(futures: Iterable[Future[Result]], window: int) -> Generator[Result, None, None]:
    """Yield the results of lazily started futures, with at most `window` of them under way."""
    pending: deque[Future[Result]] = deque()
    try:
        for future in futures:
            pending.append(future)
            while pending and (len(pending) >= window or pending[0].done()):
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:
        stop(pending)


def stop(futures: Iterable[Future[Any]]) -> None:
    """Cancel work, and give what is running a moment to clear up after itself."""
    running = [future for future in futures if not future.cancel()]
    if running and threading.main_thread().is_alive():
        wait(running, _SECONDS_TO_UNWIND)


def map_in_threads(
    fn: Callable[[Item], Result], items: Iterable[Item], window: int
) -> Generator[Result, None, None]:
    return in_order((in_thread(fn, item) for item in items), window)


def read_ahead(read: Callable[[], Item], depth: int = 2) -> Generator[Item, None, None]:
    """Yield what `read` returns until it is empty, calling it from a thread that runs ahead."""
    chunks: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
    room = threading.Semaphore(depth)
    stopped = threading.Event()

    def produce() -> None:
        try:
            while room.acquire() and not stopped.is_set() and (chunk := read()):
                chunks.put(chunk)
        finally:
            chunks.put(None)

    producer = in_thread(produce)
    try:
        while chunk := chunks.get():
            room.release()
            yield chunk
        producer.result()
    finally:
        stopped.set()
        producer.cancel()  # it may be waiting for a download
        room.release()
        # The caller closes what `read` reads. At interpreter exit the thread is frozen, and a
        # wait for it would never end.
        if threading.main_thread().is_alive():
            producer.exception()
