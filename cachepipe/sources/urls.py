"""What a URL says: whether it is local, its file's name, and which parts may be secret."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from cachepipe.patterns import regex

_SCHEME = regex(r"[A-Za-z][A-Za-z0-9+._-]*(://|::)")
_NEEDS_PATHLIB = regex(r"^~|^$|//|/$|(^|/)\.(/|$)")
_USER_INFO = regex(r"(?<=://)[^/?#]*@")
# A password with a bare / ? or # in it. The URL is malformed, and is shown in saying so.
_BROKEN_LOGIN = regex(r"(?<=://)[^/?#:\[]*:(?![0-9]*([/?#]|$))[^@]*@")
_URL_IN_TEXT = regex(r"[^\s'\"]*(://|\?|;(?=[\w.-]+=))[^\s'\"]+")
_QUERY_FIELD = regex(r"(?<=[?&])([^=&#]*=)?[^&#]*")
# Java's servers put a session's id in the path as ;jsessionid=..., and ASP.NET as /(S(...))/.
_PATH_PARAMETER = regex(r"(;[\w.-]+=)[^/;]*")
_SESSION_PARAMETER = regex(r";[\w.-]*(sess|sid|token|auth|key|sig)[\w.-]*=[^/;]*", re.I)
_PATH_SESSION = regex(r"(?<=/)\((?:[A-Z]\([\w-]+\))+\)(?=/)")
_DRIVE = regex(r"https?://(drive|docs|drive\.usercontent)\.google\.com/")
_DRIVE_FIELDS = ("id=", "export=")  # without them a Google Drive URL names no file
_BETWEEN_LINKS = regex(r"::(?![0-9A-Fa-f:.]*\](?:[:/?#]|$))")  # not the :: of an IPv6 host
_BARE_PROTOCOL = regex(r"([a-z]+|s3a?)(://)?")
# fsspec's file systems that only read what the next link of a chain gives them.
_CACHES = {"simplecache", "filecache", "blockcache", "cached"}
# On these an upload appears whole or not at all. Elsewhere that takes a rename.
OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss"}
_WRAPPERS = {"zip", "tar", "libarchive", "dir", *_CACHES}


def normalized(url: str | os.PathLike[str]) -> str:
    """Return a URL as it is, and a local file as an absolute path."""
    text = os.fspath(url)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://").removeprefix("localhost"))
    elif _SCHEME.match(text):
        return text
    if not _NEEDS_PATHLIB.search(text):  # pathlib took most of a hit on a long list of paths
        return text if text[0] == "/" else os.path.join(os.getcwd(), text)
    return str(Path(text).expanduser().absolute())


def is_local(url: str) -> bool:
    return ":" not in url or not _SCHEME.match(url)


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def is_hub_file(url: str) -> bool:
    """Whether a URL leads into a repository of the Hugging Face Hub."""
    return url.startswith("hf://") and not url.startswith("hf://buckets/")


def links_of(url: str) -> list[str]:
    """Return the parts of one of fsspec's chained URLs, such as zip://a.csv::s3://b/a.zip."""
    return [url] if is_local(url) or is_http(url) else _BETWEEN_LINKS.split(url)


def around_path(url: str) -> tuple[str, str, str]:
    """Cut a chained URL at the link that names the file: its caches, that link, its archives."""
    links, start = links_of(url), 0
    while start < len(links) - 1 and links[start].removesuffix("://") in _CACHES:
        start += 1
    before = "".join(f"{link}::" for link in links[:start])
    return before, links[start], url[len(before) + len(links[start]) :]


def needs_network(url: str) -> bool:
    *outer, innermost = links_of(url)
    if not _WRAPPERS.issuperset(link.partition("://")[0] for link in outer):
        return True
    if outer and _BARE_PROTOCOL.fullmatch(innermost):
        return innermost.removesuffix("://") != "memory"
    return not (is_local(innermost) or innermost.startswith(("memory://", "file://", "local://")))


def file_name(url: str) -> str:
    link = around_path(url)[1]
    if is_local(link):
        return _last_part(link)
    if is_http(link):
        return _last_part(unquote(urlsplit(without_session(link)).path))
    return _last_part(without_login(link).partition("?")[0])


def _last_part(path: str) -> str:
    name = path.rstrip("/").rpartition("/")[2]
    return name if is_file_name(name) else "download"


def is_file_name(name: str) -> bool:
    fits = len(os.fsencode(name)) <= 255
    return fits and name not in ("", ".", "..") and "/" not in name and "\0" not in name


def below(base: str, *parts: str | None) -> str:
    """Return the URL of a file in the folder `base`, keeping any token that the folder needs."""
    path = "/".join(filter(None, parts))
    caches, link, archives = around_path(base)
    if archives:
        return f"{caches}{link if link.endswith('/') else link + '/'}{path}{archives}"
    if not is_http(base):
        return f"{base.rstrip('/')}/{path}"
    folder, mark, query = base.partition("?")
    return f"{folder.rstrip('/')}/{quote(path)}{mark}{query}"


def without_login(url: str) -> str:
    return _USER_INFO.sub("", url)


def without_session(url: str) -> str:
    """Remove a session's id from the path of a web address, so that it enters no file's name."""
    return _PATH_SESSION.sub("(...)", _SESSION_PARAMETER.sub("", url))


def has_secret_login(url: str) -> bool:
    """Whether a URL has a password, a token in place of a user's name, or a session in its path."""
    for link in links_of(url):
        if is_http(link) and (_USER_INFO.search(link) or _PATH_SESSION.search(link)):
            return True
        login = _USER_INFO.search(link)
        if login and ":" in login[0] and not link.startswith(("github://", "git://")):
            return True
    return False


def redacted(url: str) -> str:
    """Return the form of a URL that may stand in a message."""
    return url if is_local(url) else _without_secrets(url)


def scrubbed(text: str) -> str:
    """Redact each URL, or path with a query, in a library's message."""
    return _URL_IN_TEXT.sub(lambda url: _without_secrets(url[0]), text)


def _without_secrets(url: str) -> str:
    def hide(field: re.Match[str]) -> str:
        return field[0] if field[1] in public else f"{field[1] or ''}..."

    url = _BROKEN_LOGIN.sub("", without_login(url))
    address, mark, query = url.partition("#")[0].partition("?")
    public = _DRIVE_FIELDS if _DRIVE.match(address) else ()
    address = _PATH_SESSION.sub("(...)", _PATH_PARAMETER.sub(r"\1...", address))
    return address + _QUERY_FIELD.sub(hide, mark + query)
