"""Compressed streams, told by their first bytes."""

import bz2
import itertools
import lzma
import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, BinaryIO

from isal import igzip_lib

from cachepipe.formats.faults import damaged, guarded
from cachepipe.formats.members import Allowance
from cachepipe.formats.streams import chunks_of, growing_sizes, keep_freed_memory
from cachepipe.threads import read_ahead

CHUNK_BYTES = 2**22
MOST_JUNK = 2**16  # the longest record that tape-era archivers wrote
# A stream's first read holds all of any junk, and all of a gzip header: ISA-L misreads a header
# that comes in two pieces.
_LOOK_AHEAD = 2**17

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bzip2": re.compile(rb"BZh[1-9]"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd starts with a skip
}
# The first bytes of a stream, and those that show a stream, or a block of one, further on.
_STREAM_STARTS = {"gzip": (b"\x1f\x8b\x08", b"\x1f\x8b\x08"), "bzip2": (b"BZh", b"1AY&SY")}


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, magic in _MAGIC.items() if magic.match(head)), None)


@dataclass
class Ending:
    """How a compressed file ended, which is known once it has been read through."""

    # A file of several streams may have been cut between two of them, which no checksum shows.
    is_one_whole_stream: bool = False


def inflate(
    stream: BinaryIO, codec: str | None, allowance: Allowance, ending: Ending | None = None
) -> Generator[bytes, None, None]:
    """Yield large chunks, which a thread inflates while the caller works on those before."""
    source, total = guarded(stream, allowance.archive), 0
    pieces, sizes = chunks_of(source, CHUNK_BYTES), growing_sizes(CHUNK_BYTES // 4)
    if codec:
        pieces = every_stream(source, codec, allowance.archive, ending)
    with closing(read_ahead(lambda: _gathered(pieces, next(sizes)))) as chunks:
        for chunk in chunks:
            total += len(chunk)
            allowance.check_bytes(total)
            if total > CHUNK_BYTES:
                keep_freed_memory()
            yield chunk


def _gathered(pieces: Iterator[bytes], least: int) -> bytes:
    """Join small pieces. A large one is passed on with no copy."""
    held, size = [], 0
    while size < least and (piece := next(pieces, b"")):
        held.append(piece)
        size += len(piece)
    return b"".join(held)


def every_stream(
    source: BinaryIO, codec: str, archive: str, ending: Ending | None = None
) -> Iterator[bytes]:
    """Inflate streams that follow one another, as parallel compressors write them.

    `bz2.open` and `lzma.open` take a damaged later stream for trailing junk, and stop in silence.
    `gzip.open` refuses all junk.
    """
    new_decompressor = _decompressor_of(codec)
    data = _topped_up(b"", source)
    for number in itertools.count():
        decompressor, wanted = new_decompressor(), _LOOK_AHEAD
        while not decompressor.eof:
            is_starved = False
            if not data and decompressor.needs_input:
                wanted = min(2 * wanted, CHUNK_BYTES // 2)
                is_starved = not (data := source.read(wanted))
            most = min(4 * wanted, CHUNK_BYTES)  # a buffer of this size is made for each call
            try:
                piece, data = decompressor.decompress(data, most), b""
            except MemoryError:
                raise
            except Exception as error:  # each codec has errors of its own
                raise damaged(archive, error) from error
            if piece:
                yield piece
            elif is_starved and not decompressor.eof:
                raise damaged(archive, "the compressed data ends before its end marker")
        data = _topped_up(decompressor.unused_data, source)
        while data.startswith(b"\0"):  # padding
            data = _topped_up(data.lstrip(b"\0"), source)
        if not data or _is_junk(data, codec, archive):
            if ending:
                ending.is_one_whole_stream = number == 0 and not data
            return


def _topped_up(data: bytes, source: BinaryIO) -> bytes:
    while len(data) < _LOOK_AHEAD and (more := source.read(_LOOK_AHEAD)):
        data += more
    return data


def _is_junk(data: bytes, codec: str, archive: str) -> bool:
    """Whether to ignore what follows a stream, as gzip and bzip2 do, but xz and zstd do not."""
    if codec not in _STREAM_STARTS or _MAGIC[codec].match(data):
        return False
    start, inner_magic = _STREAM_STARTS[codec]
    # A stream that was cut, or has one wrong byte at its start, is not junk.
    wrong = sum(ours != theirs for ours, theirs in zip(start, data, strict=False))
    if wrong <= (len(data) >= len(start)) or inner_magic in data or len(data) > MOST_JUNK:
        raise damaged(archive, f"a whole {codec} stream is followed by what may be a damaged one")
    return True


def zstd_library() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _decompressor_of(codec: str) -> Callable[[], Any]:
    if codec == "gzip":
        return lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    if codec == "bzip2":
        return bz2.BZ2Decompressor
    if codec == "xz":
        return lzma.LZMADecompressor
    zstd = zstd_library()
    # Large text dumps are packed with --long=31, a window that the library refuses by default.
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
    return lambda: zstd.ZstdDecompressor(options=options)
