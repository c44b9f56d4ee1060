"""A streamed view's rows by file, the windows of an epoch, and having their files at hand."""

import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property

import numpy as np
import xxhash

from cachepipe.arrow.types import Array
from cachepipe.errors import CachepipeError
from cachepipe.table.index import Index, as_array
from cachepipe.table.streamed import Reservation, StreamedTable, Supply
from cachepipe.table.tables import Table

_LOCAL = -1  # in place of a file's number, for rows that are not streamed
_ROWS_AT_ONCE = 2**20
_MOST_VISITS = 16  # to a file in one pass, on average


class Segments:
    """The runs of a view's rows that lie in one file each.

    Segment `s` has the positions from `edges[s]` to `edges[s + 1]`, which are in file `files[s]` of
    `tables[owners[s]]`. Rows that are not streamed are cut into segments of a file's length.
    """

    def __init__(self, tables: Sequence[Table], index: Index, owners: Array | None) -> None:
        self.tables = tables
        streamed = [table for table in tables if isinstance(table, StreamedTable)]
        self.window = min(table.window for table in streamed)
        if owners is None and isinstance(index, range):
            starts, self.files = _of_range(streamed[0], index)
            self.owners = np.zeros(len(starts), np.int64)
        else:
            usual = max(streamed[0].length // (len(streamed[0].edges) - 1), 1)
            starts, self.owners, self.files = self._of_rows(as_array(index), owners, usual)
            self._check_locality(streamed[0].name)
        self.edges = np.append(starts, len(index))

    def __len__(self) -> int:
        return len(self.files)

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.edges.astype("<i8").tobytes())

    def _of_rows(self, rows: Array, owners: Array | None, usual: int) -> Array:
        found, before = [np.empty((3, 0), np.int64)], np.full((2, 1), -1)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            positions = np.arange(start, start + len(some))
            own = np.zeros_like(some) if owners is None else owners[start : start + len(some)]
            files = _LOCAL - positions // usual
            for number in np.unique(own).tolist():
                if isinstance(table := self.tables[number], StreamedTable):
                    files[own == number] = table.files_of(some[own == number])
            places = np.stack([own, files])
            is_first = np.diff(places, prepend=before).any(0)
            found.append(np.stack([positions, own, np.maximum(files, _LOCAL)])[:, is_first])
            before = places[:, -1:]
        return np.concatenate(found, 1)

    def _check_locality(self, name: str) -> None:
        visits = (self.owners << 32 | self.files)[self.files != _LOCAL]
        if len(visits) > _MOST_VISITS * max(distinct := len(np.unique(visits)), 4):
            raise CachepipeError(
                f"A pass over these rows would need all their files at once, but {name} is "
                f"streamed: they change file {len(visits):,} times among {distinct:,} files. "
                "Select them in the dataset's order, and give shuffle=True to iter_batches or "
                "loader."
            )


def _of_range(table: StreamedTable, rows: range) -> tuple[Array, Array]:
    """Return each segment's first position and file, at a cost that follows the files."""
    edges = table.edges if rows.step > 0 else table.edges - 1
    crossings = np.clip(-((rows.start - edges) // rows.step), 0, len(rows))
    starts = np.unique(crossings[crossings < len(rows)])
    return starts, table.files_of(rows.start + starts * rows.step)


class Windows:
    """Segments in some order, `window` at a time. A *place* counts rows in that order."""

    def __init__(self, segments: Segments, order: Array | None = None) -> None:
        self.segments = segments
        self._order = np.arange(len(segments)) if order is None else order
        places = np.concatenate([[0], np.diff(segments.edges)[self._order].cumsum()])
        self.edges = np.append(places[: -1 : segments.window], places[-1])

    def at(self, place: int) -> int:
        return int(self.edges.searchsorted(place, "right")) - 1

    def over(self, places: range) -> range:
        return range(self.at(places.start), self.at(places.stop - 1) + 1) if places else range(0)

    def members(self, number: int) -> Array:
        size = self.segments.window
        return self._order[number * size : (number + 1) * size]

    def members_within(self, number: int, places: range) -> Array:
        """Return those that have some of `places`, where rows are in the view's own order."""
        members, edges = self.members(number), self.segments.edges
        is_within: Array = (edges[members] < places.stop) & (edges[members + 1] > places.start)
        return members.compress(is_within)

    def positions(self, number: int) -> Array:
        edges = self.segments.edges
        return np.concatenate([np.arange(edges[s], edges[s + 1]) for s in self.members(number)])


class Lookahead:
    """Reserves and fetches the files of the windows that a reader is at, and of the next."""

    def __init__(
        self, windows: Windows, stretch: Sequence[range], lead: int, *, is_shuffled: bool
    ) -> None:
        """The reader takes the places of `stretch` in turn, and reads up to `lead` at a time."""
        self._windows, self._is_shuffled = windows, is_shuffled
        segments = windows.segments
        self._visits = [(number, piece) for piece in stretch for number in windows.over(piece)]
        edges = windows.edges.tolist()
        sizes = (min(edges[n + 1], p.stop) - max(edges[n], p.start) for n, p in self._visits)
        self._ends = np.fromiter(itertools.accumulate(sizes), np.int64)
        usual = max(edges[-1] * segments.window // max(len(segments), 1), 1)
        self._depth = -(-lead // usual) + 1
        self._wanted: dict[Supply, set[int]] = {}
        self._reservations: dict[Supply, Reservation] = {}
        self.close = weakref.finalize(self, _close, self._reservations)
        try:
            streamed = (table for table in segments.tables if isinstance(table, StreamedTable))
            for supply in dict.fromkeys(table.supply for table in streamed):
                if reservation := supply.ahead(self._depth, segments.window):
                    self._reservations[supply] = reservation
        except BaseException:
            self.close()
            raise
        self._valid = range(0)

    def move_to(self, done: int, *, start: bool = True) -> None:
        """Say that the reader has finished with this many rows of its stretch."""
        if done not in self._valid:
            first = int(self._ends.searchsorted(done, "right"))
            self._valid = range(done, self._ends.item(first) if first < len(self._ends) else done)
            self._want(first)
        for reservation in self._reservations.values() if start else ():
            reservation.start()

    def _want(self, first: int) -> None:
        now = self._files(self._visits[first : first + 1])
        later = self._files(self._visits[first + 1 : first + self._depth])
        wanted = {supply: {*now[supply], *later[supply]} for supply in self._reservations}
        for table in self._windows.segments.tables:
            if isinstance(table, StreamedTable) and table.supply in self._wanted:
                table.let_go(self._wanted[table.supply] - wanted[table.supply])
        for supply, reservation in self._reservations.items():
            reservation.want(now[supply], later[supply])
        self._wanted = wanted

    def _files(self, visits: Sequence[tuple[int, range]]) -> dict[Supply, list[int]]:
        windows, segments = self._windows, self._windows.segments
        files: dict[Supply, list[int]] = {supply: [] for supply in self._reservations}
        for number, piece in visits:
            is_whole = self._is_shuffled
            members = windows.members(number) if is_whole else windows.members_within(number, piece)
            for segment in members:
                table = segments.tables[segments.owners[segment]]
                if isinstance(table, StreamedTable) and table.supply in files:
                    files[table.supply].append(segments.files.item(segment))
        return files


def _close(reservations: dict[Supply, Reservation]) -> None:
    for reservation in reservations.values():
        reservation.close()


def fetched_ahead(segments: Segments, cuts: Iterable[range]) -> Iterator[range]:
    """Yield the cuts of a pass over a view, each when its files are on their way."""
    everything = [range(segments.edges.item(-1))]
    with closing(Lookahead(Windows(segments), everything, 1, is_shuffled=False)) as lookahead:
        for cut in cuts:
            lookahead.move_to(cut.start)
            yield cut
