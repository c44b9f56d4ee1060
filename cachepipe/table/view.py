"""Chosen rows of some tables. However a view was made, it points straight at the tables."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encode, encodings, features
from cachepipe.arrow.types import Array, Shape
from cachepipe.errors import CachepipeError
from cachepipe.table import mapping, merging
from cachepipe.table.batch import Batch
from cachepipe.table.columns import batch_column_of
from cachepipe.table.index import (
    Deal,
    Draws,
    Index,
    as_array,
    as_run,
    as_slice,
    grouped,
    identity_of,
    out_of_range,
    pick,
)
from cachepipe.table.parts import Part, RowsOrBatch, Step
from cachepipe.table.tables import MappedFile, MappedTable, Table

if TYPE_CHECKING:
    from cachepipe.table.file_by_file import Streamed

# Rows are decoded in cuts that stay in the processor's cache.
_CUT_BYTES = 2**20
_CUT_ROWS = 1024
# A column that stays Arrow is gathered in larger cuts, as each has a fixed cost.
_COLUMN_CUT_BYTES = 2**23
_COLUMN_CUT_ROWS = 2**18
_WHOLE_CUT_BYTES = 2**26  # where all the rows are kept anyway
# What a function makes of a row may be far larger, such as a decoded image.
_MAPPED_CUT_ROWS = 64


class View:
    """Row `i` is row `index[i]` of `parts[owners[i]]`. A single part needs no owners.

    `marks` name the random streams that chose the rows. All that is made from a view keeps them.
    `draws` fix the random numbers of its functions. Without them, each read draws afresh.
    """

    __slots__ = ("draws", "index", "known_names", "marks", "owners", "parts")

    def __init__(
        self,
        parts: tuple[Part, ...],
        index: Index,
        owners: Array | None,
        known_names: tuple[str, ...] | None,
        marks: frozenset[str] = frozenset(),
        draws: Draws | None = None,
    ) -> None:
        self.draws = draws
        self.parts, self.index, self.owners, self.marks = parts, index, owners, marks
        self.known_names = known_names  # None where only a mapped function can tell.

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        View.__init__(self, **state[1])  # An earlier release's pickle lacks the newer slots.

    @classmethod
    def of(cls, table: Table) -> View:
        return cls((Part(table),), range(table.length), None, table.names)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def tables(self) -> list[Table]:
        """Each part's table, which may be composed of others."""
        return [part.table for part in self.parts]

    @property
    def sources(self) -> list[Table]:
        """The tables that hold the values: those of cache entries, and the callers' arrays."""
        tables = (each.table for part in self.parts for each in part.walk())
        return list(dict.fromkeys(source for table in tables for source, _ in table.sources()))

    @property
    def steps(self) -> list[Step]:
        return [step for part in self.parts for each in part.walk() for step in each.steps]

    @property
    def streamed(self) -> Streamed | None:
        """The first of its tables that is streamed, if any is."""
        from cachepipe.table.file_by_file import Streamed

        return next((table for table in self.sources if isinstance(table, Streamed)), None)

    def by_file(self) -> tuple[list[Table], Index, Array | None]:
        """Return the tables, rows and owners by which to fetch files and to order an epoch.

        A part that reads several streamed tables goes by the one with the most files.
        """
        leads = [
            max((each for p in part.walk() for each in p.table.sources()), key=_streamed_files)
            for part in self.parts
        ]
        tables = [table for table, _ in leads]
        if self.owners is None:
            return tables, pick(leads[0][1], self.index), None
        index = as_array(self.index).copy()
        for number, (table, rows) in enumerate(leads):
            if table is not self.parts[number].table:
                own = self.owners == number
                index[own] = pick(rows, index[own])
        return tables, index, self.owners

    def refuse_if_streamed(self, call: str, advice: str) -> None:
        if table := self.streamed:
            raise CachepipeError(
                f"{call} would need all the files of {table.name} at once, but it is streamed. "
                f"{advice}"
            )

    @property
    def names(self) -> tuple[str, ...]:
        if self.known_names is not None:
            return self.known_names
        return tuple(self.take(range(min(len(self), 1))))

    @property
    def known_schema(self) -> pa.Schema | None:
        """The columns' types, if the parts agree on them and no function has to run to tell."""
        from cachepipe.arrow.schema import RowConflict

        if self.known_names is None:
            return None
        try:
            return merging.unified([part.table.arrow(range(0)) for part in self.parts])[0].schema
        except RowConflict:
            return None

    @property
    def schema(self) -> pa.Schema:
        """The types that hold all parts' rows. A function's are inferred from its first rows."""
        batches = []
        for number, part in enumerate(self.parts):
            if not part.steps:
                batches.append(part.table.arrow(range(0)))
            elif len(self):
                own = (
                    range(len(self))
                    if self.owners is None
                    else (self.owners == number).nonzero()[0]
                )
                batches += mapping.record_batches(part, pick(self.index, own[:_MAPPED_CUT_ROWS]))
        return encode.for_others(merging.unified(batches)[0].schema) if batches else pa.schema([])

    def marked(self, *marks: str) -> View:
        return View(self.parts, self.index, self.owners, self.known_names, self.marks.union(marks))

    @property
    def is_random(self) -> bool:
        return self.known_names is None and any(step.rng for step in self.steps)

    def seeded(self, draws: Draws | None = None) -> View:
        """Return the view with its random numbers fixed, by default as in epoch 0 of seed 0."""
        if not self.is_random:
            return self
        draws = draws or Draws(0, 0, range(len(self)))
        return View(self.parts, self.index, self.owners, self.known_names, self.marks, draws)

    def dealt(self, deal: Deal) -> tuple[View, Index]:
        """Return a view, and the positions in it, from which to read a batch of an epoch."""
        if not self.is_random:
            return self, deal.rows
        return self.select(deal.rows).seeded(deal.draws), range(len(deal.rows))

    def take_dealt(self, deal: Deal) -> Batch:
        view, positions = self.dealt(deal)
        return view.take(positions)

    def column_pieces(self, name: str) -> Iterator[pa.Array]:
        """Yield a column in pieces. Every process gets the same values."""
        narrow = self.only(name).seeded()
        for cut in narrow.stored_cuts(_COLUMN_CUT_BYTES, _COLUMN_CUT_ROWS):
            yield from (batch.column(0) for batch in narrow.batches(cut))

    def select(self, positions: Index) -> View:
        index = pick(self.index, positions)
        if self.owners is None or not len(index):
            return View(self.parts[:1], index, None, self.known_names, self.marks)
        owners = self.owners[as_slice(positions) if isinstance(positions, range) else positions]
        counts = np.bincount(owners)
        parts = tuple(itertools.compress(self.parts, counts.tolist()))
        if len(parts) == 1:
            return View(parts, as_run(as_array(index)), None, self.known_names, self.marks)
        if len(parts) < len(self.parts):
            renumbered = np.empty(len(counts), np.int64)
            renumbered[counts.nonzero()[0]] = np.arange(len(parts))
            owners = renumbered[owners]
        return View(parts, index, owners, self.known_names, self.marks)

    def only(self, name: str) -> View:
        """Return a view of one column, which reads no other unless a function needs it."""
        return self.map((Step.selecting((name,)),))

    def map(self, steps: tuple[Step, ...]) -> View:
        parts = tuple(functools.reduce(Part.then, steps, part) for part in self.parts)
        names = None if any(part.steps for part in parts) else parts[0].table.names
        return View(parts, self.index, self.owners, names, self.marks)

    def with_steps(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> View:
        parts = tuple(part.with_steps(change) for part in self.parts)
        return View(parts, self.index, self.owners, self.known_names, self.marks)

    def row(self, position: int) -> Any:
        try:
            row = int(self.index[position])
        except (IndexError, OverflowError):
            raise out_of_range(position, len(self)) from None
        part = self.parts[0 if self.owners is None else self.owners[position]]
        if not part.steps and not part.new_shape:
            return part.table.row(row)
        if part.maps_singly and not part.new_shape:
            return mapping.mapped_row(part, part.table.row(row), row)
        return self.rows(range(len(self))[position:][:1])[0]

    def where(self, position: int) -> str:
        """Name the stored row behind a position, for the note on an exception."""
        part = self.parts[0 if self.owners is None else self.owners[position]]
        return part.table.where(int(self.index[position]))

    def rows(self, positions: Index) -> list[Any]:
        if not len(positions):
            return []
        if self.owners is None and self.draws is None:
            return _rows_of(self.parts[0], pick(self.index, positions))
        groups, order = self._groups(positions)
        return merging.ordered([_rows_of(part, rows) for part, rows in groups], order)

    def pieces(self, positions: Index) -> list[RowsOrBatch]:
        """Return mapped rows that are all of one part."""
        [(part, rows)], _ = self._groups(positions)
        return mapping.mapped_pieces(part, rows)

    def known_rows(self, positions: Index) -> encode.KnownRows:
        """Return some rows, with what is known of their columns' names and types."""
        groups, order = self._groups(positions)
        pieces = [each for part, rows in groups for each in mapping.mapped_pieces(part, rows)]
        return mapping.joined_pieces(pieces, order)

    def __iter__(self) -> Iterator[Any]:
        if self.known_names is None and all(part.maps_singly for part in self.parts):
            return self._mapped_one_by_one()
        return itertools.chain.from_iterable(map(self.rows, self._cuts()))

    def take(self, positions: Index) -> Batch:
        if self.owners is None and not (part := self.parts[0]).steps:
            return part.table.take(pick(self.index, positions))
        if self.known_names is not None:
            groups, order = self._groups(positions)
            taken = [part.table.take(rows) for part, rows in groups]
            columns = {
                n: merging.joined([batch[n] for batch in taken], order) for n in self.known_names
            }
            if not any(column is None for column in columns.values()):
                return Batch(columns)
        batches = merging.unified(self.batches(positions))
        names = batches[0].schema.names
        return Batch({name: batch_column_of([batch[name] for batch in batches]) for name in names})

    def batches(self, positions: Index) -> list[pa.RecordBatch]:
        """Return rows as one record batch or, if they are too large for one, as several."""
        return merging.in_pieces(self.arrow, positions)

    def arrow(self, positions: Index) -> pa.RecordBatch:
        if not len(positions) and self.parts[0].steps:
            return self.arrow(range(1)).slice(0, 0) if len(self) else pa.record_batch({})
        groups, order = self._groups(positions)
        batches = merging.unified(
            [batch for part, rows in groups for batch in mapping.record_batches(part, rows)]
        )
        batch = batches[0] if len(batches) == 1 else encodings.concat_batches(batches)
        return batch if order is None else encodings.take(batch, order)

    def to_arrow(self) -> pa.Table:
        from cachepipe.arrow.schema import rows_before

        batches = []
        for cut in self.arrow_cuts(_WHOLE_CUT_BYTES) if len(self) else [range(0)]:
            with rows_before(cut.start):
                batches += self.batches(cut)
        table = pa.Table.from_batches(batches := merging.unified(batches))
        stated = features.with_media(table.schema, batches).metadata
        return encode.for_others(table.replace_schema_metadata(stated))

    def runs_of_one_part(self) -> Iterator[range]:
        changes = [] if self.owners is None else (np.diff(self.owners).nonzero()[0] + 1).tolist()
        return itertools.starmap(range, itertools.pairwise([0, *changes, len(self)]))

    def identity(self) -> object:
        return tuple(part.identity() for part in self.parts), identity_of(self.index), self.owners

    def _mapped_one_by_one(self) -> Iterator[Any]:
        """Decode a cut at a time, but call the functions only for rows that are asked for."""
        for cut in self._cuts():
            groups, order = self._groups(cut)
            work = [
                [*zip(itertools.repeat(part), part.stored_rows(rows), as_array(rows).tolist())]
                for part, rows in groups
            ]
            for part, row, number in merging.ordered(work, order):
                yield mapping.mapped_row(part, row, number)

    def _groups(self, positions: Index) -> tuple[list[tuple[Part, Index]], Array | None]:
        """Return the rows to read of each part, and the order, if any, that then restores them."""
        rows = pick(self.index, positions)
        if self.owners is None or not len(rows):
            return [(self._part(0, positions), rows)], None
        owners = as_array(pick(self.owners, positions))
        groups, order = grouped(owners, as_array(rows))
        if self.draws is None:
            return [(self.parts[owner], own) for owner, own in groups], order
        chosen = as_array(positions)
        return [(self._part(owner, chosen[owners == owner]), own) for owner, own in groups], order

    def _part(self, number: int, positions: Index) -> Part:
        part = self.parts[number]
        return part if self.draws is None else replace(part, draws=self.draws.at(positions))

    def _cuts(self, most_bytes: int = _CUT_BYTES, most_rows: int = _CUT_ROWS) -> Iterator[range]:
        size = min(part.table.rows_in_block(most_bytes, most_rows) for part in self.parts)
        if steps := self.steps:
            batch = max(step.batch_size or 1 for step in steps)
            size = batch * max(min(size, _MAPPED_CUT_ROWS) // batch, 1)
        positions = range(len(self))
        return self._ahead(positions[start : start + size] for start in positions[::size])

    def _ahead(self, cuts: Iterable[range]) -> Iterator[range]:
        """Have streamed files fetched ahead of a pass over these cuts."""
        if (table := self.streamed) and len(self):
            return table.fetching_ahead(*self.by_file(), cuts)
        return iter(cuts)

    def arrow_cuts(self, most_bytes: int = _COLUMN_CUT_BYTES) -> Iterator[range]:
        """Cut rows that stay Arrow. Streamed ones come in small cuts, which span few files."""
        if self.streamed:
            return self.stored_cuts()
        return self.stored_cuts(most_bytes, _COLUMN_CUT_ROWS)

    def stored_cuts(
        self, most_bytes: int = _CUT_BYTES, most_rows: int = _CUT_ROWS
    ) -> Iterator[range]:
        """Cut a plain slice where its table is cut, since those pieces cost no memory."""
        index = self.index
        if self.parts[0].steps or not (isinstance(index, range) and index.step == 1 and index):
            return self._cuts(most_bytes, most_rows)
        runs = self.parts[0].table.runs(index)
        return self._ahead(range(run.start - index.start, run.stop - index.start) for run in runs)


def _rows_of(part: Part, rows: Index) -> list[Any]:
    return mapping.mapped_rows(part, rows) if part.steps else part.stored_rows(rows)


def _streamed_files(source: tuple[Table, Index]) -> int:
    from cachepipe.table.file_by_file import Streamed

    return len(source[0].edges) if isinstance(source[0], Streamed) else 0


def open_view(
    paths: Sequence[Path], shape: Shape, *, key: str, name: str, reopen: Callable[[], View]
) -> View:
    """Map a cache entry's Arrow files. `reopen` opens the entry again, after pickling."""
    return View.of(MappedTable([MappedFile.map(Path(p)) for p in paths], shape, key, name, reopen))
