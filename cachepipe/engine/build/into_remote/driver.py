"""A build into the remote, in order: shards, the dataset's files, its record, and its pointer."""

import functools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cachepipe import progress
from cachepipe.arrow.schema import RowConflict, RowType, rows_before
from cachepipe.engine.build import checks, state_warnings
from cachepipe.engine.build.into_remote.builders import Builders
from cachepipe.engine.build.into_remote.placing import Placer
from cachepipe.engine.build.into_remote.pushed import (
    MOST_TRIES,
    Part,
    Pushed,
    PushedShards,
    ShardLost,
    is_whole,
)
from cachepipe.engine.build.shards.assembly import own_rows, widened_by
from cachepipe.engine.build.shards.driver import auditors_of
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.session import Session
from cachepipe.errors import CachepipeError
from cachepipe.log import log
from cachepipe.plan.bind import Binder, BoundDataset, dataset_of
from cachepipe.plan.nodes import Chain
from cachepipe.reads.watch import Watch
from cachepipe.remote import Remote
from cachepipe.remote.layout import schema_text
from cachepipe.remote.push import lead_to, push_dataset
from cachepipe.sources import Wanted, urls
from cachepipe.store import Entry, EntryId, Staging
from cachepipe.store.store import is_key
from cachepipe.threads import in_order, map_in_threads

_LOOKUPS_AT_ONCE = 16


def find(dataset: BoundDataset, session: Session) -> Entry | None:
    """Return the remote's record, if that has all the rows. A build in this cache is pushed."""
    store, remote = dataset.store, session.remote
    assert remote is not None
    if not session.resolver.may_write:
        return remote.record(store, dataset.id)
    if there := _whole_at(remote, dataset):
        if lead_to(store, there, remote, dataset.references, dataset.roots):
            _clear_shards(remote, there)  # the build was stopped at its very end
        return there
    if here := store.find(dataset.id):
        push_dataset(store, here, remote, found_by=dataset.references, roots=dataset.roots)
    return here


def _whole_at(remote: Remote, dataset: BoundDataset) -> Entry | None:
    with remote.writing() as writer:
        there = writer.record(dataset.store.folder(dataset.id), dataset.id)
        return there if there and writer.has_files(there.id, there.files.values()) else None


def build(dataset: BoundDataset, session: Session) -> tuple[BoundDataset, Entry]:
    """`dataset` may have sources that are not fetched yet. The result has its final key.

    A rival that ends first removes the shards that it shares with this build. Their rows are then
    in its dataset, where the next try finds them.
    """
    for _ in range(MOST_TRIES - 1):
        with suppress(ShardLost):
            return _build(dataset, session)
    return _build(dataset, session)


def _build(dataset: BoundDataset, session: Session) -> tuple[BoundDataset, Entry]:
    store, chain, target, remote = dataset.store, dataset.chain, dataset.target, session.remote
    assert chain is not None and remote is not None
    session.is_building = True
    session.claim(store, dataset.references)
    context = BuildContext(session, store, watch=Watch.over(chain.functions()))
    job, sources = ShardJob.of(dataset, chain, context)
    job = replace(job, download=replace(job.download, resolves_late=False))
    with (
        store.lock(dataset.id, target.name),
        session.spent.building(dataset, has_shards=True),
        state_warnings.guarding(chain, stores_rows=True) as doubts,
        store.building(dataset.id, target.name) as staging,
    ):
        staging.meta |= checks.warnings_for_hits(chain, target.name, doubts)
        there, placer = PushedShards(remote, store, job), Placer(remote, job.root, job.file_bytes)
        shards, row_type = _gather(job, sources, there, placer, context.at(chain.root))

        dataset = _with_digests(dataset, chain, sources, shards, context)
        assert dataset.chain is not None
        reads = checks.conclude(dataset.chain, target, context, staging)
        if variants := dataset.variants:
            dataset = replace(dataset, id=variants.id_for(reads, dataset.id))
        staging.meta["rows"] = sum(each.shard.rows for each in shards)
        checks.check_count(staging, target, row_type.schema)
        if (entry := _whole_at(remote, dataset)) is None:  # or a rival has published it
            with _noticing_loss(remote, shards, target.name):
                parts = _place(placer, dataset, row_type, shards, sources, session)
            inputs = (*dataset.references, *(each.id for each in shards))
            entry = _publish(remote, dataset, staging, row_type, parts, inputs)
            there.leave_index(entry, shards)
    if variants:
        variants.note(entry, reads)
    lead_to(store, entry, remote, dataset.references, dataset.roots)
    remote.remove(list(dict.fromkeys(each.id for each in shards)))
    log.info("built %s into %s: %s bytes", target.name, remote, f"{entry.size:,}")
    # The remote's record lists no entry of this cache, but `warm` must find those that it drops.
    used_here = (entry_id for each in shards for entry_id in each.shard.inputs)
    return dataset, entry._replace(inputs=(*entry.inputs, *dict.fromkeys(used_here)))


@contextmanager
def _noticing_loss(remote: Remote, shards: list[Pushed], name: str) -> Iterator[None]:
    """Each file system has its own error for a file that is gone, so look for the files."""
    try:
        yield
    except CachepipeError as error:
        checks = map_in_threads(functools.partial(is_whole, remote), shards, _LOOKUPS_AT_ONCE)
        with closing(checks):
            if all(checks):
                raise
        raise ShardLost.of(name, error) from None


def _gather(
    job: ShardJob,
    sources: Sequence[Wanted],
    there: PushedShards,
    placer: Placer,
    context: BuildContext,
) -> tuple[list[Pushed], RowType]:
    """Return every source's shard, and the type that holds all their rows."""
    shards: list[Pushed] = []
    row_type, rows = RowType(), 0

    def all_rows(last: Pushed) -> Iterator[pa.RecordBatch]:
        with _noticing_loss(placer.remote, [*shards, last], job.target.name):
            for each in (*shards, last):
                yield from own_rows(placer.batches(each), each.shard)

    with ExitStack() as stack:
        advance = stack.enter_context(progress.meter(job.target.name, " rows"))
        auditors = auditors_of(job, context, stack)
        builders = Builders(job, sources, placer.remote, context)
        results = stack.enter_context(closing(builders.shards(there)))
        for wanted in sources:
            with rows_before(rows):
                pushed, reads = next(results)
                try:
                    row_type = widened_by(
                        row_type, pushed.shard, functools.partial(all_rows, pushed)
                    )
                except RowConflict as conflict:
                    with _noticing_loss(placer.remote, [pushed], job.target.name):
                        [row] = _run(placer.row_of, [(pushed, conflict)], context.session)
                    raise conflict.shifted(row).at(wanted.source.name) from None
            for op, evidence in zip(auditors, pushed.shard.evidence, strict=True):
                op.count(evidence)
            context.reads.update(reads)
            shards.append(pushed)
            rows += pushed.shard.rows
            advance(pushed.shard.rows)
        for op in auditors:
            op.finish()
    return shards, row_type


def _with_digests(
    dataset: BoundDataset,
    chain: Chain,
    sources: Sequence[Wanted],
    shards: list[Pushed],
    context: BuildContext,
) -> BoundDataset:
    """Remember what each unpinned URL resolved to, and return the dataset that those give."""
    download, digests = chain.origin.downloads, {}
    assert download is not None
    for wanted, pushed in zip(sources, shards, strict=True):
        if not (wanted.source.digest or urls.is_local(wanted.source.url)):
            context.at(chain.root).fetcher.remember(wanted, pushed.digest)
            digests[wanted] = pushed.digest
    if digests:
        resolved = (w._replace(digest=digests.get(w, w.digest)) for w in download.resolved)
        chain = replace(chain, origin=download.only(*resolved))
    binder = Binder(context.session.resolver, dataset.store, list(dataset.references))
    binder.roots.update(dataset.roots)
    return dataset_of(dataset.target, chain, binder)


def _place(
    placer: Placer,
    dataset: BoundDataset,
    row_type: RowType,
    shards: list[Pushed],
    sources: Sequence[Wanted],
    session: Session,
) -> list[Part]:
    filled = [(each, wanted) for each, wanted in zip(shards, sources, strict=True) if each.parts]
    tasks = [(pushed, number == 0) for number, (pushed, _) in enumerate(filled)]
    place = functools.partial(placer.place, dataset.id, row_type.schema)
    parts: list[Part] = []
    rows = 0
    with (
        progress.meter(f"finish {dataset.target.name}", " shards", len(tasks)) as advance,
        closing(_run(place, tasks, session)) as results,
    ):
        for pushed, wanted in filled:
            try:
                parts += next(results)
            except RowConflict as conflict:
                raise conflict.at(wanted.source.name).shifted(rows) from None
            rows += pushed.shard.rows
            advance(1)
    return parts


def _run(
    work: Callable[[Any], Any], tasks: Sequence[Any], session: Session
) -> Generator[Any, None, None]:
    """Yield the results in order. Copying and casting release the GIL, so here threads do."""
    if cluster := session.cluster:
        return in_order(map(cluster.prepare(work), tasks), 4 * cluster.jobs)
    return map_in_threads(work, tasks, session.cores.jobs)


def _publish(
    remote: Remote,
    dataset: BoundDataset,
    staging: Staging,
    row_type: RowType,
    parts: list[Part],
    inputs: tuple[EntryId, ...],
) -> Entry:
    """Write the record. With no rows, `staging` has the dataset's one file."""
    files, meta = dict(staging.files), staging.meta | {"shape": row_type.shape}
    if parts:
        files = {
            f"rows-{n:06}-{info.checksum[:8]}.arrow": info for n, (info, _) in enumerate(parts)
        }
        meta |= {"parts": list(files), "part_rows": [rows for _, rows in parts]}
        meta["schema"] = schema_text(row_type.schema)
    inputs = tuple(dict.fromkeys(inputs))
    entry = Entry(staging.folder, dataset.id, staging.name, time.time(), files, inputs, meta)
    with remote.writing() as writer:
        if parts:
            writer.put_record(entry)
        else:
            writer.put(entry)
    return entry._replace(folder=dataset.store.folder(dataset.id))


def _clear_shards(remote: Remote, dataset: Entry) -> None:
    remote.remove([each for each in dataset.inputs if each.kind == "shards" and is_key(each.key)])
