"""Measure cachepipe and its peers in one run. Run it with scripts/benchmark, on an idle machine.

Each part is a module of this folder, which runs in a process of its own, and has:

    measure(work, scale)   checks the tools' rows, and returns figures that JSON can hold
    table(results)         gives those as Markdown
    headlines(results)     if it has any, yields a `report.Headline` for each
"""

import argparse
import importlib
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from scripts.benchmarks import report, trees
from scripts.benchmarks.measure import PROJECT

# Each part, and its scale under --quick. None leaves it out there.
PARTS = {
    "cnndm": 1,
    "table_files": 1,
    "wire": 0.3,
    "columns": 0.3,
    "tokens": 1,  # on less text, starting the workers takes most of the time
    "exports": 0.3,
    "fetching": 1,  # on fewer URLs, img2dataset mostly starts up
    "growth": 0.1,
    "reuse": 0.5,
    "samples": 0.2,
    "streamed": 0.2,
    "jobs": 1,
    "start_up": 1,
    "sweep": 0.15,
    "verbs": None,
    "cells": None,
    "buckets": None,
    "training": None,
    "reading": None,
    "csv_build": None,
    "scaling": None,
    "small_files": None,
    "image_folder": None,
    "disk": None,
    "ranges": None,
    "slow_link": None,
    "opening": None,
    "watching": None,
    "source_checks": None,
    "memory": None,
}
LIBRARIES = (
    *("pyarrow", "numpy", "isal", "torch", "datasets", "duckdb", "pylance", "webdataset"),
    *("litdata", "mosaicml-streaming", "ray", "tokenizers"),
)
_MEASURE = """
import importlib, json, pathlib, sys
part, work, scale, file = sys.argv[1:]
results = importlib.import_module(part).measure(pathlib.Path(work), float(scale))
pathlib.Path(file).write_text(json.dumps(results))
"""


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    versions = {each.name: each.version for each in metadata.distributions()}
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, "
        + ", ".join(f"{name} {versions[name]}" for name in LIBRARIES if name in versions)
    )


def module_of(part: str) -> ModuleType:
    return importlib.import_module(f"scripts.benchmarks.{part}")


def measure(part: str, scale: float, folder: Path, timeout: float) -> dict[str, Any]:
    """Return the part's scale, its seconds, and either its `results` or its `error`."""
    started, log = time.monotonic(), folder / f"{part}.log"
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as work:
        file, name = Path(work, "part-results.json"), f"scripts.benchmarks.{part}"
        command = [sys.executable, "-c", _MEASURE, name, work, str(scale), file]
        with open(log, "w") as out:
            process = subprocess.Popen(
                command,
                cwd=PROJECT,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                process_group=0,
            )
        try:
            failure = process.wait(timeout) and f"It ended with status {process.returncode}"
        except subprocess.TimeoutExpired:
            failure = f"It was stopped after {timeout:g} s"
        finally:
            with suppress(ProcessLookupError):  # Its servers and workers must not slow the next.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if failure:
            found = {"error": f"{failure}. See {log}."}
        else:
            found = {"results": json.loads(file.read_text())}
    return {"scale": scale, "seconds": round(time.monotonic() - started)} | found


def markdown(run: dict[str, Any]) -> str:
    headlines, sections = [], []
    for part, found in run["parts"].items():
        sections.append(f"## `{part}`, at scale {found['scale']:g}, in {found['seconds']} s")
        if "error" in found:
            sections.append(f"**Failed.** {found['error']}")
            continue
        try:
            module = module_of(part)
            sections += [module.__doc__.strip(), module.table(found["results"])]
            headlines += getattr(module, "headlines", lambda _: ())(found["results"])
        except Exception:  # The figures are saved, so --resume can show them once this is mended.
            sections.append(f"**Failed.**\n\n```\n{traceback.format_exc()}```")
    opening = ["## Headlines", report.headline_table(headlines), run["machine"]]
    return "\n\n".join([*opening, *sections]) + "\n"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__.split("\n")[0])
    parser.add_argument(
        "--quick",
        action="store_true",
        help="the headlines in about ten minutes: smaller data, fewer rounds, the fastest peers",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="times each part's size; default: 1")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), "cachepipe-benchmark"),
        help="on the disk to be measured; keeps the data, logs, results.json, report.md and chart",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="keep the folder's results, and measure the parts that they lack or that --only names",
    )
    parser.add_argument(
        "--commit",
        type=trees.commit_id,
        help="the earlier cachepipe to compare with (default: the last release)",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    os.environ["BENCHMARK_QUICK"] = "1" if options.quick else ""
    os.environ["BENCHMARK_COMMIT"] = options.commit or ""
    (folder := options.folder.absolute()).mkdir(parents=True, exist_ok=True)
    saved, run = folder / "results.json", {"machine": machine(), "parts": {}}
    if options.resume and saved.exists():
        run = json.loads(saved.read_text())
    wanted = (part for part, scale in PARTS.items() if scale or not options.quick)
    lacking = [part for part in wanted if "results" not in run["parts"].get(part, {})]
    for part in options.only or lacking:
        print(f"{part}: ", end="", file=sys.stderr, flush=True)
        scale, timeout = (PARTS[part] or 1, 420) if options.quick else (1, 3600)
        found = run["parts"][part] = measure(part, scale * options.scale, folder, timeout)
        print(found.get("error", f"{found['seconds']} s"), file=sys.stderr)
        saved.write_text(json.dumps(run, indent=1))
        (folder / "report.md").write_text(markdown(run))
    (folder / "report.md").write_text(text := markdown(run))
    print(text)
    if results := run["parts"].get("cnndm", {}).get("results"):
        module_of("cnndm").chart(results, folder / "benchmark.svg")
    sys.exit("**Failed.**" in text)


if __name__ == "__main__":
    main()
