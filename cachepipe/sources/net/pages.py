"""Web pages that come in place of a file."""

import re

from cachepipe.patterns import regex
from cachepipe.sources.net.transport import Refused

HEAD_BYTES = 4096  # enough of a file to tell a web page, or a Git LFS pointer

_PAGE_START = regex(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.{0,1000}?-->\s*){0,5}"
    rb"<(!doctype\s+html|html|head|body|title|meta|script)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_MARKUP_START = regex(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z][^\0]*\Z")  # a tar's header has NULs
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst")


class StrayPage(Refused):
    """The location answers with a page that says why it will not give the file."""


def is_stray_page(name: str, head: bytes) -> bool:
    """Judge by content: servers give any Content-Type to anything."""
    if name.lower().endswith(_ARCHIVE_SUFFIXES) and _MARKUP_START.match(head):
        return True
    named_as_page = name.lower().endswith((".html", ".htm", ".xhtml"))
    return not named_as_page and _PAGE_START.match(head) is not None
