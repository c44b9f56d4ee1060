"""Reading the rows of one pass by their numbers, wherever those rows now lie."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encodings
from cachepipe.arrow.encode import with_shape
from cachepipe.arrow.schema import RowType, conform
from cachepipe.arrow.types import Array

_MOST_SLICES = 256
# The number of rows in a file, and what gives its batches.
Part = tuple[int, Callable[[], Sequence[pa.RecordBatch]]]


class StoredRows:
    """The pass's rows begin at `start` in `parts`, and come back in the types that it gave them."""

    def __init__(self, parts: Sequence[Part], start: int, own: RowType) -> None:
        self._parts, self._start, self.own = parts, start, own
        self._edges = _edges_of([rows for rows, _ in parts])

    def take(self, rows: Array) -> pa.RecordBatch:
        order = rows.argsort(kind="stable")
        ascending, schema, taken = rows[order] + self._start, self.own.schema, []
        if schema is None or ascending[-1] >= self._edges[-1]:
            raise IndexError("The dataset has no such row.")
        for part, within in _by_range(ascending, self._edges):
            batches = self._parts[part][1]()
            for number, chosen in _by_range(within, _edges_of(list(map(len, batches)))):
                # A dataset may have wider types than one of its shards, and casting back is exact.
                batch = _taken(batches[number], chosen)
                taken.append(conform(batch.select(schema.names), schema))
        whole = taken[0] if len(taken) == 1 else encodings.concat_batches(taken)
        if (np.diff(rows) < 0).any():
            whole = encodings.take(whole, order.argsort())
        return with_shape(whole, self.own.shape)


def _taken(batch: pa.RecordBatch, rows: Array) -> pa.RecordBatch:
    """Most rows follow one another, and slicing spares the import of `pyarrow.compute`."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    if len(runs) > _MOST_SLICES or any(map(encodings.is_encoded, batch.schema.types)):
        return encodings.take(batch, rows)
    slices = [batch.slice(run[0], len(run)) for run in runs]
    return encodings.concat_batches(slices) if slices[1:] else slices[0]


def _edges_of(sizes: list[int]) -> Array:
    return np.array([0, *itertools.accumulate(sizes)])


def _by_range(ascending: Array, edges: Array) -> list[tuple[int, Array]]:
    """Return each range that holds some of these rows, with their numbers within it."""
    cuts = ascending.searchsorted(edges)
    holding = np.flatnonzero(np.diff(cuts)).tolist()
    return [(at, ascending[cuts[at] : cuts[at + 1]] - edges[at]) for at in holding]
