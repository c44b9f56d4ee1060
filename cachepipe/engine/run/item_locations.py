"""Where each item of a block came from, so that an exception can name the item and its file.

A trail holds numbers, and turns one into words only when it is asked.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import member_name
from cachepipe.table.index import Index, as_array, pick

# A serial's high bits number the item or batch that entered the run. The low ones are a position.
UNIT_BITS = 24


def units_of_items(batch: int, size: int) -> range:
    """Return the units that a batch's items become if tried singly. They follow its own."""
    return range(batch + 1, batch + 1 + size)


class Container(Protocol):
    """Something that holds numbered items."""

    def name(self, position: int) -> str: ...


class Trail(NamedTuple):
    runs: tuple[tuple[Container, Index], ...]  # the items' positions in each container, in order
    # The number of the downloaded file that all the items came from, which a batch may not outlast.
    source: int | None = None
    # Only within a run whose results are recorded: what each item was made of. They ascend.
    serials: Index | None = None
    # Only for a batch that failed in an earlier build: its items whose results are not known.
    unknown: tuple[int, ...] | None = None

    @classmethod
    def of(cls, container: Container, positions: Index, source: int | None = None) -> "Trail":
        return cls(((container, positions),), source)

    @classmethod
    def joined(cls, trails: Iterable["Trail"], source: int | None) -> "Trail":
        return cls(tuple(run for trail in trails for run in trail.runs), source)

    def slice(self, start: int, stop: int) -> "Trail":
        runs, serials = [], None if self.serials is None else self.serials[start:stop]
        for container, positions in self.runs:
            if stop <= 0:
                break
            if start < len(positions):
                runs.append((container, positions[max(start, 0) : stop]))
            start, stop = start - len(positions), stop - len(positions)
        return Trail(tuple(runs), self.source, serials)

    def take(self, indices: Sequence[int] | Index) -> "Trail":
        """Return the trail of the items at `indices`, which ascend and may repeat."""
        chosen, runs, start = np.asarray(indices, np.int64), [], 0
        for container, positions in self.runs:
            first, last = chosen.searchsorted((start, start + len(positions)))
            if first < last:
                runs.append((container, pick(positions, chosen[first:last] - start)))
            start += len(positions)
        serials = None if self.serials is None else pick(self.serials, chosen)
        return Trail(tuple(runs), self.source, serials)

    def unit(self, index: int) -> int | None:
        """Return the number of the item or batch that an item was made of, if it is recorded."""
        return None if self.serials is None else int(self.serials[index]) >> UNIT_BITS

    def as_unit(self, unit: int) -> "Trail":
        """Return the trail of one item, which is recorded by itself."""
        return self._replace(serials=range(unit << UNIT_BITS, (unit << UNIT_BITS) + 1))

    def units(self) -> list[int]:
        serials = self.serials
        return [] if serials is None else (as_array(serials) >> UNIT_BITS).tolist()

    def sources(self) -> list[int]:
        """Return the number of each item's source. Small local files share their blocks."""
        found: list[int] = []
        for container, positions in self.runs:
            if isinstance(container, LocalFiles):
                found += as_array(positions).tolist()
            elif isinstance(container, JoinedLines):
                found += np.take(container.files.sources(), container.file_of(positions)).tolist()
            elif isinstance(container, Inside):
                found += container.file.sources() * len(positions)
            else:
                found += [self.source or 0] * len(positions)
        return found

    def where(self, index: int) -> str:
        """Name an item, as in "member a.story of cnn_stories.tgz"."""
        ((container, positions),) = self.slice(index, index + 1).runs
        return container.name(int(positions[0]))


class Given(NamedTuple):
    """The items that a pipe was given. They are not shown, as they may be URLs with secrets."""

    noun: str

    def name(self, position: int) -> str:
        return f"{self.noun} {position}"


class RowsOf(NamedTuple):
    dataset: str

    def name(self, position: int) -> str:
        return f"row {position} of {self.dataset}"


class OneFile(NamedTuple):
    file_name: str

    def name(self, position: int) -> str:
        return self.file_name


class LocalFiles(NamedTuple):
    """Sources in a row. A position is a source's number."""

    first: int
    names: list[str]

    def name(self, position: int) -> str:
        return self.names[position - self.first]


class Inside(NamedTuple):
    """The lines or records of a file, counted from 1."""

    noun: str
    file: Trail

    def name(self, position: int) -> str:
        return f"{self.noun} {position + 1} of {self.file.where(0)}"


class JoinedLines(NamedTuple):
    """The lines of files that were read as one text, below the first file's header."""

    noun: str
    files: Trail
    starts: Array  # the line of the text at which each file's own lines start

    def file_of(self, positions: Index) -> Array:
        return np.searchsorted(self.starts, as_array(positions), side="right") - 1

    def name(self, position: int) -> str:
        (file,) = self.file_of(range(position, position + 1)).tolist()
        line = int(position - self.starts[file] + self.starts[0])
        return Inside(self.noun, self.files.slice(file, file + 1)).name(line)


class OneMember(NamedTuple):
    member: str
    archive: Trail

    def name(self, position: int) -> str:
        return f"member {self.member} of {self.archive.where(0)}"


class MembersAt(NamedTuple):
    """The members of the extraction in `folder`."""

    folder: Path
    archive: Trail

    def name(self, position: int) -> str:
        try:
            member = member_name(self.folder, position)
        except CachepipeError:  # it was pruned meanwhile
            member = f"number {position + 1}"
        return OneMember(member, self.archive).name(0)
