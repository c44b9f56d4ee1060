"""A column keeps its type through a stage that passes it on, and only then."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe

TABLE = pa.table(
    {
        "small": pa.array([1, None, 3], pa.int8()),
        "score": pa.array([0.1, 0.2, float("nan")], pa.float32()),
        "ids": pa.array([[1], [2, 3], []], pa.list_(pa.uint16())),
        "vector": pa.array([[0.1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "counts": pa.array([[(1, 2)], [], [(3, 4)]], pa.map_(pa.int32(), pa.int8())),
        "any": pa.array(['"text"', "3", '[{"a":2.5}]'], pa.json_()),
        "turns": pa.array([['{"a":1}'], ['{"a":2}'], None], pa.list_(pa.string())).cast(
            pa.list_(pa.json_())
        ),
        "box": pa.array([{"x": 1}, {"x": 2}, None], pa.struct({"x": pa.int16()})),
        "plain box": [{"x": 1}, {"x": 2}, {"x": 3}],
        "at": pa.array([datetime.datetime(2020, 1, 1)] * 3, pa.timestamp("ms")),
        "text": pa.array(["a", "b", "c"], pa.large_string()),
    }
)


@pytest.fixture
def ds(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet", use_compliant_nested_type=False)
    return cachepipe.load(tmp_path / "a.parquet")


def same(row):
    return row


STAGES = {
    "nothing": lambda ds: Pipe(ds),
    "filter": lambda ds: Pipe(ds).filter(bool),
    "unique": lambda ds: Pipe(ds).unique("text"),
    "map": lambda ds: Pipe(ds).map(lambda row: {**row}),
    "two maps and a filter": lambda ds: Pipe(ds).map(dict).filter(bool).map(dict),
    "batched map": lambda ds: Pipe(ds).map(list, batch_size=2),
    "flat_map": lambda ds: Pipe(ds).flat_map(lambda row: [row]),
    "map_batches": lambda ds: Pipe(ds).map_batches(lambda batch: {**batch}),
    "map_batches of Arrow": lambda ds: Pipe(ds).map_batches(same, arrow=True),
    "map, map_batches": lambda ds: Pipe(ds).map(dict).map_batches(same),
    "map, map_batches of Arrow": lambda ds: Pipe(ds).map(dict).map_batches(same, arrow=True),
    "map_batches, map": lambda ds: Pipe(ds).map_batches(same).map(dict),
    "a shuffled view": lambda ds: Pipe(ds.select([2, 0, 1]).select([1, 2, 0])).map(dict),
    "a mapped view": lambda ds: ds.map(dict),
    "a pipe of a mapped view": lambda ds: Pipe(ds.map(dict)).map(dict),
}


@pytest.mark.parametrize("stage", STAGES)
def test_every_type_survives(ds, stage):
    again = STAGES[stage](ds).cache("again")
    assert again.schema == ds.schema
    assert repr(list(again)) == repr(list(ds))


def test_a_renamed_column_keeps_its_type(ds):
    renamed = Pipe(ds).map(lambda row: (row["any"], row["counts"], row["ids"])).cache("a")
    assert renamed.schema.types == [ds.schema.field(n).type for n in ("any", "counts", "ids")]
    by_batch = Pipe(ds).map_batches(lambda batch: {"new": batch["counts"]}).cache("b")
    assert by_batch.schema.types == [ds.schema.field("counts").type]


def test_some_rows_of_json_and_maps_keep_their_types(ds):
    some = Pipe(ds).map_batches(lambda b: {n: b[n][:2] for n in ("any", "counts")}).cache("some")
    assert some.schema == ds.select_columns("any", "counts").schema
    assert list(some) == [{"any": "text", "counts": {1: 2}}, {"any": 3, "counts": {}}]


def test_a_new_value_under_an_old_name_is_inferred(ds):
    def change(row):
        return {"small": 300, "score": 0.1, "any": len(row["text"])}

    changed = Pipe(ds).map(change).cache("changed")
    assert changed.schema.types == [pa.int64(), pa.float64(), pa.int64()]
    assert changed[0] == {"small": 300, "score": 0.1, "any": 1}


def test_a_value_that_was_edited_in_place_is_not_forced_into_its_old_type(ds):
    def edit(row):
        row["ids"].append(-1)
        row["vector"][0] = 0.1
        return {"ids": row["ids"], "vector": row["vector"]}

    assert Pipe(ds).map(edit).cache("edited")[1] == {"ids": [2, 3, -1], "vector": [0.1, 4.0]}


def test_a_batch_that_was_edited_in_place_is_stored_as_edited(ds):
    def edit(batch):
        batch["any"][2][0]["b"] = None
        return {"any": batch["any"]}

    assert Pipe(ds).map_batches(edit).cache("edited")[2] == {"any": [{"a": 2.5, "b": None}]}


def test_ints_beside_floats_reach_a_json_column_unchanged():
    made = Pipe([0]).map_batches(lambda batch: {"v": [3, 2.5]})
    assert repr(list(made)) == repr(list(made.cache("d", json=["v"]))) == "[{'v': 3}, {'v': 2.5}]"


def test_a_batch_passes_on_ints_beside_floats_as_they_were():
    rows = [{"v": 1}, {"v": 2.5}]
    assert repr(list(Pipe(rows).map_batches(same).cache("d", json=["v"]))) == repr(rows)


def test_a_copy_of_a_json_column_and_a_table_of_one_stay_json():
    ds = Pipe([{"v": 1}, {"v": 2.5}, {"v": "a"}]).cache("d", json=["v"])
    copied = Pipe(ds).map_batches(lambda batch: {"w": list(batch["v"])}).cache("copied")
    assert repr([row["w"] for row in copied]) == "[1, 2.5, 'a']"
    assert repr(list(Pipe(ds.to_arrow()).cache("again"))) == repr(list(ds))
    polars = pytest.importorskip("polars")
    assert repr(list(Pipe(polars.from_arrow(ds.to_arrow())).cache("frame"))) == repr(list(ds))


def test_a_map_stays_one_where_a_function_replaces_most_of_its_values():
    rows = [{"n": n, "files": {f"k{n}": b"x"}} for n in range(30)]
    ds = Pipe(rows).cache("d", schema={"files": pa.map_(pa.string(), pa.binary())})

    def replace(row):
        return row if row["n"] < 5 else {**row, "files": {"new": b""}}

    assert list(Pipe(ds).map(replace).cache("replaced")) == list(map(replace, rows))


@pytest.mark.parametrize("parallel", [False, True])
def test_a_pipe_of_tuples_keeps_their_names(parallel):
    ds = Dataset.from_arrays(x=np.arange(4, dtype="int8"), y=list("abcd"))
    kept = Pipe(ds).filter(lambda row: row[0] % 2, parallel=parallel).cache("kept")
    assert (kept.schema, list(kept)) == (ds.schema, [(1, "b"), (3, "d")])


@pytest.mark.parametrize("make", [lambda ds: ds, lambda ds: ds[1:], lambda ds: ds[:0]])
def test_a_filter_that_keeps_nothing_keeps_the_columns(ds, make):
    none = Pipe(make(ds)).unique("text").filter(lambda row: False).cache("none")
    assert (len(none), none.schema) == (0, ds.schema)
    assert cachepipe.concat([none, ds]).schema == ds.schema


def test_tuples_whose_names_disagree_are_numbered():
    first, second = Dataset.from_arrays(a=[1], b=[2]), Dataset.from_arrays(b=[3], a=[4])
    for other, rows in [(second, [(3, 4)]), ([(5, 6)], [(5, 6)])]:
        both = Pipe(first).concat(other).cache("both")
        assert (both.columns, list(both)) == (("0", "1"), [(1, 2), *rows])


def test_arrows_json_comes_in_as_values(ds):
    assert [row["any"] for row in ds] == ["text", 3, [{"a": 2.5}]]
    assert ds.take([1, 0])["turns"] == [[{"a": 2}], [{"a": 1}]]
    table = TABLE.select(["any"])
    for rows in [
        Pipe(table),
        Pipe([0]).flat_map(lambda _: table.to_batches()),
        Pipe([0]).map_batches(lambda _: table),
        Pipe([0]).map_batches(lambda _: {"any": table["any"]}),
        Pipe([0, 1, 2]).map(lambda _: table.to_batches()[0], batch_size=3),
    ]:
        assert list(rows) == list(ds.select_columns("any"))
    assert list(Dataset.from_arrays(any=table["any"])) == [("text",), (3,), ([{"a": 2.5}],)]


def test_json_goes_out_as_arrows_json(ds, tmp_path):
    table = ds.select([2, 1]).to_arrow()
    assert table.schema == ds.schema
    assert isinstance(table["any"].type, pa.JsonType)
    assert isinstance(table["turns"].type.value_type, pa.JsonType)
    assert list(map(json.loads, table["any"].to_pylist())) == [[{"a": 2.5}], 3]
    again = Pipe(list(ds)).cache("again", schema=ds.schema)
    assert repr(list(again)) == repr(list(ds))


@pytest.mark.parametrize("text", ["1,2", "", "{"])
def test_a_json_column_that_holds_other_text_is_refused(tmp_path, text):
    pq.write_table(pa.table({"v": pa.array(["0", text], pa.json_())}), tmp_path / "bad.parquet")
    with pytest.raises(CachepipeError, match=r"'v' of .*bad\.parquet has the type JSON"):
        len(cachepipe.load(tmp_path / "bad.parquet"))


CHATS = [{"messages": [{"role": "tool", "n": 3}]}, {"messages": [{"text": "Hi", "n": 2.5}]}]


@pytest.mark.slow
def test_json_goes_to_datasets_and_back(tmp_path):
    datasets = pytest.importorskip("datasets")
    theirs = datasets.Dataset(Pipe(CHATS).cache("chats").to_arrow())
    assert repr(theirs.to_list()) == repr(CHATS)
    theirs.to_parquet(tmp_path / "chats.parquet")
    assert repr(list(cachepipe.load(tmp_path / "chats.parquet"))) == repr(CHATS)


def test_duckdb_queries_a_json_column():
    duckdb = pytest.importorskip("duckdb")
    chats = duckdb.from_arrow(Pipe(CHATS).cache("chats").to_arrow())
    found = chats.select("typeof(messages), messages->>'$[0].n'").fetchall()
    assert found == [("JSON", "3"), ("JSON", "2.5")]
