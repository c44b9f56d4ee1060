"""Deduping a corpus, and tokenizing and packing it, beside Hugging Face datasets."""

import os
import random
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from scripts.benchmarks import corpus
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, python_of, run
from scripts.benchmarks.pairs import ratio, turns
from scripts.benchmarks.stand_in import invented_lines

FILES, DOCUMENTS = 4, 32_000  # in each file at scale 1, of about 2 kB each. A tenth are repeats
ROUNDS = 3
TOOLS = ("cachepipe", "datasets")
JOBS = {"unique": "Dedupe by text", "pack": "Tokenize and pack"}

Results = dict[str, dict[str, list[float]]]


def make_corpus(folder: Path, count: int) -> int:
    """Return the number of distinct documents."""
    folder.mkdir()
    generator, distinct = random.Random(0), set()
    lines = invented_lines(generator)
    for number in range(FILES):
        sizes = (generator.randint(2, 20) for _ in range(count - count // 10))
        texts = [" ".join(generator.choices(lines, k=size)) for size in sizes]
        texts += generator.sample(texts, count // 10)
        generator.shuffle(texts)
        distinct.update(texts)
        pq.write_table(pa.table({"id": range(count), "text": texts}), folder / f"{number}.parquet")
    corpus.trained_tokenizer(lines).save(str(folder / "tokenizer.json"))
    return len(distinct)


def measure(work: Path, scale: float = 1.0) -> Results:
    data, root = work / "corpus", work / "root"
    distinct = make_corpus(data, max(int(DOCUMENTS * scale), 100))
    results: Results = {tool: defaultdict(list) for tool in TOOLS}
    for tool in turns(TOOLS, ROUNDS):
        print(f"corpus verbs: {tool}", file=sys.stderr)
        env = {"HF_HUB_OFFLINE": "1"} | ({} if tool == "cachepipe" else GUARDED)
        script = [python_of("peers"), CONTESTANTS / "corpus_verbs.py", tool]
        run([*script, "load", data, root], env)
        for job in JOBS:
            os.sync()  # so that nobody pays for the writes of the one before
            done = run([*script, job, data, root], env, memory=True)
            figures = {"cpu": done.cpu_seconds, "wall": done.seconds, "memory": done.peak_bytes}
            for name, value in (figures | done.result).items():
                results[tool][f"{job} {name}"].append(value)
        shutil.rmtree(root)
    ours, theirs = (results[tool] for tool in TOOLS)
    if {*ours["unique rows"], *theirs["unique rows"]} != {distinct}:
        raise RuntimeError(f"There are {distinct} distinct documents, but: {results}")
    # The peer drops what is left over of each of its batches of 1,000 documents.
    if not 0 <= ours["pack rows"][0] - theirs["pack rows"][0] <= 4 + distinct / 800:
        raise RuntimeError(f"The tools packed different numbers of rows: {results}")
    return results


def table(results: Results) -> str:
    def cells(figure: str, unit: str, size: float = 1) -> str:
        ours, theirs = (results[tool][figure] for tool in TOOLS)
        medians = (f"{statistics.median(each) / size:.3g} {unit}" for each in (ours, theirs))
        return f"{' | '.join(medians)} ({ratio(theirs, ours).median:.1f}x)"

    header = "".join(f" {name}: cachepipe | `datasets` |" for name in ("CPU", "Wall", "Memory"))
    lines = [f"| |{header}", "|" + " --- |" * 7]
    for job, label in JOBS.items():
        times = (cells(f"{job} {clock}", "s") for clock in ("cpu", "wall"))
        lines.append(f"| {label} | {' | '.join(times)} | {cells(f'{job} memory', 'MB', 1e6)} |")
    return "\n".join(lines)
