"""A streamed view's rows by file, and the windows of files in which an epoch reads them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import xxhash

from cachepipe.arrow.types import Array
from cachepipe.errors import CachepipeError
from cachepipe.table.file_by_file import Streamed
from cachepipe.table.index import Index, as_array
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
        streamed = [table for table in tables if isinstance(table, Streamed)]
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
                if isinstance(table := self.tables[number], Streamed):
                    files[own == number] = table.files_of(some[own == number])
            homes = np.stack([own, files])
            is_first = np.diff(homes, prepend=before).any(0)
            found.append(np.stack([positions, own, np.maximum(files, _LOCAL)])[:, is_first])
            before = homes[:, -1:]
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


def _of_range(table: Streamed, rows: range) -> tuple[Array, Array]:
    """Return each segment's first position and file, at a cost that follows the files."""
    edges = table.edges if rows.step > 0 else table.edges - 1
    crossings = np.clip(-((rows.start - edges) // rows.step), 0, len(rows))
    starts = np.unique(crossings[crossings < len(rows)])
    return starts, table.files_of(rows.start + starts * rows.step)


class Windows:
    """Segments in some order, `window` at a time. An *offset* counts rows in that order."""

    def __init__(self, segments: Segments, order: Array | None = None) -> None:
        self.segments = segments
        self._order = np.arange(len(segments)) if order is None else order
        offsets = np.concatenate([[0], np.diff(segments.edges)[self._order].cumsum()])
        self.edges = np.append(offsets[: -1 : segments.window], offsets[-1])

    def at(self, offset: int) -> int:
        return int(self.edges.searchsorted(offset, "right")) - 1

    def over(self, offsets: range) -> range:
        return range(self.at(offsets.start), self.at(offsets.stop - 1) + 1) if offsets else range(0)

    def members(self, number: int) -> Array:
        size = self.segments.window
        return self._order[number * size : (number + 1) * size]

    def members_within(self, number: int, offsets: range) -> Array:
        """Return those that have some of `offsets`, where rows are in the view's own order."""
        members, edges = self.members(number), self.segments.edges
        is_within: Array = (edges[members] < offsets.stop) & (edges[members + 1] > offsets.start)
        return members.compress(is_within)

    def positions(self, number: int) -> Array:
        edges = self.segments.edges
        return np.concatenate([np.arange(edges[s], edges[s + 1]) for s in self.members(number)])
