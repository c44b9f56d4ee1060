"""A CSV or TSV file that no one has described: its layout is worked out where that is certain."""

import csv
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, BinaryIO, Self

from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.formats.chunks import Chunk, line_chunks
from cachepipe.formats.found import AsArrow, Found
from cachepipe.formats.text import csv_layout
from cachepipe.formats.text.column_types import NO_VALUE
from cachepipe.formats.text.columns import CsvColumns, Types, spellings_of
from cachepipe.formats.text.csv_header import distinct_names, reads_as_data
from cachepipe.formats.text.csv_layout import Quotes
from cachepipe.formats.text.csv_rows import Check, CsvReader, Header, allow_long_fields

_SEP_LINE = re.compile(rb'("?)sep=([^\r\n"])\1[,;\t]*\r?\n', re.IGNORECASE)  # as Excel reads it


@dataclass(frozen=True)
class TableOptions:
    """What was stated. Most mean what they do to `pandas.read_csv`."""

    encoding: str = "utf-8"
    skip: int = 0
    is_tsv: bool = False
    strict: bool = True
    header: bool | None = None
    header_row: int = 0
    names: Sequence[str] | None = None
    usecols: Sequence[str] | None = None
    dtype: Mapping[str, str | None] | None = None
    decimal: str | None = None
    skip_blank_lines: bool = True
    na_values: Sequence[str] | None = None
    keep_default_na: bool = True
    dialect: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        own = {each.name for each in fields(cls)} & options.keys()
        dialect = {name: value for name, value in options.items() if name not in own}
        return cls(**{name: options[name] for name in own}, dialect=dialect)

    @property
    def has_header(self) -> bool:
        return (bool(self.header_row) or not self.names) if self.header is None else self.header


class Table:
    """It reads the file's start at once, and checks it unless an earlier pass has."""

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        options: TableOptions,
        columns: CsvColumns,
        *,
        is_checked: bool,
    ) -> None:
        self._name, self._options, self._columns = name, options, columns
        self._chunks = line_chunks(stream, name, options.encoding, options.skip, is_table=True)
        self._dialect, self._checks = dict(options.dialect), options.strict and not is_checked
        self._quotes: Quotes | None = None  # if the file is to tell how it is quoted
        self.header: Header | None = None
        self._is_delimiter_known = False
        allow_long_fields()
        first = next(self._chunks, Chunk(name, options.encoding, 1, b""))
        self._first = self._rest = self._settle_dialect(first)
        if options.has_header:
            self._read_header()
        else:
            self._name_fields()

    @property
    def names(self) -> list[str]:
        """The columns that `usecols` leaves."""
        names, wanted = self.header.names if self.header else [], self._options.usecols
        for name in wanted or () if names else ():
            if name not in names:
                raise CachepipeError(
                    f"{self._name} has no column {name!r} for usecols=. {did_you_mean(name, names)}"
                )
        return [name for name in names if not wanted or name in wanted]

    @property
    def unused(self) -> list[str]:
        """The columns on the right with no name in the header, as a spreadsheet's spare ones."""
        header = self.header
        return header.names[len(header.written) :] if header and header.written else []

    @property
    def decimals(self) -> str:
        """The marks that its floats may have. Semicolons are used where a comma is the mark."""
        return self._options.decimal or (".," if self._dialect.get("delimiter") == ";" else ".")

    @property
    def missing(self) -> list[str]:
        """The fields that are None in a column of numbers."""
        options = self._options
        return [*(NO_VALUE if options.keep_default_na else ()), *(options.na_values or ())]

    def present(self, types: Types) -> Types:
        """Return the stated columns that the file has or must have."""
        if self.header is None:
            return types
        names = self.header.names
        found = [name for name, _ in types if spellings_of(name, names)]
        needed = tuple(
            (name, kind)
            for name, kind in types
            if name in found or (kind and not kind.endswith("?"))
        )
        return needed if found else types

    def rows(
        self,
        types: Types | None,
        arrow: AsArrow | None,
        commas: frozenset[str] = frozenset(),
        check: Check = lambda rows: None,
    ) -> Generator[Found, None, None]:
        """Yield dicts of the columns in `types`, or with None all fields as they are."""
        na_values = frozenset(self._options.na_values or () if types else ())
        columns = replace(self._columns, types=types, commas=commas, na_values=na_values)
        chunks: Iterator[Chunk] = (c for c in chain([self._rest], self._chunks) if c.data)
        if self._quotes is Quotes.ABSENT:
            with_quotes: list[Chunk] = []
            plain = self._until_quotes(chunks, with_quotes)
            yield from self._reader().found(
                plain, self.header, self._in_doubt(columns), arrow, check
            )
            if not with_quotes:
                return
            self._settle_quoting(with_quotes[0].text(), is_start=False)
            chunks = chain(with_quotes, chunks)
        yield from self._reader().found(chunks, self.header, self._in_doubt(columns), arrow, check)

    def _reader(self) -> CsvReader:
        keeps_blanks = not self._options.skip_blank_lines
        return CsvReader(
            self._first, self._options.strict, self._dialect, keeps_blanks=keeps_blanks
        )

    def _in_doubt(self, columns: CsvColumns) -> CsvColumns:
        """Have a field in quotes refused, if it is unclear whether they are part of it."""
        unstated = [option for option in columns.unstated if option != "quoting"]
        if self._quotes is Quotes.UNCLEAR:
            unstated.append("quoting")
        return replace(columns, unstated=tuple(unstated))

    def _until_quotes(self, chunks: Iterator[Chunk], held: list[Chunk]) -> Iterator[Chunk]:
        """Yield the chunks in which no field opens with a quote, and hold the first other one."""
        openings = (b'\n"', f'{self._dialect["delimiter"]}"'.encode())
        for chunk in chunks:
            data = chunk.data
            if b'"' in data and (data.startswith(b'"') or any(map(data.__contains__, openings))):
                held.append(chunk)
                return
            yield chunk

    def _settle_dialect(self, first: Chunk) -> Chunk:
        """Return the chunk without a line that names the delimiter."""
        options, dialect = self._options, self._dialect
        if line := _SEP_LINE.match(first.data):
            dialect.setdefault("delimiter", line[2].decode("latin-1"))
            first = first.after(1)
        self._is_delimiter_known = "delimiter" in dialect
        if options.is_tsv:
            dialect.setdefault("delimiter", "\t")
        text, found = first.text(), None
        is_one_column = (
            not options.has_header and len(options.names or self._columns.types or ()) == 1
        )
        if options.strict and not (is_one_column or self._is_delimiter_known):
            raw = {"quoting": csv.QUOTE_NONE} if options.is_tsv else {}
            if found := csv_layout.certain_delimiter(text, raw | dialect):
                dialect["delimiter"], self._is_delimiter_known = found, True
        is_tsv = options.is_tsv if found is None else found == "\t"
        if is_tsv and "quoting" not in dialect:
            self._settle_quoting(text, is_start=options.has_header)
        if options.has_header and options.strict and csv_layout.is_spaced(text, dialect):
            dialect.setdefault("skipinitialspace", True)
        return first

    def _settle_quoting(self, text: str, *, is_start: bool) -> None:
        """Half the world's TSV files quote fields, and in the other half a quote is text."""
        self._quotes = csv_layout.quotes_in(text, self._dialect["delimiter"], is_start=is_start)
        self._dialect["quoting"] = csv.QUOTE_NONE
        if self._quotes is Quotes.ADDED:  # while it is unstated, a field may not take in rows
            del self._dialect["quoting"]

    def _read_header(self) -> None:
        options, reader = self._options, self._reader()
        for count in range(options.header_row + 1):
            start = self._rest
            if count == options.header_row and self._checks:
                self._check_start(start)
            if (split := reader.split_first(start, self._chunks)) is None:
                return
            line, row, self._rest = split
        used = csv_layout.used_width(row)
        names = list(options.names or distinct_names(row, used))
        if not used <= len(names) <= len(row):
            raise CachepipeError(
                f"{self._name}, line {line}: {len(row)} fields, but names= has {len(names)}. "
                "Give a name for each, and check delimiter=."
            )
        self.header = Header(self._name, line, names, row[:used])

    def _check_start(self, start: Chunk) -> None:
        name, dialect, options, text = self._name, self._dialect, self._options, start.text()
        first, *below = csv_layout.first_rows(text, dialect) or [[]]
        stated = [column for column, _ in self._columns.types or ()]
        is_named = any(spellings_of(column, first) for column in stated)
        if not self._is_delimiter_known:
            csv_layout.refuse_two_delimiters(text, name, dialect)
        if not (is_named or options.names):
            others = [] if self._is_delimiter_known else csv_layout.other_dialects(dialect)
            csv_layout.refuse_title(text, name, start.line, [dialect, *others])
        csv_layout.check_layout(text, name, start.line - 1, True, dialect)
        is_stated = is_named or options.header or options.header_row
        if first and not is_stated and reads_as_data(first, below):
            raise CachepipeError(
                f"{name}, line {start.line}: {_shown(first)} reads as a row, and not as a header. "
                "If it is a row, set header=False, with names=[...] to name the columns. If it is "
                "the header, set header=True."
            )

    def _name_fields(self) -> None:
        options, text = self._options, self._first.text()
        if self._checks:
            csv_layout.check_layout(text, self._name, self._first.line - 1, False, self._dialect)
        if options.names or not self._columns.types:
            [first, *_] = csv_layout.first_rows(text, self._dialect) or [[]]
            names = list(options.names or map(str, range(len(first))))
            self.header = Header(self._name, None, names, [])


def refuse_unlike(first: Header, other: Header) -> None:
    """Refuse a file whose first line is as wide as the first file's header, and shares no name."""
    if len(first.written) == len(other.written) > 0 and set(first.names).isdisjoint(other.names):
        raise CachepipeError(
            f"{other.file} starts with {_shown(other.written)}, but the header of {first.file} is "
            f"{_shown(first.written)}. If it has no header, add that line to it; if no file has "
            "one, set header=False. If both are headers, set header=True to get all their columns."
        )


def _shown(row: list[str]) -> str:
    text = repr(row)
    return text if len(text) <= 120 else f"{text[:120]}..."
