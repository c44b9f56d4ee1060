"""A loader of whole batches, in the form that Lightning, Fabric and accelerate expect."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from cachepipe.pipe.dataset import Dataset
from cachepipe.pipe.dataset_reads import epoch_order
from cachepipe.table.order.epoch import Remainder, unchanged
from cachepipe.torch.epochs import Epochs, Ticket
from cachepipe.torch.frameworks import Accelerated
from cachepipe.torch.source import BatchSource, Collate, RankedOrder, checked_dataset
from cachepipe.torch.workers import Workers

_REFUSED = {
    "sampler": "order the rows with shuffle= or Dataset.select",
    "batch_sampler": "order the rows with shuffle= or Dataset.select",
    "drop_last": "slice the dataset to a whole number of batches, or see remainder=",
    "in_order": "batches always come in order, so that the state is exact",
    "snapshot_every_n_steps": "the state is always current",
}
_IN_PROCESS = {
    "num_workers": 0,
    "prefetch_factor": None,
    "persistent_workers": False,
    "pin_memory": False,
    "timeout": 0,
}


def loader(
    dataset: Dataset,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    remainder: Remainder | None = None,
    bucket_by: str | None = None,
    max_total: float | None = None,
    weights: str | Iterable[float] | None = None,
    balance: str | None = None,
    collate_fn: Collate | None = None,
    **options: Any,
) -> "BatchLoader":
    """Return a loader of this rank's batches, as dicts of tensors. Each pass is a new epoch.

    Args:
        dataset: The rows.
        batch_size: The rows in each rank's batch.
        shuffle: Whether each epoch has a random order of its own.
        seed: Chooses those orders. Give all ranks the same.
        rank: By default that of the process group, or else `RANK`. It is read at each pass.
        world_size: Likewise.
        remainder: As for `Dataset.iter_batches`.
        bucket_by: A column's name. Each batch then has rows of like length in it.
        max_total: As for `Dataset.iter_batches`.
        weights: As for `Dataset.iter_batches`.
        balance: As for `Dataset.iter_batches`.
        collate_fn: Runs in the worker on a `Batch`, which is a dict of columns.
        options: Those of torch's `DataLoader`, such as `num_workers`.

    Example:
        >>> ds = Dataset.from_arrays(ids=[[1, 2, 3], [4], [5, 6, 7], [8]])
        >>> [batch["ids"].padded()[0].tolist() for batch in loader(ds, 2, bucket_by="ids")]
        [[[4], [8]], [[1, 2, 3], [5, 6, 7]]]
    """
    for name in options.keys() & _REFUSED.keys():
        raise TypeError(f"loader takes no {name}: {_REFUSED[name]}.")
    source = BatchSource(checked_dataset(dataset), collate_fn)
    order = epoch_order(
        dataset, batch_size, shuffle, seed, remainder, bucket_by, max_total, weights, balance
    )
    epochs = Epochs(RankedOrder(dataset, order, rank, world_size), Workers(source, options))
    batches = _BatchSampler(_Sampler(epochs), order.size, drop_last=False)
    return BatchLoader(source, batch_sampler=batches, collate_fn=unchanged, **options)


class _Sampler(DistributedSampler[int]):
    """Its class tells Lightning and Fabric that the ranks have their shares already."""

    def __init__(self, epochs: Epochs) -> None:
        self.epochs = epochs
        self._counted: tuple[object, int, int] = None, 0, 0

    def __len__(self) -> int:
        """Return this rank's rows in the epoch. Loops that log it ask often."""
        key = self.epochs.order.now(), self.epochs.state_dict()["epoch"]
        if self._counted[0] is not key[0] or self._counted[1] != key[1]:
            self._counted = *key, sum(map(len, self.epochs.row_numbers()))
        return self._counted[2]

    def __iter__(self) -> Iterator[int]:
        return (int(row) for rows in self.epochs.row_numbers() for row in rows)

    def set_epoch(self, epoch: int) -> None:
        self.epochs.set_epoch_of_sampler(epoch)


class _BatchSampler(BatchSampler):
    """Frameworks build their own loaders on it, as for `skip_first_batches` and `predict`."""

    def __init__(self, sampler: _Sampler, batch_size: int, drop_last: bool) -> None:
        if not isinstance(sampler, _Sampler):
            raise TypeError(
                f"This loader orders its own rows, so it cannot take a {type(sampler).__name__}. "
                "In place of Lightning's overfit_batches, give it a slice such as dataset[:100]."
            )
        super().__init__(sampler, batch_size, drop_last)
        self.epochs = sampler.epochs

    def __len__(self) -> int:
        return len(self.epochs)

    def __iter__(self) -> Iterator[Ticket]:
        return self.epochs.tickets()

    def set_epoch(self, epoch: int) -> None:
        self.epochs.set_epoch(epoch)


class BatchLoader(StatefulDataLoader):  # type: ignore[misc]
    """Its state is that of `Dataset.iter_batches`, counted as batches are handed over.

    torchdata's own state is bound to the number of workers, and so to one kind of machine. It takes
    a `DataLoader`'s arguments, since Lightning makes it again from them.
    """

    use_stateful_dataloader = True  # so that accelerate's `save_state` saves it

    def __init__(self, dataset: BatchSource, **options: Any) -> None:
        # torchdata's constructor adds only its own state, and calls the vanishing torch.set_vital.
        DataLoader.__init__(self, dataset, **options)  # type: ignore[arg-type]
        self.__dict__["sampler"] = self.batch_sampler.sampler
        self._epochs: Epochs = self.sampler.epochs
        # Fabric's wrapper copies an object's attributes, and not its class's methods.
        for name in ("set_epoch", "state_dict", "load_state_dict"):
            setattr(self, name, getattr(self._epochs, name))

    def __iter__(self) -> Iterator[Any]:
        self._epochs.workers.options["worker_init_fn"] = self.worker_init_fn  # Lightning sets it.
        if isinstance(self.batch_sampler, _BatchSampler):
            return self._epochs.read()
        return map(self.dataset.__getitems__, self.batch_sampler)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A state just loaded for that epoch keeps its place."""
        self._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._epochs.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._epochs.load_state_dict(state_dict)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """accelerate asks this as it prepares a loader, and on a yes keeps the loader as it is."""
        if settings := Accelerated.of_caller(has_rank=self._epochs.order.has_rank):
            self._epochs.accelerate(settings)
            # `skip_first_batches` copies these. Its loader only passes tickets on.
            self.__dict__.update(_IN_PROCESS)
            self.multiprocessing_context = None
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        """accelerate marks what it has prepared."""
