"""Pipes from `(name, stream)` to lines, rows and JSON values.

They take text streams as well as binary ones, and keep blank rows, as `formats.records` does not.
"""

import csv
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from torch.utils.data import IterDataPipe

from cachepipe.compat.datapipes.base import DataPipe, OneForOne, method, shown
from cachepipe.compat.old_errors import reworded
from cachepipe.errors import whole_number
from cachepipe.formats.chunks import undecodable


class _FromLines(IterDataPipe[Any]):
    def __init__(
        self,
        source_datapipe: DataPipe,
        skip_lines: int,
        decode: bool,
        encoding: str,
        errors: str | None,
        return_path: bool,
    ) -> None:
        self.source_datapipe = source_datapipe
        self.skip_lines = whole_number("skip_lines", skip_lines)
        self.decode, self.encoding, self.errors = decode, encoding, errors
        self.return_path = return_path

    def _records(self, lines: Iterable[Any]) -> Iterable[Any]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        for name, stream in self.source_datapipe:
            with closing(stream):
                records = self._records(self._lines(name, stream))
                yield from zip(itertools.repeat(name), records) if self.return_path else records

    def _lines(self, name: str, stream: Iterable[Any]) -> Iterator[Any]:
        splits_as_bytes = b"\0" not in "a".encode(self.encoding)
        for index, line in itertools.islice(enumerate(stream), self.skip_lines, None):
            if self.decode and isinstance(line, bytes):
                if not splits_as_bytes:
                    raise ValueError(
                        f"The lines of {shown(name)} cannot be found before it is decoded. "
                        f'Open it as text: FileOpener(..., mode="t", encoding={self.encoding!r}).'
                    )
                try:
                    line = line.decode(self.encoding, self.errors or "strict")
                except UnicodeDecodeError as error:
                    failure = undecodable(shown(name), self.encoding, error, index + 1)
                    raise reworded(error, f'{failure} errors="ignore" drops such bytes.') from None
            yield line if index else _without_bom(line)


def _without_bom(text: Any) -> Any:
    return text.removeprefix("\ufeff") if isinstance(text, str) else text


@method("readlines")
class LineReader(_FromLines):
    """Give `(name, line)` for each line of each file.

    Args:
        source_datapipe: Pairs of a name and an open file.
        skip_lines: The number of lines to pass over at the start of each file.
        decode: Whether to decode the lines of a binary file.
        encoding: The encoding to decode them with.
        errors: As for `bytes.decode`. By default, invalid bytes are an error.
        strip_newline: Whether to remove the line's end.
        return_path: With False, give the line alone.

    Example:
        >>> import io
        >>> files = [("a", io.BytesIO(b"rain\\n"))]
        >>> list(LineReader(files, decode=True))
        [('a', 'rain')]
    """

    def __init__(
        self,
        source_datapipe: DataPipe,
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str | None = None,
        return_path: bool = True,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, decode, encoding, errors, return_path)
        self.strip_newline = strip_newline

    def _records(self, lines: Iterable[Any]) -> Iterable[Any]:
        if not self.strip_newline:
            return lines
        return (line.strip("\r\n" if isinstance(line, str) else b"\r\n") for line in lines)


class _FromCSV(_FromLines):
    def __init__(
        self,
        source_datapipe: DataPipe,
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str | None = None,
        return_path: bool = False,
        as_tuple: bool = False,
        **fmtparams: Any,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, decode, encoding, errors, return_path)
        self.as_tuple, self.fmtparams = as_tuple, fmtparams

    def reset(self) -> None:
        """torch calls this as each pass starts, in whichever process runs it."""
        csv.field_size_limit(2**31 - 1)  # the default is 128 KB, and holds for the whole process


@method("parse_csv")
class CSVParser(_FromCSV):
    """Give each row of CSV files as a list of fields.

    Args:
        source_datapipe: Pairs of a name and an open file.
        skip_lines: The number of lines to pass over at the start of each file.
        decode: Whether to decode the lines of a binary file.
        encoding: The encoding to decode them with.
        errors: As for `bytes.decode`. By default, invalid bytes are an error.
        return_path: Give `(name, row)`.
        as_tuple: Give tuples in place of lists.
        fmtparams: Passed to `csv.reader`.

    Example:
        >>> import io
        >>> files = [("a", io.BytesIO(b"x,y\\n"))]
        >>> list(CSVParser(files))
        [['x', 'y']]
    """

    def _records(self, lines: Iterable[Any]) -> Iterable[Any]:
        rows = csv.reader(lines, **self.fmtparams)
        return map(tuple, rows) if self.as_tuple else rows


@method("parse_csv_as_dict")
class CSVDictParser(_FromCSV):
    """Give each row of CSV files as a dict, by the names in the first row.

    Args:
        source_datapipe: Pairs of a name and an open file.
        skip_lines: The number of lines to pass over at the start of each file.
        decode: Whether to decode the lines of a binary file.
        encoding: The encoding to decode them with.
        errors: As for `bytes.decode`. By default, invalid bytes are an error.
        return_path: Give `(name, row)`.
        as_tuple: Ignored.
        fmtparams: Passed to `csv.DictReader`.

    Example:
        >>> import io
        >>> files = [("a", io.BytesIO(b"x\\n1\\n"))]
        >>> list(CSVDictParser(files))
        [{'x': '1'}]
    """

    def _records(self, lines: Iterable[Any]) -> Iterable[Any]:
        return csv.DictReader(lines, **self.fmtparams)


@method("parse_json_files")
class JsonParser(OneForOne):
    """Give `(name, value)` for each JSON file.

    Args:
        source_datapipe: Pairs of a name and an open file.
        kwargs: Passed to `json.loads`.

    Example:
        >>> import io
        >>> files = [("a", io.BytesIO(b"[1]"))]
        >>> list(JsonParser(files))
        [('a', [1])]
    """

    def __init__(self, source_datapipe: DataPipe, **kwargs: Any) -> None:
        self.source_datapipe, self.kwargs = source_datapipe, kwargs

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for name, stream in self.source_datapipe:
            with closing(stream):
                try:
                    value = json.loads(_without_bom(stream.read()), **self.kwargs)
                except (json.JSONDecodeError, UnicodeDecodeError) as error:
                    raise reworded(
                        error,
                        f"{shown(name)} is not valid JSON: {error}. If it has a value on each "
                        "line, use readlines and json.loads.",
                    ) from None
            yield name, value


@method("lines_to_paragraphs")
class ParagraphAggregator(IterDataPipe[Any]):
    """Join lines into `(name, paragraph)`, up to an empty line or another name.

    Args:
        source_datapipe: Pairs of a name and a line.
        joiner: Turns a list of lines into a paragraph. By default it puts newlines between them.

    Example:
        >>> from cachepipe.compat.datapipes import IterableWrapper
        >>> lines = IterableWrapper([("a", "x"), ("a", "y"), ("a", ""), ("a", "z")])
        >>> list(lines.lines_to_paragraphs(" ".join))
        [('a', 'x y'), ('a', 'z')]
    """

    def __init__(
        self, source_datapipe: DataPipe, joiner: Callable[[list[Any]], Any] = "\n".join
    ) -> None:
        self.source_datapipe, self.joiner = source_datapipe, joiner

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        runs = itertools.groupby(self.source_datapipe, lambda item: (item[0], bool(item[1])))
        for (name, has_text), run in runs:
            if has_text:
                yield name, self.joiner([line for _, line in run])
