"""Finding the line or member behind a row of a finished shard, for an error message."""

from collections.abc import Sequence
from contextlib import closing, suppress

from cachepipe.engine.build.shards.index import Shard
from cachepipe.engine.build.shards.job import ShardJob
from cachepipe.engine.run import scheduler
from cachepipe.engine.run.context import BuildContext
from cachepipe.sources import Wanted
from cachepipe.sources.urls import is_local


def place_of_row(
    job: ShardJob,
    sources: Sequence[Wanted],
    context: BuildContext,
    position: int,
    shard: Shard,
    row: int,
) -> str:
    """Run a source's stages again as far as that row, since a shard does not keep its trails.

    Only the source is named if that would take a download, or the work of a cluster.
    """
    wanted, store = sources[position], context.store
    is_at_hand = is_local(wanted.source.url) or any(map(store.find, shard.inputs))
    if is_at_hand and not context.session.cluster:
        again = BuildContext(context.session, store, keeps_evidence=True)
        blocks = scheduler.run(job.chain([wanted]), again, None, [])
        with closing(blocks), suppress(Exception):  # no other error may hide the conflict
            for block in blocks:
                if row < len(block):
                    return block.where(row)
                row -= len(block)
    return wanted.source.name
