"""Arrow arrays over NumPy's, and back. `pa.array` and `to_numpy` would import pandas."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow.types import Array, arrow_numbers, bitmap

_BYTES_LIKE_A_VALUE = 64  # of text take as long to convert as one more value does
_values_left = 2**19  # for `array_of`. So many take a fraction of the time that pandas' import does
_MOST_JOINED_TEXT = 2**18  # past this, the second copy costs more than `pa.array` does


def pieces(data: Any, cuts: Array, is_valid: Array | None = None) -> pa.Array:
    """Return the strings data[cuts[n]:cuts[n + 1]], unchecked and not copied."""
    validity = None if is_valid is None else bitmap(is_valid)
    buffers = [validity, pa.py_buffer(cuts.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(cuts) - 1, buffers)


def spans(data: Any, starts: Array, ends: Array) -> pa.Array:
    """Return a copy of the strings data[starts[n]:ends[n]], which ascend and do not overlap."""
    cuts = interleave(starts, ends)
    return pieces(data, cuts).take(arrow_numbers(np.arange(0, len(cuts), 2)))


def join_pieces(data: bytes | memoryview, cuts: Array, chosen: Array, firsts: Array) -> pa.Array:
    """Return the strings that the `chosen` pieces make, where piece n is data[cuts[n]:cuts[n+1]].

    String n runs from chosen[firsts[n]] up to chosen[firsts[n + 1]]. `data` must be valid UTF-8.
    """
    _, offsets, text = (
        _large_strings(cuts, pa.py_buffer(data)).take(arrow_numbers(chosen)).buffers()
    )
    return _large_strings(np.frombuffer(offsets, np.int64)[firsts], text).cast(pa.string())


def _large_strings(offsets: Array, text: pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), text]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def cuts_and_bytes(strings: pa.Array) -> tuple[Array, Array]:
    """The reverse of `pieces`, for an array that is not a slice."""
    _, offsets, data = strings.buffers()
    cuts = np.frombuffer(offsets, np.int32, len(strings) + 1)
    return cuts, np.frombuffer(data or b"", np.uint8, cuts[-1])


def numbers_in(array: pa.Array, dtype: type) -> Array:
    """Return the array's numbers. Where it has a null, the number is arbitrary."""
    return np.frombuffer(array.buffers()[1] or b"", dtype)[array.offset :][: len(array)]


def interleave(evens: Array, odds: Array) -> Array:
    both = np.empty(2 * len(evens), np.result_type(evens, odds))
    both[0::2], both[1::2] = evens, odds
    return both


def is_utf8(data: bytes | memoryview) -> bool:
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def plain_strings(values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    """Return bytes, or a little ASCII text, as an array. Return None for `pa.array` to do it.

    The values must all be `bytes`, or all be `str`.
    """
    cuts = np.fromiter(itertools.accumulate(map(len, values), initial=0), np.int64)
    if values and isinstance(values[0], str):
        if cuts[-1] > _MOST_JOINED_TEXT or not (text := "".join(values)).isascii():
            return None
        data = text.encode()
    elif cuts[-1] < 2**31 - 1:
        data = b"".join(values)
    else:
        return None
    buffers = [None, pa.py_buffer(cuts.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(values), buffers)


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Return text, floats, ints or bools, and None, as `pa.array` does.

    A process's first values are converted here, which is slower, but saves it the import of pandas.
    """
    global _values_left
    if _values_left > 0 and "pandas" not in sys.modules:
        text_size = sum(map(len, filter(None, values))) if kind == pa.string() else 0
        _values_left -= len(values) + text_size // _BYTES_LIKE_A_VALUE
    if _values_left <= 0 or "pandas" in sys.modules:
        return pa.array(values, kind)
    is_valid = np.array([value is not None for value in values], bool)
    validity = None if is_valid.all() else is_valid
    if kind != pa.string():
        dtype = {pa.bool_(): np.bool_, pa.float64(): np.float64, pa.int64(): np.int64}[kind]
        return arrow_numbers(np.array([0 if v is None else v for v in values], dtype), validity)
    encoded = [b"" if value is None else str.encode(value) for value in values]
    return pieces(b"".join(encoded), np.cumsum([0, *map(len, encoded)]), validity)
