"""Jobs on the columns of cached tables. Arguments: tool, the tables' folder, root, jobs."""

import json
import os
import random
import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

SORTED = {"score": "short", "url": "short", "label": "short", "text": "long", "part0": "mixed"}
READS = 20_000
VERBS = {"cachepipe": "", "datasets": ("add", "sort", "count", "index"), "lance": "add"}


class Cachepipe:
    def __init__(self) -> None:
        import cachepipe.engine.build.miss  # as the peers have imported all of theirs
        import cachepipe.exchange.hugging_face
        import cachepipe.table.order.sorting  # noqa: F401

    def open(self, path: Path, root: Path) -> Any:
        from cachepipe import Pipe

        return Pipe([path], root=root).download().read_parquet().cache(path.stem)

    def add(self, docs: Any, name: str) -> Any:
        from cachepipe import Pipe

        scored = Pipe(docs).map(lambda row: {name: len(row["text"])}, parallel=True)
        return docs.with_columns(scored.cache(name))

    def values(self, rows: Any, name: str) -> list[Any]:
        return rows[:1000][name].tolist()

    def count(self, rows: Any, name: str) -> dict[Any, int]:
        return rows.counts(name)

    def view(self, rows: Any) -> Any:
        rows = rows.with_columns(rank=np.arange(len(rows))).rename_columns({"url": "link"})
        return rows.select(np.random.default_rng(0).permutation(len(rows)))


class Datasets:
    def open(self, path: Path, root: Path) -> Any:
        import datasets

        datasets.disable_progress_bars()
        return datasets.Dataset.from_parquet(str(path), cache_dir=str(root))

    def add(self, docs: Any, name: str) -> Any:
        scores = lambda texts: {name: list(map(len, texts))}  # noqa: E731
        return docs.map(scores, batched=True, input_columns="text")

    def values(self, rows: Any, name: str) -> list[Any]:
        return rows[:1000][name]

    def count(self, rows: Any, name: str) -> dict[Any, int]:
        return dict(Counter(rows[name][:]).most_common())

    def view(self, rows: Any) -> Any:
        rows = rows.add_column("rank", np.arange(len(rows))).rename_column("url", "link")
        return rows.select(np.random.default_rng(0).permutation(len(rows)))


class Lance:
    def open(self, path: Path, root: Path) -> Any:
        import lance
        import pyarrow.parquet as pq

        if not (root / path.stem).exists():
            lance.write_dataset(pq.read_table(path), root / path.stem)
        return lance.dataset(root / path.stem)

    def add(self, docs: Any, name: str) -> Any:
        import lance
        import pyarrow as pa

        @lance.batch_udf(pa.schema({name: pa.int64()}))
        def scores(batch: pa.RecordBatch) -> pa.RecordBatch:
            return pa.record_batch({name: list(map(len, batch["text"].to_pylist()))})

        docs.add_columns(scores, read_columns=["text"])
        return docs

    def values(self, rows: Any, name: str) -> list[Any]:
        return rows.head(1000)[name].to_pylist()


def cpu_seconds() -> float:
    total = time.process_time() + sum(os.times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total


@contextmanager
def most_memory(figures: dict[str, Any]) -> Iterator[None]:
    """Note by how much the resident memory that is not mapped files grows."""

    def held() -> int:
        info = psutil.Process().memory_info()
        return info.rss - info.shared

    def watch() -> None:
        while not ended.wait(0.02):
            peaks.append(held())

    peaks, ended = [held()], threading.Event()
    (thread := threading.Thread(target=watch)).start()
    yield
    ended.set()
    thread.join()
    figures["memory"] = max(*peaks, held()) - peaks[0]


def timed(figures: dict[str, Any], count: int, call: Callable[[], Any]) -> Any:
    os.sync()  # so that nobody pays for earlier writes
    cpu, wall = cpu_seconds(), time.perf_counter()
    result = call()
    figures["wall"] = (time.perf_counter() - wall) / count
    figures["cpu"] = (cpu_seconds() - cpu) / count
    return result


def joined(rows: Any) -> dict[str, Any]:
    """No peer has a join, so it is set beside a plain loop over the same view."""
    from cachepipe import Pipe

    figures, loop = dict[str, Any](), dict[str, Any]()
    shuffled = rows.shuffle(0)
    pairs = Pipe(rows.select_columns("id")).join(shuffled, "id")
    timed(loop, len(rows), lambda: sum(1 for row in shuffled if row["id"] >= 0))
    right = timed(figures, len(rows), lambda: sum(a["id"] == b["id"] for a, b in pairs))
    if right != len(rows):
        raise RuntimeError(f"Only {right} of {len(rows)} rows got their match.")
    return figures | {"loop": loop["cpu"], "answer": right}


def converted(rows: Any, root: Path) -> dict[str, Any]:
    import datasets

    figures = dict[str, Any]()
    datasets.config.HF_DATASETS_CACHE = folder = root / "converted"
    with most_memory(figures):
        theirs = timed(figures, len(rows), rows.to_datasets)
    if theirs[-1] != rows[-1]:
        raise RuntimeError("to_datasets gave other rows.")
    return figures | {"written": bytes_in(folder), "answer": len(theirs)}


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def run_job(tool: Any, job: str, folder: Path, root: Path) -> dict[str, Any]:
    verb, *_, subject = job.split()
    table = SORTED[subject] if verb in ("sort", "count") else subject.replace("view", "short")
    rows, figures = tool.open(folder / f"{table}.parquet", root), dict[str, Any]()
    count = len(rows)
    if verb == "add":
        name, before = f"score{os.getpid()}", bytes_in(root)  # A new name finds nothing cached.
        answer = tool.values(timed(figures, count, lambda: tool.add(rows, name)), name)
        figures["written"] = bytes_in(root) - before
    elif verb == "sort":
        options = {"load_from_cache_file": False} if isinstance(tool, Datasets) else {}
        with most_memory(figures):
            answer = tool.values(timed(figures, count, lambda: rows.sort(subject, **options)), "id")
    elif verb == "join":
        return joined(rows)
    elif verb == "convert":
        return converted(rows, root)
    elif verb == "count":
        with most_memory(figures):
            answer = list(timed(figures, count, lambda: tool.count(rows, subject)).items())[:1000]
    else:
        rows = tool.view(rows) if subject == "view" else rows
        chosen = random.Random(0).choices(range(count), k=200 if subject == "wide" else READS)
        answer = [rows[at] for at in chosen][:100]  # Each tool has read these pages once.
        timed(figures, len(chosen), lambda: sum(1 for at in chosen if rows[at]))
    return figures | {"answer": zlib.crc32(repr(answer).encode())}


if __name__ == "__main__":
    name, folder, root, *jobs = sys.argv[1:]
    tool = globals()[name.capitalize()]()
    jobs = [job for job in jobs if job.startswith(VERBS[name])]
    print("\n" + json.dumps({job: run_job(tool, job, Path(folder), Path(root)) for job in jobs}))
