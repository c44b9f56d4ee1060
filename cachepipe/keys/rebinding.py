"""Noticing that a name which a function reads was bound anew, as a loop variable is.

Python looks a name up when the function runs, so every function that a loop makes sees the loop
variable's last value.
"""

import functools
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.keys import bytecode
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.keys.libraries import home_of, is_users_module

_UNBOUND = object()
_CACHED_FUNCTION = type(functools.cache(id))
_MOST_REFERENTS = 10_000


class Bindings:
    """What the names of a function and of its helpers are bound to. Noting them hashes nothing."""

    def __init__(self, fn: object) -> None:
        self._fn = fn
        self._functions: list[FunctionType] = []
        self._noted: list[tuple[FunctionType, str, CellType | dict[str, Any], object]] = []
        seen: set[int] = set()
        pending = [fn]
        while pending:
            if id(value := pending.pop()) not in seen:
                seen.add(id(value))
                pending += self._note(value, is_called=value is fn)

    def rebound(self) -> list[str]:
        changed = [
            (fn, name, place, old, new)
            for fn, name, place, old in self._noted
            if (new := _read(place, name)) is not old and new is not _UNBOUND
        ]
        if not changed:
            return []
        assigned = {n for fn in self._functions for n in bytecode.assigned_variables(fn.__code__)}
        names = {
            name
            for fn, name, place, old, new in changed
            # `co_names`, which was cheap to note, holds attributes as well as globals.
            if place is not fn.__globals__ or name in bytecode.reach(fn.__code__).globals
            if name not in assigned and not self._is_harmless(name, old, new)
        }
        return sorted(names)

    def _note(self, value: Any, is_called: bool) -> Iterator[object]:
        """Note a function's bindings, and yield the values that may lead to more functions."""
        kind = type(value)
        if kind is FunctionType:
            if is_users_module(home_of(value)):
                yield from self._note_function(value)
            elif "__wrapped__" in vars(value):
                yield value.__wrapped__
        elif issubclass(kind, functools.partial):
            yield from (value.func, *value.args, *value.keywords.values())
        elif kind is MethodType:
            yield from (value.__func__, type(value.__self__))
        elif kind in (_CACHED_FUNCTION, staticmethod, classmethod):
            yield value.__wrapped__
        elif issubclass(kind, type):
            if is_users_module(home_of(value)):
                yield from (*value.__bases__, *vars(value).values())
        elif is_called or callable(value):
            yield kind

    def _note_function(self, fn: FunctionType) -> Iterator[object]:
        self._functions.append(fn)
        names = {name for code in bytecode.with_inner(fn.__code__) for name in code.co_names}
        places: list[tuple[str, Any]] = [(name, fn.__globals__) for name in names]
        places += zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
        for name, place in places:
            if (value := _read(place, name)) is not _UNBOUND:
                self._noted.append((fn, name, place, value))
                yield value
        yield from fn.__defaults__ or ()

    def _is_harmless(self, name: str, old: Any, new: Any) -> bool:
        if _is_redefinition(name, old, new):
            return True
        if hasattr(type(new), "__cachepipe_key__"):  # comparing keys could take a download
            return _holds(new, self._fn) if hasattr(new, "cache") else bool(old == new)
        if type(old) is not type(new):
            return False
        with suppress(CachepipeError, RecursionError):
            return _digest(old) == _digest(new)
        return False


def _read(place: CellType | dict[str, Any], name: str) -> object:
    if isinstance(place, dict):
        return place.get(name, _UNBOUND)
    try:
        return place.cell_contents
    except ValueError:
        return _UNBOUND


def _digest(value: object) -> str:
    fingerprint = Fingerprint()
    fingerprint.add(value)
    return fingerprint.hexdigest()


def _is_redefinition(name: str, old: Any, new: Any) -> bool:
    """Whether another `def` or `class` statement took the name, as when a notebook cell is edited.

    A `def` in a loop runs the same statement again, so its functions share one code object.
    """
    if isinstance(old, ModuleType) or not (callable(old) and callable(new)):
        return False
    if not getattr(old, "__name__", None) == getattr(new, "__name__", None) == name:
        return False
    codes = [getattr(getattr(each, "__wrapped__", each), "__code__", None) for each in (old, new)]
    return codes[0] is None or codes[0] is not codes[1]


def _holds(pipe: object, fn: object) -> bool:
    """Whether a pipe or dataset was made with `fn`, as in `ds = ds.map(lambda row: len(ds))`."""
    import gc

    pending = [pipe]
    seen: set[int] = set()
    while pending and len(seen) < _MOST_REFERENTS:
        if (value := pending.pop()) is fn:
            return True
        is_ours = home_of(type(value)).startswith("cachepipe.") and type(value) is not Bindings
        is_small = type(value) in (tuple, list, dict) and len(value) < 100  # type: ignore[arg-type]
        if (is_ours or is_small) and id(value) not in seen:
            seen.add(id(value))
            pending += gc.get_referents(value)
    return False
