"""What a key may depend on that looking cannot tell, and where the answers are put.

Binding lists these and goes on. The engine gets each, notes it in `Answers`, and binds again. One
more kind, the key of another dataset, is `bind.UnknownKey`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cachepipe.plan.nodes import Chain, Origin
from cachepipe.plan.policy import Policy
from cachepipe.sources import Listing, Source, Wanted
from cachepipe.store import EntryId, Store
from cachepipe.threads import Once

NOT_FETCHED = "not fetched"  # stands for an unknown digest, and is that of no file


class UnknownDigests(NamedTuple):
    """Unpinned URLs that were never fetched, and local files that were never hashed."""

    store: Store
    sources: list[Wanted]
    download: Origin | None  # the node that lists them, which says how they are fetched
    spares_downloads: bool = False  # whether to leave unknown what only a download can tell

    def is_within(self, policy: Policy) -> bool:
        return policy.may_pull


class UnknownListing(NamedTuple):
    """The files of a remote folder."""

    store: Store
    listing: Listing

    def is_within(self, policy: Policy) -> bool:
        return policy.may_list or policy.may_pull


class UnknownItems(NamedTuple):
    """The URLs that a chain's stages make."""

    store: Store
    chain: Chain

    def is_within(self, policy: Policy) -> bool:
        return True  # the chain may need nothing but what is cached


class Answers:
    """What one use has found out. It holds for that use, even under a refresh or in a peek."""

    def __init__(self) -> None:
        self.digests: dict[tuple[Path, Wanted], str] = {}
        self.listings: dict[tuple[Path, EntryId], Sequence[Source]] = {}
        # Each chain's items, with the entries that they came from.
        self.items: dict[tuple[Path, Chain], tuple[list[Any], list[EntryId]]] = {}
        self.once = Once()  # for work that several threads may ask for
