"""Bytes to text, in bounded blocks of whole lines."""

import codecs
from collections.abc import Iterator
from typing import BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.limits import LINE_BYTES

BLOCK_BYTES = 2**20


def decoded(
    stream: BinaryIO, name: str, encoding: str, size: int = BLOCK_BYTES
) -> Iterator[tuple[int, str, int]]:
    """Yield the text of `size` bytes at a time, without a BOM, between its first and last line."""
    try:
        "".encode(encoding)  # unlike a codec lookup, this also refuses "zip" and "hex"
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is not a text encoding.") from None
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
            if (
                text[:8].count("\0") >= 2 and "\0\0" not in text[:8]
            ):  # valid, but not what was meant
                raise CachepipeError(
                    f"{name} has a NUL after each letter, as UTF-16 does when it is read as "
                    f'{encoding}. Set encoding="utf-16-le", or "utf-16-be".'
                )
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


def line_blocks(stream: BinaryIO, name: str, encoding: str, skip: int) -> Iterator[tuple[int, str]]:
    """Yield runs of whole lines, ends included, each with the number of its first line."""
    require_skip(skip)
    for line, text in _whole_lines(stream, name, encoding):
        if line <= skip:
            *skipped, text = text.split("\n", skip - line + 1)
            line += len(skipped)
        if text and line > skip:
            yield line, text


def _whole_lines(stream: BinaryIO, name: str, encoding: str) -> Iterator[tuple[int, str]]:
    limit = LINE_BYTES.value
    unfinished: list[str] = []
    unfinished_bytes, last_line = 0, 1
    # No read is longer than the limit, so only a line that spans reads can be past it.
    for line, text, last_line in decoded(stream, name, encoding, min(BLOCK_BYTES, limit)):  # noqa: B007
        first_end = text.find("\n")
        unfinished_bytes += len((text if first_end < 0 else text[:first_end]).encode())
        if unfinished_bytes > limit:
            raise LINE_BYTES.refusal(f"{name}, line {line},")
        if first_end < 0:
            unfinished.append(text)
            continue
        cut = text.rfind("\n") + 1
        yield line, "".join([*unfinished, text[:cut]])
        unfinished = [text[cut:]]
        unfinished_bytes = len(unfinished[0].encode())
    if last := "".join(unfinished):
        if last_line == 1 and "\r" in last.rstrip("\r"):
            raise CachepipeError(
                f"{name} ends its lines with a carriage return alone, as old Macs did. "
                "Save it with LF or CRLF line ends."
            )
        yield last_line, last
