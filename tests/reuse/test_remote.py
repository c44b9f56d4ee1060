"""What a build with `keep="nothing"` leaves in the remote."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
import xxhash

import cachepipe
from cachepipe import Pipe
from tests.bad_items.flaky import Outage
from tests.reuse.helpers import rows_of, write_lines


def all_bytes_in(folder):
    data = b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
    for start in re.finditer(b"\x78\x01", data):
        with suppress(zlib.error):
            data += zlib.decompressobj().decompress(data[start.start() :])
    return data


def test_it_shows_no_path_and_no_variable_and_still_follows_them(calls, tmp_path, monkeypatch):
    def label(row):
        calls(outage.check(row["id"]))
        return prompt.read_text() + str(len(os.environ["PASSWORD"]))

    def build(machine):
        monkeypatch.setenv("CACHEPIPE_ROOT", machine)
        rows = Pipe(["a.jsonl", "b.jsonl"]).download().read_jsonl()
        dataset = rows.map(label, concurrency=1).cache("x")
        try:
            cachepipe.warm(dataset, keep="nothing", jobs=1)
        finally:
            pushed = all_bytes_in("remote")
            for private in tmp_path, Path(__file__).parent, xxhash.xxh3_128_hexdigest(b"sesame"):
                assert str(private).encode() not in pushed
        return list(dataset), calls.taken()

    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "remote"))
    monkeypatch.setenv("PASSWORD", "sesame")
    outage, prompt = Outage(tmp_path), tmp_path / "prompt.txt"
    prompt.write_text("old")
    write_lines("a.jsonl", rows_of(2)), write_lines("b.jsonl", rows_of(2, start=2))
    outage.set(3)
    with pytest.raises(ConnectionError):
        build("one")
    outage.set(), calls.taken()
    assert build("two") == (["old6"] * 4, ["3"])
    write_lines("b.jsonl", rows_of(3, start=2))
    assert build("three") == (["old6"] * 5, ["4"])
    prompt.write_text("new")
    assert build("four") == (["new6"] * 5, list("01234"))


def test_what_a_later_stage_redacts_is_never_pushed(tmp_path, monkeypatch):
    def redacted(texts):
        return [outage.check(len(text)) for text in texts]

    def build():
        rows = Pipe(["a.jsonl"]).download().read_jsonl()
        private = rows.map(lambda row: "sesame" + "!" * row["id"], concurrency=2)
        dataset = private.map(redacted, batch_size=2, parallel=1).cache("x")
        try:
            cachepipe.warm(dataset, keep="nothing", jobs=1)
        finally:
            assert b"sesame" not in all_bytes_in("remote")
        return list(dataset)

    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "remote"))
    monkeypatch.setenv("CACHEPIPE_COMPRESSION", "none")
    outage = Outage(tmp_path)
    write_lines("a.jsonl", rows_of(5))
    outage.set(10)
    with pytest.raises(ConnectionError):
        build()
    outage.set()
    assert build() == [6, 7, 8, 9, 10]
    write_lines("a.jsonl", rows_of(6))
    monkeypatch.setenv("CACHEPIPE_ROOT", "another machine")
    assert build() == [6, 7, 8, 9, 10, 11]
