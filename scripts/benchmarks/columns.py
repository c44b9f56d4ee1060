"""New columns, sorts, counts, single rows and joins, beside Hugging Face datasets and Lance.

The rows are cached already, and only the calls are timed. CPU includes that of worker processes.
"""

import random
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
from scripts.benchmarks.stand_in import invented_lines

LONG_ROWS, SHORT_ROWS, WIDE_ROWS, WIDE_COLUMNS = 100_000, 1_000_000, 4_000, 2_000
ROUNDS = 2
TOOLS = ("cachepipe", "datasets", "lance")
JOBS = {
    "add to long": "A new column from 4 kB of text",
    "add to mixed": "A new column from 400 B of a row of 4 kB",
    "sort score": "`sort` by a float",
    "sort url": "`sort` by a URL",
    "sort text": "`sort` by 4 kB of text",
    "sort part0": "`sort` by 400 B of text, whose first sentence several rows share",
    "count label": "`counts` of 100 labels",
    "count url": "`counts` of URLs, most of which are distinct",
    "index short": "`ds[i]`, five short columns",
    "index view": "`ds[i]` of a shuffled view with a new and a renamed column",
    "index long": "`ds[i]`, 4 kB of text",
    "index wide": "`ds[i]`, 2,000 columns",
    "join short": "`join` to a shuffled view, five short columns",
    "join long": "`join` to a shuffled view, 4 kB of text",
    "convert long": "`to_datasets()`, 4 kB of text",
}
# The highest ratio of our time to the fastest peer's that meets each target.
TARGETS = {
    "add to long": 0.5,
    "index short": 0.25,
    "sort score": 1,
    "sort url": 1,
    "count label": 1,
}

Results = dict[str, dict[str, list[float]]]


def make_tables(folder: Path, scale: float) -> None:
    folder.mkdir()
    rng, numbers = random.Random(0), np.random.default_rng(0)
    lines = [line for line in invented_lines(rng) if line.isascii()]

    def texts(count: int, size: int) -> list[str]:
        return [" ".join(rng.choices(lines, k=size // 100 + 2))[:size] for _ in range(count)]

    def write(name: str, **columns: object) -> None:
        table = pa.table(columns)
        pq.write_table(table, folder / f"{name}.parquet", compression=None, row_group_size=10_000)

    count = max(int(LONG_ROWS * scale), 100)
    starts = numbers.integers(0, 200, count)  # As in a corpus, few documents begin alike.
    long = [text[at : at + 4000] for text, at in zip(texts(count, 4200), starts, strict=True)]
    write("long", id=np.arange(count), text=long)
    others = {f"part{n}": texts(count, 400) for n in range(4)}
    image, vector = [rng.randbytes(1000) for _ in range(count)], numbers.random((count, 250), "f4")
    write(
        "mixed",
        id=np.arange(count),
        text=texts(count, 400),
        image=image,
        vector=[*vector],
        **others,
    )
    count = max(int(SHORT_ROWS * scale), 100)
    words = [line.split()[0] + str(number) for number, line in enumerate(lines)]
    write(
        "short",
        id=np.arange(count),
        score=numbers.random(count),
        label=rng.choices(words[:100], k=count),
        url=["https://{}.example/{}/{}".format(*rng.choices(words, k=3)) for _ in range(count)],
        ids=[*numbers.integers(0, 50_000, (count, 16))],
    )
    write("wide", **{f"c{n}": numbers.random(WIDE_ROWS) for n in range(WIDE_COLUMNS)})


def measure(work: Path, scale: float = 1.0) -> Results:
    make_tables(data := work / "tables", scale)
    results: Results = {tool: defaultdict(list) for tool in TOOLS}
    answers = defaultdict(set)
    for tool in turns(TOOLS, ROUNDS):
        print(f"columns: {tool}", file=sys.stderr)
        env = {"HF_HUB_OFFLINE": "1"} | ({} if tool == "cachepipe" else GUARDED)
        command = [python_of("peers"), CONTESTANTS / "columns.py", tool, data, work / tool, *JOBS]
        for job, figures in run(command, env).result.items():
            answers[job].add(figures.pop("answer"))
            for name, value in figures.items():
                results[tool][f"{job} {name}"].append(value)
    if differing := [job for job, found in answers.items() if len(found) > 1]:
        raise RuntimeError(f"The tools' results differ in {differing}.")
    for tool in TOOLS:
        shutil.rmtree(work / tool)
    return results


def headlines(results: Results) -> Iterator[report.Headline]:
    for job, most in TARGETS.items():
        figure = f"{job} wall"
        times = {t: statistics.median(its[figure]) for t, its in results.items() if figure in its}
        ours, label = times.pop("cachepipe"), f"{JOBS[job]}, for each row"
        yield report.beside_fastest(label, ours, times, most)


def table(results: Results) -> str:
    def cell(tool: str, job: str, clock: str) -> str:
        ours, own = results["cachepipe"][f"{job} {clock}"], results[tool].get(f"{job} {clock}")
        if not own:
            return ""
        times = "" if tool == "cachepipe" else f" ({ratio(own, ours).median:.1f}x)"
        return f"{statistics.median(own) * 1e6:.3g} µs{times}"

    def sizes(job: str) -> str:
        if loop := results["cachepipe"].get(f"{job} loop"):
            times = ratio(results["cachepipe"][f"{job} cpu"], loop).median
            return f"{times:.1f} times the CPU of a loop over the view"
        facts = []
        for figure, verb in ("written", "Writes"), ("memory", "Holds"):
            found = [results[tool].get(f"{job} {figure}") for tool in TOOLS]
            if listed := ", ".join(f"{max(each) / 1e6:,.1f}" for each in found if each):
                facts.append(f"{verb} {listed} MB")
        return ". ".join(facts)

    header = "".join(f" {c}: cachepipe | `datasets` | Lance |" for c in ("CPU", "Wall"))
    lines = [f"| For each row |{header} Each, in turn |", "|" + " --- |" * 8]
    for job, label in JOBS.items():
        cells = [cell(tool, job, clock) for clock in ("cpu", "wall") for tool in TOOLS]
        lines.append(f"| {label} | {' | '.join(cells)} | {sizes(job)} |")
    return "\n".join(lines)
