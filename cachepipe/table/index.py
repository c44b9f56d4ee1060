"""Row numbers: a `range` while they are regular, and otherwise an array of int64."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cachepipe.arrow.types import Array

Index = range | Array
Indices = slice | Iterable[int]


class Draws(NamedTuple):
    """What fixes the random numbers of some rows: each has a position in an epoch."""

    seed: int
    epoch: int
    positions: Index

    def at(self, chosen: Index) -> "Draws":
        return Draws(self.seed, self.epoch, pick(self.positions, chosen))


class Deal(NamedTuple):
    """One batch of an epoch, before it is read."""

    rows: Index
    draws: Draws


def checked(indices: Indices, length: int) -> Index:
    """Return a caller's indices or mask as row numbers of our own, all within `length`."""
    if isinstance(indices, slice):
        return range(length)[indices]
    if isinstance(indices, range) and (
        not indices or (0 <= indices[0] < length and 0 <= indices[-1] < length)
    ):
        return indices if indices else range(0)
    array = _array_of(indices)
    if not len(array):
        return range(0)
    if array.dtype.kind == "b":
        if len(array) != length:
            raise IndexError(f"A mask of {len(array):,} values does not fit {length:,} rows.")
        return np.flatnonzero(array)
    rows = array.astype(np.int64, copy=False)
    # Seen as unsigned, negative numbers are huge, so one comparison checks both bounds.
    unsigned = rows.view(np.uint64)
    if unsigned.item(unsigned.argmax()) >= length:  # Quicker than max() on few rows.
        outside = (array < -length) | (array >= length)
        if outside.any():
            raise out_of_range(array[outside][0], length)
        rows = rows % length
    return as_run(rows)


def out_of_range(index: Any, length: int) -> IndexError:
    return IndexError(f"Row {index} is out of range for a dataset of {length:,} rows.")


def as_run(rows: Array) -> Index:
    """Return consecutive numbers as a range, which is read by slicing."""
    count = len(rows)
    if not count or rows.item(-1) - (first := rows.item(0)) != count - 1:
        return rows
    return range(first, first + count) if count < 3 or (np.diff(rows) == 1).all() else rows


def as_array(rows: Index) -> Array:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def as_slice(rows: range) -> slice:
    if not rows:
        return slice(0, 0)
    return slice(rows.start, rows.stop if rows.stop >= 0 else None, rows.step)


def pick(rows: Index, positions: Index) -> Index:
    """Return `rows[positions]`."""
    if isinstance(positions, range):
        return rows[as_slice(positions)]
    if not isinstance(rows, range):
        return rows[positions]
    return positions if rows.start == 0 and rows.step == 1 else positions * rows.step + rows.start


def identity_of(rows: Index) -> object:
    """Return what stands for these rows in a key."""
    return (rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def grouped(owners: Array, rows: Array) -> tuple[list[tuple[int, Index]], Array | None]:
    """Return each owner with its rows, and the order, if any, that then restores `rows`."""
    order = None
    if (owners[1:] < owners[:-1]).any():
        by_owner = owners.argsort(kind="stable")
        owners, rows, order = owners[by_owner], rows[by_owner], by_owner.argsort()
    edges = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), len(rows)]
    return [(owners.item(a), as_run(rows[a:b])) for a, b in itertools.pairwise(edges)], order


def _array_of(indices: Iterable[int]) -> Array:
    if isinstance(indices, (np.ndarray, list, Sequence)):
        array = np.array(indices)
    elif hasattr(indices, "__array__"):
        array = np.asarray(indices).copy()
    else:
        array = np.array(list(indices) if isinstance(indices, Iterable) else indices)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iub"):
        raise TypeError(
            "Rows are chosen by a slice, a flat sequence of integers or a mask, "
            f"not by {type(indices).__name__} of {array.dtype} with shape {array.shape}."
        )
    return array
