"""What a second core, and Ray in place of local processes, do for a plain Python function."""

import functools
import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import cachepipe
from scripts.benchmarks import report, stand_in
from scripts.benchmarks.contestants.common import ARCHIVES, parse_story
from tests.support.services import ray_cluster

SHARDS = 100


def _timed(make: Callable[[], cachepipe.Dataset], root: Path, **options: Any) -> tuple[float, Any]:
    # Kept shards are inside the datasets' entries, so this forces a full rebuild.
    shutil.rmtree(root / "v1" / "datasets", ignore_errors=True)
    os.sync()
    started = time.perf_counter()
    cachepipe.warm(dataset := make(), **options)
    return time.perf_counter() - started, dataset.to_arrow()


def second_core(data: Path, work: Path) -> dict[str, float]:
    """The archives are extracted beforehand, so that only the function's stage is timed."""
    root = work / "second-core"
    members = cachepipe.Pipe([data / name for name in ARCHIVES], root=root).download().extract()
    sum(1 for _ in members)
    rows = members.map(lambda member: parse_story(member.read()), parallel=True)
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(3):
        tables = []
        for jobs, times in seconds.items():
            took, table = _timed(lambda: rows.cache("stories"), root, jobs=jobs)
            times.append(took)
            tables.append(table)
        assert tables[0].equals(tables[1])
    shutil.rmtree(root)
    return {"one_s": statistics.median(seconds[1]), "two_s": statistics.median(seconds[2])}


def _work_for_a_second(line: str) -> str:
    done = time.thread_time() + 1
    while time.thread_time() < done:
        pass
    return line


def on_ray(work: Path, scale: float) -> dict[str, float]:
    """Two nodes of one core each, on separate roots, against two local processes."""
    shards = [work / f"shard-{number}.txt" for number in range(max(2, round(SHARDS * scale)))]
    for shard in shards:
        shard.write_text(shard.name)

    def corpus(root: Path) -> cachepipe.Dataset:
        lines = cachepipe.Pipe(shards, root=root).download().read_lines()
        return lines.map(_work_for_a_second, parallel=True).cache("corpus")

    local, rows = _timed(functools.partial(corpus, work / "local"), work / "local", jobs=2)
    with (
        ray_cluster([work / "node-a", work / "node-b"]) as (address, settings),
        mock.patch.dict(os.environ, settings, CACHEPIPE_REMOTE=str(work / "team")),
    ):
        ray, same = _timed(functools.partial(corpus, work / "driver"), work / "driver", ray=address)
    assert rows.equals(same)
    return {"shards": len(shards), "local_s": local, "ray_s": ray}


def measure(work: Path, scale: float) -> dict[str, float]:
    return second_core(stand_in.kept_beside(work, scale), work) | on_ray(work, scale)


def table(found: dict[str, float]) -> str:
    cores = "A plain Python parser, `parallel=True`, two cores"
    ray = f"{found['shards']} shards of a second's work, on Ray"
    rows = [
        report.Headline(cores, found["two_s"], "One core", found["one_s"], 1 / 1.6),
        report.Headline(ray, found["ray_s"], "Local processes", found["local_s"], 1.25),
    ]
    return report.headline_table(rows)
