"""A cold build of a large CSV dataset against torchtext's first pass over the same file.

The rows are invented, in the size and layout of Amazon's reviews, and are read as a bare file
(AG_NEWS) and from an archive (AmazonReviewPolarity). Each side runs in a new process, starts from
the file on disk, and checks its usual digest: SHA-256 for cachepipe, MD5 for torchtext. cachepipe's
time includes its imports, and torchtext's does not.
"""

import csv
import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
import types
import warnings
from collections.abc import Iterable
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

TARGET = 1 / 10
FOLDER = "amazon_review_polarity_csv"
FILES = {"AG_NEWS": "train.csv", "AmazonReviewPolarity": f"{FOLDER}.tar.gz"}


def invented_rows() -> bytes:
    """About 4 MB, to be repeated: far more than gzip's window, so it packs as prose does."""
    rng = random.Random(2015)
    letters = "eeettaaooiinnsshhrrdlcumwfgypbvk"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(30_000)]
    words[400], words[900], words[30] = '"so-called"', "café", "well,"
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for _ in range(9_000):
        lengths = rng.randint(2, 7), rng.randint(20, 115)
        fields = (" ".join(rng.choices(words, cum_weights=weights, k=k)) for k in lengths)
        writer.writerow([rng.randint(1, 2), *fields])
    return text.getvalue().encode()


def write_files(folder: Path, megabytes: int) -> None:
    from isal import igzip

    rows = invented_rows()
    with open(folder / FILES["AG_NEWS"], "wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(rows)
    with (
        igzip.open(folder / FILES["AmazonReviewPolarity"], "wb", 3) as packed,
        tarfile.open(fileobj=packed, mode="w", copybufsize=2**20) as tar,
    ):
        tar.add(folder / FILES["AG_NEWS"], f"{FOLDER}/train.csv")


def timed_pass(rows: Iterable[tuple[int, str]]) -> tuple[float, str]:
    """Return the time spent drawing the rows, and their digest, which is not timed."""
    digest, seconds, started = hashlib.sha256(), 0.0, time.perf_counter()
    rows = iter(rows)
    while block := list(islice(rows, 500)):
        seconds += time.perf_counter() - started
        digest.update("".join(f"{label!r} {text}\n" for label, text in block).encode())
        started = time.perf_counter()
    return seconds, digest.hexdigest()


def run_cachepipe(name: str, file: Path, digest: str, root: Path) -> tuple[float, str]:
    started = time.perf_counter()
    import cachepipe.datasets

    sources = {file.name: cachepipe.Source(str(file), digest=f"sha256:{digest}")}
    dataset = getattr(cachepipe.datasets, name)(root, "train", sources=sources)
    cachepipe.warm(dataset)
    return time.perf_counter() - started, timed_pass(dataset)[1]


def run_torchtext(name: str, file: Path, digest: str, root: Path) -> tuple[float, str]:
    warnings.simplefilter("ignore")
    # Its compiled extension does not load on today's torch, and the datasets do not use it.
    sys.modules["torchtext._extension"] = types.ModuleType("torchtext._extension")
    from torchtext import datasets

    folder = root / "datasets" / name
    folder.mkdir(parents=True)
    (folder / file.name).hardlink_to(file)
    datasets.ag_news.MD5["train"] = datasets.amazonreviewpolarity.MD5 = digest
    return timed_pass(getattr(datasets, name)(root=str(root), split="train"))


def race(name: str, file: Path, megabytes: int) -> list[Any]:
    from scripts.benchmarks.measure import python_of  # torchtext's Python runs this file too

    def run(python: str, side: str, algorithm: str) -> tuple[float, str]:
        with open(file, "rb") as stream:
            digest = hashlib.file_digest(stream, algorithm).hexdigest()
        with tempfile.TemporaryDirectory(dir=file.parent) as root:
            command = [python, "-P", __file__, side, name, file, digest, root]
            return json.loads(subprocess.check_output(command))

    ours, our_rows = run(python_of("run"), "cachepipe", "sha256")
    peer, peer_rows = run(python_of("torchtext"), "torchtext", "md5")
    if our_rows != peer_rows:
        sys.exit(f"{name}: cachepipe's rows differ from torchtext's.")
    packing = "a bare file" if file.suffix == ".csv" else "a .tar.gz"
    job = f"Cold build of {megabytes:,} MB of CSV, from {packing}"
    return [job, ours, "torchtext, first pass", peer, TARGET]


def measure(work: Path, scale: float) -> list[Any]:
    write_files(work, megabytes := max(1, round(1000 * scale)))
    os.sync()  # so that neither side waits for these to reach the disk
    return [race(name, work / file, megabytes) for name, file in FILES.items()]


def table(results: list[Any]) -> str:
    from scripts.benchmarks.report import Headline, headline_table

    return headline_table(Headline(*row) for row in results)


if __name__ == "__main__":
    side, name, file, digest, root = sys.argv[1:]
    run_side = run_cachepipe if side == "cachepipe" else run_torchtext
    print(json.dumps(run_side(name, Path(file), digest, Path(root))))
