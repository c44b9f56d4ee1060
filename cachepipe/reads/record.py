"""What functions read during a build, a shard or a task."""

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from cachepipe.reads.digests import (
    ABSENT,
    PRESENCE,
    absolute_paths,
    digest_of,
    ending_of,
    known,
    stamps_of,
)
from cachepipe.reads.ledger import Ledger
from cachepipe.reads.sealing import sealed, unsealed
from cachepipe.reads.uses import Uses

MOST_BUILDS = 16  # how many builds of one plain key are listed, in a cache and in a remote
_MOST_LISTED = 1024


def packed(files: dict[str, str]) -> dict[str, str] | list[str]:
    """Join many paths into one text and their digests into another, as every hit parses them."""
    return files if len(files) <= _MOST_LISTED else ["\0".join(files), " ".join(files.values())]


def unpacked(files: dict[str, str] | list[str]) -> dict[str, str]:
    if isinstance(files, dict):
        return files
    paths, digests = files
    return dict(zip(paths.split("\0"), digests.split(" "), strict=True))


@dataclass
class Reads:
    # Each path as the program spelled it, with its digest. See `digests.PRESENCE` for endings.
    files: dict[str, str] = field(default_factory=dict)
    home: str = ""  # the folder of the program, against which it may have made absolute paths
    places: str | None = None  # a digest of where the local sources were, if a function asked
    has_cache_paths: bool = False  # whether a function asked for the path of a file in the cache
    # These matter only until the build ends. Their paths are absolute.
    written: set[str] = field(default_factory=set)
    older_than_build: set[str] = field(default_factory=set)
    missed: set[str] = field(default_factory=set)  # looked for in vain
    remembered: set[str] = field(default_factory=set)  # modules, and what earlier builds loaded
    sites: set[tuple[str, int | None]] = field(default_factory=set)  # see `memory.SoFar`
    uses: Uses = field(default_factory=Uses, compare=False)

    def add(self, path: str, digest: str) -> None:
        """A file that was read with two contents gets a digest that no file has."""
        before = self.files.get(path)
        if before is None or before == digest:
            self.files[path] = digest
        else:
            self.files[path] = "+".join(sorted({*before.split("+"), *digest.split("+")})[:2])

    def update(self, other: "Reads") -> None:
        for path, digest in other.files.items():
            self.add(path, digest)
        self.places = other.places if self.places is None else self.places
        self.has_cache_paths |= other.has_cache_paths
        self.written |= other.written
        self.older_than_build |= other.older_than_build
        self.missed |= other.missed
        self.remembered |= other.remembered
        self.sites |= other.sites
        self.uses.update(other.uses)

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
        moved = Reads(self.files.copy(), home, self.places, self.has_cache_paths)
        for path, digest in self.files.items() if home != self.home else ():
            if os.path.isabs(path):
                there = os.path.normpath(os.path.join(home, os.path.relpath(path, self.home)))
                moved.files.setdefault(there + ending_of(path), digest)
        return moved

    def as_inputs(self) -> "Reads":
        """Return an earlier entry's files as inputs of this build, which must not change in it."""
        return replace(self, older_than_build=set(map(os.path.abspath, self.files)))

    def changed(self, now: Mapping[str, str | None] | None = None) -> list[str]:
        """Return the files that have other content now.

        One that is absent here has not changed. If the code would notice, its presence is watched.
        `now` has their present digests, if a `ReadsLedger` gave them.
        """
        now = now or {path: digest_of(path) for path in self.files}
        if now is self.files or now == self.files:
            return []
        return [p for p, digest in self.files.items() if now[p] not in (digest, ABSENT, None)]

    def as_json(self) -> dict[str, Any]:
        """Leave out what is not set, so that no reads at all are an empty object."""
        facts = {
            "files": self.files,
            "home": self.home if self.files else "",
            "places": self.places,
            "has_cache_paths": self.has_cache_paths,
        }
        return {name: value for name, value in facts.items() if value}

    def as_sealed_json(self, secret: str) -> dict[str, Any]:
        facts = self.as_json()
        if private := {name: facts.pop(name) for name in ("files", "home") if name in facts}:
            text = json.dumps(private).encode()
            facts["sealed"] = base64.b64encode(sealed(secret, text)).decode()
        return facts

    @classmethod
    def of_sealed_json(cls, facts: Mapping[str, Any], secret: str) -> "Reads":
        public = dict(facts)
        private = unsealed(secret, base64.b64decode(public.pop("sealed", "")))
        return cls(**public, **json.loads(private or "{}"))


class ReadsLedger(Ledger):
    """Spares a hit from hashing the files that its functions read."""

    def current(self, reads: Reads, *, may_write: bool) -> Mapping[str, str | None]:
        """Return what `digest_of` would for each of the files, at little more than a `stat`."""
        names, tests = list(reads.files), []
        if f"{PRESENCE}\0" in "\0".join([*names, ""]):
            tests = [name for name in names if name[-2:] == PRESENCE]
            names = [name for name in names if name[-2:] != PRESENCE]
        paths = absolute_paths(names)
        stamps: list[Any] = stamps_of(names)  # a relative path is quicker to look up
        present = names
        if not all(stamps):
            present, paths = list(compress(names, stamps)), list(compress(paths, stamps))
            stamps = list(filter(None, stamps))
        found = self.hashes(paths, stamps, may_write=may_write).digests
        if present is names and not tests and found == list(reads.files.values()):
            return reads.files
        now: dict[str, str | None] = dict(zip(present, found, strict=True))
        presences = {name: "file" if name[:-2] in now else digest_of(name) for name in tests}
        if present is not names or not all(found):
            now = {name: now.get(name) or digest_of(name) for name in names}
        if (now := now | presences) != reads.files:  # so that the rebuild hashes only what changed
            rows = zip(paths, zip(stamps, found, strict=True), strict=True)
            known.update(compress(rows, found))
        return now

    def _digest(self, path: str, size: int) -> tuple[str, None]:
        digest = digest_of(path)
        return "" if digest is None or digest == ABSENT else digest, None
