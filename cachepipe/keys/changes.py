"""What a build changed in the program, as JSON, so that a hit can change it in the same way.

Nothing is unpickled. A value is plain data, an object that was there before the build, or an
instance of one of the user's classes that the functions reach.
"""

import datetime
import decimal
import fractions
import hashlib
import itertools
import operator
import pathlib
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

from cachepipe.keys import generators
from cachepipe.keys.captured_values import SCALARS
from cachepipe.keys.holders import Elements, Entries, GlobalGenerator, Variable, holder_of
from cachepipe.keys.libraries import home_of, is_users_module
from cachepipe.keys.snapshot import Change, Saved, Snapshot

_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, set, dict, Counter, OrderedDict, defaultdict, deque)
}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, bool, list, set, dict, Counter)}
# Each is written as `str` gives it, and read by this function.
_FROM_TEXT: dict[type, Callable[[str], object]] = {
    complex: complex,
    decimal.Decimal: decimal.Decimal,
    fractions.Fraction: fractions.Fraction,
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    type(pathlib.Path()): pathlib.Path,
}
_BY_NAME = {kind.__name__: read for kind, read in _FROM_TEXT.items()}
_UNSEEDED = "unseeded"
_LARGEST_ARRAY = 2**16  # bytes. A memo of larger ones would be a second copy of the dataset


class _NotPlain(Exception):
    """A value, such as a model, that cannot be written."""


def recorded(snapshot: Snapshot, changes: list[Change]) -> tuple[list[Any], list[str]]:
    """Return the changes as JSON, and the names of the collections that it had to leave out.

    A variable or an entry that got an object is left out quietly. It is a memo or a lazy load,
    which the function fills again when it is next called.
    """
    has_loaded = not all(_is_plain(snapshot, change.after) for change in changes)
    writer, written, lost = _Writer(snapshot), [], []
    for path, saved, after in changes:
        if isinstance(saved.holder, GlobalGenerator):
            if not (saved.is_seeded or generators.is_seeded(saved.holder.owner)):
                continue  # restoring it would make every run draw the same numbers
            generators.note_seeded(saved.holder.owner)
        elif has_loaded and isinstance(saved.holder, Elements) and not _is_plain(snapshot, after):
            lost.append(saved.name)
            continue
        elif has_loaded:
            after = _without_loads(snapshot, path, saved, after)
        kept = sum(itertools.takewhile(bool, map(operator.is_, saved.content, after)))
        if isinstance(saved.holder.owner, set):
            kept = 0  # another process has another order
        if not kept == len(after) == len(saved.content):
            written.append([path, _digest(saved), kept, writer.all(after[kept:])])
    return written, lost


def replay(snapshot: Snapshot, written: list[Any]) -> None:
    """Make each change, unless its holder is not as the build found it, as after a first replay."""
    reader = _Reader(snapshot)
    for path, start, kept, tail in written:
        try:
            values = reader.all(tail)
        except _NotPlain:  # under `key=`, the program may have other objects than it had
            continue
        if (saved := snapshot.saved.get(path)) and _digest(saved) == start:
            saved.holder.write(saved.content[:kept] + values)
            if isinstance(saved.holder, GlobalGenerator):
                generators.note_seeded(saved.holder.owner)


def _digest(saved: Saved) -> str:
    """Identify a holder's content. What is nested in it has holders of its own."""
    holder, content = saved.holder, saved.content
    if isinstance(holder, GlobalGenerator) and not saved.is_seeded:
        return _UNSEEDED
    texts = list(map(_text_of, content)) if holder.has_values else [repr(content)]
    text = "\n".join(sorted(texts) if isinstance(holder.owner, set) else texts)
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:16]


def _text_of(value: Any) -> str:
    if type(value) is tuple:
        return f"({','.join(map(_text_of, value))})"
    if type(value) is int:
        return hex(value)
    return repr(value) if type(value) in SCALARS else type(value).__name__


def _is_plain(snapshot: Snapshot, values: list[Any]) -> bool:
    try:
        _Writer(snapshot).all(values)
    except (_NotPlain, RecursionError):
        return False
    return True


def _without_loads(snapshot: Snapshot, path: str, saved: Saved, after: list[Any]) -> list[Any]:
    """Leave out what was loaded, and what says so: a flag alone would stop it from being loaded."""

    def kept(old: list[Any], new: list[Any]) -> list[Any]:
        was_unset = not old or old[0] is None or old[0] is False
        return old if was_unset or not _is_plain(snapshot, new) else new

    if isinstance(saved.holder, Variable):
        return kept(saved.content, after)
    if not isinstance(saved.holder, Entries):
        return after
    if not path.endswith(".attributes") and _is_plain(snapshot, after):
        return after
    old = {k: [v] for k, v in zip(saved.content[::2], saved.content[1::2], strict=True)}
    pairs = [(k, kept(old.get(k, []), [v])) for k, v in zip(after[::2], after[1::2], strict=True)]
    return [
        part
        for key, value in pairs
        if value and _is_plain(snapshot, [key])
        for part in (key, *value)
    ]


class _Writer:
    """JSON's own scalars stand for themselves. Any other value is a list that starts with a tag."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._paths = snapshot.paths
        self._numbers: dict[int, int] = {}  # of the new containers, which may be met again

    def all(self, values: Any) -> list[Any]:
        return [each if type(each) is str else self._one(each) for each in values]

    def _one(self, value: Any) -> Any:
        kind, np = type(value), sys.modules.get("numpy")
        if kind is int and value.bit_length() > 64:
            return ["int", hex(value)]
        if kind is bytes:
            return ["bytes", value.hex()]
        if kind in SCALARS:
            return value
        if kind is tuple or kind is frozenset:
            return [kind.__name__, self.all(value)]
        if kind in _FROM_TEXT:
            return ["text", kind.__name__, str(value)]
        if np and isinstance(value, np.generic) and value.dtype.kind in "biufc":
            return ["array", value.dtype.str, None, value.tobytes().hex()]
        if id(value) in self._paths:
            return ["old", self._paths[id(value)]]
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        if kind is type and value in _FACTORIES.values():
            return ["type", value.__name__]
        if np and kind is np.ndarray and value.dtype.kind in "biufc":
            if value.nbytes > _LARGEST_ARRAY:
                raise _NotPlain
            return ["array", value.dtype.str, value.shape, value.tobytes().hex()]
        if id(kind) in self._paths and issubclass(kind, tuple) and not kind.__dictoffset__:
            return ["record", self._paths[id(kind)], self.all(value)]
        number = self._numbers[id(value)] = len(self._numbers)
        if _CONTAINERS.get(kind.__name__) is kind and (holder := holder_of(value)):
            option = getattr(value, "default_factory", getattr(value, "maxlen", None))
            return ["new", number, kind.__name__, self._one(option), self.all(holder.read())]
        if id(kind) in self._paths and _has_only_attributes(kind, self._paths):
            attributes = self.all(Entries(vars(value)).read())
            return ["instance", number, self._paths[id(kind)], attributes]
        raise _NotPlain


def _has_only_attributes(kind: type, known: dict[int, str]) -> bool:
    """Whether an instance of the user's class is nothing but its `__dict__`."""
    bases = [base for base in kind.__mro__ if base.__module__ not in ("abc", "typing")][:-1]
    return all(
        id(base) in known and is_users_module(home_of(base)) and "__slots__" not in vars(base)
        for base in bases
    ) and bool(bases)


class _Reader:
    def __init__(self, snapshot: Snapshot) -> None:
        self._old = snapshot.objects
        self._new: dict[int, object] = {}

    def all(self, values: list[Any]) -> list[Any]:
        return [self._one(each) if type(each) is list else each for each in values]

    def _one(self, value: list[Any]) -> object:
        made: Any
        match value:
            case "int", text:
                return int(text, 16)
            case "bytes", text:
                return bytes.fromhex(text)
            case "tuple", items:
                return tuple(self.all(items))
            case "frozenset", items:
                return frozenset(self.all(items))
            case "text", name, text:
                return _BY_NAME[name](text)
            case "type", name:
                return _FACTORIES[name]
            case "array", dtype, shape, text:
                import numpy as np

                array = np.frombuffer(bytearray.fromhex(text), dtype)
                return array[0] if shape is None else array.reshape(shape)
            case "old", path if path in self._old:
                return self._old[path]
            case "again", number if number in self._new:
                return self._new[number]
            case "record", path, items:
                return tuple.__new__(self._class_at(path), self.all(items))
            case "new", number, name, option, content:
                kind, (option,) = _CONTAINERS[name], self.all([option])
                arguments = {defaultdict: [option], deque: [(), option]}.get(kind, [])
                made = self._new[number] = kind(*arguments)
                (Entries if isinstance(made, dict) else Elements)(made).write(self.all(content))
                return made
            case "instance", number, path, attributes:
                made = self._new[number] = object.__new__(self._class_at(path))
                Entries(vars(made)).write(self.all(attributes))
                return made
        raise _NotPlain

    def _class_at(self, path: str) -> Any:
        kind = self._old.get(path)
        if not (isinstance(kind, type) and is_users_module(home_of(kind))):
            raise _NotPlain
        return kind
