"""The offline smoke test of one dataset: a cold build, a read of every row, and a free hit."""

import time
from pathlib import Path

from cachepipe.cli.output import counted, describe
from cachepipe.cli.smoke_checks import Check, Status, throwaway_root
from cachepipe.config.choice import Choice
from cachepipe.config.mistakes import WrongCall
from cachepipe.errors import CachepipeError
from cachepipe.pipe import Dataset
from cachepipe.pipe.dataset import cached_of
from cachepipe.pipe.warm import warm
from cachepipe.sources import urls
from cachepipe.sources.net.transport import Offline
from cachepipe.store import Store


def check_sample(choice: Choice) -> Check:
    """A dataset with no sample is tested on its own files, if they are all local."""
    started, sample = time.perf_counter(), choice.takes("sample")
    status: Status
    with throwaway_root() as root:
        try:
            datasets = choice.open(root, sample).datasets if sample else _if_local(choice, root)
            if datasets is None:
                detail = "it has none, and needs a network"
                return Check(choice.name, "sample", "skipped", detail, 0)
            rows = _build_and_read(datasets, root)
            _check_hit(choice, root, sample)
            status, detail = "ok", f"{counted(rows, 'row')} in {counted(len(datasets), 'split')}"
        except WrongCall:
            raise
        except Exception as error:
            status, detail = "failed", describe(error)
    name = "sample" if sample else "local files"
    return Check(choice.name, name, status, detail, time.perf_counter() - started)


def _if_local(choice: Choice, root: Path) -> tuple[Dataset, ...] | None:
    try:
        splits = choice.open(root)
        sources = splits.sources()
    except Offline:  # it lists a remote folder
        return None
    return splits.datasets if all(urls.is_local(source.url) for source in sources) else None


def _build_and_read(datasets: tuple[Dataset, ...], root: Path) -> int:
    for cached in map(cached_of, datasets):
        if cached and Store(cached.root).root != root:
            raise CachepipeError(
                f"{cached.name} is always cached at {cached.root}, so it cannot be tested cold. "
                "Have its function take `root`, and pass that to its Pipe."
            )
    warm(datasets, jobs=1)
    counts = [sum(1 for _ in dataset) for dataset in datasets]
    if 0 in counts:
        cached = cached_of(datasets[counts.index(0)])
        raise CachepipeError(f"{cached.name if cached else 'A split'} has no rows.")
    return sum(counts)


def _check_hit(choice: Choice, root: Path, sample: bool) -> None:
    before = _state_of(root)
    for again in warm(choice.open(root, sample).datasets, jobs=1):
        if again.status != "hit":
            raise CachepipeError(
                f"{again.name} was built again on its second use, so its key changes from run to "
                "run. Look for a function that captures a value which changes, and give it key=."
            )
    if _state_of(root) != before:
        raise CachepipeError("Its second use wrote to the cache, where a hit writes nothing.")


def _state_of(root: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}
