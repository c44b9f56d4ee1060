"""What the names of a place's folders add to its rows: partitions' columns, and labels."""

from collections.abc import Iterable, Sequence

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
    from cachepipe.formats.text.csv_inference import survey  # few places have partitions

    def type_of(key: str) -> str:
        rows = [{key: value} for value in sorted(values[key])]
        kind = survey([rows] if rows else [], [key], [key], ".", NO_VALUE)[key].kind(".")
        return "float" if kind == "." else kind or "string"

    return {key: type_of(key) for key in values}


def classes_of(by_split: Sequence[list[str]], has_splits: bool) -> dict[str, str]:
    """Return the class of each folder that has one, given each split's folders.

    It is the name at the last level that tells each split's folders apart: the last in animals/cat,
    but the first in cat/images. So a class has one name, whatever lies above it in each split.
    """
    groups = [_below_split(folders, has_splits) for folders in by_split]
    distinct = [set(group.values()) for group in groups]
    if all(len(each) < 2 for each in distinct):
        return {}
    below = {folder: parts for group in groups for folder, parts in group.items()}
    for level in range(1, max(map(len, below.values())) + 1):
        names = {parts: parts[-min(level, len(parts))] for parts in below.values()}
        if all(len(set(map(names.get, each))) == len(each) for each in distinct):
            # Beside train/cat/images, the folder test/images is no class.
            inner = {
                name for parts in names if len(parts) >= level for name in parts[::-1][: level - 1]
            }
            return {
                folder: names[parts]
                for folder, parts in below.items()
                if len(parts) >= level or names[parts] not in inner
            }
    return {folder: "/".join(parts) for folder, parts in below.items()}


def _below_split(folders: list[str], has_splits: bool) -> dict[str, tuple[str, ...]]:
    """An archive that was unpacked into a folder of its name repeats the split, as in test/test."""
    found = {}
    for folder in folders:
        parts = splits.below_split(folder) if has_splits else folder.split("/")
        found[folder] = tuple(part for part in parts if part and "=" not in part)
    if has_splits and all(map(splits.repeats_split, folders)):
        found = {folder: parts[1:] for folder, parts in found.items()}
    return {folder: parts for folder, parts in found.items() if parts}
