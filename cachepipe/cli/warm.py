"""`cachepipe warm`."""

from typing import Any, get_args

import click

from cachepipe.cli.options import command
from cachepipe.cli.output import Report, complain, count, describe, size, table
from cachepipe.cli.selection import Selection, Stopped, build_nothing, names_datasets
from cachepipe.errors import CachepipeError
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.pipe.dataset import cached_of
from cachepipe.pipe.use import Use, commanding, for_building
from cachepipe.pipe.warm import Finished, warm_each
from cachepipe.plan.notices import tallying
from cachepipe.plan.policy import Keep, NotCached, Policy
from cachepipe.remote import team_cache
from cachepipe.sources.refresh import expire_listings, refreshing
from cachepipe.store import Store


@command
@names_datasets
@click.option("--check", is_flag=True, help="Build nothing, and exit 1 unless all is warm.")
@click.option(
    "--no-build", is_flag=True, help="Take hits and what the remote has, and exit 1 for the rest."
)
@click.option("--refresh", is_flag=True, help="Fetch unpinned URLs and listings again.")
@click.option("--retry", is_flag=True, help="Run again the items that max_errors left out.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Worker processes. Default: one a core.",
)
@click.option("--ray", metavar="ADDRESS", help="Build on this Ray cluster.")
@click.option(
    "--keep",
    type=click.Choice(get_args(Keep)),
    default="all",
    help="With rows, drop each download and extraction once its rows are made. With nothing, "
    "build into CACHEPIPE_REMOTE and keep no rows either. Default: all.",
)
def warm(
    selection: Selection,
    check: bool,
    no_build: bool,
    refresh: bool,
    retry: bool,
    jobs: int | None,
    ray: str | None,
    keep: Keep,
) -> Report:
    """Download and build the datasets that are not cached yet.

    NAME is a built-in or registered dataset, an entry of the config, or module:function. With no
    names, all entries of the config are warmed. With neither, --refresh has each remembered
    listing made again on its next use.
    """
    if check and refresh:
        raise click.UsageError("--check makes no request, so it cannot go with --refresh.")
    if retry and (check or no_build):
        other = "--check" if check else "--no-build"
        raise click.UsageError(f"{other} builds nothing, so it cannot go with --retry.")
    if no_build and (refresh or ray):
        other = "--refresh" if refresh else "--ray"
        raise click.UsageError(f"--no-build asks only the remote, so it cannot go with {other}.")
    if refresh and selection.is_default:
        return _expired()
    if check:
        results = list(map(_looked_up, selection.cached_datasets()))
    elif no_build:
        build_nothing("pull")
        results = _warmed(selection, Use(Policy("pull", keep=keep)))
    else:
        results = _warmed(selection, for_building(jobs, refresh, ray, keep, retry))
    lines = table(
        ("dataset", "rows", "size", "time", "status"),
        (
            (r["name"], count(r["rows"]), size(r["size"]), _time(r["seconds"]), r["status"])
            for r in results
        ),
        right=("rows", "size", "time"),
    )
    return Report({"datasets": results}, lines, all(r["rows"] is not None for r in results))


def _expired() -> Report:
    listings = expire_listings(Store())
    lines = [
        f"Listings that will be made again on their next use: {listings:,}.",
        "To fetch a dataset's unpinned files again as well, name it: cachepipe warm --refresh NAME",
    ]
    return Report({"datasets": [], "listings": listings}, lines)


def _warmed(selection: Selection, use: Use) -> list[dict[str, Any]]:
    # The datasets' own functions may read listings, so they are called within the refresh.
    with refreshing(use.policy.refresh), use, tallying() as made:
        with commanding(use.policy, use.answers):  # for a dataset that they open, as `split` does
            chosen = selection.datasets()
        datasets = [each for each in chosen if not isinstance(each, Stopped)]
        outcomes = iter(warm_each(datasets, use, made))
    results, not_built = [], _not_built()
    failed: dict[Exception, list[dict[str, Any]]] = {}  # splits share a failed download's error
    for each in chosen:
        if isinstance(each, Stopped):
            results.append(_result(each.name, "cold"))
            failed[CachepipeError(f"{each.reason} {not_built}")] = [results[-1]]
            continue
        cached, outcome = cached_of(each), next(outcomes)
        assert cached is not None
        if isinstance(outcome, Finished):
            results.append(outcome.report._asdict() | {"key": outcome.key})
        elif isinstance(outcome, NotCached):
            results.append(_result(cached.name, "cold"))
            failed.setdefault(not_built, []).append(results[-1])
        else:
            results.append(_result(cached.name, "failed"))
            failed.setdefault(outcome, []).append(results[-1])
    for error, its_results in failed.items():
        message = describe(error)
        complain(f"{', '.join(result['name'] for result in its_results)}: {message}")
        for result in its_results:
            result["error"] = message
    return results


def _not_built() -> CachepipeError:
    if remote := team_cache():
        return CachepipeError(
            f"It is not in the cache, and the remote cache {remote} did not give it. Warm and push "
            "it with the same code and libraries, or leave out --no-build."
        )
    return CachepipeError(
        "It is not in the cache, and CACHEPIPE_REMOTE is not set. Set that to where it was "
        "pushed, or leave out --no-build."
    )


def _looked_up(cached: CachedDataset | Stopped) -> dict[str, Any]:
    if isinstance(cached, Stopped):
        complain(f"{cached.name}: {cached.reason}")
        return _result(cached.name, "cold") | {"error": cached.reason}
    if entry := cached.entry():
        facts = {"rows": entry.meta["rows"], "size": entry.size, "key": entry.id.key}
        return _result(cached.name, "warm") | facts
    return _result(cached.name, "cold")


def _result(name: str, status: str) -> dict[str, Any]:
    return {
        "name": name,
        "rows": None,
        "size": None,
        "seconds": None,
        "status": status,
        "key": None,
    }


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.1f} s"
