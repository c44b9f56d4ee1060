"""The sink of a dataset that is built into this cache."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from cachepipe.arrow.files import removed
from cachepipe.arrow.schema import RowType
from cachepipe.engine.build.shards.assembly import Assembly
from cachepipe.engine.build.shards.index import Shard, type_of_all, write_kept_index
from cachepipe.engine.build.shards.job import ShardJob, spent_by
from cachepipe.engine.build.shards.kept import KeptShards, shards_in
from cachepipe.engine.build.shards.shard_files import Located
from cachepipe.engine.build.shards.sink import Build, Held
from cachepipe.engine.ops.base import Op
from cachepipe.engine.run import scheduler
from cachepipe.engine.run.bad_items import BadItems, collecting
from cachepipe.engine.run.context import BuildContext
from cachepipe.errors import CachepipeError
from cachepipe.limits import DOWNLOADS_AT_ONCE
from cachepipe.plan.bind import BoundDataset
from cachepipe.reads.record import Reads
from cachepipe.sources import Wanted, urls
from cachepipe.store import DamagedEntry, Entry, EntryId, Staging, Store
from cachepipe.threads import map_in_threads
from cachepipe.writer.row_files import RowFiles

_CHECKSUMS_AT_ONCE = 4


def _deliver(job: ShardJob, sources: Sequence[Wanted], build: Build) -> tuple[Entry, Reads]:
    """A node with a root of its own sends the entry by way of the remote."""
    entry, reads = build()
    if job.exchange:
        job.exchange.push(entry, force=True)
        Store(job.root).discard(entry.folder)
    job.delivered(entry)
    return entry, reads


class LocalSink:
    """It links each shard's files into `scratch`, so that a `prune` cannot break the build."""

    deliver = staticmethod(_deliver)
    spent_by = staticmethod(spent_by)
    is_remote = False

    def __init__(
        self,
        job: ShardJob,
        dataset: BoundDataset,
        auditors: list[Op],
        context: BuildContext,
        scratch: Path,
    ) -> None:
        self._job, self._store, self._context, self._scratch = job, dataset.store, context, scratch
        self._kept = KeptShards(job, dataset, auditors, scratch)
        self._added: list[Held] = []
        # Not a method, as a cycle would keep the build's inputs mapped, and `prune` from them.
        place_of_row = functools.partial(_place_of_row, job, self._added, context)
        self._assembly = Assembly(place_of_row, job.target.declared.typed_names)

    @property
    def entries(self) -> list[EntryId]:
        """The `shards` entries that were used. They are spent once the dataset is published."""
        holders = {held.files.holder.entry.id for held in self._added}
        return sorted(entry_id for entry_id in holders if entry_id.kind == "shards")

    @property
    def type(self) -> RowType:
        return type_of_all(self._assembly.type, (held.shard for held in self._added))

    def find(self, sources: Sequence[Wanted]) -> list[Held | None]:
        found = [self._kept.find(wanted) if wanted.digest else None for wanted in sources]
        _claim(filter(None, found), check=True)
        held = [
            Held(wanted, each.shard, each) if each and each.is_claimed else None
            for wanted, each in zip(sources, found, strict=True)
        ]
        if not self._job.exchange:
            return held
        pairs = zip(sources, held, strict=True)
        return list(map_in_threads(lambda p: p[1] or self._left(p[0]), pairs, DOWNLOADS_AT_ONCE))

    def _left(self, wanted: Wanted) -> Held | None:
        """Return the shard that the nodes of an interrupted build left in the remote."""
        if not (wanted.digest and self._job.exchange):
            return None
        entry_id = self._job.entry_id([wanted])
        self._store.discard(self._store.folder(entry_id))
        if entry := self._job.exchange.pull(self._store, entry_id):
            with suppress(CachepipeError):
                [held] = self._claimed([wanted], entry, check=False)
                if self._job.is_current(held.shard, wanted):
                    return held
            self._store.discard(entry.folder)
        return None

    def receive(self, sources: Sequence[Wanted], receipt: Entry) -> list[Held]:
        store, exchange = self._store, self._job.exchange
        if not self._context.session.ray:
            return self._claimed(sources, receipt, check=False)
        if entry := exchange.pull(store, receipt.id) if exchange else store.find(receipt.id):
            with suppress(CachepipeError):
                return self._claimed(sources, entry, check=not exchange)  # a pull checks for itself
        raise CachepipeError(
            f"A node built the rows of {sources[0].source.name}, but this machine cannot see them. "
            f"All nodes must share the root {store.root}, or be able to write to CACHEPIPE_REMOTE."
        )

    def _claimed(self, sources: Sequence[Wanted], entry: Entry, *, check: bool) -> list[Held]:
        try:
            shards = shards_in(entry, self._job.family, self._scratch)
        except DamagedEntry as error:
            raise removed(entry.folder, error) from error
        _claim(shards, check=check)
        if not all(each.is_claimed for each in shards):
            raise removed(entry.folder, shards[0].holder.failure)
        return [Held(w, each.shard, each) for w, each in zip(sources, shards, strict=True)]

    def misfit(self, held: Held) -> RowType | None:
        return self._assembly.misfit(held.files)

    def add(self, held: Held) -> None:
        self._added.append(held)
        self._assembly.add(held.files)
        self._context.inputs += held.shard.inputs

    def assemble(self, staging: Staging) -> None:
        """Write the dataset's rows and its index."""
        with RowFiles(staging, self._job.file_bytes) as files:
            index = self._assembly.write(files)
            staging.meta.update(files.facts(), shape=self.type.shape)
        write_kept_index(staging, self._job.family, index)
        self._context.inputs += self.entries  # for `prune`, if this process dies before they go


def _place_of_row(
    job: ShardJob, added: list[Held], context: BuildContext, position: int, shard: Shard, row: int
) -> str:
    """Name the line or member behind a row, by running its source again as far as that.

    Only the source is named if that would take a download, or the work of a cluster.
    """
    wanted = added[position].source
    is_at_hand = urls.is_local(wanted.source.url) or any(map(context.store.find, shard.inputs))
    if is_at_hand and not context.session.cluster:
        again = BuildContext(context.session, context.store, keeps_evidence=True)
        blocks = scheduler.run(job.chain([wanted]), again, None, [])
        # No other error may hide the conflict.
        with collecting(BadItems()), closing(blocks), suppress(Exception):
            for block in blocks:
                if row < len(block):
                    return block.where(row)
                row -= len(block)
    return wanted.source.name


def _claim(shards: Iterable[Located], *, check: bool) -> None:
    """Claim the shards' files. `Located.is_claimed` then tells which shards are whole."""
    files = {
        (holder, part): None
        for shard, holder in shards
        for part in holder.parts(shard.start, shard.stop)
    }
    if check:
        checks = map_in_threads(lambda f: f[0].claim(f[1], check=True), files, _CHECKSUMS_AT_ONCE)
        list(checks)
    else:
        for holder, part in files:
            holder.claim(part, check=False)
