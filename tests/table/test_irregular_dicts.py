"""Dicts come back as they went in, wherever their rows were cut into blocks, tasks or sources."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.writer import row_writer

JSON = pa.json_(pa.large_string())


def exactly(rows):
    """`repr` tells 3 from 3.0 and True from 1, and shows the order of keys."""
    return repr(list(rows))


def column(values):
    return [{"v": value} for value in values]


@pytest.fixture(params=["one block", "a block for each row"])
def cached(request, monkeypatch):
    def cache(rows, **options):
        if request.param == "one block":
            return Pipe(rows).cache("d", **options)
        monkeypatch.setattr(row_writer, "_BATCH_BYTES", 1)
        return Pipe(rows).map(list_of_one, batch_size=1).cache("d", **options)

    return cache


def list_of_one(rows):
    return rows


def jsonl(tmp_path, name, rows):
    (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / name


IRREGULAR = {
    "other keys": [{"a": 1}, {"b": 2}],
    "one more key": [{"a": 1}, {"a": 1, "b": None}],
    "another order": [{"a": 1, "b": 2}, {"b": 2, "a": 1}],
    "an empty dict": [{}, {"a": 1}],
    "a float": [{"n": 3}, {"n": 2.5}],
    "a bool": [{"n": 1}, {"n": True}],
    "text": [{"n": 1}, None, {"n": "1"}],
    "a list's numbers": [{"n": [3]}, {"n": [2.5]}],
    "a list or a dict": [{"n": [1]}, {"n": {"a": 1}}],
    "in lists": [[{"a": 1}], [], [{"b": 2}, {"a": 1}]],
    "deep down": [{"a": [{"b": {"c": 1}}]}, {"a": [{"b": {"d": 1}}]}],
    "numbers of both signs, past int64": [{"n": -1}, {"n": 2**63}],
    "numbers beside dicts in a list": [[1, {"a": 1}], [2.5, {"a": 1}], [1, {"b": 1}]],
    "a huge number": [{"n": 1}, {"n": 2**70}],
    "half an emoji": [{"t": "a"}, {"t": "\ud83d"}],
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_dicts_are_stored_as_json(cached, name):
    ds = cached(column(IRREGULAR[name]))
    assert exactly(ds) == exactly(column(IRREGULAR[name]))
    assert ds.schema.field("v") == pa.field("v", JSON)
    assert ds.schema.field("v").metadata is None


def test_none_is_no_other_kind(cached):
    values = [{"a": None, "b": []}, None, {"a": 1, "b": [None]}, {"a": 2, "b": ["x"]}]
    ds = cached(column(values))
    assert exactly(ds) == exactly(column(values))
    assert ds.schema.field("v").type == pa.struct({"a": pa.int64(), "b": pa.list_(pa.string())})


def test_outside_dicts_keys_are_filled_and_numbers_have_one_type(cached):
    ds = cached([{"n": 3, "xs": [1]}, {"n": 2.5, "xs": [0.5], "late": "x"}])
    assert exactly(ds) == exactly(
        [{"n": 3.0, "xs": [1.0], "late": None}, {"n": 2.5, "xs": [0.5], "late": "x"}]
    )


def test_numpy_numbers_do_not_keep_dicts_from_being_json(cached):
    ds = cached(column([{"a": np.int32(1)}, {"b": np.float32(0.5), "c": np.array(True)}]))
    assert exactly(ds) == exactly(column([{"a": 1}, {"b": 0.5, "c": True}]))


@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_array_does_not_make_the_others_floats(cached, order):
    ds = cached(column([np.array([]), np.array([5, 6], "uint16")][::order]))
    assert {row["v"].dtype.name for row in ds} == {"uint16"}
    assert list(Pipe(ds).map_batches(dict).pack("v", 2)) == [{"v": [5, 6]}]


def test_arrays_that_are_all_empty_come_back(cached):
    ds = cached(column([np.array([])] * 2))
    assert exactly(ds) == exactly(column([np.array([])] * 2))
    assert ds.take([0, 1])["v"].lengths.tolist() == ds.take([1, 0])["v"].lengths.tolist() == [0, 0]


def test_rows_that_are_lists_of_irregular_dicts(cached):
    rows = [[{"a": 1}, {"b": 2}], [{"a": 1}], [{"a": 2.5}]]
    assert exactly(cached(rows)) == exactly(rows)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", ["text", 2.5, [1]])
def test_dicts_beside_values_that_hold_none_are_refused(cached, other, order):
    rows = column([{"a": 1}, {"b": 2}, other][::order])
    with pytest.raises(CachepipeError, match=r'json=\["v"\]'):
        len(cached(rows))
    assert exactly(cached(rows, json=["v"])) == exactly(rows)


@pytest.mark.parametrize("at", [0, 1, 2])
def test_dicts_with_bytes_stay_structs_whenever_the_bytes_come(cached, at):
    values = [{"n": 1, "args": {"x": 3}}, {"args": {"y": 2.5}}]
    values.insert(at, {"image": b"jpeg"})
    keys = list(dict.fromkeys(key for value in values for key in value))
    ds = cached(column(values))
    assert exactly(ds) == exactly(column({key: v.get(key) for key in keys} for v in values))
    assert ds.schema.field("v").type["args"].type == JSON


def test_a_struct_that_was_asked_for_takes_irregular_dicts(cached):
    kind = pa.list_(pa.struct({"a": pa.float32(), "b": pa.string()}))
    ds = cached(column([[{"a": 1}, {"b": "x"}], [{"a": 0.5}]]), schema={"v": kind})
    assert exactly(ds) == exactly(
        column([[{"a": 1.0, "b": None}, {"a": None, "b": "x"}], [{"a": 0.5, "b": None}]])
    )


def random_value(rng, depth, leaves):
    kind = rng.choice(["dict", "dict", "list", "leaf", "leaf"]) if depth else "leaf"
    if kind == "dict":
        return {
            k: random_value(rng, depth - 1, leaves) for k in rng.sample("ab", rng.randint(0, 2))
        }
    if kind == "list":
        return [random_value(rng, depth - 1, leaves) for _ in range(rng.randint(0, 2))]
    return rng.choice(leaves)


@pytest.mark.parametrize("seed", range(4))
def test_any_json_in_a_dict_comes_back(cached, seed):
    rng = random.Random(seed)
    for _ in range(20):
        leaves = rng.sample([None, 3, 2.5, True, "x"], 2)
        rows = column({"k": random_value(rng, 2, leaves)} for _ in range(rng.randint(1, 4)))
        assert exactly(cached(rows)) == exactly(rows)


def test_a_late_source_makes_json_and_its_removal_undoes_that(tmp_path):
    parts = {"a": [{"n": 3}], "b": [{"n": 2.5}], "c": [{"n": 4, "tags": ["x"]}], "d": [{"n": 5}]}
    files = {name: jsonl(tmp_path, name, column(values)) for name, values in parts.items()}
    for names in ["a", "ab", "ac", "acd", "ad", "cb"]:
        ds = Pipe([files[name] for name in names]).download().read_jsonl().cache("d")
        assert exactly(ds) == exactly(column(v for name in names for v in parts[name]))
        assert (ds.schema.field("v").type == JSON) == (names not in ("a", "ad"))


def with_bytes(row):
    return {"v": {"image": b"x"}} if row["v"] == "image" else row


@pytest.mark.parametrize("keep", ["all", "nothing"])
def test_a_source_with_bytes_comes_and_goes(tmp_path, monkeypatch, keep):
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "bucket"))
    irregular = column([{"a": 1}, {"b": 2}])
    chats, images = jsonl(tmp_path, "a", irregular), jsonl(tmp_path, "b", column(["image"]))

    def rows(*files):
        ds = Pipe(files).download().read_jsonl().map(with_bytes, parallel=True).cache("d")
        cachepipe.warm(ds, keep=keep, jobs=1)
        return exactly(ds)

    filled = [dict.fromkeys(["a", "b", "image"]) | v for v in ({"a": 1}, {"b": 2}, {"image": b"x"})]
    assert rows(chats, images) == exactly(column(filled))
    assert rows(chats) == exactly(irregular)


@pytest.mark.parametrize("with_name", [False, True])
@pytest.mark.parametrize("late", [{"n": 1.5}, {"n": 1, "t": "x"}, {"t": "x", "n": 1.5}, None])
def test_arrows_parser_hides_nothing_in_a_long_file(tmp_path, late, with_name):
    rows = [{"id": n, "v": {"n": n + 0.5, "t": "x"}} for n in range(40_000)]
    rows[-7] = {"id": 0, "v": late}
    ds = Pipe([jsonl(tmp_path, "a", rows)]).download().read_jsonl(with_name=with_name).cache("d")
    found = [row[1] if with_name else row for row in ds[-8:]]
    assert exactly(found) == exactly(rows[-8:])


def test_parquet_files_whose_structs_differ(tmp_path):
    values = [{"a": 1}, {"a": 1, "b": "x"}, {"a": 0.5}]
    for number, value in enumerate(values):
        pq.write_table(pa.table({"v": [value]}), tmp_path / f"{number}.parquet")
    assert exactly(cachepipe.load(tmp_path)) == exactly(column(values))


def test_from_arrays_keeps_irregular_dicts():
    ds = Dataset.from_arrays(v=[{"a": 3}, {"b": 2.5}])
    assert exactly(ds) == exactly(ds.cache("d")) == exactly([({"a": 3},), ({"b": 2.5},)])
