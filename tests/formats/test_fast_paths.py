"""Arrow must give the rows, lines and errors that Python gives, wherever the chunks are cut."""

import csv
import io
import json
import random
import sys
from collections import Counter

import pyarrow as pa
import pytest

from cachepipe.arrow.encode import as_read, encode
from cachepipe.arrow.schema import RowType, conform
from cachepipe.arrow.types import is_json
from cachepipe.errors import CachepipeError
from cachepipe.formats import chunks, found
from cachepipe.formats.found import AsArrow
from cachepipe.formats.text import json_lines
from cachepipe.formats.text.columns import CsvColumns, JsonColumns
from cachepipe.formats.text.csv_rows import read_csv
from cachepipe.formats.text.json_lines import read_jsonl

CASES = 1000

TEXTS = ["a", "B", "é", "", "", "x y", " z", '"', '"q"', ",", "\t", "\n", "\r\n", "\r", "\0", "😀"]
NUMBERS = {
    "int": ["1", "-20", "007", "0"] * 9 + ["", "+1", "3.0", "0x1F", " 4", "NA", "-", "9" * 19],
    "float": ["1", "-2.5", "1e3", ".5", "-0"] * 9 + ["", "1,5", "nan", "1e999", "1e", "+1", "5."],
    "bool": ["true", "No", "1"] * 9 + ["", "maybe"],
}
DAMAGE = [b'"', b"\n", b"\r", b",", b"\t", b" ", b"\xff", b"\0", b"\n\n", b"\n,,\n", b"\n \n", b""]
JSON_DAMAGE = [*DAMAGE, b"{", b"}", b"]", b"{}", b"\\", b"-", b"0", b".0", b"e2", b"\xef\xbb\xbf"]
SCALARS = {
    "string": ['"a"', '""', '"é\\n\\"\\\\"', '"2020-01-01"', '"\\u00e9\\ud83d\\ude00"', '"null"'],
    "int": ["0", "7", "-3", str(2**53 + 1)],
    "float": ["0.1", "1.0", "-0.0", "1e3", "2", "1E-400", "0.30000000000000004"],
    "bool": ["true", "false"],
}
ODD_SCALARS = [
    *("null", "null", "null", "1", "1.5", '"x"', "true", "[]", "{}", "[null]", "[[]]", '[1,"a"]'),
    *("NaN", "-Infinity", "Inf", "-NaN", "-0", "1e400", "01", str(2**63), str(2**53 + 1)),
    *('"\\ud800"', '"\\udc00"', '"\\u0000"', '"\\x"', '"\t"'),
]


@pytest.fixture(autouse=True)
def arrow_for_any_size(monkeypatch):
    monkeypatch.setattr(found, "SMALLEST_ARROW_FILE", 0)
    monkeypatch.setattr(json_lines, "_SAMPLE_BYTES", 40)
    monkeypatch.setattr(json_lines, "_SAMPLE_LINES", 0)


def damaged(rng, data, pieces):
    if rng.random() < 0.3:
        at = rng.randint(0, len(data))
        data = data[:at] + rng.choice(pieces) + data[at + rng.randint(0, 1) :]
    return data.removesuffix(b"\n") if rng.random() < 0.2 else data


def blocks_or_error(reader, data, options):
    try:
        return list(reader(io.BytesIO(data), "f", **options))
    except CachepipeError as error:
        return str(error)


def as_text(blocks, are_lists=False):
    """A repr tells 1 from 1.0, and shows the order of keys."""
    if isinstance(blocks, str):
        return blocks
    rows = []
    for block, lines in blocks:
        if not isinstance(block, list):
            block.validate(full=True)
            block = [list(row.values()) if are_lists else row for row in block.to_pylist()]
        rows += zip(map(int, lines), block, strict=True)
    return repr(rows)


def as_stored(blocks, names=None):
    if isinstance(blocks, str):
        return blocks
    try:
        read = [rows if isinstance(rows, list) else as_read(rows) for rows, _ in blocks]
        encoded, kind = [encode(rows, names, None) for rows in read if len(rows)], RowType()
        for batch, shape in encoded:
            kind = kind.widened(batch, shape)
        return repr((kind, [r for b, _ in encoded for r in conform(b, kind.schema).to_pylist()]))
    except CachepipeError:
        return "a conflict"


def count_rows(counts, blocks):
    for block in () if isinstance(blocks, str) else blocks:
        counts[type(block.rows)] += len(block.rows)


def random_csv(rng):
    kinds = rng.choices(["string", "string", *NUMBERS], k=rng.randint(1, 3))
    names = ["a", "b", "é"][: len(kinds)]
    options = {"header": rng.random() < 0.6, "delimiter": rng.choice(",,\t;")}
    options |= rng.choice([{}, {}, {"quoting": csv.QUOTE_NONE}, {"quotechar": "'"}])
    options |= rng.choice([{}, {}, {"strict": False}, {"skip": 1}])
    texts = rng.sample(TEXTS, 5)
    rows = [names] * options["header"]
    for _ in range(rng.randint(0, 12)):
        fields = [
            rng.choice(NUMBERS[kind]) if kind in NUMBERS else "".join(rng.sample(texts, 2))
            for kind in kinds
        ]
        rows.append(
            rng.choice([fields] * 50 + [names, [""] * len(names), [f" {n}" for n in names]])
        )
    rows = [[*row, ""] for row in rows] if rng.random() < 0.1 else rows
    out, end = io.StringIO(), rng.choice(["\n", "\r\n"])
    if "quoting" in options:
        out.writelines(options["delimiter"].join(row) + end for row in rows)
    else:
        marks = {key: options[key] for key in ("delimiter", "quotechar") if key in options}
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(out, quoting=quoting, lineterminator=end, **marks).writerows(rows)
    if rng.random() < 0.5:
        types = [(n, rng.choice([k, f"{k}?", None])) for n, k in zip(names, kinds, strict=True)]
        if options["header"]:
            types = [(rng.choice([n, n.upper()]), k) for n, k in reversed(types)][
                : rng.randint(0, 3)
            ]
        unstated = tuple(rng.sample(["quoting", "skipinitialspace"], rng.randint(0, 2)))
        options["columns"] = CsvColumns(tuple(types) or None, rng.choice("...,"), unstated)
    return b"title\n" * options.get("skip", 0) + damaged(
        rng, out.getvalue().encode(), DAMAGE
    ), options


def random_shape(rng, depth=0):
    kind = rng.choice([*SCALARS, *SCALARS, "list", "dict"] if depth < 3 else [*SCALARS])
    if kind == "dict" or not depth:
        return {key: random_shape(rng, depth + 1) for key in rng.sample("abé", rng.randint(1, 3))}
    return [random_shape(rng, depth + 1)] if kind == "list" else kind


def random_value(rng, shape, odd):
    if rng.random() < odd:
        return rng.choice(ODD_SCALARS)
    if isinstance(shape, str):
        return rng.choice(SCALARS[shape])
    if isinstance(shape, list):
        return f"[{', '.join(random_value(rng, shape[0], odd) for _ in range(rng.randint(0, 2)))}]"
    keys = rng.choices(list(shape), k=rng.randint(0, 3)) if rng.random() < 2 * odd else shape
    members = (f'"{key}": {random_value(rng, shape[key], odd)}' for key in keys)
    return f"{{{','.join(members)}}}"


def random_jsonl(rng):
    shape, odd, end = random_shape(rng), rng.choice([0, 0.02, 0.1]), rng.choice(["\n", "\r\n"])
    lines = "".join(random_value(rng, shape, odd) + end for _ in range(rng.randint(0, 12)))
    options = {}
    if rng.random() < 0.5:
        types = []
        for key in rng.sample(list(shape), rng.randint(1, len(shape))):
            kind = shape[key] if isinstance(shape[key], str) else None
            types.append((key, kind and rng.choice([kind, f"{kind}?", "float?", "int?", None])))
        options["columns"] = JsonColumns(tuple(types))
    return damaged(rng, lines.encode(), JSON_DAMAGE), options


def test_csv(monkeypatch):
    counts = Counter()
    for seed in range(CASES):
        data, options = random_csv(rng := random.Random(seed))
        monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.choice([16, 50, 1000]))
        arrow = AsArrow(threads=rng.choice([1] * 9 + [2]))
        slow = blocks_or_error(read_csv, data, options)
        fast = blocks_or_error(read_csv, data, options | {"arrow": arrow})
        are_lists = not (options["header"] or "columns" in options)
        if not (isinstance(slow, str) and isinstance(fast, str) and b"\xff" in data):
            assert as_text(fast, are_lists) == as_text(slow), (seed, data, options)
        count_rows(counts, fast)
    assert counts[pa.RecordBatch] > 3 * counts[list] > 0


@pytest.mark.parametrize("is_for_storing", [False, True])
def test_json_lines(monkeypatch, is_for_storing):
    counts, shown = Counter(), as_stored if is_for_storing else as_text
    for seed in range(CASES // (1 + is_for_storing)):
        data, options = random_jsonl(rng := random.Random(seed))
        monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.choice([60, 200, 2000]))
        arrow = AsArrow(rng.choice([1] * 9 + [2]), is_for_storing)
        slow = blocks_or_error(read_jsonl, data, options)
        fast = blocks_or_error(read_jsonl, data, options | {"arrow": arrow})
        assert shown(fast) == shown(slow), (seed, data, options)
        count_rows(counts, fast)
    assert counts[pa.RecordBatch] > counts[list] > 0


def random_irregular_jsonl(rng):
    odd = rng.choice([0, 0, 0.03])
    scalars = [
        *(token for tokens in SCALARS.values() for token in tokens),
        "1e-7",
        "1e22",
        "9" * 30,
    ]

    def value(depth):
        if rng.random() < odd:
            return rng.choice([*ODD_SCALARS, "[" * 205 + "]" * 205, "[" * 190 + "]" * 190])
        if depth and rng.random() < 0.7:
            return rng.choice([*scalars, "null", json.dumps('{["' * 120)])
        keys = rng.choices("abé", k=rng.randint(0, 3))
        return "{" + ", ".join(f'"{key}": {value(depth + 1)}' for key in keys) + "}"

    def line(is_list):
        held = f"[{' ,'.join(value(0) for _ in range(rng.randint(0, 2)))}]" if is_list else value(0)
        members = [f'"n": {random_value(rng, "float", odd)}', f'"m": {held}', '"m": null']
        return "{" + ",".join(rng.sample(members, rng.choice([1, 2, 2, 2]))) + "}\n"

    is_list = rng.random() < 0.5
    lines = "".join(line(is_list) for _ in range(rng.randint(4, 20))).encode()
    columns = JsonColumns((("m", None), ("n", "float?")), may_lack=rng.random() < 0.7)
    options = rng.choice([{}, {"columns": columns}])
    return damaged(rng, lines, JSON_DAMAGE) if odd else lines, options


def test_irregular_dicts_are_stored_as_the_same_text(monkeypatch):
    sliced = 0
    for seed in range(CASES // 3):
        data, options = random_irregular_jsonl(rng := random.Random(seed))
        monkeypatch.setattr(chunks, "CHUNK_BYTES", rng.choice([100, 400, 4000]))
        slow = blocks_or_error(read_jsonl, data, options)
        fast = blocks_or_error(read_jsonl, data, options | {"arrow": AsArrow(1, True)})
        names = ("m", "n") if options else None
        assert as_stored(fast, names) == as_stored(slow, names), (seed, data, options)
        batches = [] if isinstance(fast, str) else [rows for rows, _ in fast]
        sliced += sum("json" in str(getattr(rows, "schema", "")) for rows in batches)
    assert sliced > CASES // 3


def test_a_line_of_any_white_space_is_blank():
    for space in filter(str.isspace, map(chr, range(sys.maxunicode))):
        blocks = read_csv(io.BytesIO(f'a\n"{space}"\nb\n'.encode()), "f", arrow=AsArrow())
        last = 3 if space == "\n" else 2
        assert as_text(list(blocks), are_lists=True) == repr([(0, ["a"]), (last, ["b"])])


def kinds_of_blocks(reader, lines, monkeypatch, **options):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1000)
    blocks = reader(io.BytesIO("\n".join(lines).encode() + b"\n"), "f", **options)
    return [type(block.rows) for block in blocks]


def test_arrow_takes_over_again_after_a_stray_quote(monkeypatch):
    lines = ['1,"two\nlines"'] * 300 + ['2,a 5" nail'] + ['3,"two\nlines"'] * 900
    kinds = kinds_of_blocks(read_csv, lines, monkeypatch, arrow=AsArrow(2))
    assert kinds[0] is kinds[-1] is pa.RecordBatch and list in kinds


def test_arrow_takes_over_again_after_a_new_key(monkeypatch):
    lines = ['{"a": 1}'] * 300 + ['{"a": 1.5, "b": [{"c": "x"}]}', '{"a": 2}'] * 300
    kinds = kinds_of_blocks(read_jsonl, lines, monkeypatch, arrow=AsArrow(2, True))
    assert kinds.count(list) == 1 and len(kinds) > 10


def test_keys_that_are_data_never_become_columns(monkeypatch):
    monkeypatch.setattr(json_lines, "_SAMPLE_BYTES", 1000)
    monkeypatch.setattr(json_lines, "_SAMPLE_LINES", 0)
    lines = [json.dumps({"n": n, "spans": {f"k{n}": 1}}) for n in range(600)]
    arrow, columns = AsArrow(1, True), JsonColumns((("n", "int"),))
    blocks = list(read_jsonl(io.BytesIO("\n".join(lines).encode()), "f", arrow=arrow))
    assert all(is_json(block.rows["spans"].type) for block in blocks)
    kinds = kinds_of_blocks(read_jsonl, lines, monkeypatch, arrow=arrow, columns=columns)
    assert set(kinds) == {pa.RecordBatch}


SAME_DICT = r'{"id": 1, "m": {"a": 1.0, "id": [{"é": ":\\", "a long name": "\":{"}]}, "b": 2}'


@pytest.mark.parametrize("is_for_storing", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "stays_arrow"),
    [
        ("1.0", "1.00", True),
        ("1.0", "1e2", True),
        ('"a":', '"a" :', True),
        ("é", r"\u00e9", True),
        ("1.0", "1", False),
        ('"a": 1.0, ', "", False),
        (r'"é": ":\\", "a long name": "\":{"', '"a long name": "", "é": ""', False),
        ('"m": {"a": 1.0, ', r'"\u006d": {', False),
        ("[{", "[{}, {", False),
    ],
)
def test_one_dict_that_differs_is_seen(old, new, stays_arrow, is_for_storing):
    data = "\n".join([*[SAME_DICT] * 3, SAME_DICT.replace(old, new), SAME_DICT, ""]).encode()
    fast = blocks_or_error(read_jsonl, data, {"arrow": AsArrow(1, is_for_storing)})
    shown = as_stored if is_for_storing else as_text
    assert shown(fast) == shown(blocks_or_error(read_jsonl, data, {}))
    assert [isinstance(rows, pa.RecordBatch) for rows, _ in fast] == [stays_arrow]


def test_a_field_of_many_chunks_stays_with_arrow(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**15)
    text = 'a ""b"",\n' * 10 + ("x" * 99 + "\n") * 30_000
    data = f'1,"{text}"\n2,"{text}"\n3,c\n'.encode()
    fast = blocks_or_error(read_csv, data, {"arrow": AsArrow(2)})
    assert {type(rows) for rows, _ in fast} == {pa.RecordBatch}
    assert as_text(fast, are_lists=True) == as_text(blocks_or_error(read_csv, data, {}))
