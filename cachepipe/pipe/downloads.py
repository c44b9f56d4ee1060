"""The origin of a plan that starts with files: each source, fetched and perhaps extracted."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cachepipe.pipe.blocks import END_OF_SOURCE, Block, all_items
from cachepipe.pipe.extract import Extract
from cachepipe.pipe.origins import given_items
from cachepipe.pipe.plan import Origin, Plan
from cachepipe.pipe.resolve import DOWNLOADS_AT_ONCE, resolve, resolve_all
from cachepipe.pipe.run import Run
from cachepipe.sources import Source, Wanted
from cachepipe.sources.source import address_of, as_source
from cachepipe.threads import map_in_threads


@dataclass(frozen=True, eq=False, repr=False)
class Downloads(Origin):
    """It counts by the content of its sources, and not by how their URLs were arrived at.

    An `extract` that follows at once is done here, so that archives are extracted side by side and
    a cached extraction needs no download.
    """

    upstream: Plan | None  # None once bound
    folder: str | None
    extract: Extract | None = None
    resolved: tuple[Wanted, ...] = ()

    def __cachepipe_key__(self) -> object:
        return ("download", [_identity(wanted) for wanted in self.resolved], self.extract)

    def bound(self, run: Run) -> "Downloads":
        resolved = tuple(resolve_all(run, list(self._wanted(run))))
        return Downloads(None, self.folder, self.extract and self.extract.bound(run), resolved)

    def sources(self) -> list[Source]:
        if self.upstream is None:
            return [wanted.source for wanted in self.resolved]
        if (items := given_items(self.upstream)) is not None:
            return list(map(as_source, items))
        return self.upstream.sources()

    def blocks(self, run: Run) -> Iterator[Block]:
        fixed = replace(self, extract=self.extract and self.extract.bound(run))
        get = functools.partial(fixed._get, run)
        for block in map_in_threads(get, self._wanted(run), DOWNLOADS_AT_ONCE):
            yield block
            yield END_OF_SOURCE

    def prefetch(self, run: Run, wanted: Wanted) -> None:
        """Fetch a resolved source ahead of its turn, unless its extraction makes that needless."""
        if not (self.extract and run.store.find(self.extract.entry_id(_identity(wanted)))):
            run.fetch(wanted)

    def _get(self, run: Run, wanted: Wanted) -> Block:
        if self.extract is None:
            return [run.fetch(wanted)]
        wanted = resolve(run, wanted)
        name = wanted.source.name
        return self.extract.members(run, _identity(wanted), name, lambda run: run.fetch(wanted))

    def _wanted(self, run: Run) -> Iterator[Wanted]:
        if self.upstream is None:
            yield from self.resolved
            return
        unpinned: dict[str, str] = {}
        for source in map(as_source, all_items(self.upstream.blocks(run))):
            # A mirror knows files by name alone, so it must not serve two unpinned ones alike.
            is_namesake = False
            if self.folder and not source.digest:
                address = address_of(source)
                is_namesake = unpinned.setdefault(source.name, address) != address
            yield Wanted(source, None if is_namesake else self.folder, source.digest)


def _identity(wanted: Wanted) -> object:
    return (wanted.digest, wanted.source.name)
