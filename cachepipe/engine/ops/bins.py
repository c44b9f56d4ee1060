"""Fitting lengths into few bins of one size. A change to the result needs another key."""

from typing import Literal

import numpy as np

from cachepipe.arrow.types import Array

# The lengths in a bin, and how many bins are filled so.
_Patterns = list[tuple[list[int], int]]
# "greedy" always takes the longest that fits, which leaves gaps where no item is short. The others
# try to end each bin with two items that fill it exactly, and differ in the item that starts it.
_Way = Literal["greedy", "longest first", "shortest first"]


def fitted(lengths: Array, size: int) -> Array:
    """Return the bin of each positive length. Bins are numbered in order of their first items."""
    distinct, counts = np.unique(lengths, return_counts=True)
    supply = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    patterns = _filled(supply, size, "greedy")
    if _bin_count(patterns) > 1.005 * lengths.sum() / size:
        others = [_filled(supply, size, "longest first"), _filled(supply, size, "shortest first")]
        patterns = min(patterns, *others, key=_bin_count)

    # Items of one length take that length's places in their order.
    places = [length for pattern, times in patterns for length in pattern * times]
    widths = np.array([len(pattern) for pattern, _ in patterns], np.int64)
    widths = widths.repeat([times for _, times in patterns])
    owners = np.arange(len(widths)).repeat(widths)[np.argsort(places, kind="stable")]
    bins = np.empty(len(lengths), np.int64)
    bins[lengths.argsort(kind="stable")] = owners
    numbers: Array = np.unique(bins, return_index=True)[1].argsort().argsort()[bins]
    return numbers


def _bin_count(patterns: _Patterns) -> int:
    return sum(times for _, times in patterns)


def _filled(supply: dict[int, int], size: int, way: _Way) -> _Patterns:
    """Fill one bin after another. `supply` has the number of items of each length."""
    supply = dict(supply)
    # Sets of the lengths that are left: bit `n` of one, and bit `size - n` of the other.
    left, mirrored = sum(1 << n for n in supply), sum(1 << size - n for n in supply)

    def longest(limit: int) -> int:
        return max((left & (2 << max(limit, 0)) - 1).bit_length() - 1, 0)

    def looking_ahead(room: int) -> int:
        """Return the longer of the evenest pair that fills the room, or else leave room for two."""
        can_halve = supply.get(room // 2, 0) > 1
        least = (room + 1) // 2 if can_halve else room // 2 + 1
        if pairs := (left & mirrored >> size - room) >> least:
            return least + _lowest_bit(pairs)
        return longest(room - 2 * _lowest_bit(left))

    def use(length: int, count: int) -> None:
        nonlocal left, mirrored
        supply[length] -= count
        if not supply[length]:
            left ^= 1 << length
            mirrored ^= 1 << size - length

    patterns: _Patterns = []
    while left:
        room, taken = size, dict[int, int]()
        while length := longest(room):
            if way == "shortest first" and not taken and length <= size // 2:
                length = _lowest_bit(left)
            elif way != "greedy" and taken and length < room:
                length = looking_ahead(room) or length
            count = min(supply[length], room // length) if way == "greedy" else 1
            use(length, count)
            taken[length] = taken.get(length, 0) + count
            room -= length * count
        if more := min(supply[length] // count for length, count in taken.items()):
            for length, count in taken.items():
                use(length, count * more)
        patterns.append(([n for n, count in taken.items() for _ in range(count)], 1 + more))
    return patterns


def _lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1
