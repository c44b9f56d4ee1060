"""Telling whether Python's `random` was given a seed, which it keeps no note of.

Its Mersenne Twister fills 624 words from a key, and then twists them once for every 624 draws. Both
steps can be undone. A seed is a short key that repeats, and the system's entropy never repeats.
"""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]

_N, _M = 624, 397
_UPPER, _LOWER, _MATRIX = np.uint32(0x80000000), np.uint32(0x7FFFFFFF), np.uint32(0x9908B0DF)
_TWISTS = (1, 64, 512, 2048)  # undone in each try, which makes 1.6 million words in all
_LONGEST_KEY = 100  # words

_seeded: set[tuple[int, int]] = set()  # two words of each state that is known to come from a seed


def note_seeded(words: Sequence[int]) -> None:
    _seeded.add((words[1], words[2]))


@functools.lru_cache(maxsize=8)
def _comes_from_seed(words: tuple[int, ...]) -> bool:
    states = np.array([words], np.uint32)
    if words[0] == _UPPER:  # nothing was drawn yet
        return _has_short_key(states)
    for count in _TWISTS:
        states = _earlier(states[0], count)
        if _has_short_key(states) or not _seeded.isdisjoint(map(tuple, states[:, 1:3].tolist())):
            return True
    return False


def was_seeded(words: Sequence[int]) -> bool:
    return (words[1], words[2]) in _seeded or _comes_from_seed(tuple(words))


def _earlier(state: Words, count: int) -> Words:
    """Return the `count` states before this one, the oldest first."""
    words = np.empty((count + 1) * _N, np.uint32)
    words[-_N:] = state
    for stop in range(count * _N, 0, -_N // 2):
        start = stop - _N // 2
        # Word k + 624 is word k + 397, mixed with the top bit of word k and the rest of word k + 1.
        mixed = words[start + _N - 1 : stop + _N] ^ words[start + _M - 1 : stop + _M]
        odd = mixed >> 31
        joined = ((mixed ^ (odd * _MATRIX)) << 1) | odd
        words[start:stop] = (joined[1:] & _UPPER) | (joined[:-1] & _LOWER)
    return words[:-_N].reshape(count, _N)


def _has_short_key(states: Words) -> bool:
    """Undo the two passes of `init_by_array`, and look for a word of the key that comes again."""
    words = states[:, 2 : 2 * _LONGEST_KEY + 6]
    positions = np.arange(3, 2 * _LONGEST_KEY + 6, dtype=np.uint32)
    first_pass = (words[:, 1:] + positions) ^ _spread(words[:, :-1], 1566083941)
    key = first_pass[:, 1:] - (_unkeyed()[positions[1:]] ^ _spread(first_pass[:, :-1], 1664525))
    return bool(((key[:, 1:] == key[:, :1]).sum(axis=1) >= 2).any())


def _spread(words: Words, factor: int) -> Words:
    return (words ^ (words >> 30)) * np.uint32(factor)


@functools.cache
def _unkeyed() -> Words:
    words = [19650218]
    for position in range(1, _N):
        words.append((1812433253 * (words[-1] ^ (words[-1] >> 30)) + position) % 2**32)
    return np.array(words, np.uint32)
