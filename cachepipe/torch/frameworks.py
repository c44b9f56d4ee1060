"""What Lightning, Fabric, accelerate and torchdata's `Loader` mean by their calls.

Each leaves out of a call something that decides which rows are right, and offers no way to ask. So
it is read from the caller, on the stack. This is done once in a pass, and only in this module.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

_graphs: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


def _caller(*classes: str) -> dict[str, Any]:
    """Return the variables of the nearest running method of a class, named as "module.Class"."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        owner = frame.f_code.co_qualname.partition(".")[0]
        if f"{frame.f_globals.get('__name__')}.{owner}".endswith(classes):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def is_fabric_counting() -> bool:
    """Fabric gives `set_epoch` its own count of passes, which starts again at 0 after a resume."""
    return bool(_caller("fabric.wrappers._FabricDataLoader"))


def is_lightning_within_epoch() -> bool:
    """Return whether Lightning is about to finish the epoch in which it was stopped.

    Under `max_steps` it then gives that epoch the next one's number, and stays one ahead.
    """
    loop = _caller("loops.fit_loop._FitLoop").get("self")
    if loop is None or not loop.restarting:
        return False
    done = loop.epoch_loop.batch_progress.current.processed
    begins_next = loop.epoch_loop.restarted_on_train_batch_end and done >= loop.max_batches
    return done > 0 and not begins_next


def resetting_graph() -> tuple[object | None, int]:
    """Return a token for the `nodes.Loader` that is resetting, and how many items its pass gave.

    A node cannot tell that by itself, since a `Prefetcher` reads from it unasked.
    """
    call = _caller("torchdata.nodes.loader.LoaderIterator")
    if "initial_state" not in call:
        return None, 0
    return _graphs.setdefault(call["self"], object()), call["self"]._num_yielded


class Accelerated:
    """Stands in for accelerate's wrapper, which would share out a rank's rows a second time."""

    def __init__(self, accelerator: Any, device_placement: bool | None) -> None:
        moves = accelerator.device_placement if device_placement is None else device_placement
        self._device = accelerator.device if moves else None
        self._non_blocking = accelerator.non_blocking
        self.gathers: bool = accelerator.even_batches
        # `accumulate` and `gather_for_metrics` read these two.
        self.end_of_dataloader, self.remainder = False, 0

    @classmethod
    def of_caller(cls, *, has_rank: bool) -> "Accelerated | None":
        """Return the settings of the `Accelerator` that is preparing a loader, if one is."""
        call = _caller("accelerate.accelerator.Accelerator")
        if "data_loader" not in call:
            return None
        accelerator = call["self"]
        if accelerator.split_batches or accelerator.dispatch_batches:
            raise ValueError(
                "This loader reads each rank's own batches, so split_batches and dispatch_batches "
                "do not apply. Leave them out, and give loader the batch size of one rank."
            )
        mesh = accelerator._prepare_device_mesh()
        names = mesh.mesh_dim_names if mesh else ()
        if not has_rank and any(mesh[name].size() > 1 for name in {"tp", "cp"} & {*names}):
            raise ValueError(
                "Ranks that share a model's tensors or context need the same batches. Give loader "
                "the rank= and world_size= of the data-parallel group."
            )
        return cls(accelerator, call["device_placement"])

    @contextmanager
    def in_pass(self) -> Iterator[None]:
        state = sys.modules["accelerate.state"].GradientState()
        self.end_of_dataloader, self.remainder = False, 0
        state._add_dataloader(self)
        try:
            yield
        finally:
            if state.initialized:  # A pass that was left may outlive its Accelerator.
                state._remove_dataloader(self)

    def moved(self, batch: Any) -> Any:
        if self._device is None:
            return batch
        send = sys.modules["accelerate.utils"].send_to_device
        return send(batch, self._device, non_blocking=self._non_blocking)
