"""Recutting blocks into the batches that a batched function is given."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from cachepipe.arrow.conflicts import RowConflict
from cachepipe.arrow.decode import batch_shape
from cachepipe.arrow.encodings import concat_batches
from cachepipe.arrow.json_exchange import retyped
from cachepipe.arrow.passed_on import Fields, common_fields
from cachepipe.arrow.schema import conform
from cachepipe.arrow.types import with_large_offsets
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.item_locations import Trail
from cachepipe.table.merging import unified


@dataclass(eq=False, repr=False, slots=True)
class JoinedBlock(Block):
    """A batch made of several blocks. Each keeps its form, and so stays cheap to send."""

    content: list[Block]

    def __len__(self) -> int:
        return sum(map(len, self.content))

    def slice(self, start: int, stop: int) -> Self:
        assert start == 0 and stop >= len(self), "A batch goes to its function whole."
        return self

    def items(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(piece.items() for piece in self.content)

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.content)

    def arrow(self) -> pa.RecordBatch | None:
        batches = [piece.arrow() for piece in self.content]
        if any(batch is None for batch in batches):
            return None
        return _joined(batches)

    @property
    def names(self) -> tuple[str, ...] | None:
        first, *others = (piece.names for piece in self.content)
        return first if all(names == first for names in others) else None

    @property
    def fields(self) -> Fields:
        return common_fields([piece.fields for piece in self.content])

    def copied(self) -> Block:
        return JoinedBlock([piece.copied() for piece in self.content], self.trail)

    def singly(self) -> Iterator[Block]:
        # Only the whole batch's trail says which recorded unit it is.
        singles = itertools.chain.from_iterable(piece.singly() for piece in self.content)
        return (replace(one, trail=self.trail.slice(at, at + 1)) for at, one in enumerate(singles))

    def portable(self) -> Block:
        return JoinedBlock([piece.portable() for piece in self.content], self.trail)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch | None:
    """Return None if the rows have no common type."""
    if len(set(map(batch_shape, batches))) > 1:
        return None
    try:
        batches = unified(batches)
    except RowConflict:
        return None
    try:
        return concat_batches(batches)
    except (pa.ArrowInvalid, pa.ArrowCapacityError):  # together they outgrow 32-bit offsets
        schema = retyped(batches[0].schema, with_large_offsets)
        return concat_batches([conform(batch, schema) for batch in batches])


class Batcher:
    """Recuts blocks into batches of `size` items. The last of all, or of a source, may be short."""

    def __init__(self, size: int, spans_sources: bool) -> None:
        self._size, self._spans_sources = size, spans_sources
        self._held: list[Block] = []
        self._count = 0

    def push(self, block: Block) -> Iterator[Block]:
        block, size = block.lasting(), self._size
        if self._spans_sources:  # and so do all the batches that are cut after these
            block = block.spanning_sources()
        if self._held and self._held[0].trail.source != block.trail.source:
            yield from self.flush()
        start = min(size - self._count, len(block)) if self._held else 0
        if start:
            self._hold(block.slice(0, start))
            if self._count == size:
                yield from self.flush()
        whole = start + (len(block) - start) // size * size
        for at in range(start, whole, size):
            yield block.slice(at, at + size)
        if whole < len(block):
            self._hold(block.slice(whole, len(block)))

    def flush(self) -> Iterator[Block]:
        held, self._held, self._count = self._held, [], 0
        if len(held) < 2:
            yield from held
            return
        trail = Trail.joined((piece.trail for piece in held), held[0].trail.source)
        if all(type(piece) is Block for piece in held):
            yield Block([item for piece in held for item in piece.content], trail)
        else:
            yield JoinedBlock(held, trail)

    def _hold(self, block: Block) -> None:
        self._held.append(block)
        self._count += len(block)
