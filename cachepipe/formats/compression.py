"""Compressed streams, told by their first bytes."""

import bz2
import lzma
import re
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, BinaryIO

from isal import igzip

from cachepipe.errors import CachepipeError
from cachepipe.formats.members import Allowance, damaged
from cachepipe.formats.streams import stream_of
from cachepipe.threads import read_ahead

CHUNK_BYTES = 2**22

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bzip2": re.compile(rb"BZh[1-9]"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd starts with a skip
}
_SUFFIX = re.compile(r"(?<=[^/])\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, magic in _MAGIC.items() if magic.match(head)), None)


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


def inflate(
    stream: BinaryIO, codec: str | None, allowance: Allowance
) -> Generator[bytes, None, None]:
    """Yield large chunks, which a thread inflates while the caller works on those before."""
    reader, total = _reader(stream, codec), 0
    with closing(read_ahead(lambda: reader.read(CHUNK_BYTES))) as chunks:
        try:
            for chunk in chunks:
                total += len(chunk)
                allowance.check_bytes(total)
                yield chunk
        except (CachepipeError, MemoryError):
            raise
        except Exception as error:  # each codec has errors of its own
            raise damaged(allowance.archive, error) from error


def _reader(stream: BinaryIO, codec: str | None) -> Any:
    if codec is None:
        return stream
    if codec == "gzip":
        return igzip.IGzipFile(fileobj=stream, mode="rb")  # type: ignore[no-untyped-call]
    if codec == "bzip2":
        return _every_stream(stream, bz2.BZ2Decompressor)
    if codec == "xz":
        return _every_stream(stream, lzma.LZMADecompressor)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    # Large text dumps are packed with --long=31, a window that the library refuses by default.
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
    return _every_stream(stream, lambda: zstd.ZstdDecompressor(options=options))


def _every_stream(source: BinaryIO, new_decompressor: Callable[[], Any]) -> BinaryIO:
    """Read streams that follow one another, as parallel compressors write them.

    `bz2.open` and `lzma.open` take a damaged later stream for trailing junk, and stop in silence.
    """
    current = new_decompressor()

    def pull(most: int) -> bytes:
        nonlocal current
        while True:
            data = b""
            if current.eof:
                data = current.unused_data
                while not (data := data.lstrip(b"\0")):  # padding
                    if not (data := source.read(2**18)):
                        return b""
                current = new_decompressor()
            elif current.needs_input and not (data := source.read(2**18)):
                raise EOFError("the compressed data ends before its end marker")
            if inflated := current.decompress(data, most):
                return bytes(inflated)

    return stream_of(pull)
