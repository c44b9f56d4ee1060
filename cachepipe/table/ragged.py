"""Rows of numbers that differ in length, held as two arrays."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`, along `axis`.

    The two arrays are NumPy's, or PyTorch's after `Batch.to_torch`, and methods answer in kind.
    """

    __slots__ = ("axis", "offsets", "values")

    def __init__(self, values: Any, offsets: Any, axis: int = 0) -> None:
        if not hasattr(values, "shape") or not hasattr(offsets, "shape"):
            values, offsets = np.asarray(values), np.asarray(offsets)
        if not len(offsets) or offsets[0] != 0 or offsets[-1] != values.shape[axis]:
            raise ValueError(f"offsets must run from 0 to the {values.shape[axis]} values.")
        self.values, self.offsets, self.axis = values, offsets, axis % len(values.shape)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Any:
        if not -len(self) <= operator.index(row) < len(self):
            raise IndexError(f"Row {row} is out of range for a Ragged of {len(self):,} rows.")
        row = operator.index(row) % len(self)
        within = slice(self.offsets[row], self.offsets[row + 1])
        return self.values[(slice(None),) * self.axis + (within,)]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        shape = [*self.values.shape[: self.axis], "*", *self.values.shape[self.axis + 1 :]]
        return f"<Ragged: {len(self)} rows of ({', '.join(map(str, shape))}) {self.values.dtype}>"

    @property
    def lengths(self) -> Any:
        return self.offsets[1:] - self.offsets[:-1]

    def row_ids(self) -> Any:
        """Return the row that each value belongs to."""
        if isinstance(self.offsets, np.ndarray):
            return np.arange(len(self)).repeat(self.lengths)
        return self._arange(len(self)).repeat_interleave(self.lengths)

    def padded(self, fill: float = 0, *, length: int | None = None) -> tuple[Any, Any]:
        """Return the rows as one array, padded at their ends, and a mask that is true on values.

        Rows are padded to `length`, by default the longest one's. None is ever cut short.
        """
        lengths = self.lengths
        longest = int(lengths.max()) if len(self) else 0
        if length is not None and length < longest:
            raise ValueError(f"length={length} would cut short a row of {longest} values.")
        self._check_fill(fill)
        mask = self._arange(longest if length is None else length) < lengths[:, None]
        shape = list(self.values.shape)
        shape[self.axis] = mask.shape[1]
        if isinstance(self.values, np.ndarray):
            result = np.full((len(self), *shape), fill, self.values.dtype)
        else:
            result = self.values.new_full((len(self), *shape), fill)
        result.swapaxes(1, self.axis + 1)[mask] = self.values.swapaxes(0, self.axis)
        return result, mask

    def tolist(self) -> list[Any]:
        return [row.tolist() for row in self]

    def pin_memory(self) -> "Ragged":
        """Called by a `DataLoader` that has `pin_memory=True`."""
        return self._apply(lambda tensor: tensor.pin_memory())

    def _check_fill(self, fill: float) -> None:
        """NumPy makes 0.5 a 0 among integers, and torch makes -100 a 156 among bytes."""
        name = str(self.values.dtype).removeprefix("torch.")
        if name.startswith(("int", "uint", "bool")):
            low, high = (0, 1) if name == "bool" else (np.iinfo(name).min, np.iinfo(name).max)
            if not (low <= fill <= high and fill == int(fill)):
                raise ValueError(
                    f"Values of type {name} cannot be padded with {fill}. "
                    "Pad with 0, convert the result, and fill it by the mask."
                )

    def _apply(self, fn: Callable[[Any], Any]) -> "Ragged":
        return Ragged(fn(self.values), fn(self.offsets), self.axis)

    def _arange(self, count: int) -> Any:
        if isinstance(self.offsets, np.ndarray):
            return np.arange(count)
        return self.offsets.new_ones(count).cumsum(0) - 1
