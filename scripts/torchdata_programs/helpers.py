"""The pipes of torchtext's tutorials, and its datasets in a DataLoader."""

import torch
from torch.utils.data import DataLoader, functional_datapipe
from torchdata.datapipes.iter import IterableWrapper, IterDataPipe
from torchtext.data.functional import to_map_style_dataset
from torchtext.datasets import AG_NEWS, CNNDM


@functional_datapipe("twice_over")
class TwiceOver(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for item in self.source:
            yield from (item, item)


def numbers(count):
    return IterableWrapper(range(count))


def with_length(pipe):
    return len(pipe), list(pipe)


def program_counting(site):
    return [
        with_length(numbers(20).header()),
        with_length(numbers(3).header(5)),
        with_length(numbers(3).header(None)),
        with_length(numbers(3).enumerate(starting_index=1)),
        with_length(numbers(2).cycle(3)),
        with_length(numbers(2).cycle().header(5)),
        list(numbers(4).twice_over().header(3).enumerate()),
    ]


def program_flatmap(site):
    pairs = IterableWrapper([(1, 3), (5, 7)])
    return [
        list(numbers(4).flatmap(range)),
        list(pairs.flatmap()),
        list(pairs.flatmap(lambda stop: range(stop), input_col=0)),
        list(pairs.flatmap(lambda start, stop: range(start, stop), input_col=(0, 1))),
    ]


def program_columns(site):
    dicts = IterableWrapper([{"a": n, "b": -n} for n in range(3)]).batch(2)
    return [
        with_length(dicts.rows2columnar()),
        list(dicts.rows2columnar(["b"])),
        list(numbers(3).enumerate(7).batch(2).rows2columnar(["index", "value"])),
    ]


def program_in_memory_cache(site):
    seen = []
    pipe = numbers(3).map(lambda n: seen.append(n) or n).in_memory_cache(size=1)
    return next(iter(pipe)), list(pipe), with_length(pipe), seen


def program_map_datapipe(site):
    table = numbers(3).to_map_datapipe(lambda n: (f"key {n}", n * n))
    return len(table), table["key 2"], list(numbers(3).enumerate().to_map_datapipe().map(str))


def program_buckets(site):
    found = []
    for options in (
        {},
        {"drop_last": True, "use_in_batch_shuffle": False},
        {"sort_key": sorted},
        {"sort_key": sorted, "bucket_num": 2},
        {"sort_key": sorted, "bucket_num": 2, "use_in_batch_shuffle": False},
    ):
        torch.manual_seed(0)
        found.append(list(numbers(17).bucketbatch(batch_size=3, batch_num=2, **options)))
    return found


def with_task(row):
    return f"summarize: {row[0]}", row[1]


def program_summarization_tutorial(site):
    pipe = CNNDM(split="test", **site.dataset("CNNDM"))
    pipe = pipe.map(with_task).batch(5).rows2columnar(["article", "abstract"])
    batches = list(DataLoader(pipe, batch_size=None))
    return [(list(batch), len(batch["article"]), site.summary(batch)) for batch in batches]


def program_classification_tutorial(site):
    train, test = AG_NEWS(**site.dataset("AG_NEWS"))
    first, rows = next(iter(train)), list(train)
    indexed = to_map_style_dataset(test)
    shuffled = list(DataLoader(train, batch_size=None, shuffle=True))
    return [
        first,
        (len(indexed), indexed[-1], indexed[1:3]),
        [labels.tolist() for labels, _ in DataLoader(test, batch_size=3, num_workers=2)],
        sorted(map(tuple, shuffled)) == sorted(rows) != list(map(tuple, shuffled)),
    ]
