"""A chunk of regular CSV, cut into Arrow columns without a Python object for any field.

A chunk is regular if its rows are equally wide, and each quote opens a field, closes one, or is
doubled inside one. Then a delimiter or a line end counts just where an even number of quotes stand
before it, which NumPy works out for the whole chunk. `pyarrow.csv` would need the same pass first,
because it misreads irregular quotes in silence, and would then parse the chunk a second time.
"""

import csv
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.arrow.buffers import cuts_and_bytes, is_utf8, pieces, spans
from cachepipe.arrow.types import Array
from cachepipe.formats import bits
from cachepipe.formats.chunks import CHUNK_BYTES, Chunk, count_of
from cachepipe.limits import LINE_BYTES

_LF, _CR = b"\n\r"
_MOST_STEPS_BACK = 4096
_COLUMNS_FOR_EACH_CHUNK = 256


class Marks(NamedTuple):
    delimiter: int
    quote: int | None


def marks_of(options: dict[str, Any]) -> Marks | None:
    """Return the bytes that shape a dialect of the `csv` module, if it needs no other rule."""
    dialect = csv.reader((), **options).dialect
    quote = None if dialect.quoting == csv.QUOTE_NONE else dialect.quotechar
    marks = dialect.delimiter + (quote or "")
    is_plain = (
        dialect.quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE)
        and dialect.doublequote
        and not (dialect.escapechar or dialect.skipinitialspace)
        and marks.isascii()
        and not any(map(str.isdigit, marks))
        and len({*marks, *"\r\n\0"}) == len(marks) + 3
    )
    return Marks(ord(dialect.delimiter), ord(quote) if quote else None) if is_plain else None


def whole_rows(chunks: Iterator[Chunk], marks: Marks, width: int) -> Iterator[Chunk]:
    """Move the lines of a chunk's last row to the next chunk, if a quote in them is still open.

    This is a guess, which a stray quote makes wrong. Such a chunk is then found to be irregular.
    Each column costs time in each chunk, so those of a table of great `width` are joined.
    """
    most = LINE_BYTES.value - 2 * CHUNK_BYTES  # only Python would notice a row past the limit
    least = min(width // _COLUMNS_FOR_EACH_CHUNK * CHUNK_BYTES, most // 8)
    held: list[Chunk] = []
    size, is_open = 0, False
    while True:
        try:
            chunk = next(chunks, None)
        except Exception:
            yield from _joined(held)  # it may hold an earlier error
            raise
        if chunk is None:
            yield from _joined(held)
            return
        held.append(chunk)
        size += len(chunk.data)
        if size < least or (is_open and size <= most and _closes_no_field(chunk.data, marks)):
            continue
        (chunk,), held = _joined(held), []
        start = _start_of_open_row(chunk.data, marks)
        if is_open := start is not None and len(chunk.data) - start <= most:
            before, rest = chunk.data[:start], chunk.data[start:]
            held = [chunk._replace(line=chunk.line + count_of(_LF, before), data=rest)]
            chunk = chunk._replace(data=before)
        size = sum(len(each.data) for each in held)
        if chunk.data:
            yield chunk


def _joined(chunks: list[Chunk]) -> list[Chunk]:
    return [chunks[0]._replace(data=b"".join(chunk.data for chunk in chunks))] if chunks else []


def _closes_no_field(data: bytes, marks: Marks) -> bool:
    quote = bytes([marks.quote or 0])
    if (first := data.find(quote)) < 0:
        return True
    return data.startswith(2 * quote, first) and data.count(quote) == 2 * data.count(2 * quote)


def _ends_inside_quotes(data: bytes, delimiter: int, quote: int) -> bool:
    """Judge by the last quotes alone, so that one stray quote does not spoil every later cut."""
    is_inside, end = False, len(data)
    for _ in range(_MOST_STEPS_BACK):
        if (end := data.rfind(quote, 0, end) + 1) == 0:
            break
        start = end - 1
        while start and data[start - 1] == quote:
            start -= 1
        if (end - start) % 2:
            if start and data[start - 1] not in (delimiter, _LF):  # it cannot open a field
                break
            is_inside = not is_inside
        end = start
    return is_inside


def _start_of_open_row(data: bytes, marks: Marks) -> int | None:
    if not (quote := marks.quote) or not _ends_inside_quotes(data, marks.delimiter, quote):
        return None
    end, quotes = len(data), 0
    for _ in range(_MOST_STEPS_BACK):
        start = data.rfind(b"\n", 0, max(data.rfind(quote, 0, end), 0)) + 1
        quotes += data.count(quote, start, end)
        if quotes % 2:
            return start
        end = start
    return None


class Fields(NamedTuple):
    """A table whose field in row r and column c is data[starts[r, c]:ends[r, c]]."""

    data: Array
    starts: Array
    ends: Array
    lines: Array  # where each row starts in the chunk, counted from 0
    has_line_breaks: bool  # inside a field
    quote: str
    doubled: Array  # where the first of each doubled quote is, which is no part of its field

    @property
    def width(self) -> int:
        return int(self.starts.shape[1])

    def only(self, rows: Array) -> "Fields":
        return self._replace(starts=self.starts[rows], ends=self.ends[rows], lines=self.lines[rows])

    def column(self, index: int) -> pa.Array:
        starts, ends = self.starts[:, index], self.ends[:, index]
        if not len(self.doubled):
            return spans(self.data, starts, ends)
        rows = starts.searchsorted(self.doubled, "right") - 1
        is_inside = (rows >= 0) & (self.doubled < ends[rows])
        if not is_inside.any():
            return spans(self.data, starts, ends)
        # Fields are taken in parts, cut at those quotes. The parts then lie end to end.
        rows, skipped = rows[is_inside], self.doubled[is_inside]
        starts = np.sort(np.concatenate([starts, skipped + 1]))
        ends = np.sort(np.concatenate([ends, skipped]))
        cuts, joined = cuts_and_bytes(spans(self.data, starts, ends))
        return pieces(joined, np.delete(cuts, rows + np.arange(1, len(rows) + 1)))

    def spans_of(self, columns: Sequence[int] | Array) -> tuple[Array, Array]:
        """Return where the fields of ascending columns start and end, row by row."""
        if len(columns) == self.width:
            return self.starts.ravel(), self.ends.ravel()
        return self.starts.take(columns, 1).ravel(), self.ends.take(columns, 1).ravel()

    def as_written(self, field: str) -> str:
        return field.replace(self.quote, 2 * self.quote)

    def row(self, index: int) -> list[str]:
        edges = zip(self.starts[index].tolist(), self.ends[index].tolist(), strict=True)
        fields = [str(self.data[start:end].data, "utf-8") for start, end in edges]
        if not len(self.doubled):
            return fields
        return [field.replace(2 * self.quote, self.quote) for field in fields]

    def rows_with(self, index: int, field: str) -> Array:
        """Return the rows whose field in that column is `field`."""
        wanted = self.as_written(field).encode("utf-8", "surrogatepass")
        starts = self.starts[:, index]
        rows = np.flatnonzero(self.ends[:, index] - starts == len(wanted))
        for offset, byte in enumerate(wanted):
            if len(rows):
                rows = rows[self.data[starts[rows] + offset] == byte]
        return rows


def fields_of(data: bytes, marks: Marks) -> Fields | None:
    """Return the fields of the lines that are not empty, or None if the chunk is irregular."""
    if not data.endswith(b"\n"):  # so the byte at -1, "before" the first field, is a line end too
        data += b"\n"
    if len(data) >= 2**31 or not is_utf8(data):
        return None
    view = np.frombuffer(data, np.uint8)
    line_ends = bits.where(view, _LF)
    quote = marks.quote if marks.quote and marks.quote in data else None
    found = _separators(view, line_ends, marks.delimiter, quote, _CR in data)
    if found is None:
        return None
    ends, doubled = found
    starts = np.empty_like(ends)
    starts[0], starts[1:] = 0, ends[:-1] + 1
    lasts = np.flatnonzero(view.take(ends) == _LF)  # each row's last field
    if _CR in data:
        ends[lasts] -= view.take(ends[lasts] - 1) == _CR

    widths = lasts - np.append(-1, lasts[:-1])
    if (widths == 1).any():
        is_empty = (widths == 1) & (starts[lasts] == ends[lasts])
        starts, ends = np.delete(starts, lasts[is_empty]), np.delete(ends, lasts[is_empty])
        widths = widths[~is_empty]
    if not len(widths) or (widths != widths[0]).any():
        return None
    count, width, line_count = len(widths), int(widths[0]), bits.count(line_ends)
    lines = (
        np.arange(count) if count == line_count else bits.counts_before(line_ends, starts[::width])
    )

    if quote:
        is_quoted = view.take(starts) == quote
        starts += is_quoted
        ends -= is_quoted
    starts, ends = starts.reshape(count, width), ends.reshape(count, width)
    has_line_breaks = len(lasts) < line_count
    return Fields(view, starts, ends, lines, has_line_breaks, chr(quote) if quote else "", doubled)


def _separators(
    view: Array, line_ends: Array, delimiter: int, quote: int | None, has_returns: bool
) -> tuple[Array, Array] | None:
    """Return where fields end, and where the first of each doubled quote is.

    Return None if a quote is out of place, or a carriage return stands alone outside quotes.
    """
    separators = field_ends = line_ends | bits.where(view, delimiter)
    lone_returns, doubled = None, np.empty(0, np.int32)
    if has_returns:
        returns = bits.where(view, _CR)
        lone_returns, field_ends = returns & ~bits.before(line_ends), separators | returns
    if quote:
        quotes = bits.where(view, quote)
        inside = bits.odd_so_far(quotes)
        opens, closes = quotes & inside, quotes & ~inside
        may_open = bits.after(separators | closes)
        may_open[0] |= 1
        is_left_open = inside[-1] >> 63
        misplaced = (opens & ~may_open) | (closes & ~bits.before(field_ends | opens))
        if is_left_open or misplaced.any():
            return None
        separators = separators & ~inside
        lone_returns = None if lone_returns is None else lone_returns & ~inside
        doubled = bits.positions(closes & bits.before(opens))
    if lone_returns is not None and lone_returns.any():
        return None
    return bits.positions(separators), doubled
