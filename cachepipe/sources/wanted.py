"""A source as a pipe wants it, with the digest that it resolved to: singly, and in columns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cachepipe.errors import FatalError
from cachepipe.frozen import frozen
from cachepipe.keys.address import address_key
from cachepipe.keys.values import TextPairs
from cachepipe.reads.digests import Stamp, has_stamp
from cachepipe.sources import digests, file, urls
from cachepipe.sources.local import files
from cachepipe.sources.location import address_of, path_as_given
from cachepipe.sources.source import Source, local_source
from cachepipe.store import EntryId


class Wanted(NamedTuple):
    source: Source
    folder: str | None  # its dataset's folder in a mirror
    digest: str | None  # identifies it in keys: its pin, or what it resolved to
    stamp: Stamp | None = None  # of a local file, if a ledger has its digest
    # Many small local files that share a shard. `source` is then the first of them.
    bundle: ManySources | None = None

    @property
    def download(self) -> EntryId:
        """The entry of a resolved source, unless it came from a mirror with another digest."""
        return download_id(str(self.digest), self.source.name)

    def local_paths(self) -> list[str]:
        """Return where its local files are, as the program spelled it."""
        if self.bundle:
            return self.bundle.local_paths()
        return [path_as_given(self.source)] if urls.is_local(self.source.url) else []

    def as_hashed(self) -> file.File | None:
        """Return the file that a ledger has the digest of, unless it has changed since."""
        source, stamp = self.source, self.stamp
        if stamp and has_stamp(source.url, stamp):
            return file.HashedFile.at(source.url, source.name, str(self.digest), stamp)
        return None

    @property
    def reference(self) -> EntryId | None:
        """The record through which it resolves, if it has no pin."""
        if self.source.digest:
            return None
        if urls.is_local(self.source.url):
            return files.reference_to(Path(self.source.url), digests.DEFAULT_ALGORITHM)
        return reference_to(address_of(self.source))


class SourceChanged(FatalError):
    """An unpinned source no longer has the content from which a key was made."""

    def __init__(self, wanted: Wanted, digest: str) -> None:
        super().__init__(wanted, digest)
        self.wanted, self.digest = wanted, digest

    def __str__(self) -> str:
        return (
            f"{self.wanted.source.name} had the digest {self.wanted.digest} and now has "
            f"{self.digest}. Run again once it has stopped changing."
        )


@frozen
class ManySources(Sequence[Wanted]):
    """A source that the ledger vouches for has a stamp. Any other is in `others` as a whole."""

    paths: list[str]
    names: list[str]
    bases: list[str | None]  # the working folder, where the program gave a relative path
    digests: list[str]
    stamps: list[Stamp | None]
    others: list[Wanted | None]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        picked = [column[index] for column in vars(self).values()]
        return ManySources(*picked) if isinstance(index, slice) else _wanted(*picked)

    def __iter__(self) -> Iterator[Wanted]:
        return map(_wanted, *vars(self).values())

    def identities(self, identity_of: Callable[[Wanted], tuple[Any, str]]) -> TextPairs:
        """Return what a key spells as `list(map(identity_of, self))`."""
        pairs = TextPairs(list(self.digests), list(self.names))
        for at, other in enumerate(self.others) if any(self.others) else ():
            if other:
                pairs.firsts[at], pairs.seconds[at] = identity_of(other)
        return pairs

    def local_paths(self) -> list[str]:
        """Return each local source's path as given, with one `relpath` for each folder."""
        prefixes: dict[tuple[str, str], str] = {}
        local_paths = []
        for path, base, other in zip(self.paths, self.bases, self.others, strict=True):
            if other:
                local_paths += other.local_paths()
            elif base is None:
                local_paths.append(path)
            else:
                folder, _, name = path.rpartition("/")
                if (folder, base) not in prefixes:
                    relative = os.path.relpath(folder or "/", base)
                    prefixes[folder, base] = "" if relative == "." else f"{relative}/"
                local_paths.append(prefixes[folder, base] + name)
        return local_paths


def _wanted(
    path: str, name: str, base: str | None, digest: str, stamp: Stamp | None, other: Wanted | None
) -> Wanted:
    return other or Wanted(local_source(path, name, base), None, digest or None, stamp)


def reference_to(address: str) -> EntryId:
    return EntryId("references", address_key("download", address))


def download_id(digest: str, name: str) -> EntryId:
    return EntryId("downloads", address_key("download", digest, name.rpartition("/")[2]))
