"""Images, audio or video as rows, in the form that the Hub's Parquet files have them.

Users' keys hold these functions' versions, so raise one whenever its results change.
"""

import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from cachepipe.arrow import labels
from cachepipe.config.mistakes import PlaceError
from cachepipe.config.places.layout import Layout
from cachepipe.errors import CachepipeError
from cachepipe.formats.partitions import partition_values
from cachepipe.formats.text.column_types import TYPES
from cachepipe.keys import versioned
from cachepipe.pipe import Dataset, Pipe

_FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_NAME_COLUMN = "file_name"


def labelled(layout: Layout, files: Pipe, name: str) -> Dataset:
    """Return a row for each file. `files` are named by their paths."""
    column, names = layout.format, sorted(set(layout.classes.values()))
    declared = layout.subset.get("features", {}).get("label") if layout.subset else None
    if names and isinstance(declared, list):  # the card's order decides the numbers
        if unknown := [label for label in names if label not in declared]:
            raise PlaceError(
                f"The folder {unknown[0]} is not among the `class_label` names in the README's "
                "`features`. Add it there, or give a pattern of the files in place of their folder."
            )
        names = declared
    fields = [pa.field(column, _FILE)]
    if names:
        fields.append(labels.with_names(pa.field("label", pa.int64()), names))
    taken = [field.name for field in fields]
    partitions = {key: kind for key, kind in layout.partitions.items() if key not in taken}
    fields += [pa.field(key, TYPES[kind]) for key, kind in partitions.items()]
    number_of = {label: number for number, label in enumerate(names)}
    numbers = {folder: number_of[label] for folder, label in layout.classes.items()}
    schema = pa.schema(fields)
    # The work is all reading, and workers would only add a copy of the bytes.
    return files.map(partial(media_row, column, numbers, partitions)).cache(name, schema=schema)


def described(layout: Layout, split: str, files: Pipe, records: Pipe, name: str) -> Dataset:
    """Return a row for each of `records`, which are pairs of a metadata file's path and a row."""
    is_shared = any(
        path.startswith(table[: table.rfind("/") + 1])
        for table in layout.metadata_of(split)
        for other, paths in layout.splits.items()
        if other != split
        for path in paths
    )
    others = (path for other, its in layout.splits.items() if other != split for path in its)
    elsewhere = frozenset(others if is_shared else ())
    undescribed = files.join(records, name_of, named_path, many=True, missing="keep")
    pairs = records.join(files, named_path, name_of, missing="keep")
    rows = pairs.flat_map(partial(described_rows, layout.format, layout.partitions, elsewhere))
    return undescribed.flat_map(refuse_undescribed).concat(rows).cache(name)


@versioned("places.media_row", 1)
def media_row(
    column: str, numbers: Mapping[str, int], partitions: Mapping[str, str], file: Any
) -> dict[str, Any]:
    row: dict[str, Any] = {column: {"bytes": file.read(), "path": file.name}}
    if numbers:
        row["label"] = numbers.get(file.name.rpartition("/")[0])
    return row | partition_values(file.name, partitions) if partitions else row


@versioned("places.name_of", 1)
def name_of(file: Any) -> str:
    return str(file.name)


@versioned("places.named_path", 1)
def named_path(record: tuple[str, Any]) -> str:
    table, row = record
    if not (isinstance(row, dict) and isinstance(name := row.get(_NAME_COLUMN), str)):
        raise CachepipeError(
            f"{table} has a row with no text under `{_NAME_COLUMN}`, which names the row's file. "
            "Add that column, or rename the table. To read the table alone, load its path."
        )
    # A table that was made on Windows has backslashes.
    return posixpath.normpath(posixpath.join(posixpath.dirname(table), name.replace("\\", "/")))


@versioned("places.refuse_undescribed", 1)
def refuse_undescribed(pair: tuple[Any, list[Any]]) -> list[Any]:
    file, records = pair
    if not records:
        raise CachepipeError(
            f"No metadata file has a row whose `{_NAME_COLUMN}` is {file.name}. Add a row for it, "
            "or move it away. To read the files without the metadata, give a pattern of them."
        )
    return []


@versioned("places.described_rows", 1)
def described_rows(
    column: str, partitions: Mapping[str, str], elsewhere: frozenset[str], pair: tuple[Any, Any]
) -> list[dict[str, Any]]:
    """`elsewhere` has the other splits' files, if one table describes several splits."""
    (table, stated), file = pair
    if file is None:
        if (path := named_path(pair[0])) in elsewhere:
            return []
        raise CachepipeError(
            f"{table} names the file {path}, which is not among the {column} files there. Fetch "
            "it, or take out its row."
        )
    if column in stated:
        raise CachepipeError(f"{table} has a column {column!r}, as the files do. Rename it.")
    row = {(column if key == _NAME_COLUMN else key): value for key, value in stated.items()}
    row[column] = {"bytes": file.read(), "path": file.name}
    from_folders = partition_values(file.name, partitions)
    return [row | {key: value for key, value in from_folders.items() if key not in row}]
