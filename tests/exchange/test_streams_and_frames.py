import pyarrow as pa
import pytest

from cachepipe import Dataset, Pipe, concat
from tests.exchange.samples import as_dicts, every_view, late_surprise, numbered, pets

CALLS = [{"call": {"city": "Oslo"}}, {"call": {"days": [1, 2.5]}}, {"call": None}]


@every_view
def test_every_view_is_an_arrow_stream_each_time_it_is_asked(make, monkeypatch):
    ds = make(monkeypatch)
    assert pa.RecordBatchReader.from_stream(ds).schema == ds.schema
    assert pa.table(ds).to_pylist() == pa.table(ds).to_pylist() == as_dicts(ds)


@every_view
def test_duckdb_polars_and_pandas_get_every_view(make, monkeypatch):
    duckdb, polars, _ = map(pytest.importorskip, ("duckdb", "polars", "pandas"))
    ds = make(monkeypatch)
    assert duckdb.sql("from ds").fetchall() == [tuple(row.values()) for row in as_dicts(ds)]
    assert polars.DataFrame(ds).to_dicts() == ds.to_pandas().to_dict("records") == as_dicts(ds)


def test_duckdb_joins_a_dataset_to_itself_and_looks_into_json():
    duckdb = pytest.importorskip("duckdb")
    ds, calls = numbered(), Pipe(CALLS).cache("calls")
    assert duckdb.sql("select count(*) from ds a join ds b using (n)").fetchall() == [(len(ds),)]
    cities = duckdb.sql("select call->>'city' from calls").fetchall()
    assert len(cities) == len(calls) and cities[0] == ("Oslo",)


def test_the_stream_of_whole_datasets_copies_nothing():
    ds = concat([numbered(5000), numbered(5000, 1)])
    before = pa.total_allocated_bytes()
    table = pa.table(ds)
    assert len(table) == 10_000 and pa.total_allocated_bytes() - before < 10_000


def test_asking_for_the_schema_reads_only_the_first_rows():
    seen = []
    ds = Dataset.from_arrays(n=range(50_000)).map(lambda row: seen.append(row) or row)
    assert pa.RecordBatchReader.from_stream(ds).schema.names == ["n"]
    assert len(seen) <= 1024


def test_a_stream_refuses_a_row_that_outgrows_its_schema_with_a_step_that_works():
    ds = late_surprise()
    with pytest.raises(pa.ArrowInvalid, match=r"column 'n' needs the type double.*ds.cache"):
        pa.table(ds)
    assert pa.table(ds.cache("late")).to_pylist() == list(ds)


def test_a_frame_keeps_large_integers_and_nested_values():
    pytest.importorskip("pandas")
    rows = [{"id": 2**62 + 1, "ids": [2**62 + 1, None]}, {"id": None, "ids": None}]
    frame = Pipe(rows).cache("ids").to_pandas()
    assert frame["id"][0] == 2**62 + 1 and list(frame["ids"]) == [row["ids"] for row in rows]
    assert Pipe(CALLS).cache("calls").to_pandas().to_dict("records") == CALLS
    assert late_surprise().to_pandas().iloc[-1].to_dict() == {"n": 0.5, "note": "late"}


def test_a_table_and_a_stream_state_images_and_labels(tmp_path, datasets):
    ds = pets(tmp_path / "pets")
    wanted = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    for table in ds.to_arrow(), pa.table(ds):
        assert datasets.Features.from_arrow_schema(table.schema) == wanted
