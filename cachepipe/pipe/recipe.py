"""A cached dataset behind a `Dataset`: finding its entry, or having the engine make it.

Users' pickles name `_of_entry`, `_reopen` and `_of_plan` in this module, so they stay here.
"""

import functools
import logging
import os
import pickle
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa

from cachepipe.arrow.declared import Declared
from cachepipe.arrow.files import removed
from cachepipe.errors import CachepipeError
from cachepipe.log import Stopwatch, log
from cachepipe.pipe import resolving
from cachepipe.plan.bind import BoundDataset, Target, bind_dataset
from cachepipe.plan.nodes import Chain
from cachepipe.plan.notices import warn_on_hit
from cachepipe.plan.origins import Parent
from cachepipe.plan.resolvers import NotCached, Resolver, Status
from cachepipe.sources import Fetcher, Source, SourceChanged
from cachepipe.store import Entry, EntryId, Store
from cachepipe.table.checked import CheckedFiles
from cachepipe.table.file_by_file import ManyFiles
from cachepipe.table.view import View
from cachepipe.tracebacks import ShortTracebacks


def absolute_root(root: str | os.PathLike[str] | None) -> Path | None:
    return None if root is None else Path(root).expanduser().absolute()


def checked_target(name: str, declared: Declared) -> Target:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f'A dataset needs a name of plain text, like "news/train": {name!r}')
    return Target(name, declared)


class CachedDataset:
    """Making one does no I/O. It is bound to its inputs, and so gets its key, on first use."""

    def __init__(
        self,
        target: Target,
        chain: Chain | None,  # None in a copy of a warm dataset, which needs only its entry
        root: str | os.PathLike[str] | None = None,
    ) -> None:
        self.target, self.chain, self.name = target, chain, target.name
        self.root = absolute_root(root) or (chain.root if chain else None)
        self._view: View | None = None
        self._fixed: BoundDataset | None = None
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may copy a held one

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.target.declared.names

    def expect(self, *, rows: int | None = None, if_empty: str | None = None) -> None:
        """Have the build warn unless it gives `rows` rows, and fail with `if_empty` on none."""
        self.target = replace(self.target, expected_rows=rows, if_empty=if_empty)

    def sources(self) -> list[Source]:
        return list(dict.fromkeys(self.chain.sources())) if self.chain else []

    def bound(self, resolver: Resolver) -> BoundDataset:
        """A dataset that was used keeps its rows, whatever becomes of its inputs."""
        fixed = self._fixed
        if fixed and self.chain is None:
            return fixed
        if (
            fixed
            and not resolver.refresh
            and (self._view is not None or fixed.store.find(fixed.id))
        ):
            return fixed
        return self._bind(resolver)

    def _bind(self, resolver: Resolver) -> BoundDataset:
        assert self.chain is not None
        return bind_dataset(self.target, self.chain, Store(self.root), resolver)

    def key(self) -> str:
        """Return the key, which takes a download for each unpinned URL that was never fetched."""
        with resolving.for_building() as resolver:
            return self.bound(resolver).id.key

    def captured_key(self) -> str:
        """Return the key, for that of a function which captures this dataset."""
        with resolving.for_captured() as binder:
            binder.depend_on(self, bound := self.bound(binder.resolver))
        return bound.id.key

    def declared_key(self) -> str:
        """Return a key that is the same before and after a build, and needs no network.

        It is the real key if every source is pinned or local. Other URLs enter by their address.
        """
        try:
            with resolving.for_declared_key() as resolver:
                return self._bind(resolver).id.key
        except NotCached:
            raise CachepipeError(
                f"The key of {self.name} depends on a file that is not here: a local source that "
                "is missing, or a download or dataset that lists other sources. Warm it to see "
                "which."
            ) from None

    def entry(self) -> Entry | None:
        """Return the cached entry if there is one. This fetches, builds and writes nothing."""
        bound = self.bound_as_cached()
        return bound.store.find(bound.id) if bound else None

    def is_warm(self) -> bool:
        return self.entry() is not None

    def bound_as_cached(self) -> BoundDataset | None:
        try:
            with resolving.for_looking() as resolver:
                return self.bound(resolver)
        except NotCached:
            return None

    def ensure(
        self, resolver: Resolver, *, check: bool = False
    ) -> tuple[BoundDataset, Entry, Status]:
        changed: set[object] = set()
        while True:
            try:
                watch = Stopwatch()
                bound, entry, status = self._obtain(self.bound(resolver), resolver, check, watch)
                resolving.tally(entry.folder, status, watch.seconds)
                if status != "built":
                    warn_on_hit(bound, entry)
                # A build that read files has a key which holds their digests.
                return replace(bound, id=entry.id), entry, status
            except NotCached:
                raise NotCached(self) from None
            except SourceChanged as change:
                # The download was pruned, and its URL now has other content. Work out the new key.
                if self.chain is None or change.wanted.reference in changed:
                    raise
                changed.add(change.wanted.reference)
                Fetcher(Store(self.chain.root or self.root)).remember(change.wanted, change.digest)
                self._fixed = None

    def _obtain(
        self, bound: BoundDataset, resolver: Resolver, check: bool, watch: Stopwatch
    ) -> tuple[BoundDataset, Entry, Status]:
        built_first: set[Parent] = set()
        while not (entry := bound.store.find(bound.id, check=check)):
            _log_miss(bound, watch)
            if not resolver.may_pull:
                raise NotCached
            engine = resolver.engine
            if bound is self._fixed:
                # Its functions' values may have changed since its key was taken.
                if self.chain and self._bind(resolver).id != bound.id:
                    bound = replace(bound, chain=None)
                return bound, *engine.obtain(bound, check)
            has_learned = engine.learn_variants(bound)
            if not has_learned and (
                got := self._fetch_or_build(bound, resolver, check, built_first)
            ):
                return bound, *got
            bound = self._bind(resolver)
        log.info("hit: dataset %s, key %s, in %s", self.name, bound.id.key, watch)
        return bound, entry, "hit"

    def _fetch_or_build(
        self, bound: BoundDataset, resolver: Resolver, check: bool, built_first: set[Parent]
    ) -> tuple[Entry, Status] | None:
        """Return None if that showed the key to be another, so that it must be bound again."""
        # A parent's key is final only once it is built, as its functions may read files.
        cold = {
            p: its
            for p, its in bound.parents
            if resolver.may_fetch and p not in built_first and not its.store.find(its.id)
        }
        built_first.update(cold)
        got = resolver.engine.fetch(bound, check) if cold else None
        if got is None:
            built = [(parent.build_first(resolver), before) for parent, before in cold.items()]
            if any(after.id != before.id for after, before in built):
                return None
            got = resolver.engine.obtain(bound, check)
        return got

    def build_first(self, resolver: Resolver) -> BoundDataset:
        bound = self.ensure(resolver)[0]
        self.settle(bound)
        return bound

    def open(self) -> View:
        with self._locks.setdefault(os.getpid(), threading.Lock()), ShortTracebacks():
            if self._view is None:
                with resolving.for_building() as resolver:
                    bound, entry, _ = self.ensure(resolver)
                    try:
                        self._view = _view_of(bound.store, entry)
                    except CachepipeError:  # pruned just now, or damaged where Arrow looks first
                        bound, entry, _ = self.ensure(resolver, check=True)
                        self._view = _view_of(bound.store, entry)
                self._fixed = bound
            return self._view

    def read(self, resolver: Resolver, bound: BoundDataset | None) -> View:
        """Return the rows for a pipe that starts from this dataset."""
        if bound is not None:
            _, entry, status = self._obtain(bound, resolver, True, watch := Stopwatch())
            resolving.tally(entry.folder, status, watch.seconds)
            if entry.id != bound.id:
                raise CachepipeError(
                    f"{self.name} was built again from other files while a dataset was being made "
                    "from it. Run again."
                )
            return _view_of(bound.store, entry, is_checked=True)
        if resolver.may_pull or self._view is not None:
            return self.open()
        if (cached := self.entry()) is None:
            raise NotCached(self)
        return _view_of(Store(self.root), cached)

    def settle(self, bound: BoundDataset) -> None:
        """Keep to these inputs from now on, so that what was warmed is what is then read."""
        if self._view is None:
            self._fixed = bound

    def forget(self) -> None:
        """Have the next use look at the inputs again."""
        if self.chain:
            self._view = self._fixed = None

    def __reduce__(self) -> tuple[Any, ...]:
        bound = self._fixed or self.bound_as_cached()
        if bound and (self.chain is None or bound.store.find(bound.id)):
            return _of_entry, (bound.store.root, bound.id.key, self.name, self.columns)
        import cloudpickle  # its functions may be lambdas

        return _of_chain, (cloudpickle.dumps((self.chain, self.target, self.root)),)


def _log_miss(bound: BoundDataset, watch: Stopwatch) -> None:
    if log.isEnabledFor(logging.INFO):
        from cachepipe.plan.reasons import nearest_build

        nearest = nearest_build(bound)
        reason = "; ".join(nearest.differences) if nearest else "no build has that name"
        log.info("miss: dataset %s, after %s: %s", bound.target.name, watch, reason)


def _of_entry(root: Path, key: str, name: str, columns: tuple[str, ...] | None) -> CachedDataset:
    cached = CachedDataset(Target(name, Declared(columns, None)), None, root)
    cached._fixed = BoundDataset(cached.target, None, Store(root), EntryId("datasets", key), ())
    return cached


def _of_chain(data: bytes) -> CachedDataset:
    chain, target, root = pickle.loads(data)
    return CachedDataset(target, chain, root)


def _of_plan(*_: object) -> NoReturn:
    """The first release pickled a cold dataset as a call of this."""
    from cachepipe.store.older import refuse_other_release

    refuse_other_release()


def _reopen(root: Path, key: str, name: str) -> View:
    return _of_entry(root, key, name, None).open()


def _view_of(store: Store, entry: Entry, *, is_checked: bool = False) -> View:
    key, name = entry.id.key, entry.name
    reopen = functools.partial(_reopen, store.root, key, name)
    try:
        table = ManyFiles(entry, reopen) if entry.has_many_files else CheckedFiles.of(entry, reopen)
    except (OSError, pa.ArrowException) as error:
        raise removed(entry.folder, error) from error
    if is_checked:
        table.trust()
    return View.of(table)
