"""What binding can find to be unknown of sources and items. `bind` has one more kind, a key."""

from typing import NamedTuple

from cachepipe.plan.nodes import Chain, Origin
from cachepipe.plan.policy import Policy
from cachepipe.sources import Listing, Wanted, copies
from cachepipe.store import Store


class UnknownDigests(NamedTuple):
    """Unpinned URLs that were never fetched, and local files that were never hashed."""

    store: Store
    sources: list[Wanted]
    download: Origin | None  # the node that lists them, which says how they are fetched
    spares_downloads: bool = False  # whether to leave unknown what only a download can tell
    total: int = 0  # how many sources that node has in all, if that is known

    def is_within(self, policy: Policy) -> bool:
        return policy.may_pull


class UnknownListing(NamedTuple):
    """The files of a remote folder."""

    store: Store
    listing: Listing

    def is_within(self, policy: Policy) -> bool:
        return policy.may_list or policy.may_pull


class Unchecked(NamedTuple):
    """A listing, or copies of URLs, that this process has yet to ask their servers about.

    Most turn out to be current, so they are got without the engine.
    """

    store: Store
    subject: Listing | list[Wanted]

    def is_within(self, policy: Policy) -> bool:
        return True  # it is listed only under a policy that checks

    def get(self, policy: Policy) -> None:
        if isinstance(self.subject, Listing):
            self.subject.check(self.store)
        else:
            copies.Copies(self.store, policy.may_write).check(self.subject)


class UnknownItems(NamedTuple):
    """The URLs that a chain's stages make."""

    store: Store
    chain: Chain

    def is_within(self, policy: Policy) -> bool:
        return True  # the chain may need nothing but what is cached


UnknownInput = UnknownDigests | UnknownListing | Unchecked | UnknownItems
