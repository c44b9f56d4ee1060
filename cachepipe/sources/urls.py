"""What a URL says: whether it is local, its file's name, and which parts may be secret."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+._-]*(://|::)")
_USER_INFO = re.compile(r"(?<=://)[^/?#]*@")
# A password with a bare / ? or # in it. The URL is malformed, and is shown in saying so.
_BROKEN_LOGIN = re.compile(r"(?<=://)[^/?#:\[]*:(?![0-9]*([/?#]|$))[^@]*@")
_URL_IN_TEXT = re.compile(r"[^\s'\"]*(://|\?)[^\s'\"]+")
_QUERY_FIELD = re.compile(r"(?<=[?&])([^=&#]*=)?[^&#]*")
_PUBLIC_FIELDS = ("id=", "export=")  # without them a Google Drive URL names no file


def normalized(url: str | os.PathLike[str]) -> str:
    """Return a URL as it is, and a local file as an absolute path."""
    text = os.fspath(url)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://").removeprefix("localhost"))
    elif _SCHEME.match(text):
        return text
    return str(Path(text).expanduser().absolute())


def is_local(url: str) -> bool:
    return not _SCHEME.match(url)


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def file_name(url: str) -> str:
    if is_local(url):
        path = url
    elif is_http(url):
        path = unquote(urlsplit(url).path)
    else:
        path = without_login(url).partition("::")[0].partition("?")[0]
    name = path.rstrip("/").rpartition("/")[2]
    return name if is_file_name(name) else "download"


def is_file_name(name: str) -> bool:
    fits = len(os.fsencode(name)) <= 255
    return fits and name not in ("", ".", "..") and "/" not in name and "\0" not in name


def below(base: str, *parts: str | None) -> str:
    """Return the URL of a file in the folder `base`, keeping any token that the folder needs."""
    path = "/".join(filter(None, parts))
    if not is_http(base):
        return f"{base.rstrip('/')}/{path}"
    folder, mark, query = base.partition("?")
    return f"{folder.rstrip('/')}/{quote(path)}{mark}{query}"


def without_login(url: str) -> str:
    return _USER_INFO.sub("", url)


def redacted(url: str) -> str:
    """Return the form of a URL that may stand in a message."""
    return url if is_local(url) else _without_secrets(url)


def scrubbed(text: str) -> str:
    """Redact each URL, or path with a query, in a library's message."""
    return _URL_IN_TEXT.sub(lambda url: _without_secrets(url[0]), text)


def _without_secrets(url: str) -> str:
    def hide(field: re.Match[str]) -> str:
        return field[0] if field[1] in _PUBLIC_FIELDS else f"{field[1] or ''}..."

    url = _BROKEN_LOGIN.sub("", without_login(url))
    address, mark, query = url.partition("#")[0].partition("?")
    return address + _QUERY_FIELD.sub(hide, mark + query)
