"""Getting many small files over HTTP from hosts that nobody vouches for."""

import functools
import gzip
import io
import math
import os
import re
import ssl
import string
import threading
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from typing import NamedTuple
from urllib.parse import SplitResult, quote, urljoin, urlsplit
from urllib.request import getproxies

from cachepipe import limits
from cachepipe.errors import FatalError
from cachepipe.sources import urls
from cachepipe.sources.net import hosts, statuses
from cachepipe.sources.net.transfer import patiently
from cachepipe.sources.net.transport import (
    CHUNK_BYTES,
    GZIP_SUFFIXES,
    Busy,
    GaveUp,
    Interrupted,
    Refused,
)
from cachepipe.sources.rows.connection import Connection, Origin, Unreachable, login_in, too_large
from cachepipe.version import VERSION

_HEADERS = {"User-Agent": f"cachepipe/{VERSION}", "Accept": "*/*", "Accept-Encoding": "identity"}
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_MOST_IDLE = 128
_MOST_BYTES_TO_SKIP = 2**16  # of an unwanted body, to keep its connection
_FAILURES_OF_DEAD_HOST = 3
_COMPRESSIONS = re.compile(r"\b(?:gzip|deflate|br|zstd|compress)\b")


class _Request(NamedTuple):
    url: str
    name: str  # for a notice
    origin: Origin
    target: str
    headers: dict[str, str]


@dataclass(slots=True)
class _Failures:
    """A host's URLs that were given up since it last served one."""

    since: float
    count: int = 0
    reason: str = ""
    dead_until: float = -math.inf


class Client:
    """It serves one build, and keeps no cookies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._has_replied: set[Origin] = set()
        self._failures: dict[Origin, _Failures] = {}
        self._proxies = {name: url for name, url in getproxies().items() if name != "no"}
        self._tls: ssl.SSLContext | None = None

    def get(self, url: str, credentials: dict[str, str]) -> bytes:
        """Return a file's bytes, or raise `Refused`. `credentials` go to `url`'s own origin."""
        home = None
        for _ in range(_MOST_REDIRECTS + 1):
            if not urls.is_http(url):
                raise Refused("it redirects to something other than an HTTP or HTTPS URL")
            try:
                request = _request_for(url)
                home = home or request.origin
                if request.origin in (home, _secured(home)):
                    request.headers.update(credentials)
                if isinstance(reply := self._with_retries(request), bytes):
                    return reply
                url = urljoin(url, reply)
            except ValueError:
                raise Refused("the URL is malformed") from None
        raise Refused("the redirects do not end")

    def close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _with_retries(self, request: _Request) -> bytes | str:
        origin, started, silences = request.origin, time.monotonic(), 0

        def ask() -> bytes | str:
            nonlocal silences
            if (failures := self._failures.get(origin)) and time.monotonic() < failures.dead_until:
                raise _Dead(f"{origin.authority()} is taken for dead: {failures.reason}")
            try:
                return self._in_turn(request)
            except TimeoutError as error:
                # Each costs a long wait, for which the later rows are held in memory.
                if (silences := silences + 1) > (origin in self._has_replied):
                    raise Unreachable(error.strerror) from None
                raise Busy(str(error.strerror)) from None

        try:
            reply = patiently(request, ask)
        except GaveUp as error:
            self._note_failure(origin, started, error)
            raise
        except Refused as error:
            if not isinstance(error, _Dead):
                self._failures.pop(origin, None)
            raise
        self._failures.pop(origin, None)
        return reply

    def _note_failure(self, origin: Origin, started: float, error: GaveUp) -> None:
        """A host that has ever replied gets time to come back. A dead one is tried ever less."""
        with self._lock:
            failures = self._failures.setdefault(origin, _Failures(started))
            failures.count += 1
            now, grace = time.monotonic(), limits.TIMEOUT.value * (origin in self._has_replied)
            if failures.count >= _FAILURES_OF_DEAD_HOST and now - failures.since >= grace:
                failures.reason = str(error)
                failures.dead_until = now + max(60, 10 * (now - failures.since))

    def _in_turn(self, request: _Request) -> bytes | str:
        """Make one try, within the limits that the host's downloads share."""
        host = hosts.host_of(request.url)
        with host.slot(hosts.first_rank()) as slot:
            try:
                return self._try(request)
            except Busy as error:
                host.pause(error.wait or 0)
                host.blame_crowding(slot)
                raise
            except Interrupted as error:
                raise Busy(str(error), error.wait) from None
            except ssl.SSLCertVerificationError as error:
                advice = "REQUESTS_CA_BUNDLE names whom to trust"
                raise Unreachable(f"{error.verify_message}; {advice}") from None
            except TimeoutError:
                raise
            except (OSError, HTTPException) as error:
                broke = f"the connection broke ({type(error).__name__})"
                raise Busy(getattr(error, "strerror", None) or broke) from None

    def _try(self, request: _Request) -> bytes | str:
        """Return the file's bytes, or where a redirect leads."""
        connection = self._idle_at(request.origin)
        is_reusable = False
        try:
            if connection:
                try:
                    response = connection.get(request.target, request.headers)
                except (ConnectionError, ssl.SSLError):  # the server was closing it just then
                    connection.close()
                    connection = None
            if connection is None:
                connection = Connection(request.origin, self._proxy_for(request))
                connection.open(self._tls_context)
                response = connection.get(request.target, request.headers)
            self._has_replied.add(request.origin)
            with closing(response):
                if response.status in (200, 203):
                    body = _body_of(response, request.name)
                    is_reusable = not response.will_close
                    return body
                if response.length is not None and response.length <= _MOST_BYTES_TO_SKIP:
                    response.read()
                    is_reusable = not response.will_close
                return _redirect_in(response)
        finally:
            if connection:
                self._release(connection, is_reusable)

    def _idle_at(self, origin: Origin) -> Connection | None:
        while True:
            with self._lock:
                found = next((each for each in self._idle[::-1] if each.origin == origin), None)
                if found is None:
                    return None
                self._idle.remove(found)
            if found.is_usable:
                return found
            found.close()

    def _release(self, connection: Connection, is_reusable: bool) -> None:
        if is_reusable:
            with self._lock:
                self._idle.append(connection)
                if len(self._idle) <= _MOST_IDLE:
                    return
                connection = self._idle.pop(0)
        connection.close()

    def _proxy_for(self, request: _Request) -> SplitResult | None:
        proxy = self._proxies.get(request.origin.scheme) or self._proxies.get("all")
        if not proxy:
            return None
        from requests.utils import should_bypass_proxies  # as a download decides it

        if should_bypass_proxies(request.url, None):
            return None
        if (parts := urlsplit(proxy if "://" in proxy else f"http://{proxy}")).scheme != "http":
            raise FatalError(
                f"fetch goes only through an http:// proxy, and the environment names a "
                f"{parts.scheme}:// one. Name another, or put the rows' hosts in NO_PROXY."
            )
        return parts

    def _tls_context(self) -> ssl.SSLContext:
        with self._lock:
            self._tls = self._tls or _trusting_what_downloads_trust()
            return self._tls


class _Dead(Refused):
    """The URL was not tried, so this says nothing new of its host."""


def _trusting_what_downloads_trust() -> ssl.SSLContext:
    import certifi

    bundle = os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE") or certifi.where()
    try:
        if os.path.isdir(bundle):
            return ssl.create_default_context(capath=bundle)
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise FatalError(
            f"The CA bundle {bundle} cannot be read ({error.strerror}). Set REQUESTS_CA_BUNDLE to "
            "a file of PEM certificates."
        ) from None


def _request_for(url: str) -> _Request:
    parts = urlsplit(url)
    target = f"{parts.path or '/'}?{parts.query}" if parts.query else parts.path or "/"
    login = login_in(parts)
    headers = _HEADERS | ({"Authorization": login} if login else {})
    name = urls.without_session(parts.path).rpartition("/")[2]
    return _Request(url, name, Origin.of(parts), _escaped(target), headers)


def _escaped(text: str | bytes) -> str:
    return quote(text, string.punctuation)


def _secured(origin: Origin) -> Origin:
    return origin._replace(scheme="https", port=443) if origin.port == 80 else origin


def _redirect_in(response: HTTPResponse) -> str:
    """Return where a redirect leads, or raise the error that the status means."""
    status, location = response.status, response.getheader("Location")
    if status in _REDIRECTS and location:
        return _escaped(location.strip().encode("latin-1"))
    reason = f"HTTP {status}"  # the server's own words could be anything
    raise statuses.passing(status, dict(response.getheaders()), reason) or Refused(reason)


def _body_of(response: HTTPResponse, name: str) -> bytes:
    most = limits.FETCH_BYTES.value
    if response.length is not None and response.length > most:
        raise too_large()
    body = joined_from(response.read) if response.length is None else response.read()
    # Servers label a .gz file as gzip-encoded, and then the encoded bytes are the file.
    labels = _COMPRESSIONS.findall(response.getheader("Content-Encoding", "").lower())
    if not (labels and body) or (labels == ["gzip"] and name.endswith(GZIP_SUFFIXES)):
        return body
    if labels not in (["gzip"], ["deflate"]):
        raise Refused(f"the server sent it encoded as {', '.join(labels)}, which was not asked for")
    try:
        if labels == ["gzip"]:
            return joined_from(gzip.GzipFile(fileobj=io.BytesIO(body)).read)
        body = joined([(inflater := zlib.decompressobj()).decompress(body, most + 1)])
        if inflater.eof:
            return body
    except (zlib.error, OSError, EOFError):
        pass
    raise Refused(f"the server labelled it {labels[0]}, and it does not inflate")


def joined_from(read: Callable[[int], bytes]) -> bytes:
    return joined(iter(functools.partial(read, CHUNK_BYTES), b""))


def joined(chunks: Iterable[bytes]) -> bytes:
    """Return a file's bytes, unless there are more than one row may have."""
    parts, left = [], limits.FETCH_BYTES.value
    for chunk in chunks:
        if (left := left - len(chunk)) < 0:
            raise too_large()
        parts.append(chunk)
    return b"".join(parts)
