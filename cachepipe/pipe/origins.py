"""Where a plan's items come from: the caller's values, or other plans."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.pipe.blocks import Block, all_items, in_blocks
from cachepipe.pipe.plan import Origin, Plan
from cachepipe.pipe.resolve import listed
from cachepipe.pipe.run import Run
from cachepipe.sources import Listing, Source
from cachepipe.store.fingerprint import Fingerprint


class Replay:
    """Lets an iterator be gone through again, by keeping what was drawn from it."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._drawn: list[Any] = []
        self._failure: BaseException | None = None
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Any]:
        for position in itertools.count():
            if not self._has(position):
                return
            yield self._drawn[position]

    def _has(self, position: int) -> bool:
        with self._lock:
            if position == len(self._drawn):
                if self._failure is not None:  # a generator that failed would now seem to end
                    raise CachepipeError(
                        f"The iterator that this pipe draws from failed after {position:,} items "
                        f"({self._failure!r}), and cannot go on. Make the pipe again."
                    ) from self._failure
                try:
                    self._drawn += itertools.islice(self._iterator, 1)
                except BaseException as error:
                    self._failure = error
                    raise
            return position < len(self._drawn)


@dataclass(frozen=True, eq=False, repr=False)
class Items(Origin):
    values: Iterable[Any]
    digest: str | None = None

    def __cachepipe_key__(self) -> object:
        return ("items", self.digest)

    def bound(self, run: Run) -> "Items":
        fingerprint = Fingerprint()
        for item in self._values(run):
            fingerprint.add(item)
        return replace(self, digest=fingerprint.hexdigest())

    def blocks(self, run: Run) -> Iterator[Block]:
        return in_blocks(self._values(run))

    def _values(self, run: Run) -> Iterable[Any]:
        return listed(run, self.values) if isinstance(self.values, Listing) else self.values


def given_items(plan: Plan | None) -> Iterable[Any] | None:
    """Return the caller's own items, if the plan gives just those and so runs no function."""
    if plan and isinstance(plan.origin, Items) and not plan.stages:
        return plan.origin.values
    return None


@dataclass(frozen=True, eq=False, repr=False)
class _Pair(Origin):
    first: Plan
    second: Plan

    def bound(self, run: Run) -> "_Pair":
        return replace(self, first=self.first.bound(run), second=self.second.bound(run))

    @property
    def keeps_state(self) -> bool:
        return self.first.keeps_state or self.second.keeps_state

    def sources(self) -> list[Source]:
        return self.first.sources() + self.second.sources()


class Concat(_Pair):
    def __cachepipe_key__(self) -> object:
        return ("concat", self.first, self.second)

    def blocks(self, run: Run) -> Iterator[Block]:
        yield from self.first.blocks(run)
        yield from self.second.blocks(run)


class Zip(_Pair):
    def __cachepipe_key__(self) -> object:
        return ("zip", self.first, self.second)

    def blocks(self, run: Run) -> Iterator[Block]:
        return in_blocks(self._pairs(run))

    def _pairs(self, run: Run) -> Iterator[tuple[Any, Any]]:
        absent = object()
        first, second = all_items(self.first.blocks(run)), all_items(self.second.blocks(run))
        for count, pair in enumerate(itertools.zip_longest(first, second, fillvalue=absent)):
            if pair[0] is absent or pair[1] is absent:
                counts = [
                    count if item is absent else count + 1 + sum(1 for _ in rest)
                    for item, rest in zip(pair, (first, second), strict=True)
                ]
                raise CachepipeError(
                    f"zip needs pipes of equal length, but the first has {counts[0]:,} items and "
                    f"the second {counts[1]:,}. Look for a header, or a blank or missing line."
                )
            yield pair
