"""Telling installed libraries, which count by version, from the user's code, which is read."""

import functools
import importlib.util
import sys
from pathlib import PurePath


@functools.cache
def is_library(module: str) -> bool:
    """An editable install is the user's code: it changes while its version stays the same."""
    top = module.partition(".")[0]
    if top == "cachepipe":
        return True
    if top in ("__main__", "__mp_main__", ""):
        return False
    loaded = sys.modules.get(top)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(top)
    if spec is None:
        return False
    if spec.origin in ("built-in", "frozen"):
        return True
    place = PurePath(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    if not {"site-packages", "dist-packages"}.isdisjoint(place.parts):
        return True
    return top in sys.stdlib_module_names and place.is_relative_to(sys.base_prefix)


@functools.cache
def library_version(module: str) -> str:
    """Return the version of whatever installed `module`, without importing it."""
    top = module.partition(".")[0]
    if top == "cachepipe" or top in sys.stdlib_module_names:
        return ""  # bytecode already tells Python versions apart
    from importlib import metadata

    try:
        return metadata.version(top)
    except metadata.PackageNotFoundError:
        return " ".join(sorted({metadata.version(name) for name in _distributions().get(top, ())}))


@functools.cache
def _distributions() -> dict[str, list[str]]:
    from importlib import metadata

    return dict(metadata.packages_distributions())
