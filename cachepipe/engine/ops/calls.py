"""The ops that call the user's functions. They need no cache, so a worker can run them."""

import itertools
import operator
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.arrow.json_exchange import imported
from cachepipe.arrow.passed_on import GivenValues
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.run.bad_items import collector, leave_out, require_tolerance
from cachepipe.engine.run.blocks import (
    ArrowBlock,
    Block,
    Gatherer,
    KnownBlock,
    MemberBlock,
    StreamedBlock,
)
from cachepipe.engine.run.item_locations import Trail, units_of_items
from cachepipe.plan.fetch import Fetch
from cachepipe.plan.item_copies import unshared
from cachepipe.plan.stages import BatchedMap, Call, Filter, FlatMap, Map
from cachepipe.reads import hooks
from cachepipe.reads.hooks import calls_user_code, watched
from cachepipe.table.mapping import call_on_batch
from cachepipe.tracebacks import call_notes, function_name, note_call, refuse_awaitable

_MOST_ITEMS_UNTIMED = 32


def _turn(seconds: float, most: int) -> Iterator[tuple[bool, ...]]:
    """Yield leave for some more items, until the time is up."""
    end, count = time.monotonic() + seconds, 1
    while True:
        yield (True,) * count
        if time.monotonic() >= end:
            return
        count = min(2 * count, most)


class CallOp(Op):
    def __init__(self, node: Call, context: object) -> None:
        node.function.check_environment()
        self._stage, self._function, self._gather = node, node.function, Gatherer()
        self._countdown = itertools.repeat(True, sys.maxsize)
        self._leave: Iterator[bool] | None = None

    def push(self, block: Block) -> Iterator[Block]:
        if self.turn_seconds:
            most = _MOST_ITEMS_UNTIMED if block.trail.serials is None else 1
            self._leave = itertools.chain.from_iterable(_turn(self.turn_seconds, most))
        before = operator.length_hint(self._countdown)
        yield from self._blocks_of(block)
        self.untouched = len(block) - (before - operator.length_hint(self._countdown))

    def _blocks_of(self, block: Block) -> Iterator[Block]:
        raise NotImplementedError

    def _counting(self, block: Block, items: Iterable[Any]) -> Iterator[Any]:
        """Count the items as they are drawn. Unless they are recorded, no Python runs for each."""
        if self._leave:
            items = itertools.compress(items, self._leave)
        items = itertools.compress(items, self._countdown)
        return items if block.trail.serials is None else self._recorded(block.trail.units(), items)

    def _recorded(self, units: list[int], items: Iterable[Any]) -> Iterator[Any]:
        for unit, item in zip(units, items, strict=False):
            hooks.begin_item(unit)
            yield item
            hooks.end_item()

    def worked_on(self) -> float | None:
        return (sys.maxsize - operator.length_hint(self._countdown)) or None

    def _failed(self, error: Exception, block: Block, index: int, item: Any) -> None:
        """Leave out an item whose call has failed, or raise its error."""
        note_call(error, self._function.fn, block.where(index))
        leave_out(self._stage, error, block.trail.slice(index, index + 1), item)

    def _imported(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return imported(batch, lambda: f"a batch from {function_name(self._function.fn)}")


class BatchOp(CallOp):
    """If items may be left out, a batch whose call fails is tried item by item."""

    def push(self, block: Block) -> Iterator[Block]:
        unknown, outcomes, is_split = block.trail.unknown, [], False
        if unknown is not None:  # it failed before. If an item still fails, the whole would too
            block = replace(block, trail=block.trail._replace(unknown=None))
            outcomes = list(self._tried_singly(block, unknown))
            is_split = not unknown or any(isinstance(each, Exception) for _, each in outcomes)
        if not is_split:
            if isinstance(whole := self._tried(block), list) or len(block) == 1:
                yield from self._given(block, whole)
                return
            del whole  # its traceback holds what the function made of the batch
        if (unit := block.trail.unit(0)) is not None:
            collector().split[unit] = units_of_items(unit, len(block))
        for single, outcome in self._tried_singly(block) if unknown is None else outcomes:
            yield from self._given(single, outcome)

    def _tried_singly(
        self, batch: Block, only: Collection[int] | None = None
    ) -> Iterator[tuple[Block, list[Block] | Exception]]:
        unit = batch.trail.unit(0)
        for at, single in enumerate(batch.singly()):
            if only is None or at in only:
                if unit is not None:
                    own = units_of_items(unit, len(batch))[at]
                    single = replace(single, trail=single.trail.as_unit(own))
                yield single, self._tried(single)

    def _tried(self, block: Block) -> list[Block] | Exception:
        if (unit := block.trail.unit(0)) is not None:
            hooks.begin_item(unit)
        try:
            # The function may edit its items before it fails.
            return list(self._blocks_of(block.copied() if self._stage.skips else block))
        except Exception as error:
            if not call_notes(error):  # it returned something that is no batch
                raise
            require_tolerance(self._stage.tolerance, error)
            return error
        finally:
            hooks.end_item()

    def _given(self, block: Block, outcome: list[Block] | Exception) -> list[Block]:
        if isinstance(outcome, list):
            return outcome
        leave_out(self._stage, outcome, block.trail, *block.items())
        return []


class Yielded(NamedTuple):
    """A result of a generator that has gone on since, with the copies that `keep` would make."""

    as_returned: Any
    copy: Any


class _Input:
    """A block whose items a function is about to get. It makes the blocks of the results."""

    def __init__(self, block: Block) -> None:
        self._block, self._given = block, None
        self._as_returned: list[Any] = []  # the results that are in no output yet
        self.items = block.items()
        if fields := block.fields:
            self.items = list(self.items)
            self._given = GivenValues(self.items, fields)

    def keep(self, result: Any) -> Any:
        """Return a copy of a result, which the function may go on to edit, or give again."""
        if type(result) is Yielded:
            self._as_returned += [result.as_returned] if self._given else []
            return result.copy
        if self._given:  # passed-on values are found by identity, which a copy of them loses
            self._as_returned.append(result.copy() if type(result) is dict else result)
        return unshared(result)

    def output(self, results: list[Any], origins: Sequence[int], trail: Trail) -> Block:
        """`results` come from `keep`. `origins` has the index of the item that gave each."""
        block, as_returned = self._block, self._as_returned[: len(results)]
        del self._as_returned[: len(results)]
        if self._given and (fields := self._given.passed_on(as_returned, origins)):
            return KnownBlock(results, trail, None, fields)
        # A streamed member that is passed on must still be read before the next is drawn.
        is_passed_on = block.is_fleeting and len(results) == 1 and results[0] is block.content[0]
        return StreamedBlock(results, trail) if is_passed_on else Block(results, trail)


@runs(Fetch)
@runs(Map)
class MapOp(CallOp):
    def _blocks_of(self, block: Block) -> Iterator[Block]:
        given, start = _Input(block), 0
        failed: list[int] = []  # since the last output
        for results in self._gather(map(given.keep, self._results(block, given.items, failed))):
            stop = start + len(results) + len(failed)
            if failed:
                kept = np.setdiff1d(np.arange(start, stop), failed).tolist()
                failed.clear()
                yield given.output(results, kept, block.trail.take(kept))
            else:
                yield given.output(results, range(start, stop), block.trail.slice(start, stop))
            start = stop

    @calls_user_code
    def _results(self, block: Block, items: Iterable[Any], failed: list[int]) -> Iterator[Any]:
        # With map(), a stray StopIteration would pass for the end. A generator makes it an error.
        fn = watched(self._function.fn)
        for index, item in enumerate(self._counting(block, items)):
            try:
                result = fn(item)
            except Exception as error:
                self._failed(error, block, index, item)
                failed.append(index)
                continue
            yield result


@runs(BatchedMap)
class BatchedMapOp(BatchOp):
    def _blocks_of(self, block: Block) -> Iterator[Block]:
        # The catalog's parsers take a range of members as it is, and read it without a copy.
        is_range = isinstance(block, MemberBlock) and self._function.is_ours
        given = _Input(block)
        items: Any = block.content if is_range else list(given.items)
        results = call_on_batch(self._function, items, block.where)
        if isinstance(results, list):
            if not self._function.is_ours or block.fields:
                results = list(map(given.keep, results))
            yield given.output(results, range(len(results)), block.trail)
        else:
            yield ArrowBlock(results, block.trail)


@runs(Filter)
class FilterOp(CallOp):
    _most = 1  # items tested before any is given. It grows, so that a peek tests few

    def _blocks_of(self, block: Block) -> Iterator[Block]:
        indices: list[int] = []
        if not block.keeps_form:
            given = _Input(block)
            for items in self._gather(self._kept(block, given.items, indices)):
                yield given.output(items, indices, block.trail.take(indices))
                indices.clear()
            return
        start = 0
        while start < len(block):
            # A record batch that a function returned is never cut.
            stop = len(block) if isinstance(block, ArrowBlock) else start + self._most
            piece, start, self._most = block.slice(start, stop), stop, min(4 * self._most, 2**12)
            if sum(1 for _ in self._kept(piece, piece.items(), indices)):
                yield piece.take(indices)
                indices.clear()

    @calls_user_code
    def _kept(self, block: Block, items: Iterable[Any], indices: list[int]) -> Iterator[Any]:
        """Yield the items that pass, and append the index of each to `indices`.

        What the function does to an item is not kept. Rows held as Arrow give it a copy anyway.
        """
        fn, is_held = watched(self._function.fn), isinstance(block.content, list)
        for index, item in enumerate(self._counting(block, items)):
            try:
                if not (verdict := fn(unshared(item) if is_held else item)):
                    continue
                if verdict is not True:
                    refuse_awaitable(verdict, self._function.fn)
            except Exception as error:
                self._failed(error, block, index, item)
                continue
            indices.append(index)
            yield item


@runs(FlatMap)
class FlatMapOp(CallOp):
    def _blocks_of(self, block: Block) -> Iterator[Block]:
        given = _Input(block)
        indices: list[int] = []
        for kind, results in itertools.groupby(self._flattened(block, given.items, indices), type):
            if kind is pa.RecordBatch:
                for batch in results:
                    trail = block.trail.take(np.full(len(batch), indices.pop(0)))
                    yield ArrowBlock(self._imported(batch), trail)
                continue
            for items in self._gather(map(given.keep, results)):
                origins = indices[: len(items)]
                yield given.output(items, origins, block.trail.take(origins))
                del indices[: len(items)]

    @calls_user_code
    def _flattened(self, block: Block, items: Iterable[Any], indices: list[int]) -> Iterator[Any]:
        """Yield every result, and append the index of the item that gave it to `indices`."""
        fn = watched(self._function.fn)
        for index, item in enumerate(self._counting(block, items)):
            unit = hooks.item.get()
            try:  # a generator function runs, and raises, only in the inner loop
                results = fn(item)
                results = [results] if isinstance(results, pa.RecordBatch) else results
                # An item that fails midway must have given nothing.
                for result in list(map(as_yielded, results)) if self._stage.skips else results:
                    indices.append(index)
                    yield result
                    if unit is not None:  # later stages may have run meanwhile
                        hooks.begin_item(unit)
            except Exception as error:
                self._failed(error, block, index, item)


def as_yielded(result: Any) -> Any:
    if isinstance(result, pa.RecordBatch | Yielded):
        return result
    return Yielded(result.copy() if type(result) is dict else result, unshared(result))
