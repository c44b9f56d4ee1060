"""Compiling twins of the user's functions, whose calls show their arguments to a hook.

Python reports no file that native code opens, but the file's name is an argument of some call in
the user's code. A twin has `hook.prepare(f, x)()` where the source has `f(x)`. So the call is still
made from the user's frame, and tracebacks, warnings and `locals()` are as they were. Source is
trusted only if it compiles to the very code that is running.
"""

import __future__

import ast
import builtins
import functools
import linecache
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cachepipe.keys import bytecode
from cachepipe.keys.libraries import is_own_function
from cachepipe.reads.callees import is_transparent

_HOOK = "<the hook of a twin>"  # stands for the hook among constants, until the code is compiled
_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as in a notebook
# Loops over words are made of these, and no library that opens files names its readers so.
_PLAIN_METHODS = frozenset(
    name for kind in (str, bytes, list, dict, set, re.Pattern, re.Match) for name in dir(kind)
) - {"__init__", "__new__", "__getitem__"}
_ANNOTATIONS = ("annotation", "returns")
_COMPILERS = re.compile(r"jit|vectorize|compile|numba")  # decorators that read bytecode

CodeId = tuple[str, int, int]  # a code's name, its first line, and how many before it share those
# By each function's first line, the callees that are known not to need the hook.
Skipped = frozenset[tuple[int, frozenset[str]]]
MakeHook = Callable[[CodeType], bytecode.TwinMark]


def source_of(fn: FunctionType) -> str:
    file = fn.__code__.co_filename
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)] if len(sys.orig_argv) >= len(sys.argv) else ""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file, fn.__globals__))


def twins_of(
    functions: Iterable[FunctionType], sources: Mapping[str, str], hook: MakeHook
) -> dict[FunctionType, CodeType]:
    """Return each function's twin, which is its own code if no call needs the hook.

    One whose source is lost is left out. `sources` has files' text, as another machine read it.
    """
    by_file: dict[tuple[str, int], list[FunctionType]] = defaultdict(list)
    for fn in functions:
        code = fn.__code__
        by_file[code.co_filename, code.co_flags & __future__.annotations.compiler_flag].append(fn)
    twins: dict[FunctionType, CodeType] = {}
    for (file, flags), group in by_file.items():
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they were given when the file was first compiled
            source = _parsed(sources.get(file) or source_of(group[0]), file, flags | _FLAGS)
            twins |= source.twins_of(group, hook)
    return twins


class _Source:
    def __init__(self, text: str, file: str, flags: int) -> None:
        self._text, self._file, self._flags = text, file, flags
        tree = ast.parse(text)
        callees = (_dotted(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call))
        self._callees = set(filter(None, callees))
        self._code_ids = {code: code_id for code_id, code in self._compiled(tree).items()}
        # A notebook compiles each statement alone, and a module's name then gives other bytecode.
        tree.body = [
            node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)
        ]
        self._code_ids |= {code: code_id for code_id, code in self._compiled(tree).items()}
        self._twins: dict[Skipped, dict[CodeId, CodeType]] = {}

    def twins_of(self, group: list[FunctionType], hook: MakeHook) -> dict[FunctionType, CodeType]:
        codes = {fn: bytecode.as_written(fn.__code__) for fn in group}
        codes = {fn: code for fn, code in codes.items() if code in self._code_ids}
        methods = {fn.__name__ for fn in codes}
        skipped: dict[int, frozenset[str]] = {}
        for fn, code in codes.items():
            names = _transparent_callees(fn, self._callees, methods)
            skipped[code.co_firstlineno] = names & skipped.get(code.co_firstlineno, names)
        if (key := frozenset(skipped.items())) not in self._twins and codes:
            tree = _Hooking(skipped).visit(ast.parse(self._text))
            self._twins[key] = self._compiled(ast.fix_missing_locations(tree))
        return {
            fn: _with_hook(self._twins[key][self._code_ids[code]], code, hook)
            for fn, code in codes.items()
        }

    def _compiled(self, tree: ast.Module) -> dict[CodeId, CodeType]:
        module = compile(tree, self._file, "exec", self._flags, dont_inherit=True)
        codes: dict[CodeId, CodeType] = {}
        before: Counter[tuple[str, int]] = Counter()
        for code in bytecode.with_inner(module):
            start = code.co_qualname, code.co_firstlineno
            codes[*start, before[start]] = code
            before[start] += 1
        return codes


_parsed = functools.lru_cache(maxsize=256)(_Source)


class _Hooking(ast.NodeTransformer):
    def __init__(self, skipped: dict[int, frozenset[str]]) -> None:
        self._by_line = skipped
        self._skipped: frozenset[str] | None = None  # None outside the functions that are wanted

    def _visit_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> ast.AST:
        decorators: list[ast.expr] = getattr(node, "decorator_list", [])
        if any(_COMPILERS.search(ast.unparse(each)) for each in decorators):
            return node
        outer = self._skipped
        if outer is None:
            self._skipped = self._by_line.get(decorators[0].lineno if decorators else node.lineno)
        self.generic_visit(node)
        self._skipped = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _visit_function

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Leave annotations alone, since Python may keep them as text."""
        fields = {name: vars(node).pop(name) for name in _ANNOTATIONS if name in vars(node)}
        super().generic_visit(node)
        vars(node).update(fields)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_skipped = self._skipped is None or _dotted(node.func) in self._skipped
        self.generic_visit(node)
        if is_skipped or getattr(node.func, "attr", None) in _PLAIN_METHODS:
            return node
        prepare = ast.Attribute(ast.Constant(_HOOK), "prepare", ast.Load())
        prepared = ast.copy_location(
            ast.Call(prepare, [node.func, *node.args], node.keywords), node
        )
        return ast.copy_location(ast.Call(prepared, [], []), node)


def _dotted(node: ast.expr) -> str:
    """Return a name such as `os.path.join`, or an empty text for any other expression."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _transparent_callees(fn: FunctionType, callees: set[str], methods: set[str]) -> frozenset[str]:
    """Return those of the file's callees whose reading is seen without the hook."""
    codes = list(bytecode.with_inner(fn.__code__))
    local = {name for code in codes for name in (*code.co_varnames, *code.co_cellvars)}
    local |= bytecode.assigned_variables(fn.__code__)
    cells: dict[str, object] = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            cells[name] = cell.cell_contents
        except ValueError:
            local.add(name)
    found = {f"self.{name}" for name in methods}
    for callee in callees:
        first, *rest = callee.split(".")
        if first not in local:
            value = cells.get(first, fn.__globals__.get(first, getattr(builtins, first, None)))
            for name in rest:
                value = _attribute(value, name)
            if is_transparent(value):
                found.add(callee)
    return frozenset(found)


def _attribute(owner: Any, name: str) -> object:
    """Look up a module's member or the user's method, and run no code to do it."""
    if type(owner) is ModuleType:
        return vars(owner).get(name)
    method = next((vars(cls)[name] for cls in type(owner).__mro__ if name in vars(cls)), None)
    return method if is_own_function(method) else None


def _with_hook(twin: CodeType, original: CodeType, hook: MakeHook) -> CodeType:
    if (twin.co_qualname, twin.co_freevars) != (original.co_qualname, original.co_freevars):
        raise ValueError("The compiler has put the inner functions in another order.")
    if _HOOK not in bytecode.texts(twin):
        return original
    mark = hook(original)
    constants = [mark if type(each) is str and each == _HOOK else each for each in twin.co_consts]
    positions = [at for at, each in enumerate(constants) if isinstance(each, CodeType)]
    inner = [each for each in original.co_consts if isinstance(each, CodeType)]
    for at, its_original in zip(positions, inner, strict=True):
        constants[at] = _with_hook(twin.co_consts[at], its_original, hook)
    return twin.replace(co_consts=(*constants, mark))
