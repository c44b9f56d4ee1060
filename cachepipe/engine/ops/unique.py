"""Keeping the first item of each value."""

from collections.abc import Iterator

import numpy as np

from cachepipe.arrow.equality import row_digests
from cachepipe.arrow.types import Array
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.ops.comparing import digests_of, values_of
from cachepipe.engine.run.blocks import Block
from cachepipe.plan.table_stages import Unique

_MOST_ITEMS = 2**14  # an archive's members all come in one block
_FEW = 32  # digests, for which a loop is quicker than setting NumPy going
_FIRST_SLOTS = 2**10
_MOVED_AT_ONCE = 2**18


@runs(Unique)
class UniqueOp(Op):
    def __init__(self, node: Unique, context: object) -> None:
        self._node, self._by, self._seen = node, node.by, DigestSet()

    def push(self, block: Block) -> Iterator[Block]:
        if block.is_fleeting and self._by != "name":  # comparing may read it, and so use it up
            block = block.lasting()
        for start in range(0, len(block), _MOST_ITEMS):
            piece, digests = self._digests(block.slice(start, start + _MOST_ITEMS))
            if len(piece) and len(new := self._seen.add(digests)):
                yield piece.take(new).spanning_sources()

    def _digests(self, block: Block) -> tuple[Block, Array]:
        if self._by is not None:
            block, values = values_of(block, self._by, "unique", self._node)
            return block, digests_of(values, block, "unique")
        if (batch := block.arrow()) is not None:
            return block, row_digests(batch)
        return block, digests_of(list(block.items()), block, "unique")


class DigestSet:
    """128-bit digests in one array. Python's own set would take four times the memory.

    It is a hash table with linear probing, at most 0.7 full. A slot of zeros is empty.
    """

    def __init__(self) -> None:
        self._slots = np.zeros((_FIRST_SLOTS, 2), np.uint64)
        self._count = 0

    def add(self, digests: Array) -> Array:
        """Return the ascending positions of the digests that were not in the set before them."""
        size = len(self._slots)
        while 10 * (self._count + len(digests)) > 7 * size:
            size *= 2
        if size > len(self._slots):
            old, self._slots = self._slots, np.zeros((size, 2), np.uint64)
            for start in range(0, len(old), _MOVED_AT_ONCE):
                piece = old[start : start + _MOVED_AT_ONCE]
                self._insert(piece[(piece[:, 0] | piece[:, 1]) != 0])
        new = self._insert(digests) if len(digests) > _FEW else self._insert_in_turn(digests)
        self._count += len(new)
        return new

    def _insert_in_turn(self, digests: Array) -> Array:
        slots, last, new = self._slots, len(self._slots) - 1, []
        for position, digest in enumerate(digests.tolist()):
            at = digest[0] & last
            while (held := slots[at].tolist()) not in (digest, [0, 0]):
                at = (at + 1) & last
            if held == [0, 0]:
                slots[at] = digest
                new.append(position)
        return np.array(new, np.int64)

    def _insert(self, digests: Array) -> Array:
        slots, last = self._slots, len(self._slots) - 1
        whole_slots = slots.view("V16")[:, 0]
        is_new = np.zeros(len(digests), bool)
        pending, rest = np.arange(len(digests)), np.ascontiguousarray(digests)
        at = rest[:, 0].view(np.int64) & last
        while len(pending) > _FEW:
            # Equal digests probe the same slots in step, so the first of them takes an empty one.
            held = slots.take(at, 0)
            empty = ((held[:, 0] | held[:, 1]) == 0).nonzero()[0]
            winners = empty[_firsts(at[empty])]
            whole_slots[at[winners]] = rest.take(winners, 0).view("V16")[:, 0]
            is_new[pending[winners]] = True
            differences = slots.take(at, 0) ^ rest
            goes_on = (differences[:, 0] | differences[:, 1]).nonzero()[0]
            pending, rest, at = pending[goes_on], rest.take(goes_on, 0), (at[goes_on] + 1) & last
        is_new[pending[self._insert_in_turn(rest)]] = True
        return np.flatnonzero(is_new)


def _firsts(slots: Array) -> Array:
    """Return where each number first occurs. `np.unique` takes a stable sort, which is slow."""
    bits = len(slots).bit_length()
    pairs = np.sort(slots << bits | np.arange(len(slots)))
    ascending, is_first = pairs >> bits, np.ones(len(pairs), bool)
    is_first[1:] = ascending[1:] != ascending[:-1]
    firsts: Array = pairs[is_first] & (2**bits - 1)
    return firsts
