"""Giving a package names whose modules are imported on first use."""

import gc
import importlib
from types import ModuleType
from typing import Any


def provide(namespace: dict[str, Any], homes: dict[str, str]) -> None:
    """Take a package's globals, and the module in it that defines each name, or is that name."""
    package = namespace["__name__"]

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = _import_without_collecting(f"{package}.{homes[name]}")
        if name not in namespace:  # importing a submodule binds its name
            namespace[name] = getattr(module, name)
        return namespace[name]

    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})


def _import_without_collecting(name: str) -> ModuleType:
    """Imports make many objects and almost no garbage, so collections among them are wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if was_enabled:
            _skip_young_collection()
            gc.enable()


def _skip_young_collection() -> None:
    """Move all objects to the oldest generation, or the next allocation would have them scanned.

    Unfreezing puts them there. So a program that has frozen objects of its own is left alone.
    """
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
