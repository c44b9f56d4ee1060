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


def ranks_by(matrix: Array) -> Array:
    """Rank the rows of a matrix of bytes. Each round sorts those that are tied by a few more."""
    count, width = matrix.shape
    order, is_first = np.arange(count), np.arange(count) == 0
    # The places in the order that are still open, their rows, and which of them begin a group.
    places, rows, starts, done = np.arange(count), order, is_first, 0
    while done < width and len(rows):
        # A key is the number of the row's group, and then as many of its bytes as fit.
        keys = starts.astype(np.uint64).cumsum()
        keys -= np.uint64(1)
        size = (64 - int(keys[-1]).bit_length()) // 8
        keys <<= np.uint64(8 * size % 64)
        keys |= _bytes_at(matrix, rows, done, size)
        done += size
        if np.array_equal(_is_first(keys), starts):
            continue
        moves = keys.argsort()
        rows, starts = rows.take(moves), _is_first(keys.take(moves))
        is_tied = ~(starts & np.append(starts[1:], True))
        if np.count_nonzero(is_tied) < 0.8 * len(rows):  # Leaving out fewer rows would not pay.
            order[places], is_first[places] = rows, starts
            tied = np.flatnonzero(is_tied)
            places, rows, starts = places.take(tied), rows.take(tied), starts.take(tied)
    order[places], is_first[places] = rows, starts
    ranks = np.empty(count, np.int64)
    ranks[order] = _firsts(is_first)
    return ranks


def _bytes_at(matrix: Array, rows: Array, start: int, size: int) -> Array:
    """Return up to eight bytes of each of these rows, as a number that sorts as they do."""
    count, width = matrix.shape
    column = min(start, width - 8)
    words = np.ndarray((count,), ">u8", matrix, column, (width,))
    # For many rows it is quicker to copy the whole column first, as a copy fits the CPU's cache.
    is_many = 8 * len(rows) > count
    found: Array = words.astype(np.uint64).take(rows) if is_many else words[rows].astype(np.uint64)
    found <<= np.uint64(8 * (start - column))
    found >>= np.uint64(64 - 8 * size)
    return found


def refine(ranks: Array, rows: Array, matrix: Array) -> None:
    """Tell apart those of `rows` that have one rank, by wide windows. They are whole groups."""
    if len(uneven := _in_uneven_groups(ranks[rows], matrix)) < len(rows):
        rows, matrix = rows[uneven], matrix.take(uneven, 0)
    if not len(rows):
        return
    own = ranks[rows]
    keys = np.hstack([own.astype(">u8")[:, None].view(np.uint8), matrix])
    order = (keys := keys.view(f"S{keys.shape[1]}")[:, 0]).argsort()
    own = own[order]
    ranks[rows[order]] = own + _firsts(_is_first(keys.take(order))) - _firsts(_is_first(own))


def _in_uneven_groups(groups: Array, matrix: Array) -> Array:
    """Leave out groups whose rows are all equal, such as copies of a text. They need no sort."""
    member = np.zeros(groups.max() + 1, np.int64)
    member[groups] = np.arange(len(groups))
    is_uneven = np.zeros(len(member), bool)
    is_uneven[groups[(matrix != matrix.take(member[groups], 0)).any(1)]] = True
    return np.flatnonzero(is_uneven[groups])


def _is_first(keys: Array) -> Array:
    return np.append(True, keys[1:] != keys[:-1])


def _firsts(is_first: Array) -> Array:
    """Return where the run of each item begins."""
    return np.maximum.accumulate(np.arange(len(is_first)) * is_first)
