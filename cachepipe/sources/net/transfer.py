"""Getting all of a file's bytes from one location: retries, waits, and the final checks."""

import random
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from typing import Protocol, TypeVar

from cachepipe import progress
from cachepipe.sources import lfs
from cachepipe.sources.faults import fault_of
from cachepipe.sources.location import Location
from cachepipe.sources.net import hosts, pages
from cachepipe.sources.net.attempt import Crowded, Download, origin_of
from cachepipe.sources.net.partial import Partial, Version
from cachepipe.sources.net.transport import (
    Busy,
    CannotResume,
    GaveUp,
    Interrupted,
    RateLimited,
    WrongContent,
)
from cachepipe.threads import checkpoint, step_aside

T = TypeVar("T")

_TRIES_WITHOUT_PROGRESS = 5
_FIRST_WAIT_SECONDS = 0.2
_RATE_LIMIT_FACTOR = 40  # the waits then add up to at least a minute, which is a common window


class Named(Protocol):
    @property
    def url(self) -> str: ...
    @property
    def name(self) -> str: ...


def transfer(location: Location, partial: Partial, *, allow_pointer: bool = False) -> None:
    """Fill `partial` with the bytes that `location` should have, or raise `Refused`.

    `allow_pointer` lets a Git LFS pointer pass, for a caller that has no way to pin one.
    """
    address, total, validator, _ = partial.version
    if address != origin_of(location):
        validator = None
        partial.version = Version(origin_of(location), total)
    if not (location.digest or validator):
        partial.restart(Version())  # nothing could tell whether the file changed since then
    download = Download(location, partial, is_pinned=location.digest is not None)
    _complete(download, partial)
    if location.digest not in (None, partial.digest) and not partial.is_whole_try:
        download.in_ranges = False
        partial.restart(Version())
        _complete(download, partial)
    if location.digest not in (None, partial.digest) and download.is_transcodable:
        download.as_stored = False  # the pin may be that of the inflated bytes
        partial.restart(Version())
        _complete(download, partial)
    head = partial.peek(0, pages.HEAD_BYTES)
    if allow_pointer and lfs.is_pointer(head):
        return
    if fault := fault_of(location, partial.digest, partial.size, head):
        partial.restart(Version())
        raise WrongContent(fault)


def _complete(download: Download, partial: Partial) -> None:
    chunks = with_retries(download, lambda: partial.digest == download.location.digest)
    with closing(metered(download, chunks)) as chunks:
        for chunk in chunks:
            partial.write(chunk)


def metered(
    download: Download, chunks: Generator[bytes, None, None]
) -> Generator[bytes, None, None]:
    """Show the progress of a download, anew after each restart."""
    received, label, shown = download.received, f"download {download.location.name}", None
    with closing(chunks), ExitStack() as meter:
        for chunk in chunks:
            if shown != received.setbacks:
                meter.close()
                shown = received.setbacks
                advance = meter.enter_context(
                    progress.meter(label, "B", received.version.total, received.size)
                )
            advance(len(chunk))
            yield chunk


def with_retries(
    download: Download, is_complete: Callable[[], bool] = lambda: False
) -> Generator[bytes, None, None]:
    """Yield the bytes that `download` lacks, trying again for as long as it makes progress."""
    # `stalls` counts tries that received nothing, and resets on any byte. `setbacks` counts
    # restarts from zero, and resets only past the furthest offset so far. Otherwise a server that
    # always drops midway and ignores Range would be retried forever.
    received = download.received
    furthest, stalls, setbacks, excuses = received.size, 0, 0, download.host.connections
    while not is_complete():
        checkpoint()
        size_before, setbacks_before = received.size, received.setbacks
        try:
            with closing(download.rest()) as chunks:
                for chunk in chunks:
                    yield chunk
                    checkpoint()
            return
        except Interrupted as error:
            reason = str(error)
            if received.version.total is not None:
                reason += f", with {received.size:,} of {received.version.total:,} bytes received"
            if isinstance(error, CannotResume):
                received.restart(Version())
            if isinstance(error, Crowded) and excuses:
                excuses -= 1
                _wait(download.location, reason, 1, error)
            elif received.size > furthest:
                furthest, stalls, setbacks = received.size, 0, 0
            elif received.setbacks > setbacks_before:
                setbacks += 1
                _back_off(download.location, reason, setbacks, error)
            elif received.size > size_before:
                stalls = 0
            else:
                stalls += 1
                _back_off(download.location, reason, stalls, error)


def patiently(location: Named, ask: Callable[[], T]) -> T:
    """Make a call that is no download, such as a listing, and wait while its server is busy."""
    host, failures = hosts.host_of(location.url), 0
    while True:
        host.wait_out_pause()
        try:
            return ask()
        except Busy as error:
            failures += 1
            _back_off(location, str(error), failures, error)


def _back_off(location: Named, reason: str, failures: int, error: Interrupted) -> None:
    if failures == _TRIES_WITHOUT_PROGRESS:
        raise GaveUp(f"{reason}; gave up after {failures} tries with no progress") from None
    _wait(location, reason, failures, error)


def _wait(location: Named, reason: str, failures: int, error: Interrupted) -> None:
    wait = _FIRST_WAIT_SECONDS * 2 ** (failures - 1) * random.uniform(0.5, 1)
    if error.wait or isinstance(error, RateLimited):
        wait = error.wait or wait * _RATE_LIMIT_FACTOR
        if wait > hosts.LONGEST_WAIT_SECONDS:
            raise GaveUp(f"{reason}; the server asks for a wait of {wait:.0f} s") from None
        why = "as the server asks" if error.wait else "for its rate limit"
        progress.say(f"{location.name}: {reason}; waiting {wait:.0f} s {why}")
        # The next try waits there, with every other to that host.
        hosts.host_of(location.url).pause(wait)
        return
    step_aside()
    until = time.monotonic() + wait
    while (left := until - time.monotonic()) > 0:
        checkpoint()  # a cancelled thread must not sleep on the lock
        time.sleep(min(left, 0.1))
