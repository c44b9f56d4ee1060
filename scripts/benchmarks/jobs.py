"""Every main job by this checkout beside the last release, in alternating pairs.

A ratio over 1 is slower. A job is called slower only if its whole interval is over 1.
"""

import itertools
import json
import os
import random
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from scripts.benchmarks import pairs, report, small_files, stand_in, table_inputs, trees
from scripts.benchmarks.cnndm import Contest, serving
from scripts.benchmarks.measure import CONTESTANTS, python_of

# Each group starts on an empty cache and remote, and its jobs use what those before them left.
GROUPS = [
    {"csv": "CSV"},
    {"flat": "JSON Lines, flat"},
    {"regular": "JSON Lines, regular nested"},
    {"irregular": "JSON Lines, irregular nested"},
    {"parquet": "Parquet", "epoch": "Shuffled epochs", "index": "`ds[i]`"},
    {"files": "Small files, cold", "files-hit": "Small files, a hit"},
    {"download": "A download"},
    {"sources": "Seven sources, in parallel", "add": "Adding an eighth"},
    {"keep-nothing": '`keep="nothing"`', "stream": "Streaming"},
]
ROUNDS = 6
NOISE = 1.25  # a ratio below this is within a machine's drift
STARTS_A_ROUND = 3  # of the two jobs that are only a program's start, which are short and noisy


class Taken(NamedTuple):
    label: str
    seconds: float
    cpu_seconds: float | None = None  # of the whole process and its workers, with the imports
    result: Any = None


def write_data(folder: Path, scale: float) -> None:
    stand_in.ensure(folder, 0.02 * scale)
    for kind in "csv", "jsonl", "parquet":
        table_inputs.reviews(folder / f"reviews.{kind}", 40 * scale)
    small_files.make_files(folder / "small", int(4000 * scale))
    rng = random.Random(0)
    (folder / "large").write_bytes(rng.randbytes(int(100e6 * scale)))
    lines = stand_in.invented_lines(rng)
    for number in range(8):
        chosen = rng.choices(lines, k=int(8000 * scale))
        (folder / f"part-{number}.txt").write_text("\n".join(chosen), "utf-8")
    for name, optional in ("regular", 0), ("irregular", 0.5):
        with open(folder / f"{name}.jsonl", "w") as file:
            for number in range(int(30_000 * scale)):
                turns = [{"role": role, "text": rng.choice(lines)} for role in ("user", "model")]
                facts = {key: number for key in "abcdef" if key == "a" or rng.random() >= optional}
                print(json.dumps({"id": number, "turns": turns, "facts": facts}), file=file)


def cnndm(contest: Contest) -> Iterator[Taken]:
    build = contest.build()
    yield Taken("CNN/DailyMail, cold", build.seconds, build.cpu_seconds)
    for _ in range(STARTS_A_ROUND):
        yield Taken("First warm row", contest.first_row())
        usage = contest.tree.run(["-m", "cachepipe", "--help"], {})
        yield Taken("`--help`", usage.seconds, usage.cpu_seconds)


def run_group(group: dict[str, str], contest: Contest, url: str) -> Iterator[Taken]:
    folder = contest.work / "group"
    env = {"CACHEPIPE_ROOT": str(folder / "root")}
    if "stream" in group:
        env["CACHEPIPE_REMOTE"] = str(folder / "remote")
    for job, label in group.items():
        os.sync()  # so that nobody pays for the writes of the one before
        done = contest.tree.run([CONTESTANTS / "job.py", job, contest.data, url], env)
        yield Taken(label, done.result["seconds"], done.cpu_seconds, done.result["result"])
    shutil.rmtree(folder)


def take_rounds(contests: dict[str, Contest], url: str) -> dict[str, Any]:
    """Return what was taken, by job and tree."""
    taken: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    for rounds in range(1, pairs.to_take(ROUNDS) + 1):
        print(f"round {rounds}", file=sys.stderr)
        order = list(contests) if rounds % 2 else list(reversed(contests))
        for group, name in itertools.product([None, *GROUPS], order):
            contest = contests[name]
            for each in run_group(group, contest, url) if group else cnndm(contest):
                taken[each.label][name].append(each)
    for contest in contests.values():
        contest.check()
    for label, by_tree in taken.items():
        if len({repr(each.result) for its in by_tree.values() for each in its}) > 1:
            raise RuntimeError(f"{label}: the results differ: {dict(by_tree)}")
    return taken


def measure(work: Path, scale: float) -> dict[str, Any]:
    write_data(data := work / "data", scale)
    with serving(data) as url:
        prepared = trees.prepare([trees.EARLIER], python_of("run"), work)
        contests = {name: Contest(data, work / name, url, t) for name, t in prepared.items()}
        return take_rounds(contests, url)


def _sides(by_tree: dict[str, Any], figure: str) -> list[list[float]]:
    """Return this checkout's figures, and the earlier commit's."""
    names = sorted(by_tree, key=lambda name: name != trees.CHECKOUT)
    return [[getattr(Taken(*each), figure) for each in by_tree[name]] for name in names]


def headlines(taken: dict[str, Any]) -> Iterator[report.Headline]:
    times = {job: [*map(statistics.median, _sides(its, "seconds"))] for job, its in taken.items()}
    job = max(times, key=lambda job: times[job][0] / times[job][1])
    (commit,) = {*taken[job]} - {trees.CHECKOUT}
    label = f"The worst of {len(taken)} jobs beside an earlier cachepipe: {job}"
    yield report.Headline(label, times[job][0], f"cachepipe at {commit}", times[job][1], NOISE)


def table(taken: dict[str, Any]) -> str:
    rows = []
    for label, by_tree in taken.items():
        wall, cpu = _sides(by_tree, "seconds"), _sides(by_tree, "cpu_seconds")
        ratio, interval = pairs.ratio(*wall), ""
        if ratio.interval:
            low, high = ratio.interval
            interval = f"{low:.2f} to {high:.2f}{', **slower**' if low > 1 else ''}"
        medians = (f"{statistics.median(side):.3f} s" for side in wall)
        cpu_ratio = f"{pairs.ratio(*cpu).median:.2f}" if all(cpu[0]) else ""
        rows.append([label, *medians, f"{ratio.median:.2f}", interval, cpu_ratio, len(wall[0])])
    header = ["Job", "This checkout", "Earlier", "Ratio", "95% interval", "CPU ratio", "Pairs"]
    return report.table(header, rows)
