"""Counting each stage's rows and seconds, for `ds.info` and for the progress of a build.

It costs a few calls for each block, and never changes where a block is cut.
"""

import copy
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, TypeVar

from cachepipe.plan.nodes import Chain, Node, fold, with_inputs

T = TypeVar("T")
# For each of some nodes, the rows that it gave and its seconds. Pickle and JSON can hold it.
Counts = Sequence[Sequence[Any]]

_FIELDS = ("rows_in", "rows_out", "seconds")


@dataclass(slots=True)
class Count:
    rows_out: int = 0
    seconds: float = 0.0
    by_unit: Counter[int] = field(default_factory=Counter)  # the rows of each recorded item
    # The rest is only for progress.
    finished: int = 0  # items that it was given, apart from those of `under_way`
    under_way: Callable[[], float] | None = None  # tells how many its op has worked on
    promised: Callable[[], int | None] | None = None  # tells how many its op must give in all
    sources: int = 0  # how many an origin has begun

    def done(self) -> float:
        under_way = self.under_way
        return self.finished + (under_way() if under_way else 0)


class Tally:
    """The counts of some nodes, which one thread runs. Any other node's are thrown away."""

    def __init__(self, of: Chain | Iterable[Node] = ()) -> None:
        self._chain = of if isinstance(of, Chain) else None
        self._counts = {node: Count() for node in (of.walk() if isinstance(of, Chain) else of)}
        self._running: Count | None = None
        self._since = 0.0
        self._is_whole = True

    def __getitem__(self, node: Node | None) -> Count:
        return self._counts.get(node) or Count()  # type: ignore[arg-type]

    def __contains__(self, node: Node) -> bool:
        return node in self._counts

    def counts(self, nodes: Iterable[Node] | None = None) -> Counts:
        """Return what `add` takes. By default it is of all the nodes, in their order."""
        chosen = self._counts.values() if nodes is None else map(self.__getitem__, nodes)
        return [[count.rows_out, round(count.seconds, 6)] for count in chosen]

    def add(self, nodes: Iterable[Node], rows_in: int, counts: Counts | None) -> None:
        """Count work that was done elsewhere, or earlier, by nodes that follow one another.

        `rows_in` items went into the first. `counts` is None if that work was not counted.
        """
        if counts is None:
            self._is_whole = False
            return
        for node, (rows_out, seconds) in zip(nodes, counts, strict=True):
            count = self[node]
            count.finished += rows_in
            count.rows_out += rows_out
            count.seconds += seconds
            rows_in = rows_out

    def items_for(self, stage: Node) -> int | None:
        """Return how many items a stage will be given in all, if they are its origin's own."""
        for chain in self._chain.chains() if self._chain else ():
            if chain.stages and chain.stages[0] is stage and not chain.origin.expands:
                return chain.origin.input_count()
        return None

    def seconds(self, count: Count) -> float:
        """Return a count's seconds up to this moment. Any thread may ask."""
        return count.seconds + (perf_counter() - self._since if count is self._running else 0)

    def timed(self, count: Count, make: Callable[[], Iterable[T]]) -> Generator[T, None, None]:
        """Yield what `make()` gives. The time that takes is the count's, less any inner count's."""
        iterator: Iterator[T] | None = None
        try:
            while True:
                outer = self._switch(count)
                try:
                    iterator = iterator or iter(make())
                    item = next(iterator, None)
                finally:
                    self._switch(outer)
                if item is None:
                    return
                yield item
                del item  # or it would be held while the next is made
        finally:
            if isinstance(iterator, Generator):
                iterator.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave some work out of the running node's seconds."""
        outer = self._switch(None)
        try:
            yield
        finally:
            self._switch(outer)

    def _switch(self, count: Count | None) -> Count | None:
        outer, now = self._running, perf_counter()
        if outer:
            outer.seconds += now - self._since
        self._running, self._since = count, now
        return outer

    def report(self) -> list[dict[str, Any]]:
        """Return the `stages` of a dataset's record. What was not counted in full is None."""
        assert self._chain is not None
        stages: list[dict[str, Any]] = []

        def rows_of(each: Chain, inputs: list[int]) -> int:
            origin, given = each.origin, self[each.origin].rows_out
            if origin.inputs:
                rows = inputs[0] if origin.follows_first_input else sum(inputs)
            else:
                rows = (origin.input_count() or 0) if origin.expands else given
            for node in (origin, *each.stages):
                count = self[node]
                numbers = (rows, count.rows_out, round(count.seconds, 6))
                known = numbers if self._is_whole else (None, None, None)
                stages.append({"name": str(node), **dict(zip(_FIELDS, known, strict=True))})
                rows = count.rows_out
            return rows

        fold(((each, len(each.origin.inputs)) for each in self._chain.chains()), rows_of)
        return stages


def with_distinct_nodes(chain: Chain) -> Chain:
    """Nodes are counted by identity, and a pipe that is joined to itself has each of them twice."""
    nodes = list(chain.walk())
    if len(set(nodes)) == len(nodes):
        return chain

    def copied(each: Chain, inputs: list[Chain]) -> Chain:
        return with_inputs(replace(each, stages=tuple(map(copy.copy, each.stages))), inputs)

    return fold(((each, len(each.origin.inputs)) for each in chain.chains()), copied)
