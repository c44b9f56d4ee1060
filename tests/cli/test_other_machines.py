"""Datasets that join or capture another: their keys need no download, and a push carries enough."""

import sys

import pytest

from tests.support.files import snapshot, tar_of

PROGRAM = """
from pathlib import Path
from cachepipe import Manifest, Pipe

def lines(name, root=None):
    return Pipe([f"{URL}/{name}"], root=root).download().read_lines()

def same(line):
    return line

def suffixed(line):
    return line + Path("suffix.txt").read_text()

def among(other):
    return lines("b.txt").map(lambda line: line in list(other)).cache("made")

def captures_a_dataset():
    return among(lines("a.txt").cache("other"))

def captures_a_pipe():
    return among(lines("a.txt"))

def captures_in_another_root():
    return among(lines("a.txt", ELSEWHERE).cache("other"))

def captures_one_that_captures():
    first = lines("a.txt").cache("first")
    return among(Pipe([0]).map(lambda n: first[n]).cache("other"))

def captures_one_that_reads_a_file():
    return among(lines("a.txt").map(suffixed).cache("other"))

def joins_a_pipe():
    return lines("b.txt").join(lines("a.txt"), on=same).cache("made")

def joins_a_dataset():
    return lines("b.txt").join(lines("a.txt").map(suffixed).cache("other"), on=same).cache("made")

def has_a_manifest_inside():
    members = Pipe([f"{URL}/c.tgz"]).download().extract()
    listed = Manifest(members.filter(lambda member: member.name == "list").read_lines())
    return members.filter_by_manifest(listed).map(lambda m: m.read(), parallel=True).cache("made")
"""
NAMES = [line[4:-3] for line in PROGRAM.splitlines() if line.endswith("():")]


@pytest.fixture
def program(server, write, folder):
    server.add("a.txt", b"x\ny\n"), server.add("b.txt", b"x\n")
    server.add("c.tgz", tar_of({"list": b"p\n", "p": b"1", "q": b"2"}))
    write("suffix.txt", "")

    def on(machine):
        sys.modules.pop("program", None)
        elsewhere = str(folder / f"{machine}-elsewhere")
        write("program.py", f"URL, ELSEWHERE = {server.url!r}, {elsewhere!r}\n{PROGRAM}")
        return "--root", folder / machine

    return on


@pytest.mark.parametrize("name", NAMES)
def test_the_whole_way_to_another_machine(name, cli, program, server, folder, monkeypatch):
    word, here = f"program:{name}", program("one")
    key = cli("key", word, *here).out
    cli("warm", "--check", word, *here, status=1)
    cli("push", word, "--remote", "team", *here, status=1)
    assert "--no-build" in cli("warm", "--no-build", word, *here, status=1).err
    assert not server.requests
    assert not list(folder.glob("one*/v1/*/*"))

    cli("warm", word, "--keep", "rows", "-j", 1, *here)
    assert server.count("c.tgz") <= 1
    server.requests.clear()
    before = snapshot(folder / "one")
    assert cli("key", word, *here).out == key
    cli("warm", "--check", word, *here)
    cli("push", word, "--remote", "team", *here)
    assert snapshot(folder / "one") == before

    monkeypatch.setenv("CACHEPIPE_REMOTE", "team")
    for machine, options in (("second", ["--no-build"]), ("the third", [])):
        there = program(machine)
        for status in ("fetched", "hit"):
            warmed = cli("warm", word, *options, *there, "--json")
            assert warmed.by_name("status") == {"made": status}
    assert not server.downloads


def test_a_push_carries_the_url_that_the_code_has_now(cli, server, notes, folder, monkeypatch):
    cli("warm", "-c", notes)
    server.add("moved/notes.txt", b"one\ntwo\n")
    notes.write_text(notes.read_text().replace("/notes.txt", "/moved/notes.txt"))
    cli("warm", "-c", notes)
    cli("push", "-c", notes, "--remote", "team")
    monkeypatch.setenv("CACHEPIPE_REMOTE", "team")
    cli("warm", "--no-build", "-c", notes, "--root", folder / "other")


def test_no_build_takes_what_there_is_and_names_the_rest(cli, monkeypatch, folder):
    cli("warm", "CoLA:dev", "--sample")
    cli("push", "--remote", "team")
    monkeypatch.setenv("CACHEPIPE_REMOTE", "team")
    words = ("warm", "CoLA:dev,test", "--sample", "--no-build", "--root", folder / "other")
    result = cli(*words, "--json", status=1)
    assert list(result.by_name("status").values()) == ["fetched", "cold"]
    assert "did not give it" in result.err
    cli(*words, "--refresh", status=2)
