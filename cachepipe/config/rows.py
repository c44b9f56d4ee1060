"""The functions in the pipes that TOML entries describe.

Users' keys hold these names and versions, so raise a version whenever its results change.
"""

import fnmatch
import io
import re
from collections.abc import Callable
from typing import Any

from cachepipe.config.values import Unfit, json_parser, text_parser
from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.formats.text import decoded
from cachepipe.store import versioned

Columns = tuple[tuple[str, str | None], ...]  # each name, with its type if one is stated
Row = dict[str, Any]
_Parsers = list[tuple[str, str | None, Callable[[Any], Any]]]

_QUOTED = re.compile(r'"(?:[^"]|"")*"')


@versioned("config.matches", 1)
def matches(pattern: str, member: Any) -> bool:
    return bool(member.name == pattern or fnmatch.fnmatchcase(member.name, pattern))


@versioned("config.member_name", 1)
def member_name(template: str, line: str) -> str:
    return template.replace("{}", line)


@versioned("config.is_not_blank", 1)
def is_not_blank(line: str) -> bool:
    return bool(line.strip())


@versioned("config.lines_with_no_blanks", 1)
def lines_with_no_blanks(records: list[tuple[str, str]]) -> list[str]:
    for file, line in records:
        if not line.strip():
            raise CachepipeError(
                f'{file} has a blank line. Set blank_lines = "skip" to drop such lines, or "keep" '
                "if they are rows, as between paragraphs or in files that pair up line by line."
            )
    return [line for _, line in records]


@versioned("config.file_row", 1)
def file_row(encoding: str | None, file: Any) -> Row:
    if encoding is None:
        return {"name": file.name, "data": file.read()}
    text = "".join(text for _, text, _ in decoded(io.BytesIO(file.read()), file.name, encoding))
    return {"name": file.name, "text": text.replace("\r\n", "\n").replace("\r", "\n")}


@versioned("config.csv_rows", 1)
def csv_rows(
    columns: Columns | None, decimal: str, unstated: tuple[str, ...], records: list[tuple[str, Any]]
) -> list[Row]:
    """A record is a dict if the file has a header, and a list if not.

    `unstated` are the options that a row may show the need of, which is then an error.
    """
    parsers: _Parsers = [(n, t, text_parser(t or "string", decimal)) for n, t in columns or ()]
    names = [name for name, _, _ in parsers]
    rows = []
    for file, record in records:
        if isinstance(record, list):
            if "skipinitialspace" in unstated:
                _refuse_spaced(file, record)
            record = _labelled(file, record, names)
        if "quoting" in unstated:
            _refuse_quoted(file, record)
        try:
            rows.append(_converted(file, record, parsers) if parsers else record)
        except KeyError:
            respelled = {name: record[_in_header(file, name, record)] for name in names}
            rows.append(_converted(file, respelled, parsers))
    return rows


@versioned("config.json_rows", 1)
def json_rows(columns: Columns, records: list[tuple[str, Any]]) -> list[Row]:
    parsers: _Parsers = [(n, t, json_parser(t) if t else lambda value: value) for n, t in columns]
    optional = {name: None for name, kind in columns if kind and kind.endswith("?")}
    rows = []
    for file, record in records:
        if not isinstance(record, dict):
            raise CachepipeError(
                f"{file}: `columns` needs an object on each line, but one holds {_shown(record)}. "
                "Take `columns` out to keep such values as they are."
            )
        try:
            rows.append(_converted(file, optional | record, parsers))
        except KeyError as absent:
            raise CachepipeError(
                f"{file}: the row {_shown(record)} has no key {absent}. "
                f"{did_you_mean(absent.args[0], record)} "
                'If a row may lack it, end its type with a question mark, as in "string?".'
            ) from None
    return rows


def _converted(file: str, record: Row, parsers: _Parsers) -> Row:
    row = {}
    for name, kind, parse in parsers:
        try:
            row[name] = parse(record[name])
        except Unfit as advice:
            raise CachepipeError(
                f"{file}: the column {name!r} is of type {kind}, but holds {_shown(record[name])} "
                f"in the row {_shown(record)}. {advice}"
            ) from None
    return row


def _in_header(file: str, name: str, header: Row) -> str:
    """Letter case and outer spaces are forgiven, if that leaves one column."""
    if name in header:
        return name
    alike = [known for known in header if known.strip().casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise CachepipeError(
            f"{file}: the header has no column {name!r}. {did_you_mean(name, header)} If the first "
            "line is a row, set header = false; if it is a title, skip = 1; and if its fields were "
            "not told apart, `delimiter`."
        )
    return alike[0]


def _refuse_spaced(file: str, fields: list[str]) -> None:
    if len(fields) > 1 and all(field.startswith(" ") for field in fields[1:]):
        raise CachepipeError(
            f"{file}: a space follows each delimiter in the row {_shown(fields)}. Set "
            "skipinitialspace = true to drop such spaces, or false to keep them."
        )


def _labelled(file: str, fields: list[str], names: list[str]) -> Row:
    if len(fields) != len(names) and (len(fields) < len(names) or any(fields[len(names) :])):
        raise CachepipeError(
            f"{file}: `columns` names {len(names)} fields, but the row {_shown(fields)} has "
            f"{len(fields)}. Check `columns`, `delimiter` and `quoting`. If it is a title, set "
            "skip = 1."
        )
    if all(f.strip().lower() == name.lower() for f, name in zip(fields, names, strict=False)):
        raise CachepipeError(
            f"{file}: the row {_shown(fields)} is a header. Set header = true, or skip = 1. If it "
            "is a row like any other, give a column another name."
        )
    return dict(zip(names, fields, strict=False))


def _refuse_quoted(file: str, record: Row) -> None:
    for text in (*record, *record.values()):
        if text.startswith('"') and _QUOTED.fullmatch(text):
            raise CachepipeError(
                f"{file}: the field {_shown(text)} stands in quotes, which in a TSV file may or "
                'may not be part of it. Set quoting = "QUOTE_NONE" to keep them, or '
                'quoting = "QUOTE_MINIMAL" if a spreadsheet or a CSV writer added them.'
            )


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:120]}..."
