"""What the loader and the node share: this process's rank, and fetching a batch as tensors."""

import os
from collections.abc import Callable
from typing import Any

import torch.distributed

from cachepipe.pipe.dataset import Dataset, epoch_order, view_of
from cachepipe.table.batch import Batch, as_tensors
from cachepipe.table.index import Index
from cachepipe.table.order.epoch import EpochOrder, Remainder
from cachepipe.torch import collating

Collate = Callable[[Batch], Any]


def plan_for(
    dataset: Dataset,
    size: int,
    shuffle: bool,
    seed: int,
    rank: int | None,
    world_size: int | None,
    remainder: Remainder,
    bucket_by: str | None,
) -> EpochOrder:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"Expected a cachepipe.Dataset, not {type(dataset).__name__}. "
            "Get one from Pipe(...).cache(name) or Dataset.from_arrays(...)."
        )
    if rank is None and world_size is None:
        rank, world_size = _own_rank()
    elif rank is None or world_size is None:
        raise ValueError("Give both rank and world_size, or neither to have them found.")
    return epoch_order(dataset, size, shuffle, seed, rank, world_size, remainder, bucket_by)


def _own_rank() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    # torchrun sets these before the script has made its process group.
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


class BatchSource:
    """A map-style dataset whose keys are whole batches of row numbers."""

    def __init__(self, dataset: Dataset, collate_fn: Collate | None) -> None:
        self._dataset, self._collate_fn = dataset, collate_fn

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, rows: Index) -> Any:
        view = view_of(self._dataset)
        batch = view.take(rows)
        if self._collate_fn is None:
            return as_tensors(batch, copy=False)
        try:
            result = self._collate_fn(batch)
        except collating.SYMPTOMS as error:
            if collating.wants_rows(self._collate_fn, error, lambda: view.rows(rows)):
                raise TypeError(collating.advice(self._collate_fn)) from error
            raise
        # The function may have put in arrays that it keeps, so these tensors are copies.
        return result.to_torch() if isinstance(result, Batch) else result
