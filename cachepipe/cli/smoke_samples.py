"""The offline smoke test of one dataset: a cold build, a read of every row, and a free hit."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cachepipe.cli.junit import Check
from cachepipe.cli.options import environment, given_root
from cachepipe.cli.output import counted, describe
from cachepipe.config.choice import Choice, Splits
from cachepipe.config.mistakes import WrongCall
from cachepipe.errors import CachepipeError
from cachepipe.pipe import Dataset
from cachepipe.pipe.warm import warm
from cachepipe.sources import urls
from cachepipe.store import Store


@contextmanager
def throwaway_root() -> Iterator[Path]:
    parent = Store().root if given_root() else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="cachepipe-smoke-", dir=parent) as folder,
        environment(CACHEPIPE_ROOT=folder, CACHEPIPE_MIRROR="", CACHEPIPE_REMOTE=""),
    ):
        yield Path(folder)


def check_sample(choice: Choice) -> Check:
    """A dataset with no sample is tested on its own files, if they are all local."""
    started, sample = time.perf_counter(), choice.takes("sample")
    name = "sample" if sample else "local files"
    with throwaway_root() as root, environment(CACHEPIPE_OFFLINE="1"):
        try:
            splits = choice.open(root, sample)
            if not (sample or _is_local(splits)):
                return Check(
                    choice.name, "sample", "skipped", "it has none, and needs a network", 0
                )
            rows = _build_and_read(splits.datasets, root)
            _check_hit(choice, root, sample)
        except WrongCall:
            raise
        except Exception as error:
            return Check(
                choice.name, name, "failed", describe(error), time.perf_counter() - started
            )
    detail = f"{counted(rows, 'row')} in {counted(len(splits.datasets), 'split')}"
    return Check(choice.name, name, "ok", detail, time.perf_counter() - started)


def _is_local(splits: Splits) -> bool:
    try:
        sources = splits.sources()
    except CachepipeError as error:
        if "CACHEPIPE_OFFLINE" in str(error):  # a listing of a remote folder
            return False
        raise
    return all(urls.is_local(source.url) for source in sources)


def _build_and_read(datasets: tuple[Dataset, ...], root: Path) -> int:
    for recipe in (dataset._recipe for dataset in datasets):
        if recipe and Store(recipe.root).root != root:
            raise CachepipeError(
                f"{recipe.name} is always cached at {recipe.root}, so it cannot be tested cold. "
                "Have its function take `root`, and pass that to its Pipe."
            )
    warm(datasets, jobs=1)
    counts = [sum(1 for _ in dataset) for dataset in datasets]
    if 0 in counts:
        recipe = datasets[counts.index(0)]._recipe
        raise CachepipeError(f"{recipe.name if recipe else 'A split'} has no rows.")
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
    return {path: os.stat(path).st_mtime_ns for path in root.rglob("*")}
