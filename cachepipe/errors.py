"""What goes wrong with data, the network, the cache or a call."""

import operator
import warnings
from collections.abc import Iterable
from typing import Any


class CachepipeError(Exception):
    """A failure of data, network or disk. Its message names the cause and what to do.

    A wrong argument is a `TypeError` or a `ValueError` instead, and an exception in your own
    function keeps its type.

    Example:
        >>> from cachepipe import Pipe
        >>> try:
        ...     list(Pipe(["absent.txt"]).download())
        ... except CachepipeError as error:
        ...     print("absent.txt" in str(error))
        True
    """

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class FatalError(CachepipeError):
    """The disk, the cache or a pin is at fault, so `max_errors` leaves out no item for it."""


class CachepipeWarning(UserWarning):
    """The category of every warning that cachepipe gives, for use in a warnings filter.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", CachepipeWarning)
    """


class ProgramStopped(BaseException):
    """A user's program read something cold, under a command that builds nothing.

    It is no `Exception`, or a program that catches those would go on to describe other datasets.
    """

    def __init__(self, dataset: Any = None, subject: str | None = None) -> None:
        self.dataset = dataset  # the cached dataset, if it read one
        if dataset is not None:
            subject = f"the rows of {dataset.name}, which is cold"
        super().__init__(subject or "a download, an extraction or a listing that is not cached")


def printable(text: str) -> str:
    """Escape what would steer a terminal, or cannot be encoded. A file's name may hold anything."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def size_text(byte_count: int) -> str:
    amount = float(byte_count)
    for unit in ("B", "kB", "MB", "GB"):
        if amount < 999.95:
            return f"{byte_count} B" if unit == "B" else f"{amount:.1f} {unit}"
        amount /= 1000
    return f"{amount:,.1f} TB"


def warn(message: str) -> None:
    warnings.warn(printable_lines(message), CachepipeWarning, stacklevel=2)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest right spelling, or lists them if none is near."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}."


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return operator.index(value)
