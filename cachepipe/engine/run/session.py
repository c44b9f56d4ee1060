"""What builds that run side by side share: workers, the remote cache, and work done once."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from cachepipe.arrow.files import mapped
from cachepipe.engine.build.input_cleanup import Spent, SpentAndDropped
from cachepipe.engine.run.extract_during_download import Followers
from cachepipe.engine.run.scratch import Scratch
from cachepipe.errors import CachepipeError
from cachepipe.plan.resolvers import Resolver
from cachepipe.remote import Remote
from cachepipe.store import EntryId, Store
from cachepipe.store.entry import RECORD
from cachepipe.store.locks.claims import Claims, wait_for_removal
from cachepipe.threads import Once

if TYPE_CHECKING:
    from cachepipe.workers.executors import Executor

T = TypeVar("T")

_MOST_MAPPED = 1024  # far more inputs than a pass has under way


class Session:
    """One `warm`, one first use of a dataset, or one pass over a pipe.

    With `checks_inputs`, cached inputs are read through before use, so that damage is never passed
    on to a new entry. Until it `is_building` it may turn out to be a hit, which writes nothing.
    If it `is_peek`, it fetches as little as it can and writes nothing in the cache.
    """

    def __init__(
        self,
        resolver: Resolver,
        *,
        jobs: int | None,
        ray: str | None,
        remote: Remote | None,
        checks_inputs: bool,
        is_building: bool = True,
    ) -> None:
        self.resolver, self.once = resolver, resolver.once
        self.ray, self.remote, self.checks_inputs = ray, remote, checks_inputs
        self.started = time.time()
        self._jobs, self._made = jobs, Once()
        self._executors: list[Executor] = []
        self.is_building, self.is_peek = is_building, resolver.is_peek
        self.scratch, self.followers = Scratch(spares_root=self.is_peek), Followers()
        self._claims, self._mapped = Claims(), deque[object](maxlen=_MOST_MAPPED)
        self.spent = SpentAndDropped(self._claims) if resolver.keep != "all" else Spent()

    def input(
        self,
        store: Store,
        key: Hashable,
        work: Callable[[], T],
        entry_of: Callable[[T], EntryId | None],
    ) -> T:
        """Do `work` once, and claim the entry that it gives. If that is gone, do it again."""
        result = self.once((store.root, key), work)
        if (entry_id := entry_of(result)) is not None:
            self.claim(store, [entry_id])
            if not os.path.exists(store.folder(entry_id)):
                self.once.forget((store.root, key), result)
                return self.once((store.root, key), work)
        return result

    def claim(self, store: Store, entry_ids: Iterable[EntryId]) -> None:
        """Keep `prune` from these entries. See store/claims.py."""
        if self.is_building:
            self._claims.add(store, entry_ids)
        else:
            for entry_id in entry_ids:
                with suppress(CachepipeError):  # it is gone
                    self._mapped.append(mapped(store.folder(entry_id) / RECORD))
        wait_for_removal(store)

    @property
    def cores(self) -> "Executor":
        from cachepipe.workers.executors import Processes

        return self._made("cores", lambda: self._own(Processes(self._jobs)))

    @property
    def cluster(self) -> "Executor | None":
        if (address := self.ray) is None:
            return None
        from cachepipe.workers.cluster import RayCluster

        return self._made("cluster", lambda: self._own(RayCluster(address)))

    @property
    def exchange(self) -> Remote | None:
        """Where a cluster's nodes leave their shards. If nowhere, they all share this root."""
        return self.remote if self.ray and self.remote and self.remote.is_writable else None

    @property
    def inflaters(self) -> threading.Semaphore:
        """Taken while an archive is extracted, to keep memory in step with the cores."""
        return self._made("inflaters", lambda: threading.Semaphore(self.cores.jobs))

    def is_first_time(self, key: Hashable) -> bool:
        mine = object()
        return self._made(("first time", key), lambda: mine) is mine

    def close(self) -> None:
        self.followers.close()
        self.scratch.close()
        for executor in self._executors:
            executor.close()
        self._claims.close()
        self._mapped.clear()

    def _own(self, executor: "Executor") -> "Executor":
        self._executors.append(executor)
        return executor
