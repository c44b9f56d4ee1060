"""INT96 times, which Spark, Hive and Impala write: a day, and the nanoseconds since its start.

Arrow's 64 bits hold either nanoseconds from 1677 to 2262, or microseconds for any year. Arrow wraps
what does not fit the first. For the second it cuts digits, and misreads the negative nanoseconds
that it used to write itself before 1970. So it is asked for the twelve bytes, which are read here.
"""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cachepipe.errors import CachepipeError
from cachepipe.formats import thrift
from cachepipe.formats.parquet.leaves import Leaf, leaf_values
from cachepipe.formats.streams import SharedFile
from cachepipe.threads import checkpoint

_INT96 = np.dtype([("nanoseconds", "<i8"), ("julian_day", "<i4")])
_EPOCH_DAY = 2_440_588
_DAY_MICROSECONDS = 86_400 * 10**6
_BATCH_ROWS = 2**14
# The numbers of fields and types in parquet.thrift.
_SCHEMA, _ROW_GROUPS, _CHUNKS, _CHUNK_METADATA, _TYPE, _TYPE_LENGTH = 2, 4, 1, 3, 1, 2
_INT96_TYPE, _FIXED_LENGTH_TYPE = (thrift.I32, 2 * 3), (thrift.I32, 2 * 7)


def metadata_with_raw_times(source: SharedFile) -> pq.FileMetaData:
    """Return a footer that calls INT96 an array of twelve bytes, which is encoded alike."""
    size = int.from_bytes(source.read_at(source.size - 8, 4), "little")
    stream = io.BytesIO(source.read_at(source.size - 8 - size, size))
    try:
        footer = thrift.read_struct(stream)
    except LookupError:
        raise pa.ArrowInvalid("its footer is malformed") from None
    for element in _items(footer, _SCHEMA):
        if element.get(_TYPE) == _INT96_TYPE:
            element[_TYPE], element[_TYPE_LENGTH] = _FIXED_LENGTH_TYPE, (thrift.I32, 2 * 12)
    for group in _items(footer, _ROW_GROUPS):
        for chunk in _items(group, _CHUNKS):
            _, described = chunk.get(_CHUNK_METADATA, (0, {}))
            if described.get(_TYPE) == _INT96_TYPE:
                described[_TYPE] = _FIXED_LENGTH_TYPE
    thrift.write_struct(edited := bytearray(), footer)
    edited += stream.read()  # a signature, if some columns are encrypted
    return pq.read_metadata(io.BytesIO(edited + len(edited).to_bytes(4, "little") + b"PAR1"))


def _items(struct: thrift.Struct, field: int) -> list[thrift.Struct]:
    return struct[field][1][1]  # type: ignore[no-any-return]


def units_of(file: pq.ParquetFile, leaves: list[Leaf], name: str) -> dict[str, str]:
    """Read the INT96 `leaves`, and return a unit for each of their columns.

    It is microseconds unless digits would be lost. So the files of one table have the same type,
    whichever of them holds the year 9999.
    """
    precise, distant = set(), set()
    groups = range(file.num_row_groups)
    for leaf in leaves:
        for batch in file.reader.iter_batches(_BATCH_ROWS, groups, [leaf.number], False):
            checkpoint()
            values = leaf_values(batch.column(0))
            micros, digits = _split(values.drop_null() if values.null_count else values)
            if digits.any():
                precise.add(leaf.column)
            if ((micros * 1000 + digits) // 1000 != micros).any():  # the product has wrapped
                distant.add(leaf.column)
    if both := precise & distant:
        raise CachepipeError(
            f"The column {min(both)!r} of {name} has times with nanoseconds, and times outside the "
            "years 1677 to 2262. No Arrow type holds both. Leave it out with `columns`, or drop "
            "the nanoseconds: write the file again from pyarrow.parquet.read_table(path, "
            'coerce_int96_timestamp_unit="us").'
        )
    return {leaf.column: "ns" if leaf.column in precise else "us" for leaf in leaves}


def _split(raw: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the microseconds since 1970, and the nanoseconds past them."""
    times = np.frombuffer(raw.buffers()[1] or b"", _INT96, len(raw))
    nanoseconds = np.ascontiguousarray(times["nanoseconds"])
    micros = nanoseconds // 1000
    days = times["julian_day"].astype(np.int64) - _EPOCH_DAY
    return days * _DAY_MICROSECONDS + micros, nanoseconds - micros * 1000


def with_times(raw: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert a column as it was decoded, which is no slice, to the type with timestamps."""
    if raw.type == kind:
        return raw
    if isinstance(raw, pa.ExtensionArray):
        raw = raw.storage
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, with_times(raw, kind.storage_type))
    if pa.types.is_timestamp(kind):
        micros, digits = _split(raw)
        values = micros * 1000 + digits if kind.unit == "ns" else micros
        return pa.Array.from_buffers(kind, len(raw), [raw.buffers()[0], pa.py_buffer(values)])
    parts = map(raw.field, range(kind.num_fields)) if pa.types.is_struct(kind) else [raw.values]
    children = [with_times(part, kind.field(n).type) for n, part in enumerate(parts)]
    buffers = raw.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(raw), buffers, children=children)
