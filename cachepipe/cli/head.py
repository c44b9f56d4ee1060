"""`cachepipe head`."""

import base64
import datetime
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from cachepipe.cli.options import command, given_root
from cachepipe.cli.output import Report, counted
from cachepipe.cli.selection import Selection, names_datasets
from cachepipe.cli.stored_names import only_stored
from cachepipe.errors import CachepipeError, printable
from cachepipe.pipe.dataset import Dataset, cached_of, view_of
from cachepipe.pipe.dataset_base import stated_columns
from cachepipe.pipe.pipe import Pipe
from cachepipe.pipe.use import commanding
from cachepipe.plan.policy import Policy
from cachepipe.table.column_reads import columns_of
from cachepipe.table.display import kind_of, leaves, shown

_LONGEST_SHOWN = 400
_LONGEST_NAME = 60  # characters of a saved file's name, each of up to four bytes
_NOT_VERIFIED = "These rows are not verified: a digest can be checked only at a file's end."


@command
@names_datasets
@click.option(
    "-n", "--rows", type=click.IntRange(min=0), default=3, metavar="N", help="Default: 3."
)
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write the bytes in these rows, such as images, as files there.",
)
@click.option("--peek", is_flag=True, help="Do not build even a --sample.")
def head(selection: Selection, rows: int, save: Path | None, peek: bool) -> Report:
    """Print a dataset's first rows. A cold dataset is not built for them.

    With no split named, the first is shown. A name that `ls` shows gives its last build. Long
    values are cut and bytes are summarized, except with --json.
    """
    may_build = selection.sample and not peek  # A sample is a few rows, made offline.
    with nullcontext() if may_build else commanding(Policy("peek")):
        chosen = list(_chosen(selection))
    documents, lines = [], []
    for name, dataset in chosen:
        cached = cached_of(dataset)
        if may_build or not (cached and cached.chain) or dataset.is_warm():
            first, count, columns = list(dataset[:rows]), len(dataset), columns_of(view_of(dataset))
            lines.append(f"{name}: {counted(count, 'row')}")
        else:
            with commanding(Policy("peek")):
                first, count = Pipe(dataset).head(rows), None
            columns = stated_columns(dataset) or _columns_of(first)
            lines.append(f"{name}: not built. {_NOT_VERIFIED}")
        document = {"name": name, "rows": count, "columns": columns, "head": _for_json(first)}
        documents.append(document | {"verified": count is not None})
        cells = [_cells(row, columns) for row in first]
        lines += (line for number, row in enumerate(cells) for line in _row_lines(number, row))
        if save is not None:
            documents[-1]["saved"] = saved = list(_saved(save, name, cells))
            lines += [f"Saved {path}" for path in saved] or ["These rows hold no bytes to save."]
    return Report({"datasets": documents}, lines)


def _chosen(selection: Selection) -> Iterator[tuple[str, Dataset]]:
    if builds := only_stored(selection):
        yield from ((b.name, Dataset.from_cache(b.name, key=b.id.key)) for b in builds)
        return
    for choice in selection.choices():
        splits = choice.open(given_root(), selection.sample)
        shown = len(choice.splits) if choice.splits else 1
        for split, dataset in zip(splits.names[:shown], splits.datasets, strict=False):
            yield (
                cached.name if (cached := cached_of(dataset)) else f"{choice.name}/{split}",
                dataset,
            )


def _columns_of(rows: list[Any]) -> tuple[str, ...]:
    """Return the names that the cache would give the columns of these rows."""
    if rows and isinstance(rows[0], dict):
        return tuple(dict.fromkeys(name for row in rows for name in row))
    if rows and isinstance(rows[0], tuple):
        return tuple(map(str, range(len(rows[0]))))
    return ("value",) if rows else ()


def _cells(row: Any, columns: tuple[str, ...]) -> Mapping[Any, Any]:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, tuple | list) and len(row) == len(columns):
        is_one_value = isinstance(row, list) and len(row) == 1
        return dict(zip(columns, [row] if is_one_value else row, strict=True))
    return {columns[0] if columns else "": row}


def _row_lines(number: int, cells: Mapping[Any, Any]) -> Iterator[str]:
    names = [printable(str(name)) for name in cells]
    width, label = max(map(len, names), default=0), f"[{number}]"
    for name, value in zip(names, cells.values(), strict=True):
        yield f"{label} {name:{width}}  {shown(value, _LONGEST_SHOWN)}"
        label = " " * len(label)


def _saved(folder: Path, dataset: str, rows: list[Mapping[Any, Any]]) -> Iterator[str]:
    """Write each value of bytes to a new file. Its name comes from its place, and not its value."""
    for (number, *keys), value in leaves(rows):
        if isinstance(value, bytes):
            keys = keys[:-1] if len(keys) > 1 and keys[-1] == "bytes" else keys
            stem = f"{_plain(dataset[-24:])}-{number}-{_plain(*keys)}"[:_LONGEST_NAME]
            try:
                yield str(_written(folder, stem, value))
            except OSError as error:
                raise CachepipeError(f"Cannot save in {folder}: {error}. Name another.") from None


def _plain(*words: object) -> str:
    return "-".join(re.findall(r"\w+", " ".join(map(str, words)))) or "data"


def _written(folder: Path, stem: str, data: bytes) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for copy in itertools.count(1):
        name = stem if copy == 1 else f"{stem}.{copy}"
        path = folder / f"{name}.{kind_of(data).ending}"
        with suppress(FileExistsError), path.open("xb") as file:  # This follows no link either.
            file.write(data)
            break
    return path


def _for_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(value)]
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {str(key): _for_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_for_json, value))
    if hasattr(value, "tolist"):
        return _for_json(value.tolist())
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
