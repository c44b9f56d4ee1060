"""Ranking text by a window of its bytes at a time, with NumPy's quick sort of integers.

A rank here is the number of values that are known to come earlier. So when a group of equal ranks
is told apart, no other rank changes. Values count as padded with zero bytes.
"""

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.types import Array


def windows(values: pa.Array, rows: Array, start: int, width: int) -> Array:
    """Return a matrix of `width` bytes of each of these rows, from their byte `start` on."""
    offsets = types.buffer_offsets(values)
    data = np.frombuffer(values.buffers()[2] or b"", np.uint8)
    if len(data) < width:
        data = np.pad(data, (0, width))
    firsts = offsets[rows].astype(np.int64) + start
    sizes, last = (offsets[rows + 1] - firsts).clip(0, width), len(data) - width
    every = np.ndarray((last + 1,), f"V{width}", data, strides=(1,))
    matrix = every[np.minimum(firsts, last)].view(np.uint8).reshape(-1, width)
    for row in np.flatnonzero((firsts > last) & (sizes > 0)).tolist():  # near the data's end
        matrix[row, : sizes[row]] = data[firsts[row] : firsts[row] + sizes[row]]
    if sizes.min(initial=width) < width:
        matrix *= np.tri(width + 1, width, -1, np.uint8).take(sizes, 0)
    return matrix


def refine(ranks: Array, rows: Array, matrix: Array) -> None:
    """Tell apart those of `rows` that have one rank, by their windows. They are whole groups."""
    width = matrix.shape[1]
    words = np.ndarray((len(rows), width - 7), ">u8", matrix, strides=(width, 1))
    at = ranks[rows].argsort()
    own, done = ranks[rows[at]], 0
    while done < width:
        is_first = _is_first(own)
        is_tied = ~(is_first & np.append(is_first[1:], True))
        if not is_tied.all():
            at, own, is_first = at[is_tied], own[is_tied], is_first[is_tied]
        if not len(at):
            return
        # A key is the number of the row's group, and then as many of its bytes as fit.
        groups = is_first.cumsum(dtype=np.uint64)
        count = (64 - int(groups[-1]).bit_length()) // 8
        column = min(done, width - 8)
        keys = words[at, column] << np.uint64(8 * (done - column)) >> np.uint64(64 - 8 * count)
        keys |= groups << np.uint64(8 * count)
        done += count
        if (_is_first(keys) != is_first).any():
            order = keys.argsort()
            at, own = at[order], own + _firsts(_is_first(keys[order])) - _firsts(is_first)
            ranks[rows[at]] = own


def refine_at_once(ranks: Array, rows: Array, matrix: Array) -> None:
    """Do as `refine` does, by comparing bytes. That is quicker for wide windows."""
    own = ranks[rows]
    keys = np.hstack([own.astype(">u8")[:, None].view(np.uint8), matrix])
    order = (keys := keys.view(f"S{keys.shape[1]}")[:, 0]).argsort()
    own = own[order]
    ranks[rows[order]] = own + _firsts(_is_first(keys.take(order))) - _firsts(_is_first(own))


def _is_first(keys: Array) -> Array:
    return np.append(True, keys[1:] != keys[:-1])


def _firsts(is_first: Array) -> Array:
    """Return where the run of each item begins."""
    return np.maximum.accumulate(np.arange(len(is_first)) * is_first)
