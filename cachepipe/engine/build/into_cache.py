"""Putting a dataset in this cache: lock, ask the remote, run, check, and publish."""

from contextlib import ExitStack, nullcontext

from cachepipe import progress
from cachepipe.engine.build import checks, results
from cachepipe.engine.build.building import building
from cachepipe.engine.build.shards import pipeline
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.build.shards.local_sink import LocalSink
from cachepipe.engine.run import scheduler
from cachepipe.engine.run.bad_items import leave_out_row
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.estimates import PassProgress
from cachepipe.engine.run.input_cleanup import PassingSources
from cachepipe.engine.run.session import Session
from cachepipe.engine.run.tally import with_distinct_nodes
from cachepipe.errors import CachepipeError
from cachepipe.limits import FILE_BYTES
from cachepipe.log import Stopwatch, log
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.nodes import Chain
from cachepipe.plan.planner import plan
from cachepipe.plan.policy import NotCached, Status
from cachepipe.plan.program_state import has_changes
from cachepipe.reads.watch import watching
from cachepipe.store import Entry, EntryId, Staging
from cachepipe.store.upkeep import name_index
from cachepipe.writer.row_writer import RowWriter


def fetch(dataset: BoundDataset, session: Session, check: bool) -> tuple[Entry, Status] | None:
    """Return the dataset if the remote cache has it, and build nothing."""
    if session.remote is None:
        return None
    with dataset.store.lock(dataset.plain_id, dataset.target.name):
        return _without_building(dataset, session, check)


def fetch_or_build(
    dataset: BoundDataset, session: Session, check: bool
) -> tuple[BoundDataset, Entry, Status]:
    """`dataset` may have URLs that are not fetched yet. The result has its key."""
    with dataset.store.lock(dataset.plain_id, dataset.target.name):
        if found := _without_building(dataset, session, check):
            return dataset, *found
        if not session.policy.may_fetch:
            raise NotCached
        if dataset.chain is None:
            raise _cannot_be_built(dataset, session)
        try:
            return _build(dataset, dataset.chain, session, check)
        except CachepipeError:
            # If file locks do not work here, another process may have published the dataset, and
            # removed shards that this one was using. Use its result.
            if entry := _made_by_another(dataset, check=True):
                return dataset, entry, "hit"
            raise


def _without_building(
    dataset: BoundDataset, session: Session, check: bool
) -> tuple[Entry, Status] | None:
    name, watch = dataset.target.name, Stopwatch()
    if entry := _made_by_another(dataset, check):
        log.info("another builder has made the dataset %s", name)
        return entry, "hit"
    if (remote := session.remote) and not dataset.unknown:
        entry = remote.pull(dataset.store, dataset.id, checks.check_fetched)
        if entry and dataset.is_served_by(entry):
            log.info("fetched %s from %s in %s", name, remote, watch)
            name_index.keep_up(dataset.store, entry.id)
            return entry, "fetched"
        log.info("%s is not at %s; asking took %s", name, remote, watch)
    return None


def _made_by_another(dataset: BoundDataset, check: bool) -> Entry | None:
    entry = _published(dataset, check)
    return entry if entry and dataset.is_served_by(entry) else None


def _published(dataset: BoundDataset, check: bool) -> Entry | None:
    found = dataset.variants and dataset.variants.find(may_write=False)
    return dataset.store.find(found.id if found and found.reads else dataset.id, check=check)


def _cannot_be_built(dataset: BoundDataset, session: Session) -> CachepipeError:
    remote, store = session.remote, dataset.store
    asked = f" The remote cache {remote} {remote.fault or 'lacks it'}." if remote else ""
    fate = "damaged" if store.folder(dataset.id).exists() else "no longer there"
    return CachepipeError(
        f"The build {dataset.id.key} of {dataset.target.name} was chosen on its first use, and is "
        f"{fate}, in the cache at {store.root}.{asked} Make it again from its constructor or "
        "its pipe."
    )


def _build(
    dataset: BoundDataset, chain: Chain, session: Session, check: bool
) -> tuple[BoundDataset, Entry, Status]:
    chain = with_distinct_nodes(chain)
    store, target, schedule = dataset.store, dataset.target, plan(chain)
    log.info("schedule of %s: %s", target.name, schedule)
    entry: Entry | None = None
    spent: list[EntryId] = []
    with building(dataset, chain, session) as (context, staging):
        if schedule.sharded and schedule.sharded.resolved:
            dataset, entry, spent = _write_by_shards(dataset, context, staging, check)
        else:
            _write_in_one_pass(dataset, chain, context, staging)
        status: Status = "hit" if entry else "built"
        entry = entry or _publish(dataset, context, staging)
    if context.results:
        context.results.shelf.remove(context.results.spent)
    for shards in spent:
        store.discard(store.folder(shards))
    if session.exchange:
        session.exchange.remove(spent)
    session.cleanup.release_all(dataset, entry)
    name_index.keep_up(store, entry.id)
    return dataset, entry, status


def _write_by_shards(
    dataset: BoundDataset,
    context: BuildContext,
    staging: Staging,
    check: bool,
) -> tuple[BoundDataset, Entry | None, list[EntryId]]:
    """Return the dataset with its key, any entry which that finds, and the `shards` entries."""
    job, context = ShardJob.of(dataset, context), context.at(dataset.input_store.root)
    with ExitStack() as stack:
        scratch = stack.enter_context(dataset.store.staging(dataset.id.key)).folder
        auditors = job.auditors(context, stack)
        sink = LocalSink(job, dataset, auditors, context, scratch)
        keyed = pipeline.fill(sink, dataset, job, auditors, context)
        if dataset.unknown:
            context.session.claim(keyed.store, [keyed.id])
            if entry := keyed.find(check=check):  # the URLs have the content that they had
                return keyed, entry, sink.entries
        sink.assemble(staging)
    checks.check_count(staging, dataset.target, sink.type.schema)
    return keyed, None, sink.entries


def _write_in_one_pass(
    dataset: BoundDataset, chain: Chain, context: BuildContext, staging: Staging
) -> None:
    session, target = context.session, dataset.target
    this_pass = context.results = results.whole_pass(dataset, chain, has_changes(staging.meta))
    context.passing = PassingSources.of(session.cleanup, target, chain)
    context.uses_cluster = session.ray is not None and not chain.sources()
    if session.ray and not context.uses_cluster:
        progress.say(f"building {target.name} here and not on Ray, as {plan(chain).reason}")
    with (
        progress.showing(target.name, " rows", PassProgress(chain, context.tally)),
        RowWriter(staging, target.declared, FILE_BYTES.value, may_warn=True) as writer,
    ):
        writer.leave_out = leave_out_row if target.max_errors else None
        with this_pass.saving() if this_pass else nullcontext():
            with watching(context.watch, context.reads):
                scheduler.write(chain, context, writer)
            writer.finish()
        row_type = writer.type_if_empty() or writer.type
        staging.meta.update(writer.files.facts(), shape=row_type.shape)
        if this_pass:
            this_pass.settle_beside(writer)
            context.inputs += this_pass.kept
    checks.check_count(staging, target, row_type.schema)


def _publish(dataset: BoundDataset, context: BuildContext, staging: Staging) -> Entry:
    assert dataset.chain is not None
    context.inputs += dataset.references
    checks.note_cache_paths(dataset, context, staging)
    reads = checks.conclude(dataset.chain, dataset.target, context, staging)
    if (old := _published(dataset, check=False)) and not dataset.is_served_by(old):
        dataset.store.discard(old.folder)  # it has the same key, and would keep its place
    if dataset.variants:
        return dataset.variants.publish(staging, reads, dataset.id)
    return dataset.store.publish(staging, dataset.id)
