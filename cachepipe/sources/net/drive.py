"""Google Drive: links that lead to a viewer, and the pages that it sends in place of a file."""

import re
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from cachepipe.sources.net.pages import StrayPage
from cachepipe.sources.net.transport import Refused

_HOST = re.compile(r"https?://(drive|docs)\.google\.com/", re.IGNORECASE)
# A link may name a Workspace domain (/a/example.org), or one of the accounts signed in (/u/1).
_ACCOUNT = r"(?:/a/[^/]+)?(?:/u/\d+)?"
_VIEWER = re.compile(rf"{_ACCOUNT}/file(?:/u/\d+)?/d/([\w-]+)(?:/.*)?")
_OPENER = re.compile(rf"{_ACCOUNT}/open/?")
_FOLDER = re.compile(rf"{_ACCOUNT}/(?:drive(?:/u/\d+)?(?:/mobile)?/folders/.+|folderview)")


def direct_url(url: str) -> str:
    """Return the download URL for a link to a file's viewer, and any other URL as it is."""
    if not _HOST.match(url):
        return url
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if viewer := _VIEWER.fullmatch(parts.path):
        file_id = viewer[1]
    elif _OPENER.fullmatch(parts.path) and "id" in query:
        file_id = query["id"]
    elif _FOLDER.fullmatch(parts.path):
        raise Refused("this is a link to a Google Drive folder; give the link of each file in it")
    else:
        return url
    fields = {"export": "download", "id": file_id}
    if "resourcekey" in query:  # a file that was shared before 2021 is not served without it
        fields["resourcekey"] = query["resourcekey"]
    return f"https://drive.google.com/uc?{urlencode(fields)}"


def form_target(page: bytes, url: str) -> str | None:
    """Return where Drive's scan warning leads, or None if this is some other page."""
    parsed = _Page()
    parsed.feed(page.decode("utf-8", "replace"))
    if not parsed.title.strip().startswith("Google Drive"):
        return None
    if parsed.action is not None:
        target = urljoin(url, parsed.action)
        return f"{target}{'&' if '?' in target else '?'}{urlencode(parsed.fields)}"
    reason = " ".join(f"{parsed.title}. {parsed.error}".split())
    raise StrayPage(f"a web page came in place of the file: {reason}")


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        self.error = ""
        self.action: str | None = None
        self.fields: list[tuple[str, str]] = []
        self._inside = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "title" or (tag == "p" and "uc-error-subcaption" in given.get("class", "")):
            self._inside = tag
        elif tag == "form" and given.get("id") == "download-form":
            self._inside, self.action = tag, given.get("action", "")
        elif tag == "input" and self._inside == "form" and given.get("type") == "hidden":
            self.fields.append((given.get("name", ""), given.get("value", "")))

    def handle_endtag(self, tag: str) -> None:
        if tag == self._inside:
            self._inside = ""

    def handle_data(self, data: str) -> None:
        if self._inside == "title":
            self.title += data
        elif self._inside == "p":
            self.error += data
