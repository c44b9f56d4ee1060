"""Asking a server something that the program can do without."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from cachepipe import limits
from cachepipe.log import log
from cachepipe.sources import urls
from cachepipe.sources.location import Location
from cachepipe.sources.net import hosts
from cachepipe.sources.net.transport import Busy, Refused
from cachepipe.threads import checkpoint, in_thread

T = TypeVar("T")

_MOST_SECONDS = 5
_SECONDS_LEFT_ALONE = 60

# By host. One that has gone silent is left alone, or each of its files would cost another wait.
_last_answer: dict[str, float] = {}
_left_alone_until: dict[str, float] = {}


class Silent(Refused):
    """The server gave no answer in time."""


def seconds() -> float:
    return min(_MOST_SECONDS, limits.TIMEOUT.value)


def briefly(
    location: Location, ask: Callable[[], T], is_alive: Callable[[], bool] | None = None
) -> T:
    """Return what `ask` gives, or raise `Silent` after a few seconds.

    A long call, such as a listing, is waited for as long as `is_alive` says that its server is.
    """
    host = hosts.name_of(location.url)
    if time.monotonic() < _left_alone_until.get(host, 0):
        raise Silent("its server was silent just now")
    if host not in _last_answer:
        _load_client(location)
    started = time.monotonic()
    answer: Future[T] = in_thread(_again_if_busy, ask)
    try:
        while not _ends_within(answer, seconds() / 2 if is_alive else seconds()):
            if not (is_alive and is_alive()) and not answer.done():
                if _last_answer.get(host, 0) < started:
                    _left_alone_until[host] = time.monotonic() + _SECONDS_LEFT_ALONE
                raise Silent(f"no answer came in {seconds()} s")
    finally:
        answer.cancel()
    _last_answer[host] = time.monotonic()
    return answer.result()


def or_none(location: Location, ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except Exception as error:  # each file system has errors of its own
        reason = urls.scrubbed(str(error)) if type(error).__module__.startswith("cachepipe") else ""
        shown = urls.redacted(location.url)
        log.info("could not check %s: %s", shown, reason or type(error).__name__)
        return None


def _load_client(location: Location) -> None:
    """That can take seconds on a busy machine, which must not count as the server's silence."""
    import requests  # noqa: F401

    if not urls.is_http(link := urls.links_of(location.url)[-1]) and not urls.is_local(link):
        import fsspec

        from cachepipe.sources.net import filesystems

        with suppress(Exception):  # asking says why
            fsspec.get_filesystem_class(link.partition("://")[0])
            if location.url.startswith(("s3://", "s3a://")):
                filesystems.opened(location)[0].connect()  # botocore reads its models only here


def _again_if_busy(ask: Callable[[], T]) -> T:
    try:
        return ask()
    except Busy as error:
        if (pause := error.wait or 0.2) > seconds() / 2:
            raise
        time.sleep(pause)
        return ask()


def _ends_within(future: Future[Any], limit: float) -> bool:
    deadline = time.monotonic() + limit
    while not future.done() and time.monotonic() < deadline:
        checkpoint()
        wait([future], hosts.POLL_SECONDS)
    return future.done()
