"""`torchtext.datasets`: the built-in datasets as `IterDataPipe`s."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from cachepipe import datasets
from cachepipe.compat.datapipes import ShardingFilter
from cachepipe.compat.datapipes.shuffling import Shuffling
from cachepipe.pipe import Dataset


class _Split(Shuffling):
    """A split in its stored order or, once a loader asks for it, in any order of all its rows."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(enabled=False)
        self.dataset = dataset

    def in_next_order(self) -> Dataset:
        return self.dataset.shuffle(self._next_seed() % 2**64) if self.enabled else self.dataset

    def __iter__(self) -> Iterator[Any]:
        yield from self.in_next_order()

    def __len__(self) -> int:
        return len(self.dataset)


class _Shard(ShardingFilter):
    """The rows that torch's filter would let through, without reading the others."""

    source_datapipe: _Split

    def rows(self) -> Dataset:
        rows = self.source_datapipe.in_next_order()
        return rows.select(slice(self.instance_id, None, self.num_of_instances))

    def __iter__(self) -> Iterator[Any]:
        yield from self.rows()


class _Indexed(torch.utils.data.Dataset[Any]):
    def __init__(self, rows: Dataset | list[Any]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice) -> Any:
        found = self._rows[index]
        return list(found) if isinstance(index, slice) else found


def to_map_style_dataset(iter_data: Iterable[Any]) -> torch.utils.data.Dataset[Any]:
    """Return the items by index. A built-in dataset stays on disk, and anything else is listed."""
    return _Indexed(iter_data.rows() if isinstance(iter_data, _Shard) else list(iter(iter_data)))


def _as_pipes(constructor: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> Any:
        made = constructor(*args, **kwargs)
        if isinstance(made, tuple):
            return tuple(_Shard(_Split(dataset)) for dataset in made)
        return _Shard(_Split(made))

    construct.__module__ = __name__
    return construct


AG_NEWS = _as_pipes(datasets.AG_NEWS)
CC100 = _as_pipes(datasets.CC100)
CNNDM = _as_pipes(datasets.CNNDM)
IMDB = _as_pipes(datasets.IMDB)
IWSLT2016 = _as_pipes(datasets.IWSLT2016)
IWSLT2017 = _as_pipes(datasets.IWSLT2017)
MNLI = _as_pipes(datasets.MNLI)
MRPC = _as_pipes(datasets.MRPC)
QNLI = _as_pipes(datasets.QNLI)
QQP = _as_pipes(datasets.QQP)
RTE = _as_pipes(datasets.RTE)
SST2 = _as_pipes(datasets.SST2)
STSB = _as_pipes(datasets.STSB)
UDPOS = _as_pipes(datasets.UDPOS)
WNLI = _as_pipes(datasets.WNLI)
AmazonReviewFull = _as_pipes(datasets.AmazonReviewFull)
AmazonReviewPolarity = _as_pipes(datasets.AmazonReviewPolarity)
CoLA = _as_pipes(datasets.CoLA)
CoNLL2000Chunking = _as_pipes(datasets.CoNLL2000Chunking)
DBpedia = _as_pipes(datasets.DBpedia)
EnWik9 = _as_pipes(datasets.EnWik9)
Multi30k = _as_pipes(datasets.Multi30k)
PennTreebank = _as_pipes(datasets.PennTreebank)
SQuAD1 = _as_pipes(datasets.SQuAD1)
SQuAD2 = _as_pipes(datasets.SQuAD2)
SogouNews = _as_pipes(datasets.SogouNews)
WikiText2 = _as_pipes(datasets.WikiText2)
WikiText103 = _as_pipes(datasets.WikiText103)
YahooAnswers = _as_pipes(datasets.YahooAnswers)
YelpReviewFull = _as_pipes(datasets.YelpReviewFull)
YelpReviewPolarity = _as_pipes(datasets.YelpReviewPolarity)

__all__ = ["to_map_style_dataset"]
__all__ += datasets.__all__
