"""The digests of local files, remembered in the cache for as long as their stamps stay the same.

Many files share one entry, since an entry for each would cost three syncs to write and a record to
read. A hit compares one digest of all the stamps, and an edit hashes only the file that changed.
"""

import abc
import json
import marshal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

import xxhash

from cachepipe import threads
from cachepipe.reads.digests import Stamp, has_stamp, outwait_clock_tick, stamp_of
from cachepipe.reads.hooks import declared
from cachepipe.store import DamagedEntry, Entry, EntryId, Staging, Store
from cachepipe.store.staging import CacheWriteError

_DIGESTS, _STAMPS = "digests.json", "stamps.json"
_COST_OF_OPENING = 4096  # counted as so many bytes
# Threads gain nothing on smaller files, for which they would mostly wait for the GIL.
_THREADED_BYTES = 2**16
_TASK_BYTES = 16 * 2**20
_TASKS_AT_ONCE = 8

Row = tuple[Stamp, str, str | None]  # with the file's digest, and its fault if it has one


class Hashes(NamedTuple):
    digests: list[str]  # empty for a file that was not hashed
    faults: dict[str, str]  # by path: what is wrong with a file. It may list other files.


class Ledger(abc.ABC):
    """A subclass says which entry it is, and how a file is hashed."""

    def __init__(self, store: Store, entry_id: EntryId, name: str) -> None:
        self.id, self._store, self._name = entry_id, store, name
        self._entry: Entry | None = store.find(entry_id)
        self._stored: dict[str, Row] | None = None
        self._new: dict[str, Row] = {}

    @abc.abstractmethod
    def _digest(self, path: str, size: int) -> tuple[str, str | None]:
        """Read a file. Return its digest, and what is wrong with its content if anything is."""

    def hashes(self, paths: list[str], stamps: list[Stamp], *, may_write: bool) -> Hashes:
        """Return the files' digests. If none has changed, this takes no lock and writes nothing."""
        if all((known := self.recall(paths, stamps)).digests):
            return known
        with ExitStack() as stack:
            if may_write:
                with suppress(CacheWriteError):  # a read-only cache still serves what it holds
                    stack.enter_context(self._store.lock(self.id, self._name))
                    if self._reload():  # another process hashed them meanwhile
                        known = self.recall(paths, stamps)
                    stack.callback(self.save, paths, stamps)  # after Ctrl-C too
            return self._complete(known, paths, stamps, float("inf"))

    def hashes_below(self, size: int, paths: list[str], stamps: list[Stamp]) -> Hashes:
        """Return the digests, but hash only files below `size`. `save` stores them."""
        return self._complete(self.recall(paths, stamps), paths, stamps, size)

    def recall(self, paths: list[str], stamps: list[Stamp]) -> Hashes:
        """Return the digests of the files that are as they were when they were hashed."""
        if self._entry and self._entry.meta["stamp"] == _summary(paths, stamps):
            with suppress(DamagedEntry):
                facts = json.loads(self._entry.read_checked(_DIGESTS))
                return Hashes(facts["digests"][: len(paths)], facts["faults"])
        rows = list(map(self._load().get, paths))
        found = [
            row[1] if row and row[0] == stamp else ""
            for row, stamp in zip(rows, stamps, strict=True)
        ]
        return Hashes(found, _faults(paths, rows))

    def remembered(self) -> dict[str, str]:
        """Return the digest that each file had when it was last hashed."""
        return {path: row[1] for path, row in self._load().items()}

    def hash(self, path: str, stamp: Stamp) -> tuple[str, str | None]:
        """Return a file's digest, or an empty one, and what is wrong with it. `save` stores it."""
        outwait_clock_tick(stamp)
        try:
            digest, fault = self._digest(path, stamp[0])
            if stamp_of(path) != stamp:
                return "", "it changed while it was being read"
        except OSError as error:
            return "", str(error.strerror)
        if digest:
            self._new[path] = stamp, digest, fault
        return digest, fault

    def _complete(
        self, known: Hashes, paths: list[str], stamps: list[Stamp], below: float
    ) -> Hashes:
        """Hash the files that `known` lacks, if they have fewer than `below` bytes."""
        from cachepipe import progress

        found, faults = known
        missing = [at for at, digest in enumerate(found) if not digest and stamps[at][0] < below]

        def hash_all(task: list[int]) -> int:
            with declared():
                for at in task:
                    found[at], fault = self.hash(paths[at], stamps[at])
                    faults.pop(paths[at], None)
                    if fault:
                        faults[paths[at]] = fault
            return sum(stamps[at][0] for at in task)

        small = [at for at in missing if stamps[at][0] < _THREADED_BYTES]
        others = [at for at in missing if stamps[at][0] >= _THREADED_BYTES]
        total = sum(stamps[at][0] for at in missing)
        with (
            progress.meter(f"hash {self._name}", "B", total) as advance,
            closing(
                threads.map_in_threads(hash_all, _tasks(others, stamps), _TASKS_AT_ONCE)
            ) as sizes,
        ):
            for task in _tasks(small, stamps):
                advance(hash_all(task))
            for size in sizes:
                advance(size)
        return known

    def save(self, paths: Sequence[str] = (), stamps: Sequence[Stamp] = ()) -> None:
        """Store what was hashed. A later look is quickest for these `paths`."""
        if not (new := dict(self._new)):
            return
        self._reload()
        if new.items() <= self._load().items():
            return
        rows, first = self._load() | new, list(paths)
        wanted = [rows.get(path) for path in first]
        if [row and row[0] for row in wanted] != list(stamps):  # some could not be hashed
            first, wanted = [], []
        # Other lists share this entry. Their files stay until they change or are removed.
        rest = [p for p in rows.keys() - first if p in new or has_stamp(p, rows[p][0])]
        ordered = [row for row in wanted if row] + [rows[path] for path in rest]
        with suppress(CacheWriteError), self._store.staging(self.id.key) as staging:
            staging.name = self._name
            staging.meta["stamp"] = _summary(first, list(stamps) if first else [])
            self._write_rows(staging, first + rest, ordered)
            self._store.publish(staging, self.id, replace=True)

    def _reload(self) -> bool:
        """Read the record again, and return whether it is another."""
        before, self._entry = self._entry, self._store.find(self.id)
        if self._entry != before:
            self._stored = None
        return self._entry != before

    def _load(self) -> dict[str, Row]:
        if self._stored is None:
            self._stored = {}
            with suppress(DamagedEntry):
                self._stored = self._read_rows(self._entry) if self._entry else {}
        return self._stored

    def _read_rows(self, entry: Entry) -> dict[str, Row]:
        facts: dict[str, Any] = json.loads(entry.read_checked(_STAMPS))
        facts |= json.loads(entry.read_checked(_DIGESTS))
        faults = map(facts["faults"].get, facts["paths"])
        rows = zip(map(tuple, facts["stamps"]), facts["digests"], faults, strict=True)
        return dict(zip(facts["paths"], rows, strict=True))

    def _write_rows(self, staging: Staging, paths: list[str], rows: list[Row]) -> None:
        contents = {
            _STAMPS: {"paths": paths, "stamps": [row[0] for row in rows]},
            _DIGESTS: {"digests": [row[1] for row in rows], "faults": _faults(paths, rows)},
        }
        for name, content in contents.items():
            staging.write(name, json.dumps(content, separators=(",", ":")).encode())


def _summary(paths: list[str], stamps: list[Stamp]) -> str:
    # Version 2 of marshal does not depend on which objects are shared. This is in no key.
    return xxhash.xxh3_128_hexdigest(marshal.dumps(("\0".join(paths), stamps), 2))


def _faults(paths: list[str], rows: Sequence[Row | None]) -> dict[str, str]:
    return {path: row[2] for path, row in zip(paths, rows, strict=True) if row and row[2]}


def _tasks(positions: list[int], stamps: list[Stamp]) -> Iterator[list[int]]:
    start = size = 0
    for stop, at in enumerate(positions, 1):
        size += stamps[at][0] + _COST_OF_OPENING
        if size >= _TASK_BYTES or stop == len(positions):
            threads.checkpoint()
            yield positions[start:stop]
            start, size = stop, 0
