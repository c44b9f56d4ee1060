import itertools
import json
import pickle

import numpy as np
import pytest

from cachepipe import CachepipeError, Dataset, Pipe, ReservoirBuffer, concat, mix

SHAPES = {
    "dict": lambda text: {"text": text},
    "tuple": lambda text: (text,),
    "value": lambda text: text,
}


def shaped(shape, *texts):
    return Pipe(list(map(SHAPES[shape], texts))).cache(shape, columns=("text",))


def check_rows(view, expected):
    """Every way to read gives these rows. `repr` also tells the order of a dict's keys."""
    ways = [
        view,
        [view[n] for n in range(len(view))],
        view.__getitems__(range(len(view))),
        [view[n : n + 1][0] for n in range(len(view))],
        view.map(lambda row: row),
        view.map(lambda rows: rows, batch_size=2),
        pickle.loads(pickle.dumps(view)),
        view.cache("copy"),
        concat([view[:1].cache("head"), view[1:].cache("tail")]),
        Pipe(view),
        Pipe(view).cache("piped"),
    ]
    assert [repr(list(rows)) for rows in ways] == [repr(expected)] * len(ways)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(SHAPES, 2)))
def test_rows_take_the_shape_of_the_first_dataset(first, second):
    datasets = [shaped(first, "a", "b"), shaped(second, "c", "d")]
    check_rows(concat(datasets), list(map(SHAPES[first], "abcd")))
    assert list(mix(datasets, [1, 1])) == list(map(SHAPES[first], "acbd"))
    assert concat(datasets).take([3, 0])["text"] == ["d", "a"]
    assert list(concat(datasets)[2:].cache("end")) == list(map(SHAPES[first], "cd"))
    assert list(datasets[1][:].cache("end")) == list(map(SHAPES[second], "cd"))


def test_columns_take_the_order_of_the_first_dataset():
    first = Pipe([{"x": np.int8(1), "y": "a"}]).cache("first")
    second = Pipe([{"y": "b", "x": np.int8(2)}]).cache("second")
    third = Dataset.from_arrays(y=["c"], x=np.array([3], "i1"))
    joined = concat([first, concat([second, third])])
    check_rows(joined, [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}, {"x": 3, "y": "c"}])
    assert joined.take([2, 1])["x"].dtype == "i1"
    assert list(joined.select_columns("y")) == [{"y": text} for text in "abc"]
    check_rows(concat([third, joined]), [("c", 3), ("a", 1), ("b", 2), ("c", 3)])
    with pytest.raises(ValueError, match="select_columns"):
        concat([third, third.select_columns("x", "y")])


def test_a_buffer_has_rows_of_one_shape():
    buffer = ReservoirBuffer(4)
    buffer.update(shaped("dict", "a"))
    buffer.update(Dataset.from_arrays(text=["b"]))
    assert list(buffer.dataset) == [{"text": "a"}, {"text": "b"}]


@pytest.mark.parametrize(
    "read",
    [
        list,
        lambda view: [view[1], view[0]],
        lambda view: view.take([0, 1]),
        lambda view: list(view.map(len)),
        lambda view: list(pickle.loads(pickle.dumps(view))),
    ],
)
def test_a_map_that_gives_another_shape_is_refused(read):
    dicts, tuples = shaped("dict", "a"), shaped("tuple", "b")

    def same(row):
        return row

    for datasets in (
        [dicts, tuples.map(same)],
        [dicts.map(same), tuples.map(same)],
        [dicts.map(list, batch_size=2), dicts.map(tuple)],
    ):
        with pytest.raises(CachepipeError, match=r"one shape.*a dict"):
            read(concat(datasets))


def test_maps_may_give_one_shape_or_none():
    dicts, tuples = shaped("dict", "a"), shaped("tuple", "b")
    mapped = tuples.map(lambda row: {"text": row[0]})
    check_rows(concat([mapped, dicts]), [{"text": "b"}, {"text": "a"}])
    assert list(concat([dicts, tuples.map(lambda row: None)])) == [{"text": "a"}, None]
    varied = concat([mapped, dicts]).map(lambda row: row["text"] == "a" and row)
    assert list(varied) == [False, {"text": "a"}]


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: [{"call": value}]])
def test_unlike_dicts_come_back_as_their_own_datasets_give_them(wrap):
    def stored(value, **options):
        return Pipe([{"m": wrap(value)}]).cache("one", **options)

    others = stored({"y": "a"}), stored({"x": 2.5}), stored({"x": [1]}, json=["m"])
    first = stored({"x": 1})
    for datasets in [*([first, other] for other in others), [*others[::-1], first]]:
        rows, joined = [dataset[0] for dataset in datasets], concat(datasets)
        values = [row["m"] for row in rows]
        check_rows(joined, rows)
        assert repr(joined.take([1, 0])["m"]) == repr(values[1::-1])
        assert repr(list(map(json.loads, joined.to_arrow()["m"].to_pylist()))) == repr(values)
        assert joined.schema == joined.to_arrow().schema
