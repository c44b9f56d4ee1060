"""One build of a job, in the working folder. Arguments: the tool, and the job.

It prints the build's seconds and CPU seconds, its calls, and a checksum of its rows. The tool
"without" is cachepipe with no reuse at all.
"""

import glob
import json
import os
import sys
import time
import zlib
from typing import Any

import numpy  # noqa: F401 (`datasets` imports both before the clock starts)
import pyarrow  # noqa: F401


def score(text: str) -> int:
    """Take a millisecond of CPU, and count the call where no key sees it."""
    end = time.thread_time() + 0.001
    os.write(COUNTER, b".")
    while time.thread_time() < end:
        pass
    return zlib.crc32(text.encode())


def scored(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "score": score(row["text"])}


def rescored(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "score": score(row["text"]) + 1}


def of_file(member: Any) -> dict[str, Any]:
    return scored({"text": member.read().decode()})


def cheap(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "score": len(row["text"])}


def with_cachepipe(job: str) -> Any:
    if job == "folder":
        return Pipe(["folder"]).download().extract().map(of_file, parallel=1).cache(job)
    if job == "file":
        return Pipe(cachepipe.load("./file.jsonl")).map(scored, parallel=1).cache(job)
    if job == "cheap":
        return Pipe(["cheap.jsonl"]).download().read_jsonl().map(cheap, parallel=1).cache(job)
    days = Pipe(sorted(glob.glob("chain/*"))).download().read_jsonl()
    return Pipe(days.map(scored, parallel=1).cache("first")).map(rescored, parallel=1).cache(job)


def with_datasets(job: str) -> Any:
    options = {"split": "train", "cache_dir": "cache"}
    if job == "folder":
        files = sorted(glob.glob("folder/*"))
        return datasets.load_dataset("text", data_files=files, sample_by="document", **options).map(
            scored
        )
    files = ["file.jsonl"] if job == "file" else sorted(glob.glob("chain/*"))
    rows = datasets.load_dataset("json", data_files=files, **options).map(scored)
    return rows if job == "file" else rows.map(rescored)


if __name__ == "__main__":
    tool, job = sys.argv[1:]
    COUNTER = os.open("calls", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    if tool == "datasets":
        import datasets

        datasets.disable_progress_bars()
    else:
        import cachepipe
        from cachepipe import Pipe
        from cachepipe.plan.nodes import Stage

        if tool == "without":
            Stage.starts_a_run = False
    started, cpu = time.perf_counter(), time.process_time()
    count = len(dataset := (with_datasets if tool == "datasets" else with_cachepipe)(job))
    took = {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
    checksum = zlib.crc32(repr(list(map(int, dataset["score"]))).encode())
    print(json.dumps(took | {"calls": os.path.getsize("calls"), "rows": [count, checksum]}))
