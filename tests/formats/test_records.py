import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachepipe.errors import CachepipeError
from cachepipe.formats.text.csv_rows import read_csv
from cachepipe.formats.text.json_lines import read_jsonl
from cachepipe.formats.text.lines import read_json, read_lines

BOM = b"\xef\xbb\xbf"
TABLE = [{"id": "1", "text": "one"}, {"id": "2", "text": "two"}]


class Trickle:
    """An unseekable stream that gives at most `step` bytes a read."""

    def __init__(self, data, step):
        self.data, self.step = io.BytesIO(data), step

    def read(self, size):
        return self.data.read(min(size, self.step))


class Endless:
    def __init__(self, head, filler):
        self.head, self.filler, self.given = head, filler, 0

    def read(self, size):
        data, self.head = self.head or self.filler * (size // len(self.filler)), b""
        self.given += len(data)
        return data


def rows_of(block):
    return block if isinstance(block, list) else block.rows


def read(reader, data, step=2**30, **options):
    blocks = reader(Trickle(data, step), "f.txt", **options)
    return [row for block in blocks for row in rows_of(block)]


@given(
    lines=st.lists(st.text("aé\u2019😀 \x0b\x0c\x1c\x85\u2028", max_size=6), max_size=8),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    step=st.integers(1, 9),
    skip=st.integers(0, 3),
)
def test_lines_do_not_depend_on_how_they_were_saved_or_arrive(lines, end, encoding, step, skip):
    data = "".join(line + end for line in lines).encode(encoding)
    stated = encoding.removesuffix("-sig")
    assert read(read_lines, data, step, encoding=stated, skip=skip) == lines[skip:]


def test_last_line_needs_no_end_and_inner_carriage_returns_stay():
    assert read(read_lines, b"a\rb\n\nc") == ["a\rb", "", "c"]
    assert read(read_lines, b"a\nb", skip=1) == ["b"]
    assert read(read_lines, b"a\nb", skip=2) == []


@pytest.mark.parametrize("reader", [read_lines, read_csv, read_jsonl])
def test_old_mac_line_ends_are_line_ends(reader):
    assert read(reader, b"1\r2\r3\r") == read(reader, b"1\n2\n3\n") != []


@pytest.mark.parametrize("reader", [read_lines, read_csv, read_json, read_jsonl])
@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize("data", [b'1\n2\n"caf\xe9"\n', b"1\n2\n\xe2\x80"])
def test_undecodable_bytes_name_file_line_and_option(reader, step, data):
    with pytest.raises(CachepipeError, match=r"f\.txt, line 3: not valid utf-8.*encoding="):
        read(reader, data, step)


@pytest.mark.parametrize(
    "options", [{"encoding": "utf-9"}, {"encoding": "hex"}, {"skip": -1}, {"skip": "1"}]
)
def test_wrong_options_are_wrong_calls(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(read_lines, b"a\n", **options)


@pytest.mark.parametrize(
    ("reader", "head", "filler"),
    [
        (read_lines, b"ok\n", b"x"),
        (read_jsonl, b"1\n", b"x"),
        (read_csv, b"a,b\n", b"x"),
        (read_csv, b'a,b\nc,"never closed\n', b"d,e\n"),
    ],
)
def test_an_endless_line_is_refused_at_the_limit(reader, head, filler, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_LINE_BYTES", "1000")
    stream = Endless(head, filler)
    with pytest.raises(CachepipeError, match=r"line 2.*CACHEPIPE_MAX_LINE_BYTES"):
        list(reader(stream, "f.txt"))
    assert stream.given < 4000


def test_the_limit_counts_bytes_and_is_exact(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_LINE_BYTES", "10")
    assert read(read_lines, "a\nééééé\n".encode()) == ["a", "ééééé"]
    assert read(read_json, b"[1, 2, 3, 4, 5, 6]") == [[1, 2, 3, 4, 5, 6]]
    with pytest.raises(CachepipeError, match="line 2"):
        read(read_lines, "a\néééééx\n".encode())


@pytest.mark.parametrize("reader", [read_lines, read_csv, read_jsonl])
def test_blocks_are_bounded(reader):
    blocks = reader(Endless(b"", b'"' + b"x" * 1021 + b'"\n'), "f.txt")
    assert all(1000 < len(rows_of(next(blocks))) < 1100 for _ in range(3))


@given(
    rows=st.lists(st.lists(st.text('ab,;"\t\r\n é', max_size=5), min_size=2, max_size=2)),
    delimiter=st.sampled_from(",;\t"),
    step=st.integers(1, 50),
)
def test_csv_reads_what_the_csv_module_writes(rows, delimiter, step):
    rows = [row for row in rows if any(row)]
    options = {"delimiter": delimiter, "quoting": csv.QUOTE_MINIMAL}
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    assert read(read_csv, BOM + text.getvalue().encode(), step, **options) == rows


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (BOM + b'"id",text\r\n1,one\r\n2,two', {}),
        (b"\nid,text\n\n1,one\n,\n  \n2,two\n\n", {}),
        (b'id, text\n1, "one"\n2, two\n', {"skipinitialspace": True}),
        (b"id,text,,\n1,one,,\n2,two,,\n", {}),
        (b"id;text\n1;one\n2;two\n", {"delimiter": ";"}),
        (b'My "title\n\nid,text\n1,one\n2,two\n', {"skip": 1}),
        (
            "id\ttext\n1\tone\n2\ttwo\n".encode("utf-16"),
            {"dialect": "excel-tab", "encoding": "utf-16"},
        ),
    ],
)
def test_csv_as_people_save_it(data, options):
    assert read(read_csv, data, header=True, **options) == TABLE


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"id;text\n1;one, two\n", {"header": True}, 'line 1.*delimiter=";"'),
        (b"id;text\n1;one\n", {"header": True, "delimiter": ","}, 'line 1.*delimiter=";"'),
        (b'"1";"one"\n"2";"two"\n', {}, 'line 1.*delimiter=";"'),
        (b"a;1,5\nb;2,5\nc;3,5\n", {}, 'line 1.*delimiter=";"'),
        (b"Title\na;1\nb;2\nc;3\n", {}, 'line 1.*delimiter=";"'),
        (b"1\tone\n2\ttwo\n", {}, r'line 1.*delimiter="\\t"'),
        (b"Title\nid,text\n1,one\n", {"header": True}, "line 2.*skip=1"),
        (b"Title,\nid,text\n1,one\n", {"header": True}, "line 2.*skip=1"),
        (b"Title\nid,text\n1,one\n", {}, "line 1.*skip="),
        (b"Title,,\n1,a,b\n2,c,d\n", {}, "line 1.*skip="),
        (b"sep=,\n1,a\n2,b\n", {}, "line 1.*skip="),
        (b"id, text\n1, one\n", {"header": True}, "line 1.*skipinitialspace=True"),
        (b"a,a\n1,2\n", {"header": True}, "line 1.*'a' more than once"),
        (b'a,b\n"1\n1",2\n3\n', {"header": True}, "line 4: 1 fields"),
        (b'a,b\n1,"open\n2,x\n', {}, "line 2.*never closes.*QUOTE_NONE"),
        (b'1\tx\n2\t"Hi," he said\n', {"delimiter": "\t"}, "line 2.*QUOTE_NONE"),
        (b'1\t"a\n2\tb"\n', {"delimiter": "\t"}, "line 1.*next rows.*QUOTE_NONE"),
        (b"1,x\n2,a\rb\n", {}, "line 2.*carriage return"),
        (b"1,2\n3,x\n", {"quoting": csv.QUOTE_NONNUMERIC}, "line 2.*QUOTE_NONNUMERIC"),
    ],
)
def test_csv_refuses_what_it_would_misread(data, options, message):
    with pytest.raises(CachepipeError, match=rf"f\.txt, {message}"):
        read(read_csv, data, **options)


@pytest.mark.parametrize(
    ("data", "options", "rows"),
    [
        (b'1\t"Hi\n2\t"a" b\n', {"delimiter": "\t", "quoting": 3}, [["1", '"Hi'], ["2", '"a" b']]),
        (b"1," + b"x" * 200_000, {}, [["1", "x" * 200_000]]),
        (b"1,a; b\n", {}, [["1", "a; b"]]),
        (b"a;b\nc;d\n", {"delimiter": ","}, [["a;b"], ["c;d"]]),
        (b"a,b\nc,d,e\n", {}, [["a", "b"], ["c", "d", "e"]]),
        (b"a\nb,c\n,\n", {"strict": False}, [["a"], ["b", "c"], ["", ""]]),
        (b'a\n""\nb\n', {}, [["a"], [""], ["b"]]),
        (b",a\n0,x\n", {"header": True}, [{"": "0", "a": "x"}]),
        (b"", {"header": True}, []),
    ],
    ids=range(9),
)
def test_csv_accepts_what_is_only_unusual(data, options, rows):
    assert read(read_csv, data, **options) == rows


def test_json_and_json_lines_as_people_save_them():
    assert read(read_json, BOM + json.dumps(TABLE, indent=1).encode()) == [TABLE]
    assert read(read_json, b"title\r\n[1]\r\n", skip=1) == [[1]]
    data = BOM + '{"a": "x\u2028y"}\r\n\r\n \nnull'.encode()
    assert read(read_jsonl, data) == [{"a": "x\u2028y"}, None]


@pytest.mark.parametrize(
    ("reader", "data", "message"),
    [
        (read_json, b"1\n2\n", "line 2.*read_jsonl"),
        (read_json, b"", "line 1"),
        (read_json, b"[" * 100_000, "line 1"),
        (read_jsonl, b'1\n\n{"a":\n1}\n', "line 3.*read_json"),
    ],
    ids=range(4),
)
def test_bad_json_names_its_line(reader, data, message):
    with pytest.raises(CachepipeError, match=rf"f\.txt, {message}"):
        read(reader, data)
