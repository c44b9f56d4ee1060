"""Worker processes, which start when first needed and never outlive their parent."""

import gc
import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from cachepipe import progress
from cachepipe.threads import Cancelled, in_thread

_DEFAULT_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",  # there is already a worker for each core
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc hands each batch's buffers back to the kernel, and the next faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(16 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
}


class Workers:
    def __init__(self, count: int) -> None:
        self._count = count
        self._pool: Any = None
        self._closed = False
        self._lock = threading.RLock()

    def start(self) -> None:
        """Start them ahead of their first task, and have them import what most tasks need."""
        if self._pool is None:
            for _ in range(self._count):
                self.submit(_import_arrow_kernels)

    def submit(self, fn: Callable[..., Any], *arguments: object) -> Future[Any]:
        import loky

        with self._lock:
            if self._closed:
                raise Cancelled
            if self._pool is None:
                env = {name: os.getenv(name, ours) for name, ours in _DEFAULT_ENVIRONMENT.items()}
                self._pool = loky.ProcessPoolExecutor(
                    self._count, initializer=_set_up, initargs=(os.getpid(),), env=env
                )
            with _deaf_to_ctrl_c():
                return self._pool.submit(fn, *arguments)  # type: ignore[no-any-return]

    def close(self) -> None:
        # At interpreter exit loky ends them itself, and a frozen thread may hold the lock.
        if threading.main_thread().is_alive():
            with self._lock:
                self._closed = True
            if self._pool is not None:
                self._pool.shutdown(kill_workers=True)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Workers inherit the mask, so a terminal's Ctrl-C reaches only the process that ends them."""
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it later would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _import_arrow_kernels() -> None:
    importlib.import_module("pyarrow.compute")


def _set_up(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)  # or the orphan of a killed builder would hold its locks

    progress.hide_meters()
    in_thread(exit_with_parent)
    gc.set_threshold(50_000)  # a batch is many objects and few cycles
    gc.freeze()  # loky collects every second, which would walk all that was imported
