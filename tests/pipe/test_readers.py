"""The readers as stages: compressed files, `columns=`, inferred types, and what reaches a cache."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe
from cachepipe.config.formats import dataset_of
from cachepipe.config.schema import PlaceFormat
from cachepipe.formats import chunks, found
from cachepipe.formats.text import json_lines
from cachepipe.writer.row_writer import RowWriter

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["python", "arrow"])
def either_reader(request, monkeypatch):
    if request.param == "arrow":
        small_files_go_to_arrow(monkeypatch)


def small_files_go_to_arrow(monkeypatch):
    monkeypatch.setattr(found, "SMALLEST_ARROW_FILE", 0)
    monkeypatch.setattr(json_lines, "_SAMPLE_BYTES", 10)
    monkeypatch.setattr(json_lines, "_SAMPLE_LINES", 0)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)


def files(*contents, suffix="txt"):
    paths = [Path(f"{letter}.{suffix}") for letter in "abc"[: len(contents)]]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Pipe(paths).download()


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def toml(options, content):
    files(content)
    entry = f'[[datasets]]\nname = "d"\n{options}\nsources = {{ "a.txt" = "a.txt" }}'
    Path("d.toml").write_text(entry)
    return cachepipe.load("d", "train", config="d.toml")


@pytest.mark.parametrize("suffix", PACKERS)
def test_every_text_reader_inflates(suffix):
    pack = PACKERS[suffix]
    pipe = files(pack(b"[1,") + pack(b"2]\n"), suffix=f"txt.{suffix}")
    assert list(pipe.read_lines(with_name=True)) == [(f"a.txt.{suffix}", "[1,2]")]
    assert list(pipe.read_csv()) == [["[1", "2]"]]
    assert list(pipe.read_jsonl()) == list(pipe.read_json()) == [[1, 2]]
    with pytest.raises(CachepipeError, match=rf"a\.txt\.{suffix} is damaged or cut short"):
        list(files(pack(b"line\n" * 99)[:-5], suffix=f"txt.{suffix}").read_lines())


def test_a_file_that_was_inflated_on_its_way_is_read_as_it_is():
    assert list(files("a\nb\n", "", suffix="gz").read_lines()) == ["a", "b"]


def test_an_archive_is_not_text_but_its_compressed_members_are():
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as tar:
        info = tarfile.TarInfo("in.txt.gz")
        info.size = len(data := gzip.compress(b"x\n"))
        tar.addfile(info, io.BytesIO(data))
    archive = files(out.getvalue(), suffix="tar.gz")
    with pytest.raises(CachepipeError, match=r"tar archive.*extract\(\)"):
        list(archive.read_lines())
    for layout in "packed", "stream":
        assert list(archive.extract(layout=layout).read_lines()) == ["x"]


def test_a_compressed_file_that_is_not_named_so_is_told_the_remedy():
    pipe = files(gzip.compress(b"x\n"))
    with pytest.raises(CachepipeError, match=r"a\.txt is compressed with gzip.*extract\(\)"):
        list(pipe.read_lines())
    assert list(pipe.extract().read_lines()) == ["x"]


def test_inflating_is_limited(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_EXPANSION", "1")
    with pytest.raises(CachepipeError, match="CACHEPIPE_MAX_EXPANSION"):
        list(files(gzip.compress(b"\n" * 2**21), suffix="gz").read_lines())


@pytest.mark.usefixtures("either_reader")
class TestColumns:
    def test_csv(self):
        pipe = files("Id,text,score\n007,a,1.5\n8,,\n")
        columns = {"score": "float?", "id": "int", "text": None}
        rows = [{"score": 1.5, "id": 7, "text": "a"}, {"score": None, "id": 8, "text": ""}]
        typed = pipe.read_csv(header=True, columns=columns)
        assert repr(list(typed)) == repr(list(typed.cache("a"))) == repr(rows)
        by_place = pipe.read_csv(skip=1, columns=["a", "b", "c"]).cache("b")
        assert by_place[0] == {"a": "007", "b": "a", "c": "1.5"}

    def test_jsonl(self):
        pipe = files(jsonl([{"n": 1, "t": "a", "x": [1]}, {"n": 2, "x": "y"}]))
        typed = pipe.read_jsonl(columns={"t": "string?", "n": "float"})
        rows = [{"t": "a", "n": 1.0}, {"t": None, "n": 2.0}]
        assert repr(list(typed)) == repr(list(typed.cache("a"))) == repr(rows)
        with pytest.raises(CachepipeError, match="has no key 't'") as caught:
            len(pipe.read_jsonl(columns=["t"]).cache("b"))
        assert caught.value.__notes__[0] == "in read_jsonl, line 2 of a.txt"

    def test_a_column_with_no_values_has_its_type(self):
        rows = files("a,b\nx,\n").read_csv(header=True, columns={"b": "int?"}).cache("a")
        assert rows.to_arrow().schema.types == [pa.int64()]

    def test_the_advice_works(self):
        pipe = files("n;x\n1;2,5\n")
        options = {"delimiter": ";", "columns": {"n": "int", "x": "float"}}
        with pytest.raises(CachepipeError, match="header=True"):
            len(pipe.read_csv(**options).cache("a"))
        with pytest.raises(CachepipeError, match='decimal = ","'):
            len(pipe.read_csv(header=True, **options).cache("a"))
        rows = pipe.read_csv(header=True, decimal=",", **options).cache("a")
        assert list(rows) == [{"n": 1, "x": 2.5}]

    def test_the_advice_on_mixed_values_works(self):
        rows = [{"n": 1, "id": "a1"}, {"n": 2, "id": 2}]
        pipe = files(jsonl(rows))
        with pytest.raises(CachepipeError, match=r"None, and cache it with json=\['id'\]"):
            len(pipe.read_jsonl(columns={"n": "int", "id": "string"}).cache("a"))
        mended = pipe.read_jsonl(columns={"n": "int", "id": None}).cache("a", json=["id"])
        assert list(mended) == rows
        entry = 'format = "jsonl"\ncolumns = { n = "int", id = "string" }'
        with pytest.raises(CachepipeError, match=r"json = \['id'\]"):
            len(toml(entry, jsonl(rows)))
        assert list(toml(f"{entry}\njson = ['id']", jsonl(rows))) == rows


def test_columns_are_in_the_key():
    pipe = files("a,b\n1,2\n")
    choices = [None, ["a"], ["b"], ["a", "b"], ["b", "a"], {"a": "int"}, {"a": "float"}]
    for columns in choices:
        dataset = pipe.read_csv(header=True, columns=columns).cache("a")
        assert not dataset.is_warm() and len(dataset) == 1
    assert not pipe.read_csv(header=True, columns=choices[-1], decimal=",").cache("a").is_warm()


@pytest.mark.parametrize(
    ("columns", "message"),
    [([], "distinct"), (["a", "a"], "distinct"), ({"a", "b"}, "a list"), ({"a": int}, "'int'")],
)
def test_wrong_columns_are_wrong_calls(columns, message):
    with pytest.raises(ValueError, match=message):
        Pipe([]).read_jsonl(columns=columns)


CSV = "a,b\n" + '1,"x\ny"\n' * 20
UNEVEN = jsonl([{"a": 1, "b": {"x": 1}}, {"b": {"y": [1.5, 2]}, "a": 2.5}, {"a": 3}] * 8)
EVEN = jsonl([{"a": n, "b": {"day": "2020-01-01"}} for n in range(20)])
UNEVEN_ROWS = jsonl([{"a": 1, "b": {"x": 1}}, {"b": {"x": 2}, "a": 2.5}, {"c": [1, 0.5]}] * 8)
AS_STRUCT = {"b": pa.struct({"x": pa.int8(), "y": pa.list_(pa.float32())})}
BY_NAME = pa.schema({"b": pa.large_string(), "a": pa.string(), "c": pa.int8()})
AS_MAP = {"b": pa.map_(pa.string(), pa.string())}
BUILDS = {
    "dicts": (True, lambda: files(CSV).read_csv(header=True).cache("a")),
    "named dicts": (True, lambda: files(CSV).read_csv(header=True, with_name=True).cache("a")),
    "by name": (True, lambda: files(CSV).read_csv(header=True).cache("a", schema=BY_NAME)),
    "lists": (True, lambda: files(CSV).read_csv().cache("a")),
    "split lists": (True, lambda: files(CSV).read_csv().cache("a", columns=["x", "y"])),
    "whole lists": (False, lambda: files(CSV).read_csv().cache("a", columns=["x"])),
    "lines": (True, lambda: files("a\r\n\n é\rb\n" * 20 + "c\r").read_lines(skip=1).cache("a")),
    "a column of lines": (True, lambda: files(CSV).read_lines().cache("a", columns=["text"])),
    "typed toml": (True, lambda: toml('format = "csv"\ncolumns = { a = "int" }', CSV)),
    "json toml": (True, lambda: toml('format = "jsonl"\ncolumns = { a = "float" }', UNEVEN)),
    "uneven": (True, lambda: files(UNEVEN).read_jsonl().cache("a")),
    "uneven rows": (True, lambda: files(UNEVEN_ROWS).read_jsonl().cache("a")),
    "uneven structs": (True, lambda: files(UNEVEN).read_jsonl().cache("a", schema=AS_STRUCT)),
    "named even json": (True, lambda: files(EVEN).read_jsonl(with_name=True).cache("a")),
    "joined": (True, lambda: files(EVEN).read_jsonl().concat([{"a": 1}]).cache("a")),
    "named json": (False, lambda: files(UNEVEN).read_jsonl(with_name=True).cache("a")),
    "as json": (False, lambda: files(UNEVEN).read_jsonl().cache("a", json=["b"])),
    "as a map": (False, lambda: files(EVEN).read_jsonl().cache("a", schema=AS_MAP)),
    "mapped": (False, lambda: files(UNEVEN).read_jsonl().map(repr, parallel=True).cache("a")),
}


@pytest.mark.parametrize("name", BUILDS)
def test_a_cache_holds_the_same_from_either_reader(name, tmp_path, monkeypatch):
    stays_arrow, build = BUILDS[name]
    expected = repr(list(slow := build())), slow.to_arrow().schema
    small_files_go_to_arrow(monkeypatch)
    monkeypatch.setenv("CACHEPIPE_ROOT", str(tmp_path / "second"))
    kinds, add = set(), RowWriter.add

    def noting_add(self, rows, *rest):
        kinds.add(type(rows))
        add(self, rows, *rest)

    monkeypatch.setattr(RowWriter, "add", noting_add)
    assert repr(list(fast := build())) == expected[0]
    assert fast.to_arrow().schema.equals(expected[1], check_metadata=True)
    assert (pa.RecordBatch in kinds) == stays_arrow


@pytest.mark.usefixtures("either_reader")
def test_a_type_conflict_names_the_line():
    pipe = files(jsonl([{"a": 1}] * 9), "\n" + jsonl([{"a": None}, {"a": "x"}] * 9)).read_jsonl()
    with pytest.raises(CachepipeError, match=r"line 3 of b\.txt"):
        len(pipe.cache("a"))


@pytest.mark.parametrize("depth", [30, 70, 900, 100_000])
@pytest.mark.parametrize(("opening", "closing"), ["[]", ('{"a":', "}")])
@pytest.mark.usefixtures("either_reader")
def test_deep_json_gives_its_values_or_a_refusal(depth, opening, closing):
    line = f'{{"a":{opening * depth}1{closing * depth}}}\n'
    dataset = files(line).read_jsonl().cache("a")
    if depth == 30:
        assert list(dataset) == [json.loads(line)]
    else:
        with pytest.raises(CachepipeError, match=r"a\.txt"):
            len(dataset)


@pytest.mark.usefixtures("either_reader")
def test_a_carriage_return_inside_a_field():
    tsv = files('a\tb\r\none \r two\t"x\ry"\r\n\r\rz\t\r\r\n')
    rows = tsv.read_csv(header=True, delimiter="\t", quoting=csv.QUOTE_NONE).cache("a")
    assert list(rows) == [{"a": "one \r two", "b": '"x\ry"'}, {"a": "\r\rz", "b": ""}]
    with pytest.raises(CachepipeError, match=r"line 1.*carriage return"):
        list(files("a\tb\rc\td\re\tf\r\n").read_csv(delimiter="\t"))
    pipe = files("a,b\nc\rd,e\n")
    with pytest.raises(CachepipeError, match=r"line 2.*strict=False"):
        list(pipe.read_csv())
    assert list(pipe.read_csv(strict=False)) == [["a", "b"], ["c\rd", "e"]]


def inferred(*contents, **options):
    options = PlaceFormat(format="csv", header=True, **options).reading(is_place=True)
    return list(dataset_of(options, files(*contents), "a"))


@pytest.mark.usefixtures("either_reader")
def test_inferred_types_fit_every_file():
    changed = {
        "0 -5 9223372036854775807": [0, -5, 2**63 - 1],
        "1 2.50 -1e-3": [1.0, 2.5, -0.001],
        ".5 0.30000000000000004 1.000000000000000056e-01": [0.5, 0.1 + 0.2, 0.1],
        "true FALSE True": [True, False, True],
        "1 NA ": [1, None, None],
        "NaN 0.5 -inf": [None, 0.5, float("-inf")],
        "true null ": [True, None, None],
    }
    odd_numbers = ["007", "+1", "none", "1e999", "1e-999", "1_0", "true", "\u0661", "1\t"]
    kept = [f"1 2 {odd}" for odd in [*odd_numbers, "9223372036854775808", "0.1234567890123456789"]]
    kept += [
        "9007199254740993 1 0.5",
        "0.5 1 9007199254740993",
        "true false yes",
        "NA None ",
        "inf inf NA",
    ]
    columns = [column.split(" ") for column in [*changed, *kept]]
    names = ",".join(f"c{n}" for n in range(len(columns)))
    lines = [",".join(row) for row in zip(*columns, strict=True)]
    rows = inferred(f"{names}\n{lines[0]}\n{lines[1]}\n", f"{names}\n{lines[2]}\n")
    got = [[row[name] for row in rows] for name in names.split(",")]
    assert repr(got) == repr([*changed.values(), *columns[len(changed) :]])


def test_inferred_types_follow_names_and_the_decimal_mark():
    rows = inferred("a;b\n1;2,5\n", "c;a\nx;2\n", "a;b\n", delimiter=";", decimal=",")
    assert rows == [{"a": 1, "b": 2.5, "c": None}, {"a": 2, "b": None, "c": "x"}]
