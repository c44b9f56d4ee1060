"""A dataset with no rows keeps the columns that its source states."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import Dataset, Pipe, load


def reviews():
    rows = [
        {"text": "a", "mood": "glad", "meta": {"x": 1}},
        {"text": "b", "mood": "sad", "meta": {}},
    ]
    return Pipe(rows).cache("reviews").encode_labels("mood")


def nothing(row):
    return False


@pytest.mark.parametrize("name", ["none.parquet", "none/"])
def test_write_and_load(tmp_path, name):
    reviews()[:0].write(path := f"{tmp_path}/{name}")
    back = load(path, "train")
    assert (len(back), back.columns) == (0, ("text", "mood", "meta"))
    assert back.schema.types == reviews().schema.types
    assert back.label_names("mood") == ["glad", "sad"]
    assert load(path, "train", columns=["mood"]).columns == ("mood",)
    assert list(cachepipe.concat([back, reviews()])) == list(reviews())


@pytest.mark.parametrize("parallel", [False, True], ids=["one pass", "shards"])
def test_a_filter_that_leaves_no_row_of_parquet(tmp_path, parallel):
    reviews().write(path := tmp_path / "all.parquet")
    pq.write_table(pq.read_table(path).slice(1), second := tmp_path / "second.parquet")
    for paths in [path], [path, second]:  # the second build keeps the first one's shard
        rows = Pipe(paths).download().read_parquet().filter(nothing, parallel=parallel)
        assert rows.cache("none").schema.types == reviews().schema.types
    assert rows.map(dict, parallel=parallel).cache("mapped").columns == ()
    assert rows.cache("typed", schema={"mood": pa.int8()}).schema.types[1] == pa.int8()
    assert rows.cache("named", columns=["other"]).columns == ("other",)


def test_an_empty_file_has_no_say_beside_rows(tmp_path):
    pq.write_table(pa.table({"n": ["a"], "more": [1]})[:0], empty := tmp_path / "empty.parquet")
    pq.write_table(pa.table({"n": [1]}), full := tmp_path / "full.parquet")
    assert list(Pipe([empty, full]).download().read_parquet().cache("both")) == [{"n": 1}]
    assert list(Pipe([empty]).download().read_parquet()) == []
    assert list(Pipe([empty]).download().read_parquet(with_name=True).cache("named")) == []


def test_a_build_into_a_remote(tmp_path, monkeypatch):
    reviews()[:0].write(path := tmp_path / "none.parquet")
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "remote"))
    cachepipe.warm(Pipe([path]).download().read_parquet().cache("none"), keep="nothing", jobs=1)
    assert Dataset.from_cache("none").columns == ("text", "mood", "meta")


def test_a_table_or_a_polars_frame():
    table = pa.table({"n": [1], "text": ["a"]})[:0]
    for given in table, pytest.importorskip("polars").DataFrame(table):
        assert Pipe(given).cache("none").columns == ("n", "text")
