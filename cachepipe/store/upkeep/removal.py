"""Removing what a `prune` has chosen, and measuring the room that it gives back."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from cachepipe.store.entry import RECORD, Entry, EntryId
from cachepipe.store.foreign import PUSHED, Foreign, why_foreign
from cachepipe.store.locks import build_lock, claims, owner
from cachepipe.store.staging import CacheWriteError
from cachepipe.store.store import Store
from cachepipe.store.upkeep.inventory import files_under


class Removal(NamedTuple):
    kind: str  # an entry's kind, "unfinished" or "locks"
    name: str
    path: Path
    freed: int = 0  # a file with several hard links counts where its last one goes

    @classmethod
    def of(cls, entry: Entry) -> "Removal":
        return cls(entry.id.kind, entry.name, entry.folder)


class Pruned(NamedTuple):
    removed: list[Removal]
    failures: list[str]  # a message for each thing that could not be removed
    freed: int
    in_use: list[Entry]  # what would have gone too, but for a running build or reader


class Ownership:
    """Tells which entries of a root `prune` and `verify --repair` may remove."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def why_foreign(self, entry_id: EntryId) -> Foreign | None:
        folder = self._store.folder(entry_id)
        if foreign := why_foreign(folder):
            return foreign
        # A remote's references have no files, so only the entries around them show whose they are.
        with suppress(OSError):
            if os.listdir(folder) == [RECORD] and self._is_a_remote:
                return PUSHED
        return None

    @functools.cached_property
    def _is_a_remote(self) -> bool:
        ids = (*self._store.ids("datasets"), *self._store.ids("shards"))
        return any(why_foreign(self._store.folder(each)) == PUSHED for each in ids)


class Remover:
    """Removes things, or in a dry run only notes them."""

    def __init__(self, store: Store, dry_run: bool, force: bool) -> None:
        self.is_forced = force  # it then also removes what is in use
        self.in_use: list[Entry] = []
        self.removed: list[Removal] = []
        self.failures: list[str] = []
        self._store, self._is_dry_run = store, dry_run
        self._links_gone: Counter[tuple[int, int]] = Counter()
        self.trash: list[Path] = []
        self._ownership = Ownership(store)
        self._foreign: defaultdict[str, set[Path]] = defaultdict(set)  # by reason

    def outcome(self) -> Pruned:
        failures = list(self.failures)
        for reason, paths in self._foreign.items():
            more = f" The same holds for {len(paths) - 1:,} more." if len(paths) > 1 else ""
            failures.append(f"{min(paths)} was not removed. {reason}{more}")
        return Pruned(self.removed, failures, sum(each.freed for each in self.removed), self.in_use)

    def may_remove(self, entry: Entry) -> bool:
        """Whether the entry is this cache's own. If it is not, the outcome says so."""
        if foreign := self._ownership.why_foreign(entry.id):
            self._foreign[foreign.reason].add(entry.folder)
        return foreign is None

    def remove(self, target: Removal) -> bool:
        """Take something out of its place, and return whether that worked."""
        files = list(files_under(target.path))
        try:
            if not self._is_dry_run:
                self.trash.append(self._store.set_aside(target.path))
        except CacheWriteError as error:
            self.failures.append(f"{target.path} was not removed: {error.__cause__ or error}")
            return False
        freed = 0
        for status in files:  # nothing is deleted yet, so the link counts are as they were
            if status.st_nlink > 1:
                self._links_gone[inode := (status.st_dev, status.st_ino)] += 1
                if self._links_gone[inode] != status.st_nlink:
                    continue
            freed += status.st_size
        self.removed.append(target._replace(freed=freed))
        return True

    def remove_all(self, targets: Iterable[Removal]) -> None:
        for target in targets:
            self.remove(target)

    def remove_stale_locks(self) -> None:
        stale = build_lock.stale_locks(self._store.locks, remove=not self._is_dry_run)
        self.removed += [Removal("locks", path.name, path) for path in stale]
        left = claims.abandoned_claims(self._store)
        self.remove_all(Removal("locks", path.name, path) for path in left)


def left_overs(store: Store) -> list[Removal]:
    """Return the abandoned work."""
    abandoned = filter(owner.is_abandoned, store.work())
    return [Removal("unfinished", path.name, path) for path in abandoned]


@contextmanager
def pruning(store: Store, dry_run: bool, force: bool) -> Iterator[Remover]:
    """No build takes up a new input within this block. The slow deleting comes after it."""
    remover = Remover(store, dry_run, force)
    try:
        with nullcontext() if dry_run or not os.path.exists(store.base) else claims.removing(store):
            yield remover
    finally:
        for trash in remover.trash:
            store.delete(trash)
