"""The members of an extraction that is still being written, a portion at a time.

The portions are the start of what the finished extraction lists, in its order. They stop at
anything unusual, such as a repeated name, and readers then take the rest from the finished entry.

A portion leaves the page cache once nothing refers to it. Its pages then serve for the rows, which
costs a tenth of what touching new ones does in a virtual machine.
"""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.buffers import numbers_in
from cachepipe.arrow.files import removed
from cachepipe.arrow.types import Array, arrow_numbers
from cachepipe.extraction.manifests import hash_names
from cachepipe.extraction.members import LARGEST_OPENED_IN_MEMORY, PACK, Extraction, Members
from cachepipe.store import EntryId, Staging, Store
from cachepipe.store.staging import writing_to
from cachepipe.store.temporary import UNKEPT, Lease

MOST_WAITING = 128  # portions, each of which holds its members' names
_FOLIO_BYTES = 2**21  # the kernel drops whole folios only, and they may be this large

# So that a portion which comes back from a worker is the one whose pages are still wanted.
_portions: "weakref.WeakValueDictionary[tuple[str, int], Portion]" = weakref.WeakValueDictionary()
_packs: "weakref.WeakValueDictionary[str, _Pack]" = weakref.WeakValueDictionary()


class _Pack:
    """A growing pack. It is read and not mapped, as mapped pages cannot be dropped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise removed(path.parent, error) from error
        weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, span: slice) -> memoryview:
        try:
            data = os.pread(self._descriptor, span.stop - span.start, span.start)
            if len(data) != span.stop - span.start:
                raise OSError("it was cut short")
        except OSError as error:
            raise removed(self._path.parent, error) from error
        return memoryview(data)

    def forget(self, start: int, stop: int) -> None:
        if sys.platform == "linux" and start < stop:
            start -= start % _FOLIO_BYTES
            with suppress(OSError):
                os.posix_fadvise(self._descriptor, start, stop - start, os.POSIX_FADV_DONTNEED)


class Portion(Extraction):
    """Consecutive members, the first of which is at position `first` in the finished extraction."""

    is_packed, is_complete = True, False
    store: Store | None = None  # is known only to the process that inflates

    def __init__(self, folder: Path, entry_id: EntryId, first: int, batch: pa.RecordBatch) -> None:
        self.folder, self.id, self.first = folder, entry_id, first
        self.index, self.starts = [batch], np.array([0, len(batch)])

    def __reduce__(self) -> tuple[Any, ...]:
        return _portion, (self.folder, self.id, self.first, self.index[0])

    @functools.cached_property
    def pack(self) -> _Pack:  # type: ignore[override]
        path = self.folder / PACK
        return _packs.get(str(path)) or _packs.setdefault(str(path), _Pack(path))

    def contents(self, starts: Array, sizes: Array) -> list[memoryview]:
        first, stop = int(starts.min()), int((starts + sizes).max())
        if stop - first > 2 * sizes.sum():
            return super().contents(starts, sizes)
        starts = starts - first
        spans = map(slice, starts.tolist(), (starts + sizes).tolist())
        return list(map(self.pack[first:stop].__getitem__, spans))

    @functools.cached_property
    def hashes(self) -> Array:
        """Those of all its names, which the manifest of each split looks up."""
        return hash_names(self.members().names())

    def only(self, positions: Array) -> Members:
        """A few members are copied, or a small split would keep every portion in memory.

        They get a pack of their own, which a worker reads far sooner than it does a pickle.
        """
        if self.store is None or not 0 < 4 * len(positions) <= self.starts[-1]:
            return super().only(positions)
        batch = self.index[0].take(arrow_numbers(positions))
        starts, sizes = (numbers_in(batch[name], np.int64) for name in ("offset", "size"))
        data = b"".join(self.contents(starts, sizes))
        lease = Lease.on_new_folder(self.store, UNKEPT)
        with lease.ended_on_error(), writing_to(self.store.root):
            (lease.folder / PACK).write_bytes(data)
        batch = batch.set_column(1, "offset", arrow_numbers(sizes.cumsum() - sizes))
        return Portion(lease.path(lease.folder), self.id, 0, batch).members()


def _portion(folder: Path, entry_id: EntryId, first: int, batch: pa.RecordBatch) -> Portion:
    return _portions.get((str(folder), first)) or Portion(folder, entry_id, first, batch)


class Announcer:
    """Makes a portion of each batch of the index that is written into `staging`.

    Batches wait until `start` is called, which may be from another thread.
    """

    def __init__(self, staging: Staging) -> None:
        self._staging, self._count, self._has_stopped = staging, 0, False
        self._waiting: list[tuple[pa.RecordBatch, Array]] = []
        self._to: tuple[EntryId, Callable[[Portion], bool]] | None = None
        self._seen: list[Array] = []  # the paths' hashes, in sorted runs of falling length

    def start(self, entry_id: EntryId, tell: Callable[[Portion], bool]) -> None:
        """`tell` returns whether anyone took the portion."""
        self._to = entry_id, tell

    def __call__(self, batch: pa.RecordBatch, hashes: Array) -> None:
        """The batch's members must be in the pack by now."""
        if self._has_stopped:
            return
        self._waiting.append((batch.select(["name", "offset", "size"]), hashes))
        if to := self._to:
            self._has_stopped = not all(self._announce(*each, *to) for each in self._waiting)
            self._waiting.clear()
        elif len(self._waiting) > MOST_WAITING:
            self._has_stopped, self._waiting = True, []

    def _announce(
        self,
        batch: pa.RecordBatch,
        hashes: Array,
        entry_id: EntryId,
        tell: Callable[[Portion], bool],
    ) -> bool:
        starts, sizes = (numbers_in(batch[name], np.int64) for name in ("offset", "size"))
        # A large member is opened in the finished pack, and a large tar is linked to that.
        if sizes.max() > LARGEST_OPENED_IN_MEMORY or self._may_repeat(hashes) or not self._folder:
            return False
        portion = Portion(self._folder, entry_id, self._count, batch)
        portion.store = Store(self._staging.root)
        _portions[str(self._folder), self._count] = portion
        self._count += len(batch)
        if is_wanted := tell(portion):
            weakref.finalize(portion, portion.pack.forget, starts[0], starts[-1] + sizes[-1])
        return is_wanted

    @functools.cached_property
    def _folder(self) -> Path | None:
        """It has a link to the pack, whose own name goes when the entry is published."""
        lease = Lease.on_new_folder(Store(self._staging.root), UNKEPT)
        try:
            os.link(self._staging.folder / PACK, lease.folder / PACK)
        except OSError:
            return None
        return lease.path(lease.folder)

    def _may_repeat(self, hashes: Array) -> bool:
        run = np.sort(hashes)
        if (run[1:] == run[:-1]).any():
            return True
        for seen in self._seen:
            if (seen.take(seen.searchsorted(run), mode="clip") == run).any():
                return True
        while self._seen and len(self._seen[-1]) <= len(run):
            run = np.sort(np.concatenate([self._seen.pop(), run]), kind="stable")
        self._seen.append(run)
        return False
