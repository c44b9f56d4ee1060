"""Measure cachepipe and its peers in one run. Run it with scripts/benchmark, on an idle machine."""

import argparse
import importlib
import json
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from scripts.benchmarks import baseline, cnndm, corpus, growth, report, scaling, stand_in, trees
from scripts.benchmarks.measure import python_of, run

# These parts are modules with `measure(work, scale)` and `table(results)`.
MODULES = {
    "tables": "table_files",
    "cells": "cells",
    "verbs": "verbs",
    "exports": "exports",
    "columns": "columns",
    "buckets": "buckets",
    "training": "training",
    "files": "small_files",
    "images": "image_folder",
    "samples": "samples",
    "disk": "disk",
    "ranges": "ranges",
    "link": "slow_link",
    "streaming": "streamed",
    "wire": "wire",
    "opening": "opening",
    "watching": "watching",
    "checks": "source_checks",
}
PARTS = (
    *("cnndm", "peers", "baseline", "growth", "cores", "ray", "reading", "csv", "memory"),
    *MODULES,
)
LIBRARIES = (
    "pyarrow",
    "numpy",
    "isal",
    "torch",
    "datasets",
    "duckdb",
    "pylance",
    "webdataset",
    "litdata",
    "ray",
    "tokenizers",
)


def machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory": psutil.virtual_memory().total,
        "python": platform.python_version(),
        "libraries": {name: metadata.version(name) for name in LIBRARIES},
    }


def module_of(part: str) -> ModuleType:
    return importlib.import_module(f"scripts.benchmarks.{MODULES[part]}")


def measure(part: str, options: argparse.Namespace, folder: Path, work: Path) -> Any:
    def data(scale: float) -> Path:
        stand_in.ensure(folder / f"data-{scale:g}", scale)
        return folder / f"data-{scale:g}"

    scales = options.scales
    largest, here = max(scales), Path(__file__).parent
    if part == "link":
        return module_of(part).measure(work, largest, data(largest))
    if part in MODULES:
        return module_of(part).measure(work, largest)
    if part == "cnndm":
        peers = list(cnndm.PEERS) if "peers" in options.only else []
        return {f"{scale:g}": cnndm.measure(data(scale), work, peers) for scale in sorted(scales)}
    if part == "baseline":
        return baseline.measure(data(largest), work, options.commits, options.baseline_rounds)
    if part == "growth":
        corpus.ensure(sources := folder / f"corpus-{largest:g}", largest)
        return growth.measure(sources, work, options.commits[:1], options.growth_rounds)
    if part == "cores":
        return scaling.second_core(data(largest), work)
    if part == "ray":
        return scaling.on_ray(work, largest)
    torchtext = ["--torchtext-python", python_of("torchtext")]
    command = {
        "reading": [python_of("peers"), here / "reading.py", "--scale", largest],
        "csv": [
            python_of("run"),
            here / "csv_build.py",
            "--megabytes",
            int(1000 * largest),
            *torchtext,
        ],
        "memory": [python_of("run"), here / "memory.py", "--scale", largest],
    }[part]
    return json.loads(run(command, {"TMPDIR": str(work), "HF_HUB_OFFLINE": "1"}).printed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1], help="default: 0.1 1")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="peers needs cnndm")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), "cachepipe-benchmark"),
        help="on the disk to be measured; keeps the data, results.json and the chart",
    )
    parser.add_argument(
        "--commits",
        nargs="+",
        default=[trees.LAST_RELEASE],
        metavar="COMMIT",
        help="what baseline compares with; growth uses the first (default: the last release)",
    )
    for part, rounds in ("baseline", baseline.ROUNDS), ("growth", growth.ROUNDS):
        parser.add_argument(
            f"--{part}-rounds", type=int, default=rounds, metavar="N", help=f"default: {rounds}"
        )
    options = parser.parse_args()
    if min(options.baseline_rounds, options.growth_rounds) < 1:
        parser.error("There must be at least one round.")
    if {"baseline", "growth"} & set(options.only):
        try:
            options.commits = list(map(trees.commit_id, options.commits))
        except ValueError as error:
            parser.error(str(error))
    folder = options.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    results = {"machine": machine()}
    for part in (part for part in PARTS if part in options.only and part != "peers"):
        print(f"measuring {part}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder) as work:
            results[part] = measure(part, options, folder, Path(work))
        (folder / "results.json").write_text(json.dumps(results, indent=1))
    print(report.tables(results))
    for part in filter(results.__contains__, MODULES):
        module = module_of(part)
        print(f"\n{module.__doc__.splitlines()[0]}\n\n{module.table(results[part])}")
    if "cnndm" in results:
        report.chart(results, folder / "benchmark.svg")


if __name__ == "__main__":
    main()
