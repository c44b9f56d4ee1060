"""How long each value of an Arrow array is, read from its offsets alone."""

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encodings, types
from cachepipe.arrow.types import Array


def has_offsets(kind: pa.DataType) -> bool:
    varies = isinstance(kind, pa.ListType | pa.LargeListType | pa.MapType)
    return varies or types.is_text(kind) or types.is_bytes(kind)


def has_lengths(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return has_lengths(kind.storage_type)
    is_sequence = has_offsets(kind) or types.is_list(kind) or types.is_encoding(kind)
    return is_sequence or bool(pa.types.is_null(kind))


def lengths_of(array: pa.Array) -> Array:
    """Count the bytes of text, and the items of lists along the first axis that varies.

    `None` has length 0.
    """
    if isinstance(array, pa.ExtensionArray):
        return lengths_of(array.storage)
    if types.is_encoding(array.type):
        return lengths_of(encodings.plain(array))
    if array.null_count == len(array):
        return np.zeros(len(array), np.int64)
    inner, runs = array, 1
    while size := types.fixed_size(inner.type):
        inner, runs = types.list_items(inner)[1], runs * size
    if has_offsets(inner.type):
        lengths = np.diff(types.buffer_offsets(inner)[::runs]).astype(np.int64) // runs
    else:
        lengths = np.full(len(array), types.fixed_size(array.type), np.int64)
    return lengths * np.asarray(array.is_valid()) if array.null_count else lengths
