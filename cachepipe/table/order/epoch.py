"""Which rows make each batch of an epoch, on each rank, and how to carry on from the middle."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.errors import whole_number
from cachepipe.table.index import Index
from cachepipe.table.order.buckets import Buckets

Remainder = Literal["pad", "drop", "exact"]
T = TypeVar("T")

DRAWN = "shuffle or mix"  # the mark of a view whose rows one of them chose
# A state says with which version of `shuffle` and `mix` its rows were drawn, if they were.
_DRAWS = {"draws": 2}


def unchanged(item: T) -> T:
    return item


def permutation(length: int, seed: int, epoch: int = 0) -> Array:
    return random_for(seed, epoch).permutation(np.arange(length, dtype=np.int64))


def own_permutation(call: str, length: int, seed: int, number: int = 0) -> Array:
    """Return a permutation that is independent of every epoch's, split's and other call's.

    Two steps that drew the same permutation could undo each other. The length enters the stream
    too, since one stream gives nearly the same permutation for two lengths that are close.
    """
    return own_random(call, seed, number, length).permutation(np.arange(length, dtype=np.int64))


def own_random(call: str, seed: int, *path: int) -> "np.random.RandomState":
    # An epoch's path has two numbers at most, and a split's has one.
    return random_for(seed, *call.encode(), *path)


def random_for(seed: int, *path: int) -> "np.random.RandomState":
    # NumPy promises the same stream for ever from PCG64 and RandomState, but not from Generator.
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=path)))


@dataclass(frozen=True)
class EpochOrder:
    """All ranks walk one order of the rows. Each step deals the next `size` rows to each rank."""

    length: int
    size: int
    shuffle: bool
    seed: int
    rank: int
    world_size: int
    remainder: Remainder
    buckets: Buckets | None = None
    is_drawn: bool = False  # whether `shuffle` or `mix` chose the dataset's rows

    def __post_init__(self) -> None:
        for name, least in (("size", 1), ("seed", 0), ("rank", 0), ("world_size", 1)):
            label = "The batch size" if name == "size" else name
            object.__setattr__(self, name, whole_number(label, getattr(self, name), least))
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be below world_size={self.world_size}, not {self.rank}.")
        if self.remainder not in ("pad", "drop", "exact"):
            raise ValueError(f"remainder must be 'pad', 'drop' or 'exact', not {self.remainder!r}.")

    def batches(self, epoch: int, fetch: Callable[[Index], T]) -> "Batches[T]":
        """Return an epoch's batches, for a caller that reads them through `fetch`."""
        return Batches(self, epoch, fetch)

    def row_numbers(self, epoch: int) -> "Batches[Index]":
        """Return an epoch's batches as row numbers. This reads and fetches nothing."""
        return Batches(self, epoch, unchanged)

    def rows(self, epoch: int) -> Array | None:
        """Return the epoch's order, or None if it is the dataset's own."""
        if self.buckets is None:
            return permutation(self.length, self.seed, epoch) if self.shuffle else None
        if self.shuffle:
            return self.buckets.shuffled(self.size, random_for(self.seed, epoch))
        return self.buckets.shortest_first

    def facts(self) -> dict[str, Any]:
        """Return what the order depends on, apart from the epoch. A state must agree with it."""
        seed = self.seed if self.shuffle else None
        facts: dict[str, Any] = {"length": self.length, "shuffle": bool(self.shuffle), "seed": seed}
        if self.buckets is not None:
            facts |= {"bucket_by": self.buckets.column, "batch_size": self.size}
        return facts | _DRAWS if self.is_drawn else facts

    def count(self, position: int = 0) -> int:
        """Return how many batches this rank has from `position` on."""
        steps, left = divmod(self.length - position, self.size * self.world_size)
        return steps + bool(self.last_share(left))

    def last_share(self, left: int) -> range:
        """Return this rank's places among the rows that are too few for a full step."""
        each, extra = divmod(left, self.world_size)
        if self.remainder == "exact":
            start = self.rank * each + min(self.rank, extra)
            return range(start, start + each + (self.rank < extra))
        each += self.remainder == "pad" and extra > 0
        return range(self.rank * each, (self.rank + 1) * each)


class Batches(Iterator[T], Generic[T]):
    """One rank's batches of one epoch.

    The state is how far all ranks together have come through the epoch's order. So it is the same
    on every rank, and holds under another number of ranks. Without buckets, it holds under
    another batch size too.
    """

    def __init__(self, plan: EpochOrder, epoch: int, fetch: Callable[[Index], T]) -> None:
        self._plan, self._fetch = plan, fetch
        self.epoch, self.position = whole_number("epoch", epoch), 0
        self._order: Array | None = None

    def __next__(self) -> T:
        plan, position = self._plan, self.position
        stop = position + plan.size * plan.world_size
        if stop <= plan.length:
            start = position + plan.rank * plan.size
            batch = self._fetch(self._rows(start, start + plan.size))
        elif share := plan.last_share(plan.length - position):
            batch = self._fetch(self._rows(position + share.start, position + share.stop))
        else:
            self.position = plan.length
            raise StopIteration
        self.skip()
        return batch

    def skip(self) -> None:
        """Pass over one batch without reading it."""
        plan = self._plan
        self.position = min(self.position + plan.size * plan.world_size, plan.length)

    def fetch_ahead(self, in_flight: int, *, start: bool = True) -> None:
        """Have streamed files ready for the next batch, and for `in_flight` more after it.

        Without `start` they are only reserved, so that workers can be forked before any thread.
        """

    def close(self) -> None:
        """Give up the streamed files that are reserved. Reading on reserves them again."""

    def __length_hint__(self) -> int:
        return self._plan.count(self.position)

    def state_dict(self) -> dict[str, Any]:
        return {**self._plan.facts(), "epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from `state`, in its epoch. The rows that it skips are not read."""
        if "window" in state:
            raise ValueError(
                "The state is of a streamed dataset, whose rows come in another order. Load it "
                f"into batches of dataset.stream(max_size, window={state['window']!r})."
            )
        if missing := {"length", "shuffle", "seed", "epoch", "position"} - state.keys():
            raise ValueError(f"This is not a state of batches: it lacks {sorted(missing)}.")
        # A state without buckets has no such key, like those saved before there were any.
        check_facts(state, {"bucket_by": None, **self._plan.facts()})
        position = whole_number("The state's position", state["position"])
        if position > self._plan.length:
            raise ValueError(f"The state's position, {position}, is past the last row.")
        self.epoch = whole_number("The state's epoch", state["epoch"])
        self.position, self._order = position, None

    def _rows(self, start: int, stop: int) -> Index:
        plan = self._plan
        if self._order is None:
            self._order = plan.rows(self.epoch)
        if stop <= plan.length:
            return range(start, stop) if self._order is None else self._order[start:stop]
        places = np.arange(start, stop) % plan.length  # Padding repeats the epoch's first rows.
        return places if self._order is None else self._order[places]


def check_facts(state: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    if "draws" in facts and "draws" not in state:
        raise ValueError(
            "This dataset's rows were drawn by shuffle() or mix(), and the state was saved over "
            "other rows: without that call, or by cachepipe 0.2.0 or earlier, whose calls drew "
            "others. The changelog says how to get those rows back. To go on with the new rows, "
            f"whose splits differ too, load state | {_DRAWS}."
        )
    for name, value in facts.items():
        if state.get(name) != value:
            raise ValueError(
                f"The state was saved with {name}={state.get(name)!r}, not {value!r}, "
                "so its place is in another order of rows."
            )
