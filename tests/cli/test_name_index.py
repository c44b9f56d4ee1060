"""The index of names only ever saves work, whatever else has written to the cache."""

import shutil

import pytest

from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.store.upkeep import name_index


@pytest.fixture
def index(root, monkeypatch):
    """Fill the cache with datasets that are all in the index. Later ones are not."""
    with monkeypatch.context() as patch:
        patch.setattr(name_index, "_DATASETS_TO_AN_UPDATE", 1)
        patch.setattr(name_index, "_LEAST_INDEXED", 1)
        for number in range(5):
            len(Pipe([number]).cache(f"set-{number}"))
    return root / "v1" / "names.index"


def test_from_cache_reads_only_its_own_name_s_records(index, monkeypatch):
    read, record_of = [], name_index.record_of
    monkeypatch.setattr(name_index, "record_of", lambda *a: read.append(a[1].key) or record_of(*a))
    dataset = Dataset.from_cache("set-3")
    assert (list(dataset), read) == ([3], [dataset.info["key"]])
    assert b"set-" not in index.read_bytes()


def test_a_build_that_the_index_lacks_is_found(index):
    before = index.read_bytes()
    len(Pipe([7]).cache("new")), len(Pipe([8]).cache("set-3"))
    assert index.read_bytes() == before
    assert list(Dataset.from_cache("new")) == [7]
    with pytest.raises(CachepipeError, match="has 2 builds of set-3"):
        Dataset.from_cache("set-3")


def test_a_build_that_was_pruned_is_not_found(index, cli):
    cli("prune", "set-3")
    with pytest.raises(CachepipeError, match="no dataset named 'set-3'"):
        Dataset.from_cache("set-3")
    cli("verify")


@pytest.mark.parametrize("harm", ["cut", "changed", "removed", "a folder"])
def test_a_damaged_index_is_passed_over(index, harm, monkeypatch):
    text = index.read_bytes()
    index.unlink()
    if harm == "a folder":
        index.mkdir()
    elif harm != "removed":
        index.write_bytes(text[:-9] if harm == "cut" else text.replace(b'":', b'":1'))
    assert [Dataset.from_cache(f"set-{number}")[0] for number in range(5)] == [*range(5)]
    monkeypatch.setattr(name_index, "_DATASETS_TO_AN_UPDATE", 1)
    monkeypatch.setattr(name_index, "_LEAST_INDEXED", 1)
    assert list(Pipe([7]).cache("new")) == list(Dataset.from_cache("new")) == [7]


def test_another_cache_may_be_copied_over_it(index, root, tmp_path):
    len(Pipe([7], root=tmp_path / "other").cache("new"))
    shutil.copytree(root, tmp_path / "other", dirs_exist_ok=True)
    assert [Dataset.from_cache(n, root=tmp_path / "other")[0] for n in ("new", "set-1")] == [7, 1]
