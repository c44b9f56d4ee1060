"""A new process that reads one cached row, or prints its help, beside importing what it needs.

Each time is a whole process, from its start to its exit.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks import pairs, report, trees
from scripts.benchmarks.measure import python_of

ROUNDS = 30
_CATALOG = """
from cachepipe.datasets import CNNDM
CNNDM(split="train", sample=True)[0]
"""
_OWN_PIPE = """
from cachepipe import Pipe

def parse(line):
    return {{"text": line, "words": len(line.split())}}

Pipe([{path!r}]).download().read_lines().map(parse).cache("own")[0]
"""
_PLACE = "import cachepipe; cachepipe.load({path!r})[0]"
_BY_NAME = "from cachepipe import Dataset; Dataset.from_cache('own')[0]"
# Each job's yardstick, and the highest ratio that meets its target.
_TARGETS = {
    "First warm row of a built-in dataset": ("import pyarrow, numpy", 1.35),
    "First warm row of a pipe with a function": ("import pyarrow, numpy", 1.35),
    "First warm row through `load`": ("import pyarrow, numpy", None),
    "First warm row through `from_cache`": ("import pyarrow, numpy", None),
    "`cachepipe --help`": ("import click", 2),
}


def measure(work: Path, scale: float) -> dict[str, list[float]]:
    tree = trees.prepare([], python_of("run"), work)[trees.CHECKOUT]
    (lines := work / "lines.txt").write_text("a line of text\n" * int(10_000 * scale + 1))
    (program := work / "own.py").write_text(_OWN_PIPE.format(path=str(lines)))
    ours = [
        ["-c", _CATALOG],
        [str(program)],
        ["-c", _PLACE.format(path=str(lines))],
        ["-c", _BY_NAME],
        ["-m", "cachepipe", "--help"],
    ]
    commands = dict(zip(_TARGETS, ours, strict=True))
    commands |= {code: ["-c", code] for code, _ in _TARGETS.values()}
    env, seconds = {"CACHEPIPE_ROOT": str(work / "root")}, defaultdict(list)
    for command in commands.values():  # which builds the datasets
        tree.run(command, env)
    for name in pairs.turns(list(commands), ROUNDS):
        seconds[name].append(tree.run(commands[name], env).seconds)
    return seconds


def headlines(seconds: dict[str, list[float]]) -> Iterator[report.Headline]:
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for job, (code, most) in _TARGETS.items():
        yield report.Headline(job, medians[job], f"`{code}`", medians[code], most)


def table(seconds: dict[str, list[float]]) -> str:
    return report.headline_table(list(headlines(seconds)))
