"""Sending context variables, which cannot be pickled.

A library's variable is found again in the worker by its module and name. Any other is made anew
there, as the code that refers to it is.
"""

import contextvars
import functools
import importlib
import sys
from contextvars import Context, ContextVar
from types import ModuleType
from typing import Any

from cachepipe.keys.libraries import is_library

Home = tuple[str, str]  # a module, and a global of it

# Ours and Ray's describe the process that they are in. NumPy's and torch's go as `settings`.
_STAYING = ("cachepipe", "ray", "numpy", "torch")
_UNSET = object()


def recipe_of(variable: ContextVar[Any]) -> tuple[Any, ...]:
    """Return how to pickle a variable without its value."""
    if home := _home_of(variable):
        return found_at, (home,)
    default = _default_of(variable)
    return _made, (variable.name, {} if default is _UNSET else {"default": default})


def has_value_to_send(variable: ContextVar[Any]) -> bool:
    home = _home_of(variable)
    return variable in contextvars.copy_context() and not (home and _stays(home))


def set_in_libraries() -> dict[Home, object]:
    """Return the plain values of libraries' variables. Others may be tied to this process."""
    return {
        home: value
        for variable, value in contextvars.copy_context().items()
        if _is_plain(value) and value is not _default_of(variable)
        if (home := _home_of(variable)) and not _stays(home)
    }


def found_at(home: Home) -> Any:
    return getattr(importlib.import_module(home[0]), home[1])


def _made(name: str, options: dict[str, Any]) -> ContextVar[Any]:
    return ContextVar(name, **options)


def _stays(home: Home) -> bool:
    return home[0].partition(".")[0] in _STAYING


def _default_of(variable: ContextVar[Any]) -> object:
    try:
        return Context().run(variable.get)
    except LookupError:
        return _UNSET


@functools.lru_cache(maxsize=1024)
def _home_of(variable: ContextVar[Any]) -> Home | None:
    for name, module in sys.modules.copy().items():
        # Reading an attribute in the usual way would make a lazy module load.
        if issubclass(type(module), ModuleType):
            for attribute, value in object.__getattribute__(module, "__dict__").copy().items():
                if value is variable and is_library(name):
                    return name, attribute
    return None


def _is_plain(value: Any, depth: int = 8) -> bool:
    if type(value) in (tuple, list, set, frozenset, dict):
        parts = value.items() if type(value) is dict else value
        return depth > 0 and all(_is_plain(part, depth - 1) for part in parts)
    return value is None or type(value) in (bool, int, float, complex, str, bytes)
