import itertools
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.engine.ops.unique import DigestSet
from tests.support.files import tar_of

DOCS = [{"id": n, "text": text} for n, text in enumerate(["a", "b", "a", None, "B", None])]


def test_the_digest_set_keeps_the_first_of_each_through_collisions_and_growth():
    random = np.random.default_rng(0)
    # Few values in the low half, so that many digests want one slot.
    digests = np.stack([random.integers(0, 200, 9000) * 37, random.integers(1, 30, 9000)], axis=1)
    seen = DigestSet()
    cuts = np.cumsum([0, *[1, 30, 869] * 10])  # few at a time, and many
    kept = [n + s for s, e in pairwise(cuts) for n in seen.add(digests[s:e].astype(np.uint64))]
    assert kept == sorted(np.unique(digests, axis=0, return_index=True)[1])


@pytest.mark.parametrize("is_stored", [False, True])
def test_unique_by_a_column_a_function_or_the_whole_item(is_stored):
    docs = Pipe(Pipe(DOCS).cache("docs") if is_stored else DOCS)
    by_text = docs.unique("text")
    assert [row["id"] for row in by_text] == [row["id"] for row in by_text] == [0, 1, 3, 4]
    assert list(by_text.cache("by_text")) == list(by_text)
    assert [row["id"] for row in docs.unique(lambda row: str(row["text"]).lower())] == [0, 1, 3]
    assert list(docs.concat(DOCS[::-1]).unique()) == DOCS


def test_unique_keeps_a_datasets_names_and_types():
    pairs = Dataset.from_arrays(label=np.array([1, 1, 2], np.int8), text=["a", "a", "b"])
    kept = Pipe(pairs).unique("text").cache("kept")
    assert (list(kept), kept.schema) == ([(1, "a"), (2, "b")], pairs.schema)


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
def test_a_member_is_its_bytes(server, layout):
    archives = [{"a": b"1", "b": b"2", "c": b"1"}, {"a": b"3", "d": b"2"}]
    sources = [server.pinned(f"{n}.tgz", tar_of(each)) for n, each in enumerate(archives)]
    members = Pipe(sources).download().extract(layout=layout)
    for by, expected in [(None, b"123"), ("data", b"123"), ("name", b"1212")]:
        assert b"".join(members.unique(by).map(lambda m: m.read(), parallel=True)) == expected
    # After it, a batch spans the archives.
    assert list(members.unique().map(lambda b: [len(b)] * len(b), batch_size=9)) == [3] * 3
    assert "as unique() sees the items of all sources" in members.unique().cache("x").explain()


def test_unique_names_what_it_cannot_compare():
    with pytest.raises(CachepipeError, match=r"'txt', which item 0 does not have.* mean 'text'"):
        list(Pipe(DOCS).unique("txt"))
    with pytest.raises(CachepipeError, match=r"item 1: a complex cannot be.*Give it a function"):
        list(Pipe([1, 1j]).unique())
    with pytest.raises(TypeError, match="For several columns"):
        Pipe(DOCS).unique(["id", "text"])


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(0, 99), max_size=7), max_size=12),
    st.integers(1, 6),
    st.sampled_from([None, 0, -1]),
    st.booleans(),
    st.booleans(),
)
def test_pack_joins_and_cuts(lists, length, separator, drop_last, is_arrow):
    tail = [] if separator is None else [separator]
    flat = list(itertools.chain.from_iterable(each + tail for each in lists))
    cuts = [flat[start : start + length] for start in range(0, len(flat), length)]
    rows = [{"ids": each, "other": "x"} for each in lists]
    arrays = Dataset.from_arrays(ids=pa.array(lists, pa.list_(pa.uint8())))
    packed = Pipe(arrays if is_arrow else rows).pack(
        "ids", length, separator=separator, drop_last=drop_last
    )
    assert list(packed) == [{"ids": c} for c in cuts if len(c) == length or not drop_last]


def test_packed_rows_keep_their_type_and_batch_as_one_array():
    rows = Pipe([{"ids": np.arange(n, dtype=np.uint16)} for n in range(6)])
    blocks = rows.pack("ids", 4, separator=np.int64(50256)).cache("blocks")
    ids = blocks.take(range(2))["ids"]
    assert (ids.dtype, ids.tolist()) == (np.uint16, [[50256, 0, 50256, 0], [1, 50256, 0, 1]])
    typed = rows.pack("ids", 4).cache("typed", schema={"ids": pa.list_(pa.int32())})
    assert typed.schema.types == [pa.list_(pa.int32())]


@pytest.mark.parametrize("separator", [None, 9])
@pytest.mark.parametrize("empty", [np.array([]), [], ()], ids=repr)
def test_an_empty_row_has_no_say_in_the_type(empty, separator):
    ids, nothing = [{"ids": np.array([5, 6, 7], "u2")}], [{"ids": empty}] * 2
    end = [] if separator is None else [separator]
    expected = [*end, *end, 5, 6, 7, *end, *end, *end]
    for pipe in Pipe(nothing + ids + nothing), Pipe(nothing).concat(ids).concat(nothing):
        packed = pipe.pack("ids", 1, separator=separator).cache("packed").to_numpy("ids")
        assert (packed.dtype, packed.ravel().tolist()) == ("u2", expected)
    alone = Pipe(nothing).pack("ids", 1, separator=separator)
    assert [row["ids"] for row in alone] == [[each] for each in end * 2]


def test_pack_widens_without_rounding():
    def packed(*lists):
        return [row["ids"] for row in Pipe([{"ids": each} for each in lists]).pack("ids", 2)]

    assert packed([1], [0.5]) == [[1, 0.5]]
    with pytest.raises(CachepipeError, match="cannot join the numbers from item 1"):
        packed([2**53 + 1], [0.5])


@pytest.mark.parametrize("odd", [None, "text", 5, [1, None], [[1]], ["a"]])
def test_pack_names_a_row_that_is_no_list_of_numbers(odd):
    with pytest.raises(CachepipeError, match=r"flat list of numbers in the column 'ids'.*item 2"):
        list(Pipe([{"ids": [1]}, {"ids": [2]}, {"ids": odd}]).pack("ids", 2))


def test_every_argument_is_in_the_key():
    rows = Pipe([{"a": [1, 2, 3], "b": [4]}, {"a": [1, 2, 3], "b": [5]}])
    pipes = [
        *(rows.unique(by) for by in (None, "a", "b")),
        *(rows.pack(*given) for given in [("a", 2), ("a", 4), ("b", 2)]),
        *(rows.pack("a", 4, **given) for given in [{"separator": 0}, {"drop_last": False}]),
        *(rows.map_batches(lambda b: {"n": [len(b)]}, arrow=arrow) for arrow in (False, True)),
        rows.map_batches(lambda b: {"n": [len(b)]}, batch_size=1),
    ]
    for pipe in pipes:
        assert not pipe.cache("x").is_warm()
        assert list(pipe.cache("x")) == list(pipe)
