"""What the loader and the node share: this process's rank, and fetching a batch as tensors."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch.distributed

from cachepipe.pipe.dataset import Dataset, view_of
from cachepipe.table.batch import Batch, as_tensors
from cachepipe.table.index import Deal, as_array
from cachepipe.table.order.epoch import Batches, EpochOrder, T
from cachepipe.torch.agreement import require_same_builds
from cachepipe.tracebacks import function_name

Collate = Callable[[Batch], Any]

# What indexing, unpacking or looping over a dict of columns raises in code that expects rows.
_SYMPTOMS = (AttributeError, LookupError, TypeError, ValueError)


def checked_dataset(dataset: Dataset) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"Expected a cachepipe.Dataset, not {type(dataset).__name__}. "
            "Get one from Pipe(...).cache(name) or Dataset.from_arrays(...)."
        )
    return dataset


class RankedOrder:
    """An order for the rank that was given, or else for the one that this process has by now."""

    def __init__(
        self, dataset: Dataset, order: EpochOrder, rank: int | None, world_size: int | None
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("Give both rank and world_size, or neither to have them found.")
        self._order, self.has_rank = order, rank is not None
        self._dataset, self._was_resumed = dataset, False
        if self.has_rank:
            self.change(rank=rank, world_size=world_size)

    def change(self, **fields: Any) -> None:
        self._order = replace(self._order, **fields)

    def now(self) -> EpochOrder:
        if not self.has_rank:
            rank, world_size = _own_rank()
            if (rank, world_size) != (self._order.rank, self._order.world_size):
                self.change(rank=rank, world_size=world_size)
        return self._order

    def compare_builds(self) -> None:
        """Call this as a pass starts."""
        require_same_builds(self._dataset, self.now().world_size)

    def first(self, epoch: int, fetch: Callable[[Deal], T]) -> Batches[T]:
        batches = self.now().batches(epoch, fetch)
        batches.may_pad = self._was_resumed
        return batches

    def at(
        self, state: Mapping[str, Any], fetch: Callable[[Deal], T], *, is_resume: bool = False
    ) -> Batches[T]:
        batches = self.first(0, fetch)
        batches.load_state_dict(state)
        batches.may_pad = self._was_resumed = self._was_resumed or is_resume
        return batches


def _own_rank() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    # torchrun sets these before the script has made its process group. Slurm's variables are
    # not read: its tasks need not be the ranks of one run.
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


class DealtRows(list[int]):
    """A batch's row numbers, as a batch sampler gives them, and the deal behind them."""

    def __init__(self, deal: Deal) -> None:
        super().__init__(as_array(deal.rows).tolist())
        self.deal = deal

    def read(self, source: "BatchSource") -> Any:
        return source.read(self.deal)


class BatchSource:
    """A map-style dataset that is read in whole batches."""

    def __init__(self, dataset: Dataset, collate_fn: Collate | None) -> None:
        self._dataset, self._collate_fn = dataset, collate_fn

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: int) -> Any:
        return self._dataset[row]

    def __getitems__(self, rows: list[int]) -> Any:
        return rows.read(self) if isinstance(rows, DealtRows) else self._dataset.__getitems__(rows)

    @property
    def is_streamed(self) -> bool:
        return view_of(self._dataset).streamed is not None

    def read_row(self, deal: Deal) -> Any:
        view, rows = view_of(self._dataset).dealt(deal)
        return view.row(int(rows[0]))

    def read(self, deal: Deal) -> Any:
        view, rows = view_of(self._dataset).dealt(deal)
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
