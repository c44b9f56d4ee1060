"""The Arrow type that holds some JSON values, and the columns that will be stored as JSON."""

from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any

import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.infer import infer
from cachepipe.arrow.widening import common_type

# Each key of the rows. If its dicts are irregular, it comes with the number of lists around them.
Depths = tuple[tuple[str, int | None], ...]

_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_MOST_DEPTH = 24
# Every key costs memory in every row. Past this many for each that is present, the keys are data.
_MOST_KEYS_FOR_EACH_PRESENT = 16


class Irregular(Exception):
    """Values that Arrow's parser should not be given."""


class StoredTypes:
    """Follows the types that the row writer gives to the columns that hold dicts."""

    def __init__(self) -> None:
        self._types: dict[str, pa.DataType] = {}
        self._depths: dict[str, int | None] = {}

    def learn(self, rows: list[dict[str, Any]]) -> Depths:
        """Take in rows that the row writer also gets. Return nothing unless some column is JSON."""
        self._depths |= {k: None for k in chain.from_iterable(rows) if k not in self._depths}
        if len(self._depths) * len(rows) > _MOST_KEYS_FOR_EACH_PRESENT * sum(map(len, rows)):
            return ()
        for name in [name for name, depth in self._depths.items() if depth is None]:
            values = [row.get(name) for row in rows]
            if (depth := _lists_around_dicts(values)) is None:
                continue
            with suppress(types.Misfit, RecursionError):  # the row writer reports it
                known = self._types.get(name, pa.null())
                self._types[name] = kind = common_type(known, infer(values).type)
                self._depths[name] = depth if types.is_json(kind) else None
        has_json = any(depth is not None for depth in self._depths.values())
        return tuple(self._depths.items()) if has_json else ()


def _lists_around_dicts(values: list[Any]) -> int | None:
    for depth in range(_MOST_DEPTH):
        if (kinds := set(map(type, values)) - {NoneType}) != {list}:
            return depth if kinds == {dict} else None
        values = list(chain.from_iterable(filter(None, values)))
    return None


def widened(known: pa.DataType, values: list[Any], depth: int = 0) -> pa.DataType:
    """Return the type that holds `values` too. Keys are in the order of their first appearance."""
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return known
    is_new = pa.types.is_null(known)
    if depth > _MOST_DEPTH:
        raise Irregular
    if kinds == {list} and (is_new or pa.types.is_list(known)):
        items = list(chain.from_iterable(filter(None, values)))
        return pa.list_(widened(known if is_new else known.value_type, items, depth + 1))
    if kinds == {dict} and (is_new or pa.types.is_struct(known)):
        fields = {} if is_new else {field.name: field.type for field in known}
        return _widened_struct(fields, list(filter(None, values)), depth)
    found = {_SCALARS.get(kind) for kind in kinds} | (set() if is_new else {known})
    if found == {pa.int64(), pa.float64()}:
        return pa.float64()
    if len(found) > 1 or None in found:
        raise Irregular
    return found.pop()


def _widened_struct(
    fields: dict[str, pa.DataType], dicts: list[dict[str, Any]], depth: int
) -> pa.DataType:
    keys = dict.fromkeys(chain.from_iterable(dicts))
    most_keys = _MOST_KEYS_FOR_EACH_PRESENT * sum(map(len, dicts)) / max(len(dicts), 1)
    if not all(map(str.isprintable, keys)) or (keys and len(fields.keys() | keys) > most_keys):
        raise Irregular
    for key in keys:
        values = [each.get(key) for each in dicts]
        fields[key] = widened(fields.get(key, pa.null()), values, depth + 1)
    return pa.struct(fields)
