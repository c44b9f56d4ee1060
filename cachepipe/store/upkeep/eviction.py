"""Making room without naming what is to go: superseded builds, and a cap on the cache's size.

Neither takes anything that a running build or reader uses.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cachepipe.store.entry import Entry, EntryId
from cachepipe.store.locks import claims
from cachepipe.store.store import Store
from cachepipe.store.upkeep.inventory import (
    all_ids,
    ancestors,
    entries_with_paths_in,
    files_under,
    last_built,
    record_of,
)
from cachepipe.store.upkeep.maintenance import left_overs
from cachepipe.store.upkeep.removal import Pruned, Removal, Remover, pruning

Inode = tuple[int, int]


class Room(NamedTuple):
    pruned: Pruned
    in_use: list[Entry]  # what would have gone too, but for a running build or reader


def prune_superseded(
    store: Store,
    names: set[str] | None = None,
    current: Iterable[EntryId] = (),
    before: float | None = None,
    dry_run: bool = False,
) -> Room:
    """Remove the other builds of `names`, or of all names, and the inputs that only they came from.

    A name keeps its builds that are among `current`. If it has none there, it keeps its last built.
    """
    with pruning(store, dry_run) as remover:
        cache = _Cache(store, remover)
        for build in cache.superseded(set(current)):
            if (names is None or build.name in names) and (not before or build.created < before):
                cache.remove(build)
        staying = {entry.id for entry in ancestors(cache.datasets(), cache.known)}
        for entry in reversed(ancestors(cache.removed_datasets, cache.known)):
            # A reference takes no room to speak of, and the current code may find its key by it.
            if entry.id not in staying and entry.id.kind not in ("datasets", "references"):
                cache.remove(entry)
    return Room(remover.outcome(), cache.in_use)


def prune_to_size(store: Store, most: int, dry_run: bool = False) -> tuple[Room, int]:
    """Remove what is cheapest to lose until the cache fits. Also return the size that is left."""
    paths = [*map(store.folder, all_ids(store)), *store.work()]
    sizes = _Sizes(paths)  # before the lock, as it is slow where extractions hold many files
    with pruning(store, dry_run) as remover:
        cache = _Cache(store, remover)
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
    return Room(remover.outcome(), cache.in_use), sizes.total


class _Cache:
    """The entries as they stood when the pruning began, and which of them have gone since."""

    def __init__(self, store: Store, remover: Remover) -> None:
        records = (record_of(store, entry_id) for entry_id in all_ids(store))
        oldest_first = sorted(filter(None, records), key=lambda entry: entry.created)
        self.known = {entry.id: entry for entry in oldest_first}
        self.removed_datasets: list[Entry] = []
        self.in_use: list[Entry] = []
        self._remover, self._settled = remover, set[EntryId]()
        self._datasets = {e.id: e for e in oldest_first if e.id.kind == "datasets"}
        self._used = claims.claimed(store) | claims.being_read(store)
        self._named_in: defaultdict[EntryId, set[EntryId]] = defaultdict(set)
        for dataset in self.datasets():
            for entry_id in entries_with_paths_in(store, dataset):
                self._named_in[entry_id].add(dataset.id)

    def datasets(self) -> list[Entry]:
        """Return those that are left, oldest first."""
        return list(self._datasets.values())

    def superseded(self, current: set[EntryId]) -> list[Entry]:
        settled = {build.name for build in self.datasets() if build.id in current}
        newest = last_built(build for build in self.datasets() if build.name not in settled)
        kept = current | {build.id for build in newest}
        return [build for build in self.datasets() if build.id not in kept]

    def cheapest_first(self) -> Iterator[Entry]:
        """Yield the entries in the order in which to give them up. Some come more than once."""
        inputs = [e for e in self.known.values() if e.id.kind not in ("datasets", "references")]
        spent = {entry.id for entry in ancestors(self.datasets(), self.known)}
        yield from (entry for entry in inputs if entry.id in spent or entry.id.kind == "streamed")
        yield from self._with_their_files(self.superseded(set()))
        # These are of unfinished builds and of pipes with no `.cache`.
        yield from (entry for entry in inputs if entry.id not in spent)
        yield from self._with_their_files(self.datasets())
        # References go last, as a hit or a running build may find its key by any of them.
        if not (self._datasets or self._used):
            yield from self.known.values()

    def _with_their_files(self, datasets: list[Entry]) -> Iterator[Entry]:
        for dataset in datasets:
            yield dataset
            named = (each for each, by in self._named_in.items() if dataset.id in by)
            yield from (self.known[each] for each in named if each in self.known)

    def may_remove(self, entry: Entry) -> bool:
        if entry.id in self._settled:
            return False
        is_being_joined = EntryId("datasets", str(entry.meta.get("dataset"))) in self._used
        if entry.id in self._used or (entry.id.kind == "shards" and is_being_joined):
            self._settled.add(entry.id)
            self.in_use.append(entry)
            return False
        is_named = any(each in self._datasets for each in self._named_in.get(entry.id, ()))
        return not is_named and self._remover.may_remove(entry)

    def remove(self, entry: Entry) -> bool:
        if not self.may_remove(entry):
            return False
        self._settled.add(entry.id)
        is_gone = self._remover.remove(Removal.of(entry))
        if is_gone and entry.id in self._datasets:
            del self._datasets[entry.id]
            self.removed_datasets.append(entry)
        return is_gone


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
