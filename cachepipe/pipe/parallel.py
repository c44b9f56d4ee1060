"""Cutting a stream into tasks for workers, and putting their results back in order."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from cachepipe.pipe.blocks import END_OF_SOURCE, Block, Fleeting, weight
from cachepipe.pipe.functions import Call, MapBatches
from cachepipe.pipe.run import Run
from cachepipe.threads import in_order

Finish = Callable[[Iterable[Block]], Iterable[Any]]

_TASK_SECONDS = 0.25
_MOST_BYTES_SENT = 8 * 2**20
_MOST_BYTES_MAPPED = 48 * 2**20  # members are read from the cache, and are not sent


class _Task(NamedTuple):
    blocks: list[Block]
    ends_source: bool


class _Result(NamedTuple):
    blocks: list[Any]
    ends_source: bool
    items: int
    seconds: float


def in_parallel(
    stages: Sequence[Call], blocks: Iterator[Block], run: Run, finish: Finish | None
) -> Iterator[Block]:
    executor = run.executor
    if executor.jobs == 1 and not run.uses_cluster:
        yield from _in_turn(stages, blocks, run)
        return
    with executor.standing_by():
        blocks = itertools.chain(list(itertools.islice(blocks, 1)), blocks)
    head = stages[0]
    is_batched = isinstance(head, MapBatches)
    if isinstance(head, MapBatches):
        blocks = head.batches(blocks)
    submit = executor.prepare(functools.partial(_work, tuple(stages), finish))
    cutter = _Cutter(is_batched, keeps_ends=finish is None)
    for is_fleeting, stretch in itertools.groupby(blocks, lambda b: isinstance(b, Fleeting)):
        if is_fleeting:  # such members can be read only here, and now
            yield from _in_turn(stages, stretch, run)
            continue
        futures: Iterator[Future[_Result]] = map(submit, cutter.tasks(stretch))
        for result in in_order(futures, 2 * executor.jobs + 1):
            cutter.learn(result)
            yield from result.blocks
            if result.ends_source:
                yield END_OF_SOURCE


def _in_turn(stages: Sequence[Call], blocks: Iterator[Block], run: Run) -> Iterator[Block]:
    for stage in stages:
        blocks = stage.apply(blocks, run)
    return blocks


def _work(stages: Sequence[Call], finish: Finish | None, task: _Task) -> _Result:
    started = time.perf_counter()
    blocks: Iterable[Block] = task.blocks
    for stage in stages:
        blocks = itertools.chain.from_iterable(map(stage.call, blocks))
    results = list(finish(blocks) if finish else blocks)
    items = sum(map(len, task.blocks))
    return _Result(results, task.ends_source, items, time.perf_counter() - started)


class _Cutter:
    """Sizes tasks by how long those before took: long enough to be worth sending, and no longer."""

    def __init__(self, is_batched: bool, keeps_ends: bool) -> None:
        self._is_batched, self._keeps_ends = is_batched, keeps_ends
        self._items = 1

    def learn(self, result: _Result) -> None:
        if result.items:
            fitting = result.items * _TASK_SECONDS / max(result.seconds, 1e-6)
            self._items = max(1, int(min(fitting, 16 * max(result.items, self._items), 2**20)))

    def tasks(self, blocks: Iterable[Block]) -> Iterator[_Task]:
        held: list[Block] = []
        items = size = 0
        for block in blocks:
            if block is END_OF_SOURCE and self._keeps_ends:
                yield _Task(held, True)
                held, items, size = [], 0, 0
            most_bytes = _MOST_BYTES_SENT if isinstance(block, list) else _MOST_BYTES_MAPPED
            each = weight(block) // max(len(block), 1) + 1
            start = 0
            while start < len(block):
                count = min(self._items - items, (most_bytes - size) // each)
                piece = block if self._is_batched else block[start : start + max(count, 1)]
                held.append(piece)
                start, items, size = (
                    start + len(piece),
                    items + len(piece),
                    size + each * len(piece),
                )
                if items >= self._items or size + each > most_bytes:
                    yield _Task(held, False)
                    held, items, size = [], 0, 0
        if held:
            yield _Task(held, False)
