"""NAME@KEY in every command, rolling back, and `ls --remote`."""

import shutil

import pytest

from cachepipe import CachepipeError, Dataset, Pipe
from tests.released import release_0_2
from tests.support.files import snapshot


def build(*rows, name="news/train", root=None):
    """Return the build's word, as `ls --remote` prints it."""
    return f"{name}@{Pipe(rows, root=root).cache(name).info['key'][:8]}"


def current(name="news/train"):
    return list(Dataset.from_cache(name))


@pytest.fixture
def remote(tmp_path, monkeypatch):
    (folder := tmp_path / "remote").mkdir()
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(folder))
    return folder


@pytest.fixture
def pushed(cli, remote):
    """An old and a new build of one name, which were pushed in turn."""
    return [(build(row), cli("push"))[0] for row in ("old", "new")]


def test_every_command_takes_one_build(cli):
    old, new = build("old"), build("new")
    assert list(Dataset.from_cache(old)) == ["old"]
    for word in (old, old.replace("/", ":"), old.replace("/train", ""), old.upper()):
        assert cli("head", word, "--json").json["datasets"][0]["head"] == ["old"]
    assert cli("warm", old, "--json").by_name("status") == {"news/train": "hit"}
    assert cli("warm", "--check", old, "--json").by_name("key")["news/train"].startswith(old[-8:])
    assert old[-8:] in cli("explain", old).out
    assert cli("key", old).out != cli("key", new).out
    assert cli("datasets", old, "--json").json["datasets"][0]["splits"][0]["rows"] == 1
    assert cli("verify", old, "--json").json["sound"] == 1
    assert "verify" in cli("smoke", old, status=2).err
    [listed] = cli("ls", old, "--long", "--json").json["datasets"]
    assert listed["info"] == Dataset.from_cache(old).info
    assert "rows in  rows out  seconds  stage" in cli("ls", "news", "--long").out
    cli("prune", old)
    assert current() == ["new"]
    assert new in cli("prune", old, status=2).err


def test_prune_superseded_keeps_the_build_that_is_named(cli):
    old, _ = build("old"), build("new")
    cli("prune", "--superseded", old)
    assert current() == ["old"]


def test_digits_that_fit_two_builds_choose_neither(cli):
    words = [build(n)[:-7] for n in range(17)]
    word = next(each for each in words if words.count(each) > 1)
    for command in ("prune", "head", "warm"):
        assert "more of its digits" in cli(command, word, status=1).err
    assert len(cli("ls", "--json").json["datasets"]) == 17


def test_a_name_or_a_path_may_hold_an_at_sign(cli, remote, tmp_path, write):
    lookalike = build("plain", name="run")[:-7]  # such as run@7
    word = build("own", name=lookalike, root=tmp_path / "builder")
    cli("push", "--root", tmp_path / "builder")
    assert list(Dataset.from_cache(lookalike)) == list(Dataset.from_cache(word)) == ["own"]
    cli("prune", lookalike)
    assert current("run") == ["plain"]
    write("data@2024/train.jsonl", '{"n": 1}\n')
    assert cli("head", "./data@2024", "--json").json["datasets"][0]["head"] == [{"n": 1}]


def test_warm_fills_a_node_that_has_no_code(cli, pushed, tmp_path, remote):
    node, before = tmp_path / "node", snapshot(remote)
    cli("warm", "--check", pushed[0], "--root", node, status=1)
    assert "first use fetches" in cli("explain", pushed[0], "--root", node).out
    cli("warm", pushed[0], "--keep", "nothing", "--root", node)
    warmed = cli("warm", pushed[0], "--no-build", "--root", node, "--json")
    assert warmed.by_name("status") == {"news/train": "fetched"} and snapshot(remote) == before
    shutil.rmtree(remote)
    assert list(Dataset.from_cache(pushed[0], root=node)) == ["old"]


@pytest.mark.parametrize("has_the_build", [True, False])
def test_a_rollback_holds_until_a_new_build_is_pushed(cli, pushed, tmp_path, has_the_build):
    old, new = pushed
    unpushed = build("unpushed")
    cli("push", old, *([] if has_the_build else ["--root", tmp_path / "laptop"]))
    assert not (tmp_path / "laptop/v1/datasets").exists()
    for words in ([], ["news/train"], ["--force"]):
        assert f"cachepipe push {unpushed}" in cli("push", *words).err
        assert current() == ["old"]
    assert build("new", root=tmp_path / "again") == new  # the same rows, built after the hold
    cli("push", "--root", tmp_path / "again")
    assert current() == ["old"]
    cli("push", unpushed, "--root", tmp_path / "laptop")  # which was never the current one
    assert current() == ["unpushed"]
    build("mended")
    cli("push")
    assert current() == ["mended"]


def test_a_name_is_not_rolled_back_to_rows_that_are_gone(cli, pushed, remote, tmp_path):
    [folder] = (remote / "v1/datasets").glob(f"{pushed[0][-8:]}*")
    next(path for path in folder.iterdir() if path.name != "record.json").unlink()
    assert "neither" in cli("push", pushed[0], "--root", tmp_path / "laptop", status=1).err
    assert current() == ["new"]
    with pytest.raises(CachepipeError, match=pushed[1][-8:]):
        Dataset.from_cache("news/train@0123456789ab")


def test_ls_shows_the_builds_and_pointers_of_the_remote(cli, pushed, tmp_path):
    old, new = pushed
    other = build("other", name="other")
    cli("push", "other", old)
    lines = cli("ls", "--remote", "--root", tmp_path / "empty").out.splitlines()
    assert [line.split()[0] for line in lines[1:-1]] == [new, old, other]
    assert [line.partition(":")[2][2:].strip() for line in lines[1:-1]] == [
        "",
        "current, held",
        "current",
    ]
    listed = cli("ls", "--remote", "news", "--long", "--json").json
    assert [each["info"] for each in listed["datasets"]] == [
        Dataset.from_cache(word).info for word in (new, old)
    ]
    assert listed["pointers"] == {"news/train": listed["datasets"][1]["key"]}
    assert "'news'" in cli("ls", "newz", "--remote", status=2).err


def test_a_web_server_gives_the_builds_of_a_name(cli, pushed, remote, server, monkeypatch):
    for path in filter(lambda path: path.is_file(), remote.rglob("*")):
        url = server.add(str(path.relative_to(remote)), path.read_bytes())
    monkeypatch.setenv("CACHEPIPE_REMOTE", url.partition("/v1/")[0])
    assert "whole name" in cli("ls", "--remote", status=1).err
    listed = cli("ls", "news/train", "--remote", "--json", "--root", remote.parent / "empty").json
    assert [each["current"] for each in listed["datasets"]] == [True, False]
    assert not listed["complete"]
    assert "whole name" in cli("ls", "olds", "--remote", status=2).err


def test_an_empty_remote_is_not_a_missing_one(cli, remote):
    assert cli("ls", "--remote", "--json").json["datasets"] == []
    remote.rmdir()
    assert "not found" in cli("ls", "--remote", status=1).err


def test_the_remote_of_release_0_2_is_listed(cli, tmp_path):
    with release_0_2.workplace(tmp_path, cache=False):
        listed = cli("ls", "--remote", "--long", "--json").json
        assert listed["pointers"]["corpus"] == release_0_2.recorded("corpus")["key"]
        assert "corpus@" in cli("ls", "--remote", "--long").out
