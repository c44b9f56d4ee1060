"""`cachepipe adopt`, on what the releases stored and on builds of this one."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from cachepipe import CachepipeError, Dataset, Pipe, warm
from cachepipe.cli import main
from cachepipe.pipe.dataset import cached_of
from cachepipe.plan import provenance
from cachepipe.store import Store
from tests.released import format_1
from tests.released import release_0_2 as release
from tests.released.release_0_2 import FROM_PARQUET, recorded, stored
from tests.released.workplace import ROOT

PROGRAM = {}


def program():
    return PROGRAM["make"]()


def cli(*arguments):
    return CliRunner().invoke(main, arguments)


def adopt(make, key):
    PROGRAM["make"] = make
    return cli("adopt", f"{__name__}:program", "--from", key[:8], "--json")


def adopted(make, key):
    result = adopt(make, key)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["status"] == "adopted"
    return json.loads(result.stdout)["key"]


def key_once_built(dataset):
    warm(dataset)
    return cached_of(dataset).entry().id.key


def refusal(make, key):
    result = adopt(make, key)
    assert result.exit_code == 1, result.output
    return " ".join(result.output.split())


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def released(tmp_path, monkeypatch):
    with release.workplace(tmp_path, remote=False):
        monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
        release.datasets()  # which builds the one that they slice
        shutil.rmtree(ROOT / "v1" / "downloads")
        yield


@pytest.fixture
def built_earlier(monkeypatch, tmp_path):
    """Build under another key, with a record that names the release 0.2.0."""
    monkeypatch.chdir(tmp_path)

    def build(*makers):
        with monkeypatch.context() as patch:
            patch.setattr("cachepipe.plan.keys._ROWS_VERSION", 1)
            patch.setattr(provenance, "VERSION", "0.2.0")
            return [key_once_built(make()) for make in makers]

    return build


@pytest.mark.parametrize("name", ["json-column", "table", "arrays"])
def test_an_adopted_build_is_a_hit_that_verifies_and_pushes(released, monkeypatch, name):
    def make():
        return release.datasets()[name]

    old = recorded(name)["key"]
    assert f"cachepipe adopt NAME --from {old[:8]}" in make().explain()
    key = adopted(make, old)
    assert make().is_warm() and repr(list(make())) == repr(list(stored(name)))
    [file] = (ROOT / "v1" / "datasets" / key).glob("*.arrow")
    assert file.samefile(ROOT / "v1" / "datasets" / old / file.name)
    assert json.loads(adopt(make, old).stdout)["status"] == "present"
    assert cli("verify").exit_code == cli("push", "--remote", "team").exit_code == 0
    assert cli("prune", "--superseded").exit_code == 0
    assert not (ROOT / "v1" / "datasets" / old).exists()
    monkeypatch.setenv("CACHEPIPE_REMOTE", os.path.abspath("team"))
    assert len(Dataset.from_cache(name, root="other")) == len(make())
    assert os.listdir("other/v1/datasets") == [key]


@pytest.mark.parametrize(
    ("name", "fault"),
    [("structs", "each other's keys"), ("samples", "group()"), ("arrow-json", "Parquet")],
)
def test_what_a_fault_may_have_touched_is_refused(released, name, fault):
    assert fault in refusal(lambda: release.datasets()[name], recorded(name)["key"])
    assert not release.datasets()[name].is_warm()


def test_a_miss_that_cannot_be_built_names_the_command(released):
    with pytest.raises(
        CachepipeError, match=f"adopt NAME --from {recorded('json-column')['key'][:8]}"
    ):
        len(release.datasets()["json-column"])


def test_what_came_from_parquet_is_refused(tmp_path):
    with release.workplace(tmp_path, remote=False):
        warm(release.datasets()["parquet"])
        for name in set(FROM_PARQUET) - {"parquet"}:
            said = refusal(lambda name=name: release.datasets()[name], recorded(name)["key"])
            assert "Parquet" in said


def test_a_build_that_only_the_remote_has_is_copied_there(tmp_path):
    def make():
        rows = [(f"m{n}", n, [n]) for n in range(100, 107)]
        return Pipe(rows).cache("more", columns=("text", "n", "ids"))

    with release.workplace(tmp_path, cache=False):
        key = adopted(make, recorded("more")["key"])
        assert not Store().ids("datasets")
        [warmed] = warm(make())
        assert (warmed.status, Store().ids("datasets")[0].key) == ("fetched", key)


def test_a_chain_of_the_first_release(root, monkeypatch):
    shutil.copytree(format_1.FOLDER, root)
    shutil.rmtree(root / "v1" / "downloads")
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    records = [json.loads(path.read_text()) for path in root.glob("v1/datasets/*/record.json")]
    keys = {record["name"]: record["key"] for record in records}

    def maker(name):
        return lambda: format_1.Pipes("http://127.0.0.1", root).datasets[name]

    assert "Adopt or warm stories first" in refusal(maker("lengths"), keys["lengths"])
    for name in ("stories", "lengths"):
        adopted(maker(name), keys[name])
    assert maker("lengths")().is_warm() and list(maker("lengths")()) == [4, 5, 0]


@pytest.mark.parametrize("spelled", [str, os.path.abspath])
def test_the_files_that_a_function_read_stay_watched(built_earlier, server, monkeypatch, spelled):
    server.add("a.txt", b"rain\nsun\n")
    path, url = spelled("vocab.txt"), f"{server.url}/a.txt"

    def make():
        lines = Pipe([url]).download().read_lines()
        return lines.map(lambda word: Path(path).read_text().split().index(word)).cache("ids")

    Path(path).write_text("sun rain")
    [old] = built_earlier(make)
    assert cli("prune").exit_code == 0 and not Store().ids("downloads")
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    Path(path).write_text("rain sun")
    assert "has changed" in refusal(make, old)
    Path(path).write_text("sun rain")
    adopted(make, old)
    assert list(make()) == [1, 0]
    Path(path).write_text("rain sun")
    assert not make().is_warm()


def ids():
    return Pipe([{"ids": [1, 2]}, {"ids": [3]}])


def lines(text="a\nb\n"):
    Path("a.txt").write_text(text)
    return Pipe(["a.txt"]).download().read_lines()


PIPES = {
    "batches of lists": (lambda: ids().map_batches(dict), "map_batches"),
    "batches of lines": (lambda: lines().map_batches(dict), None),
    "whole floats": (lambda: ids().map(lambda _: {"x": [1.0]}), "empty array"),
    "fractions": (lambda: ids().map(lambda _: {"x": [1.5]}), None),
    "packed ids": (lambda: ids().pack("ids", 2), None),
    "an inner join": (lambda: ids().join(ids(), on=len, many=True, missing="skip"), "join"),
    "a shuffle": (lambda: Dataset.from_arrays(n=np.arange(9)).shuffle(1), None),
}


@pytest.mark.parametrize("name", PIPES)
def test_only_what_may_be_wrong_is_refused(built_earlier, name):
    pipe, fault = PIPES[name]
    [old] = built_earlier(make := lambda: pipe().cache("x"))
    assert fault in refusal(make, old) if fault else adopted(make, old)


def test_a_view_must_choose_the_rows_that_it_chose(built_earlier):
    def table():
        return Pipe(range(9)).cache("table")

    parent, old = built_earlier(table, lambda: table().shuffle(1).cache("x"))
    adopted(table, parent)
    assert cli("prune", "--superseded").exit_code == 0
    assert "shuffle" in refusal(lambda: table().shuffle(2).cache("x"), old)
    adopted(lambda: table().shuffle(1).cache("x"), old)


def test_a_build_of_other_sources_or_with_damage_is_refused(built_earlier):
    [old] = built_earlier(make := lambda: lines().map(str.upper).cache("x"))
    assert "a.txt changed" in refusal(lambda: lines("c\n").map(str.upper).cache("x"), old)
    [file] = (Store().base / "datasets" / old).glob("*.arrow")
    file.write_bytes(file.read_bytes().replace(b"AB", b"AC"))
    assert "damaged" in refusal(make, old)


def test_a_bare_push_does_not_go_back_to_an_older_releases_build(built_earlier, monkeypatch):
    warm(Pipe([2]).cache("x", root="new"))
    built_earlier(lambda: Pipe([1]).cache("x"))
    assert cli("push", "--remote", "team", "--root", "new").exit_code == 0
    assert cli("push", "--remote", "team").exit_code == 0
    monkeypatch.setenv("CACHEPIPE_REMOTE", os.path.abspath("team"))
    assert list(Dataset.from_cache("x", root="reader")) == [2]
