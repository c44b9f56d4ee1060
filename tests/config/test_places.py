"""`load` on a file, a folder or a pattern."""

import csv
import gzip
import json
import pickle
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cachepipe import CachepipeError, load
from cachepipe.pipe.dataset import cached_of
from tests.support.files import snapshot, zip_of


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files, folder="corpus"):
    """Write files from a mapping. From a list, each has one row of JSON that holds its path."""
    if not isinstance(files, dict):
        files = {path: json.dumps({"file": path}) for path in files}
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def card(configs):
    make({"README.md": f"---\nlicense: mit\nconfigs:\n{configs}\n---\n# Corpus\n"})


def files_of(*args, **options):
    return [row["file"] for row in load(*args, **options)]


def test_parquet_in_the_hubs_layout(root):
    Path("corpus/data").mkdir(parents=True)
    for name, ids in [("train-00001", [3]), ("train-00000", [1, 2]), ("test-00000", [4])]:
        table = pa.table({"id": pa.array(ids, pa.int16()), "text": ["a"] * len(ids)})
        total = 1 if "test" in name else 2
        pq.write_table(table, f"corpus/data/{name}-of-{total:05}.parquet")
    make({"README.md": "# Corpus", "labels.txt": "a\n", "dataset_infos.json": "{}"})
    train = load("./corpus", "train")
    assert [row["id"] for row in train] == [1, 2, 3]
    assert cached_of(train).name == "corpus/train"
    assert list(load("./corpus", "test", columns=("id",))) == [{"id": 4}]
    before = snapshot(root)
    assert load(Path("corpus").absolute(), "train")[2] == {"id": 3, "text": "a"}
    assert snapshot(root) == before


def test_every_way_to_write_a_place(tmp_path, monkeypatch):
    make(["a.jsonl"], "my [1] {a,b}")
    make(["a.jsonl"])
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "corpus"
    places = [Path("corpus"), "./corpus/", f"../{tmp_path.name}/corpus", "~/corpus", str(folder)]
    places += [folder.as_uri(), "./corpus/*.jsonl", "./**/corpus/a.*", "./corpus/a.jsonl"]
    for place in [*places, "./my [1] {a,b}", "./my [1] {a,b}/a.jsonl"]:
        assert files_of(place) == ["a.jsonl"], place
    monkeypatch.chdir(folder)
    assert cached_of(load(".")).name == "corpus/train"
    with pytest.raises(ValueError, match=r"write \./a\.jsonl"):
        load("a.jsonl")
    with pytest.raises(ValueError, match="hf://datasets/grove/trees"):
        load("grove/trees")


def test_several_splits_need_a_choice():
    make(["train.jsonl", "dev.jsonl"])
    with pytest.raises(CachepipeError, match=r"splits train, validation.*split='train'"):
        load("./corpus")
    with pytest.raises(CachepipeError, match="Did you mean 'validation'"):
        load("./corpus", "val")
    as_named, usual = load("./corpus", "dev"), load("./corpus", "validation")
    assert as_named.info == usual.info and usual[0]["file"] == "dev.jsonl"
    with pytest.raises(ValueError, match="It has train, validation"):
        load("./corpus", "test")
    assert [ds[0]["file"] for ds in load("./corpus", ("validation", "train"))] == [
        "dev.jsonl",
        "train.jsonl",
    ]
    assert files_of("./corpus/dev.jsonl") == files_of("./corpus/dev.jsonl", "train")


def test_braces_join_folders_and_patterns_in_their_own_order():
    make(["en/train.jsonl", "en/test.jsonl", "en/README.md", "de/train.jsonl", "fr/train.jsonl"])
    for place in ("./corpus/{en,de}", "./corpus/{en,de}/*", "./corpus/{en,de}/train.jsonl"):
        assert files_of(place, "train") == ["en/train.jsonl", "de/train.jsonl"]


def test_the_advice_on_quotes_works_as_python():
    make({"a.csv": 'n,text\n1,"Yes" she said\n'})
    with pytest.raises(CachepipeError, match="QUOTE_NONE"):
        len(load("./corpus"))
    assert load("./corpus", quoting=csv.QUOTE_NONE)[0]["text"] == '"Yes" she said'


def test_new_and_edited_files_are_seen():
    make(["a.jsonl"])
    assert files_of("./corpus") == ["a.jsonl"]
    make({"a.jsonl": '{"file": "edited"}', "b/a.jsonl": '{"file": "new"}'})
    assert files_of("./corpus") == ["edited", "new"]


def test_what_is_no_data_is_passed_over():
    junk = ["._train.jsonl", ".cache/test.jsonl", "__MACOSX/test.jsonl", "LICENSE.txt", "_SUCCESS"]
    make([*junk, "config.json", "test.py", "logo.png", "rows.jsonl"])
    assert files_of("./corpus") == files_of("./corpus", format="jsonl") == ["rows.jsonl"]


@pytest.mark.parametrize("other", ["train.csv", "test.csv", "test.zip"])
def test_two_formats_are_named_with_the_way_to_choose(other):
    make(["train.jsonl", other])
    with pytest.raises(CachepipeError, match="format='jsonl'") as raised:
        load("./corpus", "train")
    assert "(train.jsonl)" in str(raised.value) and f"({other})" in str(raised.value)
    assert files_of("./corpus", "train", format="jsonl") == ["train.jsonl"]


def test_a_format_is_stated_where_names_do_not_tell():
    make(["part-0", "part-1.dat"])
    with pytest.raises(CachepipeError, match=r"only part-0, part-1\.dat.*format="):
        load("./corpus")
    assert files_of("./corpus", format="jsonl") == ["part-0", "part-1.dat"]


def test_text_formats_and_their_options():
    make({"a.txt.gz": gzip.compress(b"one\n\ntwo\n"), "b.TSV": "n\tw\n1\tx\n"})
    make({"c.csv": "Title\nzip;n;ok\n007;1;true\n12;2;false\n".encode("utf-16")})
    assert list(load("./corpus", format="lines")) == ["one", "", "two"]
    assert list(load("./corpus/b.TSV")) == [{"n": 1, "w": "x"}]
    options = {"encoding": "utf-16", "skip": 1, "delimiter": ";"}
    assert load("./corpus/c.csv", **options)[0] == {"zip": "007", "n": 1, "ok": True}
    assert load("./corpus/c.csv", columns={"zip": "int"}, **options)[0] == {"zip": 7}


def test_a_json_file_holds_lines_or_one_array():
    rows = [{"n": 1}, {"n": 2}]
    make({"a.json": json.dumps(rows), "b.json": json.dumps(rows, indent=2), "c.json": '{"n": 3}'})
    assert list(load("./corpus")) == [*rows, *rows, {"n": 3}]


@pytest.mark.parametrize(
    ("place", "args", "said"),
    [
        ("./nowhere", {}, "no file or folder ./nowhere"),
        ("./corpus/*.csv", {}, "No file matches"),
        ("./corpus:train", {}, "--split train"),
        ("./corpus", {"sep": ";"}, "Did you mean 'delimiter'"),
        ("./corpus", {"format": "text"}, "Did you mean 'lines'"),
        ("./corpus", {"delimiter": ";"}, "delimiter: the format 'jsonl' takes only"),
        ("./corpus", {"skip": "1"}, "skip: expected a whole number"),
        ("./corpus", {"subset": "en"}, "no README.md there has `configs`"),
        ("./{corpus,nowhere}", {}, "nowhere. Check the path"),
        ("http://localhost/corpus/", {}, "cannot be listed"),
        ("memory://nowhere/at/all", {}, "not found"),
        ("memory://{a,b}/*.csv", {}, "both braces and wildcards"),
    ],
)
def test_mistakes_are_named(place, args, said):
    make(["a.jsonl"])
    with pytest.raises(CachepipeError) as raised:
        load(place, **args)
    assert said in str(raised.value)


def test_a_card_gives_splits_their_files_in_its_own_order():
    make(["z.jsonl", "d/a.jsonl", "d/e/b.jsonl", "train.jsonl", "d/README.md"])
    card(
        "- config_name: main\n  data_files:\n"
        "  - {split: all, path: [./z.jsonl, 'd/**', 'none/*']}\n"
        "  - {split: top, path: d/*}\n  - {split: absent, path: gone.jsonl}"
    )
    assert files_of("./corpus", "all") == ["z.jsonl", "d/a.jsonl", "d/e/b.jsonl"]
    assert files_of("./corpus", "top", subset="main") == ["d/a.jsonl"]
    with pytest.raises(CachepipeError, match=r"gone\.jsonl, which are not there"):
        load("./corpus", "absent")
    assert files_of("./corpus/t*") == ["train.jsonl"]


def test_several_subsets_need_a_choice_unless_one_is_the_default():
    make(["no/train.jsonl", "no/test.jsonl", "sv.jsonl"])
    configs = "- {config_name: no, data_dir: no}\n- {config_name: 1.10, data_files: sv.jsonl%s}"
    card(configs % "")
    with pytest.raises(CachepipeError, match=r"2 subsets: no, 1\.10.*subset='no'"):
        load("./corpus", "train")
    with pytest.raises(CachepipeError, match="Did you mean 'no'"):
        load("./corpus", "train", subset="nor")
    assert files_of("./corpus", "test", subset="no") == ["no/test.jsonl"]
    card(configs % ", default: true")
    assert files_of("./corpus") == ["sv.jsonl"]


@pytest.mark.parametrize(
    ("parameters", "text"),
    [
        ('sep: "\\t"', "a\tb\nx\ty\n"),
        ("delimiter: ';', skiprows: 1, version: 1.0.0", "Title\na;b\nx;y\n"),
        ("column_names: [a, b], header: null", "x,y\n"),
        ("names: [a, b], header: 0", "one,two\nx,y\n"),
        ("usecols: [a, b], nrows: null", "a,b,c\nx,y,z\n"),
    ],
)
def test_a_cards_parameters_reach_the_reader(parameters, text):
    make({"rows.csv": text})
    card(f"- {{config_name: default, data_files: rows.csv, {parameters}}}")
    assert list(load("./corpus")) == [{"a": "x", "b": "y"}]


def test_a_card_as_notepad_saves_it():
    make(["a.jsonl", "b.jsonl"])
    text = "---\r\nconfigs:\r\n- config_name: b\r\n  data_files: b.jsonl\r\n---"
    make({"README.md": text.encode("utf-8-sig")})
    assert files_of("./corpus") == ["b.jsonl"]


@pytest.mark.parametrize(
    ("configs", "said"),
    [
        ("- config_name: a\n  data_files: *.jsonl", "line 5: not valid YAML"),
        ("  config_name: a", "is not a list"),
        ("- data_files: a.jsonl", "needs a `config_name`"),
        ("- {config_name: a, data_files: [{split: train}]}", "config 'a', `path`"),
        ("- {config_name: a, nrows: 5}", "`nrows`, which cachepipe's readers lack"),
        ("- {config_name: a, data_files: ../secret.jsonl}", "not there"),
    ],
)
def test_a_card_that_cannot_be_followed_is_named_and_a_pattern_gets_round_it(configs, said):
    make(["a.jsonl", "../secret.jsonl"])
    card(configs)
    with pytest.raises(CachepipeError, match="pattern") as raised:
        load("./corpus")
    assert said in str(raised.value) and "README.md" in str(raised.value)
    assert files_of("./corpus/*") == ["a.jsonl"]


def test_files_on_a_web_server(server, root):
    for name in ("train-0", "train-1", "test-0"):
        server.add(f"d/{name}.jsonl", json.dumps({"file": name}).encode())
    one = load(f"{server.url}/d/test-0.jsonl?token=hunter2")
    assert (cached_of(one).name, one[0]) == ("test-0.jsonl/test", {"file": "test-0"})
    several = f"{server.url}/d/{{train-{{0..1}},test-0}}.jsonl"
    assert files_of(several, "train") == ["train-0", "train-1"]
    server.requests.clear()
    assert files_of(several, "train") == ["train-0", "train-1"]
    assert server.requests == []


def test_a_remote_folder_is_not_needed_for_a_hit(tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}/out.jsonl"
    memory.pipe({f"{folder}/part-0.jsonl": b'{"file": "a"}', f"{folder}/_SUCCESS": b""})
    cold = pickle.loads(pickle.dumps(load(f"memory:/{folder}")))
    assert list(cold) == [{"file": "a"}]
    memory.rm(folder, recursive=True)
    assert files_of(f"memory:/{folder}") == ["a"]


def test_a_folder_in_a_zip(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    Path("a.zip").write_bytes(zip_of({"d/test.jsonl": '{"file": "t"}', "d/train.jsonl": "{}"}))
    assert files_of("zip://d::a.zip", "test") == files_of("zip://::a.zip", "test") == ["t"]
    assert cached_of(load("zip://::a.zip", "test")).name == "a.zip/test"


def test_a_bare_zip_is_told_how_to_be_read():
    Path("a.zip").write_bytes(zip_of({"test.jsonl": '{"file": "t"}'}))
    with pytest.raises(CachepipeError, match="is a zip") as raised:
        load("./a.zip")
    assert files_of(str(raised.value).split()[-1], "test") == ["t"]
