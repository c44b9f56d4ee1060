"""Adding to a row the file that it names, if that is a file which a row may name."""

import functools
import os
import posixpath
import re
import stat
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from cachepipe import limits
from cachepipe.errors import CachepipeError, FatalError, did_you_mean, printable
from cachepipe.reads import hooks
from cachepipe.sources import urls
from cachepipe.sources.location import Location, path_as_given, request_headers
from cachepipe.sources.net import attempt
from cachepipe.sources.net.transfer import patiently
from cachepipe.sources.net.transport import (
    Busy,
    Interrupted,
    Refused,
    require_online,
)
from cachepipe.sources.rows.client import Client, joined, joined_from
from cachepipe.sources.rows.connection import basic_login, too_large

_PARENT = re.compile(r"(^|[/\\])\.\.\s*([/\\;?#\0]|$)")
_MOST_SHOWN = 200


class FetchError(CachepipeError):
    """The file that one row names cannot be had."""


class RowFetcher:
    """It serves one build, from many threads."""

    def __init__(self, column: str, into: str, base: Location | None) -> None:
        self._column, self._into, self._base = column, into, base
        with hooks.declared():
            self._client = Client()

    def __call__(self, row: Any) -> dict[str, Any]:
        if not isinstance(row, Mapping):
            name, url = ("row", "row[0]") if isinstance(row, tuple | list) else ("url", "url")
            raise TypeError(
                f"fetch takes rows that are dicts, but was given a {type(row).__name__}. Make "
                f"them with a map, such as lambda {name}: {{{self._column!r}: {url}}}."
            )
        if self._column not in row:
            hint = did_you_mean(self._column, list(map(str, row)))
            raise CachepipeError(f"The row has no column {self._column!r}. {hint}")
        if (value := row[self._column]) is None:
            return {**row, self._into: None}
        if not isinstance(value := _as_text(value), str):
            raise TypeError(f"fetch takes a URL or a path, not a {type(value).__name__}.")
        try:
            return {**row, self._into: self._bytes_at(value)}
        except Refused as error:
            raise FetchError(printable(f"Cannot fetch {_shown(value)}: {error}.")) from None

    def close(self) -> None:
        self._client.close_idle()

    def _bytes_at(self, value: str) -> bytes:
        base = self._base
        if urls.is_http(url := value.strip()):
            with hooks.declared():
                require_online(url, _shown(url))
                return self._client.get(url, {})
        if not urls.is_local(value):
            raise Refused("a row may name only an HTTP or HTTPS URL, or a path under base=")
        if base is None:
            raise Refused("it is no HTTP or HTTPS URL; for paths, give their folder as base=")
        path = posixpath.normpath(value)
        if path.startswith("/") or path == ".":
            raise Refused("a path must name a file, relative to base=")
        if urls.is_local(base.url):
            return _local_file(path_as_given(base), value)
        if _may_climb(path) or "::" in path:
            raise Refused("it may lead out of base=")
        location = replace(base, url=urls.below(base.url, path), name=urls.file_name(path))
        with hooks.declared():
            require_online(location.url, _shown(value))
            if urls.is_http(location.url):
                return self._client.get(location.url, self._credentials)
            return patiently(location, functools.partial(_object, location))

    @functools.cached_property
    def _credentials(self) -> dict[str, str]:
        """Those of `base`, which the program names. No whole URL in a row gets them."""
        from requests.utils import get_netrc_auth

        assert self._base
        headers = {name.title(): value for name, value in request_headers(self._base).items()}
        if not all(map(str.isprintable, (*headers, *headers.values()))):
            raise FatalError("A header of base= has a line break or the like. Remove it.")
        if "@" not in urlsplit(self._base.url).netloc and (login := get_netrc_auth(self._base.url)):
            headers.setdefault("Authorization", basic_login(*login))
        return headers


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _shown(value: str) -> str:
    text = urls.redacted(value.strip())
    return repr(text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}...")


def _may_climb(path: str) -> bool:
    """A server may decode a path more than once, and may take a backslash for a slash."""
    for _ in range(8):
        if _PARENT.search(path):
            return True
        if path == (path := unquote(path)):
            return False
    return True


def _local_file(folder: str, relative: str) -> bytes:
    path = os.path.join(folder, relative)
    try:
        with hooks.declared():
            real, top = os.path.realpath(path), os.path.realpath(folder)
        if os.path.commonpath((real, top)) != top:
            raise Refused("it leads out of base=, by '..' or by a link")
        if watching := hooks.observer.get():
            watching.opened(path, is_guarded=True)
        with hooks.declared(), open(real, "rb", buffering=0, opener=_without_waiting) as file:
            if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                raise Refused("it is no regular file")
            if status.st_size > limits.FETCH_BYTES.value:
                raise too_large()
            return joined_from(file.read)
    except OSError as error:
        raise Refused(f"{error.strerror}, in {folder}") from None
    except ValueError:
        raise Refused("it is no valid path") from None


def _without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would wait. A link could have been put there since the check."""
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)


def _object(location: Location) -> bytes:
    try:
        with attempt.request(location) as reply:
            if (reply.total or 0) > limits.FETCH_BYTES.value:
                raise too_large()
            data = joined(reply.chunks)
    except Busy:
        raise
    except Interrupted as error:
        raise Busy(str(error), error.wait) from None
    if reply.total not in (None, len(data)):
        raise Busy("the reply did not have the size that the server declared")
    return data
