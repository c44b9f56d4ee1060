"""Overlapping work with threads, in order and in bounded memory."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_thread(fn: Callable[..., Result], *args: object) -> Future[Result]:
    """Start `fn` in a daemon thread, so that Ctrl-C never waits for a stalled download."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(fn(*args))
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="cachepipe", daemon=True).start()
    return future


def in_order(futures: Iterable[Future[Result]], window: int) -> Generator[Result, None, None]:
    """Yield the results of lazily started futures, with at most `window` of them under way."""
    pending: deque[Future[Result]] = deque()
    try:
        for future in futures:
            pending.append(future)
            while pending and (len(pending) >= window or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_in_threads(
    fn: Callable[[Item], Result], items: Iterable[Item], window: int
) -> Generator[Result, None, None]:
    return in_order((in_thread(fn, item) for item in items), window)


def read_ahead(read: Callable[[], bytes], depth: int = 2) -> Generator[bytes, None, None]:
    """Yield what `read` returns until it is empty, calling it from a thread that runs ahead."""
    chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    room = threading.Semaphore(depth)
    stopped = threading.Event()

    def produce() -> None:
        try:
            while room.acquire() and not stopped.is_set() and (chunk := read()):
                chunks.put(chunk)
        finally:
            chunks.put(b"")

    producer = in_thread(produce)
    try:
        while chunk := chunks.get():
            room.release()
            yield chunk
        producer.result()
    finally:
        stopped.set()
        room.release()
        # The caller closes what `read` reads. At interpreter exit the thread is frozen, and a
        # wait for it would never end.
        if threading.main_thread().is_alive():
            producer.exception()
