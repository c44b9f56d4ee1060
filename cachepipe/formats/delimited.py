"""CSV and its kin: the `csv` module's rows, or an error where it would misread the file."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.formats.csv_layout import check_layout, is_blank
from cachepipe.formats.text import line_blocks
from cachepipe.limits import LINE_BYTES

_PLAIN_QUOTES = "If quotes are ordinary text in this file, set quoting=csv.QUOTE_NONE."


def read_csv(
    stream: BinaryIO,
    name: str,
    *,
    encoding: str = "utf-8",
    skip: int = 0,
    header: bool = False,
    strict: bool = True,
    **dialect: Any,
) -> Iterator[list[Any]]:
    """Yield rows as lists of fields, or with `header` as dicts. Empty lines are dropped.

    `strict=False` takes the file as the `csv` module does, without asking whether its quotes
    pair up, its delimiter is the stated one, or its first line is a title.
    """
    if not isinstance(header, bool):
        raise TypeError(f"header is True or False, not {header!r}. To pass over lines, set skip=.")
    blocks = line_blocks(stream, name, encoding, skip)
    first = next(blocks, None)
    if first is None:
        return
    # The module has one limit for the whole process, of 128 KB. _Lines bounds a row instead.
    csv.field_size_limit(2**31 - 1)
    if strict:
        check_layout(first[1], name, skip, header, dialect)
    lines = _Lines(chain([first], blocks), name)
    names = None
    rows: list[Any] = []
    for line, row in _rows(lines, name, skip, strict, dialect):
        if not header:
            rows.append(row)
        elif names is None:
            names = _Header(row, name, line)
        else:
            rows.append(names.label(row, line))
        if lines.block_ended and rows:
            yield rows
            rows, lines.block_ended = [], False
    if rows:
        yield rows


class _Lines:
    """Feeds the `csv` module, and stops it when an open quote swallows the rest of a file."""

    def __init__(self, blocks: Iterator[tuple[int, str]], name: str) -> None:
        self._blocks, self._name = blocks, name
        self.row_start = 1
        self.block_ended = False

    def __iter__(self) -> Iterator[str]:
        limit, row_bytes = LINE_BYTES.value, 0
        for first_line, text in self._blocks:
            yield from io.StringIO(text, newline="\n")
            self.block_ended = True
            row_bytes = row_bytes + len(text.encode()) if self.row_start <= first_line else 0
            if row_bytes > limit:
                subject = f"{self._name}, line {self.row_start}: a quoted field"
                raise CachepipeError(f"{LINE_BYTES.refusal(subject)} {_PLAIN_QUOTES}")


def _rows(
    lines: _Lines, name: str, skip: int, strict: bool, dialect: dict[str, Any]
) -> Iterator[tuple[int, list[Any]]]:
    """Yield each row that is not blank, with the line it starts on."""
    reader = csv.reader(lines, strict=strict, **dialect)
    # Half the world's TSV files quote fields, and in the other half a quote is text.
    quoting_in_doubt = strict and dialect.get("delimiter") == "\t" and "quoting" not in dialect
    lines.row_start = skip + 1
    try:
        for row in reader:
            line, lines.row_start = lines.row_start, skip + reader.line_num + 1
            if quoting_in_doubt and any("\n" in field and "\t" in field for field in row):
                raise CachepipeError(
                    f"{name}, line {line}: a field opens with a quote and takes in the next rows. "
                    f"{_PLAIN_QUOTES} If it is one field, set quoting=csv.QUOTE_MINIMAL."
                )
            if row and not (strict and is_blank(row)):
                yield line, row
    except csv.Error as error:
        raise CachepipeError(f"{name}, line {lines.row_start}: {_explain(error)}") from None
    except ValueError as error:
        if reader.dialect.quoting != csv.QUOTE_NONNUMERIC:
            raise
        raise CachepipeError(
            f"{name}, line {lines.row_start}: {error}. "
            "quoting=csv.QUOTE_NONNUMERIC takes every unquoted field for a number."
        ) from None


def _explain(error: csv.Error) -> str:
    if "unexpected end" in str(error):
        return f"a quote opens and never closes. {_PLAIN_QUOTES}"
    if "expected after" in str(error):
        return (
            f"text follows a field's closing quote. {_PLAIN_QUOTES} If a backslash escapes them, "
            'set escapechar="\\\\". If the fields are separated otherwise, set delimiter=.'
        )
    if "new-line character" in str(error):
        return "a carriage return stands inside a field. Quote the field, or remove it."
    return f"{error}."


class _Header:
    def __init__(self, row: list[Any], file: str, line: int) -> None:
        self._file, self._line = file, line
        self._names = list(row)
        while self._names and self._names[-1] == "":  # a spreadsheet's unused columns
            self._names.pop()
        if repeated := [name for name, count in Counter(self._names).items() if count > 1]:
            raise CachepipeError(
                f"{file}, line {line}: the header names {repeated[0]!r} more than once. Rename the "
                f"column, or if this line is not the header, set skip={line} to pass over it."
            )

    def _is_repeated_by(self, row: list[Any]) -> bool:
        first = str(row[0]).removeprefix("\ufeff")
        return [first, *row[1 : len(self._names)]] == self._names

    def label(self, row: list[Any], line: int) -> dict[str, Any]:
        width = len(self._names)
        if len(row) != width and (len(row) < width or any(field != "" for field in row[width:])):
            raise CachepipeError(
                f"{self._file}, line {line}: {len(row)} fields, but the header on line "
                f"{self._line} names {width}. If that line is a title, set skip={self._line}. "
                "Otherwise check delimiter= and quoting=, or mend the row."
            )
        # A lone column may well hold its own name.
        if width > 1 and row[1] == self._names[1] and self._is_repeated_by(row):
            raise CachepipeError(
                f"{self._file}, line {line}: the header comes again as a row, as in files that "
                "were joined. Remove that row, or list each of those files as a source."
            )
        return dict(zip(self._names, row, strict=False))
