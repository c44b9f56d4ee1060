"""The op around a run. It gives known results again, and has the run's own ops make the others.

Each unit gets a number. Trails carry it through the run, which keeps the order, so a result of a
later unit shows that the earlier ones are finished. While the run is cheap, nothing is numbered.
"""

import functools
import itertools
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cachepipe.arrow.declared import Declared
from cachepipe.arrow.types import Array
from cachepipe.arrow.weight import weight
from cachepipe.engine.ops.base import PAUSE, Consumer, Op, push, push_all
from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.digests import Placed, UnitKeys
from cachepipe.engine.reuse.early import EarlyResults
from cachepipe.engine.reuse.failed_batches import FailedBatches
from cachepipe.engine.reuse.followed import FollowedOp
from cachepipe.engine.reuse.journal import Journal
from cachepipe.engine.reuse.known import Hit
from cachepipe.engine.reuse.making import Making, Waiting, blocks_of, rows_in
from cachepipe.engine.reuse.pace import Pace
from cachepipe.engine.reuse.passes import Pass
from cachepipe.engine.reuse.stretches import Stretches
from cachepipe.engine.run.bad_items import failed_units
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import UNIT_BITS, units_of_items
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import lasting
from cachepipe.plan.nodes import Stage
from cachepipe.plan.planner import Segment
from cachepipe.reads import hooks
from cachepipe.table.index import as_array
from cachepipe.threads import checkpoint
from cachepipe.writer.row_writer import RowWriter

_FIRST_ITEMS, _MOST_ITEMS, _MOST_BYTES = 16, 2048, 4 * 2**20  # looked up at once
_MOST_UNRECORDED_ITEMS = 2**16  # passed on at once. An archive's members all come in one block
_MOST_WAITING_BYTES = 64 * 2**20  # of known results, behind one that is being made
_LARGEST_HELD_MEMBER = 16 * 2**20  # of a streamed archive, which is read to get its digest
_ROWS_OF_A_BATCH_LIKE_AN_ITEM = 4  # in what it costs to record them
_NEVER = 2**62


class ReusingOp(Op):
    def __init__(
        self,
        segments: Sequence[Segment],
        ops: list[Op],
        context: BuildContext,
        consumer: Consumer,
        writer: RowWriter | None,
    ) -> None:
        """`ops` are those of the segments. `writer` is given if it takes the run's results."""
        self._stages = stages = tuple(stage for each in segments for stage in each.stages)
        self._ops = [FollowedOp(op, self, is_first=op is ops[0]) for op in ops]
        self._context, self._writer = context, writer
        self._pass: Pass = context.results
        self._is_lenient = _takes_columns(consumer)
        self._takes_batches = bool(stages[0].batch_size)
        self._only_selects = all(stage.only_selects for stage in stages)
        self._counted = [context.tally[each] if each.may_change_count else None for each in stages]
        self._keys = UnitKeys(
            takes_batches=self._takes_batches,
            takes_arrow=any(stage.takes_arrow for stage in stages),
            paths=self._pass.paths,
        )
        self._encoder = values.Encoder(self._is_lenient)
        self._records_all = self._pass.shelf.least_seconds <= 1e-6 or any(
            stage.calls_in_flight for stage in stages
        )
        self._making: dict[int, Making] = {}
        self._units: deque[int] = deque()  # of `_making`, in order
        self._waiting: deque[Waiting] = deque()
        self._waiting_bytes = 0
        self._failed_batches = FailedBatches(self._making, context)
        self._most_items = _FIRST_ITEMS
        self._input_bytes = self._output_bytes = 0.0  # of an item, lately
        self._is_started = self._is_recording = self._has_reused = False
        self._outer_item = hooks.item.get()
        self._recorded_seconds, self._recorded_items = np.zeros(len(stages)), 0.0
        self._was_handed_back = False
        self._early: dict[Stage, EarlyResults] = {}
        self._stretches: Stretches | None = None
        self._position = self._skipping = 0  # among its items, and how many a stretch still covers
        self._holds_results = len(segments) > 1

    def _start(self) -> None:
        """This waits for the first item, as what comes before may change what functions capture."""
        this_pass, shelf, context = self._pass, self._pass.shelf, self._context
        run, is_last = this_pass.key_of(self._stages), self._writer is not None
        self._journal = journal = Journal(
            shelf, run, this_pass.home, context.reads, is_last=is_last, is_lenient=self._is_lenient
        )
        this_pass.journals.append(journal)
        self._pace = shelf.once((run, "pace"), lambda: Pace(shelf.least_seconds, shelf.free_items))
        if journal.known.entries:  # looking up is far quicker than recording
            credit = 10 * journal.known.seconds
            shelf.once((run, this_pass.home, "credit"), lambda: self._pace.note(credit))
        self._paced = self._measure()
        self._run, self._is_started = run, True
        if self._writer and self._stages[0] is this_pass.first_call and not self._records_all:
            self._stretches = Stretches(self._stages, context, self._writer)

    def push(self, block: Block) -> Iterator[Block]:
        if not self._is_started:
            self._start()
        start = 0
        while start < len(block):
            checkpoint()
            stop = len(block)
            if self._stretches:
                if self._skipping:
                    skipped = min(self._skipping, stop - start)
                    start, self._skipping = start + skipped, self._skipping - skipped
                    continue
                ahead = self._stretches.next_start(self._position + start)
                if ahead == self._position + start:
                    yield from self._taking_stretch(self._stretches, ahead)
                    continue
                stop = stop if ahead is None else min(stop, ahead - self._position)
            if (is_recorded := self._should_record()) and not self._is_recording:
                yield from self._drained()  # workers may be writing rows, or may hand items back
            elif self._waiting and not is_recorded:
                yield from self._drained()
            self._was_handed_back = False
            self._is_recording = is_recorded
            piece = self._next_piece(block, start, stop)
            start += len(piece)
            if is_recorded:
                piece = self._unknown_among(piece)
            yield from self._in_order(push([piece, PAUSE] if is_recorded else [piece], self._ops))
            start -= 0 if is_recorded else self._ops[0].untouched
            if self._waiting_bytes > _MOST_WAITING_BYTES:
                yield from self._drained()
            if self._stretches and self._stretches.is_due and not is_recorded:
                if self._holds_results:
                    yield from self._drained()
                self._stretches.save()
        self._position += start

    def _taking_stretch(self, stretches: Stretches, position: int) -> Iterator[Block]:
        yield from self._drained()
        self._skipping = stretches.take(position)
        self._paced = self._measure()
        # These are of the run's first items, or of items that a stretch has since covered.
        tables = self._journal.known.entries if self._skipping else ()
        self._pass.spent += [table.journal for table in tables if table.journal]

    def _drained(self) -> Iterator[Block]:
        return self._in_order(push_all((), self._ops))

    def flush(self) -> Iterator[Block]:
        if self._is_started:
            yield from self._drained()
            self._seal()
            for early in self._early.values():
                self._pass.spent += [*early.spent_before(_NEVER), *early.left_by_earlier_builds()]

    def close(self) -> None:
        ops, self._ops = self._ops, []  # which refer back to this one
        try:
            if self._is_started and ops:
                with suppress(CachepipeError):  # it must not hide an error
                    self._seal()
        finally:
            hooks.begin_item(self._outer_item)
            for op in ops:
                op.close()

    def _finish_all_given(self) -> None:
        held = (op.first_held() for op in self._ops)
        self._finish_before(min((unit for unit in held if unit is not None), default=_NEVER))

    def early_results(self, stage: Stage) -> EarlyResults:
        self._split_failed_batches()
        if stage not in self._early:
            shelf, at = self._pass.shelf, self._stages.index(stage)
            place = shelf, f"{self._run}/{at}", self._pass.home, self._context.reads
            new = functools.partial(Journal.of_early_results, *place)
            self._early[stage] = EarlyResults(stage, self._making, new, first=not at)
        return self._early[stage]

    def handed_back(self, stage: Stage, block: Block) -> Block:
        is_input = stage is self._stages[0] and block.trail.serials is None
        if not (is_input and self._should_record()):
            return block
        self._was_handed_back = True
        return self._to_record(self._numbered(block), *self._keys.of(block))

    def _next_piece(self, block: Block, start: int, stop: int) -> Block:
        if self._takes_batches:
            self._input_bytes = block.nbytes / len(block) if self._is_recording else 0
            return block
        if not self._is_recording:
            self._most_items = _FIRST_ITEMS
            return block.slice(start, min(stop, start + _MOST_UNRECORDED_ITEMS))
        piece = block.slice(start, min(stop, start + self._most_items))
        self._most_items = min(2 * self._most_items, _MOST_ITEMS)
        self._input_bytes = piece.nbytes / len(piece)
        return piece.slice(0, int(_MOST_BYTES / (self._input_bytes + self._output_bytes + 1)) + 1)

    def _measure(self) -> tuple[list[float], float]:
        tally = self._context.tally
        return [tally.seconds(tally[each]) for each in self._stages], tally[self._stages[0]].done()

    def _should_record(self) -> bool:
        before, self._paced = self._paced, self._measure()
        seconds, items = sum(self._paced[0]) - sum(before[0]), max(self._paced[1] - before[1], 0)
        if self._is_recording or self._was_handed_back:
            self._recorded_seconds += np.subtract(self._paced[0], before[0])
            self._recorded_items += items
        like = _ROWS_OF_A_BATCH_LIKE_AN_ITEM if self._takes_batches else 1
        self._pace.note(seconds, items / like, items * (self._input_bytes + self._output_bytes))
        return self._records_all or self._pace.is_slow

    def _numbered(self, block: Block) -> Block:
        unit = self._pass.units
        if self._takes_batches:
            step, self._pass.units = 1, units_of_items(unit, len(block)).stop
        else:
            step, self._pass.units = 1 << UNIT_BITS, unit + len(block)
        first = unit << UNIT_BITS
        serials = range(first, first + step * len(block), step)
        return replace(block, trail=block.trail._replace(serials=serials))

    def _unknown_among(self, block: Block) -> Block:
        """Have the known units' results wait their turn. Return the other items, numbered."""
        size = block.content[0].size if block.is_fleeting else None
        if size is not None and size <= _LARGEST_HELD_MEMBER:
            block = replace(block, content=list(map(lasting, block.content)))
        block, (keys, placed) = self._numbered(block), self._keys.of(block)
        if not self._journal.known.entries or (block.is_fleeting and self._only_selects):
            return self._to_record(block, keys, placed)
        hits, unknown, start = self._journal.known.look_up(keys, placed), list[int](), 0
        for is_unknown, group in itertools.groupby(hits, lambda hit: hit is None):
            found: list[Any] = list(group)
            if is_unknown:
                unknown += range(start, start + len(found))
            else:
                given = block if self._takes_batches else block.slice(start, start + len(found))
                self._wait(self._waiting_of(found, given))
            start += len(found)
        if not unknown:
            return Block([], block.trail)
        placed = {new: placed[old] for new, old in enumerate(unknown) if old in placed}
        rest = block if self._takes_batches else block.take(unknown)
        rest = self._to_record(rest, [keys[index] for index in unknown], placed)
        if self._takes_batches and self._stages[0].skips:
            return self._failed_batches.with_known_items(
                rest, self._journal.known, self._waiting_of
            )
        return rest

    def _split_failed_batches(self) -> None:
        if (known := self._failed_batches.split()) is not None:
            self._units = deque(sorted(self._making))
            self._wait(*known)
            self._waiting = deque(sorted(self._waiting, key=lambda each: each.unit))

    def _wait(self, *results: Waiting) -> None:
        self._waiting += results
        self._waiting_bytes += sum(each.size for each in results)

    def _waiting_of(self, hits: list[Hit], block: Block) -> Waiting:
        sample = [hit.parts for hit in hits[:: len(hits) // 4 + 1]]
        size = int(weight(sample) / len(sample) * len(hits))
        self._output_bytes = size / len(block)
        self._journal.reused_bytes += size // 4  # Python's objects are larger than their values
        size += int(len(block) * self._input_bytes * self._only_selects) + 256 * len(hits)
        unit, block = block.trail.unit(0), _unnumbered(block)
        assert unit is not None
        given = block if self._only_selects else Block([], block.trail)
        self._has_reused = True
        return Waiting(unit, hits, len(block), given, size)

    def _to_record(self, block: Block, keys: list[bytes], placed: dict[int, Placed]) -> Block:
        units, size = block.trail.units()[: len(keys)], len(block) // len(keys)
        for at, unit in enumerate(units):
            self._making[unit] = Making(keys[at], placed.get(at), size)
        self._units += units
        return block

    def _in_order(self, made: Iterator[Block]) -> Iterator[Block]:
        """Yield the blocks that the run has made, with the known results in their places."""
        with closing(made):  # type: ignore[type-var]
            for block in made:
                hooks.begin_item(self._outer_item)
                if block is PAUSE:
                    self._finish_all_given()
                elif block.trail.serials is None:
                    yield block
                else:
                    yield from self._merged(block, as_array(block.trail.serials) >> UNIT_BITS)
                del block  # or it would be held while the next is made
        hooks.begin_item(self._outer_item)
        self._finish_all_given()
        yield from self._known_before(self._units[0] if self._units else _NEVER)

    def _merged(self, block: Block, units: Array) -> Iterator[Block]:
        self._split_failed_batches()
        start = 0
        while start < len(block):
            yield from self._known_before(int(units[start]))
            stop = int(units.searchsorted(self._waiting[0].unit)) if self._waiting else len(block)
            piece = block.slice(start, stop)
            if not self._only_selects:
                self._record(piece, units[start:stop])
            gives_one = not (self._takes_batches or any(each.expands for each in self._stages))
            self._finish_before(int(units[stop - 1]) + gives_one)
            yield _unnumbered(piece)
            start = stop

    def _record(self, block: Block, units: Array) -> None:
        first_row = self._writer.offered if self._writer else 0
        if self._takes_batches:
            making = self._making[int(units[0])]
            making.row = making.row if making.parts else first_row
            making.add(block, self._encoder, has_positions=True)
            self._output_bytes = making.nbytes / making.size
            return
        (layout, rows), size = rows_in(block), 0
        starts = [0, *(np.flatnonzero(np.diff(units)) + 1).tolist()]
        spans = itertools.pairwise([*starts, len(block)])
        for unit, (start, stop) in zip(units[starts].tolist(), spans, strict=True):
            making = self._making[unit]
            making.row = making.row if making.parts else first_row + start
            making.add_rows(layout, rows[start:stop], self._encoder)
            size += making.nbytes
        self._output_bytes = size / len(starts)

    def _finish_before(self, limit: int) -> None:
        self._split_failed_batches()
        units, journal, failed = self._units, self._journal, failed_units()
        while units and units[0] < limit:
            making = self._making.pop(unit := units.popleft())
            self._failed_batches.forget(unit)
            counts, given = [], making.size
            for count in self._counted:
                counts.append(given := count.by_unit.pop(unit, 0) if count else given)
            is_whole = self._only_selects or given == sum(count for _, count in making.parts)
            if not (making.key and is_whole) or unit in failed:
                self._context.reads.uses.pop(unit)
                continue
            journal.add(making.made(unit, tuple(counts)))
        if journal.is_due:
            if self._is_wanted():
                self._seal()
            journal.save()
            for early in self._early.values():
                if spent := early.spent_before(units[0] if units else _NEVER):
                    journal.wait_for_push()
                    self._pass.shelf.remove(spent)

    def _is_wanted(self) -> bool:
        self._should_record()
        has_paid = self._pace.has_paid or self._has_reused or self._journal.is_large
        self._journal.is_wanted |= has_paid or self._records_all or bool(failed_units())
        return self._journal.is_wanted

    def _seal(self) -> None:
        self._is_wanted()
        journal, size = self._journal, self._stages[0].batch_size or 1
        journal.seconds = (self._recorded_seconds * size / max(self._recorded_items, 1)).tolist()
        journal.seal()

    def _known_before(self, limit: int) -> Iterator[Block]:
        while self._waiting and self._waiting[0].unit < limit:
            waiting = self._waiting.popleft()
            self._waiting_bytes -= waiting.size
            self._count_as_done(waiting)
            yield from blocks_of(waiting.hits, waiting.block, self._stages[0], self._only_selects)

    def _count_as_done(self, waiting: Waiting) -> None:
        hits = waiting.hits
        counts = [hit.form.counts for hit in hits]
        first_row = self._writer.offered if self._writer else 0
        rows = itertools.accumulate((each[-1] for each in counts[:-1]), initial=first_row)
        self._journal.note_reused(hits, rows)
        sources = Counter(hit.source for hit in hits).items()
        stages = range(len(counts[0]))
        seconds = [waiting.share * sum(its.seconds[at] * n for its, n in sources) for at in stages]
        totals = zip(map(sum, zip(*counts, strict=True)), seconds, strict=True)
        self._context.tally.add(self._stages, waiting.items, list(totals))


def _unnumbered(block: Block) -> Block:
    return replace(block, trail=block.trail._replace(serials=None, unknown=None))


def _takes_columns(consumer: Consumer) -> bool:
    """Whether it takes any mapping for a dict, and a tensor for an array."""
    if consumer is None or isinstance(consumer, Declared):
        return consumer is not None
    return consumer.takes_arrow and not (consumer.functions() or consumer.only_selects)
