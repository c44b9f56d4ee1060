"""Dropping each download and extraction once every dataset of a `warm` has made its rows from it.

Before anything is built, each cold dataset says which sources it needs. A dataset with shards is
through with a source when that shard is published. Any other is through when its stream has passed
the source (see passed.py), or else when it is published itself. A dataset that fails keeps its
other sources, so the next try finds their downloads.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cachepipe.errors import warn
from cachepipe.log import log
from cachepipe.plan.bind import BoundDataset, Target
from cachepipe.plan.origins import identity_of
from cachepipe.sources import Source, Wanted
from cachepipe.store import Entry, EntryId, Store
from cachepipe.store.locks import claims
from cachepipe.store.staging import CacheWriteError
from cachepipe.store.upkeep.inventory import entries_with_paths_in, record_of
from cachepipe.threads import checkpoint

_MOST_LEFT_BEHIND = 2  # sources that a dataset is through with, and a slower one is not
_POLL_SECONDS = 0.1


class Spent:
    """Keeps everything, as a build does by default. `SpentAndDropped` explains the methods."""

    drops = False

    def expect(self, target: Target, sources: Iterable[Source]) -> None:
        pass

    def keep(self, entries: Iterable[EntryId]) -> None:
        pass

    @contextmanager
    def building(self, dataset: BoundDataset, has_shards: bool) -> Iterator[None]:
        yield

    def narrow(self, target: Target, sources: Iterable[Wanted]) -> None:
        pass

    def begin(self, target: Target, wanted: Wanted) -> None:
        pass

    def finish(
        self, target: Target, wanted: Wanted, store: Store, inputs: Iterable[EntryId]
    ) -> None:
        pass

    def made_ahead(self, target: Target, store: Store, shards: list[EntryId]) -> None:
        pass

    def done(self, dataset: BoundDataset, entry: Entry) -> None:
        pass

    def sweep(self, finished: Iterable[tuple[BoundDataset, Entry]]) -> None:
        pass


class _Made(NamedTuple):
    """The entries that some sources gave."""

    by: int  # the dataset that is through with them
    sources: frozenset[Hashable]
    store: Store
    entries: list[EntryId]


class SpentAndDropped(Spent):
    """A dataset is known by the `id` of its target, and a source by each of its `_aliases`."""

    drops = True

    def __init__(self, own_claims: claims.Claims) -> None:
        self._claims = own_claims
        self._needs: defaultdict[int, set[Hashable]] = defaultdict(set)
        self._waiting: list[_Made] = []
        self._ahead: defaultdict[int, list[_Made]] = defaultdict(list)
        self._paced: set[int] = set()  # the running builds that others wait for
        self._blocked: Counter[int] = Counter()
        self._holding_paths: dict[EntryId, list[EntryId]] = {}  # by dataset
        self._for_keys: set[EntryId] = set()
        self._changed = threading.Condition()

    def expect(self, target: Target, sources: Iterable[Source]) -> None:
        """Note the sources that a cold dataset will need."""
        addresses = set(map(_address, sources))
        with self._changed:
            self._needs[id(target)] |= addresses

    def keep(self, entries: Iterable[EntryId]) -> None:
        """Note entries that even a hit reads to find its key, such as a file that lists URLs."""
        with self._changed:
            self._for_keys.update(entries)

    @contextmanager
    def building(self, dataset: BoundDataset, has_shards: bool) -> Iterator[None]:
        who = id(dataset.target)
        with self._changed:
            self._needs[who] |= _aliases(dataset.chain.resolved() if dataset.chain else ())
            self._paced |= {who} if has_shards else set()
        try:
            yield
        finally:
            with self._changed:
                self._paced.discard(who)
                self._changed.notify_all()

    def narrow(self, target: Target, sources: Iterable[Wanted]) -> None:
        """Note that a dataset needs only these sources, as the shards of the others are kept."""
        with self._changed:
            self._needs[id(target)] = set(_aliases(sources))
        self._drop_unneeded()

    def begin(self, target: Target, wanted: Wanted) -> None:
        """Wait until the dataset may take up a source: it must not run far ahead of the others."""
        who = id(target)
        with self._changed:
            self._blocked[who] += 1
            try:
                # If all are waiting, as when their sources are in other orders, one must go on.
                while self._is_ahead(who) and not all(self._blocked[p] for p in self._paced):
                    checkpoint()
                    self._changed.wait(_POLL_SECONDS)
            finally:
                self._blocked[who] -= 1
            self._needs[who] |= _aliases([wanted])  # again, if it is listed twice

    def _is_ahead(self, who: int) -> bool:
        others = self._paced - {who}
        left = (made for made in self._waiting if made.by == who and self._is_needed(made, others))
        return sum(1 for _ in left) >= _MOST_LEFT_BEHIND

    def _is_needed(self, made: _Made, by: Iterable[int]) -> bool:
        return any(not self._needs[who].isdisjoint(made.sources) for who in by)

    def finish(
        self, target: Target, wanted: Wanted, store: Store, inputs: Iterable[EntryId]
    ) -> None:
        """Note that a source's shard is published. `inputs` are the entries that it came from."""
        own = {each for each in inputs if _is_droppable(each)}
        # The other shards need a manifest too, and it may have been made from another source.
        for manifest in [each for each in own if each.kind == "manifests"]:
            record = record_of(store, manifest)
            own -= {manifest, *(record.inputs if record else ())}
        made = _Made(id(target), _aliases([wanted]), store, sorted(own))
        with self._changed:
            self._needs[made.by] -= made.sources
            self._waiting += [made] if own else []
        self._drop_unneeded()

    def made_ahead(self, target: Target, store: Store, shards: list[EntryId]) -> None:
        """Note shards that were built before the key was known. A hit would leave them behind."""
        with self._changed:
            self._ahead[id(target)].append(_Made(id(target), frozenset(), store, shards))

    def done(self, dataset: BoundDataset, entry: Entry) -> None:
        """Note that a dataset is in the cache."""
        who, sources = id(dataset.target), dataset.chain.resolved() if dataset.chain else ()
        inputs = list(filter(_is_droppable, entry.inputs))
        with self._changed:
            self._needs.pop(who, None)
            self._waiting += self._ahead.pop(who, ())
            self._waiting.append(_Made(who, _aliases(sources), dataset.input_store, inputs))
        self._drop_unneeded()

    def sweep(self, finished: Iterable[tuple[BoundDataset, Entry]]) -> None:
        """Drop all that these datasets came from, directly or not. None is being built any more."""
        with self._changed:
            self._needs.clear()
            for dataset, entry in finished:
                for store in {s.root: s for s in (dataset.store, dataset.input_store)}.values():
                    inputs = list(filter(_is_droppable, _lineage(store, entry)))
                    self._waiting.append(_Made(id(dataset.target), frozenset(), store, inputs))
        self._drop_unneeded()

    def _drop_unneeded(self) -> None:
        trash = []
        with self._changed:  # held throughout, or a build could take up an entry as it goes
            waiting, self._waiting = self._waiting, []
            for made in waiting:
                if self._is_needed(made, self._needs):
                    self._waiting.append(made)
                else:
                    trash += [(made.store, path) for path in self._set_aside(made)]
            self._changed.notify_all()
        for store, path in trash:
            store.delete(path)

    def _set_aside(self, made: _Made) -> list[Path]:
        store, trash = made.store, []
        if not (present := {each for each in made.entries if store.folder(each).exists()}):
            return []
        if not (present := present - self._for_keys - self._named_by_rows(store)):
            return []
        with claims.removing(store):
            for entry_id in present - self._claims.of_others(store):
                log.debug("dropping the %s %s", entry_id.noun, entry_id.key)
                try:
                    trash.append(store.set_aside(store.folder(entry_id)))
                except CacheWriteError as error:
                    warn(f"{store.folder(entry_id)} was not dropped: {error.__cause__ or error}")
        return trash

    def _named_by_rows(self, store: Store) -> set[EntryId]:
        """Return the entries whose files' paths stand in some dataset's rows."""
        ids = store.ids("datasets")
        for entry_id in ids:
            if entry_id not in self._holding_paths and (dataset := record_of(store, entry_id)):
                self._holding_paths[entry_id] = entries_with_paths_in(store, dataset)
        return {each for entry_id in ids for each in self._holding_paths.get(entry_id, ())}


def _address(source: Source) -> Hashable:
    return (source.digest or source.url, source.name)


def _aliases(sources: Iterable[Wanted]) -> frozenset[Hashable]:
    """A source is known by its address before it is resolved, and by its content after."""
    return frozenset(alias for w in sources for alias in (_address(w.source), identity_of(w)))


def _is_droppable(entry_id: EntryId) -> bool:
    """A hit on an unpinned source finds its key through a reference, so those stay."""
    return entry_id.kind in ("downloads", "extractions", "manifests", "selections")


def _lineage(store: Store, entry: Entry) -> list[EntryId]:
    found, seen = list(entry.inputs), set(entry.inputs)
    for entry_id in found:
        if record := record_of(store, entry_id):
            found += (new := [each for each in record.inputs if each not in seen])
            seen.update(new)
    return found
