"""Switching between today's spelling of digests and that of release 0.1.0.

A few kinds of value are spelled otherwise than 0.1.0 spelled them, because its spelling missed for
no reason. Entries that it built must stay hits, so a caller that misses asks again in its spelling.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cachepipe.errors import CachepipeError

_watchers: ContextVar[tuple[set[str], ...]] = ContextVar("watchers", default=())
_patient: ContextVar[bool | None] = ContextVar("patient", default=None)  # None: today's spelling


class TooCostly(CachepipeError):
    """A digest would take more work than the caller allowed."""


@contextmanager
def respellings() -> Iterator[set[str]]:
    """Collect the kinds of value that digests in this block spell otherwise than the release."""
    seen: set[str] = set()
    token = _watchers.set((*_watchers.get(), seen))
    try:
        yield seen
    finally:
        _watchers.reset(token)


@contextmanager
def release_spelling(patient: bool) -> Iterator[None]:
    """Spell digests as the release did. What it overlooked is still added to them.

    The release hashed a shared object once for each path to it. Unless `patient`, a digest that
    would repeat much work in this way raises `TooCostly`.
    """
    token = _patient.set(patient)
    try:
        yield
    finally:
        _patient.reset(token)


@contextmanager
def private_spelling() -> Iterator[None]:
    """Use today's spelling and report no respelling, for digests that enter no key."""
    watchers, patient = _watchers.set(()), _patient.set(None)
    try:
        yield
    finally:
        _patient.reset(patient)
        _watchers.reset(watchers)


def respell(kind: str) -> bool:
    """Return whether to use today's spelling for a value of this kind, and report it if so."""
    if _patient.get() is not None:
        return False
    for seen in _watchers.get():
        seen.add(kind)
    return True


def is_patient() -> bool:
    return bool(_patient.get())
