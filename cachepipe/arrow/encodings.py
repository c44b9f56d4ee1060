"""Columns of dictionaries and string views, which a Parquet file may bring.

Arrow has no `take` for views. A slice of either kind keeps all the text of its parent, and two
dictionaries may have more words together than their codes can number. These functions allow for
that, and are plain Arrow calls for every other type.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import cast, types

# A dictionary up to this size keeps its unused words, as they may be a column's categories.
_SMALL_DICTIONARY = 1024
# With so many, the size that a batch has in a file is far quicker to find than `nbytes`.
_MANY_COLUMNS = 256


def has_dictionary(schema: pa.Schema) -> bool:
    return types.any_special(schema, lambda kind: types.holds(kind, pa.types.is_dictionary))


def is_encoded(kind: pa.DataType) -> bool:
    return types.holds(kind, types.is_encoding)


def size_of(batch: pa.RecordBatch) -> int:
    if batch.num_columns >= _MANY_COLUMNS and not types.any_special(batch.schema, is_encoded):
        with suppress(pa.ArrowException):  # it cannot be written, which the row writer explains
            return int(pa.ipc.get_record_batch_size(batch))
    try:
        return int(batch.nbytes)
    except pa.ArrowTypeError:  # pyarrow 21 cannot measure views
        return int(batch.get_total_buffer_size())


def plain(array: pa.Array) -> pa.Array:
    """Return the same values with no dictionary and no view."""
    return cast.cast(array, cast.storable_type(array.type)) if is_encoded(array.type) else array


def take(values: Any, rows: Any) -> Any:
    """Return those rows of an array or a record batch, in the same types."""
    rows = types.arrow_numbers(rows) if isinstance(rows, np.ndarray) else rows
    if isinstance(values, pa.RecordBatch):
        if not types.any_special(values.schema, _is_taken_apart):
            return values.take(rows)
        return _like(values, [take(column, rows) for column in values.columns])
    if not types.holds(values.type, types.is_view):
        return types.safe_to_take(values).take(rows)
    if 32 * len(rows) < len(values):  # converting them all would cost more
        return concat([values[:0], *(values.slice(row, 1) for row in pa.array(rows).to_pylist())])
    return cast.cast(take(plain(values), rows), values.type)


def _is_taken_apart(kind: pa.DataType) -> bool:
    return types.holds(kind, types.is_view) or types.holds_matrices(kind)


def concat(arrays: Sequence[pa.Array]) -> pa.Array:
    """Join arrays of one type. If their dictionaries cannot be merged, the result has none."""
    if not is_encoded(arrays[0].type):
        return pa.concat_arrays(arrays)
    if not types.holds(arrays[0].type, pa.types.is_dictionary):
        return compact(pa.concat_arrays(arrays))
    try:
        return pa.concat_arrays([compact(array) for array in arrays])
    except pa.ArrowInvalid:
        return pa.concat_arrays([plain(array) for array in arrays])


def concat_batches(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if not types.any_special(batches[0].schema, is_encoded):
        return pa.concat_batches(batches)
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return _like(batches[0], [concat(arrays) for arrays in columns])


def compact(array: pa.Array) -> pa.Array:
    """Return the array without the text that only rows outside it use."""
    kind = array.type
    if not is_encoded(kind) or types.holds(kind, lambda each: getattr(each, "ordered", False)):
        return array
    if pa.types.is_dictionary(kind) and len(array.dictionary) <= max(len(array), _SMALL_DICTIONARY):
        return array
    return cast.cast(plain(array), kind)


def compact_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    return _like(batch, [compact(column) for column in batch.columns])


def serialized(batch: pa.RecordBatch) -> pa.Buffer:
    """Return a copy of the batch's own rows, without the rest of a batch that it is a slice of."""
    batch, sink = compact_batch(batch), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def deserialized(data: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()


def _like(batch: pa.RecordBatch, columns: list[pa.Array]) -> pa.RecordBatch:
    fields = [f.with_type(c.type) for f, c in zip(batch.schema, columns, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, batch.schema.metadata))
