"""What a CSV file's first rows show: another delimiter, a title, spaces after the commas."""

import csv
import enum
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from cachepipe.errors import CachepipeError

_DELIMITERS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}
_SAMPLE_ROWS = 20
_START = 4096  # characters, within which a header's first field ends


class Quotes(enum.Enum):
    """What the quotes that open fields of TSV are."""

    ABSENT = enum.auto()
    ADDED = enum.auto()
    TEXT = enum.auto()
    UNCLEAR = enum.auto()


def check_layout(text: str, name: str, skip: int, header: bool, dialect: dict[str, Any]) -> None:
    """Refuse a file that starts with `text` if the options given would misread it."""
    rows = first_rows(text, dialect)
    problem = _other_delimiter(text, rows, header, dialect) or (
        _spaced_names(rows, dialect) if header else _title(rows)
    )
    if problem:
        raise CachepipeError(f"{name}, line {skip + 1}: {problem}")


def is_blank(row: list[Any]) -> bool:
    """Tell a line of spaces, or a spreadsheet's empty row. A lone `""` is a value."""
    if len(row) == 1:
        return isinstance(row[0], str) and row[0].isspace()
    return row[0] == "" and row.count("") == len(row)


def used_width(row: list[Any]) -> int:
    """Count the fields, without a spreadsheet's unused columns on the right."""
    width = len(row)
    while width and row[width - 1] == "":
        width -= 1
    return width


def certain_delimiter(text: str, dialect: dict[str, Any]) -> str | None:
    """Return the one other delimiter that makes a table, where the dialect's own makes none."""
    others = [
        mark for mark in _DELIMITERS if mark != dialect.get("delimiter", ",") and mark in text
    ]
    widths = list(map(len, first_rows(text, dialect))) if others else []
    if widths and widths[0] > 1 and len(set(widths)) == 1:
        return None
    found = []
    for other in others:
        rows = first_rows(text, {**dialect, "delimiter": other, "quoting": csv.QUOTE_MINIMAL})
        raw = first_rows(text, {**dialect, "delimiter": other, "quoting": csv.QUOTE_NONE})
        header, *below = list(map(len, rows if len(rows) > 1 else raw)) or [0]
        # Under a header that only this delimiter splits, an odd row is a fault of that row.
        least = len(below) / 2 if widths[:1] == [1] else len(below)
        if header > 1 and below.count(header) >= least:
            found.append(other)
    return found[0] if len(found) == 1 else None


def is_spaced(text: str, dialect: dict[str, Any]) -> bool:
    """Whether a space follows every delimiter of a header and of the rows below it."""
    if f"{dialect.get('delimiter', ',')} " not in text[:_START]:
        return False
    header, *below = first_rows(text, dialect) or [[]]
    if not (below and len(header) > 1 and all(name.startswith(" ") for name in header[1:])):
        return False
    return all(field[:1] in " " for row in below for field in row[1:] if '"' not in field)


def refuse_two_delimiters(text: str, name: str, dialect: dict[str, Any]) -> None:
    """Commas also make a table of "name;price, net" above "tea;1,5"."""
    others = [mark for mark in ";\t" if mark in text and "delimiter" not in dialect]
    widths = list(map(len, first_rows(text, dialect))) if others else []
    if len(widths) < 2 or min(widths) < 2:
        return
    for other in others:
        if list(map(len, first_rows(text, {**dialect, "delimiter": other}))) == widths:
            raise CachepipeError(
                f'{name}: both "," and {_DELIMITERS[other]} make a table of it. Set '
                f'delimiter={_DELIMITERS[other]} or delimiter=",".'
            )


def refuse_title(text: str, name: str, line: int, dialects: list[dict[str, Any]]) -> None:
    """Refuse text, which starts on `line`, whose table starts further down in any dialect."""
    for dialect in dialects:
        numbered = _numbered_rows(text, dialect)
        rows = [row for _, row in numbered]
        width = max(map(used_width, rows), default=0)
        start = next((n for n, row in enumerate(rows) if _could_name(row, width)), 0)
        table = rows[start:]
        if start == 0 and width > 1:
            return
        is_long = len(table) > (1 if dialect is dialects[0] else max(2, start))
        if start and is_long and len(set(map(len, table))) == 1:
            above = line - 1 + numbered[start][0]
            raise CachepipeError(
                f"{name}, line {line}: it seems to be a title, and the table to start on line "
                f"{above + 1}. Set skip={above}. If it is the header, set strict=False."
            )


def _could_name(row: list[str], width: int) -> bool:
    """Whether most of a table's columns would have a name. An index on the left needs none."""
    names = row[:width]
    unnamed = list(dropwhile(lambda name: name == "", names)).count("")
    return len(row) >= width and any(names) and unnamed < width / 2


def quotes_in(text: str, delimiter: str, *, is_start: bool) -> Quotes:
    """Tell whether a CSV writer put the quotes in some lines of TSV.

    It did if each quote is where it would put one, and it had a reason for some or quoted the
    header. It did not if a quote is out of place, and none is escaped. "Yes" alone tells nothing.
    """
    if '"' not in text or not (text.startswith('"') or f'{delimiter}"' in text or '\n"' in text):
        return Quotes.ABSENT
    mark = re.escape(delimiter)
    parts = re.split(rf'(?<![^{mark}\n])"((?:[^"]++|"")*+)(?:"(?![^{mark}\r\n])|\Z)', text)
    closed = parts[1::2] if parts[-1] else parts[1:-2:2]
    if any('"' in between for between in parts[::2]):
        are_escaped = '\\"' in text or any('"' in field for field in closed)
        return Quotes.UNCLEAR if are_escaped else Quotes.TEXT
    needs_quotes = re.compile(rf'\A\Z|["\r\n{mark}]').search
    is_header_quoted = is_start and "\n" not in parts[0]
    return Quotes.ADDED if is_header_quoted or any(map(needs_quotes, closed)) else Quotes.UNCLEAR


def other_dialects(dialect: dict[str, Any]) -> list[dict[str, Any]]:
    others = (mark for mark in _DELIMITERS if mark != dialect.get("delimiter", ","))
    return [{**dialect, "delimiter": mark, "quoting": csv.QUOTE_MINIMAL} for mark in others]


def _other_delimiter(
    text: str, rows: list[list[Any]], header: bool, dialect: dict[str, Any]
) -> str | None:
    delimiter = csv.reader((), **dialect).dialect.delimiter
    widths = list(map(len, rows))
    stated = "delimiter" in dialect or "dialect" in dialect
    if stated and not (header and widths[:1] == [1]):
        return None
    for other, spelled in _DELIMITERS.items():
        if other == delimiter or other not in text:
            continue
        other_widths = list(map(len, first_rows(text, {**dialect, "delimiter": other})))
        if _fits_better(other_widths, widths, header):
            remedy = "strict=False" if stated else f"delimiter={_DELIMITERS[delimiter]}"
            return (
                f"the fields seem to be separated by {spelled}. "
                f"Set delimiter={spelled}, or {remedy} if they are not."
            )
    return None


def _fits_better(other: list[int], widths: list[int], header: bool) -> bool:
    """Tell whether another delimiter makes a regular table, and a likelier one."""
    table = _below_title(other)
    if len(set(table)) != 1:
        return False
    if len(table) < len(other):  # a title above it, or one column of prose with a stray mark
        return len(table) > 2 and widths[:1] == [1] and len(table) > len(other) / 2
    if len(widths) < len(other) or len(set(widths)) > 1 or table[0] > widths[0]:
        return True
    return table[0] == widths[0] and not header and len(table) > 2  # as with "a;1,5"


def _spaced_names(rows: list[list[Any]], dialect: dict[str, Any]) -> str | None:
    names = rows[0][1:] if rows and "skipinitialspace" not in dialect else []
    if names and all(str(name).startswith(" ") for name in names):
        return (
            "a space follows each delimiter in the header. Set skipinitialspace=True to drop "
            "such spaces, or skipinitialspace=False to keep them."
        )
    return None


def _title(rows: list[list[Any]]) -> str | None:
    """With a header, the rows' failure to match it tells of a title. Here only its shape can."""
    widths = list(map(len, rows))
    table = _below_title(widths)
    bare = len(table) < len(widths) and len(set(table)) == 1
    padded = (
        len(rows) > 2
        and len(rows[0]) > 1
        and rows[0][1:].count("") == len(rows[0]) - 1
        and (len(rows[0]) > 2 or rows[0][0] == "sep=")
        and all("" not in row for row in rows[-2:])
    )
    if bare or padded:
        return (
            f"one field stands above rows of {widths[-1]}. If it is a title, set skip= to the "
            "number of lines above the table. If it is a row, set strict=False."
        )
    return None


def _below_title(widths: list[int]) -> list[int]:
    return list(dropwhile(lambda width: width == 1, widths))


def first_rows(text: str, dialect: dict[str, Any]) -> list[list[Any]]:
    """Return the first rows that are not blank, up to one that does not parse."""
    return [row for _, row in _numbered_rows(text, dialect)]


def _numbered_rows(text: str, dialect: dict[str, Any]) -> list[tuple[int, list[Any]]]:
    """Give each row with the number of lines above it."""
    rows: list[tuple[int, list[Any]]] = []
    with suppress(csv.Error, ValueError):  # reading the file itself reports it, with its line
        reader, above = csv.reader(_lines(text), strict=True, **dialect), 0
        for row in reader:
            if row and not is_blank(row):
                rows.append((above, row))
            if len(rows) == _SAMPLE_ROWS:
                break
            above = reader.line_num
    return rows


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end
