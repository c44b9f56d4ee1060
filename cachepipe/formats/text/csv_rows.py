"""CSV and its kin: the `csv` module's rows, or an error where it would misread the file.

This module defines the rows and the errors. `csv_arrow` reads the chunks that are regular.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from cachepipe.errors import CachepipeError
from cachepipe.formats import bad_lines
from cachepipe.formats.chunks import CHUNK_BYTES, Chunk, count_of, line_chunks
from cachepipe.formats.found import AsArrow, Found, attempts, converted, is_worth_arrow
from cachepipe.formats.text.columns import CsvColumns
from cachepipe.formats.text.csv_arrow import CsvParser
from cachepipe.formats.text.csv_fields import Fields, marks_of, whole_rows
from cachepipe.formats.text.csv_layout import check_layout, is_blank, used_width
from cachepipe.limits import LINE_BYTES

Check = Callable[[list[Any] | Fields], None]

_PLAIN_QUOTES = "If quotes are ordinary text in this file, set quoting=csv.QUOTE_NONE."
# The csv module refuses a carriage return inside a field, so it is shown a character that no
# valid text holds.
_INNER_RETURNS = re.compile(r"(?<!\r)\r++(?=[^\n])")
_MASKED_RETURN = "\udc0d"


def allow_long_fields() -> None:
    """The module has one limit for the whole process, of 128 KB. `CsvReader` bounds a row."""
    csv.field_size_limit(2**31 - 1)


def read_csv(
    stream: BinaryIO,
    name: str,
    *,
    encoding: str = "utf-8",
    skip: int = 0,
    header: bool = False,
    strict: bool = True,
    columns: CsvColumns | None = None,
    arrow: AsArrow | None = None,
    **dialect: Any,
) -> Iterator[Found]:
    """Yield rows as lists of fields, or with `header` or `columns` as dicts.

    Empty lines are dropped. `strict=False` takes the file as the `csv` module does, without asking
    whether its quotes pair up, its delimiter is the stated one, or its first line is a title.
    """
    if not isinstance(header, bool):
        raise TypeError(f"header is True or False, not {header!r}. To pass over lines, set skip=.")
    chunks = line_chunks(stream, name, encoding, skip)
    if (first := next(chunks, None)) is None:
        return
    allow_long_fields()
    if strict:
        check_layout(first.text(), name, skip, header, dialect)
    reader, names = CsvReader(first, strict, dialect), None
    if header:
        if (split := reader.split_first(first, chunks)) is None:
            return
        line, row, first = split
        names = _header_of(row, name, line)
    yield from reader.found(chain([first], chunks), names, columns, arrow)


class CsvReader:
    """Reads the chunks of one file. Empty rows are dropped, unless it `keeps_blanks`."""

    def __init__(
        self, first: Chunk, strict: bool, dialect: dict[str, Any], *, keeps_blanks: bool = False
    ) -> None:
        self._name = first.file
        self._strict, self._dialect, self._keeps_blanks = strict, dialect, keeps_blanks
        self._first = first
        # Half the world's TSV files quote fields, and in the other half a quote is text.
        self.quoting_in_doubt = (
            strict and dialect.get("delimiter") == "\t" and "quoting" not in dialect
        )
        self._keeps_returns = not strict or csv.reader((), **dialect).dialect.delimiter == "\t"
        self._row_start = 1  # the line on which the row that is being read starts
        self._chunk: Chunk  # the last that was drawn
        self._chunk_ended = self._has_masks = False

    def split_first(
        self, chunk: Chunk, following: Iterator[Chunk]
    ) -> tuple[int, list[Any], Chunk] | None:
        """Return the first row's line and fields, and the rest of the chunk in which it ends."""
        for start in chain([chunk], following):
            for line, row in self._rows(start, following):
                return line, row, self._chunk.after(self._row_start - self._chunk.line)
        return None

    def found(
        self,
        chunks: Iterator[Chunk],
        header: "Header | None",
        columns: CsvColumns | None,
        arrow: AsArrow | None,
        check: Check = lambda rows: None,
    ) -> Iterator[Found]:
        """`check` is shown all rows in order, as they are in the file, before any is given."""
        convert = columns and columns.converter(self._name)

        def in_python(chunk: Chunk, following: Iterator[Chunk]) -> Iterator[Found]:
            for found in self._read(chunk, following, header):
                check(found.rows)
                yield converted(found, convert, read_csv, self._name) if convert else found

        marks = marks_of(self._dialect) if arrow and self._suits_arrow(columns, arrow) else None
        if not (arrow and marks):
            for chunk in chunks:
                yield from in_python(chunk, chunks)
            return
        names = header.names if header else None
        parser = CsvParser(marks, self._strict, self.quoting_in_doubt, names, columns, arrow)
        chunks = whole_rows(chunks, marks, len(names or ()))
        with closing(attempts(parser.parse, chunks, arrow.threads)) as parsed:
            following = (chunk for chunk, _ in parsed)
            for chunk, result in parsed:
                if result is None:
                    yield from in_python(chunk, following)
                    continue
                found, fields = result
                check(fields)
                yield found

    def _suits_arrow(self, columns: CsvColumns | None, arrow: AsArrow) -> bool:
        if self._keeps_blanks or (columns and columns.na_values):
            return False
        # Under a limit so low, a row of one chunk may be past it, which only Python would notice.
        if LINE_BYTES.value < 4 * CHUNK_BYTES:
            return False
        is_typed = arrow.is_for_survey or bool(columns and columns.types)
        return is_worth_arrow(self._first, is_typed=is_typed)

    def _read(
        self, chunk: Chunk, following: Iterator[Chunk], header: "Header | None"
    ) -> Iterator[Found]:
        """Yield the rows of `chunk`, and of the following ones until one ends where a row does."""
        rows: list[Any] = []
        lines: list[int] = []
        refusal = None
        try:
            for line, row in self._rows(chunk, following):
                try:
                    rows.append(header.label(row, line) if header else row)
                    lines.append(line)
                except CachepipeError as error:
                    if self._row_start > line + 1:  # a stray quote may have taken in other rows
                        raise
                    bad_lines.skip(error, line)
                if self._chunk_ended and rows:
                    yield Found(rows, np.array(lines) - 1)
                    rows, lines, self._chunk_ended = [], [], False
        except CachepipeError as error:
            refusal = error  # it waits, so that of two faults the earlier one is reported
        if rows:
            yield Found(rows, np.array(lines) - 1)
        if refusal:
            raise refusal

    def _rows(self, chunk: Chunk, following: Iterator[Chunk]) -> Iterator[tuple[int, list[Any]]]:
        """Yield each row that is not blank, with the line it starts on."""
        name, strict = self._name, self._strict
        reader = csv.reader(self._lines(chunk, following), strict=strict, **self._dialect)
        self._row_start, self._chunk_ended, self._has_masks = chunk.line, False, False
        try:
            for row in reader:
                line, self._row_start = self._row_start, chunk.line + reader.line_num
                if self._has_masks:
                    row = [_unmasked(field) for field in row]
                if self.quoting_in_doubt and any("\n" in field and "\t" in field for field in row):
                    raise CachepipeError(
                        f"{name}, line {line}: a field opens with a quote and takes in the next "
                        f"rows. {_PLAIN_QUOTES} If it is one field, set quoting=csv.QUOTE_MINIMAL."
                    )
                if self._keeps_blanks or (row and not (strict and is_blank(row))):
                    yield line, row
        except csv.Error as error:
            raise CachepipeError(f"{name}, line {self._row_start}: {_explain(error)}") from None
        except ValueError as error:
            if reader.dialect.quoting != csv.QUOTE_NONNUMERIC:
                raise
            raise CachepipeError(
                f"{name}, line {self._row_start}: {error}. "
                "quoting=csv.QUOTE_NONNUMERIC takes every unquoted field for a number."
            ) from None

    def _lines(self, first: Chunk, following: Iterator[Chunk]) -> Iterator[str]:
        """Feed the `csv` module, and stop it when an open quote swallows the rest of a file."""
        limit, row_bytes = LINE_BYTES.value, 0
        for chunk in chain([first], following):
            self._chunk = chunk
            yield from io.StringIO(self._masked(chunk), newline="\n")
            if self._row_start >= chunk.line + count_of(ord("\n"), chunk.data):
                return
            self._chunk_ended = True
            row_bytes = row_bytes + len(chunk.data) if self._row_start <= chunk.line else 0
            if row_bytes > limit:
                subject = f"{self._name}, line {self._row_start}: a quoted field"
                raise CachepipeError(f"{LINE_BYTES.refusal(subject)} {_PLAIN_QUOTES}")

    def _masked(self, chunk: Chunk) -> str:
        lines = chunk.text()
        if not (self._keeps_returns and b"\r" in chunk.data) or _MASKED_RETURN in lines:
            return lines
        # In the first line, carriage returns are more likely the line ends of an old Mac.
        is_first = self._strict and chunk.line == self._first.line
        start = lines.find("\n") + 1 if is_first else 0
        rest, count = _INNER_RETURNS.subn(lambda run: _MASKED_RETURN * len(run[0]), lines[start:])
        self._has_masks = self._has_masks or bool(count)
        return lines[:start] + rest


def _unmasked(field: Any) -> Any:
    return field.replace(_MASKED_RETURN, "\r") if isinstance(field, str) else field


def _explain(error: csv.Error) -> str:
    if "unexpected end" in str(error):
        return f"a quote opens and never closes. {_PLAIN_QUOTES}"
    if "expected after" in str(error):
        return (
            f"text follows a field's closing quote. {_PLAIN_QUOTES} If a backslash escapes them, "
            'set escapechar="\\\\". If the fields are separated otherwise, set delimiter=.'
        )
    if "new-line character" in str(error):
        return (
            "a carriage return stands inside a field. Quote the field, or remove it. To keep it "
            "as text, set strict=False."
        )
    return f"{error}."


def _header_of(row: list[Any], file: str, line: int) -> "Header":
    names = row[: used_width(row)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise CachepipeError(
            f"{file}, line {line}: the header names {repeated[0]!r} more than once. Rename the "
            f"column, or if this line is not the header, set skip={line} to pass over it."
        )
    return Header(file, line, names, names)


@dataclass(frozen=True)
class Header:
    file: str
    line: int | None  # None if the names are not in the file
    names: list[str]
    written: list[str]  # the line's own fields, without the empty ones on the right

    def label(self, row: list[Any], line: int) -> dict[str, Any]:
        width, written = len(self.names), self.written
        if len(row) != width:
            row = self._fitted(row, line)
        # With one column, a value that equals the header is not taken for a repeated header.
        if len(written) > 1 and row[1] == written[1] and self._is_repeated_by(row):
            raise CachepipeError(
                f"{self.file}, line {line}: the header comes again as a row, as in files that "
                "were joined. Remove that row, or list each of those files as a source."
            )
        return dict(zip(self.names, row, strict=False))

    def _fitted(self, row: list[Any], line: int) -> list[Any]:
        """A row may have more or fewer empty fields on the right than the header."""
        width = len(self.names)
        is_short = len(row) < (len(self.written) or width) and row and not is_blank(row)
        if not is_short and used_width(row) <= width:
            return row + [""] * (width - len(row))
        if self.line is None:
            raise CachepipeError(
                f"{self.file}, line {line}: {len(row)} fields, but there are {width} columns. "
                "Check names=, delimiter= and quoting=, or mend the row."
            )
        raise CachepipeError(
            f"{self.file}, line {line}: {len(row)} fields, but the header on line "
            f"{self.line} names {width}. If that line is a title, set skip={self.line}. "
            "Otherwise check delimiter= and quoting=, or mend the row."
        )

    def _is_repeated_by(self, row: list[Any]) -> bool:
        first = str(row[0]).removeprefix("\ufeff")
        return [first, *row[1 : len(self.written)]] == self.written
