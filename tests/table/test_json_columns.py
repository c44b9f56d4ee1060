"""`json=` and `schema=` as a mapping."""

import collections
import json
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe, concat
from cachepipe.arrow.decode import python_values
from cachepipe.arrow.json_text import to_json
from tests.table.stored import same

VALUES = [
    {"b": 1, "a": [1, 2.0, True, None]},
    "text",
    None,
    [{"role": "user", "content": [{"text": "é😀"}]}, {"content": "Hi"}],
    {},
    2**70,
    1.0,
    {"only": {"here": "\ud83d"}},
]
ROWS = [{"n": n, "meta": value} for n, value in enumerate(VALUES)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_jsonl(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def is_warm(rows=ROWS, **options):
    return Pipe(rows).cache("rows", **options).is_warm()


def test_json_values_come_back_by_every_way_of_reading():
    ds, backwards = Pipe(ROWS).cache("rows", json=["meta"]), list(range(len(ROWS)))[::-1]
    assert repr(list(ds)) == repr(ROWS)  # the order of keys too
    assert same([ds[n] for n in range(len(ds))], ROWS)
    assert same(ds.__getitems__(backwards), ROWS[::-1])
    assert same(ds.take(backwards)["meta"], VALUES[::-1])
    assert same([value for batch in ds.iter_batches(3) for value in batch["meta"]], VALUES)
    assert same(list(Pipe(ds)), ROWS)
    assert same(list(concat([ds, ds[::-1]])), ROWS + ROWS[::-1])
    assert same(list(pickle.loads(pickle.dumps(ds[1:]))), ROWS[1:])
    assert same(list(ds[::-1].cache("view")), ROWS[::-1])
    assert "meta: json" in repr(ds)


def test_json_values_survive_a_pipe_and_a_mapped_view():
    ds = Pipe(ROWS).cache("rows", json=["meta"])
    assert same(list(Pipe(ds).cache("again")), ROWS)
    mapped = ds.map(lambda row: {**row, "n": -row["n"]})
    assert same(mapped.take([0, 7])["meta"], [VALUES[0], VALUES[7]])
    assert same(mapped.take([3, 1])["meta"], [VALUES[3], VALUES[1]])


def test_a_view_is_not_widened_before_it_becomes_json():
    values = [{"a": 1}, {"b": 2.5}]
    mapped = Dataset.from_arrays(x=[0, 1]).map(lambda row: (values[row[0]],))
    assert same(list(mapped.cache("mapped", json=["x"])), [(values[0],), (values[1],)])
    both = concat([Pipe([{"x": value}]).cache("one") for value in (*values, "text")])
    assert same(both.cache("both", json=["x"]).take([0, 1, 2])["x"], [*values, "text"])


def test_a_json_column_joins_a_plain_one():
    both = concat([Pipe(ROWS).cache("rows", json="meta"), Pipe([{"n": 9, "meta": 5}]).cache("int")])
    assert same(both.take([8, 0])["meta"], [5, VALUES[0]])
    assert same(list(both.cache("both")), [*ROWS, {"n": 9, "meta": 5}])


def test_arrow_sees_json_text():
    column = Pipe(ROWS[:3]).cache("rows", json=["meta"]).to_arrow()["meta"]
    assert column.to_pylist() == ['{"b":1,"a":[1,2.0,true,null]}', '"text"', None]


def test_json_in_shards_in_workers_and_from_the_remote(tmp_path, monkeypatch):
    files = [write_jsonl(f"{n}.jsonl", ROWS[n::4]) for n in range(4)]
    expected = [row for n in range(4) for row in ROWS[n::4]]
    options = {"json": ["meta"], "schema": {"n": pa.int8()}}
    sharded = Pipe(files).download().read_jsonl().cache("sharded", **options)
    mapped = Pipe(expected).map(dict, parallel=True).cache("mapped", **options)
    cachepipe.warm(sharded, mapped, jobs=2)
    for ds in (sharded, mapped):
        assert same(list(ds), expected)
        assert ds.take([0])["n"].dtype == np.int8
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "remote"))
    subprocess.run([sys.executable, "-m", "cachepipe", "push"], check=True, capture_output=True)
    elsewhere = Pipe(files).download().read_jsonl().cache("sharded", root="other", **options)
    assert cachepipe.warm(elsewhere)[0].status == "fetched"
    assert same(list(elsewhere), expected)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@settings(max_examples=60)
@given(st.lists(JSON, max_size=4))
def test_any_json_survives(values):
    assert repr(python_values(to_json(values))) == repr(values)


def test_nan_and_subclasses_come_back_equal():
    nan, counts = Pipe([(math.nan,), (collections.Counter("aa"),)]).cache("x", json=["0"])
    assert math.isnan(nan[0])
    assert counts == ({"a": 2},)


def holding_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        (lambda: (1, 2), "'x'.*give back a tuple"),
        (lambda: {"a": [{"b": (1,)}]}, r"field x\.a\[\]\.b.*tuple"),
        (lambda: {"a": {1: 2}}, r"field x\.a .*key 1 as text"),
        (lambda: {None: 2}, "key None"),
        (lambda: b"bytes", "bytes"),
        (lambda: np.arange(2), "tolist"),
        (lambda: ["\ud83d" + "\ude00"], "surrogates"),
        (holding_itself, "nested more than"),
    ],
)
def test_what_json_would_change_is_refused(odd, said):
    rows = Pipe(range(3)).map(lambda n: {"x": odd() if n == 1 else n}, key="odd")
    with pytest.raises(CachepipeError, match=f"row 1, .*{said}"):
        len(rows.cache("rows", json=["x"]))


def test_single_values_and_tuples_may_be_json():
    values = [[1, "a"], None, "b", [[]]]
    assert same(list(Pipe(values).cache("values", json=["value"])), values)
    assert same(list(Pipe(values).cache("named", columns=("x",), json=["x"])), values)
    pairs = list(enumerate(VALUES))
    whole = pa.schema({"n": pa.int8(), "meta": pa.string()})
    assert same(list(Pipe(pairs).cache("pairs", schema=whole, json=["meta"])), pairs)


def test_a_mapping_types_some_columns_and_leaves_their_order():
    rows = [{"text": "a"}, {"text": "b", "ids": [1, 2], "score": 1}]
    types = {"score": pa.float32(), "ids": pa.list_(pa.uint16())}
    expected = pa.schema({"text": pa.string(), "ids": types["ids"], "score": types["score"]})
    assert Pipe(rows).cache("rows", schema=types).to_arrow().schema == expected
    assert Pipe(rows).cache("plain").cache("arrow", schema=types).to_arrow().schema == expected
    ids = Pipe([[1], [2, 3]]).cache("ids", schema={"value": types["ids"]})
    assert (list(ids), ids.to_arrow().schema.types) == ([[1], [2, 3]], [types["ids"]])
    assert Pipe([]).cache("none", schema=types).to_arrow().schema.field("ids").type == types["ids"]


def test_a_value_outside_its_given_type_is_refused():
    with pytest.raises(CachepipeError, match=r"row 1, column 'ids'.*type in schema="):
        len(Pipe([{"ids": [1]}, {"ids": [-1]}]).cache("x", schema={"ids": pa.list_(pa.uint8())}))


def test_both_enter_the_key_only_when_set():
    rows = [{"a": 1, "b": 2}]
    len(Pipe(rows).cache("rows"))
    assert is_warm(rows, schema={}, json=[])
    types = {"a": pa.int8(), "b": pa.int16()}
    for options in ({"json": ["a"]}, {"json": ["a", "b"]}, {"schema": types}):
        assert not is_warm(rows, **options)
        len(Pipe(rows).cache("rows", **options))
    assert is_warm(rows, json=("b", "a"))
    assert is_warm(rows, schema=dict(reversed(types.items())))
    assert not is_warm(rows, schema={**types, "a": pa.int32()})


def test_explain_names_json():
    len(Pipe(ROWS[:1]).cache("rows"))
    assert "json= changed" in Pipe(ROWS[:1]).cache("rows", json=["meta"]).explain()


@pytest.mark.parametrize("options", [{"json": ["mata"]}, {"schema": {"mata": pa.string()}}])
def test_a_misspelled_column_is_an_error(options):
    said = "names the column 'mata'.*Did you mean 'meta'"
    file = write_jsonl("a.jsonl", [{"meta": "a"}])
    for pipe in (Pipe([{"meta": "a"}]), Pipe([file]).download().read_jsonl()):
        with pytest.raises(CachepipeError, match=said):
            len(pipe.cache("rows", **options))
    with pytest.raises(ValueError, match=said):
        Pipe([]).cache("rows", columns=("meta",), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"json": True},
        {"json": [0]},
        {"schema": {"a": int}},
        {"schema": [("a", pa.int8())]},
        {"schema": {"a": pa.int8()}, "json": ["a"]},
    ],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=r"json=|schema="):
        Pipe([]).cache("rows", **options)
