"""A cached dataset behind a `Dataset`: finding its entry, or having the engine make it.

Users' pickles name `_of_entry` and `_reopen`. If they move, add this module to `store/older.py`.
"""

import functools
import os
import pickle
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from cachepipe.arrow import files
from cachepipe.arrow.declared import Declared
from cachepipe.errors import CachepipeError
from cachepipe.log import Stopwatch
from cachepipe.pipe.use import Use, allowance, captured, for_building, for_opening
from cachepipe.plan import notices
from cachepipe.plan.bind import Answers, Binder, BoundDataset, Settled, Target, check_sources
from cachepipe.plan.keys import bind_dataset
from cachepipe.plan.nodes import Chain
from cachepipe.plan.policy import NotCached, Policy, Status
from cachepipe.plan.tolerance import checked_limit, tolerating
from cachepipe.sources import Source
from cachepipe.store import Entry, EntryId, Store
from cachepipe.table.checked import CheckedFiles
from cachepipe.table.view import View
from cachepipe.tracebacks import ShortTracebacks


def absolute_root(root: str | os.PathLike[str] | None) -> Path | None:
    return None if root is None else Path(root).expanduser().absolute()


def checked_target(name: str, declared: Declared, max_errors: int | float = 0) -> Target:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f'A dataset needs a name of plain text, like "news/train": {name!r}')
    return Target(name, declared, checked_limit(max_errors))


class CachedDataset:
    """Making one does no I/O. It is bound to its inputs, and so gets its key, on first use."""

    def __init__(
        self,
        target: Target,
        chain: Chain | None,  # None in a copy of a warm dataset, which needs only its entry
        root: str | os.PathLike[str] | None = None,
    ) -> None:
        self.target, self.name = target, target.name
        self.chain = chain and tolerating(chain, target.max_errors)
        self.root = absolute_root(root) or (chain.root if chain else None)
        self._view: View | None = None
        self.chosen: BoundDataset | None = None  # the build that it keeps to, once it is used
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may copy a held one

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.target.declared.names

    def expect(self, *, rows: int | None = None, if_empty: str | None = None) -> None:
        """Have the build warn unless it gives `rows` rows, and fail with `if_empty` on none."""
        self.target = replace(self.target, expected_rows=rows, if_empty=if_empty)

    def tolerate(self, max_errors: int | float) -> None:
        """Set the limit of a dataset that has not been used yet."""
        self.target = replace(self.target, max_errors=checked_limit(max_errors))
        self.chain = self.chain and tolerating(self.chain, self.target.max_errors)

    def claim_name(self, reference: EntryId, owner: dict[str, str]) -> None:
        """Have a miss record whose the name is, so that another place takes another."""
        self.target = replace(self.target, claim=(reference, owner))

    def sources(self) -> list[Source]:
        return list(dict.fromkeys(self.chain.sources())) if self.chain else []

    def ensure(self, use: Use, *, check: bool = False) -> tuple[BoundDataset, Entry, Status]:
        """Return the dataset's entry. This is where a hit is told from a miss."""
        watch = Stopwatch()
        status: Status = "hit"
        try:
            bound = self.bound(use.policy, use.answers)
            if entry := bound.find(check=check):
                notices.tally(bound, entry, status, watch)
            else:
                from cachepipe.engine.build import miss

                bound, entry, status = miss.obtain(self, bound, use.session, check=check)
        except NotCached:
            raise NotCached(self) from None
        if status != "built":
            notices.on_hit(bound, entry)
        return bound, entry, status

    def ensure_at_remote(self, use: Use) -> tuple[BoundDataset, Entry, Status]:
        """Return the remote cache's record of the dataset, and keep none of its rows here."""
        from cachepipe.engine.build import into_remote, miss

        into_remote.require_possible(self, use.session)
        bound = self._bind(use.policy, use.answers)
        bound, entry, status = miss.obtain(self, bound, use.session, at_remote=True)
        if status != "built":
            notices.on_hit(bound, entry)
        return bound, entry, status

    def bound(self, policy: Policy, answers: Answers) -> BoundDataset:
        """Look up the key, or what is unknown. A dataset that was used keeps its key."""
        chosen, looks_again = self.chosen, policy.refresh or policy.retry or policy.by_address
        if chosen and not looks_again and (self._view is not None or chosen.find()):
            return chosen
        return self._bind(policy, answers)

    def _bind(self, policy: Policy, answers: Answers) -> BoundDataset:
        if self.chain is None:
            assert self.chosen is not None
            return self.chosen
        settled = Settled()
        while True:
            binder = Binder(policy, answers, Store(self.root), settled=settled)
            bound = bind_dataset(self.target, self.chain, binder)
            if not check_sources(bound.unknown, policy):
                return bound

    def keyed(self, use: Use) -> BoundDataset:
        """Return the dataset with its key. What is unknown is got, if `use` allows that."""
        return use.until_known(Store(self.root), lambda binder: binder.key_of(self))

    def key(self) -> str:
        """Return the key, which takes a download for each unpinned URL that was never fetched."""
        with for_building() as use:
            return self.keyed(use).id.key

    def captured_key(self) -> str:
        """Return the key, for that of a function which captures this dataset."""
        return captured(Store(self.root), lambda binder: binder.key_of(self)).id.key

    def declared_key(self) -> str:
        """Return a key that is the same before and after a build, and needs no network.

        It is the real key if every source is pinned or local. Other URLs enter by their address.
        """
        try:
            with Use(Policy("look", by_address=True)) as use:
                return self.keyed(use).id.key
        except NotCached:
            raise CachepipeError(
                f"The key of {self.name} depends on a file that is not here: a local source that "
                "is missing, or a download or dataset that lists other sources. Warm it to see "
                "which."
            ) from None

    def entry(self) -> Entry | None:
        """Return the cached entry if there is one. This fetches, builds and writes nothing."""
        bound = self.bound_as_cached()
        return bound.find() if bound else None

    def is_warm(self) -> bool:
        return self.entry() is not None

    def bound_as_cached(self, *, checks_sources: bool = False) -> BoundDataset | None:
        try:
            with Use(Policy("look", checks_sources=checks_sources)) as use:
                return self.keyed(use)
        except NotCached:
            return None

    def open(self) -> View:
        with self._locks.setdefault(os.getpid(), threading.Lock()), ShortTracebacks():
            if self._view is None:
                with for_opening() as use:
                    bound, entry, _ = self.ensure(use)
                    try:
                        self._view = _view_of(bound.store, entry)
                    except CachepipeError:  # pruned just now, or damaged where Arrow looks first
                        bound, entry, _ = self.ensure(use, check=True)
                        self._view = _view_of(bound.store, entry)
                self.chosen = bound
            return self._view

    def rows(self, policy: Policy) -> View:
        """Return the rows for a pass that starts from this dataset."""
        if policy.may_pull or self._view is not None:
            return self.open()
        if (cached := self.entry()) is None:
            raise NotCached(self)
        return _view_of(Store(self.root), cached)

    def checked_rows(self, store: Store, entry: Entry) -> View:
        """Return the rows of one of its builds, whose files have just been read through."""
        return _view_of(store, entry, is_checked=True)

    def settle(self, bound: BoundDataset) -> None:
        """Keep to these inputs from now on, so that what was warmed is what is then read."""
        if self._view is None:
            self.chosen = bound

    def forget(self) -> None:
        """Have the next use look at the inputs again."""
        if self.chain:
            self._view = self.chosen = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The copy keeps to this build, so it must be the one that a first use would choose.
        bound = self.chosen or self.bound_as_cached(checks_sources=allowance() == "build")
        if bound and (self.chain is None or bound.store.find(bound.id)):
            return _of_entry, (bound.store.root, bound.id.key, self.name, self.columns)
        import cloudpickle  # its functions may be lambdas

        return _of_chain, (cloudpickle.dumps((self.chain, self.target, self.root)),)


def _of_entry(root: Path, key: str, name: str, columns: tuple[str, ...] | None) -> CachedDataset:
    cached = CachedDataset(Target(name, Declared(columns, None)), None, root)
    cached.chosen = BoundDataset(cached.target, None, Store(root), EntryId("datasets", key), ())
    return cached


def _of_chain(data: bytes) -> CachedDataset:
    chain, target, root = pickle.loads(data)
    return CachedDataset(target, chain, root)


def _reopen(root: Path, key: str, name: str) -> View:
    return _of_entry(root, key, name, None).open()


def _view_of(store: Store, entry: Entry, *, is_checked: bool = False) -> View:
    key, name = entry.id.key, entry.name
    reopen = functools.partial(_reopen, store.root, key, name)
    try:
        if entry.has_many_files:
            from cachepipe.table.file_by_file import ManyFiles

            table: ManyFiles | CheckedFiles = ManyFiles(entry, reopen)
        else:
            table = CheckedFiles.of(entry, reopen)
    except (OSError, pa.ArrowException) as error:
        raise files.removed(entry.folder, error) from error
    if is_checked:
        table.trust()
    return View.of(table)
