"""A file's bytes as they arrive, for a caller that keeps no partial download."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import xxhash

from cachepipe.errors import CachepipeError
from cachepipe.sources import digests, urls
from cachepipe.sources.faults import fault_of
from cachepipe.sources.location import Location
from cachepipe.sources.net import pages
from cachepipe.sources.net.attempt import OVERLAP_BYTES, Download
from cachepipe.sources.net.partial import Version
from cachepipe.sources.net.transfer import metered, with_retries
from cachepipe.sources.net.transport import Refused, WrongContent

_LARGEST_PAGE = 4 * 2**20


def stream(
    location: Location,
    *,
    is_pinned: bool = False,
    in_ranges: bool = True,
    shows_progress: bool = False,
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
    download = Download(location, tally, is_pinned=is_pinned)
    download.in_ranges = in_ranges
    chunks = with_retries(download)
    with closing(metered(download, chunks) if shows_progress else chunks) as chunks:
        for chunk in chunks:
            sized(tally.version.total)
            tally.add(chunk)
            if fresh := tally.given.fresh(chunk):
                yield fresh
    tally.given.check_end()


def checked(
    location: Location, chunks: Iterator[bytes], check_digest: Callable[[str], None]
) -> Iterator[bytes]:
    """Pass a file's bytes on, and check them at their end.

    A small file or a web page is held back until then, so that a mirror can still be tried.
    """
    hasher, held = digests.hasher(digests.algorithm_of(location.digest)), bytearray()
    head, size, is_held = b"", 0, True
    for chunk in chunks:
        hasher.update(chunk)
        size += len(chunk)
        if not is_held:
            yield chunk
            continue
        held += chunk
        head = bytes(held[: pages.HEAD_BYTES])
        if size >= (
            _LARGEST_PAGE if pages.is_stray_page(location.name, head) else pages.HEAD_BYTES
        ):
            is_held = False
            yield bytes(held)
            held.clear()
    digest = f"{hasher.name}:{hasher.hexdigest()}"
    if fault := fault_of(location, digest, size, head):
        raise WrongContent(fault) if is_held else _unsound(location, fault)
    check_digest(digest)
    yield bytes(held)


def _unsound(location: Location, fault: str) -> CachepipeError:
    return CachepipeError(
        f"{location.name} from {urls.redacted(location.url)} failed its check: {fault}. With "
        "download(keep=False) that shows only at the file's end, so do not trust the items that "
        "came from it. Nothing of it was cached. Check the digest, or leave out keep=False: the "
        "file is then verified before it is read, and its mirrors are tried."
    )


class Given:
    """Lets each byte through once, when a file is read again from its start."""

    def __init__(self, objection: str) -> None:
        """`objection` is the reason to refuse a file that starts with other bytes."""
        self._size, self._checksum, self._objection = 0, xxhash.xxh3_128(), objection
        self.rewind()

    def rewind(self) -> None:
        self._to_skip, self._skipped = self._size, xxhash.xxh3_128()

    def fresh(self, chunk: bytes) -> bytes:
        """Return the part of the next chunk that was not given before."""
        if self._to_skip:
            repeated, chunk = chunk[: self._to_skip], chunk[self._to_skip :]
            self._skipped.update(repeated)
            self._to_skip -= len(repeated)
            if not self._to_skip and self._skipped.digest() != self._checksum.digest():
                raise Refused(self._objection)
        self._size += len(chunk)
        self._checksum.update(chunk)
        return chunk

    def check_end(self) -> None:
        if self._to_skip:
            raise Refused(self._objection)


class _Tally:
    """What resuming needs to know of the bytes so far, in place of the bytes."""

    def __init__(self) -> None:
        self.size = self.setbacks = 0
        self.disposition: str | None = None
        self.given = Given("the file changed on the server while it was being read")
        self.restart(Version())

    def restart(self, version: Version) -> None:
        self.setbacks += bool(self.size)
        self.version, self.is_whole_try = version, True
        self.size, self._tail = 0, b""
        self.given.rewind()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._tail = (self._tail + chunk[-OVERLAP_BYTES:])[-OVERLAP_BYTES:]

    def peek(self, start: int, size: int) -> bytes:
        return self._tail[len(self._tail) - (self.size - start) :][:size]
