"""Lists of token ids, which are stored in a narrow type and given to batches as int64.

A mark on the list's item field says so, and names the narrow type. It is part of the list's type,
so it goes wherever the column goes, into Parquet too.
"""

import contextlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import cast

_KEY = b"cachepipe.ids"


def item_field(kind: pa.DataType) -> pa.Field:
    """Return the item field for lists of ids that are stored as `kind`."""
    return pa.field(types.LIST, kind, metadata={_KEY: str(kind)})


def are_ids(kind: pa.DataType) -> bool:
    return types.is_list(kind) and _KEY in (kind.value_field.metadata or ())


def are_narrow(kind: pa.DataType) -> bool:
    """Whether a batch must widen these lists' numbers."""
    dtype = types.number_dtype(kind.value_type) if are_ids(kind) else None
    return dtype is not None and dtype.kind in "iu" and dtype.itemsize < 8


def widened(array: pa.Array) -> pa.Array:
    """Return ids as int64, and any other column as it is."""
    return _as(array, pa.int64()) if are_narrow(array.type) else array


def narrowed(array: pa.Array) -> pa.Array:
    """Undo `widened`, if the numbers still fit."""
    if are_ids(array.type) and array.type.value_type == pa.int64():
        with contextlib.suppress(types.Misfit):
            dtype = np.dtype(array.type.value_field.metadata[_KEY].decode())
            return _as(array, pa.from_numpy_dtype(dtype))
    return array


def recast(batch: pa.RecordBatch, change: Callable[[pa.Array], pa.Array]) -> pa.RecordBatch:
    """Apply `widened` or `narrowed` to a batch's columns of ids."""
    for at, field in enumerate(batch.schema):
        if are_ids(field.type):
            column = change(batch.column(at))
            batch = batch.set_column(at, field.with_type(column.type), column)
    return batch


def _as(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return cast(array, types.with_children(array.type, lambda _: kind))
