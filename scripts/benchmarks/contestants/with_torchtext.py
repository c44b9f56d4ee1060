"""torchtext 0.18 on torchdata 0.9."""

import json
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

from common import BATCH, ROOT, SPLITS, URL, compete

warnings.simplefilter("ignore")
# Its compiled extension does not load on today's torch, and the datasets do not use it.
sys.modules["torchtext._extension"] = types.ModuleType("torchtext._extension")
from torch.utils.data import DataLoader  # noqa: E402
from torchtext.datasets import cnndm  # noqa: E402

cnndm.MD5.update(json.loads(ROOT.with_name("md5.json").read_text()))
cnndm.URL.update({publisher: f"{URL}/{name}" for publisher, name in cnndm.PATH_LIST.items()})
cnndm.SPLIT_LIST.update({key: f"{URL}/{key}.txt" for key in cnndm.SPLIT_LIST})


def open_split(split: str) -> Any:
    return cnndm.CNNDM(root=str(ROOT), split=split)


def build() -> None:
    for split in SPLITS:  # only a whole pass fills its cache
        for _ in open_split(split):
            pass


def batch_sizes(pipe: Any) -> Iterator[int]:
    return map(len, DataLoader(pipe, BATCH, shuffle=True, collate_fn=list))


if __name__ == "__main__":
    compete(build, open_split, iter, batch_sizes)
