"""A changed input costs what changed, and gives what an empty cache gives."""

import datetime
import decimal
import functools
import os
import shutil
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import cachepipe
from cachepipe import Pipe
from tests.reuse.helpers import MODES, rebuilt, rows_of, write_lines
from tests.support.files import entries, run_python, tar_of

ORIGINS = {
    "one file": lambda: Pipe(["a.jsonl"]).download().read_jsonl(),
    "a dataset": lambda: Pipe(cachepipe.load("./a.jsonl")),
    "a view": lambda: Pipe(cachepipe.load("./a.jsonl").shuffle(1)),
    "a concat": lambda: Pipe(rows_of(3, 900)).concat(cachepipe.load("./a.jsonl")),
}
ENDINGS = {
    "nothing": lambda pipe: pipe,
    "a filter": lambda pipe: pipe.filter(lambda row: row["id"] % 3, parallel=1),
    "a flat_map": lambda pipe: pipe.flat_map(lambda row: [row] * (row["id"] % 3), parallel=True),
    "unique": lambda pipe: pipe.unique(lambda row: row["id"] // 2),
    "batches": lambda pipe: pipe.map(lambda rows: rows[::-1], batch_size=7, parallel=True),
    "a join": lambda pipe: pipe.join(rows_of(1000), "id"),
}


def noted(calls, row):
    calls(row["id"])
    return {**row, "size": len(row["text"])}


def edited(rows):
    return [*rows[:5], *rows_of(1, 500), *rows[6:30], {**rows[30], "text": "new"}, *rows[32:]]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize(
    ("origin", "ending"),
    [*((each, "nothing") for each in ORIGINS), *(("one file", each) for each in [*ENDINGS][1:])],
)
def test_only_new_and_edited_rows_are_called_for(calls, origin, ending, mode):
    def make():
        pipe = ORIGINS[origin]().map(functools.partial(noted, calls), **mode)
        return ENDINGS[ending](pipe).cache("x")

    write_lines("a.jsonl", rows := rows_of(50))
    len(make())
    write_lines("a.jsonl", rows := edited(rows))
    assert rebuilt(make, calls) == ["30", "500"]
    write_lines("a.jsonl", [*rows[::-1], *rows_of(1, 600)])
    assert rebuilt(make, calls) == ["600"]


def test_in_workers_and_through_a_chain_of_caches(calls, eager_workers):
    def make():
        files = Pipe(sorted(map(str, Path("days").iterdir()))).download().read_jsonl()
        first = files.map(functools.partial(noted, calls), parallel=True).cache("first")
        second = Pipe(first).filter(
            lambda row: calls(f"again{row['id']}") or row["id"] % 2, parallel=1
        )
        return second.cache("second")

    for day in range(3):
        write_lines(f"days/{day}.jsonl", rows_of(40, 40 * day))
    len(make())
    write_lines("days/0.jsonl", edited(rows_of(40)))
    write_lines("days/1b.jsonl", rows_of(1, 700))
    assert rebuilt(make, calls) == ["30", "500", "700", "again30", "again500", "again700"]


def test_the_left_side_of_a_join_outlasts_a_change_of_the_right(calls):
    def make(right):
        return (
            Pipe(rows_of(9))
            .map(functools.partial(noted, calls), parallel=1)
            .join(right, "id")
            .cache("x")
        )

    len(make(rows_of(9)))
    assert rebuilt(lambda: make(rows_of(12)), calls) == []


def test_a_file_that_is_renamed_and_edited(calls):
    def make(name):
        rows = Pipe([name]).download().read_jsonl()
        return rows.map(functools.partial(noted, calls), parallel=True).cache("x")

    write_lines("monday.jsonl", rows_of(50))
    len(make("monday.jsonl"))
    write_lines("tuesday.jsonl", edited(rows_of(50)))
    assert rebuilt(lambda: make("tuesday.jsonl"), calls) == ["30", "500"]


@pytest.mark.parametrize("form", ["folder", "moved", "packed", "files", "stream", "many"])
def test_files_and_members_are_known_by_their_content(calls, form):
    def size(file):
        calls(Path(file.name).name)
        return len(file.read())

    def make(top, files):
        shutil.rmtree(top, ignore_errors=True)
        os.mkdir(top)
        for name, data in files.items():
            Path(top, name).write_bytes(data)
        Path("a.tgz").write_bytes(tar_of(files))
        if form == "many":
            pipe = Pipe([f"{top}/{name}" for name in sorted(files)]).download()
        elif form in ("folder", "moved"):
            pipe = Pipe([top]).download().extract()
        else:
            pipe = Pipe(["a.tgz"]).download().extract(layout=form)
        return lambda: pipe.map(size, parallel=True).cache("x")

    files = {f"{n:04}": b"x" * n for n in range(1100 if form == "many" else 20)}
    len(make("top", files)())
    files |= {"0003": b"edited", "0007b": b"new"}
    assert rebuilt(make("other" if form == "moved" else "top", files), calls) == ["0003", "0007b"]


def test_a_function_that_asks_for_a_path_depends_on_it_and_on_the_files_beside_it(calls):
    def labelled(member):
        calls(member.name)
        return str(member.path), member.path.with_suffix(".txt").read_text()

    def make(top):
        images = (
            Pipe([top])
            .download()
            .extract()
            .filter(lambda member: ".jpg" in member.name, parallel=1)
        )
        return images.map(labelled, parallel=1).cache("x")

    os.mkdir("top")
    for name in [f"{n}.{ending}" for n in range(5) for ending in ("jpg", "txt")]:
        Path("top", name).write_text(name)
    len(make("top"))
    Path("top/3.txt").write_text("edited")
    assert rebuilt(lambda: make("top"), calls) == ["3.jpg"]
    os.rename("top", "moved")
    assert len(rebuilt(lambda: make("moved"), calls)) == 5


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_an_edited_file_costs_the_items_that_read_it_or_may_have_kept_it(calls, mode):
    def build(count):
        @functools.cache
        def prefix():
            return Path("prefix.txt").read_text()

        def read(n):
            calls(n)
            return prefix() + Path(f"{n}.txt").read_text()

        return Pipe(range(count)).map(read, **mode).cache("x")

    for name in ["prefix", *range(41)]:
        Path(f"{name}.txt").write_text(str(name))
    len(build(40))
    Path("35.txt").write_text("edited")
    calls.taken()
    assert build(41)[35] == "prefixedited"
    assert calls.taken() == ["35", "40"]
    assert build(41).is_warm()
    Path("20.txt").write_text("reused before")
    assert build(41)[20] == "prefixreused before"


def test_a_file_that_was_loaded_once_counts_for_every_item(calls):
    Path("program.py").write_text(
        "import functools, pathlib, sys\nfrom cachepipe import Pipe\n"
        "prefix = functools.cache(lambda: pathlib.Path('prefix.txt').read_text())\n"
        "print(*Pipe(range(int(sys.argv[1]))).map(lambda n: prefix() + str(n), parallel=1)"
        ".cache('x'))"
    )

    for prefix, count in ("a", 2), ("b", 3):
        Path("prefix.txt").write_text(prefix)
        printed = run_python(Path("program.py").read_text(), count)
        assert printed.split() == [f"{prefix}{n}" for n in range(count)]


@pytest.mark.parametrize("holder", ["ignored", "vars(json)"])
def test_so_does_a_file_that_is_kept_where_no_key_looks(holder):
    program = f"""
import json, pathlib
from cachepipe import Pipe
ignored = dict()
def label(n):
    if "prefix" not in {holder}:
        {holder}["prefix"] = pathlib.Path("prefix.txt").read_text()
    return {holder}["prefix"] + str(n)
print(*Pipe(range(3)).map(label, parallel=1, ignore={[holder] * (holder == "ignored")}).cache("x"))
"""
    for prefix in "ab":
        Path("prefix.txt").write_text(prefix)
        assert run_python(program).split() == [f"{prefix}{n}" for n in range(3)]


def test_edited_code_and_another_name_reuse_nothing(calls):
    def make(step, count, name="x"):
        return Pipe(range(count)).map(lambda n: calls(n) or n + step, parallel=1).cache(name)

    len(make(1, 3))
    assert len(rebuilt(lambda: make(2, 4), calls)) == 4
    assert len(rebuilt(lambda: make(2, 5, "y"), calls)) == 5


def test_fetch_asks_only_for_new_urls_and_reads_only_edited_files(calls, server, root):
    def make(count):
        rows = [{"url": each} for n in range(count) for each in (urls[n], f"{n}.bin")]
        fetched = Pipe(rows).fetch("url", base="files")
        return fetched.map(
            lambda row: calls(row["data"].decode()) or len(row["data"]), parallel=1
        ).cache("x")

    os.mkdir("files")
    urls = [server.add(f"{n}.bin", b"url%d" % n) for n in range(9)]
    for n in range(9):
        Path(f"files/{n}.bin").write_text(f"file{n}")
    len(make(8))
    Path("files/2.bin").write_text("edited")
    assert rebuilt(lambda: make(9), calls) == ["edited", "file8", "url8"]
    assert not entries(root, "results")  # the fetched bytes are not kept


def test_tokenize_encodes_only_new_rows_before_pack(calls, monkeypatch):
    tokenizers = pytest.importorskip("tokenizers")
    from cachepipe.engine.ops.tokenize import TokenizeOp

    digits = tokenizers.Tokenizer(tokenizers.models.BPE({str(n): n for n in range(10)}, []))
    ids = TokenizeOp._ids
    monkeypatch.setattr(
        TokenizeOp, "_ids", lambda op, texts, at: [*map(calls, texts)] and ids(op, texts, at)
    )

    def make(texts):
        return (
            Pipe([{"text": each} for each in texts])
            .tokenize(digits)
            .pack("input_ids", 3)
            .cache("x")
        )

    len(make(["12", "345", "6"]))
    assert rebuilt(lambda: make(["12", "99", "345", "6"]), calls) == ["99"]


def test_batches_stay_where_they_are_cut(calls):
    def centred(batch):
        calls(batch["id"][0])
        return {"id": batch["id"], "off": batch["id"] - batch["id"].min()}

    def make(rows):
        batches = Pipe(rows).map_batches(centred, batch_size=4, parallel=True)
        return batches.filter(lambda row: row["off"] != 1, parallel=True).cache("x")

    len(make(rows := rows_of(16)))
    rows[5]["text"] = "edited"
    assert rebuilt(lambda: make(rows), calls) == ["4"]
    assert rebuilt(lambda: make(rows[:9] + rows[10:]), calls) == ["13", "8"]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_equal_items_each_keep_their_own_result(mode):
    def make(*files):
        for name, count in files:
            write_lines(name, ["same"] * count)
        rows = Pipe([name for name, _ in files]).download().read_lines()
        return list(rows.map(lambda _: os.urandom(8).hex(), **mode).cache("x"))

    before = make(("a.txt", 3), ("b.txt", 3))
    after = make(("a.txt", 4), ("b.txt", 5), ("c.txt", 2))
    assert len(set(after)) == 11 and set(before) < set(after)


VALUES = [
    1,
    1.0,
    True,
    -0.0,
    2**70,
    "\ud800",
    b"x",
    bytearray(b"x"),
    (1, [2.5, None], {"b": 1, "a": (2,)}),
    {1: "int key"},
    [0.5] * 9,
    np.float32(1.5),
    np.arange(6, dtype=">u2").reshape(2, 3),
    datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
    datetime.timedelta(1, 2, 3),
    decimal.Decimal("1.50"),
    uuid.UUID(int=5),
]


def test_items_are_told_apart_and_results_come_back_by_their_exact_types(calls):
    def make(values):
        passed = Pipe(values).map(lambda value: calls("call") or value, parallel=True)
        return passed.map(lambda batch: [ascii(each) for each in batch], batch_size=99).cache("x")

    len(make(VALUES))
    assert rebuilt(lambda: make(VALUES[::-1]), calls) == []


def test_types_follow_the_rows_that_are_left(calls):
    def make(values):
        return Pipe(values).map(lambda value: calls("call") or value, parallel=1).cache("x")

    plain, odd = [{"n": 1, "at": np.float32(2)}], [{"n": 2.5, "at": 1.0, "more": "x"}]
    len(make(plain + odd))
    assert rebuilt(lambda: make(plain), calls) == []


def test_a_column_that_is_passed_on_keeps_its_type(calls):
    def make(count, kind):
        typed = Pipe(rows_of(count)).cache(
            "in", schema=pa.schema({"id": kind, "text": pa.string()})
        )
        return Pipe(typed).map(functools.partial(noted, calls), parallel=1).cache("x")

    len(make(5, pa.int8()))
    assert rebuilt(lambda: make(6, pa.int8()), calls) == ["5"]
    assert len(rebuilt(lambda: make(6, pa.int16()), calls)) == 6


def test_a_result_that_cannot_be_stored_is_made_again(calls):
    def make(count):
        sets = Pipe(range(count)).map(lambda n: calls(n) or ({n} if n == 1 else [n]), parallel=True)
        return sets.map(lambda batch: list(map(sorted, batch)), batch_size=9).cache("x")

    len(make(3))
    assert rebuilt(lambda: make(4), calls) == ["1", "3"]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_retry_runs_only_the_failed_items_and_a_failed_build_keeps_its_work(calls, mode):
    def flaky(n):
        calls(n)
        if n % 10 == 5 and os.readlink("outage") == "on":  # no build watches a link's text
            raise ConnectionError
        return "odd one" if n == 7 and os.readlink("outage") == "on" else n

    def make(limit):
        return Pipe(range(30)).map(flaky, **mode).cache("x", max_errors=limit)

    os.symlink("on", "outage")
    with pytest.raises(ConnectionError):
        len(make(2))
    calls.taken()
    assert len(make(4)) == 26
    assert [n for n in map(int, calls.taken()) if n < 25 and n % 10 != 5] == []
    os.unlink("outage")
    os.symlink("off", "outage")
    cachepipe.warm(make(4), retry=True)
    assert calls.taken() == ["15", "25", "5", "7"]
    assert list(make(4)) == list(range(30))


@pytest.mark.parametrize("shape", [lambda x: x, lambda x: (x, "a"), lambda x: {"a": x, "b": "a"}])
def test_numbers_of_other_types_need_no_copy_beside_the_rows(calls, root, shape):
    def make(count):
        numbers = Pipe([np.float32(0.1), np.uint8(2), 3, 4.5][:count])
        return numbers.map(lambda number: calls("call") or shape(number), parallel=1).cache("x")

    len(make(4))
    assert rebuilt(lambda: make(2), calls) == rebuilt(lambda: make(1), calls) == []
    assert not entries(root, "results")


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_failed_batch_that_was_joined_from_two_blocks_is_tried_again(mode):
    def checked(rows):
        if os.readlink("outage") == "on" and any(row["id"] in (2, 3) for row in rows):
            raise ConnectionError
        return rows

    def make():
        halves = Pipe(rows_of(3)).cache("a"), Pipe(rows_of(3, 3)).cache("b")
        batches = Pipe(halves[0]).concat(halves[1]).map(checked, batch_size=2, **mode)
        return batches.filter(bool, **mode).cache("x", max_errors=2)

    os.symlink("on", "outage")
    assert len(make()) == 4
    os.unlink("outage")
    os.symlink("off", "outage")
    cachepipe.warm(make(), retry=True)
    assert list(make()) == rows_of(6)
