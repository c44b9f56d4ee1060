import shutil
from pathlib import Path

import pytest

from tests.support.files import snapshot


def names(cli):
    return list(cli("ls", "--json").by_name("rows"))


@pytest.mark.parametrize("command", ["ls", "verify", "prune", "datasets"])
def test_looking_at_an_absent_cache_does_not_make_it(cli, root, command):
    assert cli(command, "--json").json["ok"] and cli(command).out
    assert not root.exists()


def test_ls_shows_what_a_dataset_came_from(cli, notes):
    cli("warm", "-c", notes)
    lines = [line.split() for line in cli("ls").out.splitlines()]
    assert lines[1][:2] == ["notes/train", "2"]
    assert lines[2] == ["download", "notes.txt", "8", "B"]


def test_verify_finds_a_flipped_byte_and_repair_mends_it(cli, notes):
    cli("warm", "-c", notes)
    cli("verify")
    [file] = Path(cli("ls", "--json").by_name("path")["notes/train"]).glob("*.arrow")
    file.write_bytes(file.read_bytes().replace(b"onetwo", b"ometwo"))
    assert "damaged: notes/train" in cli("verify", status=1).out
    assert cli("verify", "--repair", "--json").json["damaged"][0]["removed"]
    assert cli("head", "-c", notes, "--json").by_name("head") == {"notes/train": ["one", "two"]}


def test_prune_keeps_finished_datasets_and_a_dry_run_keeps_all(cli, notes, root):
    cli("warm", "-c", notes)
    before = snapshot(root)
    foreseen = cli("prune", "--dry-run", "--json").json["freed"]
    assert snapshot(root) == before
    done = cli("prune", "--json").json
    assert done["freed"] == foreseen > 0 and "downloads" in {r["kind"] for r in done["removed"]}
    cli("warm", "--check", "-c", notes)


@pytest.mark.parametrize(
    ("words", "gone"),
    [
        ("notes", ["notes/train"]),
        ("notes:train", ["notes/train"]),
        ("-c notes.toml", ["notes/train"]),
        ("ag_news:test --sample", ["AG_NEWS-sample/test"]),
        ("AG_NEWS-sample/train", ["AG_NEWS-sample/train"]),
        ("AG_NEWS --sample --before 2999-01-01", ["AG_NEWS-sample/test", "AG_NEWS-sample/train"]),
        ("--before 0h", ["AG_NEWS-sample/test", "AG_NEWS-sample/train", "notes/train"]),
        ("--before 30d", []),
        ("notes --before 2001-01-01", []),
        ("CNNDM --arg style=huggingface --before 0h", []),  # none is cached, which is not "all"
    ],
)
def test_prune_removes_only_the_datasets_asked_for(cli, notes, words, gone):
    cli("warm", "-c", notes)
    cli("warm", "AG_NEWS", "--sample")
    before = names(cli)
    cli("prune", *words.split())
    assert [name for name in before if name not in names(cli)] == gone


@pytest.mark.parametrize("splits", ["train,test", "test,train"])
def test_prune_passes_over_a_cold_split_in_any_position(cli, splits):
    cli("warm", "AG_NEWS:train", "--sample")
    assert "Did you mean 'test'" in cli("prune", "AG_NEWS:train,tset", "--sample", status=2).err
    cli("prune", f"AG_NEWS:{splits}", "--sample")
    assert not names(cli)


@pytest.mark.parametrize("words", [["ntes"], [""], ["--sample"], ["--before", "01/02/2024"]])
def test_a_wrong_prune_removes_nothing(cli, notes, root, words):
    cli("warm", "-c", notes)
    before = snapshot(root)
    cli("prune", *words, status=2)
    assert snapshot(root) == before


def test_what_is_pushed_is_fetched_without_its_source(cli, notes, server, folder, monkeypatch):
    assert "--remote" in cli("push", status=2).err
    assert "not warm" in cli("push", "-c", notes, "--remote", "team", status=1).err
    cli("warm", "-c", notes)
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(folder / "team"))
    for flags, status in ([], "pushed"), (["-c", notes], "present"), (["--force"], "pushed"):
        assert cli("push", *flags, "--json").by_name("status") == {"notes/train": status}
    fetched = cli("warm", "-c", notes, "--root", "other", "--json")
    assert fetched.by_name("status") == {"notes/train": "fetched"}
    assert all("If-None-Match" in check.headers for check in server.requests[1:])


def test_a_failed_push_hides_the_remotes_token(cli, notes, server):
    cli("warm", "-c", notes)
    result = cli("push", "--remote", f"{server.url}/team?token=hunter2", "--json", status=1)
    assert "Cannot push" in result.err and "hunter2" not in result.out + result.err


def test_key_is_the_same_cold_and_warm_and_needs_no_request(cli, notes, server, root):
    cold = cli("key", "-c", notes).out
    assert not server.requests and not root.exists()
    cli("warm", "-c", notes)
    assert cli("key", "-c", notes).out == cold


def test_key_follows_what_is_declared_and_not_order_or_place(cli, write, folder):
    def key(*args):
        return cli("key", *args).out

    assert key("CNNDM", "IMDB") == key("imdb", "CNNDM", "IMDB:test", "--root", "elsewhere")
    others = ["CNNDM:val"], ["CNNDM", "--sample"], ["CNNDM", "--arg", "style=huggingface"]
    assert len({key("CNNDM"), *(key(*args) for args in others)}) == 4
    write("a/x.toml", '[[datasets]]\nname="x"\nformat="lines"\nsources={"x.txt"="x.txt"}')
    write("a/x.txt", "one\n")
    shutil.copytree(folder / "a", folder / "b")
    assert key("-c", "a/x.toml") == key("-c", "b/x.toml")
    write("b/x.txt", "two\n")
    assert key("-c", "a/x.toml") != key("-c", "b/x.toml")


def test_datasets_lists_the_catalog_and_what_is_warm(cli, notes, server):
    assert len(cli("datasets", "--json").json["datasets"]) == 31
    details = cli("datasets", "cnndm").out
    assert all(fact in details for fact in ("287,227", "article, abstract", "github.com", "MB"))
    cli("warm", "CoLA:dev", "--sample")
    splits = cli("datasets", "CoLA", "--sample", "--json").by_name("splits")["CoLA"]
    assert [split["name"] for split in splits if split["warm"]] == ["dev"]
    row = cli("datasets", "-c", notes).out.splitlines()[1]
    assert row.split() == ["notes", "train", "text", "-", "no"] and not server.requests
