"""What a callable's kind and name say about the files that it opens."""

import functools
import re
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType

from cachepipe.keys.libraries import home_of, is_library, is_standard_library, is_users_module

_CACHED_FUNCTION = type(functools.cache(id))
# These call a function that they are given, perhaps in another process, or call native code.
_GO_BETWEENS = re.compile(
    r"(builtins\.(map|filter)$|_?(functools|itertools|concurrent|multiprocessing|threading|asyncio"
    r"|ctypes|dbm|gdbm|importlib)\b)"
)
_READER = re.compile(
    r"(?<!th)read(?!y)|(?<!down)(?<!up)load|open|scan|dataset|from_?(file|pretrained|dir|path|disk)"
    r"|file$|capture|memory_map|(sql|execute|query)$",
    re.IGNORECASE,
)
_FOLDER_CHORES = re.compile(
    r"^(ls|find|walk|i?glob)$|list|exists|dirs?$|join|path|info", re.IGNORECASE
)
# OpenCV answers a missing file with an empty result, so its caller may go on without that file.
_LENIENT = re.compile(r"imread|VideoCapture")


def innermost(fn: object) -> object:
    while type(fn) in (functools.partial, MethodType, _CACHED_FUNCTION):
        fn = getattr(fn, "func" if type(fn) is functools.partial else _inner_of(fn))
    return fn


def _inner_of(fn: object) -> str:
    return "__func__" if type(fn) is MethodType else "__wrapped__"


def name_of(fn: object) -> str:
    fn = innermost(fn)
    is_named = isinstance(fn, type) or is_routine(fn)
    return str(getattr(fn, "__name__", "")) if is_named else type(fn).__name__


def is_routine(fn: object) -> bool:
    """Cython, pybind11 and nanobind each have their own types of function."""
    return "func" in (kind := type(fn).__name__) or "method" in kind


def is_transparent(fn: object) -> bool:
    """Whether all that a call reads is seen anyway, in an audit event or in the user's own code."""
    if type(fn) is functools.partial or not callable(fn):
        return False
    fn = innermost(fn)
    if isinstance(fn, type):
        return all(_is_seen_into(home_of(cls), cls.__name__) for cls in fn.__mro__)
    if isinstance(fn, FunctionType):
        return _is_seen_into(home_of(fn), fn.__name__)
    if isinstance(fn, BuiltinFunctionType):  # an extension's functions may name no module
        module = fn.__module__ or ""
        if not module and fn.__self__ is not None:
            owner = fn.__self__ if isinstance(fn.__self__, type) else type(fn.__self__)
            module = home_of(owner) if owner.__name__ not in ("module", "PyCapsule") else ""
        return _is_pythons(module, fn.__name__)
    call = next((vars(c)["__call__"] for c in type(fn).__mro__ if "__call__" in vars(c)), None)
    if isinstance(call, FunctionType):
        return _is_seen_into(home_of(call), "")
    if isinstance(fn, MethodDescriptorType):  # such as `str.upper`
        return _is_pythons(home_of(fn.__objclass__), "")
    return not is_routine(fn) and _is_pythons(home_of(type(fn)), "")


def _is_seen_into(module: str, name: str) -> bool:
    return is_users_module(module) or module.startswith("cachepipe") or _is_pythons(module, name)


def _is_pythons(module: str, name: str) -> bool:
    is_standard = is_standard_library(module) and is_library(module)
    return is_standard and not _GO_BETWEENS.match(f"{module}.{name}")


@functools.lru_cache(maxsize=1024)
def is_reader(name: str) -> bool:
    return _READER.search(name) is not None


def may_read_folder(name: str) -> bool:
    """Whether a callee that is given a folder may do more than list it or work on its name."""
    return _FOLDER_CHORES.search(name) is None


def is_lenient(name: str) -> bool:
    return _LENIENT.match(name) is not None
