"""Globals, parts of modules, environment variables and flags that code reaches by a computed name.

Where the bytecode shows what the name may be, as in `globals()[f"clean_{kind}"]`, only what matches
counts. Otherwise all of that module does, since a needless rebuild is better than wrong rows.
"""

import importlib
import importlib.util
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from cachepipe.keys import bytecode, rule_triggers
from cachepipe.keys.captured_values import captured_texts
from cachepipe.keys.libraries import is_library
from cachepipe.keys.rules.expressions import ANYTHING, VARIABLE_LOADS, Block
from cachepipe.keys.trace import Extra, Trace
from cachepipe.keys.values import CODE_TYPES

Found = Iterator[tuple[object, Extra, bool]]

_LOADS = (*VARIABLE_LOADS, "LOAD_ATTR")
_WORD = re.compile(r"[^\W\d]\w*")
_NOTEBOOK_HISTORY = ("In", "Out", "exit", "quit", "get_ipython")


def looked_up(trace: Trace) -> Found:
    wanted = rule_triggers.LOOKUPS | (rule_triggers.MODULE_READERS if trace.modules else set())
    aliases = {
        name: alias for name, value in trace.captured if (alias := rule_triggers.reader_name(value))
    }
    for fn, has_code in trace.functions:
        for block in Block(fn, fn.__code__).with_inner():
            for at, step in enumerate(block.steps):
                if step.op in _LOADS and (name := aliases.get(step.value, step.value)) in wanted:
                    for owner, extra in _Lookup(trace, block, at).extras(name):
                        yield owner, extra, has_code
    yield from _module_parts_without_a_reader(trace)
    if trace.names & rule_triggers.BYTES_READERS:
        yield from _variables_in_bytes(trace)


def _module_parts_without_a_reader(trace: Trace) -> Found:
    """Yield what `"{0.n}".format(helpers)` or `partial(getattr, helpers)` may read."""
    fields: set[str] = set()
    if trace.modules and trace.names & rule_triggers.FORMATTERS:
        for text in trace.names | captured_texts(trace):
            for field in re.findall(r"\{\w*\.[\w.]+", text):
                fields.update(field.split(".")[1:])
    formatted = _passed_around(trace) if fields else []
    for module, has_code in trace.modules:
        scope = vars(module)
        hashed = {name for label, name in trace.parts if label == module.__name__}
        # If the code names some of its parts, the partial is taken to be called with those names.
        is_guess = not hashed and any(module is each for each in trace.read_by_partials)
        for name in sorted(scope if is_guess else fields if module in formatted else ()):
            is_new = name in scope and name not in hashed and not name.startswith("__")
            if is_new and not (is_guess and _is_unlikely(scope, name)):
                extra = Extra(f"{module.__name__}.{name}", scope[name], is_guess=is_guess)
                yield scope, extra, has_code


def _variables_in_bytes(trace: Trace) -> Found:
    """Yield the environment variables that code names as in `os.environb[b"NAME"]`."""
    codes = [code for fn, _ in trace.functions for code in bytecode.with_inner(fn.__code__)]
    values = [each for code in codes for each in code.co_consts]
    values += [value for _, value in trace.captured]
    names = {os.fsdecode(value) for value in values if type(value) is bytes and len(value) < 256}
    for name in sorted((names | trace.names).intersection(os.environ)):
        if name != "_" and ("os.environ", name) not in trace.parts:
            yield os.environ, Extra(f"os.environ.{name}", os.environ[name]), True


class _Lookup:
    """One place in the code that names a reader, such as `getattr` or `environ`."""

    def __init__(self, trace: Trace, block: Block, at: int) -> None:
        self._trace, self._block, self._at = trace, block, at
        self._call, self._arguments = block.calls.get(at, (at, []))
        self._is_attribute = block.steps[at].op == "LOAD_ATTR"

    def extras(self, reader: str) -> Iterator[tuple[object, Extra]]:
        scope = self._block.fn.__globals__
        is_builtin = self._block.steps[self._at].op == "LOAD_GLOBAL"
        if reader == "query" or (reader in ("eval", "exec", "globals") and not is_builtin):
            yield from self._in_queries(scope)
        elif reader in ("eval", "exec"):
            yield from self._evaluated(scope)
        elif reader in rule_triggers.GLOBAL_READERS:
            yield from self._parts(scope, *self._key_in(self._call))
        elif reader in rule_triggers.MODULE_READERS:
            yield from self._module_parts(reader)
        elif reader in rule_triggers.IMPORTERS:
            yield from self._imports(reader)
        elif reader in rule_triggers.ENVIRONMENT_READERS:
            for name in sorted(self._variables(reader)):
                if name != "_" and ("os.environ", name) not in self._trace.parts:
                    yield os.environ, Extra(f"os.environ.{name}", os.environ[name])
        elif not self._is_given_flags() and ("sys", "argv") not in self._trace.parts:
            yield sys, Extra("sys.argv", sys.argv[1:])

    def _key_in(self, container: int) -> tuple[str, bool]:
        """Return the pattern of the names that are taken, and whether they are only called."""
        if found := self._block.key_in(container):
            return self._block.pattern(found[1]), self._block.is_only_called(found[0])
        return ANYTHING, False

    def _parts(
        self, scope: Mapping[str, Any], pattern: str, only_callables: bool
    ) -> Iterator[tuple[object, Extra]]:
        module, is_guess = str(scope.get("__name__", "")), not _says_something(pattern)
        for name in sorted(filter(re.compile(pattern).fullmatch, scope)):
            value = scope[name]
            if name.startswith("__") or (only_callables and not callable(value)):
                continue
            if is_guess and _is_unlikely(scope, name):
                continue
            self._trace.computed.setdefault(id(scope), set()).add(name)
            if (module, name) not in self._trace.parts and not self._is_hashed(scope, name):
                is_own = scope is self._block.fn.__globals__
                yield scope, Extra(name if is_own else f"{module}.{name}", value, is_guess=is_guess)

    def _is_hashed(self, scope: Mapping[str, Any], name: str) -> bool:
        value = scope[name]
        is_seen = self._trace.has_seen(value) or (id(value), False) in self._trace.code
        if is_seen and getattr(value, "__name__", "") == name:
            return True
        return any(known == name and held is value for known, held in self._trace.captured)

    def _evaluated(self, scope: Mapping[str, Any]) -> Iterator[tuple[object, Extra]]:
        block, arguments = self._block, self._arguments
        if len(arguments) > 1 and block.values(arguments[1]) != [None]:
            return  # it has a scope of its own, which the walk has seen
        sources = block.values(arguments[0]) if arguments else None
        if sources and all(isinstance(source, CodeType) for source in sources):
            sources = [name for code in sources for name in bytecode.reach(code).attributes]
        is_unknown = sources is None or not all(isinstance(source, str) for source in sources)
        if sources is None or is_unknown:
            constants = filter(str.isupper, scope)
            sources = [*captured_texts(self._trace), *self._trace.names, *constants]
        words = {word for source in sources for word in _WORD.findall(source)}
        self._trace.names |= words  # they may name the parts of a module
        for name in sorted(words.intersection(scope)):
            if not (is_unknown and _is_unlikely(scope, name)):
                for owner, extra in self._parts(scope, re.escape(name), only_callables=False):
                    extra.is_guess = is_unknown
                    yield owner, extra
        if is_unknown:
            # Most such calls parse a row. A script's other variables, such as its model or its
            # start time, would make every run miss, so only its code counts.
            for owner, extra in self._parts(scope, ANYTHING, only_callables=True):
                if isinstance(extra.value, CODE_TYPES):
                    extra.kind = "helper"
                    yield owner, extra

    def _in_queries(self, scope: Mapping[str, Any]) -> Iterator[tuple[object, Extra]]:
        """pandas reads the caller's variables in `frame.query("n > @limit")` and `frame.eval`."""
        if self._arguments:
            known = self._block.values(self._arguments[0])
            texts = known or self._trace.names | captured_texts(self._trace)
            for name in sorted({n for text in texts for n in re.findall(r"@(\w+)", str(text))}):
                yield from self._parts(scope, re.escape(name), only_callables=False)

    def _module_parts(self, reader: str) -> Iterator[tuple[object, Extra]]:
        block, arguments = self._block, self._arguments
        holder: int | None = arguments[0] if arguments else None
        pattern, only_callables = ANYTHING, False
        if reader in ("__dict__", "__getattribute__") and self._is_attribute:
            holder, arguments = self._at - 1, [self._at - 1, *arguments]
        if reader in ("vars", "__dict__"):
            pattern, only_callables = self._key_in(self._call)
        elif reader in ("attrgetter", "methodcaller"):
            holder, pattern = None, block.pattern(arguments[0]) if arguments else ANYTHING
        elif reader != "getmembers" and len(arguments) > 1:
            pattern, only_callables = block.pattern(arguments[1]), block.is_only_called(self._call)
        holders = None if holder is None else block.values(holder)
        if holders is None:
            if holder is not None and block.steps[holder][:2] == ("LOAD_FAST", "self"):
                return
            holders = _passed_around(self._trace)
        for module, _ in self._trace.modules:
            if any(module is each for each in holders):
                yield from self._parts(vars(module), pattern, only_callables)

    def _imports(self, reader: str) -> Iterator[tuple[object, Extra]]:
        block, arguments = self._block, self._arguments
        if reader == "modules":
            is_sys = "sys" in self._trace.libraries
            arguments = [found[1]] if is_sys and (found := block.key_in(self._at)) else []
        names = block.values(arguments[0]) if arguments else None
        if arguments and (names is None or reader in rule_triggers.LOCATORS):
            names = self._loaded_modules(block.pattern(arguments[0]), names)
        packages = block.values(arguments[1]) if len(arguments) > 1 else None
        package = packages[0] if packages else block.fn.__globals__.get("__package__")
        for name in sorted({name for name in names or () if isinstance(name, str)}):
            with suppress(ImportError, ValueError):  # the function may have a fallback
                name = importlib.util.resolve_name(name, package)
                if not is_library(name):
                    if reader == "modules" and name not in sys.modules:
                        continue
                    module = importlib.import_module(name)
                    top = sys.modules.get(name.partition(".")[0], module)
                    for each in [module, top] if reader == "__import__" else [module]:
                        self._trace.module_uses.append(id(each))
                        self._trace.computed_modules[each.__name__] = each
                        yield each, Extra("module", each)
                elif name in ("os", "sys"):
                    yield sys.modules[name], Extra("module", sys.modules[name])
                elif name.partition(".")[0] not in {*sys.stdlib_module_names, "cachepipe"}:
                    # A stand-in is identified by the library's version, and costs no import.
                    yield None, Extra(f"import {name}", ModuleType(name), "code")

    def _loaded_modules(self, pattern: str, known: list[Any] | None) -> list[str]:
        """Return the user's loaded modules that a computed name may mean.

        Importing a guess could run a script. A module that is not loaded yet is noticed by the
        build, when the function imports it.
        """
        if known is None and _says_something(pattern):
            names = set(filter(re.compile(pattern).fullmatch, list(sys.modules)))
        else:
            names = set()
            for text in known or self._trace.names | captured_texts(self._trace):
                path = re.split("[.:]", str(text))
                if path[0] in sys.modules and not is_library(path[0]):
                    names.update(".".join(path[: end + 1]) for end in range(len(path)))
                    self._trace.names.update(path)
        return [name for name in names if name in sys.modules and not is_library(name)]

    def _variables(self, reader: str) -> set[str]:
        """The whole environment differs in every shell, so only names with a clue count."""
        block, trace = self._block, self._trace
        if reader == "expandvars":
            joined = " ".join(trace.names | captured_texts(trace))
            return set(re.findall(r"\$\{?(\w+)", joined)).intersection(os.environ)
        if reader == "getenv":
            key = self._arguments[0] if self._arguments else None
        else:
            key = found[1] if (found := block.key_in(self._at)) else None
        if key is not None and _says_something(pattern := block.pattern(key)):
            return set(filter(re.compile(pattern).fullmatch, os.environ))
        if key is None and block.steps[self._at + 1].op == "CONTAINS_OP":
            pattern = block.pattern(self._at - 1 - self._is_attribute)
            if _says_something(pattern):
                return set(filter(re.compile(pattern).fullmatch, os.environ))
        texts = captured_texts(trace)
        if key is not None and pattern.startswith("(?i:"):  # as in `os.environ[name.upper()]`
            texts |= {text.upper() for text in texts | (trace.names - trace.read_attributes)}
        elif key is None:  # as in `"{NAME}".format(**os.environ)`
            texts.update(re.findall(r"\{(\w+)", " ".join(texts | trace.names)))
        names = texts.intersection(os.environ)
        if key is None:  # a loop over all variables may pick them by how they start
            for each in Block(block.fn, block.fn.__code__).with_inner():
                for callee, (_, arguments) in each.calls.items():
                    is_test = arguments and each.steps[callee][:2] == ("LOAD_ATTR", "startswith")
                    if is_test and _says_something(start := each.pattern(arguments[0])):
                        names.update(filter(re.compile(start).match, os.environ))
        return names

    def _is_given_flags(self) -> bool:
        """Whether a parser is called with a list, as in `parse_args([])` or `line.split()`."""
        if not self._arguments:
            return False
        block, first = self._block, self._arguments[0]
        if (known := block.values(first)) is not None:
            return all(isinstance(each, list | tuple) for each in known)
        callees = [block.steps[n].value for n, (call, _) in block.calls.items() if call == first]
        is_list = block.steps[first].op in ("BUILD_LIST", "LIST_EXTEND") or callees == ["split"]
        return is_list and not block.steps[first + 1].is_target


def _says_something(pattern: str) -> bool:
    """Whether a pattern has a letter of its own, and so does not match nearly every name."""
    return bool(re.search(r"[^\W_]", pattern.replace("(?i:", "")))


def _is_unlikely(scope: Mapping[str, Any], name: str) -> bool:
    """Whether a global is the program's plumbing, which would change its key for no reason."""
    value = scope[name]
    if name == "main" or (name in _NOTEBOOK_HISTORY and "_ih" in scope):
        return True
    if isinstance(value, ModuleType):
        return is_library(value.__name__)
    if isinstance(value, CODE_TYPES):
        return str(getattr(value, "__module__", "")).partition(".")[0] == "cachepipe"
    is_history = name.startswith("_") and "_ih" in scope
    return is_history or hasattr(type(value), "__cachepipe_key__")


def _passed_around(trace: Trace) -> list[ModuleType]:
    """Return the user's modules that are used as values, and not only as in `helpers.parse`."""
    bare: set[str] = set()
    for fn, _ in trace.functions:
        imported: dict[str, str] = {}
        for block in Block(fn, fn.__code__).with_inner():
            for step, after in zip(block.steps, block.steps[1:], strict=False):
                if step.op in _LOADS and (after.op != "LOAD_ATTR" or after.value == "__dict__"):
                    bare.add(step.value)
                elif step.op in ("IMPORT_NAME", "IMPORT_FROM") and after.op.startswith("STORE"):
                    imported[after.value] = step.value.rpartition(".")[2]
        bare.update(name for alias, name in imported.items() if alias in bare)
    other_uses = Counter(trace.module_uses)
    for name, value in (*trace.captured, *trace.imported):
        name = name.rpartition(".")[2]
        if name.isidentifier() and name not in bare:
            other_uses[id(value)] -= 1
    in_sets = [id(module) for module, _ in trace.modules_in_sets]
    return [m for m, _ in trace.modules if other_uses[id(m)] > 0 or id(m) in in_sets]
