"""The nodes that read files into lines or records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from cachepipe.errors import did_you_mean
from cachepipe.formats.text import column_types
from cachepipe.formats.text import columns as text_columns
from cachepipe.frozen import frozen
from cachepipe.keys import key_of
from cachepipe.keys.functions import dialect_identity
from cachepipe.plan.nodes import Scope, Stage, call_text

Columns = Sequence[str] | Mapping[str, str | None]
TextColumns: TypeAlias = "text_columns.CsvColumns | text_columns.JsonColumns"

TYPES_ONLY = "and for their types"

_READERS_DEFAULTS = (("encoding", "utf-8"), ("skip", 0), ("header", False))


@frozen
class Read(Stage):
    reader: str  # the name of the `Pipe` method
    options: dict[str, Any]
    with_name: bool
    columns: TextColumns | None = None

    expands = True
    reads_whole_files = True
    mixes_sources = True

    @property
    def takes_streams(self) -> bool:
        return not self.sees_whole_stream

    @property
    def seeks(self) -> bool:
        return self.reader == "read_parquet"

    @property
    def gives_plain_rows(self) -> bool:
        if self.reader == "read_csv":  # beside a name, its dicts are nested in a column
            return not self.with_name
        return self.reader == "read_lines"

    def __cachepipe_key__(self) -> tuple[object, ...]:
        options = self._all_options()
        if self.reader == "read_parquet":
            options["version"] = 2  # the first one could mix up a file's row groups
        if "dialect" in options:
            options["dialect"] = dialect_identity(options["dialect"])
        return (self.reader, sorted(options.items()), self.with_name)

    def _all_options(self) -> dict[str, Any]:
        options, columns = dict(self.options), self.columns
        if columns:
            options["columns"] = columns.types
            if isinstance(columns, text_columns.CsvColumns) and columns.decimal != ".":
                options["decimal"] = columns.decimal
        return options

    def other_inputs(self) -> list[tuple[str, str]]:
        if (dialect := self.options.get("dialect")) is None:
            return []
        return [("the csv dialect", key_of(dialect_identity(dialect))[:8])]

    def __str__(self) -> str:
        shown = dict(self.options)
        if self.columns and (types := dict(self.columns.types or ())):
            shown["columns"] = types if any(types.values()) else list(types)
        if isinstance(self.columns, text_columns.CsvColumns) and self.columns.decimal != ".":
            shown["decimal"] = self.columns.decimal
        pairs = (pair for pair in shown.items() if pair not in _READERS_DEFAULTS)
        options = [f"{name}={value!r}" for name, value in pairs]
        return call_text(self.reader, *options, with_name=self.with_name)


@frozen
class ReadAsFound(Read):
    """Reads the files of a place, whose layout no one has described.

    A column that `columns` names may be missing from a file, but not from all.
    """

    @property
    def gives_evidence(self) -> bool:
        return self.reader == "read_jsonl" or bool(self.named)

    @property
    def named(self) -> list[str]:
        types = self.columns.types if self.columns else None
        return [name for name, _ in types] if types else self.options.get("columns") or []

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return (*super().__cachepipe_key__(), "as found", 1)  # raise it if the rows would change


@frozen
class ReadInferringTypes(ReadAsFound):
    """Reads tables, and gives each column the type that fits it in all of them.

    The files after an item that is `TYPES_ONLY` count for the types, and give no rows.
    """

    sees_whole_stream = True

    @property
    def scope(self) -> Scope:
        return Scope.ALL

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return (*super().__cachepipe_key__(), "inferred types")

    def __str__(self) -> str:
        return f"{super().__str__()} with inferred types"


@frozen
class PlaceColumns(Stage):
    """Turns a reader's pairs of a file's path and a row into rows, with the place's columns."""

    partitions: dict[str, str]  # the type of each column that folders such as lang=en give
    labels: dict[str, list[str]]  # the names of each column of labels

    takes_arrow = True
    mixes_sources = True

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("place columns", list(self.partitions.items()), sorted(self.labels.items()))

    def __str__(self) -> str:
        return call_text("add_columns", *map(repr, [*self.partitions, *self.labels]))


def reader(
    name: str, options: dict[str, Any], with_name: bool, columns: Columns | None = None
) -> Stage:
    """Check the arguments of the `Pipe` method `name`, and return its node."""
    if columns is None:
        if "decimal" in options:
            raise ValueError('decimal= is for columns of type "float", which columns= states.')
        return Read(name, options, with_name)
    types = _checked_types(columns)
    if name == "read_jsonl":
        return Read(name, options, with_name, text_columns.JsonColumns(types))
    if name == "read_parquet":
        if isinstance(columns, Mapping):
            raise TypeError(
                "A Parquet file states its own types, so columns= takes a list of names. "
                "To store other types, give schema= to cache()."
            )
        return Read(name, {"columns": [column for column, _ in types]}, with_name)
    options = dict(options)
    if (decimal := options.pop("decimal", ".")) not in (".", ","):
        raise ValueError(f'decimal= is "." or ",", not {decimal!r}.')
    unstated = () if options.keys() & {"skipinitialspace", "dialect"} else ("skipinitialspace",)
    return Read(name, options, with_name, text_columns.CsvColumns(types, decimal, unstated))


def _checked_types(columns: Columns) -> text_columns.Types:
    names = [columns] if isinstance(columns, str) else list(columns)
    is_ordered = not isinstance(columns, set | frozenset)
    if not (names and is_ordered) or len({n for n in names if isinstance(n, str)}) < len(names):
        raise ValueError(
            "columns= takes a list of one or more distinct names, or a mapping such as "
            f'{{"stars": "int"}}, not {columns!r}.'
        )
    types = dict(columns) if isinstance(columns, Mapping) else dict.fromkeys(names)
    type_names = (*column_types.TYPES, *(f"{name}?" for name in column_types.TYPES))
    for name, kind in types.items():
        if kind is not None and not (isinstance(kind, str) and kind in type_names):
            hint = did_you_mean(getattr(kind, "__name__", str(kind)), type_names)
            raise ValueError(f"The type of {name!r} in columns= cannot be {kind!r}. {hint}")
    return tuple(types.items())
