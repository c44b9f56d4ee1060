"""Requests at any location that fsspec knows, with ranges at those that are object stores."""

import itertools
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from cachepipe.sources import urls
from cachepipe.sources.location import Location
from cachepipe.sources.net import filesystems, objects, validators
from cachepipe.sources.net.transport import (
    CHANGED,
    CHUNK_BYTES,
    GZIP_MAGIC,
    GZIP_SUFFIXES,
    LARGE_BYTES,
    BadRange,
    CannotResume,
    Ranges,
    ReadRange,
    Refused,
    Reply,
)

_LARGEST_RANGE = 16 * 2**20  # a request to an object store takes long to start


@contextmanager
def request(
    location: Location, offset: int, validator: str | None, as_stored: bool
) -> Iterator[Reply]:
    """With `as_stored`, a gzip-encoded object is inflated unless it is named .gz."""
    with filesystems.explained(location):
        inner_version, check = objects.under_chain(location)
        filesystem, path = filesystems.opened_afresh(location)
        is_store = filesystems.is_object_store(filesystem) and len(urls.links_of(location.url)) == 1
        # With its read-ahead, an object store's file would fetch much that the ranges fetch too.
        with filesystem.open(path, "rb", **{"cache_type": "none"} if is_store else {}) as file:
            # Opening has asked for the details already, and each request takes a round trip.
            info = (is_store and getattr(file, "details", None)) or filesystem.info(path)
            total, version = info.get("size"), objects.version_in(info)
            current = inner_version or version or validators.of_file(filesystem, path, info)
            start = offset if validator in (None, current) and offset <= (total or 0) else 0
            if not is_store or total is None:
                if start:
                    file.seek(start)
                yield Reply(start, total, current, _chunks_of_file(file, check))
                return
            read = objects.reader(location, filesystem, path, file, info)
            reply = Reply(start, total, current, _chunks_of_object(read, start, total))
            if total - start >= LARGE_BYTES:
                reply = reply._replace(ranges=_ranges(location, filesystem, path, info))
            if objects.is_gzip_encoded(info):
                reply = _decoded(reply, read, location.name, as_stored)
            yield reply


def _chunks_of_file(file: Any, check: Callable[[], None] | None) -> Iterator[bytes]:
    while True:
        try:
            chunk = file.read(_LARGEST_RANGE // 2)
        except Exception:
            if check:  # an archive that was replaced looks damaged
                check()
            raise
        if not chunk:
            return
        if check:
            check()
        yield chunk


def _chunks_of_object(read: objects.Read, start: int, total: int) -> Iterator[bytes]:
    """Each read is a request. The first of a large file are small, as ranges may soon take over."""
    size = CHUNK_BYTES // 4 if total - start >= LARGE_BYTES else LARGE_BYTES
    while start < total and (chunk := read(start, min(start + size, total))):
        yield chunk
        start, size = start + len(chunk), min(2 * size, _LARGEST_RANGE)


def _decoded(stored: Reply, read: objects.Read, name: str, as_stored: bool) -> Reply:
    """Give a gzip-encoded object as its HTTP URL would, or without `as_stored` its other form."""
    total = stored.total or 0
    head = read(0, min(total, 4096)) if total else b""
    if not head.startswith(GZIP_MAGIC):
        return stored  # the label is wrong
    is_gzip_twice = next(_inflated(iter([head])), b"").startswith(GZIP_MAGIC)
    if as_stored == (name.endswith(GZIP_SUFFIXES) and not is_gzip_twice):
        return stored._replace(is_transcodable=True)
    chunks = _inflated(itertools.chain([head], _chunks_of_object(read, len(head), total)))
    return Reply(0, None, stored.validator, chunks, is_transcodable=True)


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(wbits=31)
    try:
        for data in chunks:
            while data:
                if inflater.eof:  # the next member
                    inflater = zlib.decompressobj(wbits=31)
                if piece := inflater.decompress(data, CHUNK_BYTES):
                    yield piece
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    except zlib.error as error:
        raise Refused(f"it is labelled as gzip-encoded, and is damaged: {error}") from None
    if not inflater.eof:
        raise Refused("it is labelled as gzip-encoded, and is cut short")


def _ranges(location: Location, filesystem: Any, path: str, info: objects.Info) -> Ranges:
    @contextmanager
    def connect(checks_version: bool) -> Iterator[ReadRange]:
        with (
            filesystems.explained(location),
            filesystem.open(path, "rb", cache_type="none") as file,
        ):
            opened = objects.version_in(getattr(file, "details", {}))
            if opened not in (None, objects.version_in(info)):
                raise BadRange(CHANGED)
            read_object = objects.reader(location, filesystem, path, file, info)

            def read(start: int, end: int) -> Generator[bytes, None, None]:
                try:
                    with filesystems.explained(location):
                        chunk = read_object(start, end)
                except CannotResume as error:
                    raise BadRange(str(error)) from None
                if chunk:
                    yield chunk

            yield read

    return Ranges(connect, objects.version_in(info) is not None, _LARGEST_RANGE)
