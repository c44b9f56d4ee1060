"""Progress on stderr: tqdm bars on a terminal, and plain occasional lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cachepipe.errors import printable, printable_lines

Advance = Callable[[int], object]

_QUIET_SECONDS = 1.0  # work that ends sooner shows nothing
_SECONDS_BETWEEN_LINES = 10.0

_shows_meters = True


def hide_meters() -> None:
    """For worker processes, whose bars would overwrite those of the process that started them."""
    global _shows_meters
    _shows_meters = False


def say(message: str) -> None:
    """Print one line without tearing the bars that are on screen."""
    from tqdm import tqdm

    tqdm.write(f"cachepipe: {printable_lines(message)}\n", file=sys.stderr, end="")


@contextmanager
def meter(label: str, unit: str, total: int | None = None, done: int = 0) -> Iterator[Advance]:
    """Yield a function to call with each amount of work that was finished."""
    if not _shows_meters:
        yield lambda amount: None
        return

    label = printable(label)
    if sys.stderr is not None and sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=unit,
            unit_scale=True,
            leave=False,
            delay=_QUIET_SECONDS,
        ) as bar:
            yield bar.update
        return

    started = time.monotonic()
    next_line: float | None = None  # counted from the first advance, not through a wait for it

    def advance(amount: int) -> None:
        nonlocal done, next_line
        done, now = done + amount, time.monotonic()
        next_line = next_line or now + 2 * _QUIET_SECONDS
        if now >= next_line:
            next_line = now + _SECONDS_BETWEEN_LINES
            say(f"{label}: {_line(done, total, unit, now - started)}")

    yield advance


def _line(done: int, total: int | None, unit: str, seconds: float) -> str:
    from tqdm import tqdm  # only now, as most work ends before its first line

    amounts = [done, total] if total else [done]
    count = " of ".join(str(n) if n < 1000 else tqdm.format_sizeof(n) for n in amounts)
    return f"{count}{unit} [{tqdm.format_interval(seconds)}]"
