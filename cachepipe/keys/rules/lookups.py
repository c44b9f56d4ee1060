"""Globals, parts of modules, environment variables and flags that code reaches by a computed name.

If the name starts with literal text, as in `globals()[f"clean_{kind}"]`, only what matches counts.
Otherwise all of that module does, since a needless rebuild is better than wrong rows.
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
from cachepipe.keys.instructions import VARIABLE_LOADS
from cachepipe.keys.libraries import is_library
from cachepipe.keys.rules.operands import Block, Prefix, blocks_of
from cachepipe.keys.trace import Extra, Trace
from cachepipe.keys.values import CODE_TYPES

Found = Iterator[tuple[object, Extra, bool]]
Reached = Iterator[tuple[object, Extra]]  # each with its owner

_LOADS = (*VARIABLE_LOADS, "LOAD_ATTR")
_OPENERS = ("__dict__", "__getattribute__")
_WORD = re.compile(r"[^\W\d]\w*")
_PIECE = re.compile(r"\w{3,}")
_NOTEBOOK_HISTORY = ("In", "Out", "exit", "quit", "get_ipython")


def looked_up(trace: Trace) -> Found:
    wanted = rule_triggers.LOOKUPS | (rule_triggers.MODULE_READERS if trace.modules else set())
    aliases = {
        name: alias for name, value in trace.captured if (alias := rule_triggers.reader_name(value))
    }
    for fn, has_code in trace.functions:
        for block in blocks_of(fn):
            for at, instr in enumerate(block.listing):
                if instr.op in _LOADS and (name := aliases.get(instr.value, instr.value)) in wanted:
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
            is_part = name in scope and not name.startswith("__")
            if is_part and not (is_guess and _is_unlikely(scope, name)):
                extra = Extra(f"{module.__name__}.{name}", scope[name], is_guess=is_guess)
                yield scope, extra, has_code


def _variables_in_bytes(trace: Trace) -> Found:
    """Yield the environment variables that code names as in `os.environb[b"NAME"]`."""
    codes = [code for fn, _ in trace.functions for code in bytecode.with_inner(fn.__code__)]
    values = [each for code in codes for each in code.co_consts]
    values += [value for _, value in trace.captured]
    names = {os.fsdecode(value) for value in values if type(value) is bytes and len(value) < 256}
    for name in sorted((names | trace.names).intersection(os.environ)):
        if name != "_":
            yield os.environ, Extra(f"os.environ.{name}", os.environ[name]), True


class _Lookup:
    """One place in the code that names a reader, such as `getattr` or `environ`."""

    def __init__(self, trace: Trace, block: Block, at: int) -> None:
        self._trace, self._block, self._at = trace, block, at
        self._result, self._arguments = block.used_by(at, "CALL") or (at, [])

    def extras(self, reader: str) -> Reached:
        scope = self._block.fn.__globals__
        is_builtin = self._block.listing[self._at].op == "LOAD_GLOBAL"
        if reader == "query" or (reader in ("eval", "exec", "globals") and not is_builtin):
            yield from self._in_queries(scope)
        elif reader in ("eval", "exec"):
            yield from self._evaluated(scope)
        elif reader in rule_triggers.GLOBAL_READERS:
            yield from self._parts(scope, *self._key())
        elif reader in rule_triggers.MODULE_READERS:
            yield from self._module_parts(reader)
        elif reader in rule_triggers.IMPORTERS:
            yield from self._imports(reader)
        elif reader in rule_triggers.ENVIRONMENT_READERS:
            for name in sorted(self._variables(reader) - {"_"}):
                yield os.environ, Extra(f"os.environ.{name}", os.environ[name])
        elif not self._is_given_flags():
            yield sys, Extra("sys.argv", sys.argv[1:])

    def _argument(self, position: int) -> Prefix:
        is_given = position < len(self._arguments)
        return self._block.prefix(self._arguments[position]) if is_given else Prefix()

    def _key(self) -> tuple[Prefix, bool]:
        """Return the key that is looked up in the result, and whether its value is only called."""
        if found := self._block.key_in(self._result):
            return self._block.prefix(found[1]), self._block.is_only_called(found[0])
        return Prefix(), False

    def _texts(self) -> set[str]:
        return self._trace.names | captured_texts(self._trace)

    def _parts(self, scope: Mapping[str, Any], prefix: Prefix, is_called: bool = False) -> Reached:
        module, is_guess = str(scope.get("__name__", "")), not prefix.is_clue
        for name in sorted(filter(prefix.matches, scope)):
            value = scope[name]
            if name.startswith("__") or (is_called and not callable(value)):
                continue
            if is_guess and _is_unlikely(scope, name):
                continue
            self._trace.computed.setdefault(id(scope), set()).add(name)
            is_own = scope is self._block.fn.__globals__
            yield scope, Extra(name if is_own else f"{module}.{name}", value, is_guess=is_guess)

    def _evaluated(self, scope: Mapping[str, Any]) -> Reached:
        block, arguments = self._block, self._arguments
        if len(arguments) > 1 and block.constant(arguments[1]) is not None:
            return  # it has a scope of its own, which the walk has seen
        source = block.constant(arguments[0]) if arguments else None
        is_guess = not isinstance(source, str | CodeType)
        if isinstance(source, CodeType):
            texts = bytecode.reach(source).attributes
        else:
            texts = [*self._texts(), *filter(str.isupper, scope)] if is_guess else [str(source)]
        words = {word for text in texts for word in _WORD.findall(text)}
        self._trace.names |= words  # they may name the parts of a module
        if is_guess:  # or a variable would count because a mere helper, found below, names it
            words -= {name for name, value in self._trace.captured if scope.get(name) is value}
        for name in sorted(words.intersection(scope)):
            if not (is_guess and _is_unlikely(scope, name)):
                for owner, extra in self._parts(scope, Prefix(name, is_whole=True)):
                    extra.is_guess = is_guess
                    yield owner, extra
        if is_guess:
            # Most such calls parse a row. A script's other variables, such as its model or its
            # start time, would make every run miss, so only its code counts.
            for owner, extra in self._parts(scope, Prefix(), is_called=True):
                if isinstance(extra.value, CODE_TYPES):
                    extra.kind = "helper"
                    yield owner, extra

    def _in_queries(self, scope: Mapping[str, Any]) -> Reached:
        """pandas reads the caller's variables in `frame.query("n > @limit")` and `frame.eval`."""
        query = self._argument(0)
        texts = [query.text] if query.is_whole else self._texts()
        for name in sorted({name for text in texts for name in re.findall(r"@(\w+)", text)}):
            yield from self._parts(scope, Prefix(name, is_whole=True))

    def _module_parts(self, reader: str) -> Reached:
        prefix, is_called = Prefix(), False
        if reader in ("vars", "__dict__"):
            prefix, is_called = self._key()
        elif reader in ("getattr", "hasattr", "getattr_static"):
            prefix = self._argument(1)
            is_called = bool(self._arguments) and self._block.is_only_called(self._result)
        elif reader in ("attrgetter", "methodcaller") and len(self._arguments) == 1:
            name, dot, _ = (prefix := self._argument(0)).text.partition(".")
            prefix = Prefix(name, prefix.is_whole or bool(dot))
        for module in _passed_around(self._trace):
            yield from self._parts(vars(module), prefix, is_called)

    def _imports(self, reader: str) -> Reached:
        if reader != "modules":
            prefix = self._argument(0)
        elif "sys" in self._trace.libraries:
            prefix = self._key()[0]
        else:
            return
        is_named = prefix.is_whole and reader not in rule_triggers.LOCATORS
        given = self._argument(1)
        package = given.text if given.is_whole else self._block.fn.__globals__.get("__package__")
        for name in [prefix.text] if is_named else self._loaded_modules(prefix):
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

    def _loaded_modules(self, prefix: Prefix) -> list[str]:
        """Return the user's loaded modules that a computed name may mean.

        Importing a guess could run a script. A module that is not loaded yet is noticed by the
        build, when the function imports it.
        """
        names = set(filter(prefix.matches, list(sys.modules))) if prefix.is_clue else set()
        for text in [prefix.text] if prefix.is_clue else self._texts():
            path = re.split("[.:]", text)
            if path[0] in sys.modules and not is_library(path[0]):
                names.update(".".join(path[: end + 1]) for end in range(len(path)))
                self._trace.names.update(path)
        return sorted(name for name in names if name in sys.modules and not is_library(name))

    def _variables(self, reader: str) -> set[str]:
        """The whole environment differs in every shell, so only names with a clue count."""
        following = [instr.op for instr in self._block.listing[self._at + 1 : self._at + 3]]
        if following == ["LOAD_CONST", "STORE_SUBSCR"]:
            return set()  # as in `os.environ["NAME"] = value`
        prefix = self._argument(0) if reader == "getenv" else self._key()[0]
        if reader != "expandvars" and prefix.is_clue:
            return set(filter(prefix.matches, os.environ))
        texts = captured_texts(self._trace)
        fields = re.findall(r"[${](\w+)", " ".join(texts | self._trace.names))  # in templates
        # A piece of a name may be among the function's own texts, as in f"{app}_MODE".
        own = [*bytecode.texts(self._block.fn.__code__)]
        own += [value for _, value in self._trace.captured if type(value) is str]
        pieces = {piece for text in own if " " not in text for piece in _PIECE.findall(text)}
        if "upper" in self._trace.read_attributes:
            texts |= {text.upper() for text in texts | self._trace.names}
            pieces |= {piece.upper() for piece in pieces}
        names = {*texts, *fields}
        return {n for n in os.environ if n in names or any(piece in n for piece in pieces)}

    def _is_given_flags(self) -> bool:
        """Whether a parser is called with a list, as in `parse_args([])` or `line.split()`."""
        if not self._arguments:
            return False
        block, first = self._block, self._arguments[0]
        return (
            block.listing[first].op in ("BUILD_LIST", "LIST_EXTEND")
            or isinstance(block.constant(first), list | tuple)
            or block.method_called(first) == "split"
        )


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
        for block in blocks_of(fn):
            for instr, after in zip(block.listing, block.listing[1:], strict=False):
                if instr.op in _LOADS and (after.op != "LOAD_ATTR" or after.value in _OPENERS):
                    bare.add(instr.value)
                elif instr.op in ("IMPORT_NAME", "IMPORT_FROM") and after.op.startswith("STORE"):
                    imported[after.value] = instr.value.rpartition(".")[2]
        bare.update(name for alias, name in imported.items() if alias in bare)
    other_uses = Counter(trace.module_uses)
    for name, value in (*trace.captured, *trace.imported):
        name = name.rpartition(".")[2]
        if name.isidentifier() and name not in bare:
            other_uses[id(value)] -= 1
    in_sets = [id(module) for module, _ in trace.modules_in_sets]
    return [m for m, _ in trace.modules if other_uses[id(m)] > 0 or id(m) in in_sets]
