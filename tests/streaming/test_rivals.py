"""Builds into one remote that share shards, and so can remove each other's."""

import contextlib
import shutil
from pathlib import Path

import pytest

import cachepipe
from cachepipe import Pipe
from cachepipe.engine.build.shards import remote_sink
from cachepipe.engine.build.shards.remote_assembly import Placer
from cachepipe.remote.writing import Writer
from cachepipe.store import Store
from tests.support.files import entries

ROWS = {"a.jsonl": 1, "b.jsonl": 2.5, "c.jsonl": 3.5}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHEPIPE_REMOTE", "bucket")
    for name, n in ROWS.items():
        Path(name).write_text(f'{{"n": {n}}}\n')


def build(sources, root=None, jobs=1):
    dataset = Pipe(sources, root=root).download().read_jsonl().cache("d")
    cachepipe.warm(dataset, keep="nothing", jobs=jobs)
    return [row["n"] for row in dataset.stream("1GB")]


def once_before(monkeypatch, owner, name, act):
    real, pending = getattr(owner, name), [act]

    def replacement(*arguments):
        with contextlib.suppress(IndexError):
            pending.pop()(*arguments)
        return real(*arguments)

    monkeypatch.setattr(owner, name, replacement)
    return pending


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("moment", [(Placer, "place"), (Writer, "put_record")])
def test_a_build_outlives_a_rival_that_ends_first(monkeypatch, count, moment):
    theirs = list(ROWS)[:count]

    def rival(*_):
        assert build(theirs, "theirs") == [ROWS[name] for name in theirs]

    pending = once_before(monkeypatch, *moment, rival)
    assert build(["a.jsonl", "b.jsonl"]) == [1, 2.5] and not pending
    assert list(Path("bucket/v1/shards").glob("*/*")) == []


def test_a_shard_that_is_removed_here_before_its_push_is_built_again(monkeypatch):
    def remove(remote, job, wanted, entry):
        shutil.rmtree(entry.folder)

    pending = once_before(monkeypatch, remote_sink, "push_shard", remove)
    assert build(["a.jsonl"]) == [1] and not pending


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_source_that_is_listed_again_is_fetched_once(server, root, jobs):
    url = server.add("u.jsonl", b'{"n": 7}\n')
    Path("twin").mkdir()
    twin = shutil.copy("a.jsonl", "twin")
    sources = [url, "a.jsonl", url, twin, "a.jsonl", url]
    assert build(sources, jobs=jobs) == [7, 1, 7, 1, 1, 7]
    assert server.count("u.jsonl") == 1
    assert entries(root, "shards") == entries(root, "downloads") == Store().work() == []
