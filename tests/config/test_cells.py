"""`load` gives the values of pandas, pyarrow and `datasets`, or an error with advice."""

import csv
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from cachepipe import CachepipeError, Pipe, load
from cachepipe.config.formats import Reading, dataset_of
from cachepipe.engine.ops import read_place
from cachepipe.formats import chunks, found
from cachepipe.formats.text import csv_inference, csv_table

pd = pytest.importorskip("pandas")

ROWS = [
    {"id": 1, "text": 'a "fine", dry\tday', "score": 2.5, "ok": True},
    {"id": 2, "text": "two\nlines; café", "score": None, "ok": False},
    {"id": 3, "text": "plain", "score": -1e-07, "ok": True},
]
PLANTS = [{"id": 1, "name": "fern"}, {"id": 2, "name": "moss"}]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(read_place, "_surveys", {})


@pytest.fixture(params=["python", "arrow"])
def either_reader(request, monkeypatch):
    monkeypatch.setattr(found, "SMALLEST_ARROW_FILE", 0 if request.param == "arrow" else 2**40)


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return f"./{name}"


def rows(name, content, **options):
    return list(load(write(name, content), **options))


def assert_same(got, expected):
    """A repr tells 1 from 1.0, and shows the order of keys."""
    assert repr(list(got)) == repr(expected)


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def arrow_csv(name, delimiter):
    options = pyarrow.csv.WriteOptions(delimiter=delimiter)
    pyarrow.csv.write_csv(pa.Table.from_pylist(ROWS), name, options)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.csv", {}),
        ("a.csv", {"na_rep": "NA", "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        ("a.csv", {"quoting": csv.QUOTE_ALL}),
        ("a.csv", {"quoting": csv.QUOTE_NONNUMERIC}),
        ("a.csv", {"sep": ";", "decimal": ","}),
        ("a.csv", {"sep": "|"}),
        ("a.csv", {"sep": "\t"}),
        ("a.csv", {"lineterminator": "\r", "quoting": csv.QUOTE_ALL}),
        ("a.csv.gz", {}),
        ("a.tsv", {"sep": "\t"}),
        ("a.tsv", {"sep": "\t", "quoting": csv.QUOTE_NONNUMERIC, "na_rep": "\\N"}),
        ("a.tsv", {}),
    ],
)
def test_tables_that_pandas_writes(name, options):
    pd.DataFrame(ROWS).to_csv(name, index=False, **options)
    assert_same(load(f"./{name}"), ROWS)


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_tables_that_pyarrow_writes(name, delimiter):
    arrow_csv(name, delimiter)
    assert_same(load(f"./{name}"), ROWS)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("orient", ["records", "lines", "columns", "index", "split"])
def test_json_that_pandas_writes(name, orient):
    options = {"orient": "records", "lines": True} if orient == "lines" else {"orient": orient}
    pd.DataFrame(ROWS).to_json(
        name, indent=2 * (name == "a.jsonl" and orient != "lines"), **options
    )
    assert_same(load(f"./{name}"), ROWS)


def test_files_that_datasets_writes_and_reads(monkeypatch, tmp_path):
    for variable in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"):
        monkeypatch.setenv(variable, "1")
    theirs = pytest.importorskip("datasets").Dataset
    written = theirs.from_list(ROWS)
    written.to_csv("a.csv")
    written.to_json("a.jsonl")
    written.to_json("a.json", lines=False)
    written.to_parquet("a.parquet")
    for name in ("a.csv", "a.jsonl", "a.json", "a.parquet"):
        assert_same(load(f"./{name}"), ROWS)
    write("b.json", json.dumps({"version": 1, "data": ROWS}))
    read = theirs.from_json("b.json", field="data", cache_dir=str(tmp_path / "theirs"))
    assert [row["text"] for row in load("./b.json", field="data")] == list(read["text"])


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    "text",
    [
        "sep=;\r\nid;name\r\n1;fern\r\n2;moss\r\n",
        '\ufeff"sep=|"\nid|name\n1|fern\n2|moss',
        "id,name\r1,fern\r2,moss\r\n",
        "id,name\r\r\n1,fern\r\r\n2,moss\r\r\n",
        "id;name;;\n1;fern;;\n;;;\n2;moss\n",
        "id, name\n1, fern\n2, moss\n",
    ],
)
def test_tables_that_spreadsheets_and_people_save(text):
    assert_same(rows("a.csv", text), PLANTS)


def test_carriage_returns_do_not_depend_on_where_reads_end(monkeypatch):
    for size in range(12, 24):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
        text = f'id,name\r{size},"a\r\nb"\r\n2,moss\r'
        assert rows("a.csv", text) == [{"id": size, "name": "a\nb"}, PLANTS[1]]


@pytest.mark.usefixtures("either_reader")
def test_missing_numbers_are_none_and_text_keeps_its_words():
    got = rows("a.csv", "n,land,none,ok\n1,NA,,true\nNA,,,\n,DE,NA,N/A\n")
    assert_same(
        [list(row.values()) for row in got],
        [[1, "NA", "", True], [None, "", "", None], [None, "DE", "NA", None]],
    )


def test_a_comma_is_a_decimal_mark_only_where_that_is_certain():
    assert rows("a.csv", "a;b\n1,5;1,500\n2;2\n") == [{"a": 1.5, "b": "1,500"}, {"a": 2, "b": "2"}]
    assert rows("b.csv", 'a,b\n"1,5",x\n') == [{"a": "1,5", "b": "x"}]


@pytest.mark.usefixtures("either_reader")
def test_repeated_and_empty_names_are_those_of_pandas():
    text = "a,a,a.1,b,,\n1,2,3,x,4,\n5,6,7,y,8,\n"
    expected = records(pd.read_csv(write("a.csv", text)).drop(columns="Unnamed: 5"))
    assert_same(load("./a.csv"), expected)
    assert rows("b.csv", ",0,1\n0,5,6\n") == [{"": 0, "0": 5, "1": 6}]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("good,1\nbad,2\n", {"names": ["label", "n"], "usecols": ["n"]}),
        ("\ntitle\n\nx,y\n1,a\n", {"header": 1}),
        ("\nx,y\n1,a\n", {"header": 0, "names": ["n", "text"]}),
        ("x,y\n1.5,2.5\n\n3.5,4.5\n", {"skip_blank_lines": False}),
        ("x,y\n-999,?\n1.5,a\nNA,b\n", {"na_values": ["-999", "?"]}),
        ("x,y\nNA,1\n2,2\n", {"keep_default_na": False}),
        ("x,y,z\n1,2,3\n", {"usecols": ["z", "x"]}),
    ],
)
def test_options_mean_what_they_do_to_pandas(text, options):
    expected = records(pd.read_csv(write("a.csv", text), **options))
    ours = dict(options)
    if "header" in ours:
        ours |= {"header": True, "header_row": ours["header"]}
    assert_same(load("./a.csv", **ours), expected)


def test_dtype_states_some_types():
    assert rows("a.csv", "v,n\n3.10,1\n", dtype={"v": "string"}) == [{"v": "3.10", "n": 1}]


def advice_in(error):
    """Return the first option that the message says to set."""
    name, value = re.search(r'(?i)set (\w+)=("[^"]*"|\w+)', str(error.value)).groups()
    return {name: json.loads(value.lower() if value in ("True", "False") else value)}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "Plants\n\nid,name\n1,fern\n2,moss\n", PLANTS),
        ("a.csv", "Plants;\nof 2020;\n;\nid;name\n1;fern\n2;moss\n", PLANTS),
        ("a.tsv", "Plants\t\t\nid\tname\t\n1\tfern\t\n2\tmoss\t\n", PLANTS),
        ("a.csv", "Plants\nid;name\n1;fern\n2;moss\n", PLANTS),
        ("a.csv", "name;price, net\ntea;1,5\n", [{"name": "tea", "price, net": 1.5}]),
        ("a.csv", "1\tfern\n2\tmoss\n", [{"0": 1, "1": "fern"}, {"0": 2, "1": "moss"}]),
        ("a.csv", "1,fern\n2,moss\n", [{"0": 1, "1": "fern"}, {"0": 2, "1": "moss"}]),
        ("a.csv", "ham,Hi\nham,Bye\n", [{"0": "ham", "1": "Hi"}, {"0": "ham", "1": "Bye"}]),
        ("a.json", json.dumps({"v": [1], "plants": PLANTS}), PLANTS),
        ("a.json", json.dumps({"result": {"n": 2, "items": PLANTS}}, indent=1), PLANTS),
        ("a.json", json.dumps({"id": [1, 2], "name": ["fern", "moss"]}), PLANTS),
        ("a.json", pd.DataFrame(PLANTS).to_json(orient="table", index=False), PLANTS),
        ("a.json", pd.DataFrame(PLANTS)[1:].to_json(), [{"index": "1", **PLANTS[1]}]),
    ],
    ids=range(13),
)
def test_the_advice_of_a_refusal_works(name, content, expected):
    with pytest.raises(CachepipeError, match=re.escape(name)) as error:
        rows(name, content)
    assert_same(load(f"./{name}", **advice_in(error)), expected)


@pytest.mark.parametrize(
    "text", ["land,2019,2020\nDE,1.5,2\n", "0,1,2\n5,6,7\n", "0,1\n0.5,1.5\n", "word\nword\n"]
)
def test_a_header_may_hold_years_or_positions(text):
    assert list(rows("a.csv", text)[0]) == text.partition("\n")[0].split(",")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_then_read(encoding):
    with pytest.raises(CachepipeError, match=f'not valid utf-8.*encoding=.*"{encoding}"'):
        rows("a.csv", "id\tname\r\n1\tcafé\r\n".encode(encoding))
    assert list(load("./a.csv", encoding=encoding)) == [{"id": 1, "name": "café"}]


def test_headers_that_share_no_name_are_refused():
    write("d/0.csv", "word,kind\nrain,noun\n")
    write("d/1.csv", "run,verb\nred,adjective\n")
    with pytest.raises(CachepipeError, match=r"1\.csv starts with .*0\.csv"):
        list(load("./d"))
    assert load("./d", header=True).columns == ("word", "kind", "run", "verb")


def test_quotes_in_a_tsv_are_settled_where_they_first_come(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    start = "id\ttext\n" + "1\tplain\n" * 50
    assert rows("a.tsv", start + '2\t"a ""b"""\n')[-1]["text"] == 'a "b"'
    assert rows("b.tsv", start + '2\t"Yes," she said\n')[-1]["text"] == '"Yes," she said'
    assert rows("d.tsv", start + '2\t"Yes"\n3\ta 5" nail\n')[-2]["text"] == '"Yes"'
    with pytest.raises(CachepipeError, match="QUOTE_MINIMAL"):
        rows("c.tsv", start + '2\t"Yes"\n')


def test_types_fit_other_files_and_each_is_surveyed_once(monkeypatch):
    surveyed, survey = [], csv_inference.survey
    monkeypatch.setattr(csv_inference, "survey", lambda *a: surveyed.append(1) or survey(*a))
    paths = [write("a.csv", "x,y,z\n1,1,\n"), write("b.csv", "x,y,z,w\n2b,0.5,3,4\n")]
    broken = write("c.csv", 'y\n"a')

    def split(own, *others):
        files, rest = Pipe([own]).download(), Pipe(list(others)).download()
        return dataset_of(Reading("csv"), files, own[2], others=rest)

    assert_same(split(*paths), [{"x": "1", "y": 1.0, "z": None}])
    assert_same(split(*reversed(paths)), [{"x": "2b", "y": 0.5, "z": 3, "w": 4}])
    assert len(surveyed) == 2
    assert split(*paths).to_arrow().schema.field("z").type == pa.int64()
    assert_same(split(paths[0], broken), [{"x": 1, "y": 1, "z": ""}])


def test_json_documents_that_are_rows():
    write("d/1.json", json.dumps({"n": 1, "boxes": [{"x": 1}]}, indent=2))
    with pytest.raises(CachepipeError, match='orient="row"'):
        list(load("./d"))
    assert len(load("./d", orient="row")) == 1
    write("d/2.json", json.dumps({"n": 2, "boxes": []}))
    assert [row["n"] for row in load("./d")] == [1, 2]
    assert rows("a.jsonl", "".join(json.dumps(row, indent=1) for row in PLANTS)) == PLANTS
    long = [list(range(20_000))] * 2
    assert rows("b.jsonl", "\n".join(map(json.dumps, long))) == long


def test_a_field_that_is_absent_names_the_keys():
    with pytest.raises(CachepipeError, match=r"no key 'date'.*'data'"):
        rows("a.json", json.dumps({"data": PLANTS}), field="date")
    with pytest.raises(CachepipeError, match="holds no list"):
        rows("b.json", json.dumps({"data": None}), field="data")


def test_names_must_differ():
    with pytest.raises(CachepipeError, match="distinct"):
        rows("a.csv", "1,2\n", names=["a", "a"])


@pytest.mark.parametrize("index", [range(11, 14), range(30, 0, -10), [11, 12, 20]])
def test_a_named_index_is_a_column(index):
    frame = pd.DataFrame({"text": list("abc")}, pd.Index(index, name="id"))
    frame.to_parquet("a.parquet", row_group_size=2)
    assert_same(load("./a.parquet"), records(frame.reset_index()[["text", "id"]]))
    assert list(load("./a.parquet", columns=["id"])) == [{"id": n} for n in index]
    assert load("./a.parquet").to_arrow().to_pandas().equals(frame)


def test_a_range_that_is_unnamed_or_stale_is_no_column():
    pd.DataFrame(PLANTS).to_parquet("a.parquet")
    pq.write_table(pa.table(pd.DataFrame(PLANTS).rename_axis("n"))[1:], "b.parquet")
    assert load("./a.parquet").columns == load("./b.parquet").columns == ("id", "name")


@pytest.mark.parametrize("count", [1, 40_000])  # small files share a writer, and large ones do not
@pytest.mark.parametrize("value", ["late", 7, {"a": [1]}], ids=["text", "int", "dict"])
@pytest.mark.parametrize("name", ["0", "2"])
def test_a_column_of_nulls_takes_the_other_files_type(name, value, count):
    Path("d").mkdir()
    ids = [str(n) * 9 for n in range(count)]
    pq.write_table(pa.table({"id": ids, "v": [value] * count}), "d/1.parquet")
    pq.write_table(pa.table({"id": ids, "v": pa.nulls(count, pa.float64())}), f"d/{name}.parquet")
    ends = [load("./d")[at]["v"] for at in (0, -1)]
    assert_same(ends, [None, value] if name == "0" else [value, None])
    Path("d/1.parquet").unlink()
    assert load("./d").to_arrow().schema.field("v").type == pa.float64()


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv"])
def test_columns_may_name_one_that_only_some_files_have(kind):
    Path("d").mkdir()
    for number, row in enumerate([{"text": "old"}, {"note": "hm", "text": "new"}]):
        frame, path = pd.DataFrame([row]), f"d/{number}.{kind}"
        if kind == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{kind}")(path, index=False)
    expected = [{"note": None, "text": "old"}, {"note": "hm", "text": "new"}]
    for columns in (["note", "text"], {"note": "string?", "text": "string"}):
        assert_same(load("./d", columns=columns), expected)
    if kind != "csv":
        assert list(load("./d", columns=["note"])) == [{"note": None}, {"note": "hm"}]
    with pytest.raises(CachepipeError, match="column 'nose'"):
        list(load("./d", columns=["text", "nose"]))
    Path(f"d/1.{kind}").unlink()  # the rows that are kept of the other file do not hide this
    with pytest.raises(CachepipeError, match="column 'note'"):
        list(load("./d", columns=["note", "text"]))


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("-0", -0.0),
        ("-.5e+07", -5e6),
        ("1e-308", 1e-308),
        ("0.1" + "0" * 200, 0.1),
        ("0.10000000000000001", 0.1),
        (str(2**53), 2.0**53),
        ("-inf", float("-inf")),
        ("#N/A", None),
        *((text, text) for text in ("1e999", "1e0001", "1.", "01", "--1", "1.2.3", "1e", "-")),
        *((text, text) for text in ("0.10000000000000003 ", "0.1" + "3" * 200, str(2**53 + 1))),
    ],
)
def test_one_field_decides_its_column_and_no_other(field, value):
    got = rows("a.csv", f"a,b,c\n1,2.5,3\n4,{field},6\n")
    first = "2.5" if isinstance(value, str) else 2.5
    assert_same(got, [{"a": 1, "b": first, "c": 3}, {"a": 4, "b": value, "c": 6}])


@pytest.mark.usefixtures("either_reader")
def test_a_wide_table_keeps_each_value_in_its_column(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 8000)
    values = [lambda n: n, lambda n: n + 0.5, lambda n: n % 2 == 0, lambda n: f"w{n}"]
    table = [
        {
            f"c{c}": None if c % 4 < 3 and r * c % 7 == 3 else values[c % 4](r * c)
            for c in range(600)
        }
        for r in range(20)
    ]
    lines = [table[0], *([v if v is not None else "" for v in row.values()] for row in table)]
    assert_same(rows("a.csv", "".join(",".join(map(str, line)) + "\n" for line in lines)), table)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("usual", "last", "expected", "passes"),
    [
        ("1;", "2;", [{"x": 1}, {"x": 2}], 1),
        ("1;", "NA;", [{"x": 1}, {"x": None}], 1),
        (";", "word;", [{"x": ""}, {"x": "word"}], 1),
        ("1;", "2.5;", [{"x": 1.0}, {"x": 2.5}], 3),
        ("1;", "007;", [{"x": "1"}, {"x": "007"}], 3),
        ("NA;", "2;", [{"x": None}, {"x": 2}], 3),
        ("1,500;", "2,5;", [{"x": 1.5}, {"x": 2.5}], 3),
        ("1;", "2;a", [{"x": 1, "Unnamed: 2": ""}, {"x": 2, "Unnamed: 2": "a"}], 3),
    ],
)
def test_a_long_file_is_read_once_unless_its_end_changes_a_type(
    monkeypatch, usual, last, expected, passes
):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 400)
    sizes, line_chunks = [], csv_table.line_chunks

    def counted(*given, **options):
        for chunk in line_chunks(*given, **options):
            sizes.append(len(chunk.data))
            yield chunk

    monkeypatch.setattr(csv_table, "line_chunks", counted)
    text = "id;x;\n" + f"row {'of words ' * 4};{usual}\n" * 500 + f"end;{last}\n"
    got = load(write("a.csv", text)).drop_columns("id")
    assert_same(got, [expected[0]] * 500 + [expected[1]])
    assert sum(sizes) // len(text) == passes


def test_a_split_that_was_read_once_still_gives_its_types_to_the_others(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    write("d/train.csv", "x,y\n" + "1,a\n" * 500 + f"{2**60},b\n")
    write("d/test.csv", "x,y\n2,c\n")
    assert_same(load("./d", "train")[-1:], [{"x": 2**60, "y": "b"}])
    write("d/test.csv", "x,y\n2.5,c\n")
    assert_same(load("./d", "test"), [{"x": "2.5", "y": "c"}])
