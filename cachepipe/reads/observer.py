"""Deciding which of the files that a task meets are its inputs, and recording them."""

import functools
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from cachepipe.keys import Function
from cachepipe.keys.hints import IMPORTED_MODULES
from cachepipe.keys.libraries import is_hash
from cachepipe.reads import callees, digests, hashes, hooks, memory, names
from cachepipe.reads.calls import Twins
from cachepipe.reads.digests import (
    ABSENT,
    NOTHING,
    PRESENCE,
    VARIABLE,
    Stamp,
    ending_of,
    stamps_of,
    working_folder,
)
from cachepipe.reads.hooks import Mode, Naming
from cachepipe.reads.ignored import is_ignored
from cachepipe.reads.memory import SoFar, so_far_in
from cachepipe.reads.record import Reads
from cachepipe.reads.stack import Caller, Site, caller_of, child_in, works_for
from cachepipe.reads.uses import CACHE_PATH, FILE, LOCAL_PATH, SOURCE, Use

_SLOW_CHECK_SECONDS = 0.1

P = ParamSpec("P")
T = TypeVar("T")


class Watched(Protocol):
    """What an observer needs of `watch.Watch`."""

    @property
    def functions(self) -> tuple[Function, ...]: ...
    @property
    def handles(self) -> dict[str, str]: ...
    @property
    def started(self) -> int: ...
    @property
    def token(self) -> str: ...
    @property
    def twins(self) -> Twins: ...
    @property
    def unkeyed_holders(self) -> list[str]: ...

    def has_changed_state(self) -> bool: ...


class _Named(NamedTuple):
    """The files that a call or a child process was given, as they were before it."""

    naming: Naming
    caller: Caller
    stamps: dict[str, Stamp | None]
    unsure: set[str]  # those in a folder that it may be meant to write in


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_noting = False
        self.named: list[str] = []  # the absolute paths that the running calls were given


_thread = _Thread()


def _quietly(method: Callable[P, T]) -> Callable[P, T | None]:
    """Hashing a file opens it too, and an error here would come out of the user's own call."""

    @functools.wraps(method)
    def quiet(*args: P.args, **keywords: P.kwargs) -> T | None:
        if _thread.is_noting:
            return None
        _thread.is_noting = True
        try:
            return method(*args, **keywords)
        except (OSError, ValueError):
            return None
        finally:
            _thread.is_noting = False

    return quiet


class Observer:
    """Notes the files of one task, one shard, or one entry."""

    def __init__(self, watch: Watched, reads: Reads, earlier: SoFar | None) -> None:
        self._watch, self._reads, self._folder = watch, reads, working_folder()
        self._so_far = so_far_in(watch.token)
        self._cached = {name for each in watch.functions for name in each.hints.cached_functions}
        self.token = watch.token
        self.refuses_hash = any(each.refuses_hash for each in watch.functions)
        self.damage: Exception | None = None  # ends the build, even if a function catches it
        self._own: dict[str, str] = {}
        self._unsettled: dict[str, str] = {}  # those of them that no finished item accounts for
        self._sources_unchecked: set[Use] = set()
        self.latest_item: int | None = None
        self.has_overlaps = False
        self._walked: set[str] = set()
        self._declared: set[str] = set()
        self._declared_folders: set[str] = set()
        self._older_threads = set(threading.enumerate())
        self._children: dict[int, tuple[Any, _Named]] = {}
        self._spelled: _Named | None = None
        if earlier:
            self._so_far.take_in(earlier)

    def start(self) -> None:
        self._so_far.running[id(self)] = self._unsettled
        twins = self._watch.twins
        twins.swap_in()
        # Without its source, a function is taken to read the files whose names it holds.
        if paths := names.paths_in(sorted(filter(names.may_be_path, twins.texts))):
            self._spelled = self._before(Naming(paths, is_update=True), Caller.unknown())

    @_quietly
    def met(self, code: object) -> None:
        self._watch.twins.add([code])
        self._watch.twins.swap_in()

    def stand_in_for(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        if self.refuses_hash and is_hash(fn):
            return hashes.checked_hash
        return self._watch.twins.stand_in_for(fn)

    @_quietly
    def read_variable(self, name: str) -> None:
        path = name + VARIABLE
        if path in self._reads.files or any(f.covers_variable(name) for f in self._watch.functions):
            return
        if (caller := self._caller()) and (digest := digests.digest_of(path)):
            self._reads.add(path, digest)
            self._so_far.held[path] = digest  # the function may keep its value
            self._note_holders(path, digest, caller)

    def path_asked(self, path: str, is_in_cache: bool, folder: str | None) -> None:
        if (item := self._item()) is not None:
            self._reads.uses.add(item, Use(CACHE_PATH if is_in_cache else LOCAL_PATH, path))
        if is_in_cache:
            self._reads.has_cache_paths = True
        else:
            self._reads.places = ""  # whoever knows the sources fills it in
            if folder is None:
                self._declared.add(path)
            else:
                self._declared_folders.add(f"{folder}/")

    def owns_this_thread(self) -> bool:
        """Whether a thread that has no observer is working for one of the watched functions."""
        is_new = threading.current_thread() not in self._older_threads
        functions = self._watch.functions
        return any(works_for(sys._getframe(), each.hints.functions, is_new) for each in functions)

    @_quietly
    def opened(self, path: str, mode: Mode = "read", *, is_guarded: bool = False) -> None:
        """With `is_guarded`, the file's removal counts as a change, whatever the stack shows."""
        self._settle_children()
        if self._is_left_out(path, mode) or (caller := self._caller()) is None:
            return
        if caller.is_import:  # only a module's source counts, and not the search for it
            if mode == "read" and path.endswith((".py", ".pyc")):
                with suppress(ValueError):
                    path = importlib.util.source_from_cache(path)
                if not self._is_left_out(path):  # with a prefix, bytecode lies far from its source
                    self._record(path, "update", caller._replace(is_guarded=False))
        elif mode == "write":
            self._reads.written.add(os.path.abspath(path))
        elif not (path.endswith("/") and caller.is_library) or self._is_users(path, caller):
            self._record(path, mode, caller._replace(is_guarded=True) if is_guarded else caller)

    @_quietly
    def tested(self, path: str, is_presence_test: bool) -> None:
        """Note a `stat`. Its answer may decide rows, or native code may open the file next."""
        self._settle_children()
        if not path or self._is_left_out(path) or (caller := self._caller()) is None:
            return
        if caller.is_import or caller.is_chore:
            return
        path = path.rstrip("/") or "."
        if caller.is_library and not self._is_users(path, caller):
            return
        is_presence_test = is_presence_test or caller.is_presence_test
        if os.path.isdir(path) or (is_presence_test and not caller.is_library):
            if not caller.is_library:
                self._record(path + PRESENCE, "read", caller)
        else:
            self._record(path, "update" if caller.is_library else "read", caller)

    def connected(self, database: str, is_read_only: bool) -> None:
        """SQLite reports no writing, so the SQL in the user's code tells an input from a store."""
        caller = self._caller()
        is_read = is_read_only or not (
            caller is None or caller.is_library or self._watch.twins.may_write_sql
        )
        for path in (database, f"{database}-wal"):  # the log holds what was committed last
            self.opened(path, "read" if is_read else "update")

    def named(self, naming: Naming) -> Callable[[bool], object]:
        """Note a call that is about to be made. Return what to call with whether it failed."""
        if (named := self._before(naming, None)) is None:
            return bool
        depth = len(_thread.named)
        _thread.named += map(os.path.abspath, naming.paths)

        def end(has_failed: bool) -> None:
            del _thread.named[depth:]
            self._after(named, has_failed)

        return end

    def started_child(self, words: Iterable[Any], folder: str) -> None:
        _quietly(self._settle_children)()
        paths = _quietly(names.paths_in_command)(words, folder) or []
        process, is_checked = child_in(sys._getframe())
        naming = Naming(paths, subjects=paths, is_lenient=not is_checked, is_command=True)
        if paths and (named := self._before(naming, None)):
            self._children[id(named)] = (process or threading.current_thread(), named)

    def _settle_children(self, *, is_last: bool = False) -> None:
        """No event marks a child's end, so each event looks. `os.system` blocks its thread."""
        for number, (child, named) in list(self._children.items()) if self._children else ():
            has_ended = getattr(child, "returncode", None) is not None
            is_over = is_last or has_ended or child is threading.current_thread()
            if is_over and self._children.pop(number, None) is not None:
                self._compare(named, has_failed=False)

    @_quietly
    def _before(self, naming: Naming, caller: Caller | None) -> _Named | None:
        self._settle_children()
        paths = [path for path in naming.paths if not self._is_left_out(path)]
        paths = [path for path in paths if path not in self._walked]
        if not paths or (caller := caller or self._caller()) is None or caller.is_import:
            return None
        caller = caller._replace(
            may_be_kept=True, is_named=True, is_guarded=caller.is_guarded or naming.is_lenient
        )
        is_reader = callees.is_reader(naming.callee)
        stamps: dict[str, Stamp | None] = {}
        unsure: set[str] = set()
        for path, stamp in zip(paths, stamps_of(paths), strict=True):
            if stamp is None and os.path.isdir(path):
                # A word of a text may be a folder's name, and an option may name a cache.
                is_spelled_out = naming.is_command or "/" in path.strip("./")
                may_read = is_spelled_out and callees.may_read_folder(naming.callee)
                if path in naming.subjects and (is_reader or may_read):
                    self._walked.add(path)
                    inside = [p for p in names.contents_of(path) if not self._is_left_out(p)]
                    stamps |= zip(inside, stamps_of(inside), strict=True)
                    unsure.update(() if is_reader else inside)
            elif stamp is None and "*" in path:
                for match in names.matches_of(path) if is_reader or naming.is_command else ():
                    if not self._is_left_out(match):
                        self._record(match, "update" if match.endswith("/") else "read", caller)
            else:
                stamps[path] = stamp
        return _Named(naming, caller, stamps, unsure)

    @_quietly
    def _after(self, named: _Named, has_failed: bool) -> None:
        self._compare(named, has_failed)

    def _compare(self, named: _Named, has_failed: bool) -> None:
        """A file that appeared or changed during the call is an output. The others are inputs."""
        naming, caller, stamps, unsure = named
        is_looked_for = has_failed or naming.is_command or callees.is_reader(naming.callee)
        for (path, before), now in zip(stamps.items(), stamps_of(stamps), strict=True):
            if now != before and not path.endswith("/"):
                self._reads.written.add(os.path.abspath(path))
            elif now != before or (now is None and os.path.isdir(path)):
                self._record(path + "/" * (now is None), "write", caller)
            elif now or is_looked_for or ("/" in path and names.looks_like_file(path)):
                mode: Mode = "update" if naming.is_update or path in unsure else "read"
                self._record(path, mode, caller)

    def _caller(self) -> Caller | None:
        is_users = hooks.observer.get() is not self or hooks.in_users_call.get() is self
        caller = caller_of(sys._getframe(), is_users_thread=is_users)
        return caller and caller._replace(item=self._item())

    def _item(self) -> int | None:
        if hooks.observer.get() is self:
            return hooks.item.get()
        return None if self.has_overlaps else self.latest_item

    def _is_left_out(self, path: str, mode: Mode = "read") -> bool:
        absolute = os.path.abspath(path)
        if absolute in self._reads.written or is_ignored(absolute):
            return True
        # A source's digest covers the files in it, such as the label beside an image.
        is_of_source = absolute in self._declared or (
            mode == "read"
            and not path.endswith("/")
            and any(
                absolute.startswith(folder) and "/." not in absolute[len(folder) - 1 :]
                for folder in self._declared_folders
            )
        )
        if is_of_source and (self.has_overlaps or self.latest_item is not None):
            self._note_source(absolute)
        return is_of_source

    def _note_source(self, path: str) -> None:
        """The dataset's key covers this file, but an item's own digest may not."""
        uses, item = self._reads.uses, self._item()
        if item is not None and Use(LOCAL_PATH, path) in uses.by_item.get(item, ()):
            return
        if (caller := self._caller()) is None:
            return
        digest = digests.digest_of(path, waits=False)
        use = Use(SOURCE, path, digest) if digest else Use(SOURCE, path + PRESENCE, "folder")
        # The first item to need a list of labels may keep it for all.
        if item is None or not self._cached.isdisjoint(caller.functions):
            self._so_far.sources.add(use)
        else:
            uses.add(item, use)
            self._sources_unchecked.add(use)

    def _is_users(self, path: str, caller: Caller) -> bool:
        """Whether a library looks at the user's data, and not for plugins or in its own caches."""
        absolute = os.path.abspath(path) + "/"
        return not caller.is_chore and any(
            absolute.startswith(f"{top}/") and "/." not in absolute[len(top) :]
            for top in (self._folder, *_thread.named)
        )

    def _record(self, path: str, mode: Mode, caller: Caller) -> None:
        """Record a file at its first use. A later change shows when the build ends."""
        reads = self._reads
        if mode == "write":
            reads.written.add(os.path.abspath(path))
            return
        if working_folder() != self._folder:
            path = os.path.abspath(path) + ending_of(path)
        if path not in self._own:
            if (digest := digests.digest_of(path, waits=False)) is None:
                return
            self._own[path] = digest
            reads.add(path, digest)
            if caller.is_import:
                reads.remembered.add(os.path.abspath(path))
        digest, absolute = reads.files[path], os.path.abspath(path)
        if mode == "read" and digest in (ABSENT, NOTHING):
            reads.missed.add(absolute)
        elif mode == "read" and absolute not in reads.older_than_build:
            with suppress(OSError):
                if digests.stamp_of(absolute)[2] < self._watch.started:
                    reads.older_than_build.add(absolute)
        self._note_holders(path, digest, caller)
        self._note_use(path, digest, caller)
        if caller.is_guarded and not path.endswith(PRESENCE) and digest != ABSENT:
            self._record(path.rstrip("/") + PRESENCE, mode, caller)

    def _note_use(self, path: str, digest: str, caller: Caller) -> None:
        so_far, absolute = self._so_far, os.path.abspath(path)
        self._unsettled[path] = self._own[path]
        is_walked = any(absolute.startswith(f"{os.path.abspath(top)}/") for top in self._walked)
        is_stray = caller.item is None and hooks.observer.get() is not self
        if is_walked or is_stray or caller.site == Caller.unknown().site:
            so_far.unowned[path] = digest
        elif caller.item is not None:
            self._reads.uses.add(caller.item, Use(FILE, path, digest), caller.site)
            so_far.note_caller(caller.site, caller.item)
        if caller.may_be_kept and not caller.is_named and absolute not in _thread.named:
            so_far.unnamed.setdefault(caller.site, {})[path] = digest

    def _note_holders(self, path: str, digest: str, caller: Caller) -> None:
        holders = [name for name in caller.functions if name in self._cached]
        if caller.is_import or caller.is_users_import:
            holders += [IMPORTED_MODULES, *(each.digest for each in self._watch.functions)]
        if holders:
            memory.keep({path: digest}, holders, self._folder)
            self._so_far.held[path] = digest
        elif caller.may_be_kept:
            self._so_far.through_library.setdefault(caller.site, {})[path] = digest
        elif caller.functions:  # `fetch` itself keeps nothing
            self._so_far.by_own_line.setdefault(caller.site, {})[path] = digest
        self._reads.sites.add(caller.site)

    def end_item(self) -> None:
        """Tell at once what the first call loaded from what later ones read for themselves."""
        if not self._so_far.has_called:
            with hooks.declared():
                self._look_at_state()
            self._so_far.has_called = True

    def take_stock(self, units: Collection[int]) -> None:
        uses = self._reads.uses
        _quietly(self._settle_children)()
        if self._spelled:
            self._after(self._spelled, False)
        self._look_at_state()
        everyones = self._from_earlier_builds() | self._watch.handles
        by_sites: dict[frozenset[Site], frozenset[Use]] = {}
        for unit in units:
            if (sites := frozenset(uses.sites.get(unit, ()))) not in by_sites:
                with memory.lock:
                    files = everyones | self._so_far.beside_an_items_own(sites)
                kept = (Use(FILE, *pair) for pair in files.items())
                by_sites[sites] = frozenset({*kept, *self._so_far.sources})
            uses.share(unit, by_sites[sites])
            for use in tuple(uses.by_item.get(unit, ())):
                self._unsettled.pop(use.path, None)
                self._sources_unchecked.discard(use)

    def _look_at_state(self) -> None:
        so_far = self._so_far
        with memory.lock:
            # A shard in another thread may have loaded what this one used.
            for files in so_far.running.copy().values():
                so_far.unchecked |= {p: d for p, d in files.copy().items() if p not in so_far.held}
            self._check_what_is_held()

    def _from_earlier_builds(self) -> dict[str, str]:
        holders = [each.digest for each in self._watch.functions]
        holders += (*self._watch.unkeyed_holders, *sorted(self._cached))
        return self._so_far.inherited | memory.kept_by(holders, self._folder)

    def _keep_for_later_builds(self, files: dict[str, str]) -> None:
        """What a function loaded into any other variable enters its next key."""
        memory.keep(files, self._watch.unkeyed_holders, self._folder)

    def finish(self) -> None:
        """Take over the files that this process may still hold in memory."""
        reads, so_far = self._reads, self._so_far
        _quietly(self._settle_children)(is_last=True)
        if self._spelled:
            self._after(self._spelled, False)
        self._forget_scratch_files()
        with memory.lock:
            self._look_at_state()
            self._keep_for_later_builds(so_far.unchecked)
            so_far.running.pop(id(self), None)
            in_memory = so_far.in_memory(reads.sites)
        earlier = self._from_earlier_builds()
        reads.remembered.update(map(os.path.abspath, earlier.keys() - reads.files.keys()))
        reads.older_than_build.update(map(os.path.abspath, self._watch.handles))
        held = earlier | self._watch.handles | in_memory
        for path in sorted(held.keys() - reads.files.keys()):
            reads.add(path, held[path])

    def _forget_scratch_files(self) -> None:
        """Drop the files that came after the build began, and are gone again."""
        reads = self._reads
        for path in tuple(self._own):
            absolute = os.path.abspath(path)
            was_there = reads.files[path] not in (ABSENT, NOTHING)
            if (
                was_there
                and absolute not in reads.older_than_build
                and not os.path.exists(absolute)
            ):
                del self._own[path], reads.files[path]
                self._unsettled.pop(path, None)
                self._so_far.forget(path)

    def _check_what_is_held(self) -> None:
        """Take the files that were read while the functions' state changed for held in it.

        Hashing a large model after each task would be slow, so files may wait for a later check.
        """
        so_far, started = self._so_far, time.thread_time()
        functions = self._watch.functions
        is_keyed = any(function.key is not None for function in functions)
        sources = self._sources_unchecked.copy()
        if not sources and (
            not so_far.unchecked or (time.monotonic() < so_far.next_check and not is_keyed)
        ):
            return
        files, so_far.unchecked, before = so_far.unchecked, {}, so_far.state
        if before is not None or self._watch.has_changed_state():
            so_far.state = [(function.state_digest(), function.memos()) for function in functions]
        if so_far.state != before:
            so_far.held.update(files)
            so_far.sources |= sources
            self._keep_for_later_builds(files)
        # One check may be slow for its imports, or for a garbage collection.
        seconds = time.thread_time() - started
        if min(seconds, so_far.check_seconds) > _SLOW_CHECK_SECONDS:
            so_far.next_check = time.monotonic() + 20 * seconds
        so_far.check_seconds = seconds
