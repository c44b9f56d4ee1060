"""Telling observers of the environment variables that the user's code reads by a computed name.

A name that is written in the code is in the function's key already. One that an item holds, as in
`expandvars(row["path"])`, shows only when it is read.
"""

import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from cachepipe.keys.libraries import is_users_module
from cachepipe.reads import hooks

_ENVIRON: Any = type(os.environ)
_get, _iterate = _ENVIRON.__getitem__, _ENVIRON.__iter__
# These read a variable for their caller, and not for themselves.
_GO_BETWEENS = ("os", "collections.abc", "_collections_abc", "collections", "string")

# The instructions that go through all variables, as `dict(os.environ)` does for a child process.
# Those differ in every shell.
_copying: set[tuple[CodeType, int]] = set()


def start_reporting() -> None:
    _ENVIRON.__getitem__, _ENVIRON.__iter__ = _reporting_get, _reporting_iterate


def stop_reporting() -> None:
    _ENVIRON.__getitem__, _ENVIRON.__iter__ = _get, _iterate
    _copying.clear()


def _reporting_get(environ: Any, name: Any) -> Any:
    frame = _reader(sys._getframe(1))
    if frame and isinstance(name, str | bytes) and (frame.f_code, frame.f_lasti) not in _copying:
        for each in hooks.observers():
            each.read_variable(os.fsdecode(name))
    return _get(environ, name)


def _reporting_iterate(environ: Any) -> Iterator[Any]:
    if frame := _reader(sys._getframe(1)):
        _copying.add((frame.f_code, frame.f_lasti))
    return _iterate(environ)  # type: ignore[no-any-return]


def _reader(frame: FrameType | None) -> FrameType | None:
    """Return the frame of the user's code that asks, or None if a library asks for its own ends."""
    is_expanding = False
    while frame:
        module = str(frame.f_globals.get("__name__", ""))
        if module == "posixpath" and frame.f_code.co_name in ("expandvars", "repl"):
            is_expanding = True
        elif module not in _GO_BETWEENS:
            is_stage = is_expanding and module.startswith("cachepipe.")  # as in `map(expandvars)`
            return frame if is_stage or is_users_module(module) else None
        frame = frame.f_back
    return None
