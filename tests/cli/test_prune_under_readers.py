"""No prune takes what a reader holds, even one whose process it cannot inspect."""

import fcntl
import gc
import os

import pytest

from cachepipe import CachepipeError, Pipe
from cachepipe.store.locks import claims
from tests.support.files import entries, snapshot, tar_of

TEXTS = [f"{n:04}" * 500 for n in range(300)]
WAYS = [["x"], ["--before", "0h"], ["--max-size", "0"]]


@pytest.fixture(autouse=True)
def as_another_user(monkeypatch):
    monkeypatch.setattr(claims, "being_read", lambda store: set())


@pytest.fixture
def many_files(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", "1024")
    ds = Pipe(TEXTS).cache("x")
    assert ds[0] == TEXTS[0]
    return ds


def test_a_reader_of_many_files_outlives_every_prune(cli, many_files):
    for words in WAYS:
        assert [each["name"] for each in cli("prune", *words, "--json").json["in_use"]] == ["x"]
    assert "--force" in cli("prune", "x").out
    assert list(many_files) == TEXTS


def test_a_forced_prune_takes_it_and_the_reader_says_so(cli, many_files):
    cli("prune", "x", "--force")
    with pytest.raises(CachepipeError, match="pruned"):
        list(many_files)


@pytest.mark.parametrize("words", WAYS)
def test_a_dataset_goes_once_its_last_view_has(cli, root, words):
    view = Pipe([1, 2, 3]).cache("x")[1:]
    gc.collect()
    cli("prune", *words)
    assert entries(root, "datasets")
    del view
    gc.collect()
    cli("prune", *words)
    assert not entries(root, "datasets")


def test_a_pass_keeps_its_extraction(cli, folder):
    (folder / "a.tgz").write_bytes(tar_of({"a": b"1", "b": b"2"}))
    members = list(Pipe(["a.tgz"]).download().extract(layout="files"))
    cli("prune", "--before", "0h")
    assert [member.read() for member in members] == [b"1", b"2"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="descriptors are counted in /proc")
def test_a_hit_writes_nothing_takes_no_descriptor_and_waits_for_no_lock(root):
    assert len(Pipe([1]).cache("x")) == 1
    gc.collect()
    before, descriptors = snapshot(root), len(os.listdir("/proc/self/fd"))
    held = [Pipe([1]).cache("x") for _ in range(20)]
    assert [ds[0] for ds in held] == [1] * 20
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    del held
    gc.collect()
    with open(next(root.glob("v1/datasets/*/record.json"))) as record:
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert list(Pipe([1]).cache("x")) == [1]
    assert snapshot(root) == before
