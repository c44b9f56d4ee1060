"""Binding a chain: settling all that its key depends on. Only a bound chain has a key."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cachepipe.arrow.declared import Declared
from cachepipe.plan import keys
from cachepipe.plan.nodes import Chain, fold, with_inputs
from cachepipe.plan.origins import Download, Parent
from cachepipe.plan.resolvers import Resolver
from cachepipe.plan.variants import Found, Variants
from cachepipe.sources import Listing, Source, Wanted
from cachepipe.store import EntryId, Store


@dataclass(eq=False, repr=False)
class Binder:
    """What a node asks while it is bound. It notes the entries that the answers came from."""

    resolver: Resolver
    store: Store
    used: list[EntryId] = field(default_factory=list)
    parents: list[tuple[Parent, "BoundDataset"]] = field(default_factory=list)
    roots: set[Path] = field(default_factory=set)  # of the caches that hold what it `used`
    download: Download | None = None  # whose sources are being resolved

    def __post_init__(self) -> None:
        self.roots.add(self.store.root)

    def at(self, root: Path | None) -> "Binder":
        return self if root is None else replace(self, store=Store(root))

    def of_download(self, download: Download) -> "Binder":
        """Return a binder that fetches as this node asks. Its extraction must be bound."""
        return replace(self, download=download)

    def resolve(self, all_wanted: list[Wanted]) -> list[Wanted]:
        """Return the sources, each with the digest that identifies it."""
        return self.resolver.resolve(self, all_wanted)

    def depend_on(self, parent: Parent, bound: "BoundDataset") -> None:
        """Note a dataset whose key enters the one that is being made."""
        self.used += [bound.id, *bound.references]
        self.roots.update(bound.roots)
        # A task that waited for a dataset of the same `warm` could hold the worker that it needs.
        if bound.variants or bound.parents or parent.name in self.resolver.warming:
            self.parents.append((parent, bound))

    def listed(self, listing: Listing) -> Sequence[Source]:
        return listing.narrowed(self.store, self.resolver.listed(self, listing))

    def items(self, chain: Chain) -> Iterable[Any]:
        """Return a chain's items. Only a chain with stages needs the engine."""
        if (given := chain.given_items) is None:
            return self.resolver.engine.items(self, chain)
        return self.at(chain.root).listed(given) if isinstance(given, Listing) else given


# A dataset that a function captures is met deep inside a fingerprint, and reports to this binder.
current_binder: ContextVar[Binder | None] = ContextVar("current_binder", default=None)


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
        origin = each.origin.bind(binder)
        return Chain(origin, tuple(stage.bind(binder) for stage in each.stages), each.root)

    chains = ((bound(*pair), len(pair[0].origin.inputs)) for pair in reversed(backwards))
    return fold(chains, with_inputs)


@dataclass(frozen=True)
class Target:
    """What is asked of a dataset's rows."""

    name: str
    declared: Declared
    # What the catalog knows of the result. Neither is part of the key.
    expected_rows: int | None = None
    if_empty: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class BoundDataset:
    """A dataset whose inputs, and therefore key, are settled."""

    target: Target
    chain: Chain | None  # None if it can be found or fetched, but no longer built
    store: Store
    id: EntryId
    references: tuple[EntryId, ...]  # what the key was worked out from
    variants: Variants | None = None  # if its functions may read files, which then enter its key
    changed_reads: tuple[str, ...] = ()  # the files that rule out its newest build
    parents: tuple[tuple[Parent, "BoundDataset"], ...] = ()  # those that must be built first
    roots: tuple[Path, ...] = ()  # of the caches that hold its references

    @property
    def input_store(self) -> Store:
        """The cache that holds its downloads and extractions."""
        return Store(self.chain.root) if self.chain and self.chain.root else self.store


def bind_dataset(target: Target, chain: Chain, store: Store, resolver: Resolver) -> BoundDataset:
    token = current_binder.set(binder := Binder(resolver, store))
    try:
        if resolver.may_write and (resolver.keep != "all" or not chain.keeps_downloads):
            chain = resolver.engine.build_ahead(binder, target, chain)
        bound = bind(chain, binder)
    finally:
        current_binder.reset(token)
    return dataset_of(target, bound, binder)


def dataset_of(target: Target, bound: Chain, binder: Binder) -> BoundDataset:
    """Return the dataset of a chain that `binder` has bound."""
    store, resolver = binder.store, binder.resolver
    plain = keys.dataset_id(target.name, bound, target.declared)
    variants = Variants.of(store, plain, bound.functions(), bound.places)
    found = Found(plain)
    if variants and resolver.looks_for_builds:
        found = variants.find(may_write=resolver.may_write)
        binder.used += [variants.reference, variants.stamps]
    used, parents = tuple(binder.used), tuple(binder.parents)
    roots = tuple(sorted(binder.roots))
    return BoundDataset(
        target, bound, store, found.id, used, variants, found.changed, parents, roots=roots
    )
