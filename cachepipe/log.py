"""The "cachepipe" logger. Datasets are logged at INFO, and the steps of their builds at DEBUG."""

import logging
import time

from cachepipe.errors import printable_lines

log = logging.getLogger("cachepipe")


def _escape(record: logging.LogRecord) -> bool:
    """A file's name must not steer the terminal that shows the log."""
    message = record.getMessage()
    if (escaped := printable_lines(message)) != message:
        record.msg, record.args = escaped, ()
    return True


log.addFilter(_escape)


class Stopwatch:
    """Prints as the time since it was made, so that it can be an argument of a log message."""

    def __init__(self) -> None:
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s"
