"""Saying in words whether a dataset is warm, why not, and how it would be built."""

import textwrap
from collections.abc import Iterator
from datetime import datetime

from cachepipe.pipe import resolving
from cachepipe.pipe.recipe import CachedDataset
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.nodes import Chain
from cachepipe.plan.planner import plan
from cachepipe.plan.reasons import adoption_hint, nearest_build
from cachepipe.plan.resolvers import NotCached, Resolver
from cachepipe.store import Entry


def explain(cached: CachedDataset) -> str:
    with resolving.for_explaining() as resolver:
        return "\n".join(_lines(cached, resolver))


def _lines(cached: CachedDataset, resolver: Resolver) -> Iterator[str]:
    name = cached.name
    try:
        bound = cached.bound(resolver)
    except NotCached:
        bound = None
        yield (
            f"{name} is cold. Its list of sources is not known: it needs a listing, a folder or a "
            "download that is not here."
        )
    if bound and (entry := bound.store.find(bound.id)):
        yield f"{name} is warm: {entry.meta['rows']:,} rows, built on {_built(entry)}."
        return
    if bound:
        yield from _why_cold(bound)
    if cached.chain:
        yield "It would be built like this:"
        yield from (f"  {line}" for line in _how(cached.chain, bound, resolver))
    for parent in cached.chain.parents() if cached.chain else ():
        if isinstance(parent, CachedDataset) and not parent.is_warm():
            yield f"It is made from {parent.name}:"
            yield textwrap.indent("\n".join(_lines(parent, resolver)), "  ")


def _why_cold(bound: BoundDataset) -> Iterator[str]:
    name = bound.target.name
    if (nearest := nearest_build(bound)) is None:
        yield f"{name} is cold. The cache at {bound.store.root} has no build of that name."
        return
    yield f"{name} is cold. Since its nearest build, of {_built(nearest.entry)}:"
    yield from (f"  - {difference}" for difference in nearest.differences)
    if hint := adoption_hint(bound, nearest):
        yield hint


def _how(chain: Chain, bound: BoundDataset | None, resolver: Resolver) -> Iterator[str]:
    schedule = plan(chain)
    yield f"stages: {chain.describe()}"
    if schedule.reason:
        yield f"shards: none, as {schedule.reason}"
    elif bound and bound.chain and (download := bound.chain.origin.downloads):
        kept = resolver.engine.count_kept(bound)
        count = "it is not known how many are" if kept is None else f"{kept:,} of them"
        yield f"shards: {len(download.resolved):,}, one for each source; {count} kept from before"
    else:
        yield "shards: one for each source"
    if serial := [str(stage) for stage in chain.serial_stages()]:
        yield f"serial: {', '.join(serial)}. Pass parallel=True to a function that keeps no state."
    yield f"in parallel: {schedule.parallel_tasks or 'no stage'}"


def _built(entry: Entry) -> str:
    return f"{datetime.fromtimestamp(entry.created):%Y-%m-%d %H:%M} (key {entry.id.key})"
