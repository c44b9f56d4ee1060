"""The key of a pipe of rows, whose plain values are hashed many at a time."""

import copy
import datetime
import itertools
from collections import OrderedDict
from pathlib import PurePosixPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachepipe import Pipe
from cachepipe.keys import key_of, plain_items
from cachepipe.keys.fingerprint import Fingerprint
from cachepipe.keys.hasher import LARGE, LONG


def digest(items):
    fingerprint = Fingerprint()
    fingerprint.add_items(items)
    return fingerprint.hexdigest()


class Text(str):
    pass


NUMBERS = [0, 1, True, False, 1.0, 0.0, -0.0, float("nan"), None, 2**40, 2**70, np.float64(1), 1j]
STRINGS = ["", "a", "aa", b"", b"a", Text("a"), bytearray(b"a"), "\ud83d\ude00", "\U0001f600"]
OTHERS = [{1}, {2}, PurePosixPath("a"), datetime.date(2020, 1, 1), np.arange(2), OrderedDict(a=1)]
DAY = datetime.datetime(2020, 1, 1)
TIMES = [DAY, DAY.replace(fold=1), DAY.replace(tzinfo=datetime.UTC), DAY.replace(microsecond=1)]
ARRAYS = [np.zeros(2), np.zeros(2, int), np.zeros((1, 2)), np.zeros(LONG), np.ones(LONG), np.eye(2)]
ARRAYS += [np.eye(2).T, np.tri(2), np.tri(2).T, np.ma.zeros(2), np.array(1.0), np.array([None])]
LONG_ONES = ["a" * LONG, "a" * (LONG - 1), b"a" * LONG, [0] * LARGE, (0,) * LARGE, [{1}] * LARGE]
LEAVES = [*NUMBERS, *STRINGS, *OTHERS, *TIMES, *ARRAYS, *LONG_ONES, [], (), {}, [{2}] * LARGE]

values = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "b", 1, (1,)]), inner, max_size=3)
    ),
    max_leaves=6,
)


def test_items_that_the_walk_tells_apart_have_other_digests():
    def shapes(a, b):
        yield from ([[a, b]], [[a], [b]], [[a], b], [a, [b]], [(a, b)], [[[a], b]], [[[], a, b]])
        yield from ([{"a": a, "b": b}], [{"b": b, "a": a}], [{"a": a}, {"b": b}], [{"ab": a}, b])

    cases = [items for pair in itertools.product(LEAVES, LEAVES[::7]) for items in shapes(*pair)]
    pairs = {(key_of(items), digest(items)) for items in cases}
    assert len(pairs) == len(dict(pairs)) == len({ours for _, ours in pairs})


@given(st.lists(st.lists(values, max_size=4), max_size=12))
def test_digests_are_equal_exactly_if_those_of_the_walk_are(cases):
    pairs = {(key_of(items), digest(items)) for items in [*cases, *copy.deepcopy(cases)]}
    assert len(pairs) == len(dict(pairs)) == len({ours for _, ours in pairs})


@pytest.mark.parametrize("make", [lambda: list(range(5000)), lambda: "".join(["a"] * LONG)])
def test_a_shared_value_is_hashed_twice_and_keyed_as_its_copies_are(monkeypatch, make):
    of_copies = digest([(n, make()) for n in range(100)])
    table, hashed, add = make(), [], plain_items._Chunk.add_contents

    def counted(chunk, values, *rest):
        hashed.extend(value for value in values if value is table)
        add(chunk, values, *rest)

    monkeypatch.setattr(plain_items._Chunk, "add_contents", counted)
    assert digest([(n, table) for n in range(100)]) == of_copies
    assert len(hashed) == 2


@pytest.mark.parametrize("width", [1, 2, LARGE])
def test_an_item_may_hold_itself(width):
    def item(label):
        looped = [label]
        looped += [looped] * width
        return looped

    assert digest([item(1)]) == digest([item(1)]) != digest([item(2)])


@pytest.mark.parametrize("depth", [15, 60])
def test_parts_that_are_shared_many_times_over_are_not_all_visited(depth):
    def item(leaf):
        for _ in range(depth):
            leaf = [leaf] * 20
        return leaf

    assert digest([item(1)]) == digest([item(1)]) != digest([item(2)])


def test_the_keys_of_each_wide_row_count():
    def row(last):
        return dict.fromkeys([*map(str, range(LARGE)), last])

    lasts = ["a", "b", Text("a"), 1, True]
    assert len({digest([row(a), row(b)]) for a in lasts for b in lasts}) == len(lasts) ** 2


def test_a_pipe_has_one_key_however_its_rows_are_given():
    rows = [{"n": n, "ids": [n] * (n % 200), "x": np.full(2, n)} for n in range(3000)]
    edited = [*rows[:-1], rows[-1] | {"x": np.full(2, 0)}]

    class Rows:
        def __iter__(self):
            return iter(rows)

    *same, other = (key_of(Pipe(each).cache("rows")) for each in (rows, iter(rows), Rows(), edited))
    assert len(set(same)) == 1
    assert other not in same


def test_names_keep_the_digest_of_the_walk():
    """Manifests that were made of such lists stay hits."""
    names, walked = ["a.txt", "b.txt", PurePosixPath("c.txt")], Fingerprint()
    for name in names:
        walked.add(name)
    assert digest(names) == walked.hexdigest()


def test_a_numpy_scalar_is_not_an_array_of_no_axes():
    def kinds(value):
        return list(Pipe([{"n": value}]).map(lambda row: type(row["n"]).__name__).cache("kinds"))

    assert [kinds(np.int64(1)), kinds(np.array(1))] == [["int64"], ["ndarray"]]
