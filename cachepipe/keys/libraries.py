"""Telling installed libraries, which are identified by version, from the user's own code."""

import functools
import hashlib
import importlib.util
import operator
import os
import sys
import types
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_STANDARD_LIBRARY = os.path.dirname(functools.__file__)
_PUBLIC_PACKAGES = ("compat", "datasets", "testing", "torch")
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
    location = PurePath(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    if not {"site-packages", "dist-packages"}.isdisjoint(location.parts):
        return True
    return top in sys.stdlib_module_names and location.is_relative_to(sys.base_prefix)


def is_own_function(value: object) -> bool:
    return type(value) is types.FunctionType and not is_library(home_of(value))


def is_hash(value: object) -> bool:
    """The name `hash` itself may stand for a check of ours during a build."""
    return type(value) is types.BuiltinFunctionType and value.__qualname__ == "hash"


def is_compiled(value: object) -> bool:
    """Whether `value` is a library's function that Python takes for an ordinary object."""
    np = sys.modules.get("numpy")
    if np and isinstance(value, np.ufunc):
        return bool(value.__name__.isidentifier())  # not so if it wraps a Python function
    return isinstance(value, _COMPILED_TYPES) or type(value).__name__ in _COMPILED_TYPE_NAMES


def home_of(code: object) -> str:
    """Return the name of the module that defines a function or a class."""
    if isinstance(code, types.FunctionType):  # its __module__ may be a wrapped function's
        return _name_of(code.__globals__)
    if isinstance(code, types.ModuleType):
        return _name_of(vars(code))
    module = getattr(code, "__module__", None)  # a descriptor, in Cython's metaclass
    return module if isinstance(module, str) else "builtins"


def _name_of(scope: dict[str, Any]) -> str:
    """A module of the user's that has a library's name is given none, so it counts as theirs."""
    name, file = str(scope.get("__name__", "")), scope.get("__file__")
    return "" if isinstance(file, str) and _is_stray(name, file) else name


@functools.cache
def _is_stray(module: str, file: str) -> bool:
    location = PurePath(file)
    if not {"site-packages", "dist-packages"}.isdisjoint(location.parts):
        return False
    if module.partition(".")[0] == "cachepipe" or location.is_relative_to(_STANDARD_LIBRARY):
        return False
    return os.path.isfile(file) and is_library(module)


def is_stray_class(cls: type) -> bool:
    """Whether a class that claims a library's module was written in a module of the user's."""
    if not isinstance(cls.__module__, str):
        return False
    if getattr(sys.modules.get(cls.__module__), "__dict__", {}).get(cls.__name__) is cls:
        return home_of(sys.modules[cls.__module__]) == ""
    members = vars(cls).values()
    methods = [m.__func__ if type(m) in (staticmethod, classmethod) else m for m in members]
    scopes = [each.__globals__ for each in methods if type(each) is types.FunctionType]
    return any(each.get("__name__") == cls.__module__ and not _name_of(each) for each in scopes)


def public_home(module: str) -> str:
    """Return the package that users import a module's names from, if the module is ours.

    Keys hold that, so that moving our code rebuilds nothing.
    """
    top, *rest = module.split(".")
    if top != "cachepipe":
        return module
    return f"{top}.{rest[0]}" if rest and rest[0] in _PUBLIC_PACKAGES else top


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
def library_build(module: str) -> str:
    """Return what identifies the code of `module` where its version does not, or else ""."""
    top = module.partition(".")[0]
    if top == "cachepipe" or top in sys.stdlib_module_names:
        return ""
    if not is_library(module):
        return extension_digest(module)
    return _installed_build(top)


@functools.cache
def extension_digest(module: str) -> str:
    """Return the digest of the user's module if it is compiled, as it has no bytecode to read."""
    path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if not isinstance(path, str) or not path.endswith(tuple(EXTENSION_SUFFIXES)):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@functools.cache
def _installed_build(top: str) -> str:
    from importlib import metadata

    try:
        namesake = metadata.distribution(top)
    except metadata.PackageNotFoundError:
        return " ".join(filter(None, map(_source_build, _providers(top))))
    if _provides(namesake, top):
        return _source_build(namesake)
    # A stub such as bs4 only requires the distribution that has the code.
    real = [each for each in _providers(top) if each.name != namesake.name]
    return " ".join(f"{each.version} {_source_build(each)}".strip() for each in real)


def _providers(top: str) -> list["Distribution"]:
    from importlib import metadata

    return [metadata.distribution(name) for name in sorted(set(_distributions().get(top, ())))]


def _provides(distribution: "Distribution", top: str) -> bool:
    if top in (distribution.read_text("top_level.txt") or "").split():
        return True
    record = "\n" + (distribution.read_text("RECORD") or "")
    return any(f"\n{top}{ending}" in record for ending in ("/", ".py", *EXTENSION_SUFFIXES))


def _source_build(distribution: "Distribution") -> str:
    """An install from a folder or a repository can change while its version stays the same."""
    origin = distribution.read_text("direct_url.json") or ""
    if '"dir_info"' not in origin and '"vcs_info"' not in origin:
        return ""
    if (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return ""  # a released package, which conda's builders installed from a folder
    # Scripts and metadata hold the paths of this machine, and bytecode files have no hash.
    files = sorted(
        f"{file} {file.hash.value}"
        for file in distribution.files or ()
        if file.hash and file.parts[0] != ".." and not file.parts[0].endswith(".dist-info")
    )
    return hashlib.sha256("\n".join(files).encode()).hexdigest()[:16]


@functools.cache
def _distributions() -> dict[str, list[str]]:
    from importlib import metadata

    return dict(metadata.packages_distributions())


def is_users_module(module: str) -> bool:
    """Like `not is_library`, but it never searches the disk for a module that is not loaded."""
    return module.partition(".")[0] not in sys.modules or not is_library(module)


def is_standard_library(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
