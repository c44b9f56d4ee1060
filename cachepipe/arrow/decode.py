"""Arrow arrays back to the Python values and rows that were stored."""

import itertools
import math
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import cast, same_type, storable_type
from cachepipe.arrow.encodings import is_encoded, plain
from cachepipe.arrow.json_text import from_json
from cachepipe.arrow.types import Array, Shape
from cachepipe.errors import CachepipeError

_NANOSECOND_OF_DAY = pa.time64("ns")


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
    if types.is_basic(kind):
        return _plain_values
    if types.is_json(kind):
        return from_json
    if is_encoded(kind) and not same_type(kind, storable_type(kind)):
        return lambda array: python_values(plain(array))
    if kind == _NANOSECOND_OF_DAY:
        return _times_of_day
    return _plain_values if _is_plain(kind) else _with_nulls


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
    if types.is_json(kind) or kind == _NANOSECOND_OF_DAY:
        return False
    if types.is_list(kind):
        return _is_plain(kind.value_type)
    if pa.types.is_struct(kind):
        return not types.stored_as(kind) and all(_is_plain(field.type) for field in kind)
    return True


def _plain_values(array: pa.Array) -> list[Any]:
    try:
        return array.to_pylist()  # type: ignore[no-any-return]
    except (KeyError, OverflowError, ValueError) as error:
        times = [kind for kind in types.walk(array.type) if pa.types.is_temporal(kind)]
        if not times:
            raise
        if "Nanosecond" in str(error):
            reason = "has nanoseconds, which Python's own types lack. Install pandas to get them"
            raise _unreadable(array.type, f"{reason}, or read") from None
        reason = f"is out of Python's range, or in a time zone that it does not know ({error})"
        raise _unreadable(array.type, f"{reason}. Read") from None


def _times_of_day(array: pa.Array) -> list[Any]:
    """Where pandas is installed, Arrow would drop the nanoseconds without a word."""
    try:
        return _plain_values(array.cast(pa.time64("us")))
    except pa.ArrowInvalid:
        raise _unreadable(array.type, "has nanoseconds, which datetime.time lacks. Read") from None


def _unreadable(kind: pa.DataType, reason: str) -> CachepipeError:
    return CachepipeError(
        f"A value of the type {kind} {reason} the column as Arrow: with ds.to_arrow(), or with "
        "map_batches(fn, arrow=True), which can cast it."
    )


def _with_nulls(array: pa.Array) -> list[Any]:
    if not array.null_count:
        return _containers(array)
    present = iter(_containers(types.without_nulls(array)))
    return [next(present) if valid else None for valid in array.is_valid().to_pylist()]


def _containers(array: pa.Array) -> list[Any]:
    sequence = types.stored_as(array.type)
    if pa.types.is_map(array.type):
        return _dicts(array)
    if pa.types.is_struct(array.type):
        shape: Shape = "dict" if not sequence else "tuple" if sequence == types.TUPLE else "list"
        return assemble([python_values(c) for c in array.flatten()], array.type.names, shape)
    if sequence == types.ARRAY and types.layout_of(kind := types.with_default_dtype(array.type)):
        return _arrays(cast(array, kind))
    offsets, items = types.list_items(array)
    values = python_values(items)
    lists = [values[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
    return list(map(tuple, lists)) if sequence == types.TUPLE else lists


def _dicts(array: pa.Array) -> list[dict[Any, Any]]:
    offsets, keys, items = types.map_items(array)
    pairs = list(zip(python_values(keys), python_values(items), strict=True))
    try:
        dicts = [dict(pairs[start:stop]) for start, stop in itertools.pairwise(offsets.tolist())]
    except TypeError:
        raise _unreadable(array.type, "has keys that a dict cannot have. Read") from None
    if sum(map(len, dicts)) < len(pairs):
        raise _unreadable(array.type, "has one key twice, which a dict cannot. Read")
    return dicts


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
