import gc
import os
import pickle
import random
import shutil
import weakref

import numpy as np
import pyarrow as pa
import pytest

from cachepipe.pipe.dataset import Dataset, concat
from tests.table.stored import same, store


def numbered(start, stop):
    return Dataset.from_arrays(n=np.arange(start, stop))


def plus(amount):
    return lambda row: (row[0] + amount,)


@pytest.mark.parametrize("seed", range(12))
def test_any_chain_of_views_acts_like_lists(tmp_path, seed):
    rng = random.Random(seed)
    rows = [(n,) for n in range(20)]
    pool = [(store(tmp_path, rows, columns=("n",)), rows), (numbered(0, 20), rows)]
    for _ in range(40):
        dataset, rows = rng.choice(pool)
        picks = [rng.randrange(-len(rows), len(rows)) for _ in range(rng.randrange(12)) if rows]
        cut = slice(*(rng.choice([None, -3, 1, 2, 9]) for _ in range(3)))
        other, other_rows = rng.choice(pool)
        dataset, rows = rng.choice(
            [
                (dataset.select(picks), [rows[i] for i in picks]),
                (dataset[cut], rows[cut]),
                (concat([dataset, other]), rows + other_rows),
                (concat([other, dataset, other]), other_rows + rows + other_rows),
                (dataset.map(plus(100)), [(n + 100,) for (n,) in rows]),
                (
                    dataset.map(lambda b: [(-n,) for (n,) in b], batch_size=3),
                    [(-n,) for (n,) in rows],
                ),
                (dataset.filter(lambda row: row[0] % 3), [row for row in rows if row[0] % 3]),
            ]
        )
        assert same(list(dataset), rows)
        assert list(pickle.loads(pickle.dumps(dataset))) == rows
        if rows:
            picks = rng.choices(range(len(rows)), k=5)
            assert [dataset[i] for i in picks] == [rows[i] for i in picks]
            assert dataset.__getitems__(picks) == [rows[i] for i in picks]
            assert dataset.take(picks)["n"].tolist() == [rows[i][0] for i in picks]
            assert dataset.to_arrow()["n"].to_pylist() == [n for (n,) in rows]
            assert dataset.to_numpy("n").tolist() == [n for (n,) in rows]
            pool.append((dataset, rows))


def test_thousands_of_rounds_stay_flat_and_let_go_of_old_parts():
    rng = np.random.default_rng(0)
    buffer, expected, arrays = numbered(0, 10), list(range(10)), []
    for n in range(10, 3000):
        array = np.array([n])
        arrays.append(weakref.ref(array))
        keep = rng.permutation(11)[:10]
        buffer = concat([buffer, Dataset.from_arrays(n=array).map(plus(0))]).select(keep)
        expected = [[*expected, n][i] for i in keep]
    assert [n for (n,) in buffer] == expected
    assert sum(array() is not None for array in arrays) <= 11


def test_thousands_of_maps_do_not_recurse():
    dataset = numbered(0, 3)
    for _ in range(2000):
        dataset = dataset.map(plus(1))[:]
    assert dataset[2] == (2002,)


def test_map_is_called_only_for_rows_that_are_read():
    seen = []
    mapped = numbered(0, 1000).map(lambda row: seen.append(row[0]))
    view = concat([mapped, mapped]).shuffle(0)[:5]
    assert seen == []
    next(iter(mapped))
    view[0]
    assert len(seen) == 2


def test_a_batched_map_gets_whole_batches_and_may_return_arrow():
    sizes = []

    def double(rows):
        sizes.append(len(rows))
        return pa.record_batch({"twice": [2 * n for (n,) in rows]})

    mapped = numbered(0, 10).map(double, batch_size=4)
    assert list(mapped) == [{"twice": 2 * n} for n in range(10)]
    assert sizes == [4, 4, 2]
    assert mapped.columns == ("twice",)
    assert mapped.take([9, 0, 1, 2, 3])["twice"].tolist() == [18, 0, 2, 4, 6]


def test_a_batched_map_must_return_as_many_rows():
    with pytest.raises(ValueError, match="given 4 rows and returned 3"):
        list(numbered(0, 4).map(lambda rows: rows[1:], batch_size=4))
    with pytest.raises(TypeError, match="list of rows"):
        numbered(0, 4).map(lambda rows: {"n": rows}, batch_size=4)[0]


class Frame:
    """As in pandas, its length counts rows and a loop gives the columns' names."""

    columns = ("n",)

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize("fn", [Frame, set, lambda rows: pa.table({"n": rows})])
def test_a_batched_map_may_not_return_what_only_has_the_right_length(fn):
    with pytest.raises(TypeError, match="list of rows"):
        list(numbered(0, 4).map(fn, batch_size=4))


def test_a_function_that_stops_an_iterator_cannot_shorten_the_dataset():
    spare = iter(range(2))
    mapped = numbered(0, 4).map(lambda row: next(spare))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(mapped)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(mapped.iter_batches(2))


@pytest.mark.parametrize(
    ("indices", "error"),
    [
        ([5], IndexError),
        ([-6], IndexError),
        (range(6), IndexError),
        (np.array([2**64 - 1], np.uint64), IndexError),
        ([True, False], IndexError),
        ([1.0], TypeError),
        ([[1]], TypeError),
        (1, TypeError),
        ("n", TypeError),
    ],
)
def test_wrong_indices_are_refused(indices, error):
    for method in (Dataset.select, Dataset.take, Dataset.__getitems__):
        with pytest.raises(error):
            method(numbered(0, 5), indices)


def test_a_wrong_index_is_refused():
    with pytest.raises(IndexError, match="Row -6 is out of range for a dataset of 5 rows"):
        numbered(0, 5)[-6]
    with pytest.raises(TypeError, match="select"):
        numbered(0, 5)[[0, 1]]


def test_select_takes_masks_and_generators_and_keeps_its_own_indices():
    indices = np.array([3, 1])
    view = numbered(0, 4).select(indices)
    indices[:] = 0
    assert list(view) == [(3,), (1,)]
    assert list(numbered(0, 3).select([True, False, True])) == [(0,), (2,)]
    assert list(numbered(0, 3).select(n for n in (2, 0))) == [(2,), (0,)]


def test_concat_refuses_other_columns():
    with pytest.raises(ValueError, match=r"\('n',\) and one with \('m',\)"):
        concat([numbered(0, 2), Dataset.from_arrays(m=[1])])
    with pytest.raises(ValueError, match="list of one or more"):
        concat([])


def test_an_empty_view_keeps_its_columns(tmp_path):
    rows = [(np.ones(3, "f4"), [1], "a")] * 2
    empty = store(tmp_path, rows, columns=("x", "ids", "text")).select([])
    batch = empty.take([])
    assert (batch["x"].shape, len(batch["ids"]), batch["text"]) == ((0, 3), 0, [])
    assert empty.to_arrow().column_names == ["x", "ids", "text"]
    assert list(empty) == list(empty.iter_batches(2, shuffle=True)) == list(empty.map(str)) == []


def test_from_arrays_checks_its_columns():
    with pytest.raises(ValueError, match="'x': 2, 'y': 3"):
        Dataset.from_arrays(x=np.ones(2), y=np.ones(3))
    for wrong in (1, "text", np.float32(1), None):
        with pytest.raises(TypeError, match="'x' must be an array or a list"):
            Dataset.from_arrays(x=wrong)
    mixed = Dataset.from_arrays(a=np.array(["x", "y"]), b=[[1], []], c=pa.array([1, None]))
    assert list(mixed) == [("x", [1], 1), ("y", [], None)]


def test_changing_a_row_changes_no_dataset(tmp_path):
    x = np.zeros((4, 2))
    for dataset in (Dataset.from_arrays(x=x), store(tmp_path, [(row,) for row in x])):
        for (row,) in [dataset[0], *dataset, *dataset.__getitems__([2, 0])]:
            row += 1
        assert not any(row.any() for (row,) in dataset)


def test_a_stored_view_pickles_without_its_data(tmp_path):
    view = (
        store(tmp_path, ["x" * 100_000 + str(n) for n in range(9)]).shuffle(0).map(lambda s: s[-1])
    )
    data = pickle.dumps(view)
    assert len(data) < 5_000
    assert list(pickle.loads(data)) == list(view)


def test_an_open_dataset_needs_neither_descriptors_nor_file_names(tmp_path):
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    dataset = store(tmp_path, [str(n) for n in range(60)])
    assert len(os.listdir("/dev/fd")) <= before
    shutil.rmtree(tmp_path)
    assert dataset.__getitems__([59, 0]) == ["59", "0"]
