"""Starting to stream 100 files and 150,000, as 10 TB has, beside parsing the dataset's record.

The remote is a folder and each file has one row, so only the number of files costs anything.
"""

import os
import statistics
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from cachepipe.keys import key_of
from cachepipe.remote.layout import schema_text
from cachepipe.store import Entry, EntryId, FileInfo
from cachepipe.store.entry import RECORD
from scripts.benchmarks.measure import run

FEW, MANY = 100, 150_000
ROUNDS = 3

_START = """
import itertools, json, sys, time
from cachepipe import Dataset

record, key = sys.argv[1:]
times = [time.perf_counter()]
json.loads(open(record, "rb").read())
times.append(time.perf_counter())
rows = Dataset.from_cache("rows", key=key).stream("1GB")
len(rows)
times.append(time.perf_counter())
next(iter(rows.iter_batches(8, shuffle=True)))
times.append(time.perf_counter())
steps = (end - start for start, end in itertools.pairwise(times))
print(json.dumps(dict(zip(("parse", "open", "first"), steps))))
"""


def _write_remote(remote: Path, count: int) -> Path:
    """Write what a push of `count` files would, and return the record's path."""
    entry_id, files = EntryId("datasets", key_of(count)), {}
    (folder := remote / "v1" / "datasets" / entry_id.key).mkdir(parents=True)
    schema = pa.schema({"n": pa.int64()})
    for number in range(count):
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), schema) as writer:
            writer.write(pa.record_batch([[number]], schema=schema))
        checksum = xxhash.xxh3_128_hexdigest(data := sink.getvalue())
        (folder / checksum).write_bytes(data)
        files[f"rows-{number}.arrow"] = FileInfo(data.size, checksum)
    meta = {"parts": list(files), "part_rows": [1] * count, "rows": count, "shape": "dict"}
    meta["schema"] = schema_text(schema)
    entry = Entry(
        folder=folder, id=entry_id, name="rows", created=0.0, files=files, inputs=(), meta=meta
    )
    (record := folder / RECORD).write_bytes(entry.record())
    return record


def measure(work: Path, scale: float) -> dict[str, Any]:
    results = {}
    for count in FEW, max(int(MANY * scale), 2 * FEW):
        record, runs = _write_remote(work / "remote", count), []
        os.sync()
        for number in range(ROUNDS):
            root = work / f"root-{count}-{number}"
            env = {"CACHEPIPE_REMOTE": str(work / "remote"), "CACHEPIPE_ROOT": str(root)}
            done = run([sys.executable, "-c", _START, record, record.parent.name], env, memory=True)
            runs.append(done.result | {"memory": done.peak_bytes})
        medians = {name: statistics.median(each[name] for each in runs) for name in runs[0]}
        results[f"{count:,}"] = medians | {"record": record.stat().st_size}
    return results


def table(results: dict[str, Any]) -> str:
    lines = [
        "| Files | Record | `json.loads` of it | Opening | Then the first batch | Peak memory |",
        "|" + " --- |" * 6,
    ]
    for count, each in results.items():
        times = " | ".join(f"{each[step]:.3g} s" for step in ("parse", "open", "first"))
        lines.append(
            f"| {count} | {each['record'] / 1e6:.3g} MB | {times} | {each['memory'] / 1e6:.0f} MB |"
        )
    return "\n".join(lines)
