"""Work grows in step with the job."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest

import cachepipe
from cachepipe import Manifest, Pipe
from cachepipe.extraction import manifests
from tests.support.files import tar_of

COUNT = 1000


def add_one(n):
    return n + 1


def chained(step, count=COUNT):
    return functools.reduce(step, range(1, count + 1), Pipe([0]))


LONG_PIPES = {
    "map": (lambda pipe, _: pipe.map(add_one), [COUNT]),
    "parallel map": (lambda pipe, _: pipe.map(add_one, parallel=True), [COUNT]),
    "batched map": (lambda pipe, n: pipe.map(list, batch_size=2 + n % 2), [0]),
    "filter": (lambda pipe, _: pipe.filter(add_one), [0]),
    "concat": (lambda pipe, n: pipe.concat([n]), list(range(COUNT + 1))),
    "concat before": (lambda pipe, n: Pipe([n]).concat(pipe), list(range(COUNT, -1, -1))),
    "concat and map": (
        lambda pipe, n: pipe.concat([n] * (n == 1)).map(add_one),
        [COUNT, COUNT + 1],
    ),
}


@pytest.mark.parametrize("kind", LONG_PIPES)
def test_a_thousand_chained_calls_work(kind):
    step, rows = LONG_PIPES[kind]
    pipe = chained(step)
    assert list(pipe) == rows
    assert list(pickle.loads(pickle.dumps(pipe.cache("x")))) == rows
    assert pipe.cache("x").is_warm()
    assert repr(pipe).startswith("<Pipe: 1 item | ")


def test_a_function_may_capture_a_long_pipe():
    pipe = chained(lambda pipe, n: pipe.concat([n]))
    assert list(Pipe([1]).map(lambda _: len(list(pipe))).cache("x")) == [COUNT + 1]


@pytest.mark.parametrize("parallel", [False, True])
def test_a_manifest_is_indexed_once_for_all_archives(monkeypatch, parallel):
    names = [f"story-{n}" for n in range(5000)]
    Path("list.txt").write_text("\n".join(names))
    for name in names[:20]:
        Path(f"{name}.tgz").write_bytes(tar_of({name: b""}))
    hashed, real = [], manifests.xxhash.xxh3_128_digest
    monkeypatch.setattr(manifests.xxhash, "xxh3_128_digest", lambda n: hashed.append(n) or real(n))
    members = Pipe([f"{name}.tgz" for name in names[:20]]).download().extract()
    chosen = members.filter_by_manifest(Manifest("list.txt", missing="ignore"))
    cachepipe.warm(dataset := chosen.map(lambda m: m.name, parallel=parallel).cache("x"), jobs=1)
    assert list(dataset) == names[:20]
    assert sum(each.startswith(b"story-") for each in hashed) == 5000 + 20


def test_names_whose_search_hashes_are_equal_are_still_told_apart(monkeypatch):
    real = manifests.xxhash.xxh3_128_digest
    monkeypatch.setattr(manifests.xxhash, "xxh3_128_digest", lambda n: bytes(8) + real(n)[8:])
    Path("a.tgz").write_bytes(tar_of(dict.fromkeys("abcd", b"")))
    for listed in ("db", "dbc", "b"):
        Path("list.txt").write_text("\n".join(listed))
        chosen = Pipe(["a.tgz"]).download().extract().filter_by_manifest(Manifest("list.txt"))
        assert list(chosen.map(lambda m: m.name, parallel=True).cache("x")) == sorted(listed)
    assert not np.any(manifests.hash_names([[b"a"]])["search"])
