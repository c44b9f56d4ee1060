"""Telling which units an op still works on, so that all before them are known to be finished."""

from collections.abc import Generator, Iterable, Iterator

from cachepipe.engine.ops.base import PAUSE, Follower, Op
from cachepipe.engine.run.blocks import Block

_TURN_SECONDS = 0.5


class FollowedOp(Op):
    """A slow op is given a block in turns, and hands on what it has made after each."""

    def __init__(self, op: Op, follower: Follower, *, is_first: bool) -> None:
        self._op, self._is_first = op, is_first
        self._pushed: int | None = None
        self._giving: int | None = None
        op.follow(follower, _TURN_SECONDS)

    def first_held(self) -> int | None:
        held = (self._giving, self._op.first_held(), self._pushed)
        return next((unit for unit in held if unit is not None), None)

    def push(self, block: Block) -> Iterator[Block]:
        while True:
            self._pushed = block.trail.unit(0)
            yield from self._given(self._op.push(block))
            self.untouched = self._op.untouched
            # The run decides anew whether to record the rest of its own block.
            if not self.untouched or (self._is_first and block.trail.serials is None):
                self._pushed = None
                return
            block = block.slice(len(block) - self.untouched, len(block))
            self._pushed = block.trail.unit(0)
            yield PAUSE

    def paused(self) -> Iterator[Block]:
        return self._given(self._op.paused())

    def flush(self) -> Iterator[Block]:
        return self._given(self._op.flush())

    def _given(self, blocks: Iterable[Block]) -> Iterator[Block]:
        try:
            for block in blocks:
                self._giving = block.trail.unit(0) if len(block) else None
                yield block
                self._giving = None
                del block  # or it would be held while the next is made
        finally:
            if isinstance(blocks, Generator):
                blocks.close()

    def close(self) -> None:
        self._op.follow(None, 0)
        self._op.close()
