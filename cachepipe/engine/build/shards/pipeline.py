"""The shard pipeline: look for each source's shard, build the rest, and then make the key."""

from collections.abc import Generator, Hashable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from cachepipe import progress
from cachepipe.arrow.schema import rows_before
from cachepipe.engine.build.shards.dispatch import Dispatcher
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.build.shards.sink import Held, Sink
from cachepipe.engine.ops.base import Op
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.estimates import ShardsProgress
from cachepipe.log import log
from cachepipe.plan.bind import NOT_FETCHED, Binder, BoundDataset
from cachepipe.plan.keys import dataset_of
from cachepipe.plan.origins import Download, identity_of
from cachepipe.sources import Fetcher, Wanted, urls
from cachepipe.sources.failed import FAILED, mark, mark_of
from cachepipe.sources.freshness import subject_of
from cachepipe.threads import checkpoint


def fill(
    sink: Sink,
    dataset: BoundDataset,
    job: ShardJob,
    auditors: list[Op],
    context: BuildContext,
) -> BoundDataset:
    """Give `sink` every shard of the dataset, in order. Return the dataset, now with its key."""
    sources = [
        w._replace(digest=None) if w.digest == NOT_FETCHED else w for w in job.pieces(dataset)
    ]
    digests: dict[Wanted, Held] = {}
    assert dataset.chain is not None
    nodes, rows = list(dataset.chain.walk()), 0
    with ExitStack() as stack:
        folder = stack.enter_context(dataset.store.staging(dataset.id.key)).folder
        measure = ShardsProgress(dataset.chain, sources, folder, [op.promised for op in auditors])
        stack.enter_context(progress.showing(job.target.name, " rows", measure))
        dispatcher = Dispatcher(
            replace(job, progress_folder=folder), sink, dataset.store, context, measure
        )
        shards = stack.enter_context(closing(_shards(sources, sink, dispatcher, context.fetcher)))
        for wanted in sources:
            with rows_before(rows):
                held = next(shards)
            checkpoint()
            if job.target.max_errors and (known := sink.misfit(held)):
                held = dispatcher.fitted(held, known)
            sink.add(held)
            context.tally.add(nodes, 0, held.shard.counts)
            context.tally[nodes[0]].sources += 1
            context.bad_items.add(held.shard.bad)
            for op, evidence in zip(auditors, held.shard.evidence, strict=True):
                op.count(evidence)
            if wanted.digest is None:
                digests[wanted] = held
            rows += held.shard.rows
    for op in auditors:
        op.finish()
    return _with_digests(dataset, digests, context) if dataset.unknown else dataset


def _shards(
    sources: Sequence[Wanted], sink: Sink, dispatcher: Dispatcher, fetcher: Fetcher
) -> Generator[Held, None, None]:
    """Yield each source's shard. A source that is listed twice is built once."""
    names = list(map(_name, sources))
    distinct = dict(zip(names, sources, strict=True))
    found = dict(zip(distinct, sink.find(list(distinct.values())), strict=True))
    held = {name: each for name, each in found.items() if each and distinct[name].digest}
    if not dispatcher.refresh:
        by_address = {distinct[n]: each for n, each in found.items() if each and n not in held}
        held |= {_name(wanted): by_address[wanted] for wanted in _current(by_address, fetcher)}
    missing = [
        (position, wanted, found[name])
        for position, (name, wanted) in enumerate(distinct.items())
        if name not in held
    ]
    where = "at the remote" if sink.is_remote else "kept"
    log.info("shards of %s: %d %s, %d to build", dispatcher.name, len(held), where, len(missing))
    with closing(dispatcher.build(missing)) as built:
        for name in names:
            if name in held:
                dispatcher.count_as_kept(held[name])
            else:
                held[name] = next(built)
            yield held[name]


def _current(shards: dict[Wanted, Held], fetcher: Fetcher) -> list[Wanted]:
    """Return the URLs that still give what their shards were made from, as far as servers tell."""
    for wanted, held in shards.items():
        fetcher.copies.adopt(wanted, held.reference or {"digest": held.source.digest})
    fetcher.copies.check(shards)
    return [w for w, held in shards.items() if fetcher.known_digest(w) == held.source.digest]


def _name(wanted: Wanted) -> Hashable:
    """Sources with one name have one shard."""
    source, (digest, name) = wanted.source, identity_of(wanted)
    if urls.is_local(source.url):  # a function may ask for its path
        return digest, name, *(wanted.bundle.paths if wanted.bundle else [source.url])
    return source.digest or subject_of(source), name


def _with_digests(
    dataset: BoundDataset, shards: dict[Wanted, Held], context: BuildContext
) -> BoundDataset:
    """Remember what each unpinned URL resolved to, and return the dataset that those give."""
    session, chain = context.session, dataset.chain
    download = chain and Download.of(chain)
    assert chain and download
    digests = {wanted: str(held.source.digest) for wanted, held in shards.items()}
    for wanted, digest in digests.items():
        if digest == FAILED:
            mark(context.store, wanted, shards[wanted].shard.bad[0].message)
            session.answers.failed[wanted] = True
            continue
        context.fetcher.copies.remember(wanted, digest, shards[wanted].reference)
        session.answers.digests[context.store.root, wanted] = digest
    resolved = (
        w._replace(digest=digests[w._replace(digest=None)]) if w.digest == NOT_FETCHED else w
        for w in download.resolved
    )
    binder = Binder(
        session.policy,
        session.answers,
        dataset.store,
        used=[*dataset.references, *(mark_of(w) for w in digests if digests[w] == FAILED)],
        roots=set(dataset.roots),
        parents=list(dataset.parents),
    )
    return dataset_of(dataset.target, replace(chain, origin=download.only(*resolved)), binder)
