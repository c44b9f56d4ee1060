"""What a function's code suggests about the files that it reads. None of this enters a key."""

from typing import NamedTuple

from cachepipe.keys import bytecode
from cachepipe.keys.trace import Trace

IMPORTED_MODULES = "<imports>"  # holds what it loads, as a `functools.cache` function does


class Hints(NamedTuple):
    functions: frozenset[tuple[str, int]] = frozenset()  # the name and first line of each it uses
    cached_functions: tuple[str, ...] = ()  # the names of its `functools.cache` helpers

    @classmethod
    def of(cls, trace: Trace) -> "Hints":
        cached = [
            wrapper
            for wrapper, _ in trace.wrappers
            if hasattr(wrapper, "cache_info") and hasattr(wrapper.__wrapped__, "__code__")
        ]
        imports = [IMPORTED_MODULES] if trace.names & {"import_module", "__import__"} else []
        return cls(
            frozenset(
                (code.co_name, code.co_firstlineno)
                for fn, _ in trace.functions
                for code in bytecode.with_inner(fn.__code__)
            ),
            (*(wrapper.__wrapped__.__code__.co_name for wrapper in cached), *imports),
        )
