"""The parts of a class's definition that are kept outside its ordinary attributes."""

import enum
import functools
import sys
from collections.abc import Iterator
from typing import Any

from cachepipe.keys.class_fields import annotations_of
from cachepipe.keys.labels import short_name
from cachepipe.keys.rules.annotations import Types, constraint
from cachepipe.keys.trace import Extra, Trace
from cachepipe.keys.values import CODE_TYPES

_PYDANTIC_OPTIONS = (
    *("alias", "validation_alias", "serialization_alias", "discriminator", "exclude", "exclude_if"),
    *("frozen", "validate_default", "init", "init_var", "kw_only", "deprecated"),
    *("title", "description", "examples", "json_schema_extra"),
)
_PYDANTIC_DECORATORS = (
    *("validators", "field_validators", "root_validators", "model_validators"),
    *("field_serializers", "model_serializers", "computed_fields"),
)
_SCHEMA_READERS = frozenset({"model_json_schema", "json_schema", "schema_json"})
_PYTHONS_OWN = frozenset(
    {"__module__", "__qualname__", "__doc__", "__firstlineno__", "__static_attributes__"}
    | {"__slots__", "__slotnames__", "__match_args__", "__attrs_attrs__"}
)


def class_extras(cls: type, trace: Trace, types: Types) -> Iterator[Extra]:
    if cls.__module__ == "csv":
        from cachepipe.keys.rules.dialects import changed_dialect

        yield from changed_dialect(cls)
        return
    own = vars(cls)
    if "__pydantic_decorators__" in own:
        found = _pydantic(cls, types)
    elif "__fields__" in own and "__post_root_validators__" in own:
        found = _pydantic_1(cls, types)
    elif type(cls).__name__ == "StructMeta" or "__struct_fields__" in own:
        found = _msgspec(cls, types)
    elif issubclass(cls, enum.Enum):
        found = _enum(cls)
    else:
        found = _fields(cls, types)
    for extra in (*found, *_named_dunders(cls, trace)):
        extra.label = f"the class {short_name(cls)}"
        yield extra


def _named_dunders(cls: type, trace: Trace) -> Iterator[Extra]:
    """Yield data such as `__tablename__` or the docstring, if the code reads it."""
    own = vars(cls)
    for name in sorted(trace.read_attributes.intersection(own) - _PYTHONS_OWN):
        if name.startswith("__") and type(own[name]) in (str, int, float, bool, tuple, frozenset):
            yield Extra(f"{cls.__name__}.{name}", own[name])
    if "__subclasses__" in trace.read_attributes:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            yield Extra(f"the subclass {subclass.__name__}", subclass, "code")
    doc = own.get("__doc__")
    is_generated = isinstance(doc, str) and doc.startswith(f"{cls.__name__}(")
    if doc and not is_generated and (trace.reads_docstrings or trace.names & _SCHEMA_READERS):
        yield Extra("__doc__", doc, "definition")


def _types(cls: type, types: Types, kinds: dict[str, object]) -> Iterator[Extra]:
    scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    for name, kind in kinds.items():
        yield types.extra(name, kind, scope)


def _fields(cls: type, types: Types) -> Iterator[Extra]:
    """Dataclasses and attrs write most of a field into `__init__`, where the walk has seen it."""
    own = vars(cls)
    kinds = dict(annotations_of(cls))
    for field in (*own.get("__dataclass_fields__", {}).values(), *own.get("__attrs_attrs__", ())):
        name = f"{cls.__name__}.{field.name}"
        if field.metadata:
            yield Extra(f"{name}'s metadata", dict(field.metadata))
        factory = getattr(field, "default_factory", getattr(field.default, "factory", None))
        if callable(factory):
            yield Extra(f"{name}'s factory", factory)
        if cls.__module__ == "types":  # from `make_dataclass`: its methods pass for a library's
            flags = [field.init, field.repr, field.compare, field.hash, field.kw_only]
            yield Extra(f"{name}'s flags", flags, "code")
        if field.type is not None:
            kinds.setdefault(field.name, field.type)
    if types.act_in(cls):
        yield from _types(cls, types, kinds)
        if optional := own.get("__optional_keys__"):
            yield Extra("optional keys", optional, "code")
        if config := own.get("__pydantic_config__"):
            yield Extra("config", config, "definition")


def _enum(cls: type[enum.Enum]) -> Iterator[Extra]:
    listed = {member.name for member in cls}
    if aliases := [(name, m.value) for name, m in cls.__members__.items() if name not in listed]:
        yield Extra("aliases", aliases, "definition")
    if boundary := vars(cls).get("_boundary_"):
        yield Extra("boundary", str(boundary), "code")
    for name, member in cls.__members__.items():
        if held := _held_by(member):
            yield Extra(f"{cls.__name__}.{name}", held)
    for name, value in sorted(vars(cls).items()):
        if not (_is_enums_own(name) or name in cls.__members__ or isinstance(value, CODE_TYPES)):
            yield Extra(f"{cls.__name__}.{name}", value)


def _held_by(member: enum.Enum) -> dict[str, object]:
    held = {
        name: part
        for name, part in vars(member).items()
        if not _is_enums_own(name) or name == "__doc__"
        if not isinstance(getattr(type(member), name, None), functools.cached_property)
    }
    # `__new__` may give a member a text or a number that is not its value.
    if isinstance(member, str) and str.__str__(member) != member.value:
        held["as text"] = str.__str__(member)
    if isinstance(member, int) and int.__int__(member) != member.value:
        held["as a number"] = int.__int__(member)
    return held


def _is_enums_own(name: str) -> bool:
    return name.startswith("_") and name.endswith("_")


def _pydantic(cls: Any, types: Types) -> Iterator[Extra]:
    if not cls.__pydantic_complete__ and hasattr(cls, "model_rebuild"):
        # The model's first use would resolve its forward references, and so change the key.
        cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
    own = vars(cls)
    fields = own.get("__pydantic_fields__") or own.get("model_fields") or {}
    for name, field in fields.items():
        options = [(each, getattr(field, each, None)) for each in _PYDANTIC_OPTIONS]
        options = [option for option in options if option[1] is not None]
        if rules := [*options, *map(constraint, field.metadata)]:
            yield Extra(f"the field {name}", rules, "definition")
        if not field.is_required():
            yield _default(cls, name, field)
    yield from _types(cls, types, {name: field.annotation for name, field in fields.items()})
    for name, private in own.get("__private_attributes__", {}).items():
        yield _default(cls, name, private)
    for kind in _PYDANTIC_DECORATORS:
        for name, decorator in getattr(cls.__pydantic_decorators__, kind).items():
            yield Extra(f"the decorator of {name}", [kind, decorator.info], "code")
    if config := own.get("__pydantic_config__") or own.get("model_config"):
        yield Extra("config", config, "definition")


def _pydantic_1(cls: Any, types: Types) -> Iterator[Extra]:
    for name, field in cls.__fields__.items():
        info = field.field_info
        if rules := [
            pair for pair in info.__repr_args__() if pair[0] != "default" and pair[1] != {}
        ]:
            yield Extra(f"the field {name}", rules, "definition")
        if not field.required:
            yield _default(cls, name, field)
        if checks := [(n, v.pre, v.each_item, v.always) for n, v in field.class_validators.items()]:
            yield Extra(f"the validators of {name}", checks, "code")
    if before := [check.__name__ for check in cls.__pre_root_validators__]:
        yield Extra("root validators", before, "code")
    yield from _types(cls, types, {name: f.annotation for name, f in cls.__fields__.items()})


def _msgspec(cls: Any, types: Types) -> Iterator[Extra]:
    """A struct's definition is kept in its compiled type."""
    names, defaults = cls.__struct_fields__, cls.__struct_defaults__
    for name, default in zip(reversed(names), reversed(defaults), strict=False):
        is_factory = type(default).__name__ == "Factory"
        yield Extra(f"{cls.__name__}.{name}", default.factory if is_factory else default)
    config = cls.__struct_config__
    options = {name: getattr(config, name) for name in dir(config) if not name.startswith("_")}
    yield Extra("config", [cls.__struct_encode_fields__, cls.__match_args__, options], "definition")
    yield from _types(cls, types, dict(annotations_of(cls)))


def _default(cls: type, name: str, field: Any) -> Extra:
    return Extra(f"{cls.__name__}.{name}", field.default_factory or field.default)
