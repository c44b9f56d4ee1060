"""The pages that Google Drive sends in place of a file: its scan warning, and its refusals."""

from html.parser import HTMLParser
from urllib.parse import urlencode, urljoin

from cachepipe.sources.net.pages import StrayPage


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
