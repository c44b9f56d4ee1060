"""From a chain to a schedule: which stages share a task, and whether sources are built apart."""

from cachepipe.frozen import frozen_value
from cachepipe.plan.nodes import Chain, Scope, Stage
from cachepipe.plan.origins import Download


@frozen_value
class Segment:
    """Stages that run in one place. Only the first may take batches, which are cut before it."""

    stages: tuple[Stage, ...]
    is_parallel: bool
    batch_size: int | None
    batches_span_sources: bool


@frozen_value
class Schedule:
    segments: tuple[Segment, ...]
    sharded: Download | None  # the origin, if each source's rows depend on that source alone
    reason: str | None  # otherwise why they do not, such as "map(parse) is not parallel=True"

    @property
    def parallel_tasks(self) -> str:
        segments = (segment for segment in self.segments if segment.is_parallel)
        return ", ".join(f"[{' | '.join(map(str, segment.stages))}]" for segment in segments)

    def __str__(self) -> str:
        shards = "a shard for each source" if self.sharded else f"no shards, as {self.reason}"
        return f"{shards}; in parallel: {self.parallel_tasks or 'no stage'}"


def plan(chain: Chain) -> Schedule:
    """Plan one chain. Those that its origin combines are planned when their turn comes."""
    downloads = Download.of(chain)
    reason = None if downloads else _no_sources(chain)
    has_expanded = chain.origin.expands
    segments: list[Segment] = []
    for stage in chain.stages:
        is_parallel = stage.scope <= Scope.BATCH
        # This rule must never change: it decides where batches are cut, yet it is in no key.
        spans_sources = not (downloads and has_expanded)
        has_expanded = has_expanded or stage.expands
        if stage.sees_whole_stream:
            reason = reason or f"{stage} sees the items of all sources"
        elif stage.scope is Scope.ALL:
            reason = reason or f"{stage} is not parallel=True"
        elif stage.batch_size and spans_sources:
            reason = reason or f"{stage} takes batches of several sources"
        if segments and _may_join(stage, last := segments[-1]):
            stages = (*last.stages, stage)
            segments[-1] = Segment(stages, True, last.batch_size, last.batches_span_sources)
        else:
            segments.append(Segment((stage,), is_parallel, stage.batch_size, spans_sources))
    return Schedule(tuple(segments), None if reason else downloads, reason)


def _may_join(stage: Stage, segment: Segment) -> bool:
    before = segment.stages[-1]
    if stage.calls_in_flight or before.calls_in_flight:  # each has its own number of workers
        return False
    return stage.scope is Scope.ITEM and segment.is_parallel and stage.processes == before.processes


def _no_sources(chain: Chain) -> str:
    if chain.origin.inputs:
        return f"{chain.origin} combines two pipes"
    return "it does not start with download()"


def keeps_state(chain: Chain) -> bool:
    """Whether any function may keep state, so that it has to run in the caller's thread."""
    return bool(chain.serial_stages()) or any(each.origin.keeps_state for each in chain.chains())
