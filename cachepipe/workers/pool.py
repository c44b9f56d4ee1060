"""Worker processes, which start when first needed and never outlive their parent."""

import ctypes
import gc
import importlib
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from cachepipe import progress, this_worker
from cachepipe.threads import Cancelled, in_thread
from cachepipe.workers.failures import reporting_dead_workers

_DEFAULT_ENVIRONMENT = {
    # Otherwise glibc hands each batch's buffers back to the kernel, and the next faults them in
    # again.
    "MALLOC_MMAP_THRESHOLD_": str(16 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
}
_PR_SET_PDEATHSIG = 1


class _NextNumber:
    """Loads as 0, then as 1, and so on. Each worker's arguments are pickled as it is started."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (next(self._numbers),)


class Workers:
    def __init__(self, count: int, threads: int = 1) -> None:
        """`threads` is each worker's share of the cores."""
        self.is_closed = False
        self._count = count
        shares = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        self._environment = _DEFAULT_ENVIRONMENT | shares
        self._pool: Any = None
        # Linux ends a worker when the *thread* that started it ends. So all are started from this
        # one thread, which lasts as long as they are wanted.
        self._launcher = ThreadPoolExecutor(1, "cachepipe", initializer=_block_ctrl_c)
        self._lock = threading.RLock()

    def start(self) -> None:
        """Start them ahead of their first task, and have them import what most tasks need."""
        if self._pool is None:
            for _ in range(self._count):
                self.submit(_import_for_tasks)

    def submit(self, fn: Callable[..., Any], *arguments: object) -> Future[Any]:
        import loky

        with self._lock, reporting_dead_workers():
            if self.is_closed:
                raise Cancelled
            if self._pool is None:
                env = {name: os.getenv(name, ours) for name, ours in self._environment.items()}
                arguments_of_set_up = os.getpid(), _NextNumber(), self._count
                self._pool = loky.ProcessPoolExecutor(
                    self._count, initializer=_set_up, initargs=arguments_of_set_up, env=env
                )
            submitted = self._launcher.submit(self._pool.submit, fn, *arguments)
            return submitted.result()  # type: ignore[no-any-return]

    def close(self) -> None:
        # At interpreter exit loky ends them itself, and a frozen thread may hold the lock.
        if threading.main_thread().is_alive():
            with self._lock:
                self.is_closed = True
            if self._pool is not None:
                self._pool.shutdown(kill_workers=True)
            self._launcher.shutdown()


def _block_ctrl_c() -> None:
    """Workers inherit the mask, so a terminal's Ctrl-C reaches only the process that ends them."""
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it later would lift the mask
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _import_for_tasks() -> None:
    importlib.import_module("pyarrow.compute")
    gc.freeze()


def _end_with(parent: int) -> None:
    """See that this process ends when `parent` does. An orphan would hold its locks and cores."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    if sys.platform == "linux":  # the kernel needs no GIL, which a function may hold for hours
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    in_thread(watch)  # for other systems, and for a parent that has ended already


def _set_up(parent: int, index: int, count: int) -> None:
    from loky import process_executor
    from tqdm import tqdm

    # Where psutil is installed, loky takes 300 MB of growth for a leak and replaces the worker. The
    # next one would load the same model again, and be replaced in its turn.
    process_executor._USE_PSUTIL = False
    _end_with(parent)
    this_worker.become(index, count)
    progress.hide_meters()
    # Libraries show a bar as they load a model. Its usual lock is a named semaphore, which Python
    # reports as leaked when the worker is killed at the end of the build.
    tqdm.set_lock(threading.RLock())
    gc.set_threshold(50_000)  # a batch is many objects and few cycles
    for library in ("numpy", "pyarrow"):  # every task needs them
        importlib.import_module(library)
    gc.freeze()  # loky collects every second, which would walk all that was imported
