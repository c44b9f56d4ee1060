"""From the files of a TOML definition or a place to its cached rows, by their format."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

import pyarrow as pa
from pydantic import Field, model_validator

from cachepipe.config import rows
from cachepipe.config.fields import QUOTING, Columns, KeyMistake, Names
from cachepipe.config.schema import OPTIONS_BY_FORMAT, RowFormat
from cachepipe.formats.text.column_types import ANY, TYPES
from cachepipe.formats.text.columns import CsvColumns, JsonColumns, Types
from cachepipe.pipe import Dataset, Pipe
from cachepipe.pipe.pipe import with_stage
from cachepipe.plan.readers import TYPES_ONLY, Read, ReadAsFound, ReadInferringTypes

_DIALECT = {"delimiter", "quotechar", "escapechar", "doublequote", "skipinitialspace", "strict"}
_TABLE_OPTIONS = (
    *("names", "usecols", "dtype", "header_row", "skip_blank_lines", "na_values"),
    "keep_default_na",
)
_BATCH_SIZE = 1024


class PlaceFormat(RowFormat):
    """How the files of a place are read. What is not stated is worked out from the files.

    The added options are for CSV and TSV, and mean what they do to `pandas.read_csv`.
    """

    names: Names | None = None  # with a stated `header`, they replace the header's
    usecols: Names | None = None
    dtype: Columns | None = None  # the types of some columns; those of the others are inferred
    header_row: Annotated[int, Field(ge=0)] = 0  # pandas' header=N
    skip_blank_lines: bool = True
    na_values: Names | None = None
    keep_default_na: bool = True

    @staticmethod
    def options_of(format: str) -> tuple[str, ...]:
        return (*OPTIONS_BY_FORMAT[format], *(_TABLE_OPTIONS if format in ("csv", "tsv") else ()))

    @property
    def infers_types(self) -> bool:
        return self.format in ("csv", "tsv") and not self.columns

    @model_validator(mode="after")
    def _names_columns(self) -> Self:
        """It replaces the check of a TOML definition, as a place's columns need no names."""
        stated = self.model_fields_set.intersection(_TABLE_OPTIONS)
        if unsuitable := stated.difference(self.options_of(self.format)):
            raise KeyMistake("it is for CSV and TSV files.", min(unsuitable))
        if self.names and len(set(self.names)) < len(self.names):
            raise KeyMistake("expected distinct names.", "names")
        return self


def dataset_of(
    options: RowFormat, files: Pipe, name: str, *, others: Pipe | None = None
) -> Dataset:
    """Return the rows of `files`.

    Where a place's format `infers_types`, they fit the downloads of `others` too, which are the
    files of its other splits. Otherwise `others` is not used.
    """
    return cached(options, _rows(options, files, others), name)


def named_rows(options: PlaceFormat, files: Pipe, *, others: Pipe | None = None) -> Pipe:
    """Return the same rows as `dataset_of`, each in a pair after the name of its file."""
    return _rows(options, files, others, with_name=True)


def _rows(options: RowFormat, files: Pipe, others: Pipe | None, with_name: bool = False) -> Pipe:
    if others is not None and isinstance(options, PlaceFormat) and options.infers_types:
        files = files.concat([TYPES_ONLY]).concat(others)
    text: dict[str, Any] = {"encoding": options.encoding, "skip": options.skip}
    types = tuple(_column_types(options).items()) or None
    is_place = isinstance(options, PlaceFormat)
    if options.format == "files":
        encoding = options.encoding if "encoding" in options.model_fields_set else None
        return files.map(partial(rows.file_row, encoding), parallel=True)
    if options.format == "parquet":
        names = list(options.columns) if options.columns else None
        if is_place and names:
            return with_stage(files, ReadAsFound("read_parquet", {"columns": names}, with_name))
        return files.read_parquet(columns=names, with_name=with_name)
    if options.format == "lines":
        if options.blank_lines is None:
            records = files.read_lines(with_name=True, **text)
            return records.map(rows.lines_with_no_blanks, batch_size=_BATCH_SIZE, parallel=True)
        lines = files.read_lines(with_name=with_name, **text)
        is_filled = rows.is_not_blank_pair if with_name else rows.is_not_blank
        return lines if options.blank_lines == "keep" else lines.filter(is_filled, parallel=True)
    if options.format == "jsonl":
        text |= options.model_dump(include={"field", "orient"}, exclude_none=True)
        typed = JsonColumns(types, is_toml=True, may_lack=is_place) if types else None
        node = ReadAsFound if is_place else Read
        return with_stage(files, node("read_jsonl", text, with_name, typed))
    return with_stage(files, replace(_table_reader(options, text, types), with_name=with_name))


def _table_reader(options: RowFormat, text: dict[str, Any], types: Types | None) -> Read:
    dialect = options.model_dump(include=_DIALECT, exclude_none=True)
    if options.quoting:
        dialect["quoting"] = QUOTING[options.quoting]
    is_tsv = options.format == "tsv"
    in_doubt = ("quoting", "skipinitialspace") if is_tsv else ("skipinitialspace",)
    unstated = tuple(option for option in in_doubt if option not in options.model_fields_set)
    columns = CsvColumns(types, options.decimal, unstated, is_toml=True)
    if isinstance(options, PlaceFormat):
        stated = options.model_dump(
            include={"header", "decimal", *_TABLE_OPTIONS}, exclude_unset=True
        )
        node = ReadInferringTypes if options.infers_types else ReadAsFound
        return node("read_csv", {**text, **stated, **dialect, "is_tsv": is_tsv}, False, columns)
    if is_tsv:
        dialect = {"delimiter": "\t", "quoting": QUOTING["QUOTE_NONE"], **dialect}
    return Read("read_csv", {"header": options.header, **text, **dialect}, False, columns)


def _column_types(options: RowFormat) -> dict[str, str | None]:
    """A column under `json` takes any value. It is optional unless `columns` says otherwise."""
    if not options.columns:
        return {}
    types = dict(options.columns)
    for name in options.json_columns or ():
        types[name] = f"{ANY}?" if (types.get(name, "?") or "").endswith("?") else ANY
    return types


def cached(options: RowFormat, pipe: Pipe, name: str) -> Dataset:
    if options.format == "lines":
        return pipe.cache(name, columns=("text",))
    types, json = _column_types(options), options.json_columns or ()
    if not (types and all(types.values())):
        return pipe.cache(name, columns=tuple(types) or None, json=json)
    fields = []
    for column, stated in types.items():
        kind = TYPES.get(str(stated).removesuffix("?"), pa.string())
        # The text readers refuse a missing value themselves.
        is_nullable = options.format != "parquet" or str(stated).endswith("?")
        fields.append(pa.field(column, kind, is_nullable))
    return pipe.cache(name, schema=pa.schema(fields), json=json)
