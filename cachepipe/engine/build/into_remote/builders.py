"""Getting each source's shard into the remote: it is there already, or it is built and pushed."""

import functools
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from cachepipe.engine.build.into_remote.pushed import (
    MOST_TRIES,
    Pushed,
    PushedShards,
    ShardLost,
    push_shard,
    slot_of,
)
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.ops.download import prefetch
from cachepipe.engine.run.context import BuildContext
from cachepipe.log import log
from cachepipe.plan.resolvers import NOT_FETCHED
from cachepipe.reads.memory import SoFar
from cachepipe.reads.record import Reads
from cachepipe.remote import Remote
from cachepipe.sources import Fetcher, SourceChanged, Wanted, urls
from cachepipe.store import Entry, Store
from cachepipe.threads import map_in_threads

_LOOKUPS_AT_ONCE = 16


class _Task(NamedTuple):
    wanted: Wanted  # with no digest, if only a download can tell it
    pushed_digest: str | None  # of a shard that serves if the source still has that content
    refresh: bool
    earlier: SoFar | None


def _on_node(job: ShardJob, remote: Remote, task: _Task) -> tuple[Pushed, Reads] | None:
    """Return None if the shard that was pushed before serves."""
    wanted, store = task.wanted, Store(job.root)
    if wanted.digest is None:
        file = Fetcher(store).fetch(wanted, refresh=task.refresh)
        wanted = wanted._replace(digest=file._digest)
        if wanted.digest == task.pushed_digest:
            store.discard(store.folder(wanted.download))
            return None
    return _in_worker(job, remote, task._replace(wanted=wanted))


def _in_worker(job: ShardJob, remote: Remote, task: _Task) -> tuple[Pushed, Reads]:
    build = functools.partial(job.build_alone, ([task.wanted], task.earlier))
    return _build_and_push(job, remote, task.wanted, build)


def _build_and_push(
    job: ShardJob, remote: Remote, wanted: Wanted, build: Callable[[], tuple[Entry, Reads]]
) -> tuple[Pushed, Reads]:
    """Rivals name a shard alike, here and in the remote, so one may remove it during the push."""
    store, tries = Store(job.root), 0
    with store.lock(job.entry_id([wanted]), f"the rows of {wanted.source.name}"):
        while True:
            entry, reads = build()
            try:
                return push_shard(remote, job, wanted, entry), reads
            except ShardLost:
                if (tries := tries + 1) == MOST_TRIES:
                    raise
            finally:
                store.discard(entry.folder)


class Builders:
    """A Ray node downloads for itself. Workers on this machine share this process's downloads."""

    def __init__(
        self, job: ShardJob, sources: Sequence[Wanted], remote: Remote, context: BuildContext
    ) -> None:
        self._job, self._remote, self._context, self._session = (
            job,
            remote,
            context,
            context.session,
        )
        self._sources = [w._replace(digest=None) if w.digest == NOT_FETCHED else w for w in sources]
        cluster, cores = self._session.cluster, self._session.cores
        self._submit = None
        if cluster:
            self._submit = cluster.prepare(functools.partial(_on_node, job, remote))
        elif len(sources) >= cores.jobs > 1:  # fewer are better shared out member by member
            self._submit = cores.prepare(functools.partial(_in_worker, job, remote))
        # Tasks queue ahead on Ray. A local one holds a download as it waits, so only one may.
        self._window = 2 * cluster.jobs if cluster else cores.jobs + 1

    def shards(self, there: PushedShards) -> Generator[tuple[Pushed, Reads], None, None]:
        """Yield each source's shard in order, with what its functions read."""
        job = self._job
        names = [(slot_of(job, each), job.place_of(each)) for each in self._sources]
        distinct, counts = dict(zip(names, self._sources, strict=True)), Counter(names)
        made: dict[object, tuple[Pushed, Reads]] = {}  # a source that is listed twice is built once
        with closing(self._shards_of(list(distinct.values()), there)) as results:
            for name in names:
                result = made.get(name) or next(results)
                if counts[name] > 1:
                    made[name] = result
                yield result

    def _shards_of(
        self, sources: list[Wanted], there: PushedShards
    ) -> Generator[tuple[Pushed, Reads], None, None]:
        job, refresh = self._job, self._session.resolver.refresh
        found = list(map_in_threads(there.find, sources, _LOOKUPS_AT_ONCE))
        # An unpinned URL keeps the content that was pushed, as it keeps that of a cached download.
        kept = [
            bool(each and (w.digest or not refresh)) for w, each in zip(sources, found, strict=True)
        ]
        missing = [at for at, is_kept in enumerate(kept) if not is_kept]
        log.info(
            "shards of %s: %d at the remote, %d to build", job.target.name, sum(kept), len(missing)
        )
        self._session.spent.narrow(job.target, [sources[at] for at in missing])
        tasks = (self._begun(sources[at], found[at]) for at in missing)
        built = map_in_threads(self._build, tasks, self._window)
        try:
            for earlier, is_kept in zip(found, kept, strict=True):
                if is_kept or (result := next(built)) is None:
                    assert earlier is not None
                    result = earlier, job.reads_of(earlier.shard)
                yield result
        finally:
            built.close()

    def _begun(self, wanted: Wanted, earlier: Pushed | None) -> _Task:
        job, session = self._job, self._session
        session.spent.begin(job.target, wanted)
        so_far = job.watch.so_far() if job.watch else None
        return _Task(wanted, earlier.digest if earlier else None, session.resolver.refresh, so_far)

    def _build(self, task: _Task) -> tuple[Pushed, Reads] | None:
        try:
            return self._build_once(task)
        except SourceChanged as change:
            if change.wanted.source != task.wanted.source or urls.is_local(task.wanted.source.url):
                raise
            # Its remembered digest is out of date. The dataset's key is not settled yet.
            return self._build_once(
                task._replace(wanted=task.wanted._replace(digest=change.digest))
            )

    def _build_once(self, task: _Task) -> tuple[Pushed, Reads] | None:
        job, session, wanted = self._job, self._session, task.wanted
        if session.cluster and self._submit:
            return self._submit(task).result()  # type: ignore[no-any-return]
        context = BuildContext(session, self._context.store)
        if wanted.digest is None:
            wanted = context.binder.of_download(job.download).resolve([wanted])[0]
            if wanted.digest == task.pushed_digest:
                session.scratch.take(context.store, wanted)  # and so drop it
                session.spent.finish(job.target, wanted, context.store, [wanted.download])
                return None
        if self._submit:
            prefetch(job.download, wanted, context)
            pushed, reads = self._submit(task._replace(wanted=wanted)).result()
        else:

            def build() -> tuple[Entry, Reads]:
                reads = Reads()
                return job.build(session, [wanted], reads), reads

            pushed, reads = _build_and_push(job, self._remote, wanted, build)
        session.spent.finish(job.target, wanted, context.store, pushed.shard.inputs)
        return pushed, reads
