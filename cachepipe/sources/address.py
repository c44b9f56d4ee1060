"""The parts of a source, besides its plain URL, that choose which file it gives.

Credentials are left out, as a rotated one must not cause a miss. They are known by their names.
A storage option that is not known here may be one, so it is left out too.
"""

import binascii
import inspect
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from cachepipe.errors import warn
from cachepipe.patterns import regex
from cachepipe.sources import urls
from cachepipe.sources.environment import FromEnvironment

Chooser = tuple[str, object]

SERVER_OPTIONS = ("endpoint_url", "host", "port", "account_name")
# Storage options that say where a file is, as a URL does.
_PLACE_OPTIONS = {
    *SERVER_OPTIONS,
    *("account_host", "base_url", "endpoint", "instance", "region", "url"),
    *("bucket", "container", "drive", "gist_id", "namespace", "org", "repo", "repo_id"),
    *("fo", "fs", "path", "prefix", "remote", "repo_type", "root", "root_file_id", "target"),
    *("protocol", "remote_protocol", "target_protocol", "template_overrides"),
}
_VERSION_OPTIONS = {
    *("branch", "commit", "ref", "rev", "revision", "sha", "tag"),
    *("generation", "snapshot", "version", "version_id"),
}
_REPOSITORY_OPTIONS = ("fo", "path", "repo", "url")
_CONNECTION_FIELDS = ("accountname", "blobendpoint", "endpointsuffix", "usedevelopmentstorage")

# A header chooses the file if its name has one of these words, as X-GitHub-Api-Version has.
_HEADER_WORDS = {
    *("accept", "format", "host", "prefer", "range", "variant"),
    *("country", "lang", "language", "locale", "region"),
    *("branch", "ref", "release", "revision", "snapshot", "version"),
    *("dataset", "file", "filename", "path", "shard", "split", "subset"),
    *("namespace", "tenant", "workspace"),
}
# These describe the client or the transfer. Servers name them in Vary, but send the same file.
_NEUTRAL_HEADER = regex(
    r"accept-encoding|user-agent|origin|referer|if-.*|sec-.*|.*client.*|cache-control|pragma"
    r"|connection|(.*-)?(date|timestamp|nonce|request-?id|correlation-?id|trace(-?id|parent|state))"
)
_CREDENTIAL = regex(
    r"auth|cookie|credential|csrf|jwt|key|passw|secret|session|signature|token", re.IGNORECASE
)
# Query fields: secrets, and what goes with a signature for S3, Google, CloudFront or Azure.
_SECRET_FIELD = regex(r".*(token|secret|api.?key)", re.IGNORECASE)
_SIGNATURE_FIELD = regex(r"sig|.*signature", re.IGNORECASE)
_SIGNING_FIELD = regex(
    r"sig|.*signature|x-(amz|goog)-.*|awsaccesskeyid|googleaccessid|expires|policy|key-pair-id"
    r"|s[eiprstv]|s(ip|pr|rt)|sk(oid|tid|[estv])",
    re.IGNORECASE,
)

_BEFORE_AT = regex(r"([A-Za-z][A-Za-z0-9+._-]*)://([^/?#]*)@")
# Here each user may have files of their own. In a bucket, all see the same.
_USER_SCHEMES = {"http", "https", "webdav", "ftp", "ftps", "sftp", "ssh", "smb"}
_TOKEN_AS_LOGIN = regex(r"https?://[^:]*(:|:x-oauth-basic)?", re.IGNORECASE)
_USER_OPTIONS = ("user", "username")
_LOGIN_SCHEMES = {*_USER_SCHEMES, "gist", "hdfs", "arrow_hdfs", "webhdfs", "s3", "s3a", "gs", "gcs"}
# These take no login, so even `a:b@` is part of the place, as in github://org:repo@sha/.
_SCHEMES_WITHOUT_LOGIN = {"github", "git", "zip", "tar", "libarchive", "dir", "memory"}


def in_url(url: str, options: Mapping[str, Any]) -> list[Chooser]:
    """Return what stands before an @ and is no login, and where a relative path in it leads."""
    found: list[Chooser] = [("before @", part) for part in _names_before_at(url)]
    _, is_chained, innermost = url.rpartition("::")  # the :: of an IPv6 host is followed by ]
    is_path = is_chained and not (urls.is_local(url) or urls.is_http(url) or "]" in innermost)
    if is_path and urls.is_local(innermost) and not os.path.isabs(innermost):
        found.append(("archive", urls.normalized(innermost)))
    is_in_repository = url.startswith(("git://", "dvc://")) and not url.startswith("git:///")
    if is_in_repository and not is_chained and not any(map(options.get, _REPOSITORY_OPTIONS)):
        found.append(("repository", os.getcwd()))  # which is where they look by default
    return found


def _names_before_at(url: str) -> Iterator[str]:
    for scheme, part in _BEFORE_AT.findall(url):
        if scheme.lower() in _SCHEMES_WITHOUT_LOGIN:
            yield part
        elif scheme.lower() not in _LOGIN_SCHEMES and ":" not in part:
            yield part  # a container or a bucket: a login would have a password


def in_headers(headers: Mapping[str, Any]) -> list[Chooser]:
    values = {name.lower(): value for name, value in headers.items() if value is not None}
    if values.get("accept") == "*/*":  # which is sent anyway
        del values["accept"]
    return [(name, _unread(values[name])) for name in sorted(values) if _is_chooser(name)]


def _unread(value: Any) -> Any:
    """A hit must not need an environment variable, so its name identifies it."""
    return f"{value.prefix}${value.variable}" if isinstance(value, FromEnvironment) else value


def _is_chooser(header: str) -> bool:
    return _may_choose(header) and not _HEADER_WORDS.isdisjoint(re.split(r"[-_]", header))


def _may_choose(header: str) -> bool:
    """Whether a header, named in lower case, is neither a credential nor about the client."""
    return not (_CREDENTIAL.search(header) or _NEUTRAL_HEADER.fullmatch(header))


def of_caller(url: str, headers: Mapping[str, Any], options: Mapping[str, Any]) -> list[Chooser]:
    """Return who asks, and the other headers that are no credential. Either may choose the file."""
    users = [
        unquote(part.partition(":")[0])
        for scheme, part in _BEFORE_AT.findall(url)
        if scheme.lower() in _USER_SCHEMES and not _TOKEN_AS_LOGIN.fullmatch(f"{scheme}://{part}")
    ]
    found: list[Chooser] = []
    for each in _with_nested({**options, "headers": headers or options.get("headers")}):
        if not url.startswith(("github://", "gist://")):  # a repository is the same for all
            users += [_unread(each[name]) for name in _USER_OPTIONS if each.get(name)]
        for name, value in dict(each.get("headers") or {}).items():
            name, value = name.lower(), _unread(value)
            if name == "authorization":
                users += _user_in(value)
            elif value is not None and _may_choose(name) and not _is_chooser(name):
                found.append((name, str(value)))
    return [*(("user", user) for user in sorted(map(str, users))), *sorted(found, key=str)]


def _with_nested(options: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield options
    for name, value in options.items():
        if isinstance(value, Mapping) and name != "headers" and not _CREDENTIAL.search(str(name)):
            yield from _with_nested(value)


def _user_in(authorization: object) -> list[str]:
    scheme, _, login = str(authorization).partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic" and not login.startswith("$"):
            return [binascii.a2b_base64(login).partition(b":")[0].decode(errors="replace")]
    return []


def in_options(options: Mapping[str, Any], *, places: bool = True) -> list[Chooser]:
    """Return the storage options that choose a file. Without `places`, only those of a version.

    The outermost `SERVER_OPTIONS` are left out, because every address holds them already.
    """
    known = {f"{prefix}{name}" for prefix in ("", "client_kwargs.") for name in SERVER_OPTIONS}
    return [chooser for chooser in _walk(options, places) if chooser[0] not in known]


def _walk(options: Mapping[Any, Any], places: bool) -> Iterator[Chooser]:
    for name, value in sorted(options.items(), key=lambda option: str(option[0])):
        if (value := _unread(value)) is None:
            continue
        if name in _VERSION_OPTIONS:
            yield name, str(value)
        elif name in _PLACE_OPTIONS:
            if places:
                yield name, _place(name, value, options)
        elif name == "connection_string":
            if places:
                fields = (field.strip().partition("=") for field in str(value).split(";"))
                kept = [(k.lower(), v) for k, _, v in fields if k.lower() in _CONNECTION_FIELDS]
                yield name, [(field, unsigned(text)) for field, text in sorted(kept)]
        elif isinstance(value, Mapping) and not _CREDENTIAL.search(str(name)):
            # The options of another file system in a chain, such as target_options.
            inner = in_headers(value) if name == "headers" else _walk(value, places)
            yield from ((f"{name}.{inner_name}", chosen) for inner_name, chosen in inner)


def _place(name: str, value: Any, options: Mapping[Any, Any]) -> object:
    is_local = options.get("target_protocol") in (None, "file", "local") and "fs" not in options
    if name in ("fo", "path") and is_local and isinstance(value, str | os.PathLike):
        value = urls.normalized(value)  # a relative path is another file in another folder
    return _plain(name, value)


def _plain(name: str, value: Any) -> object:
    """Return an option's value as plain data with no credential in it."""
    value = _unread(value)
    if hasattr(value, "storage_options"):  # a file system
        return [type(value).__name__, list(_walk(_arguments_of(value), places=True))]
    if hasattr(value, "fs") and hasattr(value, "path"):  # a file that fsspec opened
        return [_plain(name, value.fs), _plain(name, value.path)]
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return [unsigned(text), *_names_before_at(text)]
    if isinstance(value, bytes | int | float | None):
        return value
    if isinstance(value, Mapping):
        return [(str(key), _plain(name, value[key])) for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if isinstance(value, io.BytesIO):
        return value.getvalue()
    if isinstance(value, io.IOBase) and isinstance(path := getattr(value, "name", None), str):
        return _plain(name, os.path.abspath(path))
    warn(
        f"The storage option {name!r} is a {type(value).__name__}, and cachepipe cannot tell one "
        "of those from another. Give the Source a key= that says which file it is."
    )
    return type(value).__name__


def _arguments_of(filesystem: Any) -> dict[str, Any]:
    arguments = dict(filesystem.storage_options)
    with suppress(TypeError, ValueError):
        names = list(inspect.signature(type(filesystem).__init__).parameters)[1:]
        arguments.update(zip(names, getattr(filesystem, "storage_args", ()), strict=False))
    return arguments


def unsigned(url: str) -> str:
    """Remove the credentials from a URL in an option, or from each URL of a chain."""
    return "::".join(map(_link_unsigned, url.split("::")))


def _link_unsigned(url: str) -> str:
    if urls.is_local(url):
        return url
    place, _, query = urls.without_login(url).partition("?")
    fields = [(field.partition("=")[0], field) for field in query.split("&")]
    if any(_SIGNATURE_FIELD.fullmatch(name) for name, _ in fields):
        fields = [(name, field) for name, field in fields if not _SIGNING_FIELD.fullmatch(name)]
    kept = (field for name, field in fields if not _SECRET_FIELD.fullmatch(name))
    return f"{place}?{'&'.join(kept)}"
