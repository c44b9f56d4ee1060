"""The sides of `Dataset.split(stratify=)`. They decide what a model is tested on, so they stay."""

import math
from collections.abc import Sequence

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.table.order.epoch import own_permutation
from cachepipe.table.order.shares import exact_shares, value_digests
from cachepipe.table.view import View


def stratified_sides(
    view: View, column: str, by: str | None, weights: Sequence[float], seed: int
) -> Array:
    """Return the number of the share that each row goes to."""
    order = own_permutation("stratify", len(view), seed)
    classes = _numbered(view, column, order)
    sides = np.empty(len(view), np.min_scalar_type(len(weights)))
    if by is not None:
        groups = _numbered(view, by, order)
        sides[order] = _sides_of_groups(groups, classes, weights)[groups]
    elif len(view):
        counts = _counts_by_class(np.bincount(classes).tolist(), weights)
        dealt = np.tile(np.arange(len(weights)), len(counts)).repeat(np.ravel(counts))
        sides[order[classes.argsort(kind="stable")]] = dealt
    return sides


def _numbered(view: View, column: str, order: Array) -> Array:
    """Return a number for the value of each row of `order`. Values are numbered as they are met."""
    found = [np.zeros(0, np.uint64), *(each[:, 0] for _, each in value_digests(view, column))]
    _, firsts, kinds = np.unique(np.concatenate(found)[order], True, True)
    return firsts.argsort().argsort()[kinds]


def _counts_by_class(sizes: list[int], weights: Sequence[float]) -> list[list[int]]:
    """Round each class's shares up or down. Its odd rows go to the sides that are furthest behind.

    So many small classes do not all favour one side.
    """
    shares = exact_shares(weights)
    unit = math.lcm(*(share.denominator for share in shares))
    parts = [int(share * unit) for share in shares]
    behind, result = [0] * len(parts), []
    for size in sizes:
        counts = [size * part // unit for part in parts]
        fractions = [size * part % unit for part in parts]
        behind = [owed + fraction for owed, fraction in zip(behind, fractions, strict=True)]
        sides = sorted(filter(fractions.__getitem__, range(len(parts))), key=lambda s: -behind[s])
        for side in sides[: size - sum(counts)]:
            counts[side] += 1
            behind[side] -= unit
        result.append(counts)
    return result


def _sides_of_groups(groups: Array, classes: Array, weights: Sequence[float]) -> Array:
    """Give each group, largest first, to the side where it adds least to the chi-square.

    That is the sum of the squared errors of a side's count of each class, and of its total, each
    divided by what the count should be.
    """
    totals = [*np.bincount(classes).tolist(), len(classes)]
    pairs, counts = np.unique(groups * len(totals) + classes, return_counts=True)
    members: list[list[tuple[int, int]]] = [[(-1, size)] for size in np.bincount(groups).tolist()]
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        members[pair // len(totals)].append((pair % len(totals), count))
    held = {side: [0] * len(totals) for side, weight in enumerate(weights) if weight}
    result = np.empty(len(members), np.int64)

    def cost(side: int, group: int) -> float:
        added = (n * (2 * held[side][kind] + n) / totals[kind] for kind, n in members[group])
        return math.fsum(added) / weights[side]

    for group in sorted(range(len(members)), key=lambda number: -members[number][0][1]):
        result[group] = side = min((cost(side, group), side) for side in held)[1]
        for kind, count in members[group]:
            held[side][kind] += count
    return result
