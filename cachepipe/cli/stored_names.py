"""Reading a command's words as names in the cache, which serve without the datasets' code."""

from cachepipe.cli.selection import Selection, Stopped, build_named
from cachepipe.config import lookup
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.store import Entry, Store
from cachepipe.store.upkeep.inventory import (
    dataset_records,
    last_built,
    name_and_digits,
    named,
    named_records,
    results_records,
)


def split_by_code(selection: Selection) -> tuple[list[Entry], list[CachedDataset | Stopped]]:
    """Return the builds under the words that only the cache knows, and the other datasets."""
    stored: list[Entry] = []
    with_code = []
    records = dataset_records(Store())
    for word in selection.names:
        names = None if lookup.is_name(word.partition(":")[0], ()) else as_stored(word, selection)
        builds = [named(records, name) for name in names or ()]
        if builds and all(builds) and not build_named(word):
            stored += (build for its_builds in builds for build in its_builds)
        else:
            with_code.append(word)
    if selection.names and not with_code:
        return stored, []
    return stored, selection._replace(names=with_code).cached_datasets("list")


def only_stored(selection: Selection) -> list[Entry]:
    """Return each word's last build, if all are whole names in the cache and mean nothing else."""
    words = selection.names
    has_options = selection.configs or selection.args or selection.splits or selection.sample
    if has_options or any(":" in w or lookup.is_place(w) or lookup.is_name(w, ()) for w in words):
        return []
    last = {build.name: build for build in last_built(dataset_records(Store()))}
    return [last[word] for word in words] if last.keys() >= set(words) else []


def as_stored(word: str, selection: Selection) -> list[str] | None:
    """Return the names in the cache that `word` means.

    Return None if only the dataset's own function can say what it is cached as.
    """
    if selection.configs or selection.args or lookup.is_place(word):
        return None
    if name_and_digits(word)[1] and not lookup.is_name(word, ()):
        return [word]
    name, colon, splits = word.partition(":")
    folder = f"{name}-sample" if selection.sample else name
    if colon and selection.splits:
        return None  # which is a wrong call
    lists = [splits] if colon else selection.splits
    names = [f"{folder}/{split.strip()}" for each in lists for split in each.split(",")] or [folder]
    records = [*named_records(Store()), *results_records(Store())]
    are_held = [bool(named(records, each)) for each in names]
    if lookup.is_name(name, ()):
        return names if all(are_held) else None
    is_module_and_function = colon and not any(are_held)
    return None if is_module_and_function else names
