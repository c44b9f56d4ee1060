"""What a user is told of rows that cannot be stored, and whether the advice works."""

import ast
import itertools
import json
import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeError, CachepipeWarning, Dataset, Pipe
from cachepipe.arrow import infer
from cachepipe.workers import shipping

FINE = {"id": 1, "tags": [["Alder"]]}
EMPTY = {"id": 2, "tags": []}
ODD = {"id": 3, "tags": [[None], [1984]]}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(*files):
    names = [f"{letter}.jsonl" for letter in "abcdefgh"[: len(files)]]
    for name, rows in zip(names, files, strict=True):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return names


def read(*files):
    return Pipe(write_files(*files)).download().read_jsonl()


def complaint(dataset, jobs=1):
    with pytest.raises(CachepipeError) as caught:
        cachepipe.warm(dataset, jobs=jobs)
    return str(caught.value)


def advised_json(said):
    return ast.literal_eval(re.search(r"json=(\[.*?\])", said)[1])


CONFLICTS = {
    "in a block": ([[FINE, EMPTY, ODD]], "row 2,", "line 3 of a.jsonl"),
    "in a later shard": ([[FINE], [FINE, ODD]], "row 2,", "line 2 of b.jsonl"),
    "between shards": ([[FINE, FINE], [EMPTY, EMPTY, ODD]], "row 4,", "line 3 of b.jsonl"),
    "between blocks": (
        [[{**FINE, "id": "x" * 2**22}, {**EMPTY, "id": ""}, {**ODD, "id": ""}]],
        "row 2,",
        "line 3 of a.jsonl",
    ),
}


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("name", CONFLICTS)
def test_a_conflict_names_the_file_the_line_the_field_and_a_remedy(name, jobs):
    files, row, line = CONFLICTS[name]
    pipe = read(*files).map(dict, parallel=True)
    said = complaint(pipe.cache("rows"), jobs)
    assert all(part in said for part in (row, line, "field tags[][]")), said
    assert list(pipe.cache("rows", json=advised_json(said))) == [*itertools.chain(*files)]


def test_the_remedy_works_in_toml():
    sources = "".join(f'"{name}" = "{name}"\n' for name in write_files([FINE], [EMPTY, ODD]))

    def entry(option):
        head = '[[datasets]]\nname = "d"\nformat = "jsonl"'
        Path("data.toml").write_text(f"{head}\n{option}\n[datasets.sources]\n{sources}")
        return cachepipe.load("d", split="train", config="data.toml")

    said = complaint(entry(""))
    assert "line 2 of b.jsonl" in said
    assert list(entry(re.search(r"json = \[.*?\]", said)[0])) == [FINE, EMPTY, ODD]


def test_an_int_that_a_later_float_would_round_is_found_in_its_own_file():
    pipe = read([{"n": 1}, {"n": 2**53 + 1}], [{"n": 0.5}])
    said = complaint(pipe.cache("rows"))
    assert "line 2 of a.jsonl" in said
    assert pipe.cache("rows", json=advised_json(said))[1] == {"n": 2**53 + 1}


def test_json_is_not_advised_where_it_would_fail():
    said = complaint(Pipe([{"x": "text"}, {"x": b"bytes"}]).cache("rows"))
    assert "from item 1" in said
    assert "json" not in said


@pytest.mark.parametrize(
    ("columns", "expected"),
    [(("text", "label"), {"text": "a", "label": 1}), (("label",), {"label": 1})],
)
@pytest.mark.parametrize("as_arrow", [False, True])
def test_columns_that_dicts_lack_get_a_map_that_works(columns, expected, as_arrow):
    rows = Pipe([{"sentence": "a", "label": 1}])
    rows = rows.cache("parent") if as_arrow else rows
    said = complaint(rows.cache("rows", columns=columns))
    rename = eval(re.search(r"\.map\((.*)\) before", said)[1])
    assert list(rows.map(rename).cache("rows", columns=columns)) == [expected]


def spans(keys):
    return [{"doc": {"spans": {f"k{n}": [0, 9]}}} for n in keys]


def test_dicts_whose_keys_are_data_take_no_more_room_than_their_text():
    files = [spans(range(n, 3000, 3)) for n in range(3)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ds = read(*files).cache("rows")
        assert list(ds) == [*itertools.chain(*files)]
    assert ds.to_arrow().nbytes < len(json.dumps(files)) * 2


def test_rows_whose_own_keys_are_data_are_pointed_out_before_any_time_is_spent(monkeypatch):
    monkeypatch.setattr("cachepipe.arrow.infer.infer", None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(CachepipeWarning, match="The rows are dicts"):
            len(Pipe([{f"k{n}": n} for n in range(300)]).cache("rows"))


@pytest.mark.filterwarnings("ignore::cachepipe.CachepipeWarning")
@pytest.mark.parametrize("files", [1, 8])
def test_rows_with_very_many_keys_of_their_own_are_refused(files, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_SPARSENESS", "300")
    rows = [{f"k{n}": n} for n in range(400)]
    pipe = read(*(rows[n::files] for n in range(files)))
    said = complaint(pipe.cache("rows"))
    assert "CACHEPIPE_MAX_SPARSENESS" in said
    wrap = eval(re.search(r"\.map\((.*)\) before", said)[1])
    assert [row["value"] for row in pipe.map(wrap).cache("rows")] == list(pipe)


def test_dicts_of_bytes_whose_keys_are_data_need_a_map_type():
    rows = [{"files": {f"k{n}": b"x"}} for n in range(1100)]
    with pytest.warns(CachepipeWarning, match=r"column 'files'.*pyarrow\.map_"):
        len(Pipe(rows[:300]).cache("rows"))
    assert "pyarrow.map_" in complaint(Pipe(rows).cache("rows"))
    kind = pa.map_(pa.string(), pa.binary())
    assert list(Pipe(rows).cache("rows", schema={"files": kind})) == rows


def test_many_keys_that_all_rows_have_are_no_cause_for_a_warning():
    features = {f"k{n}": n for n in range(300)}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(Pipe([{"x": features, **features}] * 20).cache("rows")) == 20


def test_a_map_type_never_makes_a_field_of_a_key(monkeypatch):
    inferred, real = [], infer.infer
    monkeypatch.setattr(infer, "infer", lambda values: inferred.append(1) or real(values))
    rows = [*spans(range(1000)), {"doc": None}, {"doc": {"spans": None}}, {"doc": {"spans": {}}}]
    kind = pa.struct({"spans": pa.map_(pa.string(), pa.list_(pa.int8()))})
    assert list(Pipe(rows).cache("rows", schema={"doc": kind})) == rows
    assert len(inferred) == 2  # the keys, and the items


def test_keys_that_are_not_text_need_a_map_type():
    rows = Pipe([{"x": {1: "a"}}])
    assert "pyarrow.map_" in complaint(rows.cache("rows"))
    assert list(rows.cache("rows", schema={"x": pa.map_(pa.int8(), pa.string())})) == list(rows)


def test_more_words_than_a_given_dictionary_can_number_are_refused():
    kind = pa.dictionary(pa.int8(), pa.string())
    said = complaint(Pipe(map(str, range(200))).cache("rows", schema={"value": kind}))
    assert re.search("row 128, .*than int8 can number", said)


def nested(depth):
    value = 1
    for level in range(depth):
        value = [value] if level % 2 else {"k": value}
    return value


def deep_rows(depth):
    return Pipe([0, depth]).map(lambda n: {"x": nested(n) if n else None}, key=str(depth))


def test_nesting_up_to_arrows_depth_is_stored():
    assert deep_rows(63).cache("rows")[1] == {"x": nested(63)}


@pytest.mark.parametrize("depth", [64, 200])
def test_deeper_nesting_is_stored_as_json(depth):
    said = complaint(deep_rows(depth).cache("rows"))
    assert re.search("row 1, column 'x'.*nested more than 63", said)
    assert deep_rows(depth).cache("rows", json=advised_json(said))[1] == {"x": nested(depth)}


@pytest.mark.parametrize("json", [(), ["x"]])
@pytest.mark.parametrize("depth", [201, 5000])
def test_nesting_past_pythons_depth_is_refused(depth, json):
    said = complaint(deep_rows(depth).cache("rows", json=json))
    assert re.search("row 1, column 'x'.*nested more than", said)
    assert "json=" not in said


def test_an_item_too_deep_for_a_key_is_refused():
    assert "nested too deeply" in complaint(Pipe([nested(5000)]).cache("rows"))


def test_an_item_too_deep_to_leave_a_worker_is_refused():
    task, depth = shipping.ship_task(nested), shipping.ship(50_000)
    failure = pickle.loads(shipping.run_shipped(task.data, depth.data))
    assert isinstance(failure.error, CachepipeError)
    assert "nested too deeply" in str(failure.error)


def test_arrays_too_deep_to_store_are_refused():
    assert "nested more than 63" in complaint(Dataset.from_arrays(x=[nested(70)]).cache("rows"))


def stored(array):
    batch = pa.record_batch({"x": array})
    return Pipe([0]).map(lambda _: batch, batch_size=1, key=str(array.type)).cache("rows")


@pytest.mark.parametrize(
    ("array", "said"),
    [
        (pa.array([1001], pa.time64("ns")), "nanoseconds"),
        (pa.array([[1001]], pa.list_(pa.time64("ns"))), "nanoseconds"),
        (pa.array([2**60], pa.timestamp("us")), "range"),
        (pa.array([0], pa.timestamp("s", "Nowhere/Town")), "time zone"),
        (pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int8())), "one key twice"),
    ],
)
def test_values_that_python_cannot_hold_are_left_to_arrow(array, said):
    ds = stored(array)
    with pytest.raises(CachepipeError, match=f"{said}.*to_arrow"):
        ds[0]
    assert ds.to_arrow()["x"].chunk(0).equals(array)


def test_nanoseconds_need_pandas():
    program = (
        "import pyarrow as pa, cachepipe\n"
        "ds = cachepipe.Dataset.from_arrays(x=pa.array([1000, 1001], 'timestamp[ns]'))\n"
        "print(ds[0][0].microsecond); ds[1]"
    )
    Path("pandas.py").write_text("raise ImportError")
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "1\n"
    assert re.search("CachepipeError: .*Install pandas", done.stderr)
    pytest.importorskip("pandas")
    assert stored(pa.array([1001], "timestamp[ns]"))[0]["x"].nanosecond == 1
