"""What every way of fetching bytes has in common."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

from cachepipe.errors import FatalError
from cachepipe.sources import urls

CHUNK_BYTES = 2**20
LARGE_BYTES = 8 * 2**20  # a file with less than this left to fetch stays on one connection
CHANGED = "the file changed on the server"
GZIP_MAGIC, GZIP_SUFFIXES = b"\x1f\x8b", (".gz", ".tgz")
# Where S3, Google Cloud Storage, Azure and the Hub's buckets give an object's version.
VERSION_FIELDS = ("ETag", "generation", "etag", "xet_hash")

# Yields the bytes from a start up to an end. It may stop early, but never gives more.
ReadRange = Callable[[int, int], Generator[bytes, None, None]]


class Ranges(NamedTuple):
    """How to fetch other parts of the file that a reply belongs to."""

    # Opens a connection. Its argument says whether it must refuse another version of the file.
    connect: Callable[[bool], AbstractContextManager[ReadRange]]
    has_strong_validator: bool  # without one it cannot tell versions apart
    largest: int  # the most bytes to ask for in one request


class Reply(NamedTuple):
    start: int  # where in the file the chunks begin
    total: int | None  # the whole file's size, if the server says
    validator: str | None  # something that changes whenever the file does
    chunks: Iterator[bytes]
    disposition: str | None = None  # the Content-Disposition header, which may name the file
    etag: str | None = None  # also a weak one, which cannot be the validator
    ranges: Ranges | None = None
    is_transcodable: bool = False  # the server would also send these bytes inflated
    headers: Mapping[str, str] = {}  # of an HTTP reply


class Refused(Exception):
    """This location will not give the file. The reason holds no secret."""


class Absent(Refused):
    """The location answers, and has no such file."""


class Forbidden(Refused):
    """HTTP 403. S3 also says this of a missing file, to a client that may not list the bucket."""


class NotModified(Refused):
    """HTTP 304: the file still has the ETag that the request named."""


class WrongContent(Refused):
    """The whole file came, and is not the one that was asked for."""


class GaveUp(Refused):
    """The location failed too many times in a row, or asks for too long a wait."""


class Interrupted(Exception):
    """This try failed, and another may not. The reason holds no secret."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait  # the seconds that the server asks for


class Busy(Interrupted):
    """The server turned the request away, as it may if it has too many connections from us."""


class RateLimited(Busy):
    """The server says that we make too many requests."""


class BadRange(Interrupted):
    """The server ignored a range or answered it wrongly, so one connection must do."""


class CannotResume(Interrupted):
    """The bytes so far are of no use."""


class Offline(FatalError):
    """Something needs the network, and `CACHEPIPE_OFFLINE` is set."""


def is_offline() -> bool:
    return os.environ.get("CACHEPIPE_OFFLINE", "").lower() not in ("", "0", "false", "no", "off")


def is_barred(url: str) -> bool:
    """Whether `CACHEPIPE_OFFLINE` forbids reaching `url`."""
    return is_offline() and urls.needs_network(url)


def require_online(url: str, subject: str) -> None:
    if is_barred(url):
        raise Offline(
            f"{subject} is not in the cache, and CACHEPIPE_OFFLINE is set. "
            "Unset it, or warm the cache on a machine with a network."
        )
