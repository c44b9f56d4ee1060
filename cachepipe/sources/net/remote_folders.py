"""Listing the files at any place that fsspec knows. Paths omit the URL, which may be secret."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cachepipe.errors import CachepipeError
from cachepipe.sources import urls
from cachepipe.sources.local import folders
from cachepipe.sources.location import Location
from cachepipe.sources.net import filesystems
from cachepipe.sources.net.commits import Commits
from cachepipe.sources.net.transfer import patiently
from cachepipe.sources.net.transport import Busy, Refused

T = TypeVar("T")
Files = dict[str, dict[str, Any]]  # fsspec's details of each, by its path


def matches(pattern: Location) -> Files:
    """Return the files that match, by their paths below the pattern's fixed folder."""
    archives = urls.around_path(pattern.url)[2]
    if "*" in archives.partition("?")[0]:
        raise CachepipeError(
            f"Cannot list {urls.redacted(pattern.url)}: only the first path of a chained URL may "
            "have wildcards. To read several archives, glob them and use .download().extract()."
        )

    def ask() -> Files:
        filesystem, path = filesystems.opened_afresh(pattern)
        found = filesystem.glob(path, detail=True)
        return _files(found, folders.WILDCARD.split(path)[0].rpartition("/")[0])

    return _asked(pattern, ask, "list", "Check the pattern.")


def files_at(location: Location) -> Files:
    """Return the files below a folder. If `location` is a file, its path is empty."""

    def ask() -> Files:
        filesystem, path = filesystems.opened_afresh(location)
        if path and (info := filesystem.info(path))["type"] == "file":
            return {"": info}
        return _files(filesystem.find(path, detail=True), path)

    return _asked(location, ask, "list", "Check the URL.")


def read(location: Location) -> bytes:
    """Return a small file that describes a folder. It is not cached."""

    def ask() -> bytes:
        filesystem, path = filesystems.opened_afresh(location)
        return bytes(filesystem.cat_file(path))

    return _asked(location, ask, "read", "Check that you have access to it.")


def commits_of(location: Location, files: Sequence[Location]) -> Commits:
    """Return where the branches stand that the files of a place on the Hub are on."""
    from cachepipe.sources.net import hub

    return _asked(location, lambda: hub.commits_of(files), "list", "Check the URL.")


def _files(found: dict[str, dict[str, Any]], folder: str) -> Files:
    # S3's console makes a folder as an empty object whose name ends in a slash.
    return {
        name[len(folder) :].lstrip("/"): info
        for name, info in found.items()
        if info["type"] != "directory" and not name.endswith("/")
    }


def _asked(location: Location, ask: Callable[[], T], verb: str, advice: str) -> T:
    def once() -> T:
        try:
            return ask()
        except Exception as error:
            if isinstance(failure := filesystems.failure_of(error, location), Busy):
                raise failure from None
            raise

    try:
        return patiently(location, once)
    except Exception as error:  # each file system has errors of its own
        reason = filesystems.reason_for(error, location).rstrip(".")
        if isinstance(error, FileNotFoundError):
            reason = f"not found: {reason}"
        if location.url.startswith("hf://") and "gated" in reason:
            advice = "Ask for access on its page, and give that account's token in HF_TOKEN."
        ending = "" if isinstance(error, ImportError | Refused) else f" {advice}"
        raise CachepipeError(
            f"Cannot {verb} {urls.redacted(location.url)}: {reason}.{ending}"
        ) from None
