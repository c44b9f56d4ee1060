"""What it costs to watch the files that functions read, during a build and on a hit."""

import random
import statistics
import sys
from pathlib import Path

from scripts.benchmarks import corpus
from scripts.benchmarks.measure import CONTESTANTS, run
from scripts.benchmarks.pairs import ratio
from scripts.benchmarks.stand_in import invented_lines

FILES = 50_000  # at scale 1
JOBS = {
    "words": "A loop over the words of 4,000 sentences, beside no watch",
    "tokenizer": "A tokenizer on each of them, beside no watch",
    "hit": "A hit with 50,000 watched files, beside their `stat`s",
}

Results = dict[str, list[float]]


def measure(work: Path, scale: float = 1.0) -> Results:
    lines = invented_lines(random.Random(0))
    (work / "lines.txt").write_text("\n".join(lines))
    corpus.trained_tokenizer(lines).save(str(work / "tokenizer.json"))
    return run([sys.executable, CONTESTANTS / "watching.py", work, str(int(FILES * scale))]).result


def table(results: Results) -> str:
    lines = ["| CPU | cachepipe | Bare | Ratio |", "| --- | --- | --- | --- |"]
    for job, label in JOBS.items():
        ours, bare = results[f"{job} ours"], results[f"{job} bare"]
        times = " | ".join(f"{statistics.median(each) * 1000:.0f} ms" for each in (ours, bare))
        lines.append(f"| {label} | {times} | {ratio(ours, bare).median:.2f} |")
    return "\n".join(lines)
