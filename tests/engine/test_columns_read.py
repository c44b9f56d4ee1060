"""A function that reads a few keys of its row is spared the decoding of the other columns."""

import functools

import pytest

from cachepipe import Pipe
from cachepipe.keys.subscripts import keys_read
from cachepipe.table.tables import MappedTable

ROW = {"a": 1, "b": "two", "c": [3]}


def in_a_loop(row):
    total = 0
    for item in row["c"]:
        total += item + row.get("a", 0)
    return total


def rebound(row):
    row = dict(row)
    return len(row["b"])


def edited(row):
    row["d"] = row["a"]
    return row["d"]


def by_locals(row):
    return row["a"] + len(locals()["row"])


def paired(row, other=0):
    copy = row
    return other, row["a"], len(copy)


FUNCTIONS = [
    (lambda row: {"n": row["a"], "m": len(row["b"])}, {"a", "b"}),
    (lambda row: [row.get("b"), row.get("absent")], {"b", "absent"}),
    (lambda row: row.get("absent", "default"), {"absent"}),
    (lambda row: [n + 1 for n in row["c"]], {"c"}),
    (in_a_loop, {"a", "c"}),
    (lambda row: {**row, "d": row["a"]}, None),
    (lambda row: repr(row["a" if row["a"] > 1 else "b"]), None),
    (lambda row: row.get("ab"[row["a"]]), None),
    (lambda row: row.get("B".lower()), None),
    (lambda row: (row["a"], "b" in row), None),
    (lambda row: (row["a"], (lambda: len(row))()), None),
    (lambda *rows: len(rows[0]), None),
    (functools.partial(lambda name, row: row[name], "b"), None),
    *((fn, None) for fn in (rebound, edited, by_locals, paired)),
]


@pytest.mark.parametrize(("fn", "keys"), FUNCTIONS)
def test_the_results_are_those_of_whole_rows(fn, keys):
    assert keys_read(fn) == keys
    assert list(Pipe(Pipe([ROW]).cache("row")).map(fn)) == [fn(dict(ROW))]


def test_only_a_first_map_is_spared_and_a_filter_keeps_all_columns(monkeypatch):
    ds, decoded = Pipe([ROW]).cache("row"), []
    len(ds)
    values = MappedTable.values
    monkeypatch.setattr(MappedTable, "values", lambda t, at: decoded.append(t) or values(t, at))
    assert list(Pipe(ds).map(lambda row: row["b"], parallel=True).cache("b")) == ["two"]
    assert {table.names for table in decoded if table.name == "row"} == {("b",)}
    assert list(Pipe(ds).filter(lambda row: row["a"]).cache("kept")) == [ROW]
    with pytest.raises(KeyError, match="d"):
        list(Pipe(ds).map(lambda row: row["a"] + row["d"]))
