"""The benchmark's results as Markdown tables and a chart."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

Results = dict[str, Any]

TIMES = {
    "build": "Cold build, three splits",
    "first": "First warm row, new process",
    "rows": "Epoch by rows",
    "batches": "Epoch by shuffled batches of 32",
}
LIMITS = {
    "gzip": "`gzip -dc` of the archives",
    "isal": "One thread of isal over the archives",
    "imports": '`python -c "import pyarrow, numpy"`',
    "to_pylist": "`to_pylist` over the columns",
}
# Our figure, its yardstick, and the highest ratio that meets the target.
TARGETS = [
    ("build", "gzip", 1),
    ("build", "isal", 3.5),
    ("first", "imports", 1.75),
    ("rows", "to_pylist", 1.3),
    ("batches", "to_pylist", 2),
]
_FLOORS = [(TIMES["build"], "build", "bytes_only"), ("Its CPU time", "cpu", "bytes_only_cpu")]


def _time(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= 0.1 * size:
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _against(measure: str, ours: float, peer: str, theirs: float, most: float) -> list[str]:
    """Ratios far below one read better the other way up."""
    ratio = ours / theirs
    if most < 1:
        found, target = f"{1 / ratio:,.{1 if ratio < 0.1 else 2}f}x as fast", f"{1 / most:.3g}x"
    else:
        found, target = f"{ratio:.2f}x the time", f"{most:g}x"
    verdict = _verdict(ratio <= most)
    shown = "{:,.0f}".format if measure.startswith("peak bytes") else _time
    return [measure, shown(ours), f"{peer}: {shown(theirs)}", found, f"{target}, {verdict}"]


def _targets(results: Results) -> Iterator[list[str]]:
    if "cnndm" in results:
        contest = _largest(results)
        ours, limits = contest["tools"]["cachepipe"], contest["limits"]
        for step, limit, most in TARGETS:
            yield _against(TIMES[step], ours[step], LIMITS[limit], limits[limit], most)
        for measure, step, limit in _FLOORS:
            ratio = f"{ours[step] / limits[limit]:.2f}x the time"
            against = f"Only moving its bytes: {_time(limits[limit])}"
            yield [measure, _time(ours[step]), against, ratio, ""]
    if cores := results.get("cores"):
        measure = "A plain Python parser, `parallel=True`, two cores"
        yield _against(measure, cores["two_s"], "One core", cores["one_s"], 1 / 1.6)
    if ray := results.get("ray"):
        measure = f"{ray['shards']} shards of a second's work, on Ray"
        yield _against(measure, ray["ray_s"], "Local processes", ray["local_s"], 1.25)
    for row in (*results.get("csv", ()), *results.get("reading", ())):
        yield _against(row["measure"], row["ours_s"], row["peer"], row["peer_s"], row["target"])


def _largest(results: Results) -> Results:
    return results["cnndm"][max(results["cnndm"], key=float)]


def _tools(tools: Results) -> str:
    ours = tools["cachepipe"]
    rows = [
        [label, _time(ours[step])]
        + [
            f"{_time(t[step])} ({t[step] / ours[step]:.1f}x)"
            for t in tools.values()
            if t is not ours
        ]
        for step, label in TIMES.items()
    ]
    rows.append(["Peak memory of the build", *(_megabytes(t["memory"]) for t in tools.values())])
    rows.append(["On disk", *(_megabytes(t["bytes"]) for t in tools.values())])
    rows.append(["Files", *(f"{t['files']:,}" for t in tools.values())])
    return _table(["", *tools], rows)


def tables(results: Results) -> str:
    parts = [f"Machine: {results['machine']}"]
    for scale, contest in results.get("cnndm", {}).items():
        parts += [f"CNN/DailyMail at scale {scale}", _tools(contest["tools"])]
    parts.append(_table(["Measure", "cachepipe", "Against", "Ratio", "Target"], _targets(results)))
    if memory := results.get("memory"):
        rows = (
            [row["measure"], row["value"], f"{row['target']}, {_verdict(row['met'])}"]
            for row in memory
        )
        parts.append(_table(["Measure", "Value", "At most"], rows))
    return "\n\n".join(parts)


def chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    tools = _largest(results)["tools"]
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, (step, label) in zip(figure.subplots(2, 2).flat, TIMES.items(), strict=True):
        seconds = [figures[step] for figures in tools.values()]
        colours = ["#1f6feb" if name == "cachepipe" else "#9aa4b2" for name in tools]
        axes.bar_label(
            axes.barh(list(tools), seconds, color=colours), map(_time, seconds), padding=3
        )
        axes.set(xticks=[], xlim=(0, 1.2 * max(seconds)))
        axes.set_title(label, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cachepipe"}):
        figure.savefig(path, metadata={"Date": None})
