"""Reading single values straight from an Arrow array's buffers, as `ds[i]` does.

A call into Arrow costs more than making most values. Indexing a memoryview costs far less.
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from cachepipe.arrow import decode, types

Reader = Callable[[int], Any]


def cell_reader(array: pa.Array) -> Reader:
    """Return a function from a position to the value there, as `python_values` would give it."""
    read = _quick_reader(array)
    if read is None:
        values_of = decode.decoder(array.type)
        return lambda at: values_of(array.slice(at, 1))[0]
    if not array.null_count:
        return read
    is_valid = _bit_reader(array.buffers()[0], array.offset)
    return lambda at: read(at) if is_valid(at) else None


def _quick_reader(array: pa.Array) -> Reader | None:
    kind = array.type
    if (flat := _numbers(array)) is not None:
        return flat.__getitem__
    if pa.types.is_boolean(kind):
        return _bit_reader(array.buffers()[1], array.offset)
    if types.is_text(kind) or types.is_bytes(kind):
        offsets, data = types.buffer_offsets(array).data, memoryview(array.buffers()[2] or b"")
        if types.is_text(kind):
            return lambda at: str(data[offsets[at] : offsets[at + 1]], "utf-8")
        return lambda at: data[offsets[at] : offsets[at + 1]].tobytes()
    if pa.types.is_struct(kind) and types.is_dict(kind):
        fields = [(name, cell_reader(array.field(at))) for at, name in enumerate(kind.names)]
        return lambda at: {name: read(at) for name, read in fields}
    if types.is_list(kind) and not pa.types.is_map(kind):
        return _list_reader(array)
    return None


def _list_reader(array: pa.Array) -> Reader | None:
    """Serve lists and arrays of numbers that have no None in them."""
    sequence, size = types.stored_as(array.type), types.fixed_size(array.type)
    shape, items = [-1], array.values
    while sequence == types.ARRAY and (inner := types.fixed_size(items.type)):
        shape.append(inner)
        items = items.values.slice(items.offset * inner, len(items) * inner)
    if items.null_count or size == 0 or (flat := _numbers(items)) is None:
        return None
    offsets: Any = (
        types.buffer_offsets(array).data
        if size is None
        else range(array.offset * size, (array.offset + len(array) + 1) * size, size)
    )
    if sequence == types.ARRAY:
        values = decode.numbers(items).reshape(shape)
        return lambda at: values[offsets[at] : offsets[at + 1]].copy()
    if sequence == types.TUPLE:
        return lambda at: tuple(flat[offsets[at] : offsets[at + 1]])
    return lambda at: flat[offsets[at] : offsets[at + 1]].tolist()


def _numbers(array: pa.Array) -> memoryview | None:
    """A memoryview cannot read packed booleans or, before Python 3.12, 16-bit floats."""
    dtype: Any = types.number_dtype(array.type)
    if dtype is None or dtype.char in "?e" or not len(array):
        return None
    start, size = array.offset, dtype.itemsize
    flat: memoryview = memoryview(array.buffers()[1])[start * size : (start + len(array)) * size]
    return flat.cast(dtype.char)


def _bit_reader(buffer: pa.Buffer, first: int) -> Reader:
    bits = memoryview(buffer)
    return lambda at: bits[(first + at) >> 3] >> ((first + at) & 7) & 1 == 1
