"""Digests of functions: their code, what they capture or read, and the libraries they use."""

import enum
import functools
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cachepipe.store import bytecode
from cachepipe.store.libraries import (
    home_of,
    is_compiled,
    is_library,
    is_own_function,
    library_version,
)
from cachepipe.store.values import CODE_TYPES, ValueDigest

VERSION_ATTRIBUTE = "__cachepipe_version__"

# Dunder members of a class are Python's own bookkeeping, unless they are functions.
_CLASS_BOOKKEEPING = ("__", "_abc_")


class Fingerprint(ValueDigest):
    """Walks functions, classes and modules, as well as the data that they lead to.

    Either half can be switched off. `code` is off inside a versioned function, and `values` is
    off where `key=` stands for what a function captures. The walk still goes on for the other.
    """

    def __init__(self, *, code: bool = True, values: bool = True) -> None:
        super().__init__()
        self._code = code
        self._values = values
        self._code_seen: dict[tuple[object, ...], tuple[int, object]] = {}
        self.variables: list[str] = []  # of the environment, whose values counted
        # Only the named parts of a module or of the environment count. These are handed from
        # function to function, so they are looked into last, with the names from all the code.
        self._names: set[str] = set()
        self._namespaces: list[tuple[str, Mapping[str, object], bool]] = []
        self._code_in_values: list[object] = []  # in those that `key=` stands for

    def hexdigest(self) -> str:
        self._add_deferred()
        return self._hash.hexdigest()[:32]

    def add_function(self, fn: object) -> None:
        with self._inside(getattr(fn, "__qualname__", type(fn).__qualname__)):
            try:
                if self._values or isinstance(fn, CODE_TYPES) or is_compiled(fn):
                    self.add(fn)
                else:
                    self.add(type(fn))
                    self._note_code_in(fn)
            except RecursionError:
                raise self._refusal(fn, "it is nested too deeply") from None

    def _alone(self, value: object) -> str:
        other = Fingerprint(code=self._code, values=self._values)
        other._ancestors, other._trail = self._ancestors, self._trail
        other._code_seen = dict(self._code_seen)
        other.add(value)
        other._add_choice(value)
        digest = other.hexdigest()
        self._names |= other._names
        return digest

    def _add_captured(self, name: str, value: object) -> None:
        if self._values or isinstance(value, CODE_TYPES) or (self._code and is_compiled(value)):
            if type(value) is str:
                self._names.add(value)  # as in os.environ[NAME]
            with self._inside(name):
                self.add(value)
            if not self._code and _name_of(value) != name.rpartition(".")[2]:
                self._add_choice(value)
        else:
            self._note_code_in(value)

    def _add_choice(self, value: object) -> None:
        """Code that is held as a value, as in `DTYPE = np.int8` or `[mean, peak]`, counts by name.

        A versioned function would otherwise not see it, and a name may itself end up in the rows.
        """
        if (name := _name_of(value)) and (not self._code or is_own_function(value)):
            self._add_all("choice", [name])

    def _note_code_in(self, value: Any) -> None:
        """`key=` stands for an object's state, but not for the user's code that it runs."""
        if not self._code:
            return
        if not is_library(home_of(type(value))):
            self._code_in_values.append(type(value))
        if isinstance(value, dict):
            value = value.values()
        elif not isinstance(value, list | tuple):
            value = getattr(value, "__dict__", {}).values()
        self._code_in_values += filter(is_own_function, value)

    def _add_object(self, value: Any) -> None:
        super()._add_object(value)
        if is_compiled(value):  # its pickle is a bare name, which two libraries may share
            self._mark_library(home_of(value))

    def _add_code(self, value: Any) -> None:
        visit = (id(value), self._code)
        if visit in self._code_seen:
            self._mark("again", self._code_seen[visit][0])
            return
        self._code_seen[visit] = (len(self._code_seen), value)

        *version, versioned = getattr(value, "__dict__", {}).get(VERSION_ATTRIBUTE, [None])
        had_code = self._code
        if versioned is value:
            self._add_all("versioned", version)
            self._code = False
        if isinstance(value, types.FunctionType):
            self._add_plain_function(value)
        elif isinstance(value, types.ModuleType):
            self._add_module(value)
        elif isinstance(value, type):
            self._add_class(value)
        else:
            self._add_wrapper(value)
        self._code = had_code

    def _mark(self, tag: str, *facts: object) -> None:
        """Add facts about code, unless a version stands for it."""
        if self._code:
            self._add_all(tag, facts)

    def _mark_library(self, module: str, *name: str) -> None:
        if self._code:  # looking up a version is slow, and a versioned function has no use for it
            self._mark("library", module, *name, library_version(module))

    def _add_plain_function(self, fn: types.FunctionType) -> None:
        module = home_of(fn)
        if fn is os.getenv:
            self.add(os.environ)
        if is_library(module):
            self._mark_library(module, fn.__qualname__)
            is_inner = "<locals>" in fn.__code__.co_qualname
            if hasattr(fn, "__wrapped__") and not module.startswith("cachepipe"):
                # A decorator's closure is its bookkeeping, such as locks and caches.
                self.add(fn.__wrapped__)
                self._add_all("overloads", getattr(fn, "registry", {}).values())
            elif is_inner:
                self._add_closure(fn)
        else:
            reach = bytecode.reach(fn.__code__)
            self._names.update(reach.attributes)
            self._mark("function", fn.__code__)
            self._add_closure(fn)
            for name in reach.globals:
                if name in fn.__globals__ and name not in ("__name__", "__file__"):
                    self._add_captured(name, fn.__globals__[name])
            for name, value in vars(fn).items():
                if not name.startswith("__"):
                    self._add_captured(name, value)
            for name, from_list, level in reach.imports:
                self._add_import("." * level + name, from_list, fn.__globals__.get("__package__"))

    def _add_closure(self, fn: types.FunctionType) -> None:
        # A function that was handed to a versioned one is not part of that version.
        had_code, self._code = self._code, True
        for default in (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()):
            self._add_captured("a default argument", default)
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:
                continue  # not assigned yet
            self._add_captured(name, value)
        self._code = had_code

    def _add_import(self, name: str, from_list: tuple[str, ...], package: str | None) -> None:
        with suppress(ImportError):  # the function may have a fallback
            name = importlib.util.resolve_name(name, package)
            if is_library(name):
                self._mark("import", name, library_version(name))
                self._add_settings_of(name.partition(".")[0])
            else:
                self.add(importlib.__import__(name, fromlist=from_list))

    def _add_module(self, module: types.ModuleType) -> None:
        if is_library(module.__name__):
            self._mark_library(module.__name__)
            self._add_settings_of(module.__name__)
        else:
            self._add_namespace(module.__name__, vars(module))

    def _add_settings_of(self, library: str) -> None:
        if library == "os":
            self._add_namespace("os", {"environ": os.environ, "getenv": os.getenv})
        elif library == "sys":
            self._add_namespace("sys", {"argv": sys.argv[1:]})

    def _add_namespace(self, label: str, parts: Mapping[str, object]) -> None:
        self._mark("namespace", len(self._namespaces))
        self._namespaces.append((label, parts, self._code))

    def _add_deferred(self) -> None:
        """Go on until nothing is new, as the code that is found here may name more."""
        done: set[tuple[int, str]] = set()
        had_code = self._code
        while self._namespaces or self._code_in_values:
            due = [
                (number, name)
                for number, (_, parts, _) in enumerate(self._namespaces)
                for name in sorted(self._names.intersection(parts))
                if (name == "__version__" or not name.startswith("__"))
                and (number, name) not in done
            ]
            done.update(due)
            for number, name in due:
                label, parts, self._code = self._namespaces[number]
                part = parts[name]
                if parts is os.environ and self._values:
                    self.variables.append(name)
                if self._code if isinstance(part, CODE_TYPES) else self._values:
                    self._add_all("part", [name])
                self._add_captured(f"{label}.{name}", part)
            self._code = had_code
            if not due:
                if not self._code_in_values:
                    return
                found, self._code_in_values = self._code_in_values, []
                for code in found:
                    # What is made on first use, by code that counts already, changes nothing.
                    if (id(code), True) not in self._code_seen:
                        self.add(code)

    def _add_class(self, cls: type) -> None:
        if is_library(module := home_of(cls)):
            self._mark_library(module, cls.__qualname__)
            return
        self._mark("class", cls.__name__)
        self._mark("fields", *_fields(cls))
        for base in (*cls.__bases__, type(cls)):
            self.add(base)
        if issubclass(cls, enum.Enum):
            self.add([(member.name, member.value) for member in cls])
        for name, member in sorted(vars(cls).items()):
            # Pickling an instance adds bookkeeping, and a library base class brings its own.
            if isinstance(member, CODE_TYPES) or _is_setting(cls, name, member):
                if self._values or isinstance(member, CODE_TYPES):
                    self._mark("member", name)
                self._add_captured(f"{cls.__name__}.{name}", member)

    def _add_wrapper(self, value: Any) -> None:
        if isinstance(value, functools.partial):
            self.add_function(value.func)
            for argument in value.args:
                self._add_captured("an argument", argument)
            for name, argument in sorted(value.keywords.items()):
                self.add(name)
                self._add_captured(name, argument)
            if type(value) is not functools.partial:
                self.add(type(value))
                self._add_captured("its attributes", vars(value))
        elif isinstance(value, types.MethodType):
            self.add(value.__func__)
            self.add_function(value.__self__)
        elif isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
            self._mark_library(home_of(value), value.__qualname__)
            if not isinstance(value.__self__, types.ModuleType | None):
                self.add_function(value.__self__)
        elif isinstance(value, property | types.DynamicClassAttribute):
            for accessor in filter(None, (value.fget, value.fset, value.fdel)):
                self.add(accessor)
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        else:
            self.add(value.__wrapped__)


def _name_of(value: object) -> str:
    """Return the name of a function or a class, or "" for all else."""
    is_named = isinstance(value, CODE_TYPES) and not isinstance(value, types.ModuleType)
    name = getattr(value, "__name__", "") if is_named else ""
    return "" if name == "<lambda>" else name


def _fields(cls: type) -> Iterator[tuple[str, str]]:
    """Annotations are data to dataclasses and their like. A `repr` could hold an address."""
    annotations = vars(cls).get("__annotations__")  # a descriptor, in a compiled class
    for name, kind in annotations.items() if isinstance(annotations, dict) else ():
        yield name, kind if isinstance(kind, str) else getattr(kind, "__name__", "")


def _is_setting(cls: type, name: str, member: object) -> bool:
    if name.startswith(_CLASS_BOOKKEEPING) or issubclass(cls, enum.Enum):
        return False
    return not isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
