"""The rows of a JSON file that is not JSON Lines. An array is read a few items at a time."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.formats import bad_lines
from cachepipe.formats.chunks import decoded
from cachepipe.formats.found import Found
from cachepipe.formats.suffixes import without_suffix
from cachepipe.formats.text import json_layouts
from cachepipe.formats.text.compressed import rewound
from cachepipe.formats.text.lines import not_json
from cachepipe.limits import LINE_BYTES

_SPACE = re.compile(r"[ \t\r\n]*")
_OBJECTS = re.compile(r"\[\s*[{\]]")
_GROWTH = 4
_SAMPLE_BYTES = 2**15
_MOST_ROWS = 2**14
ADVICE = "Check that the file is whole, and is one JSON document or has a value on each line."

_Rows = Iterator[tuple[int, Any]]  # each with its line


def is_document(stream: BinaryIO, name: str, encoding: str, skip: int) -> tuple[bool, BinaryIO]:
    """Tell such a file from JSON Lines by its first line. Also return the stream from its start.

    A file of one line could be either. It is a document if it is named so, or is a list of objects.
    """
    is_named_so, size = without_suffix(name).lower().endswith(".json"), _SAMPLE_BYTES
    data = b""
    while True:
        data += stream.read(size - len(data))
        whole = rewound(data, stream)
        below = data.decode(encoding, "replace").split("\n", skip)[skip:]
        start = "".join(below).lstrip("\ufeff \t\r\n")
        if start[:1] not in ("[", "{", ""):
            return False, whole
        end = min((at for at in map(start.find, "\r\n") if at >= 0), default=len(start))
        if start[end:].strip():
            return not (_is_json(start[:end]) or _has_bad_first_line(start[end:])), whole
        is_long_array = is_named_so and start.startswith("[") and end == len(start)
        if len(data) < size or size > LINE_BYTES.value or is_long_array:
            return is_named_so or bool(_OBJECTS.match(start)), whole
        size *= _GROWTH


def _has_bad_first_line(rest: str) -> bool:
    """No document has two whole objects in a row, with no comma between them."""
    lines = rest.strip().split("\n", 2)[:2] if bad_lines.are_skipped() else []
    return len(lines) == 2 and all(line.startswith("{") and _is_json(line) for line in lines)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


@dataclass(frozen=True)
class Documents:
    """How to find the rows in a file's documents."""

    field: str | None = None  # the key that they are under
    orient: str | None = None  # an object's layout, as pandas names it, or "row"
    wanted: frozenset[str] = frozenset()  # an object with all of these keys is a row
    on_doubt: Callable[[str], None] = lambda message: None  # told of a row that may be a table

    def read(self, stream: BinaryIO, name: str, encoding: str, skip: int = 0) -> Iterator[Found]:
        text = _Text(stream, name, encoding)
        text.skip_lines(skip)
        rows: list[Any] = []
        lines: list[int] = []
        for line, row in self._rows(text):
            if rows and (text.has_read or len(rows) == _MOST_ROWS):
                yield Found(rows, np.array(lines) - 1)
                rows, lines = [], []
            text.has_read = False
            rows.append(row)
            lines.append(line)
        if rows:
            yield Found(rows, np.array(lines) - 1)

    def _rows(self, text: "_Text") -> _Rows:
        if self.field is None and self.orient != "row" and text.next_mark() == "[":
            yield from _items(text)
            text.take("")
        is_first = True
        while text.next_mark():
            line = text.line
            if self.field is not None:
                keys: list[str] = []
                if not (yield from self._under(text, "", keys)):
                    raise CachepipeError(
                        f"{text.name}, line {line}: there is no key {self.field!r} for field=. "
                        f"{did_you_mean(self.field, keys) if keys else 'Take that option out.'}"
                    )
            else:
                value = text.value()
                is_alone = is_first and not text.next_mark()
                yield from self._within(value, text.name, line, is_alone=is_alone)
            is_first = False

    def _under(
        self, text: "_Text", path: str, keys: list[str]
    ) -> Generator[tuple[int, Any], None, bool]:
        """Yield the rows under `field` in the next value. Return whether it has that key."""
        if text.next_mark() != "{":
            return False
        is_found = False
        for _ in text.members("{", "}"):
            keys.append(key := f"{path}{text.value()}")
            text.take(":")
            mark, line = text.next_mark(), text.line
            if key == self.field and mark == "[":
                yield from _items(text)
            elif key == self.field and mark != "{":
                raise CachepipeError(
                    f"{text.name}, line {line}: the key {key!r} holds no list or object. Set "
                    "field= to the key of the records."
                )
            elif key == self.field:
                yield from self._within(text.value(), text.name, line, is_alone=True)
            elif mark == "{" and str(self.field).startswith(f"{key}."):
                is_found |= yield from self._under(text, f"{key}.", keys)
            elif mark == "[":
                for _ in _items(text):  # it may be too long to hold
                    pass
            else:
                text.value()
            is_found |= key == self.field
        return is_found

    def _within(self, value: Any, name: str, line: int, *, is_alone: bool) -> _Rows:
        orient = self.orient
        if orient is None and is_alone and isinstance(value, dict):
            orient = self._orient_of(value, name)
        try:
            rows = [value] if orient in (None, "row") else json_layouts.rows_of(value, str(orient))
        except ValueError as error:
            raise CachepipeError(f"{name}, line {line}: {error}. Check that option.") from None
        return ((line, row) for row in rows)

    def _orient_of(self, document: dict[str, Any], name: str) -> str | None:
        if orient := json_layouts.certain_orient(document):
            return orient
        is_row = self.wanted and self.wanted <= document.keys()
        if doubt := json_layouts.doubt_about(document):
            if doubt.is_strong and not is_row:
                raise CachepipeError(f"{name}: {doubt.message}")
            if not is_row:
                self.on_doubt(f"{name}: {doubt.message}")
        return None


def _items(text: "_Text") -> _Rows:
    for _ in text.members("[", "]"):
        yield text.line, text.value()


class _Text:
    """A position in a file's text, of which only the part ahead is held."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str) -> None:
        self._pieces = (text for _, text, _ in decoded(stream, name, encoding))
        self.name, self._decode = name, json.JSONDecoder().raw_decode
        self._text, self._at = "", 0
        self.line, self.has_read = 1, False

    def skip_lines(self, count: int) -> None:
        while self.line <= count and (self._at < len(self._text) or self._read_more()):
            self._move_to(self._text.find("\n", self._at) + 1 or len(self._text))

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stop at the start of each member of an array or an object, for the caller to take it."""
        self.take(opening)
        has_more = self.next_mark() != closing
        while has_more:
            yield
            if has_more := self.next_mark() != closing:
                self.take(",")
                self.next_mark()
        self.take(closing)

    def next_mark(self) -> str:
        """Pass over white space, and return the next character, or "" at the file's end."""
        while True:
            self._move_to(_end_of_space(self._text, self._at))
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> None:
        if (found := self.next_mark()) != mark:
            expected, seen = (repr(each) if each else "the file's end" for each in (mark, found))
            raise CachepipeError(
                f"{self.name}, line {self.line}: not valid JSON (expected {expected}, and "
                f"found {seen}). {ADVICE}"
            )
        self._move_to(self._at + len(mark))

    def value(self) -> Any:
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if self._may_be_cut_off(error) and self._read_more():
                    continue
                first_line = self.line - self._text.count("\n", 0, self._at)
                line = first_line if isinstance(error, json.JSONDecodeError) else self.line
                raise not_json(self.name, line, error, ADVICE) from None
            if len(self._text) - end > len("e+") or not self._read_more():  # a number may go on
                self._move_to(end)
                return value

    def _may_be_cut_off(self, error: Exception) -> bool:
        return isinstance(error, json.JSONDecodeError) and (
            len(self._text) - error.pos < len("-Infinity") + 4 or "Unterminated" in error.msg
        )

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """An item that is cut off is parsed again from its start, so its text grows by a factor."""
        held, limit = len(self._text) - self._at, LINE_BYTES.value
        if held > limit:
            refusal = LINE_BYTES.refusal(f"{self.name}, line {self.line}: one value")
            raise CachepipeError(f"{refusal} If the rows are under one of its keys, set field=.")
        pieces, size = [self._text[self._at :]], held
        for piece in self._pieces:
            pieces.append(piece)
            if (size := size + len(piece)) > min(_GROWTH * held, limit):
                break
        if size > held:
            self._text, self._at, self.has_read = "".join(pieces), 0, True
        return size > held


def _end_of_space(text: str, start: int) -> int:
    return _SPACE.match(text, start).end()  # type: ignore[union-attr]
