"""Saying in words whether a dataset is warm, why not, and how it would be built."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.pipe.use import Use
from cachepipe.plan.bind import BoundDataset, UnknownKey
from cachepipe.plan.nodes import Chain
from cachepipe.plan.origins import Download
from cachepipe.plan.planner import plan
from cachepipe.plan.policy import NotCached, Policy
from cachepipe.plan.reasons import adoption_hint, nearest_build
from cachepipe.plan.tolerance import Losses
from cachepipe.plan.unknowns import UnknownDigests
from cachepipe.store import Entry


def explain(cached: CachedDataset) -> str:
    with Use(Policy("look")) as use:
        return "\n".join(_lines(cached, use))


def _lines(cached: CachedDataset, use: Use) -> Iterator[str]:
    name = cached.name
    if (bound := _bound(cached, use)) is None:
        yield (
            f"{name} is cold. Its list of sources is not known: it needs a listing, a folder or a "
            "download that is not here."
        )
    if bound and (entry := bound.find()):
        yield f"{name} is warm: {entry.meta['rows']:,} rows, built on {_built(entry)}."
        if "errors" in entry.meta:
            yield f"It left out {Losses.noted_in(entry.meta)}, which its .errors lists."
        return
    if bound and cached.chain is None:
        yield f"{name} is cold. Its first use fetches the build {bound.id.key} from the remote."
    elif bound:
        yield from _why_cold(bound)
    if cached.chain:
        yield "It would be built like this:"
        yield from (f"  {line}" for line in _how(cached.chain, bound, use))
    for parent in cached.chain.parents() if cached.chain else ():
        if isinstance(parent, CachedDataset) and not parent.is_warm():
            yield f"It is made from {parent.name}:"
            yield textwrap.indent("\n".join(_lines(parent, use)), "  ")


def _bound(cached: CachedDataset, use: Use) -> BoundDataset | None:
    """Return None if the list of sources is unknown. Their digests may be."""
    with suppress(NotCached):
        return cached.keyed(use)
    with suppress(NotCached):
        bound = cached.bound(use.policy, use.answers)
        return bound if _lacks_only_digests(bound) else None
    return None


def _lacks_only_digests(bound: BoundDataset) -> bool:
    return all(
        _lacks_only_digests(each.bound)
        if isinstance(each, UnknownKey)
        else isinstance(each, UnknownDigests)
        for each in bound.unknown
    )


def _why_cold(bound: BoundDataset) -> Iterator[str]:
    name = bound.target.name
    if (nearest := nearest_build(bound)) is None:
        yield f"{name} is cold. The cache at {bound.store.root} has no build of that name."
        return
    yield f"{name} is cold. Since its nearest build, of {_built(nearest.entry)}:"
    yield from (f"  - {difference}" for difference in nearest.differences)
    if hint := adoption_hint(bound, nearest):
        yield hint


def _how(chain: Chain, bound: BoundDataset | None, use: Use) -> Iterator[str]:
    schedule = plan(chain)
    yield f"stages: {chain.describe()}"
    if schedule.reason:
        yield f"shards: none, as {schedule.reason}"
    elif bound and bound.chain and (download := Download.of(bound.chain)):
        from cachepipe.engine.build.shards.kept import count_kept

        kept = count_kept(bound, use.session)
        count = "it is not known how many are" if kept is None else f"{kept:,} of them"
        yield f"shards: {len(download.resolved):,}, one for each source; {count} kept from before"
    else:
        yield "shards: one for each source"
    if serial := [str(stage) for stage in chain.serial_stages()]:
        yield f"serial: {', '.join(serial)}. Pass parallel=True to a function that keeps no state."
    yield f"in parallel: {schedule.parallel_tasks or 'no stage'}"


def _built(entry: Entry) -> str:
    return f"{datetime.fromtimestamp(entry.created):%Y-%m-%d %H:%M} (key {entry.id.key})"
