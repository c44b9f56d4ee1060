"""Making room without naming what is to go: superseded builds, and a cap on the cache's size.

Neither takes anything that a running build or reader uses, unless it is forced.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from cachepipe.store.entry import EntryId
from cachepipe.store.store import Store
from cachepipe.store.upkeep.inventory import (
    all_ids,
    files_under,
)
from cachepipe.store.upkeep.removal import Pruned, left_overs, pruning
from cachepipe.store.upkeep.retention import Retention, is_only_an_input

Inode = tuple[int, int]


def prune_superseded(
    store: Store,
    names: set[str] | None = None,
    current: Iterable[EntryId] = (),
    before: float | None = None,
    dry_run: bool = False,
    force: bool = False,
) -> Pruned:
    """Remove the other builds of `names`, or of all names, and the inputs that only they came from.

    A name keeps its builds that are among `current`. If it has none there, it keeps its last built.
    """
    with pruning(store, dry_run, force) as remover:
        cache = Retention(store, remover)
        for build in cache.superseded(set(current)):
            if (names is None or build.name in names) and (not before or build.created < before):
                cache.remove(build)
        for entry in cache.only_inputs_of(cache.removed_datasets):
            if is_only_an_input(entry):
                cache.remove(entry)
    return remover.outcome()


def prune_to_size(
    store: Store, most: int, dry_run: bool = False, force: bool = False
) -> tuple[Pruned, int]:
    """Remove what is cheapest to lose until the cache fits. Also return the size that is left."""
    paths = [*map(store.folder, all_ids(store)), *store.work()]
    sizes = _Sizes(paths)  # before the lock, as it is slow where extractions hold many files
    with pruning(store, dry_run, force) as remover:
        cache = Retention(store, remover)
        for work in left_overs(store):
            if sizes.total > most and remover.remove(work):
                sizes.forget(work.path)
        by_folder = {entry.folder: entry for entry in cache.known.values()}
        for entry in cache.cheapest_first():
            if sizes.total <= most:
                break
            if entry.folder not in sizes:  # it was published just now, or it has gone already
                continue
            together = [entry]
            if entry.id.kind in ("downloads", "extractions"):
                # A plain tar and its extractions are one file, so only removing all frees room.
                together = [by_folder[f] for f in sizes.linked(entry.folder) if f in by_folder]
            if all(map(cache.may_remove, together)):
                for each in filter(cache.remove, together):
                    sizes.forget(each.folder)
    return remover.outcome(), sizes.total


class _Sizes:
    """The size of some folders, in which a file with several hard links counts once."""

    def __init__(self, folders: list[Path]) -> None:
        self._plain: Counter[Path] = Counter(dict.fromkeys(folders, 0))
        self._linked: defaultdict[Path, dict[Inode, int]] = defaultdict(dict)
        self._holders: defaultdict[Inode, set[Path]] = defaultdict(set)
        for folder in folders:
            for status in files_under(folder):
                if status.st_nlink == 1:
                    self._plain[folder] += status.st_size
                else:
                    self._linked[folder][inode := (status.st_dev, status.st_ino)] = status.st_size
                    self._holders[inode].add(folder)
        shared = {inode: size for each in self._linked.values() for inode, size in each.items()}
        self.total = self._plain.total() + sum(shared.values())

    def __contains__(self, folder: Path) -> bool:
        return folder in self._plain

    def linked(self, folder: Path) -> list[Path]:
        """Return `folder` and those that share a file with it."""
        return sorted({folder}.union(*(self._holders[inode] for inode in self._linked[folder])))

    def forget(self, folder: Path) -> None:
        self.total -= self._plain.pop(folder, 0)
        for inode, size in self._linked.pop(folder, {}).items():
            self._holders[inode].discard(folder)
            self.total -= 0 if self._holders[inode] else size
