"""What a hit on many unpinned files of one bucket asks of it, beside s3fs listing them."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.support.stores import S3

FILES = 1000
ROUNDS = 3

_TIMED = """
import time, s3fs
from cachepipe import Pipe, Source
started = time.process_time()
assert {expression} == {count}
print(time.process_time() - started)
"""
_HIT = "len(Pipe({}).download().read_lines().cache('lines'))"


def measure(work: Path, scale: float) -> dict[str, Any]:
    count = max(round(FILES * scale), 10)
    expressions = {
        "`Source.glob`": _HIT.format("Source.glob('s3://box/data/*.txt')"),
        "A list of URLs": _HIT.format(
            f"Source.expand('s3://box/data/{{1000..{999 + count}}}.txt')"
        ),
        "s3fs, listing alone": "len(s3fs.S3FileSystem().glob('box/data/*.txt', detail=True))",
    }
    with S3() as bucket:
        for number in range(count):
            bucket.put(f"data/{1000 + number}.txt", b"%d\n" % number)
        variables = os.environ | bucket.variables | {"CACHEPIPE_ROOT": str(work / "checks")}

        def run(expression: str) -> tuple[int, int, float]:
            """Return the listings, all requests, and the CPU seconds of a new process."""
            bucket.requests.clear()
            command = [sys.executable, "-c", _TIMED.format(expression=expression, count=count)]
            seconds = float(subprocess.check_output(command, env=variables))
            listings = sum("list-type" in request.path for request in bucket.requests)
            return listings, len(bucket.requests), seconds

        run(expressions["`Source.glob`"])
        rounds = {name: [run(each) for _ in range(ROUNDS)] for name, each in expressions.items()}
    results = {
        name: {
            "listings": max(each[0] for each in runs),
            "requests": max(each[1] for each in runs),
            "cpu_seconds": min(each[2] for each in runs),
        }
        for name, runs in rounds.items()
    }
    return {"files": count, "ways": results}


def table(results: dict[str, Any]) -> str:
    lines = [
        f"| A hit on {results['files']:,} unpinned files of one bucket | Listings "
        "| All requests | CPU time | Target: one listing |",
        "| --- | --- | --- | --- | --- |",
    ]
    *_, peer = results["ways"].values()
    for name, way in results["ways"].items():
        ratio = way["cpu_seconds"] / peer["cpu_seconds"]
        is_met = way["listings"] == 1 and way["requests"] < 5  # a slow listing's server is probed
        verdict = "" if way is peer else "met" if is_met else "**missed**"
        cost = f"{way['cpu_seconds']:.2f} s ({ratio:.1f}x)"
        lines.append(f"| {name} | {way['listings']} | {way['requests']:,} | {cost} | {verdict} |")
    return "\n".join(lines)
