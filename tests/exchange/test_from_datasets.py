import os
import pathlib
import sys

import numpy as np
import pytest

from cachepipe import CachepipeError, Pipe, load
from cachepipe.plan import datasets_input
from tests.exchange.samples import pets, png


@pytest.fixture
def saved(datasets, tmp_path):
    """Return a function that saves numbers, always under one fingerprint, and maps their file."""

    def save(numbers):
        label = datasets.ClassLabel(names=["even", "odd"])
        columns = {"n": numbers, "label": [n % 2 for n in numbers]}
        theirs = datasets.Dataset.from_dict(columns).cast_column("label", label)
        theirs.save_to_disk(tmp_path / "new")
        (path,) = (tmp_path / "new").glob("*.arrow")
        table = datasets.table.MemoryMappedTable.from_file(str(path.replace(tmp_path / "a.arrow")))
        return datasets.Dataset(table, fingerprint="the same")

    return save


def cached(theirs):
    return Pipe(theirs).cache("rows")


def test_each_view_of_one_file_has_its_own_rows(saved, datasets):
    theirs = saved([0, 1, 2, 3])
    views = [
        theirs,
        theirs.select([3, 1]),
        theirs.select([1, 3]),
        theirs.select(range(2)),
        theirs.select(range(2, 4)),
        theirs.select([]),
        theirs.rename_column("n", "m"),
        theirs.with_format(None, ["n"]),
        theirs.add_column("more", [5, 6, 7, 8]),
        theirs.add_column("more", [5, 6, 7, 9]),
        theirs.map(lambda row: {"n": -row["n"]}, new_fingerprint="made"),
        datasets.concatenate_datasets([theirs, theirs]),
        datasets.Dataset.from_dict({"n": [1]}),
        datasets.Dataset.from_dict({"n": [2]}),
    ]
    for view in views:
        assert not cached(view).is_warm()
        assert list(cached(view)) == list(view)
    assert cached(views[1]).label_names("label") == ["even", "odd"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it is keyed by its content")
def test_a_hit_reads_no_rows_whatever_the_fingerprint(saved, monkeypatch):
    len(cached(theirs := saved([0, 1])))
    monkeypatch.setattr(datasets_input, "digest_of", None)
    assert cached(type(theirs)(theirs.data, fingerprint="another")).is_warm()


def test_a_file_that_was_replaced_gives_neither_dataset_the_others_rows(saved):
    old, new = saved([0, 1]), saved([2, 3])
    for theirs in old, new, old:
        assert list(cached(theirs)) == list(theirs)


def test_a_format_is_in_the_key(saved):
    theirs = saved([0, 1]).add_column("ids", [[1], [2]])
    plain = Pipe(theirs)
    theirs.set_format("numpy")
    assert plain.cache("rows")[0]["ids"] == [1]
    assert isinstance(cached(theirs)[0]["ids"], np.ndarray)
    assert cached(theirs).label_names("label") == ["even", "odd"]
    assert list(cached(theirs.with_format("pandas"))) == list(plain)


def test_a_transform_is_keyed_as_any_function_is(saved, tmp_path):
    theirs, path = saved([0, 1]), str(tmp_path / "step.txt")

    def shifted(factor):
        def transform(batch):
            step = int(pathlib.Path(path).read_text())
            return {**batch, "n": [factor * n + step for n in batch["n"]]}

        return cached(theirs.with_transform(transform))

    for factor, step in (2, 10), (3, 10), (3, 200):
        pathlib.Path(path).write_text(str(step))
        assert [row["n"] for row in shifted(factor)] == [step, factor + step]
        assert shifted(factor).is_warm()
    assert shifted(3).label_names("label") == ["even", "odd"]
    flipped = theirs.with_transform(lambda batch: {"label": [1 - n for n in batch["label"]]})
    with pytest.raises((CachepipeError, ValueError), match="label"):
        cached(flipped).label_names("label")


def test_images_that_lie_in_a_folder_are_stored_and_watched(datasets, tmp_path):
    ours = pets(folder := tmp_path / "pets")
    theirs = datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=tmp_path / "hf")
    with pytest.raises(TypeError, match="one split"):
        Pipe(theirs)
    ds = cached(theirs := theirs["train"])
    assert [row["image"]["bytes"] for row in ds] == [row["image"]["bytes"] for row in ours]
    assert ds.to_datasets().features == theirs.features
    (folder / "cat/a.png").write_bytes(png(99))
    assert cached(theirs)[0]["image"] == {"bytes": png(99), "path": "a.png"}
    os.remove(folder / "cat/a.png")
    with pytest.raises(CachepipeError, match=r"names the file .*cat/a.png"):
        len(cached(theirs))


def test_features_go_there_and_back(datasets, tmp_path):
    features = datasets.Features(
        tags=datasets.List(datasets.ClassLabel(names=["O", "PER"])),
        image=datasets.Image(mode="RGB"),
        grid=datasets.Array2D((1, 2), "int8"),
        call=datasets.Json(),
    )
    row = {
        "tags": [1],
        "image": {"bytes": png(1), "path": None},
        "grid": [[1, 2]],
        "call": {"a": 1},
    }
    ds = cached(datasets.Dataset.from_list([row], features))
    assert list(ds) == [row]
    ds.write(tmp_path / "a.parquet")
    assert (
        ds.to_datasets().features == load(tmp_path / "a.parquet").to_datasets().features == features
    )
    assert list(cached(ds.to_datasets())) == [row]
