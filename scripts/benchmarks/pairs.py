"""Comparing measurements that were taken in turns, on a machine whose speed drifts."""

import math
import os
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

IS_QUICK = bool(os.environ.get("BENCHMARK_QUICK"))


class Ratio(NamedTuple):
    median: float
    range: tuple[float, float]
    interval: tuple[float, float] | None  # holds the true median with 95% confidence


def to_take(rounds: int) -> int:
    """Return how many of the rounds this run takes: all, or a third under --quick."""
    return math.ceil(rounds / 3) if IS_QUICK else rounds


def turns(names: Sequence[str], rounds: int) -> Iterator[str]:
    """Yield each name once a round: ABC, CBA, BCA, ACB, and so on.

    Each order is followed by its reverse, so that a steady drift favours nobody. Then it rotates.
    """
    for number in range(to_take(rounds)):
        first = number // 2 % len(names)
        order = [*names[first:], *names[:first]]
        yield from reversed(order) if number % 2 else order


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> Ratio:
    """Divide each of our figures by theirs from the same round, and summarize the ratios."""
    ratios = sorted(mine / other for mine, other in zip(ours, theirs, strict=True))
    return Ratio(statistics.median(ratios), (ratios[0], ratios[-1]), _interval(ratios))


def _interval(ordered: Sequence[float]) -> tuple[float, float] | None:
    """Return the sign test's 95% interval for the median. Fewer than six values give none."""
    count, found, chance = len(ordered), None, 0.0
    for rank in range(count):
        chance += math.comb(count, rank) / 2**count  # that the median is below ordered[rank]
        if chance > 0.025:
            break
        found = ordered[rank], ordered[-1 - rank]
    return found
