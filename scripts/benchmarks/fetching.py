"""Fetching and resizing 5,000 URLs, 5% of them dead, beside img2dataset; and calling a slow API."""

import io
import shutil
import socket
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from scripts.benchmarks import report
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, PROJECT, python_of, run
from scripts.benchmarks.pairs import ratio, turns
from tests.support.nginx import nginx
from tests.support.services import free_ports

URLS, PICTURES, HOSTS, SIZE = 5000, 100, 8, (640, 480)
ROUNDS = 2
LABELS = {
    "img2dataset": "img2dataset, with no hashes and no EXIF",
    "same": "cachepipe, with the same OpenCV calls, and so the same bytes",
    "draft": "cachepipe, with the Pillow function of docs/fetching.md",
}
CALLS = {"threads": "in threads", "tasks": "as tasks"}

Results = dict[str, list[float]]


def picture(generator: np.random.Generator) -> bytes:
    """Detail at several scales makes a JPEG about as large as a photograph's."""
    layers = (
        Image.fromarray(generator.integers(0, 256, (3 * n, 4 * n, 3), np.uint8)).resize(SIZE)
        for n in (2, 12, 80)
    )
    pixels = np.average([np.asarray(each) for each in layers], axis=0, weights=(6, 2, 1))
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def serve(folder: Path, count: int, stack: ExitStack) -> list[str]:
    """Return the URLs. Half of the dead ones are 404s, and half are on a port that is closed."""
    generator = np.random.default_rng(0)
    for number in range(PICTURES):
        (folder / f"{number}.jpg").write_bytes(picture(generator))
    ports = free_ports(HOSTS)
    stack.enter_context(nginx(folder, "root .;" + "".join(f"listen 127.0.0.1:{p};" for p in ports)))
    (closed := stack.enter_context(socket.socket())).bind(("127.0.0.1", 0))

    def url(number: int) -> str:
        port = closed.getsockname()[1] if number % 40 == 19 else ports[number % HOSTS]
        name = "absent" if number % 40 == 39 else number % PICTURES
        return f"http://127.0.0.1:{port}/{name}.jpg?{number}"

    return list(map(url, range(count)))


def measure(work: Path, scale: float = 1.0) -> Results:
    """Each figure is that of a whole program, with its imports and its workers."""
    (folder := work / "pictures").mkdir()
    table, output, script = work / "urls.parquet", work / "thumbs", CONTESTANTS / "fetching.py"
    ours = {"CACHEPIPE_ROOT": str(output), "PYTHONPATH": str(PROJECT)}
    theirs = GUARDED | {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled"}
    results: Results = defaultdict(list)
    answers, python = {}, python_of("img2dataset")  # so all have one OpenCV
    with ExitStack() as stack:
        pq.write_table(pa.table({"url": serve(folder, max(int(URLS * scale), 40), stack)}), table)
        for name in turns(list(LABELS), ROUNDS):
            print(f"fetching: {name}", file=sys.stderr)
            is_peer = name == "img2dataset"
            measured = run([python, script, name, table, output], theirs if is_peer else ours)
            results[f"{name} seconds"].append(measured.seconds)
            results[f"{name} cpu"].append(measured.cpu_seconds)
            answers[name] = measured.result
            shutil.rmtree(output)
    if answers["same"] != answers["img2dataset"] or answers["draft"][0] != answers["same"][0]:
        raise RuntimeError(f"They gave different rows: {answers}")
    for name in turns(list(CALLS), ROUNDS):
        results[name].append(run([sys.executable, script, name], ours).result)
        shutil.rmtree(output)
    return dict(results)


def headlines(results: Results) -> Iterator[report.Headline]:
    median = {name: statistics.median(figures) for name, figures in results.items()}
    for name, label in ("same", "the same OpenCV calls"), ("draft", "the manual's function"):
        ours, theirs = median[f"{name} cpu"], median["img2dataset cpu"]
        yield report.Headline(
            f"Fetch and resize with {label}, CPU", ours, "img2dataset", theirs, 0.5
        )
    for name, label in CALLS.items():
        yield report.Headline(
            f"640 calls of 0.2 s {label}", median[name], "the calls alone", 2, 1.5
        )


def table(results: Results) -> str:
    lines = ["| | Time | CPU | Share of img2dataset's CPU |", "| --- | --- | --- | --- |"]
    for name, label in LABELS.items():
        seconds, cpu = (statistics.median(results[f"{name} {each}"]) for each in ("seconds", "cpu"))
        share = ratio(results[f"{name} cpu"], results["img2dataset cpu"]).median
        lines.append(f"| {label} | {seconds:.1f} s | {cpu:.1f} s | {share:.2f} |")
    calls = (f"{statistics.median(results[name]):.2f} s {label}" for name, label in CALLS.items())
    return "\n".join(
        [*lines, "", f"A build of 640 calls of 0.2 s, 64 at once, takes {' and '.join(calls)}."]
    )
