"""Rebuilding after a small change, with a function of 1 ms on one core, and the cost when cold.

Times leave out the start of Python and the imports of NumPy, pyarrow and each tool's top module.
"""

import json
import random
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks import report
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, python_of, run
from scripts.benchmarks.pairs import turns

ROWS, FILES, CHEAP_ROWS, DAYS = 10_000, 4000, 1_000_000, 20
CHEAP_ROUNDS = 6
CHANGES = {
    "file": "1% of a file's rows edited",
    "folder": "1% new files in a folder",
    "chain": "A 21st file through two caches",
}

Results = dict[str, Any]


class Inputs:
    def __init__(self, work: Path, scale: float) -> None:
        self._work, self._scale, self._random = work, scale, random.Random(0)

    def rows(self, count: float, size: int = 150) -> list[dict[str, str]]:
        return [
            {"text": self._random.randbytes(size).hex()} for _ in range(int(count * self._scale))
        ]

    def write(self, name: str, rows: list[dict[str, str]]) -> None:
        (path := self._work / name).parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def versions(self, job: str) -> Iterator[None]:
        """Write a job's input, and then change it."""
        if job == "file":
            yield self.write("file.jsonl", rows := self.rows(ROWS))
            for row in self.rows(ROWS / 100):
                rows[self._random.randrange(len(rows))] = row
            yield self.write("file.jsonl", rows)
        elif job == "folder":
            for count in FILES, FILES / 100:
                for row in self.rows(count, 2000):
                    self.write(f"folder/{row['text'][:16]}.txt", [row])
                yield
        else:
            for days in range(DAYS), [DAYS]:
                for day in days:
                    self.write(f"chain/{day:02}.jsonl", self.rows(FILES / DAYS))
                yield


def measure(work: Path, scale: float) -> Results:
    def build(tool: str, job: str, *, is_cold: bool) -> dict[str, Any]:
        print(f"reuse: {job} with {tool}", file=sys.stderr)
        if is_cold:
            shutil.rmtree(work / "cache", ignore_errors=True)
        env = {"CACHEPIPE_ROOT": "cache", "HF_HUB_OFFLINE": "1", "HF_HOME": "home"}
        env |= GUARDED if tool == "datasets" else {}
        python = python_of("peers") if tool == "datasets" else sys.executable
        return run([python, CONTESTANTS / "reuse.py", tool, job], env, cwd=work).result

    inputs, results = Inputs(work, scale), {}
    for job in CHANGES:
        next(versions := inputs.versions(job))
        found = {"without": build("without", job, is_cold=True)} if job == "file" else {}
        found["cold"] = build("cachepipe", job, is_cold=True)
        kept = [*work.glob("cache/*/datasets/*/results-*"), *work.glob("cache/*/results/*/*")]
        found["bytes"] = sum(path.stat().st_size for path in kept)
        next(versions)
        found["again"] = build("cachepipe", job, is_cold=False)
        # Its cache holds nothing that serves once an input has changed.
        found["datasets"] = build("datasets", job, is_cold=True)
        if found["again"]["rows"] != found["datasets"]["rows"]:
            raise RuntimeError(f"They gave different rows: {found}")
        results[job] = found
    inputs.write("cheap.jsonl", inputs.rows(CHEAP_ROWS, 30))
    results["cheap"] = {"cachepipe": [], "without": []}
    for tool in turns(list(results["cheap"]), CHEAP_ROUNDS):
        results["cheap"][tool].append(build(tool, "cheap", is_cold=True)["cpu"])
    return results


def headlines(results: Results) -> Iterator[report.Headline]:
    for job, label in CHANGES.items():
        ours, theirs = (results[job][tool]["seconds"] for tool in ("again", "datasets"))
        yield report.Headline(label, ours, "`datasets`", theirs, 0.1)
    slow = [results["file"][tool]["cpu"] for tool in ("cold", "without")]
    cheap = [statistics.median(results["cheap"][tool]) for tool in ("cachepipe", "without")]
    for label, (ours, bare) in ("1 ms", slow), ("under 1 µs", cheap):
        yield report.Headline(
            f"A cold build, a function of {label}, CPU", ours, "no reuse", bare, 1.05
        )


def table(results: Results) -> str:
    def cells(job: str) -> list[str]:
        cold, again, theirs = (results[job][each] for each in ("cold", "again", "datasets"))
        calls = f"{again['calls']:,} of {theirs['calls']:,}, {again['calls'] / theirs['calls']:.1%}"
        seconds = (report.seconds(each["seconds"]) for each in (cold, again, theirs))
        return [CHANGES[job], calls, *seconds, f"{results[job]['bytes'] / cold['calls']:.1f}"]

    header = ["Change", "Calls", "Cold", "Rebuild", "`datasets`", "Bytes kept for each call"]
    return report.table(header, map(cells, CHANGES))
