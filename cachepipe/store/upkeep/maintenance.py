"""Looking after a cache: finding damage, and giving back room."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cachepipe import progress
from cachepipe.errors import CachepipeError
from cachepipe.store.entry import DamagedEntry, Entry, EntryId, checksum_of
from cachepipe.store.staging import CacheWriteError
from cachepipe.store.store import Store
from cachepipe.store.streamed import check_files_held, with_files_held
from cachepipe.store.upkeep.inventory import (
    Fault,
    all_ids,
    fault_in,
    named_builds,
    named_records,
    results_records,
    size_of,
)
from cachepipe.store.upkeep.removal import Ownership, Pruned, left_overs, pruning
from cachepipe.store.upkeep.retention import Retention


class Verified(NamedTuple):
    entries: int  # sound ones
    size: int  # their bytes, with each file counted once, all of which were read
    faults: list[Fault]


def verify(store: Store, repair: bool = False, only: Sequence[EntryId] = ()) -> Verified:
    """Read all entries through. `repair` removes the damaged, which their next use builds again."""
    sound, faults, ownership = [], [], Ownership(store)
    with progress.meter("verify", "B") as advance:
        for entry_id in only or all_ids(store):
            try:
                entry = _read_through(store, entry_id)
            except CachepipeError as error:
                if fault := fault_in(store, entry_id, error):
                    if fault.is_damage and (foreign := ownership.why_foreign(entry_id)):
                        fault = fault._replace(reason=f"{error}. {foreign.reason}", is_damage=False)
                    faults.append(_repaired(store, fault) if repair and fault.is_damage else fault)
            else:
                sound.append(entry)
                advance(entry.size)
                faults += _damaged_results(entry, repair)
    files = (entry.folder / name for entry in sound for name in entry.files)
    return Verified(len(sound), size_of(files), faults)


def _read_through(store: Store, entry_id: EntryId, tries: int = 2) -> Entry:
    try:
        entry = store.read(entry_id, check=True)
        if entry_id.kind == "streamed":
            check_files_held(entry := with_files_held(entry))
        return entry
    except DamagedEntry as damage:
        if tries > 1 and isinstance(damage.__cause__, OSError):  # a network disk may fail once
            return _read_through(store, entry_id, tries - 1)
        raise


def _damaged_results(dataset: Entry, repair: bool) -> Iterator[Fault]:
    """A dataset's table of results is no part of its rows, so a repair removes only that file."""
    for name, (_, checksum) in dataset.meta.get("index", {}).items():
        with suppress(FileNotFoundError):
            if name.startswith("results-") and checksum_of(dataset.folder / name) != checksum:
                reason = f"{name} does not match its checksum. The rows are sound"
                is_removed = repair and os.access(dataset.folder, os.W_OK)
                if is_removed:
                    (dataset.folder / name).unlink()
                yield Fault(dataset.id, dataset.name, reason, is_removed)


def _repaired(store: Store, fault: Fault) -> Fault:
    try:
        store.discard(store.folder(fault.id))
    except CacheWriteError as error:
        return fault._replace(reason=f"{fault.reason}. {error}")
    return fault._replace(removed=True)


def prune(
    store: Store,
    names: Iterable[str] = (),
    before: float | None = None,
    dry_run: bool = False,
    force: bool = False,
) -> Pruned:
    """Remove abandoned work, idle streams' files, and what finished datasets came from.

    With `names` or `before` (seconds since the epoch), remove instead the datasets that match
    both, and what only they came from. A name also covers those below it: "news" is "news/train"
    too. `before` alone also removes the older entries that no dataset came from. What is in use
    stays, unless `force` is given.
    """
    names = [names] if isinstance(names, str) else list(names)
    if names:
        # A wrong name must change nothing at all.
        named_builds([*named_records(store), *results_records(store)], names)
    with pruning(store, dry_run, force) as remover:
        cache = Retention(store, remover)
        if names or before is not None:
            old = {i: e for i, e in cache.known.items() if before is None or e.created < before}
            builds = [e for e in cache.known.values() if e.id.kind in ("datasets", "streamed")]
            # A name also covers the results of builds that did not finish.
            listed = {entry_id for build in builds for entry_id in build.inputs}
            results = (e for e in cache.known.values() if e.id.kind == "results")
            builds += [e for e in results if e.id not in listed]
            chosen = [e for e in named_builds(builds, names) if e.id in old]
            strays = [] if names else [e for e in old.values() if e.id.kind != "streamed"]
            chosen = list(filter(cache.may_remove, chosen))  # one that stays keeps its inputs
            inputs = cache.only_inputs_of(chosen, strays)
            # Inputs go first, but those whose files the rows name can go only after the rows.
            for entry in (*inputs, *chosen, *inputs):
                cache.remove(entry)
        else:
            for entry in cache.spent():
                cache.remove(entry)
            remover.remove_all(left_overs(store))
            remover.remove_stale_locks()
    return remover.outcome()
