"""What a function's code suggests about what it reads and gives. None of this enters a key."""

import dis
import os
from pathlib import PurePath
from types import CodeType
from typing import NamedTuple

from cachepipe.keys import bytecode
from cachepipe.keys.trace import Trace

IMPORTED_MODULES = "<imports>"  # holds what it loads, as a `functools.cache` function does

_READERS = ("open", "read_", "load", "from_file", "from_pretrained")
_ARROW_MAKERS = ("record_batch", "RecordBatch", "to_batches", "iter_batches", "get_batch")
_LONGEST_PATH = 1024


class Hints(NamedTuple):
    paths: tuple[str, ...] = ()  # texts and path objects that it may open
    may_ask_for_path: bool = False  # whether it reads an attribute `path`, other than `os.path`
    may_give_arrow: bool = False
    functions: frozenset[tuple[str, int]] = (
        frozenset()
    )  # the name and first line of all that it uses
    cached_functions: tuple[str, ...] = ()  # the names of its `functools.cache` helpers
    loaded_functions: tuple[str, ...] = ()  # those that seem to read files, and hold results

    @classmethod
    def of(cls, trace: Trace) -> "Hints":
        paths: list[str] = []
        if _names_a_reader(trace.names):
            objects = [
                os.fspath(value) for _, value in trace.captured if isinstance(value, PurePath)
            ]
            paths = [text for text in (*trace.names, *objects) if _may_be_path(text)]
        has_path = "path" in trace.read_attributes
        cached = [
            wrapper
            for wrapper, _ in trace.wrappers
            if hasattr(wrapper, "cache_info") and hasattr(wrapper.__wrapped__, "__code__")
        ]
        loaded = [
            wrapper
            for wrapper in cached
            if wrapper.cache_info().currsize
            if _names_a_reader(set(wrapper.__wrapped__.__code__.co_names))
        ]
        imports = [IMPORTED_MODULES] if trace.names & {"import_module", "__import__"} else []
        return cls(
            tuple(sorted(paths)),
            has_path and any(_asks_for_path(fn.__code__) for fn, _ in trace.functions),
            not trace.names.isdisjoint(_ARROW_MAKERS),
            frozenset(
                (code.co_name, code.co_firstlineno)
                for fn, _ in trace.functions
                for code in bytecode.with_inner(fn.__code__)
            ),
            (*(wrapper.__wrapped__.__code__.co_name for wrapper in cached), *imports),
            tuple(wrapper.__wrapped__.__code__.co_name for wrapper in loaded),
        )


def _names_a_reader(names: set[str]) -> bool:
    return any(name.startswith(_READERS) and name != "loads" for name in names)


def _may_be_path(text: str) -> bool:
    return len(text) < _LONGEST_PATH and ("." in text or "/" in text) and text.isprintable()


def _asks_for_path(code: CodeType) -> bool:
    for block in bytecode.with_inner(code):
        holder = None
        for step in dis.get_instructions(block):
            if (step.opname, step.argval) == ("LOAD_ATTR", "path") and holder not in ("os", "sys"):
                return True
            holder = step.argval
    return False
