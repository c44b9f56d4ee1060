"""Refusing files that are not one whole export, such as shards of which one is missing."""

import re
from collections.abc import Sequence

from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places.kinds import listed
from cachepipe.patterns import regex

# The Hub once ended a shard's name with a hash of its rows.
_OF_TOTAL = regex(r"(.*?)(\d+)([-_]of[-_])(\d+)(?:-[0-9a-f]{16})?([^/]*)")
# Spark's names are not among these, as it writes no file for an empty partition.
_IN_SERIES = regex(
    r"([^=]*(?:part|shard|chunk|train|test|val|validation)[-_.]?)(0\d+|[1-9]\d{0,2})((?:\.\w+)+)",
    re.IGNORECASE,
)
_PICKS_NUMBERS = regex(r"[\d?[]")
_ICEBERG = regex(r"(^|/)metadata/[^/]+\.metadata\.json(\.gz)?$")
_WAY_ROUND = "To read just the files that are there, give a list of them."


def picks_shards(pattern: str) -> bool:
    """Whether a pattern may be meant to match only some shards, as train-0000[0-3]-* is."""
    return bool(_PICKS_NUMBERS.search(re.sub(r"of[-_]\d+", "", pattern.rpartition("/")[2])))


def check_whole(shown: str, paths: Sequence[str], *, may_lack: bool) -> None:
    exports: dict[tuple[str, str], dict[int, list[re.Match[str]]]] = {}
    series: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        if ("of" in path) and (shard := _OF_TOTAL.fullmatch(path)):
            export = exports.setdefault((shard[1], shard[5].lower()), {})
            export.setdefault(int(shard[4]), []).append(shard)
        elif numbered := _IN_SERIES.fullmatch(path):
            series.setdefault((numbered[1], numbered[3]), []).append(numbered[2])
    for by_total in exports.values():
        (total, shards), *others = by_total.items()
        numbers = [int(shard[2]) for shard in shards]
        if others or len(set(numbers)) < len(numbers):
            twins = [shard for shard in shards if numbers.count(int(shard[2])) > 1]
            names = [shard[0] for shard in twins or [its[0] for its in by_total.values()]]
            raise PlaceError(
                f"{shown} has the shards of more than one export, which would repeat rows: "
                f"{listed(names, 4)}. Delete the older ones, or give a pattern of the newer."
            )
        first, start = shards[0], int(0 not in numbers and total in numbers)
        if not may_lack and len(numbers) < total:
            ending = f"{first[3]}{first[4]}{first[5]}"
            _refuse_gap(
                shown, first[1], [s[2] for s in shards], ending, range(start, start + total)
            )
    for (prefix, ending), digits in () if may_lack else series.items():
        numbers = list(map(int, digits))
        if min(numbers) <= 1 and max(numbers) < 2 * len(numbers) + 2:  # or they count other things
            _refuse_gap(shown, prefix, digits, ending, range(min(numbers), max(numbers) + 1))


def _refuse_gap(shown: str, prefix: str, digits: list[str], ending: str, wanted: range) -> None:
    present, width = set(map(int, digits)), min(map(len, digits))
    lacking = [n for n in wanted[: len(present) + 3] if n not in present]
    if lacking:
        names = [f"{prefix}{number:0{width}}{ending}" for number in lacking[:3]]
        raise PlaceError(
            f"{shown} has {len(present):,} of {len(wanted):,} numbered shards. It lacks "
            f"{', '.join(names)}. Fetch or write the missing ones. {_WAY_ROUND}"
        )


def check_no_table_log(shown: str, paths: Sequence[str]) -> None:
    """Such a table keeps the files of deleted and replaced rows beside the current ones."""
    for path in paths:
        if "_delta_log/" in path:
            kind, way = "a Delta", "deltalake.DeltaTable(path).to_pyarrow_table()"
        elif ".metadata.json" in path and _ICEBERG.search(path):
            kind = "an Iceberg"
            way = "pyiceberg.table.StaticTable.from_metadata(path).scan().to_arrow()"
        else:
            continue
        raise PlaceError(
            f"{shown} holds {kind} table, as {path} shows, so its files may have rows that were "
            f"deleted or replaced. Read it with its own library: Pipe({way}).cache(name)."
        )
