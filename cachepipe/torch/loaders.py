"""torchdata's `StatefulDataLoader`, over whole batches."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from torchdata.stateful_dataloader import StatefulDataLoader

from cachepipe.pipe.dataset import Dataset
from cachepipe.table.index import Index
from cachepipe.table.order.epoch import Batches, EpochOrder, Remainder, unchanged
from cachepipe.torch.source import BatchSource, Collate, order_for_rank

_REFUSED = {
    "sampler": "order the rows with shuffle= or Dataset.select",
    "batch_sampler": "order the rows with shuffle= or Dataset.select",
    "drop_last": "slice the dataset to a whole number of batches, or see remainder=",
    "in_order": "batches always come in order, so that the state is exact",
    "snapshot_every_n_steps": "the state is always current",
}


def loader(
    dataset: Dataset,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    remainder: Remainder = "pad",
    bucket_by: str | None = None,
    collate_fn: Collate | None = None,
    **options: Any,
) -> "BatchLoader":
    """Return a loader of this rank's batches, as dicts of tensors. Each pass is a new epoch.

    Args:
        dataset: The rows.
        batch_size: The rows in each rank's batch.
        shuffle: Whether each epoch has a random order of its own.
        seed: Chooses those orders. Give all ranks the same.
        rank: By default that of the process group, or of `torchrun`.
        world_size: Likewise.
        remainder: As for `Dataset.iter_batches`.
        bucket_by: A column's name. Each batch then has rows of like length in it.
        collate_fn: Runs in the worker on a `Batch`, which is a dict of columns.
        options: Passed to `StatefulDataLoader`, such as `num_workers`.

    Example:
        >>> ds = Dataset.from_arrays(ids=[[1, 2, 3], [4], [5, 6, 7], [8]])
        >>> [batch["ids"].padded()[0].tolist() for batch in loader(ds, 2, bucket_by="ids")]
        [[[4], [8]], [[1, 2, 3], [5, 6, 7]]]
    """
    for name in options.keys() & _REFUSED.keys():
        raise TypeError(f"loader takes no {name}: {_REFUSED[name]}.")
    plan = order_for_rank(
        dataset, batch_size, shuffle, seed, rank, world_size, remainder, bucket_by
    )
    return BatchLoader(BatchSource(dataset, collate_fn), plan, options)


class _Sampler:
    """Row numbers from a given state on. Iterating changes nothing, however often torch does it."""

    def __init__(self, plan: EpochOrder) -> None:
        self.plan = plan
        self.start = plan.row_numbers(0).state_dict()

    def __len__(self) -> int:
        return self.plan.count()

    def __iter__(self) -> Batches[Index]:
        batches = self.plan.row_numbers(0)
        batches.load_state_dict(self.start)
        return batches


class BatchLoader(StatefulDataLoader):  # type: ignore[misc]
    """Its state is that of `Dataset.iter_batches`, counted as batches are handed over.

    torchdata's own state is bound to the number of workers, and so to one kind of machine.
    """

    def __init__(self, source: BatchSource, plan: EpochOrder, options: dict[str, Any]) -> None:
        with warnings.catch_warnings():
            # torchdata 0.11 calls this, and torch 2.13 warns of it. The caller can do nothing.
            warnings.filterwarnings("ignore", "'set_vital' is deprecated")
            super().__init__(
                source,
                batch_size=None,
                sampler=_Sampler(plan),
                collate_fn=unchanged,
                snapshot_every_n_steps=None,
                **options,
            )
        self._plan = plan
        self._in_flight = self.num_workers * (self.prefetch_factor or 0)
        self._place, self._used = plan.row_numbers(0), False

    def __iter__(self) -> Iterator[Any]:
        if self._used:
            self._begin(self._place.epoch + 1)
        self.sampler.start = self._place.state_dict()
        self._place.fetch_ahead(self._in_flight, start=False)
        return self._follow(super().__iter__(), self._place)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A state just loaded for that epoch keeps its place."""
        if self._used or epoch != self._place.epoch:
            self._begin(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._place.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        place = self._plan.row_numbers(0)
        place.load_state_dict(state_dict)
        self._place.close()
        self._place, self._used = place, False

    def _begin(self, epoch: int) -> None:
        self._place.close()
        self._place, self._used = self._plan.row_numbers(epoch), False

    def _follow(self, batches: Iterator[Any], place: Batches[Index]) -> Iterator[Any]:
        with closing(place):
            place.fetch_ahead(self._in_flight)
            for batch in batches:
                place.skip()
                place.fetch_ahead(self._in_flight)
                self._used |= place is self._place
                yield batch
        if place is self._place:
            self._begin(place.epoch + 1)
