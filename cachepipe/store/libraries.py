"""Telling installed libraries, which count by version, from the user's code, which is read."""

import functools
import importlib.util
import operator
import sys
import types
from pathlib import PurePath

_COMPILED_TYPES = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    operator.attrgetter,
    operator.itemgetter,
    operator.methodcaller,
)
# These cannot be imported. The last is the type of `numpy.mean` and its like.
_COMPILED_TYPE_NAMES = (
    "cython_function_or_method",
    "fused_cython_function",
    "_ArrayFunctionDispatcher",
)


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


def is_own_function(value: object) -> bool:
    return type(value) is types.FunctionType and not is_library(home_of(value))


def is_compiled(value: object) -> bool:
    """Whether `value` is a library's function that Python takes for an ordinary object."""
    np = sys.modules.get("numpy")
    if np and isinstance(value, np.ufunc):
        return bool(value.__name__.isidentifier())  # not so if it wraps a Python function
    return isinstance(value, _COMPILED_TYPES) or type(value).__name__ in _COMPILED_TYPE_NAMES


def home_of(code: object) -> str:
    """Return the name of the module that defines a function or a class."""
    if isinstance(code, types.FunctionType):  # its __module__ may be a wrapped function's
        return str(code.__globals__.get("__name__", ""))
    module = getattr(code, "__module__", None)  # a descriptor, in Cython's metaclass
    return module if isinstance(module, str) else "builtins"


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
