"""The way into the engine, for a miss and for a pipe that is iterated."""

import functools
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from cachepipe.engine.build import dataset as build
from cachepipe.engine.build import resolve
from cachepipe.engine.build.input_cleanup import Spent
from cachepipe.engine.build.into_remote import driver as into_remote
from cachepipe.engine.build.shards.ahead import build_ahead
from cachepipe.engine.build.shards.driver import count_kept
from cachepipe.engine.build.state_warnings import guarding
from cachepipe.engine.ops.download import prefetch
from cachepipe.engine.run import scheduler
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.session import Session
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.plan.bind import Binder, BoundDataset, Target
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import Download
from cachepipe.plan.resolvers import NotCached, Resolver, Status
from cachepipe.remote import team_cache
from cachepipe.sources import Listing, Source, Wanted
from cachepipe.store import Entry, EntryId, Store
from cachepipe.threads import map_in_threads


class Engine:
    def __init__(
        self, resolver: Resolver, jobs: int | None, ray: str | None, checks_inputs: bool
    ) -> None:
        self._session = Session(
            resolver,
            jobs=jobs,
            ray=ray,
            remote=None if resolver.is_peek else team_cache(),
            checks_inputs=checks_inputs,
            is_building=False,
        )

    @property
    def spent(self) -> Spent:
        return self._session.spent

    def resolve(self, binder: Binder, unknown: list[Wanted]) -> list[Wanted]:
        return resolve.resolve_all(self._context(binder), unknown, binder.download)

    def listed(self, binder: Binder, listing: Listing) -> Sequence[Source]:
        return resolve.list_files(self._context(binder), listing)

    def items(self, binder: Binder, chain: Chain) -> Generator[Any, None, None]:
        for function in chain.functions():
            function.note_first_use()
        used_before = len(binder.used)
        blocks = scheduler.run(chain, self._context(binder))
        with guarding(chain, stores_rows=False), closing(blocks):
            for block in blocks:
                yield from block.items()
        self.spent.keep(binder.used[used_before:])

    def pull_references(self, store: Store, references: list[EntryId]) -> None:
        if remote := self._session.remote:
            list(
                map_in_threads(functools.partial(remote.pull, store), references, DOWNLOADS_AT_ONCE)
            )

    def build_ahead(self, binder: Binder, target: Target, chain: Chain) -> Chain:
        return build_ahead(target, chain, binder, self._session)

    def learn_variants(self, dataset: BoundDataset) -> bool:
        return build.learn_variants(dataset, self._session)

    def fetch(self, dataset: BoundDataset, check: bool) -> tuple[Entry, Status] | None:
        """Return the dataset if the remote cache has it, and build nothing."""
        return build.obtain(dataset, self._session, check, False) if self._session.remote else None

    def obtain(self, dataset: BoundDataset, check: bool) -> tuple[Entry, Status]:
        may_build = self._session.resolver.may_fetch
        if (obtained := build.obtain(dataset, self._session, check, may_build)) is None:
            raise NotCached
        return obtained

    def find_at_remote(self, dataset: BoundDataset) -> Entry | None:
        return into_remote.find(dataset, self._session)

    def build_into_remote(self, dataset: BoundDataset) -> tuple[BoundDataset, Entry]:
        return into_remote.build(dataset, self._session)

    def count_kept(self, dataset: BoundDataset) -> int | None:
        return count_kept(dataset, BuildContext(self._session, dataset.store))

    def prefetch(self, binder: Binder, download: Download) -> None:
        # The remote cache may have the rows, and make the downloads needless.
        if self._session.remote is None and download.keep:
            bound = download.bind(binder)
            for wanted in bound.resolved:
                prefetch(bound, wanted, self._context(binder))

    def close(self) -> None:
        self._session.close()

    def _context(self, binder: Binder) -> BuildContext:
        return BuildContext(self._session, binder.store, binder.used)
