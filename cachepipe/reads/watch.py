"""Noting the files that users' functions open, through Python's audit events."""

import functools
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from cachepipe.keys import Function
from cachepipe.keys.hints import IMPORTED_MODULES
from cachepipe.reads import digests, hooks, memory
from cachepipe.reads.hooks import Mode
from cachepipe.reads.ignored import is_ignored
from cachepipe.reads.memory import SoFar, so_far_in
from cachepipe.reads.record import MOST_FILES, Reads
from cachepipe.reads.stack import Caller, caller_of, works_for

_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset(("open", "os.rename", "sqlite3.connect", *_LISTINGS))

_in_hook = threading.local()


@dataclass(frozen=True)
class Watch:
    """One build's watch over its functions. It is sent to workers with them."""

    functions: tuple[Function, ...]
    states: tuple[dict[str, str], ...]  # of the keyed functions, at the start
    started: int = field(default_factory=time.time_ns)
    token: str = field(default_factory=lambda: os.urandom(8).hex())

    @classmethod
    def over(cls, functions: list[Function]) -> "Watch | None":
        """Return None if all the functions are cachepipe's own, which read only their items."""
        watched = tuple(function for function in functions if not function.is_ours)
        return cls(watched, tuple(function.state() for function in watched)) if watched else None

    def only(self, functions: list[Function]) -> "Watch":
        """Return the part that goes with a task. The build's other functions may not pickle."""
        pairs = [
            pair for pair in zip(self.functions, self.states, strict=True) if pair[0] in functions
        ]
        return replace(
            self, functions=tuple(f for f, _ in pairs), states=tuple(s for _, s in pairs)
        )

    def so_far(self) -> SoFar:
        """Return what a worker must know, since a function is sent with all that it has loaded."""
        return so_far_in(self.token).copy()

    def has_changed_state(self) -> bool:
        pairs = zip(self.functions, self.states, strict=True)
        return any(each.changed_variables() or each.state() != state for each, state in pairs)


@contextmanager
def watching(watch: Watch | None, reads: Reads, earlier: SoFar | None = None) -> Iterator[None]:
    """Add to `reads` all that the rows made in this block may depend on."""
    observer = Observer(watch, reads, earlier) if watch else None
    if observer:
        _install_hook()
        hooks.active.add(observer)
    token = hooks.observer.set(observer)
    try:
        yield
    finally:
        hooks.observer.reset(token)
        if observer:  # after a failure too, since what was loaded stays loaded
            hooks.active.discard(observer)
            observer.finish()
    if observer and observer.damage:
        raise observer.damage


class Observer:
    """Notes the files of one task, one shard, or one entry."""

    def __init__(self, watch: Watch, reads: Reads, earlier: SoFar | None) -> None:
        self._watch, self._reads, self._folder = watch, reads, _working_folder()
        self._so_far = so_far_in(watch.token)
        self._cached = {name for each in watch.functions for name in each.hints.cached_functions}
        self.token = watch.token
        self.damage: Exception | None = None  # ends the build, even if a function catches it
        self._own: set[str] = set()
        self._declared: set[str] = set()
        self._declared_folders: set[str] = set()
        self._older_threads = set(threading.enumerate())
        if earlier:
            self._so_far.take_in(earlier)

    def path_asked(self, path: str, is_in_cache: bool, folder: str | None) -> None:
        if is_in_cache:
            self._reads.has_cache_paths = True
        else:
            self._reads.places = ""  # whoever knows the sources fills it in
            if folder is None:
                self._declared.add(path)
            else:
                self._declared_folders.add(f"{folder}/")

    def _is_in_declared_folder(self, absolute: str) -> bool:
        """Whether a source's digest covers this file, as it does the label beside an image."""
        return any(
            absolute.startswith(folder) and "/." not in absolute[len(folder) - 1 :]
            for folder in self._declared_folders
        )

    def owns_this_thread(self) -> bool:
        """Whether a thread that has no observer is working for one of the watched functions."""
        is_new = threading.current_thread() not in self._older_threads
        functions = self._watch.functions
        return any(works_for(sys._getframe(), each.hints.functions, is_new) for each in functions)

    def opened(self, path: str, mode: Mode = "read") -> None:
        if getattr(_in_hook, "is_set", False):
            return
        _in_hook.is_set = True  # hashing a file opens it too
        try:
            with suppress(OSError):  # an error here would come out of the user's own call
                self._note(path, mode)
        finally:
            _in_hook.is_set = False

    def _note(self, path: str, mode: Mode) -> None:
        reads, absolute = self._reads, os.path.abspath(path)
        if absolute in self._declared or absolute in reads.written or is_ignored(absolute):
            return
        if mode == "read" and not path.endswith("/") and self._is_in_declared_folder(absolute):
            return
        is_users_thread = hooks.observer.get() is not self
        if (caller := caller_of(sys._getframe(), is_users_thread=is_users_thread)) is None:
            return
        if caller.is_import:  # only a module's source counts, and not the search for it
            if mode != "read" or not path.endswith((".py", ".pyc")):
                return
            with suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        elif mode == "write":
            reads.written.add(absolute)
            return
        elif path.endswith("/") and caller.library_site:  # libraries search folders for plugins
            return
        if _working_folder() != self._folder:
            path = os.path.abspath(path) + "/" * path.endswith("/")
        if digest := self._digest(path, mode):
            self._note_holders(path, digest, caller)

    def _digest(self, path: str, mode: Mode) -> str | None:
        """Record a file at its first opening. A later change shows when the build ends."""
        reads = self._reads
        if path in self._own:
            return reads.files.get(path)
        if len(reads.files) >= MOST_FILES and not reads.is_incomplete:
            self._forget_scratch_files()
        if len(reads.files) >= MOST_FILES:
            reads.is_incomplete = True
            return None
        if (digest := digests.digest_of(path, waits=False)) is not None:
            self._own.add(path)
            reads.add(path, digest)
            with suppress(OSError):
                if mode == "read" and digests.stamp_of(path)[2] < self._watch.started:
                    reads.older_than_build.add(os.path.abspath(path))
        return digest

    def _forget_scratch_files(self) -> None:
        """Drop the files that came after the build began, and are gone again."""
        reads = self._reads
        for path in tuple(self._own):
            is_new = os.path.abspath(path) not in reads.older_than_build
            if is_new and reads.files.get(path) != digests.ABSENT and not os.path.exists(path):
                self._own.discard(path)
                reads.files.pop(path, None)
                self._so_far.files.pop(path, None)

    def _note_holders(self, path: str, digest: str, caller: Caller) -> None:
        holders = [name for name in caller.functions if name in self._cached]
        if caller.is_import or caller.is_users_import:
            holders += [IMPORTED_MODULES, *(each.digest for each in self._watch.functions)]
        for holder in holders:
            memory.by_holder.setdefault((self._folder, holder), {})[path] = digest
        if len(self._so_far.files) <= MOST_FILES:
            self._so_far.files[path] = digest
            if holders:
                self._so_far.held.add(path)
            elif caller.library_site:
                self._so_far.through_library[path] = caller.library_site
        if caller.library_site:
            self._reads.library_sites.add(caller.library_site)

    def finish(self) -> None:
        """Take over the files that this process may still hold in memory."""
        self._forget_scratch_files()
        reads, so_far, functions = self._reads, self._so_far.copy(), self._watch.functions
        if so_far.files.keys() - so_far.held and self._watch.has_changed_state():
            so_far.held |= so_far.files.keys()
            self._so_far.held |= so_far.held
            own = {path: reads.files[path] for path in self._own & reads.files.keys()}
            for function in functions:
                if function.key is not None:  # otherwise what it loaded enters its next key
                    memory.by_holder.setdefault((self._folder, function.digest), {}).update(own)
        held: dict[str, str] = {}
        for holder in (*(function.digest for function in functions), *sorted(self._cached)):
            held |= memory.by_holder.get((self._folder, holder), {})
        reads.older_than_build.update(map(os.path.abspath, held))
        held |= so_far.in_memory(reads.library_sites)
        for path in sorted(held.keys() - reads.files.keys()):
            reads.add(path, held[path])


def is_known_to(cached_function: str) -> bool:
    """Whether a watch saw this `functools.cache` function read a file."""
    return (_working_folder(), cached_function) in memory.by_holder


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


@functools.cache
def _install_hook() -> None:
    """Python cannot remove an audit hook, so only a process that builds gets one."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    if not hooks.active or isinstance(path := arguments[event == "os.rename"], int):
        return  # a number is a file that is open already
    text = os.fsdecode(path or ".")
    if event in _LISTINGS:
        text = text.rstrip("/") + "/"
    elif event == "sqlite3.connect":
        text = text.removeprefix("file:").partition("?")[0]
    for each in hooks.observers():
        each.opened(text, _mode_of(event, arguments))


def _mode_of(event: str, arguments: tuple[Any, ...]) -> Mode:
    if event != "open":
        return "read" if event in _LISTINGS else "write" if event == "os.rename" else "update"
    flags = arguments[2]
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND):
        return "write"
    return "update" if flags & os.O_RDWR else "read"
