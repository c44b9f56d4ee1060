"""Digests of Python values and functions that are the same in every process.

Pickle will not do: its bytes depend on the hash seed and on which equal objects are shared, and it
writes a function as its name, so that an edit goes unnoticed.
"""

import copyreg
import enum
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.store import bytecode
from cachepipe.store.libraries import is_library, library_version

VERSION_ATTRIBUTE = "__cachepipe_version__"

_CODE_TYPES = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.ModuleType,
    functools.partial,
    type(functools.cache(id)),
    type,
    staticmethod,
    classmethod,
    property,
    functools.cached_property,
)
# Dunder members of a class are Python's own bookkeeping, unless they are functions.
_CLASS_BOOKKEEPING = ("__", "_abc_")


class Fingerprint:
    """`code` and `values` say whether the code of functions counts, and what they capture."""

    def __init__(self, *, code: bool = True, values: bool = True) -> None:
        self._hash = hashlib.sha256()
        self._code = code
        self._values = values
        self._ancestors: dict[int, int] = {}
        self._code_seen: dict[tuple[object, ...], tuple[int, object]] = {}
        self._trail: list[str] = []
        self._attributes: list[str] = []

    def hexdigest(self) -> str:
        return self._hash.hexdigest()[:32]

    def add_function(self, fn: object) -> None:
        with self._inside(getattr(fn, "__qualname__", type(fn).__qualname__)):
            try:
                self.add(fn if self._values or isinstance(fn, _CODE_TYPES) else type(fn))
            except RecursionError:
                raise self._refusal(fn, "it is nested too deeply") from None

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._put("str", value.encode("utf-8", "surrogatepass"))
        elif kind is bytes or kind is bytearray:
            self._put(kind.__name__, value)
        elif kind is int:
            self._put("int", b"%x" % value)
        elif value is None or value is Ellipsis or kind in (bool, float, complex):
            self._put("scalar", repr(value).encode())
        elif isinstance(value, _CODE_TYPES):
            self._add_code(value)
        elif id(value) in self._ancestors:
            self._put("cycle", b"%d" % self._ancestors[id(value)])
        else:
            self._ancestors[id(value)] = len(self._ancestors)
            self._add_compound(value)
            del self._ancestors[id(value)]

    def _put(self, tag: str, payload: bytes | bytearray | memoryview = b"") -> None:
        self._hash.update(b"%s %d:" % (tag.encode(), len(payload)))
        self._hash.update(payload)

    def _add_all(self, tag: str, items: Iterable[object]) -> None:
        self._put(tag)
        for item in items:
            self.add(item)
        self._put("end")

    def _add_compound(self, value: Any) -> None:
        kind = type(value)
        if kind is tuple or kind is list:
            self._add_all(kind.__name__, value)
        elif kind is dict or kind is types.MappingProxyType:
            self._add_all("dict", value.items())
        elif isinstance(value, set | frozenset):
            self._add_all("set", sorted(map(self._alone, value)))
        elif hasattr(kind, "__cachepipe_key__"):  # our own objects say what they count by
            self._add_all("keyed", [value.__cachepipe_key__()])
        elif kind is types.CodeType:
            self._add_all("code", bytecode.behaviour(value))
        elif isinstance(value, PurePath):
            self._add_all("path", [str(value)])
        elif isinstance(value, enum.Enum):
            self._add_all("enum", [kind, value.name, value.value])
        elif value is os.environ:
            # The variables that the function names; the others differ from shell to shell.
            self._add_all("environ", [(name, value.get(name)) for name in self._attributes])
        elif not self._add_array(value):
            self._add_object(value)

    def _alone(self, value: object) -> str:
        other = Fingerprint(code=self._code, values=self._values)
        other._ancestors, other._trail = self._ancestors, self._trail
        other._code_seen = dict(self._code_seen)
        other.add(value)
        return other.hexdigest()

    def _add_array(self, value: Any) -> bool:
        """Arrays count by content: not by memory layout, nor by their library's version."""
        np, pa, torch = (sys.modules.get(name) for name in ("numpy", "pyarrow", "torch"))
        if np and (type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)):
            self._add_all("array", [str(value.dtype), value.shape])
            if value.dtype.hasobject or value.dtype.kind == "T":
                self.add(value.tolist())
            elif value.size:
                rows = np.atleast_1d(value)
                step = max(1, 2**24 * len(rows) // max(1, rows.nbytes))
                for start in range(0, len(rows), step):
                    piece = np.ascontiguousarray(rows[start : start + step])
                    self._hash.update(piece.reshape(-1).view(np.uint8))
        elif torch and isinstance(value, torch.Tensor):  # its pickle holds a memory address
            flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
            content = flat.view(torch.uint8).numpy()
            self._add_all("tensor", [str(value.dtype), tuple(value.shape), content])
        elif pa and isinstance(value, pa.Schema):
            self._add_all("schema", [(f.name, str(f.type), f.nullable) for f in value])
        elif pa and isinstance(value, pa.Buffer):
            self._put("bytes", memoryview(value))
        else:
            return False
        return True

    def _add_object(self, value: Any) -> None:
        """An object counts by the recipe that would rebuild it: its class and its state."""
        reduce = copyreg.dispatch_table.get(type(value))
        try:
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception as error:
            raise self._refusal(value, str(error)) from error
        if isinstance(recipe, str):
            self._add_all("singleton", [type(value), recipe])
            return
        parts = (list(part) if isinstance(part, Iterator) else part for part in recipe)
        self._add_all("object", parts)

    def _add_captured(self, name: str, value: object) -> None:
        if self._values or isinstance(value, _CODE_TYPES):
            with self._inside(name):
                self.add(value)

    def _add_code(self, value: Any) -> None:
        # What counts of a module depends on which of its attributes the function at hand names.
        named = tuple(self._attributes) if isinstance(value, types.ModuleType) else ()
        visit = (id(value), self._code, named)
        if visit in self._code_seen:
            self._mark("again", self._code_seen[visit][0])
            return
        self._code_seen[visit] = (len(self._code_seen), value)

        version = getattr(value, "__dict__", {}).get(VERSION_ATTRIBUTE)
        had_code = self._code
        if version and version[2] is value:
            self._add_all("versioned", version[:2])
            self._code = False
        if isinstance(value, types.FunctionType):
            self._add_plain_function(value)
        elif isinstance(value, types.ModuleType):
            self._add_module(value)
        elif isinstance(value, type):
            self._add_class(value)
        else:
            self._add_wrapper(value)
        self._code = had_code

    def _mark(self, tag: str, *facts: object) -> None:
        if self._code:
            self._add_all(tag, facts)

    def _add_plain_function(self, fn: types.FunctionType) -> None:
        module = fn.__globals__.get("__name__", "")  # __module__ may be a wrapped function's
        outer_attributes = self._attributes
        if fn is os.getenv and self._values:
            self.add(os.environ)
        if is_library(module):
            self._mark("library", module, fn.__qualname__, library_version(module))
            is_inner = "<locals>" in fn.__code__.co_qualname
            if hasattr(fn, "__wrapped__") and not module.startswith("cachepipe"):
                # A decorator's closure is its bookkeeping, such as locks and caches.
                self.add(fn.__wrapped__)
                self._add_all("overloads", getattr(fn, "registry", {}).values())
            elif is_inner:
                self._add_closure(fn)
        else:
            reach = bytecode.reach(fn.__code__)
            self._attributes = reach.attributes
            self._mark("function", fn.__code__)
            self._add_closure(fn)
            for name in reach.globals:
                if name in fn.__globals__ and name not in ("__name__", "__file__"):
                    self._add_captured(name, fn.__globals__[name])
            for name, value in vars(fn).items():
                if not name.startswith("__"):
                    self._add_captured(name, value)
            for name, from_list, level in reach.imports:
                self._add_import("." * level + name, from_list, fn.__globals__.get("__package__"))
        self._attributes = outer_attributes

    def _add_closure(self, fn: types.FunctionType) -> None:
        # A function that was handed to a versioned one is not part of that version.
        had_code, self._code = self._code, True
        for default in (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()):
            self._add_captured("a default argument", default)
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:
                continue  # not assigned yet
            self._add_captured(name, value)
        self._code = had_code

    def _add_import(self, name: str, from_list: tuple[str, ...], package: str | None) -> None:
        with suppress(ImportError):  # the function may have a fallback
            name = importlib.util.resolve_name(name, package)
            if is_library(name):
                self._mark("import", name, library_version(name))
            else:
                self.add(importlib.__import__(name, fromlist=from_list))

    def _add_module(self, module: types.ModuleType) -> None:
        if module is os and self._values and {"environ", "getenv"} & set(self._attributes):
            self.add(os.environ)
        if is_library(module.__name__):
            self._mark("library", module.__name__, library_version(module.__name__))
            return
        for name in self._attributes:
            if name in vars(module) and not name.startswith("__"):
                self._add_captured(f"{module.__name__}.{name}", vars(module)[name])

    def _add_class(self, cls: type) -> None:
        if is_library(cls.__module__):
            self._mark("library", cls.__module__, cls.__qualname__, library_version(cls.__module__))
            return
        self._mark("class", cls.__name__)
        for base in cls.__bases__:
            self.add(base)
        if issubclass(cls, enum.Enum):
            self.add([(member.name, member.value) for member in cls])
        for name, member in sorted(vars(cls).items()):
            # Pickling an instance adds bookkeeping, and a library base class brings its own.
            if isinstance(member, _CODE_TYPES) or _is_setting(cls, name, member):
                if self._values or isinstance(member, _CODE_TYPES):
                    self._mark("member", name)
                self._add_captured(f"{cls.__name__}.{name}", member)

    def _add_wrapper(self, value: Any) -> None:
        if isinstance(value, functools.partial):
            self.add_function(value.func)
            for argument in value.args:
                self._add_captured("an argument", argument)
            for name, argument in sorted(value.keywords.items()):
                self.add(name)
                self._add_captured(name, argument)
        elif isinstance(value, types.MethodType):
            self.add(value.__func__)
            self.add_function(value.__self__)
        elif isinstance(value, types.BuiltinFunctionType):
            module = value.__module__ or "builtins"
            self._mark("library", module, value.__qualname__, library_version(module))
            if not isinstance(value.__self__, types.ModuleType | None):
                self.add_function(value.__self__)
        elif isinstance(value, property):
            self.add(value.fget)
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        else:
            self.add(value.__wrapped__)

    @contextmanager
    def _inside(self, name: str) -> Iterator[None]:
        self._trail.append(name)
        yield
        self._trail.pop()

    def _refusal(self, value: object, reason: str) -> CachepipeError:
        where = f" in {' > '.join(self._trail[:8])}" if self._trail else ""
        return CachepipeError(
            f"Cannot make a cache key from the {type(value).__name__}{where}: {reason}. "
            "Pass key= to the stage, with a value that stands for all that the function captures, "
            "or make the object inside the function. (@cachepipe.versioned replaces a function's "
            "code, but not what it captures.)"
        )


def _is_setting(cls: type, name: str, member: object) -> bool:
    if name.startswith(_CLASS_BOOKKEEPING) or issubclass(cls, enum.Enum):
        return False
    return not isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
