"""`pack` of several columns, and with `cut=False`."""

import itertools
import random
import re

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.engine.ops import pack
from cachepipe.engine.ops.bins import fitted
from cachepipe.keys import key_of


def rows_of(lengths):
    """Each row's numbers tell which row it is."""
    return [{"ids": [n + 1] * size, "labels": [-n] * size} for n, size in enumerate(lengths)]


def parts_of(packed, column):
    for row in packed:
        bounds = [0, *itertools.accumulate(row["seq_lengths"])]
        assert bounds[-1] == len(row[column])
        yield from (row[column][start:stop] for start, stop in itertools.pairwise(bounds))


@pytest.mark.parametrize("separator", [None, 0])
@pytest.mark.parametrize("seed", range(12))
def test_each_row_comes_once_and_whole_wherever_blocks_are_cut(seed, separator, monkeypatch):
    monkeypatch.setattr(pack, "_WINDOW_NUMBERS", 100)
    monkeypatch.setattr(pack, "_WINDOW_ROWS", 20)
    monkeypatch.setattr(pack, "_FEWEST_PACKED_ROWS", 2)
    rng, end = random.Random(seed), [] if separator is None else [separator]
    longest = rng.choice([1, 6, 16 - len(end)])
    rows = rows_of([0] * rng.choice([0, 45]) + [rng.randint(0, longest) for _ in range(200)])
    table = Dataset.from_arrays(**{name: [row[name] for row in rows] for name in rows[0]})
    recut = Pipe(rows).map(list, batch_size=rng.randint(1, 30))
    first, *others = (
        list(pipe.pack(["ids", "labels"], 16, cut=False, separator=separator).cache("packed"))
        for pipe in (Pipe(rows), Pipe(table), recut)
    )
    assert others == [first, first]
    assert max(len(row["ids"]) for row in first) <= 16
    pairs = zip(parts_of(first, "ids"), parts_of(first, "labels"), strict=True)
    expected = [(row["ids"] + end, row["labels"] + end) for row in rows if row["ids"] + end]
    assert sorted(pairs) == sorted(expected)


def test_the_order_follows_the_input_and_never_changes():
    packed = Pipe(rows_of([2, 7, 5, 3, 8, 0, 5])).pack("ids", 10, cut=False)
    assert [row["seq_lengths"] for row in packed] == [[2, 8], [7, 3], [5, 5]]
    assert list(Pipe([]).pack("ids", 4, cut=False)) == []
    assert list(Pipe(rows_of([0])).pack("ids", 4, cut=False)) == []


@pytest.mark.parametrize(
    ("size", "draw"),
    [
        (2048, lambda rng, n: rng.lognormal(5.8, 0.8, n)),
        (1024, lambda rng, n: rng.integers(1, 1025, n)),
        (1024, lambda rng, n: rng.normal(200, 20, n)),  # first fit decreasing wastes 4.8%
        (4096, lambda rng, n: rng.normal(700, 100, n)),
        (2**17, lambda rng, n: rng.lognormal(8, 1, n)),
    ],
)
def test_little_is_wasted(size, draw):
    lengths = draw(np.random.default_rng(0), 5000).astype(np.int64).clip(1, size)
    filled = np.bincount(fitted(lengths, size), lengths)
    assert 0.97 * size < filled.mean() <= filled.max() <= size


def test_the_window_is_bounded_and_wastes_nothing_at_its_end(monkeypatch):
    monkeypatch.setattr(pack, "_WINDOW_ROWS", 25)
    endless = Pipe(range(10**9)).map(lambda n: {"ids": [n]})
    assert [len(row["ids"]) for row in endless.pack("ids", 10, cut=False).head(20)] == [10] * 20


@pytest.mark.parametrize("drop_last", [True, False])
def test_several_columns_are_cut_alike(drop_last):
    rows = Pipe(rows_of([0, 3, 0, 9, 2]))
    alone = [
        list(rows.pack(name, 4, separator=7, drop_last=drop_last)) for name in ("labels", "ids")
    ]
    both = rows.pack(("labels", "ids"), 4, separator=7, drop_last=drop_last)
    assert list(both) == [first | second for first, second in zip(*alone, strict=True)]


def test_errors_name_the_column_and_the_row():
    rows = rows_of([1, 2, 4])
    with pytest.raises(
        CachepipeError, match=r"item 2 into 3 numbers: it has 4 in the column 'ids'"
    ):
        list(Pipe(rows).pack("ids", 3, cut=False))
    with pytest.raises(CachepipeError, match="it has 5 in the column 'ids', with the separator"):
        list(Pipe(rows).pack("ids", 4, cut=False, separator=0))
    rows[1]["labels"].pop()
    for cut, given in itertools.product((True, False), (rows, pa.Table.from_pylist(rows))):
        with pytest.raises(
            CachepipeError, match=r" 1 .*2 numbers in the column 'ids' and 1 in 'lab"
        ):
            list(Pipe(given).pack(["ids", "labels"], 4, cut=cut))
    for column in [], ["ids", 0], 5:
        with pytest.raises(TypeError, match="a list of names"):
            Pipe(rows).pack(column, 4)
    for column in ["ids", "ids"], "seq_lengths":
        with pytest.raises(ValueError, match="two have one name"):
            Pipe(rows).pack(column, 4, cut=False)


@pytest.mark.parametrize("cut", [True, False])
def test_max_errors_leaves_out_just_the_rows_that_cannot_be_packed(cut):
    rows = rows_of([1, 2, 3] * 10)
    bad = {4: {"ids": None, "labels": [1]}, 5: {"ids": [1], "labels": []}}
    bad |= {} if cut else {29: rows_of([5])[0]}
    good = [row for n, row in enumerate(rows) if n not in bad]
    rows = [bad.get(n, row) for n, row in enumerate(rows)]
    for given in rows, pa.Table.from_pylist(rows):
        pipe, clean = (Pipe(each).pack(["ids", "labels"], 4, cut=cut) for each in (given, good))
        with pytest.raises(CachepipeError, match="column 'ids'"):
            len(pipe.cache("packed", max_errors=0.05))
        packed = pipe.cache("packed", max_errors=0.1)
        assert list(packed) == list(clean)
        assert [int(re.search(r"\d+", each["where"])[0]) for each in packed.errors] == list(bad)


def test_the_columns_and_cut_are_in_the_key():
    rows, columns = Pipe(rows_of([1])), ["ids", ["ids", "labels"], ["labels", "ids"]]
    pipes = [rows.pack(column, 4, cut=cut) for column in columns for cut in (True, False)]
    assert len(set(map(key_of, pipes))) == 6
    assert key_of(rows.pack(["ids"], 4)) == key_of(pipes[0])
