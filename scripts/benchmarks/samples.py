"""WebDataset shards to cached samples, and an epoch, beside litdata, Mosaic and webdataset."""

import io
import os
import random
import shutil
import statistics
import sys
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks import report
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, on_disk, python_of, run
from scripts.benchmarks.pairs import ratio, turns

SHARDS, SAMPLES = 10, 2000  # in each shard at scale 1, of 25 kB on average
ROUNDS = 3
TOOLS = ("cachepipe", "litdata", "mosaic", "webdataset")

Results = dict[str, dict[str, list[float]]]


def make_shards(folder: Path, count: int) -> int:
    """Return the sum of the samples' checksums."""
    folder.mkdir()
    generator, total = random.Random(0), 0
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard:04}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number in range(shard * count, (shard + 1) * count):
                image = generator.randbytes(generator.randint(5_000, 45_000))
                fields = {"jpg": image, "cls": b"%d" % (number % 1000)}
                total += zlib.crc32(b"".join(fields.values()))
                for field, data in fields.items():
                    info = tarfile.TarInfo(f"{number:08}.{field}")
                    info.size = len(data)
                    tar.addfile(info, io.BytesIO(data))
    return total


def measure(work: Path, scale: float = 1.0) -> Results:
    shards, root = work / "shards", work / "root"
    expected = make_shards(shards, max(int(SAMPLES * scale), 2))
    results: Results = {tool: defaultdict(list) for tool in TOOLS}
    scratch = {"DATA_OPTIMIZER_CACHE_FOLDER": str(work / "scratch"), "TMPDIR": str(work)}
    for tool in turns(TOOLS, ROUNDS):
        print(f"samples: {tool}", file=sys.stderr)
        env = scratch | ({} if tool == "cachepipe" else GUARDED)
        script = [python_of("peers"), CONTESTANTS / "sample_shards.py", tool]
        for step in ("epoch",) if tool == "webdataset" else ("build", "epoch"):
            os.sync()  # so that nobody pays for the writes of the one before
            done = run([*script, step, shards, root], env)
            results[tool][step].append(done.result["seconds"])
            results[tool][f"whole {step}"].append(done.seconds)
        if run([*script, "check", shards, root], env).result["sum"] != expected:
            raise RuntimeError(f"{tool} gave other samples than the shards hold")
        results[tool]["bytes"].append(on_disk(root)[0] / on_disk(shards)[0])
        shutil.rmtree(root, ignore_errors=True)
    return results


def headlines(results: Results) -> Iterator[report.Headline]:
    for step, job in ("build", "WebDataset shards to cached rows"), ("epoch", "An epoch of those"):
        times = {t: statistics.median(its[step]) for t, its in results.items() if step in its}
        yield report.beside_fastest(job, times.pop("cachepipe"), times)


def table(results: Results) -> str:
    def cell(tool: str, step: str) -> str:
        if step not in results[tool]:
            return ""
        times = ratio(results[tool][step], results["cachepipe"][step]).median
        beside = f" ({times:.1f}x)" * (tool != "cachepipe")
        return f"{statistics.median(results[tool][step]):.2f} s{beside}"

    steps = {
        "build": "Shards to cached rows",
        "whole build": "The same, with the program's imports",
        "epoch": "An epoch of raw rows",
    }
    rows = [["", *TOOLS], ["---"] * (len(TOOLS) + 1)]
    rows += [[label, *(cell(tool, step) for tool in TOOLS)] for step, label in steps.items()]
    rows += [["Disk, beside the shards'", *(f"{results[t]['bytes'][0]:.2f}x" for t in TOOLS)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
