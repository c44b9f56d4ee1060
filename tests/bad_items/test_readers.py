"""Lines, files and archives that cannot be read."""

import gzip
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe
from cachepipe.engine.ops import read_whole
from tests.bad_items.flaky import command, key_of, lines_of, wheres, write_lines
from tests.support.files import tar_of


def jsonl(numbers):
    return "".join(f'{{"n": {n}, "text": "{n:x}"}}\n' for n in numbers).encode()


@pytest.mark.parametrize("rows", [10, 5000])  # Python parses the one, and Arrow the other
@pytest.mark.parametrize("line", [b'{"n": ', b"\xff\xfe", b'{"n": 1} {"n": 2}'])
@pytest.mark.parametrize("through_load", [False, True])
def test_a_bad_line_of_json_costs_only_itself(rows, line, through_load):
    lines = jsonl(range(rows)).splitlines()
    bad = [0, rows // 2, rows - 1]
    Path("a.jsonl").write_bytes(b"\n".join(line if n in bad else x for n, x in enumerate(lines)))
    if through_load:
        dataset = cachepipe.load("./a.jsonl", max_errors=3)
    else:
        dataset = Pipe(["a.jsonl"]).download().read_jsonl().cache("x", max_errors=3 / rows)
    assert list(dataset["n"]) == [n for n in range(rows) if n not in bad]
    assert wheres(dataset) == [f"line {n + 1} of a.jsonl" for n in bad]


def test_later_stages_name_the_right_line():
    Path("a.txt").write_bytes(b"1\n\xe9\n\xe9\nx\n5\n")
    dataset = lines_of("a.txt").map(int).cache("x", max_errors=3)
    assert list(dataset) == [1, 5]
    assert [(e["where"][:6], e["error"]) for e in dataset.errors] == [
        ("line 2", "CachepipeError"),
        ("line 3", "CachepipeError"),
        ("line 4", "ValueError"),
    ]


def test_a_file_in_another_encoding_gives_no_lines():
    Path("a.txt").write_text("one\ntwo\nthree\n", "utf-16")
    dataset = lines_of("a.txt", write_lines("b.txt", ["four"])).cache("x", max_errors=1)
    assert (list(dataset), wheres(dataset)) == (["four"], ["a.txt"])


@pytest.mark.parametrize("rows", [20, 6000])
def test_a_bad_row_of_a_table_costs_only_itself(rows):
    lines = [{7: "7,a,b", 9: "9"}.get(n, f"{n},text {n}") for n in range(rows)]
    write_lines("a.csv", ["n,text", *lines])
    dataset = cachepipe.load("./a.csv", max_errors=2)
    assert list(dataset["n"]) == [n for n in range(rows) if n not in (7, 9)]
    assert wheres(dataset) == ["line 9 of a.csv", "line 11 of a.csv"]
    with pytest.raises(CachepipeError, match="max_errors"):
        len(cachepipe.load("./a.csv"))


def test_rows_that_a_stray_quote_takes_in_are_not_lost_as_one_row():
    lines = [f"{n},text" for n in range(40)]
    lines[30], lines[35] = '30,"text', '35,text",more'
    names = [write_lines("a.csv", ["n,text", *lines]), write_lines("b.csv", ["n,text", "1,one"])]
    dataset = cachepipe.load(names, max_errors=5)
    assert (list(dataset), wheres(dataset)) == ([{"n": 1, "text": "one"}], ["a.csv"])


def test_a_value_of_the_wrong_type_in_a_toml_definition(capsys):
    write_lines("a.csv", ["n,text", "1,a", "two,b", "3,c"])
    entry = 'name = "t"\nformat = "csv"\ncolumns = { n = "int" }\nsources = { "a.csv" = "a.csv" }'
    Path("strict.toml").write_text(f"[[datasets]]\n{entry}")
    Path("data.toml").write_text(f"[[datasets]]\nmax_errors = 0.5\n{entry}")
    assert command("warm", "--config", "strict.toml") == 1
    assert "max_errors" in capsys.readouterr().err
    dataset = cachepipe.load("t", config="data.toml")
    assert (list(dataset["n"]), wheres(dataset)) == ([1, 3], ["line 3 of a.csv"])
    assert not cachepipe.load("t", config="data.toml", max_errors=0).is_warm()
    Path("data.toml").write_text('[[datasets]]\nname = "./a.csv"\nmax_errors = -1')
    assert command("warm", "--config", "data.toml") != 0
    assert "max_errors=-1" in capsys.readouterr().err


@pytest.mark.parametrize("is_too_large_to_hold", [False, True])
def test_a_file_that_breaks_midway_gives_no_rows(is_too_large_to_hold, monkeypatch):
    if is_too_large_to_hold:
        monkeypatch.setattr(read_whole, "_MOST_HELD_BYTES", 1000)
    packed = gzip.compress(jsonl(range(60_000)), 1)
    Path("a.jsonl.gz").write_bytes(packed[:-2000])
    Path("b.jsonl.gz").write_bytes(gzip.compress(jsonl(range(500)) + b"{\n"))
    dataset = cachepipe.load(["a.jsonl.gz", "b.jsonl.gz"], max_errors=2)
    assert list(dataset["n"]) == list(range(500))
    assert wheres(dataset) == ["a.jsonl.gz", "line 501 of b.jsonl.gz"]


def test_a_damaged_parquet_file_is_one_item_of_the_files():
    for n in range(4):
        pq.write_table(pa.table({"n": range(1000 * n, 1000 * n + 1000)}), f"{n}.parquet")
    Path("2.parquet").write_bytes(Path("2.parquet").read_bytes()[:-20])
    names = [f"{n}.parquet" for n in range(4)]
    with pytest.raises(CachepipeError, match=r"past max_errors=0\.2"):
        len(cachepipe.load(names, max_errors=0.2))
    dataset = cachepipe.load(names, max_errors=0.25)
    assert (len(dataset), wheres(dataset)) == (3000, ["2.parquet"])


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
@pytest.mark.parametrize("is_served", [False, True])
def test_an_archive_that_is_cut_gives_no_members(layout, is_served, server):
    rng, places = random.Random(0), []
    for name in "abc":
        data = tar_of({f"{name}{n}": rng.randbytes(300_000) for n in range(5)})
        data = data[:-200_000] if name == "b" else data
        Path(f"{name}.tgz").write_bytes(data)
        places.append(server.add(f"{name}.tgz", data) if is_served else f"{name}.tgz")
    members = Pipe(places).download().extract(layout=layout)
    dataset = members.map(lambda member: member.name).cache("x", max_errors=1)
    assert list(dataset) == [f"{name}{n}" for name in "ac" for n in range(5)]
    [error] = dataset.errors
    assert (error["stage"][:7], error["where"]) == ("extract", "b.tgz")


def test_a_bad_member_of_a_streamed_archive():
    Path("a.tgz").write_bytes(tar_of({"1.json": b"[1]", "2.json": b"[2", "3.json": b"[3]"}))
    members = Pipe(["a.tgz"]).download().extract(layout="stream")
    dataset = members.read_json().cache("x", max_errors=1)
    assert (list(dataset), wheres(dataset)) == ([[1], [3]], ["member 2.json of a.tgz"])


def test_a_sound_file_has_one_key_under_any_limit(tmp_path):
    Path("a.jsonl").write_bytes(jsonl(range(5000)))
    strict, lenient = (cachepipe.load("./a.jsonl", root=str(n), max_errors=n) for n in (0, 5))
    assert key_of(strict) == key_of(lenient)
    assert strict.to_arrow().equals(lenient.to_arrow())


def test_the_first_rows_of_a_cold_dataset_pass_over_bad_lines(capsys):
    Path("a.jsonl").write_bytes(jsonl([1]) + b"{\n" + jsonl([2, 3]))
    assert command("head", "./a.jsonl", "--arg", "max_errors=1", "--json") == 0
    assert '"n": 2' in json.dumps(json.loads(capsys.readouterr().out))
