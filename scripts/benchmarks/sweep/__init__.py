"""Every verb through each interface, at small and large sizes, beside a plain program.

A cell has cachepipe's CPU time, and its ratio to that of a few lines of pyarrow, NumPy or Python
that give the same result. Where cachepipe builds, they hash their input and write and sync an Arrow
file, but keep no lock or record. Imports are timed only in commands. A gap, in bold, is
a ratio over 3 that costs more than 30 ms.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks import report
from scripts.benchmarks.sweep import caches, files, tables
from scripts.benchmarks.sweep.races import Scratch, timed

MOST_RATIO, LEAST_GAP_SECONDS = 3, 0.03
AXES = {"A table": tables, "Files": files, "A cache": caches}

# By axis, verb and size: our seconds, and the yardstick's.
Results = dict[str, dict[str, dict[str, list[float]]]]


def measure(work: Path, scale: float) -> Results:
    """With SWEEP_ONLY set, only the cells whose "verb, size" holds that text are timed."""
    results: Results = {axis: defaultdict(dict) for axis in AXES}
    for axis, module in AXES.items():
        for size, make in module.sizes(scale).items():
            with Scratch(work) as scratch:
                for verb, ours, plain in module.races(make(scratch), scratch):
                    if os.environ.get("SWEEP_ONLY", "") in f"{verb}, {size}":
                        results[axis][verb][size] = timed(ours, plain, scratch, f"{verb}, {size}")
                        print(verb, size, _cell(*results[axis][verb][size]), file=sys.stderr)
    return results


def _is_gap(ours: float, plain: float) -> bool:
    return ours > MOST_RATIO * plain and ours - plain > LEAST_GAP_SECONDS


def _cell(ours: float, plain: float) -> str:
    text = f"{report.seconds(ours)} ({ours / plain:.1f}x)"
    return f"**{text}**" if _is_gap(ours, plain) else text


def headlines(results: Results) -> Iterator[report.Headline]:
    cells = {
        f"{verb}, {size}": times
        for verbs in results.values()
        for verb, sizes in verbs.items()
        for size, times in sizes.items()
    }
    costly = {name: a / b for name, (a, b) in cells.items() if a - b > LEAST_GAP_SECONDS}
    if costly:
        worst, gaps = max(costly, key=costly.get), sum(_is_gap(*each) for each in cells.values())
        job = f"The worst of {len(cells)} cases, of which {gaps} are gaps: {worst}"
        yield report.Headline(job, cells[worst][0], "A plain program", cells[worst][1], MOST_RATIO)


def table(results: Results) -> str:
    shown = []
    for axis, verbs in results.items():
        sizes = list({size: None for its in verbs.values() for size in its})
        rows = [
            [verb, *(_cell(*its[size]) if size in its else "" for size in sizes)]
            for verb, its in verbs.items()
        ]
        shown += [report.table([axis, *sizes], rows)] if rows else []
    return "\n\n".join(shown)
