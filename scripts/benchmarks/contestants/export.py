"""Write a corpus that is cached already. Arguments: tool, job, the corpus's folder, root."""

import json
import sys
import time
from pathlib import Path
from typing import Any


def with_cachepipe(files: list[str], root: str) -> tuple[Any, Any]:
    import pyarrow.compute  # noqa: F401

    import cachepipe.exchange.files  # noqa: F401
    from cachepipe import Pipe

    docs = Pipe(files, root=root).download().read_parquet().cache("docs")
    return docs, lambda rows, path: rows.write(path)


def with_datasets(files: list[str], root: str) -> tuple[Any, Any]:
    import datasets

    def write(rows: Any, path: Path) -> None:
        rows.to_parquet(path) if path.suffix == ".parquet" else rows.to_json(path)

    datasets.disable_progress_bars()
    return datasets.load_dataset("parquet", data_files=files, split="train", cache_dir=root), write


if __name__ == "__main__":
    tool, job, folder, root = sys.argv[1:]
    docs, write = globals()[f"with_{tool}"](sorted(map(str, Path(folder).glob("*.parquet"))), root)
    count = len(docs)
    rows = docs.shuffle(seed=0) if job.startswith("shuffled") else docs
    wall, cpu = time.perf_counter(), time.process_time()
    if job != "load":
        write(rows, Path(root, job))
    figures = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    print("\n" + json.dumps({"rows": count, **figures}))
