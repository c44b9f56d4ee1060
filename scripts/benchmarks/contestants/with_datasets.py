"""Hugging Face datasets, from the archives: one pass on two processes for all the splits."""

from collections.abc import Iterator

import datasets
import numpy as np
from common import ARCHIVES, BATCH, ROOT, SPLITS, Row, compete, stories

datasets.disable_progress_bars()


def generate(archives: list[str]) -> Iterator[dict[str, object]]:
    for archive in archives:
        for split, (article, abstract) in stories(archive):
            yield {"article": article, "abstract": abstract, "split": SPLITS.index(split)}


def build() -> None:
    everything = datasets.Dataset.from_generator(
        generate, gen_kwargs={"archives": list(ARCHIVES)}, num_proc=2, cache_dir=str(ROOT / "work")
    )
    split_of = everything.data["split"].to_numpy()
    for number, split in enumerate(SPLITS):
        chosen = everything.remove_columns("split").select(np.flatnonzero(split_of == number))
        chosen.save_to_disk(ROOT / split, num_proc=2 if split == "train" else None)


def open_split(split: str) -> datasets.Dataset:
    return datasets.load_from_disk(ROOT / split)


def rows(dataset: datasets.Dataset) -> Iterator[Row]:
    for batch in dataset.iter(256):  # several times as fast as its own row iterator
        yield from zip(batch["article"], batch["abstract"], strict=True)


def batch_sizes(dataset: datasets.Dataset) -> Iterator[int]:
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    for start in range(0, len(order), BATCH):
        yield len(dataset[order[start : start + BATCH]]["article"])


if __name__ == "__main__":
    compete(build, open_split, rows, batch_sizes)
