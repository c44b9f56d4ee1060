"""The shards that a remote cache holds: of a build that did not finish, and of the last that did.

An unfinished build leaves a `shards` entry for each source. A finished one leaves a single
reference, which says where each source's rows lie in its dataset.
"""

import bisect
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from cachepipe.engine.build.shards.assembly import is_recoverable
from cachepipe.engine.build.shards.index import Shard, read_index, write_index
from cachepipe.engine.build.shards.job import ShardJob, pushed_index
from cachepipe.errors import CachepipeError
from cachepipe.keys import key_of
from cachepipe.remote import Remote
from cachepipe.remote.layout import layout_of
from cachepipe.sources import Fetcher, Wanted, urls
from cachepipe.sources.location import address_of
from cachepipe.sources.net.transport import Refused
from cachepipe.store import DamagedEntry, Entry, EntryId, FileInfo, Store
from cachepipe.store.upkeep.inventory import kinds_with_paths_in

Part = tuple[FileInfo, int]  # a file, and its number of rows


MOST_TRIES = 8  # each loss of a shard takes a rival that has ended meanwhile


class ShardLost(CachepipeError):
    """A rival build removed a shard that this one was using."""

    @classmethod
    def of(cls, name: str, cause: Exception) -> "ShardLost":
        return cls(
            f"A shard of {name} keeps being removed while it is in use: {cause}. Run again once "
            "the other builds of that name have ended."
        )


class Pushed(NamedTuple):
    """A shard whose rows are in the remote."""

    id: EntryId  # from `slot_of`
    digest: str  # of its source
    shard: Shard
    home: EntryId  # the entry that has its files
    parts: list[Part]
    stored_as: pa.Schema | None  # the types of those files
    reference: Mapping[str, Any] = {}  # of an unpinned URL, with the validators of those bytes


def slot_of(job: ShardJob, wanted: Wanted) -> EntryId:
    """Return where a source's shard is pushed. That is known before an unpinned URL is fetched."""
    if not (wanted.source.digest or urls.is_local(wanted.source.url)):
        wanted = wanted._replace(digest=address_of(wanted.source))
    return EntryId("shards", key_of("pushed", job.family, job.entry_id([wanted]).key))


def push_shard(remote: Remote, job: ShardJob, wanted: Wanted, entry: Entry) -> Pushed:
    """Upload the entry of one shard."""
    try:
        [shard] = read_index(entry, job.family)
    except DamagedEntry as error:
        raise ShardLost.of(job.target.name, error) from None
    if shard.reads.get("has_cache_paths") and kinds_with_paths_in(
        entry.folder, entry.meta["parts"]
    ):
        raise CachepipeError(
            f'The rows of {job.target.name} hold paths of files that keep="nothing" deletes. Put '
            "the content of those files in the rows."
        )
    source = {
        "digest": wanted.digest,
        "reference": Fetcher(Store(job.root)).copies.recalled(wanted),
    }
    entry = entry._replace(id=slot_of(job, wanted), meta=entry.meta | source)
    with remote.writing() as writer:
        try:
            entry = writer.put(entry)
        except FileNotFoundError as error:
            if urls.is_local(remote.url) or not entry.folder.exists():  # and not a missing bucket
                raise ShardLost.of(job.target.name, error) from None
            raise
    return _of_own_entry(entry, shard)


def _of_own_entry(entry: Entry, shard: Shard) -> Pushed:
    files = (entry.files[name] for name in entry.meta["parts"])
    parts = list(zip(files, entry.meta["part_rows"], strict=True))
    digest, reference = entry.meta["digest"], entry.meta.get("reference", {})
    return Pushed(entry.id, digest, shard, entry.id, parts, shard.type.schema, reference)


def is_whole(remote: Remote, pushed: Pushed) -> bool:
    with remote.writing() as writer:
        return writer.has_files(pushed.home, (info for info, _ in pushed.parts))


@contextmanager
def fetching_from(remote: Remote) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise CachepipeError(
            f"Cannot read the remote cache {remote}: {error}. The shards that are there are kept, "
            "so run again once it works."
        ) from None


class PushedShards:
    """Those of one job. What is damaged or incomplete in the remote counts as absent."""

    def __init__(self, remote: Remote, store: Store, job: ShardJob) -> None:
        self._remote, self._store, self._job = remote, store, job
        self._index_id = pushed_index(job.family)
        self._finished: dict[EntryId, Pushed] = {}
        with suppress(DamagedEntry, KeyError, ValueError):
            self._finished = {each.id: each for each in self._of_last_dataset()}

    def find(self, wanted: Wanted) -> Pushed | None:
        """Return a source's shard. If `wanted` has no digest, one of any content serves."""
        slot = slot_of(self._job, wanted)
        for look in (self._finished.get, self._unfinished):
            found = look(slot)
            if not found or wanted.digest not in (None, found.digest):
                continue
            resolved = wanted._replace(digest=found.digest)
            if is_whole(self._remote, found) and self._job.is_current(found.shard, resolved):
                return found
        return None

    def leave_index(self, dataset: Entry, shards: Sequence[Pushed]) -> None:
        """Let a later build take these shards from the finished dataset."""
        starts = itertools.accumulate((each.shard.rows for each in shards), initial=0)
        listed = [
            replace(each.shard, start=n, inputs=()) for each, n in zip(shards, starts, strict=False)
        ]
        meta = {"dataset": dataset.id.key, "slots": [[s.id.key, s.digest] for s in shards]}
        with self._store.staging(self._index_id.key) as staging:
            write_index(staging, dataset.name, self._job.family, listed)
            facts = (dataset.name, time.time(), staging.files, (), meta)
            self._remote.remove([self._index_id])  # or its older files would stay
            # If a rival removes this one as it is written, the rival's own takes its place.
            with self._remote.writing() as writer, suppress(FileNotFoundError):
                writer.put(Entry(staging.folder, self._index_id, *facts))

    def _unfinished(self, slot: EntryId) -> Pushed | None:
        with suppress(DamagedEntry, KeyError, ValueError):
            if entry := self._record(slot):
                [shard] = self._shards_in(entry)
                return _of_own_entry(entry, shard)
        return None

    def _of_last_dataset(self) -> Iterator[Pushed]:
        index = self._record(self._index_id)
        dataset = index and self._record(EntryId("datasets", str(index.meta["dataset"])))
        if not (index and dataset and (layout := layout_of(dataset))):
            return
        parts = list(zip(layout.files, layout.rows, strict=True))
        edges = list(itertools.accumulate(layout.rows, initial=0))
        for (key, digest), shard in zip(index.meta["slots"], self._shards_in(index), strict=True):
            first, last = (bisect.bisect_left(edges, row) for row in (shard.start, shard.stop))
            # A later push of the same key may have cut the rows into other files.
            is_cut_alike = last < len(edges) and (edges[first], edges[last]) == (
                shard.start,
                shard.stop,
            )
            if is_cut_alike and is_recoverable(shard, layout.schema):
                slot = EntryId("shards", key)
                yield Pushed(slot, digest, shard, dataset.id, parts[first:last], layout.schema)

    def _record(self, entry_id: EntryId) -> Entry | None:
        with self._remote.writing() as writer:
            return writer.record(self._store.folder(entry_id), entry_id)

    def _shards_in(self, listed: Entry) -> list[Shard]:
        """Fetch an entry's index, and none of its rows."""
        with self._store.staging(listed.id.key) as staging, fetching_from(self._remote):
            for name in listed.files.keys() - set(listed.meta.get("parts", ())):
                self._remote.copy_file(listed, name, staging, lambda size: None)
            return read_index(listed._replace(folder=staging.folder), self._job.family)
