"""Opening and listing any location that fsspec knows, and explaining its errors."""

import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import fsspec

from cachepipe.errors import CachepipeError
from cachepipe.sources import environment, servers, urls
from cachepipe.sources.location import Location, hub_revision
from cachepipe.sources.net import commits, statuses
from cachepipe.sources.net.transport import Absent, Interrupted, Refused

_LASTING = (PermissionError, IsADirectoryError, ImportError, ValueError)
# What botocore, Azure's and Google's libraries and the Hub's raise before they make any request.
_LASTING_BY_NAME = {
    *("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"),
    *("ClientAuthenticationError", "DefaultCredentialsError", "OfflineModeIsEnabled"),
}
# What to install for a protocol. fsspec's own message names the package for the others.
_REQUIREMENTS = {
    "hf": "cachepipe[hf]",
    **dict.fromkeys(("s3", "s3a"), "cachepipe[s3]"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("abfs", "az"), "adlfs"),
    **dict.fromkeys(("sftp", "ssh"), "paramiko"),
    **dict.fromkeys(("http", "https"), "aiohttp"),
}
# fsspec tells a tar's compression by its name, and does not know these short forms.
_TAR_COMPRESSIONS = {"tgz": "gzip", "tbz": "bz2", "tbz2": "bz2", "txz": "xz"}
_last_servers: dict[str, list[str]] = {}  # what the environment chose at each protocol's last use


def opened(location: Location, **more_options: Any) -> tuple[Any, str]:
    """Return the file system of a URL, and the path within it."""
    if hub_revision(location):  # the Hub's file system takes that option, and then ignores it
        resolved = opened_on_hub(location)[1]
        root = commits.root_of(urls.links_of(location.url)[-1], resolved.path_in_repo)
        location = commits.at(location, {root: quote(resolved.revision, safe="")})
    options = environment.filled_in(location.storage_options or {}) | more_options
    _forget_other_servers(location.url, options)
    if compression := _tar_compression(location.url):
        options["tar"] = {"compression": compression, **options.get("tar", {})}
    return fsspec.url_to_fs(location.url, **options)  # type: ignore[no-any-return]


def _tar_compression(url: str) -> str | None:
    """fsspec gives the options under "tar" to the last `tar://` link of a chain."""
    links = urls.links_of(url)
    tars = [at for at, link in enumerate(links[:-1]) if link.startswith("tar://")]
    if not tars:
        return None
    _, archive, _ = urls.around_path("::".join(links[tars[-1] + 1 :]))
    return _TAR_COMPRESSIONS.get(archive.partition("?")[0].rpartition(".")[2].lower())


def opened_afresh(location: Location) -> tuple[Any, str]:
    """Like `opened`, but the file system forgets what it has seen of its files."""
    filesystem, path = opened(location)
    filesystem.invalidate_cache()
    return filesystem, path


def opened_on_hub(location: Location) -> tuple[Any, Any]:
    """Return the Hub's file system, and the repository, revision and path that it resolves."""
    revision, location = hub_revision(location), innermost(location) or location
    filesystem, path = opened(commits.without_revision_option(location))
    with suppress(FileNotFoundError):
        return filesystem, filesystem.resolve_path(path, revision=revision)
    filesystem.invalidate_cache()  # it may remember a refusal from before the user logged in
    try:
        return filesystem, filesystem.resolve_path(path, revision=revision)
    except FileNotFoundError as error:
        advice = ". The Hub says so of a private dataset too, unless HF_TOKEN gives access"
        reason = str(error).rstrip(".")
        raise Refused(reason if "private" in reason else reason + advice) from None


def _forget_other_servers(url: str, options: Mapping[str, Any]) -> None:
    """fsspec reuses a file system with the same options, though the environment has changed."""
    protocols = [protocol for protocol, _ in servers.links_with_options(url, options)]
    chain = "::".join(f"{protocol}://" for protocol in protocols)
    now = servers.from_environment(chain, {})
    if _last_servers.get(chain) != now:
        for protocol in protocols:
            with suppress(ImportError, ValueError, AttributeError):  # opening it says why
                fsspec.get_filesystem_class(protocol).clear_instance_cache()
        _last_servers[chain] = now


def innermost(location: Location) -> Location | None:
    """Return the last link of a chained URL as a source of its own, unless it has no path."""
    links = urls.links_of(location.url)
    protocol, _, path = links[-1].partition("://")
    if len(links) == 1 or not path:
        return None
    options = dict(servers.links_with_options(location.url, location.storage_options or {}))[
        protocol
    ]
    return replace(location, url=links[-1], storage_options=options)


def protocols_of(filesystem: Any) -> tuple[str, ...]:
    protocol = filesystem.protocol
    return (protocol,) if isinstance(protocol, str) else tuple(protocol)


def is_object_store(filesystem: Any) -> bool:
    """Others, such as FTP and SFTP, have one connection for all files."""
    return bool(filesystem.async_impl) or "hf" in protocols_of(filesystem)


@contextmanager
def explained(location: Location) -> Iterator[None]:
    """Turn a file system's errors into those of a transfer."""
    try:
        yield
    except (CachepipeError, Interrupted, Refused):
        raise
    except Exception as error:  # each file system has errors of its own
        raise failure_of(error, location) from None


def failure_of(error: Exception, location: Location) -> Interrupted | Refused:
    if isinstance(error, FileNotFoundError):
        return Absent("no such file")
    reason = f"{type(error).__name__}: {reason_for(error, location)}"
    status, headers = _answer_in(error)
    if status and (passing := statuses.passing(status, headers, reason)):
        return passing
    if status in (401, 403):
        return Refused(f"{reason.rstrip('.')}; check that the credentials allow this file")
    is_lasting = isinstance(error, _LASTING) or type(error).__name__ in _LASTING_BY_NAME
    # A failed condition or range says that the file has changed. S3 says 400 of a slow request.
    is_refusal = 400 < status < 500 and status not in (412, 416)
    return (Refused if is_lasting or is_refusal else Interrupted)(reason)


def status_of(error: Exception) -> int:
    """Return the HTTP status behind a library's error, or 0."""
    return _answer_in(error)[0]


def _answer_in(error: Exception) -> tuple[int, Mapping[str, str]]:
    for each in (error, error.__cause__, getattr(error.__cause__, "__cause__", None)):
        response = getattr(each, "response", None)
        if isinstance(response, dict):  # botocore
            facts = response.get("ResponseMetadata", {})
            return facts.get("HTTPStatusCode", 0), facts.get("HTTPHeaders", {})
        if isinstance(status := getattr(response, "status_code", None), int):  # Azure, the Hub
            return status, response.headers  # type: ignore[union-attr]
    if type(error).__module__.startswith("gcsfs") and str(getattr(error, "code", "")).isdigit():
        return int(error.code), {}  # type: ignore[attr-defined]
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs, of a 403
        # Google also answers 403 for a rate limit, and gcsfs keeps only the message.
        message = str(error).partition("\n")[2]
        return 429 if re.search(r"\brate limit", message, re.IGNORECASE) else 403, {}
    return 0, {}


def reason_for(error: Exception, location: Location) -> str:
    """Return a library's message with no secret in it, and with the package that it lacks."""
    # Azure's goes on with the whole reply, which may quote the request's signature.
    text = str(error).partition("\nRequestId:")[0].partition("\nContent:")[0]
    reason = environment.without_values(text, location.storage_options or {})
    reason = " ".join(
        urls.scrubbed(reason.replace(location.url, urls.redacted(location.url))).split()
    )
    protocol = urls.links_of(location.url)[-1].partition("://")[0]
    if isinstance(error, ImportError) and protocol in _REQUIREMENTS:
        reason += f' (run: pip install "{_REQUIREMENTS[protocol]}")'
    if isinstance(error, tarfile.ReadError):
        reason += (
            " (it is no sound tar, or its name does not show its compression; a pipe's "
            ".download().extract() tells that from the content)"
        )
    return reason
