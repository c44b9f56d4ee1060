"""Telling from the call stack who opened a file, and whether its content may stay in memory."""

import functools
from collections.abc import Container
from types import FrameType
from typing import NamedTuple

from cachepipe.keys.libraries import is_standard_library, is_users_module
from cachepipe.reads.hooks import CALL_SITES

Site = tuple[str, int | None]  # a function's name and a line in it

_IMPORT_MACHINERY = ("importlib._bootstrap", "_frozen_importlib", "zipimport")
_THREAD_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


class Caller(NamedTuple):
    is_import: bool  # whether an import, and not the user's code, is the nearest cause
    is_users_import: bool  # whether it happens while one of the user's modules is imported
    library_site: Site | None  # if an installed library opened it, the user's line that called that
    functions: list[str]  # the names of the user's functions that are running


def caller_of(frame: FrameType | None, *, is_users_thread: bool = False) -> Caller | None:
    """Return None unless a user's function is running, or this thread works for one."""
    is_import = is_library = is_users_import = False
    site: Site | None = None
    functions = []
    while frame and frame.f_code not in CALL_SITES:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module == "linecache" or (module, name) == ("shutil", "rmtree"):
            return None  # the source lines of a traceback, and a folder that is being removed
        if module.startswith(_IMPORT_MACHINERY):
            is_import, is_users_import = is_import or site is None, site is not None
        elif _kind_of(module) == "user":
            site = site or (name, frame.f_lineno)
            functions.append(name)
        elif _kind_of(module) == "library":
            is_library = True
        frame = frame.f_back
    if frame is None and not is_users_thread:
        return None
    return Caller(is_import, is_users_import, (site or ("", 0)) if is_library else None, functions)


def works_for(frame: FrameType | None, functions: Container[tuple[str, int]], is_new: bool) -> bool:
    """Whether a thread that is not ours runs one of `functions`, or is a new worker of a pool.

    Python 3.11 has no event that tells who started a thread.
    """
    while frame:
        if (frame.f_code.co_name, frame.f_code.co_firstlineno) in functions:
            return True
        if is_new and frame.f_globals.get("__name__") in _THREAD_POOLS:
            return True
        frame = frame.f_back
    return False


@functools.cache
def _kind_of(module: str) -> str:
    if is_users_module(module):
        return "user"
    return "python" if is_standard_library(module) or module.startswith("cachepipe") else "library"
