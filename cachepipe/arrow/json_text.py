"""Columns of no fixed shape, which are stored as one JSON text for each value."""

import itertools
import json
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.types import Misfit, inside

# Python's parser and pickle recurse, and a reader's stack may be deeper than the writer's was.
DEEPEST_JSON = 200

_SCALARS = (str, int, float, NoneType)


def _is_numpy_number(value: Any) -> bool:
    """Whether it is a NumPy scalar, or an array or tensor with no axes, of a number or a bool."""
    if getattr(value, "ndim", None) != 0 or not hasattr(value, "item"):
        return False
    is_time = isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "mM"
    return not is_time and isinstance(value.item(), int | float)


def _as_plain(value: Any) -> Any:
    """Convert what a struct would also give back as a dict or a Python number."""
    if isinstance(value, Mapping):
        return dict(value)
    if _is_numpy_number(value):
        return value.item()
    if isinstance(value, types.ShownList):
        return np.asarray(value).tolist()
    raise TypeError(f"JSON would not give back a {type(value).__qualname__}")


_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_plain).encode
_escaped = json.JSONEncoder(separators=(",", ":"), default=_as_plain).encode


def to_json(values: Sequence[Any]) -> pa.Array:
    """Return the values as a JSON column, or raise `Misfit` for one that would not come back."""
    try:
        texts = [None if value is None else _compact(value) for value in values]
    except (RecursionError, TypeError, ValueError) as error:
        _check(list(values), DEEPEST_JSON + 1, is_column=True)
        raise Misfit(str(error)) from None
    if not _are_json(values):
        _check(list(values), DEEPEST_JSON + 1, is_column=True)
    try:
        stored = _large_strings(texts)
    except UnicodeEncodeError:
        stored = _large_strings(list(map(_with_surrogates_escaped, values)))
    return pa.ExtensionArray.from_storage(types.JSON, stored)


def _large_strings(texts: list[str | None]) -> pa.Array:
    """`pa.array` would import pandas where it is installed."""
    encoded = [b"" if text is None else text.encode() for text in texts]
    cuts = np.fromiter(itertools.accumulate(map(len, encoded), initial=0), np.int64)
    valid = np.packbits(np.diff(cuts) > 0, bitorder="little")  # no JSON text is empty
    buffers = [pa.py_buffer(each) for each in (valid, cuts, b"".join(encoded))]
    return pa.Array.from_buffers(types.JSON.storage_type, len(texts), buffers)


def from_json(array: pa.Array) -> list[Any]:
    texts = (text or "null" for text in array.storage.to_pylist())
    return json.loads(f"[{','.join(texts)}]")  # type: ignore[no-any-return]


def fits_json(values: Sequence[Any]) -> bool:
    try:
        to_json(values)
    except Misfit:
        return False
    return True


def type_fits_json(kind: pa.DataType) -> bool:
    """Whether all values of this type could be stored as JSON."""
    return all(map(_is_json_node, types.walk(kind)))


def _is_json_node(kind: pa.DataType) -> bool:
    if pa.types.is_map(kind):
        return types.is_text(kind.key_type)
    if types.is_list(kind) or pa.types.is_struct(kind):
        return types.stored_as(kind) in (None, types.LIST)
    is_text = types.is_text(kind) or pa.types.is_string_view(kind) or types.is_json(kind)
    is_wrapper = pa.types.is_null(kind) or pa.types.is_dictionary(kind)
    return is_text or is_wrapper or types.number_dtype(kind) is not None


def _are_json(level: Sequence[Any]) -> bool:
    """Look for tuples and for keys that are not text, which `json` changes without a word.

    It takes a whole level of nesting at a time, which is several times quicker than `_check`.
    """
    flat = itertools.chain.from_iterable
    for _ in range(DEEPEST_JSON + 1):
        kinds = {kind for kind in set(map(type, level)) if not issubclass(kind, _SCALARS)}
        if not kinds:
            return True
        if not all(issubclass(kind, dict | list) for kind in kinds):
            return False
        containers = [value for value in level if type(value) in kinds]
        dicts = [value for value in containers if isinstance(value, dict)]
        if not all(issubclass(kind, str) for kind in set(map(type, flat(dicts)))):
            return False
        lists = [value for value in containers if isinstance(value, list)]
        level = [*flat(map(dict.values, dicts)), *flat(lists)]
    return False


def _check(value: Any, room: int, *, is_column: bool = False) -> None:
    """Raise a `Misfit` that says which part of the value JSON would not give back."""
    if isinstance(value, (*_SCALARS, types.ShownList)) or _is_numpy_number(value):
        return
    if not isinstance(value, Mapping | list):
        remedy = "call .tolist() on it" if hasattr(value, "tolist") else "convert it"
        raise Misfit(f"JSON would not give back a {type(value).__qualname__}; {remedy}")
    if not room:
        raise Misfit(f"it is nested more than {DEEPEST_JSON} deep")
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not isinstance(key, str):
                raise Misfit(f"JSON would give back the dict key {key!r} as text")
            with inside(key):
                _check(item, room - 1)
    elif is_column:
        for item in value:
            _check(item, room - 1)
    else:
        with inside(types.ITEMS):
            for item in value:
                _check(item, room - 1)


def _with_surrogates_escaped(value: Any) -> str | None:
    """UTF-8 has no lone surrogates, but JSON's escapes do. Scraped text often has cut emoji."""
    if value is None:
        return None
    text = _escaped(value)
    if _compact(json.loads(text)) != _compact(value):
        raise Misfit("JSON would join two surrogates in its text into one character")
    return text
