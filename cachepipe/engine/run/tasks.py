"""Cutting a stream of blocks into tasks for workers, and putting their results back in order."""

import functools
import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cachepipe.arrow.declared import Declared
from cachepipe.arrow.schema import rows_before
from cachepipe.engine.ops.base import PAUSE, Op, push, push_all, stage_op
from cachepipe.engine.ops.counted import counted
from cachepipe.engine.run.bad_items import BadItems, add_found, collecting, collector
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.tally import Counts, Tally
from cachepipe.plan.nodes import Stage
from cachepipe.plan.planner import Segment
from cachepipe.reads import hooks
from cachepipe.reads.record import Reads
from cachepipe.reads.watch import Watch, watching
from cachepipe.store import Staging
from cachepipe.threads import checkpoint, stop
from cachepipe.writer.row_writer import RowWriter, Written

if TYPE_CHECKING:
    from cachepipe.workers.executors import Submit

_TASK_SECONDS = 0.25
_MOST_TASK_SECONDS = 2.0  # if its results may be recorded, which they are only once it has ended
_POLL_SECONDS = _MOST_HELD_SECONDS = 0.5
_ROUNDS_IN_TASK = 8  # of calls in flight. Some places are empty while a task's last calls end


class TaskSizer:
    """Sizes tasks by how long those before took: long enough to be worth sending, and no longer."""

    def __init__(self, in_flight: int = 0) -> None:
        """`in_flight` is how many items a worker has under way at once, if it has several."""
        self.items, self._in_flight = in_flight or 1, in_flight

    def learn(self, items: int, seconds: float) -> None:
        fitting = items * _TASK_SECONDS / max(seconds, 1e-6)
        rounds = fitting * (_MOST_TASK_SECONDS / _TASK_SECONDS) // (self._in_flight or 1)
        least = self._in_flight * int(min(max(rounds, 1), _ROUNDS_IN_TASK))
        self.items = max(1, least, int(min(fitting, 16 * max(items, self.items), 2**20)))


class _Destination(NamedTuple):
    """Where a worker on this machine writes its rows, so that it sends back only files' names."""

    root: Path
    folder: Path
    declared: Declared
    file_bytes: int


class _Result(NamedTuple):
    output: list[Block] | Written
    reads: Reads
    items: int
    seconds: float
    counts: Counts
    by_unit: list[Counter[int]]
    bad: BadItems


class _Sent(NamedTuple):
    result: Future[_Result]
    # A temporary file lasts as long as its items, and a task may hand some of them back.
    blocks: list[Block]


def _work(
    stages: tuple[Stage, ...],
    watch: Watch | None,
    is_timed: bool,
    task: tuple[_Destination | None, list[Block]],
) -> _Result:
    started, reads, tally = time.perf_counter(), Reads(), Tally(stages)
    to, blocks = task
    # If the task has no watch, keep the current one: a user's function may be iterating this pipe.
    with watching(watch, reads) if watch else nullcontext(), ExitStack() as stack:
        bad = stack.enter_context(collecting(BadItems()))
        ops = [stack.enter_context(closing(op)) for op in _ops(stages, tally, None)]
        taken: list[int] = []
        results = push_all(_in_time(blocks, ops[0], is_timed, taken), ops)
        output = list(results) if to is None else _written(results, to)
        units = {unit for block in blocks for unit in block.trail.units()}
        hooks.take_stock(units.union(*bad.split.values()))
    seconds, by_unit = time.perf_counter() - started, [tally[stage].by_unit for stage in stages]
    return _Result(output, reads, sum(taken), seconds, tally.counts(stages), by_unit, bad)


def _in_time(blocks: list[Block], first: Op, is_timed: bool, taken: list[int]) -> Iterator[Block]:
    """Yield blocks for `first` until the time is up. Append how many items of each it took."""
    end = time.monotonic() + _MOST_TASK_SECONDS
    for block in blocks:
        if is_timed:
            first.follow(None, max(end - time.monotonic(), 1e-9))
        yield block
        taken.append(len(block) - first.untouched)
        if is_timed and (first.untouched or time.monotonic() >= end):
            return


def _after(blocks: Sequence[Block], count: int) -> Iterator[Block]:
    for block in blocks:
        if count < len(block):
            yield block.slice(count, len(block)) if count > 0 else block
        count -= len(block)


def _ops(stages: tuple[Stage, ...], tally: Tally, context: BuildContext | None) -> list[Op]:
    return [counted(stage_op(stage, context), stage, tally) for stage in stages]


def _written(blocks: Iterator[Block], to: _Destination) -> Written:
    with RowWriter(Staging(to.root, to.folder), to.declared, to.file_bytes) as writer:
        for block in blocks:
            writer.add(block.rows(), block.trail.where)
        return writer.finish()


class ParallelOp(Op):
    """Runs a segment's stages in tasks. With `writer`, their rows go straight to it."""

    def __init__(self, segment: Segment, context: BuildContext, writer: RowWriter | None) -> None:
        self._segment, self._writer, self._context = segment, writer, context
        session, first = context.session, segment.stages[0]
        self._executor = session.workers_for(segment.stages, on_cluster=context.uses_cluster)
        in_flight = 0 if session.is_peek else first.calls_in_flight or 0
        jobs = self._executor.jobs if self._executor and not first.spreads_on_cluster else 1
        self._sizer = TaskSizer(-(-in_flight // jobs) * (segment.batch_size or 1))
        self._ops_here: list[Op] = []
        self._pending: deque[_Sent] = deque()
        self._held: list[Block] = []  # for the next task
        self._held_items = self._held_bytes = 0
        self._held_since = 0.0
        self._items_done, self._seconds = 0, 0.0  # of the tasks that have ended
        self._before_first_block = ExitStack()
        if self._executor:
            self._before_first_block.enter_context(self._executor.standing_by())

    @functools.cached_property
    def _submit(self) -> "Submit":
        writer, to = self._writer, None
        if writer:
            staging = writer.staging
            to = _Destination(staging.root, staging.folder, writer.declared, writer.file_bytes)
        stages, watch = self._segment.stages, self._context.watch
        own = watch and watch.only([each for stage in stages for each in stage.functions()])
        assert self._executor
        # All shards then send the same bytes, so a worker keeps the function and what it loaded.
        work = functools.partial(_work, stages, own, bool(self.follower))
        submit = self._executor.prepare(work, self._seconds_left)
        return lambda blocks: submit((to if _first_unit(blocks) is None else None, blocks))

    def first_held(self) -> int | None:
        blocks = [block for sent in self._pending for block in sent.blocks] + self._held
        units = [_first_unit(blocks), *(op.first_held() for op in self._ops_here)]
        return min((unit for unit in units if unit is not None), default=None)

    def _seconds_left(self) -> float:
        total = self._context.tally.items_for(self._segment.stages[0])
        if not total or not self._items_done:
            return math.inf
        # The rest is taken to have as many known results as the items so far.
        done = max(self._context.tally[self._segment.stages[0]].finished, self._items_done)
        return self._seconds * (total - done) / done

    def push(self, block: Block) -> Iterator[Block]:
        self._before_first_block.close()
        first = self._segment.stages[0]
        is_placed = first.processes or first.calls_in_flight
        if not self._executor or (block.is_fleeting and not is_placed):
            yield from self._send(0)
            stages, context = self._segment.stages, self._context
            self._ops_here = self._ops_here or _ops(stages, context.tally, context)
            if self.follower and self.turn_seconds:
                self._ops_here[0].follow(self.follower, self.turn_seconds)
            yield from push([block], self._ops_here)
            self.untouched = self._ops_here[0].untouched
            return
        yield from self._cut(block.lasting(), self.turn_seconds)

    def _cut(self, block: Block, seconds: float | None) -> Iterator[Block]:
        assert self._executor
        first, end = self._segment.stages[0], time.monotonic() + (seconds or math.inf)
        is_placed = first.processes or first.calls_in_flight
        # A peek sends a task only when the one before has not given enough.
        most_pending = 0 if is_placed and self._context.session.is_peek else 2 * self._executor.jobs
        most_bytes, each = block.most_bytes_in_task, block.nbytes // len(block) + 1
        start = 0
        while start < len(block):
            count = min(
                self._sizer.items - self._held_items, (most_bytes - self._held_bytes) // each
            )
            piece = block if self._segment.batch_size else block.slice(start, start + max(count, 1))
            start += len(piece)
            if not self._held:
                self._held_since = time.monotonic()
            self._held.append(piece.portable() if self._context.uses_cluster else piece)
            self._held_items += len(piece)
            self._held_bytes += each * len(piece)
            if self._held_items >= self._sizer.items or self._held_bytes + each > most_bytes:
                yield from self._send(most_pending)
                if time.monotonic() >= end:
                    break
        self.untouched = len(block) - start

    def paused(self) -> Iterator[Block]:
        """A task is sized by its own cost, but its items may be the work of a far slower stage."""
        yield from self._results(len(self._pending))
        is_overdue = self._held and time.monotonic() - self._held_since >= _MOST_HELD_SECONDS
        if is_overdue and self._executor and len(self._pending) < self._executor.jobs:
            yield from self._send(self._executor.jobs)
        yield from push([PAUSE], self._ops_here)

    def flush(self) -> Iterator[Block]:
        yield from self._send(0)
        yield from push_all((), self._ops_here)

    def _send(self, most_pending: int) -> Iterator[Block]:
        """Start a task with what is held. Yield the results that are ready, or must be awaited."""
        held, self._held, self._held_items, self._held_bytes = self._held, [], 0, 0
        checkpoint()
        if held:
            self._pending.append(_Sent(self._submit(held), held))
        yield from self._results(most_pending)

    def _results(self, most_pending: int) -> Iterator[Block]:
        pending = self._pending
        while pending and (len(pending) > most_pending or pending[0].result.done()):
            while self.follower and wait([pending[0].result], _POLL_SECONDS).not_done:
                yield PAUSE
            # Only this side knows how many rows came before one that a worker could not store.
            with rows_before(self._writer.rows if self._writer else 0):
                result = pending[0].result.result()
            rest = list(_after(pending.popleft().blocks, result.items))
            checkpoint()
            self._context.reads.update(result.reads)
            self._context.tally.add(self._segment.stages, result.items, result.counts)
            for stage, by_unit in zip(self._segment.stages, result.by_unit, strict=True):
                self._context.tally[stage].by_unit.update(by_unit)
            collector().take_units(result.bad)
            self._sizer.learn(result.items, result.seconds)
            self._items_done += result.items
            self._seconds += result.seconds
            if not isinstance(result.output, Written):
                yield from result.output
            elif self._writer:
                self._writer.add_written(result.output)
            add_found(result.bad)  # which may raise, so only now that the results are kept
            if rest:
                yield from self._ahead_of_pending(rest)

    def _ahead_of_pending(self, blocks: list[Block]) -> Iterator[Block]:
        assert self.follower and self._executor
        first = self._segment.stages[0]
        later, self._pending = self._pending, deque()
        try:
            for block in blocks:
                # Each round tells more of how slow the items have become.
                while True:
                    count = self._segment.batch_size or 4 * self._executor.jobs * self._sizer.items
                    piece = block.slice(0, count)
                    yield from self._cut(self.follower.handed_back(first, piece), None)
                    if not self._segment.batch_size:
                        yield from self._send(0)
                    if len(piece) == len(block):
                        break
                    block = block.slice(count, len(block))
            yield from self._send(0)
        finally:
            later.extendleft(reversed(self._pending))
            self._pending = later

    def close(self) -> None:
        self._before_first_block.close()
        # It refers to this op, and that cycle would keep the build's inputs open for reading.
        vars(self).pop("_submit", None)
        for op in self._ops_here:
            op.close()
        stop(sent.result for sent in self._pending)


def _first_unit(blocks: list[Block]) -> int | None:
    return next((each.trail.unit(0) for each in blocks if each.trail.serials is not None), None)
