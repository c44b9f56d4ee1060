"""Watching the values that `key=` replaces. They enter no key, but a changed setting is refused."""

import itertools
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from types import FunctionType, SimpleNamespace
from typing import Any

from cachepipe.errors import CachepipeError
from cachepipe.keys import bytecode
from cachepipe.keys.captured_values import attributes_of, is_plain
from cachepipe.keys.fields import is_among
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.keys.hasher import TooCostly
from cachepipe.keys.labels import short_digest
from cachepipe.keys.libraries import home_of, is_users_module
from cachepipe.keys.rules.operands import Block
from cachepipe.keys.trace import Trace
from cachepipe.keys.values import CODE_TYPES

_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "__setstate__", "__attrs_post_init__")
_WRITES = ("STORE_SUBSCR", "DELETE_SUBSCR")
_MUTATORS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end", "pop"}
    | {"popitem", "popleft", "remove", "reverse", "setdefault", "sort", "subtract", "update"}
)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, str, bytes, bytearray)
_MOST_STEPS = 20_000  # for one value; see stream.py
_SAMPLED_ENTRIES = 8
_SAMPLED_DEPTH = 3


def settings_in(trace: Trace, ignored: Collection[str], salt: str) -> dict[str, str]:
    """Return a digest of each plain value that the code captures, and shows no sign of changing.

    Records are shared. `salt` is in none of them, so a value cannot be guessed from its digest.
    """
    uses = Uses([*(fn for fn, _ in trace.functions), *trace.library_closures])
    values: dict[str, set[str]] = {}
    for name, value in _candidates(trace):
        if not (is_among(name, ignored) or uses.may_change(name, value)) and is_plain(value):
            fingerprint = Fingerprint(code=False)
            fingerprint.add_leniently(value)
            values.setdefault(name, set()).add(fingerprint.hexdigest())
    return {name: short_digest([salt, sorted(values[name])], 12) for name in sorted(values)}


def _candidates(trace: Trace) -> Iterator[tuple[str, Any]]:
    """Yield captured values, and those attributes of theirs that the code names."""
    can_set_any = not trace.names.isdisjoint(("setattr", "__dict__", "vars"))
    pending = [(name, value, _SAMPLED_DEPTH) for name, value in trace.captured]
    for name, value, depth in pending:
        yield name, value
        if depth and type(value) is dict and not is_plain(value):
            keys = trace.names.intersection(value)
            pending += [(f"{name}[{key!r}]", value[key], depth - 1) for key in keys]
        elif depth and not can_set_any:
            attributes = attributes_of(value)
            named = trace.names & attributes.keys()
            pending += [(f"{name}.{each}", attributes[each], depth - 1) for each in named]


class Uses:
    """The variables and attributes that some functions assign, or change in place."""

    def __init__(self, functions: list[FunctionType]) -> None:
        self._variables: set[str] = set()
        self._attributes: set[str] = set()
        self._containers: set[str] = set()
        for fn in functions:
            self._variables |= bytecode.assigned_variables(fn.__code__)
            for code in bytecode.with_inner(fn.__code__):
                new_object = code.co_varnames[:1] if code.co_name in _CONSTRUCTORS else ()
                self._note(Block(fn, code), new_object)

    def _note(self, block: Block, new_object: tuple[str, ...]) -> None:
        listing = block.listing
        for at, instr in enumerate(listing):
            if instr.op == "STORE_ATTR" and listing[at - 1].value not in new_object:
                self._attributes.add(instr.value)
            elif instr.op == "LOAD_ATTR" and instr.value in _MUTATORS:
                self._containers.update(block.names_in(at - 1))
            elif instr.op in _WRITES:
                # `table[key] += 1` loads the table before it copies the operands.
                end = at
                if listing[at - 1].op == "SWAP":
                    end = (
                        max(n for n in range(1, at) if listing[n].op == listing[n - 1].op == "COPY")
                        - 1
                    )
                self._containers.update(block.names_in(block.start_of(end - 1) - 1))

    def may_change(self, name: str, value: object = None) -> bool:
        """`name` is a variable, or a path such as `self.counts['rows']`."""
        *holders, last = re.findall(r"\w+", name) or [name]
        first = holders[0] if holders else last
        if first in self._variables or last in self._variables:
            return True
        if not self._attributes.isdisjoint(re.findall(r"\.(\w+)", name)):
            return True
        is_mutable = isinstance(value, dict | list | set | tuple)
        containers = [*re.findall(r"(\w+)\[", name), *([last] if is_mutable else [])]
        return not self._containers.isdisjoint(containers)


def trace_of(fn: object, ignored: Collection[str]) -> Trace:
    walk = Fingerprint(values=False)
    walk.ignored = ignored
    walk.add_function(fn)
    walk.hexdigest()
    return walk.trace


def state_of(fn: object, ignored: Collection[str]) -> dict[str, str]:
    """Return a digest of each value that `fn` captures, in bounded time."""
    return _digests_of(captured_by(fn, ignored))


def memos_of(fn: object, ignored: Collection[str]) -> dict[str, str]:
    """Like `state_of`, for the ignored values in which `fn` could keep a file's content."""
    owners = {name.partition(".")[0] for name in ignored}  # as `args` is of "args.memo"
    return _digests_of(
        (name, value)
        for name, value in captured_by(fn, ())
        if (is_among(name, ignored) or name in owners) and _may_be_memo(value)
    )


def _may_be_memo(value: object) -> bool:
    """Counters, clocks, locks, clients and progress bars change, but hold no file."""
    if isinstance(value, Mapping | Sequence | Set | SimpleNamespace) or value is None:
        return True
    return is_users_module(home_of(type(value)))


def _digests_of(variables: Iterable[tuple[str, object]]) -> dict[str, str]:
    digests: dict[str, set[str]] = {}
    for name, value in variables:
        if not isinstance(value, CODE_TYPES) and (digest := _bounded(value, _SAMPLED_DEPTH)):
            digests.setdefault(name, set()).add(digest)
    return {name: short_digest(sorted(digests[name]), 16) for name in sorted(digests)}


def captured_by(fn: object, ignored: Collection[str]) -> list[tuple[str, object]]:
    pairs = _by_attribute(trace_of(fn, ignored))
    return [(name, value) for name, value in pairs if not is_among(name, ignored)]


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
