"""Arrow strings put together from pieces of one buffer, with no Python object for each piece."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cachepipe.arrow.buffers import as_arrow

Positions = NDArray[np.int64]


def join_pieces(
    data: bytes | memoryview, cuts: Positions, chosen: Positions, firsts: Positions
) -> pa.Array:
    """Return the strings that the `chosen` pieces make, where piece n is data[cuts[n]:cuts[n+1]].

    String n runs from chosen[firsts[n]] up to chosen[firsts[n + 1]]. `data` must be valid UTF-8.
    """
    _, offsets, text = _strings(cuts, pa.py_buffer(data)).take(as_arrow(chosen)).buffers()
    return _strings(np.frombuffer(offsets, np.int64)[firsts], text).cast(pa.string())


def _strings(offsets: Positions, text: pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), text]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
