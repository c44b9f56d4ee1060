"""A quick estimate of how much memory Python values take."""

import itertools
from typing import Any

import pyarrow as pa

from cachepipe.arrow.encodings import size_of

_DEEPEST = 32
_NUMBERS = frozenset({int, float, bool, type(None)})
_OTHER_BYTES = 32


def weight(value: Any, depth: int = 0) -> int:
    """Estimate the bytes in an item, or in a list of items, from a few of its parts."""
    if type(value) in _NUMBERS:  # the commonest, which would otherwise fail every test below
        return _OTHER_BYTES
    if isinstance(value, str | bytes):
        return 48 + len(value)
    if isinstance(value, dict):
        value = list(itertools.islice(value.values(), 64))
    if isinstance(value, tuple | list):
        sample = value[:: len(value) // 8 + 1] if depth < _DEEPEST else ()
        sampled = sum(map(weight, sample, itertools.repeat(depth + 1)))
        return 56 + sampled * len(value) // max(len(sample), 1)
    if isinstance(value, pa.RecordBatch):
        return size_of(value)
    size = getattr(value, "nbytes", None) or getattr(value, "size", None)
    return size if isinstance(size, int) else _OTHER_BYTES
