"""Every release opens the caches of those before it."""

import shutil
from typing import get_args

import pytest

from cachepipe import Dataset
from cachepipe.store import Kind, Store
from cachepipe.store.upkeep.inventory import inventory
from cachepipe.store.upkeep.maintenance import prune, verify
from tests.released.format_1 import FOLDER, Pipes
from tests.support.files import snapshot

ROWS = {
    "stories": [("d/b.txt", "b\u00eata"), ("d/c.txt", "gamma"), ("d/e.txt", "")],
    "lengths": [4, 5, 0],
    "values": [{"id": 1, "tags": ["x"], "at": {"y": 0.5}}, {"id": 2, "tags": [], "at": None}],
    "globbed": [["a", "b"], ["c", "d"]],
}


@pytest.fixture
def pipes(root, monkeypatch):
    shutil.copytree(FOLDER, root)
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    return Pipes("http://127.0.0.1", root)


def test_every_kind_of_entry_is_there_and_sound(pipes):
    store = Store()
    assert all(store.ids(kind) for kind in get_args(Kind) if kind not in ("streamed", "results"))
    assert verify(store)[::2] == (len(list(store.base.glob("*/*"))), [])
    assert [dataset.name for dataset, _ in inventory(store).datasets] == sorted(pipes.datasets)


@pytest.mark.parametrize("pruned", [False, True])
def test_each_dataset_opens_by_its_name(pipes, root, pruned):
    if pruned:
        assert prune(Store()).freed > 0
    before = snapshot(root)
    assert {name: list(Dataset.from_cache(name)) for name in ROWS} == ROWS
    assert Dataset.from_cache("stories").columns == ("name", "text")
    array = Dataset.from_cache("arrays").to_numpy("x", copy=False)
    assert (array.dtype, array.tolist()) == ("float32", [[0, 1], [2, 3]])
    assert snapshot(root) == before


def test_each_program_gives_its_rows_with_no_download(pipes):
    assert {name: list(pipes.datasets[name]) for name in ROWS} == ROWS


def test_each_earlier_stage_is_a_hit(pipes, root):
    before = snapshot(root)
    assert [file.read() for file in pipes.second] == [b"3\n"]
    assert [member.path.read_bytes() for member in pipes.loose] == [b"alpha", b"b\xc3\xaata"]
    assert [member.read() for member in pipes.members] == [b"alpha", b"b\xc3\xaata", b"gamma", b""]
    assert [member.name for member in pipes.listed] == ["d/b.txt", "d/c.txt", "d/e.txt"]
    assert snapshot(root) == before
