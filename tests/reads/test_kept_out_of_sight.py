"""A file that one call loads, and keeps where no key looks, counts for all the calls after it."""

from pathlib import Path

import pytest

from tests.support.files import run_python

PROGRAM = """
import json, linecache, pathlib
from cachepipe import Pipe

memo = {{}}

def loaded_into(holder):
    if "words" not in holder:
        holder["words"] = [pathlib.Path(f"{{n}}.word").read_text() for n in range({files})]
    return holder["words"][0]

def label(line):
    return {call}

lines = Pipe(["a.txt", "b.txt", "c.txt"]).download().read_lines()
print(*lines.map(label, parallel=1, ignore=["memo"] * ("memo" in {call!r})).cache("x"))
"""


@pytest.mark.parametrize("threshold", ["1", "9999999"], ids=["items", "shards"])
@pytest.mark.parametrize(
    ("call", "files"),
    [
        ("loaded_into(memo)", 1),
        ("loaded_into(memo)", 100),
        ("loaded_into(vars(json))", 1),
        ("linecache.getline('0.word', 1)", 1),
    ],
)
def test_an_edit_reaches_every_row(call, files, threshold, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHEPIPE_REUSE_MICROSECONDS", threshold)
    for name in ("a.txt", "b.txt", "c.txt", *(f"{n}.word" for n in range(files))):
        Path(name).write_text(f"{name}\nand more")
    for word in "old", "newer":
        Path("0.word").write_text(word)
        assert run_python(PROGRAM.format(call=call, files=files)).split() == [word] * 6


MEMO = """
import pathlib
from cachepipe import Pipe

memo, calls = {{}}, 0

def content_of(name):
    if name not in memo:
        memo[name] = pathlib.Path(name).read_text()
    return memo[name]

def first(line):
    return content_of(line.split()[0])

def second(line):
    return content_of(line.split()[0]) + "!"

def counted(line):
    global calls
    calls += 1
    print(line, file=open("calls", "a"))
    return pathlib.Path(line.split()[0]).read_text()

for fn, source in {stages}:
    lines = Pipe([source]).download().read_lines()
    print(*lines.map(fn, parallel={parallel}, ignore=["memo", "calls"]).cache(source[0]))
"""


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{n}.word" for n in range(100)]
    for name in names:
        Path(name).write_text("old")
    Path("a.txt").write_text("".join(f"{name} {turn}\n" for turn in "12" for name in names))
    Path("b.txt").write_text("0.word 3\n1.word 3\n")


@pytest.mark.parametrize("threshold", ["1", "9999999"], ids=["items", "shards"])
@pytest.mark.parametrize("parallel", [False, 1])
@pytest.mark.parametrize(("fn", "mark"), [("first", ""), ("second", "!")])
def test_a_file_in_an_ignored_memo_counts_for_later_items_and_datasets(
    fn, mark, parallel, threshold, words, monkeypatch
):
    monkeypatch.setenv("CACHEPIPE_REUSE_MICROSECONDS", threshold)
    program = MEMO.format(stages=f"(first, 'a.txt'), ({fn}, 'b.txt')", parallel=parallel)
    for word in "old", "newer":
        Path("0.word").write_text(word)
        a, b = (line.split() for line in run_python(program).splitlines())
        assert a == [word, *["old"] * 99] * 2
        assert b == [word + mark, "old" + mark]


def test_an_ignored_counter_holds_no_file(words, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REUSE_MICROSECONDS", "1")
    program = MEMO.format(stages="[(counted, 'a.txt')]", parallel=1)
    run_python(program)
    Path("calls").write_text("")
    Path("7.word").write_text("newer")
    assert run_python(program).split().count("newer") == 2
    assert Path("calls").read_text() == "7.word 1\n7.word 2\n"


SENT_TO_WORKERS = """
import pathlib, time
import cachepipe
from cachepipe import Pipe

memo = {{}}

def label(line):
    time.sleep(0.3)
    if not memo:
        memo["word"] = pathlib.Path("0.word").read_text()
    return memo["word"]

len(Pipe([0]).map(label, {option}).cache("first"))
lines = Pipe([f"{{n}}.word" for n in range(1, 9)]).download().read_lines()
cachepipe.warm(second := lines.map(label, parallel=True, {option}).cache("second"), jobs=2)
print(*second)
"""


@pytest.mark.parametrize("option", ["ignore='memo'", "key=1"])
def test_a_file_in_a_memo_that_is_sent_to_workers_counts_for_their_shards(option, words):
    for word in "old", "newer":
        Path("0.word").write_text(word)
        assert run_python(SENT_TO_WORKERS.format(option=option)).split() == [word] * 8
