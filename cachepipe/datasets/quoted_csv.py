"""`"label","title","text"` rows to Arrow, in the layout of Zhang, Zhao and LeCun's datasets.

Where every field is quoted, the quotes alone give the structure: they pair up, and between one
pair and the next stands a comma, a line end, or nothing (a doubled quote). Text is cut along them
and never decoded. At the first block that is written any other way, the general reader takes over.
"""

from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from cachepipe.datasets.pieces import interleave, is_utf8, join_pieces
from cachepipe.errors import CachepipeError
from cachepipe.formats.records import read_csv
from cachepipe.limits import LINE_BYTES

_BLOCK_BYTES = 2**20
_SCHEMA = pa.schema([("label", pa.int64()), ("text", pa.string())])
_QUOTE, _COMMA, _NEWLINE, _SPACE, _ZERO = b'",\n 0'


def read_labelled(file: Any) -> Iterator[pa.RecordBatch]:
    """Yield each row's first field as a number, and its other fields joined by spaces."""
    with file.open() as stream:
        stopped_at = yield from _read_quoted(stream)
    if stopped_at is not None:
        with file.open() as stream:
            yield from _read_any(stream, file.name, stopped_at)


def _read_quoted(stream: BinaryIO) -> Generator[pa.RecordBatch, None, int | None]:
    """Yield rows while they are regular. If that ends before the file does, return their count."""
    # A row that outlasts a whole block counts as irregular, so none here is past the limit.
    size, rows = min(_BLOCK_BYTES, LINE_BYTES.value // 2 or 1), 0
    rest = bytearray()
    while True:
        block = stream.read(size)
        if b"\r" in block:
            if block.endswith(b"\r"):
                block += stream.read(1)
            block = block.replace(b"\r\n", b"\n")
        if not block and not rest.strip(b"\n"):
            return None
        data = rest + (block or b"\n")  # the last row needs no line end
        parsed = _parse(data)
        if parsed:
            batch, end = parsed
            rows, rest = rows + len(batch), data[end:]
            yield batch
        elif block and len(data) <= size:
            rest = data
        else:
            return rows


def _parse(block: bytearray) -> tuple[pa.RecordBatch, int] | None:
    """Return the whole rows at the start of `block` and their size, or None if it is irregular."""
    data = np.frombuffer(block, np.uint8)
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
        and block.find(b"\r", 0, end) < 0
        and is_utf8(memoryview(block)[:end])
    )
    if not regular:
        return None

    # A pair's piece takes in its closing quote, which is text if doubled and else becomes a space.
    data[closes[commas]] = _SPACE
    cuts = interleave(opens + 1, closes + (followers != _NEWLINE))
    is_text = np.ones(pairs, bool)
    is_text[firsts] = False
    row_starts = np.append(firsts, pairs) - np.arange(len(firsts) + 1)
    text = join_pieces(block, cuts, 2 * is_text.nonzero()[0], row_starts)
    numbers = pa.py_buffer(10 * tens.astype(np.int64) + ones)
    labels = pa.Array.from_buffers(pa.int64(), len(firsts), [None, numbers])
    return pa.RecordBatch.from_arrays([labels, text], schema=_SCHEMA), end


def _read_any(stream: BinaryIO, name: str, skip_rows: int) -> Iterator[pa.RecordBatch]:
    rows = islice(chain.from_iterable(read_csv(stream, name, delimiter=",")), skip_rows, None)
    numbered = enumerate(rows, skip_rows + 1)
    while block := list(islice(numbered, 1024)):
        labels = [_label(fields, name, number) for number, fields in block]
        # Line breaks inside a field are "\n" however the file was saved, as in torchtext.
        texts = [" ".join(f[1:]).replace("\r\n", "\n").replace("\r", "\n") for _, f in block]
        yield pa.record_batch([labels, texts], schema=_SCHEMA)


def _label(fields: list[str], name: str, row: int) -> int:
    label = fields[0].strip()
    if len(fields) < 2 or not label.removeprefix("-").isdecimal() or len(label) > 18:
        raise CachepipeError(
            f"{name}, row {row}: expected a whole-number label, a comma and text, but the row "
            f"starts with {fields[0][:40]!r}. This dataset's files have no header or title."
        )
    return int(label)
