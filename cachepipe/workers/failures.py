"""Bringing an exception back from a worker with its type, text, notes, traceback and causes.

Pickle rebuilds an exception by calling its class with its `args`. That fails, or changes the text,
for any class with a constructor of its own, such as `urllib.error.HTTPError`. tblib carries only
the frames: its own pickling fails on an attribute that cannot be sent, and has to be installed for
the whole process.
"""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, NamedTuple

from cachepipe import tracebacks
from cachepipe.errors import CachepipeError

RoundTrip = Callable[[Any], Any]  # pickles a value as a result is pickled, and loads it again

_MOST_CAUSES = 16
_MOST_FRAMES = 64
_ADDRESS = re.compile(r"0x[0-9a-f]+")  # in an object's default repr, so a copy has another


@contextmanager
def reporting_dead_workers() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise CachepipeError(
            "A worker process died; the system may have killed it for want of memory. Finished "
            "work is kept. Run again, with jobs=1 (--jobs 1) if it recurs."
        ) from error


class _Shown(str):
    """Takes the place of a value that cannot be sent, and prints as that value did."""

    __repr__ = str.__str__


class _Call(NamedTuple):
    """Loads as the result of a call."""

    function: Callable[..., BaseException]
    args: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple(self)


class Failure(NamedTuple):
    """An exception in a form that pickles."""

    error: Any
    notes: list[str]
    frames: dict[str, Any] | None
    cause: "Failure | None"
    is_direct_cause: bool  # as after `raise ... from`, and not just raised while handling it

    @classmethod
    def of(cls, error: BaseException, round_trip: RoundTrip, depth: int = 0) -> "Failure":
        import tblib

        tracebacks.shorten(error)
        earlier = error.__cause__ if error.__suppress_context__ else error.__context__
        if depth == _MOST_CAUSES:  # causes may form a loop
            earlier = None
        return cls(
            _portable(error, round_trip),
            [note for note in vars(error).get("__notes__", ()) if isinstance(note, str)],
            tblib.Traceback(_abridged(error.__traceback__)).as_dict()
            if error.__traceback__
            else None,
            None if earlier is None else cls.of(earlier, round_trip, depth + 1),
            error.__suppress_context__,
        )

    def restored(self) -> BaseException:
        import tblib

        error: BaseException = self.error
        if self.notes:
            error.__notes__ = self.notes
        if self.cause:
            link = "__cause__" if self.is_direct_cause else "__context__"
            setattr(error, link, self.cause.restored())
        frames = tblib.Traceback.from_dict(self.frames).as_traceback() if self.frames else None
        return error.with_traceback(frames)


def _abridged(first: TracebackType) -> TracebackType:
    """Leave out the middle of a long traceback, which would be too deep to pickle."""
    frames = [first]
    while following := frames[-1].tb_next:
        frames.append(following)
    if len(frames) > _MOST_FRAMES:
        frames[_MOST_FRAMES // 2 - 1].tb_next = frames[-_MOST_FRAMES // 2]
    return first


def _portable(error: BaseException, round_trip: RoundTrip) -> object:
    """Return the first form of `error` that loads with its type and its text."""

    def sendable(value: object) -> object:
        try:
            round_trip(value)
        except Exception:
            return _Shown(repr(value))
        return value

    def arrives_whole(form: object) -> bool:
        try:
            copy = round_trip(form)
            return type(copy) is kind and _ADDRESS.split(_text_of(copy)) == _ADDRESS.split(text)
        except Exception:
            return False

    kind, text = type(error), _text_of(error)
    if arrives_whole(error):
        return error
    attributes = {name: sendable(value) for name, value in vars(error).items()}
    with suppress(Exception):
        args: tuple[object, ...]
        if isinstance(error, BaseExceptionGroup):
            args = (error.message, [_portable(inner, round_trip) for inner in error.exceptions])
        else:  # an OSError keeps its file's name outside `args`
            args = tuple(map(sendable, _builtin_base(kind).__reduce__(error)[1]))
        if arrives_whole(rebuilt := _Call(_rebuild, (kind, args, attributes))):
            return rebuilt
    # Its text needs something that stays behind. A subclass that holds the text is still caught
    # by `except` clauses for the nearest class that can be sent.
    base = next(base for base in kind.__mro__ if _can_derive_from(base, round_trip))
    return _Call(_describe, (kind.__name__, kind.__module__, base, text, attributes))


def _describe(
    name: str, module: str, base: type[BaseException], text: str, attributes: dict[str, Any]
) -> BaseException:
    """Return an exception with this name and text, of a new subclass of `base`."""
    kind = type(name, (base,), {"__module__": module, "__str__": lambda self: text})
    error: BaseException = _builtin_base(kind).__new__(kind, text)
    vars(error).update(attributes)
    return error


def _can_derive_from(base: type, round_trip: RoundTrip) -> bool:
    try:
        round_trip(_Call(_describe, ("Trial", __name__, base, "", {})))
    except Exception:
        return False
    return True


def _rebuild(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    """Return an exception of `kind`, without calling that class's constructor."""
    base = _builtin_base(kind)
    error: BaseException = base.__new__(kind, *args)
    base.__init__(error, *args)
    vars(error).update(attributes)
    return error


def _builtin_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
