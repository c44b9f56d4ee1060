"""The stages that call the user's functions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from cachepipe.pipe.blocks import Block, Fleeting, in_batches, in_blocks, items_of
from cachepipe.pipe.run import Run
from cachepipe.pipe.stages import Stage
from cachepipe.store import Function
from cachepipe.table.parts import call_on_batch


@dataclass(frozen=True, eq=False, repr=False)
class Call(Stage):
    function: Function
    parallel: bool  # not in the key: it changes where rows are made, and not which

    @property
    def keeps_state(self) -> bool:
        return not self.parallel

    def bound(self, run: Run) -> Self:
        return replace(self, function=self.function.fixed())

    def on_block(self, block: Block, run: Run) -> Iterator[Block]:
        if not isinstance(block, Fleeting):
            return self.call(block)
        # A member that is passed on must still be read before the next is drawn.
        return (Fleeting(out) if _holds(out, block[0]) else out for out in self.call(block))

    def call(self, block: Block) -> Iterator[Block]:
        """Needs no cache, so a worker can do it."""
        raise NotImplementedError

    def _results(self, block: Block) -> Iterator[Any]:
        # With map(), a stray StopIteration would pass for the end. A generator makes it an error.
        self.function.check_environment()
        fn = self.function.fn
        return (fn(item) for item in items_of(block))


def _holds(block: Block, member: object) -> bool:
    return isinstance(block, list) and len(block) == 1 and block[0] is member


class Map(Call):
    def __cachepipe_key__(self) -> object:
        return ("map", self.function)

    def call(self, block: Block) -> Iterator[Block]:
        return in_blocks(self._results(block))


@dataclass(frozen=True, eq=False, repr=False)
class MapBatches(Call):
    size: int
    per_source: bool

    def __cachepipe_key__(self) -> object:
        return ("map", self.function, self.size)

    def batches(self, blocks: Iterator[Block]) -> Iterator[Block]:
        return in_batches(blocks, self.size, per_source=self.per_source)

    def apply(self, blocks: Iterator[Block], run: Run) -> Iterator[Block]:
        return super().apply(self.batches(blocks), run)

    def call(self, block: Block) -> Iterator[Block]:
        self.function.check_environment()
        yield call_on_batch(self.function, list(items_of(block)))


class FlatMap(Call):
    expands = True

    def __cachepipe_key__(self) -> object:
        return ("flat_map", self.function)

    def call(self, block: Block) -> Iterator[Block]:
        results = ([r] if isinstance(r, pa.RecordBatch) else r for r in self._results(block))
        for kind, items in itertools.groupby(itertools.chain.from_iterable(results), type):
            as_blocks = iter if kind is pa.RecordBatch else in_blocks
            yield from as_blocks(items)


class Filter(Call):
    def __cachepipe_key__(self) -> object:
        return ("filter", self.function)

    def call(self, block: Block) -> Iterator[Block]:
        if isinstance(block, pa.RecordBatch):
            keep = [bool(result) for result in self._results(block)]
            yield block if all(keep) else block.filter(keep)
        else:
            self.function.check_environment()
            fn = self.function.fn
            yield from in_blocks(item for item in block if fn(item))
