"""A shuffled epoch from a bucket behind a slow link, on a small disk, beside litdata and Mosaic."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks import report
from scripts.benchmarks.contestants.from_bucket import BATCH, CLASSES, FILE_BYTES, ROW_BYTES, WINDOW
from scripts.benchmarks.link import Link
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, most_on_disk, on_disk, python_of, run
from scripts.benchmarks.pairs import IS_QUICK, turns

RATE, LATENCY = 50e6, 0.02
ROWS = 50_000  # at scale 1
ROUNDS = 1  # the link sets an epoch's time, so it hardly varies
RANKS = 4
TOOLS = ("cachepipe", "litdata", "mosaic")


def bucket_settings(endpoint: str, scratch: Path) -> dict[str, str]:
    return GUARDED | {
        "AWS_ENDPOINT_URL": endpoint,
        "S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "unused",
        "AWS_SECRET_ACCESS_KEY": "unused",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "DATA_OPTIMIZER_CACHE_FOLDER": str(scratch / "litdata"),
        "TMPDIR": str(scratch),
    }


def measure(work: Path, scale: float) -> dict[str, Any]:
    rows = max(int(ROWS * scale), BATCH * RANKS)
    cap = max(rows * ROW_BYTES // 5, 3 * WINDOW * FILE_BYTES)
    served, disk = work / "served", work / "disk"
    results: dict[str, Any] = {"rows": rows, "cap": cap, "size": {}, "epochs": {}}

    def call(tool: str, link: Link, *arguments: object) -> Any:
        command = [python_of("peers"), CONTESTANTS / "from_bucket.py", tool, *arguments]
        return run(command, bucket_settings(link.url, work)).result

    def epoch(tool: str, rank: int = 0, ranks: int = 1) -> dict[str, Any]:
        with Link(served, in_all=RATE, latency=LATENCY) as link, most_on_disk(disk) as sizes:
            done = call(tool, link, "epoch", disk, cap, rank, ranks)
        shutil.rmtree(disk)
        return done | {"fetched": link.sent, "disk": max(sizes)}

    def check(tool: str, *epochs: dict[str, Any]) -> None:
        if sorted(n for each in epochs for n in each.pop("numbers")) != list(range(rows)):
            raise RuntimeError(f"{tool} did not give each row once")

    for tool in TOOLS:
        with Link(served) as link:
            call(tool, link, "build", served / "bucket" / tool, rows)
        results["size"][tool] = on_disk(served / "bucket" / tool)[0]
    for tool in turns(TOOLS, ROUNDS):
        print(f"streaming: {tool}", file=sys.stderr)
        check(tool, done := epoch(tool))
        results["epochs"].setdefault(tool, []).append(done)
    if not IS_QUICK:
        results["ranks"] = [epoch("cachepipe", rank, RANKS) for rank in range(RANKS)]
        check("cachepipe", *results["ranks"])
    return results


def headlines(results: dict[str, Any]) -> Iterator[report.Headline]:
    epochs, size = results["epochs"], report.size(results["size"]["cachepipe"])
    times = {tool: statistics.median(each["seconds"] for each in epochs[tool]) for tool in TOOLS}
    job = f"An epoch of {size} of raw samples from a bucket, at {RATE / 1e6:g} MB/s"
    yield report.beside_fastest(job, times.pop("cachepipe"), times)


def table(results: dict[str, Any]) -> str:
    window = WINDOW * FILE_BYTES

    def cells(tool: str) -> list[str]:
        epochs = results["epochs"][tool]
        got = {key: statistics.median(each[key] for each in epochs) for key in epochs[0]}
        return [
            f"{got['first']:.2f} s ({got['first'] / (window / RATE):.2f})",
            f"{got['seconds']:.1f} s ({got['seconds'] / (got['fetched'] / RATE):.2f})",
            f"{got['fetched'] / results['size'][tool]:.2f}",
            f"{max(each['disk'] for each in epochs) / 1e6:.0f} MB",
            f"{got['classes']:.1f}",
        ]

    at_random = CLASSES * (1 - (1 - 1 / CLASSES) ** BATCH)
    labels = [
        "First batch (times the link's time for a window)",
        "Epoch (times the link's time for its bytes)",
        "Bytes fetched, beside the dataset's",
        f"Most on disk, under a cap of {results['cap'] / 1e6:.0f} MB",
        f"Classes in a batch ({at_random:.1f} in a full shuffle)",
    ]
    size = results["size"]["cachepipe"]
    rows = [[f"{size / 1e6:,.0f} MB over {RATE / 1e6:g} MB/s", *TOOLS], ["---"] * (len(TOOLS) + 1)]
    rows += map(list, zip(labels, *map(cells, TOOLS), strict=True))
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if ranks := results.get("ranks"):
        extra = max(each["fetched"] - size / RANKS for each in ranks) / window
        lines += ["", f"Each of {RANKS} ranks fetched at most its share and {extra:.2f} windows."]
    return "\n".join(lines)
