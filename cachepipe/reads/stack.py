"""Telling from the call stack who opened a file, and whether its content may stay in memory."""

import dis
import functools
from collections.abc import Container
from types import CodeType, FrameType
from typing import NamedTuple

from cachepipe.keys.libraries import is_standard_library, is_users_module
from cachepipe.reads.hooks import CALL_SITES

Site = tuple[str, int | None]  # a function's name and a line in it

_IMPORT_MACHINERY = ("importlib._bootstrap", "_frozen_importlib", "zipimport")
_THREAD_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")
_REPORTERS = ("cachepipe.reads.events", "cachepipe.reads.observer")
_PLUGIN_SEARCHES = ("importlib", "pkgutil", "pkg_resources")
_PRESENCE_TESTS = ("exists", "lexists", "isfile", "isdir", "islink", "is_file", "is_dir")
# These look at paths on the way to something else.
_CHORES = ("realpath", "_joinrealpath", "makedirs", "mkdir", "which", "ismount", "_samefile")


class Caller(NamedTuple):
    is_import: bool  # whether an import, and not the user's code, is the nearest cause
    is_users_import: bool  # whether it happens while one of the user's modules is imported
    is_library: bool  # whether an installed library stands between the file and the user's code
    may_be_kept: bool  # whether any library is running, which may keep what was read
    is_chore: bool  # whether it is a search for plugins, or our own or Python's housekeeping
    is_presence_test: bool  # such as `os.path.exists`
    is_guarded: bool  # whether the code may go on if the file is missing
    site: Site  # the user's line that led to it
    functions: list[str]  # the names of the user's functions that are running
    is_named: bool = False  # whether the user's code gave a library this very path
    item: int | None = None  # the recorded item that it works on

    @classmethod
    def unknown(cls) -> "Caller":
        return cls(False, False, True, True, False, False, False, ("", None), [])


def caller_of(frame: FrameType | None, *, is_users_thread: bool = False) -> Caller | None:
    """Return None unless a user's function is running, or this thread works for one."""
    is_import = is_library = is_users_import = may_be_kept = False
    is_chore = is_test = is_guarded = False
    site: Site | None = None
    functions, last_module = [], ""
    while frame and frame.f_globals.get("__name__") in _REPORTERS:
        frame = frame.f_back
    opener = frame
    while frame and frame.f_code not in CALL_SITES:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        kind = _kind_of(module)
        is_for_traceback = last_module == "linecache" != module and kind != "user"
        if is_for_traceback or (module, name) == ("shutil", "rmtree"):
            return None  # source lines, and a folder that is being removed
        last_module = module
        if kind == "import":
            is_import, is_users_import = is_import or site is None, site is not None
        elif kind == "user":
            site = site or (name, frame.f_lineno)
            functions.append(name)
            is_guarded = is_guarded or _is_guarded(frame.f_code, frame.f_lasti, True)
        elif site is None:
            is_library = is_library or kind == "library"
            is_chore = is_chore or kind == "chore" or (kind == "python" and name in _CHORES)
            is_test = is_test or name in _PRESENCE_TESTS
            if frame is opener and kind == "python" and name not in _PRESENCE_TESTS:
                is_guarded = _is_guarded(frame.f_code, frame.f_lasti, False)  # as in configparser
        elif kind == "library":
            may_be_kept = True
        frame = frame.f_back
    if frame is None and not is_users_thread:
        return None
    flags = is_import, is_users_import, is_library, is_library or may_be_kept, is_chore
    return Caller(*flags, is_test, is_guarded, site or ("", 0), functions)


@functools.lru_cache(maxsize=4096)
def _is_guarded(code: CodeType, offset: int, may_raise: bool) -> bool:
    """Whether an instruction stands under an `except`, or under `contextlib.suppress`.

    Unless `may_raise`, a handler that raises again does not count.
    """
    listing = dis.Bytecode(code)
    entries = listing.exception_entries  # type: ignore[attr-defined]
    for _ in entries:  # from the innermost handler outwards
        entry = next((each for each in entries if each.start <= offset < each.end), None)
        if entry is None:
            break
        offset = entry.target
        opnames = [instr.opname for instr in listing if instr.offset >= offset]
        opnames = opnames[: [*opnames, "RERAISE"].index("RERAISE")]
        if opnames[:1] != ["PUSH_EXC_INFO"] or ("RAISE_VARARGS" in opnames and not may_raise):
            continue
        if "WITH_EXCEPT_START" in opnames[:2]:
            if "suppress" in code.co_names:
                return True
        elif opnames[1:2] == ["POP_TOP"] or {"CHECK_EXC_MATCH", "CHECK_EG_MATCH"} & {*opnames}:
            return True
    return False


def child_in(frame: FrameType | None) -> tuple[object, bool]:
    """Return the `Popen` that is being started, if any, and whether its failure would raise."""
    process, is_checked = None, False
    while frame and frame.f_globals.get("__name__", "").startswith(("cachepipe", "subprocess")):
        name = frame.f_code.co_name
        if name == "_execute_child":
            process = frame.f_locals["self"]
        is_checked = is_checked or name == "check_call"
        is_checked = is_checked or (name == "run" and bool(frame.f_locals.get("check")))
        frame = frame.f_back
    return process, is_checked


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
    if module.startswith(_IMPORT_MACHINERY):
        return "import"
    if is_users_module(module):
        return "user"
    if module == "cachepipe.reads.calls":  # native code has no frames, so this stands for it
        return "library"
    if module.startswith((*_PLUGIN_SEARCHES, "cachepipe", "tempfile", "inspect")):
        return "chore"
    return "python" if is_standard_library(module) else "library"
