"""Progress on stderr: tqdm bars on a terminal, and plain occasional lines anywhere else.

A thread of its own draws them, so they move by the clock however slow or fast the work is.
"""

import operator
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cachepipe.errors import printable, printable_lines
from cachepipe.log import log

Advance = Callable[[int], object]
Amount = tuple[float, float | None]  # what is done, and the total if that is known

_TICK_SECONDS = 0.25
_QUIET_SECONDS = 1.0  # work that ends sooner shows nothing
_SECONDS_BETWEEN_LINES = 10.0  # at first. Later it is a tenth of the time so far
_MOST_SECONDS_BETWEEN_LINES = 300.0
_MOVES_TIMED = 120  # the time left follows the pace of so many of the latest moves
_SECONDS_OF_A_STALL = 30.0  # at least, and also five times the longest wait among those moves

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
def every_tick(call: Callable[[], None]) -> Iterator[None]:
    """Call `call` a few times a second, from a thread that ends with the block."""
    has_ended = threading.Event()

    def tick() -> None:
        while not has_ended.wait(_TICK_SECONDS):
            try:
                call()
            except Exception:  # as from a closed stderr. The work itself will do without
                log.debug("could not show progress", exc_info=True)

    thread = threading.Thread(target=tick, name="cachepipe progress", daemon=True)
    with suppress(RuntimeError):  # no thread can start, as while Python exits
        thread.start()
    try:
        yield
    finally:
        has_ended.set()
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join()


class _Display:
    def __init__(self, label: str, unit: str, measure: Callable[[], Amount]) -> None:
        self._label, self._unit, self._measure = printable(label), unit, measure
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._started = time.monotonic()
        self._moves: deque[tuple[float, float]] = deque(maxlen=_MOVES_TIMED)  # when, and how far
        self._done = 0.0
        self._next_line: float | None = None
        self._bar: Any = None

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._started < _QUIET_SECONDS:
            return
        done, total = self._measure()
        # An estimate may step back, or creep by fractions of a row while nothing gets done.
        if (done := round(done)) > self._done:
            self._done = done
            self._moves.append((now, done))
        if self._is_terminal:
            self._draw(now, total)
        elif self._moves:  # a wait for the first of the work has its own lines
            self._next_line = self._next_line or now + _QUIET_SECONDS
            if now >= self._next_line:
                pause = max(_SECONDS_BETWEEN_LINES, (now - self._started) / 10)
                self._next_line = now + min(pause, _MOST_SECONDS_BETWEEN_LINES)
                say(f"{self._label}: {self._amounts(total, ' of ')} [{self._times(now, total)}]")

    def _draw(self, now: float, total: float | None) -> None:
        from tqdm import tqdm  # only now, as most work ends before it shows

        if self._bar is None:
            self._bar = tqdm(leave=False, bar_format="{desc}", dynamic_ncols=True)
        bar, facts = self._bar, f"{self._amounts(total, '/')} [{self._times(now, total)}]"
        bar.desc, bar.total, bar.n = self._label, total and max(total, self._done), self._done
        bar.bar_format = ("{l_bar}{bar}| " if total else "{desc}: ") + facts
        bar.refresh()

    def _amounts(self, total: float | None, between: str) -> str:
        from tqdm import tqdm

        amounts = [self._done, max(total, self._done)] if total else [self._done]
        shown = (
            tqdm.format_sizeof(n) if self._unit == "B" and n >= 1000 else f"{round(n):,}"
            for n in amounts
        )
        return between.join(shown) + self._unit

    def _times(self, now: float, total: float | None) -> str:
        from tqdm import tqdm

        parts = [tqdm.format_interval(now - self._started)]
        times = [when for when, _ in self._moves]
        longest_wait = max(map(operator.sub, times[1:], times), default=0)
        if times and now - times[-1] > max(_SECONDS_OF_A_STALL, 5 * longest_wait):
            parts.append(f"no progress for {tqdm.format_interval(now - times[-1])}")
        elif len(times) > 1:
            # Work that was reused comes at once, before the first move, and so is not in the pace.
            since, before = self._moves[0]
            pace = (self._done - before) / (now - since)
            if total and total > self._done:
                parts.append(f"{tqdm.format_interval((total - self._done) / pace)} left")
            speed = tqdm.format_sizeof(pace) if pace >= 1 else f"{pace:.2g}"
            parts.append(f"{speed}{self._unit}/s")
        return ", ".join(parts)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def showing(label: str, unit: str, measure: Callable[[], Amount]) -> Iterator[None]:
    """Show the progress that `measure` tells. It is called from another thread."""
    if not _shows_meters:
        yield
        return
    display = _Display(label, unit, measure)
    try:
        with every_tick(display.tick):
            yield
    finally:
        display.close()


@contextmanager
def meter(label: str, unit: str, total: int | None = None, done: int = 0) -> Iterator[Advance]:
    """Yield a function to call with each amount of work that was finished."""
    lock = threading.Lock()

    def advance(amount: int) -> None:
        nonlocal done
        with lock:
            done += amount

    with showing(label, unit, lambda: (done, total)):
        yield advance
