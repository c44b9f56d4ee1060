import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import Dataset, concat
from tests.table.stored import store


def of_lengths(lengths):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype("i4")
    ids = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], "i1"))
    return Dataset.from_arrays(ids=ids, n=np.arange(len(lengths)))


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


VALUES = {
    "lists": lambda n: [1] * n,
    "text": lambda n: "x" * n,
    "bytes": lambda n: b"x" * n,
    "lists of text": lambda n: ["x" * (9 - n)] * n,
    "frames": lambda n: np.zeros((n, 2)),
    "spectrograms": lambda n: np.zeros((2, n)),
    "some None": lambda n: None if n == 1 else [1] * n,
}


@pytest.mark.parametrize("kind", VALUES)
def test_shortest_first_in_any_view(tmp_path, kind):
    rows = [{"x": VALUES[kind](n), "n": n} for n in (5, 2, 7, 1, 3, 6, 4)]
    ds = store(tmp_path, rows)
    other = store(tmp_path, rows[::-1])
    for view in ds, ds.shuffle(), ds.map(dict), concat([other[:3], ds[:4]]):
        assert numbers(view.iter_batches(3, bucket_by="x")) == [[1, 2, 3], [4, 5, 6], [7]]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([{"a": 1, "b": 2}, {"c": 3}], pa.map_(pa.string(), pa.int8())),
        (["long", "a"], pa.large_string()),
    ],
)
def test_parquets_types_have_lengths(values, kind):
    ds = Dataset.from_arrays(x=pa.array(values, kind), n=[0, 1]).cache("typed")
    assert numbers(ds.iter_batches(2, bucket_by="x")) == [[1, 0]]


def test_rows_of_one_shape_keep_their_order(tmp_path):
    ds = Dataset.from_arrays(x=np.zeros((3, 4)), n=[0, 1, 2])
    for each in ds, ds.cache("fixed"):
        assert numbers(each.iter_batches(2, bucket_by="x")) == [[0, 1], [2]]


def test_padding_is_low_and_batches_are_fresh_on_lognormal_lengths():
    lengths = np.random.RandomState(0).lognormal(5, 1, 20_000).astype(int) + 1
    ds = of_lengths(lengths)
    first, second, again = (
        numbers(ds.iter_batches(32, shuffle=True, epoch=epoch, bucket_by="ids"))
        for epoch in (0, 1, 0)
    )
    longest = np.array([lengths[batch].max() for batch in first])
    assert 1 - lengths.sum() / (32 * longest.sum()) < 0.08
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < 0.15
    batch_of = {n: at for at, batch in enumerate(first) for n in batch}
    assert np.mean([batch_of[a] == batch_of[b] for a, b, *_ in second]) < 0.35
    assert first == again


@pytest.mark.parametrize("lengths", [[3] * 64, [int(1.2**n) + n for n in range(64)]])
def test_other_rows_meet_each_epoch_with_equal_or_distant_lengths(lengths):
    ds = of_lengths(lengths)
    first, second = (
        set(map(frozenset, numbers(ds.iter_batches(8, shuffle=True, epoch=e, bucket_by="ids"))))
        for e in (0, 1)
    )
    assert len(first & second) < 4


def test_the_order_never_changes():
    batches = of_lengths([1, 9, 2, 8, 3, 7, 4]).iter_batches(2, shuffle=True, bucket_by="ids")
    assert numbers(batches) == [[1, 3], [2, 0], [4, 5], [6]]


@settings(max_examples=50)
@given(
    st.lists(st.integers(0, 30), max_size=40),
    st.integers(1, 5),
    st.booleans(),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.integers(0, 5),
)
def test_a_state_loads_under_any_world_size(lengths, size, shuffle, worlds, steps):
    ds = of_lengths(lengths)

    def ranks(world):
        options = {"shuffle": shuffle, "remainder": "exact", "bucket_by": "ids"}
        return [ds.iter_batches(size, rank=r, world_size=world, **options) for r in range(world)]

    before, after = map(ranks, worlds)
    seen = [batch for rank in before for batch in numbers(itertools.islice(rank, steps))]
    for rank in after:
        rank.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
        seen += numbers(rank)
    assert sorted(itertools.chain(*seen)) == list(range(len(lengths)))
    alone = numbers(ranks(1)[0])
    assert all(batch in seen for batch in alone[: -max(worlds)])


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        ((2, "a"), (2, None), "bucket_by="),
        ((2, "a"), (2, "b"), "bucket_by="),
        ((2, "a"), (3, "a"), "batch_size="),
    ],
)
def test_a_state_of_other_batches_is_refused_in_both_directions(one, other, words):
    ds = Dataset.from_arrays(a=["x"] * 6, b=["y"] * 6)
    both = [ds.iter_batches(size, bucket_by=column) for size, column in (one, other)]
    for saver, loader in itertools.permutations(both):
        with pytest.raises(ValueError, match=words):
            loader.load_state_dict(saver.state_dict())


def test_a_function_measures_the_rows_once_for_all_epochs():
    calls = []
    ds = of_lengths([2, 1]).map(lambda row: calls.append(row) or row)
    for epoch in range(3):
        ds.iter_batches(2, epoch=epoch, bucket_by="ids")
    assert len(calls) == 2


def test_a_column_that_has_no_lengths():
    with pytest.raises(ValueError, match="'n' holds bool"):
        Dataset.from_arrays(n=[True]).iter_batches(1, bucket_by="n")
    with pytest.raises(ValueError, match="Did you mean 'ids'"):
        of_lengths([1]).iter_batches(1, bucket_by="id")
    with pytest.raises(TypeError, match="name of one column"):
        of_lengths([1]).iter_batches(1, bucket_by=len)
