"""Keeping the first item of each value."""

from collections.abc import Iterator

from cachepipe.arrow.digest_set import DigestSet
from cachepipe.arrow.equality import row_digests
from cachepipe.arrow.types import Array
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.ops.comparing import digests_of, values_of
from cachepipe.engine.run.blocks import Block
from cachepipe.plan.table_stages import Unique

_MOST_ITEMS = 2**14  # an archive's members all come in one block


@runs(Unique)
class UniqueOp(Op):
    def __init__(self, node: Unique, context: object) -> None:
        self._by, self._seen = node.by, DigestSet()

    def push(self, block: Block) -> Iterator[Block]:
        if block.is_fleeting and self._by != "name":  # comparing may read it, and so use it up
            block = block.lasting()
        for start in range(0, len(block), _MOST_ITEMS):
            piece = block.slice(start, start + _MOST_ITEMS)
            if len(new := self._seen.add(self._digests(piece))):
                yield piece.take(new).spanning_sources()

    def _digests(self, block: Block) -> Array:
        if self._by is not None:
            return digests_of(values_of(block, self._by, "unique"), block, "unique")
        if (batch := block.arrow()) is not None:
            return row_digests(batch)
        return digests_of(list(block.items()), block, "unique")
