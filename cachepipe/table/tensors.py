"""Whole columns as arrays and tensors, shared or copied as the caller says."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from cachepipe.table.types import Array

if TYPE_CHECKING:
    from cachepipe.table.view import View


class CannotShare(Exception):
    """Its message is the reason why a column needs a copy."""


def import_torch() -> ModuleType:
    try:
        import torch
    except ModuleNotFoundError as error:
        error.add_note("Tensors need PyTorch: pip install 'cachepipe[torch]'")
        raise
    return torch


def to_numpy(view: "View", column: str, copy: bool | None) -> Array:
    if not copy:
        try:
            return view.share(column, writable=False)
        except CannotShare as reason:
            _refuse_if_required(column, copy, reason)
    return view.copy(column)


def to_torch(view: "View", column: str, dtype: Any, copy: bool | None) -> Any:
    torch = import_torch()
    if not copy:
        try:
            array = view.share(column, writable=True)
            if not array.dtype.isnative or any(s < 0 or s % array.itemsize for s in array.strides):
                raise CannotShare("a tensor cannot have its byte order or its strides")
            tensor = torch.from_numpy(array)
            if dtype not in (None, tensor.dtype):
                raise CannotShare(f"it holds {tensor.dtype}, not {dtype}")
            return tensor
        except CannotShare as reason:
            _refuse_if_required(column, copy, reason)
    if dtype is None:
        array = view.copy(column)
    else:
        try:  # Converting is the one copy, where the column can be read in place.
            return to_torch(view, column, None, False).to(dtype, copy=True)
        except ValueError:
            array = view.copy(column)
    native = np.asarray(array, array.dtype.newbyteorder("="))
    return torch.from_numpy(native).to(dtype=dtype)


def _refuse_if_required(column: str, copy: bool | None, reason: CannotShare) -> None:
    if copy is not None:
        raise ValueError(
            f"Column {column!r} cannot be shared: {reason}. Pass copy=None to allow a copy."
        ) from None
