import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.pipe.dataset import cached_of
from tests.support.files import entries, snapshot, tar_of


@pytest.mark.parametrize(
    "rows",
    [
        [(1, "a"), (2, None)],
        [[1, "a"], [2, "b"]],
        [[1], [], [1, 2, 3]],
        [{"a": {"b": [b"\xff"]}}, {"a": None}],
        ["text", None],
        [],
    ],
)
def test_rows_come_back_as_they_were_stored(rows):
    assert list(Pipe(rows).cache("rows")) == rows


def test_an_empty_dataset_keeps_its_columns():
    assert Pipe([]).cache("none", columns=["a", "b"]).to_arrow().column_names == ["a", "b"]


@pytest.mark.parametrize("parallel", [False, True])
def test_types_are_inferred_over_all_rows(parallel):
    def row(n):
        return {"pad": "x" * 2000, "n": None if n < 5000 else n if n < 9000 else n + 0.5}

    dataset = Pipe(range(10_000)).map(row, parallel=parallel).cache("late")
    assert list(dataset) == [row(n) for n in range(10_000)]
    assert dataset.to_arrow().schema.field("n").type == pa.float64()


@pytest.mark.parametrize("parallel", [False, True])
def test_a_conflict_names_its_row_and_column(parallel, root):
    rows = Pipe(range(9000)).map(lambda n: ("x" * 999, "?" if n == 7001 else n), parallel=parallel)
    with pytest.raises(CachepipeError, match="row 7001, column 'n'"):
        len(rows.cache("mixed", columns=["text", "n"]))
    assert not entries(root, "datasets") + entries(root, "tmp")


@pytest.mark.parametrize("second", [b'3\n"x"\n', b'"x"\n'])
def test_a_conflict_in_a_later_shard_counts_the_rows_before(server, second):
    urls = [server.add("a", b"1\n2\n"), server.add("b", second)]
    with pytest.raises(CachepipeError, match=f"row {1 + len(second.split())}"):
        len(Pipe(urls).download().read_jsonl().cache("mixed"))


def test_nothing_happens_before_first_use_nor_in_is_warm(server, root):
    dataset = Pipe([server.add("a", b"a\n")]).download().read_lines().cache("a", columns=["text"])
    assert dataset.columns == ("text",)
    assert not dataset.is_warm()
    assert not dataset.map(len).cache("lengths").is_warm()
    assert not root.exists()
    assert not server.requests


def test_a_hit_needs_no_earlier_entry_and_no_parent(server, root):
    source = server.pinned("a.tgz", tar_of({"a": b"one\nthree\n"}))

    def lengths():
        return Pipe([source]).download().extract().read_lines().cache("a").map(len).cache("n")

    assert list(lengths()) == [3, 5]
    kept = cached_of(lengths()).entry().folder
    for folder in set(root.glob("v1/*/*")) - {kept}:
        shutil.rmtree(folder)
    server.requests.clear()
    before = snapshot(root)
    assert lengths().is_warm()
    assert list(lengths()) == [3, 5]
    assert (server.requests, snapshot(root)) == ([], before)


def test_a_cached_extraction_needs_no_download(server, root):
    members = Pipe([server.pinned("a.tgz", tar_of({"a": b"one"}))]).download().extract()
    assert list(members.read_lines().cache("a")) == ["one"]
    shutil.rmtree(root / "v1" / "downloads")
    assert list(members.map(lambda member: member.size).cache("a")) == [3]
    assert server.count("a.tgz") == 1


def test_damage_to_an_input_is_not_passed_on(server, root):
    members = Pipe([server.pinned("a.tgz", tar_of({"a": b"one"}))]).download().extract()
    lines = members.read_lines().cache("a")
    assert list(lines) == ["one"]
    for path in (*root.rglob("members.bin"), *root.rglob("rows-*")):
        path.write_bytes(path.read_bytes().replace(b"one", b"0ne"))
    with pytest.raises(CachepipeError, match="verify --repair"):
        len(lines[:1].cache("view"))
    assert list(members.read_lines().cache("a").map(str.upper).cache("b")) == ["ONE"]


def test_an_unpinned_url_that_changed_after_a_prune_gets_a_new_key(server, root):
    files = Pipe([server.add("a", b"old")]).download()
    assert list(files.read_lines().cache("a")) == ["old"]
    shutil.rmtree(root / "v1" / "downloads")
    server.add("a", b"new")
    assert list(files.read_lines().cache("b")) == ["new"]
    assert list(files.read_lines().cache("a")) == ["new"]


def test_a_local_file_edited_during_a_build_is_not_cached(tmp_path, root):
    path = tmp_path / "a.txt"
    path.write_text("old")
    lines = Pipe([path]).download().map(lambda file: path.write_text("newer") and file).read_lines()
    with pytest.raises(CachepipeError, match="changed while it was being read"):
        len(lines.cache("a"))
    assert not entries(root, "datasets")


def test_a_touched_local_file_is_still_warm(tmp_path):
    (tmp_path / "a").write_text("one")
    lines = Pipe([tmp_path / "a"]).download().read_lines()
    cachepipe.warm(lines.cache("a"))
    os.utime(tmp_path / "a", (0, 0))
    assert lines.cache("a").is_warm()


def test_pickles_hold_no_data_when_warm_and_take_lambdas_when_cold():
    cold = pickle.dumps(Pipe(range(3)).map(lambda n: n + 1).cache("a"))
    assert list(pickle.loads(cold)) == [1, 2, 3]
    stored = Dataset.from_arrays(x=np.arange(100_000)).cache("b")
    cachepipe.warm(stored)
    assert len(pickle.dumps(stored)) < 1000
    assert pickle.loads(pickle.dumps(stored))[-1] == (99_999,)


def test_the_root_of_cache_serves_a_pipe_that_has_none(server, tmp_path, root):
    len(Pipe([server.add("a", b"a")]).download().read_lines().cache("a", root=tmp_path))
    assert entries(tmp_path, "downloads")
    assert not root.exists()


def test_the_declared_key_needs_no_network_and_does_not_change_with_the_cache(server, root):
    recipe = cached_of(Pipe([server.add("a", b"a")]).download().read_lines().cache("a"))
    cold = recipe.declared_key()
    assert (server.requests, root.exists()) == ([], False)
    recipe.open()
    assert recipe.declared_key() == cold
    assert (
        cached_of(Pipe([server.add("b", b"a")]).download().read_lines().cache("a")).declared_key()
        != cold
    )


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_captured_pipe_or_dataset_counts_by_what_it_holds(tmp_path, is_cached):
    def kept():
        stop = Pipe([tmp_path / "stop.txt"]).download().read_lines()
        stop = stop.cache("stop") if is_cached else stop
        return Pipe(["a", "b"]).filter(lambda word: word not in list(stop)).cache("kept")

    for stop_word, other in ("ab", "ba"):
        (tmp_path / "stop.txt").write_text(stop_word)
        assert list(kept()) == [other]
        assert kept().is_warm()


def test_a_relative_path_means_what_it_did_when_the_pipe_was_made(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("here")
    monkeypatch.chdir(tmp_path)
    lines = Pipe(["a"]).download().read_lines().cache("a")
    monkeypatch.chdir(tmp_path.parent)
    assert list(lines) == ["here"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_is_not_taken_for_utf8(server, encoding):
    files = Pipe([server.add("a", "one\ntwo\n".encode(encoding))]).download()
    with pytest.raises(CachepipeError, match="utf-16"):
        list(files.read_lines())
    assert list(files.read_lines(encoding=encoding)) == ["one", "two"]
