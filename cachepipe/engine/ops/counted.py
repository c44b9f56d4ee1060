"""Ops and origins whose rows and seconds go into a tally."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from cachepipe import progress
from cachepipe.engine.ops.base import Consumer, Follower, Op, OriginBlocks
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.tally import Tally
from cachepipe.plan.nodes import Chain, Origin, Scope, Stage

_SECONDS_WORTH_A_NOTICE = 30.0


def counted(op: Op, stage: Stage, tally: Tally) -> Op:
    """Return `op` as it is if the tally does not count its stage, as in a pass without `.cache`."""
    return CountedOp(op, stage, tally) if stage in tally else op


def counted_origin(blocks: OriginBlocks, origin: Origin, tally: Tally) -> OriginBlocks:
    count = tally[origin]
    with closing(blocks), closing(tally.timed(count, lambda: blocks)) as timed:
        for given in timed:
            if isinstance(given, Block):
                count.rows_out += len(given)
                count.sources = max(count.sources, 1 + (given.trail.source or 0))
            yield given
            if isinstance(given, Chain):  # it has run in the origin's place
                count.rows_out += tally[[given.origin, *given.stages][-1]].rows_out
            del given


class CountedOp(Op):
    """With no `stage`, its time is merely kept from a node that runs this chain, as a join does."""

    def __init__(self, op: Op, stage: Stage | None, tally: Tally) -> None:
        self._op, self._tally, self._count = op, tally, tally[stage]
        self._stage, self._pushed = stage, 0
        self._count.under_way, self._count.promised = self.worked_on, op.promised
        self._may_change_count = stage is not None and stage.may_change_count

    def follow(self, follower: Follower | None, turn_seconds: float) -> None:
        self._op.follow(follower, turn_seconds)

    def first_held(self) -> int | None:
        return self._op.first_held()

    def feeds(self, consumer: Consumer) -> None:
        self._op.feeds(consumer)

    def push(self, block: Block) -> Iterator[Block]:
        self._pushed += len(block)
        return self._given(functools.partial(self._op.push, block))

    def worked_on(self) -> float:
        told = self._op.worked_on()
        return self._pushed if told is None else told

    def paused(self) -> Iterator[Block]:
        return self._given(self._op.paused)

    def flush(self) -> Iterator[Block]:
        return self._given(self._op.flush)

    def _given(self, make: Callable[[], Iterable[Block]]) -> Iterator[Block]:
        count = self._count
        with closing(self._tally.timed(count, make)) as blocks:
            for block in blocks:
                count.rows_out += len(block)
                if self._may_change_count and block.trail.serials is not None:
                    count.by_unit.update(block.trail.units())
                yield block
                del block  # or it would be held while the next is made
        self.untouched, self._op.untouched = self._op.untouched, 0
        self._pushed -= self.untouched

    def finish(self) -> None:
        self._op.finish()

    def close(self) -> None:
        # The op may hold the context, which holds the tally.
        self._count.under_way = self._count.promised = None
        self._count.finished += self._pushed
        self._pushed = 0
        self._op.close()
        stage, self._stage = self._stage, None
        is_undeclared = stage and stage.may_be_reused and stage.scope is Scope.ALL
        if is_undeclared and self._count.seconds >= _SECONDS_WORTH_A_NOTICE:
            progress.say(
                f"{stage} took {self._count.seconds:.0f} s, and starts over after a kill or an "
                "edit of its input. If it keeps no state, pass parallel=True or parallel=1."
            )

    def evidence(self) -> bytes:
        return self._op.evidence()
