"""What a command found, as text for a terminal or as one JSON document."""

import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NamedTuple

from cachepipe.errors import CachepipeError, printable, size_text
from cachepipe.tracebacks import Advice, call_notes


class Report(NamedTuple):
    document: dict[str, Any]
    lines: Iterable[str] = ()
    ok: bool = True


def show(report: Report, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"ok": report.ok, **report.document}, indent=2, allow_nan=False))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        for line in report.lines:
            print(printable(line).encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def complain(message: str) -> None:
    from cachepipe import progress

    progress.say(message)


def describe(error: BaseException) -> str:
    """Return a failure's message. A fault in someone's code gets its traceback on stderr too."""
    notes = call_notes(error)
    where = f" ({notes[0]})" if notes else ""
    for note in vars(error).get("__notes__", ()):
        where += f"\n{note}" if isinstance(note, Advice) else ""
    if isinstance(error, CachepipeError):
        return f"{error}{where}"
    if notes or not isinstance(error, OSError):
        complain("".join(traceback.format_exception(error)).rstrip())
    return f"{type(error).__name__}: {error}{where}"


@contextmanager
def stdout_kept_for_results() -> Iterator[None]:
    """Send to stderr whatever users' functions print, in this process and in its workers."""
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(results, 1)
        os.close(results)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()
) -> list[str]:
    """Lay out cells in columns. Those under the headings in `right` are numbers."""
    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if heading in right else str.ljust for heading in header]
    return [
        "  ".join(pad(c, width) for pad, c, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in cells
    ]


def count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(byte_count: int | None) -> str:
    return "-" if byte_count is None else size_text(byte_count)
