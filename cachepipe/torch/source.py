"""What the loader and the node share: this process's rank, and fetching a batch as tensors."""

import os
from collections.abc import Callable
from typing import Any

import torch.distributed

from cachepipe.pipe.dataset import Dataset, epoch_order, view_of
from cachepipe.table.batch import Batch, as_tensors
from cachepipe.table.index import Index
from cachepipe.table.order.epoch import EpochOrder, Remainder
from cachepipe.tracebacks import function_name

Collate = Callable[[Batch], Any]

# What indexing, unpacking or looping over a dict of columns raises in code that expects rows.
_SYMPTOMS = (AttributeError, LookupError, TypeError, ValueError)


def order_for_rank(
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
        except _SYMPTOMS as error:
            if _wants_rows(self._collate_fn, error, lambda: view.rows(rows)):
                raise TypeError(_advice(self._collate_fn)) from error
            raise
        # The function may have put in arrays that it keeps, so these tensors are copies.
        return result.to_torch() if isinstance(result, Batch) else result


def _wants_rows(collate_fn: Collate, error: Exception, rows: Callable[[], Any]) -> bool:
    """Return whether a function that raised `error` on a `Batch` is a collator of rows."""
    is_of_transformers = any(
        getattr(owner, "__module__", "").startswith("transformers.data.")
        for owner in (collate_fn, *type(collate_fn).__mro__)
    )
    if is_of_transformers or (isinstance(error, KeyError) and error.args == (0,)):
        return True
    try:
        collate_fn(rows())
    except Exception:
        return False
    return True


def _advice(collate_fn: Collate) -> str:
    return (
        f"collate_fn={function_name(collate_fn)} expects a list of rows, but here it is given a "
        "Batch, which is a dict of columns. To keep it, use "
        "torch.utils.data.DataLoader(dataset, batch_size, collate_fn=...), or transformers' "
        "Trainer. Or leave it out, and pad a column with batch[name].padded(fill)."
    )
