"""Keys: the name of an entry is a digest of what went into it."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from cachepipe.errors import CachepipeError
from cachepipe.store.fingerprint import VERSION_ATTRIBUTE, Fingerprint

F = TypeVar("F", bound=Callable[..., Any])


def key_of(*parts: object) -> str:
    fingerprint = Fingerprint()
    fingerprint.add(parts)
    return fingerprint.hexdigest()


def versioned(name: str, version: int | str) -> Callable[[F], F]:
    """Count the decorated function by `name` and `version` in place of its code.

    Its entries then outlive edits and upgrades of Python and of libraries, so raise `version`
    whenever its results change. The values that it captures or reads still count.
    """
    if not isinstance(name, str):
        raise TypeError('versioned takes a name and a version: @versioned("my.parse", 1)')

    def mark(fn: F) -> F:
        # The function is named in its mark, as functools.wraps copies marks to wrappers.
        setattr(fn, VERSION_ATTRIBUTE, (name, version, fn))
        return fn

    return mark


class Function:
    """A caller's function, with the `key=` that stands for the values it captures."""

    def __init__(self, fn: Callable[..., Any], key: object = None) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, but got {fn!r}.")
        self.fn = fn
        self.key = key
        self._digest: str | None = None
        self._variables: dict[str, str] = {}  # digests of those that its key counts

    def fixed(self) -> "Function":
        """Return a copy whose digest is taken now, and holds for a whole build and its workers."""
        if self._digest is not None:
            return self
        fingerprint = Fingerprint(values=self.key is None)
        fingerprint.add_function(self.fn)
        copy = Function(self.fn, self.key)
        copy._digest = key_of(fingerprint.hexdigest(), self.key)
        copy._variables = {name: key_of(os.environ.get(name)) for name in fingerprint.variables}
        return copy

    def has_drifted(self) -> bool:
        """Whether what the function captures has changed since its digest was fixed."""
        try:
            return self._digest not in (None, Function(self.fn, self.key).fixed()._digest)
        except CachepipeError:
            return True

    def check_environment(self) -> None:
        for name, digest in self._variables.items():
            if key_of(os.environ.get(name)) != digest:
                raise CachepipeError(
                    f"A function reads the variable {name}, which has another value in this worker "
                    "than where the build began. Set it alike on all nodes, or capture its value."
                )

    def __cachepipe_key__(self) -> object:
        return self.fixed()._digest
