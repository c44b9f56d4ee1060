"""What builds that run side by side share: workers, the remote cache, and work done once."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cachepipe.arrow.files import mapped
from cachepipe.engine.run.extract_during_download import Followers
from cachepipe.engine.run.input_cleanup import InputCleanup
from cachepipe.engine.run.parse_during_extraction import Audience
from cachepipe.engine.run.scratch import Scratch
from cachepipe.errors import CachepipeError
from cachepipe.once import Once
from cachepipe.plan.bind import Answers
from cachepipe.plan.nodes import Stage
from cachepipe.plan.policy import Policy
from cachepipe.remote import Remote, team_cache
from cachepipe.sources import Wanted
from cachepipe.store import EntryId, Store
from cachepipe.store.entry import RECORD
from cachepipe.store.locks.claims import Claims, wait_for_removal

if TYPE_CHECKING:
    from cachepipe.workers.executors import Executor

T = TypeVar("T")

_MOST_MAPPED = 1024  # far more inputs than a pass has under way


class Session:
    """The engine's side of one `warm`, one first use of a dataset, or one pass over a pipe.

    Until it `is_building` it may turn out to be a hit, which writes nothing. If it `is_peek`, it
    fetches as little as it can and writes nothing in the cache.
    """

    def __init__(
        self, policy: Policy, answers: Answers, warming: set[str], remote: Remote | None
    ) -> None:
        self.policy, self.answers, self.remote = policy, answers, remote
        self.warming = warming  # the names of the datasets that are built side by side
        self.ray, self.checks_inputs = policy.ray, policy.checks_inputs
        self.is_building, self.is_peek = False, policy.allows == "peek"
        self.is_in_worker = False
        self.started = time.time()
        self.once, self._made = Once(), Once()
        # The URLs whose digest only a download can tell, and which the shard pipeline will fetch.
        self.left_to_shards: set[tuple[Path, Wanted]] = set()
        self.misjudged: set[str] = set()  # the keys of readers that are not to guess types again
        self._executors: list[Executor] = []
        self.scratch, self.followers = Scratch(spares_root=self.is_peek), Followers()
        self._claims, self._mapped = Claims(), deque[object](maxlen=_MOST_MAPPED)
        self.cleanup = InputCleanup(self._claims, drops=policy.keep != "all")

    @classmethod
    def start(cls, policy: Policy, answers: Answers, warming: set[str]) -> "Session":
        return cls(policy, answers, warming, None if policy.allows == "peek" else team_cache())

    @classmethod
    def in_worker(cls, policy: Policy, once: Once) -> "Session":
        """Return a session for one task. `once` lasts from one task of a job to the next."""
        session = cls(policy, Answers(), set(), remote=None)
        session.once, session.is_building, session.is_in_worker = once, True, True
        return session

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
        """Keep `prune` from these entries. See store/locks/claims.py."""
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

        return self._made("cores", lambda: self._own(Processes(self.policy.jobs)))

    @property
    def cluster(self) -> "Executor | None":
        if (address := self.ray) is None:
            return None
        from cachepipe.workers.cluster import RayCluster

        return self._made("cluster", lambda: self._own(RayCluster(address)))

    def workers_for(self, stages: Sequence[Stage], *, on_cluster: bool) -> "Executor | None":
        """Return what runs these stages together, or None if this process has to."""
        cluster = self.cluster if on_cluster else None
        stages = [stage for stage in stages if not (cluster and stage.spreads_on_cluster)]
        stated = [stage.processes for stage in stages if stage.processes]
        calls = [stage.calls_in_flight for stage in stages if stage.calls_in_flight]
        if (self.is_in_worker and not cluster) or 1 in stated:
            return None
        usual = cluster or self.cores
        if not (stated or cluster or usual.jobs > 1):
            return None
        if not (stated or calls):
            return usual
        # A stated number may be that of the GPUs, so the number of cores does not lower it.
        size = min(*(stated or [usual.jobs]), *calls, self.policy.jobs or sys.maxsize)
        return self._made(("team", bool(cluster), size), lambda: self._own(usual.team(size)))

    @property
    def exchange(self) -> Remote | None:
        """Where a cluster's nodes leave their shards. If nowhere, they all share this root."""
        return self.remote if self.ray and self.remote and self.remote.is_writable else None

    @property
    def inflaters(self) -> threading.Semaphore:
        """Taken while an archive is extracted, to keep memory in step with the cores."""
        return self._made("inflaters", lambda: threading.Semaphore(self.cores.jobs))

    def audience(self, store: Store, extraction: EntryId) -> Audience:
        return self._made((store.root, extraction), Audience)

    def is_first_time(self, key: Hashable) -> bool:
        mine = object()
        return self._made(("first time", key), lambda: mine) is mine

    def close(self) -> None:
        self.followers.close()
        self.scratch.close()
        for executor in reversed(self._executors):
            executor.close()
        self._claims.close()
        self._mapped.clear()

    def _own(self, executor: "Executor") -> "Executor":
        self._executors.append(executor)
        return executor
