"""Progress on stderr: tqdm bars on a terminal, and plain occasional lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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

    tqdm.write(f"cachepipe: {message}\n", file=sys.stderr, end="")


@contextmanager
def meter(label: str, unit: str, total: int | None = None, done: int = 0) -> Iterator[Advance]:
    """Yield a function to call with each amount of work that was finished."""
    if not _shows_meters:
        yield lambda amount: None
        return

    from tqdm import tqdm

    if sys.stderr is not None and sys.stderr.isatty():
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

    def short(amount: int) -> str:
        return str(amount) if amount < 1000 else tqdm.format_sizeof(amount)

    def advance(amount: int) -> None:
        nonlocal done, next_line
        done, now = done + amount, time.monotonic()
        next_line = next_line or now + 2 * _QUIET_SECONDS
        if now >= next_line:
            next_line = now + _SECONDS_BETWEEN_LINES
            count = f"{short(done)} of {short(total)}" if total else short(done)
            say(f"{label}: {count}{unit} [{tqdm.format_interval(now - started)}]")

    yield advance
