"""The ways to find the digests of sources, and the files of listings.

Each answers from the cache where it can, so a hit never starts the engine. They differ in what they
do about a source that the cache does not know.
"""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from cachepipe.errors import CachepipeError, ProgramStopped
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import Download
from cachepipe.sources import Fetcher, Listing, Source, Wanted, digests, lfs, urls
from cachepipe.sources.location import address_of
from cachepipe.sources.refresh import refresh_listings_of
from cachepipe.store import Entry, EntryId, Store
from cachepipe.store.io_errors import explained
from cachepipe.threads import Cancelled, Once

if TYPE_CHECKING:
    from cachepipe.engine.build.input_cleanup import Spent
    from cachepipe.plan.bind import Binder, BoundDataset, Target
    from cachepipe.plan.origins import Parent

NOT_FETCHED = "not fetched"

Status = Literal["hit", "built", "fetched"]
Keep = Literal["all", "rows", "nothing"]


class NotCached(Exception):
    """A resolver that may only look met something that it would have to fetch or build."""

    def __init__(self, dataset: "Parent | None" = None) -> None:
        self.dataset = dataset  # if that is a dataset's rows


class Engine(Protocol):
    """The work that binding, or a miss, may call for."""

    @property
    def spent(self) -> "Spent": ...

    def resolve(self, binder: "Binder", unknown: list[Wanted]) -> list[Wanted]: ...

    def listed(self, binder: "Binder", listing: Listing) -> Sequence[Source]: ...

    def items(self, binder: "Binder", chain: Chain) -> Generator[Any, None, None]: ...

    def pull_references(self, store: Store, references: list[EntryId]) -> None: ...

    def build_ahead(self, binder: "Binder", target: "Target", chain: Chain) -> Chain: ...

    def learn_variants(self, dataset: "BoundDataset") -> bool: ...

    def fetch(self, dataset: "BoundDataset", check: bool) -> tuple[Entry, Status] | None: ...

    def obtain(self, dataset: "BoundDataset", check: bool) -> tuple[Entry, Status]: ...

    def find_at_remote(self, dataset: "BoundDataset") -> Entry | None: ...

    def build_into_remote(self, dataset: "BoundDataset") -> tuple["BoundDataset", Entry]: ...

    def count_kept(self, dataset: "BoundDataset") -> int | None: ...

    def prefetch(self, binder: "Binder", download: Download) -> None: ...

    def close(self) -> None: ...


class Resolver:
    """Only looks: it fetches, builds and writes nothing, and raises `NotCached` instead.

    It starts an engine when one is first needed, and stops it at the end of its `with` block.
    Every use of a pipe runs in such a block, so I/O errors are explained there too.
    """

    may_pull: ClassVar[bool] = False  # from the remote cache
    may_fetch: ClassVar[bool] = False
    may_write: ClassVar[bool] = False  # in the cache
    looks_for_builds: ClassVar[bool] = True  # whether a key may depend on what is in the cache

    def __init__(
        self,
        start_engine: Callable[["Resolver"], Engine],
        refresh: bool = False,
        keep: Keep = "all",
    ) -> None:
        self.refresh, self.keep = refresh, keep
        self.stops_program = False  # whether `NotCached` leaves its block as `ProgramStopped`
        self.once = Once()
        self.warming: set[str] = set()  # the names of the datasets that are built side by side
        self._start_engine = start_engine
        self._engine: Engine | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    @property
    def is_peek(self) -> bool:
        return self.may_fetch and not self.may_write

    @property
    def engine(self) -> Engine:
        with self._lock:
            if self._is_closed:
                raise Cancelled
            self._engine = self._engine or self._start_engine(self)
            return self._engine

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        with self._lock:  # let go of it, or a cycle would keep the build's inputs mapped
            engine, self._engine, self._is_closed = self._engine, None, True
        if engine:
            engine.close()
        if self.stops_program and isinstance(error, NotCached):
            raise ProgramStopped(error.dataset) from None
        if error and (failure := explained(error)) is not error:
            raise failure from error

    def resolve(self, binder: "Binder", all_wanted: list[Wanted]) -> list[Wanted]:
        if self.refresh:
            refresh_listings_of(wanted.source for wanted in all_wanted)
        known = [wanted if wanted.digest else self._known(binder, wanted) for wanted in all_wanted]
        unknown = [wanted for wanted in known if not wanted.digest]
        found = iter(self._find(binder, unknown) if unknown else ())
        return [wanted if wanted.digest else next(found) for wanted in known]

    def listed(self, binder: "Binder", listing: Listing) -> Sequence[Source]:
        if listing.is_local:  # once, so that the key and the rows come from the same files
            store = binder.store
            return self.once(
                (store.root, listing.reference), lambda: self._list_here(store, listing)
            )
        binder.used.append(listing.reference)
        if not self.refresh and (sources := listing.remembered(binder.store)):
            return sources
        return self._list(binder, listing)

    def _known(self, binder: "Binder", wanted: Wanted) -> Wanted:
        binder.used += filter(None, [wanted.reference])
        if self.refresh:
            return wanted
        return wanted._replace(digest=Fetcher(binder.store).known_digest(wanted))

    def _find(self, binder: "Binder", unknown: list[Wanted]) -> list[Wanted]:
        return list(map(_hashed_in_place, unknown))

    def _list_here(self, store: Store, listing: Listing) -> Sequence[Source]:
        try:
            return listing.list_anew(store)
        except CachepipeError:
            if self.may_fetch:
                raise
            raise NotCached from None

    def _list(self, binder: "Binder", listing: Listing) -> Sequence[Source]:
        raise NotCached


def _hashed_in_place(wanted: Wanted) -> Wanted:
    if urls.is_local(wanted.source.url) and not lfs.is_pointer_at(path := Path(wanted.source.url)):
        with suppress(OSError):
            return wanted._replace(digest=digests.of_file(path, digests.DEFAULT_ALGORITHM))
    raise NotCached


class ExplainingResolver(Resolver):
    """Only looks, and gives a source that it does not know a digest that no file has."""

    def _find(self, binder: "Binder", unknown: list[Wanted]) -> list[Wanted]:
        def found(wanted: Wanted) -> Wanted:
            try:
                return _hashed_in_place(wanted)
            except NotCached:
                return wanted._replace(digest=NOT_FETCHED)

        return list(map(found, unknown))


class ListingResolver(Resolver):
    """Also lists a remote folder that the cache does not know, as a place's splits need."""

    def _list(self, binder: "Binder", listing: Listing) -> Sequence[Source]:
        return self.engine.listed(binder, listing)


class PullingResolver(Resolver):
    """Also asks the remote cache, but never a source's own host, and builds nothing."""

    may_pull = True

    def _find(self, binder: "Binder", unknown: list[Wanted]) -> list[Wanted]:
        elsewhere = (w.reference for w in unknown if not urls.is_local(w.source.url))
        self.engine.pull_references(binder.store, list(filter(None, elsewhere)))
        known = [self._known(binder, wanted) for wanted in unknown]
        return [wanted if wanted.digest else _hashed_in_place(wanted) for wanted in known]

    def _list(self, binder: "Binder", listing: Listing) -> Sequence[Source]:
        self.engine.pull_references(binder.store, [listing.reference])
        return listing.remembered(binder.store) or super()._list(binder, listing)


class AddressResolver(Resolver):
    """Identifies an unpinned URL by its address, so the answer is the same cold or warm."""

    looks_for_builds = False

    def listed(self, binder: "Binder", listing: Listing) -> Sequence[Source]:
        if listing.is_local:
            return listing.list_anew(binder.store)
        return [Source(f"listing://{listing.reference.key}")]

    def _known(self, binder: "Binder", wanted: Wanted) -> Wanted:
        if urls.is_local(wanted.source.url):
            return super()._known(binder, wanted)
        return wanted._replace(digest=address_of(wanted.source))


class FetchingResolver(ListingResolver):
    """Fetches what the cache does not know. With `refresh`, it trusts nothing but pins."""

    may_pull = may_fetch = may_write = True

    def _find(self, binder: "Binder", unknown: list[Wanted]) -> list[Wanted]:
        return self.engine.resolve(binder, unknown)


class PeekingResolver(FetchingResolver):
    """Fetches into temporary folders, and leaves the cache as it is."""

    may_write = False
