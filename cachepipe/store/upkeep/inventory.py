"""What a cache holds, and which entry came from which."""

import mmap
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.store.entry import FORMAT_VERSION, DamagedEntry, Entry, EntryId, Kind, record_in
from cachepipe.store.locks import owner
from cachepipe.store.older import recency, unlisted_real_files
from cachepipe.store.store import Store
from cachepipe.store.streamed import with_files_held


class Fault(NamedTuple):
    id: EntryId
    name: str  # empty if its record cannot be read
    reason: str
    removed: bool = False
    is_damage: bool = True  # if not, it may be sound, and is only not for this process to read


class Lineage(NamedTuple):
    dataset: Entry
    inputs: tuple[Entry, ...]  # all that it came from and that is still here, nearest first


class Unfinished(NamedTuple):
    path: Path
    size: int
    is_abandoned: bool


class Inventory(NamedTuple):
    datasets: list[Lineage]  # by name, and then oldest first
    streamed: list[Entry]  # each with the files that it holds now
    unused: list[Entry]  # no finished dataset came from these
    damaged: list[Fault]
    foreign: list[Fault]  # as a remote's entries, a later release's, or another user's
    unfinished: list[Unfinished]
    size: int  # of all of it, each file counted once


def inventory(store: Store) -> Inventory:
    """Describe the cache from its records. This reads no data and writes nothing."""
    sound: dict[EntryId, Entry] = {}
    faults: list[Fault] = []
    for entry_id in all_ids(store):
        try:
            sound[entry_id] = store.read(entry_id)
        except CachepipeError as error:
            faults += filter(None, [fault_in(store, entry_id, error)])
    datasets = [entry for entry in sound.values() if entry.id.kind == "datasets"]
    datasets.sort(key=lambda entry: (entry.name, entry.created))
    lineages = [Lineage(entry, tuple(ancestors([entry], sound))) for entry in datasets]
    used = {entry.id for dataset, inputs in lineages for entry in (dataset, *inputs)}
    streamed = [with_files_held(entry) for entry in sound.values() if entry.id.kind == "streamed"]
    streamed.sort(key=lambda entry: (entry.name, entry.created))
    used |= {entry.id for entry in streamed}
    unused = [entry for entry in sound.values() if entry.id not in used]
    unfinished = [
        Unfinished(path, size_of([path]), owner.is_abandoned(path)) for path in store.work()
    ]
    folders = [entry.folder for entry in sound.values()]
    folders += (store.folder(fault.id) for fault in faults)
    size = size_of([*folders, *(work.path for work in unfinished)])
    damaged = [fault for fault in faults if fault.is_damage]
    foreign = [fault for fault in faults if not fault.is_damage]
    return Inventory(lineages, streamed, unused, damaged, foreign, unfinished, size)


def all_ids(store: Store) -> list[EntryId]:
    return [entry_id for kind in get_args(Kind) for entry_id in store.ids(kind)]


def record_of(store: Store, entry_id: EntryId) -> Entry | None:
    """Return what an entry says of itself, whatever the state of its other files."""
    folder = store.folder(entry_id)
    with suppress(OSError, DamagedEntry):
        return Entry.from_record(record_in(folder), folder, entry_id)
    return None


def dataset_records(store: Store) -> list[Entry]:
    """Return the record of each dataset that has a sound one."""
    return [entry for each in store.ids("datasets") if (entry := record_of(store, each))]


def named_records(store: Store) -> list[Entry]:
    """Return the records of all that `prune` takes by name: datasets, whole or streamed."""
    streamed = (record_of(store, each) for each in store.ids("streamed"))
    return [*dataset_records(store), *filter(None, streamed)]


def results_records(store: Store) -> list[Entry]:
    """Return the records of what functions made of single items. Each has its dataset's name."""
    return [entry for each in store.ids("results") if (entry := record_of(store, each))]


def last_built(datasets: Iterable[Entry]) -> list[Entry]:
    """Return the newest build of each name. An older release's never supersedes this one's."""
    in_order = sorted(datasets, key=lambda entry: (entry.name, recency(entry)))
    return list({entry.name: entry for entry in in_order}.values())


def name_and_digits(word: str) -> tuple[str, str | None]:
    """Read NAME@KEY. The whole word may also be a name, which callers try first."""
    found = re.fullmatch(r"(.+)@([0-9a-fA-F]{1,32})", word)
    return (found[1], found[2].lower()) if found else (word, None)


def named_builds(
    builds: list[Entry], words: Sequence[str], holder: str = "The cache"
) -> list[Entry]:
    """Return the builds that `words` cover, or all if there are none. Each must cover some."""
    chosen: dict[EntryId, Entry] = {}
    for word in words:
        if not (found := named(builds, word)):
            name, digits = name_and_digits(word)
            if digits and (others := named(builds, name)):
                listed = ", ".join(dict.fromkeys(f"{e.name}@{_key(e)[:8]}" for e in others[:10]))
                raise ValueError(f"{holder} has no build {word}. It has {listed}.")
            choices = sorted({n for e in builds for n in (e.name, e.name.partition("/")[0])})
            hint = did_you_mean(word, choices) if choices else "It holds none."
            raise ValueError(f"{holder} has no dataset named {word!r}. {hint}")
        chosen |= {entry.id: entry for entry in found}
    return list(chosen.values()) if words else builds


def named(datasets: Iterable[Entry], word: str) -> list[Entry]:
    """Return the build NAME@KEY, or those of a name and below it: "news" is "news/train" too."""
    datasets, (name, digits) = list(datasets), name_and_digits(word)
    if (found := _below(datasets, word)) or not digits:
        return found
    its_builds = _below(datasets, name) or _below(datasets, name.replace(":", "/"))
    found = [entry for entry in its_builds if _key(entry).startswith(digits)]
    if len(keys := sorted(set(map(_key, found)))) > 1:
        raise ambiguous(name, digits, keys)
    return found


def ambiguous(name: str, digits: str, keys: Sequence[str]) -> CachepipeError:
    return CachepipeError(
        f"{len(keys)} builds of {name} have a key that begins with {digits}: "
        f"{', '.join(keys)}. Give more of its digits."
    )


def _key(build: Entry) -> str:
    return str(build.meta["dataset"]) if build.id.kind == "streamed" else build.id.key


def _below(datasets: list[Entry], name: str) -> list[Entry]:
    prefix = f"{name.rstrip('/')}/"
    # Ignore letter case only if no name matches exactly, so that no second dataset is taken.
    return [e for e in datasets if f"{e.name}/".startswith(prefix)] or [
        e for e in datasets if f"{e.name}/".casefold().startswith(prefix.casefold())
    ]


def fault_in(store: Store, entry_id: EntryId, error: Exception) -> Fault | None:
    """An entry that was pruned while it was being looked at is not at fault."""
    from cachepipe.store.foreign import why_foreign  # not needed by a hit

    if not os.path.lexists(store.folder(entry_id)):
        return None
    record = record_of(store, entry_id)
    name, foreign = record.name if record else "", why_foreign(store.folder(entry_id))
    if foreign:
        reason = f"{error}. {foreign.reason}" if foreign.may_move else foreign.reason
        return Fault(entry_id, name, reason, is_damage=False)
    return Fault(entry_id, name, str(error), is_damage=isinstance(error, DamagedEntry))


def ancestors(entries: Iterable[Entry], known: Mapping[EntryId, Entry]) -> list[Entry]:
    """Return what `entries` came from, directly or not, nearest first."""
    queue = [source for entry in entries for source in entry.inputs]
    found: dict[EntryId, Entry] = {}
    for entry_id in queue:
        if entry_id in known and entry_id not in found:
            found[entry_id] = known[entry_id]
            queue += known[entry_id].inputs
    return list(found.values())


def entries_with_paths_in(store: Store, dataset: Entry) -> list[EntryId]:
    """Return the entries whose files the dataset's rows name."""
    unlisted = unlisted_real_files(dataset, lambda entry_id: record_of(store, entry_id))
    if unlisted and "extractions" in kinds_with_paths_in(dataset.folder, dataset.files):
        return unlisted
    return [EntryId(*pair) for pair in dataset.meta.get("holds_paths", {}).get("entries", ())]


def kinds_with_paths_in(folder: Path, names: Collection[str]) -> set[Kind]:
    """Return the kinds of entry whose files' paths stand anywhere in these files."""
    kinds: tuple[Kind, ...] = ("downloads", "extractions")
    return {kind for kind in kinds if holds_text(folder, names, f"/v{FORMAT_VERSION}/{kind}/")}


def holds_text(folder: Path, names: Collection[str], text: str) -> bool:
    for name in names:
        with (
            suppress(OSError, ValueError),
            open(folder / name, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if data.find(text.encode()) >= 0:
                return True
    return False


def sizes_without_repeats(entries: Iterable[Entry]) -> Iterator[tuple[Entry, int]]:
    """Yield each entry with its size, less the files that are hard links of an earlier one's."""
    seen: set[tuple[int, int]] = set()
    for entry in entries:
        size = entry.size
        # Loose files are never linked, and there may be millions of them.
        for name, info in entry.files.items() if entry.meta.get("layout") != "files" else ():
            with suppress(OSError):
                status = os.stat(entry.folder / name)
                size -= info.size if (inode := (status.st_dev, status.st_ino)) in seen else 0
                seen.add(inode)
        yield entry, size


def size_of(paths: Iterable[Path]) -> int:
    files = (status for path in paths for status in files_under(path))
    return sum({(status.st_dev, status.st_ino): status.st_size for status in files}.values())


def files_under(path: Path) -> Iterator[os.stat_result]:
    """Links are not followed, and what vanishes meanwhile is passed over."""
    pending = [str(path)]
    while pending:
        with suppress(OSError):
            if stat.S_ISDIR((status := os.lstat(current := pending.pop())).st_mode):
                pending += (f"{current}/{name}" for name in os.listdir(current))
            else:
                yield status
