"""Reading one version of an object in many requests.

gcsfs and adlfs name no version in a file's requests, so an object that is replaced meanwhile would
give bytes of both. Here each read either asks for the version, or is followed by a look at it.
"""

import inspect
from collections.abc import Callable
from typing import Any

from cachepipe.sources import urls
from cachepipe.sources.location import Location
from cachepipe.sources.net import azure, filesystems
from cachepipe.sources.net.transport import CHANGED, VERSION_FIELDS, CannotResume

# Returns the bytes from a start up to an end. Raises `CannotResume` if the object has changed.
Read = Callable[[int, int], bytes]
Info = dict[str, Any]


def version_in(info: Info) -> str | None:
    return next((str(info[name]) for name in VERSION_FIELDS if info.get(name)), None)


def is_gzip_encoded(info: Info) -> bool:
    """Whether Google's or Azure's own client would inflate the object. Amazon's never does."""
    of_azure = getattr(info.get("content_settings"), "content_encoding", None)
    return "gzip" in (info.get("contentEncoding") or of_azure or "").lower()


def reader(location: Location, filesystem: Any, path: str, file: Any, info: Info) -> Read:
    """Return a reader of the stored bytes that `info` describes. `file` is open at `path`."""
    version, protocols = version_in(info), filesystems.protocols_of(filesystem)
    if version and "abfs" in protocols:
        return _unless_replaced(azure.reader(filesystem, path, version, is_gzip_encoded(info)))
    if version and "gs" in protocols:
        return _unless_replaced(_at_google(location, filesystem, path, info))
    # s3fs sends the ETag that a file was opened with in each of its requests.
    check = None if "s3" in protocols else _check_of(filesystem, path, version)

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        data: bytes = file.read(end - start)
        if check and data:
            check()
        return data

    return _unless_replaced(read)


def under_chain(location: Location) -> tuple[str | None, Callable[[], None] | None]:
    """Return the version of the object that a chained URL ends in, and a check that it stands."""
    if not (inner := filesystems.innermost(location)) or urls.is_http(inner.url):
        return None, None
    filesystem, path = filesystems.opened(inner)
    if not filesystems.is_object_store(filesystem):
        return None, None
    if (outer := urls.around_path(location.url)[1]).startswith("dir://"):
        path = f"{path.rstrip('/')}/{outer.removeprefix('dir://')}"
    filesystem.invalidate_cache()
    try:
        version = version_in(filesystem.info(path))
    except FileNotFoundError:  # the path may be a pattern, and opening it says more
        return None, None
    return version, _check_of(filesystem, path, version)


def _check_of(filesystem: Any, path: str, version: str | None) -> Callable[[], None] | None:
    def check() -> None:
        filesystem.invalidate_cache()
        if version_in(filesystem.info(path)) != version:
            raise CannotResume(CHANGED)

    return check if version else None


def _at_google(location: Location, filesystem: Any, path: str, info: Info) -> Read:
    generation = version_in(info)
    names_it = "generation" in inspect.signature(filesystem.url).parameters  # older gcsfs cannot
    check = None if names_it else _check_of(filesystem, path, generation)
    client = filesystem
    if is_gzip_encoded(info):
        # A request that accepts gzip gets a range of the stored bytes, for us to inflate.
        session = {**filesystem.session_kwargs, "auto_decompress": False}
        client = filesystems.opened(location, session_kwargs=session)[0]

    def read(start: int, end: int) -> bytes:
        data: bytes = client.cat_file(path, start=start, end=end, generation=generation)
        if check:
            check()
        return data[start:end] if len(data) == info["size"] else data  # if Range was ignored

    return read


def _unless_replaced(read: Read) -> Read:
    def checked(start: int, end: int) -> bytes:
        try:
            return read(start, end)
        except Exception as error:
            if isinstance(error, FileNotFoundError) or filesystems.status_of(error) in (404, 412):
                raise CannotResume(CHANGED) from None  # the next try sees whether it is gone
            raise

    return checked
