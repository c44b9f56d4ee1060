"""Which rows make each batch of an epoch, on each rank, and how to carry on from the middle."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.errors import whole_number
from cachepipe.frozen import frozen_value
from cachepipe.table.index import Deal, Draws, Index

if TYPE_CHECKING:
    from cachepipe.table.order.buckets import Buckets
    from cachepipe.table.order.weights import Weights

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


@frozen_value
class EpochOrder:
    """All ranks walk one order of the rows. Each step deals the next `size` rows to each rank."""

    length: int
    size: int
    shuffle: bool
    seed: int
    rank: int
    world_size: int
    remainder: Remainder | None
    buckets: "Buckets | None" = None
    is_drawn: bool = False  # whether `shuffle` or `mix` chose the dataset's rows
    weights: "Weights | None" = None
    is_gathered: bool = False  # whether a framework joins the ranks' batches, and cuts off padding

    def __post_init__(self) -> None:
        for name, least in (("size", 1), ("seed", 0), ("rank", 0), ("world_size", 1)):
            label = "The batch size" if name == "size" else name
            object.__setattr__(self, name, whole_number(label, getattr(self, name), least))
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be below world_size={self.world_size}, not {self.rank}.")
        if self.remainder not in (None, "pad", "drop", "exact"):
            raise ValueError(
                f"remainder must be None, 'pad', 'drop' or 'exact', not {self.remainder!r}."
            )

    @cached_property
    def dealing(self) -> str:
        """The `remainder` in force. "even" gives each row once, and all ranks as many batches."""
        return self.remainder or ("pad" if self.shuffle or self.is_gathered else "even")

    @property
    def pads_at_end(self) -> bool:
        """Whether the ranks' last batches, joined, have their repeated rows last."""
        return self.dealing == "pad"

    def batches(self, epoch: int, fetch: Callable[[Deal], T]) -> "Batches[T]":
        """Return an epoch's batches, read through `fetch`. With `unchanged`, nothing is fetched."""
        return Batches(self, epoch, fetch)

    def rows(self, epoch: int) -> Array | None:
        """Return the epoch's order, or None if it is the dataset's own."""
        if self.buckets is None:
            if self.weights is not None:
                return self.weights.draw(random_for(self.seed, epoch))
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
        if self.weights is not None:
            facts["weights"] = self.weights.digest
        return facts | _DRAWS if self.is_drawn else facts


class Batches(Iterator[T], Generic[T]):
    """One rank's batches of one epoch.

    The state is how far all ranks together have come through the epoch's order. So it is the same
    on every rank, and holds under another number of ranks. Without buckets, it holds under
    another batch size too.
    """

    def __init__(self, plan: EpochOrder, epoch: int, fetch: Callable[[Deal], T]) -> None:
        self._plan, self._fetch = plan, fetch
        self.epoch, self.position = whole_number("epoch", epoch), 0
        self.may_pad = False  # where "even" cannot be. A run that was resumed is not to be stopped.
        self._order: Array | None = None

    def __next__(self) -> T:
        plan = self._plan
        if not self.position:
            self.check_remainder()
        if not (share := self._share()):
            self.skip()
            raise StopIteration
        batch = self._fetch(Deal(self._rows(share), Draws(plan.seed, self.epoch, share)))
        self.skip()
        return batch

    def skip(self) -> None:
        """Pass over one batch without reading it."""
        self.position += self._step()

    def check_remainder(self) -> None:
        plan = self._plan
        if plan.dealing == "even" and not self.may_pad and self._is_uneven():
            raise ValueError(
                f"{plan.world_size} ranks cannot each get as many batches of {plan.length:,} rows, "
                'unless a row comes twice. Give remainder="pad" to repeat some rows, or '
                'remainder="exact" to give some ranks a batch less.'
            )

    def _is_uneven(self) -> bool:
        plan = self._plan
        return plan.length < -(-plan.length // (plan.size * plan.world_size)) * plan.world_size

    def _step(self) -> int:
        """Return how many rows all ranks together get in the next step."""
        plan = self._plan
        left, full = plan.length - self.position, plan.size * plan.world_size
        if full < left < full + plan.world_size and plan.dealing == "even" and plan.size > 1:
            return (left + 1) // 2  # A full step would not leave a row for each rank.
        return min(left, full)

    def _share(self) -> range:
        """Return this rank's positions in the next step. Those past the epoch's end are padding."""
        return self._share_of(self._step(), self.position)

    def _share_of(self, rows: int, start: int) -> range:
        plan = self._plan
        each, extra = divmod(rows, plan.world_size)
        if extra and (plan.dealing == "exact" or (plan.dealing == "even" and each)):
            start += plan.rank * each + min(plan.rank, extra)
            return range(start, start + each + (plan.rank < extra))
        each += extra > 0 and plan.dealing != "drop"
        return range(start + plan.rank * each, start + (plan.rank + 1) * each)

    def fetch_ahead(self, in_flight: int, *, start: bool = True) -> None:
        """Have streamed files ready for the next batch, and for `in_flight` more after it.

        Without `start` they are only reserved, so that workers can be forked before any thread.
        """

    def close(self) -> None:
        """Give up the streamed files that are reserved. Reading on reserves them again."""

    def __length_hint__(self) -> int:
        plan = self._plan
        steps, left = divmod(plan.length - self.position, plan.size * plan.world_size)
        return steps + bool(self._share_of(left, 0))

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
        check_facts(
            state, {"bucket_by": None, "max_total": None, "weights": None, **self._plan.facts()}
        )
        position = whole_number("The state's position", state["position"])
        if position > self._plan.length:
            raise ValueError(f"The state's position, {position}, is past the last row.")
        self.epoch = whole_number("The state's epoch", state["epoch"])
        self.position, self._order, self.may_pad = position, None, True

    def _rows(self, share: range) -> Index:
        plan, start, stop = self._plan, share.start, share.stop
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
