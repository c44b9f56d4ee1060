"""A block of rows to a record batch, and the shape in which its rows come back."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from cachepipe.table.cast import cast, storable_type
from cachepipe.table.decode import batch_rows, batch_shape
from cachepipe.table.infer import dict_keys, infer
from cachepipe.table.schema import RowConflict, blaming_row, conform, conform_column
from cachepipe.table.types import SHAPE_KEY, Misfit, Shape, is_list

__all__ = ["Shape", "encode", "with_shape"]

_VALUE_COLUMN = "value"


def encode(
    block: Sequence[Any] | pa.RecordBatch,
    columns: tuple[str, ...] | None,
    schema: pa.Schema | None,
) -> tuple[pa.RecordBatch, Shape]:
    """Return a non-empty block as Arrow, or raise `RowConflict` for a row that would change."""
    if schema is not None:
        schema = _storable(schema)
        if columns is not None and list(columns) != schema.names:
            raise ValueError(f"columns= is {columns}, but schema= has {tuple(schema.names)}.")
    if isinstance(block, pa.RecordBatch):
        return _encode_batch(block, columns, schema)
    names = columns if schema is None else tuple(schema.names)
    shape = _shape(block, columns, schema)
    if shape == "list" and names is None:
        # Lists of like values may differ in length. Unlike ones, as in [1, "a"], are fields.
        array = _column(block, _VALUE_COLUMN, None)
        if is_list(array.type):
            return pa.RecordBatch.from_arrays([array], [_VALUE_COLUMN]), "value"
    split = _split(block, shape, names)
    if not split:
        raise RowConflict(0, None, f"it is an empty {shape}, so there is no column to store")
    if schema is None:
        arrays = [_column(values, name, None) for name, values in split.items()]
        return pa.RecordBatch.from_arrays(arrays, list(split)), shape
    arrays = [_column(split[field.name], field.name, field) for field in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema), shape


def with_shape(batch: pa.RecordBatch, shape: Shape) -> pa.RecordBatch:
    """Return a batch that says what its rows are, as `encode` and `batch_rows` understand."""
    return batch.replace_schema_metadata({SHAPE_KEY: shape})


def _storable(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(storable_type(field.type)) for field in schema])


def _encode_batch(
    batch: pa.RecordBatch, columns: tuple[str, ...] | None, schema: pa.Schema | None
) -> tuple[pa.RecordBatch, Shape]:
    own = batch.schema.names
    names = columns if schema is None else tuple(schema.names)
    if not own or len(set(own)) < len(own):
        raise RowConflict(0, None, f"a record batch needs columns with distinct names, not {own}")
    shape = batch_shape(batch, "dict" if columns is None else "tuple")
    # Tuples are named by position. A caller's own batch is too, unless it has the names already.
    by_name = batch_shape(batch) == "dict" and (shape == "dict" or set(names or ()) == set(own))
    if names is not None and not by_name:
        if len(names) != len(own):
            if shape == "value":  # Stored lists may be split into columns, as any list row may.
                return encode(batch_rows(batch), columns, schema)
            raise RowConflict(0, None, f"it has the columns {own} where {names} are expected")
        batch = batch.rename_columns(list(names))
    if schema is None:
        fields = {field.name: field for field in _storable(batch.schema)}
        schema = pa.schema([fields.get(name, pa.field(name, pa.null())) for name in names or own])
    return conform(batch.replace_schema_metadata(None), schema), shape


def _shape_of(kind: type) -> Shape:
    if issubclass(kind, tuple):
        return "tuple"
    if issubclass(kind, list):
        return "list"
    return "dict" if issubclass(kind, Mapping) else "value"


def _shape(rows: Sequence[Any], columns: tuple[str, ...] | None, schema: pa.Schema | None) -> Shape:
    shapes = {_shape_of(kind) for kind in set(map(type, rows))}
    names = columns if schema is None else schema.names
    if "list" in shapes and "tuple" not in shapes and "dict" not in shapes:
        if names is None and "value" in shapes:
            return "value"  # None may stand between lists; anything else is refused by type.
        if names is not None and len(names) == 1:
            # One column holds each list whole, whatever its length, unless a schema says otherwise.
            return "value" if schema is None or pa.types.is_nested(schema.types[0]) else "list"
    first = _shape_of(type(rows[0]))
    if len(shapes) > 1:
        row = next(i for i, item in enumerate(rows) if _shape_of(type(item)) != first)
        found = "None" if rows[row] is None else f"a {type(rows[row]).__name__}"
        raise RowConflict(row, None, f"it is {found}, but each row before it is a {first}")
    return first


def _split(
    rows: Sequence[Any], shape: Shape, names: tuple[str, ...] | None
) -> dict[str, Sequence[Any]]:
    if shape == "value":
        if names is not None and len(names) != 1:
            found = type(rows[0]).__name__
            raise RowConflict(0, None, f"it is one {found} where the columns {names} are expected")
        return {names[0] if names else _VALUE_COLUMN: rows}
    if shape == "dict":
        keys = blaming_row(None, len(rows), lambda count: dict_keys(rows[:count]))
        for key in keys:
            if names is not None and key not in names:
                row = next(i for i, item in enumerate(rows) if key in item)
                raise RowConflict(row, key, f"it is not among the columns {names}")
        return {name: [row.get(name) for row in rows] for name in names or keys}
    names = names or tuple(map(str, range(len(rows[0]))))
    if set(map(len, rows)) != {len(names)}:
        row = next(i for i, item in enumerate(rows) if len(item) != len(names))
        reason = f"it has {len(rows[row])} values for the {len(names)} columns {names}"
        raise RowConflict(row, None, reason)
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _column(values: Sequence[Any], name: str, field: pa.Field | None) -> pa.Array:
    if field is None:
        return blaming_row(name, len(values), lambda count: infer(values[:count]))
    array = blaming_row(name, len(values), lambda count: _typed(values[:count], field.type))
    return conform_column(array, field)


def _typed(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    try:
        return cast(infer(values), kind)
    except Misfit:
        # Values with no common type of their own, such as lists and arrays, may each fit `kind`.
        return pa.concat_arrays([_typed_value(value, kind) for value in values])


def _typed_value(value: Any, kind: pa.DataType) -> pa.Array:
    try:
        return cast(infer([value]), kind)
    except Misfit as misfit:
        # Types that are never inferred, such as maps, are left to Arrow if the value survives.
        try:
            array = pa.array([value], kind)
            back = array.to_pylist(maps_as_pydicts="strict")[0]
            if "map<" in str(kind) and back == value:
                return array
        except (pa.ArrowException, KeyError, OverflowError, TypeError, ValueError):
            pass
        raise misfit from None
