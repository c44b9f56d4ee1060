import gzip

import pytest

from cachepipe import CachepipeError, load

CSV = 'format = "csv"\ncolumns = { stars = "int", text = "string" }\n'
BARE = CSV + "header = false\n"
TSV = CSV.replace('"csv"', '"tsv"')
JSONL = CSV.replace('"csv"', '"jsonl"')
ROWS = [{"stars": 5, "text": "crème"}, {"stars": 3, "text": "dry"}]


@pytest.fixture
def rows_of(config_of):
    return lambda keys, content: list(load("own", config=config_of(keys, {"data": content})))


@pytest.mark.parametrize(
    ("keys", "content"),
    [
        (CSV, "stars,text\n5,crème\n3,dry\n"),
        (CSV, "\ufeffstars,text\r\n5,crème\r\n\r\n,\r\n3,dry"),
        (CSV, "Text ,id,STARS\ncrème,1, 5 \ndry,2,3.0\n"),
        (BARE, "5,crème,,\n3,dry,,\n"),
        (TSV, "stars\ttext\n5\tcrème\n3\tdry\n"),
        (JSONL, '\ufeff{"text":"crème","stars":5,"id":1}\r\n\r\n{"stars":3.0,"text":"dry"}'),
    ],
)
def test_files_as_people_save_them(rows_of, keys, content):
    assert rows_of(keys, content) == ROWS


@pytest.mark.parametrize(
    ("keys", "content", "said", "remedy"),
    [
        (CSV, "stars;text\n5;crème\n3;dry\n", 'delimiter=";"', 'delimiter = ";"'),
        (BARE, "5;crème\n3;dry\n", 'delimiter=";"', 'delimiter = ";"'),
        (CSV, "Reviews\nstars,text\n5,crème\n3,dry\n", "skip=1", "skip = 1"),
        (CSV, "Reviews,2024\nstars,text\n5,crème\n3,dry\n", "skip = 1", "skip = 1"),
        (CSV, "5,crème\n3,dry\n", "header = false", "header = false"),
        (BARE, "stars,text\n5,crème\n3,dry\n", "is a header", "skip = 1"),
        (BARE, "5, crème\n3, dry\n", "skipinitialspace", "skipinitialspace = true"),
        (CSV, "stars,text\n5,crème\n3,dry\n".encode("cp1252"), "encoding", 'encoding = "cp1252"'),
        (TSV, 'stars\ttext\n5\t"crème"\n3\tdry\n', "QUOTE_MINIMAL", 'quoting = "QUOTE_MINIMAL"'),
    ],
)
def test_a_doubtful_file_is_refused_with_the_option_that_reads_it(
    rows_of, keys, content, said, remedy
):
    with pytest.raises(CachepipeError, match=said):
        rows_of(keys, content)
    assert rows_of(keys + remedy, content) == ROWS


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_the_header_of_a_joined_file_is_not_taken_for_a_row(rows_of, start):
    keys = 'format = "csv"\nheader = true'
    with pytest.raises(CachepipeError, match="comes again as a row"):
        rows_of(keys, f"{start}a,b\n1,x\n{start}a,b\n2,y\n")
    assert rows_of(keys, "a,b\na,x\n") == [{"a": "a", "b": "x"}]
    assert rows_of(keys, "word\nword\n") == [{"word": "word"}]


def test_a_row_that_is_its_columns_name_has_a_way_through(rows_of):
    keys = 'format = "csv"\nheader = false\ncolumns = ["word"]'
    with pytest.raises(CachepipeError, match="give a column another name"):
        rows_of(keys, "wood\nword\n")
    assert len(rows_of(keys.replace("word", "entry"), "wood\nword\n")) == 2


def test_quotes_in_a_tsv_are_text(rows_of):
    assert rows_of(TSV, 'stars\ttext\n1\t"Yes," she said\n')[0]["text"] == '"Yes," she said'
    keys = TSV + 'quoting = "csv.QUOTE_NONE"'
    assert rows_of(keys, 'stars\ttext\n1\t"Yes"\n')[0]["text"] == '"Yes"'


def test_columns_without_types_keep_their_values(rows_of):
    assert rows_of('format = "csv"\nheader = true', "a,b\n01,x\n") == [{"a": "01", "b": "x"}]
    assert rows_of('format = "csv"\ncolumns = ["b"]', "a,b\n01,2\n") == [{"b": "2"}]
    line = '{"a": [1, 2], "b": {"c": null}}\n'
    assert rows_of('format = "jsonl"', line) == [{"a": [1, 2], "b": {"c": None}}]
    assert rows_of('format = "jsonl"\ncolumns = ["a"]', line) == [{"a": [1, 2]}]


def one_column(kind, more=""):
    return f'format = "tsv"\ncolumns = {{ v = "{kind}" }}\n{more}'


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("int", "-007", -7),
        ("int?", "", None),
        ("int?", "NA", None),
        ("float", "1E3", 1000.0),
        ("float?", "#N/A", None),
        ("bool", "TRUE", True),
        ("bool", "0", False),
        ("string", " NA ", " NA "),
        ("string?", "NA", "NA"),
        ("string?", "", None),
    ],
)
def test_a_field_becomes_its_type(rows_of, kind, text, value):
    [row] = rows_of(one_column(kind), f"id\tv\n1\t{text}\n")
    assert (row["v"], type(row["v"])) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *(("int", text) for text in ("", "1.000", "1,000", "1_0", "2.5", "Total", "9" * 19)),
        *(("float", text) for text in ("", "1,5", "1,200.5", "1_0", "$2")),
        ("int?", "many"),
        ("bool", "2"),
    ],
)
def test_a_field_that_is_not_of_its_type_is_named(rows_of, kind, text):
    with pytest.raises(CachepipeError) as raised:
        rows_of(one_column(kind), f"id\tv\n1\t{text}\n")
    assert f"data: the column 'v' is of type {kind}, but holds {text!r}" in str(raised.value)


def test_decimal_commas(rows_of):
    keys = one_column("float", 'decimal = ","')
    assert rows_of(keys, "id\tv\n1\t1,5\n") == [{"v": 1.5}]
    with pytest.raises(CachepipeError, match="no points"):
        rows_of(keys, "id\tv\n1\t1.500\n")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"stars": true, "text": ""}', "holds True"),
        ('{"stars": "5", "text": ""}', "holds '5'"),
        ('{"stars": null, "text": ""}', r'"int\?"'),
        ('{"stras": 5, "text": ""}', "Did you mean 'stras'"),
        ("[5]", "needs an object"),
        ('{"stars": 99999999999999999999, "text": ""}', "stars"),
    ],
)
def test_json_values_are_checked_and_not_coerced(rows_of, line, said):
    with pytest.raises(CachepipeError, match=said):
        rows_of(JSONL, line)


def test_an_optional_json_key_keeps_its_type(config_of):
    keys = 'format = "jsonl"\ncolumns = { a = "float", b = "int?" }'
    dataset = load("own", config=config_of(keys, {"data": '{"a": 1}'}))
    assert list(dataset) == [{"a": 1.0, "b": None}]
    assert list(map(str, dataset.to_arrow().schema.types)) == ["double", "int64"]


def test_blank_lines_need_a_decision(rows_of):
    assert rows_of('format = "lines"', "\ufeffa\r\nb") == ["a", "b"]
    with pytest.raises(CachepipeError, match="blank_lines"):
        rows_of('format = "lines"', "a\n \nb\n")
    assert rows_of('format = "lines"\nblank_lines = "keep"', "a\n \nb\n") == ["a", " ", "b"]
    assert rows_of('format = "lines"\nblank_lines = "skip"', "a\n \nb\n") == ["a", "b"]


def test_a_file_per_row_is_bytes_unless_it_has_an_encoding(rows_of):
    data = "\ufeffé\r\n".encode()
    assert rows_of('format = "files"', data) == [{"name": "data", "data": data}]
    assert rows_of('format = "files"\nencoding = "utf-8"', data) == [
        {"name": "data", "text": "é\n"}
    ]
    with pytest.raises(CachepipeError, match="encoding"):
        rows_of('format = "files"\nencoding = "utf-8"', b"\xff")


@pytest.mark.parametrize("layout", ["packed", "stream"])
def test_compressed_and_plain_files_follow_one_another(config_of, layout):
    files = {"a.txt.gz": gzip.compress(b"a\n"), "b.txt": "b\n", "c.gz": gzip.compress(b"c\n")}
    config = config_of(f'format = "lines"\nlayout = "{layout}"', files)
    assert list(load("own", config=config)) == ["a", "b", "c"]


def test_files_whose_headers_differ_are_not_mixed_up(config_of):
    files = {"a.csv": "x,y\n1,2\n", "b.csv": "y,x\n4,3\n"}
    config = config_of('format = "csv"\nheader = true', files)
    assert list(load("own", config=config)) == [{"x": "1", "y": "2"}, {"x": "3", "y": "4"}]
