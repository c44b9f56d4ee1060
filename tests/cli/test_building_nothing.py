"""Commands that promise to build nothing, on programs that read a dataset to describe another."""

import sys
from pathlib import Path

import pytest

import cachepipe
from cachepipe import Dataset, Pipe
from tests.support.files import snapshot

START = """
import concurrent.futures
import cachepipe
from cachepipe import Dataset, Pipe

def lines():
    return Pipe([{url!r}]).download().read_lines()

def whole():
    return lines().cache("d/whole")

def other():
    return Pipe([1]).cache("other")
"""
HALF = 'Pipe(range(count // 2)).cache("d/train")'
PROGRAMS = {
    "split": 'def train():\n return whole().split([0.5, 0.5])[0].cache("d/train")',
    "len at import": f"count = len(whole())\ndef train():\n return {HALF}",
    "warm at import": f"count = cachepipe.warm(whole(), keep='rows')[0].rows\ntrain = {HALF}",
    "a thread": f"""def train():
        count = concurrent.futures.ThreadPoolExecutor().submit(len, whole()).result()
        return {HALF}""",
    "a fallback": f"""def train():
        try:
            count = len(whole())
        except Exception:
            return other()
        return {HALF}""",
    "a pass over it": f"def train():\n count = len(list(Pipe(whole())))\n return {HALF}",
}


@pytest.fixture
def program(server, write):
    url = server.add("a.txt", b"a\nb\nc\nd\n")
    return lambda text: write("data.py", START.format(url=url) + text)


@pytest.fixture
def run(cli):
    """Run a command that imports the program anew, as another process would."""

    def run(words, status=0):
        sys.modules.pop("data", None)
        return cli(*words.split(), status=status)

    return run


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_cold_parent_is_named_and_not_built(run, program, server, root, kind):
    program(PROGRAMS[kind])
    commands = {"warm --check": 1, "warm --no-build": 1, "explain": 0, "key": 1, "datasets": 0}
    commands |= {"prune --dry-run": 0, "prune --superseded": 0, "prune": 0, "head": 1}
    for command, status in (commands | {"push --remote bucket": 1}).items():
        result = run(f"{command} data.py:train", status)
        assert "d/whole, which is cold" in result.out + result.err, command
    assert server.count("a.txt") == 0 and not [p for p in root.rglob("*") if p.is_file()]


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_warm_parent_gives_the_whole_answer(run, program, root, kind):
    program(PROGRAMS[kind])
    run("warm data.py:whole")
    before = snapshot(root)
    assert run("warm --check data.py:train --json", 1).by_name("status") == {"d/train": "cold"}
    assert run("explain data.py:train").out.startswith("d/train is cold")
    key = run("key data.py:train").out
    assert snapshot(root) == before
    run("warm data.py:train")
    assert run("warm --check data.py:train --json").by_name("rows") == {"d/train": 2}
    assert run("key data.py:train").out == key
    assert "dataset d/train" in run("prune --dry-run data.py:train").out


def test_the_other_names_are_still_answered(run, program, write):
    program(PROGRAMS["split"])
    write("data.toml", '[[datasets]]\nname = "data.py:train"\n[[datasets]]\nname = "data.py:other"')
    run("warm data.py:other")
    statuses = run("warm --check -c data.toml --json", 1).by_name("status")
    assert list(statuses.items()) == [("data.py:train", "cold"), ("other", "warm")]


@pytest.mark.parametrize("read", ["list(lines())", "lines().head(4)"])
def test_a_program_downloads_nothing_for_itself(run, program, server, read):
    program(f"def train():\n count = len({read})\n return {HALF}")
    assert "a download" in run("warm --check data.py:train", 1).err
    assert server.count("a.txt") == 0
    run("warm data.py:whole data.py:train")
    run("warm --check data.py:train")


@pytest.mark.parametrize(
    "pipe",
    [
        'Pipe(["own/a.txt"]).download().read_lines()',
        'Pipe(cachepipe.Source.glob("own/*")).download().read_lines()',
        'Pipe(["own"]).download().extract().read_lines()',
    ],
)
def test_a_program_may_read_its_own_files(run, program, write, root, pipe):
    write("own/a.txt", "a\nb\n")
    program(f"def train():\n count = len(list({pipe}))\n return {HALF}")
    key = run("key data.py:train").out
    assert run("warm --check data.py:train --json", 1).by_name("status") == {"d/train": "cold"}
    assert not root.exists()
    run("warm data.py:train")
    run("warm --check data.py:train")
    assert run("key data.py:train").out == key


def test_only_no_build_takes_a_parent_from_the_remote(run, program, server, monkeypatch):
    program(PROGRAMS["split"])
    run("warm data.py:train")
    run("push --remote bucket")
    monkeypatch.setenv("CACHEPIPE_REMOTE", "bucket")
    run("warm --check data.py:train --root node", 1)
    assert not Path("node").exists()
    monkeypatch.setenv("CACHEPIPE_ROOT", "node")
    statuses = run("warm --no-build data.py:whole data.py:train --json").by_name("status")
    assert statuses == {"d/whole": "fetched", "d/train": "fetched"} and server.count("a.txt") == 1


def test_a_streamed_parents_files_are_not_fetched(run, program, root, monkeypatch):
    stream = 'Dataset.from_cache("d/whole").stream("1GB")'
    program(f"def train():\n count = len(list({stream}))\n return {HALF}")
    monkeypatch.setenv("CACHEPIPE_REMOTE", "bucket")
    run("warm data.py:whole --keep nothing -j 1")
    before = snapshot(root)
    assert "only in the remote" in run("warm --check data.py:train", 1).err
    assert snapshot(root) == before
    run("warm data.py:train")
    run("warm --check data.py:train")


def test_smoke_asks_for_the_parents_urls(run, program):
    program(PROGRAMS["split"])
    [check] = run("smoke --sources data.py:train --json").json["checks"]
    assert check["status"] == "ok" and check["name"].endswith("a.txt")


def test_is_warm_builds_no_dataset_that_lists_the_sources(write):
    paths = Pipe([str(write("a.txt", "a\n"))]).cache("paths")
    lines = Pipe([0]).map(lambda n: paths[n]).download().read_lines().cache("lines")
    assert not lines.is_warm() and "cold" in lines.explain() and not paths.is_warm()
    assert list(lines) == ["a"] and lines.is_warm()


@pytest.mark.parametrize("kind", ["split", "len at import"])
def test_what_the_program_built_is_no_hit(run, program, kind):
    program(PROGRAMS[kind])
    for status in ("built", "hit"):
        statuses = run("warm data.py:whole data.py:train --json").by_name("status")
        assert statuses == {"d/whole": status, "d/train": status}


def test_what_was_built_for_a_child_is_no_hit():
    parent = Dataset.from_arrays(n=[1]).map(list).cache("parent")
    child = Pipe(parent).map(str).cache("child")
    assert [each.status for each in cachepipe.warm(child, parent)] == ["built", "built"]


def test_a_remote_place_is_not_listed_for_a_check(run, root):
    fsspec = pytest.importorskip("fsspec")
    fsspec.filesystem("memory").pipe_file("/unlisted/train.jsonl", b'{"n": 1}\n')
    assert "a listing" in run("warm --check memory://unlisted", 1).err and not root.exists()
    run("warm memory://unlisted")
    run("warm --check memory://unlisted")
