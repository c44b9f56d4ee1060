"""Sets of positions in a chunk, as one bit for each byte. NumPy then works on 64 at a time."""

import numpy as np

from cachepipe.arrow.types import Array

_WORD = np.dtype("<u8")
_MOST_FLAGS = 2**21  # at once: for a very long line, new memory would cost more than the search


def where(view: Array, byte: int) -> Array:
    """Return the positions of `byte`."""
    words = np.zeros(len(view) // 64 + 1, _WORD)
    for start in range(0, len(view), _MOST_FLAGS):
        packed = np.packbits(view[start : start + _MOST_FLAGS] == byte, bitorder="little")
        words.view(np.uint8)[start // 8 :][: len(packed)] = packed
    return words


def of(flags: Array) -> Array:
    """Return the positions of the true flags."""
    words = np.zeros(len(flags) // 64 + 1, _WORD)
    packed = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def at(positions: Array, size: int) -> Array:
    """The reverse of `positions`, for a chunk of `size` bytes."""
    flags = np.zeros(size, bool)
    flags[positions.astype(np.intp)] = True
    return of(flags)


def has(bits: Array, positions: Array) -> Array:
    """Return a flag for each of `positions`."""
    return _flags(bits.astype(_WORD, copy=False).view(np.uint8)).take(positions)


def after(bits: Array) -> Array:
    """Return the positions that come right after those of `bits`."""
    moved = bits << 1
    moved[1:] |= bits[:-1] >> 63
    return moved


def before(bits: Array) -> Array:
    moved = bits >> 1
    moved[:-1] |= bits[1:] << 63
    return moved


def past(starts: Array, runs: Array) -> Array:
    """Return the first position after each run that one of `starts` lies in.

    Adding a start to its run carries a bit through the run, from word to word too.
    """
    sums = (starts & runs) + runs
    carries = sums < runs
    if (passes_on := ~sums == 0).any():
        origins = np.maximum.accumulate(np.where(passes_on, 0, np.arange(len(sums))))
        carries = carries[origins]
    sums[1:] += carries[:-1]
    ends: Array = sums & ~runs
    return ends


def odd_so_far(bits: Array) -> Array:
    """Return the positions up to which, inclusive, `bits` has an odd number."""
    parity: Array = bits ^ (bits << 1)
    for shift in 2, 4, 8, 16, 32:
        parity ^= parity << shift
    # A word's top bit is now its own parity. The words after an odd total are inverted.
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> 63)
    return parity


def count(bits: Array) -> int:
    return int(np.bitwise_count(bits).sum())


def counts_before(bits: Array, positions: Array) -> Array:
    """Return how many of `bits` lie before each of `positions`."""
    totals, words = np.bitwise_count(bits).cumsum(dtype=np.int64), positions >> 6
    later = bits.take(words) >> (positions & 63).astype(_WORD)
    counts: Array = totals.take(words) - np.bitwise_count(later)
    return counts


def positions(bits: Array) -> Array:
    """Return the positions as ascending numbers."""
    packed = bits.astype(_WORD, copy=False).view(np.uint8)
    is_used = packed != 0
    if np.count_nonzero(is_used) > len(packed) // 4:
        return _unpacked(packed)
    used = np.flatnonzero(is_used).astype(np.int32)
    found = _unpacked(packed.take(used))
    return used.take(found >> 3) << 3 | found & 7


def _unpacked(packed: Array) -> Array:
    return np.flatnonzero(_flags(packed)).astype(np.int32)


def _flags(packed: Array) -> Array:
    return np.unpackbits(packed, bitorder="little").view(bool)
