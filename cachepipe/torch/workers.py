"""Reading batches in a `DataLoader`'s workers, several small ones to a message.

torch sends each tensor in shared memory of its own, which costs far more than reading a batch of
tokens. So small tensors travel as bytes, and a worker is asked for several batches at once.
"""

import io
import pickle
from collections.abc import Iterator
from itertools import islice
from operator import length_hint
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchdata.nodes.exception_wrapper import ExceptionWrapper

from cachepipe.table.index import Deal
from cachepipe.table.order.epoch import unchanged
from cachepipe.torch.source import BatchSource

_BUNDLE_BYTES = 2**21
_MOST_BATCHES = 16
_SHARED_BYTES = 2**20  # From this size, shared memory is the quicker way for a tensor.


class Workers:
    """`options` are those of a `DataLoader`."""

    def __init__(self, source: BatchSource, options: dict[str, Any]) -> None:
        self.source, self.options = source, options
        self._loader: DataLoader[Any] | None = None
        self._count = options.get("num_workers", 0)
        self.in_flight: int = self._count * (options.get("prefetch_factor") or 2)
        # A streamed dataset keeps files for all that is in flight, and a timeout is for one batch.
        self._may_bundle = not source.is_streamed and not options.get("timeout")

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.source, self.options)

    def read(self, deals: Iterator[Deal]) -> Iterator[Any]:
        """Start the workers now, and return the batches in order."""
        if not self._count and not self.options.get("pin_memory"):
            return map(self.source.read, deals)
        if self._loader is None or not self._loader.persistent_workers:
            reader = _Reader(self.source, packs=self._count > 0)
            self._loader = DataLoader(
                reader,  # type: ignore[arg-type]
                batch_size=None,
                sampler=_Tasks(self.in_flight),
                collate_fn=unchanged,
                **self.options,
            )
        tasks: Any = self._loader.sampler
        tasks.deals, tasks.size = deals, 1
        return self._unbundled(iter(self._loader), tasks)

    def _unbundled(self, bundles: Iterator[Any], tasks: "_Tasks") -> Iterator[Any]:
        for batches, size, failure in bundles:
            # Bytes decide, and not time, so that each run gives a worker the same batches.
            if size and self._may_bundle:
                fitting = _BUNDLE_BYTES * len(batches) // size
                tasks.size = max(min(fitting, 2 * tasks.size, _MOST_BATCHES), 1)
            yield from batches
            if failure is not None:
                failure.reraise()


class _Tasks:
    """Lists of `size` batches, and shorter ones near the end, so that the workers end together."""

    def __init__(self, in_flight: int) -> None:
        self.deals: Iterator[Deal] = iter(())
        self.size, self._in_flight = 1, max(in_flight, 1)

    def __iter__(self) -> Iterator[list[Deal]]:
        deals = self.deals
        while task := list(
            islice(deals, min(self.size, length_hint(deals) // self._in_flight + 1))
        ):
            yield task


class _Reader:
    def __init__(self, source: BatchSource, *, packs: bool) -> None:
        self._source, self._packs = source, packs

    def __getitem__(self, task: list[Deal]) -> Any:
        if not self._packs:
            return list(map(self._source.read, task)), 0, None
        bundle = _Bundle()
        for deal in task:
            try:
                bundle.add(self._source.read(deal))
            except Exception:
                if not bundle.pickles:
                    raise
                # The batches before the bad one are still handed over.
                bundle.failure = ExceptionWrapper(where="in a DataLoader worker process")
                break
        return bundle


class _Bundle:
    """It is unpickled as the batches, their size in bytes, and what ended them early."""

    def __init__(self) -> None:
        self.pickles: list[bytes] = []
        self.failure: ExceptionWrapper | None = None
        self._shared: list[torch.Tensor] = []

    def add(self, batch: Any) -> None:
        file = io.BytesIO()
        _Packer(file, self._shared).dump(batch)
        self.pickles.append(file.getvalue())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self.pickles, self._shared, self.failure)


class _Packer(pickle.Pickler):
    """Pickles small, plain tensors as arrays, and leaves the others to torch, in `shared`."""

    def __init__(self, file: io.BytesIO, shared: list[torch.Tensor]) -> None:
        super().__init__(file, protocol=5)
        self._shared = shared

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        if type(value) is torch.Tensor and 0 < _size(value) < _SHARED_BYTES and not vars(value):
            try:
                return torch.from_numpy, (value.numpy(),)
            except (TypeError, RuntimeError):  # NumPy has no such type, or it needs a gradient.
                pass
        self._shared.append(value)
        return _shared_tensor, (len(self._shared) - 1,)


def _shared_tensor(number: int) -> torch.Tensor:
    raise pickle.UnpicklingError(f"Only its bundle has tensor {number}.")


class _Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, shared: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._shared.__getitem__ if found is _shared_tensor else found


def _unpacked(pickles: list[bytes], shared: list[torch.Tensor], failure: Any) -> tuple[Any, ...]:
    size = sum(map(len, pickles)) + sum(map(_size, shared))
    return [_Unpacker(data, shared).load() for data in pickles], size, failure


def _size(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()
