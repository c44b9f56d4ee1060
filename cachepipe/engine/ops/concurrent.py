"""Running a stage with several calls in flight.

A function of one item is called ahead, and its outcomes are then replayed, in order, through the
stage's ordinary op. So rows, types and errors are as without `concurrency`. The op of a function of
batches runs whole in a thread, for each batch.
"""

import copy
import inspect
import itertools
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa

from cachepipe import this_worker
from cachepipe.engine.ops.base import PAUSE, Concurrently, Op, plain_op, runs
from cachepipe.engine.ops.calls import as_yielded
from cachepipe.engine.run.bad_items import (
    BadItems,
    add_found,
    collecting,
    collector,
    is_of_an_item,
)
from cachepipe.engine.run.blocks import Block, KnownBlock
from cachepipe.engine.run.call_pool import MOST_BYTES, Call, Owner, Pool
from cachepipe.engine.run.context import BuildContext
from cachepipe.keys import Function
from cachepipe.plan import stages
from cachepipe.plan.item_copies import unshared
from cachepipe.plan.nodes import Stage
from cachepipe.reads import hooks
from cachepipe.threads import checkpoint, context_until
from cachepipe.tracebacks import function_name, is_async

_MOST_ITEMS = 2**14  # how far the other calls may get ahead of a slow one
_SECONDS_BETWEEN_BLOCKS = 0.05
_SECONDS_OF_A_STALL = 2.0  # after which the results behind a slow call are saved


class _Piece(NamedTuple):
    block: Block
    calls: list[Call]  # one for each item, or one for the batch
    size: int
    keys: list[bytes]  # of the calls, if their results are recorded
    known: list[Block] | None = None  # what an earlier build made of it, so that no call is made


class Calling(NamedTuple):
    """What all the ops of one stage share in a process: those of its shards, or of its tasks."""

    pool: Pool
    fn: Callable[[Any], Any]

    @classmethod
    def new(cls, node: stages.Call) -> "Calling":
        total, fn = node.concurrency or 1, node.new_caller()
        limit = total if node.spreads_on_cluster else this_worker.share_of(total)
        # Under `functools.cache`, each thread that comes before the first result loads a model too.
        starts_alone = bool(node.function.hints.cached_functions) and not is_async(fn)
        return cls(Pool(limit, node.lane_limit, starts_alone=starts_alone), fn)

    @classmethod
    def of_shards(cls, node: Stage, context: BuildContext) -> "Calling":
        assert isinstance(node, stages.Call)
        return context.session.once(("calls", node.function), lambda: cls.new(node))

    @classmethod
    def of(cls, node: stages.Call, context: BuildContext | None) -> "Calling":
        if context is None:
            _of_tasks[node.function] = _of_tasks.get(node.function) or cls.new(node)
            return _of_tasks[node.function]
        return cls.of_shards(node, context) if context.keeps_evidence else cls.new(node)


_of_tasks: WeakKeyDictionary[Function, Calling] = WeakKeyDictionary()


@runs(Concurrently)
class ConcurrentOp(Op):
    def __init__(self, node: stages.Call, context: BuildContext | None) -> None:
        self._node = node
        self._is_peek = context is not None and context.session.is_peek
        self._pool, self._fn = Calling.of(node, context)
        runs_tasks = is_async(node.function.fn) and not node.batch_size
        self._owner = Owner(runs_tasks, may_go_on=lambda error: node.skips and is_of_an_item(error))
        self._pieces: deque[_Piece] = deque()
        self._input_bytes = 0
        self._history: deque[tuple[float, int]] = deque()  # how many calls were submitted by when
        self._replaying: Iterator[Call] = iter(())
        self._replay = self._op_calling(lambda _: self._outcome(next(self._replaying)))

    def push(self, block: Block) -> Iterator[Block]:
        block, start, self._owner.is_draining = block.lasting(), 0, False
        each = block.nbytes // len(block) + 1
        while start < len(block):
            if (room := self._room(each)) > 0:
                piece = block if self._node.batch_size else block.slice(start, start + room)
                start += len(piece)
                self._admit(piece, each)
                if start == len(block):
                    yield from self._ready()
            else:
                yield from self._after_waiting()

    def paused(self) -> Iterator[Block]:
        yield from self._ready()
        self._keep_early()

    def flush(self) -> Iterator[Block]:
        self._owner.is_draining = True
        while self._pieces:
            yield from self._after_waiting()

    def first_held(self) -> int | None:
        return self._pieces[0].block.trail.unit(0) if self._pieces else None

    def worked_on(self) -> float:
        return self._owner.finished * (self._node.batch_size or 1)

    def close(self) -> None:
        self._pool.leave(self._owner)
        self._pieces.clear()
        if not self._pool.is_in_use:
            self._node.release(self._fn)

    def _room(self, item_bytes: int) -> int:
        """Return how many more calls to submit now."""
        owner, limit = self._owner, self._pool.limit
        pending = owner.submitted - owner.taken
        if owner.last_wanted < owner.submitted:
            return 0
        if self._is_peek:  # it may want no more than it has got
            room = min(owner.taken + 1, limit) if not pending else 0
        else:
            fitting = min(_MOST_ITEMS - pending, (MOST_BYTES - self._input_bytes) // item_bytes)
            room = max(fitting, limit - pending)
        owner.wants_room = room > 0 >= self._pool.room
        return min(room, self._pool.room)

    def _after_waiting(self) -> Iterator[Block]:
        owner = self._owner
        if owner.running or not (
            self._pieces and all(c.is_done for c in self._pieces[0].calls[:1])
        ):
            owner.wake.wait(_SECONDS_BETWEEN_BLOCKS)
        owner.wake.clear()
        owner.wants_room = False
        checkpoint()
        yield from self.paused()
        if self.follower:
            yield PAUSE

    def _keep_early(self) -> None:
        """Save the results of calls that began a while ago, if an unfinished one holds them up."""
        if not self.follower:
            return
        early = self.follower.early_results(self._node)
        now, history = time.monotonic(), self._history
        history.append((now, self._owner.submitted))
        while len(history) > 1 and history[1][0] < now - _SECONDS_OF_A_STALL:
            history.popleft()
        then, submitted = history[0]
        if then < now - _SECONDS_OF_A_STALL and self._owner.taken < submitted and early.is_due:
            early.keep(self._ended_early())

    def _ended_early(self) -> Iterator[tuple[int | None, bytes, list[Block]]]:
        results: list[Any] = []
        replay = self._op_calling(lambda _: results if self._node.expands else results[0])
        for block, calls, _, keys, _ in self._pieces:
            for at, (call, key) in enumerate(zip(calls, keys, strict=False)):
                if not (key and call.is_done and call.error is None):
                    continue
                results[:], keys[at] = [result for result, _ in call.results], b""
                if not self._node.batch_size:
                    single = block.slice(at, at + 1)
                    blocks = None
                    with collecting(BadItems()) as bad, suppress(Exception):  # raised in its turn
                        blocks = list(replay.push(single))
                    if blocks is not None and not bad.items:
                        yield single.trail.unit(0), key, blocks
                elif not (results[0][1].items or results[0][1].split):
                    yield block.trail.unit(0), key, results[0][0]

    def _admit(self, block: Block, item_bytes: int) -> None:
        early = self.follower and self.follower.early_results(self._node)
        keys = early.keys_of(block) if early else []
        known, start = early.found(block, keys) if early else {}, 0
        if self._node.batch_size and known:
            self._pieces.append(_Piece(block, [], 0, [], known[0]))
            return
        for at in [*known, len(block)]:
            if start < at:
                self._submit(block.slice(start, at), item_bytes * (at - start), keys[start:at])
            if at in known:
                self._pieces.append(_Piece(block.slice(at, at + 1), [], 0, [], known[at]))
            start = at + 1

    def _submit(self, block: Block, size: int, keys: list[bytes]) -> None:
        node, owner = self._node, self._owner
        context, fn = context_until(owner.stopped), hooks.watched(self._fn)
        hooks.begin_overlapping()
        if node.batch_size:
            calls = [Call(owner, self._blocks_of(block, fn), context)]
        else:
            items = list(block.items())
            if node.only_selects:  # what the function does to an item is not kept
                items = list(map(unshared, items)) if isinstance(block.content, list) else items
            elif fields := block.fields:
                # The op looks for these very values in the results, so the rows must stay unedited.
                block = KnownBlock(items, block.trail, block.names, fields)
                items = items if None in fields else list(map(_own_row, items))
            else:
                block = Block(items, block.trail)
            units: list[Any] = block.trail.units() or [hooks.item.get()] * len(items)
            work = _results_async if owner.is_async else _results
            calls = [
                Call(owner, work(fn, item, node.expands, unit), context, node.lane_of(item))
                for item, unit in zip(items, units, strict=True)
            ]
        self._pieces.append(_Piece(block, calls, size, keys))
        self._input_bytes += size
        self._pool.submit(owner, calls)

    def _ready(self) -> Iterator[Block]:
        """Yield the results of the finished calls that no unfinished one comes before."""
        while self._pieces:
            block, calls, size, keys, known = self._pieces[0]
            if known is not None:
                self._pieces.popleft()
                yield from known
                continue
            count = sum(1 for _ in itertools.takewhile(_is_ready, calls))
            if not count:
                return
            if count == len(calls):
                self._pieces.popleft()
                self._input_bytes -= size
            else:
                self._pieces[0] = _Piece(
                    block.slice(count, len(block)), calls[count:], size, keys[count:]
                )
                block = block.slice(0, count)
            if self._node.batch_size:
                [(blocks, bad)] = self._pool.take(calls[0])
                collector().take_units(bad)
                add_found(bad)
                yield from blocks
            else:
                self._replaying = iter(calls[:count])
                yield from self._replay.push(block)

    def _outcome(self, call: Call) -> Any:
        results = self._pool.take(call)
        if self._node.expands:
            return results
        [result] = results
        return result

    def _blocks_of(self, batch: Block, fn: Callable[[Any], Any]) -> Iterator[tuple[Any, ...]]:
        with collecting(BadItems()) as bad:  # they are handed on in the order of the batches
            blocks = list(self._op_calling(lambda given: _called(fn, given)).push(batch))
        yield blocks, bad

    def _op_calling(self, stand_in: Callable[[Any], Any]) -> Op:
        """Return the stage's ordinary op, with `stand_in` under the name of its function."""
        function = copy.copy(self._node.function)
        stand_in.__name__ = function_name(function.fn)
        stand_in.__qualname__ = getattr(function.fn, "__qualname__", stand_in.__name__)
        function.fn = stand_in
        return plain_op(replace(self._node, function=function), None)


def _is_ready(call: Call) -> bool:
    return call.is_done or call.is_far_ahead


def _own_row(item: Any) -> Any:
    return item.copy() if type(item) in (dict, list) else item


def _called(fn: Callable[[Any], Any], item: Any) -> Any:
    """A plain function, such as a lambda, may return what an `async def` gave it."""
    hooks.enter_users_call()
    result = fn(item)
    return Pool.awaited(result) if inspect.isawaitable(result) else result


def _results(fn: Callable[[Any], Any], item: Any, expands: bool, unit: int | None) -> Iterator[Any]:
    hooks.item.set(unit)
    result = _called(fn, item)
    if not expands:
        yield result
    elif isinstance(result, AsyncIterable):
        remaining = _flattened_async(result)
        while (each := Pool.awaited(anext(remaining, None))) is not None:
            yield each
    else:
        yield from _flattened(result)


async def _results_async(
    fn: Callable[[Any], Any], item: Any, expands: bool, unit: int | None
) -> AsyncIterator[Any]:
    hooks.item.set(unit)
    hooks.enter_users_call()
    result = fn(item)
    if inspect.isawaitable(result):
        result = await result
    if not expands:
        yield result
    elif isinstance(result, AsyncIterable):
        async with aclosing(_flattened_async(result)) as results:
            async for each in results:
                yield each
    else:
        for each in _flattened(result):
            yield each


def _flattened(results: Iterable[Any]) -> Iterator[Any]:
    return map(as_yielded, [results] if isinstance(results, pa.RecordBatch) else results)


async def _flattened_async(results: Any) -> Any:
    try:
        async for result in results:
            yield as_yielded(result)
    finally:
        if inspect.isasyncgen(results):
            await results.aclose()
