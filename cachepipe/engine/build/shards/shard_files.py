"""Reading shards out of the entry that holds them."""

import bisect
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from cachepipe.arrow.files import mapped, read_batches
from cachepipe.engine.build.shards.index import Shard
from cachepipe.store import DamagedEntry, Entry
from cachepipe.store.entry import checksum_of
from cachepipe.writer.row_files import RowFile


class Holder:
    """The row files of a dataset, or of a `shards` entry."""

    def __init__(self, entry: Entry, scratch: Path) -> None:
        self.entry, self._scratch = entry, scratch
        self._names: list[str] = entry.meta["parts"]
        self._edges = [0, *itertools.accumulate(entry.meta["part_rows"])]
        self._folders: dict[int, Path] = {}  # where each claimed file is
        self._open: dict[int, list[pa.RecordBatch]] = {}
        self.failure: Exception = DamagedEntry("a file is damaged")  # why one stayed unclaimed

    def parts(self, start: int, stop: int) -> range:
        """Return the numbers of the files that hold those rows."""
        if start == stop:
            return range(0)
        edges = self._edges
        return range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop))

    def claim(self, part: int, *, check: bool) -> None:
        """Link a file into the scratch folder, so that pruning its entry cannot break this build.

        A file that is gone, or with `check` is damaged, stays unclaimed.
        """
        if part in self._folders:
            return
        name, folder = self._names[part], self._scratch
        try:
            os.link(self.entry.folder / name, folder / name)
        except FileExistsError:
            pass  # names are random, so it is the same file
        except OSError:
            folder = self.entry.folder  # this file system may have no hard links
        info = self.entry.files[name]
        try:
            if os.stat(folder / name).st_size == info.size and (
                not check or checksum_of(folder / name) == info.checksum
            ):
                self._folders[part] = folder
        except OSError as error:
            self.failure = error

    def has_claimed(self, shard: Shard) -> bool:
        return all(part in self._folders for part in self.parts(shard.start, shard.stop))

    def whole_files(self, start: int, stop: int) -> list[tuple[Path, RowFile]]:
        """Return the files that hold just those rows, or none if other rows share them."""
        parts = self.parts(start, stop)
        if (self._edges[parts.start], self._edges[parts.stop]) != (start, stop):
            return []
        return [(self._folders[part], self._row_file(part)) for part in parts]

    def _row_file(self, part: int) -> RowFile:
        name, rows = self._names[part], self._edges[part + 1] - self._edges[part]
        schema = pa.ipc.open_file(mapped(self._folders[part] / name)).schema
        return RowFile(name, self.entry.files[name], rows, schema)

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for part in self.parts(start, stop):
            first = self._edges[part]
            if part not in self._open:  # many small shards in a row come from one file
                self._open = {part: read_batches(self._folders[part] / self._names[part])}
            for batch in self._open[part]:
                if first < stop and start < first + len(batch):
                    yield batch[max(start - first, 0) : stop - first]
                first += len(batch)
        if stop == self._edges[-1]:
            self._open = {}  # or a build of many sources would run out of mappings


class Located(NamedTuple):
    shard: Shard
    holder: Holder

    @property
    def is_claimed(self) -> bool:
        return self.holder.has_claimed(self.shard)

    def batches(self) -> Iterator[pa.RecordBatch]:
        return self.holder.batches(self.shard.start, self.shard.stop)
