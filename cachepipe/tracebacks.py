"""Reporting an exception from a user's function, with a note and a short traceback."""

import functools
import inspect
from types import TracebackType

from cachepipe.errors import printable

# Frames of these modules only carry an exception from the user's function to the user's call.
_CARRIERS = (
    *(f"cachepipe.{name}" for name in ("arrow", "engine", "extraction", "formats", "keys", "pipe")),
    *(f"cachepipe.{name}" for name in ("plan", "store", "table", "threads", "workers", "writer")),
    "cachepipe.once",
    "cachepipe.reads",
    "concurrent.futures",
    "contextlib",
    "functools",
)


class CallNote(str):
    """A note that names the function that raised, and the item that it was given."""


class Advice(str):
    """A note that says what to do about an exception whose message is not ours to change."""


def innermost(fn: object) -> object:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def function_name(fn: object) -> str:
    fn = innermost(fn)
    name = getattr(fn, "__name__", None)
    return name if isinstance(name, str) else type(fn).__name__


def is_async(fn: object) -> bool:
    """Whether it is an `async def`, or an object whose `__call__` is."""
    fn = innermost(fn)
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (fn, getattr(type(fn), "__call__", None))  # noqa: B004
    )


def refuse_awaitable(result: object, fn: object) -> None:
    """Refuse what a plain function, such as a lambda, got from an `async def` and returned."""
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()  # or Python warns as well
        raise TypeError(
            f"{function_name(fn)} returned {type(result).__name__!r}, which nothing awaits here. "
            "Give it to a Pipe's map, map_batches, flat_map or filter, with concurrency=N."
        )


def note_call(error: BaseException, fn: object, where: str) -> None:
    """Add a note such as "in parse, member a.story of cnn_stories.tgz"."""
    # Not add_note, which goes through the class's own __getattr__ and __setattr__.
    notes = vars(error).get("__notes__", ())
    vars(error)["__notes__"] = [*notes, CallNote(printable(f"in {function_name(fn)}, {where}"))]


def call_notes(error: BaseException) -> list[str]:
    return [note for note in vars(error).get("__notes__", ()) if isinstance(note, CallNote)]


def shorten(error: BaseException) -> None:
    """If `error` came from a user's function, start its traceback at that function."""
    cause = error.__cause__
    # Python turns a StopIteration that escapes from a function into a RuntimeError.
    if isinstance(cause, StopIteration) and call_notes(cause) and not call_notes(error):
        shorten(cause)
        vars(error)["__notes__"] = call_notes(cause)
    if call_notes(error):
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_CARRIERS):
            frames = frames.tb_next
        error.__traceback__ = frames


class ShortTracebacks:
    """A context manager that calls `shorten` on the exception that passes through it."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if error is not None:
            shorten(error)
