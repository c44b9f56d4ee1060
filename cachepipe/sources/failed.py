"""Sources with no pin that could not be fetched, in a dataset that may leave them out.

A key holds `FAILED` in place of such a source's digest. A reference, its mark, says why it failed,
so that a hit asks no dead host. A dataset with no `max_errors` never looks at one.
"""

import os

from cachepipe.errors import CachepipeError
from cachepipe.keys.address import address_key
from cachepipe.sources import references, urls
from cachepipe.sources.location import address_of
from cachepipe.sources.wanted import Wanted
from cachepipe.store import EntryId, Store

FAILED = "failed"


def mark_of(wanted: Wanted) -> EntryId:
    return EntryId("references", address_key("failed download", address_of(wanted.source)))


def mark(store: Store, wanted: Wanted, message: str) -> None:
    """A local file needs none, as a look at it costs nothing."""
    if not urls.is_local(wanted.source.url):
        references.remember(store, mark_of(wanted), wanted.source.name, {"message": message})


def unmark(store: Store, wanted: Wanted) -> None:
    if os.path.exists(folder := store.folder(mark_of(wanted))):
        store.discard(folder)


def raise_again(store: Store, wanted: Wanted) -> None:
    """Raise the error of a source that was found to fail, if this cache knows it."""
    if wanted.digest == FAILED and (facts := references.recall(store, mark_of(wanted))):
        raise CachepipeError(facts.get("message"))
