"""A validator is text that changes whenever a remote file does. This module asks for one."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from cachepipe.sources import urls
from cachepipe.sources.location import Location, is_listed_as_empty
from cachepipe.sources.net import pages, patience
from cachepipe.sources.net.partial import Version
from cachepipe.sources.net.transport import VERSION_FIELDS, NotModified, Refused

SAMPLE_BYTES = 2**18

# Where S3, Azure, Google, local files and SFTP, FTP and HDFS say when a file was changed.
_TIME_FIELDS = ("LastModified", "last_modified", "updated", "mtime", "modify", "modificationTime")


class Seen(NamedTuple):
    """What a server says of a file now."""

    validator: str | None
    size: int | None = None
    modified: float | None = None
    sample: bytes | None = None  # its first bytes. With fewer than `SAMPLE_BYTES`, that is all
    is_dated_now: bool = False  # whether its validator may be just the time of the request


def of_download(location: Location, version: Version) -> str | None:
    """Return the validator that came with a download's bytes."""
    if not _is_web(location):
        return version.validator and version.validator.strip('"')
    if version.etag:
        return version.etag.removeprefix("W/")
    return version.validator and f"{version.validator}, {version.total} bytes"


def in_info(info: Mapping[str, Any]) -> str | None:
    """Return the validator in fsspec's details of a file, which a listing gives too."""
    if version := _first(info, VERSION_FIELDS):
        return str(version).strip('"')  # Azure's listings leave out the quotes
    changed = _first(info, (*_TIME_FIELDS, "created"))
    return changed and f"{_seconds(changed) or changed}, {info.get('size')} bytes"


def of_file(filesystem: Any, path: str, info: Mapping[str, Any]) -> str:
    """Fall back on `ukey`, which changes with the file. fsspec's default would ask again."""
    from fsspec import AbstractFileSystem

    if validator := in_info(info):
        return validator
    if type(filesystem).ukey is AbstractFileSystem.ukey:
        return hashlib.sha256(str(info).encode()).hexdigest()
    return str(filesystem.ukey(path))


def is_chained(location: Location) -> bool:
    """Such a file has the validator of the chain's last link, which is far quicker to ask for."""
    return _asked_for(location) is not location


def look(location: Location, known: str | None = None, *, samples: bool = False) -> Seen | None:
    """Return None if the server does not give the file within a few seconds.

    `known` is a validator that spares the server sending any of the file, if it still holds.
    """
    asked = _asked_for(location)

    def ask() -> Seen:
        seen = _on_web(asked, known, samples) if _is_web(asked) else _in_file_system(asked, samples)
        return seen if asked is location else seen._replace(size=None, sample=None)

    return patience.or_none(location, lambda: patience.briefly(asked, ask))


def look_again(location: Location, first: Seen) -> Seen | None:
    """Ask a second time, late enough for a validator that is only the time to have moved."""
    if first.is_dated_now:
        time.sleep(1)
    return look(location, first.validator)


def _asked_for(location: Location) -> Location:
    if len(links := urls.links_of(location.url)) == 1 or any(x.startswith("dir://") for x in links):
        return location
    from cachepipe.sources.net import filesystems

    if urls.is_local(links[-1]):
        inner: Location | None = replace(location, url=links[-1], storage_options=None)
    else:
        inner = filesystems.innermost(location)
    return replace(inner, name=urls.file_name(inner.url)) if inner else location


def _is_web(location: Location) -> bool:
    return urls.is_http(location.url) or urls.is_hub_file(location.url)


def _on_web(location: Location, known: str | None, samples: bool) -> Seen:
    """It is a GET, since a signed URL holds for no other method."""
    from cachepipe.sources.net import http

    if urls.is_hub_file(location.url):
        from cachepipe.sources.net import hub

        location = hub.over_http(location)
    etag = known if known and known.startswith('"') else None
    try:
        with http.request(location, 0, None, as_stored=True, unless=etag) as reply:
            head = b""
            for chunk in reply.chunks:
                if len(head := head + chunk) >= (SAMPLE_BYTES if samples else 1):
                    break
    except NotModified:
        return Seen(etag)
    if pages.is_stray_page(location.name, head) or not (head or is_listed_as_empty(location)):
        raise Refused("a web page or an empty reply came in place of the file")
    modified, now = (_http_time(reply.headers.get(name)) for name in ("Last-Modified", "Date"))
    return Seen(
        of_download(location, Version("", reply.total, reply.validator, reply.etag)),
        reply.total,
        modified,
        head[:SAMPLE_BYTES] if samples else None,
        is_dated_now=not reply.etag and abs((now or time.time()) - (modified or 0)) <= 1,
    )


def _in_file_system(location: Location, samples: bool) -> Seen:
    from cachepipe.sources.net import filesystems, objects

    with filesystems.explained(location):
        filesystem, path = filesystems.opened_afresh(location)
        info = filesystem.info(path)
        size = None if objects.is_gzip_encoded(info) else info.get("size")
        modified, sample = _seconds(_first(info, _TIME_FIELDS)), None
        if samples and size:
            sample = filesystem.cat_file(path, start=0, end=min(size, SAMPLE_BYTES))
        return Seen(of_file(filesystem, path, info), size, modified, sample)


def _first(info: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((info[name] for name in names if info.get(name)), None)


def _seconds(moment: object) -> float | None:
    if isinstance(moment, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(moment)
    if isinstance(moment, datetime):
        return moment.timestamp()
    return moment if isinstance(moment, int | float) else None


def _http_time(text: str | None) -> float | None:
    with suppress(ValueError):
        return parsedate_to_datetime(text).timestamp() if text else None
    return None
