"""From a TOML definition that describes a dataset to a function over the public stages."""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any

from cachepipe.config import formats, rows
from cachepipe.config.mistakes import WrongCall
from cachepipe.config.schema import DeclaredEntry, SplitTable
from cachepipe.errors import CachepipeError
from cachepipe.keys import versioned
from cachepipe.pipe import Dataset, Manifest, Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.sources import Listing, Source, urls

Root = str | os.PathLike[str] | None
Files = Source | Sequence[Source]  # what a `url` gives, or a `glob` or an `expand`
Sources = Mapping[str, Files]

_ARCHIVE_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz|tzst|zip)$", re.IGNORECASE)
# One part of a split archive. Extracting it fails with advice on how to join the parts.
_PART_NAME = re.compile(
    r"\.(z\d\d+|(tar|tgz|zip|gz|bz2|xz|zst)[._-](part[._-]?\d+|(part[._-]?)?a[a-z]|\d\d+))$",
    re.IGNORECASE,
)
_COMPRESSED_NAME = re.compile(r"\.(gz|bz2|xz|zstd?)$", re.IGNORECASE)


def function_of(entry: DeclaredEntry, sources: Sources, small: Sources) -> Callable[..., Any]:
    """Return a function that is called as a user's own would be. `small` are the samples."""
    splits = entry.all_splits
    every_split = tuple(splits) if entry.splits else None  # with None, `load` gives no tuple

    def dataset(root: Root = None, split: Any = every_split, sample: bool = False) -> Dataset:
        name = split or "train"
        if name not in splits:
            raise WrongCall(f"{entry.name} has no split {name!r}. Its one split is 'train'.")
        chosen = small if sample else sources
        if lacking := [source for source in sources if source not in chosen]:
            raise WrongCall(f"the source {lacking[0]!r} has no `sample` file.")
        archives = {
            key
            for key, files in sources.items()
            if _is_extracted(entry, key, files) or is_folder(chosen[key])
        }
        files = _files(entry, splits[name], chosen, archives, root)
        path = f"{entry.name}{'-sample' if sample else ''}/{name}"
        result = _rows(entry, files, path)
        if cached := cached_of(result):
            cached.expect(if_empty=f"{path} has no rows. {_why_empty(splits[name])}")
        return result

    def without_sample(root: Root = None, split: Any = every_split) -> Dataset:
        return dataset(root, split)

    return dataset if small else without_sample


def is_folder(files: Files) -> bool:
    return isinstance(files, Source) and urls.is_local(files.url) and os.path.isdir(files.url)


def _is_extracted(entry: DeclaredEntry, key: str, files: Files) -> bool:
    if isinstance(files, Source):
        names = [key, urls.file_name(files.url)]
    elif isinstance(files, Listing):
        names = [key, urls.around_path(files.pattern.url)[1]]
    else:
        names = [key, *(source.name for source in files)]
    kinds = [_ARCHIVE_NAME, _PART_NAME]
    # Extracting a compressed `url` gives one member, named without the suffix.
    # The files of a `glob` or an `expand` are left to the readers, which inflate as they read.
    if isinstance(files, Source) or entry.format == "files":
        kinds.append(_COMPRESSED_NAME)
    return entry.format == "webdataset" or any(kind.search(n) for kind in kinds for n in names)


def _rows(entry: DeclaredEntry, files: Pipe, name: str) -> Dataset:
    if entry.format == "webdataset":
        return files.group().cache(name)
    if entry.label is not None:
        encoding = entry.encoding if "encoding" in entry.model_fields_set else None
        return files.map(partial(labelled_row, encoding, entry.label), parallel=True).cache(name)
    return formats.dataset_of(entry.reading(is_place=False), files, name)


def _files(
    entry: DeclaredEntry, split: SplitTable, sources: Sources, archives: set[str], root: Root
) -> Pipe:
    chooses_members = split.members is not None or split.manifest is not None or split.nested
    parts = []
    for is_archive, names in itertools.groupby(
        split.sources or (), lambda name: bool(chooses_members) or name in archives
    ):
        for run in _runs([sources[name] for name in names]):
            part = Pipe(run, root=root, name=entry.name).download()
            # Whole, so that all splits share one extraction, whatever their `members`.
            parts.append(part.extract(layout=entry.layout) if is_archive else part)  # type: ignore[arg-type]
    files = reduce(Pipe.concat, parts)
    for pattern in split.nested or ():
        files = _matching(files, pattern).extract(layout=entry.layout)  # type: ignore[arg-type]
    if manifest := split.manifest:
        name_fn = None if manifest.member == "{}" else partial(rows.member_name, manifest.member)
        listed = Manifest(sources[manifest.source], name_fn, missing=manifest.missing)  # type: ignore[arg-type]
        files = files.filter_by_manifest(listed)
    return files if split.members is None else _matching(files, split.members)


def _runs(all_files: list[Files]) -> Iterator[Sequence[Source]]:
    """Join neighbouring sources into one list. A listing stays apart, so that it stays lazy."""
    for is_listing, run in itertools.groupby(all_files, lambda files: isinstance(files, Listing)):
        lists = [[files] if isinstance(files, Source) else files for files in run]
        yield from lists if is_listing else [[source for each in lists for source in each]]


def _matching(members: Pipe, pattern: str) -> Pipe:
    return members.filter(partial(rows.matches, pattern.removeprefix("./")), parallel=True)


def _why_empty(split: SplitTable) -> str:
    patterns = [*(split.nested or ()), *([] if split.members is None else [split.members])]
    if not patterns:
        return "Its files are empty, or hold only a header, or `skip` passes over all they hold."
    return (
        f"No member matches {' and then '.join(map(repr, patterns))}, or those that do are empty. "
        'The pattern is matched against a member\'s whole path, so "*/train.csv" finds one in any '
        "folder."
    )


@versioned("config.labelled_row", 1)
def labelled_row(encoding: str | None, pattern: str, file: Any) -> dict[str, Any]:
    if not (found := _label_pattern(pattern).search(file.name)):
        raise CachepipeError(
            f"The path {file.name!r} does not end like the pattern label = {pattern!r}. Mend the "
            "pattern, or leave such files out with `members`. Only the files of a folder or an "
            "archive have folders in their paths."
        )
    return {**rows.file_row(encoding, file), "label": found[1]}


@cache
def _label_pattern(pattern: str) -> re.Pattern[str]:
    meanings = {"{}": "([^/]+)", "*": "[^/]*"}
    pieces = re.split(r"(\{\}|\*)", pattern)
    return re.compile(rf"(?:^|/){''.join(meanings.get(p) or re.escape(p) for p in pieces)}\Z")
