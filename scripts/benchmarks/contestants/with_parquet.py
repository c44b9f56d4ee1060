"""Hugging Face datasets, from Parquet files that someone else has already parsed and split."""

import json
from concurrent.futures import ThreadPoolExecutor

import datasets
from common import ROOT, URL, compete, download
from with_datasets import batch_sizes, rows

FILES = json.loads(ROOT.with_name("parquet.json").read_text())


def load(split: str | None) -> datasets.Dataset:
    # Not load_dataset("parquet"), which reports each use to a server.
    paths = {s: [str(ROOT / "downloads" / name) for name in names] for s, names in FILES.items()}
    loaded = datasets.DatasetDict.from_parquet(paths, cache_dir=str(ROOT / "work"), num_proc=2)
    return loaded[split] if split else loaded


def build() -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download, [f"{URL}/{name}" for names in FILES.values() for name in names]))
    load(None)


if __name__ == "__main__":
    compete(build, load, rows, batch_sizes)
