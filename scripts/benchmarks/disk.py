"""The disk that a cache takes, at its peak and at the end, with all kept and with `--keep rows`."""

import hashlib
import io
import json
import os
import random
import shutil
import sys
import tarfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cachepipe.store.upkeep.inventory import files_under
from scripts.benchmarks import stand_in
from scripts.benchmarks.cnndm import Contest, serving
from scripts.benchmarks.contestants.common import ARCHIVES
from scripts.benchmarks.measure import CONTESTANTS, PROJECT, on_disk
from scripts.benchmarks.trees import Tree

TARS, SAMPLES = 32, 300  # samples in each tar at scale 1, of about 110 kB like ImageNet's
KEEPS = ("all", "rows")

Figures = dict[str, Any]
Results = dict[str, dict[str, Figures]]


def make_tars(folder: Path, count: int) -> list[Path]:
    folder.mkdir()
    generator, paths = random.Random(0), [folder / f"{n:06}.tar" for n in range(TARS)]
    for path in paths:
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
            for number in range(count):
                image = generator.randbytes(generator.randint(20_000, 200_000))
                for field, data in ("jpg", image), ("cls", b"%d" % (number % 1000)):
                    info = tarfile.TarInfo(f"{path.stem}-{number}.{field}")
                    info.size = len(data)
                    tar.addfile(info, io.BytesIO(data))
    return paths


def _note_peaks(root: Path, peaks: list[int], ended: threading.Event) -> None:
    while not ended.wait(0.02):
        peaks.append(sum({s.st_ino: s.st_blocks * 512 for s in files_under(root)}.values()))


def _warm(
    tree: Tree, words: Sequence[object], env: dict[str, str], root: Path, keep: str
) -> Figures:
    shutil.rmtree(root, ignore_errors=True)
    os.sync()  # so that nobody pays for the writes of the one before
    peaks, ended = [0], threading.Event()
    watcher = threading.Thread(target=_note_peaks, args=(root, peaks, ended))
    watcher.start()
    try:
        command = ["-m", "cachepipe", "warm", *words, "--keep", keep, "--root", root, "--json"]
        warmed = tree.run(command, env)
    finally:
        ended.set()
        watcher.join()
    datasets, end = json.loads(warmed.printed)["datasets"], on_disk(root)[0]
    return {
        "count": sum(dataset["rows"] for dataset in datasets),
        "rows": sum(dataset["size"] for dataset in datasets),
        "end": end,
        "peak": max(*peaks, end),
        "seconds": warmed.seconds,
    }


def _of_sources(paths: list[Path]) -> Figures:
    sizes = [path.stat().st_size for path in paths]
    return {"sources": sum(sizes), "largest": max(sizes)}


def _tars(tree: Tree, work: Path, scale: float) -> Results:
    count, root = max(1, round(SAMPLES * scale)), work / "root"
    paths, results = make_tars(work / "tars", count), {}
    pins = [f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}" for path in paths]
    with serving(work / "tars") as url:
        for label, digests in ("pinned", pins), ("unpinned", [None] * TARS):
            places = [
                {"url": f"{url}/{path.name}", "digest": digest}
                for path, digest in zip(paths, digests, strict=True)
            ]
            words = [f"{CONTESTANTS / 'disk_tars.py'}:samples"]
            env = {"BENCHMARK_SOURCES": json.dumps(places)}
            both = {k: _warm(tree, words, env, root, k) | _of_sources(paths) for k in KEEPS}
            if {figures["count"] for figures in both.values()} != {TARS * count}:
                raise RuntimeError(f"The tars hold {TARS * count} samples, but gave {both}")
            results[f"{TARS} plain tars, {label}"] = both
    shutil.rmtree(work / "tars")
    return results


def _cnndm(tree: Tree, work: Path, scale: float) -> Results:
    data, both = stand_in.kept_beside(work, scale), {}
    with serving(data) as url:
        contest = Contest(data, work, url, tree)
        for keep in KEEPS:
            figures = _warm(tree, ["-c", work / "warm.toml"], contest.env, contest.root, keep)
            contest.check()
            both[keep] = figures | _of_sources([data / name for name in ARCHIVES])
    return {"CNN/DailyMail": both}


def measure(work: Path, scale: float = 1.0) -> Results:
    """Return the bytes by dataset and `keep`. CNN/DailyMail's files are kept beside `work`."""
    tree = Tree(PROJECT, sys.executable)
    results = _tars(tree, work, scale) | _cnndm(tree, work, scale)
    shutil.rmtree(work / "root")
    return results


def table(results: Results) -> str:
    lines = [
        "| Dataset | Keep | At the end | Beside the sources | Beside the rows | At the peak "
        "| Peak over the rows | Time |",
        "| --- | --- | --- | --- | --- | --- | --- | --- |",
    ]
    for name, both in results.items():
        for keep, each in both.items():
            end, over = each["end"], (each["peak"] - each["rows"]) / each["largest"]
            lines.append(
                f"| {name} | {keep} | {end / 1e6:,.0f} MB | {end / each['sources']:.2f}x "
                f"| {end / each['rows']:.3f}x | {each['peak'] / 1e6:,.0f} MB "
                f"| {over:.1f} sources | {each['seconds']:.1f} s |"
            )
    note = "The peak is sampled every 20 ms. Its excess is in units of the largest source."
    return "\n".join([*lines, "", note])
