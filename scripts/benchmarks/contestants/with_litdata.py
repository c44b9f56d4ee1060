"""litdata: its chunk writer is fed directly, so one pass on two processes serves all splits."""

import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from common import ARCHIVES, BATCH, ROOT, SPLITS, compete, stories
from litdata import StreamingDataset
from litdata.streaming import Cache


def writer(split: str) -> Cache:
    (ROOT / split).mkdir(parents=True, exist_ok=True)
    return Cache(str(ROOT / split), chunk_bytes="64MB")


def convert(archive: str) -> None:
    os.environ["DATA_OPTIMIZER_GLOBAL_RANK"] = str(ARCHIVES.index(archive))
    writers = {split: (writer(split), itertools.count()) for split in SPLITS}
    for split, row in stories(archive):
        cache, numbers = writers[split]
        cache[next(numbers)] = row
    for cache, _ in writers.values():
        cache.done()


def build() -> None:
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(convert, ARCHIVES))
    for split in SPLITS:
        writer(split).merge(num_workers=len(ARCHIVES))


def batch_sizes(dataset: StreamingDataset) -> Iterator[int]:
    dataset.set_shuffle(True)
    rows = iter(dataset)
    # Its __iter__ starts the epoch again, so islice must not see it.
    drawn = iter(lambda: next(rows, None), None)
    return iter(lambda: len(list(itertools.islice(drawn, BATCH))), 0)


if __name__ == "__main__":
    compete(build, lambda split: StreamingDataset(str(ROOT / split)), iter, batch_sizes)
