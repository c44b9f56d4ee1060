"""Reading any part of a remote file, for a peek at a format that has its index at its end."""

import io
from contextlib import ExitStack
from typing import Any, BinaryIO

from cachepipe.errors import CachepipeError
from cachepipe.seekable import Positioned
from cachepipe.sources import urls
from cachepipe.sources.location import Location
from cachepipe.sources.net.attempt import request
from cachepipe.sources.net.transport import Interrupted, ReadRange, Refused

_BUFFER_BYTES = 2**18
_TRIES = 3


def open_in_ranges(location: Location) -> BinaryIO | None:
    """Return the file's unverified bytes as a seekable file, or None if ranges do not work."""
    with ExitStack() as connection:
        try:
            with request(location) as reply:
                ranges, size = reply.ranges, reply.total
            if not (ranges and size and (location.digest or ranges.has_strong_validator)):
                return None
            read = connection.enter_context(ranges.connect(ranges.has_strong_validator))
            b"".join(read(size - 1, size))
        except (Interrupted, Refused):
            return None
        return io.BufferedReader(
            _Ranged(location.url, read, size, connection.pop_all()), _BUFFER_BYTES
        )


class _Ranged(Positioned):
    def __init__(self, url: str, read: ReadRange, size: int, connection: ExitStack) -> None:
        super().__init__(size)
        self._url, self._read, self._connection = url, read, connection

    def readinto(self, buffer: Any) -> int:
        if (end := min(self._at + len(buffer), self._size)) <= self._at:
            return 0
        data = self._fetch(self._at, end)
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _fetch(self, start: int, end: int) -> bytes:
        reason = "the server answered a range with no bytes"
        for _ in range(_TRIES):
            try:
                if data := b"".join(self._read(start, end)):
                    return data
            except (Interrupted, Refused) as error:
                reason = str(error)
        # Readers would take an OSError for damage to the file, or for a failing disk.
        raise CachepipeError(
            f"Cannot read a part of {urls.redacted(self._url)}: {reason}. Nothing of it was "
            "cached. Run again."
        )

    def close(self) -> None:
        self._connection.close()
        super().close()
