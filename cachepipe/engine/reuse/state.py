"""Finding out whether a function that did not say so keeps no state.

It is taken to keep none for as long as all that it can reach is as its key found it. Its variables
and small containers are looked at after each call, and all the rest before results are kept.
"""

import itertools
import sys
import time
from collections.abc import Iterator, Sized

from cachepipe.keys import Function, generators
from cachepipe.keys.fields import is_among
from cachepipe.keys.holders import GlobalGenerator, Variable, holder_of
from cachepipe.keys.libraries import home_of
from cachepipe.keys.replaced_values import captured_by, is_opaque
from cachepipe.keys.snapshot import Saved, Snapshot, is_same

_MOST_HOLDERS, _MOST_VALUES = 32, 64  # that are looked at after each call
_LIBRARIES = {"random": "random", "numpy": "numpy.random", "torch": "torch"}
# Their clients change with each request, as connections and cookies come and go.
_CLIENTS = frozenset(
    {"requests", "urllib3", "httpx", "httpx2", "aiohttp", "botocore", "grpc"}
    | {"openai", "anthropic", "cohere", "mistralai", "ollama", "groq", "together"}
)


def _clients_of(function: Function) -> set[str]:
    pairs = captured_by(function.fn, function.ignore)
    return {name for name, value in pairs if home_of(type(value)).partition(".")[0] in _CLIENTS}


def _state_under_key(function: Function, clients: set[str]) -> dict[str, str]:
    return {name: each for name, each in function.state().items() if name not in clients}


def captured_state(function: Function, has_changes: bool) -> object:
    """Identify what a function captures, if that may have changed with no change to its digest."""
    if function.key is not None:
        return has_changes and _state_under_key(function, _clients_of(function))
    if function.is_ours or not set(function.changed_variables()) - _clients_of(function):
        return None
    return function.state_digest()


class Guard:
    def __init__(self, function: Function, start: Snapshot) -> None:
        """`start` is the program as the build found it."""
        self._function, self._start, self._clients = function, start, _clients_of(function)
        self._saved = [
            each
            for each in Snapshot([function]).saved.values()
            if each.is_seeded or type(each.holder) is not GlobalGenerator
        ]
        nearest = self._saved[:_MOST_HOLDERS]
        self._small = [each for each in nearest if _size_of(each) <= _MOST_VALUES]
        large = (each for each in nearest if _size_of(each) > _MOST_VALUES)
        self._sizes = [(each, len(each.holder.owner)) for each in large]
        self._state = _state_under_key(function, self._clients)
        self._draws = {
            library: generators.state_of(library)
            for library, module in _LIBRARIES.items()
            if module in sys.modules  # or nobody has seeded it
        }
        self._checked, self._check_seconds = 0.0, 0.0
        self.changed = next(self._unseen(), "")  # the name of what holds its state

    def _unseen(self) -> Iterator[str]:
        """Under `key=`, name what could change without a sign, as an iterator does."""
        function = self._function
        for name, value in (
            captured_by(function.fn, function.ignore) if function.key is not None else ()
        ):
            if name not in self._clients and is_opaque(value) and not holder_of(value):
                yield name

    @property
    def is_in_snapshot(self) -> bool:
        """Whether all that has changed is in holders that can be put back."""
        names = set(self._changed_holders())
        return bool(names) and all(is_among(name, names) for name in self._other_changes())

    def glance(self) -> None:
        for saved in self._small:
            if not is_same(saved, saved.holder.read()):
                self.changed = self.changed or saved.name
        for saved, size in self._sizes:
            if len(saved.holder.owner) != size:
                self.changed = self.changed or saved.name

    def is_due(self, patience: float) -> bool:
        """Whether `check` would take no more than a share of the time, 1 / `patience`."""
        return time.monotonic() - self._checked >= patience * self._check_seconds

    def check(self) -> None:
        started = time.thread_time()
        changes = itertools.chain(self._changed_holders(), self._other_changes())
        self.changed = self.changed or next(changes, "")
        self._checked, self._check_seconds = time.monotonic(), time.thread_time() - started

    def _changed_holders(self) -> Iterator[str]:
        return (each.name for each in self._saved if not is_same(each, each.holder.read()))

    def _other_changes(self) -> Iterator[str]:
        function = self._function
        self._start.note_cached_results()  # what a `functools.cache` helper has loaded is no state
        now = _state_under_key(function, self._clients)
        replaced = (name for name in now | self._state if now.get(name) != self._state.get(name))
        for name in itertools.chain(function.changed_variables(), replaced):
            if not is_among(name, self._clients):
                yield name
        for library, before in list(self._draws.items()):
            if generators.state_of(library) != before:
                if generators.is_seeded(library):
                    yield f"the seeded generator of {library}"
                del self._draws[library]


def _size_of(saved: Saved) -> int:
    owner = saved.holder.owner
    if isinstance(saved.holder, Variable | GlobalGenerator) or not isinstance(owner, Sized):
        return 1
    return getattr(owner, "size", None) or len(owner)
