"""Which entries a cache must keep, and which it can best do without. Every prune asks here.

An entry must stay while a build or a reader uses it, or while a dataset's rows name its files.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cachepipe.store.entry import Entry, EntryId
from cachepipe.store.locks import claims
from cachepipe.store.locks.readers import without_readers
from cachepipe.store.store import Store
from cachepipe.store.upkeep.inventory import (
    all_ids,
    ancestors,
    entries_with_paths_in,
    last_built,
    record_of,
)
from cachepipe.store.upkeep.removal import Removal, Remover


def is_only_an_input(entry: Entry) -> bool:
    """Return whether no hit needs it. A hit on an unpinned source reads a reference."""
    return entry.id.kind not in ("datasets", "references")


def _dataset_of(shard: Entry) -> EntryId | None:
    """Return the dataset that a shard was built for."""
    is_shard = shard.id.kind == "shards"
    return EntryId("datasets", str(shard.meta.get("dataset"))) if is_shard else None


class Retention:
    """The entries as they stood when the pruning began, and which of them have gone since."""

    def __init__(self, store: Store, remover: Remover) -> None:
        records = (record_of(store, entry_id) for entry_id in all_ids(store))
        oldest_first = sorted(filter(None, records), key=lambda entry: entry.created)
        self.known = {entry.id: entry for entry in oldest_first}
        self.removed_datasets: list[Entry] = []
        self._remover, self._settled = remover, set[EntryId]()
        self._gone: set[EntryId] = set()
        self._datasets = {e.id: e for e in oldest_first if e.id.kind == "datasets"}
        self._claimed = set() if remover.is_forced else claims.claimed(store)
        self._used = set() if remover.is_forced else self._claimed | claims.being_read(store)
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

    def spent(self) -> Iterator[Entry]:
        """Yield what finished datasets came from, and streams' files.

        Inputs come before what lists them, so that an interrupted prune can find the rest.
        """
        inputs = ancestors(self.datasets(), self.known)
        # A dataset's results stay with it, as its shards do.
        yield from (e for e in reversed(inputs) if is_only_an_input(e) and e.id.kind != "results")
        listed, built = {e.id for e in inputs}, {e.name: e.created for e in self.datasets()}
        for entry in self.known.values():
            # No record lists the shards of a build that another process finished first.
            is_of_a_rival = _dataset_of(entry) in self._datasets
            is_unused = entry.id.kind == "results" and entry.id not in listed
            is_overtaken = is_unused and entry.created < built.get(entry.name, 0)
            if (
                entry.id.kind == "streamed"
                or is_of_a_rival
                or is_overtaken
                or self._is_stranded(entry)
            ):
                yield entry

    def _is_stranded(self, entry: Entry) -> bool:
        """Whether it selects from an extraction that is gone, as a killed build may leave it."""
        return entry.id.kind == "selections" and any(
            each.kind == "extractions" and (each in self._gone or each not in self.known)
            for each in entry.inputs
        )

    def only_inputs_of(self, going: list[Entry], others: Iterable[Entry] = ()) -> list[Entry]:
        """Return the inputs of the datasets `going`, and the `others`, that no other came from."""
        going_ids = {entry.id for entry in going}
        staying = [dataset for dataset in self.datasets() if dataset.id not in going_ids]
        kept = {entry.id for entry in ancestors(staying, self.known)}
        found = {entry.id: entry for entry in (*reversed(ancestors(going, self.known)), *others)}
        return [e for e in found.values() if e.id not in kept and e.id.kind != "datasets"]

    def cheapest_first(self) -> Iterator[Entry]:
        """Yield the entries in the order in which to give them up. Some come more than once."""
        spent = {entry.id for entry in self.spent()}
        yield from (entry for entry in self.known.values() if entry.id in spent)
        yield from self._with_their_files(self.superseded(set()))
        # These are of unfinished builds and of pipes with no `.cache`.
        yield from (e for e in self.known.values() if is_only_an_input(e) and e.id not in spent)
        yield from self._with_their_files(self.datasets())
        # References go last, as a hit or a running build may find its key by any of them.
        if not (self._datasets or self._used or self._remover.in_use):
            yield from self.known.values()

    def _with_their_files(self, datasets: list[Entry]) -> Iterator[Entry]:
        for dataset in datasets:
            yield dataset
            named = (each for each, by in self._named_in.items() if dataset.id in by)
            yield from (self.known[each] for each in named if each in self.known)

    def may_remove(self, entry: Entry) -> bool:
        with without_readers(entry.folder) as is_free:
            return self._may_remove(entry, is_free)

    def _may_remove(self, entry: Entry, has_no_reader: bool) -> bool:
        if entry.id in self._settled:
            return False
        is_locked = not (has_no_reader or self._remover.is_forced)
        if is_locked or entry.id in self._used or _dataset_of(entry) in self._claimed:
            self._settled.add(entry.id)
            self._remover.in_use.append(entry)
            return False
        is_named = any(each in self._datasets for each in self._named_in.get(entry.id, ()))
        return not is_named and self._remover.may_remove(entry)

    def remove(self, entry: Entry) -> bool:
        with without_readers(entry.folder) as is_free:
            if not self._may_remove(entry, is_free):
                return False
            self._settled.add(entry.id)
            is_gone = self._remover.remove(Removal.of(entry))
        if is_gone:
            self._gone.add(entry.id)
            if self._datasets.pop(entry.id, None):
                self.removed_datasets.append(entry)
        return is_gone
