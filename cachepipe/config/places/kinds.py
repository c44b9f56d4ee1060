"""Which files of a place hold its rows, and in what format. Only their names are looked at."""

import re
import shlex
from collections.abc import Iterable, Sequence

from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places import splits
from cachepipe.formats.suffixes import without_suffix
from cachepipe.patterns import regex

TABLES = {
    "parquet": "parquet pq geoparquet gpq",
    "jsonl": "jsonl ndjson json",
    "csv": "csv",
    "tsv": "tsv",
    "lines": "txt",
}
MEDIA = {
    "image": "jpg jpeg jpe jfif png apng gif webp avif heic heif bmp tif tiff jp2 pbm pgm ppm pnm",
    "audio": "wav flac mp3 ogg oga opus m4a aac aif aiff au sph wma",
    "video": "mp4 m4v mkv avi mov mpg mpeg webm wmv flv",
}
FORMATS = {**TABLES, **MEDIA, "webdataset": "tar tgz"}
_FORMAT_OF = {ending: name for name, endings in FORMATS.items() for ending in endings.split()}
# These may well hold rows, so to pass over them in silence could give a part of a dataset.
_UNREADABLE = ("zip", "7z", "lz4", "arrow", "feather", "orc", "avro", "tar.gz")
_MOST_ILLUSTRATIONS = 10

_NOT_DATA = regex(
    r"(readme|licen[sc]e)(\.txt)?|.*\.(md|py|crc|tmp|bak|inprogress|crdownload)|dummy_data\.zip"
    r"|_(success|(common_)?metadata|(committed|started)_.*)|~\$.*|.*_\$folder\$"
    r"|(config|dataset_infos?|dataset_dict)\.json",
    re.IGNORECASE,
)
_WORK_FOLDER = regex(r"\.|__(?!HIVE)|_(temporary|te?mp\b|staging|spark_metadata|logs$)")
_EXTRA = regex(
    r"(.*[-_ ]|sample)?submission\.csv|(logo|cover|banner|thumbnail)\.(png|jpe?g)"
    r"|(requirements|changelog|checksums?|(md5|sha\d+)(sums?)?|data_description)\.txt",
    re.IGNORECASE,
)
# Data may have these names too, so they are passed over only beside files of another sort.
_SUMMARY = regex(
    r"(.*[-_.])?(stats|statistics|summary|manifest|meta(data)?|info|index|schema|sizes)\.(json|txt)"
    r"|(stats|statistics|summary|manifest|metadata)\.(csv|jsonl|parquet)"
    r"|(classes|class_?(names|list|map)|label_?(names|map)|categories)\.(txt|json|csv)"
    r"|(labels|synsets?|wnids|vocab|notes?|credits|citation)\.txt|(id2label|label2id|labels)\.json",
    re.IGNORECASE,
)
_PART_NUMBER = regex(r"\.(part[-_]?)?\d+$")
_NUMBERED = regex(r"\d(\.[a-z][a-z0-9]*)+$|\.\d+$", re.IGNORECASE)
_METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def argument(name: str, value: str) -> str:
    return f"{name}={value!r} (in a command, --arg {shlex.quote(f'{name}={value}')})"


def ending_of(path: str) -> str:
    """Return the ending that tells the format: "csv" for a.CSV, a.csv.gz and a.csv.1 alike."""
    if (last := path.rpartition(".")[2].lower()) in _FORMAT_OF and last != "tgz":
        return last
    name = _name_of(path).lower()
    plain = without_suffix(_PART_NUMBER.sub("", without_suffix(name)))
    ending = plain.rpartition(".")[2] if "." in plain else ""
    # Most compressed tars are archives of other files. Those of a WebDataset are numbered.
    is_archive = (ending == "tar" or last == "tgz") and not _NUMBERED.search(name)
    return "tar.gz" if is_archive else ending


def format_of(path: str) -> str | None:
    return _FORMAT_OF.get(ending_of(path))


def is_metadata(path: str) -> bool:
    return path.endswith(_METADATA_NAMES) and _name_of(path) in _METADATA_NAMES


def without_leftovers(paths: Sequence[str], pattern: str = "") -> list[str]:
    """Drop what is never data. A hidden or work folder counts if `pattern` spells it."""
    spelled, folders = set(pattern.split("/")), dict[str, bool]()

    def is_data(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if folder not in folders:
            parts = (part for part in folder.split("/") if part not in spelled and "=" not in part)
            folders[folder] = not any(map(_WORK_FOLDER.match, parts))
        return folders[folder] and name[0] != "." and not _NOT_DATA.fullmatch(name)

    return list(filter(is_data, paths))


def chosen(shown: str, paths: Sequence[str], format: str | None) -> tuple[str, list[str]]:
    """Return the format of some listed files, and those of them that hold its rows."""
    by_ending = _by_ending(paths)
    if format:
        own = _of_format(by_ending, format)
        return format, _without_extras(_by_ending(own)) if own else _all_of(shown, paths, format)
    by_ending = {e: its for e, its in by_ending.items() if e in _FORMAT_OF or e in _UNREADABLE}
    if not by_ending:
        raise _unknown_format(shown, paths)
    data = _without_extras(by_ending)
    by_format = _by_format(data)
    if len(by_format) > 1:
        by_format = _without_companions(by_format, any(map(is_metadata, paths)))
    format = _one_of(shown, by_format)
    return format, by_format[format]


def named(shown: str, paths: Sequence[str], format: str | None) -> tuple[str, list[str]]:
    """Like `chosen`, for files that were named one by one. None is left out."""
    by_format = _by_format(paths)
    if format in MEDIA or (not format and by_format.keys() & MEDIA):
        paths = [path for path in paths if not is_metadata(path)]
        by_format = _by_format(paths)
    if not format and (unknown := by_format.get("")):
        raise _unknown_format(shown, unknown)
    return format or _one_of(shown, by_format), list(paths)


def check_one_layout(shown: str, paths: Sequence[str]) -> None:
    """A .json file beside JSON Lines is more often about them than one of them."""
    by_ending = _by_ending(paths)
    if (odd := by_ending.get("json")) and (lines := by_ending.get("jsonl")):
        raise PlaceError(
            f"{shown} has {listed(odd, 3)} beside JSON Lines ({listed(lines, 3)}), and it is "
            "unclear if both hold rows. Give a pattern such as *.jsonl, or a list of the files."
        )


def _name_of(path: str) -> str:
    return path.rpartition("/")[2]


def _by_ending(paths: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in paths:
        found.setdefault(ending_of(path), []).append(path)
    return found


def _by_format(paths: Iterable[str]) -> dict[str, list[str]]:
    """A kind that cannot be read stands under its ending, and an unknown one under ""."""
    found: dict[str, list[str]] = {}
    for path in paths:
        ending = ending_of(path)
        kind = _FORMAT_OF.get(ending) or (f".{ending}" if ending in _UNREADABLE else "")
        found.setdefault(kind, []).append(path)
    return found


def _of_format(by_ending: dict[str, list[str]], format: str) -> list[str]:
    endings = [*FORMATS[format].split(), *(["tar.gz"] if format == "webdataset" else [])]
    return [path for ending in endings for path in by_ending.get(ending, ())]


def _all_of(shown: str, paths: Sequence[str], format: str) -> list[str]:
    """A stated format that no file is named for takes them all."""
    if not (found := [path for path in paths if format not in MEDIA or not is_metadata(path)]):
        raise _unknown_format(shown, found)
    return found


def _without_extras(by_ending: dict[str, list[str]]) -> list[str]:
    """Drop well-known extras, summaries and compressed copies, unless there is nothing else."""
    paths = [path for its in by_ending.values() for path in its]
    media = [p for ending, its in by_ending.items() if _FORMAT_OF.get(ending) in MEDIA for p in its]
    present = set(paths).difference(media)
    tars = {path.rpartition(".tar")[0] for path in by_ending.get("tar", ())}

    def is_extra(path: str) -> bool:
        inflated = without_suffix(path)
        is_copy = inflated != path and inflated in present
        is_index_of_tar = path.rpartition(".")[0] in tars and ending_of(path) != "tar"
        return is_copy or is_index_of_tar or bool(_EXTRA.fullmatch(_name_of(path)))

    others = [path for path in sorted(present) if not is_extra(path)]
    rest = [path for path in others if not _SUMMARY.fullmatch(_name_of(path))]
    endings = set(map(ending_of, rest))
    are_shards = bool(rest) and all(_NUMBERED.search(p) or splits.is_named(p) for p in rest)

    def describes_the_rest(path: str) -> bool:
        ending = ending_of(path)
        if ending in endings:  # train_summary.txt may be the other half of train_article.txt
            return are_shards and not (ending == "txt" and splits.is_named(_name_of(path)))
        is_beside_media = len(media) > (0 if is_metadata(path) else 1)
        return are_shards or is_beside_media or (bool(rest) and ending in ("json", "txt"))

    summaries = [path for path in set(others).difference(rest) if not describes_the_rest(path)]
    tables = [*rest, *sorted(summaries)]
    if tables and len(media) < _MOST_ILLUSTRATIONS:
        media = [path for path in media if not _EXTRA.fullmatch(_name_of(path))]
    return [*media, *tables] or paths


def _without_companions(
    by_format: dict[str, list[str]], has_metadata: bool
) -> dict[str, list[str]]:
    """Drop the pictures beside a table, and the notes beside files that are named for splits."""
    media = sum(len(its) for kind, its in by_format.items() if kind in MEDIA)
    others = {kind: its for kind, its in by_format.items() if kind not in MEDIA}
    files = [path for its in others.values() for path in its]
    tables = [path for path in files if ending_of(path) not in ("txt", "json")]
    has_splits = any(map(splits.is_named, tables))
    if has_splits:
        notes = {p for p in set(files).difference(tables) if not splits.is_named(p)}
        kept = {kind: [p for p in its if p not in notes] for kind, its in others.items()}
        others = {kind: its for kind, its in kept.items() if its}
    # Text files as many as the images may be their captions.
    are_few = media < _MOST_ILLUSTRATIONS and bool(tables or media < max(len(files), 2))
    if files and not has_metadata and (are_few or has_splits):
        return others
    return {kind: its for kind, its in by_format.items() if kind in MEDIA} | others


def _one_of(shown: str, by_format: dict[str, list[str]]) -> str:
    readable = [format for format in FORMATS if format in by_format]
    if not readable:
        raise _unknown_format(shown, [path for its in by_format.values() for path in its])
    if len(by_format) > 1:
        kinds = "; ".join(f"{kind} ({listed(its, 3)})" for kind, its in by_format.items())
        likeliest = max(readable, key=lambda format: (len(by_format[format]), format in MEDIA))
        raise PlaceError(
            f"{shown} has files of {len(by_format)} formats: {kinds}. Choose one with "
            f"{argument('format', likeliest)}, or give a pattern of the files that you want."
        )
    return readable[0]


def _unknown_format(shown: str, paths: Sequence[str]) -> PlaceError:
    if not paths:
        return PlaceError(f"{shown} has no data files. Check the path.")
    if len(paths) == 1 and shown.lower().endswith(".zip") and "::" not in shown:
        return PlaceError(f"{shown} is a zip. To read the files in it, write zip://::{shown}")
    return PlaceError(
        f"{shown} has no file that is named for a format that `load` reads, only "
        f"{listed(paths, 3)}. If they hold one, say which with {argument('format', 'csv')}: one of "
        f"{', '.join(FORMATS)}. For other archives, write a TOML definition or a Pipe."
    )
