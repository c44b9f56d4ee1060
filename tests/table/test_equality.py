import datetime as dt
import inspect
import sys
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe.arrow.decode import batch_rows, python_values
from cachepipe.arrow.encode import with_shape
from cachepipe.arrow.equality import Incomparable, digest, digests, row_digests

NOON = dt.datetime(2020, 1, 2, 12)
EAST = dt.timezone(dt.timedelta(hours=2))
# The values in each line are equal, and differ from all others.
CLASSES = [
    [None],
    [0, 0.0, -0.0, False],
    [1, 1.0, True, np.int8(1), np.float32(1), Decimal("1.00"), Fraction(1), np.array(1)],
    [0.5, Decimal("0.5"), Fraction(1, 2), np.float16(0.5)],
    [0.1],
    [Decimal("0.1"), Fraction(1, 10)],
    [2**53],
    [2**53 + 1],
    [2**63, float(2**63), np.uint64(2**63)],
    [2**63 + 1],
    [10**400, Decimal("1e400")],
    [float("nan"), -float("nan"), Decimal("nan"), Decimal("snan")],
    [float("inf"), Decimal("inf")],
    ["1"],
    [b"1", bytearray(b"1"), memoryview(b"1")],
    [""],
    [b""],
    ["\udc80"],
    [[], (), np.zeros(0)],
    [{}],
    [[1], [1.0], (True,), [np.int64(1)]],
    [[1, 2], np.array([1, 2], np.uint8), np.array([1.0, 2.0])],
    [[[1], [2]], np.array([[1], [2]])],
    [[1, 2**70], [1.0, 2.0**70]],
    [["ab", "c"]],
    [["a", "bc"]],
    [{"a": 1, "b": [2]}, {"b": (2.0,), "a": 1}],
    [{"a": 1, "b": None}],
    [{"a": 1}],
    [{1, 2}, frozenset([2.0, 1])],
    [NOON, pd.Timestamp(NOON), np.datetime64(NOON, "s"), np.datetime64(NOON, "ns")],
    [pd.Timestamp(NOON) + pd.Timedelta(1), np.datetime64(NOON, "ns") + 1],
    [NOON.replace(tzinfo=dt.UTC), NOON.replace(hour=14, tzinfo=EAST)],
    [NOON.date()],
    [NOON.time()],
    [dt.timedelta(seconds=1), np.timedelta64(10**9, "ns")],
    [uuid.UUID(int=1)],
]


def test_equal_values_and_no_others_share_a_digest():
    found = [set(map(digest, values)) for values in CLASSES]
    assert [values for values, each in zip(CLASSES, found, strict=True) if len(each) > 1] == []
    assert len(set().union(*found)) == len(CLASSES)


def test_the_encoding_stays_as_it_was_released():
    value = [None, "é", b"b", 7, 0.5, Fraction(1, 3), [1, 2], {"a": {1}}, NOON, NOON.date()]
    assert digest(value).hex() == "a21da5e44796c914878ae99ee4696e28"


def test_an_object_has_no_digest():
    with pytest.raises(Incomparable, match="a object cannot"):
        digest([object()])


_KINDS = {
    pa.string(): st.text(max_size=4),
    pa.large_string(): st.text(max_size=4),
    pa.binary(): st.binary(max_size=4),
    pa.int8(): st.integers(-128, 127),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float64(): st.floats() | st.integers(0, 3).map(float),
    pa.bool_(): st.booleans(),
    pa.list_(pa.int32()): st.lists(st.integers(0, 9) | st.none(), max_size=3),
    pa.list_(pa.uint16(), 2): st.lists(st.integers(0, 9), min_size=2, max_size=2),
}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from(["dict", "tuple", "value"]), st.booleans())
def test_arrow_gives_the_digests_of_its_python_values(data, shape, has_nulls):
    kinds = data.draw(st.lists(st.sampled_from(list(_KINDS)), min_size=1, max_size=3))
    arrays = []
    for kind in kinds:
        values = _KINDS[kind] | st.none() if has_nulls else _KINDS[kind]
        arrays.append(pa.array(data.draw(st.lists(values, min_size=4, max_size=4)), kind)[1:])
        assert np.array_equal(digests(arrays[-1]), digests(python_values(arrays[-1])))
    batch = with_shape(pa.record_batch(arrays, names=list("zam")[: len(arrays)]), shape)
    assert np.array_equal(row_digests(batch), digests(batch_rows(batch)))


WRAPPERS = [lambda x: [x, 1], lambda x: {"k": x, (1, "a"): None}, lambda x: (x, {2.5, ("b",)})]


def nested(depth, innermost):
    for level in range(depth):
        innermost = WRAPPERS[level % 3](innermost)
    return innermost


def test_a_digest_does_not_depend_on_the_room_on_the_stack():
    values = [nested(240, each) for equal in CLASSES for each in equal]
    usual, limit = list(map(digest, values)), sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        cramped = list(map(digest, values))
    finally:
        sys.setrecursionlimit(limit)
    assert cramped == usual


def test_values_of_any_depth_are_compared_unless_they_hold_themselves():
    assert digest(nested(3000, 1)) == digest(nested(3000, 1.0)) != digest(nested(3000, 2))
    (endless := []).append({"k": endless})
    with pytest.raises(Incomparable, match="holds itself"):
        digest(endless)
