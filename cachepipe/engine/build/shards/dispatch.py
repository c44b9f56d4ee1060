"""Having the missing shards built: in slices here, whole in workers, or on a cluster."""

import functools
import math
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from cachepipe.arrow.schema import RowType
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.build.shards.sink import Deliver, Held, Sink
from cachepipe.engine.ops.download import prefetch
from cachepipe.engine.run import inputs
from cachepipe.engine.run.bad_items import BadItems, collecting, require_tolerance
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.estimates import ShardsProgress
from cachepipe.engine.run.tasks import TaskSizer
from cachepipe.errors import CachepipeError
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.once import Once
from cachepipe.reads.memory import SoFar
from cachepipe.reads.record import Reads
from cachepipe.sources import Fetcher, Wanted
from cachepipe.sources.failed import FAILED, mark
from cachepipe.sources.file import file_digest
from cachepipe.store import Entry, Store
from cachepipe.threads import checkpoint, failed, in_order, in_thread, map_in_threads

if TYPE_CHECKING:
    from cachepipe.workers.executors import Submit

# An entry costs some milliseconds, so small sources are packed into one, up to the larger size.
_SMALL_SOURCE_BYTES = 2**20
_MOST_GROUP_BYTES = 8 * 2**20
_MOST_THREADS = 256  # each source that is under way has some open files

# A source's position in the dataset, the source, and a shard that serves if it has not changed.
Missing = tuple[int, Wanted, Held | None]


class _Task(NamedTuple):
    sources: Sequence[Wanted]
    read_so_far: SoFar | None
    # For a node that is given one source with no digest:
    refresh: bool = False
    earlier_digest: str | None = None


class _Delivered(NamedTuple):
    sources: Sequence[Wanted]  # with their digests
    receipt: Any
    reads: Reads
    bad: BadItems
    seconds: float


def _in_worker(job: ShardJob, deliver: Deliver, task: _Task) -> _Delivered | None:
    """Build on one core. Return None if the source still has its earlier digest."""
    started, sources = time.perf_counter(), task.sources
    if sources[0].digest is None:
        store = Store(job.root)
        try:
            digest = file_digest(Fetcher(store).fetch(sources[0], refresh=task.refresh))
        except CachepipeError as error:
            require_tolerance(job.download.tolerance, error)
            mark(store, sources[0], str(error))
            digest = FAILED
        sources = [sources[0]._replace(digest=digest)]
        if digest == task.earlier_digest:
            store.discard(store.folder(sources[0].download))
            return None
    build = functools.partial(job.build_alone, sources, task.read_so_far)
    with collecting(BadItems()) as bad:
        receipt, reads = deliver(job, sources, build)
    return _Delivered(sources, receipt, reads, bad, time.perf_counter() - started)


class Dispatcher:
    """It adds what the shards read to `context`, and tells `progress` of each."""

    def __init__(
        self,
        job: ShardJob,
        sink: Sink,
        store: Store,
        context: BuildContext,
        progress: ShardsProgress,
    ) -> None:
        self.name, self.refresh = job.target.name, context.session.policy.refresh
        self._job, self._sink, self._context, self._progress = job, sink, context, progress
        self._session, self._cleanup = context.session, context.session.cleanup
        self._store, self._lock = store, threading.Lock()

    def count_as_kept(self, held: Held) -> None:
        self._progress.finished(held.source, held.shard.rows, held.shard.counts)
        if held.shard.bad:
            self._context.bad_items.has_earlier = True
        if held.shard.reads:
            self._add_reads(self._job.reads_of(held.shard))

    def build(self, missing: list[Missing]) -> Generator[Held, None, None]:
        """Yield the shards of these sources, in order."""
        self._cleanup.use_only(self._job.target, [wanted for _, wanted, _ in missing])
        with closing(self._results(missing)) as results:
            for shards in results:
                yield from shards

    def fitted(self, held: Held, known: RowType) -> Held:
        """Build a shard again, without the rows that do not fit those of the shards before it."""
        return self._in_slices(held.source, replace(self._job, fitting=known))[0]

    def _results(self, missing: list[Missing]) -> Generator[list[Held], None, None]:
        work, paced = functools.partial(_in_worker, self._job, self._sink.deliver), self._paced
        reads_whole_files = any(stage.reads_whole_files for stage in self._job.stages)
        if not missing:
            return
        stages, session = self._job.stages, self._session
        if cluster := self._cluster_to_spread_on(len(missing)):
            work = functools.partial(
                _in_worker, replace(self._job, spreads=True), self._sink.deliver
            )
            on_cluster = functools.partial(self._on_cluster, cluster.unreserved().prepare(work))
            yield from map_in_threads(on_cluster, paced(missing), len(missing))
        elif session.ray and (cluster := session.workers_for(stages, on_cluster=True)):
            on_cluster = functools.partial(self._on_cluster, cluster.prepare(work))
            # A task that waits for a node which fetches for itself takes no disk.
            busy = 2 * cluster.jobs if self._sink.is_remote else cluster.jobs
            window = self._window(max(DOWNLOADS_AT_ONCE, 4 * cluster.jobs), busy)
            yield from map_in_threads(on_cluster, paced(missing), window)
        elif len(missing) == 1:
            yield self._here(missing[0])
        elif any(stage.processes or stage.calls_in_flight for stage in stages):
            yield from self._in_threads(paced(missing))
        # With few archives, share their members among workers. A reader's file cannot be split.
        elif len(missing) < self._session.cores.jobs * (1 if reads_whole_files else 4):
            yield from map_in_threads(self._here, paced(missing), self._window(len(missing), 1))
        else:
            yield from self._in_workers(work, missing)

    def _cluster_to_spread_on(self, count: int) -> Any:
        """Return the cluster if so few shards would leave it idle, and their items can be sent."""
        stages = [stage for stage in self._job.stages if not stage.spreads_on_cluster]
        if not (self._session.ray and self._job.can_spread) or any(
            s.processes == 1 for s in stages
        ):
            return None
        cluster = self._session.cluster
        # A stated number of workers or calls holds for the whole build.
        is_limited = any(stage.processes or stage.calls_in_flight for stage in stages)
        return cluster if cluster and count < (2 if is_limited else cluster.jobs) else None

    def _window(self, usual: int, busy: int) -> int:
        """Return how many sources to have under way. To save disk, one more than are `busy`."""
        saves_disk = self._cleanup.drops or not self._job.download.keep
        return min(usual, busy + 1) if saves_disk else usual

    def _paced(self, missing: Iterable[Missing]) -> Iterator[Missing]:
        for each in missing:
            self._cleanup.wait_for_others(self._job.target)
            yield each

    def _resolved(self, wanted: Wanted) -> tuple[Wanted, Held | None]:
        """Fetch a URL whose digest is unknown, and look for its shard now that it is known."""
        if wanted.digest:
            return wanted, None
        session, store = self._session, self._context.store
        wanted = inputs.resolved(wanted, self._job.download, BuildContext(session, store))
        [kept] = self._sink.find([wanted])
        if kept:
            session.scratch.take(store, wanted)  # and so drop it
            self._cleanup.release(self._job.target, wanted, store, [wanted.download])
            self.count_as_kept(kept)
        return wanted, kept

    def _here(self, missing: Missing) -> list[Held]:
        wanted, kept = self._resolved(missing[1])
        return [kept] if kept else self._in_slices(wanted)

    def _in_slices(self, wanted: Wanted, job: ShardJob | None = None) -> list[Held]:
        """Build one shard in this process, which hands its parallel stages to the workers."""
        job = job or self._job

        def build() -> tuple[Entry, Reads]:
            return job.build(self._session, [wanted], reads := Reads(), may_warn=True), reads

        with collecting(BadItems()) as bad:
            receipt, reads = self._sink.deliver(job, [wanted], build)
        self._context.bad_items.expect(bad)
        self._add_reads(reads)
        return self._released(self._sink.receive([wanted], receipt))

    def _in_threads(self, missing: Iterable[Missing]) -> Iterator[list[Held]]:
        """Build every shard here, since a stage says in which processes it is to run."""
        from cachepipe.engine.ops.concurrent import Calling

        stages = self._job.stages
        if any(stage.processes == 1 and not stage.calls_in_flight for stage in stages):
            with closing(self._groups(missing, TaskSizer())) as groups:  # of one source each
                for group in groups:
                    yield [group] if isinstance(group, Held) else self._in_slices(group[0])
            return
        most = max(stage.calls_in_flight or stage.processes or 1 for stage in stages)
        concurrent = (stage for stage in stages if stage.calls_in_flight)
        pools = [Calling.of_shards(stage, self._context).pool for stage in concurrent]
        # A source that only waits for its last calls holds little, so it does not count as read.
        most_read = self._window(max(DOWNLOADS_AT_ONCE, 2 * most * (not pools)), 1)
        running: set[Future[list[Held]]] = set()

        def started() -> Iterator[Future[list[Held]]]:
            for each in missing:
                while len(running) - sum(pool.draining for pool in pools) >= most_read:
                    checkpoint()
                    time.sleep(0.005)
                running.add(future := in_thread(self._here, each))
                future.add_done_callback(running.discard)
                yield future

        yield from in_order(started(), min(4 * most + DOWNLOADS_AT_ONCE, _MOST_THREADS))

    def _on_cluster(self, submit: "Submit", missing: Missing) -> list[Held]:
        _, wanted, earlier = missing
        if not self._sink.is_remote:  # or the node fetches it, and this machine never does
            wanted, kept = self._resolved(wanted)
            if kept:
                return [kept]
            if self._has_results_only_here(wanted):
                return self._in_slices(
                    wanted, replace(self._for_here, spreads=self._job.can_spread)
                )
        digest = earlier.source.digest if earlier else None
        delivered = submit(_Task([wanted], self._read_so_far(), self.refresh, digest)).result()
        if delivered:
            return self._received(delivered)
        assert earlier is not None
        self.count_as_kept(earlier)
        return [earlier]

    def _has_results_only_here(self, wanted: Wanted) -> bool:
        """Nodes with roots of their own cannot see the earlier builds in this machine's cache."""
        job = self._for_here
        return bool(
            self._job.exchange and job.shelf and job.shelf.is_held_here(job.home_of(wanted))
        )

    @functools.cached_property
    def _for_here(self) -> ShardJob:
        root, shelf = self._store.root, self._job.shelf
        return replace(self._job, root=root, shelf=shelf and replace(shelf, root=root, once=Once()))

    def _in_workers(self, work: Callable[..., Any], missing: list[Missing]) -> Iterator[list[Held]]:
        """Download here, and have each worker take whole sources through all the stages."""
        jobs, sizer = self._session.cores.jobs, TaskSizer()
        done, seconds_each = 0, math.inf  # by the latest task, as the first also has the imports
        submit = self._session.cores.prepare(work, lambda: seconds_each * (len(missing) - done))

        def collect(task: Future[_Delivered]) -> list[Held]:
            nonlocal done, seconds_each
            delivered = task.result()
            done += len(delivered.sources)
            seconds_each = delivered.seconds / len(delivered.sources)
            sizer.learn(len(delivered.sources), delivered.seconds)
            try:
                return self._received(delivered)
            except CachepipeError:  # it was pruned, or a rival builder has used it and removed it
                return [held for wanted in delivered.sources for held in self._in_slices(wanted)]

        def tasks(groups: Iterator[list[Wanted] | Held]) -> Iterator[Future[list[Held]]]:
            try:
                for group in groups:
                    checkpoint()
                    if isinstance(group, Held):
                        yield _finished([group])
                    else:
                        yield in_thread(collect, submit(_Task(group, self._read_so_far())))
            except CachepipeError as error:  # raised in its turn, so that earlier shards are kept
                yield failed(error)

        with closing(self._groups(self._paced(missing), sizer)) as groups:
            yield from in_order(tasks(groups), self._window(max(DOWNLOADS_AT_ONCE, 4 * jobs), jobs))

    def _groups(
        self, missing: Iterable[Missing], sizer: TaskSizer
    ) -> Generator[list[Wanted] | Held, None, None]:
        """Yield runs of adjacent sources once they are downloaded, and shards that prove kept."""

        def fetch(each: Missing) -> tuple[int, Wanted, Held | None, float]:
            wanted, kept = self._resolved(each[1])
            context = BuildContext(self._session, self._context.store)
            size = math.inf if kept else prefetch(self._job.download, wanted, context)
            return each[0], wanted, kept, size

        group: list[Wanted] = []
        total, last = 0.0, -1
        window = self._window(DOWNLOADS_AT_ONCE, max(1, self._session.cores.jobs // 2))
        with closing(map_in_threads(fetch, missing, window)) as fetched:
            for position, wanted, kept, size in fetched:
                may_share = size < _SMALL_SOURCE_BYTES and not self._sink.is_remote
                if group and not (may_share and position == last + 1):
                    yield group
                    group, total = [], 0
                if kept:
                    yield kept
                    continue
                group.append(wanted)
                total, last = total + size, position
                if not may_share or len(group) >= sizer.items or total >= _MOST_GROUP_BYTES:
                    yield group
                    group, total = [], 0
        if group:
            yield group

    def _received(self, delivered: _Delivered) -> list[Held]:
        self._add_reads(delivered.reads)
        self._context.bad_items.expect(delivered.bad)
        shards = self._sink.receive(delivered.sources, delivered.receipt)
        return self._released(shards)

    def _released(self, shards: list[Held]) -> list[Held]:
        for source, shard, *_ in shards:
            self._progress.finished(source, shard.rows, shard.counts)
            spent = self._sink.spent_by(shard)
            self._cleanup.release(self._job.target, source, self._context.store, spent)
        return shards

    def _read_so_far(self) -> SoFar | None:
        return self._job.watch.so_far() if self._job.watch else None

    def _add_reads(self, reads: Reads) -> None:
        with self._lock:
            self._context.reads.update(reads)


def _finished(shards: list[Held]) -> Future[list[Held]]:
    future: Future[list[Held]] = Future()
    future.set_result(shards)
    return future
