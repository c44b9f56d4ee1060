"""Tables of hundreds of columns, which are read a batch at a time and not column by column."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import Pipe
from cachepipe.arrow.encode import as_read
from cachepipe.table.columns import ArrowColumn

ROWS = 90
MAKERS = [
    (pa.int32(), lambda n: n),
    (pa.float32(), lambda n: n / 4),
    (pa.float64(), lambda n: n / 3),
    (pa.bool_(), lambda n: n % 3 == 0),
    (pa.string(), lambda n: f"é{n}"),
    (pa.list_(pa.int16()), lambda n: [n] * (n % 3)),
    (pa.struct([("a", pa.int64())]), lambda n: {"a": n}),
]


def wide_table(columns=280):
    """Every other column has a None in every fifth row."""
    arrays = {}
    for at in range(columns):
        kind, make = MAKERS[at % len(MAKERS)]
        values = [None if at % 2 and n % 5 == 0 else make(n + at) for n in range(ROWS)]
        arrays[f"c{at}"] = pa.array(values, kind)
    return pa.table(arrays)


TABLE = wide_table()


@pytest.fixture(params=[ROWS, 30], ids=["one batch", "three batches"])
def ds(request, monkeypatch):
    monkeypatch.setattr("cachepipe.writer.row_files.SMALLEST_WHOLE_BATCH", 1)
    batches = list(map(as_read, TABLE.to_batches(request.param)))
    dataset = (
        Pipe(range(len(batches))).flat_map(lambda n: batches[n], key=request.param).cache("wide")
    )
    assert len(dataset) == ROWS
    return dataset


@pytest.mark.parametrize("rows", [[], [7], range(31, 40), range(25, 65), [80, 3, 3, 44], None])
def test_any_rows_are_those_that_arrow_gives(ds, rows):
    rows = np.random.default_rng(0).permutation(ROWS) if rows is None else rows
    expected = TABLE.take(pa.array(list(rows), pa.int64()))
    for names in TABLE.column_names, ["c9", "c1", "c5"]:
        view, wanted = ds.select_columns(*names).select(rows), expected.select(names)
        assert list(view) == wanted.to_pylist()
        assert view.to_arrow().equals(wanted)


def test_shuffled_batches_hold_the_rows_before_and_after_columns_are_joined(ds):
    expected = TABLE.to_pydict()
    for batch in ds.iter_batches(2, shuffle=True):
        for name in TABLE.column_names[:14]:
            column = batch[name] if isinstance(batch[name], list) else batch[name].tolist()
            assert column == [expected[name][row] for row in batch["c0"]]


def test_a_build_makes_no_object_for_each_column_that_it_copies(ds, monkeypatch):
    monkeypatch.delattr(ArrowColumn, "__init__")
    assert Pipe(ds).concat(Pipe(ds)).cache("twice").to_arrow() == pa.concat_tables([TABLE] * 2)


def test_a_function_passes_on_the_types_of_renamed_columns(ds):
    floats = [field.name for field in TABLE.schema if field.type == pa.float32()]
    renamed = Pipe(ds[1:5]).map(lambda row: {name.upper(): row[name] for name in floats})
    assert renamed.cache("renamed").schema.types == [pa.float32()] * len(floats)


def test_a_frame_has_each_column_as_it_would_be_alone(ds):
    pandas = pytest.importorskip("pandas")
    frame = ds.to_pandas()
    assert list(frame.columns) == TABLE.column_names
    assert str(frame["c7"].dtype) == "Int32"
    assert frame["c5"].tolist() == TABLE["c5"].to_pylist()
    for name in TABLE.column_names[:14]:
        pandas.testing.assert_series_equal(frame[name], ds.select_columns(name).to_pandas()[name])


@pytest.mark.parametrize("group_rows", [ROWS, 20])
def test_parquet_of_one_row_group_or_of_several(ds, tmp_path, monkeypatch, group_rows):
    monkeypatch.setattr("cachepipe.exchange.parquet._GROUP_ROWS", group_rows)
    ds.write(path := tmp_path / "wide.parquet")
    assert (pq.read_metadata(path).num_row_groups == 1) == (group_rows == ROWS)
    assert pq.read_table(path).to_pylist() == list(cachepipe.load(path)) == TABLE.to_pylist()
