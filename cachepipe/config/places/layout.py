"""From the files at a place to their format and splits. Nothing here reads or lists anything."""

import fnmatch
import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places import card, splits
from cachepipe.config.places.contents import Contents
from cachepipe.errors import did_you_mean
from cachepipe.formats.compression import without_suffix
from cachepipe.sources.local.folders import WILDCARD

FORMATS = {
    "parquet": (".parquet", ".pq", ".geoparquet", ".gpq"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "lines": (".txt",),
}
_FORMAT_OF = {ending: name for name, endings in FORMATS.items() for ending in endings}
# These may well hold rows, so to pass over them in silence could give a part of a dataset.
_UNREADABLE = (".zip", ".tar", ".tgz", ".7z", ".lz4", ".arrow", ".feather", ".orc", ".avro")
_NOT_DATA = re.compile(
    r"(readme|licen[sc]e)(\.txt)?|.*\.(md|py)|_success|dummy_data\.zip"
    r"|(config|dataset_infos?|dataset_dict)\.json",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    format: str
    splits: dict[str, list[str]]  # each one's paths, in the order of its rows
    options: dict[str, Any]  # those that the card gives


def layout_of(
    contents: Contents, subset: str | None, format: str | None, split: str | None = None
) -> Layout:
    """If a card lists `split`, its other splits are left out, as their files may be absent."""
    chosen = _chosen_subset(contents, subset)
    paths, folder = contents.paths, ""
    if chosen and (folder := _as_prefix(chosen["folder"])):
        paths = [path.removeprefix(folder) for path in paths if path.startswith(folder)]
    if chosen and chosen["patterns"]:
        wanted = [pair for pair in chosen["patterns"] if pair[0] == split] or chosen["patterns"]
        found = {name: _declared(contents, paths, its, format, name) for name, its in wanted}
    else:
        visible = paths if contents.is_spelled_out else [p for p in paths if _is_data(p)]
        found = splits.by_name(_readable(contents, visible, format))
    found = {name: [folder + path for path in its] for name, its in found.items()}
    format = format or _one_format(contents, [path for its in found.values() for path in its])
    return Layout(format, found, chosen["options"] if chosen else {})


def _ending_of(path: str) -> str:
    return posixpath.splitext(without_suffix(path))[1].lower()


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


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
        defaults = [n for n, subset in subsets.items() if subset["is_default"] or n == "default"]
        if len(candidates := defaults or list(subsets)) > 1:
            raise PlaceError(
                f"{contents.shown} has {len(subsets):,} subsets: {listed(subsets, 100)}. Choose "
                f"one with {_argument('subset', candidates[0])}."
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
    contents: Contents, paths: list[str], patterns: list[str], format: str | None, split: str
) -> list[str]:
    """Return the files that a card's patterns give a split."""
    found, lacking, known = [], [], set(paths)
    for pattern in map(posixpath.normpath, patterns):
        if pattern in known:
            found.append(pattern)
        elif WILDCARD.search(pattern):
            found += [path for path in _matching(paths, pattern) if _is_data(path, pattern)]
        else:
            lacking.append(pattern)
    # As on the Hub, one of several patterns may match nothing, but a named file must exist.
    if lacking or not found:
        raise PlaceError(
            f"The {card.FILE_NAME} of {contents.shown} gives the split {split!r} the files "
            f"{listed(lacking or patterns)}, which are not there. Fetch them, or give a pattern of "
            "the files that you have in place of their folder."
        )
    return _readable(contents, list(dict.fromkeys(found)), format)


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


def _is_data(path: str, pattern: str = "") -> bool:
    """Hidden names, and folders such as __MACOSX, count only if the pattern spells them."""
    *folders, name = path.split("/")
    special = [part for part in folders if part.startswith((".", "__"))]
    is_hidden = name.startswith(".") or not set(special) <= set(pattern.split("/"))
    return not (is_hidden or _NOT_DATA.fullmatch(name))


def _readable(contents: Contents, paths: list[str], format: str | None) -> list[str]:
    """A stated format takes the files that are named for it, or all if none is."""
    if format:
        found = [path for path in paths if _ending_of(path) in FORMATS[format]]
        found = paths if contents.is_spelled_out else found or paths
    else:
        found = [path for path in paths if _ending_of(path) in (*_FORMAT_OF, *_UNREADABLE)]
        if contents.is_spelled_out and len(found) < len(paths):
            raise _unknown_format(contents, sorted(set(paths) - set(found)))
    if not found:
        raise _unknown_format(contents, paths)
    return found


def _one_format(contents: Contents, paths: list[str]) -> str:
    by_format: dict[str, list[str]] = {}
    for path in paths:
        by_format.setdefault(_FORMAT_OF.get(ending := _ending_of(path), ending), []).append(path)
    readable = [format for format in FORMATS if format in by_format]
    if not readable:
        raise _unknown_format(contents, paths)
    if len(by_format) > 1:
        kinds = "; ".join(f"{kind} ({listed(its, 3)})" for kind, its in by_format.items())
        raise PlaceError(
            f"{contents.shown} has files of {len(by_format)} formats: {kinds}. Choose one with "
            f"{_argument('format', readable[0])}, or give a pattern of the files that you want."
        )
    return readable[0]


def _unknown_format(contents: Contents, paths: list[str]) -> PlaceError:
    if not paths:
        return PlaceError(f"{contents.shown} has no data files. Check the path.")
    return PlaceError(
        f"{contents.shown} has no file that is named as Parquet, JSON Lines, CSV, TSV or text, "
        f"only {listed(paths, 3)}. If that is what they hold, say which with "
        f"{_argument('format', 'csv')}: one of {', '.join(FORMATS)}. For archives, images or "
        "audio, write a TOML definition or a Pipe."
    )


def _argument(name: str, value: str) -> str:
    return f"{name}={value!r} (in a command, --arg {shlex.quote(f'{name}={value}')})"
