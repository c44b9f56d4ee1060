"""Binding a chain: looking up all that its key depends on.

Binding fetches and builds nothing. What the cache cannot tell, it lists as `Unknown`, and goes on.
The engine gets each of those, notes it in `Answers`, and binds again.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

from cachepipe.arrow.declared import Declared
from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen, frozen_value
from cachepipe.once import Once
from cachepipe.plan import unknowns
from cachepipe.plan.cached_paths import has_lost_paths
from cachepipe.plan.nodes import Chain, Node, Origin, fold, with_inputs
from cachepipe.plan.policy import NotCached, Policy, holding_users_code_to
from cachepipe.plan.variants import Variants
from cachepipe.sources import Listing, Source, Wanted, digests, failed, known, lfs, urls
from cachepipe.sources.location import address_of
from cachepipe.store import Entry, EntryId, Store
from cachepipe.table.view import View

if TYPE_CHECKING:
    from cachepipe.sources import File

N = TypeVar("N", bound=Node)

NOT_FETCHED = "not fetched"  # stands for an unknown digest, and is that of no file


@frozen_value
class Target:
    """What is asked of a dataset's rows."""

    name: str
    declared: Declared
    max_errors: int | float = 0  # not in the key. It chooses among the builds of one plain key
    # What the catalog knows of the result. Neither is part of the key.
    expected_rows: int | None = None
    if_empty: str | None = None
    # A reference that says whose the name is, and its facts. Getting the rows writes it.
    claim: tuple[EntryId, dict[str, str]] | None = field(default=None, compare=False)


class Answers:
    """What one use has found out. It holds for that use, even under a refresh or in a peek."""

    def __init__(self) -> None:
        self.digests: dict[tuple[Path, Wanted], str] = {}
        self.folders: dict[Wanted, File] = {}  # local ones, as they were listed for their digests
        self.listings: dict[tuple[Path, EntryId], Sequence[Source]] = {}
        # Each chain's items, with the entries that they came from.
        self.items: dict[tuple[Path, Chain], tuple[list[Any], list[EntryId]]] = {}
        # The sources that this use could not fetch (True), or has yet to try again (False).
        self.failed: dict[Wanted, bool] = {}
        self.built: set[str] = set()  # the keys of the builds with bad items that it has made
        self.once = Once()  # for work that several threads may ask for


class Settled:
    """What one binding found that the next, with more answers, need not work out again."""

    def __init__(self) -> None:
        self.nodes: dict[Node, Node] = {}  # those that asked nothing, such as a function's stage
        self.parents: dict[tuple[Parent, Policy], BoundDataset] = {}


@frozen
class BoundDataset:
    """A dataset with its key. While anything is `unknown`, that is the key of no entry."""

    target: Target
    chain: Chain | None  # None if it can be found or fetched, but no longer built
    store: Store
    id: EntryId
    references: tuple[EntryId, ...] = ()  # what the key was worked out from
    roots: tuple[Path, ...] = ()  # of the caches that hold its references
    unknown: tuple["Unknown", ...] = ()
    parents: tuple[tuple["Parent", "BoundDataset"], ...] = ()  # whose keys are in its own
    variants: Variants | None = None  # if files that it reads, or bad items, may enter its key
    changed_reads: tuple[str, ...] = ()  # the files that rule out its newest build
    settled: Settled = field(default_factory=Settled)
    retries: bool = False  # whether its build runs again the items that failed in earlier ones

    @property
    def plain_id(self) -> EntryId:
        """Its id without the files that its functions read. All its builders lock this."""
        return self.variants.plain if self.variants else self.id

    @property
    def input_store(self) -> Store:
        """The cache that holds its downloads and extractions."""
        return Store(self.chain.root) if self.chain and self.chain.root else self.store

    def find(self, *, check: bool = False) -> Entry | None:
        """Return its entry, if the cache has it. `check` reads its files through."""
        entry = None if self.unknown else self.store.find(self.id, check=check)
        return entry if entry and self.is_served_by(entry) else None

    def is_served_by(self, entry: Entry) -> bool:
        """False if the rows hold paths of cached files that are gone, and it can be built again."""
        if "holds_paths" not in entry.meta or self.chain is None:
            return True
        return not has_lost_paths(entry, self.input_store)


class Parent(Protocol):
    """A cached dataset, as the pipes that read it and the engine see it."""

    name: str
    target: Target
    chain: Chain | None
    root: Path | None
    chosen: BoundDataset | None  # the build that it keeps to, once it has been used

    def sources(self) -> list[Source]: ...

    def is_warm(self) -> bool: ...

    def bound(self, policy: Policy, answers: Answers) -> BoundDataset: ...

    def settle(self, bound: BoundDataset) -> None: ...

    def rows(self, policy: Policy) -> View: ...

    def checked_rows(self, store: Store, entry: Entry) -> View: ...


class UnknownKey(NamedTuple):
    """A dataset that the chain reads or a function captures, and that has unknowns of its own."""

    parent: Parent
    bound: BoundDataset
    policy: Policy  # under which it is bound

    def is_within(self, policy: Policy) -> bool:
        return any(each.is_within(policy) for each in self.bound.unknown)


Unknown: TypeAlias = "unknowns.UnknownInput | UnknownKey"


def check_sources(unknown: Iterable[Unknown], policy: Policy) -> bool:
    """Get what is merely unchecked. Return whether there was any, so that binding must go again."""
    unchecked = [each for each in unknown if isinstance(each, unknowns.Unchecked)]
    for each in unchecked:
        each.get(policy)
    return bool(unchecked)


@frozen
class Binder:
    """What a node asks while it is bound. Its copies note their findings in the same lists."""

    policy: Policy
    answers: Answers
    store: Store
    used: list[EntryId] = field(default_factory=list)  # the entries that gave the answers
    roots: set[Path] = field(default_factory=set)  # of the caches that hold those
    unknown: list[Unknown] = field(default_factory=list)
    parents: list[tuple[Parent, BoundDataset]] = field(default_factory=list)
    settled: Settled = field(default_factory=Settled)

    def __post_init__(self) -> None:
        self.roots.add(self.store.root)

    def at(self, root: Path | None) -> "Binder":
        return self if root is None else replace(self, store=Store(root))

    @contextmanager
    def as_current(self) -> Iterator[None]:
        token = current_binder.set(self)
        try:
            with holding_users_code_to(self.policy):
                yield
        finally:
            current_binder.reset(token)

    def bind(self, node: N) -> N:
        """Bind a node, unless an earlier binding has settled it."""
        if (bound := self.settled.nodes.get(node)) is None:
            asked = len(self.used), len(self.unknown)
            bound = node.bind(self)
            if asked == (len(self.used), len(self.unknown)):
                self.settled.nodes[node] = bound
        return bound  # type: ignore[return-value]

    def resolve(
        self, sources: list[Wanted], download: Origin | None = None, total: int = 0
    ) -> list[Wanted]:
        """Return the sources, each with its digest, or else `FAILED` or `NOT_FETCHED`."""
        if self.policy.may_check and (unchecked := known.unchecked(self.store, sources)):
            self.unknown.append(unknowns.Unchecked(self.store, unchecked))
            return [w if w.digest else w._replace(digest=NOT_FETCHED) for w in sources]
        found = [w if w.digest else w._replace(digest=self.digest(w)) for w in sources]
        if download and download.skips:
            found = [w._replace(digest=failed.FAILED) if self._has_failed(w) else w for w in found]
        if not (unknown := [wanted for wanted in found if not wanted.digest]):
            return found
        self.unknown.append(unknowns.UnknownDigests(self.store, unknown, download, total=total))
        return [w if w.digest else w._replace(digest=NOT_FETCHED) for w in found]

    def _has_failed(self, wanted: Wanted) -> bool:
        if wanted.digest:
            return False
        if urls.is_local(wanted.source.url):
            return self.answers.failed.get(wanted) or not os.path.exists(wanted.source.url)
        self.used.append(mark := failed.mark_of(wanted))
        if wanted in self.answers.failed or self.policy.retry or self.policy.refresh:
            return self.answers.failed.get(wanted, False)
        return self.store.find(mark) is not None

    def digest(self, wanted: Wanted) -> str | None:
        """Return the digest of a source with no pin, if it is known."""
        policy, is_local = self.policy, urls.is_local(wanted.source.url)
        if policy.by_address and not is_local:
            return address_of(wanted.source)
        self.used.extend(filter(None, [wanted.reference]))
        digest = None if policy.refresh else known.digest_of(self.store, wanted)
        if digest is None:
            digest = self.answers.digests.get((self.store.root, wanted))
        if digest is None and is_local and not policy.may_fetch:
            return _hashed_in_place(Path(wanted.source.url))
        return digest

    def listed(self, listing: Listing) -> Sequence[Source]:
        """Return the files of a listing, or none if they are unknown."""
        store, key = self.store, (self.store.root, listing.reference)
        sources: Sequence[Source] | None
        if listing.is_local:  # once, so that the key and the rows come from the same files
            sources = self.answers.once(key, lambda: self._list_here(listing))
        elif self.policy.by_address:
            sources = [Source(f"listing://{listing.reference.key}")]
        else:
            self.used.append(listing.reference)
            sources = self.answers.listings.get(key)
            if sources is None and self.policy.may_check and listing.is_unchecked(store):
                self.unknown.append(unknowns.Unchecked(store, listing))
                return ()
            if sources is None and not self.policy.refresh:
                sources = listing.remembered(store) or None
        if sources is None:
            self.unknown.append(unknowns.UnknownListing(store, listing))
            return ()
        return listing.narrowed(store, sources)

    def _list_here(self, listing: Listing) -> Sequence[Source]:
        try:
            return listing.list_anew(self.store)
        except CachepipeError:
            if self.policy.may_fetch or self.policy.by_address:
                raise
            raise NotCached from None

    def items(self, chain: Chain) -> Iterable[Any]:
        """Return a chain's items, or none if its stages have yet to be run."""
        given, key = chain.given_items, (self.store.root, chain)
        if isinstance(given, Listing):
            return self.at(chain.root).listed(given)
        if given is not None and key not in self.answers.items:
            self.answers.items[key] = list(given), []  # another pass might give other URLs
        if (answer := self.answers.items.get(key)) is None:
            self.unknown.append(unknowns.UnknownItems(self.store, chain))
            return ()
        items, used = answer
        self.used.extend(used)
        return items

    def key_of(self, parent: Parent) -> BoundDataset:
        """Bind a dataset whose key enters the one that is being made."""
        bound = self.settled.parents.get((parent, self.policy))
        bound = bound or parent.bound(self.policy, self.answers)
        self.used.extend([bound.id, *bound.references])
        self.roots.update(bound.roots)
        self.parents.append((parent, bound))
        if bound.unknown:
            self.unknown.append(UnknownKey(parent, bound, self.policy))
        else:
            self.settled.parents[parent, self.policy] = bound
        return bound


# A dataset that a function captures is met deep inside a fingerprint, and reports to this binder.
current_binder: ContextVar[Binder | None] = ContextVar("current_binder", default=None)


@contextmanager
def outside_binding() -> Iterator[None]:
    """The user's code may start a build or a pass while a key is made. Those are no part of it."""
    token = current_binder.set(None)
    try:
        yield
    finally:
        current_binder.reset(token)


def bind(chain: Chain, binder: Binder) -> Chain:
    for function in chain.functions():
        function.note_first_use()
    # A chain's root holds for its inputs too, so the binders are handed down first.
    pending, backwards = [(chain, binder)], []
    while pending:
        each, outer = pending.pop()
        backwards.append((each, inner := outer.at(each.root)))
        pending += ((its_input, inner) for its_input in each.origin.inputs)

    def bound(each: Chain, binder: Binder) -> Chain:
        return Chain(binder.bind(each.origin), tuple(map(binder.bind, each.stages)), each.root)

    chains = ((bound(*pair), len(pair[0].origin.inputs)) for pair in reversed(backwards))
    return fold(chains, with_inputs)


def _hashed_in_place(path: Path) -> str | None:
    """Hash a local file without recording its digest, for a use that may write nothing."""
    if not lfs.is_pointer_at(path):
        with suppress(OSError):
            return digests.of_file(path, digests.DEFAULT_ALGORITHM)
    return None
