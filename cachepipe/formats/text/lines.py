"""A stream's lines, or its one JSON document."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from cachepipe.arrow.buffers import is_utf8, spans
from cachepipe.errors import CachepipeError
from cachepipe.formats.chunks import decodable, decoded, line_chunks, require_skip
from cachepipe.formats.found import AsArrow, Found, is_worth_arrow


def read_lines(
    stream: BinaryIO, name: str, *, encoding: str = "utf-8", skip: int = 0
) -> Iterator[list[str]]:
    """Yield every line, blank ones too, without its LF or CRLF."""
    for chunk in line_chunks(stream, name, encoding, skip):
        yield split_lines(chunk.text())


def found_lines(
    stream: BinaryIO, name: str, *, encoding: str, skip: int, arrow: AsArrow | None
) -> Iterator[Found]:
    """Like `read_lines`, with line numbers. With `arrow`, a long file gives one column."""
    for number, chunk in enumerate(decodable(line_chunks(stream, name, encoding, skip))):
        if number == 0 and not is_worth_arrow(chunk):
            arrow = None
        rows = (arrow and _as_column(chunk.data)) or split_lines(chunk.text())
        yield Found(rows, range(chunk.line - 1, chunk.line - 1 + len(rows)))


def _as_column(data: bytes) -> pa.RecordBatch | None:
    if len(data) >= 2**31 or not is_utf8(data):
        return None
    view = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(view == ord("\n"))
    starts = np.append(0, ends + 1)
    ends -= (ends > 0) & (view[ends - 1] == ord("\r"))
    if starts[-1] < len(data):  # the last line has no end
        ends = np.append(ends, len(data))
    return pa.RecordBatch.from_arrays([spans(data, starts[: len(ends)], ends)], ["value"])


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
        raise not_json(name, skip + 1, error, advice) from None
    del parts
    yield [document]


def split_lines(text: str) -> list[str]:
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def not_json(name: str, line: int, error: Exception, advice: str) -> CachepipeError:
    if not isinstance(error, json.JSONDecodeError):
        return CachepipeError(
            f"{name}, line {line}: Python cannot hold this JSON ({error}). Mend or remove it, or "
            "keep it as text with read_lines."
        )
    return CachepipeError(
        f"{name}, line {line + error.lineno - 1}, column {error.colno}: not valid JSON "
        f"({error.msg}). {advice} If it starts with a title, set skip= to pass over it."
    )
