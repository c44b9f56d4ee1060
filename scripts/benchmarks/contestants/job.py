"""One of the main jobs, by public names alone. Arguments: the job, the data's folder and its URL.

Prints a result that every version must agree on, and the seconds since `import cachepipe`.
"""

import json
import random
import sys
import time
from pathlib import Path

from cachepipe import Dataset, Pipe, Source, warm

JOB, DATA, URL = sys.argv[1], Path(sys.argv[2]), sys.argv[3]


def rows_after(status: str, dataset: Dataset, **options: str) -> int:
    (warmed,) = warm(dataset, **options)
    if warmed.status != status:
        raise RuntimeError(f"{JOB}: expected the status {status}, and got {warmed.status}")
    return warmed.rows


def local(name: str) -> Pipe:
    return Pipe([DATA / name]).download()


def reviews() -> Dataset:
    return local("reviews.parquet").read_parquet().cache("reviews")


def small_files() -> Dataset:
    files = Pipe(Source.glob(f"{DATA}/small/*/*")).download()
    return files.map(lambda file: (file.name, file.read())).cache("files")


def word_lengths(line: str) -> dict[str, list[int]]:
    return {"lengths": [len(word) for word in line.split()]}


def parts(count: int) -> Dataset:
    lines = Pipe([f"{URL}/part-{n}.txt" for n in range(count)]).download().read_lines()
    return lines.map(word_lengths, parallel=True).cache("parts")


def epoch(dataset: Dataset, column: str, epochs: int) -> int:
    passes = (dataset.iter_batches(32, shuffle=True, epoch=n) for n in range(epochs))
    return sum(len(batch[column]) for batches in passes for batch in batches)


def random_rows(dataset: Dataset) -> int:
    numbers = random.Random(0).choices(range(len(dataset)), k=len(dataset) // 2)
    return sum(len(dataset[number]["text"]) for number in numbers)


def json_lines(name: str) -> int:
    return rows_after("built", local(f"{name}.jsonl").read_jsonl().cache(name))


JOBS = {
    "csv": lambda: rows_after("built", local("reviews.csv").read_csv(header=True).cache("csv")),
    "flat": lambda: json_lines("reviews"),
    "regular": lambda: json_lines("regular"),
    "irregular": lambda: json_lines("irregular"),
    "parquet": lambda: rows_after("built", reviews()),
    "epoch": lambda: epoch(reviews(), "text", 2),
    "index": lambda: random_rows(reviews()),
    "files": lambda: rows_after("built", small_files()),
    "files-hit": lambda: rows_after("hit", small_files()),
    "download": lambda: [file.name for file in Pipe([f"{URL}/large"]).download()],
    "keep-nothing": lambda: len(warm(parts(8), keep="nothing")),
    "stream": lambda: epoch(Dataset.from_cache("parts").stream("1GB"), "lengths", 2),
    "sources": lambda: rows_after("built", parts(7)),
    "add": lambda: rows_after("built", parts(8)),
}

if __name__ == "__main__":
    started = time.perf_counter()
    result = JOBS[JOB]()
    print(json.dumps({"result": result, "seconds": time.perf_counter() - started}))
