"""The sink of a dataset that is built into the remote cache. It holds records, and no rows."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from cachepipe import progress
from cachepipe.arrow.schema import RowConflict, RowType
from cachepipe.engine.build.shards.assembly import fits, own_rows, widened_by
from cachepipe.engine.build.shards.index import Shard
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.build.shards.pushed import (
    MOST_TRIES,
    Part,
    Pushed,
    PushedShards,
    ShardLost,
    is_whole,
    push_shard,
)
from cachepipe.engine.build.shards.remote_assembly import Placer
from cachepipe.engine.build.shards.sink import Build, Deliver, Held
from cachepipe.engine.run.session import Session
from cachepipe.errors import CachepipeError
from cachepipe.reads.record import Reads
from cachepipe.remote import Remote
from cachepipe.sources import Wanted
from cachepipe.store import Entry, EntryId, Store
from cachepipe.threads import in_order, map_in_threads

_LOOKUPS_AT_ONCE = 16


def _deliver(
    remote: Remote, job: ShardJob, sources: Sequence[Wanted], build: Build
) -> tuple[Pushed, Reads]:
    """Rivals name a shard alike, here and in the remote, so one may remove it during the push."""
    store, [wanted], tries = Store(job.root), sources, 0
    with store.lock(job.entry_id(sources), f"the rows of {wanted.source.name}"):
        while True:
            entry, reads = build()
            try:
                pushed = push_shard(remote, job, wanted, entry)
                job.delivered(entry)
                return pushed, reads
            except ShardLost:
                if (tries := tries + 1) == MOST_TRIES:
                    raise
            finally:
                store.discard(entry.folder)


class RemoteSink:
    is_remote = True

    def __init__(self, job: ShardJob, remote: Remote, store: Store, session: Session) -> None:
        self.deliver: Deliver = functools.partial(_deliver, remote)
        self.type, self.rows = RowType(), 0
        self.shards: list[Pushed] = []
        self._sources: list[Wanted] = []
        self._name, self._remote, self._session = job.target.name, remote, session
        self._there = PushedShards(remote, store, job)
        self._placer = Placer(remote, job.root, job.file_bytes)

    def find(self, sources: Sequence[Wanted]) -> list[Held | None]:
        found = map_in_threads(self._there.find, sources, _LOOKUPS_AT_ONCE)
        return [each and _held(w, each) for w, each in zip(sources, found, strict=True)]

    def receive(self, sources: Sequence[Wanted], receipt: Pushed) -> list[Held]:
        return [_held(sources[0], receipt)]

    def spent_by(self, shard: Shard) -> Sequence[EntryId]:
        return shard.inputs  # rows that hold paths of these were refused

    def misfit(self, held: Held) -> RowType | None:
        all_rows = functools.partial(self._all_rows, held.files)
        return None if fits(self.type, held.shard, all_rows) else self.type

    def add(self, held: Held) -> None:
        self.shards.append(pushed := held.files)
        self._sources.append(held.source)
        try:
            self.type = widened_by(self.type, held.shard, self._all_rows)
        except RowConflict as conflict:
            with self._noticing_loss():
                [row] = self._run(self._placer.row_of, [(pushed, conflict)])
            raise conflict.shifted(row).at(held.source.source.name).shifted(self.rows) from None
        self.rows += held.shard.rows

    def assemble(self, dataset: EntryId) -> list[Part]:
        """Give the dataset its files in the remote, and return them."""
        filled = [
            (p, wanted) for p, wanted in zip(self.shards, self._sources, strict=True) if p.parts
        ]
        tasks = [(pushed, number == 0) for number, (pushed, _) in enumerate(filled)]
        place = functools.partial(self._placer.place, dataset, self.type.schema)
        parts: list[Part] = []
        rows = 0
        with (
            self._noticing_loss(),
            progress.meter(f"finish {self._name}", " shards", len(tasks)) as advance,
            closing(self._run(place, tasks)) as results,
        ):
            for pushed, wanted in filled:
                try:
                    parts += next(results)
                except RowConflict as conflict:
                    raise conflict.at(wanted.source.name).shifted(rows) from None
                rows += pushed.shard.rows
                advance(1)
        return parts

    def leave_index(self, dataset: Entry) -> None:
        self._there.leave_index(dataset, self.shards)

    def _all_rows(self, *more: Pushed) -> Iterator[pa.RecordBatch]:
        with self._noticing_loss():
            for each in (*self.shards, *more):
                yield from own_rows(self._placer.batches(each), each.shard)

    @contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        """Each file system has its own error for a file that is gone, so look for the files."""
        try:
            yield
        except CachepipeError as error:
            look = functools.partial(is_whole, self._remote)
            with closing(map_in_threads(look, self.shards, _LOOKUPS_AT_ONCE)) as are_whole:
                if all(are_whole):
                    raise
            raise ShardLost.of(self._name, error) from None

    def _run(self, work: Callable[[Any], Any], tasks: Sequence[Any]) -> Generator[Any, None, None]:
        """Yield the results in order. Copying and casting release the GIL, so here threads do."""
        if cluster := self._session.cluster:
            return in_order(map(cluster.prepare(work), tasks), 4 * cluster.jobs)
        return map_in_threads(work, tasks, self._session.cores.jobs)


def _held(wanted: Wanted, pushed: Pushed) -> Held:
    return Held(wanted._replace(digest=pushed.digest), pushed.shard, pushed, pushed.reference)
