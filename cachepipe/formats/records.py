"""A stream's lines, CSV rows or JSON values, in blocks of about a megabyte."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.formats.delimited import read_csv
from cachepipe.formats.text import decoded, line_blocks, require_skip

__all__ = ["read_csv", "read_json", "read_jsonl", "read_lines"]


def read_lines(
    stream: BinaryIO, name: str, *, encoding: str = "utf-8", skip: int = 0
) -> Iterator[list[str]]:
    """Yield every line, blank ones too, without its LF or CRLF."""
    for _, text in line_blocks(stream, name, encoding, skip):
        yield _split(text)


def read_jsonl(
    stream: BinaryIO, name: str, *, encoding: str = "utf-8", skip: int = 0
) -> Iterator[list[Any]]:
    """Yield the value on each line that is not blank."""
    for first_line, text in line_blocks(stream, name, encoding, skip):
        values = []
        for number, line in enumerate(_split(text), first_line):
            if not line or line.isspace():
                continue
            try:
                values.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                advice = "If the file is one JSON document, use read_json."
                raise _not_json(name, number, error, advice) from None
        if values:
            yield values


def read_json(
    stream: BinaryIO, name: str, *, encoding: str = "utf-8", skip: int = 0
) -> Iterator[list[Any]]:
    """Yield the file's one document. It is held whole, so no limit on a line applies."""
    require_skip(skip)
    parts = "".join(text for _, text, _ in decoded(stream, name, encoding)).split("\n", skip)
    try:
        document = json.loads(parts[skip] if len(parts) > skip else "")
    except (ValueError, RecursionError) as error:
        advice = "If the file has a value on each line, use read_jsonl."
        raise _not_json(name, skip + 1, error, advice) from None
    del parts
    yield [document]


def _split(text: str) -> list[str]:
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _not_json(name: str, line: int, error: Exception, advice: str) -> CachepipeError:
    if not isinstance(error, json.JSONDecodeError):
        return CachepipeError(f"{name}, line {line}: Python cannot hold this JSON ({error}).")
    return CachepipeError(
        f"{name}, line {line + error.lineno - 1}, column {error.colno}: not valid JSON "
        f"({error.msg}). {advice} If it starts with a title, set skip= to pass over it."
    )
