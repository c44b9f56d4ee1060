"""Keys: the name of an entry is a digest of what went into it."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from cachepipe.errors import CachepipeError
from cachepipe.keys import process_inputs
from cachepipe.keys.code_walk import VERSION_ATTRIBUTE
from cachepipe.keys.fields import is_among
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.keys.hints import Hints
from cachepipe.keys.labels import short_digest, variable_in
from cachepipe.keys.libraries import home_of
from cachepipe.keys.rebinding import Bindings
from cachepipe.tracebacks import function_name, innermost, is_async

# In the digest of every user's function. Raise it when builds begin to notice more of what
# functions depend on, since the earlier builds may then be stale.
_WATCH_VERSION = 2

Names = str | Iterable[str]
F = TypeVar("F", bound=Callable[..., Any])


def key_of(*parts: object) -> str:
    fingerprint = Fingerprint()
    fingerprint.add(parts)
    return fingerprint.hexdigest()


def versioned(name: str, version: int | str) -> Callable[[F], F]:
    """Return a decorator that identifies a function by a name and a version, and not by its code.

    What the function built then stays a hit after edits, and after upgrades of Python and of
    libraries. The values that it captures or reads are still in the key.

    Args:
        name: A name that no other versioned function has.
        version: Change it whenever the function's results change.

    Example:
        >>> from cachepipe import Pipe
        >>> @versioned("words.shout", 1)
        ... def shout(word):
        ...     return word.upper()
        >>> list(Pipe(["rain"]).map(shout).cache("shouted"))
        ['RAIN']
    """
    if not isinstance(name, str):
        raise TypeError('versioned takes a name and a version: @versioned("my.parse", 1)')

    def mark(fn: F) -> F:
        # The function is named in its mark, as functools.wraps copies marks to wrappers.
        setattr(fn, VERSION_ATTRIBUTE, (name, version, fn))
        return fn

    return mark


def dialect_identity(dialect: object) -> object:
    """Return what identifies a `csv` dialect in a key: its settings, if it is given by name.

    The name of a built-in dialect that was not registered anew is returned as it is.
    """
    from cachepipe.keys.rules.dialects import identity_of

    return identity_of(dialect)


class Function:
    """A caller's function, with the `key=` and `ignore=` that apply to the values it captures."""

    ignore: tuple[str, ...] = ()

    def __init__(
        self,
        fn: Callable[..., Any],
        key: object = None,
        ignore: Names = (),
        *,
        is_awaited: bool = False,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, but got {fn!r}.")
        if not is_awaited and is_async(fn):
            raise TypeError(
                f"{function_name(fn)} is an async function, which cannot be awaited here. Only a "
                "Pipe's map, map_batches, flat_map and filter take one, as in "
                "Pipe(dataset).map(fn).cache(name)."
            )
        self.fn = fn
        self.key = key
        self.ignore = _checked_names(ignore)
        self.refuses_hash = False  # of text, in a build. It is known once the function is fixed
        self._named: frozenset[str] = frozenset()  # holds the environment variables that it names
        self._bindings: Bindings | None = Bindings(fn)
        self._digest: str | None = None
        self._variables: dict[str, str] = {}  # digests of the environment's, where they count
        self._checksums: dict[str, set[int]] = {}  # by label
        self._versions: dict[str, str] = {}  # by label
        self._settings: dict[str, str] = {}
        self.hints = Hints()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_bindings": None}  # they hold whole modules' globals

    def fixed(self) -> "Function":
        """Return a copy whose digest is taken now, and holds for a whole build and its workers."""
        if self._digest is not None:
            return self
        fingerprint = Fingerprint(values=self.key is None, labels=True)
        fingerprint.ignored = self.ignore
        fingerprint.add_function(self.fn)
        copy = object.__new__(Function)
        vars(copy).update(vars(self))
        version = () if self.is_ours else (_WATCH_VERSION,)
        digest, trace = fingerprint.hexdigest(), fingerprint.trace
        inputs = process_inputs.digests(trace, self.ignore, is_keyed=self.key is not None)
        copy._digest = key_of(digest, self.key, *version, *inputs.values())
        copy.refuses_hash = trace.calls_hash and process_inputs.hash_seed() is None
        is_reader = self.key is None and not trace.names.isdisjoint(("environ", "getenv"))
        read = (
            name.removeprefix("os.environ.") for name, _ in trace.captured if "environ." in name
        )
        copy._named = frozenset(read).union(
            filter(str.isidentifier, trace.names if is_reader else ())
        )
        copy._variables = {name: key_of(os.environ.get(name)) for name in fingerprint.variables}
        copy._checksums, copy._versions = fingerprint.parts.checksums, fingerprint.parts.versions
        copy._versions |= {label: each[:4] for label, each in inputs.items()}
        copy.hints = Hints.of(fingerprint.trace)
        if self.key is not None:
            from cachepipe.keys.replaced_values import settings_in

            copy._settings = settings_in(trace, self.ignore, salt=copy._digest)
        return copy

    @property
    def digest(self) -> str:
        return str(self.fixed()._digest)

    @property
    def is_ours(self) -> bool:
        """Whether it is one of cachepipe's own parsers, which read nothing but their items."""
        fn = innermost(self.fn)
        return home_of(fn).startswith("cachepipe.") and hasattr(fn, VERSION_ATTRIBUTE)

    @property
    def is_catalogs(self) -> bool:
        """Whether it is a parser of a built-in dataset."""
        return self.is_ours and home_of(innermost(self.fn)).startswith("cachepipe.datasets.")

    @property
    def parts(self) -> dict[str, str]:
        """A short digest of each thing in the function's digest, by a label that names it."""
        fixed = self.fixed()
        parts = {
            label: short_digest(sorted(checksums), 4 if variable_in(label) else 8)
            for label, checksums in fixed._checksums.items()
        }
        if self.key is not None:
            parts["key="] = key_of(self.key)[:4]
        return parts | fixed._versions

    @property
    def settings(self) -> dict[str, str]:
        """Under `key=`, a digest of each plain value that the code captures and only reads."""
        return dict(self.fixed()._settings)

    def unchanged_settings(self) -> dict[str, str]:
        """Return the `settings` that a build has left as they were. The others are state."""
        if not self._settings:
            return {}
        from cachepipe.keys.replaced_values import settings_in, trace_of

        now = settings_in(trace_of(self.fn, self.ignore), self.ignore, salt=str(self._digest))
        return {name: each for name, each in self._settings.items() if now.get(name) == each}

    def state(self) -> dict[str, str]:
        """Under `key=`, a digest of each captured value as it is now. Large ones are sampled."""
        if self.key is None:
            return {}
        from cachepipe.keys.replaced_values import state_of

        return state_of(self.fn, self.ignore)

    def memos(self) -> dict[str, str]:
        """A digest of each value under `ignore=` that could hold a file's content, as it is now."""
        if not self.ignore:
            return {}
        from cachepipe.keys.replaced_values import memos_of

        return memos_of(self.fn, self.ignore)

    def state_digest(self) -> object:
        """Identify what the function captures as it is now, apart from `ignore=`."""
        if self.key is None:
            with suppress(CachepipeError):  # it has come to hold something like an open file
                now = Fingerprint()
                now.ignored = self.ignore
                now.add_function(self.fn)
                return now.hexdigest()
        from cachepipe.keys.replaced_values import state_of

        return state_of(self.fn, self.ignore)

    def covers_variable(self, name: str) -> bool:
        """Whether the key, the settings or `ignore=` account for this environment variable."""
        return name in self._named or is_among(f"os.environ.{name}", self.ignore)

    def changed_variables(self) -> list[str]:
        """Name the captured variables whose values have changed since the digest was fixed."""
        if self._digest is None or self.key is not None:
            return []
        now = Fingerprint(labels=True)
        now.ignored = self.ignore
        try:
            now.add_function(self.fn)
            now.hexdigest()
        except CachepipeError:  # a variable now holds something like an open file
            return [name for label in now.parts.open if (name := variable_in(label))][-1:]
        before, after = self._checksums, now.parts.checksums
        changed = [label for label in before | after if before.get(label) != after.get(label)]
        # A changed variable may lead to other code and its variables, which did not change.
        known = [label for label in changed if label in before and label in after]
        if any(not variable_in(label) for label in changed):
            return _variables_in(known)
        return _variables_in(known) or [name for name in _variables_in(changed) if "." not in name]

    def rebound(self) -> list[str]:
        """Name the variables that were given another value after this object was made."""
        names = self._bindings.rebound() if self._bindings else []
        return [name for name in names if not is_among(name, self.ignore)]

    def note_first_use(self) -> None:
        """Refuse a variable that has changed since the stage was made, as a loop variable does."""
        if names := self.rebound():
            field = re.findall(r"\w+", names[0])[-1]
            raise CachepipeError(
                f"{function_name(self.fn)} reads {', '.join(names)}, which was given another value "
                "after the stage was made, as in a loop. To keep each stage's own value, bind it "
                f"as a default argument: lambda item, {field}={names[0]}: ... To use the new "
                "value, set it before you make the stage."
            )
        self._bindings = None

    def check_environment(self) -> None:
        for name, digest in self._variables.items():
            if key_of(os.environ.get(name)) != digest:
                raise CachepipeError(
                    f"A function reads the variable {name}, which has another value in this worker "
                    "than where the build began. Set it alike on all nodes, or capture its value."
                )

    def __cachepipe_key__(self) -> object:
        return self.fixed()._digest


def _checked_names(ignore: Names) -> tuple[str, ...]:
    names = tuple(ignore) if isinstance(ignore, list | tuple | set | frozenset) else (ignore,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError('ignore takes the names of variables, as in ignore=("token", "started").')
    return tuple(map(str, names))


def _variables_in(labels: list[str]) -> list[str]:
    return sorted({name for label in labels if (name := variable_in(label))})
