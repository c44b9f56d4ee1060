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
