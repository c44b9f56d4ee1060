"""Once a function asks for a file's `.path`, that place decides the rows too."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeWarning, Pipe, Source
from cachepipe.pipe.dataset import cached_of
from cachepipe.store import Store
from cachepipe.store.upkeep.maintenance import prune
from tests.support.files import entries, tar_of

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")


def write(**texts):
    for name, text in texts.items():
        path = Path("d", *name.split("_"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def label(file):
    return file.path.parent.name


def labelled(parallel=False, pattern="d/*/*"):
    return Pipe(Source.glob(pattern)).download().map(label, parallel=parallel).cache("x")


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("count", [1, 6])
def test_twins_and_moved_files_have_their_own_labels(parallel, count):
    write(**{f"{kind}_{n}": "same" for kind in ("cat", "dog") for n in range(count)})
    assert list(labelled(parallel)) == ["cat"] * count + ["dog"] * count
    os.rename("d/dog", "d/fox")
    assert list(labelled(parallel)) == ["cat"] * count + ["fox"] * count
    assert labelled(parallel).is_warm()


def test_a_move_costs_only_the_files_that_moved(calls):
    def dataset():
        files = Pipe(Source.glob("d/*/*")).download()
        return files.map(lambda file: calls(file.name) or label(file), parallel=True).cache("x")

    write(cat_0="a", cat_1="b", dog_2="c")
    len(dataset()), calls.taken()
    os.rename("d/cat/1", "d/dog/1")
    assert (list(dataset()), calls.taken()) == (["cat", "dog", "dog"], ["1"])


def test_a_place_counts_as_the_program_spelled_it(tmp_path, monkeypatch):
    write(cat_0="a")
    len(labelled()), len(labelled(pattern=tmp_path / "d/*/*"))
    shutil.copytree("d", "copy/d")
    monkeypatch.chdir("copy")
    assert labelled().is_warm()
    assert not labelled(pattern=tmp_path / "copy/d/*/*").is_warm()


def test_a_function_that_never_asks_does_not_mind_a_move():
    def sizes():
        return Pipe(Source.glob("d/*/*")).download().map(lambda file: file.read()).cache("x")

    write(cat_0="a")
    len(sizes())
    os.rename("d/cat", "d/dog")
    assert sizes().is_warm()


def test_files_that_are_given_as_items_have_places_too():
    def dataset():
        return Pipe(list(Pipe(Source.glob("d/*/*")).download())).map(label).cache("x")

    write(cat_0="a")
    len(dataset())
    os.rename("d/cat", "d/dog")
    assert list(dataset()) == ["dog"]


def loose(server, names):
    sources = [server.pinned(f"{name}.tar", tar_of({name: b"x"}, "w")) for name in names]
    return Pipe(sources).download().extract(layout="files")


def paths(server, names="a"):
    return loose(server, names).map(lambda member: str(member.path), parallel=True).cache("x")


def test_prune_keeps_the_files_whose_paths_a_dataset_holds(server, root):
    len(paths(server))
    prune(Store())
    assert entries(root, "downloads") == []
    assert list(map(os.path.exists, paths(server, "ab"))) == [True, True]
    prune(Store())
    assert list(map(os.path.exists, paths(server, "ab"))) == [True, True]
    prune(Store(), ["x"])
    assert entries(root, "extractions") == []


def test_prune_takes_files_that_were_only_read_by_their_paths(server, root):
    len(loose(server, "a").map(lambda member: member.path.read_text()).cache("x"))
    prune(Store())
    assert entries(root, "extractions") == []


def test_paths_that_lead_nowhere_are_warned_of_and_are_not_kept_as_shards(server, root):
    len(paths(server))
    shutil.rmtree(root / "v1" / "extractions")
    with pytest.warns(CachepipeWarning, match="cachepipe prune x"):
        len(paths(server))
    assert list(map(os.path.exists, paths(server, "ab"))) == [True, True]


def as_the_first_release_stored_it(dataset):
    """Move a build to its plain key, and take out of its record what that release did not write."""
    cachepipe.warm(dataset)
    bound, entry = cached_of(dataset)._fixed, cached_of(dataset).entry()
    meta = {name: entry.meta[name] for name in ("parts", "rows", "shape")}
    old = entry._replace(id=bound.variants.plain, meta=meta)
    entry.folder.rename(folder := bound.store.folder(old.id))
    (folder / "record.json").write_bytes(old.record())
    bound.store.discard(bound.store.folder(bound.variants.reference))
    assert "made_by" not in json.loads((folder / "record.json").read_text())["meta"]


def test_the_first_releases_build_is_a_hit_until_a_file_moves():
    write(cat_0="a")
    as_the_first_release_stored_it(labelled())
    assert labelled().is_warm()
    os.rename("d/cat", "d/dog")
    assert list(labelled()) == ["dog"]
    assert labelled().is_warm()


def test_the_first_releases_build_is_a_hit_until_a_file_that_it_names_is_edited():
    def dataset():
        return Pipe([1]).map(lambda _: Path("vocab.txt").read_text()).cache("x")

    Path("vocab.txt").write_text("old")
    as_the_first_release_stored_it(dataset())
    assert dataset().is_warm()
    Path("vocab.txt").write_text("new")
    os.utime("vocab.txt", (2**32, 2**32))
    assert list(dataset()) == ["new"]
    assert dataset().is_warm()


def test_prune_keeps_the_files_whose_paths_the_first_release_stored(server):
    as_the_first_release_stored_it(paths(server))
    prune(Store())
    assert list(map(os.path.exists, paths(server))) == [True]


def test_rows_that_the_first_release_could_lose_before_a_batch_are_rebuilt_once(server):
    def after_an_empty_record_batch():
        batches = Pipe(range(10)).map(lambda ns: pa.record_batch({"n": ns}), batch_size=2)
        kept = batches.filter(lambda row: row["n"] not in (2, 3))
        return kept.map(lambda rows: [row["n"] for row in rows], batch_size=4).cache("x")

    def safe():
        members = loose(server, "ab").filter(bool)
        return members.map(lambda batch: [m.name for m in batch], batch_size=4).cache("y")

    for make, is_trusted in [(after_an_empty_record_batch, False), (safe, True)]:
        as_the_first_release_stored_it(make())
        assert make().is_warm() == is_trusted
    assert "could lose rows" in after_an_empty_record_batch().explain()
    assert list(after_an_empty_record_batch()) == [0, 1, 4, 5, 6, 7, 8, 9]
    assert after_an_empty_record_batch().is_warm()
