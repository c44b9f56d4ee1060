"""One run's results in one pass: saved by the clock, and at the end settled into one table."""

import base64
import functools
import os
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cachepipe.engine.reuse.digests import Placed
from cachepipe.engine.reuse.known import Hit, Known
from cachepipe.engine.reuse.results import TABLE, VALUES, Form, Layout, Result, Results
from cachepipe.engine.reuse.settling import settled
from cachepipe.engine.reuse.shelf import BUNDLES, Shelf
from cachepipe.engine.reuse.stored_rows import StoredRows
from cachepipe.errors import CachepipeError
from cachepipe.reads import hooks
from cachepipe.reads.digests import has_stamp
from cachepipe.reads.record import Reads
from cachepipe.reads.uses import CACHE_PATH, FILE, LOCAL_PATH, SOURCE, Use
from cachepipe.store import Entry, EntryId
from cachepipe.threads import in_thread

# Saves start close together, and then space out.
_FIRST_SECONDS, _MOST_SECONDS = 1.0, 4.0
_ITEMS_LIKE_A_SAVE = 2500  # so the more is recorded, the sooner it is saved
_MOST_UNSAVED_BYTES = 32 * 2**20
# A smaller journal is written again with the next results, so that a job of days leaves few.
_FULL_BYTES, _FULL_RESULTS = 2**20, 4096
_MOST_SHARED_FILES = 4096
# Results that are not the dataset's rows, such as decoded images, may be too large for their worth.
_BYTES_WORTH_A_SECOND, _BYTES_WHILE_BUILDING = 4 * 2**20, 2**30
_NOTHING: frozenset[Any] = frozenset()


class Made(NamedTuple):
    """A finished unit, before it is known what files its result depends on."""

    unit: int
    key: bytes
    placed: Placed | None
    counts: tuple[int, ...]
    parts: tuple[tuple[Layout, int], ...]
    positions: tuple[int, ...]
    is_lenient: bool
    value: bytes | None
    row: int  # its first among those offered to the writer, if the run gives the pass's rows


class _Taken(NamedTuple):
    """The results of one table that the pass has given."""

    positions: "array[int]"
    rows: "array[int]"


class Journal:
    def __init__(
        self, shelf: Shelf, run: str, home: str, reads: Reads, *, is_last: bool, is_lenient: bool
    ) -> None:
        """`is_last` says whether the run's results are the pass's rows."""
        self._shelf, self._run, self._home, self._reads = shelf, run, home, reads
        self._is_last = is_last
        self.seconds: list[float] = []  # what each stage takes for a unit
        self.is_wanted = False  # whether the results are worth keeping
        self.reused_bytes = 0
        self._unsealed: list[Made] = []
        self._open: list[Result] = []  # sealed, and in no full journal
        self._open_id: EntryId | None = None
        self._is_saved = True
        self._unsealed_bytes = self._open_bytes = self._bytes = self._count = 0
        self._started = time.monotonic()
        self._first_seconds = min(_FIRST_SECONDS, _ITEMS_LIKE_A_SAVE * shelf.least_seconds)
        self._next_save = self._started + self._first_seconds
        self._taken = defaultdict[Results, _Taken](lambda: _Taken(array("q"), array("q")))
        self._saved: list[EntryId] = []
        self._noted: set[frozenset[Use]] = set()
        self._push: Future[Any] | None = None
        self._is_lenient, self._are_finished = is_lenient, True

    @classmethod
    def of_early_results(cls, shelf: Shelf, run: str, home: str, reads: Reads) -> "Journal":
        """Return one for single calls, whose units the run goes on with. It is never settled."""
        made = cls(shelf, run, home, reads, is_last=True, is_lenient=False)
        made.is_wanted, made._are_finished = True, False
        return made

    @functools.cached_property
    def known(self) -> Known:
        shelf, run, home = self._shelf, self._run, self._home

        def read() -> Known:
            return Known(shelf.tables(run, home), shelf.program, self._is_lenient)

        # All of a build's bundles of small files have one home.
        return shelf.once((run, home), read) if home == BUNDLES else read()

    def lend_to(self, unit: int, form: Form) -> None:
        """Have a unit depend on the files of a result that it takes."""
        self._depend_on(form.own | form.shared)
        self._reads.uses.share(unit, form.shared)
        for use in form.own:
            self._reads.uses.add(unit, use)

    def note_reused(self, hits: Sequence[Hit], rows: Iterable[int]) -> None:
        """Make these part of the pass, which then depends on the files that they were made from."""
        self._count += len(hits)
        for (source, position, form, _), row in zip(hits, rows, strict=True):
            taken = self._taken[source]
            taken.positions.append(position)
            taken.rows.append(row)
            if form.own:
                self._depend_on(form.own)
            if form.shared and form.shared not in self._noted:
                self._noted.add(form.shared)
                self._depend_on(form.shared)

    def _depend_on(self, uses: Iterable[Use]) -> None:
        reads = self._reads
        for use in uses:
            kind, path, digest = use
            if kind == FILE:
                # If it has changed since the look-up, the end of the build says so.
                reads.add(path, use.whole_digest() or digest)
                reads.older_than_build.add(os.path.abspath(path))
            elif kind == LOCAL_PATH:
                reads.places = reads.places or ""
            reads.has_cache_paths |= kind == CACHE_PATH

    def add(self, made: Made) -> None:
        self._unsealed.append(made)
        self._unsealed_bytes += len(made.value or b"")

    @property
    def is_large(self) -> bool:
        return len(self._unsealed) >= _FULL_RESULTS or self._unsealed_bytes >= _MOST_UNSAVED_BYTES

    @property
    def is_due(self) -> bool:
        is_full = self._unsealed_bytes >= _MOST_UNSAVED_BYTES
        return bool(self._unsealed) and (is_full or time.monotonic() >= self._next_save)

    def seal(self) -> None:
        """Give the finished units their forms. This is done while their files are being watched."""
        unsealed, self._unsealed, self._unsealed_bytes = self._unsealed, [], 0
        if is_sound := self.is_wanted and self._is_worth(_BYTES_WHILE_BUILDING):
            hooks.take_stock([made.unit for made in unsealed])
        uses, inputs = self._reads.uses, dict[frozenset[Use], frozenset[Use] | None]()
        for unit, key, placed, counts, parts, positions, is_lenient, value, row in unsealed:
            used, held = uses.pop(unit) if self._are_finished else uses.of(unit)
            if not is_sound:
                continue
            if held and held not in inputs:
                inputs[held] = self._inputs_among(held) if len(held) <= _MOST_SHARED_FILES else None
            own = self._inputs_among(used) if used else _NOTHING
            if (shared := inputs[held] if held else _NOTHING) is None or own is None:
                continue
            # A function may have read other bytes than those that its item is known by.
            if placed and not all(has_stamp(*each) for each in placed.stamps):
                continue
            if own and any(use.kind in (LOCAL_PATH, CACHE_PATH) for use in own):
                if not placed:  # the path is not that of a file among its items
                    continue
                key = placed.key
            form = Form(counts, parts, positions, is_lenient, own, shared)
            self._open.append(Result(key, form, value, row))
            self._open_bytes += (size := len(value or b""))
            self._bytes, self._count, self._is_saved = self._bytes + size, self._count + 1, False

    def _is_worth(self, allowance: int) -> bool:
        most = max(allowance, _BYTES_WORTH_A_SECOND * self._count * sum(self.seconds))
        return self._is_last or self._bytes + self.reused_bytes <= most

    def _inputs_among(self, uses: Iterable[Use]) -> frozenset[Use] | None:
        """Leave out what the build wrote. Return None if an input has changed since it was read."""
        reads, inputs = self._reads, []
        for use in tuple(uses):
            if use.kind not in (FILE, SOURCE):
                inputs.append(Use(use.kind))  # the path is in the key
            elif (path := os.path.abspath(use.path)) in reads.written:
                continue
            elif use.whole_digest(waits=False):
                inputs.append(use)
            elif use.kind == SOURCE or any(
                path in each for each in (reads.older_than_build, reads.remembered, reads.missed)
            ):
                return None  # any other is a tool's scratch file
        return frozenset(inputs)

    def save(self) -> None:
        """Publish what is sealed."""
        now, shelf = time.monotonic(), self._shelf
        usual = min(self._first_seconds + (now - self._started) / 60, _MOST_SECONDS)
        self._next_save = now + (min(4 * usual, _MOST_SECONDS) if shelf.remote else usual)
        if self._is_saved:
            return
        with shelf.staging(is_journal=True) as (staging, entry_id):
            with staging.create(VALUES) as file:
                table = Results.of(self._open, file.write)
            table.facts, table.values = self._facts(), shelf.values_of(entry_id)
            staging.write(TABLE, table.to_bytes(self._run))
            entry = shelf.store.publish(staging, entry_id)
        replaced, self._open_id, self._is_saved = self._open_id, entry_id, True
        self._send(entry, [replaced] if replaced else [])
        if self._open_bytes >= _FULL_BYTES or len(self._open) >= _FULL_RESULTS:
            self._close(table)

    def _facts(self) -> dict[str, Any]:
        shelf, seconds = self._shelf, [float(f"{each:.3g}") for each in self.seconds]
        return {"home": self._home, "program": shelf.program, "seconds": seconds}

    def _send(self, entry: Entry, replaced: list[EntryId]) -> None:
        def send() -> None:
            self._push_if_rows(entry)
            self._shelf.remove(replaced)

        self.wait_for_push()
        if self._shelf.remote:
            self._push = in_thread(send)
        else:
            send()

    def _push_if_rows(self, entry: Entry) -> None:
        """Earlier results stay on this machine, as a later stage may be there to redact them."""
        if self._is_last and self._are_finished:
            self._shelf.push(entry)

    def wait_for_push(self) -> None:
        push, self._push = self._push, None
        if push:
            push.result()

    def entries(self) -> list[EntryId]:
        """Return those that it has saved."""
        self.wait_for_push()
        return [*self._saved, *filter(None, [self._open_id])]

    def _close(self, table: Results) -> None:
        rows = array("q", [result.row for result in self._open])
        self._taken[table] = _Taken(array("q", range(len(rows))), rows)
        self._saved += filter(None, [self._open_id])
        self._open, self._open_id, self._open_bytes = [], None, 0

    def settle(
        self, stored: StoredRows | None, left_out: list[int], size: int
    ) -> tuple[bytes, list[EntryId], list[EntryId]]:
        """Return the pass's table, the entry that has its values, and the journals it replaces.

        `stored` has the pass's rows, which take `size` bytes, without those that were `left_out`.
        """
        if self._open:
            held: list[bytes] = []
            table = Results.of(self._open, held.append)
            table.values = functools.cache(lambda: b"".join(held))
            self._close(table)
        saved = self.entries()
        stored, shelf, facts = stored if self._is_last else None, self._shelf, self._facts()
        if not (self._taken and self.is_wanted and self._is_worth(size)):
            return b"", [], saved
        if stored and stored.own.schema is not None:
            schema = base64.b64encode(stored.own.schema.serialize()).decode()
            facts |= {"schema": schema, "shape": stored.own.shape}
        kept = []
        with shelf.staging(is_journal=False) as (staging, entry_id):
            with staging.create(VALUES) as file:
                table = Results.of(self._settled(stored, left_out), file.write)
            if file.size:
                self._push_if_rows(shelf.store.publish(staging, entry_id))
                facts["values"], kept = entry_id.key, [entry_id]
        table.facts = facts
        seen = np.concatenate([its.keys[taken.positions] for its, taken in self._taken.items()])
        covered = (each.journal for each in self.known.covered_by(seen))
        return table.to_bytes(self._run), kept, [*saved, *filter(None, covered)]

    def _settled(self, stored: StoredRows | None, left_out: list[int]) -> Iterator[Result]:
        for source, (positions, rows) in self._taken.items():
            with suppress(CachepipeError):  # it was pruned meanwhile
                gaps = left_out if self._is_last else []
                yield from settled(source, np.array(positions), np.array(rows), stored, gaps)
