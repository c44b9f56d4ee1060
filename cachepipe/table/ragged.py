"""Rows of numbers that differ in length, held as two arrays."""

import itertools
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np


class Ragged:
    """Rows of numbers that differ in length, as a `Batch` holds them.

    Row `i` is `values[offsets[i]:offsets[i + 1]]`. The arrays are NumPy's, or tensors after
    `Batch.to_torch`, and each method returns the same kind. The arguments are also attributes.

    Args:
        values: All rows' numbers, end to end.
        offsets: Where each row starts in `values`, and then where the last one ends.
        axis: The axis of `values` along which the rows differ.

    Example:
        >>> from cachepipe import Dataset
        >>> ids = Dataset.from_arrays(ids=[[7, 8], [9]]).take([0, 1])["ids"]
        >>> ids.values.tolist(), ids.offsets.tolist()
        ([7, 8, 9], [0, 2, 3])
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

    # Loops go through `__getitem__`. Given `__iter__`, Lightning would take the first row's length
    # for the size of the batch, and weigh the metrics that it logs by that.
    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Any]: ...

    def __repr__(self) -> str:
        shape = [*self.values.shape[: self.axis], "*", *self.values.shape[self.axis + 1 :]]
        return f"<Ragged: {len(self)} rows of ({', '.join(map(str, shape))}) {self.values.dtype}>"

    @property
    def lengths(self) -> Any:
        """Each row's length.

        Example:
            >>> from cachepipe import Dataset
            >>> ids = Dataset.from_arrays(ids=[[7, 8], [9]]).take([0, 1])["ids"]
            >>> ids.lengths.tolist()
            [2, 1]
        """
        return self.offsets[1:] - self.offsets[:-1]

    def row_ids(self) -> Any:
        """Return the row that each value belongs to.

        Example:
            >>> from cachepipe import Dataset
            >>> ids = Dataset.from_arrays(ids=[[7, 8], [9]]).take([0, 1])["ids"]
            >>> ids.row_ids().tolist()
            [0, 0, 1]
        """
        if isinstance(self.offsets, np.ndarray):
            return np.arange(len(self)).repeat(self.lengths)
        return self._arange(len(self)).repeat_interleave(self.lengths)

    def positions(self) -> Any:
        """Return each value's position in its row.

        Example:
            >>> Ragged([7, 8, 9], [0, 2, 3]).positions().tolist()
            [0, 1, 0]
        """
        return self._arange(self.values.shape[self.axis]) - self.offsets[self.row_ids()]

    def to(self, *args: Any, **options: Any) -> "Ragged":
        """Return the rows as tensors on another device or of another type, like a tensor's `to`.

        Args:
            args: As for `torch.Tensor.to`. The offsets follow to the device, and stay integers.
            options: Likewise, such as `non_blocking`.

        Example:
            >>> import torch
            >>> Ragged([7, 8, 9], [0, 2, 3]).to("cpu", torch.float32).values
            tensor([7., 8., 9.])
        """
        import torch

        own = map_arrays(self, torch.tensor) if isinstance(self.values, np.ndarray) else self
        values = own.values.to(*args, **options)
        flags = [each for each in args if isinstance(each, bool)]  # non_blocking, and then copy
        named = {name: options[name] for name in ("non_blocking", "copy") if name in options}
        offsets = own.offsets.to(values.device, own.offsets.dtype, *flags, **named)
        return _unchecked(values, offsets, self.axis)

    def padded(
        self,
        fill: float = 0,
        *,
        length: int | None = None,
        side: Literal["left", "right"] = "right",
        dtype: Any = None,
    ) -> tuple[Any, Any]:
        """Return the rows as one array, and a mask that is true on their values.

        Args:
            fill: The padding. It must be a value that the result's type can hold.
            length: The length of every row, by default the longest one's. None is cut short.
            side: Where the padding goes.
            dtype: The result's type. Values are converted first, so -100 can pad `uint16` ids.

        Example:
            >>> import numpy as np
            >>> ids = Ragged(np.array([1, 2, 3], "uint16"), np.array([0, 2, 3]))
            >>> ids.padded(-100, side="left", dtype="int64")[0].tolist()
            [[1, 2], [-100, 3]]
        """
        if side not in ("left", "right"):
            raise ValueError(f"side must be 'left' or 'right', not {side!r}.")
        lengths = self.lengths
        longest = int(lengths.max()) if len(self) else 0
        if length is not None and length < longest:
            raise ValueError(f"length={length} would cut short a row of {longest} values.")
        width = longest if length is None else length
        values = self.values if dtype is None else _converted(self.values, dtype)
        fill = _checked_fill(fill, _type_name(values))
        places = self._arange(width)
        mask = (places if side == "right" else width - 1 - places) < lengths[:, None]
        shape = [len(self), *values.shape]
        shape[self.axis + 1] = width
        result: Any
        if isinstance(values, np.ndarray):
            result = target = np.full(shape, fill, values.dtype)
        else:
            result = values.new_full(shape, fill)
            target, values = _as_signed(result), _as_signed(values)
        target.swapaxes(1, self.axis + 1)[mask] = values.swapaxes(0, self.axis)
        return (result.pin_memory(), mask.pin_memory()) if self._is_pinned() else (result, mask)

    def tolist(self) -> list[Any]:
        """Return the rows as lists.

        Example:
            >>> from cachepipe import Dataset
            >>> ids = Dataset.from_arrays(ids=[[7, 8], [9]]).take([0, 1])["ids"]
            >>> ids.tolist()
            [[7, 8], [9]]
        """
        if self.axis:
            return [row.tolist() for row in self]
        values = self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def pin_memory(self) -> "Ragged":
        """Return the tensors in pinned memory. A `DataLoader` with `pin_memory=True` calls this."""
        return map_arrays(self, lambda tensor: tensor.pin_memory())

    def _is_pinned(self) -> bool:
        if isinstance(self.values, np.ndarray):
            return False
        from torch.utils.data import get_worker_info

        # A forked worker must not ask CUDA, and nothing is pinned there.
        return get_worker_info() is None and bool(self.values.is_pinned())

    def _arange(self, count: int) -> Any:
        if isinstance(self.offsets, np.ndarray):
            return np.arange(count)
        return self.offsets.new_ones(count).cumsum(0) - 1


def map_arrays(ragged: Ragged, fn: Callable[[Any], Any]) -> Ragged:
    """Return the same rows, with `fn` applied to the values and to the offsets."""
    return _unchecked(fn(ragged.values), fn(ragged.offsets), ragged.axis)


def _unchecked(values: Any, offsets: Any, axis: int) -> Ragged:
    """Checking the offsets would read them, and so wait for a device."""
    ragged = object.__new__(Ragged)
    ragged.values, ragged.offsets, ragged.axis = values, offsets, axis
    return ragged


def _type_name(values: Any) -> str:
    dtype = values.dtype
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def _whole_range(name: str) -> tuple[int, int] | None:
    """Return the least and the greatest value of a type of integers or booleans."""
    if name == "bool":
        return 0, 1
    return (np.iinfo(name).min, np.iinfo(name).max) if name.startswith(("int", "uint")) else None


def _checked_fill(fill: float, name: str) -> float:
    """NumPy makes 0.5 a 0 among integers, and torch makes -100 a 156 among bytes."""
    if (limits := _whole_range(name)) is None:
        return fill
    if not (isinstance(fill, numbers.Real | np.bool_) or hasattr(fill, "shape")):
        raise TypeError(f"fill must be a number, not {fill!r}.")
    if not (limits[0] <= fill <= limits[1] and fill == int(fill)):
        wider = "int64" if abs(fill) < 2**63 and fill == int(fill) else "float64"
        raise ValueError(
            f"Values of type {name} cannot be padded with {fill}. "
            f'Pass dtype="{wider}" to convert them first.'
        )
    return int(fill)


def _converted(values: Any, dtype: Any) -> Any:
    """Return the values as `dtype`. Floats may round, but no integer type may change a value."""
    result, before = _as_type(values, dtype), _type_name(values)
    if limits := _whole_range(after := _type_name(result)):
        own = _whole_range(before)
        always_fits = own is not None and limits[0] <= own[0] and own[1] <= limits[1]
        if not always_fits and (_as_type(result, "float64") != _as_type(values, "float64")).any():
            raise ValueError(f"dtype={after} cannot hold all of these values of type {before}.")
    return result


def _as_type(values: Any, dtype: Any) -> Any:
    is_of_torch = type(dtype).__module__ == "torch"
    if not isinstance(values, np.ndarray):
        return values.to(dtype if is_of_torch else _torch_type(np.dtype(dtype).name))
    if is_of_torch:
        raise TypeError(
            f"These values are a NumPy array, so dtype cannot be {dtype}. "
            "Give a NumPy dtype, or call to_torch() on the batch first."
        )
    return values.astype(dtype, copy=False)


def _as_signed(tensor: Any) -> Any:
    """View the same bits as signed, since torch cannot assign by a mask to wide unsigned types."""
    name = _type_name(tensor)
    return tensor.view(_torch_type(name[1:])) if name.startswith("uint") else tensor


def _torch_type(name: str) -> Any:
    import torch  # It is loaded already, as there is a tensor.

    return getattr(torch, name)
