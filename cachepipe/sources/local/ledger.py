"""The digests of many local files, remembered in one entry.

An entry for each file would cost three syncs to write and a record to read. Here a hit compares one
digest of all the files' stamps, and an edit hashes only the file whose stamp changed.
"""

import hashlib
import json
import marshal
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from cachepipe import progress
from cachepipe.keys.address import address_key
from cachepipe.reads.digests import Stamp, outwait_clock_tick, stamp_of
from cachepipe.reads.hooks import declared
from cachepipe.sources import digests, lfs
from cachepipe.sources.file import has_stamp
from cachepipe.sources.local import files
from cachepipe.sources.net import pages
from cachepipe.store import DamagedEntry, Entry, EntryId, Store
from cachepipe.store.staging import CacheWriteError
from cachepipe.threads import checkpoint, map_in_threads

LARGE_BYTES = 2**20
LFS_POINTER, WEB_PAGE = "lfs_pointer", "web_page"

_DIGESTS, _STAMPS = "digests.json", "stamps.json"
_HEAD_BYTES = 4096
# Threads gain nothing on smaller files, for which they would mostly wait for the GIL.
_THREADED_BYTES = 2**16
_TASK_BYTES = 16 * 2**20
_TASKS_AT_ONCE = 8

_Row = tuple[Stamp, str, str | None]  # with its digest, and LFS_POINTER or WEB_PAGE if it is one


class Hashes(NamedTuple):
    digests: list[str]  # empty for a file that could not be hashed
    # By path: why a file could not be hashed, or LFS_POINTER, or WEB_PAGE. It may list other files.
    faults: dict[str, str]


class Ledger:
    """Serves the folder, the globs and the lists of paths whose files lie under `folder`."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self.id = ledger_id(folder)
        self._entry: Entry | None = store.find(self.id)
        self._stored: dict[str, _Row] | None = None
        self._new: dict[str, _Row] = {}

    @property
    def is_empty(self) -> bool:
        return self._entry is None

    def hashes(self, paths: list[str], stamps: list[Stamp], *, may_write: bool) -> Hashes:
        """Return the files' digests. If none has changed, this takes no lock and writes nothing."""
        if all((known := self._recall(paths, stamps)).digests):
            return known
        with ExitStack() as stack:
            if may_write:
                with suppress(CacheWriteError):  # a read-only cache still serves what it holds
                    stack.enter_context(self._store.lock(self.id, self._name))
                    if self._reload():  # another process hashed them meanwhile
                        known = self._recall(paths, stamps)
                    stack.callback(self.save, paths, stamps)  # after Ctrl-C too
            return self._complete(known, paths, stamps, float("inf"))

    def small_hashes(self, paths: list[str], stamps: list[Stamp]) -> Hashes:
        """Return the digests, but hash no large file. Nothing is stored before `save`."""
        return self._complete(self._recall(paths, stamps), paths, stamps, LARGE_BYTES)

    def _recall(self, paths: list[str], stamps: list[Stamp]) -> Hashes:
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

    def _complete(
        self, known: Hashes, paths: list[str], stamps: list[Stamp], below: float
    ) -> Hashes:
        """Hash the files that `known` lacks, if they have fewer than `below` bytes."""
        found, faults = known
        missing = [at for at, digest in enumerate(found) if not digest and stamps[at][0] < below]

        def hash_all(task: list[int]) -> int:
            with declared():
                for at in task:
                    path, stamp = paths[at], stamps[at]
                    found[at], fault = _hash(self._store, path, stamp)
                    faults.pop(path, None)
                    if fault:
                        faults[path] = fault
                    if found[at]:
                        self._new[path] = stamp, found[at], fault
            return sum(stamps[at][0] for at in task)

        small = [at for at in missing if stamps[at][0] < _THREADED_BYTES]
        others = [at for at in missing if stamps[at][0] >= _THREADED_BYTES]
        total = sum(stamps[at][0] for at in missing)
        with (
            progress.meter(f"hash {self._name}", "B", total) as advance,
            closing(map_in_threads(hash_all, _tasks(others, stamps), _TASKS_AT_ONCE)) as sizes,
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
        rows, first = self._load() | new, list(paths)
        wanted = [rows.get(path) for path in first]
        if [row and row[0] for row in wanted] != list(stamps):  # some could not be hashed
            first, wanted = [], []
        # Other lists share this entry. Their files stay until they change or are removed.
        rest = [p for p in rows.keys() - first if p in new or has_stamp(p, rows[p][0])]
        ordered = [row for row in wanted if row] + [rows[path] for path in rest]
        faults = _faults(first + rest, ordered)
        contents = {
            _STAMPS: {"paths": first + rest, "stamps": [row[0] for row in ordered]},
            _DIGESTS: {"digests": [row[1] for row in ordered], "faults": faults},
        }
        with suppress(CacheWriteError), self._store.staging(self.id.key) as staging:
            staging.name = self._name
            staging.meta["stamp"] = _summary(first, list(stamps) if first else [])
            for name, content in contents.items():
                staging.write(name, json.dumps(content, separators=(",", ":")).encode())
            self._store.publish(staging, self.id, replace=True)

    @property
    def _name(self) -> str:
        return f"{os.path.basename(self._folder)}/"

    def _reload(self) -> bool:
        """Read the record again, and return whether it is another."""
        before, self._entry = self._entry, self._store.find(self.id)
        if self._entry != before:
            self._stored = None
        return self._entry != before

    def _load(self) -> dict[str, _Row]:
        if self._stored is None:
            self._stored = {}
            with suppress(DamagedEntry):
                if entry := self._entry:
                    facts: dict[str, Any] = json.loads(entry.read_checked(_STAMPS))
                    facts |= json.loads(entry.read_checked(_DIGESTS))
                    faults = map(facts["faults"].get, facts["paths"])
                    rows = zip(map(tuple, facts["stamps"]), facts["digests"], faults, strict=True)
                    self._stored = dict(zip(facts["paths"], rows, strict=True))
        return self._stored


def ledger_id(folder: str) -> EntryId:
    return EntryId("references", address_key("local files", folder))


def _summary(paths: list[str], stamps: list[Stamp]) -> str:
    # Version 2 of marshal does not depend on which objects are shared. This is in no key.
    return xxhash.xxh3_128_hexdigest(marshal.dumps(("\0".join(paths), stamps), 2))


def _faults(paths: list[str], rows: Sequence[_Row | None]) -> dict[str, str]:
    return {path: row[2] for path, row in zip(paths, rows, strict=True) if row and row[2]}


def _tasks(positions: list[int], stamps: list[Stamp]) -> Iterator[list[int]]:
    start = size = 0
    for stop, at in enumerate(positions, 1):
        size += stamps[at][0] + _HEAD_BYTES
        if size >= _TASK_BYTES or stop == len(positions):
            checkpoint()
            yield positions[start:stop]
            start, size = stop, 0


def _hash(store: Store, path: str, stamp: Stamp) -> tuple[str, str | None]:
    """Return a file's digest, or an empty one, and what is wrong with the file."""
    outwait_clock_tick(stamp)
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            head = os.read(descriptor, min(stamp[0] + 1, LARGE_BYTES))
            if len(head) == stamp[0]:
                digest = f"sha256:{hashlib.sha256(head).hexdigest()}"
            elif known := files.known_digest(store, Path(path), digests.DEFAULT_ALGORITHM):
                digest = known[0]
            else:
                digest = digests.of_file(Path(path), digests.DEFAULT_ALGORITHM)
            # By path for a large file, which was opened twice.
            now = stamp_of(descriptor if len(head) == stamp[0] else path)
        finally:
            os.close(descriptor)
    except OSError as error:
        return "", str(error.strerror)
    if now != stamp:
        return "", "it changed while it was being read"
    if lfs.is_pointer(head):
        return digest, LFS_POINTER
    return digest, WEB_PAGE if pages.is_stray_page(path, head[:_HEAD_BYTES]) else None
