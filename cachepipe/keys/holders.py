"""The places in which a function can keep state: variables, attributes and containers.

Each kind is read as a flat list and written from one, so that all are compared, put back and
replayed in one way.
"""

import itertools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from types import CellType
from typing import Any

from cachepipe.keys import generators
from cachepipe.keys.libraries import home_of, is_users_module
from cachepipe.keys.rule_triggers import family_of

_LARGEST_ARRAY = 2**24  # bytes. Copying a larger one before every build would cost too much


class Holder:
    has_values = True  # otherwise its list is a copy of its state, to be compared by equality
    can_go_back = True

    def __init__(self, owner: Any, name: str = "") -> None:
        self.owner, self.name = owner, name

    def read(self) -> list[Any]:
        raise NotImplementedError

    def write(self, content: list[Any]) -> None:
        raise NotImplementedError


class Variable(Holder):
    """A global, a cell, or an attribute of a class or in a slot. Its list is empty while unset."""

    def read(self) -> list[Any]:
        owner, name = self.owner, self.name
        try:
            if isinstance(owner, CellType):
                return [owner.cell_contents]
            if type(owner) is dict:
                return [owner[name]]
            return [vars(owner)[name] if isinstance(owner, type) else getattr(owner, name)]
        except (AttributeError, KeyError, ValueError):
            return []

    def write(self, content: list[Any]) -> None:
        owner = self.owner
        name = "cell_contents" if isinstance(owner, CellType) else self.name
        base: Any = type if isinstance(owner, type) else object  # past a frozen class's own rules
        if type(owner) is dict:
            owner.__setitem__(name, *content) if content else owner.pop(name)
        elif content:
            base.__setattr__(owner, name, *content)
        else:
            base.__delattr__(owner, name)


class Entries(Holder):
    """A dict, which may be an object's attributes. Keys and values take turns in its list."""

    def read(self) -> list[Any]:
        return list(itertools.chain.from_iterable(list(self._base.items(self.owner))))

    def write(self, content: list[Any]) -> None:
        base = self._base
        base.clear(self.owner)
        for key, value in zip(content[::2], content[1::2], strict=True):
            base.__setitem__(self.owner, key, value)

    @property
    def _base(self) -> Any:
        return OrderedDict if isinstance(self.owner, OrderedDict) else dict


class Elements(Holder):
    """A list, a deque or a set."""

    def read(self) -> list[Any]:
        return self.owner.copy() if type(self.owner) is list else [*self._base.__iter__(self.owner)]

    def write(self, content: list[Any]) -> None:
        base = self._base
        base.clear(self.owner)
        (base.update if base is set else base.extend)(self.owner, content)

    @property
    def _base(self) -> Any:
        return next(base for base in (list, set, deque) if isinstance(self.owner, base))


class Buffer(Holder):
    """A NumPy array or a bytearray, such as a histogram."""

    has_values = False

    def read(self) -> list[Any]:
        return [bytes(self.owner) if type(self.owner) is bytearray else self.owner.tobytes()]

    def write(self, content: list[Any]) -> None:
        if type(array := self.owner) is bytearray:
            array[:] = content[0]
        else:
            array[...] = (
                sys.modules["numpy"].frombuffer(content[0], array.dtype).reshape(array.shape)
            )


class Count(Holder):
    """An `itertools.count` of whole numbers, which shows its state only in its `repr`."""

    has_values = can_go_back = False

    def read(self) -> list[Any]:
        return [int(repr(self.owner).removeprefix("count(").removesuffix(")"))]

    def write(self, content: list[Any]) -> None:
        deque(itertools.islice(self.owner, max(0, content[0] - self.read()[0])), maxlen=0)


class Generator(Holder):
    has_values = False

    def read(self) -> list[Any]:
        return generators.state_in(self.owner)

    def write(self, content: list[Any]) -> None:
        generators.set_state_in(self.owner, content)


class GlobalGenerator(Holder):
    """Its owner is the name of its library."""

    has_values = False

    def read(self) -> list[Any]:
        return generators.state_of(self.owner)

    def write(self, content: list[Any]) -> None:
        generators.set_state_of(self.owner, content)


def holder_of(value: Any) -> Holder | None:
    """Return the holder of a value's own content. A library's containers keep their own books."""
    kind = type(value)
    is_known = kind in (dict, list, set, deque, defaultdict, Counter, OrderedDict)
    if is_known or is_users_module(home_of(kind)):
        if issubclass(kind, dict):
            return Entries(value)
        if issubclass(kind, list | set | deque):
            return Elements(value)
    if kind is itertools.count and repr(value)[6:-1].lstrip("-").isdigit():
        return Count(value)
    if kind is bytearray:
        return Buffer(value)
    if (np := sys.modules.get("numpy")) and kind is np.ndarray:
        is_small = 0 < value.nbytes <= _LARGEST_ARRAY
        return (
            Buffer(value)
            if is_small and value.flags.writeable and not value.dtype.hasobject
            else None
        )
    if family_of(value) == "random" and kind.__name__ != "SystemRandom":
        library = generators.library_of(value)
        return GlobalGenerator(library) if library else Generator(value)
    return None
