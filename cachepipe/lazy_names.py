"""Importing on first use, since imports are most of the time to a first row.

A package's `__init__.py` lists its names that wait. Other modules import them as they would any.
"""

import gc
import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_has_frozen = False  # is remembered, as counting the frozen objects visits each of them


def provide(namespace: dict[str, Any], homes: Mapping[str, str] = {}, deferred: str = "") -> None:
    """Give a package names whose modules are not imported yet.

    Args:
        namespace: The package's globals.
        homes: The module in it that defines each name, or is that name. It is imported when the
            name is asked for.
        deferred: Its modules that a plain hit does without, with spaces between them. After
            `from package import module`, one is imported when something in it is first used.
    """
    package, waiting = namespace["__name__"], deferred.split()

    def find(name: str) -> object:
        if name in waiting:
            return _DeferredModule(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with without_collecting():
            module = importlib.import_module(f"{package}.{homes[name]}")
        if name not in namespace:  # importing a submodule binds its name
            namespace[name] = getattr(module, name)
        return namespace[name]

    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})


class _DeferredModule:
    """Stands for a module. From its first use it has the module's own globals as attributes."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        module = importlib.import_module(self.__name__)
        self.__dict__ = vars(module)
        return getattr(module, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Go by name, as a module does when cloudpickle sends a function that uses it."""
        return importlib.import_module, (self.__name__,)


def loaded(value: object) -> object:
    """Return the module that `value` stands for, or else `value`."""
    return importlib.import_module(value.__name__) if type(value) is _DeferredModule else value


@contextmanager
def without_collecting() -> Iterator[None]:
    """Imports make many objects and almost no garbage, so collections among them are wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            _skip_young_collection()
            gc.enable()


def _skip_young_collection() -> None:
    """Move all objects to the oldest generation, or the next allocation would have them scanned.

    Unfreezing puts them there. So a program that has frozen objects of its own is left alone.
    """
    global _has_frozen
    if not (_has_frozen := _has_frozen or gc.get_freeze_count() > 0):
        gc.freeze()
        gc.unfreeze()
