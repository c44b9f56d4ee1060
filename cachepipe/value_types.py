"""The types of many Python values, which keys and inference ask for of every column."""

from collections.abc import Sequence
from itertools import groupby

_FEW = 64


def types_of(values: Sequence[object]) -> set[type]:
    """Mostly all have one type, and `groupby` sees that in two thirds of the time of a set."""
    if len(values) > _FEW:
        runs = groupby(values, type)
        first, _ = next(runs)
        if next(runs, None) is None:
            return {first}
    return set(map(type, values))
