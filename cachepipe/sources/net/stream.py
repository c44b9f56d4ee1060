"""A file's bytes as they arrive, for a caller that keeps no partial download."""

from collections.abc import Callable, Generator
from contextlib import closing

import xxhash

from cachepipe.sources.location import Location
from cachepipe.sources.net.attempt import OVERLAP_BYTES, Download
from cachepipe.sources.net.partial import Version
from cachepipe.sources.net.transfer import with_retries
from cachepipe.sources.net.transport import Refused


def stream(
    place: Location,
    *,
    is_pinned: bool = False,
    in_ranges: bool = True,
    sized: Callable[[int | None], None] = lambda total: None,
) -> Generator[bytes, None, None]:
    """Yield each byte of a file once and in order, with a download's retries and ranges.

    It raises only `Refused`, and checks no digest. Close it if you stop before its end.

    Args:
        is_pinned: Whether the caller checks a checksum of the whole, which makes ranges safe
            without a strong validator.
        in_ranges: False for one connection, as after a checksum that did not match.
        sized: Is told the size that the server declares, before the first byte is given.
    """
    tally = _Tally()
    download = Download(place, tally, is_pinned=is_pinned)
    download.in_ranges = in_ranges
    given, checksum_of_given = 0, b""
    with closing(with_retries(download)) as chunks:
        for chunk in chunks:
            sized(tally.version.total)
            # After a restart, the bytes that were given already are skipped if they are the same.
            if repeated := chunk[: given - tally.size]:
                tally.add(repeated)
                if tally.size == given and tally.checksum.digest() != checksum_of_given:
                    raise Refused(_CHANGED)
            if fresh := chunk[len(repeated) :]:
                tally.add(fresh)
                given, checksum_of_given = tally.size, tally.checksum.digest()
                yield fresh
    if tally.size < given:
        raise Refused(_CHANGED)


_CHANGED = "the file changed on the server while it was being read"


class _Tally:
    """What resuming needs to know of the bytes so far, in place of the bytes."""

    def __init__(self) -> None:
        self.size = self.setbacks = 0
        self.disposition: str | None = None
        self.restart(Version())

    def restart(self, version: Version) -> None:
        self.setbacks += bool(self.size)
        self.version, self.is_whole_try = version, True
        self.size, self.checksum, self._tail = 0, xxhash.xxh3_128(), b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.checksum.update(chunk)
        self._tail = (self._tail + chunk[-OVERLAP_BYTES:])[-OVERLAP_BYTES:]

    def peek(self, start: int, size: int) -> bytes:
        return self._tail[len(self._tail) - (self.size - start) :][:size]
