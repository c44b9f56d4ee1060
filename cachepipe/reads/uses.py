"""Which item's call read which file, so that an edited file costs only the items that it touches.

Only the items whose results are recorded have numbers, and only those are followed.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from cachepipe.reads.digests import digest_of
from cachepipe.reads.stack import Site

FILE = "file"  # a watched file, with its digest
SOURCE = "source"  # the same for a file of a local source, which the dataset's key covers
LOCAL_PATH, CACHE_PATH = "local path", "cache path"  # a function asked for the `.path` of an item


class Use(NamedTuple):
    kind: str
    path: str = ""
    digest: str = ""  # or its start

    def whole_digest(self, *, waits: bool = True) -> str | None:
        """Return the file's digest, or None if it has changed."""
        now = digest_of(self.path, waits=waits)
        return now if now and now.startswith(self.digest) else None


@dataclass
class Uses:
    by_item: dict[int, set[Use]] = field(default_factory=dict)
    sites: dict[int, set[Site]] = field(default_factory=dict)  # the lines that read for an item
    shared: dict[int, frozenset[Use]] = field(default_factory=dict)  # what may have been in memory

    def add(self, unit: int, use: Use, site: Site | None = None) -> None:
        self.by_item.setdefault(unit, set()).add(use)
        if site:
            self.sites.setdefault(unit, set()).add(site)

    def share(self, unit: int, uses: frozenset[Use]) -> None:
        if uses and not uses <= (before := self.shared.get(unit, frozenset())):
            self.shared[unit] = uses if before <= uses else before | uses

    def update(self, other: "Uses") -> None:
        for unit, uses in other.by_item.items():
            self.by_item.setdefault(unit, set()).update(uses)
        for unit, sites in other.sites.items():
            self.sites.setdefault(unit, set()).update(sites)
        for unit, shared in other.shared.items():
            self.share(unit, shared)

    def of(self, unit: int) -> tuple[set[Use] | None, frozenset[Use] | None]:
        return self.by_item.get(unit), self.shared.get(unit)

    def pop(self, unit: int) -> tuple[set[Use] | None, frozenset[Use] | None]:
        self.sites.pop(unit, None)
        return self.by_item.pop(unit, None), self.shared.pop(unit, None)
