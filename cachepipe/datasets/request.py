"""A request for one split of a built-in dataset. It tells the recipe where the files come from."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

from cachepipe.datasets.facts import Facts, File
from cachepipe.datasets.sample_digests import SAMPLE_DIGESTS
from cachepipe.errors import did_you_mean
from cachepipe.keys import versioned
from cachepipe.pipe import Dataset, Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.sources import Source, Wanted, known
from cachepipe.sources.local import files as local_files
from cachepipe.sources.location import as_final
from cachepipe.store import Store

AnyPath = str | os.PathLike[str]
Sources = Mapping[str, AnyPath | Source]

_SAMPLES = os.path.join(os.path.dirname(__file__), "samples")


class Request:
    """A recipe draws its files from this, and corrects the facts that its arguments change."""

    def __init__(
        self, facts: Facts, split: str, root: AnyPath | None, sources: Sources, sample: bool
    ) -> None:
        self.split = split
        self.files = facts.files
        self.rows = facts.rows[split]
        self.variant: tuple[str, ...] = ()  # arguments that differ from the defaults
        self._facts, self._root, self._sources, self._sample = facts, root, sources, sample
        self._is_catalog_data = not sample
        self._needed = "any rows"

    @property
    def own_file(self) -> File:
        """The dataset's one archive, or this split's file where each split has its own."""
        return self.files[self._facts.splits.index(self.split) if len(self.files) > 1 else 0]

    def source(self, file: File) -> Source:
        if self._sample:
            return _sample(self._facts.name, file)
        names = [name for name in _names([file]) if name in self._sources]
        if not names:
            return _pinned(file) if file.digest else self._unpinned(file)
        given = self._sources[names[0]]
        location = given if isinstance(given, Source) else Source(os.fspath(given))
        if location.digest in (None, *(each.digest for each in file.packings)):
            return _moved(file, location)
        self._is_catalog_data = False
        return dataclasses.replace(location, name=file.name)

    def _unpinned(self, file: File) -> Source:
        """Prefer a copy that torchtext finished, unless cachepipe has downloaded the file."""
        online, store, name = _pinned(file), Store(self._root), self._facts.name
        for spot in local_files.left_by_hand(store.root, name, file.name):
            # torchdata wrote in place, and kept a promise beside a file until it was whole.
            if os.path.isfile(spot) and not os.path.exists(f"{spot}.promise"):
                is_known = known.digest_of(store, Wanted(online, name, None))
                return online if is_known else Source(spot)
        return online

    def download(self, *files: File) -> Pipe:
        """Download `files`, by default the split's own."""
        sources = [self.source(file) for file in files or [self.own_file]]
        return Pipe(sources, root=self._root, name=self._facts.name).download()

    def member(
        self,
        archives: Pipe,
        name: str,
        among: Iterable[str],
        layout: Literal["packed", "stream"] = "packed",
    ) -> Pipe:
        """Pick the member whose path ends in `name`, from one extraction of all `among`."""
        self._needed = f"a member {name} with rows in it"
        extracted = archives.extract(partial(_path_among, frozenset(among)), layout=layout)
        return extracted.filter(partial(_is_named, name))

    def cache(self, rows: Pipe) -> Dataset:
        names = _names(self.files)
        for name in self._sources:
            if name not in names:
                raise ValueError(
                    f"sources names {name!r}, which is no file of {self._facts.name}. "
                    f"{did_you_mean(str(name), names)}"
                )
        folder = self._facts.name + ("-sample" if self._sample else "")
        name = f"{folder}/{'-'.join((self.split, *self.variant))}"
        dataset = rows.cache(name, columns=self._facts.columns_of(self.split))
        if cached := cached_of(dataset):
            cached.expect(
                rows=self.rows if self._is_catalog_data else None,
                if_empty=f"{name} has no rows: its files do not hold {self._needed}. "
                f"Files given in sources= must be laid out as {self._facts.name}'s own are.",
            )
        return dataset


def _names(files: Iterable[File]) -> list[str]:
    return [each.name for file in files for each in file.packings]


def _pinned(file: File) -> Source:
    repacks = [_pinned(file.repack)] if file.repack else []
    source = Source(file.url, digest=file.digest, name=file.name, mirrors=(*file.mirrors, *repacks))
    return as_final(source)


def _moved(file: File, location: Source) -> Source:
    """Look for the pinned bytes at `location` alone. Either packing will do, under one key."""
    repacks = [_moved(file.repack, location)] if file.repack else []
    mirrors = (*location.mirrors, *repacks)
    return dataclasses.replace(location, digest=file.digest, name=file.name, mirrors=mirrors)


def _sample(dataset: str, file: File) -> Source:
    digests = SAMPLE_DIGESTS[dataset]
    # CC100 has a file for each language, and one sample for them all.
    name = file.name if file.name in digests else next(iter(digests))
    return Source(os.path.join(_SAMPLES, dataset, name), digest=digests[name], name=name)


@versioned("datasets.path_among", 1)
def _path_among(endings: frozenset[str], path: str) -> str | None:
    while path and path not in endings:
        path = path.partition("/")[2]
    return path or None


@versioned("datasets.is_named", 1)
def _is_named(name: str, member: Any) -> bool:
    return bool(member.name == name)
