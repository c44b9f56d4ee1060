"""The event loop on which the user's `async def` functions run.

A client belongs to the loop on which it first connected, and may outlive a build. So a process has
one loop. It has a thread of its own, apart from a notebook's loop, but only while a stage uses it.
"""

import asyncio
import atexit
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.threads import in_thread, stop


class _Threads(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`. Python's own pool has few threads, and Ctrl-C waits for them."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        return in_thread(functools.partial(fn, *args, **keywords))


class _Loop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock, self._users = threading.Lock(), 0
        self._runner: Future[None] | None = None
        self._thread: threading.Thread | None = None

    @contextmanager
    def running(self) -> Iterator[asyncio.AbstractEventLoop]:
        if threading.current_thread() is self._thread:
            raise CachepipeError(
                "An async function runs a pipe that has an async function too, and would wait for "
                "itself. Run that pipe beforehand, or through asyncio.to_thread."
            )
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._loop.set_default_executor(_Threads())
            loop = self._loop
            self._users += 1
            runner = self._runner = self._runner or in_thread(self._run, loop)
        try:
            yield loop
        finally:
            with self._lock:
                self._users -= 1
                is_last = not self._users
            if is_last and not loop.is_closed():
                loop.call_soon_threadsafe(loop.stop)
                stop([runner])

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        self._thread = threading.current_thread()
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # whoever awaits the task gets it too
                loop.run_forever()
            with self._lock:
                if not self._users:  # otherwise another stage came as the last one left
                    self._runner = self._thread = None
                    return

    def close(self) -> None:
        if self._loop and not self._runner:
            self._loop.close()


# A forked child starts anew. It keeps its parent's loop untouched, as they share its selector.
_loops = [_Loop()]
os.register_at_fork(after_in_child=lambda: _loops.append(_Loop()))
atexit.register(lambda: _loops[-1].close())


@contextmanager
def running_loop() -> Iterator[asyncio.AbstractEventLoop]:
    with _loops[-1].running() as loop:
        yield loop
