import collections
import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cachepipe
from cachepipe import Batch, CachepipeError, Dataset, Pipe, Ragged
from cachepipe.engine.run.dataset_blocks import blocks_of
from cachepipe.engine.run.item_locations import Given
from cachepipe.plan.nodes import Node
from tests.support.files import tar_of

ROWS = [{"n": n, "text": f"t{n}", "ids": [n] * (n % 3)} for n in range(10)]
NARROW = pa.schema({"n": pa.int16(), "text": pa.string(), "ids": pa.list_(pa.int32())})


@pytest.fixture
def stored():
    return Pipe(ROWS).cache("stored", schema=NARROW)


def batches_of(pipe, **options):
    seen = []
    list(pipe.map_batches(lambda batch: seen.append(batch) or {}, **options))
    return seen


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_function_takes_a_batch_as_take_gives_it(stored, is_stored):
    first, second, last = batches_of(Pipe(stored if is_stored else ROWS), batch_size=4)
    assert isinstance(first, Batch) and isinstance(first["ids"], Ragged)
    assert first["n"].dtype == (np.int16 if is_stored else np.int64)
    assert (second["n"].tolist(), last["text"]) == ([4, 5, 6, 7], ["t8", "t9"])
    assert first["ids"].tolist() == [[], [1], [2, 2], []]


def test_arrow_comes_with_the_datasets_types_across_its_files(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", "1024")
    rows = [{"n": n, "text": "x" * 50, "ids": [n]} for n in range(100)]
    odd = Pipe(Pipe(rows).cache("many", schema=NARROW)).filter(lambda row: row["n"] % 2)
    batches = batches_of(odd, batch_size=30, arrow=True)
    assert [len(batch) for batch in batches] == [30, 20]
    assert all(batch.schema.equals(NARROW, check_metadata=True) for batch in batches)
    assert pa.Table.from_batches(batches).to_pylist() == rows[1::2]


@pytest.mark.parametrize("arrow", [False, True])
def test_the_names_of_the_columns(server, arrow):
    def names(pipe):
        (batch,) = batches_of(pipe, arrow=arrow)
        return batch.schema.names if arrow else list(batch)

    pairs = Pipe([(1, "a"), (2, "b")]).cache("pairs", columns=("label", "text"))
    members = Pipe([server.pinned("a.tgz", tar_of({"a": b"A"}))]).download()
    assert names(Pipe(pairs)) == names(Pipe(pairs).filter(all)) == ["label", "text"]
    assert names(Pipe(pairs.map(lambda row: (row[0], row[1].upper())))) == ["label", "text"]
    assert names(Pipe([collections.namedtuple("Row", "a b")(1, 2)])) == ["a", "b"]
    assert (names(Pipe([(1, 2)])), names(Pipe(["a"]))) == (["0", "1"], ["value"])
    assert names(members.extract()) == names(members.extract(layout="stream")) == ["name", "data"]


@pytest.mark.parametrize(
    "result",
    [
        {"a": [1, 2], "b": ["x", None]},
        {"a": np.array([1, 2]), "b": np.array(["x", None])},
        {"a": range(1, 3), "b": pa.chunked_array([["x"], [None]], pa.string())},
        collections.UserDict(a=(1, 2), b=pd.Series(["x", None])),
        pa.record_batch({"a": [1, 2], "b": ["x", None]}),
        pa.concat_tables([pa.table({"a": [1, 2], "b": ["x", None]})[n : n + 1] for n in (0, 1)]),
        pd.DataFrame({"a": [1, 2], "b": ["x", None]}, index=[7, 9]),
        pd.DataFrame({"a": [1, 2], "b": ["x", None]}).set_index("a"),
    ],
    ids=lambda result: type(result).__name__,
)
def test_each_kind_of_result_gives_dicts(result):
    pipe = Pipe(range(3)).map_batches(lambda batch: result, batch_size=2, key=1)
    rows = [{"a": 1, "b": "x"}, {"a": 2, "b": None}] * 2
    assert list(pipe) == list(pipe.cache("x")) == list(pipe.cache("y", columns=("b", "a"))) == rows


def test_values_that_arrow_cannot_hold_pass_through():
    rows = [{"x": {"a": 1}, "y": 1j}, {"x": {"b": "text"}, "y": None}]
    assert list(Pipe(rows).map_batches(dict)) == rows
    with pytest.raises(CachepipeError, match=r"item 0 as Arrow.*'y'.*Leave out arrow=True"):
        list(Pipe(rows).map_batches(dict, arrow=True))


def test_a_column_that_is_passed_on_keeps_its_type(stored):
    more = Pipe(stored).map_batches(lambda b: {**b, "twice": b["n"] * 2}).cache("more")
    assert more.schema == NARROW.append(pa.field("twice", pa.int16()))
    assert more[2] == {**ROWS[2], "twice": 4}


def test_an_array_that_the_function_fills_again_is_not_shared():
    def fill(batch, into=np.zeros(2, int)):  # noqa: B008
        into[:] = batch["value"]
        return {"n": into}

    filled = Pipe(range(4)).map_batches(fill, batch_size=2, key=1).cache("filled")
    assert [row["n"] for row in filled] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (None, "returned None"),
        ([{"a": 1}], "returned a list"),
        ({"a": [1], "b": [1, 2]}, "unequal lengths, {'a': 1, 'b': 2}"),
        ({"a": "text"}, "a str as the column 'a'"),
        ({0: [1]}, "name, 0, is not text"),
    ],
)
def test_a_result_that_is_no_table_is_refused(result, words):
    with pytest.raises(TypeError, match=f"{words}.*a batch of 2 from item 0 to item 1"):
        list(Pipe(range(2)).map_batches(lambda batch: result))


def test_items_of_two_shapes_are_refused():
    with pytest.raises(CachepipeError, match="item 0 is a dict and item 1 is None"):
        list(Pipe([{"a": 1}, None]).map_batches(dict))


def test_an_exception_names_the_batch(stored):
    with pytest.raises(KeyError, match="a batch of 10 from row 0 of stored to row 9 of stored"):
        list(Pipe(stored).map_batches(lambda batch: batch["absent"]))


def test_workers_give_the_same_rows(stored, eager_workers):
    def count(batch):
        return {"sum": [int(batch["n"].sum())], "pid": [os.getpid()]}

    for name, rows in {"files": stored, "arrays": Dataset.from_arrays(n=np.arange(10))}.items():
        sums = Pipe(rows[1:]).map_batches(count, batch_size=4, parallel=True).cache(f"of/{name}")
        cachepipe.warm(sums, jobs=2)
        assert [row["sum"] for row in sums] == [10, 26, 9]
        assert os.getpid() not in {row["pid"] for row in sums}


def test_a_task_holds_none_of_a_stored_datasets_bytes():
    texts = Pipe(["x" * 10_000] * 100).cache("texts")
    (block,) = blocks_of(texts._view, Given("row"), Node())
    assert len(pickled := pickle.dumps(block.take([3, 50]))) < 3000
    assert pickle.loads(pickled).items() == ["x" * 10_000] * 2


@pytest.mark.parametrize("batch_size", [1, 2])
def test_ints_that_are_passed_on_do_not_become_floats_by_their_batch(batch_size):
    rows = [{"n": 1, "grid": [[1]]}, {"n": 2.5, "grid": [[2.5]]}]
    passed = Pipe(rows).map_batches(lambda batch: {**batch}, batch_size=batch_size)
    assert repr(list(passed.zip(range(2)).cache("pairs"))) == repr([(rows[0], 0), (rows[1], 1)])
