"""`"label","title","text"` rows to Arrow, in the layout of Zhang, Zhao and LeCun's datasets.

Where every field is quoted, the quotes alone give the structure: they pair up, and between one
pair and the next stands a comma, a line end, or nothing (a doubled quote). Text is cut along them
and never decoded. At the first chunk that is written any other way, the general reader takes over.
That reader gives the same rows, but takes 1.7 to 2 times the CPU time on such files.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cachepipe.arrow.buffers import interleave, is_utf8, join_pieces
from cachepipe.arrow.types import arrow_numbers
from cachepipe.errors import CachepipeError
from cachepipe.formats.chunks import CHUNK_BYTES, count_of
from cachepipe.formats.streams import Cursor, stream_of
from cachepipe.formats.text.csv_rows import read_csv
from cachepipe.limits import LINE_BYTES
from cachepipe.threads import read_ahead

_SCHEMA = pa.schema([("label", pa.int64()), ("text", pa.string())])
_LONGEST_LABEL = 18
_QUOTE, _COMMA, _NEWLINE, _SPACE, _ZERO = b'",\n 0'


def read_labelled(file: Any) -> Iterator[pa.RecordBatch]:
    """Yield each row's first field as a number, and its other fields joined by spaces."""
    with file.open() as stream:
        batches = _batches(stream, file.name)
        # In a thread, so that the next batch is cut while this one is written.
        with closing(read_ahead(lambda: next(batches, b""))) as ahead:
            yield from ahead


def _batches(stream: BinaryIO, name: str) -> Iterator[Any]:
    # A row that outlasts a whole chunk counts as irregular, so none here is past the limit.
    size = min(CHUNK_BYTES, LINE_BYTES.value // 2 or 1)
    chunks = _chunks(stream, size)
    buffer = np.empty(2 * size, np.uint8)
    held = rows = lines = 0
    for chunk in chain(chunks, [b"\n"]):  # the last row needs no line end
        buffer[held : held + len(chunk)] = np.frombuffer(chunk, np.uint8)
        held += len(chunk)
        if parsed := _parse(buffer[:held]):
            batch, end = parsed
            rows += len(batch)
            lines += count_of(_NEWLINE, buffer[:end].data)
            buffer[: held - end] = buffer[end:held]
            held -= end
            yield batch
        elif held > size:
            break
    rest = buffer[:held].tobytes()
    if held > size or rest.strip(b"\n"):
        yield from _read_any(chain([rest], chunks), name, rows, lines)


def _chunks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """Yield the stream with every line break as LF, inside fields too, as torchtext reads it."""
    follows_cr = False
    while chunk := stream.read(size):
        if follows_cr:
            chunk = chunk.removeprefix(b"\n")
        follows_cr = chunk.endswith(b"\r")
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk


def _parse(data: NDArray[np.uint8]) -> tuple[pa.RecordBatch, int] | None:
    """Return the whole rows at the start of `data` and their size, or None if it is irregular."""
    quotes = (data[:-1] == _QUOTE).nonzero()[0]
    followers = data.take(quotes[1::2] + 1)
    lasts = (followers == _NEWLINE).nonzero()[0]  # each row's last pair of quotes
    if not len(lasts):
        return None
    pairs = lasts[-1] + 1
    opens, closes, followers = (
        quotes[0 : 2 * pairs : 2],
        quotes[1 : 2 * pairs : 2],
        followers[:pairs],
    )
    end = int(closes[-1]) + 2
    firsts = np.append(0, lasts[:-1] + 1)
    commas = followers == _COMMA
    separated = commas | (followers == _NEWLINE)
    digits = closes[firsts] - opens[firsts] - 1
    ones = data.take(closes[firsts] - 1) - _ZERO
    tens = np.where(digits == 2, data.take(opens[firsts] + 1) - _ZERO, 0)
    regular = (
        opens[0] == 0
        and np.array_equal(opens[1:], (closes + 1 + separated)[:-1])
        and (commas[firsts] & (digits <= 2) & (ones <= 9) & (tens <= 9)).all()
        and is_utf8(data[:end].data)
    )
    if not regular:
        return None

    # A pair's piece takes in its closing quote, which is text if doubled and else becomes a space.
    data[closes[commas]] = _SPACE
    cuts = interleave(opens + 1, closes + (followers != _NEWLINE))
    is_text = np.ones(pairs, bool)
    is_text[firsts] = False
    row_starts = np.append(firsts, pairs) - np.arange(len(firsts) + 1)
    texts = join_pieces(data.data, cuts, 2 * is_text.nonzero()[0], row_starts)
    labels = arrow_numbers(10 * tens.astype(np.int64) + ones)
    return pa.RecordBatch.from_arrays([labels, texts], schema=_SCHEMA), end


def _read_any(
    chunks: Iterator[bytes], name: str, rows: int, lines: int
) -> Iterator[pa.RecordBatch]:
    """Read on after so many `rows` and `lines`."""
    # Blank lines stand for those already read, so that an error gives the file's own line number.
    stream = stream_of(Cursor(filter(None, chain([b"\n" * lines], chunks))).take)
    for block, _ in read_csv(stream, name, skip=lines, delimiter=","):
        labels = [_label(fields, name, row) for row, fields in enumerate(block, rows + 1)]
        rows += len(block)
        yield pa.record_batch([labels, [" ".join(fields[1:]) for fields in block]], schema=_SCHEMA)


def _label(fields: list[str], name: str, row: int) -> int:
    label = fields[0].strip()
    if len(fields) < 2 or not label.removeprefix("-").isdecimal() or len(label) > _LONGEST_LABEL:
        raise CachepipeError(
            f"{name}, row {row}: expected a whole-number label, a comma and text, but the row "
            f"starts with {fields[0][:40]!r}. This dataset's files have no header or title."
        )
    return int(label)
