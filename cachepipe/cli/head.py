"""`cachepipe head`."""

import base64
import datetime
import math
from collections.abc import Iterator, Mapping
from typing import Any

import click

from cachepipe.cli.options import command, given_root
from cachepipe.cli.output import Report, counted
from cachepipe.cli.selection import Selection, build_nothing, names_datasets
from cachepipe.cli.stored_names import only_stored
from cachepipe.pipe.dataset import Dataset, cached_of, stated_columns
from cachepipe.pipe.pipe import Pipe

_LONGEST_SHOWN = 400
_NOT_VERIFIED = "These rows are not verified: a digest can be checked only at a file's end."


@command
@names_datasets
@click.option(
    "-n", "--rows", type=click.IntRange(min=0), default=3, metavar="N", help="Default: 3."
)
@click.option(
    "--peek",
    is_flag=True,
    help="Do not build a cold dataset: fetch only what these rows need, and store nothing.",
)
def head(selection: Selection, rows: int, peek: bool) -> Report:
    """Print a dataset's first rows, building it if need be.

    With no split named, the first is shown. A name that `ls` shows gives its last build. Long
    values are cut, except with --json.
    """
    if peek:
        build_nothing("peek")
    documents, lines = [], []
    for name, dataset in _chosen(selection):
        if peek and not dataset.is_warm():
            first, count = Pipe(dataset).head(rows), None
            columns = stated_columns(dataset) or _columns_of(first)
            lines.append(f"{name}: not built. {_NOT_VERIFIED}")
        else:
            first, count, columns = list(dataset[:rows]), len(dataset), dataset.columns
            lines.append(f"{name}: {counted(count, 'row')}")
        document = {"name": name, "rows": count, "columns": columns, "head": _for_json(first)}
        documents.append(document | ({"verified": count is not None} if peek else {}))
        for number, row in enumerate(first):
            lines += _row_lines(number, row, columns)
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


def _row_lines(number: int, row: Any, columns: tuple[str, ...]) -> Iterator[str]:
    if isinstance(row, dict):
        cells = list(row.items())
    elif isinstance(row, tuple | list) and len(row) == len(columns) > 1:
        cells = list(zip(columns, row, strict=True))
    else:
        cells = [(columns[0] if columns else "", row)]
    width, label = max((len(name) for name, _ in cells), default=0), f"[{number}]"
    for name, value in cells:
        yield f"{label} {name:{width}}  {_shown(value)}"
        label = " " * len(label)


def _shown(value: Any) -> str:
    if isinstance(value, str | bytes):
        unit = "characters" if isinstance(value, str) else "bytes"
        rest = f"... ({len(value):,} {unit})" if len(value) > _LONGEST_SHOWN else ""
        return repr(value[:_LONGEST_SHOWN]) + rest
    text = repr(value)
    if hasattr(value, "shape"):  # an array, whose repr has a line for each of its rows
        text = " ".join(text.split())
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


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
