"""CNN/DailyMail from its archives on loopback, by cachepipe and by each peer, and the limits.

A cold build includes the download, and cachepipe's also its digests and syncs. Epochs are of the
train split, in one process. `datasets, Parquet` is given files that are already parsed and split.
"""

import functools
import hashlib
import http.server
import json
import os
import shutil
import statistics
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow.parquet as pq

from scripts.benchmarks import report, stand_in, trees
from scripts.benchmarks.contestants.common import ARCHIVES, SPLITS
from scripts.benchmarks.measure import (
    CONTESTANTS,
    GUARDED,
    Measured,
    on_disk,
    python_of,
    run,
)
from scripts.benchmarks.pairs import IS_QUICK, to_take
from scripts.benchmarks.report import Headline
from scripts.benchmarks.trees import Tree

PEERS = {
    "torchtext": ("torchtext", "with_torchtext.py"),
    "datasets, archives": ("peers", "with_datasets.py"),
    "datasets, Parquet": ("peers", "with_parquet.py"),
    "webdataset": ("peers", "with_webdataset.py"),
    "litdata": ("peers", "with_litdata.py"),
}
QUICK_PEERS = ("datasets, Parquet", "litdata")  # between them, the fastest at each step
BUILD_ROUNDS, START_ROUNDS, EPOCH_ROUNDS = 3, 20, 5
SLOW_SECONDS = 0 if IS_QUICK else 5  # a peer's step that takes longer is run once
TIMES = {
    "build": "Cold build, three splits",
    "first": "First warm row, new process",
    "rows": "Epoch by rows",
    "batches": "Epoch by shuffled batches of 32",
}
# Our figure, its yardstick, the yardstick's label, and the highest ratio that meets the target.
LIMITS = [
    ("build", "isal", "One thread of isal over the archives", 3.5),
    ("cpu", "earlier_cpu", f"cachepipe at {trees.EARLIER}", 0.65),
    ("first", "imports", "`import pyarrow, numpy`", 1.35),
    ("rows", "to_pylist", "`to_pylist` over the columns", 1.3),
    ("batches", "to_pylist", "`to_pylist` over the columns", 2),
    ("build", "gzip", "`gzip -dc` of the archives", 1),
    ("build", "bytes_only", "Only moving its bytes", None),
    ("cpu", "bytes_only_cpu", "Only moving its bytes", None),
]

_STEPS = CONTESTANTS / "with_cachepipe.py"
_ISAL = """
import sys
from isal import igzip
for path in sys.argv[1:]:
    with igzip.open(path) as file:
        while file.read(2**20):
            pass
"""
_FIRST_ROW = """
from cachepipe import Source
from cachepipe.datasets import CNNDM
sources = {{name: Source(**place) for name, place in {places!r}.items()}}
CNNDM(root={root!r}, split="train", sources=sources)[0]
"""


class _Files(http.server.SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        # torchtext's Google Drive reader takes a reply without this for a quota page.
        self.send_header("Content-Disposition", f'attachment; filename="{self.path[1:]}"')
        super().end_headers()

    def copyfile(self, source: BinaryIO, outputfile: BinaryIO) -> None:
        with suppress(ConnectionError):  # a client may stop early
            self.connection.sendfile(source)  # the server shares the cores, so it should do little

    def log_message(self, *args: object) -> None:
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128  # with the default of 5, a sixth connection may wait for a second


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    handler = functools.partial(_Files, directory=folder)
    with _Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _digest(path: Path, algorithm: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _clear(root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    os.sync()  # so that nobody pays for the writes of the one before


class Contest:
    """Measures one tree of cachepipe, and the peers, in the folder `work`."""

    def __init__(self, data: Path, work: Path, url: str, tree: Tree) -> None:
        work.mkdir(exist_ok=True)
        self.tree = tree
        self.data, self.work, self.root = data, work, work / "root"
        self.expected = json.loads((data / "expected.json").read_text())
        self.env = {"BENCHMARK_ROOT": str(self.root), "BENCHMARK_URL": url}
        self.places = {
            name: {"url": f"{url}/{name}", "digest": f"sha256:{_digest(data / name, 'sha256')}"}
            for name in (*ARCHIVES, *(f"all_{split}.txt" for split in SPLITS))
        }
        config = ["[[datasets]]", 'name = "CNNDM"', "[datasets.sources]"]
        for name, place in self.places.items():
            config.append(f'"{name}" = {{ url = "{place["url"]}", digest = "{place["digest"]}" }}')
        (work / "warm.toml").write_text("\n".join(config))
        md5 = {name.partition("_")[0]: _digest(data / name, "md5") for name in ARCHIVES}
        (work / "md5.json").write_text(json.dumps(md5))

    def _check(self, name: str, checked: Measured) -> None:
        if (found := checked.result) != self.expected:
            raise RuntimeError(f"{name} gives {found}, and the right rows are {self.expected}")

    def _epoch(self, name: str, epoch: Measured) -> float:
        if epoch.result["rows"] != self.expected["train"]["rows"]:
            raise RuntimeError(f"{name} gave {epoch.result['rows']} rows in an epoch")
        return epoch.result["seconds"]

    def build(self, tree: Tree | None = None) -> Measured:
        """Run `cachepipe warm` on an empty root."""
        _clear(self.root)
        warm = ["-m", "cachepipe", "warm", "-c", self.work / "warm.toml", "--root", self.root]
        return (tree or self.tree).run(warm, self.env, memory=True)

    def check(self) -> None:
        """Raise unless cachepipe's root holds the right rows."""
        self._check(str(self.tree.folder), self.tree.run([_STEPS, "check"], self.env))

    def first_row(self) -> float:
        code = _FIRST_ROW.format(places=self.places, root=str(self.root))
        return self.tree.run(["-c", code], {}).seconds

    def epoch(self, step: str) -> float:
        """Time an epoch of cachepipe's train split, by "rows" or by shuffled "batches"."""
        return self._epoch(str(self.tree.folder), self.tree.run([_STEPS, step], self.env))

    def _bytes_only(self) -> Measured:
        """Move as many bytes as cachepipe's root holds, in another folder, so that it is kept."""
        packed_size = sum((self.data / name).stat().st_size for name in ARCHIVES)
        arguments = [CONTESTANTS / "bytes_only.py", on_disk(self.root)[0] / packed_size]
        _clear(folder := self.work / "bytes-only")
        return self.tree.run(arguments, self.env | {"BENCHMARK_ROOT": str(folder)}, memory=True)

    def ours(self, earlier: Tree) -> tuple[dict[str, Any], dict[str, float]]:
        """Return cachepipe's figures and the limits. Each is timed in turn with its yardstick."""
        python, archives = self.tree.python, [self.data / name for name in ARCHIVES]
        builds, times = [], {}

        def note(**seconds: float) -> None:
            for name, value in seconds.items():
                times.setdefault(name, []).append(value)

        self.build()  # in a virtual machine, the first to touch so many pages pays seconds for them
        for _ in range(to_take(BUILD_ROUNDS)):
            note(earlier_cpu=self.build(earlier).cpu_seconds)
            note(isal=run([python, "-c", _ISAL, *archives]).seconds)
            builds.append(self.build())
            note(build=builds[-1].seconds, cpu=builds[-1].cpu_seconds)
            if not IS_QUICK:
                note(gzip=run(["sh", "-c", 'gzip -dc "$@" >/dev/null', "sh", *archives]).seconds)
                bare = self._bytes_only()
                note(bytes_only=bare.seconds, bytes_only_cpu=bare.cpu_seconds)
                shutil.rmtree(self.work / "bytes-only")
        self.check()
        for _ in range(to_take(START_ROUNDS)):
            note(imports=run([python, "-c", "import pyarrow, numpy"]).seconds)
            note(first=self.first_row())
        for _ in range(to_take(EPOCH_ROUNDS)):
            columns = self.tree.run([CONTESTANTS / "with_pyarrow.py"], self.env)
            note(to_pylist=self._epoch("to_pylist", columns))
            note(**{step: self.epoch(step) for step in ("rows", "batches")})
        figures = {name: statistics.median(values) for name, values in times.items()}
        limits = {name: figures.pop(name) for name in {*times} - {*TIMES, "cpu"}}
        figures["builds"] = times["build"]
        return figures | self.footprint(max(build.peak_bytes for build in builds)), limits

    def footprint(self, memory: int) -> dict[str, int]:
        size, files = on_disk(self.root)
        return {"memory": memory, "bytes": size, "files": files}

    def write_parquet(self) -> None:
        """Make the files that a dataset's maintainers would publish, from cachepipe's warm root."""
        from cachepipe import Source
        from cachepipe.datasets import CNNDM

        sources = {name: Source(**place) for name, place in self.places.items()}
        names: dict[str, list[str]] = {}
        for split, dataset in zip(SPLITS, CNNDM(root=self.root, sources=sources), strict=True):
            table, size = dataset.to_arrow(), -(-len(dataset) // 4)
            for start in range(0, len(table), size):
                names.setdefault(split, []).append(f"{split}-{start}.parquet")
                pq.write_table(table[start : start + size], self.data / names[split][-1], 1000)
        (self.work / "parquet.json").write_text(json.dumps(names))

    def peer(self, name: str) -> dict[str, Any]:
        environment, script = PEERS[name]
        command: list[object] = [python_of(environment), CONTESTANTS / script]
        quiet = {"HF_HUB_OFFLINE": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}
        env = self.env | GUARDED | quiet | {"HF_HOME": str(self.work / "home")}
        _clear(self.root)
        build = run([*command, "build"], env, memory=True)
        figures = {"build": build.seconds} | self.footprint(build.peak_bytes)
        self._check(name, run([*command, "check"], env))
        timers = {
            "first": lambda: run([*command, "first"], env).seconds,
            "rows": lambda: self._epoch(name, run([*command, "rows"], env)),
            "batches": lambda: self._epoch(name, run([*command, "batches"], env)),
        }
        for step, timer in timers.items():
            seconds = [timer()]
            if seconds[0] < SLOW_SECONDS:
                seconds += [timer(), timer()]
            figures[step] = statistics.median(seconds)
        return figures


def measure(work: Path, scale: float) -> dict[str, Any]:
    data = stand_in.kept_beside(work, scale)
    checkout, earlier = trees.prepare([trees.EARLIER], python_of("run"), work).values()
    with serving(data) as url:
        contest = Contest(data, work, url, checkout)
        ours, limits = contest.ours(earlier)
        tools = {"cachepipe": ours}
        contest.write_parquet()
        for name in QUICK_PEERS if IS_QUICK else PEERS:
            print(f"measuring {name}", file=sys.stderr)
            tools[name] = contest.peer(name)
    return {"tools": tools, "limits": limits}


def _beside_limits(results: dict[str, Any], limits: list[Any]) -> Iterator[Headline]:
    ours, found = results["tools"]["cachepipe"], results["limits"]
    for step, limit, label, most in limits:
        if limit in found:
            job = TIMES.get(step, "Cold build, CPU")
            yield Headline(f"CNN/DailyMail: {job}", ours[step], label, found[limit], most)


def headlines(results: dict[str, Any]) -> Iterator[Headline]:
    peers = dict(results["tools"])
    ours = peers.pop("cachepipe")
    for step, label in TIMES.items():
        job, times = f"CNN/DailyMail: {label}", {name: each[step] for name, each in peers.items()}
        if step == "build":
            yield Headline(job, ours[step], name := "datasets, Parquet", times.pop(name), 1)
        yield report.beside_fastest(job, ours[step], times)
    yield from _beside_limits(results, LIMITS[:3])


def table(results: dict[str, Any]) -> str:
    tools = results["tools"]
    ours = tools["cachepipe"]

    def cell(tool: dict[str, Any], step: str) -> str:
        beside = "" if tool is ours else f" ({tool[step] / ours[step]:.1f}x)"
        return report.seconds(tool[step]) + beside

    rows = [[label, *(cell(t, step) for t in tools.values())] for step, label in TIMES.items()]
    rows.append(["Peak memory of the build", *(report.size(t["memory"]) for t in tools.values())])
    rows.append(["On disk", *(report.size(t["bytes"]) for t in tools.values())])
    rows.append(["Files", *(f"{t['files']:,}" for t in tools.values())])
    limits = report.headline_table(_beside_limits(results, LIMITS))
    return f"{report.table(['', *tools], rows)}\n\n{limits}"


def chart(results: dict[str, Any], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    tools = results["tools"]
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, (step, label) in zip(figure.subplots(2, 2).flat, TIMES.items(), strict=True):
        seconds = [figures[step] for figures in tools.values()]
        colours = ["#1f6feb" if name == "cachepipe" else "#9aa4b2" for name in tools]
        bars = axes.barh(list(tools), seconds, color=colours)
        axes.bar_label(bars, map(report.seconds, seconds), padding=3)
        axes.set(xticks=[], xlim=(0, 1.2 * max(seconds)))
        axes.set_title(label, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cachepipe"}):
        figure.savefig(path, metadata={"Date": None})
