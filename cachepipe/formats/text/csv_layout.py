"""What a CSV file's first rows show: another delimiter, a title, spaces after the commas."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from typing import Any

from cachepipe.errors import CachepipeError

_DELIMITERS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}
_SAMPLE_ROWS = 20


def check_layout(text: str, name: str, skip: int, header: bool, dialect: dict[str, Any]) -> None:
    """Refuse a file that starts with `text` if the options given would misread it."""
    rows = _first_rows(text, dialect)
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
        other_widths = list(map(len, _first_rows(text, {**dialect, "delimiter": other})))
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


def _first_rows(text: str, dialect: dict[str, Any]) -> list[list[Any]]:
    """Return the first rows that are not blank, up to one that does not parse."""
    rows: list[list[Any]] = []
    with suppress(csv.Error, ValueError):  # reading the file itself reports it, with its line
        reader = csv.reader(_lines(text), strict=True, **dialect)
        rows.extend(islice((row for row in reader if row and not is_blank(row)), _SAMPLE_ROWS))
    return rows


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end
