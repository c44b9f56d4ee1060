"""cachepipe's warm steps. Its build is `cachepipe warm`, and its first row a one-liner."""

import tomllib
from collections.abc import Iterator

import numpy as np
from common import BATCH, ROOT, compete

from cachepipe import Dataset, Source
from cachepipe.datasets import CNNDM


def open_split(split: str) -> Dataset:
    (entry,) = tomllib.loads(ROOT.with_name("warm.toml").read_text())["datasets"]
    sources = {name: Source(**place) for name, place in entry["sources"].items()}
    dataset = CNNDM(root=ROOT, split=split, sources=sources)
    assert dataset.is_warm() and len(dataset)
    return dataset


def batch_sizes(dataset: Dataset) -> Iterator[int]:
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    for start in range(0, len(order), BATCH):
        yield len(dataset.__getitems__(order[start : start + BATCH]))


if __name__ == "__main__":
    compete(NotImplementedError, open_split, iter, batch_sizes)
