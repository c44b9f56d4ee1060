"""A block of rows to a record batch, and the shape in which its rows come back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from cachepipe.arrow.cast import storable_type
from cachepipe.arrow.conflicts import CHANGE_TYPE, CONVERT, RowConflict, blaming_row, json_remedy
from cachepipe.arrow.decode import batch_rows, batch_shape
from cachepipe.arrow.encodings import is_encoded
from cachepipe.arrow.json_exchange import exported
from cachepipe.arrow.json_text import fits_json
from cachepipe.arrow.labels import names_for_datasets, with_names_of
from cachepipe.arrow.passed_on import Fields, Slot, in_type
from cachepipe.arrow.typed import typed
from cachepipe.arrow.types import (
    READ_KEY,
    SHAPE_KEY,
    WRITTEN_KEY,
    Shape,
    any_special,
    is_json,
    is_list,
    with_inferred_mark,
)
from cachepipe.value_types import types_of

__all__ = [
    "KnownRows",
    "Shape",
    "as_read",
    "as_written",
    "encode",
    "for_others",
    "with_shape",
    "written_shape",
]

_VALUE_COLUMN = "value"
_MARKS = (SHAPE_KEY, READ_KEY, WRITTEN_KEY)

Names = tuple[str, ...] | None
Types = Mapping[str, pa.DataType]


class KnownRows(list[Any]):
    """Python rows, with what is known of their columns. What `.cache` is told overrides it.

    Args:
        names: The columns' names, for tuples that have some.
        fields: The types of the columns that a function passed on.
    """

    def __init__(self, rows: Iterable[Any], names: Names, fields: Fields) -> None:
        super().__init__(rows)
        self.names, self.fields = names, fields


def encode(
    block: Sequence[Any] | pa.RecordBatch,
    columns: Names,
    schema: pa.Schema | None,
    types: Types | None = None,
) -> tuple[pa.RecordBatch, Shape]:
    """Return a non-empty block as Arrow, or raise `RowConflict` for a row that would change.

    Args:
        block: Python rows, or a record batch.
        columns: The names of all columns, if they were given.
        schema: The names and types of all columns, if they were given.
        types: The types of some columns.
    """
    types = {name: storable_type(kind, keep_text=True) for name, kind in (types or {}).items()}
    if schema is not None:
        schema = pa.schema([f.with_type(types.get(f.name, storable_type(f.type))) for f in schema])
        if columns is not None and list(columns) != schema.names:
            raise ValueError(f"columns= is {columns}, but schema= has {tuple(schema.names)}.")
    if isinstance(block, pa.RecordBatch):
        return _encode_batch(block, columns, schema, types)
    declared = {f.name: f for f in schema or (pa.field(*pair) for pair in types.items())}
    names = columns if schema is None else tuple(schema.names)
    kept: Fields = {}
    if isinstance(block, KnownRows):
        names, kept = names or block.names, block.fields
    if names is None and (_VALUE_COLUMN in types or None in kept) and _are_values(block):
        names = (_VALUE_COLUMN,)
    shape = _shape(block, names, declared)
    if shape == "list" and names is None and not types:
        # Lists of like values may differ in length. Unlike ones, as in [1, "a"], are fields.
        field, array = _inferred_column(block, _VALUE_COLUMN)
        if is_list(field.type) or (is_json(field.type) and _are_alike(block)):
            return pa.RecordBatch.from_arrays([array], schema=pa.schema([field])), "value"
    split = _split(block, shape, names)
    if not split:
        raise RowConflict(0, None, f"it is an empty {shape}, so there is no column to store")
    encoded = []
    for position, (name, values) in enumerate(split.items()):
        slot: Slot = name if shape == "dict" else None if shape == "value" else position
        if name in declared:
            field = declared[name] if schema else with_names_of(declared[name], kept.get(slot))
            encoded.append((field, _typed_column(values, field)))
        elif slot in kept and (array := in_type(values, kept[slot].type)) is not None:
            encoded.append((kept[slot].with_name(name), array))
        else:
            encoded.append(_inferred_column(values, name))
    fields, arrays = zip(*encoded, strict=True)
    return pa.RecordBatch.from_arrays(list(arrays), schema=schema or pa.schema(fields)), shape


def with_shape(batch: pa.RecordBatch, shape: Shape) -> pa.RecordBatch:
    """Return a batch that says what its rows are, as `encode` and `batch_rows` understand.

    Such a batch is stored with its exact types and its metadata. One with no shape, which a `map`
    function returned, is stored in plain types: see `storable_type`.
    """
    return batch.replace_schema_metadata({**(batch.schema.metadata or {}), SHAPE_KEY: shape})


def as_read(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Mark a batch that a reader made. Its rows are dicts, and it may be cut to fit a file."""
    marks = {SHAPE_KEY: "dict", READ_KEY: ""}
    return batch.replace_schema_metadata({**(batch.schema.metadata or {}), **marks})


def as_written(schema: pa.Schema, shape: Shape) -> pa.Schema:
    """Mark the schema of a file that `Dataset.write` makes."""
    mark = json.dumps({"shape": shape, "columns": schema.names})
    return schema.with_metadata({**(schema.metadata or {}), WRITTEN_KEY: mark})


def written_shape(schema: pa.Schema) -> Shape:
    """Return the shape of the rows that were written. With other columns, they are dicts."""
    mark = json.loads((schema.metadata or {}).get(WRITTEN_KEY, b"{}"))
    shape: Shape = mark["shape"] if mark.get("columns") == schema.names else "dict"
    return shape


def for_others(value: Any) -> Any:
    """Return a schema, a batch or a table with no metadata or type that only cachepipe reads."""
    value = exported(_without_marks(value))
    if isinstance(value, pa.Schema):
        return names_for_datasets(value)
    return value.replace_schema_metadata(names_for_datasets(value.schema).metadata)


def _without_marks(value: Any) -> Any:
    is_schema = isinstance(value, pa.Schema)
    metadata = (value if is_schema else value.schema).metadata or {}
    others = {key: each for key, each in metadata.items() if key not in _MARKS} or None
    return pa.schema(list(value), others) if is_schema else value.replace_schema_metadata(others)


def _encode_batch(
    batch: pa.RecordBatch, columns: Names, schema: pa.Schema | None, types: Types
) -> tuple[pa.RecordBatch, Shape]:
    from cachepipe.arrow.schema import conform

    own = batch.schema.names
    names = columns if schema is None else tuple(schema.names)
    if not own or len(set(own)) < len(own):
        raise RowConflict(0, None, f"a record batch needs columns with distinct names, not {own}")
    is_exact = SHAPE_KEY in (batch.schema.metadata or ())
    shape = batch_shape(batch, "dict" if columns is None else "tuple")
    # Tuples are named by position. A caller's own batch is too, unless it has the names already.
    by_name = batch_shape(batch) == "dict" and (shape == "dict" or set(names or ()) == set(own))
    if names is not None and not by_name:
        if len(names) != len(own):
            if shape == "value":  # Stored lists may be split into columns, as any list row may.
                return encode(batch_rows(batch), columns, schema, types)
            raise RowConflict(0, None, f"it has the columns {own} where {names} are expected")
        batch = batch if list(names) == own else batch.rename_columns(list(names))
    elif names is not None and (extra := [name for name in own if name not in names]):
        raise _not_a_column(0, extra[0], own, names)
    batch = _without_marks(batch) if is_exact else batch.replace_schema_metadata(None)
    if schema is None:
        if not types and names is None and not any_special(batch.schema, is_encoded):
            return batch, shape
        fields = {
            f.name: f.with_type(storable_type(f.type, keep_text=is_exact)) for f in batch.schema
        }
        order = names or own
        given = (pa.field(name, types[name]) for name in order if name in types)
        fields |= {each.name: with_names_of(each, fields.get(each.name)) for each in given}
        listed = [fields.get(name, pa.field(name, pa.null())) for name in order]
        schema = pa.schema(listed, batch.schema.metadata)
    return conform(batch, schema, is_declared=True), shape


def _not_a_column(row: int, key: str, keys: Sequence[str], names: tuple[str, ...]) -> RowConflict:
    """A dict has a key that `columns=` lacks. It was probably meant to rename or to select."""
    unused = [name for name in keys if name not in names]
    lacking = [name for name in names if name not in keys]
    old = dict(zip(lacking, unused, strict=False))
    pairs = ", ".join(f"{n!r}: row[{old.get(n, n)!r}]" for n in names if n in keys or n in old)
    remedy = (
        f"The columns of dict rows are found by name. To {'rename' if lacking else 'drop'} some, "
        f"put .map(lambda row: {{{pairs}}}) before .cache."
    )
    return RowConflict(row, key, f"it is not among the columns {names}", remedy)


def _are_values(rows: Sequence[Any]) -> bool:
    return all(_shape_of(kind) in ("list", "value") for kind in set(map(type, rows)))


def _are_alike(lists: Sequence[list[Any]]) -> bool:
    """Whether all items are dicts, or all are lists. JSON would also hide a mix of them."""
    kinds = {type(item) for items in lists for item in items if item is not None}
    return len(set(map(_shape_of, kinds))) == 1


def _shape_of(kind: type) -> Shape:
    if issubclass(kind, tuple):
        return "tuple"
    if issubclass(kind, list):
        return "list"
    return "dict" if issubclass(kind, Mapping) else "value"


def _shape(rows: Sequence[Any], names: Names, fields: Mapping[str, pa.Field]) -> Shape:
    shapes = set(map(_shape_of, types_of(rows)))
    if "list" in shapes and "tuple" not in shapes and "dict" not in shapes:
        if names is None and "value" in shapes:
            return "value"  # None may stand between lists; anything else is refused by type.
        if names is not None and len(names) == 1:
            # One column holds each list whole, whatever its length, unless a schema says otherwise.
            kind = fields[names[0]].type if names[0] in fields else None
            return "value" if kind is None or is_json(kind) or pa.types.is_nested(kind) else "list"
    first = _shape_of(type(rows[0]))
    if len(shapes) > 1:
        row = next(i for i, item in enumerate(rows) if _shape_of(type(item)) != first)
        found = "None" if rows[row] is None else f"a {type(rows[row]).__name__}"
        raise RowConflict(row, None, f"it is {found}, but each row before it is a {first}")
    return first


def _split(
    rows: Sequence[Any], shape: Shape, names: tuple[str, ...] | None
) -> Mapping[str, Sequence[Any]]:
    from cachepipe.arrow.infer import dict_keys, regular_columns

    if shape == "value":
        if names is not None and len(names) != 1:
            found = type(rows[0]).__name__
            raise RowConflict(0, None, f"it is one {found} where the columns {names} are expected")
        return {names[0] if names else _VALUE_COLUMN: rows}
    if shape == "dict":
        if (columns := regular_columns(rows)) and names in (None, tuple(columns)):
            return columns
        keys = blaming_row(None, len(rows), lambda count: dict_keys(rows[:count]))
        for key in keys:
            if names is not None and key not in names:
                row = next(i for i, item in enumerate(rows) if key in item)
                raise _not_a_column(row, key, list(rows[row]), names)
        return {name: [row.get(name) for row in rows] for name in names or keys}
    names = names or tuple(map(str, range(len(rows[0]))))
    if set(map(len, rows)) != {len(names)}:
        row = next(i for i, item in enumerate(rows) if len(item) != len(names))
        reason = f"it has {len(rows[row])} values for the {len(names)} columns {names}"
        raise RowConflict(row, None, reason)
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _inferred_column(values: Sequence[Any], name: str) -> tuple[pa.Field, pa.Array]:
    from cachepipe.arrow.infer import infer

    def remedy() -> str:
        return json_remedy(name) if fits_json(values) else CONVERT

    array = blaming_row(name, len(values), lambda count: infer(values[:count]), remedy)
    field = pa.field(name, array.type)
    return (with_inferred_mark(field) if is_json(array.type) else field), array


def _typed_column(values: Sequence[Any], field: pa.Field) -> pa.Array:
    from cachepipe.arrow.schema import conform_column

    remedy = CONVERT if is_json(field.type) else CHANGE_TYPE
    array = blaming_row(
        field.name, len(values), lambda count: typed(values[:count], field.type), lambda: remedy
    )
    return conform_column(array, field, is_declared=True)
