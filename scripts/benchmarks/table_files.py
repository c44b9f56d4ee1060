"""CSV, JSON Lines and Parquet to stored rows by `load`, beside `datasets`, DuckDB and Lance.

Each build is a new process, whose imports count, and no tool is told any type. cachepipe also
hashes the file and checksums the rows. DuckDB compresses its rows. `datasets` and Lance do not
sync, and Lance is given pyarrow's streaming readers, which take their types from the first block.
"""

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks import pairs, report
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, Measured, run
from scripts.benchmarks.table_inputs import INPUTS

ROUNDS = 3
LARGER = 10  # times the size, for the memory
MOST_CPU = {"datasets": 0.5, "duckdb": 1.15}  # times that peer's
MOST_MEMORY_GROWTH = 1.25
NAMES = {"load": "`load`", "datasets": "`datasets`", "duckdb": "DuckDB", "lance": "Lance"}

_MAIN_INPUTS = ("reviews.csv", "reviews.jsonl", "reviews.parquet")
_OFFLINE = GUARDED | {"HF_HUB_OFFLINE": "1"}


def _build(contestant: str, file: Path) -> Measured:
    (folder := file.with_name("rows")).mkdir()
    os.sync()
    command = [sys.executable, CONTESTANTS / "table_file.py", contestant, file, folder]
    try:
        return run(command, _OFFLINE if contestant == "datasets" else None, memory=True)
    finally:
        shutil.rmtree(folder)


def _medians(file: Path) -> dict[str, Any]:
    runs: dict[str, list[Measured]] = {name: [] for name in NAMES}
    for name in pairs.turns(list(NAMES), ROUNDS):
        runs[name].append(_build(name, file))
    if len({tuple(each.result) for its in runs.values() for each in its}) > 1:
        raise RuntimeError(f"The contestants' rows of {file.name} differ.")
    return {
        name: {
            figure: statistics.median(getattr(each, figure) for each in its)
            for figure in ("cpu_seconds", "seconds", "peak_bytes")
        }
        for name, its in runs.items()
    }


def measure(work: Path, scale: float) -> dict[str, Any]:
    results = {}
    for name in _MAIN_INPUTS if pairs.IS_QUICK else INPUTS:
        _, write, megabytes = INPUTS[name]
        with tempfile.TemporaryDirectory(dir=work) as folder:
            write(file := Path(folder, name), megabytes * scale)
            results[name] = {"megabytes": megabytes * scale, **_medians(file)}
            if name in _MAIN_INPUTS and not pairs.IS_QUICK:
                write(file, megabytes * scale * LARGER)
                results[name]["larger_peak_bytes"] = _build("load", file).peak_bytes
    return results


def headlines(results: dict[str, Any]) -> Iterator[report.Headline]:
    for name in _MAIN_INPUTS:
        cpu = {tool: results[name][tool]["cpu_seconds"] for tool in NAMES}
        job = f"`load` of {results[name]['megabytes']:g} MB of {INPUTS[name].label}, CPU"
        for peer, most in MOST_CPU.items():
            yield report.Headline(job, cpu["load"], NAMES[peer], cpu[peer], most)
        if cpu["lance"] < cpu["duckdb"]:
            yield report.Headline(job, cpu["load"], NAMES["lance"], cpu["lance"])


def table(results: dict[str, Any]) -> str:
    targets = [f"CPU beside {NAMES[peer]}: at most {most:g}x" for peer, most in MOST_CPU.items()]
    header = ["CPU, wall, memory", *NAMES.values(), *targets]
    lines = [header, ["---"] * len(header)]
    memory = [["Memory of `load`", "At that size", f"At {LARGER} times", "Flat"], ["---"] * 4]
    for name, found in results.items():
        label = f"{INPUTS[name].label}, {found['megabytes']:g} MB"
        figures = (found[each].values() for each in NAMES)
        cells = [f"{cpu:.2f} s, {wall:.2f} s, {peak / 1e6:,.0f} MB" for cpu, wall, peak in figures]
        for peer, most in MOST_CPU.items():
            ratio = found["load"]["cpu_seconds"] / found[peer]["cpu_seconds"]
            cells.append(f"{ratio:.2f}x, {report.verdict(ratio <= most)}")
        lines.append([label, *cells])
        if large := found.get("larger_peak_bytes"):
            small = found["load"]["peak_bytes"]
            sizes = (f"{size / 1e6:,.0f} MB" for size in (small, large))
            memory.append([label, *sizes, report.verdict(large <= MOST_MEMORY_GROWTH * small)])
    tables = [lines, memory] if memory[2:] else [lines]
    return "\n\n".join("\n".join(f"| {' | '.join(row)} |" for row in rows) for rows in tables)
