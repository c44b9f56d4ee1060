"""Whole columns as arrays and tensors, shared or copied as the caller says."""

from typing import Any

import numpy as np

from cachepipe.arrow.types import Array, CannotShare
from cachepipe.table.batch import import_torch
from cachepipe.table.columns import batch_column
from cachepipe.table.selection import check_columns
from cachepipe.table.view import View


def to_numpy(view: View, column: str, copy: bool | None) -> Array:
    _check(view, column, copy)
    if not copy:
        try:
            return _shared(view, column, writable=False)
        except CannotShare as reason:
            _refuse_if_required(column, copy, reason)
    return _copied(view, column)


def to_torch(view: View, column: str, dtype: Any, copy: bool | None) -> Any:
    _check(view, column, copy)
    torch = import_torch()
    if dtype is not None and not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, such as torch.float32, not {dtype!r}.")
    try:
        array = _shared(view, column, writable=True)
        if not array.dtype.isnative or any(s < 0 or s % array.itemsize for s in array.strides):
            raise CannotShare("a tensor cannot have its byte order or its strides")
    except CannotShare as reason:
        _refuse_if_required(column, copy, reason)
        array = _copied(view, column)
        return torch.from_numpy(np.asarray(array, array.dtype.newbyteorder("="))).to(dtype=dtype)
    tensor = torch.from_numpy(array)
    if dtype is None or dtype == tensor.dtype:
        return tensor.clone() if copy else tensor
    _refuse_if_required(column, copy, f"it holds {tensor.dtype}, not {dtype}")
    return tensor.to(dtype)


def _check(view: View, column: str, copy: bool | None) -> None:
    if copy is not None and not isinstance(copy, bool | np.bool_):
        raise TypeError(f"copy must be True, False or None, not {copy!r}.")
    check_columns([column], view.names)


def _refuse_if_required(column: str, copy: bool | None, reason: object) -> None:
    if copy is not None and not copy:
        raise ValueError(
            f"Column {column!r} cannot be shared: {reason}. Pass copy=None to allow a copy."
        ) from None


def _shared(view: View, column: str, *, writable: bool) -> Array:
    if view.known_names is None:
        raise CannotShare("its values are computed by map (cache the mapped dataset first)")
    if view.owners is not None:
        raise CannotShare("its rows come from several datasets")
    if not isinstance(view.index, range):
        raise CannotShare("its rows are shuffled or selected, not a slice")
    return view.parts[0].table.share(column, view.index, writable=writable)


def _copied(view: View, column: str) -> Array:
    narrow = view.only(column)
    cuts = view.stored_cuts() if len(view) else [range(0)]
    result = None
    for cut in cuts:
        piece = _numbers(column, narrow.take(cut).get(column))
        if result is None:
            result = np.empty((len(view), *piece.shape[1:]), piece.dtype)
        elif (piece.dtype, piece.shape[1:]) != (result.dtype, result.shape[1:]):
            # Functions and concatenated datasets may disagree. Arrow knows what holds them all.
            whole = narrow.to_arrow().column(column).combine_chunks()
            return _numbers(column, batch_column(whole)).copy()
        result[cut.start : cut.stop] = piece
    assert result is not None
    return result


def _numbers(column: str, values: Any) -> Array:
    if not isinstance(values, np.ndarray):
        raise ValueError(
            f"Column {column!r} is not one array of numbers: it holds text, None, or rows that "
            "differ in shape. Read it with take() or to_arrow()."
        )
    return values
