import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import CachepipeError, Pipe
from cachepipe.arrow.content import content_digest
from cachepipe.plan import item_replay
from tests.exchange.samples import numbered
from tests.table.test_encode import KINDS, column_of

TABLE = pa.table({"n": pa.array(range(10), pa.int8()), "text": list("abcdefghij")})


class Exporter:
    """All that the protocol asks for."""

    def __init__(self, source):
        self._source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self._source.__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize("wrap", [lambda reader: reader, Exporter])
def test_a_stream_is_keyed_by_its_content_however_it_is_cut(wrap):
    pipe = Pipe(wrap(TABLE.to_reader(3)))
    assert pipe.head(1) == TABLE.to_pylist()[:1]
    assert list(pipe) == list(ds := pipe.cache("rows")) == TABLE.to_pylist()
    assert ds.schema == TABLE.schema
    assert Pipe(wrap(TABLE.to_reader(4))).cache("rows").is_warm()
    for other in TABLE[1:], TABLE.rename_columns(["m", "text"]), TABLE.take([*range(10)][::-1]):
        assert not Pipe(wrap(other.to_reader())).cache("rows").is_warm()


@settings(max_examples=60)
@given(pair=KINDS.flatmap(lambda kind: st.tuples(column_of(kind), column_of(kind))))
def test_a_digest_follows_the_values(pair):
    both = pa.table({"a": pair[0] + pair[1]})
    first, second = both[: len(pair[0])], both[len(pair[0]) :]
    digest = content_digest(second.to_batches())
    assert content_digest(pa.table([pair[1]], both.schema).to_batches(1)) == digest
    assert (content_digest(first.to_batches()) == digest) == first.equals(second)


@pytest.mark.parametrize("wrap", [lambda reader: reader, Exporter])
def test_a_used_stream_is_refused(wrap):
    stream = wrap(TABLE.to_reader())
    assert len(Pipe(stream).cache("rows")) == 10
    with pytest.raises(CachepipeError, match="used it up"):
        len(Pipe(stream).cache("rows"))


def test_a_look_at_a_reader_takes_no_rows_from_the_next_pipe():
    reader = TABLE.to_reader(1)
    Pipe(reader).head(2)
    assert list(Pipe(reader).cache("rows")) == TABLE.to_pylist()


def test_a_stream_that_failed_does_not_pass_for_a_short_one():
    def batches():
        yield from TABLE.to_batches()
        raise ValueError("The line went down")

    pipe = Pipe(pa.RecordBatchReader.from_batches(TABLE.schema, batches()))
    with pytest.raises(Exception, match="line went down"):
        len(pipe.cache("rows"))
    with pytest.raises(CachepipeError, match="cannot go on"):
        len(pipe.cache("rows"))


def test_a_long_stream_is_not_held_in_memory(monkeypatch):
    import tracemalloc

    monkeypatch.setattr(item_replay, "_MOST_BYTES_HELD", 2**20)
    batches = (pa.record_batch({"n": np.arange(2**16) + n}) for n in range(100))
    reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches)
    tracemalloc.start()
    try:
        ds = Pipe(reader).cache("long")
        assert ds[-1] == {"n": 2**16 + 98} and len(ds) == 100 * 2**16
        assert tracemalloc.get_traced_memory()[1] < 25e6  # of 52 MB
    finally:
        tracemalloc.stop()


def test_a_query_is_run_again_for_each_key_and_leaves_its_connection_free():
    connection = pytest.importorskip("duckdb").connect()
    connection.sql("create table t as select 1 as n")
    pipe = Pipe(connection.sql("from t order by n"))
    assert pipe.head(1) == list(pipe.cache("query")) == [{"n": 1}]
    connection.sql("insert into t values (2)")
    assert list(pipe.cache("query")) == [{"n": 1}, {"n": 2}]
    assert list(pipe.map(lambda _: connection.sql("select 7").fetchall()[0])) == [(7,), (7,)]
    nothing = Pipe(connection.sql("from t where n > 5")).cache("query")
    assert (len(nothing), nothing.columns) == (0, ("n",))


def test_a_query_of_a_dataset_is_cached_with_its_json():
    duckdb = pytest.importorskip("duckdb")
    ds = numbered()
    query = duckdb.sql("select text from ds where n < 2 order by n")
    assert list(Pipe(query).cache("query")) == list(ds.select_columns("text")[:2])
    rows = [{"call": {"a": 1}}, {"call": {"b": [2]}}]
    assert list(Pipe(Exporter(Pipe(rows).cache("calls"))).cache("again")) == rows


def test_a_table_keeps_its_label_names():
    table = numbered(2).encode_labels("text").to_arrow()
    for given_as in table, table.to_batches()[0], table.to_reader():
        assert Pipe(given_as).cache("labels").label_names("text") == ["row 0", "row 1"]
    other = numbered(2, 5).encode_labels("text").select_columns("text").to_arrow()
    assert len(Pipe(table.select(["text"])).cache("names"))
    assert Pipe(other).cache("names").label_names("text") == ["row 5", "row 6"]


def test_a_column_still_gives_its_values():
    pandas, polars = map(pytest.importorskip, ("pandas", "polars"))
    assert list(Pipe(pandas.Series([1, 2]))) == list(Pipe(polars.Series([1, 2]))) == [1, 2]


def test_a_lazy_frame_is_refused_with_the_next_step():
    frame = pytest.importorskip("polars").LazyFrame({"n": [1]})
    with pytest.raises(TypeError, match=r"frame.collect\(\)"):
        Pipe(frame)
    assert list(Pipe(frame.collect())) == [{"n": 1}]
