"""What a reader yields, and how a caller asks it for Arrow."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cachepipe.errors import CachepipeError
from cachepipe.formats import bad_lines
from cachepipe.formats.chunks import Chunk
from cachepipe.formats.streams import keep_freed_memory
from cachepipe.threads import failed, in_order
from cachepipe.tracebacks import note_call

SMALLEST_ARROW_FILE = 2**15  # Python reads fewer bytes than this sooner than Arrow is set up


class Found(NamedTuple):
    """Some of a file's rows."""

    rows: list[Any] | pa.RecordBatch
    lines: range | NDArray[np.int64]  # where each starts, counted from 0


class AsArrow(NamedTuple):
    """Asks for record batches wherever they hold the rows that Python would read."""

    threads: int = 1
    # Whether the batches go straight to the row writer. It fills a row's absent keys with None and
    # widens a column's whole numbers among floats, so a batch may have done the same.
    is_for_storing: bool = False
    names: Sequence[str] | None = None  # if given, a batch of dicts may have no other column
    typed_names: Collection[str] = ()  # the columns whose types the row writer was given
    is_for_survey: bool = False  # a CSV reader then gives `Fields`, and makes no columns

    def allows(self, names: Sequence[str]) -> bool:
        return self.names is None or set(names) <= set(self.names)


Parsed = TypeVar("Parsed")


def is_worth_arrow(first: Chunk, *, is_typed: bool = False) -> bool:
    """Python is far slower where it must also tell or convert each field's type."""
    return len(first.data) >= SMALLEST_ARROW_FILE // (16 if is_typed else 1)


def attempts(
    parse: Callable[[Chunk], Parsed], chunks: Iterator[Chunk], threads: int
) -> Generator[tuple[Chunk, Parsed], None, None]:
    """Yield each chunk with what `parse` made of it, in order, with threads working ahead."""

    def attempt(chunk: Chunk) -> tuple[Chunk, Parsed]:
        return chunk, parse(chunk)

    def started(pool: ThreadPoolExecutor) -> Iterator[Future[tuple[Chunk, Parsed]]]:
        try:
            for chunk in chunks:
                yield pool.submit(attempt, chunk)
        except Exception as error:  # raised in its turn, after any error in the lines before it
            yield failed(error)

    if first := next(chunks, None):  # many files have no second
        yield attempt(first)
    keep_freed_memory()
    if threads == 1:
        yield from map(attempt, chunks)
        return
    with ThreadPoolExecutor(threads, "cachepipe") as pool:
        yield from in_order(started(pool), 2 * threads)


def converted(found: Found, convert: Callable[[Any], Any], reader: object, file: str) -> Found:
    """Return the records after `convert`. Its errors get a note that names the line."""
    rows: list[Any] = []
    skipped: list[int] = []
    for record in found.rows:
        try:
            rows.append(convert(record))
        except CachepipeError as error:
            skipped.append(len(rows) + len(skipped))
            line = int(found.lines[skipped[-1]]) + 1
            note_call(error, reader, f"line {line} of {file}")
            bad_lines.skip(error, line)
    return Found(rows, np.delete(found.lines, skipped) if skipped else found.lines)
