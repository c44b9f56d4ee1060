import io
import json
import random

import pytest

from cachepipe.errors import CachepipeError
from cachepipe.formats.text.json_documents import Documents
from cachepipe.formats.text.json_lines import read_jsonl

VALUES = [1, -12.5e-30, 123456, "", 'a"\\😀\n' * 5, None, True, [], [[1], {}], {"a": [1, "]"]}]


class Trickle(io.BytesIO):
    def __init__(self, data, step):
        super().__init__(data)
        self.step = step

    def read(self, size):
        return super().read(min(size, self.step))


def read(text, name="a.json"):
    blocks = read_jsonl(io.BytesIO(text.encode()), name, documents=Documents())
    return [(int(n) + 1, row) for rows, lines in blocks for n, row in zip(lines, rows, strict=True)]


def test_items_do_not_depend_on_where_reads_end():
    for rng in map(random.Random, range(300)):
        items = rng.choices([*VALUES, float("-inf")], k=rng.randint(0, 6))
        text = json.dumps(items, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
        blocks = Documents().read(Trickle(text.encode(), rng.randint(1, 9)), "a.json", "utf-8")
        assert [row for block in blocks for row in block.rows] == items


def test_one_array_is_opened_and_lines_of_arrays_are_not():
    assert read('\ufeff[\r\n {"a": 1},\r\n\r\n {"a":\n2}, 3]\n') == [
        (2, {"a": 1}),
        (4, {"a": 2}),
        (5, 3),
    ]
    assert read("[1, 2]\n") == read("[1, 2]", "a.JSON.gz") == [(1, 1), (1, 2)]
    assert read("[1]\n[2]\n") == [(1, [1]), (2, [2])]
    assert read("[1, 2]\n", "a.jsonl") == [(1, [1, 2])]
    assert read('{"a": 1}\n') == [(1, {"a": 1})]


@pytest.mark.parametrize(
    "text",
    ["[1,\n2", "[1,\n]", "[1\n2]", "[1\n] 2", '[1,\n"a]', "[1,\n" + "[" * 100_000],
    ids=range(6),
)
def test_damage_names_its_line(text):
    with pytest.raises(CachepipeError, match=r"a\.json, line 2"):
        read(text)


def test_an_endless_item_is_refused(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_LINE_BYTES", "100")
    with pytest.raises(CachepipeError, match="CACHEPIPE_MAX_LINE_BYTES"):
        list(Documents().read(Trickle(b'["' + b"x" * 1000, 50), "a.json", "utf-8"))


def test_a_long_item_is_parsed_only_a_few_times(monkeypatch):
    parsed, raw_decode = [], json.JSONDecoder.raw_decode

    def counted(self, text, start):
        parsed.append(len(text) - start)
        return raw_decode(self, text, start)

    monkeypatch.setattr(json.JSONDecoder, "raw_decode", counted)
    text = json.dumps(items := [{"ids": list(range(20_000))}])
    blocks = Documents().read(Trickle(text.encode(), 100), "a.json", "utf-8")
    assert [row for block in blocks for row in block.rows] == items
    assert sum(parsed) < 4 * len(text)
