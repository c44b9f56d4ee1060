"""What the cache knows of a source, with no request, hashing or write. A hit needs no more."""

from collections.abc import Iterable
from pathlib import Path

from cachepipe.sources import copies, urls
from cachepipe.sources.local import files
from cachepipe.sources.wanted import Wanted
from cachepipe.store import Store


def digest_of(store: Store, wanted: Wanted) -> str | None:
    """Return a source's pin, or else the digest of its unchanged local file or of its copy."""
    source = wanted.source
    if source.digest:
        return source.digest
    if urls.is_local(source.url):
        return files.known_digest(store, Path(source.url))
    return copies.Copies(store).digest_of(wanted)


def unchecked(store: Store, sources: Iterable[Wanted]) -> list[Wanted]:
    """Return the unpinned URLs that have a copy which their server has yet to be asked about."""
    unpinned = [each for each in sources if not (each.digest or urls.is_local(each.source.url))]
    return copies.Copies(store).unchecked(unpinned) if unpinned else []
