"""Watching the values that `key=` replaces. They enter no key, but a change deserves a warning."""

import dis
import itertools
import numbers
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.keys import bytecode
from cachepipe.keys.captured_values import attributes_of
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.keys.hasher import TooCostly
from cachepipe.keys.labels import short_digest
from cachepipe.keys.trace import Trace
from cachepipe.keys.values import CODE_TYPES

_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "__setstate__", "__attrs_post_init__")
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_ATTR")
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, str, bytes, bytearray)
_MOST_STEPS = 20_000  # for one value; see stream.py
_SAMPLED_ENTRIES = 8
_SAMPLED_DEPTH = 3


def settings_in(trace: Trace) -> dict[str, str]:
    """Return a short digest of each captured number or boolean that the code does not assign."""
    found = [(name, value) for name, value in _numbers(trace) if _is_number(value)]
    if not found:
        return {}
    uses = _Uses([*(fn for fn, _ in trace.functions), *trace.library_closures])
    values: dict[str, set[str]] = {}
    for name, value in found:
        if uses.is_constant(name):
            plain = value.item() if hasattr(value, "item") else value
            values.setdefault(name, set()).add(repr(plain))
    return {name: short_digest(sorted(values[name]), 4) for name in sorted(values)}


def _numbers(trace: Trace) -> Iterator[tuple[str, Any]]:
    """Yield captured values, and those attributes and entries of theirs that the code names."""
    can_set_any = not trace.names.isdisjoint(("setattr", "__dict__", "vars"))
    for name, value in trace.captured:
        yield name, value
        if type(value) is dict:
            keys = [key for key in trace.names if key.isidentifier() and key in value]
            yield from ((f"{name}[{key!r}]", value[key]) for key in keys)
        elif not can_set_any:
            attributes = attributes_of(value)
            yield from ((f"{name}.{n}", attributes[n]) for n in trace.names & attributes.keys())


def _is_number(value: object) -> bool:
    np = sys.modules.get("numpy")
    return isinstance(value, numbers.Number) or bool(np and isinstance(value, np.bool_))


class _Uses:
    """The names that some functions assign, and the dicts that they may change."""

    def __init__(self, functions: list[FunctionType]) -> None:
        self._variables: set[str] = set()
        self._attributes: set[str] = set()
        self._not_only_read: set[str] = set()
        self._read: set[str] = set()
        for fn in functions:
            self._variables |= bytecode.assigned_variables(fn.__code__)
            for code in bytecode.with_inner(fn.__code__):
                steps = [s for s in dis.get_instructions(code) if s.opname != "EXTENDED_ARG"]
                for at in range(len(steps)):
                    self._note(steps, at, code.co_varnames[:1] * (code.co_name in _CONSTRUCTORS))

    def _note(self, steps: list[dis.Instruction], at: int, new_object: tuple[str, ...]) -> None:
        step, following = steps[at], steps[at + 1 : at + 3]
        if step.opname == "STORE_ATTR":
            holder = steps[at - 1].argval  # a pair, where two loads are one instruction
            if (holder[-1] if isinstance(holder, tuple) else holder) not in new_object:
                self._attributes.add(step.argval)
        elif step.opname.startswith(_LOADS) and isinstance(step.argval, str) and following:
            last = following[-1]
            is_subscript = last.opname == "BINARY_SUBSCR" or last.argrepr == "[]"
            is_read = following[0].opname == "LOAD_CONST" and is_subscript
            is_read = is_read or following[0].argval == "get"
            (self._read if is_read else self._not_only_read).add(step.argval)

    def is_constant(self, name: str) -> bool:
        path, is_entry, _ = name.partition("['")
        first, last = path.partition(".")[0], path.rpartition(".")[2]
        if first in self._variables or last in self._variables:
            return False
        if is_entry and (last in self._not_only_read or last not in self._read):
            return False
        return path == last or last not in self._attributes


def state_of(fn: object) -> dict[str, str]:
    """Return a digest of each value that `fn` captures, in bounded time."""
    walk = Fingerprint(values=False)
    walk.add_function(fn)
    walk.hexdigest()
    digests: dict[str, set[str]] = {}
    for name, value in _by_attribute(walk.trace):
        if not isinstance(value, CODE_TYPES) and (digest := _bounded(value, _SAMPLED_DEPTH)):
            digests.setdefault(name, set()).add(digest)
    return {name: short_digest(sorted(digests[name]), 16) for name in sorted(digests)}


def _by_attribute(trace: Trace) -> Iterator[tuple[str, object]]:
    seen = set()
    for name, value in trace.captured:
        if (name, id(value)) in seen:
            continue
        seen.add((name, id(value)))
        attributes = attributes_of(value) if name == "self" else {}
        yield from ((f"self.{each}", part) for each, part in attributes.items())
        if not attributes or isinstance(value, dict | list | set):
            yield name, value


class _Bounded(Fingerprint):
    """Raises `TooCostly` for a large value, and never works out a pipe's key."""

    def __init__(self, **options: bool) -> None:
        super().__init__(**{**options, "code": False})
        self._is_guessing = True
        self._stream.limit = _MOST_STEPS

    def _alone(self, value: object) -> str:
        self._put("member")  # members are hashed apart, and must count towards the limit
        return super()._alone(value)


def _bounded(value: Any, depth: int) -> str | None:
    """Return a digest of all of `value`, or else of its size and some parts, or else None."""
    try:
        fingerprint = _Bounded()
        fingerprint.add(value)
        return fingerprint.hexdigest()
    except (CachepipeError, RecursionError) as error:
        is_large = isinstance(error, TooCostly)
    parts = [_bounded(part, depth - 1) for part in _sample(value)] if depth else []
    size = len(value) if isinstance(value, _CONTAINERS) else None
    return short_digest([size, parts], 16) if is_large or size or any(parts) else None


def _sample(value: Any) -> list[object]:
    """Return a large value's ends, since most such values change by growing."""
    if isinstance(value, dict):
        value = value.items()
    elif hasattr(value, "__array__") and hasattr(value, "reshape") and len(value.shape):
        return (
            [value[:: max(1, len(value) // 1000)]] if len(value) > 2000 else [value[0], value[-1]]
        )
    elif not isinstance(value, list | tuple | deque):
        return list(attributes_of(value).values())
    ends = [itertools.islice(each, _SAMPLED_ENTRIES // 2) for each in (value, reversed(value))]
    return list(value) if len(value) <= _SAMPLED_ENTRIES else [*ends[0], *ends[1]]
