"""`columns=`: from a file's rows to dicts of the stated columns and types.

These functions define the result and word the errors. `column_casts` does the same work on Arrow.
"""

from collections.abc import Callable, Iterable
from typing import Any

from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.formats.text.column_types import Unfit, json_parser, text_parser
from cachepipe.frozen import frozen_value
from cachepipe.patterns import regex

Types = tuple[tuple[str, str | None], ...]  # each name, with its type if one is stated
Row = dict[str, Any]
_Parsers = list[tuple[str, str | None, Callable[[Any], Any]]]

_QUOTED = regex(r'"(?:[^"]|"")*"')


@frozen_value
class CsvColumns:
    """A record is a dict if the file has a header, and a list if not."""

    types: Types | None  # with None, all that the header names
    decimal: str = "."
    # The options that an error about a row may advise.
    unstated: tuple[str, ...] = ()
    is_toml: bool = False  # how the advice spells an option
    commas: frozenset[str] = frozenset()  # the columns whose decimal mark is a comma all the same
    na_values: frozenset[str] = frozenset()  # the fields that are None in any column

    def types_under(self, header: Iterable[str]) -> Types:
        return self.types or tuple((name, None) for name in header)

    def decimal_in(self, name: str) -> str:
        return "," if name in self.commas else self.decimal

    def _parser(self, name: str, kind: str | None) -> Callable[[str], Any]:
        parse, na_values = text_parser(kind or "string", self.decimal_in(name)), self.na_values
        return (lambda text: None if text in na_values else parse(text)) if na_values else parse

    def converter(self, file: str) -> Callable[[Any], Row]:
        types = self.types or ()
        parsers: _Parsers = [(name, kind, self._parser(name, kind)) for name, kind in types]
        names = [name for name, _ in types]

        def convert(record: Any) -> Row:
            if isinstance(record, list):
                if "skipinitialspace" in self.unstated:
                    self._refuse_spaced(file, record)
                record = self._labelled(file, record, names)
            if "quoting" in self.unstated:
                _refuse_quoted(file, record)
            try:
                return _converted(file, record, parsers) if parsers else record
            except KeyError:
                respelled = {name: record[self.in_header(file, name, record)] for name in names}
                return _converted(file, respelled, parsers)

        return convert

    def in_header(self, file: str, name: str, header: Iterable[str]) -> str:
        """Letter case and outer spaces are forgiven, if that leaves one column."""
        alike = spellings_of(name, header)
        if len(alike) != 1:
            raise CachepipeError(
                f"{file}: the header has no column {name!r}. {did_you_mean(name, header)} If the "
                f"first line is a row, set {self._option('header', False)}; if it is a title, "
                f"{self._option('skip', 1)}; and if its fields were not told apart, `delimiter`."
            )
        return alike[0]

    def _option(self, name: str, value: object) -> str:
        return f"{name} = {str(value).lower()}" if self.is_toml else f"{name}={value}"

    def _refuse_spaced(self, file: str, fields: list[str]) -> None:
        if len(fields) > 1 and all(field.startswith(" ") for field in fields[1:]):
            raise CachepipeError(
                f"{file}: a space follows each delimiter in the row {_shown(fields)}. Set "
                f"{self._option('skipinitialspace', True)} to drop such spaces, or "
                f"{'false' if self.is_toml else False} to keep them."
            )

    def _labelled(self, file: str, fields: list[str], names: list[str]) -> Row:
        if len(fields) != len(names) and (len(fields) < len(names) or any(fields[len(names) :])):
            choosing = "" if self.is_toml else " To find columns by name, set header=True."
            raise CachepipeError(
                f"{file}: `columns` names {len(names)} fields, but the row {_shown(fields)} has "
                f"{len(fields)}. Check `columns`, `delimiter` and `quoting`. If it is a title, set "
                f"{self._option('skip', 1)}.{choosing}"
            )
        if all(f.strip().lower() == name.lower() for f, name in zip(fields, names, strict=False)):
            raise CachepipeError(
                f"{file}: the row {_shown(fields)} is a header. Set "
                f"{self._option('header', True)}, or {self._option('skip', 1)}. If it is a row "
                "like any other, give a column another name."
            )
        return dict(zip(names, fields, strict=False))


@frozen_value
class JsonColumns:
    types: Types
    is_toml: bool = False
    may_lack: bool = False  # whether a column with no type is left out of a row that lacks it

    def converter(self, file: str) -> Callable[[Any], Row]:
        parsers: _Parsers = [
            (name, kind, json_parser(kind, self._keeps_any(name)) if kind else lambda value: value)
            for name, kind in self.types
        ]
        optional = {name: None for name, kind in self.types if kind and kind.endswith("?")}

        def convert(record: Any) -> Row:
            if not isinstance(record, dict):
                raise CachepipeError(
                    f"{file}: `columns` needs an object on each line, but one holds "
                    f"{_shown(record)}. Take `columns` out to keep such values as they are."
                )
            present = [p for p in parsers if p[1] or p[0] in record] if self.may_lack else parsers
            try:
                return _converted(file, optional | record, present)
            except KeyError as absent:
                raise CachepipeError(
                    f"{file}: the row {_shown(record)} has no key {absent}. "
                    f"{did_you_mean(absent.args[0], record)} "
                    'If a row may lack it, end its type with a question mark, as in "string?".'
                ) from None

        return convert

    def _keeps_any(self, name: str) -> str:
        if self.is_toml:
            return f"set json = [{name!r}]"
        return f"give its type as None, and cache it with json=[{name!r}]"


def spellings_of(name: str, header: Iterable[str]) -> list[str]:
    if name in header:
        return [name]
    return [known for known in header if known.strip().casefold() == name.strip().casefold()]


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
