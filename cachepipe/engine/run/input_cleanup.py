"""Dropping each download and extraction once no dataset of a `warm` still needs its source.

Each source has a set of users: the cold datasets that list it. A dataset releases a source when
that shard is published, or with no shards when its stream has passed the source, and releases the
rest when it is published itself. What came from a source goes with its last user, and a last sweep
takes what is left. A dataset that fails releases nothing more, so the next try finds its downloads.
"""

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cachepipe.engine.run.blocks import Block, MemberBlock
from cachepipe.errors import warn
from cachepipe.log import log
from cachepipe.plan.bind import NOT_FETCHED, BoundDataset, Target
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import Download, identity_of
from cachepipe.plan.planner import plan
from cachepipe.reads.record import Reads
from cachepipe.sources import Wanted
from cachepipe.store import Entry, EntryId, Store
from cachepipe.store.locks import claims
from cachepipe.store.staging import CacheWriteError
from cachepipe.store.upkeep.inventory import entries_with_paths_in, record_of
from cachepipe.threads import checkpoint

_MOST_LEFT_BEHIND = 2  # sources that a dataset is through with, and a slower one is not
_POLL_SECONDS = 0.1


class _Released(NamedTuple):
    """Entries that one dataset is through with, and the sources that they came from."""

    by: int
    sources: frozenset[Hashable]
    store: Store
    entries: list[EntryId]


class InputCleanup:
    """Unless it `drops`, it counts nothing and keeps everything.

    A dataset is known by the `id` of its target, and a source by each of its `_aliases`.
    """

    def __init__(self, own_claims: claims.Claims, *, drops: bool) -> None:
        self.drops, self._claims = drops, own_claims
        self._users: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._released: list[_Released] = []  # whose sources still have a user
        self._paced: set[int] = set()  # the running builds that others wait for
        self._blocked: Counter[int] = Counter()
        self._holding_paths: dict[EntryId, list[EntryId]] = {}  # by dataset
        self._for_keys: set[EntryId] = set()
        self._changed = threading.Condition()

    def use(self, target: Target, sources: Iterable[Wanted]) -> None:
        """Count a cold dataset as a user of these sources."""
        aliases = _aliases(sources) if self.drops else ()
        with self._changed:
            for alias in aliases:
                self._users[alias].add(id(target))

    def use_only(self, target: Target, sources: Iterable[Wanted]) -> None:
        """Note that a dataset needs no other sources, as their shards are kept."""
        with self._changed:
            for users in self._users.values():
                users.discard(id(target))
            self.use(target, sources)
        self._drop_unused()

    def keep(self, entries: Iterable[EntryId]) -> None:
        """Note entries that even a hit reads to find its key, such as a file that lists URLs."""
        with self._changed:
            self._for_keys.update(entries)

    @contextmanager
    def building(self, dataset: BoundDataset, has_shards: bool) -> Iterator[None]:
        self.use(dataset.target, self._sources_of(dataset))
        with self._changed:
            if has_shards:
                self._paced.add(id(dataset.target))
        try:
            yield
        finally:
            with self._changed:
                self._paced.discard(id(dataset.target))
                self._changed.notify_all()

    def wait_for_others(self, target: Target) -> None:
        """Wait until a dataset may take up a source. If it ran far ahead, the disk would fill."""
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

    def release(
        self, target: Target, wanted: Wanted, store: Store, inputs: Iterable[EntryId]
    ) -> None:
        """Note that a dataset is through with a source. `inputs` are the entries that it gave."""
        if not self.drops:
            return
        own = set(filter(_is_droppable, inputs))
        # The other shards need a manifest too, and it may have been made from another source.
        for manifest in [each for each in own if each.kind == "manifests"]:
            record = record_of(store, manifest)
            own -= {manifest, *(record.inputs if record else ())}
        released = _Released(id(target), _aliases([wanted]), store, sorted(own))
        with self._changed:
            for alias in released.sources:
                self._users[alias].discard(id(target))
            self._released += [released] if own else []
        self._drop_unused()

    def release_all(self, dataset: BoundDataset, entry: Entry) -> None:
        """Note that a dataset is published."""
        if not self.drops:
            return
        sources, inputs = _aliases(self._sources_of(dataset)), filter(_is_droppable, entry.inputs)
        with self._changed:
            self._released.append(
                _Released(id(dataset.target), sources, dataset.input_store, list(inputs))
            )
        self.use_only(dataset.target, ())

    def sweep(self, finished: Iterable[tuple[BoundDataset, Entry]]) -> None:
        """Drop all that these datasets came from, directly or not. None is being built any more."""
        with self._changed:
            self._users.clear()
            for dataset, entry in finished:
                for store in {s.root: s for s in (dataset.store, dataset.input_store)}.values():
                    inputs = list(filter(_is_droppable, _lineage(store, entry)))
                    self._released.append(_Released(id(dataset.target), frozenset(), store, inputs))
        self._drop_unused()

    def _sources_of(self, dataset: BoundDataset) -> list[Wanted]:
        return dataset.chain.resolved() if dataset.chain and self.drops else []

    def _users_of(self, released: _Released) -> set[int]:
        return {who for alias in released.sources for who in self._users[alias]}

    def _is_ahead(self, who: int) -> bool:
        others = self._paced - {who}
        left = [each for each in self._released if each.by == who and self._users_of(each) & others]
        return len(left) >= _MOST_LEFT_BEHIND

    def _drop_unused(self) -> None:
        trash = []
        with self._changed:  # held throughout, or a build could take up an entry as it goes
            waiting, self._released = self._released, []
            for released in waiting:
                if self._users_of(released):
                    self._released.append(released)
                else:
                    trash += [(released.store, path) for path in self._set_aside(released)]
            self._changed.notify_all()
        for store, path in trash:
            store.delete(path)

    def _set_aside(self, released: _Released) -> list[Path]:
        store, trash = released.store, []
        if not (present := {each for each in released.entries if store.folder(each).exists()}):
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


class PassingSources:
    """Releases the sources of a build with no shards, as its stream passes them.

    A stage may hold an item for any time, so a source is passed only once its items are freed.
    """

    def __init__(self, cleanup: InputCleanup, target: Target, sources: Sequence[Wanted]) -> None:
        self._cleanup, self._target, self.sources = cleanup, target, sources
        self._left = Counter(map(identity_of, sources))  # a source may be listed twice
        self._held: list[tuple[weakref.ref[object], Wanted, list[EntryId]]] = []

    @classmethod
    def of(cls, cleanup: InputCleanup, target: Target, chain: Chain) -> "PassingSources | None":
        """Return None if another process, or another pipe, may hold the items."""
        download = Download.of(chain)
        if not (cleanup.drops and download and download.keep):
            return None
        if any(segment.is_parallel for segment in plan(chain).segments):
            return None
        others = {source.url for stage in chain.stages for source in stage.sources()}
        if any(source.url in others for source in download.sources()):
            return None
        return cls(cleanup, target, download.resolved)

    def watch(self, wanted: Wanted, block: Block) -> None:
        """Follow the one file, or the members, that a source gave."""
        owner: object
        if isinstance(block, MemberBlock):
            owner = block.content.extraction
            entries = [wanted.download, block.content.extraction.id]
        else:
            owner = block.content[0] = replace(block.content[0])  # the session keeps the original
            entries = [wanted.download]
        self._held.append((weakref.ref(owner), wanted, entries))

    def release_passed(self, store: Store, reads: Reads) -> None:
        if reads.has_cache_paths:  # a path may outlive its item
            return
        for each in [each for each in self._held if each[0]() is None]:
            self._held.remove(each)  # in place, since other threads add to it
            _, wanted, entries = each
            self._left[identity_of(wanted)] -= 1
            if not self._left[identity_of(wanted)]:
                self._cleanup.release(self._target, wanted, store, entries)


def _aliases(sources: Iterable[Wanted]) -> frozenset[Hashable]:
    """A source is known by its address before it is resolved, and by its content too after."""
    aliases: set[Hashable] = set()
    for wanted in sources:
        aliases.add((wanted.source.digest or wanted.source.url, wanted.source.name))
        if wanted.digest not in (None, NOT_FETCHED):
            aliases.add(identity_of(wanted))
    return frozenset(aliases)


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
