"""Having the missing shards built: in slices here, whole in workers, or on a cluster."""

import functools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from cachepipe.arrow.files import removed
from cachepipe.engine.build.shards.index import Shard
from cachepipe.engine.build.shards.job import ShardJob, spent_by
from cachepipe.engine.build.shards.reuse import claim, shards_in
from cachepipe.engine.build.shards.shard_files import Located
from cachepipe.engine.ops.download import prefetch
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.tasks import TaskSizer
from cachepipe.errors import CachepipeError
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.progress import Advance
from cachepipe.reads.record import Reads
from cachepipe.sources import Wanted
from cachepipe.store import DamagedEntry, Entry, Store
from cachepipe.threads import checkpoint, failed, in_order, in_thread, map_in_threads

if TYPE_CHECKING:
    from cachepipe.workers.executors import Submit

# An entry costs some milliseconds, so small sources are packed into one, up to the larger size.
_SMALL_SOURCE_BYTES = 2**20
_MOST_GROUP_BYTES = 8 * 2**20

Numbered = tuple[int, Wanted]


class Dispatcher:
    """It adds what the shards read to `context`, and tells `advance` of their rows."""

    def __init__(
        self, job: ShardJob, store: Store, context: BuildContext, scratch: Path, advance: Advance
    ) -> None:
        self.job, self._store, self._context, self._session = job, store, context, context.session
        self._scratch, self._advance = scratch, advance
        self._spent, self._lock = context.session.spent, threading.Lock()

    def take_as_it_is(self, shard: Shard) -> None:
        """Account for a shard that an earlier build made."""
        self._advance(shard.rows)
        if shard.reads:
            self._add_reads(self.job.reads_of(shard))

    def _add_reads(self, reads: Reads) -> None:
        with self._lock:
            self._context.reads.update(reads)

    def build(self, missing: list[Numbered]) -> Generator[list[Located], None, None]:
        """Yield the shards of the sources, in order, as many at a time as shared a task."""
        return self.build_as_given([wanted for _, wanted in missing], missing)

    def build_as_given(
        self, sources: list[Wanted], missing: Iterable[Numbered]
    ) -> Generator[list[Located], None, None]:
        """Build those of `sources` that `missing` gives. It is drawn from only as work starts."""
        self._spent.narrow(self.job.target, sources)
        if not sources:
            return
        if cluster := self._session.cluster:
            submit = cluster.prepare(self.job.build_in_worker)
            on_cluster = functools.partial(self._on_cluster, submit)
            window = self._window(max(DOWNLOADS_AT_ONCE, 4 * cluster.jobs), cluster.jobs)
            yield from self._each(on_cluster, missing, window)
        elif len(sources) == 1:
            yield from (self._finished([one], self._in_slices(one)) for _, one in missing)
        # With few archives, share their members among workers. A reader's file cannot be split.
        elif len(sources) < self._session.cores.jobs * (1 if self._reads_whole_files else 4):
            yield from self._each(self._in_slices, missing, self._window(len(sources), 1))
        else:
            yield from self._in_workers(missing)

    def _window(self, usual: int, busy: int) -> int:
        """Return how many sources to have under way. To save disk, one more than are `busy`."""
        return min(usual, busy + 1) if self._spent.drops or not self.job.download.keep else usual

    def _each(
        self, build: Callable[[Wanted], list[Located]], missing: Iterable[Numbered], window: int
    ) -> Iterator[list[Located]]:
        sources = (wanted for _, wanted in self._paced(missing))
        return map_in_threads(lambda one: self._finished([one], build(one)), sources, window)

    def _paced(self, missing: Iterable[Numbered]) -> Iterator[Numbered]:
        for numbered in missing:
            self._spent.begin(self.job.target, numbered[1])
            yield numbered

    def _finished(self, sources: list[Wanted], shards: list[Located]) -> list[Located]:
        for wanted, (shard, _) in zip(sources, shards, strict=True):
            self._spent.finish(self.job.target, wanted, self._context.store, spent_by(shard))
        return shards

    @property
    def _reads_whole_files(self) -> bool:
        return any(stage.reads_whole_files for stage in self.job.stages)

    def _in_slices(self, wanted: Wanted) -> list[Located]:
        """Build one shard in this process, which hands its parallel stages to the workers."""
        entry = self.job.build(self._session, [wanted], reads := Reads(), self._advance)
        self._add_reads(reads)
        try:
            [found] = shards_in(entry, self.job.family, self._scratch)
        except DamagedEntry as error:
            raise removed(entry.folder, error) from error
        claim([found], check=False)
        if not found.is_claimed:
            raise removed(entry.folder, found.holder.failure)
        return [found]

    def _in_workers(self, missing: Iterable[Numbered]) -> Iterator[list[Located]]:
        """Download here, and have each worker take whole sources through all the stages."""
        cores, sizer = self._session.cores, TaskSizer()
        submit = cores.prepare(self.job.build_in_worker)

        def collect(group: list[Wanted], task: Future[tuple[float, Reads]]) -> list[Located]:
            seconds, reads = task.result()
            sizer.learn(len(group), seconds)
            self._add_reads(reads)
            entry = self._store.find(self.job.entry_id(group))
            if found := self._claimed(entry, len(group), check=False):
                self._advance(sum(each.shard.rows for each in found))
            else:  # it was pruned, or a rival builder has used it and removed it
                found = [located for wanted in group for located in self._in_slices(wanted)]
            return self._finished(group, found)

        def tasks(groups: Iterator[list[Wanted]]) -> Iterator[Future[list[Located]]]:
            try:
                for group in groups:
                    checkpoint()
                    yield in_thread(collect, group, submit(self.job.task(group)))
            except CachepipeError as error:  # raised in its turn, so that earlier shards are kept
                yield failed(error)

        with closing(self._groups(missing, sizer)) as groups:
            window = self._window(max(DOWNLOADS_AT_ONCE, 4 * cores.jobs), cores.jobs)
            yield from in_order(tasks(groups), window)

    def _groups(
        self, missing: Iterable[Numbered], sizer: TaskSizer
    ) -> Generator[list[Wanted], None, None]:
        """Yield runs of adjacent sources, each once it is downloaded."""

        def sized(numbered: Numbered) -> tuple[int, Wanted, float]:
            context = BuildContext(self._session, self._context.store)
            return *numbered, prefetch(self.job.download, numbered[1], context)

        group: list[Wanted] = []
        total, last = 0.0, -1
        window = self._window(DOWNLOADS_AT_ONCE, max(1, self._session.cores.jobs // 2))
        with closing(map_in_threads(sized, self._paced(missing), window)) as fetched:
            for number, wanted, size in fetched:
                is_small = size < _SMALL_SOURCE_BYTES
                if group and not (is_small and number == last + 1):
                    yield group
                    group, total = [], 0
                group.append(wanted)
                total, last = total + size, number
                if not is_small or len(group) >= sizer.items or total >= _MOST_GROUP_BYTES:
                    yield group
                    group, total = [], 0
        if group:
            yield group

    def _on_cluster(self, submit: "Submit", wanted: Wanted) -> list[Located]:
        entry_id, exchange = self.job.entry_id([wanted]), self.job.exchange
        if exchange:  # where an interrupted build may have left it
            self._store.discard(self._store.folder(entry_id))
            left = self._claimed(exchange.pull(self._store, entry_id), 1, check=False)
            if left and self.job.is_current(left[0].shard, wanted):
                self.take_as_it_is(left[0].shard)
                return left
            self._store.discard(self._store.folder(entry_id))
        self._add_reads(submit(self.job.task([wanted])).result()[1])
        entry = exchange.pull(self._store, entry_id) if exchange else self._store.find(entry_id)
        if found := self._claimed(entry, 1, check=not exchange):  # a pull checks for itself
            self._advance(found[0].shard.rows)
            return found
        raise CachepipeError(
            f"A node built the rows of {wanted.source.name}, but this machine cannot see them. All "
            f"nodes must share the root {self._store.root}, or be able to write to "
            "CACHEPIPE_REMOTE."
        )

    def _claimed(self, entry: Entry | None, count: int, *, check: bool) -> list[Located]:
        """Return the `count` shards of an entry that was just built, or none if any is lost."""
        try:
            shards = shards_in(entry, self.job.family, self._scratch) if entry else []
        except DamagedEntry:
            return []
        claim(shards, check=check)
        return shards if sum(each.is_claimed for each in shards) == count else []
