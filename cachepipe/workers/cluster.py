"""A Ray cluster as an executor. Scheduling, and retries after a worker's death, are Ray's own."""

import copy
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from cachepipe import progress, this_worker
from cachepipe.errors import CachepipeError, warn
from cachepipe.workers.executors import Executor, Submit, refusing_unsendable
from cachepipe.workers.shipping import Delivery, run_shipped, ship, ship_task


class RayCluster:
    def __init__(self, address: str) -> None:
        try:
            import ray
        except ImportError:
            raise CachepipeError("Building on Ray needs the extra cachepipe[ray].") from None
        self._ray: Any = ray
        self._is_our_connection = not self._ray.is_initialized()
        if self._is_our_connection:
            try:
                self._ray.init(address=address, logging_level="error", log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise CachepipeError(
                    f"Cannot connect to Ray at {address}: {error} "
                    "Check the address with `ray status`, or build without Ray."
                ) from error
        self.jobs = max(1, int(self._ray.cluster_resources().get("CPU", 0)))
        self._run = self._ray.remote(num_cpus=1)(_run_on_node)

    def prepare(self, task: Callable[[Any], Any], left: object = None) -> Submit:
        try:
            shipped = ship_task(task)
        except (pickle.PicklingError, TypeError) as error:
            # A computed name could mean many globals, and the function may need none of them.
            with refusing_unsendable():
                shipped = ship_task(task, follows_computed_names=False)
            warn(
                "A function chooses a global or a module by a computed name, and Ray's workers "
                f"get only those that it names outright, as pickling failed: {error}"
            )
        stored = self._ray.put(shipped.data)

        def submit(argument: Any) -> Future[Any]:
            sent = ship(argument)
            return Delivery(self._start(stored, sent.data), shipped, sent)

        return submit

    def standing_by(self) -> AbstractContextManager[None]:
        return nullcontext()  # Ray's workers are already there

    def unreserved(self) -> Executor:
        """Return the cluster for tasks that mostly wait for others, and so take no core."""
        twin = copy.copy(self)
        twin._run = self._ray.remote(num_cpus=0)(_run_on_node)
        return twin

    def team(self, size: int) -> Executor:
        return _Actors(self._ray, size)

    def close(self) -> None:
        if self._is_our_connection:
            self._ray.shutdown()

    def _start(self, task: Any, argument: bytes) -> Future[Any]:
        return _Running(self._ray, self._run.remote(task, argument))


class _Actors(RayCluster):
    """Numbered workers. A node's have consecutive numbers, one for each GPU, or else each core."""

    def __init__(self, ray: Any, size: int) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._ray, self.jobs = ray, size
        kind = "GPU" if ray.cluster_resources().get("GPU") else "CPU"
        alive = [node for node in ray.nodes() if node["Alive"]]
        places = [n["NodeID"] for n in alive for _ in range(int(n["Resources"].get(kind, 0)))]
        # They reserve nothing, or the other stages' tasks could wait for ever. Older releases
        # of Ray hide the GPUs from such an actor unless they are told not to.
        sees_gpus = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
        environment = sees_gpus if kind == "GPU" else None
        actor = ray.remote(num_cpus=0, max_restarts=3, max_task_retries=3)(_Actor)
        self._actors = []
        for index in range(size):
            node = places[index % len(places)] if places else alive[0]["NodeID"]
            there = NodeAffinitySchedulingStrategy(node, soft=True)
            placed = actor.options(scheduling_strategy=there, runtime_env=environment)
            self._actors.append(placed.remote(index, size))
        self._tasks: list[set[Future[Any]]] = [set() for _ in range(size)]
        self._lock = threading.Lock()

    def close(self) -> None:
        for actor in self._actors:
            self._ray.kill(actor)

    def _start(self, task: Any, argument: bytes) -> Future[Any]:
        with self._lock:
            index = min(range(self.jobs), key=lambda each: len(self._tasks[each]))
            running = _Running(self._ray, self._actors[index].run.remote(task, argument))
            self._tasks[index].add(running)
        running.add_done_callback(self._tasks[index].discard)
        return running


class _Actor:
    def __init__(self, index: int, count: int) -> None:
        this_worker.become(index, count)

    def run(self, task: bytes, argument: bytes) -> Any:
        return _run_on_node(task, argument)


class _Running(Future[Any]):
    """A Ray task as a future. The task's own exceptions are in its result."""

    def __init__(self, ray: Any, reference: Any) -> None:
        super().__init__()
        self._ray, self._reference = ray, reference
        self.set_running_or_notify_cancel()
        reference.future().add_done_callback(self._finish)

    def _finish(self, finished: Future[Any]) -> None:
        error = finished.exception()
        if error is None:
            self.set_result(finished.result())
        else:
            advice = "Finished shards are kept, so run again once the cluster is sound."
            self.set_exception(CachepipeError(f"Ray gave up on a task: {error} {advice}"))

    def cancel(self) -> bool:
        if not self.done():
            self._ray.cancel(self._reference)
        return False


def _run_on_node(task: bytes, argument: bytes) -> Any:
    progress.hide_meters()
    return run_shipped(task, argument)
