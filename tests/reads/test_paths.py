"""Once a function asks for a file's `.path`, that place decides the rows too."""

import json
import os
import shutil
from pathlib import Path

import pytest

import cachepipe
from cachepipe import Pipe, Source
from cachepipe.pipe.dataset import cached_of
from cachepipe.store import Store
from cachepipe.store.upkeep.maintenance import prune
from tests.support.files import entries, run_python, tar_of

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


def test_paths_that_lead_nowhere_are_a_miss_and_are_not_kept_as_shards(server, root):
    len(paths(server))
    shutil.rmtree(root / "v1" / "extractions")
    assert not paths(server).is_warm()
    with pytest.raises(cachepipe.CachepipeError, match="paths of cached files that are gone"):
        len(cachepipe.Dataset.from_cache("x"))
    assert list(map(os.path.exists, paths(server, "ab"))) == [True, True]


@pytest.mark.parametrize("way", ["moved", "copied", "remote"])
def test_paths_lead_into_the_cache_that_is_used(server, root, tmp_path, monkeypatch, way):
    def child():
        return Pipe(paths(server)).map(str.strip).cache("child")

    len(child())
    if way == "remote":
        monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
        run_python("import sys; from cachepipe.cli import main; main()", "push", "x", "child")
    else:
        (os.rename if way == "moved" else shutil.copytree)(root, tmp_path / "other")
    monkeypatch.setenv("CACHEPIPE_ROOT", str(tmp_path / "other"))
    for dataset in (child, lambda: paths(server)):
        [path] = dataset()
        assert path.startswith(str(tmp_path / "other")) and os.path.exists(path)
        assert dataset().is_warm()


def as_the_first_release_stored_it(dataset):
    """Move a build to its plain key, and take out of its record what that release did not write."""
    cachepipe.warm(dataset)
    bound, entry = cached_of(dataset).chosen, cached_of(dataset).entry()
    meta = {name: entry.meta[name] for name in ("parts", "rows", "shape")}
    old = entry._replace(id=bound.variants.plain, meta=meta)
    entry.folder.rename(folder := bound.store.folder(old.id))
    (folder / "record.json").write_bytes(old.record())
    bound.store.discard(bound.store.folder(bound.variants.reference))
    assert "made_by" not in json.loads((folder / "record.json").read_text())["meta"]


def test_prune_keeps_the_files_whose_paths_the_first_release_stored(server):
    as_the_first_release_stored_it(paths(server))
    prune(Store())
    assert list(map(os.path.exists, paths(server))) == [True]


def test_explain_names_the_file_that_moved_and_the_one_that_came(tmp_path):
    def labels():
        files = Pipe(Source.glob(f"{tmp_path}/trees/*/*.txt")).download()
        return files.map(lambda file: file.path.parent.name).cache("labels")

    for folder, name in [("elm", "1.txt"), ("oak", "2.txt")]:
        (tmp_path / "trees" / folder).mkdir(parents=True)
        (tmp_path / "trees" / folder / name).write_text(name)
    assert list(labels()) == ["elm", "oak"]
    (tmp_path / "trees/elm/1.txt").rename(tmp_path / "trees/oak/1.txt")
    (tmp_path / "trees/oak/3.txt").write_text("3")
    said = labels().explain()
    assert "have moved (1.txt)" in said and "3.txt is new" in said
