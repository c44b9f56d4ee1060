"""Labels for the parts of a function's digest, so that a rebuild can be explained by name."""

import hashlib
import os
import types
from collections.abc import Iterator
from contextlib import contextmanager

from cachepipe.keys import rule_triggers
from cachepipe.keys.hasher import Stream
from cachepipe.keys.values import CODE_TYPES

VARIABLE = "the variable "
ENVIRONMENT = "the environment variable "
ARGUMENTS = "the command-line arguments"
_METHODS = (types.MethodType, types.BuiltinFunctionType)


class Parts:
    """A checksum for each labelled part of a digest. Bytes belong to the innermost label only."""

    def __init__(self, stream: Stream, *, is_on: bool) -> None:
        self._stream = stream
        self._is_on = is_on
        # A set, so that a variable's checksum does not depend on how many functions read it.
        self.checksums: dict[str, set[int]] = {}
        self.versions: dict[str, str] = {}
        self.open: list[str] = []

    @contextmanager
    def labelled(self, label: str | None) -> Iterator[None]:
        """With None, the bytes belong to no label. With "", they stay with the current one."""
        if not self._is_on or label == "":
            yield
            return
        outer = self._stream.swap_checksum(0 if label else None)
        self.open.append(label or "")
        yield
        self.open.pop()
        checksum = self._stream.swap_checksum(outer)
        if label and checksum:
            self.checksums.setdefault(label, set()).add(checksum)


def variable_in(label: str) -> str | None:
    """Return the name of the variable that a label is for, or None if it is for code."""
    if label == ARGUMENTS:
        return "sys.argv"
    for prefix in (VARIABLE, ENVIRONMENT):
        if label.startswith(prefix):
            return label.removeprefix(prefix).partition(" (")[0]
    return None


def short_digest(value: object, digits: int) -> str:
    """Records are shared, and a whole digest of one small value would give that value away."""
    return hashlib.sha256(repr(value).encode("utf-8", "replace")).hexdigest()[:digits]


def short_name(code: object) -> str:
    name = getattr(code, "__qualname__", None)
    name = name if isinstance(name, str) else type(code).__qualname__
    return name.rpartition("<locals>.")[2]


def name_of(value: object) -> str:
    """Return the name of a function or a class, or "" for all else."""
    is_named = isinstance(value, CODE_TYPES) and not isinstance(value, types.ModuleType)
    name = getattr(value, "__name__", "") if is_named else ""
    return "" if name == "<lambda>" else name


def variable_label(name: str, value: object) -> str:
    """Return the label of a captured value, or "" for code that goes by its own name."""
    holder = value.__self__ if isinstance(value, _METHODS) else value
    if rule_triggers.family_of(holder) == "random":
        return f"{VARIABLE}{name} (a random generator)"
    is_bound = isinstance(value, _METHODS) and not isinstance(holder, types.ModuleType | None)
    is_namesake = not is_bound and name_of(value) == name.rpartition(".")[2]
    if is_namesake or isinstance(value, types.ModuleType) or value is os.environ:
        return ""
    return VARIABLE + name


def parameter_name(fn: object, number: int) -> str:
    """Name the parameter that a partial's positional argument fills."""
    if isinstance(fn, types.FunctionType) and number < fn.__code__.co_argcount:
        return fn.__code__.co_varnames[number]
    return f"args[{number}]"


def is_generated(fn: types.FunctionType) -> bool:
    """Whether Python, dataclasses or attrs wrote a function, which is then part of its class."""
    code = fn.__code__
    if fn.__name__ == "__annotate__":
        return True
    return code.co_qualname.startswith("__create_fn__") or code.co_filename.startswith("<attrs")


def defines_fields(cls: type, name: str) -> bool:
    """Whether a class attribute is part of a record type's definition, and so is no variable."""
    field = vars(cls).get("__dataclass_fields__", {}).get(name)
    is_field = field is not None and "ClassVar" not in str(field.type)
    return is_field or name == "model_config" or issubclass(cls, tuple)
