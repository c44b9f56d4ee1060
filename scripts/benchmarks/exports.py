"""Writing a cached corpus to a file, beside Hugging Face datasets.

Only the call is timed. cachepipe syncs its file to the disk, and `datasets` does not.
"""

import gzip
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from scripts.benchmarks import report
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, python_of, run
from scripts.benchmarks.pairs import ratio, turns
from scripts.benchmarks.verbs import TOOLS, Results, make_corpus

DOCUMENTS = 16_000  # in each of four files at scale 1, of about 2 kB each
ROUNDS = 2
JOBS = {
    "rows.parquet": "Parquet",
    "shuffled.parquet": "Parquet, shuffled",
    "rows.jsonl": "JSON Lines",
    "rows.jsonl.gz": "JSON Lines, gzip",
}
FIGURES = {"cpu": ("CPU", "s", 1), "wall": ("Wall", "s", 1), "memory": ("Memory", "MB", 1e6)}
FIGURES |= {"size": ("File", "MB", 1e6)}


def rows_in(path: Path) -> int:
    if path.suffix == ".parquet":
        return pq.read_metadata(path).num_rows
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return sum(1 for _ in lines)


def measure(work: Path, scale: float = 1.0) -> Results:
    make_corpus(data := work / "corpus", max(int(DOCUMENTS * scale), 100))
    results: Results = {tool: defaultdict(list) for tool in TOOLS}
    for tool in turns(TOOLS, ROUNDS):
        print(f"exports: {tool}", file=sys.stderr)
        env = {"HF_HUB_OFFLINE": "1"} | ({} if tool == "cachepipe" else GUARDED)
        script, root = [python_of("peers"), CONTESTANTS / "export.py", tool], work / tool
        if not root.exists():
            run([*script, "load", data, root], env)
        for job in JOBS:
            os.sync()  # so that nobody pays for the writes of the one before
            done = run([*script, job, data, root], env, memory=True)
            if (count := rows_in(root / job)) != done.result["rows"]:
                raise RuntimeError(f"{tool} wrote {count} of {done.result['rows']} rows to {job}")
            figures = {"memory": done.peak_bytes, "size": (root / job).stat().st_size}
            for name, value in (figures | done.result).items():
                results[tool][f"{job} {name}"].append(value)
            (root / job).unlink()
    return results


def headlines(results: Results) -> Iterator[report.Headline]:
    for job in "rows.parquet", "rows.jsonl":
        ours, theirs = (statistics.median(results[tool][f"{job} wall"]) for tool in TOOLS)
        yield report.Headline(f"`write` to {JOBS[job]}", ours, "`datasets`", theirs, 1)


def table(results: Results) -> str:
    def cells(job: str, figure: str) -> str:
        ours, theirs = (results[tool][f"{job} {figure}"] for tool in TOOLS)
        _, unit, size = FIGURES[figure]
        medians = (f"{statistics.median(each) / size:.3g} {unit}" for each in (ours, theirs))
        return f"{' | '.join(medians)} ({ratio(theirs, ours).median:.1f}x)"

    header = "".join(f" {name}: cachepipe | `datasets` |" for name, _, _ in FIGURES.values())
    lines = [f"| |{header}", "|" + " --- |" * (1 + 2 * len(FIGURES))]
    for job, label in JOBS.items():
        lines.append(f"| {label} | {' | '.join(cells(job, figure) for figure in FIGURES)} |")
    return "\n".join(lines)
