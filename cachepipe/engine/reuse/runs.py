"""Grouping a chain's segments into runs, and grouping them anew if a function keeps state."""

from collections.abc import Callable, Iterator, Sequence

from cachepipe.engine.ops.base import Consumer, Op, push, push_all
from cachepipe.engine.ops.counted import CountedOp
from cachepipe.engine.reuse.op import ReusingOp
from cachepipe.engine.reuse.passes import Pass
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.plan.nodes import Scope
from cachepipe.plan.planner import Segment
from cachepipe.writer.row_writer import RowWriter

# Gives the op of a segment, whose blocks go to that consumer.
OpOf = Callable[[Segment, Consumer], Op]
_MOST_SEGMENTS = 32  # in one run


def groups(segments: Sequence[Segment], this_pass: Pass) -> Iterator[tuple[list[Segment], bool]]:
    """Yield the segments in groups, each with whether it is a run. Only a first takes batches."""
    run: list[Segment] = []
    for segment in segments:
        may_join = all(stage.may_be_reused for stage in segment.stages) and not (
            segment.stages[0].scope is Scope.ALL
            and this_pass.shelf.stateful
            and this_pass.key_of_stage(segment.stages[0]) in this_pass.shelf.stateful
        )
        if run and (segment.batch_size or not may_join or len(run) == _MOST_SEGMENTS):
            yield run, True
            run = []
        if may_join and (run or any(stage.starts_a_run for stage in segment.stages)):
            run.append(segment)
        else:
            yield [segment], False
    if run:
        yield run, True


def op_of_group(
    segments: list[Segment],
    is_run: bool,
    consumer: Consumer,
    writer: RowWriter | None,
    context: BuildContext,
    op_of: OpOf,
) -> Op:
    """`writer` is given if it takes the group's blocks."""
    if not is_run:
        return op_of(segments[0], consumer)
    return CountedOp(_RunOp(segments, consumer, writer, context, op_of), None, context.tally)


class _RunOp(Op):
    def __init__(
        self,
        segments: list[Segment],
        consumer: Consumer,
        writer: RowWriter | None,
        context: BuildContext,
        op_of: OpOf,
    ) -> None:
        self._segments, self._consumer, self._writer = segments, consumer, writer
        self._context, self._op_of = context, op_of
        consumers = [*(segment.stages[0] for segment in segments[1:]), consumer]
        ops = list(map(op_of, segments, consumers))
        self._run: ReusingOp | None = ReusingOp(segments, ops, context, consumer, writer)
        self._ops: list[Op] = [self._run]

    def push(self, block: Block) -> Iterator[Block]:
        if run := self._run:
            yield from run.push(block)
            if not run.has_state:
                return
            yield from run.flush()
            run.close()
            self._regroup()
            if not run.untouched:
                return
            block = block.slice(len(block) - run.untouched, len(block))
        yield from push([block], self._ops)

    def _regroup(self) -> None:
        """The stages around one that keeps state may still be reused."""
        assert self._context.results is not None
        found = list(groups(self._segments, self._context.results))
        self._run, self._ops = None, []
        for at, (segments, is_run) in enumerate(found, 1):
            is_last = at == len(found)
            consumer = self._consumer if is_last else found[at][0][0].stages[0]
            to = self._writer if is_last else None
            self._ops.append(
                op_of_group(segments, is_run, consumer, to, self._context, self._op_of)
            )

    def flush(self) -> Iterator[Block]:
        yield from push_all((), self._ops)
        if self._run:
            self._run.conclude()

    def close(self) -> None:
        for op in self._ops:
            op.close()
