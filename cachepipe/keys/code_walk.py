"""Walking code: functions, classes and modules, by the names in their bytecode."""

import builtins
import enum
import functools
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from cachepipe import lazy_names
from cachepipe.keys import bytecode, class_fields, fields, generators, rule_triggers
from cachepipe.keys.captured_values import attributes_of
from cachepipe.keys.labels import (
    ARGUMENTS,
    ENVIRONMENT,
    VARIABLE,
    Parts,
    defines_fields,
    is_generated,
    name_of,
    parameter_name,
    short_name,
    variable_label,
)
from cachepipe.keys.libraries import (
    extension_digest,
    home_of,
    is_compiled,
    is_hash,
    is_library,
    is_own_function,
    is_stray_class,
    library_build,
    library_version,
    public_home,
)
from cachepipe.keys.trace import Extra, Trace
from cachepipe.keys.values import CODE_TYPES, ValueDigest
from cachepipe.tracebacks import innermost

VERSION_ATTRIBUTE = "__cachepipe_version__"

# Dunder members of a class are Python's own bookkeeping, unless they are functions.
_CLASS_BOOKKEEPING = ("__", "_abc_")
# A class that was made by a call, such as `make_dataclass`, may claim one of these as its module.
_CLASS_MAKERS = ("abc", "types", "pydantic.main")


class CodeWalk(ValueDigest):
    """Walks functions, classes and modules, as well as the data that they lead to.

    Either half can be switched off. `code` is off inside a versioned function, and `values` is
    off where `key=` replaces what a function captures. The walk still goes on for the other.
    """

    def __init__(self, *, code: bool = True, values: bool = True, labels: bool = False) -> None:
        super().__init__()
        self._code = code
        self._values = values
        self.ignored: Collection[str] = ()  # the variables that `ignore=` names
        self.trace = Trace()
        self.parts = Parts(self._stream, is_on=labels)
        self.variables: list[str] = []  # of the environment, whose values counted
        # Only the named parts of a module or of the environment count. These are handed from
        # function to function, so they are looked into last, with the names from all the code.
        self._namespaces: list[tuple[str, Mapping[str, object], bool]] = []
        self._parts_done: set[tuple[int, str]] = set()
        self._code_in_values: list[object] = []  # in those that `key=` replaces
        self._narrowed: set[int] = set()  # the objects whose fields are being added
        self._subject: object = None  # the callable object at hand
        self._is_of_function = False  # and not of data, which no setting changes

    def add_function(self, fn: object, method: str = "__call__") -> None:
        """If `fn` is an object, `method` is the one through which it is used."""
        self._is_of_function = self._is_of_function or not (self._trail or self._ancestors)
        label = "" if self.parts.open else f"the code of {short_name(innermost(fn))}"
        is_plain = isinstance(fn, types.FunctionType | type) and not is_library(home_of(fn))
        is_plain = is_plain or (isinstance(fn, CODE_TYPES) and hasattr(fn, VERSION_ATTRIBUTE))
        with (
            self._inside(getattr(fn, "__qualname__", type(fn).__qualname__)),
            self.parts.labelled("" if is_plain else label),
        ):
            try:
                if isinstance(fn, CODE_TYPES) or is_compiled(fn):
                    self.add(fn)
                    return
                if library := generators.library_of(fn):
                    self.trace.generators.add(library)  # its state counts only if it was seeded
                    return
                if self._add_fields_of(fn, method):
                    return
                self.trace.captured.append(("self", fn))
                if self._values:
                    is_named = self.parts.open and self.parts.open[-1].startswith(VARIABLE)
                    self._subject = None if is_named else fn
                    with self.parts.labelled("" if is_named else variable_label("self", fn)):
                        self.add(fn)
                else:
                    self.add(type(fn))
                    self._note_code_in(fn)
            except RecursionError:
                raise self._refusal(fn, "it is nested too deeply") from None

    def _add_fields_of(self, instance: object, method: str) -> bool:
        """Add only the attributes that a method reads, if that can be told."""
        if not self._values or id(instance) in self._ancestors or id(instance) in self._narrowed:
            return False
        read = list(fields.fields_read("self", instance, [(fields.Access("attribute", method),)]))
        if read[0][1] is not type(instance):
            return False
        self._narrowed.add(id(instance))  # an attribute may hold a method of the same object
        self._add_fields("self", read, None)
        self._narrowed.remove(id(instance))
        return True

    def _add_variable(self, fn: object, name: str, value: object, label: str | None = None) -> None:
        """Add what `fn` reads of one of its variables: some fields, or else all of it."""
        if self._is_ignored(name, value):
            return
        value = lazy_names.loaded(value)
        is_data = not isinstance(value, str | int | float | types.FunctionType | types.ModuleType)
        paths = fields.paths_of(fn, name) if is_data else fields.WHOLE
        self._add_fields(name, fields.fields_read(name, value, paths), label)

    def _add_fields(self, name: str, read: Iterable[tuple[str, object]], label: str | None) -> None:
        for field, part in read:
            if field != name and self._values and not self._is_ignored(field, part):
                with self.parts.labelled(variable_label(field, part) if label is None else label):
                    self._add_all("field", [field.removeprefix(name)])
            self._add_captured(field, part, label)

    def _is_ignored(self, name: str, value: object) -> bool:
        if not self.ignored or is_own_function(getattr(value, "__wrapped__", value)):
            return False
        return fields.is_among(name, self.ignored)

    def _add_captured(self, name: str, value: object, label: str | None = None) -> None:
        """`label` is for `parts`. By default it names the variable, unless that is plain code."""
        if self._is_ignored(name, value):
            return
        is_in_part = self._values and any(each.startswith(f"{name}.") for each in self.ignored)
        if is_in_part and (held := value if type(value) is dict else attributes_of(value)):
            self.add(type(value))
            for field, part in held.items():
                self._add_all("field", [field])
                self._add_captured(f"{name}.{field}", part, label)
            return
        self.trace.captured.append((name, value))
        if self._values or isinstance(value, CODE_TYPES) or (self._code and is_compiled(value)):
            if type(value) is str:
                self.trace.names.add(value)  # as in os.environ[NAME]
            with self.parts.labelled(variable_label(name, value) if label is None else label):
                with self._inside(name):
                    self.add(value)
                if not self._code and name_of(value) != name.rpartition(".")[2]:
                    self._add_choice(value)
        else:
            self._note_code_in(value)

    def _add_choice(self, value: object) -> None:
        """Add the name of code that is held as a value, as in `DTYPE = np.int8` or `[mean, peak]`.

        A versioned function would otherwise not see it, and a name may itself end up in the rows.
        """
        if (name := name_of(value)) and (not self._code or is_own_function(value)):
            self._add_all("choice", [name])

    def _note_code_in(self, value: Any) -> None:
        """`key=` replaces an object's state, but not the user's code that it runs."""
        self._note_libraries_of(value)
        if not self._code:
            return
        if not is_library(home_of(type(value))):
            self._code_in_values.append(type(value))
        if isinstance(value, dict):
            value = value.values()
        elif not isinstance(value, list | tuple):
            value = getattr(value, "__dict__", {}).values()
        self._code_in_values += filter(is_own_function, value)

    def _note_libraries_of(self, value: object) -> None:
        self.trace.other_libraries.update(home_of(c).partition(".")[0] for c in type(value).__mro__)

    def _add_code(self, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            self.trace.module_uses.append(id(value))
        else:
            self._stream.add_to_checksum(short_name(value))
        visit = (id(value), self._code)
        if visit in self.trace.code:
            if self._code:  # the number shifts with unrelated edits, so no label covers it
                checksum = self._stream.swap_checksum(None)
                self._add_all("again", [self.trace.code[visit][0]])
                self._stream.swap_checksum(checksum)
            return
        attributes = getattr(value, "__dict__", {})
        identity = attributes.get(rule_triggers.IDENTITY_ATTRIBUTE)
        if identity is not None and identity.function is value:
            self._add_identified(identity)
            return
        self.trace.code[visit] = (len(self.trace.code), value)
        self._stream.note_first_visit()

        *version, versioned = attributes.get(VERSION_ATTRIBUTE, [None])
        had_code = self._code
        if versioned is value:
            with self.parts.labelled(f"the version of {version[0]}"):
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

    def _add_identified(self, identity: Any) -> None:
        """A catalog constructor states what decides its rows, which leaves out prose and URLs."""
        fn = identity.function
        with self.parts.labelled(f"the dataset {fn.__name__}"):
            self._add_all("constructor", [identity.digest])
        self.trace.if_named.append((("facts",), Extra(f"{fn.__name__}.facts", fn.facts)))

    def _mark(self, tag: str, *facts: object) -> None:
        """Add facts about code, unless a version replaces it."""
        if self._code:
            self._add_all(tag, facts)

    def _mark_library(self, module: str, *name: str, tag: str = "library") -> None:
        top = module.partition(".")[0]
        self.trace.libraries.add(top)
        if not self._code:  # looking up a version is slow, and a version has no use for it
            return
        version, build = library_version(module), library_build(module)
        with self.parts.labelled(None):
            self._mark(tag, public_home(module) if name else module, *name, version)
            if build:
                self._mark("build", build)
        if version or build:
            self.parts.versions[f"the library {top}"] = f"{version} ({build})" if build else version

    def _mark_extension(self, module: str) -> None:
        if digest := extension_digest(module):
            with self.parts.labelled(f"the code of {module}"):
                self._mark("build", digest)

    def _add_plain_function(self, fn: types.FunctionType) -> None:
        module = home_of(fn)
        if fn is os.getenv:
            self.add(os.environ)
        if is_library(module):
            self._mark_library(module, fn.__qualname__)
            is_inner = "<locals>" in fn.__code__.co_qualname
            if hasattr(fn, "__wrapped__") and not module.startswith("cachepipe"):
                # A decorator's closure is mostly its bookkeeping, such as locks and caches.
                self.add(fn.__wrapped__)
                self._add_all("overloads", getattr(fn, "registry", {}).values())
                self.trace.wrappers.append((fn, self._code))
            elif is_inner:
                self.trace.library_closures.append(fn)
                self._add_closure(fn)
            return
        reach = bytecode.reach(fn.__code__)
        self.trace.names.update(reach.attributes)
        self.trace.read_attributes |= reach.read_attributes
        self.trace.functions.append((fn, self._code))
        self.trace.generators.update(generators.drawn_from(fn, reach))
        label = "" if is_generated(fn) else None
        own_label = f"the code of {short_name(fn)}" if self._code else None
        with self.parts.labelled(own_label if label is None else ""):
            self._mark("function", fn.__code__)
            self._add_closure(fn, label)
            for name in reach.globals:
                if name in fn.__globals__:
                    if name not in ("__name__", "__file__"):
                        self._add_variable(fn, name, _imported(fn.__globals__, name), label)
                elif is_own_function(added := vars(builtins).get(name)):
                    self._add_captured(name, added)
                elif name == "hash" and fn.__name__ != "__hash__":
                    self.trace.calls_hash = True
            for name, value in vars(fn).items():
                if not name.startswith("__"):
                    self._add_captured(f"{short_name(fn)}.{name}", value)
            for name, from_list, level in reach.imports:
                self._add_import("." * level + name, from_list, fn.__globals__.get("__package__"))

    def _add_closure(self, fn: types.FunctionType, label: str | None = None) -> None:
        # A function that was handed to a versioned one is not part of that version.
        had_code, self._code = self._code, True
        code, defaults = fn.__code__, fn.__defaults__ or ()
        names = ("a default argument",) * len(defaults) + code.co_varnames[: code.co_argcount]
        for name, default in zip(names[len(names) - len(defaults) :], defaults, strict=True):
            self._add_variable(fn, name, default, label)
        for name, default in (fn.__kwdefaults__ or {}).items():
            self._add_variable(fn, name, default, label)
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:
                continue  # not assigned yet
            self._add_variable(fn, name, value, label)
        self._code = had_code

    def _add_import(self, name: str, from_list: tuple[str, ...], package: str | None) -> None:
        with suppress(ImportError):  # the function may have a fallback
            name = importlib.util.resolve_name(name, package)
            if is_library(name):
                self._mark_library(name, tag="import")
                self._add_settings_of(name.partition(".")[0])
                if name in ("cachepipe", "cachepipe.datasets"):  # for the built-in datasets
                    self.trace.library_modules.append((importlib.import_module(name), self._code))
            else:
                module = importlib.__import__(name, fromlist=from_list)
                self.trace.imported.append((module.__name__, module))
                self.add(module)

    def _add_module(self, module: types.ModuleType) -> None:
        if is_library(home_of(module)):
            self._mark_library(module.__name__)
            self._add_settings_of(module.__name__)
            self.trace.library_modules.append((module, self._code))
        else:
            self._add_namespace(module.__name__, vars(module))
            self._mark_extension(module.__name__)
            self.trace.modules.append((module, self._code))

    def _add_settings_of(self, library: str) -> None:
        if library == "os":
            self._add_namespace("os", {"environ": os.environ, "getenv": os.getenv})
        elif library == "sys":
            self._add_namespace("sys", {"argv": sys.argv[1:]})

    def _add_namespace(self, label: str, parts: Mapping[str, object]) -> None:
        with self.parts.labelled(None):
            self._mark("namespace", len(self._namespaces))
        self._stream.note_first_visit()
        self._namespaces.append((label, parts, self._code))

    def _add_deferred(self) -> None:
        """Go on until nothing is new, as the code that is found here may name more."""
        had_code = self._code
        while self._namespaces or self._code_in_values:
            due = [
                (number, name)
                for number, (_, parts, _) in enumerate(self._namespaces)
                for name in sorted(self.trace.names.intersection(parts))
                if (name == "__version__" or not name.startswith("__"))
                and (number, name) not in self._parts_done
            ]
            self._parts_done.update(due)
            for number, name in due:
                label, parts, self._code = self._namespaces[number]
                # The shell sets `_` to the command that it ran, and code names `_` for other ends.
                if not (parts is os.environ and name == "_"):
                    self.trace.parts.add((label, name))
                    self._add_part(f"{label}.{name}", _imported(parts, name), hashed_name=name)
            self._code = had_code
            if not due:
                if not self._code_in_values:
                    return
                found, self._code_in_values = self._code_in_values, []
                for code in found:
                    # Skip code that is hashed already. Otherwise a lazily created object would
                    # give different keys before and after the first call.
                    if not self.trace.has_seen(code):
                        self.add(code)

    def _add_part(
        self, name: str, part: object, label: str | None = None, hashed_name: str = ""
    ) -> None:
        if self._is_ignored(name, part):
            return
        if name.startswith("os.environ."):
            hashed_name = name.removeprefix("os.environ.")
            label = ENVIRONMENT + hashed_name
            if self._values and hashed_name != "_":
                self.variables.append(hashed_name)
        elif name == "sys.argv":
            label = ARGUMENTS
        if self._code if isinstance(part, CODE_TYPES) else self._values:
            self._add_all("part", [hashed_name or name.rpartition(".")[2]])
        self._add_captured(name, part, label)

    def _add_class(self, cls: type) -> None:
        if is_library(module := home_of(cls)) and not is_stray_class(cls):
            self._mark_library(module, cls.__qualname__)
            if module == "csv":
                self.trace.classes.append((cls, self._code))  # a dialect may have been changed
            if module not in _CLASS_MAKERS or hasattr(sys.modules[module], cls.__name__):
                return
        self.trace.classes.append((cls, self._code))
        with self.parts.labelled(f"the class {short_name(cls)}"):
            self._mark("class", cls.__name__)
            self._mark("fields", *class_fields.type_names(cls))
            self._mark_extension(module)
            for base in (*cls.__bases__, type(cls)):
                self.add(base)
            if issubclass(cls, enum.Enum):
                self.add([(member.name, member.value) for member in cls])
            for name, member in sorted(vars(cls).items()):
                if name == class_fields.ANNOTATE and class_fields.are_deferred(cls):
                    continue  # its closure has the whole namespace, with Python's caches in it
                # Pickling an instance adds bookkeeping, and a library base class brings its own.
                is_code = isinstance(member, CODE_TYPES)
                if is_code or _is_setting(cls, name, member):
                    if self._values or is_code:
                        self._mark("member", name)
                    label = "" if is_code or defines_fields(cls, name) else None
                    self._add_captured(f"{cls.__name__}.{name}", member, label)

    def _add_wrapper(self, value: Any) -> None:
        if isinstance(value, functools.partial):
            self.add_function(value.func)
            for number, argument in enumerate(value.args):
                name = parameter_name(value.func, number)
                if value.func is getattr and len(value.args) == 1:
                    self.trace.read_by_partials.append(argument)
                self._add_variable(value.func, name, argument)
                if not self._code and name_of(argument) == name:
                    self._add_choice(argument)  # unlike a global, it has no name in the code
            for name, argument in sorted(value.keywords.items()):
                self.add(name)
                self._add_variable(value.func, name, argument)
            if type(value) is not functools.partial:
                self.add(type(value))
                self._add_captured("self", vars(value))
            elif vars(value):
                self.trace.wrappers.append((value, self._code))
        elif isinstance(value, types.MethodType):
            self.add(value.__func__)
            name = getattr(value.__func__, "__name__", "")
            is_its_own = getattr(type(value.__self__), name, None) is value.__func__
            self.add_function(value.__self__, name if is_its_own else "")
        elif isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
            self._mark_library(home_of(value), value.__qualname__)
            self.trace.calls_hash |= is_hash(value)
            if not isinstance(value.__self__, types.ModuleType | None):
                self.add_function(value.__self__, "")
        elif isinstance(value, property | types.DynamicClassAttribute):
            for accessor in filter(None, (value.fget, value.fset, value.fdel)):
                self.add(accessor)
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        else:
            self.add(value.__wrapped__)
            if not isinstance(value, staticmethod | classmethod):
                self.trace.wrappers.append((value, self._code))


def _imported(scope: Any, name: str) -> object:
    """Return a global. A `lazy import` of Python 3.15 is carried out, as its first use would.

    So is one of ours, as a name is bound to a stand-in only if the module was not loaded yet.
    """
    if type(value := scope[name]) is getattr(types, "LazyImportType", None):
        try:
            value = scope[name] = value.resolve()
        except ImportError:  # the function may have a fallback
            return None
    return lazy_names.loaded(value)


def _is_setting(cls: type, name: str, member: object) -> bool:
    if name.startswith(_CLASS_BOOKKEEPING) or issubclass(cls, enum.Enum):
        return False
    return not isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
