"""What it costs to add a 21st source to a tokenized dataset of 20, against building all 21."""

import json
import os
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks import corpus, report, trees
from scripts.benchmarks.contestants.token_rows import SOURCES
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, Measured, on_disk, python_of, run
from scripts.benchmarks.pairs import ratio, turns

ROUNDS = 1
MOST_TIME_TO_ADD = 0.15  # of the time to build all the sources
MOST_SIZE_AFTER_PRUNE = 1.1  # of the size of the rows

Results = dict[str, dict[str, list[float]]]


class Grower:
    """Runs the steps with a tree of cachepipe, or with Hugging Face datasets if given none."""

    def __init__(self, data: Path, work: Path, tree: trees.Tree | None) -> None:
        self.tree, self.root = tree, work / "root"
        self.expected = json.loads((data / "expected.json").read_text())
        self.env = {"BENCHMARK_ROOT": str(self.root), "BENCHMARK_DATA": str(data)}
        self.peer_env = self.env | GUARDED | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(work / "home")}

    def measure(self) -> dict[str, float]:
        """Grow first and build cold second, so that the two timed steps are close in time."""
        self._build(SOURCES - 1)
        self._prune()
        added = self._build(SOURCES)
        self._prune()
        size = on_disk(self.root)[0]
        arrow_bytes = self._check()
        shutil.rmtree(self.root)
        cold = self._build(SOURCES)
        self._check()
        shutil.rmtree(self.root)
        return {"all": cold, "add": added, "bytes": size, "arrow_bytes": arrow_bytes}

    def _step(self, step: str, sources: int) -> Measured:
        if self.tree:
            return self.tree.run([CONTESTANTS / "grow_cachepipe.py", step, sources], self.env)
        script = CONTESTANTS / "grow_datasets.py"
        return run([python_of("peers"), script, step, sources], self.peer_env)

    def _build(self, sources: int) -> float:
        os.sync()  # so that nobody pays for the writes of the one before
        return self._step("build", sources).seconds

    def _prune(self) -> None:
        if self.tree:
            self.tree.run(["-m", "cachepipe", "prune", "--root", self.root], self.env)

    def _check(self) -> int:
        """Compare the cached rows with the right ones, and return the size of their Arrow data."""
        found = self._step("check", SOURCES).result
        if found != self.expected:
            name = self.tree.folder.name if self.tree else "datasets"
            raise RuntimeError(f"{name} gives {found}, and the right rows are {self.expected}")
        return found["arrow_bytes"]


def measure(work: Path, scale: float) -> Results:
    """Return every figure taken, by tool and measure."""
    corpus.ensure(data := work.parent / f"corpus-{scale:g}", scale)
    tools = {**trees.prepare([], python_of("peers"), work), "datasets": None}
    samples: Results = {name: defaultdict(list) for name in tools}
    for name in turns(list(tools), ROUNDS):
        print(f"growing with {name}", file=sys.stderr)
        for label, value in Grower(data, work, tools[name]).measure().items():
            samples[name][label].append(value)
    return samples


def headlines(results: Results) -> Iterator[report.Headline]:
    ours, theirs = (statistics.median(results[t]["add"]) for t in (trees.CHECKOUT, "datasets"))
    yield report.Headline("Add a 21st source to a tokenized corpus", ours, "`datasets`", theirs)


def table(tools: Results) -> str:
    def medians(label: str, figure: str, unit: str) -> list[str]:
        show = report.SHOW[unit]
        return [label, *(show(statistics.median(t[figure])) for t in tools.values()), ""]

    def ratios(figure: str, against: str, most: float) -> list[str]:
        found = {name: ratio(t[figure], t[against]).median for name, t in tools.items()}
        target = f"{most:g}, {report.verdict(found[trees.CHECKOUT] <= most)}"
        return ["Ratio", *(f"{each:.3f}" for each in found.values()), target]

    rows = [
        medians("Build all 21 sources", "all", "seconds"),
        medians("Add the 21st to 20", "add", "seconds"),
        ratios("add", "all", MOST_TIME_TO_ADD),
        medians("The rows' Arrow data", "arrow_bytes", "bytes"),
        medians("On disk after adding (cachepipe: and `prune`)", "bytes", "bytes"),
        ratios("bytes", "arrow_bytes", MOST_SIZE_AFTER_PRUNE),
    ]
    return report.table(["", *tools, "At most"], rows)
