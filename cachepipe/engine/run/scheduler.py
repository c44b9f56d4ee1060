"""The one scheduler: it runs a chain for an uncached pass, for a whole dataset, and for a shard."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from cachepipe.arrow.declared import Declared
from cachepipe.engine.ops.base import Consumer, Op, OriginBlocks, origin_blocks, push, stage_op
from cachepipe.engine.ops.counted import CountedOp, counted, counted_origin
from cachepipe.engine.run.batcher import Batcher
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.tasks import ParallelOp
from cachepipe.plan.nodes import Chain, Stage
from cachepipe.plan.planner import Segment, plan
from cachepipe.writer.row_writer import RowWriter


class _BatchOp(Batcher, Op):
    pass


class _Running(NamedTuple):
    """A chain that has started. Its blocks go through its ops, and then through its parents'."""

    blocks: OriginBlocks
    context: BuildContext
    op_count: int
    consumer: Consumer  # of the origin's blocks
    stages: tuple[Stage, ...]  # all that those go through


def run(
    chain: Chain,
    context: BuildContext,
    writer: RowWriter | None = None,
    evidence: list[bytes] | None = None,
) -> Generator[Block, None, None]:
    """Yield a chain's blocks in order.

    If the chain ends in workers on this machine, they write their rows for `writer`, and those are
    not yielded.
    If `evidence` is given, the chain is one shard: ops add their evidence to it, and do not finish.
    """
    ops: list[Op] = []
    running: list[_Running] = []

    def start(chain: Chain, context: BuildContext, last: Consumer, to: RowWriter | None) -> None:
        is_last = not ops
        context, count, segments = context.at(chain.root), 0, plan(chain).segments
        for op in _ops(segments, context, last, to, writer if is_last else None):
            ops.insert(count, op)
            count += 1
        first = segments[0].stages[0] if segments else last
        stages = (*chain.stages, *(running[-1].stages if running else ()))
        origin = chain.origin.before(stages)
        origin = origin if first is None or isinstance(first, Declared) else origin.feeding(first)
        origin = origin.only_stored() if writer and not (ops or running) else origin
        blocks = counted_origin(origin_blocks(origin, context), chain.origin, context.tally)
        running.append(_Running(blocks, context, count, first, stages))

    try:
        declared = writer.declared if writer else None
        if not chain.keeps_downloads:
            context = replace(context, keeps_extractions=False)
        # Only a writer that sees all rows in their order can tell which of them do not fit.
        is_written_here = context.uses_cluster or (writer is not None and writer.leave_out)
        start(chain, context, declared, None if is_written_here else writer)
        while running:
            given = next(running[-1].blocks, None)
            if isinstance(given, Chain):
                start(given, running[-1].context, running[-1].consumer, None)
            elif given is not None:
                if writer and len(running) == 1 and not len(given):
                    _note_columns(given, chain, writer)
                is_stored_as_is = writer is not None and not ops and len(given) > 0
                stays_arrow = writer is not None and _stay_in_arrow(running[-1].stages)
                pieces = given.pieces_to_store() if is_stored_as_is else given.pieces(stays_arrow)
                yield from push(pieces, ops)
            else:
                for _ in range(running.pop().op_count):
                    with closing(op := ops.pop(0)):
                        yield from push(op.flush(), ops)
                        if evidence is None:
                            op.finish()
                        else:
                            evidence += filter(None, [op.evidence()])
    finally:
        for op in ops:
            op.close()
        for each in running:
            each.blocks.close()


def write(
    chain: Chain,
    context: BuildContext,
    writer: RowWriter,
    evidence: list[bytes] | None = None,
) -> None:
    """Run a chain into `writer`."""
    # Closing stops the workers before their folder goes.
    with closing(run(chain, context, writer, evidence)) as blocks:
        for block in blocks:
            writer.add(block.rows(), block.trail.where)
    if making := [stage for stage in chain.stages if not stage.only_selects]:
        writer.columns_if_empty = context.columns_read.get(id(making[-1]))


def _stay_in_arrow(stages: tuple[Stage, ...]) -> bool:
    """Stages that see only part of the stream may run in workers, which need small blocks."""
    return all(stage.takes_arrow and stage.sees_whole_stream for stage in stages)


def _note_columns(empty: Block, chain: Chain, writer: RowWriter) -> None:
    """An origin's empty block shows its columns, which the result has even if no row is left."""
    if all(stage.only_selects for stage in chain.stages):
        writer.columns_if_empty = empty.arrow()


def _ops(
    segments: tuple[Segment, ...],
    context: BuildContext,
    last: Consumer,
    to: RowWriter | None,
    writer: RowWriter | None,
) -> Iterator[Op]:
    """`writer` is given if it takes the last op's blocks, and `to` if workers may write for it."""

    def op_of(segment: Segment, consumer: Consumer) -> Op:
        if segment.is_parallel:
            parallel = ParallelOp(segment, context, to if segment is segments[-1] else None)
            return CountedOp(parallel, None, context.tally)
        op = stage_op(segment.stages[0], context)
        op.feeds(consumer)
        return counted(op, segment.stages[0], context.tally)

    groups = [([segment], False) for segment in segments]
    # The stages that make a manifest are not among those that the tally counts.
    if context.results and segments and segments[0].stages[0] in context.tally:
        from cachepipe.engine.reuse import runs

        groups = list(runs.groups(segments))
    consumers = [*(group[0].stages[0] for group, _ in groups[1:]), last]
    for (group, is_run), consumer in zip(groups, consumers, strict=False):
        if group[0].batch_size:
            yield _BatchOp(group[0].batch_size, group[0].batches_span_sources)
        if is_run:
            its_writer = writer if group[-1] is segments[-1] else None
            yield runs.op_of_run(group, consumer, its_writer, context, op_of)
        else:
            yield op_of(group[0], consumer)
