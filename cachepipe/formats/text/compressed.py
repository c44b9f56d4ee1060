"""Text files that are compressed and named so, inflated as they are read."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.formats.compression import codec_of, inflate
from cachepipe.formats.members import Allowance
from cachepipe.formats.streams import Cursor, stream_of
from cachepipe.formats.suffixes import without_suffix

_TAR_MAGIC = slice(257, 263)


def rewound(start: bytes, stream: BinaryIO) -> BinaryIO:
    """Return a stream that gives again the `start` that was read, and then the rest."""
    return stream_of(Cursor(chain([start], iter(lambda: stream.read(2**20), b""))).take)


@contextmanager
def inflated(stream: BinaryIO, name: str, size: int | None) -> Iterator[BinaryIO]:
    """Give the file's text. Servers may inflate a file and keep its name, so its bytes decide."""
    if without_suffix(name) == name:
        yield stream
        return
    whole = rewound(start := stream.read(16), stream)
    if (codec := codec_of(start)) is None:
        yield whole
        return
    with closing(inflate(whole, codec, Allowance(name, size or 0))) as chunks:
        cursor = Cursor(chunks)
        if cursor.fill() and cursor.chunk[_TAR_MAGIC] in (b"ustar\0", b"ustar "):
            raise CachepipeError(f"{name} is a tar archive. Put extract() before the reader.")
        yield stream_of(cursor.take)
