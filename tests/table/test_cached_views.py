import pickle

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import CachepipeError, Dataset, Pipe, concat
from tests.table.stored import same


def numbered(count):
    return Dataset.from_arrays(n=np.arange(count))


def test_arrays_are_stored_whole_and_pickle_without_their_data(tmp_path):
    x = np.arange(12_000_000, dtype="f4").reshape(-1, 3, 100)
    cached = Dataset.from_arrays(x=x, y=np.arange(len(x))).cache("arrays", root=tmp_path)
    assert np.array_equal(cached.to_numpy("x", copy=False), x)
    for dataset in (cached, cached[5:], cached.map(tuple)):
        data = pickle.dumps(dataset)
        assert len(data) < 10_000
        assert same(pickle.loads(data)[-1], (x[-1], len(x) - 1))


def test_map_and_cache_do_nothing_until_rows_are_read(tmp_path):
    root = tmp_path / "root"
    parent = Pipe([(1, "a")], root=root).cache("parent", columns=("n", "text"))
    child = parent.map(lambda row: (row[0] + 1, row[1])).cache("child")
    assert parent.columns == ("n", "text")
    assert "not opened" in repr(child)
    assert not root.exists()
    assert not child.is_warm()
    assert not parent.is_warm()
    assert (list(child), child.columns) == ([(2, "a")], ("n", "text"))
    assert child.is_warm()


def test_the_key_follows_the_values_the_rows_chosen_and_the_functions(tmp_path):
    def views():
        base = numbered(6)
        yield from (base, base[1:], base[::-1], base.shuffle(1), base.shuffle(2))
        yield from (Dataset.from_arrays(n=np.arange(6) + 1), Dataset.from_arrays(m=np.arange(6)))
        yield from (Dataset.from_arrays(n=["a", "b"]), Dataset.from_arrays(n=["ab", ""]))
        for amount in (1, 2):
            mapped = base.map(lambda row, amount=amount: (row[0] + amount,))
            yield from (mapped, concat([base, mapped]), concat([mapped, base]))

    for view in views():
        cached = view.cache("same name", root=tmp_path)
        assert not cached.is_warm()
        assert (list(cached), cached.columns) == (list(view), view.columns)
    assert all(view.cache("same name", root=tmp_path).is_warm() for view in views())


@pytest.mark.parametrize(
    "rows", [[(1, "a")], [[1, "a"]], [[1, 2], [3]], [{"a": np.ones((2, 1))}], ["a", None]]
)
def test_a_cached_view_keeps_its_rows_shape_and_its_root(tmp_path, rows):
    parent = Pipe(rows * 3, root=tmp_path).cache("parent")
    for view in (parent, parent.shuffle(0), parent.map(lambda row: row), concat([parent, parent])):
        before = set(tmp_path.rglob("*"))
        assert same(list(view.cache("child")), list(view))
        assert set(tmp_path.rglob("*")) > before


def test_a_cached_empty_view_keeps_its_columns(tmp_path):
    empty = numbered(3)[:0].cache("empty", root=tmp_path)
    assert (len(empty), empty.columns) == (0, ("n",))


def test_a_schema_serves_values_that_could_not_be_inferred(tmp_path):
    mapped = numbered(2).map(lambda row: ({row[0]: "a"},))
    schema = pa.schema({"names": pa.map_(pa.int8(), pa.string())})
    assert list(mapped.cache("maps", schema=schema, root=tmp_path)) == [({0: "a"},), ({1: "a"},)]


def test_a_conflict_names_the_row_of_the_view(tmp_path):
    mapped = numbered(500).map(lambda row: ("late",) if row[0] == 333 else row)
    with pytest.raises(CachepipeError, match="row 333, column"):
        len(mapped.cache("conflict", root=tmp_path))
    with pytest.raises(CachepipeError, match="row 333, column 'n'"):
        mapped.to_arrow()


def test_columns_name_a_views_tuples_by_position(tmp_path):
    swapped = Dataset.from_arrays(x=[1], y=["a"]).map(lambda row: row[::-1])
    assert swapped.cache("swapped", columns=("y", "x"), root=tmp_path).take([0])["y"] == ["a"]


def test_a_dataset_and_a_pipe_of_it_are_one_build_that_keeps_columns_whole():
    values = np.arange(2**20)
    dataset = Dataset.from_arrays(x=values)
    piped = Pipe(dataset).cache("numbers")
    assert np.array_equal(piped.to_numpy("x", copy=False), values)
    assert dataset.cache("numbers").is_warm()


@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f8"), ("f4", "f2")])
def test_a_cached_concat_has_the_wider_type_even_if_the_narrower_holds_its_values(dtypes):
    both = concat([Dataset.from_arrays(x=np.array([0.5], dtype)) for dtype in dtypes])
    assert both.cache("both").to_numpy("x").dtype == np.result_type(*dtypes)


def test_whole_numbers_that_no_one_type_holds_can_be_cached_as_json():
    both = concat([Dataset.from_arrays(x=np.array([2**63], "u8")), Dataset.from_arrays(x=[-1])])
    assert list(both.cache("both", json=["x"])) == [(2**63,), (-1,)]
