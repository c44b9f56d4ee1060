"""Copying the parts of an item that code could edit, so that no two rows share one.

A function may edit the row that it is given, and a generator may yield one row again and again.
So an item is copied wherever it passes from the program to a pipe.
"""

import copy
import dataclasses
from collections import UserDict
from types import SimpleNamespace
from typing import Any

import numpy as np

_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_MOST_LOOKED_AT = 16  # a longer list is taken to hold scalars if its ends are such, as ids do


def unshared(item: Any) -> Any:
    """Return an equal item with its own containers and arrays. Other objects are not copied."""
    if type(item) in _SCALARS:
        return item
    try:
        return _copied(item)
    except RecursionError:  # it holds itself, which the row writer explains
        return item


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        twin = value.copy()
        for key, each in value.items():
            if type(each) not in _SCALARS:
                twin[key] = _copied(each)
        return twin
    if kind is list or kind is tuple:
        for each in value if len(value) <= _MOST_LOOKED_AT else (value[0], value[-1]):
            if type(each) not in _SCALARS:
                return kind([v if type(v) in _SCALARS else _copied(v) for v in value])
        return value[:]
    if kind is np.ndarray:
        return value.copy("K") if value.flags.writeable else value
    if kind is set or kind is bytearray:
        return value.copy()
    return _copied_object(value, kind)


def _copied_object(value: Any, kind: type[Any]) -> Any:
    if isinstance(value, tuple):
        return kind._make(map(_copied, value)) if hasattr(kind, "_make") else value
    if kind.__name__ == "Tensor" and kind.__module__ == "torch":
        return value if value.requires_grad else value.clone()
    if kind.__hash__ is not None:  # it is immutable, or its identity matters
        return value
    # Each of these is a record by another name. A tokenizer's result is a `UserDict`.
    if (kind.__module__ == "collections" and isinstance(value, dict)) or isinstance(
        value, UserDict
    ):
        twin = copy.copy(value)
        for key, each in value.items():
            twin[key] = _copied(each)
        return twin
    if kind is SimpleNamespace or (dataclasses.is_dataclass(kind) and hasattr(value, "__dict__")):
        twin = copy.copy(value)
        vars(twin).update(_copied(vars(value)))
        return twin
    return value
