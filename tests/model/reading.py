"""Ways to read a dataset, each compared with the oracle's rows."""

import os
import pickle
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import zip_longest
from unittest import mock

import cloudpickle
import pyarrow as pa

from cachepipe import Pipe, load
from tests.model.oracle.values import Refused, Unspecified, columns_of, store


def assert_same(got, expected, what="row"):
    """Compare by `repr`, which tells 3 from 3.0 and True from 1, and shows the order of keys."""
    got, expected = list(map(repr, got)), list(map(repr, expected))
    for number, (ours, right) in enumerate(zip_longest(got, expected, fillvalue="nothing")):
        if ours != right:
            raise AssertionError(
                f"{what} {number} differs (of {len(got)}; the oracle has {len(expected)})\n"
                f"  cachepipe: {ours[:1000]}\n  oracle:    {right[:1000]}"
            )


def in_order(rng, dataset, expected):
    assert_same(dataset, expected)
    assert len(dataset) == len(expected)
    if expected.typing.names and (len(expected) or not expected.typing.is_mapped):
        assert_same(dataset.columns, expected.typing.names, "column")


def _some_indices(rng, expected):
    return [rng.randrange(-len(expected), len(expected)) for _ in expected.rows[:12]]


def by_index(rng, dataset, expected):
    indices = _some_indices(rng, expected)
    assert_same([dataset[index] for index in indices], expected.select(indices))
    assert_same(dataset.__getitems__(indices), expected.select(indices))


def _assert_batch(batch, expected):
    columns = columns_of(store(expected.rows, expected.typing)[0], expected.typing.names)
    assert_same(batch, columns, "column")
    for name, values in columns.items():
        got = batch[name] if isinstance(batch[name], list) else batch[name].tolist()
        assert_same(got, values, f"in the batch's column {name!r}, value")


def by_take(rng, dataset, expected):
    if indices := _some_indices(rng, expected):
        with suppress(Refused, Unspecified):
            store(expected.rows, expected.typing)
            _assert_batch(dataset.take(indices), expected.select(indices))


def by_column(rng, dataset, expected):
    with suppress(Refused, Unspecified):
        rows = store(expected.rows, expected.typing)[0]
        if not rows or repr(rows) != repr(expected.rows):
            return
        name, values = rng.choice(list(columns_of(rows, expected.typing.names).items()))
        got = dataset[name]
        assert_same(got if isinstance(got, list) else got.tolist(), values, f"in {name!r}, value")
        if set(map(type, values)) <= {str, int, bytes, type(None)}:
            assert_same(dataset.counts(name).items(), Counter(values).most_common(), "count")


def in_batches(rng, dataset, expected):
    size = max(rng.randint(1, 9), len(expected) // 5)
    with suppress(Refused, Unspecified):
        store(expected.rows, expected.typing)
        starts = range(0, len(expected), size)
        for start, batch in zip(starts, dataset.iter_batches(size), strict=True):
            _assert_batch(batch, expected[start : start + size])


def in_a_shuffled_epoch(rng, dataset, expected):
    """All ranks together get each row once, also when they stop and resume."""
    options = {"shuffle": True, "seed": rng.randrange(9), "remainder": "exact", "world_size": 2}
    described, seen = dataset.map(lambda row: {"row": repr(row)}), []
    for rank in range(2):
        batches = described.iter_batches(3, rank=rank, **options)
        seen += next(batches, {"row": []})["row"]
        resumed = described.iter_batches(3, rank=rank, **options)
        resumed.load_state_dict(batches.state_dict())
        seen += [row for batch in resumed for row in batch["row"]]
    assert_same(sorted(seen), sorted(map(repr, expected)), "sorted row")


def after_an_export(rng, dataset, expected):
    with suppress(Refused, Unspecified), tempfile.TemporaryDirectory() as folder:
        rows, typing = store(expected.rows, expected.typing)
        if not rows or repr(rows) != repr(expected.rows):
            return
        if "struct<>" in str(dataset.schema.types):
            raise Refused("Parquet holds no dict without keys")
        dataset.write(path := f"{folder}/{rng.choice(['rows.parquet', 'rows'])}")
        with mock.patch.dict(os.environ, CACHEPIPE_REMOTE=""):
            assert_same(load(path, "train", root=f"{folder}/cache"), rows, "written row")
        if isinstance(rows[0], dict):
            reader = pa.RecordBatchReader.from_stream(dataset)
            assert_same(reader.schema.names, typing.names, "streamed column")
            assert_same(Pipe(reader), rows, "row of the Arrow stream")


def after_pickling(rng, dataset, expected):
    in_order(rng, pickle.loads(cloudpickle.dumps(dataset)), expected)


READS = {
    read.__name__.replace("_", " "): read
    for read in (
        in_order,
        by_index,
        by_take,
        by_column,
        in_batches,
        in_a_shuffled_epoch,
        after_an_export,
        after_pickling,
    )
}
