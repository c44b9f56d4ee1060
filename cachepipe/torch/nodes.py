"""A dataset as the source of a `torchdata.nodes` graph."""

from collections.abc import Callable
from typing import Any

from torchdata.nodes import BaseNode

from cachepipe.pipe.dataset import Dataset
from cachepipe.table.index import Index
from cachepipe.table.order.epoch import EpochOrder, Remainder
from cachepipe.torch.source import BatchSource, Collate, order_for_rank


def as_node(
    dataset: Dataset,
    batch_size: int | None = None,
    *,
    shuffle: bool = False,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    remainder: Remainder = "pad",
    bucket_by: str | None = None,
    collate_fn: Collate | None = None,
) -> "DatasetNode":
    """Return a `torchdata.nodes` source of this rank's rows or batches.

    Each reset after a read begins the next epoch.

    Args:
        dataset: The rows.
        batch_size: With this the node gives the batches that `loader` does, and without it single
            rows.
        shuffle: As for `loader`.
        seed: As for `loader`.
        rank: As for `loader`.
        world_size: As for `loader`.
        remainder: As for `loader`.
        bucket_by: As for `loader`. It needs `batch_size`.
        collate_fn: As for `loader`. It needs `batch_size`.

    Example:
        >>> from torchdata import nodes
        >>> list(nodes.Loader(as_node(Dataset.from_arrays(n=[1, 2]))))
        [(1,), (2,)]
    """
    if batch_size is None and bucket_by is not None:
        raise ValueError("bucket_by chooses the rows of each batch, so it needs batch_size.")
    size = 1 if batch_size is None else batch_size
    plan = order_for_rank(dataset, size, shuffle, seed, rank, world_size, remainder, bucket_by)
    if batch_size is not None:
        return DatasetNode(plan, BatchSource(dataset, collate_fn).__getitem__)
    if collate_fn is not None:
        raise ValueError("collate_fn takes batches, so it needs batch_size.")
    return DatasetNode(plan, lambda rows: dataset[rows[0]])


class DatasetNode(BaseNode):  # type: ignore[misc]
    def __init__(self, plan: EpochOrder, fetch: Callable[[Index], Any]) -> None:
        super().__init__()
        self._plan, self._fetch = plan, fetch
        self._batches = plan.batches(0, fetch)

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        if initial_state is not None:
            self._batches.load_state_dict(initial_state)
        elif self._batches.position:  # A graph may reset a node several times before it reads.
            self._batches.close()
            self._batches = self._plan.batches(self._batches.epoch + 1, self._fetch)

    def next(self) -> Any:
        return next(self._batches)

    def get_state(self) -> dict[str, Any]:
        return self._batches.state_dict()
