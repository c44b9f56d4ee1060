"""Finding the shards that earlier builds of a dataset left here, whether they finished or not."""

import functools
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from cachepipe.engine.build.shards.index import index_name, read_index
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.build.shards.shard_files import Holder, Located
from cachepipe.engine.ops.base import Op
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.session import Session
from cachepipe.plan import keys
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.cached_paths import has_lost_paths
from cachepipe.plan.policy import NotCached
from cachepipe.sources import Wanted
from cachepipe.store import DamagedEntry, Entry, Store
from cachepipe.store.upkeep.inventory import record_of
from cachepipe.store.upkeep.name_index import may_be_named

# A dataset that grows daily has many old builds, and a new source is in none of them.
_LEAST_SHARDS_SEARCHED = 100_000


class KeptShards:
    """It reads the entries' indexes, newest first, only as far as it must."""

    def __init__(
        self, job: ShardJob, dataset: BoundDataset, auditors: list[Op], scratch: Path
    ) -> None:
        self._job, self._auditors = job, auditors
        most = max(_LEAST_SHARDS_SEARCHED, 4 * len(job.download_of(dataset).resolved))
        self._unread = itertools.islice(_newest_first(dataset.store, job, scratch), most)
        self._by_source: defaultdict[str, list[Located]] = defaultdict(list)
        self._lock = threading.Lock()

        @functools.cache
        def has_lost(holder: Holder) -> bool:
            return has_lost_paths(holder.entry, dataset.input_store)

        self._has_lost_paths = has_lost

    def find(self, wanted: Wanted) -> Located | None:
        """Return the newest shard that serves for a resolved source. It is not claimed yet."""
        source = keys.source_key(wanted)
        with self._lock:
            for located in self._by_source[source]:
                if self._serves(located, wanted):
                    return located
            for located in self._unread:
                self._by_source[located.shard.source].append(located)
                if located.shard.source == source and self._serves(located, wanted):
                    return located
        return None

    def _serves(self, located: Located, wanted: Wanted) -> bool:
        shard, holder = located
        if self._has_lost_paths(holder) or not self._job.is_current(shard, wanted):
            return False
        return all(op.accepts(e) for op, e in zip(self._auditors, shard.evidence, strict=True))


def count_kept(dataset: BoundDataset, session: Session) -> int | None:
    """Count the sources that a build would not parse again. None if that takes a fetch."""
    context = BuildContext(session, dataset.input_store)
    job = ShardJob.of(dataset, context)
    try:
        with ExitStack() as stack:
            kept = KeptShards(job, dataset, job.auditors(context, stack), scratch=Path())
            return sum(
                len(each.bundle or [each]) for each in job.pieces(dataset) if kept.find(each)
            )
    except NotCached:
        return None


def _newest_first(store: Store, job: ShardJob, scratch: Path) -> Iterator[Located]:
    entries = [
        entry
        for entry_id in (*store.ids("shards"), *may_be_named(store, job.target.name))
        if os.path.exists(store.folder(entry_id) / index_name(job.family))
        if (entry := record_of(store, entry_id))
    ]
    for entry in sorted(entries, key=lambda entry: entry.created, reverse=True):
        with suppress(DamagedEntry, PermissionError):
            yield from shards_in(entry, job.family, scratch)


def shards_in(entry: Entry, family: str, scratch: Path) -> list[Located]:
    shards, holder = read_index(entry, family), Holder(entry, scratch)
    return [Located(shard, holder) for shard in shards]
