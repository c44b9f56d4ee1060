"""Noticing that a name which a function reads was bound anew, as a loop variable is.

Python looks a name up when the function runs, so every function that a loop makes sees the loop
variable's last value. The same goes for a config that the loop changes in place.
"""

import functools
import weakref
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.keys import bytecode, fields
from cachepipe.keys.cached_results import CACHED_FUNCTION
from cachepipe.keys.captured_values import SCALARS, attributes_of
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.keys.labels import parameter_name
from cachepipe.keys.libraries import home_of, is_users_module

_UNBOUND = object()
_MOST_REFERENTS = 10_000
_MOST_OPTIONS = 256  # in one config

Options = dict[str, object]  # the numbers and texts in a config, by names such as `config['n']`

# For each code, the configs of the last stage that was made from it, by their ids.
_latest: weakref.WeakKeyDictionary[CodeType, dict[int, Options]] = weakref.WeakKeyDictionary()


class Bindings:
    """What the names of a function and of its helpers are bound to. Noting them hashes nothing."""

    def __init__(self, fn: object) -> None:
        self._fn = fn
        self._functions: list[FunctionType] = []
        self._noted: list[tuple[FunctionType, str, CellType | dict[str, Any], object]] = []
        self._configs: list[tuple[object, str, object, Options]] = []
        seen: set[int] = set()
        pending = [fn]
        while pending:
            if id(value := pending.pop()) not in seen:
                seen.add(id(value))
                pending += self._note(value, is_called=value is fn)
        if self._functions:
            _latest[self._functions[0].__code__] = {id(c): was for *_, c, was in self._configs}

    def rebound(self) -> list[str]:
        return sorted({*self._rebound_names(), *self._changed_options()})

    def _changed_options(self) -> Iterator[str]:
        """Yield what was changed in place before the same code made another stage.

        Any other change is taken as meant, as when a vocabulary is filled after `map`.
        """
        latest = _latest.get(self._functions[0].__code__, {}) if self._functions else {}
        for fn, name, config, was in self._configs:
            then, now = latest.get(id(config), was), dict(_options(name, config))
            changed = [n for n in was if was[n] is not None and then.get(n, was[n]) != was[n]]
            changed = [n for n in changed if was[n] == was[n] != now.get(n)]  # NaN never changes
            if (
                changed
                and isinstance(fn, FunctionType)
                and name not in fields.paths_in(fn.__code__)
            ):
                continue  # the code names only an attribute that is spelled as this global is
            if changed := [n for n in changed if not self._may_write(n)]:
                read = [
                    field
                    for field, _ in fields.fields_read(name, config, fields.paths_of(fn, name))
                ]
                yield from (n for n in changed if any(_is_within(n, field) for field in read))

    def _may_write(self, name: str) -> bool:
        from cachepipe.keys.replaced_values import Uses

        return Uses(self._functions).may_change(name)

    def _note_config(self, fn: object, name: str, value: object) -> None:
        if type(value) not in SCALARS and (options := dict(_options(name, value))):
            self._configs.append((fn, name, value, options))

    def _rebound_names(self) -> list[str]:
        changed = [
            (fn, name, scope, old, new)
            for fn, name, scope, old in self._noted
            if (new := _read(scope, name)) is not old and new is not _UNBOUND
            if old is not None  # which only held the place of a value that comes later
        ]
        if not changed:
            return []
        assigned = {n for fn in self._functions for n in bytecode.assigned_variables(fn.__code__)}
        names = {
            name
            for fn, name, scope, old, new in changed
            # `co_names`, which was cheap to note, holds attributes as well as globals.
            if scope is not fn.__globals__ or name in bytecode.reach(fn.__code__).globals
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
            for number, argument in enumerate(value.args):
                self._note_config(value.func, parameter_name(value.func, number), argument)
            for name, argument in value.keywords.items():
                self._note_config(value.func, name, argument)
            yield from (value.func, *value.args, *value.keywords.values())
        elif kind is MethodType:
            self._note_config(None, "self", value.__self__)
            yield from (value.__func__, type(value.__self__))
        elif kind in (CACHED_FUNCTION, staticmethod, classmethod):
            yield value.__wrapped__
        elif issubclass(kind, type):
            if is_users_module(home_of(value)):
                yield from (*value.__bases__, *vars(value).values())
        elif is_called or callable(value):
            if is_called:
                self._note_config(None, "self", value)
            yield kind

    def _note_function(self, fn: FunctionType) -> Iterator[object]:
        self._functions.append(fn)
        names = {name for code in bytecode.with_inner(fn.__code__) for name in code.co_names}
        scopes: list[tuple[str, Any]] = [(name, fn.__globals__) for name in names]
        scopes += zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
        for name, scope in scopes:
            if (value := _read(scope, name)) is not _UNBOUND:
                self._noted.append((fn, name, scope, value))
                self._note_config(fn, name, value)
                yield value
        parameters = fn.__code__.co_varnames[: fn.__code__.co_argcount]
        for name, default in zip(
            reversed(parameters), reversed(fn.__defaults__ or ()), strict=False
        ):
            self._note_config(fn, name, default)
            yield default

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


def _options(name: str, value: Any, depth: int = 3) -> Iterator[tuple[str, object]]:
    if type(value) in SCALARS:
        yield name, value
    elif depth and type(value) in (list, tuple):
        if len(value) <= _MOST_OPTIONS and SCALARS.issuperset(map(type, value)):
            yield name, tuple(value)
    elif depth:
        is_dict = isinstance(value, dict)
        parts = value if is_dict else attributes_of(value)
        for key, part in list(parts.items()) if len(parts) <= _MOST_OPTIONS else ():
            if type(key) is str:
                field = f"{name}[{key!r}]" if is_dict else f"{name}.{key}"
                yield from _options(field, part, depth - 1)


def _is_within(option: str, field: str) -> bool:
    return option == field or option.startswith((f"{field}.", f"{field}["))


def _read(scope: CellType | dict[str, Any], name: str) -> object:
    if isinstance(scope, dict):
        return scope.get(name, _UNBOUND)
    try:
        return scope.cell_contents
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
