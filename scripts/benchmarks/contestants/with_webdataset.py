"""webdataset: the archives are repacked as shards of one JSON member a row, on two processes."""

import json
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import webdataset
from common import ARCHIVES, BATCH, ROOT, SPLITS, Row, compete, stories


def repack(archive: str) -> None:
    with ExitStack() as stack:
        ROOT.mkdir(exist_ok=True)
        writers = {
            split: stack.enter_context(
                webdataset.ShardWriter(f"{ROOT}/{split}-{archive}-%03d.tar", verbose=0, mtime=0)
            )
            for split in SPLITS
        }
        for number, (split, row) in enumerate(stories(archive)):
            writers[split].write({"__key__": str(number), "json": json.dumps(row).encode()})


def build() -> None:
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(repack, ARCHIVES))


def open_split(split: str) -> list[str]:
    return sorted(map(str, ROOT.glob(f"{split}-*.tar")))


def rows(shards: list[str]) -> Iterator[Row]:
    for sample in webdataset.WebDataset(shards, shardshuffle=False):
        yield json.loads(sample["json"])


def batch_sizes(shards: list[str]) -> Iterator[int]:
    samples = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(1000)
    return map(len, samples.map(lambda s: json.loads(s["json"])).batched(BATCH, collation_fn=list))


if __name__ == "__main__":
    compete(build, open_split, rows, batch_sizes)
