"""How a reader of text goes on past a line that it cannot read, if its caller listens for those."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from cachepipe.errors import CachepipeError

T = TypeVar("T")
Listener = Callable[[CachepipeError, int], object]  # takes an error, and its line from 1

_listener: ContextVar[Listener | None] = ContextVar("bad_lines", default=None)


def are_skipped() -> bool:
    return _listener.get() is not None


def skip(error: CachepipeError, line: int) -> None:
    """Report a line that gives no row, or raise its error if nobody listens."""
    if (listener := _listener.get()) is None:
        raise error from None
    listener(error, line)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def told_to(listener: Listener, reading: Generator[T, None, None]) -> Iterator[T]:
    """Yield what a reader does. What runs between its steps, such as another reader, is strict."""
    with closing(reading):
        while True:
            with listening(listener):
                found = next(reading, None)
            if found is None:
                return
            yield found
