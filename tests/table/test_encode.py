import datetime as dt
import decimal
import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.encode import encode, with_shape
from cachepipe.arrow.schema import RowConflict
from tests.table.stored import same, store


def ramp(*shape, dtype="f4", start=0):
    return (np.arange(np.prod(shape)) + start).astype(dtype).reshape(shape)


ROUND_TRIPS = {
    "tuples": [("a", 1), ("é\0😀", None), ("", -(2**63))],
    "text": ["", "a", "né", "", "😀"],
    "only empty text": ["", "", ""],
    "bytes": [b"\xff", b"", b"\0\0"],
    "bools": [True, False, True],
    "huge ints": [1, 2**64 - 1],
    "token ids": [[1, 2], [], [3], [4, 5, 6], []],
    "long token ids": [list(range(n * 100)) for n in range(5)],
    "ragged fields": [["a", "b"], ["c"], []],
    "unlike fields": [[1, "a"], [2, "b"]],
    "lists of lists": [[[1], []], [], [[2, 3]]],
    "None in lists": [([1, None],), (None,), ([2],)],
    "nested dicts": [{"a": {"b": [1.5]}}, {"a": None}, {"a": {"b": []}}],
    "nested tuples": [("x", (1, 2)), ("y", ()), ("z", (3,))],
    "spans": [{"spans": [(0, 2, "PER")]}, {"spans": []}, {"spans": [(1, 2, "A"), (3, 4, "B")]}],
    "scalars": [(dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, 3), dt.timedelta(1), dt.time(4))] * 2,
    "decimals": [decimal.Decimal("1.5"), decimal.Decimal("100.125")],
    "images": [(ramp(2, 3, dtype="u1", start=n), n) for n in range(5)],
    "halves": [ramp(3, dtype="f2", start=n) for n in range(3)],
    "wide rows": [ramp(5000, start=n) for n in range(4)],
    "masks": [ramp(n, dtype="?") for n in (3, 9, 1)],
    "node features": [ramp(n, 3, start=n) for n in (2, 0, 1, 4)],
    "edges": [ramp(2, n, dtype="i8", start=n) for n in (3, 0, 1, 2)],
    "spectrograms": [ramp(3, n, 2, start=n) for n in (90, 70, 200)],
    "photos": [ramp(n, 5 - n, 3) for n in (1, 2, 3)],
    "absent arrays": [(ramp(2),), (None,), (ramp(2, start=1),), (ramp(3),)],
    "lists of arrays": [([ramp(2), ramp(1)],), ([],), ([ramp(2)],)],
}


@pytest.mark.parametrize("batch_rows", [1, 2, 100])
@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_rows_come_back_as_stored_however_they_are_reached(tmp_path, name, batch_rows):
    rows = ROUND_TRIPS[name]
    dataset = store(tmp_path, rows, batch_rows=batch_rows)
    scattered = [*range(len(rows))[::-1], 0, 0]
    assert same(list(dataset), rows)
    assert same([dataset[i] for i in range(len(rows))], rows)
    for _ in range(2):  # A column is indexed once enough of it has been read.
        assert same(dataset.__getitems__(scattered), [rows[i] for i in scattered])
    assert same(list(dataset[1:]), rows[1:])
    dataset.shuffle(1).to_arrow().validate(full=True)


def column_of(kind):
    return st.lists(st.none() | kind, min_size=1, max_size=8)


LEAVES = [
    st.integers(-(2**63), 2**63 - 1),
    st.text(max_size=3),
    st.binary(max_size=3),
    st.booleans(),
]
KINDS = st.recursive(
    st.sampled_from(LEAVES),
    lambda kinds: (
        kinds.map(lambda kind: st.lists(st.none() | kind, max_size=3))
        | kinds.map(lambda kind: st.lists(kind, max_size=3).map(tuple))
        | st.tuples(kinds, kinds).map(
            lambda pair: st.fixed_dictionaries({"a": st.none() | pair[0], "b": pair[1]})
        )
    ),
    max_leaves=4,
)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(values=KINDS.flatmap(column_of), batch_rows=st.integers(1, 4))
def test_any_column_of_one_kind_survives(tmp_path_factory, values, batch_rows):
    rows = [(value,) for value in values]
    dataset = store(tmp_path_factory.getbasetemp(), rows, batch_rows=batch_rows)
    assert same(list(dataset), rows)
    assert same(list(dataset[::-1]), rows[::-1])


def test_irregular_dicts_in_a_tuple_may_follow_dicts_that_hold_bytes(tmp_path):
    rows = [([({"a": b"", "b": 0},)],), ([({"a": None, "b": 0}, {"b": 0, "a": None})],)]
    assert list(store(tmp_path, rows, batch_rows=1)) == rows


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_types_widen_over_all_rows(tmp_path, batch_rows):
    rows = [{"a": None}, {"a": 1, "b": {"c": 1}}, {"a": 2.5, "b": {"d": "x"}}]
    assert same(
        list(store(tmp_path, rows, batch_rows=batch_rows)),
        [
            {"a": None, "b": None},
            {"a": 1.0, "b": {"c": 1}},
            {"a": 2.5, "b": {"d": "x"}},
        ],
    )


UNLIKE = [
    ("a", b"a"),
    (b"a", "a"),
    (1, True),
    (True, 1),
    (1.5, True),
    (1, "1"),
    (0.5, 2**53 + 1),
    (np.float32(0.5), 2**53 + 1),
    (2**63, -1),
    (["a"], "a"),
    ([1], [True]),
    ([1], (1,)),
    ({"k": b"x"}, {"k": "x"}),
    (ramp(2), ramp(2, 2)),
    (ramp(2), ramp(2, dtype="?")),
    (ramp(1), np.array([2**53 + 1])),
    (dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 12)),
    (dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)),
]
UNSTORABLE = [{1}, object(), 2**64, 1j, "\ud800", {1: 2}, np.array(["a"]), np.ma.array([1], mask=1)]
UNSTORABLE += [np.timedelta64(5, "10s"), np.datetime64(5, "10ms")]


@pytest.mark.parametrize(("usual", "odd"), UNLIKE + [(None, value) for value in UNSTORABLE])
def test_a_conflict_names_its_row_and_column(usual, odd):
    with pytest.raises(RowConflict, match="row 3, column 'b'"):
        encode([(0, usual)] * 3 + [(0, odd), (0, usual)], ("a", "b"), None)


@pytest.mark.parametrize(("usual", "odd"), UNLIKE)
def test_a_conflict_between_blocks_names_the_row_in_its_block(tmp_path, usual, odd):
    with pytest.raises(RowConflict, match="row 2, column '0'"):
        store(tmp_path, [(usual,)] * 3 + [(None,), (None,), (odd,)])


def test_a_later_block_of_longer_tuples_is_refused(tmp_path):
    with pytest.raises(RowConflict, match="it has the columns"):
        store(tmp_path, [(1, 2), (1, 2, 3)], batch_rows=1)


def test_string_views_can_be_read_at_random(tmp_path):
    batch = pa.record_batch({"a": pa.array(["x", None, "y"], pa.string_view())})
    assert store(tmp_path, batch).take([2, 1, 0]) == {"a": ["y", None, "x"]}


def test_a_conflict_crosses_processes_and_learns_its_place():
    conflict = pickle.loads(pickle.dumps(RowConflict(2, "a", "why"))).shifted(40)
    assert "row 42, column 'a': why" in str(conflict)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (pa.int64(), 1, 1.5),
        (pa.int64(), 1, True),
        (pa.int8(), 1, 128),
        (pa.float32(), 0.5, 1e300),
        (pa.float64(), 0.5, 2**53 + 1),
        (pa.float16(), 0.5, 70_000),
        (pa.decimal128(5, 2), decimal.Decimal("0.12"), 0.126),
        (pa.string(), "a", b"a"),
        (pa.string(), "a", 1),
        (pa.list_(pa.string()), ["a"], "abc"),
        (pa.list_(pa.int32(), 2), [1, 2], [1]),
        (pa.struct([("k", pa.int8())]), {"k": 1}, {"k": 1, "extra": 2}),
        (pa.map_(pa.int8(), pa.int8()), {1: 2}, {1: 2.5}),
        (pa.timestamp("s"), dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, microsecond=1)),
    ],
)
def test_a_schema_is_kept_to_and_changes_no_value(kind, good, bad):
    schema = pa.schema([("a", kind)])
    batch, shape = encode([(good,), (None,)], None, schema)
    assert batch.schema == schema
    assert same(batch_rows(with_shape(batch, shape)), [(good,), (None,)])
    with pytest.raises(RowConflict, match="row 1, column 'a'"):
        encode([(good,), (bad,), (good,)], None, schema)


@pytest.mark.parametrize("kind", [float, np.float32])
def test_floats_become_decimals_that_have_room_for_their_digits(kind):
    schema = pa.schema([("a", pa.decimal128(5, 2))])
    batch, _ = encode([kind(0.1), None, kind(19.99)], None, schema)
    assert batch.column(0).to_pylist() == [decimal.Decimal("0.1"), None, decimal.Decimal("19.99")]


def test_a_schema_takes_lists_tuples_and_arrays_alike():
    schema = pa.schema([pa.field("a", pa.list_(pa.int16()), nullable=False)])
    batch, _ = encode([([1],), ((2,),), (np.array([3]),)], None, schema)
    assert batch.column(0).to_pylist() == [[1], [2], [3]]
    with pytest.raises(RowConflict, match=r"row 1.*None"):
        encode([([1],), (None,)], None, schema)


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([(1, 2), (1,)], None, "row 1: it has 1 values"),
        ([(1, 2), [1, 2]], None, "row 1: it is a list"),
        ([{"a": 1}, None], None, "row 1: it is None"),
        ([{"a": 1}, {"b": 1}], ("a",), "row 1, column 'b'"),
        ([["a", "b"], ["a"]], ("x", "y"), "row 1: it has 1 values"),
        (["ab"], ("x", "y"), "row 0: it is one str"),
        ([()], None, "no column"),
    ],
)
def test_a_row_of_another_shape_is_refused(rows, columns, message):
    with pytest.raises(RowConflict, match=message):
        encode(rows, columns, None)


def test_list_rows_are_split_into_declared_columns(tmp_path):
    dataset = store(tmp_path, [["a", "b"], ["c", "d"]], columns=("x", "y"))
    assert same(list(dataset), [["a", "b"], ["c", "d"]])
    assert dataset.take([0, 1])["y"] == ["b", "d"]


def test_numpy_scalars_keep_their_dtype():
    batch, _ = encode(
        [(np.uint8(1), np.float32(2), np.array(3, "i2"), ramp(2, dtype=">i4"))], None, None
    )
    assert batch.schema.types == [pa.uint8(), pa.float32(), pa.int16(), pa.list_(pa.int32(), 2)]
    assert batch.column(3).to_pylist() == [[0, 1]]


def test_a_record_batch_passes_unconverted():
    batch = pa.record_batch({"a": ["x"], "b": [1]})
    assert encode(batch, None, None) == (batch, "dict")
    renamed, shape = encode(batch, ("c", "d"), None)
    assert (renamed.schema.names, shape) == (["c", "d"], "tuple")
    assert renamed.column(0).buffers()[2].address == batch.column(0).buffers()[2].address
    assert encode(batch, ("b", "a"), None)[0].to_pylist() == [{"b": 1, "a": "x"}]
    with pytest.raises(RowConflict, match="columns"):
        encode(batch, ("a",), None)


def test_dictionaries_are_decoded_since_each_block_has_its_own():
    batch = pa.record_batch({"a": pa.array(["x", "x"]).dictionary_encode()})
    assert encode(batch, None, None)[0] == pa.record_batch({"a": ["x", "x"]})
