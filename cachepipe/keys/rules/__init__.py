"""What decides a function's results, though a walk of the names in its code does not reach it.

A rule reads the walk's `Trace`, and yields an `Extra` for each thing to add. To add a rule, call it
from `_found`, and give `rule_triggers.may_have_extras` a cheap test for when it applies.
"""

import sys
from collections.abc import Iterator

from cachepipe.keys import rule_triggers
from cachepipe.keys.rules.annotations import Types
from cachepipe.keys.rules.classes import class_extras
from cachepipe.keys.rules.functions import function_extras, lambda_names, wrapper_extras
from cachepipe.keys.trace import Extra, Trace

Found = Iterator[tuple[object, Extra, bool]]  # its owner, itself, whether code counts there

_MODULE_MACHINERY = frozenset(
    {"__name__", "__file__", "__path__", "__cached__", "__package__", "__spec__", "__loader__"}
    | {"__builtins__", "__annotations__", "__version__"}  # the walk hashes the last
)


def find_extras(trace: Trace) -> Iterator[tuple[Extra, bool]]:
    """Yield each extra once. The caller walks it at once, which may add to `trace`."""
    done: dict[tuple[int, str, bool], object] = {}
    types = Types(trace)
    while True:
        before = len(done), len(types.acting)
        for owner, extra, has_code in _found(trace, types):
            if (id(owner), extra.name, has_code) not in done:
                done[id(owner), extra.name, has_code] = owner
                yield extra, has_code
        if before == (len(done), len(types.acting)):
            return


def _found(trace: Trace, types: Types) -> Found:
    for cls, has_code in trace.classes:
        yield from ((cls, extra, has_code) for extra in class_extras(cls, trace, types))
    for wrapper, has_code in trace.wrappers:
        yield from ((wrapper, extra, has_code) for extra in wrapper_extras(wrapper, trace, types))
    for fn, has_code in trace.functions:
        yield from ((fn, extra, has_code) for extra in function_extras(fn, trace, types))
        if not has_code:
            yield from ((fn, extra, False) for extra in lambda_names(fn, trace))
    for names, extra in trace.if_named:
        if trace.names.issuperset(names):
            yield extra.value, extra, True
    yield from _module_parts(trace)
    if rule_triggers.uses_csv(trace):
        from cachepipe.keys.rules.dialects import named_dialects

        yield from ((None, extra, True) for extra in named_dialects(trace))
    if rule_triggers.may_look_up(trace):
        from cachepipe.keys.rules.lookups import looked_up

        yield from looked_up(trace)
    if rule_triggers.uses_settings_library(trace):
        from cachepipe.keys.rules.settings_libraries import named_variables

        yield from ((None, extra, True) for extra in named_variables(trace))
    if rule_triggers.reads_flags(trace):
        yield sys, Extra("sys.argv", sys.argv[1:]), True


def _module_parts(trace: Trace) -> Found:
    for library, has_code in trace.library_modules:
        for name, part in rule_triggers.library_parts(library, trace).items():
            yield library, Extra(f"{library.__name__}.{name}", part), has_code
    dunders = {name for name in trace.read_attributes if name.startswith("__")} - _MODULE_MACHINERY
    for module, has_code in trace.modules:
        for name in ("__getattr__", *sorted(dunders)):
            if vars(module).get(name) is not None:
                yield module, Extra(f"{module.__name__}.{name}", vars(module)[name]), has_code
    # A set's members are hashed apart, before the code that names their parts is known.
    for module, has_code in sorted(
        trace.modules_in_sets, key=lambda met: (met[0].__name__, met[1])
    ):
        if (id(module), has_code) not in trace.code:
            yield module, Extra("member", module), has_code
