"""What `.cache` was told about the rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from cachepipe.arrow import json_exchange, types
from cachepipe.errors import CachepipeError, did_you_mean

_MOST_NAMES_OFFERED = 50


class Declared(NamedTuple):
    """The `columns=`, `schema=` and `json=` that `.cache` was given."""

    columns: tuple[str, ...] | None = None
    schema: pa.Schema | None = None  # all the columns, in order
    some_types: pa.Schema | None = None  # `schema=` as a mapping, sorted by name
    json: tuple[str, ...] = ()  # sorted

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of all columns, if they are known before any row is."""
        return self.columns if self.schema is None else tuple(self.schema.names)

    @property
    def column_types(self) -> dict[str, pa.DataType]:
        """The types that a mapping and `json=` give. They override those of a whole schema."""
        given = {field.name: field.type for field in self.some_types or ()}
        return given | dict.fromkeys(self.json, types.JSON)

    @property
    def typed_names(self) -> set[str]:
        """The columns whose types are not inferred."""
        return {*self.column_types, *(self.schema.names if self.schema else ())}

    def spelled(self) -> tuple[object, ...]:
        """Return what a key holds of this. A released spelling never changes."""
        newer = [("types", self.some_types), ("json", self.json)]
        return self.columns, self.schema, *(pair for pair in newer if pair[1])

    def by_argument(self) -> dict[str, object]:
        """Return the arguments of `.cache` by name, for explaining a rebuild."""
        schema = self.some_types or self.schema
        return {"columns": self.columns, "schema": schema, "json": self.json or None}

    def schema_of_no_rows(self) -> pa.Schema:
        given = self.column_types
        if self.schema is None:
            return pa.schema([(name, given.get(name, pa.null())) for name in self.columns or given])
        fields = [field.with_type(given.get(field.name, field.type)) for field in self.schema]
        return pa.schema(fields, self.schema.metadata)

    def lacking(self, names: Sequence[str]) -> str | None:
        """Return a complaint if `schema=` or `json=` names a column that is not among `names`."""
        for name in self.column_types:
            if name not in names:
                argument = "json=" if name in self.json else "schema="
                offer = did_you_mean(name, names[:_MOST_NAMES_OFFERED])
                return f"{argument} names the column {name!r}, which the rows do not have. {offer}"
        return None

    def check_found(self, names: Sequence[str]) -> None:
        if complaint := self.lacking(names):
            raise CachepipeError(complaint)


def declare(
    columns: Sequence[str] | None,
    schema: pa.Schema | Mapping[str, pa.DataType] | None,
    json: Sequence[str] = (),
) -> Declared:
    """Check the arguments of `.cache`."""
    some_types = None
    if isinstance(schema, Mapping):
        some_types = _some_types(schema)
        schema = None
    elif schema is not None and not isinstance(schema, pa.Schema):
        raise TypeError(
            "schema= takes a pyarrow.Schema, or a mapping of column names to pyarrow types, "
            f"not a {type(schema).__name__}."
        )
    whole = None if schema is None else json_exchange.retyped(schema, json_exchange.imported_type)
    declared = Declared(_names(columns, whole), whole, some_types, _json_names(json))
    if declared.names is not None and (complaint := declared.lacking(declared.names)):
        raise ValueError(complaint)
    for field in some_types or whole or ():
        if field.name in declared.json and not _may_hold_json(field.type):
            raise ValueError(
                f"json= stores the column {field.name!r} as text, but schema= gives it the type "
                f"{field.type}. Take it out of one of them, or give it the type pyarrow.string()."
            )
    return declared


def _names(columns: Sequence[str] | None, schema: pa.Schema | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    if not names or len({each for each in names if isinstance(each, str)}) < len(names):
        raise ValueError(f"columns= takes one or more distinct names, not {columns!r}.")
    if schema is not None and names != tuple(schema.names):
        raise ValueError(f"columns= is {names}, but schema= has {tuple(schema.names)}.")
    return names


def _some_types(given: Mapping[Any, Any]) -> pa.Schema | None:
    for name, kind in given.items():
        if not isinstance(name, str) or not isinstance(kind, pa.DataType):
            raise TypeError(
                'schema= maps column names to pyarrow types, as in {"label": pyarrow.int8()}, '
                f"not {name!r} to {kind!r}."
            )
    return (
        pa.schema([(n, json_exchange.imported_type(given[n])) for n in sorted(given)])
        if given
        else None
    )


def _json_names(json: Any) -> tuple[str, ...]:
    names: list[Any] = [json] if isinstance(json, str | bool) else list(json or ())
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'json= takes the names of columns, as in json=["meta"], not {json!r}.')
    return tuple(sorted(set(names)))


def _may_hold_json(kind: pa.DataType) -> bool:
    return types.is_text(kind) or types.is_json(kind)
