"""Grouping a chain's segments into runs."""

from collections.abc import Callable, Iterator, Sequence

from cachepipe.engine.ops.base import Consumer, Op
from cachepipe.engine.ops.counted import CountedOp
from cachepipe.engine.reuse.op import ReusingOp
from cachepipe.engine.run.context import BuildContext
from cachepipe.plan.planner import Segment
from cachepipe.writer.row_writer import RowWriter

# Gives the op of a segment, whose blocks go to that consumer.
OpOf = Callable[[Segment, Consumer], Op]
_MOST_SEGMENTS = 32  # in one run


def groups(segments: Sequence[Segment]) -> Iterator[tuple[list[Segment], bool]]:
    """Yield the segments in groups, each with whether it is a run. Only a first takes batches."""
    run: list[Segment] = []
    for segment in segments:
        may_join = segment.is_parallel and all(stage.may_be_reused for stage in segment.stages)
        if run and (segment.batch_size or not may_join or len(run) == _MOST_SEGMENTS):
            yield run, True
            run = []
        if may_join and (run or any(stage.starts_a_run for stage in segment.stages)):
            run.append(segment)
        else:
            yield [segment], False
    if run:
        yield run, True


def op_of_run(
    segments: list[Segment],
    consumer: Consumer,
    writer: RowWriter | None,
    context: BuildContext,
    op_of: OpOf,
) -> Op:
    """`writer` is given if it takes the run's blocks."""
    consumers = [*(segment.stages[0] for segment in segments[1:]), consumer]
    ops = list(map(op_of, segments, consumers))
    return CountedOp(ReusingOp(segments, ops, context, consumer, writer), None, context.tally)
