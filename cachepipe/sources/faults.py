"""Checking a whole file against what its source asked for."""

from cachepipe.sources import lfs, urls
from cachepipe.sources.location import Location, is_listed_as_empty
from cachepipe.sources.net import pages


def fault_of(location: Location, digest: str, size: int, head: bytes) -> str | None:
    """Say why a complete file is not the one that was asked for."""
    if digest == location.digest:
        return None
    if pages.is_stray_page(location.name, head):
        return "a web page came in place of the file (if a page is wanted, name it *.html)"
    if lfs.is_pointer(head):
        return f"{lfs.explanation(location.url)} (if the pointer is wanted, give its digest)"
    if location.digest:
        return f"expected the digest {location.digest}, but its {size:,} bytes have {digest}"
    if size == 0 and not urls.is_local(location.url) and not is_listed_as_empty(location):
        return "the reply was empty: 0 bytes came (give a digest if the file really is empty)"
    return None
