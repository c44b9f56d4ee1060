"""The fields of a captured value that code reads, as in `args.length` or `config["data"]["n"]`.

A script's options hold far more than one stage needs. If code does nothing with them but read
fields by name, only those fields decide its results.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from cachepipe.keys import bytecode, instructions
from cachepipe.keys.captured_values import attributes_of
from cachepipe.keys.libraries import home_of, is_library, is_own_function


class Access(NamedTuple):
    kind: str  # "attribute", "item", "get", or "argument" if the value is given to a function
    name: Any  # of the field; for an argument, the global that is called and the position


Path = tuple[Access, ...]  # an empty one is a use of the whole value
WHOLE: frozenset[Path] = frozenset({()})

# With these, code can reach a variable without loading it by name.
_INDIRECT = frozenset(
    {"locals", "f_locals", "vars", "super", "globals", "f_globals", "eval", "exec", "query"}
)
_NOT_VARIABLES = ("LOAD_CONST", "LOAD_ATTR", "LOAD_CLOSURE")

_CONFIG_LIBRARIES = ("omegaconf", "ml_collections", "easydict", "yacs", "box", "munch")
_MOST_CALLS = 4  # through which a value is followed
_UNKNOWN = object()


@functools.lru_cache(maxsize=1024)
def paths_in(code: CodeType) -> Mapping[str, set[Path]]:
    """Return all that `code` reads from each variable. Variables of one name are not told apart."""
    found: dict[str, set[Path]] = {}
    for block in bytecode.with_inner(code):
        listing = list(instructions.listing_of(block))
        cells = (*block.co_cellvars, *block.co_freevars)
        for at, instr in enumerate(listing):
            if not instr.op.startswith("LOAD_") or instr.op in _NOT_VARIABLES:
                continue
            if instr.op == "LOAD_FAST" and instr.value in cells:
                continue  # it goes into the closure of an inner block
            found.setdefault(instr.value, set()).add(_path_from(listing, at))
    return found


def _path_from(listing: list[instructions.Instruction], load: int) -> Path:
    path, at = [], load + 1
    while True:
        ops = [instr.op for instr in listing[at : at + 4]]
        if ops[:2] == ["LOAD_CONST", "BINARY_SUBSCR"] and type(listing[at].value) is str:
            path.append(Access("item", listing[at].value))
            at += 2
        elif length := _length_of_get(listing[at : at + 4]):
            path.append(Access("get", listing[at + 1].value))
            at += length
        elif ops[0] == "LOAD_ATTR":
            path.append(Access("attribute", listing[at].value))
            at += 1
        else:
            return tuple(path) or _as_argument(listing, load)


def _length_of_get(listing: list[instructions.Instruction]) -> int:
    """Return the number of instructions in `.get("name")` or `.get("name", default)`, or else 0."""
    if listing[0][:2] != ("LOAD_ATTR", "get") or listing[1].op != "LOAD_CONST":
        return 0
    if type(listing[1].value) is not str:
        return 0
    if listing[2][:2] == ("CALL", 1):
        return 3
    return 4 if listing[2].op in instructions.SIMPLE_LOADS and listing[3][:2] == ("CALL", 2) else 0


def _as_argument(listing: list[instructions.Instruction], load: int) -> Path:
    """Recognise `helper(row, args)`: a global that is called with variables and literals alone."""
    call = load
    while listing[call].op in instructions.SIMPLE_LOADS:
        call += 1
    if listing[call].op != "CALL" or listing[call].has_keywords:
        return ()
    callee = call - listing[call].value - 1
    if not 0 <= callee < load or listing[callee].op != "LOAD_GLOBAL":
        return ()
    if any(
        instr.is_target or instr.op not in instructions.SIMPLE_LOADS
        for instr in listing[callee + 1 : call]
    ):
        return ()
    return (Access("argument", (listing[callee].value, load - callee - 1)),)


def paths_of(
    fn: object, variable: str, calls: int = _MOST_CALLS, default: Collection[Path] = WHOLE
) -> Collection[Path]:
    """Return what one of the user's functions reads from a variable, or else `default`."""
    if not (isinstance(fn, FunctionType) and is_own_function(fn) and calls):
        return WHOLE
    if any(_INDIRECT.intersection(code.co_names) for code in bytecode.with_inner(fn.__code__)):
        return WHOLE
    paths: set[Path] = set()
    for path in paths_in(fn.__code__).get(variable, default):
        if path and path[0].kind == "argument":
            name, position = path[0].name
            callee = fn.__globals__.get(name)
            code = callee.__code__ if isinstance(callee, FunctionType) else None
            if code is None or position >= code.co_argcount:
                return WHOLE
            paths.update(paths_of(callee, code.co_varnames[position], calls - 1))
        else:
            paths.add(path)
    return paths


def fields_read(name: str, value: object, paths: Collection[Path]) -> Iterator[tuple[str, object]]:
    """Yield the parts of `value` that `paths` lead to, or else `value` itself, each with a name."""
    below: dict[Access, set[Path]] = {}
    paths, needs_class = _through_methods(value, paths)
    for path in paths:
        if path:
            below.setdefault(path[0], set()).add(path[1:])
    fields = {} if () in paths else {access: _field(value, access) for access in sorted(below)}
    if () in paths or not (fields or needs_class) or any(f is _UNKNOWN for f in fields.values()):
        yield name, value
        return
    if needs_class:
        yield f"{name}.{type(value).__name__}", type(value)
    for access, field in fields.items():
        ending = f".{access.name}" if access.kind == "attribute" else f"[{access.name!r}]"
        yield from fields_read(name + ending, field, below[access])


def _through_methods(value: object, paths: Collection[Path]) -> tuple[Collection[Path], bool]:
    """Replace each use of one of the user's methods by what that reads from `self`.

    Return the paths, and whether the object's class now stands for some of them.
    """
    kind = type(value)
    if issubclass(kind, type) or is_library(home_of(kind)):
        return paths, False
    if isinstance(kind.__getattribute__, FunctionType):
        return WHOLE, False
    own = getattr(value, "__dict__", {})
    pending, found, members = list(paths), set(), set()
    for path in pending:
        name = path[0].name if path and path[0].kind == "attribute" else ""
        member = inspect.getattr_static(kind, name, _UNKNOWN)
        if type(member) is property:
            member = member.fget
        elif name in own or member is _UNKNOWN or (type(member) is FunctionType and path[1:]):
            found.add(path)
            continue
        if is_own_function(member) and member.__code__.co_argcount:
            pending += (
                ()
                if name in members
                else paths_of(member, member.__code__.co_varnames[0], default=())
            )
        elif hasattr(type(member), "__get__") or name.startswith("__") or not _is_users(kind):
            found.add(path)
            continue
        members.add(name)
    return found, bool(members)


def _is_users(kind: type) -> bool:
    return not any(is_library(home_of(base)) for base in kind.__mro__[:-1])


def _field(value: Any, access: Access) -> object:
    """Return a field that is plain data. A method or a property may read any other."""
    kind, name = type(value), access.name
    if home_of(kind).partition(".")[0] in _CONFIG_LIBRARIES:
        if hasattr(kind, name):
            return _UNKNOWN
        try:
            return getattr(value, name) if access.kind == "attribute" else value[name]
        except Exception:  # the function will meet it too, or has a default
            return _UNKNOWN
    if access.kind != "attribute":
        # With a dict's own `get`, `...` stands for a key that it lacks.
        return value.get(name, ...) if kind is dict else _UNKNOWN
    if name.startswith("__"):
        return _UNKNOWN
    if kind is type and not is_library(home_of(value)):
        field = inspect.getattr_static(value, name, _UNKNOWN)
        return _UNKNOWN if hasattr(type(field), "__get__") else field
    in_class = inspect.getattr_static(kind, name, None)
    is_slot = isinstance(in_class, MemberDescriptorType) or name in getattr(kind, "_fields", ())
    is_computed = hasattr(type(in_class), "__get__") and not is_slot
    if is_computed or isinstance(kind.__getattribute__, FunctionType):
        return _UNKNOWN
    return attributes_of(value).get(name, _UNKNOWN)


def is_among(name: str, ignored: Collection[str]) -> bool:
    """Whether `ignore=` names this variable or field, in full or by its last part."""
    dotted = name.replace("['", ".").replace("']", "")
    return any(name == each or f".{dotted}".endswith(f".{each}") for each in ignored)
