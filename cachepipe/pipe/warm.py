"""Building several datasets at once."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

from cachepipe.errors import whole_number
from cachepipe.log import Stopwatch
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.pipe.dataset import Dataset, cached_of, forget
from cachepipe.pipe.use import Use, for_building
from cachepipe.plan.bind import BoundDataset
from cachepipe.plan.notices import Made, tallying
from cachepipe.plan.origins import Download
from cachepipe.plan.planner import keeps_state
from cachepipe.plan.policy import Keep, NotCached, Status
from cachepipe.sources.refresh import refreshing
from cachepipe.store import Entry
from cachepipe.store.io_errors import explained
from cachepipe.threads import in_thread, map_in_threads, stop
from cachepipe.tracebacks import shorten

_DATASETS_AT_ONCE = 8


class Warmed(NamedTuple):
    name: str
    rows: int
    size: int  # bytes on disk
    seconds: float
    status: Status


class Finished(NamedTuple):
    """`Warmed` cannot gain a field, as programs unpack it."""

    report: Warmed
    key: str


def warm(
    *datasets: Dataset | Iterable[Dataset],
    jobs: int | None = None,
    refresh: bool = False,
    ray: str | None = None,
    keep: Keep = "all",
    retry: bool = False,
) -> list[Warmed]:
    """Build the datasets that are not cached yet, sharing their downloads and extractions.

    If one dataset fails, the others are finished before its error is raised.

    Args:
        datasets: Datasets, or lists of them.
        jobs: The number of worker processes, by default one a core.
        refresh: Whether to fetch unpinned URLs and listings again.
        ray: The address of a Ray cluster to build on.
        keep: With "rows", each download and extraction is dropped once all these datasets have
            made their rows from it. That saves disk, but a change of parser then downloads again.
            With "nothing", the rows go into `CACHEPIPE_REMOTE` shard by shard, and none stays here.
        retry: Whether to run again the items that `max_errors` left out of these datasets, and of
            those that they are made from. Rows that now succeed take their place, under a new key.

    Example:
        >>> from cachepipe import Pipe
        >>> [each.rows for each in warm(Pipe([1, 2]).cache("two"), keep="rows")]
        [2]
    """
    count = None if jobs is None else whole_number("jobs", jobs, 1)
    if keep not in get_args(Keep):
        raise ValueError(f'keep={keep!r} is not one of "all", "rows" and "nothing".')
    use = for_building(count, refresh, ray, keep, retry)
    with refreshing(use.policy.refresh), use, tallying() as made:
        outcomes = warm_each(list(_flattened(datasets)), use, made)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
    return [outcome.report for outcome in outcomes if isinstance(outcome, Finished)]


def warm_each(datasets: list[Dataset], use: Use, made: Made) -> list[Finished | Exception]:
    """Return what became of each cached dataset, in order. `made` is the caller's tally."""
    all_cached = list(filter(None, map(cached_of, datasets)))
    use.warming.update(cached.name for cached in all_cached)
    if use.policy.refresh or use.policy.retry:
        for dataset in datasets:
            forget(dataset)
    drops = use.policy.keep != "all" and not use.stops_program
    if drops:
        from cachepipe.engine.build.together import count_users

        count_users(all_cached, use.session)
    finished: list[tuple[BoundDataset, Entry]] = []
    folders: dict[CachedDataset, Path] = {}

    def attempt(cached: CachedDataset) -> Finished | Exception:
        watch = Stopwatch()
        try:
            if use.policy.keep == "nothing":
                bound, entry, status = cached.ensure_at_remote(use)
            else:
                bound, entry, status = cached.ensure(use)
                cached.settle(bound)
        except NotCached:
            return NotCached(cached)
        except Exception as error:
            shorten(error)
            return explained(error)
        finished.append((bound, entry))
        folders[cached] = entry.folder
        if drops:
            use.session.cleanup.release_all(bound, entry)
        report = Warmed(cached.name, entry.meta["rows"], entry.size, watch.seconds, status)
        return Finished(report, entry.id.key)

    # Functions that may keep state run here, one dataset after another, as they would without warm.
    in_turn = [cached for cached in all_cached if cached.chain and keeps_state(cached.chain)]
    together = [cached for cached in all_cached if cached not in in_turn]
    background = in_thread(lambda: list(map_in_threads(attempt, together, _DATASETS_AT_ONCE)))
    ahead = in_thread(_prefetch, in_turn[1:] if use.policy.may_fetch and not drops else [], use)
    try:
        outcomes = {cached: attempt(cached) for cached in in_turn}
        outcomes.update(zip(together, background.result(), strict=True))
    finally:
        stop([background, ahead])
    if drops and len(finished) == len(all_cached):
        use.session.cleanup.sweep(finished)
    # A dataset is no hit if it was made earlier in this call, as for one that is made from it.
    for cached, outcome in outcomes.items():
        if isinstance(outcome, Finished) and folders[cached] in made:
            status, seconds = made[folders[cached]]
            report = outcome.report._replace(seconds=max(seconds, outcome.report.seconds))
            outcomes[cached] = outcome._replace(report=report._replace(status=status))
    return [outcomes[cached] for cached in all_cached]


def _prefetch(waiting: list[CachedDataset], use: Use) -> None:
    """Download for the datasets that wait their turn. Any failure comes up again in that turn."""

    def fetch(cached: CachedDataset) -> None:
        download = cached.chain and Download.of(cached.chain)
        with suppress(Exception):
            if download and download.lists_its_sources and not cached.is_warm():
                from cachepipe.engine.build.together import fetch_ahead

                fetch_ahead(cached, download, use.session)

    for _ in map_in_threads(fetch, waiting, _DATASETS_AT_ONCE):
        pass


def _flattened(datasets: Iterable[object]) -> Iterator[Dataset]:
    for dataset in datasets:
        if isinstance(dataset, Dataset):
            yield dataset
        elif isinstance(dataset, tuple | list):
            yield from _flattened(dataset)
        else:
            raise TypeError(
                f"warm takes datasets, but was given a {type(dataset).__name__}. "
                "A pipe becomes a dataset with .cache(name)."
            )
