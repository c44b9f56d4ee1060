"""Frozen dataclasses that cost little to define, for the modules that every hit imports.

`dataclass` compiles up to six methods for each class, which would be a quarter of our share of the
first row's time. Here it only lists the fields, and the methods are closures over that list.
`dataclasses.replace` and `fields` work as usual.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Do as `dataclass(frozen=True, eq=False, repr=False)`, but keep a class's own `__init__`."""
    made: Any = cls
    made.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works out a signature for it
    dataclass(cls, init=False, eq=False, repr=False)
    made.__setattr__ = made.__delattr__ = _refuse_change
    if "__init__" not in vars(cls):
        made.__init__ = _init_of(cls)
    return cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen_value(cls: type[T]) -> type[T]:
    """Do as `dataclass(frozen=True)`: instances are equal, and are shown, by their fields."""
    made: Any = frozen(cls)
    compared = [each.name for each in fields(made) if each.compare]
    hashed = [each.name for each in fields(made) if each.compare and each.hash is not False]
    shown = [each.name for each in fields(made) if each.repr]

    def equals(self: T, other: object) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return _values(self, compared) == _values(other, compared)

    def show(self: T) -> str:
        named = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__}({named})"

    made.__eq__ = equals
    made.__hash__ = lambda self: hash(_values(self, hashed))
    if "__repr__" not in vars(cls):
        made.__repr__ = show
    return cls


def _values(instance: object, names: list[str]) -> tuple[object, ...]:
    return tuple([getattr(instance, name) for name in names])


def _refuse_change(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")


def _init_of(cls: Any) -> Callable[..., None]:
    positional = [each.name for each in fields(cls) if not each.kw_only]
    defaults = {each.name: each.default for each in fields(cls)}
    # These have a factory, or must be given.
    others = [each for each in fields(cls) if each.default is MISSING]
    post_init = getattr(cls, "__post_init__", None)

    def __init__(self: object, /, *args: object, **named: object) -> None:
        given = dict(zip(positional, args, strict=False), **named)
        values = defaults | given
        if len(given) < len(args) + len(named) or len(values) > len(defaults):
            raise TypeError(f"{cls.__name__} takes each of {', '.join(defaults)} at most once.")
        for each in others:
            if each.name not in given:
                if each.default_factory is MISSING:
                    raise TypeError(f"{cls.__name__} needs the argument {each.name!r}.")
                values[each.name] = each.default_factory()
        vars(self).update(values)
        if post_init:
            post_init(self)

    return __init__
