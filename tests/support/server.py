"""A real HTTP server on loopback, which notes each request and can be told to misbehave."""

import hashlib
import http.server
import re
import threading
from contextlib import suppress
from typing import NamedTuple

import xxhash

from cachepipe import Source


def sha256(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def etag_of(data):
    return f'"{xxhash.xxh3_128_hexdigest(data)}"'


class Request(NamedTuple):
    path: str
    headers: dict


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(Request(self.path, dict(self.headers)))
        routes = self.server.routes
        route = routes.get(self.path, routes.get(self.path.partition("?")[0]))
        with suppress(ConnectionError):
            if route is None:
                self.reply(404)
            elif callable(route):
                route(self)
            else:
                self.send_file(route)

    def reply(self, status, body=b"", headers=None):
        """A header whose value is None is left out."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def send_file(self, data, *, most=None, etag=True, headers=None):
        """Honour Range and If-Range, and close the connection after `most` bytes."""
        tag = etag_of(data) if etag else None
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        is_part = asked and self.headers.get("If-Range", tag) == tag
        start = int(asked[1]) if is_part else 0
        if is_part and start >= len(data):
            return self.reply(416)
        part = data[start : int(asked[2]) + 1 if is_part and asked[2] else None]
        span = f"bytes {start}-{start + len(part) - 1}/{len(data)}" if is_part else None
        usual = {"ETag": tag, "Content-Range": span, "Content-Length": len(part)}
        return self.reply(206 if is_part else 200, part[:most], usual | (headers or {}))

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.routes = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, path, route):
        """Serve bytes, or a function of the handler, at `path`. Return its URL."""
        self.routes[f"/{path.lstrip('/')}"] = route
        return f"{self.url}/{path.lstrip('/')}"

    def pinned(self, path, data):
        return Source(self.add(path, data), digest=sha256(data))

    @property
    def downloads(self):
        """The requests, without those that only check a copy."""
        return [request for request in self.requests if "If-None-Match" not in request.headers]

    def count(self, path):
        return sum(request.path == f"/{path.lstrip('/')}" for request in self.requests)

    def stop(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *exc_info):
        self.stop()
