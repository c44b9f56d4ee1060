"""Where work that keeps no state runs: the one seam between local cores and a cluster."""

import functools
import multiprocessing
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from cachepipe.errors import CachepipeError, warn
from cachepipe.threads import Cancelled, in_thread
from cachepipe.workers import shipping
from cachepipe.workers.pool import Workers

Submit = Callable[[Any], Future[Any]]
SecondsLeft = Callable[[], float]

_MOST_DEFAULT_JOBS = 16  # each worker holds about 100 MB, and by then the disk sets the pace
_CGROUP = Path("/sys/fs/cgroup")
_SECONDS_BEFORE_WORKERS = 0.2  # about half of what it takes to start them
_CPU_SECONDS_OF_LARGE_INPUT = 0.5  # a slow network or a small file takes less


class Executor(Protocol):
    jobs: int

    def prepare(self, task: Callable[[Any], Any], left: SecondsLeft | None = None) -> Submit:
        """Return a function that starts `task` on one argument. `task` is pickled only once.

        `left` estimates how long the work that is not finished would take on one core.
        """

    def standing_by(self) -> AbstractContextManager[None]:
        """Enter this while the first of a task's arguments is being made."""

    def team(self, size: int) -> "Executor":
        """Return so many numbered workers of their own, which do every task that they are given."""

    def close(self) -> None: ...


class Processes:
    """This machine's cores. Work starts in a thread, and moves to processes if it proves long."""

    def __init__(self, jobs: int | None) -> None:
        self.jobs = jobs or _default_jobs()
        if multiprocessing.current_process().daemon:
            self.jobs = 1  # a DataLoader's worker may have no children
        self._patience = _SECONDS_BEFORE_WORKERS
        # Work shorter than this ends sooner here than in workers that must start. It is given once.
        self._grace = 2 * _SECONDS_BEFORE_WORKERS * self.jobs / max(self.jobs - 1, 1)
        self._workers = Workers(self.jobs)
        self._lock = threading.RLock()

    def prepare(self, task: Callable[[Any], Any], left: SecondsLeft | None = None) -> Submit:
        can_ship = self.jobs > 1
        shipped = functools.cache(lambda: shipping.ship_task(task))

        def submit(argument: Any) -> Future[Any]:
            nonlocal can_ship
            with self._lock:
                if self._workers.is_closed:
                    raise Cancelled
                if can_ship and self._patience <= 0:
                    try:
                        sent = shipped(), shipping.ship(argument)
                    except (pickle.PicklingError, TypeError) as error:
                        can_ship = False
                        warn(f"A parallel stage runs on one core, as pickling failed: {error}")
                    else:
                        work = self._workers.submit(
                            shipping.run_shipped, sent[0].data, sent[1].data, True
                        )
                        return shipping.Delivery(work, *sent)
                if not can_ship:
                    return _done_here(task, argument)
                future = in_thread(task, argument)
                self._wait_for(future)
                if self._patience <= 0 and left and left() < self._grace:
                    self._patience, self._grace = self._grace, 0
                    self._wait_for(future)
                return future

        return submit

    def _wait_for(self, future: Future[Any]) -> None:
        started = time.monotonic()
        wait([future], self._patience)
        self._patience -= time.monotonic() - started

    @contextmanager
    def standing_by(self) -> Iterator[None]:
        """Have the workers start up during a large download or extraction, and not after it."""
        has_input, started = threading.Event(), time.process_time()

        def watch() -> None:
            while not has_input.wait(0.05):
                if time.process_time() - started > _CPU_SECONDS_OF_LARGE_INPUT:
                    self._workers.start()
                    return

        in_thread(watch)
        try:
            yield
        finally:
            has_input.set()

    def team(self, size: int) -> Executor:
        return _Team(size, threads=max(1, _default_jobs() // size))

    def close(self) -> None:
        self._workers.close()


class _Team(Processes):
    """Processes that leave nothing to the caller, so that it never loads what they load."""

    def __init__(self, size: int, threads: int) -> None:
        if multiprocessing.current_process().daemon:
            raise CachepipeError(
                "A stage with parallel=N needs worker processes, and a daemon process, such as a "
                "DataLoader's worker, cannot have any. Warm the dataset first, or use parallel=1."
            )
        self.jobs, self._workers = size, Workers(size, threads)

    def prepare(self, task: Callable[[Any], Any], left: SecondsLeft | None = None) -> Submit:
        with refusing_unsendable():
            shipped = shipping.ship_task(task)

        def submit(argument: Any) -> Future[Any]:
            with refusing_unsendable():
                sent = shipping.ship(argument)
            work = self._workers.submit(shipping.run_shipped, shipped.data, sent.data, True)
            return shipping.Delivery(work, shipped, sent)

        return submit


@contextmanager
def refusing_unsendable() -> Iterator[None]:
    try:
        yield
    except (pickle.PicklingError, TypeError) as error:
        raise CachepipeError(
            f"A stage's function or items cannot be sent to its workers: {error}. Make a client or "
            "a model at its first use, as in a functools.cache function, or use parallel=1."
        ) from error


def _done_here(task: Callable[[Any], Any], argument: Any) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(task(argument))
    except Exception as error:  # raised in its turn, after the results before it
        future.set_exception(error)
    return future


def _default_jobs() -> int:
    if sys.platform == "linux" and "LOKY_MAX_CPU_COUNT" not in os.environ and not _has_cpu_quota():
        return min(len(os.sched_getaffinity(0)), _MOST_DEFAULT_JOBS)
    import loky  # its count heeds a container's quota, but its import is a tenth of a small build

    return min(int(loky.cpu_count()), _MOST_DEFAULT_JOBS)


def _has_cpu_quota() -> bool:
    for name, unlimited in ("cpu.max", "max"), ("cpu/cpu.cfs_quota_us", "-1"):  # cgroup v2 and v1
        with suppress(OSError):
            if not (_CGROUP / name).read_text().startswith(unlimited):
                return True
    return False
