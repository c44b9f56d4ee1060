"""All that some functions can change in the program, as it is at one moment."""

import functools
import operator
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

from cachepipe.keys import bytecode, cached_results, generators
from cachepipe.keys.captured_values import SCALARS, is_config
from cachepipe.keys.fields import is_among
from cachepipe.keys.functions import Function
from cachepipe.keys.holders import Elements, Entries, GlobalGenerator, Holder, Variable, holder_of
from cachepipe.keys.libraries import home_of, is_users_module


class Saved(NamedTuple):
    holder: Holder
    content: list[Any]
    name: str  # of the variable that leads to it
    is_seeded: bool = False  # of a global generator


class Change(NamedTuple):
    path: str
    saved: Saved
    after: list[Any]


class Snapshot:
    """Shallow copies of the holders that the functions reach.

    Each has a path, made of names and positions, which is the same in another run of the program.
    """

    def __init__(self, functions: Iterable[Function]) -> None:
        self.saved: dict[str, Saved] = {}
        self.objects: dict[str, object] = {}  # all but numbers and texts, by their paths
        self._cached: list[tuple[Any, set[object]]] = []  # each with the arguments that it knew
        self._seen: set[object] = set()
        self._pending: deque[tuple[str, str, Any]] = deque()
        self._modules: list[tuple[str, ModuleType]] = []
        self._names: set[str] = set()  # all those in the code
        self._ignored: Collection[str] = ()
        for number, function in enumerate(each for each in functions if not each.is_ours):
            self._ignored = function.ignore
            self._pending.append((str(number), "self", function.fn))
            self._walk()

    @functools.cached_property
    def paths(self) -> dict[int, str]:
        return {id(value): path for path, value in self.objects.items()}

    def changes(self) -> list[Change]:
        return [
            Change(path, saved, after)
            for path, saved in self.saved.items()
            if not is_same(saved, after := saved.holder.read())
        ]

    def roll_back(self) -> None:
        """Undo all changes, or none: a vocabulary must agree with the counter that numbers it."""
        if not can_undo(changes := self.changes()):
            return
        for change in changes:
            change.saved.holder.write(change.saved.content)
        for cached, known in self._cached:
            if not known:
                cached.cache_clear()

    def note_cached_results(self) -> None:
        """Say that a build got the results that `functools.cache` functions have gained."""
        for cached, known in self._cached:
            cached_results.note_build(cached, known)

    def _walk(self) -> None:
        while self._pending:
            path, name, value = self._pending.popleft()
            if id(value) not in self._seen:
                self._seen.add(id(value))
                self.objects[path] = value
                self._look_into(path, name, value)
            if not self._pending:  # only now are all the names known that may be a module's parts
                for at, module in self._modules:
                    for part in sorted(self._names.intersection(vars(module))):
                        self._add_variable(at, vars(module), part)

    def _add(self, path: str, name: str, holder: Holder) -> None:
        identity = (id(holder.owner), holder.name)
        if identity in self._seen:
            return
        self._seen.add(identity)
        if isinstance(holder, Entries) and self._ignored:
            holder = _EntriesWithout(holder.owner, name, self._ignored)
        is_seeded = type(holder) is GlobalGenerator and generators.is_seeded(holder.owner)
        self.saved[path] = Saved(holder, content := holder.read(), name, is_seeded)
        if holder.has_values:
            self._follow(path, name, content)

    def _follow(self, path: str, name: str, values: Collection[object]) -> None:
        if not SCALARS.issuperset(map(type, values)):
            numbered = ((n, each) for n, each in enumerate(values) if type(each) not in SCALARS)
            self._pending.extend((f"{path}/{n}", name, each) for n, each in numbered)

    def _add_variable(self, path: str, owner: object, name: str) -> None:
        if not (name.startswith("__") or is_among(name, self._ignored)):
            self._add(f"{path}.{name}", name, Variable(owner, name))

    def _follow_named(self, path: str, pairs: Iterable[tuple[str, object]]) -> None:
        kept = (pair for pair in pairs if not is_among(pair[0], self._ignored))
        self._pending.extend((f"{path}.{name}", name, value) for name, value in kept)

    def _look_into(self, path: str, name: str, value: Any) -> None:
        kind = type(value)
        if kind is dict or kind is list:  # a table may have millions
            self._add(path, name, Entries(value) if kind is dict else Elements(value))
            return
        if holder := holder_of(value):
            self._add(holder.owner if type(holder) is GlobalGenerator else path, name, holder)
        if kind is FunctionType:
            self._look_into_function(path, value)
        elif issubclass(kind, tuple):
            self._follow(path, name, value)
        elif issubclass(kind, functools.partial):
            self._follow(path, name, [value.func, *value.args])
            self._follow_named(path, value.keywords.items())
        elif kind in (MethodType, BuiltinFunctionType, MethodWrapperType):
            self._follow(path, name, [value.__self__, getattr(value, "__func__", None)])
        elif kind in (cached_results.CACHED_FUNCTION, staticmethod, classmethod):
            if cached_results.is_cached_function(value):
                self._cached.append((value, set(cached_results.results_of(value))))
            self._follow(path, name, [value.__wrapped__])
        elif kind is property:
            self._follow(path, name, [value.fget, value.fset])
        elif issubclass(kind, ModuleType):
            if kind is ModuleType and is_users_module(home_of(value)):
                self._modules.append((path, value))
        elif issubclass(kind, type):
            if is_users_module(home_of(value)):
                self._look_into_class(path, value)
        elif kind is defaultdict:
            self._follow(f"{path}.factory", name, [value.default_factory])
        elif is_config(kind) or is_users_module(home_of(kind)):
            self._follow(f"{path}.class", name, [kind])
            if kind.__dictoffset__ and not hasattr(kind, "__cachepipe_key__"):
                self._add(f"{path}.attributes", name, Entries(vars(value)))
            for slot in _slots_of(kind):
                self._add_variable(path, value, slot)

    def _look_into_function(self, path: str, fn: FunctionType) -> None:
        if not is_users_module(home_of(fn)):
            self._follow(path, fn.__name__, [vars(fn).get("__wrapped__")])
            return
        code, reach = fn.__code__, bytecode.reach(fn.__code__)
        self._names.update(reach.attributes)
        for name in sorted({*reach.globals, *bytecode.assigned_variables(code)}):
            if name not in code.co_freevars:
                self._add_variable(path, fn.__globals__, name)
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            self._add_variable(path, cell, name)
        parameters = reversed(code.co_varnames[: code.co_argcount])
        self._follow_named(path, zip(parameters, reversed(fn.__defaults__ or ()), strict=False))
        self._follow_named(path, (fn.__kwdefaults__ or {}).items())
        self._add(f"{path}.attributes", fn.__name__, Entries(vars(fn)))
        self._follow(f"{path}.imports", "", [sys.modules.get(name) for name, *_ in reach.imports])
        for library in generators.drawn_from(fn, reach):
            self._add(library, library, GlobalGenerator(sys.intern(library)))

    def _look_into_class(self, path: str, cls: type) -> None:
        self._follow(f"{path}.bases", cls.__name__, cls.__bases__)
        for name, member in sorted(vars(cls).items()):
            if not name.startswith("__"):
                self._add_variable(path, cls, name)
            elif type(member) is FunctionType:
                self._follow_named(path, [(name, member)])


class _EntriesWithout(Entries):
    """A dict or an object's attributes, apart from those that `ignore=` names."""

    def __init__(self, owner: Any, variable: str, ignored: Collection[str]) -> None:
        super().__init__(owner)
        self._variable, self._ignored = variable, ignored

    def read(self) -> list[Any]:
        return self._entries(are_ignored=False)

    def write(self, content: list[Any]) -> None:
        super().write(content + self._entries(are_ignored=True))

    def _entries(self, are_ignored: bool) -> list[Any]:
        lasts = {name.rpartition(".")[2] for name in self._ignored}
        content = super().read()
        return [
            part
            for key, value in zip(content[::2], content[1::2], strict=True)
            if (key in lasts and is_among(f"{self._variable}.{key}", self._ignored)) == are_ignored
            for part in (key, value)
        ]


def can_undo(changes: list[Change]) -> bool:
    return all(change.saved.holder.can_go_back for change in changes)


def is_same(saved: Saved, content: list[Any]) -> bool:
    if not saved.holder.has_values:
        return saved.content == content
    return len(saved.content) == len(content) and all(map(operator.is_, saved.content, content))


def _slots_of(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        if is_users_module(home_of(base)):
            yield from (n for n, each in vars(base).items() if type(each) is MemberDescriptorType)
