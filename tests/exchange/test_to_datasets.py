import gc
import pickle
import subprocess
import sys
import uuid

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import CachepipeError, Dataset, Pipe, concat
from tests.exchange.samples import as_dicts, every_view, late_surprise, numbered, pets, png, run

pytestmark = pytest.mark.usefixtures("datasets")


@every_view
def test_every_view_gives_its_rows_from_files(make, monkeypatch):
    ds = make(monkeypatch)
    theirs = ds.to_datasets()
    assert theirs.cache_files and len(pickled := pickle.dumps(theirs)) < 5000
    assert theirs.to_list() == pickle.loads(pickled).to_list() == as_dicts(ds)


def test_cached_rows_are_not_copied(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", "100000")
    rows = [{"text": f"{n:1000}", "call": {str(n % 2): "x" * 1000}} for n in range(2000)]
    ds = Pipe(rows).cache("long")
    len(ds)
    before = pa.total_allocated_bytes()
    wider = ds.with_columns(ds.rename_columns({"text": "again"}))
    views = [view.to_datasets() for view in (ds, ds.shuffle(), wider[5:], concat([ds, ds]))]
    assert pa.total_allocated_bytes() - before < 200_000  # of 4 MB
    assert sum(file.stat().st_size for file in (tmp_path / "hf").rglob("*.arrow")) < 100_000
    assert list(views[0]) == rows and len(pickle.dumps(views[1])) < 9000


def test_another_process_unpickles_it():
    theirs = numbered().to_datasets().rename_column("n", "m").select(range(3, 9))
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0]['m'])"
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(theirs), capture_output=True
    )
    assert done.stdout == b"3\n", done.stderr


def test_features_are_found(tmp_path, datasets):
    theirs = pets(tmp_path / "pets").to_datasets()
    assert theirs[2]["image"].getpixel((0, 0)) == 2
    assert theirs.features["label"].int2str(theirs[2]["label"]) == "dog"
    file = {"bytes": png(7), "path": None}
    row = {
        "photo": file,
        "pages": [file],
        "sound": {"bytes": b"RIFF\0\0\0\0WAVE", "path": "a"},
        "other": {"bytes": b"text", "path": "a.txt"},
        "ids": np.array([1], "u2"),
        "counts": {"a": 1},
        "kind": "x",
    }
    types = {"counts": pa.map_(pa.string(), pa.int8())}
    ds = Pipe([row]).cache("kinds", schema=types, json=["kind"])
    for view in ds, ds.map(dict):
        theirs = view.to_datasets()
        assert theirs.features == {
            "photo": datasets.Image(),
            "pages": datasets.List(datasets.Image()),
            "sound": datasets.Audio(),
            "other": {"bytes": datasets.Value("binary"), "path": datasets.Value("string")},
            "ids": datasets.List(datasets.Value("uint16"), 1),
            "counts": datasets.Json(),
            "kind": datasets.Json(),
        }
        assert theirs.select_columns(["counts", "kind"])[0] == {"counts": {"a": 1}, "kind": "x"}


def test_a_late_type_is_no_error_but_an_unknown_one_is():
    assert late_surprise().to_datasets()[-1] == {"n": 0.5, "note": "late"}
    with pytest.raises(CachepipeError, match=r"no feature for the column 'id'.*in a map"):
        Pipe([{"id": uuid.uuid4()}]).cache("ids").to_datasets()


def doubled(row):
    return {"n": 2 * row["n"]}


def test_its_map_and_filter_leave_our_cache_alone(root):
    theirs = numbered().to_datasets()
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    result = theirs.map(doubled).filter(lambda row: row["n"] < 4).shuffle(0).sort("n")
    assert list(result["n"]) == [0, 2]
    theirs.cleanup_cache_files()
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_its_map_is_reused_for_the_same_rows_and_only_for_those():
    ds, step = numbered(4), [0]
    moving = ds.map(lambda row: {"n": row["n"] + step[0]})
    for view in ds, ds[1:], ds[::-1], numbered(4, 1), moving, moving, Dataset.from_arrays(n=[7]):
        step[0] += 10
        assert list(view.to_datasets().map(doubled)["n"]) == [2 * r["n"] for r in as_dicts(view)]
    first, second = (numbered(4).to_datasets().map(doubled) for _ in range(2))
    assert first.cache_files == second.cache_files


def test_rows_that_were_built_again_under_one_key_are_not_taken_for_the_old():
    def drawn():
        return Pipe([0]).map(lambda _: {"n": uuid.uuid4().int % 2**60}, key=1).cache("drawn")

    for _ in range(2):
        ds = drawn()
        assert ds.to_datasets().map(doubled)[0]["n"] == 2 * ds[0]["n"]
        run("prune", "drawn", "--force")


@pytest.mark.parametrize("flags", [(), ("--force",)])
def test_it_outlasts_a_prune(flags):
    theirs = numbered(4).to_datasets()
    gc.collect()
    run("prune", "numbered", *flags)
    assert list(theirs.map(doubled, num_proc=2)["n"]) == [0, 2, 4, 6]
