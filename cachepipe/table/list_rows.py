"""Lists of numbers as `map_batches` shows them: arrays on which `+` does what it does on lists.

The rows are lists everywhere else, so `ids + [eos]` must append, and not add to every number.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.table.ragged import Ragged

_AS_EITHER = "Write row.tolist() to treat one as a list, or numpy.asarray(row) as an array."


class _Shown(np.ndarray[Any, Any]):
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What NumPy computes from it is a plain array."""
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's own functions get plain arrays, as they use `+` and `*` as arrays do."""
        return function(*_plain(args), **{name: _plain(each) for name, each in kwargs.items()})

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, _RaggedLists):
        return _plain(list(value))
    return np.asarray(value) if isinstance(value, _Shown) else value


class ListRow(_Shown, types.ShownList):
    """One row's list. Where lists and arrays differ, it acts as a list, or refuses."""

    def __add__(self, other: Any) -> Any:
        if isinstance(other, list | tuple | ListRow):
            return self._joined(self, other)
        return super().__add__(other)

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, list | tuple):
            return self._joined(other, self)
        return super().__radd__(other)

    def __iadd__(self, other: Any) -> Any:
        if isinstance(other, list | tuple | ListRow):
            raise TypeError("A batch's row cannot grow in place. Write `row = row + more`.")
        return super().__iadd__(other)

    def __mul__(self, other: Any) -> Any:
        self._refuse_repeating(other)
        return super().__mul__(other)

    __rmul__ = __mul__

    def __imul__(self, other: Any) -> Any:
        self._refuse_repeating(other)
        return super().__imul__(other)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, list):
            return np.bool_(self.tolist() == other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __bool__(self) -> bool:
        return len(self) > 0

    def _refuse_repeating(self, factor: Any) -> None:
        if type(factor) is int and self.dtype.kind != "f":
            raise TypeError(f"`*` repeats a list, but multiplies an array. {_AS_EITHER}")

    def _joined(self, *both: Any) -> list[Any]:
        if self.dtype.kind == "f":  # as likely to be a vector
            raise TypeError(f"`+` joins lists, but adds arrays of floats. {_AS_EITHER}")
        first, second = (each.tolist() if isinstance(each, ListRow) else each for each in both)
        return [*first, *second]


class ListRows(_Shown):
    """Lists of one fixed length, stacked."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        is_row = isinstance(index, int | np.integer) and self.ndim > 1
        return found.view(ListRow) if is_row else found

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


class _RaggedLists(Ragged):
    __slots__ = ()

    def __getitem__(self, row: int) -> Any:
        return super().__getitem__(row).view(ListRow)


def with_list_rows(column: Any, kind: pa.DataType) -> Any:
    """Return a batch's column of the type `kind`, with its rows as `ListRow`s if they are lists."""
    if isinstance(column, list) or types.stored_as(kind) not in (types.LIST, types.TUPLE):
        return column
    if isinstance(column, Ragged):
        return _RaggedLists(column.values, column.offsets, column.axis)
    return column.view(ListRows)
