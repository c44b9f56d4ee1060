"""Refreshing the remote listings that a program reads by itself.

A pipe that is given a `Listing` lists it again on a refresh. But `list(Source.glob(...))` or a
slice reads the listing before there is a pipe, and leaves the pipe with plain sources. This module
notes such readings, so that a refresh reaches them too.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from cachepipe.errors import warn
from cachepipe.sources import references, urls
from cachepipe.sources.location import Location
from cachepipe.store import EntryId, Store


class Listing(Protocol):
    """What a refresh needs of `source.Listing`."""

    @property
    def pattern(self) -> Location: ...

    @property
    def reference(self) -> EntryId: ...

    def remembered(self, store: Store) -> Sequence[Location] | None: ...

    def list_anew(self, store: Store) -> Sequence[Location]: ...


# Not context variables, because a refresh spans the threads of a `warm`.
_refreshes: list[None] = []  # one item for each that is under way
_listed_anew: set[tuple[Path, EntryId]] = set()
_read: dict[tuple[Path, EntryId], tuple[Listing, Sequence[Location]]] = {}


@contextmanager
def refreshing(is_wanted: bool = True) -> Iterator[None]:
    """Within this block, each remote listing is made again the first time that it is read."""
    if not is_wanted:
        yield
        return
    _refreshes.append(None)
    try:
        yield
    finally:
        _refreshes.pop()
        if not _refreshes:
            _listed_anew.clear()


def is_under_way() -> bool:
    return bool(_refreshes)


def is_due(store: Store, listing: Listing) -> bool:
    return is_under_way() and (store.root, listing.reference) not in _listed_anew


def note_listed(store: Store, listing: Listing) -> None:
    if is_under_way():
        _listed_anew.add((store.root, listing.reference))


def note_read(store: Store, listing: Listing, sources: Sequence[Location]) -> None:
    _read[store.root, listing.reference] = listing, sources


def refresh_listings_of(sources: Iterable[Location]) -> None:
    """List again what `sources` were taken from, and warn if they are out of date by that."""
    given = {source.url for source in sources}
    for (root, _), (listing, read) in list(_read.items()):
        if given.isdisjoint(before := {source.url for source in read}):
            continue
        store = Store(root)
        fresh = None if is_due(store, listing) else listing.remembered(store)
        now = {source.url for source in fresh or listing.list_anew(store)}
        if (before - now) & given or now - before - given:
            warn(
                f"The files that match {urls.redacted(listing.pattern.url)} have changed, but "
                "this pipe was made from a list of the old ones. The new listing is remembered: "
                "make the pipe again to use it."
            )


def expire_listings(store: Store) -> int:
    """Have every remembered listing made again on its next use. Return how many there are.

    They cannot be listed now, since a record holds no URL. They are marked and not removed, so
    that they still serve if their place cannot be reached.
    """
    entries = filter(None, map(store.find, store.ids("references")))
    listings = [entry for entry in entries if "paths" in entry.meta]
    for entry in listings:
        references.remember(store, entry.id, entry.name, {**entry.meta, "expired": True})
    return len(listings)
