"""One kept-alive HTTP connection, on which every wait is bounded and can be cancelled.

For a small file requests takes over three times the CPU. urllib3 bounds only each single read, so a
server that drips its headers would hold it for ever. `http.client` parses the replies.
"""

import base64
import errno
import io
import ipaddress
import math
import os
import re
import select
import socket
import ssl
import time
from collections.abc import Callable
from concurrent.futures import wait
from http.client import HTTPResponse
from typing import Any, NamedTuple, TypeVar
from urllib.parse import SplitResult, unquote

from cachepipe import limits
from cachepipe.sources.net import statuses
from cachepipe.sources.net.transport import Busy, GaveUp, Refused
from cachepipe.threads import checkpoint, in_thread, step_aside

T = TypeVar("T")

_POLL_SECONDS = 0.25
_SECONDS_BEFORE_STEPPING_ASIDE = 1
_SECONDS_TO_CONNECT = 10
_LEAST_BYTES_A_SECOND = 16 * 2**10
_HOST_NAME = re.compile(r"[\w.:-]+", re.ASCII)
# Where clouds serve a machine's credentials. The last two, of Alibaba and AWS, are not link-local.
_BARRED = tuple(
    map(ipaddress.ip_network, ("169.254.0.0/16", "fe80::/10", "100.100.100.200", "fd00:ec2::/32"))
)
# These end in an IPv4 address, which a gateway or this machine then connects to.
_TRANSLATED = tuple(
    map(ipaddress.ip_network, ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/32"))
)


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: SplitResult) -> "Origin":
        """Raises `ValueError` if the URL is malformed."""
        host = url.hostname or ""
        host = host if host.isascii() else host.encode("idna").decode()
        if not _HOST_NAME.fullmatch(host):
            raise ValueError("no host")
        return cls(url.scheme, host, url.port or (443 if url.scheme == "https" else 80))

    def authority(self, *, with_port: bool = False) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        is_usual = (self.scheme, self.port) in (("http", 80), ("https", 443))
        return host if is_usual and not with_port else f"{host}:{self.port}"


class Unreachable(GaveUp):
    """No other try is worth its time, and the host's other URLs may fare no better."""


def is_barred(address: str) -> bool:
    """Whether an IP address is link-local in any spelling, or another metadata service's."""
    parsed = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(parsed, ipaddress.IPv6Address):
        is_translated = any(parsed in network for network in _TRANSLATED)
        inner = ipaddress.IPv4Address(parsed.packed[-4:]) if is_translated else parsed.sixtofour
        parsed = inner or parsed
    return any(parsed in network for network in _BARRED)


def too_large() -> Refused:
    limit = limits.FETCH_BYTES
    return Refused(f"it is past the limit of {limit.value:,} bytes, which {limit.variable} sets")


def basic_login(name: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{name}:{password}'.encode()).decode()}"


def login_in(url: SplitResult) -> str | None:
    if "@" not in url.netloc:
        return None
    return basic_login(unquote(url.username or ""), unquote(url.password or ""))


class Connection:
    def __init__(self, origin: Origin, proxy: SplitResult | None) -> None:
        self.origin, self._proxy = origin, proxy
        self._timeout = limits.TIMEOUT.value
        self._most_bytes = 2 * limits.FETCH_BYTES.value + 2**20  # with headers and chunks' sizes
        self._socket: socket.socket | None = None
        self.received = 0  # bytes of the present reply
        self._started = 0.0

    def open(self, tls: Callable[[], ssl.SSLContext]) -> None:
        origin, self._started = self.origin, time.monotonic()
        if self._proxy is None:
            self._connect(_allowed(self._addresses_of(origin)))
        else:
            # The proxy looks the name up itself, and may know names that this machine does not.
            try:
                _allowed(self._addresses_of(origin))
            except (Unreachable, OSError):
                self._started = time.monotonic()
            self._connect(self._addresses_of(Origin.of(self._proxy)))
        if origin.scheme == "https":
            if self._proxy:
                self._open_tunnel()
            assert self._socket
            self._socket = secured = tls().wrap_socket(
                self._socket, server_hostname=origin.host, do_handshake_on_connect=False
            )
            self._in_time(secured.do_handshake)

    def get(self, target: str, headers: dict[str, str]) -> HTTPResponse:
        host = self.origin.authority()
        if self._proxy and self.origin.scheme == "http":
            target, headers = f"http://{host}{target}", headers | self._proxy_login()
        return self._ask("GET", target, {"Host": host} | headers)

    @property
    def is_usable(self) -> bool:
        """An idle connection that can be read is closed, or has bytes that answer no request."""
        assert self._socket
        is_pending = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
        return not (is_pending or _is_ready(self._socket, select.POLLIN, 0))

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def makefile(self, mode: str) -> io.BufferedReader:
        """`HTTPResponse` reads from this, as it would from a socket's."""
        return io.BufferedReader(_Reader(self.read_into))

    def read_into(self, buffer: Any) -> int:
        assert self._socket
        count = self._in_time(self._socket.recv_into, buffer)
        self.received += count
        if self.received > self._most_bytes:
            raise too_large()
        if time.monotonic() - self._started > self._timeout + self.received / _LEAST_BYTES_A_SECOND:
            raise Unreachable(
                f"the server sent under {_LEAST_BYTES_A_SECOND // 2**10} kB a second, after the "
                f"first {self._timeout} s ({limits.TIMEOUT.variable} sets those)"
            )
        return count

    def _ask(self, method: str, target: str, headers: dict[str, str]) -> HTTPResponse:
        assert self._socket
        lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        self.received, self._started = 0, time.monotonic()
        left = "\r\n".join(lines).encode("latin-1")
        while left:
            left = left[self._in_time(self._socket.send, left) :]
        response = HTTPResponse(self, method=method)  # type: ignore[arg-type]
        response.begin()
        while 102 <= response.status < 200:  # such as Early Hints. It passes over 100 by itself
            response.headers = None  # type: ignore[assignment]
            response.begin()
        return response

    def _proxy_login(self) -> dict[str, str]:
        login = self._proxy and login_in(self._proxy)
        return {"Proxy-Authorization": login} if login else {}

    def _open_tunnel(self) -> None:
        host = self.origin.authority(with_port=True)
        with self._ask("CONNECT", host, {"Host": host} | self._proxy_login()) as response:
            if response.status != 200:
                kind = Busy if response.status in (429, 503, *statuses.PASSING) else Refused
                raise kind(f"the proxy refused the connection with HTTP {response.status}")
        self.received = 0

    def _addresses_of(self, origin: Origin) -> list[Any]:
        lookup = in_thread(socket.getaddrinfo, origin.host, origin.port, 0, socket.SOCK_STREAM)
        try:
            while not wait([lookup], _POLL_SECONDS).done:
                self._go_on_waiting(self._started, self._timeout)
            return lookup.result()
        except socket.gaierror as error:
            if error.errno == socket.EAI_AGAIN:
                raise
            raise Unreachable(f"{origin.host} is no known host") from None

    def _connect(self, addresses: list[Any]) -> None:
        """Connect to the very addresses that were judged. A second look-up might give others."""
        deadline = time.monotonic() + min(_SECONDS_TO_CONNECT, self._timeout)
        for left, (family, kind, protocol, _, address) in enumerate(addresses, -len(addresses)):
            started = time.monotonic()
            try:
                self._socket = attempt = socket.socket(family, kind, protocol)
                attempt.setblocking(False)
                if (code := attempt.connect_ex(address)) == errno.EINPROGRESS:
                    while not _is_ready(attempt, select.POLLOUT, _POLL_SECONDS):
                        self._go_on_waiting(started, max(2, (deadline - started) / -left))
                    code = attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                if code:
                    raise OSError(code, os.strerror(code))
            except OSError:
                self.close()
                if left == -1 or time.monotonic() >= deadline:
                    raise
            else:
                attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                attempt.settimeout(_POLL_SECONDS)
                return

    def _in_time(self, step: Callable[..., T], *arguments: Any) -> T:
        since = time.monotonic()
        while True:
            checkpoint()
            try:
                return step(*arguments)
            except TimeoutError as error:
                if error.errno:  # the system has given the connection up
                    raise
                self._go_on_waiting(since, self._timeout)

    def _go_on_waiting(self, since: float, most: float) -> None:
        checkpoint()
        now = time.monotonic()
        if now - since >= most:
            raise TimeoutError(errno.ETIMEDOUT, f"no answer came in {math.ceil(most)} s")
        if not self.received and now - self._started >= _SECONDS_BEFORE_STEPPING_ASIDE:
            step_aside()


class _Reader(io.RawIOBase):
    def __init__(self, read_into: Callable[[Any], int]) -> None:
        self._read_into = read_into

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._read_into(buffer)


def _allowed(addresses: list[Any]) -> list[Any]:
    for *_, (address, *_) in addresses:
        if is_barred(address):
            raise Refused(f"it leads to {address}, a link-local or metadata address")
    return addresses


def _is_ready(watched: socket.socket, event: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(watched, event)
    return bool(poller.poll(seconds * 1000))
