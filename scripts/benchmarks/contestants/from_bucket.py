"""Rows that are sorted by class, written to a bucket's folder and streamed from the bucket.

Arguments: `TOOL build FOLDER ROWS`, or `TOOL epoch DISK CAP RANK RANKS`. Imports are not timed.
Every tool has files of one size and the same cap, and reads in one process.
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

ROW_BYTES, FILE_BYTES, WINDOW = 25_000, 8_000_000, 8
BATCH, CLASSES = 256, 100

Open = Callable[[], Iterable[dict[str, Any]]]


def rows_in(numbers: range, count: int) -> Iterator[dict[str, Any]]:
    for n in numbers:
        yield {"n": n, "label": n * CLASSES // count, "jpg": random.Random(n).randbytes(ROW_BYTES)}


def build_cachepipe(folder: str, count: int) -> None:
    os.environ |= {"CACHEPIPE_REMOTE": folder, "CACHEPIPE_FILE_BYTES": str(FILE_BYTES)}
    from cachepipe import Pipe, warm

    def rows(file: Any) -> Iterator[dict[str, Any]]:
        return rows_in(range(count), count)

    with tempfile.TemporaryDirectory() as root:
        pipe = Pipe([__file__], root=root).download().flat_map(rows, parallel=True)
        warm(pipe.cache("rows"), keep="nothing", jobs=1)


def build_litdata(folder: str, count: int) -> None:
    from litdata import optimize

    rows = partial(rows_in, count=count)
    optimize(rows, [range(count)], folder, chunk_bytes=FILE_BYTES, num_workers=1)


def build_mosaic(folder: str, count: int) -> None:
    from mosaic import MDSWriter

    columns = {"n": "int", "label": "int", "jpg": "bytes"}
    with MDSWriter(out=folder, columns=columns, size_limit=FILE_BYTES) as out:
        for row in rows_in(range(count), count):
            out.write(row)


def epoch_cachepipe(
    disk: str, cap: int, rank: int, ranks: int, folder: str, row_bytes: int
) -> Open:
    os.environ |= {"CACHEPIPE_REMOTE": f"s3://bucket/{folder}", "CACHEPIPE_ROOT": disk}
    import s3fs  # noqa: F401

    from cachepipe import Dataset
    from cachepipe.torch import loader

    def batches() -> Iterable[dict[str, Any]]:
        rows = Dataset.from_cache("rows").stream(cap, window=WINDOW)
        return loader(rows, BATCH, shuffle=True, rank=rank, world_size=ranks, remainder="exact")

    return batches


def epoch_litdata(disk: str, cap: int, rank: int, ranks: int, folder: str, row_bytes: int) -> Open:
    import boto3  # noqa: F401
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no argument for this

    def batches() -> Iterable[dict[str, Any]]:
        rows = StreamingDataset(
            f"s3://bucket/{folder}",
            cache_dir=disk,
            shuffle=True,
            max_cache_size=cap,
            max_pre_download=WINDOW,
            storage_options={"endpoint_url": os.environ["AWS_ENDPOINT_URL"]},
        )
        return StreamingDataLoader(rows, batch_size=BATCH)

    return batches


def epoch_mosaic(disk: str, cap: int, rank: int, ranks: int, folder: str, row_bytes: int) -> Open:
    import boto3  # noqa: F401
    from mosaic import StreamingDataset
    from torch.utils.data import DataLoader

    def batches() -> Iterable[dict[str, Any]]:
        rows = StreamingDataset(
            remote=f"s3://bucket/{folder}",
            local=disk,
            shuffle=True,
            cache_limit=cap,
            batch_size=BATCH,
            # By default it shuffles among more rows than the cap holds. These match our window.
            shuffle_block_size=WINDOW * FILE_BYTES // row_bytes,
            num_canonical_nodes=1,
        )
        return DataLoader(rows, batch_size=BATCH)

    return batches


def timed(batches: Open) -> dict[str, Any]:
    started, times, numbers, classes = time.perf_counter(), [], [], []
    for batch in batches():
        times.append(time.perf_counter() - started)
        numbers += batch["n"].tolist()
        classes.append(len(set(batch["label"].tolist())))
        assert all(len(image) == ROW_BYTES for image in batch["jpg"])
    spread = statistics.mean(classes)
    return {"first": times[0], "seconds": times[-1], "classes": spread, "numbers": numbers}


if __name__ == "__main__":
    tool, step, folder, *counts = sys.argv[1:]
    more = (tool, ROW_BYTES) if step == "epoch" else ()
    made = globals()[f"{step}_{tool}"](folder, *map(int, counts), *more)
    print("\n" + json.dumps(timed(made) if step == "epoch" else {}))
