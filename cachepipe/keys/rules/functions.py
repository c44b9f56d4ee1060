"""What functions and their decorators hold outside the function's code and closure."""

import dis
import enum
import inspect
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

from cachepipe.keys import bytecode
from cachepipe.keys.labels import short_name
from cachepipe.keys.libraries import home_of, is_library, is_own_function
from cachepipe.keys.rules.annotations import TYPE_LIBRARIES, Types
from cachepipe.keys.trace import Extra, Trace


def function_extras(fn: FunctionType, trace: Trace, types: Types) -> Iterator[Extra]:
    if trace.reads_annotations and not fn.__code__.co_qualname.startswith("__create"):
        yield from _annotations(fn, types)
    if fn.__doc__ and trace.reads_docstrings:
        yield Extra(f"{short_name(fn)}.__doc__", fn.__doc__)
    for name in sorted(trace.read_attributes.intersection(vars(fn))):
        if name.startswith("__") and name != "__wrapped__" and _is_constant(vars(fn)[name]):
            yield Extra(f"{short_name(fn)}.{name}", vars(fn)[name])


def _annotations(fn: FunctionType, types: Types) -> Iterator[Extra]:
    try:
        annotations = fn.__annotations__
    except NameError:  # from Python 3.14 they are evaluated here, and the function would fail too
        return
    for name, kind in annotations.items():
        yield types.extra(name, kind, fn.__globals__, f"the code of {short_name(fn)}")


def wrapper_extras(wrapper: Any, trace: Trace, types: Types) -> Iterator[Extra]:
    wrapped = inspect.unwrap(getattr(wrapper, "func", wrapper))
    is_decorator = isinstance(wrapper, FunctionType)
    if not is_own_function(wrapped) and hasattr(wrapper, "__wrapped__"):
        return  # a library's own use of a decorator is covered by its version
    label = f"the code of {short_name(wrapped)}"
    for name in sorted(trace.names.intersection(vars(wrapper))):
        value = vars(wrapper)[name]
        is_machinery = name.startswith("__") or name == "registry"
        is_machinery = is_machinery or (callable(value) and not is_own_function(value))
        if not is_machinery:
            yield Extra(f"{short_name(wrapped)}.{name}", value)
    if not is_decorator:
        return
    library = home_of(wrapper).partition(".")[0]
    if library == "functools" and len(kinds := list(getattr(wrapper, "registry", ()))) > 1:
        yield Extra("dispatched types", kinds, "code", label=label)
    if arguments := list(_decorator_arguments(wrapper, wrapped, library)):
        yield Extra("decorator arguments", arguments, "code", label=label)
    if library == "pydantic" or library in TYPE_LIBRARIES:
        yield from _annotations(wrapped, types)


def _decorator_arguments(
    wrapper: FunctionType, wrapped: FunctionType, library: str
) -> Iterator[object]:
    """Yield the constants in a decorator's closure. Its mutable objects are caches and locks."""
    counters = bytecode.assigned_variables(wrapper.__code__)
    code = wrapped.__code__
    descriptions = (wrapped.__name__, wrapped.__qualname__, wrapped.__module__, code.co_filename)
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:
            continue  # not assigned yet
        holder = value.__self__ if isinstance(value, MethodType) else value
        if hasattr(type(holder), "__enter__") and hasattr(holder, "__dict__"):
            yield from _context_settings(holder)
        elif library == "pydantic" and hasattr(holder, "config_wrapper"):
            yield from holder.config_wrapper.config_dict.items()
        elif library not in sys.stdlib_module_names and name not in counters:
            if type(value) is dict and name.endswith(("kwargs", "kw", "options")):
                value = tuple(value.items())
            if _is_constant(value) and value not in (wrapped, (), *descriptions):
                yield name, value


def _context_settings(context: object) -> Iterator[object]:
    """Yield what a context manager such as `torch.autocast` was given, but not what it notes."""
    kind = type(context)
    if not is_library(home_of(kind)):
        yield kind
    methods = [each for base in kind.__mro__ for each in vars(base).values()]
    noted = {
        instr.argval
        for method in methods
        if isinstance(method, FunctionType) and method.__name__ != "__init__"
        for instr in dis.get_instructions(method)
        if instr.opname == "STORE_ATTR"
    }
    init = kind.__init__
    parameters = inspect.signature(init).parameters if isinstance(init, FunctionType) else {}
    for name, value in vars(context).items():
        is_default = name in parameters and parameters[name].default is value
        if name not in noted and not is_default and _is_constant(value):
            yield name, value


def _is_constant(value: object) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_constant, value))  # type: ignore[call-overload]
    is_scalar = isinstance(value, str | bytes | int | float | complex | enum.Enum | type | None)
    return is_scalar or type(value).__name__ == "dtype" or is_own_function(value)


def lambda_names(fn: FunctionType, trace: Trace) -> Iterator[Extra]:
    """A version replaces a lambda's code, and it has no name, so say where it was picked from."""
    used = [name for name, value in trace.captured if value is fn]
    if fn.__name__ != "<lambda>" or not used:
        return
    homes: list[object] = []
    for name, value in sorted(fn.__globals__.items()):
        if value is fn and name not in used and not name.startswith("_"):
            homes.append(name)
        elif type(value) in (dict, list, tuple) and len(value) <= 1000 and name[0] != "_":
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            homes += [(name, key) for key, entry in entries if entry is fn]
    if homes:
        yield Extra(f"{used[0]}'s origin", homes)
