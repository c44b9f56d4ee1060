"""Finding what code reaches by a computed name, as in `globals()[name]`, so that it is sent too.

cloudpickle sends only the globals that code names. The rules that put the others in a key also say
which to send.
"""

from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from cachepipe.keys import rule_triggers
from cachepipe.keys.fingerprint import Fingerprint

_READERS = rule_triggers.GLOBAL_READERS | rule_triggers.IMPORTERS


class Reached(NamedTuple):
    globals: list[tuple[FunctionType, dict[str, Any]]]  # to be added to that function's own
    modules: list[ModuleType]  # the user's, other than the script
    script: dict[str, Any]  # parts of `__main__`, if code takes that from `sys.modules`


def may_compute_names(fn: FunctionType, names: Iterable[str]) -> bool:
    """`names` are all those in the function's code."""
    aliases = (rule_triggers.reader_name(fn.__globals__.get(name)) for name in names)
    return not (_READERS.isdisjoint(names) and _READERS.isdisjoint(aliases))


def reached_by(functions: Iterable[object]) -> Reached:
    walk = Fingerprint(values=False)
    for fn in functions:
        walk.add_function(fn)
    walk.hexdigest()
    trace = walk.trace

    def computed_in(scope: dict[str, Any]) -> dict[str, Any]:
        return {name: scope[name] for name in sorted(trace.computed.get(id(scope), ()))}

    by_scope = {id(fn.__globals__): fn for fn, _ in trace.functions}
    reached = Reached([], [], {})
    for fn in by_scope.values():
        if found := computed_in(fn.__globals__):
            reached.globals.append((fn, found))
    for name, module in trace.computed_modules.items():
        if name == "__main__":  # all of a script would be too much: it holds the pipe itself
            parts = vars(module)
            named = sorted((trace.names | {"__name__", "__file__"}).intersection(parts))
            reached.script.update({each: parts[each] for each in named} | computed_in(parts))
        else:
            reached.modules.append(module)
    return reached
