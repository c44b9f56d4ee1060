"""What functions read during a build, a shard or a task."""

import os
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from cachepipe.reads.digests import ABSENT, absolute_paths, digest_of, known, stamps_of
from cachepipe.reads.ledger import Ledger

MOST_FILES = 1000
MOST_BUILDS = 16  # how many builds of one plain key are listed, in a cache and in a remote


@dataclass
class Reads:
    # Each path as the program spelled it, with its digest. A folder's listing ends in a slash.
    files: dict[str, str] = field(default_factory=dict)
    home: str = ""  # the folder of the program, against which it may have made absolute paths
    places: str | None = None  # a digest of where the local sources were, if a function asked
    has_cache_paths: bool = False  # whether a function asked for the path of a file in the cache
    is_incomplete: bool = False  # whether there were more than MOST_FILES
    # These matter only until the build ends. Their paths are absolute.
    written: set[str] = field(default_factory=set)
    older_than_build: set[str] = field(default_factory=set)
    library_sites: set[tuple[str, int | None]] = field(default_factory=set)  # see `memory.SoFar`

    def add(self, path: str, digest: str) -> None:
        """A file that was read with two contents gets a digest that no file has."""
        before = self.files.get(path)
        if before is None and len(self.files) >= MOST_FILES:
            self.is_incomplete = True
        elif before is None or before == digest:
            self.files[path] = digest
        else:
            self.files[path] = "+".join(sorted({*before.split("+"), *digest.split("+")})[:2])

    def update(self, other: "Reads") -> None:
        for path, digest in other.files.items():
            self.add(path, digest)
        self.places = other.places if self.places is None else self.places
        self.has_cache_paths |= other.has_cache_paths
        self.is_incomplete |= other.is_incomplete
        self.written |= other.written
        self.older_than_build |= other.older_than_build
        self.library_sites |= other.library_sites

    def without(self, paths: set[str]) -> "Reads":
        """Leave out these absolute paths and what the build wrote.

        The listing of a folder that it wrote in is taken as it is now, as a hit will find it.
        """
        skipped, folders = paths | self.written, set(map(os.path.dirname, self.written))
        files = {
            path: (digest_of(path) or digest) if absolute in folders else digest
            for path, digest in self.files.items()
            if (absolute := os.path.abspath(path)) not in skipped
        }
        return replace(self, files=files)

    def seen_from(self, home: str) -> "Reads":
        """Return what an earlier build read, for a program that may have been moved or copied.

        A copy of a program that opens a file beside its own source opens the copy's file. The
        program may also have spelled the old path in full, so both are kept.
        """
        moved = Reads(dict(self.files), home, self.places, self.has_cache_paths, self.is_incomplete)
        for path, digest in self.files.items() if home != self.home else ():
            if os.path.isabs(path):
                there = os.path.normpath(os.path.join(home, os.path.relpath(path, self.home)))
                moved.files.setdefault(there + "/" * path.endswith("/"), digest)
        moved.older_than_build = set(map(os.path.abspath, moved.files))
        return moved

    def changed(self, now: dict[str, str | None] | None = None) -> list[str]:
        """Return the files that have other content now. One that is absent here has not changed.

        `now` has their present digests, if a `ReadsLedger` gave them.
        """
        now = now or {path: digest_of(path) for path in self.files}
        if now == self.files:
            return []
        return [p for p, digest in self.files.items() if now[p] not in (digest, ABSENT, None)]

    def as_json(self) -> dict[str, Any]:
        """Leave out what is not set, so that no reads at all are an empty object."""
        facts = {
            "files": self.files,
            "home": self.home if self.files else "",
            "places": self.places,
            "has_cache_paths": self.has_cache_paths,
            "is_incomplete": self.is_incomplete,
        }
        return {name: value for name, value in facts.items() if value}


class ReadsLedger(Ledger):
    """Spares a hit from hashing the files that its functions read."""

    def current(self, reads: Reads, *, may_write: bool) -> dict[str, str | None]:
        """Return what `digest_of` would for each of the files, at little more than a `stat`."""
        paths = absolute_paths(list(reads.files))
        stamps: list[Any] = stamps_of(paths)
        present = paths
        if not all(stamps):
            present, stamps = list(compress(paths, stamps)), list(filter(None, stamps))
        found = self.hashes(present, stamps, may_write=may_write).digests
        rows = zip(present, zip(stamps, found, strict=True), strict=True)
        known.update(compress(rows, found))  # so that a rebuild hashes only what has changed
        if present is paths and all(found):
            return dict(zip(reads.files, found, strict=True))
        by_path = dict(zip(present, found, strict=True))
        given = zip(reads.files, paths, strict=True)
        return {name: by_path.get(path) or digest_of(name) for name, path in given}

    def _digest(self, path: str, size: int) -> tuple[str, None]:
        digest = digest_of(path)
        return "" if digest is None or digest == ABSENT else digest, None
