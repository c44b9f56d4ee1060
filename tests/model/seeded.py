"""The positions that a seed chooses, which the manual leaves to cachepipe.

They depend only on the seed and the lengths. So they are read off datasets of row numbers, and
checked against all that the manual does say. The oracle then applies them to its own rows.
"""

from collections import Counter
from itertools import accumulate

import cachepipe
from cachepipe import CachepipeError, Dataset
from tests.model.oracle.values import Refused, Unspecified


def _numbers(start, stop, **columns):
    return Dataset.from_arrays(n=list(range(start, stop)), **columns)


def _positions(view):
    return [row[0] for row in view]


def shuffle(length, seed):
    order = _positions(_numbers(0, length).shuffle(seed))
    assert sorted(order) == list(range(length)), "a shuffle is no permutation"
    return order


def split(length, fractions, seed, values):
    if values and len(set(map(type, values))) > 1:
        raise Unspecified("values of several kinds to split by")
    if not length:
        raise Unspecified("a split of no rows")
    numbers = _numbers(0, length, by=values or [0] * length)
    try:
        views = numbers.split(fractions, seed=seed, by=values and "by")
    except (ValueError, CachepipeError):
        is_few = len(set(values)) < 30 if values else length * min(fractions) < 1
        assert is_few, "a split was refused, though it has rows for every side"
        raise Refused("a side is empty") from None

    sides = list(map(_positions, views))
    assert all(sides), "a side of a split is empty"
    assert all(side == sorted(side) for side in sides), "a split changed the order"
    assert sorted(n for side in sides for n in side) == list(range(length)), "rows moved in a split"
    if values:
        assert sum(len({values[n] for n in side}) for side in sides) == len(set(values))
    else:
        assert all(abs(len(s) - f * length) <= 1 for s, f in zip(sides, fractions, strict=True))
    return sides


def stratify(fractions, seed, values):
    if set(map(type, values)) != {str} or len(values) * min(fractions) < 2:
        raise Unspecified("a stratified split of few rows, or not by text")
    views = _numbers(0, len(values), by=values).split(fractions, seed=seed, stratify="by")
    sides = list(map(_positions, views))
    assert sorted(n for side in sides for n in side) == list(range(len(values)))
    for side, fraction in zip(sides, fractions, strict=True):
        found = Counter(values[n] for n in side)
        assert side == sorted(side), "a split changed the order"
        assert all(abs(found[v] - count * fraction) < 1 for v, count in Counter(values).items())
    return sides


def mix(lengths, weights, length, seed):
    ends = list(accumulate(lengths))
    spans = [range(end - each, end) for each, end in zip(lengths, ends, strict=True)]
    parts = [_numbers(span.start, span.stop) for span in spans]
    order = _positions(cachepipe.mix(parts, weights, length=length, seed=seed))

    assert len(order) == (length or ends[-1]), "a mix has the wrong length"
    counts = Counter(order)
    for span, weight in zip(spans, weights, strict=True):
        times = [counts[n] for n in span]
        assert abs(sum(times) - len(order) * weight / sum(weights)) <= 1, "a mix has wrong shares"
        assert max(times) - min(times) <= 1, "a mix repeats a row before it has given all"
    return order
