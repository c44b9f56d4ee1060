"""Building the shards of some sources into one entry, here, in a worker, or on another machine."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from cachepipe.arrow.schema import RowType, rows_before
from cachepipe.engine.build.checks import refuse_temporary_paths
from cachepipe.engine.build.results import shelf_of
from cachepipe.engine.build.shards.index import Shard, read_index, write_index
from cachepipe.engine.ops.base import Op, stage_op
from cachepipe.engine.run import scheduler
from cachepipe.engine.run.bad_items import BadItems, add_found, collecting, leave_out_row
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.error_share import judged
from cachepipe.engine.run.estimates import reporting
from cachepipe.engine.run.session import Session
from cachepipe.engine.run.tally import Tally
from cachepipe.keys import key_of
from cachepipe.limits import FILE_BYTES
from cachepipe.once import Once
from cachepipe.plan import keys
from cachepipe.plan.bind import BoundDataset, Target
from cachepipe.plan.nodes import Chain, Scope, Stage
from cachepipe.plan.origins import Download
from cachepipe.plan.policy import Keep, Policy
from cachepipe.reads.memory import SoFar
from cachepipe.reads.record import Reads
from cachepipe.reads.watch import Watch, watching
from cachepipe.sources import Wanted
from cachepipe.sources.local.many_files import bundled
from cachepipe.sources.location import address_of
from cachepipe.store import Entry, EntryId, Staging, Store
from cachepipe.writer.row_files import RowFile, RowFiles
from cachepipe.writer.row_writer import RowWriter

if TYPE_CHECKING:
    from cachepipe.engine.reuse.passes import Pass
    from cachepipe.engine.reuse.shelf import Shelf
    from cachepipe.remote import Remote


@dataclass(frozen=True)
class ShardJob:
    """All that is needed to build any of a dataset's shards."""

    dataset: EntryId
    target: Target
    download: Download  # with no sources
    stages: tuple[Stage, ...]
    family: str
    secret: str  # like the family, but in no record. It seals what a shard read
    file_bytes: int
    root: Path | None  # where shards go; None for a node's own root
    inputs_root: Path | None  # where downloads and extractions go, if elsewhere
    exchange: "Remote | None"  # where a node sends its shards
    watch: Watch | None
    home: str  # the folder of the user's program
    # A worker keeps a job between tasks, and so indexes a manifest once for all archives. The token
    # stops a later build from getting that job, with what it remembers of a cache since changed.
    once: Once
    keep: Keep  # for a node with a root of its own, whose inputs the driver cannot drop
    takes_bad: bool = False  # whether an earlier build's shard serves if it has bad items
    is_whole: bool = False  # whether one shard is the whole dataset
    fitting: RowType | None = None  # the type of the rows before, if a shard's own did not fit it
    progress_folder: Path | None = None  # where a shard that takes long tells how far it is
    spreads: bool = False  # whether a shard hands its parallel stages to the cluster
    shelf: "Shelf | None" = None
    namesakes: frozenset[str] = frozenset()  # the names that several sources have
    token: str = field(default_factory=lambda: os.urandom(8).hex())

    @classmethod
    def of(
        cls, dataset: BoundDataset, context: BuildContext, into: "Remote | None" = None
    ) -> "ShardJob":
        """Return the job of a dataset that has shards. `into` is for `keep="nothing"`."""
        chain, download, target = dataset.chain, cls.download_of(dataset), dataset.target
        assert chain is not None
        exchange = context.session.exchange
        job = cls(
            dataset.id,
            target,
            download.only(),
            chain.stages,
            keys.shard_family(target.name, download, chain.stages, target.declared),
            keys.shard_family(f"secret of {target.name}", download, chain.stages, target.declared),
            FILE_BYTES.value,
            root=None if exchange else dataset.store.root,
            inputs_root=None if exchange else chain.root,
            exchange=exchange,
            watch=context.watch,
            home=dataset.variants.home if dataset.variants else "",
            once=context.session.once,
            keep=context.session.policy.keep if exchange else "all",
            takes_bad=bool(target.max_errors) and not dataset.retries,
            is_whole=len(download.resolved) == 1,
        )
        if not (context.session.is_building and any(each.starts_a_run for each in chain.stages)):
            return job
        pieces = job.pieces(dataset)
        names = Counter(wanted.source.name for wanted in pieces if not wanted.bundle)
        job = replace(job, namesakes=frozenset(name for name in names if names[name] > 1))
        index = pushed_index(job.family) if into else None
        shelf = shelf_of(dataset, chain, lambda: map(job.home_of, pieces), into or exchange, index)
        return replace(job, shelf=shelf and replace(shelf, root=job.root))

    def home_of(self, wanted: Wanted) -> str:
        """Return the name under which a source's results outlast a change of its content."""
        if wanted.bundle:
            return "/"
        source = wanted.source
        return key_of(address_of(source)) if source.name in self.namesakes else source.name

    def _pass_of(self, wanted: Wanted) -> "Pass | None":
        if self.shelf is None:
            return None
        from cachepipe.engine.reuse.passes import Pass

        def key() -> str:
            return key_of(self.entry_id([wanted]).key, self.family, repr(self.fitting))

        paths = wanted.bundle.paths if wanted.bundle else ()
        chain, home = self.chain([wanted]), self.home_of(wanted)
        return Pass(self.shelf, chain, key, self.takes_bad, home, paths)

    @staticmethod
    def download_of(dataset: BoundDataset) -> Download:
        download = Download.of(dataset.chain) if dataset.chain else None
        assert download is not None
        return download

    def pieces(self, dataset: BoundDataset) -> Sequence[Wanted]:
        """Return what each shard is made from: a source, or a bundle of small local files."""
        sources = self.download_of(dataset).resolved
        only_reads = all(stage.mixes_sources for stage in self.stages)  # or adds folders' columns
        return sources if self.download.extraction else bundled(sources, is_cheap=only_reads)

    def auditors(self, context: BuildContext, stack: ExitStack) -> list[Op]:
        """Return an op for each stage that gives evidence, to judge that of the shards."""
        stages = (stage for stage in self.stages if stage.gives_evidence)
        return [stack.enter_context(closing(stage_op(stage, context))) for stage in stages]

    def reads_of(self, shard: Shard) -> Reads:
        return Reads.of_sealed_json(shard.reads, self.secret).seen_from(self.home).as_inputs()

    def is_current(self, shard: Shard, wanted: Wanted) -> bool:
        """Whether all that an earlier build's functions read for this shard is as it was."""
        if shard.bad and not (self.takes_bad and shard.stands_alone):
            return False
        if not shard.reads:
            return True
        reads = self.reads_of(shard)
        has_moved = reads.places is not None and reads.places != self.place_of(wanted)
        return not has_moved and not reads.changed()

    def chain(self, sources: Sequence[Wanted]) -> Chain:
        return Chain(self.download.only(*sources), self.stages, self.inputs_root)

    def entry_id(self, sources: Sequence[Wanted]) -> EntryId:
        return keys.shards_id(self.target.name, self.chain(sources), self.target.declared)

    def place_of(self, wanted: Wanted) -> str:
        return key_of(self.chain([wanted]).local_paths())

    @property
    def can_spread(self) -> bool:
        """Whether a shard's items can go to other machines, as rows or as members' bytes."""
        extraction = self.download.extraction
        are_portable = bool(extraction and extraction.layout == "packed")
        for stage in self.stages:
            if stage.scope <= Scope.BATCH:
                return are_portable
            are_portable = stage.reads_whole_files or (are_portable and stage.only_selects)
        return False

    def build_alone(self, sources: Sequence[Wanted], earlier: SoFar | None) -> tuple[Entry, Reads]:
        """Build in a session of its own, which has no workers unless the job `spreads`."""
        reads, policy = Reads(), Policy(keep=self.keep, jobs=1, checks_inputs=True)
        policy = policy._replace(jobs=None, ray="auto") if self.spreads else policy
        with closing(Session.in_worker(policy, self.once)) as session:
            entry = self.build(session, sources, reads, earlier=earlier)
            shards = read_index(entry, self.family) if session.cleanup.drops else []
            for wanted, shard in zip(sources, shards, strict=False):
                session.cleanup.release(self.target, wanted, Store(self.root), spent_by(shard))
        return entry, reads

    def build(
        self,
        session: Session,
        sources: Sequence[Wanted],
        reads: Reads,
        may_warn: bool = False,
        earlier: SoFar | None = None,
    ) -> Entry:
        """Publish the sources' shards, and add to `reads` what their functions read and wrote."""
        store = Store(self.root)
        shards: list[Shard] = []
        with (
            store.building(self.dataset, self.target.name) as staging,
            RowFiles(staging, self.file_bytes) as files,
        ):
            for wanted in sources:
                context = BuildContext(session, store, keeps_evidence=True, watch=self.watch)
                context.results, context.uses_cluster = self._pass_of(wanted), self.spreads
                start = shards[-1].stop if shards else 0
                try:
                    with rows_before(start):
                        shard, batches, written = self._parse(
                            wanted, context, staging, may_warn, earlier
                        )
                except Exception:
                    if shards:  # the next run need not parse these again
                        self._publish(store, files, sources[: len(shards)], shards)
                    raise
                for batch in batches:
                    files.add(batch)
                for file in written:
                    files.adopt(staging.folder, file)
                reads.update(context.reads)
                if context.results:
                    staging.meta.setdefault("journals", []).extend(context.results.spent)
                shards.append(replace(shard, start=start))
            return self._publish(store, files, sources, shards)

    def delivered(self, entry: Entry) -> None:
        """Remove the journals that a shard replaces, now that it is safe."""
        if self.shelf:
            self.shelf.remove([EntryId(*pair) for pair in entry.meta.get("journals", ())])
            if self.shelf.remote:
                self.shelf.discard(each for each in entry.inputs if each.kind == "results")

    def _parse(
        self,
        wanted: Wanted,
        context: BuildContext,
        staging: Staging,
        may_warn: bool,
        earlier: SoFar | None,
    ) -> tuple[Shard, list[pa.RecordBatch], list[RowFile]]:
        """Return a source's rows in files of their own or, if they are few, as batches."""
        evidence: list[bytes] = []
        chain = self.chain([wanted])
        context.tally = tally = Tally(chain)
        limit = self.target.max_errors
        found = judged(limit, chain, tally) if self.is_whole else BadItems(limit)
        with (
            collecting(found),
            RowWriter(staging, self.target.declared, self.file_bytes, may_warn) as writer,
        ):
            writer.leave_out = leave_out_row if limit else None
            writer.type = self.fitting or writer.type
            with (
                this_pass.saving() if (this_pass := context.results) else nullcontext(),
                reporting(self.progress_folder, wanted, chain, tally),
                watching(self.watch, context.reads, earlier),
            ):
                scheduler.write(chain, context, writer, evidence)
                writer.encode_held()
            batches = writer.files.take_unwritten()
            written = writer.finish().files
            tables = this_pass.settle(writer, batches) if this_pass else b""
        context.check_unchanged()
        context.inputs += this_pass.kept if this_pass else []
        size = sum(batch.nbytes for batch in batches) + sum(file.info.size for file in written)
        source, inputs = keys.source_key(wanted), tuple(sorted(set(context.inputs)))
        own = set(wanted.bundle.paths) if wanted.bundle else {wanted.source.url}
        reads = replace(context.reads.without(own), home=self.home)
        reads.places = None if reads.places is None else self.place_of(wanted)
        read = reads.as_sealed_json(self.secret)
        shard = Shard(source, 0, writer.rows, size, writer.type, inputs, (*evidence,), read)
        add_found(found)
        shard = replace(shard, bad=(*found.items,), stands_alone=self.fitting is None)
        shard = replace(shard, counts=tally.counts(), if_empty=writer.type_if_empty())
        return replace(shard, results=tables), batches, written

    def _publish(
        self, store: Store, files: RowFiles, sources: Sequence[Wanted], shards: list[Shard]
    ) -> Entry:
        staging = files.staging
        staging.meta.update(files.facts(), dataset=self.dataset.key)
        _drop_all_but(staging, set(staging.meta["parts"]))
        if any(shard.reads.get("has_cache_paths") for shard in shards):
            refuse_temporary_paths(staging, self.target.name)
        write_index(staging, self.target.name, self.family, shards)
        more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
        staging.name = f"{self.target.name} from {sources[0].source.name}{more}"
        staging.inputs += [entry_id for shard in shards for entry_id in shard.inputs]
        # An interrupted build may have left these shards, with other files read or items failed.
        staging.meta["reads"] = key_of(json.dumps([[each.reads, each.bad] for each in shards]))
        left = store.find(entry_id := self.entry_id(sources))
        is_stale = left is not None and left.meta.get("reads") != staging.meta["reads"]
        return store.publish(staging, entry_id, replace=is_stale)


def pushed_index(family: str) -> EntryId:
    """Return where a remote lists the shards of the last dataset that was built into it."""
    return EntryId("references", key_of("pushed shards", family))


def spent_by(shard: Shard) -> tuple[EntryId, ...]:
    """Return the entries that a shard's rows no longer need."""
    # The rows may hold the paths of its files, which is known once they are all written.
    return () if shard.reads.get("has_cache_paths") else shard.inputs


def _drop_all_but(staging: Staging, names: set[str]) -> None:
    """Remove what was written for a source that then failed."""
    for path in staging.folder.iterdir():
        if path.name not in names:
            staging.files.pop(path.name, None)
            path.unlink()
