"""Tokenizing and packing with GPT-2's tokenizer, beside Hugging Face datasets and TRL.

The text is the installed Python source, with no paragraph twice. The tokenizer comes from the Hub.
transformers and TRL need tokenizers 0.x, so the test environment runs this, with 1.x put beside it.
The usual recipe therefore runs under 0.x alone, on less text, and is compared by the megabyte.
"""

import itertools
import os
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scripts.benchmarks import report
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, python_of, run
from scripts.benchmarks.pairs import ratio, turns

ROUNDS, EXAMPLES = 3, 100_000
# Each job's label, its megabytes of text at scale 1, and its tools.
JOBS = {
    "1.x": ("Tokenize and pack, tokenizers 1.x", 200, ("cachepipe", "datasets")),
    "0.x": ("Tokenize and pack, tokenizers 0.x", 20, ("cachepipe", "datasets", "recipe")),
    "whole": ("Pack whole examples", 0, ("cachepipe", "trl")),
}
NAMES = {"datasets": "`datasets`", "recipe": "`AutoTokenizer`, `group_texts`", "trl": "TRL"}

Results = dict[str, dict[str, dict[str, list[float]]]]


def documents(folders: list[str]) -> Iterator[str]:
    """Yield texts of about 4 kB."""
    seen, held = set(), ""
    for path in (path for folder in folders for path in sorted(Path(folder).rglob("*.py"))):
        for paragraph in path.read_text("utf-8", "ignore").split("\n\n"):
            if paragraph not in seen:
                seen.add(paragraph)
                held += f"{paragraph}\n\n"
            if len(held) > 4000:
                yield held
                held = ""


def write_inputs(work: Path, scale: float, python: str) -> None:
    prepared = run([python, CONTESTANTS / "tokens.py", "prepare", work])
    texts, size, wanted = [], 0, [each[1] * 1e6 * scale for each in JOBS.values()]
    for text in documents(prepared.result):
        if (size := size + len(text)) > max(wanted):
            break
        texts.append(text)
    for job, most in zip(JOBS, wanted, strict=True):
        count = sum(total <= most for total in itertools.accumulate(map(len, texts)))
        pq.write_table(pa.table({"text": texts[:count]}), work / f"{job}.parquet")
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(5.8, 0.8, int(EXAMPLES * scale)).astype(np.int32).clip(1, 2048)
    ids = rng.integers(50_000, size=lengths.sum(), dtype=np.int32)
    lists = pa.ListArray.from_arrays(np.concatenate([[0], lengths.cumsum()]), ids)
    pq.write_table(pa.table({"input_ids": lists, "labels": lists}), work / "whole.parquet")


def measure(work: Path, scale: float = 1.0) -> Results:
    python = python_of("test")
    run([python, "-m", "pip", "install", "--no-deps", "--target", work / "1.x", "tokenizers>=1"])
    write_inputs(work, scale, python)
    results: Results = {}
    for job, (_, _, tools) in JOBS.items():
        results[job] = {tool: defaultdict(list) for tool in tools}
        for tool in turns(tools, ROUNDS):
            print(f"tokens, {job}: {tool}", file=sys.stderr)
            guard = None if tool == "cachepipe" else GUARDED["PYTHONPATH"]
            paths = filter(None, [str(work / job), guard, os.getenv("PYTHONPATH")])
            env = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(paths)}
            done = run([python, CONTESTANTS / "tokens.py", tool, work, job], env)
            for name, value in done.result.items():
                results[job][tool][name].append(value)
            shutil.rmtree(work / "root")
        ours, *peers = results[job].values()
        for theirs in peers:
            # A peer drops what is left over of each of its batches of 1,000 documents.
            dropped = ours["ids"][0] - theirs["ids"][0]
            if ours["check"] != theirs["check"] or not 0 <= dropped <= ours["ids"][0] / 200:
                raise RuntimeError(f"The tools gave different ids: {results[job]}")
    return results


def headlines(results: Results) -> Iterator[report.Headline]:
    def wall(job: str, tool: str) -> float:
        return statistics.median(results[job][tool]["wall"])

    def per_100_mb(job: str, tool: str) -> float:
        return wall(job, tool) * 1e8 / results[job][tool]["bytes"][0]

    for job, peer, most in ("1.x", "datasets", 0.5), ("0.x", "datasets", None), ("whole", "trl", 1):
        label = JOBS[job][0]
        yield report.Headline(label, wall(job, "cachepipe"), NAMES[peer], wall(job, peer), most)
    for job in "1.x", "0.x":
        ours, theirs = per_100_mb(job, "cachepipe"), per_100_mb("0.x", "recipe")
        yield report.Headline(f"{JOBS[job][0]}, for each 100 MB", ours, NAMES["recipe"], theirs)


def table(results: Results) -> str:
    lines = ["| | Tool | Wall | CPU | Input | Wasted |", "|" + " --- |" * 6]
    for job, tools in results.items():
        for tool, figures in tools.items():
            cells = [JOBS[job][0] if tool == "cachepipe" else "", NAMES.get(tool, tool)]
            for clock in "wall", "cpu":
                times = ratio(figures[clock], tools["cachepipe"][clock]).median
                beside = "" if tool == "cachepipe" else f" ({times:.1f}x)"
                cells.append(f"{statistics.median(figures[clock]):.3g} s{beside}")
            cells.append(f"{figures['bytes'][0] / 1e6:.0f} MB")
            cells.append(f"{figures['waste'][0]:.2%}" if job == "whole" else "")
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
