"""Whether a cached file has the bytes of an object, by the checksum that its store gives."""

import base64
import hashlib
import importlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachepipe.sources import digests, urls
from cachepipe.sources.location import Location
from cachepipe.sources.net import filesystems
from cachepipe.sources.net.transfer import patiently
from cachepipe.sources.net.transport import CHUNK_BYTES, Interrupted, Refused
from cachepipe.threads import checkpoint

# S3 does not say in which parts an object was uploaded. These are the usual tools' sizes, in MiB.
_PART_SIZES = (8, 5, 16, 50, 15, 10, 32, 64, 100, 128, 256, 512)


def agree(location: Location, digest: str, path: Path | None) -> bool:
    """`digest` is that of a copy, and `path` is where it lies unless it was pruned.

    It is False if the store has no checksum to compare, or cannot be asked.
    """
    with suppress(Refused, Interrupted, OSError):
        if urls.is_hub_file(location.url):
            from cachepipe.sources.net import hub

            etag = patiently(location, lambda: hub.etag_of(location))
            return digest == f"sha256:{etag}" or bool(path and etag and _is_git_blob(path, etag))
        if path and len(urls.links_of(location.url)) == 1:
            info = patiently(location, lambda: _info(location))
            return info.get("size") == path.stat().st_size and _is_object(path, info)
    return False


def _info(location: Location) -> Any:
    with filesystems.explained(location):
        filesystem, path = filesystems.opened_afresh(location)
        return filesystem.info(path)


def _is_git_blob(path: Path, etag: str) -> bool:
    hasher = digests.hasher("sha1")
    hasher.update(b"blob %d\0" % path.stat().st_size)
    return len(etag) == 40 and _hashed(path, hasher).hex() == etag


def _is_object(path: Path, info: dict[str, Any]) -> bool:
    md5 = getattr(info.get("content_settings"), "content_md5", None)  # Azure
    if md5 := md5 or base64.b64decode(info.get("md5Hash", "")):
        return _hashed(path, digests.hasher("md5")) == bytes(md5)
    if "crc32c" in info:  # all that Google has of a composite object
        with suppress(ImportError):
            hasher = importlib.import_module("google_crc32c").Checksum()  # gcsfs brings it
            return _hashed(path, hasher) == base64.b64decode(info["crc32c"])
    if not (etag := re.fullmatch(r'"?([0-9a-f]{32})(?:-([0-9]+))?"?', info.get("ETag", ""))):
        return False
    if not etag[2]:
        return _hashed(path, digests.hasher("md5")).hex() == etag[1]
    size, count = info["size"], int(etag[2])
    parts = dict.fromkeys(min(size, each * 2**20) for each in _PART_SIZES)
    fitting = (part for part in parts if (count - 1) * part < size <= count * part)
    return any(_etag_of_parts(path, size, part) == etag[1] for part in fitting)


def _etag_of_parts(path: Path, size: int, part: int) -> str:
    starts = range(0, size, part)
    joined = b"".join(_hashed(path, digests.hasher("md5"), start, part) for start in starts)
    return hashlib.md5(joined, usedforsecurity=False).hexdigest()


def _hashed(path: Path, hasher: Any, start: int = 0, most: int = 2**63) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        while chunk := file.read(min(most, CHUNK_BYTES)):
            checkpoint()
            hasher.update(chunk)
            most -= len(chunk)
    return bytes(hasher.digest())
