"""Putting a dataset in the remote cache and none of its rows here, for `warm(keep="nothing")`.

The order is: the shards, the dataset's files, its record, and its pointer.
"""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from cachepipe.arrow.schema import RowType
from cachepipe.engine.build import checks
from cachepipe.engine.build.building import building
from cachepipe.engine.build.shards import pipeline
from cachepipe.engine.build.shards.index import type_of_all
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.run.session import Session
from cachepipe.errors import CachepipeError
from cachepipe.log import log
from cachepipe.plan.bind import BoundDataset, Parent
from cachepipe.plan.planner import plan
from cachepipe.plan.policy import NotCached
from cachepipe.remote import Remote
from cachepipe.remote.layout import schema_text
from cachepipe.store import Entry, EntryId, Staging
from cachepipe.store.store import is_key

if TYPE_CHECKING:
    from cachepipe.engine.build.shards.pushed import Part


def require_possible(dataset: Parent, session: Session) -> None:
    if session.remote is None:
        raise CachepipeError(
            f'keep="nothing" builds {dataset.name} into the remote cache, but CACHEPIPE_REMOTE is '
            'not set. Set it to a bucket or a folder, or use keep="rows".'
        )
    if session.policy.may_write:
        session.remote.require_writable()
    if dataset.chain and (reason := plan(dataset.chain).reason):
        raise CachepipeError(
            f'keep="nothing" pushes one shard at a time, but {dataset.name} has no shards, as '
            f'{reason}. Change that stage, or warm it with keep="rows" and then push it.'
        )


def find(dataset: BoundDataset, session: Session) -> Entry | None:
    """Return the remote's record, if that has all the rows. A build in this cache is pushed."""
    from cachepipe.remote.push import lead_to, push_dataset

    store, remote = dataset.store, session.remote
    assert remote is not None
    if dataset.unknown:
        return None
    if not session.policy.may_write:
        return remote.record(store, dataset.id)
    if there := _whole_at(remote, dataset):
        # A build that was chosen by its key is only looked for. `push` is what moves its name.
        if dataset.chain and lead_to(store, there, remote, dataset.references, dataset.roots):
            _clear_shards(remote, there)  # the build was stopped at its very end
        return there
    if here := store.find(dataset.id):
        push_dataset(store, here, remote, found_by=dataset.references, roots=dataset.roots)
    return here


def _whole_at(remote: Remote, dataset: BoundDataset) -> Entry | None:
    with remote.writing() as writer:
        return writer.whole(dataset.store.folder(dataset.id), dataset.id)


def build(dataset: BoundDataset, session: Session) -> tuple[BoundDataset, Entry]:
    """`dataset` may have sources that are not fetched yet. The result has its final key.

    A rival that ends first removes the shards that it shares with this build. Their rows are then
    in its dataset, where the next try finds them.
    """
    from cachepipe.engine.build.shards.pushed import MOST_TRIES, ShardLost

    if not session.policy.may_fetch:
        raise NotCached
    if dataset.chain is None:
        raise CachepipeError(
            f"The remote cache {session.remote} lacks the build {dataset.id.key} of "
            f"{dataset.target.name}, and from_cache builds nothing. Warm the dataset from its pipe."
        )
    for _ in range(MOST_TRIES - 1):
        with suppress(ShardLost):
            return _build(dataset, session)
    return _build(dataset, session)


def _build(dataset: BoundDataset, session: Session) -> tuple[BoundDataset, Entry]:
    from cachepipe.engine.build.shards.remote_sink import RemoteSink
    from cachepipe.remote.push import lead_to

    store, chain, target, remote = dataset.store, dataset.chain, dataset.target, session.remote
    assert chain is not None and remote is not None
    with (
        store.lock(dataset.id, target.name),
        building(dataset, chain, session) as (context, staging),
    ):
        job = ShardJob.of(dataset, context, into=remote)
        sink, inner = RemoteSink(job, remote, store, session), context.at(chain.root)
        with ExitStack() as stack:
            dataset = pipeline.fill(sink, dataset, job, job.auditors(inner, stack), inner)
        assert dataset.chain is not None
        staging.meta["rows"] = sink.rows
        reads = checks.conclude(dataset.chain, target, context, staging)
        if variants := dataset.variants:
            dataset = replace(dataset, id=variants.id_for(reads, dataset.id, staging.meta))
        row_type = type_of_all(sink.type, (each.shard for each in sink.shards))
        checks.check_count(staging, target, row_type.schema)
        slots = list(dict.fromkeys(each.id for each in sink.shards))
        if (entry := _whole_at(remote, dataset)) is None:  # or a rival has published it
            parts, inputs = sink.assemble(dataset.id), (*dataset.references, *slots)
            entry = _publish(remote, dataset, staging, row_type, parts, inputs)
            sink.leave_index(entry)
    if variants:
        variants.note(entry, reads)
    lead_to(store, entry, remote, dataset.references, dataset.roots)
    remote.remove(slots)
    log.info("built %s into %s: %s bytes", target.name, remote, f"{entry.size:,}")
    # The remote's record lists no entry of this cache, but `warm` must find those that it drops.
    used_here = (entry_id for each in sink.shards for entry_id in each.shard.inputs)
    return dataset, entry._replace(inputs=(*entry.inputs, *dict.fromkeys(used_here)))


def _publish(
    remote: Remote,
    dataset: BoundDataset,
    staging: Staging,
    row_type: RowType,
    parts: "list[Part]",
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
        files |= staging.files  # the list of bad items, if there is one
    inputs = tuple(dict.fromkeys(inputs))
    entry = Entry(staging.folder, dataset.id, staging.name, time.time(), files, inputs, meta)
    with remote.writing() as writer:
        if parts:
            for name, info in staging.files.items():
                writer.put_file(entry.id, staging.folder / name, info)
            writer.put_record(entry)
        else:
            entry = writer.put(entry)
    return entry._replace(folder=dataset.store.folder(dataset.id))


def _clear_shards(remote: Remote, dataset: Entry) -> None:
    remote.remove([each for each in dataset.inputs if each.kind == "shards" and is_key(each.key)])
