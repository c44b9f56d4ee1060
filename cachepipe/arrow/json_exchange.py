"""JSON columns as other libraries know them: Arrow's own JSON type, at any depth of a column.

The stored type is another, because a stored column of Arrow's type has always given its text.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import cast
from cachepipe.errors import CachepipeError

_ARROW_JSON = pa.json_(types.JSON.storage_type)


def imported_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.JsonType):
        return types.JSON
    return types.with_children(kind, imported_type) if kind.num_fields else kind


def exported_type(kind: pa.DataType) -> pa.DataType:
    if types.is_json(kind):
        return _ARROW_JSON
    return types.with_children(kind, exported_type) if kind.num_fields else kind


def imported_array(array: pa.Array | pa.ChunkedArray, column: str, origin: str) -> pa.Array:
    """Return the array with the stored JSON type. `origin` names what gave it, for an error."""
    if isinstance(array, pa.ChunkedArray):
        try:
            array = array.combine_chunks()
        except (pa.ArrowInvalid, pa.ArrowCapacityError):  # together they outgrow 32-bit offsets
            large = types.with_large_offsets(array.type)
            array = pa.concat_arrays([cast(chunk, large) for chunk in array.chunks])
    if not holds_arrow_json(array.type):
        return array
    array = cast(array, imported_type(array.type))
    # Arrow does not check the text, and a block of rows is later parsed as one document.
    for text in _texts_in(array):
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            raise CachepipeError(
                f"The column {column!r} of {origin} has the type JSON, but holds {text[:60]!r}, "
                f"which is not JSON ({error}). Leave the column out, or give it a type of text."
            ) from None
    return array


def imported(batch: pa.RecordBatch, origin: Callable[[], str]) -> pa.RecordBatch:
    if not types.any_special(batch.schema, holds_arrow_json):
        return batch
    name, pairs = origin(), zip(batch.columns, batch.schema.names, strict=True)
    arrays = [imported_array(array, column, name) for array, column in pairs]
    return pa.RecordBatch.from_arrays(arrays, schema=retyped(batch.schema, imported_type))


def exported(value: Any) -> Any:
    """Return a schema, a batch or a table with Arrow's JSON type. It shares the text."""
    schema = value if isinstance(value, pa.Schema) else value.schema
    if not types.any_special(schema, types.holds_json):
        return value
    schema = retyped(schema, exported_type)
    schema = pa.schema(map(types.without_inferred_mark, schema), schema.metadata)
    if isinstance(value, pa.Schema):
        return schema
    if isinstance(value, pa.Table):
        return pa.Table.from_batches(list(map(exported, value.to_batches())), schema)
    return pa.RecordBatch.from_arrays(list(map(cast, value.columns, schema.types)), schema=schema)


def with_small_json(value: Any) -> Any:
    """Return an exported schema or batch with 32-bit offsets in its JSON, as `datasets` needs."""

    def small(kind: pa.DataType) -> pa.DataType:
        return pa.json_() if isinstance(kind, pa.JsonType) else types.with_children(kind, small)

    schema = value if isinstance(value, pa.Schema) else value.schema
    if not types.any_special(schema, holds_arrow_json):
        return value
    schema = retyped(schema, small)
    if isinstance(value, pa.Schema):
        return schema
    return pa.RecordBatch.from_arrays(list(map(cast, value.columns, schema.types)), schema=schema)


def retyped(schema: pa.Schema, change: Callable[[pa.DataType], pa.DataType]) -> pa.Schema:
    return pa.schema([field.with_type(change(field.type)) for field in schema], schema.metadata)


def holds_arrow_json(kind: pa.DataType) -> bool:
    return types.holds(kind, lambda each: isinstance(each, pa.JsonType))


def _texts_in(array: pa.Array) -> Iterator[str]:
    if types.is_json(array.type):
        yield from array.storage.drop_null().to_pylist()
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _texts_in(child)
    elif types.holds_json(array.type):
        yield from _texts_in(types.list_items(array)[1])
