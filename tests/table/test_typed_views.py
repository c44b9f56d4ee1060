"""JSON columns and Parquet's types, read through views."""

import decimal
import json
import uuid

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import CachepipeError, Dataset, Pipe, concat
from cachepipe.arrow.encode import as_read
from cachepipe.pipe.mixing import mix

WORDS = [None if n % 50 == 7 else f"{n} " * (200 - n) for n in range(200)]
METAS = [{"a": 1}, {"b": [1, "x"]}, "text", None, {"a": 1.0}]


@pytest.fixture
def parquet(monkeypatch):
    """Two files, whose dictionaries together have more words than their codes can number."""
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", "200000")
    schema = pa.schema(
        [
            pa.field("n", pa.int32(), nullable=False, metadata={"unit": "row"}),
            ("coded", pa.dictionary(pa.int8(), pa.string())),
            ("view", pa.string_view()),
            ("views", pa.list_(pa.string_view())),
            ("price", pa.decimal128(5, 2)),
            ("id", pa.uuid()),
            ("wide", pa.binary(100)),
        ],
        {"made": "elsewhere"},
    )

    def batch(start):
        rows, words = range(start, start + 100), WORDS[start : start + 100]
        prices, ids = map(decimal.Decimal, rows), [uuid.UUID(int=n).bytes for n in rows]
        columns = [rows, words, words, [[word] for word in words], prices, ids, [bytes(100)] * 100]
        arrays = list(map(pa.array, columns, schema.types))
        return [as_read(pa.record_batch(arrays, schema=schema))]

    return Pipe([0, 100]).flat_map(batch, key=1).cache("typed"), schema


def test_the_schema_comes_back_whole(parquet):
    ds, schema = parquet
    for view in ds, ds[:0], ds.select([3, 1]):
        assert view.schema.equals(schema, check_metadata=True)
        assert view.to_arrow().schema.equals(schema, check_metadata=True)
    assert ds.select_columns("n").cache("n").schema.field(0).metadata == {b"unit": b"row"}


def test_encoded_text_in_any_order(parquet):
    ds, _ = parquet
    assert ds[199]["view"] == WORDS[199]
    for view in ds.shuffle(), mix([ds, ds.cache("copy")], [1, 1]).shuffle():
        expected = [WORDS[n] for n in view.to_numpy("n")]
        for name in "coded", "view":
            assert [row[name] for row in view] == view.take(slice(None))[name] == expected
            assert view.to_arrow()[name].to_pylist() == expected
        assert view.cache("stored").take(slice(None))["views"] == [[word] for word in expected]


@pytest.mark.parametrize("name", ["coded", "view"])
def test_encoded_text_splits_and_buckets_as_plain_text_does(parquet, name):
    def outcome(ds):
        side = ds.split([0.5, 0.5], by=name)[0]
        return [batch["n"].tolist() for batch in side.iter_batches(9, bucket_by=name)]

    assert outcome(parquet[0]) == outcome(Dataset.from_arrays(n=np.arange(200), **{name: WORDS}))


def test_json_values_pass_through_functions_unchanged():
    ds = Pipe(list(enumerate(METAS))).cache("metas", columns=("n", "meta"), json=["meta"])
    mapped = ds.map(tuple)
    assert (
        mapped.take(slice(None))["meta"]
        == mapped.cache("again", json=["meta"]).take(slice(None))["meta"]
        == METAS
    )
    assert list(mapped.select_columns("meta")) == [(meta,) for meta in METAS]
    for seed in range(4):
        sides = [[n for n, _ in v.split([0.5, 0.5], by="meta", seed=seed)[0]] for v in (ds, mapped)]
        assert sides[0] == sides[1] and (0 in sides[0]) == (4 in sides[0])


def test_datasets_of_unlike_types_are_stored_as_json():
    rows = [{"meta": meta} for meta in METAS[:3] if meta != METAS[1]] + [{"meta": {"b": 2}}]
    joined = concat([Pipe([row]).cache("one") for row in rows]).select([0, 1, 2, 0])
    assert list(joined.cache("joined", json=["meta"])) == [*rows, rows[0]]
    assert len(joined[:0].cache("none", json=["meta"])) == 0


def test_arrays_nested_too_deeply_are_refused_with_advice_that_works():
    deep = json.loads("[" * 70 + "1" + "]" * 70)
    with pytest.raises(CachepipeError, match="name the column in json="):
        len(Dataset.from_arrays(x=[deep]).cache("deep"))
    assert Pipe([{"x": deep}]).cache("deep", json=["x"])[0] == {"x": deep}
