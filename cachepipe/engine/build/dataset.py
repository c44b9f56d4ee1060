"""Getting a dataset that the cache lacks: lock, ask the remote, run, check, and publish."""

from cachepipe import progress
from cachepipe.engine.build import checks, state_warnings
from cachepipe.engine.build.finished_sources import Passed
from cachepipe.engine.build.shards.driver import write_by_shards
from cachepipe.engine.run import scheduler
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.session import Session
from cachepipe.errors import CachepipeError
from cachepipe.limits import FILE_BYTES
from cachepipe.log import Stopwatch, log
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.nodes import Chain
from cachepipe.plan.planner import plan
from cachepipe.plan.resolvers import Status
from cachepipe.reads.watch import Watch, watching
from cachepipe.store import Entry, EntryId, Staging
from cachepipe.writer.row_writer import RowWriter


def learn_variants(dataset: BoundDataset, session: Session) -> bool:
    """Ask the remote which files the builds of this dataset, and of its parents, read.

    Return whether that told anything new, in which case the dataset's key may be another.
    """
    has_learned = False
    for _, parent in dataset.parents:
        has_learned |= learn_variants(parent, session)
    if (variants := dataset.variants) and (remote := session.remote):
        reference = variants.reference
        if session.is_first_time(reference) and (listed := remote.record(dataset.store, reference)):
            has_learned |= variants.learn(listed)
    return has_learned


def fetch(dataset: BoundDataset, session: Session) -> Entry | None:
    store, name, watch = dataset.store, dataset.target.name, Stopwatch()
    if remote := session.remote:
        if entry := remote.pull(store, dataset.id, checks.check_fetched):
            log.info("fetched %s from %s in %s", name, remote, watch)
            return entry
        log.info("%s is not at %s; asking took %s", name, remote, watch)
    return None


def obtain(
    dataset: BoundDataset, session: Session, check: bool, may_build: bool
) -> tuple[Entry, Status] | None:
    store, name, watch = dataset.store, dataset.target.name, Stopwatch()

    def made_by_another(check: bool) -> Entry | None:
        found = dataset.variants and dataset.variants.find(may_write=False)
        return store.find(found.id if found and found.reads else dataset.id, check=check)

    with store.lock(dataset.variants.plain if dataset.variants else dataset.id, name):
        if entry := made_by_another(check):
            log.info("hit: dataset %s, which another builder made, after %s", name, watch)
            return entry, "hit"
        if entry := fetch(dataset, session):
            return entry, "fetched"
        if not may_build:
            return None
        try:
            return _build(dataset, session), "built"
        except CachepipeError:
            # If file locks do not work here, another process may have published the dataset, and
            # removed shards that this one was using. Use its result.
            if entry := made_by_another(check=True):
                return entry, "hit"
            raise


def _build(dataset: BoundDataset, session: Session) -> Entry:
    store, chain, name = dataset.store, dataset.chain, dataset.target.name
    if chain is None:
        remote = session.remote
        asked = f" The remote cache {remote} {remote.fault or 'lacks it'}." if remote else ""
        fate = "damaged" if store.folder(dataset.id).exists() else "no longer there"
        raise CachepipeError(
            f"The build {dataset.id.key} of {name} was chosen on its first use, and is {fate}, "
            f"in the cache at {store.root}.{asked} Make it again from its constructor or "
            "its pipe."
        )
    session.is_building = True
    session.claim(store, [dataset.id, *dataset.references])
    context = BuildContext(session, store, list(dataset.references))
    context.watch = Watch.over(chain.functions())
    with (
        session.spent.building(dataset, has_shards=plan(chain).sharded is not None),
        state_warnings.guarding(chain, stores_rows=True) as doubts,
        store.building(dataset.id, name) as staging,
    ):
        staging.meta |= checks.warnings_for_hits(chain, name, doubts)
        spent = _write(dataset, chain, context, staging)
        checks.note_cache_paths(dataset, context, staging)
        reads = checks.conclude(chain, dataset.target, context, staging)
        if dataset.variants:
            entry = dataset.variants.publish(staging, reads, dataset.id)
        else:
            entry = store.publish(staging, dataset.id)
    for shards in spent:
        store.discard(store.folder(shards))
    if session.exchange:
        session.exchange.remove(spent)
    session.spent.done(dataset, entry)
    return entry


def _write(
    dataset: BoundDataset, chain: Chain, context: BuildContext, staging: Staging
) -> list[EntryId]:
    """Write the rows. Return the `shards` entries that are spent once the dataset is published."""
    session, target, schedule = context.session, dataset.target, plan(chain)
    log.info("schedule of %s: %s", target.name, schedule)
    with progress.meter(target.name, " rows") as advance:
        if schedule.sharded and schedule.sharded.resolved:
            spent = write_by_shards(dataset, chain, context, staging, advance)
            checks.check_count(staging, target)
            return spent
        context.passed = Passed.of(session.spent, target, chain)
        context.uses_cluster = session.ray is not None and not chain.sources()
        if session.ray and not context.uses_cluster:
            progress.say(f"building {target.name} here and not on Ray, as {schedule.reason}")
        with RowWriter(staging, target.declared, FILE_BYTES.value, advance) as writer:
            with watching(context.watch, context.reads):
                scheduler.write(chain, context, writer)
            shape = writer.finish().shape
            staging.meta.update(writer.files.facts(), shape=shape)
    checks.check_count(staging, target, writer.type.schema)
    return []
