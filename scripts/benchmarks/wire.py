"""An epoch of real text, token ids and JPEGs over a slow link, beside litdata and Mosaic."""

import io
import pickle
import random
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from scripts.benchmarks import report
from scripts.benchmarks.contestants.over_wire import JOBS, name_of
from scripts.benchmarks.link import Link
from scripts.benchmarks.measure import CONTESTANTS, on_disk, python_of, run
from scripts.benchmarks.streamed import LATENCY, RATE, bucket_settings

ROWS, JPEGS = 30_000, 5_000  # at scale 1
ROW_CHARACTERS, ROW_IDS, VOCABULARY = 8192, 2048, 50_000
CHARACTERS = 24_000_000  # so that its ids, too, fill more than one file
TARGET = 2


def _text() -> str:
    """Return the distinct paragraphs of Python's own sources, shuffled, with no indentation."""
    folders = [sysconfig.get_path("stdlib"), *(Path(each.__file__).parent for each in (np, pa))]
    paths = (path for folder in folders for path in sorted(Path(folder).rglob("*.py")))
    own = (p for p in paths if "site-packages" not in p.parts or {"numpy", "pyarrow"} & {*p.parts})
    found: dict[str, None] = {}
    for path in own:
        parts = path.read_text("ascii", "ignore").split("\n\n")
        found |= dict.fromkeys(" ".join(part.split()) for part in parts)
    paragraphs = list(found)
    random.Random(0).shuffle(paragraphs)
    return "\n".join(paragraphs)[:CHARACTERS]


def _ids(text: str) -> np.ndarray:
    """Number the words by their frequency, as a tokenizer's ids roughly are."""
    words = re.findall(r" ?[A-Za-z]{1,12}| ?\d{1,3}| ?[^\sA-Za-z\d]{1,3}|\s", text)
    ranks = {word: rank % VOCABULARY for rank, (word, _) in enumerate(Counter(words).most_common())}
    ids = np.fromiter(map(ranks.__getitem__, words), np.uint16)
    return ids[: len(ids) // ROW_IDS * ROW_IDS].reshape(-1, ROW_IDS)


def _jpeg(seed: int) -> bytes:
    pixels = np.random.default_rng(seed).integers(0, 256, (48, 48, 3), np.uint8)
    Image.fromarray(pixels).resize((256, 256)).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def measure(work: Path, scale: float) -> dict[str, Any]:
    text, rows = _text(), max(int(ROWS * scale), 512)
    starts = range(0, len(text) - ROW_CHARACTERS, ROW_CHARACTERS)
    texts = [text[start : start + ROW_CHARACTERS] for start in starts]
    for kind, count, values in (
        ("first", 256, texts[:256]),
        ("text", rows, texts),
        ("ids", rows, _ids(text)),
        ("jpegs", max(int(JPEGS * scale), 512), list(map(_jpeg, range(500)))),
    ):
        (work / f"{kind}.pickle").write_bytes(pickle.dumps((count, values)))
    (bucket := work / "served" / "bucket").mkdir(parents=True)
    results: dict[str, Any] = {}
    for tool in JOBS:
        print(f"wire: {tool}", file=sys.stderr)
        for step in ("build", "epoch"):
            with Link(bucket.parent, in_all=RATE, latency=LATENCY) as link:
                command = [python_of("peers"), CONTESTANTS / "over_wire.py", tool, step, work]
                results |= run(command, bucket_settings(link.url, work)).result
    return {name: each | {"size": on_disk(bucket / name)[0]} for name, each in results.items()}


def headlines(results: dict[str, Any]) -> Iterator[report.Headline]:
    def seconds(*job: Any) -> float:
        return results[name_of(*job)]["seconds"]

    for kind, label in ("text", "real text"), ("ids", "token ids"):
        job, ours = f"An epoch of {label} at {RATE / 1e6:g} MB/s", seconds("cachepipe", kind, True)
        for zstd, way, most in (False, "by default", 1 / TARGET), (True, "with zstd", None):
            peers = {f"{tool}, {way}": seconds(tool, kind, zstd) for tool in ("litdata", "mosaic")}
            yield report.beside_fastest(job, ours, peers, most)
    on, off = (seconds("cachepipe", "jpegs", zstd) for zstd in (True, False))
    yield report.Headline("An epoch of JPEGs over that link", on, "Compression off", off, 1.1)


def table(results: dict[str, Any]) -> str:
    def seconds(*job: Any) -> float:
        return results[name_of(*job)]["seconds"]

    def cell(tool: str, kind: str, zstd: bool) -> str:
        ratio = seconds(tool, kind, zstd) / seconds("cachepipe", kind, True)
        size = results[name_of(tool, kind, zstd)]["size"] / 1e6
        return f"{seconds(tool, kind, zstd):.2f} s ({ratio:.2f}x), {size:.0f} MB"

    peers = [(tool, zstd) for zstd in (False, True) for tool in ("litdata", "mosaic")]
    names = [f"{tool}, with zstd" if zstd else f"{tool}, by default" for tool, zstd in peers]
    rows = [[f"An epoch at {RATE / 1e6:g} MB/s", "cachepipe", *names, f"Target: {TARGET}x"]]
    rows.append(["---"] * len(rows[0]))
    for kind in ("text", "ids"):
        best = min(seconds(tool, kind, False) for tool, _ in peers)
        verdict = "met" if best >= TARGET * seconds("cachepipe", kind, True) else "**missed**"
        cells = [cell(tool, kind, zstd) for tool, zstd in [("cachepipe", True), *peers]]
        rows.append([kind, *cells, verdict])
    notes = (
        "By default the peers get ids as int32. With zstd they get uint16, as `tokenize` stores. "
        f"JPEGs take cachepipe {cell('cachepipe', 'jpegs', True)}, and with compression off "
        f"{cell('cachepipe', 'jpegs', False)}."
    )
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", notes])
