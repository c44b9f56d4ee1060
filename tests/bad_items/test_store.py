"""Rows that do not fit the others' type."""

import itertools
import tempfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cachepipe
from cachepipe import CachepipeError, Pipe
from cachepipe.arrow.declared import declare
from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.files import read_batches
from cachepipe.store import Store
from cachepipe.writer.row_writer import RowWriter
from tests.bad_items.flaky import key_of, wheres, write_lines

VALUES = st.sampled_from([1, 2, 0.5, 2**60 + 1, "a", None, [1], ["a"], [], {"k": 1}, {"k": "a"}])
ROWS = st.dictionaries(st.sampled_from("ab"), VALUES) | st.sampled_from([None, (1,), {"a": {1}}])


def stored(rows, cuts):
    """Return the rows that are kept, and the positions of the others."""
    left_out = []
    with (
        tempfile.TemporaryDirectory() as root,
        Store(root).staging("0" * 32) as staging,
        RowWriter(staging, declare(None, None, ()), 2**20) as writer,
    ):
        writer.leave_out = lambda conflict: left_out.append(int(conflict.place))
        for start, stop in itertools.pairwise(sorted({0, *cuts, len(rows)})):
            writer.add(rows[start:stop], lambda index, start=start: str(start + index))
            writer.encode_held()
        files = writer.finish().files
        batches = [batch for file in files for batch in read_batches(staging.folder / file.name)]
        return [row for batch in batches for row in batch_rows(batch)], left_out


@settings(max_examples=60)
@given(st.lists(ROWS, max_size=8), st.sets(st.integers(0, 8)))
def test_the_outcome_does_not_depend_on_where_blocks_are_cut(rows, cuts):
    rows = [{"a": None}, *rows]
    kept, left_out = stored(rows, range(len(rows)))
    assert stored(rows, cuts) == (kept, left_out)
    assert stored([row for n, row in enumerate(rows) if n not in left_out], ()) == (kept, [])


def test_a_row_that_is_left_out_adds_no_column():
    dataset = Pipe([{"a": 1}, {"a": "x", "b": 1}, {"a": 2.5}]).cache("x", max_errors=1)
    assert list(dataset) == [{"a": 1}, {"a": 2.5}]
    [error] = dataset.errors
    assert (error["stage"], error["where"]) == ("store", "item 1")
    assert "column 'a'" in error["message"]


def test_a_schema_says_which_rows_are_the_odd_ones():
    rows = Pipe([{"a": "x"}, {"a": 1}, {"a": 2}])
    with pytest.raises(CachepipeError, match="past max_errors=1"):
        len(rows.cache("x", max_errors=1))
    with pytest.raises(CachepipeError, match="pass max_errors"):
        len(rows.cache("x"))
    assert wheres(rows.cache("x", schema={"a": pa.int64()}, max_errors=1)) == ["item 0"]


@pytest.mark.parametrize("how", ["serial", "workers", "shards", "remote"])
def test_a_source_that_starts_with_the_odd_row(how, eager_workers, tmp_path, monkeypatch):
    files = {"a": [1, 2], "b": ['"x"', 3, '"y"', 4], "c": ['"z"'], "d": [5]}
    names = [write_lines(f"{n}.jsonl", [f'{{"v": {v}}}' for v in vs]) for n, vs in files.items()]

    def dataset(names, **options):
        rows = Pipe(names).download().read_jsonl().map(dict, parallel=how in ("shards", "remote"))
        rows = rows.map(dict, parallel=how != "serial")
        return rows.cache("x", max_errors=3, **options)

    if how == "remote":
        monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    keep = "nothing" if how == "remote" else "all"
    cachepipe.warm(dataset(names), keep=keep, jobs=1 + (how == "workers"))
    assert list(dataset(names)["v"]) == [1, 2, 3, 4, 5]
    assert wheres(dataset(names)) == ["line 1 of b.jsonl", "line 3 of b.jsonl", "line 1 of c.jsonl"]
    # Without the first file, the text comes first.
    cachepipe.warm(rest := dataset(names[1:]), keep=keep, jobs=1)
    assert list(rest["v"]) == ["x", "y", "z"]
    monkeypatch.delenv("CACHEPIPE_REMOTE", raising=False)
    assert key_of(rest) == key_of(dataset(names[1:], root=tmp_path / "fresh"))
