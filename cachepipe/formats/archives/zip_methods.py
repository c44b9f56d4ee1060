"""Inflating the zip members that `zipfile` cannot, or can on only some versions of Python."""

import copy
import threading
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO, cast

from cachepipe.errors import CachepipeError
from cachepipe.formats.compression import every_stream
from cachepipe.formats.streams import Cursor, stream_of

_DEFLATE64 = 9
_CODECS = {93: "zstd", 95: "xz"}
# inflate64 cannot bound its output, and one byte of Deflate64 may give 30 kB.
_DEFLATE64_INPUT = 2**11


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.deflate64 = bytearray(_DEFLATE64_INPUT)


_buffers = _Buffers()


def open_member(opened: zipfile.ZipFile, info: zipfile.ZipInfo, archive: str) -> BinaryIO:
    if info.compress_type not in (_DEFLATE64, *_CODECS):
        return cast(BinaryIO, opened.open(info))
    # Told that the member is stored and has no CRC, zipfile hands over the compressed bytes.
    as_stored = copy.copy(info)
    as_stored.compress_type, as_stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del as_stored.CRC
    packed = cast(BinaryIO, opened.open(as_stored))
    if info.compress_type == _DEFLATE64:
        pieces = _inflate64(packed, archive)
    else:
        pieces = every_stream(packed, _CODECS[info.compress_type], archive)
    return stream_of(Cursor(_checked(pieces, info)).take)


def _inflate64(packed: BinaryIO, archive: str) -> Iterator[bytes]:
    try:
        import inflate64
    except ImportError:
        raise CachepipeError(
            f"The archive {archive} is compressed with Deflate64. Reading it needs the extra "
            "cachepipe[deflate64]: run `pip install inflate64`."
        ) from None

    inflater = inflate64.Inflater()
    while not inflater.eof and (data := packed.read(_DEFLATE64_INPUT)):
        # inflate64 1.0 never frees what it is given, so it is always given the same buffer.
        buffer = _buffers.deflate64
        buffer[:] = data.ljust(_DEFLATE64_INPUT, b"\0")
        if piece := inflater.inflate(buffer):
            yield piece


def _checked(pieces: Iterator[bytes], info: zipfile.ZipInfo) -> Iterator[bytes]:
    size = crc = 0
    for piece in pieces:
        size, crc = size + len(piece), zlib.crc32(piece, crc)
        if size > info.file_size or (size == info.file_size and crc != info.CRC):
            break
        yield piece
    if (size, crc) != (info.file_size, info.CRC):
        raise zipfile.BadZipFile(f"Bad CRC-32 for file {info.orig_filename!r}")
