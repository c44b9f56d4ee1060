"""Sets of positions in a chunk, as one bit for each byte. NumPy then works on 64 at a time."""

import numpy as np

from cachepipe.arrow.types import Array

_WORD = np.dtype("<u8")


def where(view: Array, byte: int) -> Array:
    """Return the positions of `byte`."""
    words = np.zeros(len(view) // 64 + 1, _WORD)
    packed = np.packbits(view == byte, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def after(bits: Array) -> Array:
    """Return the positions that come right after those of `bits`."""
    moved = bits << 1
    moved[1:] |= bits[:-1] >> 63
    return moved


def before(bits: Array) -> Array:
    moved = bits >> 1
    moved[:-1] |= bits[1:] << 63
    return moved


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
    return np.flatnonzero(np.unpackbits(packed, bitorder="little").view(bool)).astype(np.int32)
