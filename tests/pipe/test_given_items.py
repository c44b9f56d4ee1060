"""Items are drawn once for the key and the rows, whatever holds them."""

import itertools

import pandas as pd
import pyarrow as pa
import pytest
from tqdm import tqdm

from cachepipe import CachepipeError, Pipe
from cachepipe.plan import item_replay
from cachepipe.plan.table_rows import TableRows

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")


class Holds:
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        yield from self.inner


def hiding(iterator, **members):
    """Return an iterable whose one-shot iterator cannot be seen from outside."""
    return type("Hiding", (), {"__iter__": lambda _: (item for item in iterator), **members})()


@pytest.mark.parametrize(
    "wrap", [lambda items: tqdm(items, disable=True), Holds, lambda items: Holds(Holds(items))]
)
def test_a_wrapped_generator_gives_its_items_every_time(wrap):
    pipe = Pipe(wrap(letter for letter in "abc"))
    assert next(iter(pipe)) == "a"
    assert not pipe.cache("x").is_warm()
    assert list(pipe.cache("x")) == list(pipe) == list(pipe.cache("y")) == list("abc")
    assert Pipe(list("abc")).cache("x").is_warm()


@pytest.mark.parametrize("most_held", [10**6, 100])
def test_a_hidden_generator_is_drawn_once(monkeypatch, most_held):
    monkeypatch.setattr(item_replay, "_MOST_BYTES_HELD", most_held)
    pipe = Pipe(hiding(iter(range(500))))
    assert not pipe.cache("x").is_warm()
    assert list(pipe.cache("x")) == list(pipe) == list(range(500))
    assert Pipe(range(500)).cache("x").is_warm()


def test_the_rows_are_the_items_that_the_key_was_made_from():
    counter = itertools.count()
    changing = type("Changing", (), {"__iter__": lambda _: iter([next(counter)])})()
    assert list(Pipe(changing).cache("x")) == [0]
    assert list(Pipe([0]).cache("x")) == [0]


def test_an_iterable_that_is_edited_is_drawn_anew():
    holder = Holds([1])
    holder.ids, holder.unrelated = itertools.count(), iter("abc")
    pipe = Pipe(holder)
    assert list(pipe.cache("x")) == [1]
    holder.inner = [2]
    assert list(pipe.cache("x")) == list(pipe) == [2]


@pytest.mark.parametrize(("use", "text"), [(list, "now gives none"), (next, "earlier pass")])
def test_a_hidden_generator_that_a_pass_has_used_is_refused(use, text):
    pipe = Pipe(hiding(iter("abc")))
    use(iter(pipe))
    with pytest.raises(CachepipeError, match=rf"{text}.*iter\(\.\.\.\)"):
        len(pipe.cache("x"))


def test_a_large_indexable_one_shot_iterable_is_refused(monkeypatch):
    monkeypatch.setattr(item_replay, "_MOST_BYTES_HELD", 100)
    with pytest.raises(CachepipeError, match="500 items for the key, and 0 for the rows"):
        len(Pipe(hiding(iter(range(500)), __getitem__=None)).cache("x"))
    assert len(Pipe(iter(hiding(iter(range(500)), __getitem__=None))).cache("x")) == 500


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pd.DataFrame])
def test_a_table_gives_its_rows_as_dicts(make):
    def rows(last):
        return Pipe(make({"n": [1, 2, last], "text": ["a", None, "c"], "x": [0.5, 1.5, None]}))

    expected = [
        {"n": 1, "text": "a", "x": 0.5},
        {"n": 2, "text": None, "x": 1.5},
        {"n": 3, "text": "c", "x": None},
    ]
    assert repr(list(rows(3))) == repr(list(rows(3).cache("x"))) == repr(expected)
    assert rows(4).cache("x")[2]["n"] == 4


COLUMNS = {
    "plain": (pa.array([1, None, 3], pa.uint8()), True),
    "floats": (pa.array([0.1, float("nan"), None], pa.float32()), True),
    "text": (pa.array(["é", None, ""], pa.large_string()), True),
    "bytes": (pa.array([b"a", b"", None]), True),
    "flags": (pa.array([True, None, False]), True),
    "lists": (pa.array([[1, None], None, []], pa.large_list(pa.int16())), True),
    "dicts": (pa.array([{"a": [1.5], "b": None}, None, {"a": None, "b": "x"}]), True),
    "none": (pa.nulls(3, pa.int64()), False),
    "empty lists": (pa.array([[], [], None], pa.list_(pa.string())), False),
    "huge": (pa.array([2**64 - 1, 0, 1], pa.uint64()), False),
    "dates": (pa.array([0, 1, None], pa.date32()), True),
    "times": (pa.array([0, 1001, None], pa.timestamp("ms")), True),
    "zoned": (pa.array([0, 1, None], pa.timestamp("us", "UTC")), False),
    "nanoseconds": (pa.array([0, 1000, None], pa.timestamp("ns")), False),
    "vectors": (pa.array([[0.5, 1], None, [2, None]], pa.list_(pa.float32(), 2)), True),
    "coded": (pa.array(["a", "b", "a"]).dictionary_encode(), True),
    "coded none": (pa.nulls(3, pa.string()).dictionary_encode(), False),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("library", ["arrow", "pandas", "polars"])
def test_a_table_is_stored_as_its_values_would_be(name, library):
    column, stays_arrow = COLUMNS[name]
    table = pa.table({"n": [0, 1, 2], "x": column})
    given = table = pa.concat_tables([table[1:], table[:0], table])
    if library == "pandas":
        given = table.to_pandas().set_index("n")
        if pa.types.is_nested(column.type):
            given["x"] = table["x"].to_pylist()
    elif library == "polars":
        given = pytest.importorskip("polars").from_arrow(table)
        stays_arrow &= name != "coded"  # Arrow cannot cast a dictionary of views
    if library != "pandas":
        assert bool(TableRows(given).as_arrow()) == stays_arrow
    ours, by_values = Pipe(given).cache("table"), Pipe(list(Pipe(given))).cache("values")
    assert (repr(list(ours)), ours.schema) == (repr(list(by_values)), by_values.schema)


def test_an_edit_of_a_frame_is_seen_and_its_cuts_are_not():
    frame = pd.DataFrame({"n": [1, 2, 3], "text": pd.Series(["a", None, "c"], dtype=object)})
    assert TableRows(frame).as_arrow() and len(Pipe(frame).cache("x")) == 3
    table = pa.Table.from_pandas(frame)
    assert Pipe(pa.concat_tables([table[:1], table[1:]])).cache("x").is_warm()
    frame.loc[1, "text"] = "b"
    assert Pipe(frame).cache("x")[1] == {"n": 2, "text": "b"}
    assert Pipe(frame.rename(columns={"n": "m"})).cache("x")[1] == {"m": 2, "text": "b"}


def test_a_dict_of_columns_is_refused_and_any_other_dict_is_not():
    with pytest.raises(TypeError, match=r"dict of columns.*'a', 'b'.*pyarrow\.table"):
        Pipe({"a": [1, 2], "b": [3, 4]})
    assert list(Pipe({"a": "x.txt", "b": "y.txt"})) == ["a", "b"]


def test_an_iterator_that_rewinds_in_iter_is_gone_through_once():
    class Rewinding:
        def __iter__(self):
            self.left = [2, 1]
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            return self.left.pop()

    assert list(itertools.islice(Pipe(Rewinding()), 5)) == [1, 2]


def test_a_named_index_is_a_column():
    frame = pd.DataFrame({"id": ["a"], "n": [1]})
    assert list(Pipe(frame.set_index("id"))) == list(Pipe(frame)) == [{"id": "a", "n": 1}]


def test_a_long_list_of_small_and_large_items_keeps_its_order_and_numbering():
    items = [str(n) * (100 if 9000 < n < 17000 else 1) for n in range(30_000)]
    assert list(Pipe(items).cache("text")) == items
    assert list(Pipe(range(20_000)).cache("numbers")) == list(range(20_000))
    with pytest.raises(CachepipeError, match=r"row 30000.*from item 30000"):
        len(Pipe([*items, 1]).cache("mixed"))
