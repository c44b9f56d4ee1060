"""An epoch whose batches have as many rows as `max_total` allows."""

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.frozen import frozen_value
from cachepipe.table.index import Deal
from cachepipe.table.order.buckets import Buckets
from cachepipe.table.order.epoch import Batches, EpochOrder, T, random_for


@frozen_value
class BudgetOrder(EpochOrder):
    """Every epoch has batches of the same `sizes`, since frameworks ask only once how many."""

    buckets: Buckets = field(kw_only=True)
    max_total: float = field(kw_only=True)
    sizes: Array = field(kw_only=True)  # of the batches, from the shortest rows to the longest

    @property
    def pads_at_end(self) -> bool:
        return False

    def batches(self, epoch: int, fetch: Callable[[Deal], T]) -> Batches[T]:
        return _BudgetBatches(self, epoch, fetch)

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "max_total": self.max_total}

    def rows_and_sizes(self, epoch: int) -> tuple[Array, Array]:
        if not self.shuffle:
            return self.buckets.shortest_first, self.sizes
        return self.buckets.shuffled_in(self.sizes, random_for(self.seed, epoch))


class _BudgetBatches(Batches[T]):
    """Each step deals the next batch to each rank. The last are split, so that none goes short."""

    _plan: BudgetOrder
    _edges: Array | None = None  # of the batches that are left

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._edges = None

    def _left(self) -> Array:
        if self._edges is None:
            self._order, sizes = self._plan.rows_and_sizes(self.epoch)
            ends = sizes.cumsum()
            edges = np.append(self.position, ends[ends > self.position])
            self._edges = _split_for(edges, self._plan.world_size)
        return self._edges

    def _is_uneven(self) -> bool:
        return bool((len(self._left()) - 1) % self._plan.world_size)

    def _share(self) -> range:
        plan, edges = self._plan, self._left()
        count = len(edges) - 1
        if not count or (count < plan.world_size and plan.dealing == "drop"):
            return range(0)
        if plan.rank < count:
            return range(*edges[plan.rank : plan.rank + 2])
        padding = plan.length + plan.rank - count
        return range(0) if plan.dealing == "exact" else range(padding, padding + 1)

    def skip(self) -> None:
        edges = self._left()
        self._edges = edges[min(self._plan.world_size, len(edges) - 1) :]
        self.position = self._edges.item(0)

    def __length_hint__(self) -> int:
        plan = self._plan
        steps, left = divmod(len(self._left()) - 1, plan.world_size)
        return steps + (left > {"drop": left, "exact": plan.rank}.get(plan.dealing, 0))


def _split_for(edges: Array, world_size: int) -> Array:
    """Split the last batches until all ranks have as many, if there are rows enough.

    Splitting what is left after any step gives the same batches again.
    """
    count = len(edges) - 1
    wanted = -count % world_size
    if not wanted or edges[-1] - edges[0] < count + wanted:
        return edges
    first = count - count % world_size
    last = edges[first:].tolist()
    if last[-1] - last[0] >= world_size:
        for _ in range(wanted):
            at = int(np.diff(last).argmax())
            last.insert(at + 1, (last[at] + last[at + 1]) // 2)
        return np.concatenate([edges[:first], last])
    # The last step has too few rows, so it takes some from the steps before.
    near = np.arange(edges[-1] - count - wanted, edges[-1])
    return np.union1d(edges, np.setdiff1d(near, edges)[-wanted:])
