"""What the names of a place's folders add to its rows: partitions' columns, and labels."""

from collections.abc import Iterable

from cachepipe.config.places import splits
from cachepipe.formats.partitions import partitions_in
from cachepipe.formats.text.column_types import NO_VALUE


def folders_of(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(path.rpartition("/")[0] for path in paths))


def partition_types(folders: Iterable[str]) -> dict[str, str]:
    """Return the type of each column that folders such as lang=en give."""
    values: dict[str, set[str]] = {}
    for folder in folders:
        for key, value in partitions_in(folder).items():
            values.setdefault(key, set()).update([] if value is None else [value])
    if not values:
        return {}
    from cachepipe.formats.text.csv_inference import survey  # which loads Arrow's kernels

    def type_of(key: str) -> str:
        rows = [{key: value} for value in sorted(values[key])]
        kind = survey([rows] if rows else [], [key], ".", NO_VALUE)[key].kind(".")
        return "float" if kind == "." else kind or "string"

    return {key: type_of(key) for key in values}


def classes_of(folders: list[str], has_splits: bool) -> dict[str, str]:
    """Return the class of each folder that has one. There are none unless there are two."""
    below = {}
    for folder in folders:
        parts = splits.below_split(folder) if has_splits else folder.split("/")
        if parts := [part for part in parts if part and "=" not in part]:
            below[folder] = tuple(parts)
    distinct = set(below.values())
    if len(distinct) < 2:
        return {}
    # One level may tell all apart: the last in animals/cat, but the first in cat/images.
    for level in range(1, max(map(len, distinct)) + 1):
        names = {parts: parts[-min(level, len(parts))] for parts in distinct}
        if len(set(names.values())) == len(distinct):
            return {folder: names[parts] for folder, parts in below.items()}
    return {folder: "/".join(parts) for folder, parts in below.items()}
