"""The 128-bit digest by which `unique`, `join` and `split(by=)` tell whether two values are equal.

The encoding decides rows that are stored under released keys, so it never changes. It is described
in docs/cache-format.md. An Arrow array gives the digests of the Python values that it decodes to.
"""

import contextlib
import datetime
import decimal
import enum
import fractions
import itertools
import math
import os
import struct
import uuid
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128
from xxhash import xxh3_128_digest as _hash

from cachepipe.arrow import types
from cachepipe.arrow.decode import batch_rows, batch_shape, numbers, python_values
from cachepipe.arrow.encodings import plain
from cachepipe.arrow.types import Array

# The hash's seed says what kind of value the bytes are.
_NONE, _TEXT, _BYTES, _INTEGER, _FLOAT, _RATIO, _INTEGERS, _SEQUENCE, _MAPPING, _SET = range(10)
_DATE, _TIME, _LOCAL_TIME, _INSTANT, _DURATION, _UUID = range(10, 16)

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_FILE_CHUNK = 2**20


class Incomparable(TypeError):
    """A value that has no encoding. The caller says what to do about it."""


def digests(values: pa.Array | pa.ChunkedArray | Iterable[Any]) -> Array:
    """Return a row of two `uint64` for each value."""
    if isinstance(values, pa.ChunkedArray):
        return np.concatenate([_as_rows([]), *map(digests, values.chunks)])
    if isinstance(values, pa.Array):
        return _as_rows(_of_array(values))
    return _as_rows(map(digest, values))


def row_digests(batch: pa.RecordBatch) -> Array:
    """Return the digests of a batch's rows, without making Python rows of them where it can."""
    shape, names = batch_shape(batch), batch.schema.names
    if shape == "value":
        return digests(batch.column(0))
    if shape == "dict" and names:
        keys = sorted((digest(name), name) for name in names)
        pairs = ((_as_rows([key]).repeat(len(batch), 0), digests(batch[n])) for key, n in keys)
        return _of_each_row(np.hstack(list(itertools.chain(*pairs))), _MAPPING)
    # A sequence that holds only whole numbers has an encoding of its own.
    if any(types.is_text(kind) or types.is_bytes(kind) for kind in batch.schema.types):
        return _of_each_row(np.hstack(list(map(digests, batch.columns))), _SEQUENCE)
    return digests(batch_rows(batch))


def digest(value: Any) -> bytes:
    try:
        return _digest(value)
    except RecursionError:
        pass
    try:
        return _of_deep(value)
    except RecursionError:
        raise Incomparable(f"a {type(value).__name__} is nested too deeply") from None


class _Digested:
    """Stands for a container whose digest is known."""

    def __init__(self, known: bytes) -> None:
        self.known = known


def _of_deep(value: Any) -> bytes:
    """Give what `_digest` would with an endless stack, by digesting the innermost parts first."""
    stack: list[tuple[Any, Iterator[Any], list[Any]]] = [(None, iter([value]), [])]
    opened: set[int] = set()
    while True:
        container, parts, done = stack[-1]
        for part in parts:
            if isinstance(part, list | tuple | Mapping | Set):
                if id(part) in opened:
                    raise Incomparable(f"a {type(part).__name__} holds itself")
                opened.add(id(part))
                inner = itertools.chain(*part.items()) if isinstance(part, Mapping) else iter(part)
                stack.append((part, inner, []))
                break
            done.append(part)
        else:
            if container is None:
                return _digest(done[0])
            opened.remove(id(stack.pop()[0]))
            flat: Any = set(done) if isinstance(container, Set) else done
            if isinstance(container, Mapping):
                flat = dict(zip(done[::2], done[1::2], strict=True))
            stack[-1][2].append(_Digested(_digest(flat)))


def _digest(value: Any) -> bytes:
    if isinstance(value, str):
        return _hash(value.encode("utf-8", "surrogatepass"), _TEXT)
    if isinstance(value, bytes | bytearray):
        return _hash(value, _BYTES)
    if value is None:
        return _hash(b"", _NONE)
    if isinstance(value, int | float | decimal.Decimal | fractions.Fraction):
        return _of_number(value)
    if isinstance(value, list | tuple):
        return _of_sequence(value)
    if isinstance(value, Mapping):
        pairs = sorted(_digest(key) + _digest(item) for key, item in value.items())
        return _hash(b"".join(pairs), _MAPPING)
    return _of_rarer(value)


def _of_rarer(value: Any) -> bytes:
    if isinstance(value, _Digested):
        return value.known
    if isinstance(value, datetime.datetime):
        offset = value.utcoffset()
        since = value.replace(tzinfo=None) - _EPOCH - (offset or datetime.timedelta())
        return _of_span(since, _LOCAL_TIME if offset is None else _INSTANT)
    if isinstance(value, datetime.timedelta):
        return _of_span(value, _DURATION)
    if isinstance(value, datetime.date | datetime.time):
        kind = _DATE if isinstance(value, datetime.date) else _TIME
        return _hash(value.isoformat().encode(), kind)
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        nanoseconds = value.astype(f"{value.dtype.kind}8[ns]").astype(np.int64)
        return _hash(b"%d" % nanoseconds, _LOCAL_TIME if value.dtype.kind == "M" else _DURATION)
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "mM":
        return _of_sequence(list(value))
    if isinstance(value, uuid.UUID):
        return _hash(value.bytes, _UUID)
    if isinstance(value, Set):
        return _hash(b"".join(sorted(set(map(_digest, value)))), _SET)
    if isinstance(value, enum.Enum):
        return _digest(value.value)
    if isinstance(value, os.PathLike) and not hasattr(value, "read"):
        return _digest(os.fspath(value))
    if isinstance(value, memoryview):
        return _digest(value.tobytes())
    if hasattr(value, "tolist") and not isinstance(value, np.longdouble):  # NumPy's and torch's
        return _digest(value.tolist())
    if all(hasattr(value, name) for name in ("open", "read", "name", "size")):
        return _of_file(value)
    raise Incomparable(f"a {type(value).__name__} cannot be compared")


def _of_number(value: Any) -> bytes:
    if (whole := _as_int64(value)) is not None:
        return _hash(struct.pack("<q", whole), _INTEGER)
    try:
        near = float(value)
    except (OverflowError, ValueError):  # a huge integer, or a signalling NaN
        near = math.inf if isinstance(value, int | fractions.Fraction) else math.nan
    if math.isnan(near):
        return _hash(b"nan", _FLOAT)
    if near == value:
        return _hash(struct.pack("<d", near), _FLOAT)
    return _hash(b"%x/%x" % value.as_integer_ratio(), _RATIO)


def _as_int64(value: Any) -> int | None:
    """Return the integer that a value equals, if 64 signed bits hold it."""
    if isinstance(value, enum.Enum):
        value = value.value
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.tolist()
    if not isinstance(value, int | float | decimal.Decimal | fractions.Fraction):
        return None
    try:
        return int(value) if -(2**63) <= value < 2**63 and value == int(value) else None
    except decimal.InvalidOperation:
        return None


def _of_sequence(values: list[Any] | tuple[Any, ...]) -> bytes:
    """Whole numbers, such as token ids, are hashed all at once."""
    if set(map(type, values)) <= {int}:
        with contextlib.suppress(struct.error):  # one is too large
            return _hash(struct.pack(f"<{len(values)}q", *values), _INTEGERS)
    whole = list(itertools.takewhile(lambda n: n is not None, map(_as_int64, values)))
    if len(whole) == len(values):
        return _of_sequence(whole)
    return _hash(b"".join(map(_digest, values)), _SEQUENCE)


def _of_span(span: datetime.timedelta, kind: int) -> bytes:
    nanoseconds = span // _MICROSECOND * 1000 + getattr(span, "nanoseconds", 0)  # pandas has them
    return _hash(b"%d" % nanoseconds, kind)


def _of_file(file: Any) -> bytes:
    hasher = xxh3_128(seed=_BYTES)
    with file.open() as stream:
        while chunk := stream.read(_FILE_CHUNK):
            hasher.update(chunk)
    return hasher.digest()


def _of_array(values: pa.Array) -> Iterable[bytes]:
    values = plain(values)
    kind = values.type
    if values.null_count or not len(values):
        return map(digest, python_values(values))
    if types.is_text(kind) or types.is_bytes(kind):
        seed = _TEXT if types.is_text(kind) else _BYTES
        return _of_pieces(values.buffers()[2] or b"", types.buffer_offsets(values), seed)
    if _fits_int64(kind):
        return _of_pieces(_int64_bytes(values), np.arange(len(values) + 1) * 8, _INTEGER)
    if types.is_list(kind) and _fits_int64(kind.value_type):
        offsets, items = types.list_items(values)
        if not items.null_count:
            return _of_pieces(_int64_bytes(items), offsets.astype(np.int64) * 8, _INTEGERS)
    return map(digest, python_values(values))


def _fits_int64(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) and kind != pa.uint64())


def _int64_bytes(values: pa.Array) -> Array:
    return numbers(values).astype("<i8", copy=False).view(np.uint8)


def _of_pieces(data: Any, offsets: Array, seed: int) -> list[bytes]:
    memory = memoryview(data)
    return [_hash(memory[a:b], seed) for a, b in itertools.pairwise(offsets.tolist())]


def _of_each_row(matrix: Array, seed: int) -> Array:
    offsets = np.arange(len(matrix) + 1) * 8 * matrix.shape[1]
    return _as_rows(_of_pieces(matrix.reshape(-1).view(np.uint8), offsets, seed))


def _as_rows(each: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(each), "<u8").reshape(-1, 2)
