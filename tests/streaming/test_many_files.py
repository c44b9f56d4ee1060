"""Opening a dataset costs the same however many files it has, apart from reading its record."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.keys import key_of
from cachepipe.store import EntryId, Store
from tests.streaming.buckets import even_files, numbered, numbers, stored

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")


def mappings(root):
    return Path("/proc/self/maps").read_text().count(str(root))


def repeated(root, count):
    """Publish a dataset of one-row files, which are links to ten real ones."""
    store, ten = Store(root), stored(root, "ten", even_files(10, 1, width=1))
    folder = store.folder(entry_id := EntryId("datasets", key_of(count)))
    folder.mkdir()
    sources = [(f"{ten.folder}/{name}", info) for name, info in ten.files.items()]
    files = {}
    for number in range(count):
        source, files[f"{number}.arrow"] = sources[number % 10]
        os.link(source, f"{folder}/{number}.arrow")
    meta = {"parts": list(files), "part_rows": [1] * count, "rows": count, "shape": "dict"}
    entry = ten._replace(folder=folder, id=entry_id, name="many", files=files, meta=meta)
    (folder / "record.json").write_bytes(entry.record())
    return entry


@pytest.mark.slow
def test_a_hundred_thousand_local_files_open_and_are_read(root, monkeypatch):
    from cachepipe.pipe.cached_dataset import _of_entry

    entry, stat, calls = repeated(root, 100_000), os.stat, []
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda *a, **k: calls.append(a) or stat(*a, **k))
        ds = Dataset(_of_entry(root, entry.id.key, "many", None))
        assert (len(ds), ds.columns) == (100_000, ("n", "text"))
    assert len(calls) < 200 and mappings(root) == 2  # one file, and the record that is held
    rows = np.random.default_rng(0).permutation(100_000)[:2500]
    assert (ds.select_columns("n").take(rows)["n"] == rows % 10).all() and ds[-1]["n"] == 9
    kept = ds[:2200].to_arrow()
    assert len(kept) == 2200 and mappings(root) <= 2048 + 1


def test_a_dataset_of_many_files_reads_like_any_other(root):
    stored(root, "many", even_files(260, 3, width=1))
    stored(root, "one", [numbered(0, 780, width=1)])
    one = Dataset.from_cache("one")
    for read in (
        lambda ds: (list(ds), ds[500], ds.schema, ds.to_arrow().to_pylist()),
        lambda ds: (numbers(ds.iter_batches(64, shuffle=True)), ds[7], list(ds[::-50])),
        lambda ds: numbers(ds.select_columns("text", "n").iter_batches(64, bucket_by="text")),
        lambda ds: (ds.to_numpy("n").tolist(), ds[3:6].to_numpy("n", copy=False).tolist()),
        lambda ds: (list(pickle.loads(pickle.dumps(ds[5:9]))), list(Pipe(ds[700:]))),
    ):
        assert read(Dataset.from_cache("many")) == read(one)


def test_a_damaged_file_among_many_is_an_error_when_it_is_read(root):
    entry = stored(root, "many", even_files(260, 1, width=1))
    os.truncate(entry.folder / "rows-101.arrow", 100)
    ds = Dataset.from_cache("many")
    assert ds[100]["n"] == 100
    with pytest.raises(CachepipeError, match="verify --repair"):
        ds[101]
