import bz2
import datetime as dt
import gzip
import json
import lzma
import os
import tracemalloc

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import CachepipeError, Dataset, Pipe, load
from cachepipe.exchange import files, parquet
from tests.exchange.samples import as_dicts, every_view, late_surprise, numbered, pets
from tests.table.stored import same
from tests.table.test_encode import ROUND_TRIPS, column_of


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 200)
    monkeypatch.setattr(files, "_FILE_BYTES", 1)


def names_in(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file())


@every_view
def test_every_view_comes_back(make, monkeypatch, tmp_path):
    ds = make(monkeypatch)
    for name in "a.parquet", "folder":
        ds.write(tmp_path / name)
        back = load(tmp_path / name)
        assert list(back) == list(ds) and (back.schema == ds.schema or not len(ds))
    ds.write(tmp_path / "a.jsonl")
    wanted = as_dicts(ds) if len(ds) and isinstance(ds[0], tuple) else list(ds)
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == wanted


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_parquet_gives_back_every_shape_of_row(name, tmp_path):
    Pipe(ROUND_TRIPS[name]).cache("rows").write(tmp_path / "a.parquet")
    assert same(list(load(tmp_path / "a.parquet")), ROUND_TRIPS[name])


def nested(leaves, *more):
    def containers(kinds):
        return st.one_of(
            kinds.map(lambda kind: st.lists(st.none() | kind, max_size=3)),
            kinds.map(lambda kind: st.fixed_dictionaries({"a": st.none() | kind, "b": kind})),
            *(kinds.map(each) for each in more),
        )

    return st.recursive(st.sampled_from(leaves), containers, max_leaves=3).flatmap(column_of)


JSON_LEAVES = [
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**64 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=3),
    st.sampled_from(["2020-01-02", "2020-01-02T03:04:05", "1", "NaN", "\u2028\n"]),
    st.booleans(),
    st.dictionaries(st.sampled_from("xyz"), st.integers(0, 9) | st.text(max_size=2), min_size=1),
]
OTHER_LEAVES = [
    st.binary(max_size=3),
    st.dates(),
    st.times(),
    st.datetimes(),
    st.datetimes(timezones=st.just(dt.UTC)),
    st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)),
    st.decimals(-999, 999, places=2),
    st.uuids(),
    st.integers(0, 3).map(lambda n: np.arange(2 * n, dtype="f4").reshape(n, 2)),
]


@settings(max_examples=40)
@given(
    values=nested(
        JSON_LEAVES[:-1] + OTHER_LEAVES,
        lambda kind: st.lists(kind, max_size=2).map(tuple),
        lambda kind: st.tuples(kind, st.just(dt.date(2020, 1, 2))),
    )
    | nested(JSON_LEAVES)
)
def test_parquet_gives_back_any_column(values, tmp_path_factory):
    ds = Pipe([{"column": value} for value in values]).cache("rows")
    ds.write(path := tmp_path_factory.getbasetemp() / "any.parquet")
    assert same(list(load(path)), list(ds))


@settings(max_examples=40)
@given(values=nested(JSON_LEAVES))
def test_json_lines_give_back_any_column_that_json_has(values, tmp_path_factory):
    ds = Pipe([{"column": value} for value in values]).cache("rows")
    ds.write(path := tmp_path_factory.getbasetemp() / "any.jsonl")
    assert same(list(load(path)), list(ds))


ARROW_COLUMNS = [
    pa.array(["a", None, "a"]).dictionary_encode(),
    pa.array(["a", None], pa.string_view()),
    pa.array([b"a", None], pa.large_binary()),
    pa.array([[(1, "a")], None, []], pa.map_(pa.int8(), pa.string())),
    pa.array([1, None], pa.timestamp("s")),
    pa.array([1000, None], pa.timestamp("ns", "Europe/Oslo")),
    pa.array([1, None], pa.duration("s")),
    pa.array([0.1, float("inf"), None], pa.float32()),
    pa.array(['{"a": NaN}', '"\\ud83d"', None], pa.json_()),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3), "f4")),
    pa.array([[1, 2], None], pa.list_(pa.int8(), 2)),
]


@pytest.mark.parametrize("column", ARROW_COLUMNS, ids=lambda column: str(column.type))
def test_parquet_gives_back_arrows_own_types(column, tmp_path):
    ds = Pipe([{"n": 0}]).map_batches(lambda _: pa.table({"a": column}), arrow=True).cache("typed")
    try:
        ds.write(tmp_path / "a.parquet")
    except CachepipeError as error:
        assert "newer ones can" in str(error) and pa.types.is_fixed_size_list(column.type)
    else:
        assert repr(list(load(tmp_path / "a.parquet"))) == repr(list(ds))


@pytest.mark.parametrize(
    "rows",
    [
        ["a", "", None],
        [[1, 2], []],
        [[{"a": 1}], [{"a": 2}]],
        [{"a": [1], "b": [2]}],
        [{"a": None}],
    ],
    ids=str,
)
def test_json_lines_that_look_like_a_table_or_a_document_come_back(rows, tmp_path):
    Pipe(rows).cache("rows").write(tmp_path / "a.jsonl")
    assert list(load(tmp_path / "a.jsonl")) == rows


def test_json_lines_keep_a_lone_surrogate_and_a_narrow_float(tmp_path):
    rows = [{"text": "cut \ud83d", "x": np.float32(0.1)}]
    ds = Pipe(rows).cache("cut", json=["text"])
    ds.write(tmp_path / "a.jsonl")
    assert list(load(tmp_path / "a.jsonl", json=["text"])) == list(ds)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *(("a.jsonl", [value]) for value in (b"a", (1, 2), np.ones(2), dt.date(2020, 1, 2))),
        ("a.jsonl", [[{"x": 1.0}], [{"x": float("nan")}]]),
        ("a.jsonl", [{"x": 1}, {"y": float("inf")}]),
        ("a.parquet", [{}]),
    ],
    ids=str,
)
def test_what_the_format_cannot_hold_is_refused(name, values, tmp_path):
    ds = Pipe([{"n": 1, "odd": value} for value in values]).cache("odd")
    with pytest.raises(CachepipeError, match=r"cannot hold the column 'odd'.*drop_columns"):
        ds.write(tmp_path / name)
    assert names_in(tmp_path) == []


@pytest.mark.parametrize(
    ("ending", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", 0)]
)
def test_the_ending_chooses_the_compression(ending, codec, tmp_path):
    numbered().write(path := tmp_path / f"a.jsonl.{ending}")
    assert list(load(path)) == list(numbered())
    data = path.read_bytes()
    assert codec.decompress(data).count(b"\n") == 600 if codec else data[:4] == b"\x28\xb5\x2f\xfd"


def test_other_libraries_read_a_file_of_many_groups(tmp_path, monkeypatch):
    duckdb, polars = map(pytest.importorskip, ("duckdb", "polars"))
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 20)
    numbered().write(path := tmp_path / "a.parquet")
    assert (metadata := pq.read_metadata(path)).num_rows == 600 and metadata.num_row_groups == 30
    rows = list(numbered())
    assert list(load(path)) == polars.read_parquet(path).to_dicts() == rows
    assert duckdb.sql(f"select text from '{path}' where n = 345").fetchall() == [("row 345",)]
    assert polars.scan_parquet(path).filter(n=345).collect().to_dicts() == [rows[345]]


def test_a_parquet_files_name_may_choose_its_codec(tmp_path):
    numbered().write(path := tmp_path / "a.zstd.parquet")
    assert pq.read_metadata(path).row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.parquet.gz", "a.h5"])
def test_another_ending_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="End the name in"):
        numbered().write(tmp_path / name)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "folder"])
def test_a_late_row_may_widen_the_types(name, tmp_path, small_files):
    late_surprise().write(tmp_path / name)
    assert list(load(tmp_path / name)) == list(late_surprise())
    assert not any(".part" in each for each in names_in(tmp_path))


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz", "folder"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_write_leaves_what_was_there(name, failure, tmp_path, small_files):
    def failing(row):
        if row["n"] == 1900:
            raise failure
        return row

    numbered().write(tmp_path / name)
    before = names_in(tmp_path)
    with pytest.raises(failure):
        numbered(2000).map(failing).write(tmp_path / name)
    assert names_in(tmp_path) == before and list(load(tmp_path / name)) == list(numbered())


def test_fewer_files_replace_more_and_others_stay(tmp_path, small_files):
    numbered().write(tmp_path)
    assert names_in(tmp_path) == [f"data/train-0000{n}-of-00003.parquet" for n in range(3)]
    others = ["README.md", "data/test-00000-of-00001.parquet"]
    (tmp_path / others[0]).write_text("Notes")
    pq.write_table(pa.table(numbered(1)), tmp_path / others[1])
    numbered(5).write(tmp_path)
    assert names_in(tmp_path) == [*others, "data/train-00000-of-00001.parquet"]
    assert list(load(tmp_path, "train")) == list(numbered(5))


@pytest.mark.parametrize("name", ["data/train-00000-of-00001.parquet", "my_train.parquet"])
def test_a_folder_with_anothers_rows_is_refused(name, tmp_path):
    numbered().write(tmp_path)
    path = tmp_path / name
    pq.write_table(load(tmp_path)[:3].to_arrow(), path)
    with pytest.raises(CachepipeError, match="No earlier write to this folder made it"):
        numbered().write(tmp_path)
    assert pq.read_metadata(path).num_rows == 3


def test_datasets_and_load_read_splits_with_labels_images_and_json(tmp_path, datasets):
    ds, out = pets(tmp_path / "pets"), tmp_path / "out"
    ds = Pipe(ds).map(lambda row: {**row, "extra": {row["image"]["path"]: 1}}).cache("extra")
    ds[:2].write(out / "train")
    ds[2:].write(out / "test")
    test = load(out, "test")
    assert list(test) == list(ds[2:]) and test.label_names("label") == ["cat", "dog"]
    theirs = datasets.load_dataset(str(out), cache_dir=tmp_path / "hf")
    assert theirs.num_rows == {"train": 2, "test": 1}
    assert theirs["test"].features == ds.to_datasets().features
    assert theirs["test"][0]["image"].size == (2, 3)
    assert theirs["test"][0]["extra"] == {"dog/c.png": 1}
    assert len(datasets.load_dataset(str(out / "train"), cache_dir=tmp_path / "hf")["train"]) == 2


def check_url(url, filesystem):
    numbered().write(f"{url}/a.jsonl.gz")
    numbered().write(f"{url}/folder")
    numbered(5).write(f"{url}/folder")
    filesystem.invalidate_cache()
    found = sorted(map(os.path.basename, filesystem.find(url)))
    assert found == ["a.jsonl.gz", "train-00000-of-00001.parquet"]
    assert list(load(f"{url}/a.jsonl.gz")) == list(numbered())
    assert list(load(f"{url}/folder")) == list(numbered(5))


def test_an_fsspec_url(tmp_path, small_files):
    check_url(f"memory://{tmp_path.name}", fsspec.filesystem("memory"))


@pytest.mark.slow
def test_a_bucket(s3, small_files):
    check_url("s3://bucket/export", s3)


def test_a_place_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CachepipeError, match=r"Cannot write .*file/a.parquet"):
        numbered().write(tmp_path / "file" / "a.parquet")


def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    (tmp_path / "real.jsonl").touch(0o600)
    (tmp_path / "link.jsonl").symlink_to("real.jsonl")
    numbered().write(tmp_path / "link.jsonl")
    status = (tmp_path / "real.jsonl").stat()
    assert status.st_size and status.st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_memory_is_flat(name, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 2**21)
    ds = Dataset.from_arrays(text=["x" * 10_000]).select([0] * 6000)
    before, in_arrow = pa.total_allocated_bytes(), []
    watched = ds.map(lambda row: in_arrow.append(pa.total_allocated_bytes() - before) or row)
    tracemalloc.start()
    try:
        watched.write(tmp_path / name)
        in_python = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert in_python < 10e6 and max(in_arrow[3000:]) < 10e6  # of 60 MB
