"""The hook through which twins make their calls. It looks for files' names among the arguments."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from cachepipe.keys.bytecode import TwinMark, as_written, reach
from cachepipe.keys.libraries import home_of, is_users_module
from cachepipe.reads import callees, hooks, names
from cachepipe.reads.aliases import twin_without_source
from cachepipe.reads.names import here, paths_in
from cachepipe.reads.reachable import reachable_from, texts_in
from cachepipe.reads.twins import twins_of

_NEVER_PATHS = {int, float, bool, type(None)}  # and the other types that are met
_CONTAINERS = (list, tuple, dict, bytes)
_QUERIES = ("sql", "execute", "query")
_WRITES_SQL = re.compile(
    r"^(commit|to_sql|executemany|executescript|backup)$"
    r"|\b(insert|update|delete|create|replace|drop|alter|copy|pragma)\s|^vacuum",
    re.IGNORECASE,
)

_lock = threading.RLock()
_swapped: dict[FunctionType, CodeType] = {}  # with the twin that each is running
_met: dict[int, object] = {}  # by their ids, the code and the classes that need no twin any more


def prepare(fn: Any, /, *args: Any, **keywords: Any) -> Any:
    """Return what makes the call. Unless a file is named, that adds no frame to the stack."""
    kind = type(fn)
    if kind is FunctionType or kind is MethodType or kind is type:
        target = fn.__func__ if kind is MethodType else fn
        if id(target.__code__ if type(target) is FunctionType else target) not in _met:
            _meet(target)
    elif kind is partial:
        return prepare(fn.func, *fn.args, *args, **fn.keywords | keywords)
    elif not callable(fn):
        return fn  # Python raises its own error
    for value in (*args, *keywords.values()) if keywords else args:
        if type(value) is str:
            # This is the quick half of `may_be_path`, and a test for quotes in SQL.
            if "." not in value and "/" not in value and value not in here:
                continue
            if not names.may_be_path(value) and not ("'" in value and _is_query(fn)):
                continue
        elif type(value) in _NEVER_PATHS or not _is_notable(value):
            continue
        return _prepare_with_names(fn, args, keywords)
    return partial(fn, *args, **keywords)


class _Hook(TwinMark):
    prepare = staticmethod(prepare)


def _is_notable(value: Any) -> bool:
    """Whether an argument holds a path, or is a reader that the callee may call."""
    kind = type(value)
    if kind in _CONTAINERS or issubclass(kind, names.PATHS):
        return bool(paths_in(value))
    if callable(value):
        return _is_reader(value)
    _NEVER_PATHS.add(kind)
    return False


def _is_reader(value: Any) -> bool:
    if isinstance(value, type | _Watched) or not callable(value):
        return False
    is_function = callees.is_routine(callees.innermost(value))
    is_named_so = is_function and callees.is_reader(callees.name_of(value))
    return is_named_so and not callees.is_transparent(value)


def _is_query(fn: object) -> bool:
    return callees.name_of(fn).endswith(_QUERIES)


def _prepare_with_names(fn: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not hooks.active or callees.is_transparent(fn):
        return partial(fn, *args, **keywords)
    args = tuple(_Watched(each) if _is_reader(each) else each for each in args)
    keywords = {name: _Watched(v) if _is_reader(v) else v for name, v in keywords.items()}
    values = [*args, *keywords.values()]
    paths = [path for value in values for path in paths_in(value)]
    call, name = partial(fn, *args, **keywords), callees.name_of(fn)
    if _is_query(fn) and values and type(sql := values[0]) is str:
        # A query may refer to its caller's variables, so no frame of ours may come between.
        is_update = _WRITES_SQL.search(sql) is not None
        _call_naming(hooks.Naming(paths + names.paths_in_query(sql), name, (), is_update), tuple)
        return call
    if fn is partial or not paths:
        return call
    is_update = any(type(each) is str and each in ("a", "r+", "w", "c") for each in values)
    naming = hooks.Naming(paths, name, paths_in(values[0]), is_update, callees.is_lenient(name))
    return partial(_call_naming, naming, call)


def _call_naming(naming: hooks.Naming, call: Callable[[], Any]) -> Any:
    endings = [each.named(naming) for each in hooks.observers()]
    has_failed = True
    try:
        result, has_failed = call(), False
        return result
    finally:
        for end in endings:
            end(has_failed)


class _Watched:
    """A library's function that something other than a twin will call."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.__wrapped__, self.__name__ = fn, callees.name_of(fn)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return prepare(self.__wrapped__, *args, **keywords)()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.__wrapped__,)


class Twins:
    """The twins of all the user's functions that some callables can reach."""

    def __init__(self, roots: Iterable[object], sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._twins: dict[FunctionType, CodeType] = {}
        self._lost: set[FunctionType] = set()  # those whose source is not to be had
        self.texts: set[str] = set()  # in those functions
        self.add(roots)

    def add(self, roots: Iterable[object]) -> None:
        new = [fn for fn in reachable_from(roots).functions if fn not in self._twins]
        with _lock, hooks.declared():
            twins = twins_of(new, self._sources, _Hook)
            lost = [fn for fn in new if fn not in twins]
            self._twins |= twins | {fn: twin_without_source(fn, _Watched) for fn in lost}
            self._lost.update(lost)
            self._may_write_sql: bool | None = None
        # Generated methods, such as a dataclass's, have no source and call no reader.
        self.texts = self.texts | texts_in(fn for fn in lost if "__" not in fn.__name__)

    @property
    def may_write_sql(self) -> bool:
        if self._may_write_sql is None:
            functions = list(self._twins)
            used = (name for fn in functions for name in reach(fn.__code__).attributes)
            self._may_write_sql = any(map(_WRITES_SQL.search, [*used, *texts_in(functions)]))
        return self._may_write_sql

    def swap_in(self) -> None:
        with _lock:
            for fn, twin in self._twins.items():
                if fn.__code__ is as_written(twin) is not twin:
                    fn.__code__ = _swapped[fn] = twin
                _met[id(fn.__code__)] = fn.__code__

    def stand_in_for(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Return what to call for a stage's function, so that the names in its items are seen."""
        inner = callees.innermost(fn)
        if isinstance(inner, FunctionType) and inner in self._lost:
            return partial(_call_without_source, fn)
        return fn if callees.is_transparent(inner) else _Watched(fn)


def _call_without_source(fn: Callable[[Any], Any], item: Any) -> Any:
    rows = item if type(item) is list else [item]
    if paths := [path for row in rows for path in paths_in(row)]:
        return _call_naming(hooks.Naming(paths), partial(fn, item))
    return fn(item)


def swap_out() -> None:
    """Give the functions their own code back, unless a build is still running."""
    with _lock:
        if not hooks.active:
            for fn, twin in _swapped.items():
                if fn.__code__ is twin:
                    fn.__code__ = as_written(twin)
            _swapped.clear()
            _met.clear()


def _meet(target: Any) -> None:
    """Give twins to what no walk had found, such as a plugin that was imported by name."""
    if not hooks.active or not isinstance(target, FunctionType | type):
        return
    known = target.__code__ if isinstance(target, FunctionType) else target
    is_twin = isinstance(known, CodeType) and as_written(known) is not known
    if not is_twin and is_users_module(home_of(target)):
        for each in hooks.observers():
            each.met(target)
    _met[id(known)] = known
