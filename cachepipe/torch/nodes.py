"""A dataset as the source of a `torchdata.nodes` graph."""

from collections.abc import Callable, Iterable
from typing import Any

from torchdata.nodes import BaseNode

from cachepipe.pipe.dataset import Dataset
from cachepipe.pipe.dataset_reads import epoch_order
from cachepipe.table.index import Deal
from cachepipe.table.order.epoch import Remainder
from cachepipe.torch import frameworks
from cachepipe.torch.source import BatchSource, Collate, RankedOrder, checked_dataset


def as_node(
    dataset: Dataset,
    batch_size: int | None = None,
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
        max_total: As for `loader`.
        weights: As for `loader`.
        balance: As for `loader`.
        collate_fn: As for `loader`. It needs `batch_size`.

    Example:
        >>> from torchdata import nodes
        >>> list(nodes.Loader(as_node(Dataset.from_arrays(n=[1, 2]))))
        [(1,), (2,)]
    """
    if batch_size is None and bucket_by is not None:
        raise ValueError("bucket_by chooses the rows of each batch, so it needs batch_size.")
    if batch_size is None and collate_fn is not None:
        raise ValueError("collate_fn takes batches, so it needs batch_size.")
    size = 1 if batch_size is None else batch_size
    source = BatchSource(checked_dataset(dataset), collate_fn)
    order = epoch_order(
        dataset, size, shuffle, seed, remainder, bucket_by, max_total, weights, balance
    )
    fetch = source.read_row if batch_size is None else source.read
    return DatasetNode(RankedOrder(dataset, order, rank, world_size), fetch)


class DatasetNode(BaseNode):  # type: ignore[misc]
    def __init__(self, order: RankedOrder, fetch: Callable[[Deal], Any]) -> None:
        super().__init__()
        self._order, self._fetch = order, fetch
        self._batches = order.first(0, fetch)
        self._graph: object = None
        self._start: dict[str, Any] = {}  # where that graph's pass began

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        self._order.compare_builds()
        graph, taken = frameworks.resetting_graph()
        before = self._batches
        if initial_state is not None:
            self._batches = self._order.at(initial_state, self._fetch, is_resume=True)
        elif graph and graph is self._graph and not taken:  # What was read was only prefetched.
            self._batches = self._order.at(self._start, self._fetch)
        else:  # A graph may reset a node several times before it reads.
            self._batches = self._order.first(before.epoch + bool(before.position), self._fetch)
        before.close()
        if graph:
            self._graph, self._start = graph, self.get_state()

    def next(self) -> Any:
        return next(self._batches)

    def get_state(self) -> dict[str, Any]:
        return self._batches.state_dict()
