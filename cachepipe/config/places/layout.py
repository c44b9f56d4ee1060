"""From the files at a place to their format and splits. Nothing here reads or lists anything."""

import fnmatch
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places import card, folders, kinds, shards, splits
from cachepipe.config.places.contents import Contents
from cachepipe.config.places.kinds import MEDIA, argument, listed
from cachepipe.errors import did_you_mean
from cachepipe.sources.local.folders import WILDCARD


class Layout(NamedTuple):
    format: str
    splits: dict[str, list[str]]  # each one's paths, in the order of its rows
    subset: card.Subset | None
    partitions: dict[str, str]  # the type of each column that folders give
    classes: dict[str, str]  # of media, by folder
    metadata: list[str]  # the tables that describe media
    may_lack: dict[str, bool]  # whether a split is meant to have only some numbered shards

    @property
    def reading(self) -> object:
        """All that decides how a file becomes rows."""
        stated = self.subset and (self.subset["options"], self.subset.get("features"))
        return self.format, stated, self.partitions, self.classes, self.metadata

    def metadata_of(self, split: str) -> list[str]:
        its_folders = folders.folders_of(self.splits[split])
        return [table for table in self.metadata if _describes(table, its_folders)]


def layout_of(
    contents: Contents, subset: str | None, format: str | None, wanted: Sequence[str] = ()
) -> Layout:
    """A card's other splits than those `wanted` are left out if their files are absent."""
    chosen = _chosen_subset(contents, subset)
    paths, folder = contents.paths, ""
    if chosen and (folder := _as_prefix(chosen["folder"])):
        paths = [path.removeprefix(folder) for path in paths if path.startswith(folder)]
    if not contents.is_spelled_out:
        shards.check_no_table_log(contents.shown, [*paths, *contents.table_logs])
    if chosen and chosen["patterns"]:
        format, found = _declared(contents, paths, dict(chosen["patterns"]), format, wanted)
        may_lack = {
            name: any(shards.picks_shards(each) for each in its) for name, its in chosen["patterns"]
        }
    else:
        format, found = _by_name(contents, paths, format)
        may_lack = dict.fromkeys(found, shards.picks_shards(contents.pattern))
    its_folders = folders.folders_of(path for its in found.values() for path in its)
    partitions = {} if format == "webdataset" else folders.partition_types(its_folders)
    classes, metadata = {}, []
    if format in MEDIA:
        tables = kinds.without_leftovers(list(filter(kinds.is_metadata, paths)))
        metadata = [folder + path for path in tables if _describes(path, its_folders)]
        # Files that were all asked for as one split may have a class that is called train.
        has_splits = list(found) != ["train"] or all(map(splits.is_named, its_folders))
        by_split = [folders.folders_of(its) for its in found.values()]
        classes = {} if metadata else folders.classes_of(by_split, has_splits)
        classes = {f"{folder}{name}": label for name, label in classes.items()}
    if folder:
        found = {name: [folder + path for path in its] for name, its in found.items()}
    return Layout(format, found, chosen, partitions, classes, metadata, may_lack)


def _describes(metadata: str, its_folders: Sequence[str]) -> bool:
    """Whether a metadata file lies in or above any of the folders."""
    top = metadata[: metadata.rfind("/") + 1]
    return any(f"{folder}/".startswith(top) for folder in its_folders)


def paths_of(contents: Contents, layout: Layout, split: str) -> list[str]:
    """Return a split's files, if they are whole. A fault in another split does not matter."""
    paths = layout.splits[split]
    if not contents.is_spelled_out and layout.format not in MEDIA:
        shards.check_whole(contents.shown, paths, may_lack=layout.may_lack[split])
        if not (contents.is_one_split or (layout.subset and layout.subset["patterns"])):
            kinds.check_one_layout(contents.shown, paths)
    return paths


def _by_name(
    contents: Contents, paths: list[str], format: str | None
) -> tuple[str, dict[str, list[str]]]:
    if contents.is_spelled_out:
        format, paths = kinds.named(contents.shown, paths, format)
    else:
        format, paths = _listed(contents, kinds.without_leftovers(paths), format)
    if contents.is_one_split:
        return format, {"train": paths}
    try:
        return format, splits.by_name(paths, are_rows=format in MEDIA)
    except splits.Unclear as unclear:
        if contents.is_spelled_out and not any(map(splits.is_plainly_named, paths)):
            return format, {"train": paths}
        reason, files = unclear.args
        raise PlaceError(
            f"The splits of {contents.shown} are unclear: {reason}: {listed(files, 10)}. To read "
            f"all files as one split, give the place in a list: load([{contents.shown!r}]). "
            "Otherwise give a pattern or a list of the files that you want, rename them, or list "
            f"each split's files under `configs` in a {card.FILE_NAME}."
        ) from None


def _listed(contents: Contents, paths: list[str], format: str | None) -> tuple[str, list[str]]:
    format, found = kinds.chosen(contents.shown, paths, format)
    return format, list(filter(set(found).__contains__, paths))


def _chosen_subset(contents: Contents, name: str | None) -> card.Subset | None:
    subsets = {subset["name"]: subset for subset in contents.subsets}
    if not subsets:
        if name in (None, "default"):  # the Hub's name for the one subset of such a dataset
            return None
        raise PlaceError(
            f"{contents.shown} has no subset {name!r}, as no {card.FILE_NAME} there has `configs`. "
            "To read one of its folders, add that folder to the place."
        )
    if name is None:
        if len(candidates := card.defaults_among(contents.subsets)) > 1:
            raise PlaceError(
                f"{contents.shown} has {len(subsets):,} subsets: {listed(subsets, 100)}. Choose "
                f"one with {argument('subset', candidates[0])}."
            )
        name = candidates[0]
    if name not in subsets:
        raise PlaceError(f"{contents.shown} has no subset {name!r}. {did_you_mean(name, subsets)}")
    if unsupported := subsets[name]["unsupported"]:
        raise PlaceError(
            f"The {card.FILE_NAME} of {contents.shown} gives the subset {name!r} the parameter "
            f"`{unsupported[0]}`, which cachepipe's readers lack. To read the files without it, "
            "give a pattern of them in place of their folder."
        )
    return subsets[name]


def _as_prefix(folder: str) -> str:
    folder = posixpath.normpath(folder).strip("/")
    return "" if folder in ("", ".") else f"{folder}/"


def _declared(
    contents: Contents,
    paths: list[str],
    patterns: dict[str, list[str]],
    format: str | None,
    wanted: Sequence[str],
) -> tuple[str, dict[str, list[str]]]:
    """Return the format of the files that a card gives its splits, and each split's files."""
    needed = [split for split in wanted if split in patterns] or list(patterns)
    found = {split: _of_split(contents, paths, patterns[split], format, split) for split in needed}
    stated, format = (
        format,
        format or kinds.named(contents.shown, [its[0] for _, its in found.values()], None)[0],
    )
    for split in patterns.keys() - needed:  # they count for types and classes
        with suppress(PlaceError):
            found[split] = _of_split(contents, paths, patterns[split], stated, split)
    fitting = (split for split in patterns if split in found and found[split][0] == format)
    return format, {split: found[split][1] for split in fitting}


def _of_split(
    contents: Contents, paths: list[str], patterns: list[str], format: str | None, split: str
) -> tuple[str, list[str]]:
    found, named, lacking, known = [], set(), [], set(paths)
    for pattern in map(posixpath.normpath, patterns):
        if pattern in known:
            found.append(pattern)
            named.add(pattern)
        elif WILDCARD.search(pattern):
            found += kinds.without_leftovers(_matching(paths, pattern), pattern)
        else:
            lacking.append(pattern)
    # As on the Hub, one of several patterns may match nothing, but a named file must exist.
    if lacking or not found:
        raise PlaceError(
            f"The {card.FILE_NAME} of {contents.shown} gives the split {split!r} the files "
            f"{listed(lacking or patterns)}, which are not there. Fetch them, or give a pattern of "
            "the files that you have in place of their folder."
        )
    found = list(dict.fromkeys(found))
    matched = [path for path in found if path not in named]
    if not named or any(map(kinds.format_of, matched)):
        named.update(kinds.chosen(contents.shown, matched, format)[1])
    return kinds.named(contents.shown, [path for path in found if path in named], format)


def _matching(paths: Sequence[str], pattern: str) -> list[str]:
    """`*` stays within a folder, and `**` does not."""
    wanted = pattern.split("/")

    def fits(parts: list[str], wanted: list[str]) -> bool:
        if not (parts and wanted):
            return not (parts or wanted)
        if wanted[0] == "**":
            rests = (parts[skipped:] for skipped in range(len(parts)))
            return len(wanted) == 1 or any(fits(rest, wanted[1:]) for rest in rests)
        return fnmatch.fnmatchcase(parts[0], wanted[0]) and fits(parts[1:], wanted[1:])

    start = WILDCARD.split(pattern)[0]
    return [path for path in paths if path.startswith(start) and fits(path.split("/"), wanted)]
