"""The items of a file that is one JSON array, read a few at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from cachepipe.errors import CachepipeError
from cachepipe.formats.chunks import decoded
from cachepipe.formats.found import Found
from cachepipe.formats.text.lines import not_json
from cachepipe.limits import LINE_BYTES

_SPACE = re.compile(r"[ \t\r\n]*")
_GROWTH = 4
_ADVICE = "If the file has a value on each line, end its name with .jsonl."


def opens_one_array(start: str) -> bool:
    """Tell such a file by its first text. In JSON Lines, more may follow a first array."""
    line, _, rest = start.lstrip("\ufeff \t\r\n").partition("\n")
    if not line.startswith("["):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return not rest.strip()


def read_items(stream: BinaryIO, name: str, encoding: str) -> Iterator[Found]:
    text = _Text(stream, name, encoding)
    text.take("[")
    items: list[Any] = []
    lines: list[int] = []
    while text.next_mark() != "]" or lines:
        if text.has_read and items:
            yield Found(items, np.array(lines) - 1)
            items, lines, text.has_read = [], [], False
        lines.append(text.line)
        items.append(text.value())
        if text.next_mark() == "]":
            break
        text.take(",")
    text.take("]")
    text.take("")
    if items:
        yield Found(items, np.array(lines) - 1)


class _Text:
    """A position in a file's text, of which only the part ahead is held."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str) -> None:
        self._pieces = (text for _, text, _ in decoded(stream, name, encoding))
        self._name, self._decode = name, json.JSONDecoder().raw_decode
        self._text, self._at = "", 0
        self.line, self.has_read = 1, False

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
                f"{self._name}, line {self.line}: not one JSON array (expected {expected}, and "
                f"found {seen}). {_ADVICE}"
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
                raise not_json(self._name, line, error, _ADVICE) from None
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
            raise LINE_BYTES.refusal(f"{self._name}, line {self.line}: an item of the array")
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
