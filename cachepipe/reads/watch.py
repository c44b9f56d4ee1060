"""One build's watch over its functions, in the process that runs it and in its workers."""

import functools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import FunctionType

from cachepipe.keys import Function
from cachepipe.reads import events, hooks
from cachepipe.reads.calls import Twins
from cachepipe.reads.digests import digest_of, working_folder
from cachepipe.reads.ignored import is_ignored
from cachepipe.reads.memory import SoFar, kept_by, so_far_in
from cachepipe.reads.observer import Observer
from cachepipe.reads.reachable import files_behind, reachable_from
from cachepipe.reads.record import Reads
from cachepipe.reads.twins import source_of


@dataclass(frozen=True)
class Watch:
    """It is sent to workers with the functions."""

    functions: tuple[Function, ...]
    states: tuple[object, ...]  # what each function held out of its key, at the start
    sources: dict[str, str]  # the text of their files, which a node of a cluster may not have
    handles: dict[str, str]  # the digests of the files that captured objects stand for
    started: int = field(default_factory=time.time_ns)
    token: str = field(default_factory=lambda: os.urandom(8).hex())

    @classmethod
    def over(cls, functions: list[Function]) -> "Watch | None":
        """Return None if all the functions are cachepipe's own, which read only their items."""
        if not (watched := tuple(function for function in functions if not function.is_ours)):
            return None
        files: dict[str, FunctionType] = {}
        paths: set[str] = set()
        with hooks.declared():
            for function in watched:
                found = reachable_from([function.fn])
                files |= {fn.__code__.co_filename: fn for fn in found.functions}
                if function.key is None:  # which stands for all that is captured
                    paths |= files_behind(found.library_objects)
            sources = {file: source_of(fn) for file, fn in files.items()}
            wanted = (path for path in sorted(paths) if not is_ignored(os.path.abspath(path)))
            handles = {path: digest for path in wanted if (digest := digest_of(path))}
        return cls(watched, tuple(map(_unkeyed_state, watched)), sources, handles)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "twins"}

    @functools.cached_property
    def twins(self) -> Twins:
        return Twins([function.fn for function in self.functions], self.sources)

    def only(self, functions: list[Function]) -> "Watch":
        """Return the part that goes with a task. The build's other functions may not pickle."""
        pairs = [
            pair for pair in zip(self.functions, self.states, strict=True) if pair[0] in functions
        ]
        own, states = tuple(f for f, _ in pairs), tuple(s for _, s in pairs)
        return replace(self, functions=own, states=states, handles={})

    def so_far(self) -> SoFar:
        """Return what a worker must know, since a function is sent with all that it has loaded."""
        so_far = so_far_in(self.token).copy()
        so_far.inherited = kept_by(self.unkeyed_holders, working_folder())
        return so_far

    @property
    def unkeyed_holders(self) -> list[str]:
        """Name the places where the functions may keep what they read, and no key sees it."""
        names = [name.rpartition(".")[2] for each in self.functions for name in each.ignore]
        keyed = [each.digest for each in self.functions if each.key is not None]
        return [*(f"ignored {name}" for name in names), *keyed]

    def has_changed_state(self) -> bool:
        pairs = zip(self.functions, self.states, strict=True)
        return any(each.changed_variables() or _unkeyed_state(each) != then for each, then in pairs)


def _unkeyed_state(function: Function) -> object:
    return function.state(), function.memos()


@contextmanager
def watching(watch: Watch | None, reads: Reads, earlier: SoFar | None = None) -> Iterator[None]:
    """Add to `reads` all that the rows made in this block may depend on."""
    observer = Observer(watch, reads, earlier) if watch else None
    token = hooks.observer.set(observer)
    try:
        if observer:
            events.subscribe(observer)
            observer.start()
        yield
    finally:
        hooks.observer.reset(token)
        if observer:  # after a failure too, since what was loaded stays loaded
            events.unsubscribe(observer)
            with hooks.declared():
                observer.finish()
    if observer and observer.damage:
        raise observer.damage
