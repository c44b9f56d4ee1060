"""Building shards before their dataset has a key, so that `keep="rows"` bounds unpinned URLs too.

The key holds the digest of every source, so binding would fetch them all before the first is
dropped. A shard needs only the digest of its own source. So each source is fetched, parsed and
dropped in turn, and the build that follows finds all its shards kept.
"""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace

from cachepipe import progress
from cachepipe.engine.build import resolve
from cachepipe.engine.build.shards.dispatch import Dispatcher, Numbered
from cachepipe.engine.build.shards.driver import kept_test
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.session import Session
from cachepipe.plan import keys
from cachepipe.plan.bind import Binder, BoundDataset, Target, bind, current_binder
from cachepipe.plan.nodes import Chain
from cachepipe.plan.planner import plan
from cachepipe.plan.variants import Variants
from cachepipe.reads.watch import Watch
from cachepipe.sources import Wanted, urls
from cachepipe.threads import map_in_threads

_FETCHES_AT_ONCE = 2


def build_ahead(target: Target, chain: Chain, binder: Binder, session: Session) -> Chain:
    """Build the shards, if some sources must be fetched to learn the key. Return what to bind.

    The result has its functions fingerprinted already, as they were before they ran.
    """
    download, inner = plan(chain).sharded, binder.at(chain.root)
    if download is None or download.resolves_late or not download.lists_its_sources:
        return chain
    context = BuildContext(session, inner.store)
    far = [each for each in download.wanted(inner) if not urls.is_local(each.source.url)]
    if len(far) < 2 or not resolve.must_fetch_any(context, far):
        return chain
    parents = len(binder.parents)
    bare = bind(replace(chain, origin=download.only()), binder)
    if len(binder.parents) > parents:  # a build of theirs may change the functions' digests
        return chain
    plain = keys.dataset_id(target.name, bare, target.declared)
    variants = Variants.of(binder.store, plain, bare.functions())
    dataset = BoundDataset(target, bare, binder.store, plain, (), variants)
    token = current_binder.set(None)
    try:
        session.once(("ahead", id(target)), lambda: _build(dataset, bare, far, session))
    finally:
        current_binder.reset(token)
    assert bare.origin.downloads is not None
    return replace(bare, origin=replace(download, extraction=bare.origin.downloads.extraction))


def _build(dataset: BoundDataset, chain: Chain, sources: list[Wanted], session: Session) -> None:
    store, target = dataset.store, dataset.target
    session.is_building = True
    session.claim(store, [dataset.id])
    context = BuildContext(session, store, watch=Watch.over(chain.functions()))
    job, context = ShardJob.of(dataset, chain, context)[0], context.at(chain.root)
    with ExitStack() as stack:
        stack.enter_context(store.lock(dataset.id, target.name))
        stack.enter_context(session.spent.building(dataset, has_shards=True))
        scratch = stack.enter_context(store.staging(dataset.id.key)).folder
        advance = stack.enter_context(progress.meter(target.name, " rows"))
        is_kept = kept_test(job, dataset, context, stack)
        missing = stack.enter_context(closing(_missing(job, sources, context, is_kept)))
        dispatcher = Dispatcher(job, store, context, scratch, advance)
        for group in stack.enter_context(closing(dispatcher.build_as_given(sources, missing))):
            made = list({each.holder.entry.id for each in group})
            session.claim(store, made)
            session.spent.made_ahead(target, store, made)


def _missing(
    job: ShardJob, sources: list[Wanted], context: BuildContext, is_kept: Callable[[Wanted], bool]
) -> Generator[Numbered, None, None]:
    """Yield each source that has no shard yet, with its digest."""

    def resolved(wanted: Wanted) -> Wanted:
        return context.binder.of_download(job.download).resolve([wanted])[0]

    session = context.session
    cluster = session.cluster
    window = max(_FETCHES_AT_ONCE, cluster.jobs if cluster else 0)
    with closing(map_in_threads(resolved, sources, window)) as results:
        for number, wanted in enumerate(results):
            if is_kept(wanted):
                session.scratch.take(context.store, wanted)  # and so drop it
                session.spent.finish(job.target, wanted, context.store, [wanted.download])
            else:
                yield number, wanted
