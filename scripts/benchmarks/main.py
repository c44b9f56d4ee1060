"""Measure cachepipe and its peers in one run. Run it with scripts/benchmark, on an idle machine."""

import argparse
import json
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from scripts.benchmarks import cnndm, report, scaling, stand_in
from scripts.benchmarks.measure import python_of, run

PARTS = ("cnndm", "peers", "cores", "ray", "reading", "csv", "memory")
LIBRARIES = ("pyarrow", "numpy", "isal", "torch", "datasets", "webdataset", "litdata", "ray")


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


def measure(part: str, parts: list[str], scales: list[float], folder: Path, work: Path) -> Any:
    def data(scale: float) -> Path:
        stand_in.ensure(folder / f"data-{scale:g}", scale)
        return folder / f"data-{scale:g}"

    largest, here = max(scales), Path(__file__).parent
    if part == "cnndm":
        peers = list(cnndm.PEERS) if "peers" in parts else []
        return {f"{scale:g}": cnndm.measure(data(scale), work, peers) for scale in sorted(scales)}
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
    options = parser.parse_args()
    folder = options.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    results = {"machine": machine()}
    for part in (part for part in PARTS if part in options.only and part != "peers"):
        print(f"measuring {part}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder) as work:
            results[part] = measure(part, options.only, options.scales, folder, Path(work))
        (folder / "results.json").write_text(json.dumps(results, indent=1))
    print(report.tables(results))
    if "cnndm" in results:
        report.chart(results, folder / "benchmark.svg")


if __name__ == "__main__":
    main()
