"""Where work that keeps no state runs: the one seam between local cores and a cluster."""

import functools
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, Protocol

from cachepipe import progress
from cachepipe.pipe.shipping import Delivery, run_shipped, ship
from cachepipe.threads import Cancelled, in_thread

Submit = Callable[[Any], Future[Any]]

_MOST_DEFAULT_JOBS = 16  # each worker holds about 100 MB, and by then the disk sets the pace
_SECONDS_BEFORE_WORKERS = 0.2  # about half of what it takes to start them
_WORKER_DEFAULTS = {
    "OMP_NUM_THREADS": "1",  # there is already a worker for each core
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc hands each batch's buffers back to the kernel, and the next faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(16 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
}


class Executor(Protocol):
    jobs: int

    def prepare(self, task: Callable[[Any], Any]) -> Submit:
        """Return a function that starts `task` on one argument. `task` is pickled only once."""

    def close(self) -> None: ...


class Processes:
    """This machine's cores. Work starts in a thread, and moves to processes if it proves long."""

    def __init__(self, jobs: int | None) -> None:
        self.jobs = jobs or _default_jobs()
        if multiprocessing.current_process().daemon:
            self.jobs = 1  # a DataLoader's worker may have no children
        self._patience = _SECONDS_BEFORE_WORKERS
        self._pool: Any = None
        self._closed = False
        self._lock = threading.RLock()

    def prepare(self, task: Callable[[Any], Any]) -> Submit:
        can_ship = self.jobs > 1
        shipped = functools.cache(lambda: ship(task))

        def submit(argument: Any) -> Future[Any]:
            nonlocal can_ship
            with self._lock:
                if self._closed:
                    raise Cancelled
                if can_ship and self._patience <= 0:
                    try:
                        sent = shipped(), ship(argument)
                    except (pickle.PicklingError, TypeError) as error:
                        can_ship = False
                        message = f"A parallel stage runs on one core, as pickling failed: {error}"
                        warnings.warn(message, stacklevel=1)
                    else:
                        workers = self._workers()
                        with _deaf_to_ctrl_c():
                            work = workers.submit(run_shipped, sent[0].data, sent[1].data)
                        return Delivery(work, *sent)
                if not can_ship:
                    return _done_here(task, argument)
                started = time.monotonic()
                future = in_thread(task, argument)
                wait([future], self._patience)
                self._patience -= time.monotonic() - started
                return future

        return submit

    def _workers(self) -> Any:
        if self._pool is None:
            import loky

            env = {name: os.environ.get(name, value) for name, value in _WORKER_DEFAULTS.items()}
            self._pool = loky.ProcessPoolExecutor(
                self.jobs, initializer=_start_worker, initargs=(os.getpid(),), env=env
            )
        return self._pool

    def close(self) -> None:
        self._closed = True
        if self._pool is not None and threading.main_thread().is_alive():
            self._pool.shutdown(kill_workers=True)


def _done_here(task: Callable[[Any], Any], argument: Any) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(task(argument))
    except Exception as error:  # raised in its turn, after the results before it
        future.set_exception(error)
    return future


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


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, _MOST_DEFAULT_JOBS)


def _start_worker(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)  # or the orphan of a killed builder would hold its locks

    progress.hide_meters()
    in_thread(exit_with_parent)
    gc.set_threshold(50_000)  # a batch is many objects and few cycles
    gc.freeze()  # loky collects every second, which would walk all that was imported
