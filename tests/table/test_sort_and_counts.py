"""`sort`, `counts` and `split(stratify=)`."""

import datetime
import decimal
import math
import random
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import Dataset, Pipe, concat
from cachepipe.table.order import sorting
from tests.table.stored import store

LONG = "x" * 31
DAY = datetime.datetime(2020, 1, 1)
COLUMNS = {
    "ints": [0, -1, 5, 2**63 - 1, -(2**63)],
    "near ints": [3, 1, 2],
    "floats": [0.0, -0.0, 1.5, math.nan, -math.inf, math.inf],
    "booleans": [True, False],
    "text": ["", "a", "a\0", "B", "é", "\uffff", "😀", LONG, LONG + "é", LONG + "ê", LONG + "a"],
    "long text": [LONG + "a" + end for end in ("", "\0", "a", "b" * 99, "b" * 98 + "a")],
    "bytes": [b"", b"\0", b"\xff", b"\xff" * 40, b"\xff" * 41],
    "times": [DAY, DAY.replace(year=1900), DAY.replace(microsecond=1)],
    "dates": [DAY.date(), datetime.date(1, 1, 1)],
    "decimals": [decimal.Decimal("1.50"), decimal.Decimal("-2.25")],
    "nothing": [],
}


def in_order(values, reverse=False):
    """Return the positions as Python would sort them."""
    plain = [n for n, value in enumerate(values) if value is not None and value == value]
    nans = [n for n, value in enumerate(values) if value != value]
    nones = [n for n, value in enumerate(values) if value is None]
    return sorted(plain, key=values.__getitem__, reverse=reverse) + nans + nones


@pytest.mark.parametrize("kind", COLUMNS)
def test_sort_and_counts_agree_with_python(kind, tmp_path):
    values = random.Random(0).choices([*COLUMNS[kind], None], k=60)
    ds = store(tmp_path, [{"at": n, "key": v} for n, v in enumerate(values)], batch_rows=7)
    ids = ds.select_columns("at")
    for view in (
        ds,
        ds.map(dict),
        ds[::-1].select(range(59, -1, -1)),
        concat([ds[:9].map(dict), ds[9:]]),
    ):
        for reverse in False, True:
            found = view.with_columns(ids).sort("key", reverse=reverse)
            assert found["at"].tolist() == in_order(values, reverse)
        assert list(view.counts("key").items()) == Counter(values).most_common()


@pytest.mark.parametrize(
    "kind", [pa.dictionary(pa.int8(), pa.string()), pa.string_view(), pa.large_string()]
)
def test_text_is_sorted_and_counted_by_value_in_any_encoding(kind, tmp_path):
    ds = store(tmp_path, [(w,) for w in "cabbage"], schema=pa.schema({"w": kind}))
    assert ds.sort("w")["w"] == sorted("cabbage")
    assert ds.counts("w") == Counter("cabbage")


@pytest.mark.parametrize("dtype", ["f2", "f4", "u8", "i1", ">i4"])
def test_arrays_of_any_dtype(dtype):
    ds = Dataset.from_arrays(n=np.array([3, 127, 0, 3], dtype))
    assert ds.sort("n")["n"].tolist() == [0, 3, 3, 127]
    assert ds.counts("n") == {3: 2, 127: 1, 0: 1}


def test_many_distinct_values_and_several_columns():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 90_000, 150_000), rng.integers(0, 2, 150_000) / 2
    ds = Dataset.from_arrays(a=a, b=b, at=np.arange(150_000))
    assert np.array_equal(ds.sort("a")["at"], a.argsort(kind="stable"))
    assert np.array_equal(ds.sort(["b", "a"], reverse=True)["at"], np.lexsort((-a, -b)))


def test_long_text_with_one_beginning_is_sorted_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(sorting, "_HELD_BYTES", 2**18)
    rng = random.Random(1)
    texts = ["prompt " * 600 + str(rng.choice([7, rng.randrange(10**6)])) for _ in range(4000)]
    ds = Dataset.from_arrays(text=texts, at=range(4000)).cache("prompts")
    assert ds[:9].sort("text")[0]  # built and imported
    default = pa.default_memory_pool()
    pa.set_memory_pool(pool := pa.proxy_memory_pool(default))
    tracemalloc.start()
    try:
        found = ds.sort("text")
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)
    assert found["at"].tolist() == in_order(texts)
    assert peak < sum(map(len, texts)) / 8


@pytest.mark.parametrize("held", [2**8, 2**13, 2**24])
@pytest.mark.parametrize("seed", range(4))
def test_bytes_that_part_at_any_depth(held, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "_HELD_BYTES", held)
    rng, values = random.Random(seed), [b""]
    for _ in range(150):
        stem = rng.choice(values)
        stem = stem[: rng.choice([len(stem), rng.randint(0, len(stem))])]
        values.append(stem + bytes(rng.choices([0, 0, 1, 255], k=rng.choice([0, 1, 7, 30, 300]))))
    values += [None, *values[:20]]
    ds = store(tmp_path, list(enumerate(values)), batch_rows=16)
    for view in ds, ds.map(tuple):
        assert view.sort("1")["0"].tolist() == in_order(values)


def test_json_is_sorted_and_counted_by_its_values():
    ds = Pipe([{"v": v} for v in (10, 9.5, None, 10)]).cache("json", json=["v"])
    assert ds.sort("v")["v"] == [9.5, 10, 10, None]
    mixed = Pipe([{"v": v} for v in (1, "a", [1, [2]], "a")]).cache("mixed", json=["v"])
    assert mixed.counts("v") == {"a": 2, 1: 1, (1, (2,)): 1}
    with pytest.raises(TypeError, match="Cannot sort by 'v'"):
        mixed.sort("v")


def test_what_has_no_order_or_is_no_key_is_refused_by_name():
    ds = Pipe([{"ids": [1], "meta": {"a": 1}, "n": 1}]).cache("nested")
    for name in "ids", "meta":
        with pytest.raises(TypeError, match=f"Cannot sort by '{name}'"):
            ds.sort(name)
    with pytest.raises(TypeError, match="Cannot count the column 'meta'"):
        ds.counts("meta")
    for other in b"a", 1:
        with pytest.raises(TypeError, match="Cannot sort by 'n'"):
            concat([Dataset.from_arrays(n=["a"]), Dataset.from_arrays(n=[other])]).sort("n")
    for call in ds.sort, ds.counts, lambda name: ds.split([1], stratify=name):
        with pytest.raises(ValueError, match="no column 'metas'"):
            call("metas")
        with pytest.raises(TypeError, match="name"):
            call(len)


@pytest.mark.parametrize("fractions", [[0.8, 0.2], [0.7, 0.15, 0.15], [0.5, 0, 0.3, 0.2]])
@pytest.mark.parametrize("classes", [3, 40, 400])
def test_each_class_and_the_whole_are_shared_to_within_a_row(fractions, classes):
    labels = random.Random(classes).choices([None, *map(str, range(classes))], k=500)
    ds = Dataset.from_arrays(at=range(500), label=labels)
    sides = ds.split(fractions, stratify="label")
    assert sorted(n for side in sides for n in side["at"].tolist()) == list(range(500))
    for side, fraction in zip(sides, fractions, strict=True):
        found = side.counts("label")
        assert all(abs(found.get(v, 0) - n * fraction) < 1 for v, n in Counter(labels).items())
        assert abs(len(side) - 500 * fraction) <= 1
        assert side["at"].tolist() == sorted(side["at"])
    assert list(sides[-1]) != list(ds.split(fractions, stratify="label", seed=1)[-1])
    assert list(sides[-1]) == list(ds.map(tuple).split(fractions, stratify="label")[-1])


def test_groups_stay_whole_and_a_rare_class_is_shared_too():
    rng = random.Random(0)
    rows = [
        {"speaker": speaker, "label": "rare" if speaker % 20 == 0 else rng.choice("ab")}
        for speaker in range(400)
        for _ in range(rng.randint(1, 9))
    ]
    ds = Pipe(rows).cache("speakers")
    for seed in range(3):
        train, test = ds.split([0.8, 0.2], by="speaker", stratify="label", seed=seed)
        assert not train.counts("speaker").keys() & test.counts("speaker").keys()
        for label, count in ds.counts("label").items():
            assert test.counts("label")[label] / count == pytest.approx(0.2, abs=0.025)


def test_a_stratified_split_never_changes():
    ds = Dataset.from_arrays(at=range(20), label=[0, 1] * 10, group=[n // 3 for n in range(20)])
    assert ds.split([0.8, 0.2], stratify="label")[1]["at"].tolist() == [0, 7, 10, 13]
    assert ds.split([0.7, 0.3], stratify="label", by="group")[1]["at"].tolist() == [
        0,
        1,
        2,
        9,
        10,
        11,
    ]
