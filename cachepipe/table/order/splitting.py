"""From the arguments of `Dataset.split` to the rows of each side."""

import math
from collections.abc import Iterable

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.errors import whole_number
from cachepipe.table.order.shares import checked_weights, random_sides, sides_by_value
from cachepipe.table.order.strata import stratified_sides
from cachepipe.table.selection import column_name
from cachepipe.table.view import View


def split_rows(
    view: View, fractions: Iterable[float], seed: int, by: str | None, stratify: str | None
) -> list[Array]:
    shares = checked_weights("fractions", fractions, "split([0.9, 0.1])")
    if not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise ValueError(
            f"fractions must add up to 1, as in split([0.9, 0.1]), but {shares} add up to "
            f"{sum(shares):g}."
        )
    seed = whole_number("seed", seed)
    by = None if by is None else column_name("by", by)
    if stratify is not None:
        sides = stratified_sides(view, column_name("stratify", stratify), by, shares, seed)
    elif by is not None:
        sides = sides_by_value(view, by, shares, seed)
    else:
        sides = random_sides(len(view), shares, seed)
    rows = [np.flatnonzero(sides == side) for side in range(len(shares))]
    if any(share and not len(own) for share, own in zip(shares, rows, strict=True)):
        advice = "Give the empty side a larger fraction, or 0 if it is to be empty."
        if by is not None:
            advice = (
                f"by={by!r} keeps all rows of one value on one side. Name a column with more "
                f"values or give another seed. To share each value out, write stratify={by!r}."
            )
        raise ValueError(f"split({shares}) would give sides of {[*map(len, rows)]} rows. {advice}")
    return rows
