"""A table of other tables' columns, under any names. It holds no values of its own."""

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from cachepipe.arrow import features
from cachepipe.arrow.labels import Name
from cachepipe.arrow.types import SHAPE_KEY, Array, CannotShare, Shape
from cachepipe.table.batch import Batch
from cachepipe.table.index import Index, identity_of, pick
from cachepipe.table.selection import check_columns
from cachepipe.table.tables import Table

# Scattered rows are copied as they are read, so they are read in blocks.
_BLOCK_BYTES = 2**21
_BLOCK_ROWS = 2**16


class Strip(NamedTuple):
    """All columns of `table`, called `names`. Row `i` of the strip is row `rows[i]` there."""

    table: Table
    rows: Index
    names: tuple[str, ...]

    def only(self, wanted: Mapping[str, str]) -> "Strip | None":
        """Keep the columns that `wanted` has, under the names that it gives them."""
        pairs = zip(self.table.names, self.names, strict=True)
        kept = {stored: wanted[name] for stored, name in pairs if name in wanted}
        if not kept:
            return None
        table = self.table if len(kept) == len(self.names) else self.table.only(tuple(kept))
        return Strip(table, self.rows, tuple(kept.values()))


class ComposedTable(Table):
    """Strips side by side. None of them is of a composed table, however many steps made this."""

    def __init__(self, strips: Sequence[Strip], names: tuple[str, ...], shape: Shape) -> None:
        super().__init__({}, len(strips[0].rows), shape)
        self.strips, self.names = tuple(strips), names
        own = itertools.chain.from_iterable(strip.names for strip in strips)
        positions = {name: position for position, name in enumerate(own)}
        self._order = [positions[name] for name in names]

    def __reduce__(self) -> tuple[Any, ...]:
        return ComposedTable, (tuple(self.strips), self.names, self.shape)

    @cached_property
    def row_bytes(self) -> int:
        return sum(strip.table.row_bytes for strip in self.strips)

    def sources(self) -> list[tuple[Table, Index]]:
        return [
            (table, pick(rows, strip.rows))
            for strip in self.strips
            for table, rows in strip.table.sources()
        ]

    def where(self, row: int) -> str:
        first = self.strips[0]
        return first.table.where(int(first.rows[row]))

    def only(self, names: tuple[str, ...]) -> Table:
        check_columns(names, self.names)
        return renamed(self, {name: name for name in names})

    def label_names(self) -> dict[str, list[Name]]:
        return {
            strip.names[strip.table.names.index(stored)]: names
            for strip in self.strips
            for stored, names in strip.table.label_names().items()
        }

    def cells(self, row: int) -> list[Any]:
        found = []
        for table, rows, _ in self.strips:
            found += table.cells(int(rows[row]))
        return self._in_order(found)

    def values(self, rows: Index) -> list[list[Any]]:
        return self._in_order([v for s in self.strips for v in s.table.values(pick(s.rows, rows))])

    def take(self, rows: Index) -> Batch:
        found = [c for s in self.strips for c in s.table.take(pick(s.rows, rows)).values()]
        return Batch(zip(self.names, self._in_order(found), strict=True))

    def arrow(self, rows: Index) -> pa.RecordBatch:
        batches = [strip.table.arrow(pick(strip.rows, rows)) for strip in self.strips]
        fields = self._in_order([field for batch in batches for field in batch.schema])
        arrays = self._in_order([array for batch in batches for array in batch.columns])
        schema = pa.schema(map(pa.Field.with_name, fields, self.names), self._metadata)
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def runs(self, rows: range) -> Iterator[range]:
        starts = heapq.merge(*(self._starts(strip, rows) for strip in self.strips), [rows.stop])
        return filter(None, itertools.starmap(range, itertools.pairwise(starts)))

    def share(self, name: str, rows: range, *, writable: bool) -> Array:
        table, own, names = next(strip for strip in self.strips if name in strip.names)
        if not isinstance(own, range):
            raise CannotShare("its rows are shuffled or selected, not a slice")
        chosen: Any = pick(own, rows)
        return table.share(table.names[names.index(name)], chosen, writable=writable)

    def identity(self) -> object:
        strips = ((s.table.identity(), identity_of(s.rows), s.names) for s in self.strips)
        return ("columns", *strips, self.names, self.shape)

    def _in_order(self, columns: list[Any]) -> list[Any]:
        return [columns[position] for position in self._order]

    def _starts(self, strip: Strip, rows: range) -> Iterator[int]:
        own = pick(strip.rows, rows)
        if isinstance(own, range) and own.step == 1:
            return (run.start - own.start + rows.start for run in strip.table.runs(own))
        return iter(rows[:: strip.table.rows_in_block(_BLOCK_BYTES, _BLOCK_ROWS)])

    @cached_property
    def _metadata(self) -> dict[bytes, Any]:
        """The rows' shape, and what `datasets` knows of the columns, such as which are images."""
        stated: dict[str, Any] = {}
        for table, _, names in self.strips:
            known = features.stated(table.arrow(range(0)).schema)
            pairs = zip(table.names, names, strict=True)
            stated |= {new: known[old] for old, new in pairs if old in known}
        schema = pa.schema([], {SHAPE_KEY: self.shape})
        return dict((features.stating(schema, stated) if stated else schema).metadata)


def renamed(table: Table, columns: Mapping[str, str]) -> Table:
    """Return a table whose columns are the keys of `columns`, and were called as its values."""
    wanted = {old: new for new, old in columns.items()}
    strips = (strip.only(wanted) for strip in _strips(table, range(table.length)))
    return _composed(list(filter(None, strips)), tuple(columns), table.shape)


def side_by_side(shape: Shape, *tables: tuple[Table, Index]) -> Table:
    """Join equally many rows of each table. A later column takes the place of its namesake."""
    strips: list[Strip] = []
    names: dict[str, None] = {}
    for table, rows in tables:
        replaced = set(table.names)
        others = {name: name for name in names if name not in replaced}
        strips = [*filter(None, (strip.only(others) for strip in strips)), *_strips(table, rows)]
        names |= dict.fromkeys(table.names)
    return _composed(strips, tuple(names), shape)


def _strips(table: Table, rows: Index) -> list[Strip]:
    if isinstance(table, ComposedTable):
        return [strip._replace(rows=pick(strip.rows, rows)) for strip in table.strips]
    return [Strip(table, rows, table.names)]


def _composed(strips: list[Strip], names: tuple[str, ...], shape: Shape) -> Table:
    """A table that is left as it was stands for itself, so that it keeps its key and its speed."""
    table, rows, own = strips[0]
    is_whole = isinstance(rows, range) and rows == range(table.length)
    if len(strips) == 1 and is_whole and (own, shape) == (table.names, table.shape):
        return table if names == own else table.only(names)
    return ComposedTable(strips, names, shape)
