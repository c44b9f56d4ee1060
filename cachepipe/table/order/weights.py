"""Drawing an epoch's rows by weight."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from cachepipe.arrow.types import Array
from cachepipe.table.view import View


class Weights:
    """How likely each row is. `digest` tells a state that was saved under other weights."""

    def __init__(self, values: Array) -> None:
        if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
            raise ValueError("weights must be finite, not negative or None, and not all zero.")
        self.values: Array = values / values.max()  # so that their sum cannot overflow
        self.digest = xxhash.xxh3_64_hexdigest(self.values.astype("<f8").tobytes())

    @classmethod
    def given(cls, view: View, weights: str | Iterable[float]) -> "Weights":
        if isinstance(weights, str):
            values = np.concatenate([np.asarray(each) for each in view.column_pieces(weights)])
        else:
            listed: Any = weights
            values = np.asarray(list(listed) if hasattr(listed, "__next__") else listed)
        if values.shape != (len(view),) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"weights takes a number for each of the {len(view):,} rows, or the name of a "
                f"column of them, but got {values.dtype} of shape {values.shape}. To make a "
                "column's values equally likely, give balance= its name."
            )
        return cls(values.astype(np.float64))

    @classmethod
    def balancing(cls, view: View, column: str) -> "Weights":
        from cachepipe.arrow.equality import digests

        values = np.concatenate([digests(each)[:, 0] for each in view.column_pieces(column)])
        _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
        return cls(1 / counts[kinds])

    def draw(self, random: "np.random.RandomState") -> Array:
        """Return as many rows as there are, each drawn on its own."""
        ends = self.values.cumsum()
        points = (1 - random.random_sample(len(ends))) * ends[-1]
        points.sort()  # The search is many times quicker so.
        return random.permutation(ends.searchsorted(points))

    def in_strata(self, rows: Array, depths: Array | float) -> Array:
        """Cut `rows` into as many strata of equal weight, and return a position from each.

        `depths` say how far into each stratum, above 0 and up to 1.
        """
        ends = self.values[rows].cumsum()
        positions: Array = ends.searchsorted((np.arange(len(rows)) + depths) / len(rows) * ends[-1])
        return positions
