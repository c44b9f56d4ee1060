"""What stages share while they run: workers, the cache, and a note of all that they used."""

import functools
import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from cachepipe.errors import CachepipeError
from cachepipe.sources import Fetcher, File, Wanted
from cachepipe.store import Entry, EntryId, Staging, Store

if TYPE_CHECKING:
    from cachepipe.pipe.executors import Executor
    from cachepipe.remote import Remote

T = TypeVar("T")


class NotCached(Exception):
    """A session that may only look met something that it would have to fetch or build."""


def _team_cache() -> "Remote | None":
    if not (url := os.environ.get("CACHEPIPE_REMOTE")):
        return None
    from cachepipe.remote import Remote

    return Remote(url)


@dataclass(eq=False, repr=False)
class Session:
    """One `warm`, one first use of a dataset, or one pass over a pipe."""

    jobs: int | None = None
    refresh: bool = False
    ray: str | None = None
    only_looks: bool = False
    by_address: bool = False  # count an unpinned URL by where it is, and not by what it holds
    # Read cached inputs through before use, so that damage is never passed on to a new entry.
    checks_inputs: bool = True
    remote: "Remote | None" = field(default_factory=_team_cache)

    def __post_init__(self) -> None:
        self._turns: dict[Hashable, threading.Lock] = {}
        self._outcomes: dict[Hashable, tuple[Any, Exception | None]] = {}
        self._executors: list[Executor] = []

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Do `work` for the first thread that asks, and give all of them its result or error."""
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._outcomes:
                try:
                    self._outcomes[key] = work(), None
                except Exception as error:
                    self._outcomes[key] = None, error
        result, failure = self._outcomes[key]
        if failure is not None:
            raise failure
        return result  # type: ignore[no-any-return]

    @property
    def cores(self) -> "Executor":
        from cachepipe.pipe.executors import Processes

        return self.once("cores", lambda: self._own(Processes(self.jobs)))

    @property
    def cluster(self) -> "Executor | None":
        if (address := self.ray) is None:
            return None
        from cachepipe.pipe.cluster import RayCluster

        return self.once("cluster", lambda: self._own(RayCluster(address)))

    @property
    def exchange(self) -> "Remote | None":
        """Where a cluster's nodes leave their shards. If nowhere, they all share this root."""
        return self.remote if self.ray and self.remote and self.remote.is_writable else None

    @property
    def inflaters(self) -> threading.Semaphore:
        """Taken while an archive is extracted, to keep memory in step with the cores."""
        return self.once("inflaters", lambda: threading.Semaphore(self.cores.jobs))

    def _own(self, executor: "Executor") -> "Executor":
        self._executors.append(executor)
        return executor

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for executor in self._executors:
            executor.close()
        if isinstance(error, BrokenExecutor):
            raise CachepipeError(
                "A worker process died, or could not load its work; the system may have killed it "
                "for want of memory. Finished work is kept. Run again, with jobs=1 if it recurs."
            ) from error


@dataclass(eq=False, repr=False)
class Run:
    """The making of one entry, or one pass."""

    session: Session
    store: Store
    inputs: list[EntryId] = field(default_factory=list)
    files_in_place: set[File] = field(default_factory=set)
    # In a shard: the manifest lines that each filter found. Only all shards together can miss one.
    found: list[Any] | None = None
    # Whether parallel stages may leave this machine, which files in its cache cannot.
    uses_cluster: bool = False

    def at(self, root: Path | None) -> "Run":
        return self if root is None else replace(self, store=Store(root))

    @property
    def executor(self) -> "Executor":
        return (self.uses_cluster and self.session.cluster) or self.session.cores

    @property
    def fetcher(self) -> Fetcher:
        return Fetcher(self.store, self.session.checks_inputs)

    def fetch(self, wanted: Wanted) -> File:
        if self.session.only_looks:
            if (file := self.fetcher.cached(wanted)) is None:
                raise NotCached
            return file
        refresh = self.session.refresh and wanted.digest is None
        fetch = functools.partial(self.fetcher.fetch, wanted, refresh=refresh)
        file = self.session.once((self.store.root, wanted), fetch)
        if file._entry is None:
            self.files_in_place.add(file)
        self.inputs += filter(None, [file._entry, wanted.reference])
        return file

    def find(self, entry_id: EntryId) -> Entry | None:
        return self.store.find(entry_id, check=self.session.checks_inputs)

    def ensure(
        self, entry_id: EntryId, name: str, build: Callable[["Run", Staging], None]
    ) -> Entry:
        """Return an input of this run. If it is not there, `build` makes it in a run of its own."""

        def build_apart(staging: Staging) -> None:
            run = Run(self.session, self.store)
            build(run, staging)
            run.sign_off(staging)

        def ensure() -> Entry:
            if not self.session.only_looks:
                check = self.session.checks_inputs
                return self.store.ensure(entry_id, name, build_apart, check=check)
            if (entry := self.store.find(entry_id)) is None:
                raise NotCached
            return entry

        entry = self.session.once((self.store.root, entry_id), ensure)
        self.inputs += [entry_id, *entry.inputs]  # all of them, as the entry itself may be pruned
        return entry

    def sign_off(self, staging: Staging) -> None:
        for file in self.files_in_place:
            file._check_unchanged()
        staging.inputs += sorted(self.inputs)
