"""From the files of a TOML definition or a place to its cached rows, by their format."""

from functools import partial
from typing import Any

import pyarrow as pa

from cachepipe.config import rows
from cachepipe.config.fields import QUOTING
from cachepipe.config.schema import RowFormat
from cachepipe.formats.text.column_types import ANY, TYPES
from cachepipe.formats.text.columns import CsvColumns, JsonColumns
from cachepipe.pipe import Dataset, Pipe
from cachepipe.pipe.pipe import with_stage
from cachepipe.plan.readers import Read, ReadInferringTypes

_DIALECT = {"delimiter", "quotechar", "escapechar", "doublequote", "skipinitialspace", "strict"}
_BATCH_SIZE = 1024


def dataset_of(options: RowFormat, files: Pipe, name: str, *, infer_types: bool = False) -> Dataset:
    """`infer_types` is for a place, of whose files nothing has been stated.

    CSV and TSV with no `columns` then get the types that fit all their files, and a .json file that
    is one array gives its items.
    """
    return _cached(options, _rows(options, files, infer_types), name)


def _rows(options: RowFormat, files: Pipe, infer_types: bool) -> Pipe:
    text: dict[str, Any] = {"encoding": options.encoding, "skip": options.skip}
    types = tuple(_column_types(options).items()) or None
    if options.format == "files":
        encoding = options.encoding if "encoding" in options.model_fields_set else None
        return files.map(partial(rows.file_row, encoding), parallel=True)
    if options.format == "parquet":
        return files.read_parquet(columns=list(options.columns) if options.columns else None)
    if options.format == "lines":
        if options.blank_lines is None:
            records = files.read_lines(with_name=True, **text)
            return records.map(rows.lines_with_no_blanks, batch_size=_BATCH_SIZE, parallel=True)
        lines = files.read_lines(**text)
        is_kept = options.blank_lines == "keep"
        return lines if is_kept else lines.filter(rows.is_not_blank, parallel=True)
    if options.format == "jsonl":
        if infer_types:
            text["opens_arrays"] = True
        typed = JsonColumns(types, is_toml=True) if types else None
        return with_stage(files, Read("read_jsonl", text, False, typed))
    dialect: dict[str, Any] = {}
    if options.format == "tsv":
        dialect = {"delimiter": "\t", "quoting": QUOTING["QUOTE_NONE"]}
    dialect |= options.model_dump(include=_DIALECT, exclude_none=True)
    if options.quoting:
        dialect["quoting"] = QUOTING[options.quoting]
    in_doubt = ("quoting", "skipinitialspace") if options.format == "tsv" else ("skipinitialspace",)
    unstated = tuple(option for option in in_doubt if option not in options.model_fields_set)
    columns = CsvColumns(types, options.decimal, unstated, is_toml=True)
    node = ReadInferringTypes if infer_types and types is None else Read
    read = node("read_csv", {"header": options.header, **text, **dialect}, False, columns)
    return with_stage(files, read)


def _column_types(options: RowFormat) -> dict[str, str | None]:
    """A column under `json` takes any value. It is optional unless `columns` says otherwise."""
    if not options.columns:
        return {}
    types = dict(options.columns)
    for name in options.json_columns or ():
        types[name] = f"{ANY}?" if (types.get(name, "?") or "").endswith("?") else ANY
    return types


def _cached(options: RowFormat, pipe: Pipe, name: str) -> Dataset:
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
