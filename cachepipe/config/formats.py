"""From the files of a TOML definition or a place to its cached rows, by their format."""

from collections.abc import Mapping
from dataclasses import field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from cachepipe.config import rows
from cachepipe.formats.text.column_types import ANY, TYPES
from cachepipe.formats.text.columns import CsvColumns, JsonColumns, Types
from cachepipe.frozen import frozen_value
from cachepipe.pipe import Dataset, Pipe
from cachepipe.pipe.pipe import with_stage
from cachepipe.plan.readers import TYPES_ONLY, Read, ReadAsFound, ReadInferringTypes

QUOTING = {"QUOTE_MINIMAL": 0, "QUOTE_NONE": 3}  # the csv module's
TABLE_OPTIONS = (  # for CSV and TSV at a place
    *("names", "usecols", "dtype", "header_row", "skip_blank_lines", "na_values"),
    "keep_default_na",
)
_DIALECT = ("delimiter", "quotechar", "escapechar", "doublequote", "skipinitialspace", "strict")
_BATCH_SIZE = 1024


@frozen_value
class Reading:
    """A format, and the options that were stated for it, which `schema` has checked.

    It is no pydantic model, so that a place with no options is loaded without that import.
    """

    format: str
    stated: Mapping[str, Any] = field(default_factory=dict)
    is_place: bool = True  # what is not stated is then worked out from the files

    @property
    def columns(self) -> dict[str, str | None]:
        return dict(self.stated.get("columns", {}))

    @property
    def infers_types(self) -> bool:
        return self.is_place and self.format in ("csv", "tsv") and not self.columns

    def among(self, *names: str) -> dict[str, Any]:
        return {name: self.stated[name] for name in names if name in self.stated}


def dataset_of(options: Reading, files: Pipe, name: str, *, others: Pipe | None = None) -> Dataset:
    """Return the rows of `files`.

    Where a place's format `infers_types`, they fit the downloads of `others` too, which are the
    files of its other splits. Otherwise `others` is not used.
    """
    return cached(options, _rows(options, files, others), name)


def named_rows(options: Reading, files: Pipe, *, others: Pipe | None = None) -> Pipe:
    """Return the same rows as `dataset_of`, each in a pair after the name of its file."""
    return _rows(options, files, others, with_name=True)


def _rows(options: Reading, files: Pipe, others: Pipe | None, with_name: bool = False) -> Pipe:
    if others is not None and options.infers_types:
        files = files.concat([TYPES_ONLY]).concat(others)
    text: dict[str, Any] = {"encoding": "utf-8", "skip": 0} | options.among("encoding", "skip")
    types = tuple(_column_types(options).items()) or None
    is_place, blank_lines = options.is_place, options.stated.get("blank_lines")
    if options.format == "files":
        return files.map(partial(rows.file_row, options.stated.get("encoding")), parallel=True)
    if options.format == "parquet":
        names = list(options.columns) if options.columns else None
        if is_place:
            return with_stage(files, ReadAsFound("read_parquet", {"columns": names}, with_name))
        return files.read_parquet(columns=names, with_name=with_name)
    if options.format == "lines":
        if blank_lines is None:
            records = files.read_lines(with_name=True, **text)
            return records.map(rows.lines_with_no_blanks, batch_size=_BATCH_SIZE, parallel=True)
        lines = files.read_lines(with_name=with_name, **text)
        is_filled = rows.is_not_blank_pair if with_name else rows.is_not_blank
        return lines if blank_lines == "keep" else lines.filter(is_filled, parallel=True)
    if options.format == "jsonl":
        text |= options.among("field", "orient")
        typed = JsonColumns(types, is_toml=True, may_lack=is_place) if types else None
        node = ReadAsFound if is_place else Read
        return with_stage(files, node("read_jsonl", text, with_name, typed))
    return with_stage(files, replace(_table_reader(options, text, types), with_name=with_name))


def _table_reader(options: Reading, text: dict[str, Any], types: Types | None) -> Read:
    dialect = options.among(*_DIALECT)
    if quoting := options.stated.get("quoting"):
        dialect["quoting"] = QUOTING[quoting]
    is_tsv = options.format == "tsv"
    in_doubt = ("quoting", "skipinitialspace") if is_tsv else ("skipinitialspace",)
    unstated = tuple(option for option in in_doubt if option not in options.stated)
    columns = CsvColumns(types, options.stated.get("decimal", "."), unstated, is_toml=True)
    if options.is_place:
        stated = options.among("header", "decimal", *TABLE_OPTIONS)
        node = ReadInferringTypes if options.infers_types else ReadAsFound
        return node("read_csv", {**text, **stated, **dialect, "is_tsv": is_tsv}, False, columns)
    if is_tsv:
        dialect = {"delimiter": "\t", "quoting": QUOTING["QUOTE_NONE"], **dialect}
    header = options.stated.get("header", True)
    return Read("read_csv", {"header": header, **text, **dialect}, False, columns)


def _column_types(options: Reading) -> dict[str, str | None]:
    """A column under `json` takes any value. It is optional unless `columns` says otherwise."""
    if not options.columns:
        return {}
    types = options.columns
    for name in options.stated.get("json", ()):
        types[name] = f"{ANY}?" if (types.get(name, "?") or "").endswith("?") else ANY
    return types


def cached(options: Reading, pipe: Pipe, name: str) -> Dataset:
    if options.format == "lines":
        return pipe.cache(name, columns=("text",))
    types, json = _column_types(options), options.stated.get("json", ())
    if not (types and all(types.values())):
        return pipe.cache(name, columns=tuple(types) or None, json=json)
    fields = []
    for column, stated in types.items():
        kind = TYPES.get(str(stated).removesuffix("?"), pa.string())
        # The text readers refuse a missing value themselves.
        is_nullable = options.format != "parquet" or str(stated).endswith("?")
        fields.append(pa.field(column, kind, is_nullable))
    return pipe.cache(name, schema=pa.schema(fields), json=json)
