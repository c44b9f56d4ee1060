"""What adlfs leaves out of Azure's interface: conditional reads, and the end of a copy."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fsspec.asyn import sync

from cachepipe.threads import checkpoint

_LONGEST_POLL_SECONDS = 1.0
_STALLED_SECONDS = 600


def reader(filesystem: Any, path: str, etag: str, is_encoded: bool) -> Callable[[int, int], bytes]:
    """Return a function that reads a range of the stored bytes, if the blob still has `etag`."""
    from azure.core import MatchConditions

    version_id = filesystem.split_path(path)[2]
    options = {"etag": etag, "match_condition": MatchConditions.IfNotModified}
    options |= getattr(filesystem, "_timeout_kwargs", {})
    if is_encoded:
        options["decompress"] = False  # a range of a gzip stream cannot be inflated alone

    async def read(start: int, end: int) -> bytes:
        async with _client(filesystem, path) as client:
            reply = await client.download_blob(start, end - start, version_id=version_id, **options)
            return bytes(await reply.readall())

    return lambda start, end: sync(filesystem.loop, read, start, end)


def copy(filesystem: Any, source: str, target: str, size: int) -> None:
    """Return once `target` is whole. adlfs only starts a copy, which fails if its source goes.

    A copy empties its target first. So it replaces no whole file, which a rival may have published.
    """
    found = _properties(filesystem, target)
    if found is None or (found.size != size and found.copy.status != "pending"):
        sync(filesystem.loop, _start_copy, filesystem, source, target, found and found.etag)
    wait, progress, deadline = 0.02, None, time.monotonic() + _STALLED_SECONDS
    while (found := _properties(filesystem, target)) and found.copy.status == "pending":
        if found.copy.progress != progress:
            progress, deadline = found.copy.progress, time.monotonic() + _STALLED_SECONDS
        if time.monotonic() > deadline:
            raise TimeoutError(f"Azure's copy has made no progress for {_STALLED_SECONDS} s")
        checkpoint()
        time.sleep(wait := min(2 * wait, _LONGEST_POLL_SECONDS))
    filesystem.invalidate_cache()
    if not found:
        raise FileNotFoundError(target)
    if found.size != size:
        raise OSError(f"Azure's copy ended as {found.copy.status}: {found.copy.status_description}")


async def _start_copy(filesystem: Any, source: str, target: str, etag: str | None) -> None:
    """Start it unless the target has changed since it was seen, absent or with `etag`."""
    from azure.core import MatchConditions
    from azure.core.exceptions import HttpResponseError

    condition: dict[str, Any] = {"match_condition": MatchConditions.IfMissing}
    if etag:
        condition = {"match_condition": MatchConditions.IfNotModified, "etag": etag}
    async with _client(filesystem, source) as old, _client(filesystem, target) as new:
        try:
            await new.start_copy_from_url(old.url, **condition)
        except HttpResponseError as error:
            if error.status_code == 404:
                raise FileNotFoundError(source) from None
            if error.status_code not in (409, 412):  # with those, a rival was first
                raise


def _properties(filesystem: Any, path: str) -> Any:
    from azure.core.exceptions import ResourceNotFoundError

    async def ask() -> Any:
        async with _client(filesystem, path) as client:
            with suppress(ResourceNotFoundError):
                return await client.get_blob_properties()
        return None

    return sync(filesystem.loop, ask)


def _client(filesystem: Any, path: str) -> Any:
    return filesystem.service_client.get_blob_client(*filesystem.split_path(path)[:2])
