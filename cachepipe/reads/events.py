"""Telling observers of what Python reports: files opened or tested, and child processes."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from cachepipe.reads import calls, hashes, hooks, names, variables
from cachepipe.reads.hooks import Mode, Observer

_LISTINGS = ("os.listdir", "os.scandir")
# With the position of the path that they make or remove.
_WRITINGS = {"os.rename": 1, "os.link": 1, "os.symlink": 1, "os.remove": 0, "os.mkdir": 0}
_CHILDREN = ("subprocess.Popen", "os.system")
_EVENTS = frozenset(("open", "sqlite3.connect", "os.chdir", *_LISTINGS, *_WRITINGS, *_CHILDREN))
# These raise no audit event, so they are replaced while a build runs.
_TESTS = {name: getattr(os, name) for name in ("stat", "lstat", "access")}

_lock = threading.Lock()


def subscribe(observer: Observer) -> None:
    with _lock:
        _install_hook()
        hooks.active.add(observer)
        variables.start_reporting()
        if observer.refuses_hash:
            hashes.start_checking()
        for name, real in _TESTS.items():
            if getattr(os, name) is real:
                setattr(os, name, _reporting(real))
    names.look_around()


def unsubscribe(observer: Observer) -> None:
    with _lock:
        hooks.active.discard(observer)
        if not hooks.active:
            variables.stop_reporting()
            hashes.stop_checking()
        for name, real in _TESTS.items():
            if not hooks.active and getattr(os, name) is _reporting(real):
                setattr(os, name, real)
    calls.swap_out()


class _Reporting:
    """Stands in for a function of `os`. Like that, it does not become a method in a class."""

    def __init__(self, real: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self.__wrapped__ = real

    def __call__(self, path: Any, *args: Any, **keywords: Any) -> Any:
        if isinstance(path, (*names.PATHS, bytes)) and keywords.get("dir_fd") is None:
            for each in hooks.observers():
                each.tested(os.fsdecode(path), self.__wrapped__ is _TESTS["access"])
        return self.__wrapped__(path, *args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (os, self.__wrapped__.__name__)


@functools.cache
def _reporting(real: Callable[..., Any]) -> _Reporting:
    stand_in = _Reporting(real)
    for ability in ("dir_fd", "fd", "follow_symlinks", "effective_ids"):
        if real in (able := getattr(os, f"supports_{ability}")):
            able.add(stand_in)
    return stand_in


@functools.cache
def _install_hook() -> None:
    """Python cannot remove an audit hook, so only a process that builds gets one."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not hooks.active:
        return
    for each in hooks.observers():
        if event == "os.system":
            each.started_child([arguments[0]], "")
        elif event == "subprocess.Popen":
            each.started_child(arguments[1], os.fsdecode(arguments[2] or ""))
        elif not isinstance(path := arguments[_WRITINGS.get(event, 0)], int):  # or it is open
            _report(each, event, os.fsdecode(path or "."), arguments)


def _report(observer: Observer, event: str, path: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        observer.opened(path, _mode_of(arguments[2]))
    elif event in _LISTINGS:
        observer.opened(path.rstrip("/") + "/")
    elif event == "os.chdir":
        names.look_around(path)
    elif event == "sqlite3.connect":
        path, _, options = path.removeprefix("file:").partition("?")
        if path != ":memory:":
            observer.connected(path, "mode=ro" in options or "immutable=1" in options)
    elif event != "os.mkdir" or not _TESTS["access"](path, os.F_OK):
        observer.opened(path, "write")


def _mode_of(flags: int) -> Mode:
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND):
        return "write"
    return "update" if flags & os.O_RDWR else "read"
