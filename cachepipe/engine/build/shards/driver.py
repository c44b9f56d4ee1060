"""A dataset from its shards: take those that are kept, have the rest built, and join them."""

import functools
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from cachepipe.arrow.schema import rows_before
from cachepipe.engine.build.shards.assembly import Assembly
from cachepipe.engine.build.shards.dispatch import Dispatcher
from cachepipe.engine.build.shards.index import write_kept_index
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.build.shards.retrace import place_of_row
from cachepipe.engine.build.shards.reuse import all_kept, claim, find_kept, unindexed_shard
from cachepipe.engine.build.shards.shard_files import Holder, Located
from cachepipe.engine.ops import Op, stage_op
from cachepipe.engine.run.context import BuildContext
from cachepipe.log import log
from cachepipe.plan import keys
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.nodes import Chain
from cachepipe.plan.notices import has_lost_paths
from cachepipe.plan.resolvers import NotCached
from cachepipe.progress import Advance
from cachepipe.sources import Wanted
from cachepipe.store import EntryId, Staging, Store
from cachepipe.threads import checkpoint
from cachepipe.writer.row_files import RowFiles


def write_by_shards(
    dataset: BoundDataset, chain: Chain, context: BuildContext, staging: Staging, advance: Advance
) -> list[EntryId]:
    """Write a dataset's rows and its index. Return the `shards` entries that are now spent."""
    job, sources = ShardJob.of(dataset, chain, context)
    holders, context = set(), context.at(chain.root)
    place = functools.partial(place_of_row, job, sources, context)
    assembly = Assembly(place, job.target.declared.typed_names)
    with ExitStack() as stack:
        scratch = stack.enter_context(dataset.store.staging(dataset.id.key)).folder
        auditors = auditors_of(job, context, stack)
        kept = _left_by_first_release(job, sources, context.store, scratch)
        kept |= _kept(job, sources, dataset, auditors, scratch)
        dispatcher = Dispatcher(job, dataset.store, context, scratch, advance)
        with closing(_in_order(sources, kept, dispatcher)) as shards:
            for _ in sources:
                with rows_before(assembly.rows):
                    shard, holder = located = next(shards)
                checkpoint()
                assembly.add(located)
                for op, evidence in zip(auditors, shard.evidence, strict=True):
                    op.count(evidence)
                context.inputs += shard.inputs
                holders.add(holder.entry.id)
        for op in auditors:
            op.finish()
        with RowFiles(staging, job.file_bytes) as files:
            index = assembly.write(files)
            staging.meta.update(files.facts(), shape=assembly.type.shape)
        write_kept_index(staging, job.family, index)
    spent = [entry_id for entry_id in sorted(holders) if entry_id.kind == "shards"]
    context.inputs += spent  # for `prune`, in case this process dies before it removes them
    return spent


def count_kept(dataset: BoundDataset, context: BuildContext) -> int | None:
    """Count the shards that a build would not make again, or return None if that needs a fetch."""
    if dataset.chain is None:
        return None
    job, sources = ShardJob.of(dataset, dataset.chain, context)
    try:
        with ExitStack() as stack:
            auditors = auditors_of(job, context.at(dataset.chain.root), stack)
            kept = _kept(job, sources, dataset, auditors, scratch=Path())
            return sum(len(sources[position].bundle or [position]) for position in kept)
    except NotCached:
        return None


def auditors_of(job: ShardJob, context: BuildContext, stack: ExitStack) -> list[Op]:
    """Return an op for each stage that gives evidence, to judge that of the shards."""
    stages = (stage for stage in job.stages if stage.needs_evidence)
    return [stack.enter_context(closing(stage_op(stage, context))) for stage in stages]


def _kept(
    job: ShardJob,
    sources: Sequence[Wanted],
    dataset: BoundDataset,
    auditors: list[Op],
    scratch: Path,
) -> dict[int, Located]:
    serves, wanted = _judge(job, dataset, auditors), [*map(keys.source_key, sources)]
    return find_kept(
        dataset.store, job.family, wanted, lambda shard, at: serves(shard, sources[at]), scratch
    )


def kept_test(
    job: ShardJob, dataset: BoundDataset, context: BuildContext, stack: ExitStack
) -> Callable[[Wanted], bool]:
    """Return a function that says whether an earlier build left a shard for a resolved source."""
    serves = _judge(job, dataset, auditors_of(job, context, stack))
    found = all_kept(dataset.store, job.family)
    return lambda wanted: any(serves(s, wanted) for s in found.get(keys.source_key(wanted), ()))


def _judge(
    job: ShardJob, dataset: BoundDataset, auditors: list[Op]
) -> Callable[[Located, Wanted], bool]:
    @functools.cache
    def has_lost(holder: Holder) -> bool:
        return has_lost_paths(holder.entry, dataset.input_store)

    def serves(located: Located, wanted: Wanted) -> bool:
        shard, holder = located
        if has_lost(holder) or not job.is_current(shard, wanted):
            return False
        return all(op.accepts(each) for op, each in zip(auditors, shard.evidence, strict=True))

    return serves


def _left_by_first_release(
    job: ShardJob, sources: Sequence[Wanted], store: Store, scratch: Path
) -> dict[int, Located]:
    """Those shards have no evidence, so they serve only pipes with no function or manifest."""
    if not store.ids("shards") or any(s.functions() or s.needs_evidence for s in job.stages):
        return {}
    found = {}
    for position, wanted in enumerate(sources):
        chain = job.chain([wanted])
        entry_id = keys.unindexed_shard_id(job.target.name, chain, job.target.declared)
        if entry := store.find(entry_id, check=True):
            found[position] = unindexed_shard(entry, keys.source_key(wanted), scratch)
    return found


def _in_order(
    sources: Sequence[Wanted], kept: dict[int, Located], dispatcher: Dispatcher
) -> Generator[Located, None, None]:
    """Yield each source's shard. A kept one whose files prove to be damaged is built again."""
    claim(kept.values(), check=True)
    kept = {position: each for position, each in kept.items() if each.is_claimed}
    missing = [pair for pair in enumerate(sources) if pair[0] not in kept]
    name = dispatcher.job.target.name
    log.info("shards of %s: %d kept, %d to build", name, len(kept), len(missing))
    with closing(dispatcher.build(missing)) as groups:
        built = (located for group in groups for located in group)
        for position in range(len(sources)):
            if located := kept.get(position):
                dispatcher.take_as_it_is(located.shard)
            yield located or next(built)
