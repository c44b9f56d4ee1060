"""Finding the user's functions, and the libraries' objects, that a function can reach."""

import gc
import os
import pickle
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from cachepipe.keys import bytecode
from cachepipe.keys.libraries import home_of, is_standard_library, is_users_module

# Past so many objects the rest is data. A function among them is found when it is called.
_MOST_OBJECTS = 100_000
_COMPILERS = ("numba", "triton", "taichi", "warp")  # they read the bytecode of what they hold
_LOOKUPS = {"getattr", "globals", "vars", "eval", "__dict__"}  # which may reach any name
_MOST_BYTES = 2**16
_PATH_IN_BYTES = re.compile(rb"[ -~]{1,1024}\.[A-Za-z0-9]+")
_CONTAINERS = (dict, list, tuple, set, frozenset)


@dataclass
class Reachable:
    functions: list[FunctionType] = field(default_factory=list)
    library_objects: list[object] = field(default_factory=list)  # that the user's code holds


def reachable_from(roots: Iterable[object]) -> Reachable:
    """Walk breadth first. A key's walk will not do, as it hashes all data and stops at `key=`."""
    found, seen = Reachable(), dict[int, object]()
    names: set[str] = set()  # all that the code mentions
    modules: list[ModuleType] = []
    level = [(root, False) for root in roots]
    while level and len(seen) < _MOST_OBJECTS:
        below: list[tuple[object, bool]] = []
        for value, is_in_library in level:
            if id(value) in seen:
                continue
            seen[id(value)] = value
            kind = type(value)
            if issubclass(kind, ModuleType):
                if is_users_module(vars(value).get("__name__", "")):
                    modules.append(value)  # type: ignore[arg-type]
            elif kind is FunctionType and is_users_module(home_of(value)):
                found.functions.append(value)  # type: ignore[arg-type]
                below += ((each, False) for each in _used_by(value, names))  # type: ignore[arg-type]
            else:
                if not is_in_library and _is_librarys(kind):
                    found.library_objects.append(value)
                    is_in_library = True
                if len(below) < _MOST_OBJECTS:
                    below += ((each, is_in_library) for each in _held_by(value))
        for module in modules:
            below += ((each, False) for each in _named(vars(module), names) if id(each) not in seen)
        level = below
    return found


def _is_librarys(kind: type) -> bool:
    module = home_of(kind)
    return not (is_users_module(module) or is_standard_library(module) or issubclass(kind, type))


def _used_by(fn: FunctionType, names: set[str]) -> list[object]:
    own = {name for code in bytecode.with_inner(fn.__code__) for name in code.co_names}
    names |= own
    package = fn.__globals__.get("__package__") or ""
    imported = [sys.modules.get(each) for name in own for each in (name, f"{package}.{name}")]
    return [*_held_by(fn), *_named(fn.__globals__, own), *filter(None, imported)]


def _named(namespace: dict[str, Any], names: set[str]) -> list[Any]:
    values = [namespace[name] for name in names if name in namespace]
    if names & _LOOKUPS:
        values += [each for each in list(namespace.values()) if type(each) is FunctionType]
    return values


def _held_by(value: Any) -> list[object]:
    kind = type(value)
    if kind is FunctionType:  # without its globals
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if is_users_module(home_of(value)) else []
    if kind is FrameType or home_of(kind).partition(".")[0] in (*_COMPILERS, "cachepipe"):
        return []
    held = gc.get_referents(value)[:_MOST_OBJECTS]
    # Python does not track a container of native objects, which may be a library's handles.
    return [each for each in held if type(each) not in (str, int, float, bytes)]


def texts_in(functions: Iterable[FunctionType]) -> set[str]:
    """Return the texts and paths that the functions spell out or capture, in small lists too."""
    found: set[str] = set()
    for fn in functions:
        found.update(bytecode.texts(fn.__code__))
        names = {name for code in bytecode.with_inner(fn.__code__) for name in code.co_names}
        values = [*_named(fn.__globals__, names), *gc.get_referents(*fn.__closure__ or ())]
        values += [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
        values += gc.get_referents(*(v for v in values if type(v) in _CONTAINERS and len(v) < 100))
        found.update(str(each) for each in values if issubclass(type(each), str | PurePath))
    return found


class _TextFinder(pickle.Pickler):
    def __init__(self) -> None:
        # As its own file it would be a cycle, and its memo would keep datasets open and unprunable.
        super().__init__(SimpleNamespace(write=lambda _: None), 5, buffer_callback=lambda _: None)
        self.texts: set[str] = set()

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))
            return 0
        if type(value) is bytes and len(value) < _MOST_BYTES:  # as Polars writes a plan
            found = [match.decode() for match in _PATH_IN_BYTES.findall(value)]
            self.texts.update(found, (text[1:] for text in found))  # a length may come first
        kind = type(value)
        is_array = hasattr(kind, "__dlpack__") or hasattr(kind, "__array_interface__")
        return 0 if is_array or isinstance(value, type | FunctionType | ModuleType) else None


def files_behind(handles: Iterable[object]) -> set[str]:
    """Return the files that these objects pickle as, in place of their content."""
    texts: set[str] = set()
    for handle in handles:
        # Tokenizers and models remember where they came from, and have read all of it.
        if not hasattr(type(handle), "from_pretrained"):
            with suppress(Exception):
                (finder := _TextFinder()).dump(handle)
                texts |= finder.texts
    return {text for text in texts if ("." in text or "/" in text) and os.path.isfile(text)}
