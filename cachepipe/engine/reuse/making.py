"""From a run's blocks to its units' results, and back."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash

from cachepipe.arrow import encodings
from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.digests import Placed
from cachepipe.engine.reuse.journal import Made
from cachepipe.engine.reuse.known import Hit
from cachepipe.engine.reuse.results import Layout, Rows
from cachepipe.engine.run.blocks import ArrowBlock, Block, KnownBlock
from cachepipe.engine.run.item_locations import UNIT_BITS, Trail
from cachepipe.plan.nodes import Stage
from cachepipe.table.index import as_array

_MOST_BYTES = 256 * 2**20  # of one result. Memory must not grow with the rows of a huge item


@dataclass(slots=True)
class Making:
    """A unit that the run is working on."""

    key: bytes  # empty if its result cannot be kept
    placed: Placed | None
    size: int  # more than one for a batch
    row: int = 0
    is_lenient: bool = False
    parts: tuple[tuple[Layout, int], ...] = ()
    positions: tuple[int, ...] = ()
    encoded: tuple[Any, ...] = ()
    nbytes: int = 0

    def item(self, at: int) -> "Making":
        """Return the unit of one item of this batch, for when it is tried item by item."""
        key, placed = self.key and xxhash.xxh3_128_digest(self.key + b"item", at), self.placed
        placed = placed and placed._replace(key=xxhash.xxh3_128_digest(placed.key + b"item", at))
        return Making(key, placed, 1)

    def add(self, block: Block, encoder: values.Encoder, *, has_positions: bool) -> None:
        self.add_rows(*rows_in(block), encoder)
        if has_positions and block.trail.serials is not None:
            self.positions += (*(as_array(block.trail.serials) % (1 << UNIT_BITS)).tolist(),)

    def add_rows(self, layout: Layout, rows: Rows, encoder: values.Encoder) -> None:
        """Encode them now, as the next stage may edit them."""
        try:
            if not self.key or self.nbytes > _MOST_BYTES:
                raise values.Unstorable
            self.encoded += (value := layout.encode(rows, encoder),)
        except values.Unstorable:
            self.key, self.encoded = b"", ()
            return
        self.nbytes += len(value)
        self.is_lenient |= encoder.was_lenient
        self.parts += ((layout, len(rows)),)

    def made(self, unit: int, counts: tuple[int, ...]) -> Made:
        positions = self.positions
        positions = () if positions and positions == tuple(range(counts[-1])) else positions
        value = values.joined(self.encoded) if self.encoded else None
        form = counts, self.parts, positions, self.is_lenient
        return Made(unit, self.key, self.placed, *form, value, self.row)


class Waiting(NamedTuple):
    """Known results of units that follow one another."""

    unit: int  # the first
    hits: list[Hit]
    items: int
    block: Block  # with no content, unless the run only selects
    size: int
    share: float = 1.0  # of a unit's seconds that each took. It is less for an item of a batch


def rows_in(block: Block) -> tuple[Layout, Rows]:
    batch = block.arrow()
    return Layout.of(block, batch), list(block.items()) if batch is None else batch


def blocks_of(
    hits: Sequence[Hit], given: Block, first: Stage, only_selects: bool
) -> Iterator[Block]:
    """Yield the blocks that a run made of `given`. Unless it only selects, its trail will do."""
    if only_selects:
        if kept := [index for index, hit in enumerate(hits) if hit.form.counts[-1]]:
            yield given.take(kept)
        return
    trail, start = given.trail, 0
    if first.batch_size:
        trail = _trail_of_batch(hits[0], trail, first)
    parts = (
        (layout, rows, index)
        for index, hit in enumerate(hits)
        for (layout, _), rows in zip(hit.form.parts, hit.parts, strict=True)
    )
    for layout, group in itertools.groupby(parts, lambda part: part[0]):
        is_joined = not (layout.is_arrow and (first.batch_size or layout.has_dictionary))
        for joined in [list(group)] if is_joined else ([part] for part in group):
            _, pieces, indices = zip(*joined, strict=True)
            origins = np.repeat(indices, list(map(len, pieces)))
            stop = start + len(origins)
            its_trail = trail.slice(start, stop) if first.batch_size else trail.take(origins)
            yield _block_of(layout, pieces, its_trail)
            start = stop


def _trail_of_batch(hit: Hit, batch: Trail, stage: Stage) -> Trail:
    from cachepipe.engine.ops.batches import trail_of_results

    positions = np.array(hit.form.positions or range(hit.form.counts[-1]), np.int64)
    return trail_of_results(stage, batch, positions)


def _block_of(layout: Layout, pieces: Sequence[Any], trail: Trail) -> Block:
    if layout.is_arrow:
        return ArrowBlock(encodings.concat_batches(pieces) if pieces[1:] else pieces[0], trail)
    rows = list(itertools.chain.from_iterable(pieces))
    if layout.slots or layout.names:
        return KnownBlock(rows, trail, layout.names, layout.fields)
    return Block(rows, trail)
