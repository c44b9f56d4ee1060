"""Digests of Python values that are the same in every process.

Pickle will not do: its bytes depend on the hash seed and on which equal objects are shared, and it
writes a function as its name, so that an edit goes unnoticed.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import os
import struct
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any, NamedTuple

from cachepipe.errors import CachepipeError
from cachepipe.keys import bytecode, plain_items
from cachepipe.keys.hasher import BUFFERED_PIECES, LARGE, LONG, Stream

CODE_TYPES = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.MethodWrapperType,
    types.ModuleType,
    functools.partial,
    type(functools.cache(id)),
    type,
    staticmethod,
    classmethod,
    property,
    types.DynamicClassAttribute,  # enum.property
    functools.cached_property,
)
_STANDARD_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__")
_PLAIN_TYPES = {str, bytes, int, float}
_ROW_TYPES = {dict, list, tuple, int, float}
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


class Mark(NamedTuple):
    """Opens a nested value, such as "tuple" or "keyed", or closes one with "end"."""

    tag: str


class Flattened(NamedTuple):
    """A nested value written as a flat list of marks and values, so that it may be any depth."""

    tokens: list[object]


class TextPairs(NamedTuple):
    """A list of pairs of short texts. It is spelled as that list is, in a tenth of the time."""

    firsts: list[str]
    seconds: list[str]

    def pieces(self) -> bytes:
        def size(text: str) -> int:
            return len(text.encode("utf-8", "surrogatepass"))

        sizes = (map(len if "".join(each).isascii() else size, each) for each in self)
        pairs = zip(self.firsts, self.seconds, *sizes, strict=True)
        spelled = [f"tuple 0:str {m}:{a}str {n}:{b}end 0:" for a, b, m, n in pairs]
        return "".join(spelled).encode("utf-8", "surrogatepass")


class ValueDigest(ABC):
    """Hashes data. Functions, classes and the environment are left to a subclass."""

    def __init__(self) -> None:
        self._stream = Stream()
        self._put = self._stream.put
        self._ancestors: dict[int, int] = {}
        self._trail: list[str] = []  # names from a function to the value at hand, or none
        self._items_are_fixed = False
        self._cycles = 0  # how many references to an ancestor were written
        self._attributes: Any = None  # a dict to be walked by `_add_attributes`

    @abstractmethod
    def _add_code(self, value: Any) -> None: ...

    @abstractmethod
    def _add_choice(self, value: object) -> None: ...

    @abstractmethod
    def _add_namespace(self, label: str, parts: Mapping[str, object]) -> None: ...

    @abstractmethod
    def _add_attributes(self, attributes: dict[Any, object]) -> None: ...

    @abstractmethod
    def _note_attributes(self, value: Any) -> None:
        """Note what a path or an array has besides its content. It counts if code names it."""

    @abstractmethod
    def _add_keyed(self, value: Any) -> None: ...

    @abstractmethod
    def _add_opaque(self, value: object, reason: str) -> None:
        """Deal with an object whose state cannot be read."""

    @abstractmethod
    def _alone(self, value: object) -> str:
        """Return the digest of one member of a set."""

    @abstractmethod
    def _identity(self, value: object) -> Hashable:
        """Return the object's id, with every mode of the walk that affects its spelling."""

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str and len(value) < LONG:
            self._put("str", value.encode("utf-8", "surrogatepass"))
        elif kind is bytes and len(value) < LONG:
            self._put("bytes", value)
        elif kind is int:
            self._put("int", b"%x" % value)
        elif value is None or value is Ellipsis or kind in (bool, float, complex):
            self._put("scalar", repr(value).encode())
        elif isinstance(value, CODE_TYPES):
            self._add_code(value)
        elif id(value) in self._ancestors:
            self._put("cycle", b"%d" % self._ancestors[id(value)])
            self._note_cycle()
        else:
            stream = self._stream
            if stream.known:
                identity = self._identity(value)
                if not (self._ancestors or self._trail or self._items_are_fixed):
                    stream.known.clear()  # the caller may have changed objects since its last call
                elif identity in stream.known and stream.skip(identity):
                    return
            self._ancestors[id(value)] = len(self._ancestors)
            pieces, starts = stream.pieces, stream.starts
            starts.append(len(pieces))
            self._add_compound(value)
            if starts and len(pieces) - starts[-1] < LARGE:
                starts.pop()
            else:
                stream.end_large(self._identity(value), value)
            del self._ancestors[id(value)]

    def add_items(self, items: list[Any]) -> None:
        """Add a chunk of a pipe's items, without walking again what many of them share.

        If any is a row or a number, the digest depends on where the chunks are cut. Lists of names
        are always walked, as the keys of manifests hold their digests.
        """
        if not _ROW_TYPES.isdisjoint(map(type, items)):
            with suppress(plain_items.Tangled):
                digest, items = self._plain_items.digest(items)
                self._put("items", digest)
        self._items_are_fixed = True
        self._add_each(items)
        self._items_are_fixed = False

    @functools.cached_property
    def _plain_items(self) -> plain_items.PlainItems:
        return plain_items.PlainItems()

    def _note_cycle(self) -> None:
        self._cycles += 1
        self._stream.note_cycle()

    def _add_all(self, tag: str, items: Iterable[object]) -> None:
        pieces = self._stream.pieces
        pieces.append(tag.encode() + b" 0:")
        self._add_each(items)
        pieces.append(b"end 0:")

    def _add_each(self, items: Iterable[object]) -> None:
        pieces = self._stream.pieces
        for item in items:
            # The two commonest cases of `add` are repeated here, which saves two calls each.
            if type(item) is int:
                text = b"%x" % item
                pieces.append(b"int %d:%s" % (len(text), text))
            elif type(item) is str and len(item) < LONG // 4:
                text = item.encode("utf-8", "surrogatepass")
                pieces.append(b"str %d:%s" % (len(text), text))
            else:
                self.add(item)
            if len(pieces) > BUFFERED_PIECES:
                self._stream.flush()

    def _add_compound(self, value: Any) -> None:
        kind = type(value)
        if kind is tuple or kind is list or kind in _DICT_VIEWS:
            self._add_all(kind.__name__, value)
            # Within a function, any code in a list was chosen, as in `[mean, peak]`.
            if self._trail and not _PLAIN_TYPES.issuperset(map(type, value)):
                for item in value:
                    self._add_choice(item)
        elif kind is dict or kind is types.MappingProxyType:
            if value is self._attributes:
                self._add_attributes(value)
            else:
                self._add_all("dict", value.items())
        elif kind is str:
            self._put("str", value.encode("utf-8", "surrogatepass"))
        elif kind is bytes or kind is bytearray:
            self._put(kind.__name__, value)
        elif isinstance(value, set | frozenset):
            self._add_all("set", sorted(map(self._alone, value)))
            if kind not in (set, frozenset):
                self._add_all("subclass", [kind, value.__getstate__()])
        elif hasattr(kind, "__cachepipe_key__"):  # our own objects say what identifies them
            self._add_keyed(value)
        elif kind is Flattened:
            for token in value.tokens:
                self._put(token.tag) if type(token) is Mark else self.add(token)
        elif kind is TextPairs and len(value.firsts) < LARGE:
            self._add_all("list", zip(*value, strict=True))
        elif kind is TextPairs:
            self._put("list")
            self._stream.put_joined(value.pieces(), 4 * len(value.firsts))
            self._put("end")
        elif kind is types.CodeType:
            self._add_all("code", bytecode.behaviour(value))
        elif isinstance(value, PurePath):
            self._add_all("path", [str(value)])
            if not kind.__module__.startswith("pathlib"):
                self._note_attributes(value)
        elif isinstance(value, enum.Enum):
            self._add_all("enum", [kind, value.name, value.value])
        elif value is os.environ:
            self._add_namespace("os.environ", value)
        elif any(value is getattr(sys, name) for name in _STANDARD_STREAMS):
            self._put("stream")
        elif kind is struct.Struct:
            self._add_all("struct", [value.format])
        elif kind is ContextVar:
            self._add_all("context variable", [value.name, *_value_in(value)])
        elif not self._add_array(value):
            self._add_object(value)

    def _add_array(self, value: Any) -> bool:
        """Identify an array by its content, and not by its memory layout or library version."""
        np, pa, torch = (sys.modules.get(name) for name in ("numpy", "pyarrow", "torch"))
        if np and (type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)):
            is_scalar = isinstance(value, np.generic)  # which has the shape of an array of no axes
            self._add_all("scalar" if is_scalar else "array", [str(value.dtype), value.shape])
            if value.dtype.hasobject or value.dtype.kind == "T":
                self.add(value.tolist())
            elif value.size:
                rows = np.atleast_1d(value)
                step = max(1, 2**24 * len(rows) // max(1, rows.nbytes))
                for start in range(0, len(rows), step):
                    piece = np.ascontiguousarray(rows[start : start + step])
                    self._stream.put_raw(piece.reshape(-1).view(np.uint8).data)
        elif torch and isinstance(value, torch.Tensor):  # its pickle holds a memory address
            flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
            content = flat.view(torch.uint8).numpy()
            self._add_all("tensor", [str(value.dtype), tuple(value.shape), content])
        elif pa and isinstance(value, pa.Schema):
            self._add_all("schema", [(f.name, str(f.type), f.nullable) for f in value])
            if any(metadata := [value.metadata, *(f.metadata for f in value)]):
                self.add(metadata)
        elif pa and isinstance(value, pa.Buffer):
            self._put("bytes", memoryview(value))
        else:
            return False
        return True

    def _add_object(self, value: Any) -> None:
        """An object is identified by the recipe that would rebuild it: its class and its state."""
        try:
            recipe = self._recipe(value)
        except Exception as error:
            self._add_opaque(value, str(error))
            return
        if not isinstance(recipe, str):
            parts = (list(part) if isinstance(part, Iterator) else part for part in recipe)
            self._add_all("object", parts)
        elif recipe.endswith("(vectorized)"):
            self._add_opaque(value, "numpy.frompyfunc hides its function")
        else:
            self._add_all("singleton", [type(value), recipe])

    def _recipe(self, value: Any) -> Any:
        reduce = copyreg.dispatch_table.get(type(value))
        return reduce(value) if reduce else value.__reduce_ex__(4)

    @contextmanager
    def _inside(self, name: str) -> Iterator[None]:
        self._trail.append(name)
        yield
        self._trail.pop()

    def _refusal(self, value: object, reason: str) -> CachepipeError:
        where = f" in {' > '.join(self._trail[:8])}" if self._trail else ""
        return CachepipeError(
            f"Cannot make a cache key from the {type(value).__name__}{where}: {reason}. "
            "Make the object inside the function, or pass key= to map, flat_map or filter, with a "
            "value that replaces all that the function captures. (@cachepipe.versioned replaces "
            "a function's code, but not what it captures.)"
        )


def _value_in(variable: ContextVar[object]) -> list[object]:
    try:
        return [variable.get()]
    except LookupError:  # it is not set, and has no default
        return []
