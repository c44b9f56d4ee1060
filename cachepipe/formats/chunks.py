"""Bytes to text, in bounded blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np

from cachepipe.errors import CachepipeError
from cachepipe.formats import bad_lines
from cachepipe.formats.compression import codec_of
from cachepipe.limits import LINE_BYTES

CHUNK_BYTES = 2**20
_FEW_BYTES = 2**12

_ROW_AND_RETURN = re.compile(rb'(?:"[^"]*+"|[^"\r\n])*+\r++[^\n]')


class Chunk(NamedTuple):
    """Whole lines of a file as UTF-8, with their ends. `text` checks that they are valid."""

    file: str
    encoding: str  # the file's own
    line: int  # the number of the first
    data: bytes

    def text(self) -> str:
        try:
            return self.data.decode("utf-8", _errors(self.encoding))
        except UnicodeError as error:
            raise undecodable(self.file, self.encoding, error, self.line) from None

    def after(self, lines: int) -> "Chunk":
        """Return the chunk without its first lines."""
        parts = self.data.split(b"\n", lines)
        return self._replace(line=self.line + lines, data=b"".join(parts[lines:]))


def decoded(
    stream: BinaryIO, name: str, encoding: str, size: int = CHUNK_BYTES
) -> Iterator[tuple[int, str, int]]:
    """Yield the text of `size` bytes at a time, without a BOM, between its first and last line."""
    _require_encoding(encoding)
    decoder = codecs.getincrementaldecoder(encoding)()
    line, at_start = 1, True
    while True:
        data = stream.read(size)
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise undecodable(name, encoding, error, line) from None
        if text and at_start:
            text, at_start = text.removeprefix("\ufeff"), False
            _refuse_utf16(text, name, encoding)
        if text:
            first_line, line = line, line + text.count("\n")
            yield first_line, text, line
        if not data:
            return


def undecodable(name: str, encoding: str, error: UnicodeError, line: int = 1) -> CachepipeError:
    """Describe a failure to decode bytes that start on `line`."""
    found = str(error)
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        found = f"found 0x{error.object[error.start : error.end].hex()}"
    return CachepipeError(
        f"{name}, line {line}: not valid {encoding} ({found}). Set encoding= to the one the file "
        'was saved in, such as "cp1252" or "utf-16".'
    )


def require_skip(skip: object) -> None:
    if not isinstance(skip, int) or skip < 0:
        raise ValueError(f"skip is a number of lines, 0 or more, not {skip!r}.")


def count_of(byte: int, data: bytes | memoryview) -> int:
    """NumPy counts several times as fast as `bytes.count`, and releases the GIL."""
    if len(data) < _FEW_BYTES:  # but takes longer to start
        return bytes(data).count(byte)
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte))


def line_chunks(
    stream: BinaryIO, name: str, encoding: str, skip: int, *, is_table: bool = False
) -> Iterator[Chunk]:
    """Yield the lines after the first `skip`, about a megabyte at a time."""
    require_skip(skip)
    # No read is longer than the limit, so only a line that spans reads can be past it.
    blocks = _as_utf8(stream, name, encoding, min(CHUNK_BYTES, LINE_BYTES.value))
    for chunk in _whole_lines(_with_line_feeds(blocks, is_table), name, encoding):
        if chunk.line == 1 and _is_utf8(encoding):
            chunk = chunk._replace(data=chunk.data.removeprefix(codecs.BOM_UTF8))
        if chunk.line <= skip:
            chunk.text()  # the skipped lines must be valid too
            chunk = chunk.after(skip - chunk.line + 1)
        if chunk.data:
            yield chunk


def decodable(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """If bad lines are skipped, cut the chunks around those that are not valid text."""
    for chunk in chunks:
        while bad_lines.are_skipped():
            try:
                chunk.data.decode("utf-8", _errors(chunk.encoding))
                break
            except UnicodeDecodeError as error:
                before = chunk.data[: chunk.data.rfind(b"\n", 0, error.start) + 1]
                fault = undecodable(chunk.file, chunk.encoding, error, chunk.line)
            if before:
                yield chunk._replace(data=before)
            line, end = chunk.line + before.count(b"\n"), chunk.data.find(b"\n", len(before))
            bad_lines.skip(fault, line)
            chunk = chunk._replace(line=line + 1, data=chunk.data[end + 1 :] if end >= 0 else b"")
        if chunk.data:
            yield chunk


def _with_line_feeds(blocks: Iterator[bytes], is_table: bool) -> Iterator[bytes]:
    """Turn the line ends into LF, if they are carriage returns alone, as on old Macs.

    They are if there is no LF, or if one ends a table's first row: a quoted field may hold an LF.
    """
    held, size = [], 0
    for data in blocks:
        held.append(data)
        if is_table or b"\n" in data or (size := size + len(data)) > LINE_BYTES.value:
            break
    start = b"".join(held)
    blocks = chain(held, blocks)
    if is_table:
        has_returns = bool(_ROW_AND_RETURN.match(start))
    else:
        has_returns = b"\n" not in start and b"\r" in start.rstrip(b"\r")
    del start, held
    is_after_return = False
    for data in blocks:
        if has_returns:
            rest = data.removeprefix(b"\n") if is_after_return else data
            is_after_return = data.endswith(b"\r")
            data = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield data


def _whole_lines(blocks: Iterator[bytes], name: str, encoding: str) -> Iterator[Chunk]:
    limit = LINE_BYTES.value
    unfinished: list[bytes] = []
    unfinished_bytes, line = 0, 1
    for data in blocks:
        first_end = data.find(b"\n")
        unfinished_bytes += len(data) if first_end < 0 else first_end
        if unfinished_bytes > limit:
            raise LINE_BYTES.refusal(f"{name}, line {line},")
        if first_end < 0:
            unfinished.append(data)
            continue
        cut = data.rfind(b"\n") + 1
        yield Chunk(name, encoding, line, b"".join([*unfinished, memoryview(data)[:cut]]))
        line += count_of(ord("\n"), data)
        unfinished, unfinished_bytes = [data[cut:]], len(data) - cut
    if last := b"".join(unfinished):
        yield Chunk(name, encoding, line, last)


def _as_utf8(stream: BinaryIO, name: str, encoding: str, size: int) -> Iterator[bytes]:
    _require_encoding(encoding)
    if not _is_utf8(encoding):
        for _, text, _ in decoded(stream, name, encoding, size):
            yield text.encode("utf-8", _errors(encoding))
        return
    data = stream.read(size)
    # Report a wrong encoding first, as that can make lines look too long.
    try:
        start, _ = codecs.utf_8_decode(data, "strict", False)
    except UnicodeError as error:
        if codec := codec_of(data):
            raise CachepipeError(
                f"{name} is compressed with {codec}, though its name does not say so. "
                "Put extract() before the reader, or give the file that kind of name."
            ) from None
        # A binary file, or one in UTF-16, has lines that would pass for text.
        if b"\0" in data or not bad_lines.are_skipped():
            raise undecodable(name, encoding, error) from None
        start = ""
    _refuse_utf16(start[:9].removeprefix("\ufeff"), name, encoding)
    while data:
        yield data
        data = stream.read(size)


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


def _errors(encoding: str) -> str:
    """Some codecs give lone surrogates, which have to survive the trip through UTF-8."""
    return "strict" if _is_utf8(encoding) else "surrogatepass"


def _require_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)  # unlike a codec lookup, this also refuses "zip" and "hex"
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is not a text encoding.") from None


def _refuse_utf16(start: str, name: str, encoding: str) -> None:
    if start[:8].count("\0") >= 2 and "\0\0" not in start[:8]:  # valid, but not what was meant
        raise CachepipeError(
            f"{name} has a NUL after each letter, as UTF-16 does when it is read as "
            f'{encoding}. Set encoding="utf-16-le", or "utf-16-be".'
        )
