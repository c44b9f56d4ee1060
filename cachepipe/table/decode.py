"""Arrow arrays back to the Python values and rows that were stored."""

import itertools
import math
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.table import types
from cachepipe.table.types import Array, Shape


def batch_shape(batch: pa.RecordBatch, default: Shape = "dict") -> Shape:
    stated = (batch.schema.metadata or {}).get(types.SHAPE_KEY)
    return default if stated is None else typing.cast(Shape, stated.decode())


def batch_rows(batch: pa.RecordBatch) -> list[Any]:
    """Return a record batch's rows: dicts, unless it states another shape."""
    columns = [python_values(array) for array in batch.columns]
    return assemble(columns, batch.schema.names, batch_shape(batch))


def assemble(columns: Sequence[list[Any]], names: Sequence[str], shape: Shape) -> list[Any]:
    if shape == "value":
        return columns[0]
    rows = zip(*columns, strict=True)
    if shape == "dict":
        return [dict(zip(names, row)) for row in rows]  # noqa: B905 (strict= doubles the cost)
    return list(rows if shape == "tuple" else map(list, rows))


def python_values(array: pa.Array) -> list[Any]:
    return decoder(array.type)(array)


def decoder(kind: pa.DataType) -> Callable[[pa.Array], list[Any]]:
    """Return the quickest function that decodes arrays of this type."""
    if _is_plain(kind):
        return _plain_values
    if pa.types.is_map(kind):
        return lambda array: array.to_pylist(maps_as_pydicts="strict")
    return _with_nulls


def numbers(array: pa.Array) -> Array:
    """Return numbers that have no nulls, sharing their memory unless they are packed bits."""
    dtype = types.number_dtype(array.type)
    assert dtype is not None
    if not len(array):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        return np.asarray(array)
    # `Array.to_numpy` would import pandas where it is installed.
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _is_plain(kind: pa.DataType) -> bool:
    if types.stored_as(kind) not in (None, types.LIST) or pa.types.is_map(kind):
        return False
    if types.is_list(kind):
        return _is_plain(kind.value_type)
    if pa.types.is_struct(kind):
        return not types.stored_as(kind) and all(_is_plain(field.type) for field in kind)
    return True


def _plain_values(array: pa.Array) -> list[Any]:
    return array.to_pylist()  # type: ignore[no-any-return]


def _with_nulls(array: pa.Array) -> list[Any]:
    if not array.null_count:
        return _containers(array)
    present = iter(_containers(array.drop_null()))
    return [next(present) if valid else None for valid in array.is_valid().to_pylist()]


def _containers(array: pa.Array) -> list[Any]:
    sequence = types.stored_as(array.type)
    if pa.types.is_struct(array.type):
        shape: Shape = "dict" if not sequence else "tuple" if sequence == types.TUPLE else "list"
        return assemble([python_values(c) for c in array.flatten()], array.type.names, shape)
    if sequence == types.ARRAY and types.layout_of(array.type):
        return _arrays(array)
    offsets, items = types.list_items(array)
    values = python_values(items)
    lists = [values[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
    return list(map(tuple, lists)) if sequence == types.TUPLE else lists


def _arrays(array: pa.Array) -> list[Array]:
    """Return arrays that are the caller's to change: views of one fresh copy."""
    bounds = np.arange(len(array) + 1)
    dims = []
    while types.is_list(array.type):
        size = types.fixed_size(array.type)
        offsets, array = types.list_items(array)
        lists, bounds = np.diff(bounds), offsets[bounds]
        dims.append(np.full(len(lists), size) if size else np.diff(bounds) // np.maximum(lists, 1))
    values = numbers(array).copy()
    return [
        values[start : start + math.prod(shape)].reshape(shape)
        for start, shape in zip(bounds.tolist(), np.transpose(dims).tolist(), strict=False)
    ]
