"""Google Drive's links, most of which lead to a viewer and not to the file."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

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
