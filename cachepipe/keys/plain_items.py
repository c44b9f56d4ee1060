"""The digest of many items that are made of dicts, lists, tuples, text and numbers.

The walk in `values` runs Python for each value. Here all the values at one depth are sorted by kind
and hashed together, so Python runs only for each kind. Most values of other types are left to the
walk. As there, the digest does not depend on which equal objects are shared.
"""

import datetime
import hashlib
import marshal
import sys
from itertools import chain, compress, repeat
from typing import Any

from cachepipe.keys.hasher import LARGE, LONG
from cachepipe.value_types import types_of

_NUMBER, _TEXT, _BYTES, _LIST, _TUPLE, _DICT, _OTHER = range(7)
_KINDS: dict[type, int] = {str: _TEXT, bytes: _BYTES, list: _LIST, tuple: _TUPLE, dict: _DICT}
_KINDS |= dict.fromkeys([int, float, bool, type(None)], _NUMBER)
# For each kind, a table for `bytes.translate` that gives 1 for that kind and 0 for the others.
_ONLY = [bytes(code == kind for code in range(256)) for kind in range(_OTHER + 1)]

# Past these, the items may hold themselves or share their parts many times over.
_DEEPEST = 16
_MOST_NESTED_VALUES = 2**22


class Tangled(Exception):
    """The items are left to the walk, which knows cycles and cuts repeats short."""


class PlainItems:
    """Digests one pipe's items, a chunk at a time. None of them may change meanwhile."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()  # digests of large values
        # Only repeated values are held, by id, so that temporary ones do not pile up in memory.
        self._repeated: dict[int, tuple[bytes, object]] = {}
        self._open: set[int] = set()
        self._last_names: tuple[list[str], bytes] = ([], b"")

    def digest(self, items: list[Any]) -> tuple[bytes, list[Any]]:
        """Return the digest, and the values of which it covers only the position."""
        chunk = _Chunk(self)
        chunk.add(items, 0)
        return chunk.hash.digest(), chunk.others

    def digest_of_names(self, names: list[str]) -> bytes:
        """A wide row is a large value, and mostly has the keys of the row before it."""
        if names != self._last_names[0]:
            self._last_names = (names, hashlib.sha256(marshal.dumps(names, 2)).digest())
        return self._last_names[1]

    def digest_of_large(self, value: Any) -> bytes:
        """Return nothing if it holds a value of another type. The walk then gets all of it."""
        if id(value) in self._repeated:
            return self._repeated[id(value)][0]
        if id(value) in self._open:
            raise Tangled
        self._open.add(id(value))
        try:
            chunk = _Chunk(self)
            chunk.add_contents([value], _KINDS[type(value)], 0)
        finally:
            self._open.remove(id(value))
        digest = b"" if chunk.others else chunk.hash.digest()
        if digest in self._seen:
            self._repeated[id(value)] = (digest, value)
        self._seen.add(digest)
        return digest


class _Chunk:
    def __init__(self, items: PlainItems) -> None:
        self._items = items
        self.hash = hashlib.sha256()
        self.others: list[Any] = []
        self._nested_values = 0

    def add(self, values: list[Any], depth: int) -> None:
        kinds = sorted({_KINDS.get(each, _OTHER) for each in types_of(values)})
        self._put(bytes(kinds))
        if len(kinds) == 1:
            self._add_alike(values, kinds[0], depth)
        elif kinds:
            self._put(codes := bytes(map(_KINDS.get, map(type, values), repeat(_OTHER))))
            for kind in kinds:
                self._add_alike(list(compress(values, codes.translate(_ONLY[kind]))), kind, depth)

    def _add_alike(self, values: list[Any], kind: int, depth: int) -> None:
        if kind == _NUMBER:
            self._put_numbers(values)
            return
        if kind == _OTHER:
            self._put_numbers([len(values)])
            for value in values:
                self._put(spelled := _spelled(value))
                if not spelled:
                    self.others.append(value)
            return
        self._put_numbers(lengths := list(map(len, values)))
        is_string = kind in (_TEXT, _BYTES)
        large = LONG if is_string else LARGE
        if max(lengths) >= large:
            for value in compress(values, map(large.__le__, lengths)):
                self._put(digest := self._items.digest_of_large(value))
                if not digest:
                    self.others.append(value)
            values = list(compress(values, map(large.__gt__, lengths)))
        if not is_string:
            self._nested_values += LARGE + sum(map(len, values))  # a call costs as much as LARGE
            if depth > _DEEPEST or self._nested_values > _MOST_NESTED_VALUES:
                raise Tangled
        self.add_contents(values, kind, depth)

    def add_contents(self, values: list[Any], kind: int, depth: int) -> None:
        if kind == _TEXT:
            self._put("".join(values).encode("utf-8", "surrogatepass"))
        elif kind == _BYTES:
            self._put(b"".join(values))
        elif kind == _DICT:
            self._add_keys(list(chain.from_iterable(values)), depth + 1)
            self.add(list(chain.from_iterable(map(dict.values, values))), depth + 1)
        else:
            self.add(list(chain.from_iterable(values)), depth + 1)

    def _add_keys(self, keys: list[Any], depth: int) -> None:
        if types_of(keys) == {str}:
            self._put(self._items.digest_of_names(keys))
        else:
            self._put(b"")
            self.add(keys, depth)

    def _put_numbers(self, numbers: list[Any]) -> None:
        # Version 2 of marshal tells 1, 1.0 and True apart, and does not note what is shared.
        self._put(marshal.dumps(numbers, 2))

    def _put(self, data: bytes) -> None:
        self.hash.update(b"%d:" % len(data))
        self.hash.update(data)


def _spelled(value: Any) -> bytes:
    """Spell a date, or a few of NumPy's numbers, as rows often hold. Return nothing for others."""
    kind = type(value)
    if kind is datetime.date or (kind is datetime.datetime and value.tzinfo is None):
        return repr(value).encode()
    np = sys.modules.get("numpy")
    is_scalar = np and isinstance(value, np.generic) and kind is value.dtype.type
    is_numpys = is_scalar or (np and kind is np.ndarray)
    if is_numpys and value.dtype.kind in "biuf" and value.nbytes < LONG:
        return marshal.dumps((is_scalar, value.dtype.str, value.shape, value.tobytes()), 2)
    return b""
