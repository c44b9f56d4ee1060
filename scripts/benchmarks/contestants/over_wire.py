"""Text, token ids and JPEGs, written to a bucket's folder and streamed from the bucket.

Arguments: `TOOL build WORK`, or `TOOL epoch WORK`. Each does every job of that tool. Imports are
not timed. A job's rows are those in WORK/KIND.pickle, again and again, and no file holds one twice.
"""

import json
import os
import pickle
import shutil
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

FILE_BYTES, WINDOW = 8_000_000, 8  # as in from_bucket.py, whose readers these are
CAP = 3 * WINDOW * FILE_BYTES
# A job is a kind of rows, and whether they are compressed. Ours are by default. The first job is
# a few rows of text, which pays for setting up the tool's client.
PEERS_JOBS = [
    ("first", True),
    *((kind, zstd) for kind in ("text", "ids") for zstd in (False, True)),
]
JOBS = {
    "cachepipe": [
        ("first", True),
        ("text", True),
        ("ids", True),
        ("jpegs", True),
        ("jpegs", False),
    ],
    "litdata": PEERS_JOBS,
    "mosaic": PEERS_JOBS,
}


def name_of(tool: str, kind: str, zstd: bool) -> str:
    return f"{tool}-{kind}-{'zstd' if zstd else 'none'}"


def rows_of(work: Path, kind: str, zstd: bool, _: object = None) -> Iterator[dict[str, Any]]:
    """Ids have 16 bits where they are compressed, as `tokenize` stores them, and otherwise 32."""
    count, values = pickle.loads((work / f"{kind}.pickle").read_bytes())
    if kind == "ids" and not zstd:
        values = values.astype(np.int32)
    return ({"n": n, "value": values[n % len(values)]} for n in range(count))


def build_cachepipe(work: Path, name: str, kind: str, zstd: bool) -> None:
    from cachepipe import Pipe, warm

    os.environ |= {
        "CACHEPIPE_REMOTE": str(work / "served/bucket" / name),
        "CACHEPIPE_FILE_BYTES": str(FILE_BYTES),
        "CACHEPIPE_COMPRESSION": "zstd" if zstd else "none",
    }
    files = Pipe([__file__], root=work / "disk").download()
    rows = files.flat_map(partial(rows_of, work, kind, True), parallel=True)
    warm(rows.cache("rows"), keep="nothing", jobs=1)


def build_litdata(work: Path, name: str, kind: str, zstd: bool) -> None:
    from litdata.streaming.cache import Cache

    (folder := work / "served/bucket" / name).mkdir(parents=True)
    cache = Cache(str(folder), chunk_bytes=FILE_BYTES, compression="zstd" if zstd else None)
    for row in rows_of(work, kind, zstd):
        cache[row["n"]] = row
    cache.done()
    cache.merge()


def build_mosaic(work: Path, name: str, kind: str, zstd: bool) -> None:
    from mosaic import MDSWriter

    value = "str" if kind != "ids" else f"ndarray:{'uint16' if zstd else 'int32'}"
    with MDSWriter(
        out=str(work / "served/bucket" / name),
        columns={"n": "int", "value": value},
        size_limit=FILE_BYTES,
        compression="zstd" if zstd else None,
    ) as out:
        for row in rows_of(work, kind, zstd):
            out.write(row)


def main() -> None:
    import from_bucket

    tool, step, work = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    results = {}
    for kind, zstd in JOBS[tool]:
        name = name_of(tool, kind, zstd)
        if step == "build":
            globals()[f"build_{tool}"](work, name, kind, zstd)
        else:
            count, values = pickle.loads((work / f"{kind}.pickle").read_bytes())
            row_bytes = len(values[0]) * (2 if zstd else 4) if kind == "ids" else len(values[0])
            opener = getattr(from_bucket, f"epoch_{tool}")
            batches = opener(str(work / "disk" / name), CAP, 0, 1, name, row_bytes)
            results[name] = timed(batches, count, values)
        shutil.rmtree(work / "disk", ignore_errors=True)
    print("\n" + json.dumps(results))


def timed(batches: Any, count: int, values: Any) -> dict[str, float]:
    started, cpu, numbers = time.perf_counter(), time.process_time(), []
    for batch in batches():
        numbers += batch["n"].tolist()
        last = batch["value"][len(batch["n"]) - 1]
        assert list(last[-16:]) == list(values[numbers[-1] % len(values)][-16:])
    times = {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
    assert sorted(numbers) == list(range(count))
    return times


if __name__ == "__main__":
    main()
