"""Dividing rows in given shares, for `Dataset.split` and `mix`.

The results enter keys, and decide which rows a model is tested on. So they never change.
"""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from fractions import Fraction

import numpy as np

from cachepipe.arrow.equality import Incomparable, digests
from cachepipe.arrow.types import Array
from cachepipe.table.column_reads import values_at
from cachepipe.table.order.epoch import own_permutation, permutation
from cachepipe.table.view import View

# A split by value notes in which of 2**16 cells of the range its values' points lie.
_CELL_BITS = 16


def checked_weights(name: str, weights: Iterable[float], example: str) -> list[float]:
    is_list = isinstance(weights, Iterable) and not isinstance(weights, str | Mapping | Set)
    listed = list(weights) if is_list else []
    if not listed or not all(isinstance(weight, numbers.Real) for weight in listed):
        raise TypeError(f"{name} must be a list of numbers, as in {example}, not {weights!r}.")
    floats = list(map(float, listed))
    if not all(0 <= weight < math.inf for weight in floats) or not any(floats):
        raise ValueError(f"{name} must be finite, not negative and not all zero, but are {floats}.")
    return floats


def counts_for(weights: Sequence[float], total: int) -> list[int]:
    """Return whole numbers that add up to `total`, each less than 1 from its exact share."""
    exact = [share * total for share in exact_shares(weights)]
    counts = list(map(math.floor, exact))
    by_remainder = sorted(range(len(exact)), key=lambda at: counts[at] - exact[at])
    for at in by_remainder[: total - sum(counts)]:
        counts[at] += 1
    return counts


def random_sides(length: int, weights: Sequence[float], seed: int) -> Array:
    """Return the number of the share that each row goes to."""
    sides = np.arange(len(weights), dtype=np.min_scalar_type(len(weights)))
    return sides.repeat(counts_for(weights, length))[permutation(length, seed)]


def sides_by_value(view: View, column: str, weights: Sequence[float], seed: int) -> Array:
    """Like `random_sides`, but a row's side follows from its value in `column` and the seed."""
    (salt,) = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    ends = [int(end * 2**63) for end in itertools.accumulate(exact_shares(weights))]
    bounds = np.array(ends, np.uint64)
    sides = np.empty(len(view), np.min_scalar_type(len(weights)))
    is_used, shift = np.zeros(2**_CELL_BITS, bool), np.uint64(63 - _CELL_BITS)
    for cut, found in value_digests(view, column):
        points = _scrambled(found[:, 0] ^ salt) >> np.uint64(1)
        sides[cut.start : cut.stop] = bounds.searchsorted(points, "right")
        is_used[points >> shift] = True
    cells = np.flatnonzero(is_used)
    found = np.diff(cells.searchsorted(bounds >> shift), prepend=0) / max(len(cells), 1)
    if _has_gap(cells) and not np.allclose(found, weights, rtol=0.05, atol=0):
        raise ValueError(
            f"These rows come from an earlier split by {column!r} with seed={seed}, so that seed "
            f"would share them as {found.round(2).tolist()}, not as {list(weights)}. Give this "
            "split another seed, or split the whole dataset into all its sides in one call."
        )
    return sides


def value_digests(view: View, column: str) -> Iterator[tuple[range, Array]]:
    """Yield runs of positions, and the digests of a column's values there."""
    narrow = view.only(column).seeded()
    return ((cut, _digests(narrow, column, cut)) for cut in narrow.stored_cuts())


def passes_and_sample(length: int, count: int, seed: int, number: int) -> Array:
    """Return `count` of `length` rows: whole passes, and then a sample, all in order."""
    passes, rest = divmod(count, length) if count else (0, 0)
    sample = np.sort(own_permutation("mix", length, seed, number)[:rest]) if rest else np.arange(0)
    return np.concatenate([np.arange(passes * length) % max(length, 1), sample])


def interleaving(counts: Sequence[int]) -> Array:
    """Return the order that spreads runs of these lengths, laid end to end, evenly."""
    times = [(np.arange(count) + 0.5) / count for count in counts]
    return np.concatenate(times).argsort(kind="stable")


def _has_gap(cells: Array) -> bool:
    """Return whether a stretch of the range is empty that chance would almost never leave so."""
    if len(cells) < 2:
        return False
    widest = (np.diff(cells, append=cells[0] + 2**_CELL_BITS).max() - 1) / 2**_CELL_BITS
    return bool(len(cells) * (1 - widest) ** (len(cells) - 1) < 1e-9)


def _digests(narrow: View, column: str, cut: range) -> Array:
    if narrow.known_names is not None:
        return np.concatenate([digests(batch.column(0)) for batch in narrow.batches(cut)])
    # A function's values are compared as they are, since Arrow may have no one type for them.
    values = values_at(narrow, cut)
    try:
        return digests(values)
    except Incomparable as error:
        raise TypeError(
            f"Cannot split by {column!r}: {error}. Have the function give text or a number there."
        ) from None


def exact_shares(weights: Sequence[float]) -> list[Fraction]:
    # By its decimal digits, so that 0.1 is a tenth, and [0.7, 0.3] gives what [7, 3] does.
    exact = [Fraction(repr(weight)) for weight in weights]
    total = sum(exact)
    return [weight / total for weight in exact]


def _scrambled(bits: Array) -> Array:
    """SplitMix64's finalizer. It makes the sides under two seeds independent."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
