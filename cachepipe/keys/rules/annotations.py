"""Type annotations, which are hashed only where something acts on them."""

import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from cachepipe.keys.libraries import home_of, is_library
from cachepipe.keys.trace import Extra, Trace

# These convert or check values by the annotations of any class or function that they are given.
TYPE_LIBRARIES = frozenset(
    {"beartype", "cattr", "cattrs", "dacite", "dataclasses_json", "marshmallow_dataclass"}
    | {"mashumaro", "msgspec", "simple_parsing", "typeguard", "tyro"}
)
_CLASS_READERS = frozenset({"TypeAdapter", "HfArgumentParser"})
_FIELD_LISTS = frozenset({"fields", "fields_dict", "__dataclass_fields__"})


class Types:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.acting: dict[int, object] = {}  # classes that are named in a type that acts

    def act_in(self, cls: type) -> bool:
        names = self._trace.names
        return bool(
            id(cls) in self.acting
            or self._trace.reads_annotations
            or names & _CLASS_READERS
            or self._trace.libraries & TYPE_LIBRARIES
            or ("type" in self._trace.read_attributes and names & _FIELD_LISTS)
        )

    def extra(self, name: str, kind: object, scope: Mapping[str, Any], label: str = "") -> Extra:
        """Return a type for the key. The annotations of the user's classes in it then act too."""
        classes: list[type] = []
        spelled = self._spelled(kind, scope, classes, ())
        self.acting.update((id(cls), cls) for cls in classes if not is_library(home_of(cls)))
        return Extra(f"the type of {name}", spelled, "code", label=label)

    def _spelled(
        self, kind: Any, scope: Mapping[str, Any], classes: list[type], within: tuple[int, ...]
    ) -> object:
        """Take a type apart, since forward references and aliases cannot be pickled."""
        if id(kind) in within:
            return "recursive"

        def each(parts: Any) -> list[object]:
            return [self._spelled(part, scope, classes, (*within, id(kind))) for part in parts]

        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if isinstance(kind, str | typing.ForwardRef):
            text = kind if isinstance(kind, str) else kind.__forward_arg__
            return [text, each(value for _, value in _named_in(text, scope))]
        if origin is typing.Literal:
            return ["Literal", arguments]
        if origin is typing.Annotated:
            return ["Annotated", each(arguments[:1]), list(map(constraint, arguments[1:]))]
        if origin is not None:
            return each([origin, *arguments])
        if isinstance(kind, list):  # the parameters of a Callable
            return each(kind)
        if isinstance(kind, typing.TypeVar):
            return ["TypeVar", each([kind.__bound__, *kind.__constraints__])]
        if isinstance(kind, typing.NewType):
            return each([kind.__supertype__])
        if type(kind).__name__ == "TypeAliasType":
            return each([kind.__value__])
        if isinstance(kind, type):
            classes.append(kind)
        return kind


def constraint(value: Any) -> object:
    """Spell a part of `Annotated`. A pydantic `Field` is spelled by the arguments that it sets."""
    if type(value).__name__ == "FieldInfo" and home_of(type(value)).startswith("pydantic"):
        return [pair for pair in value.__repr_args__() if pair[0] != "annotation"]
    if type(value).__name__ == "Meta" and home_of(type(value)) == "msgspec":  # it has no pickle
        return list(value.__rich_repr__())
    return value


def _named_in(text: str, scope: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield what the dotted names in an annotation's text are bound to, without evaluating it."""
    for path in re.findall(r"[^\W\d][\w.]*", re.sub(r"Literal\[[^]]*\]", "", text)):
        first, *rest = path.split(".")
        if first in scope:
            value = scope[first]
            for name in rest:
                value = getattr(value, name, None)
            yield path.rpartition(".")[2], value
