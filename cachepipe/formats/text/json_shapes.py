"""The Arrow type that holds some JSON values, and the text that decodes to just that type."""

import json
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

_SPACE = "[ \t]*"
_TOKENS = {
    pa.null(): "null",
    pa.string(): r'"(?:[^"\\]|\\.)*"',
    pa.int64(): "-?[0-9]+",
    pa.float64(): "-?[0-9]+[.eE][-+.eE0-9]*|NaN|-?Infinity",
    pa.bool_(): "true|false",
}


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


def exact_pattern(row: pa.StructType) -> str:
    """Return a regular expression for lines that have every key, in order, and no 1 for 1.0.

    It is for text that is known to be valid JSON, so it does not check tokens closely.
    """
    return rf"\A(?:(?:{_object(row)})?\r?\n)*\z"


def stored_pattern(row: pa.StructType) -> str:
    """Return one for lines that may lack keys, and hold 1 for 1.0, except within a nested dict.

    The row writer itself fills in a row's keys, and gives a column of numbers one type.
    """
    members = (_member(field, is_exact=types.holds_dicts(field.type)) for field in row)
    return rf"\A(?:(?:\{{(?:(?:{'|'.join(members)}),?)*{_SPACE}\}})?\r?\n)*\z"


def _value(kind: pa.DataType, is_exact: bool) -> str:
    if pa.types.is_list(kind):
        pattern = rf"\[{_SPACE}(?:{_value(kind.value_type, is_exact)},?)*\]"
    elif pa.types.is_struct(kind):
        pattern = _object(kind)
    elif kind == pa.float64() and not is_exact:
        pattern = f"{_TOKENS[kind]}|{_TOKENS[pa.int64()]}"
    else:
        pattern = _TOKENS[kind]
    return f"{_SPACE}(?:{pattern}|null){_SPACE}"


def _object(kind: pa.StructType) -> str:
    members = (_member(field, is_exact=True) for field in kind)
    return rf"\{{{','.join(members) or _SPACE}\}}"


def _member(field: pa.Field, *, is_exact: bool) -> str:
    return f"{_SPACE}{_key(field.name)}{_SPACE}:{_value(field.type, is_exact)}"


def _key(name: str) -> str:
    spellings = {json.dumps(name, ensure_ascii=is_ascii).encode() for is_ascii in (True, False)}
    escaped = ("".join(f"\\x{byte:02x}" for byte in spelling) for spelling in sorted(spellings))
    return f"(?:{'|'.join(escaped)})"
