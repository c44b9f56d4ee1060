"""Refusing two different copies of one member, in an archive of which nothing is stored."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import xxhash

from cachepipe.formats.archives.names import collision
from cachepipe.formats.streams import stream_of

_CHUNK_BYTES = 2**20


class _Copy(NamedTuple):
    size: int | None
    bytes_read: int
    checksum: int  # of those bytes


class Repeats:
    """Compares a later copy with as much of the first as was read. Nobody has seen the rest."""

    def __init__(self, archive: str) -> None:
        self._archive = archive
        self._first: dict[str, _Copy] = {}

    def check_whole(self, name: str, data: bytes | memoryview) -> None:
        """Check a member that is in memory, before it is given."""
        this = _Copy(len(data), len(data), xxhash.xxh3_64_intdigest(data))
        first = self._first.setdefault(posixpath.normpath(name), this)
        if first is not this:
            start = data[: first.bytes_read]
            if first != (len(data), len(start), xxhash.xxh3_64_intdigest(start)):
                raise collision(self._archive, name, name, name)

    @contextmanager
    def checking(self, name: str, size: int | None, content: BinaryIO) -> Iterator[BinaryIO]:
        """Yield a stream to read in place of `content`, and check the member when it has passed."""
        first = self._first.get(key := posixpath.normpath(name))
        if first and first.size != size:
            raise collision(self._archive, name, name, name)
        checksum, count = xxhash.xxh3_64(), 0

        def pull(most: int) -> bytes:
            nonlocal count
            chunk = content.read(most)
            checksum.update(chunk[: max(first.bytes_read - count, 0)] if first else chunk)
            count += len(chunk)
            return chunk

        yield stream_of(pull)
        if first is None:
            self._first[key] = _Copy(size, count, checksum.intdigest())
            return
        while count < first.bytes_read and pull(_CHUNK_BYTES):
            pass
        if checksum.intdigest() != first.checksum:
            raise collision(self._archive, name, name, name)
