"""How an epoch's rows are dealt: evenly, by weight and within a budget."""

import itertools
import json
from collections import Counter
from operator import length_hint

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import Dataset
from tests.streaming.buckets import even_files, numbers, stored


def of_ranks(ds, size, world, state=None, **options):
    """Return each rank's batches of row numbers, and the states before each step and at the end."""
    dealt = []
    for rank in reversed(range(world)):
        batches = ds.iter_batches(size, rank=rank, world_size=world, **options)
        if state:
            batches.load_state_dict(json.loads(json.dumps(state)))
        own, states, hints = [], [batches.state_dict()], [length_hint(batches)]
        for batch in batches:
            own.append(batch["n"].tolist())
            states.append(batches.state_dict())
            hints.append(length_hint(batches))
        assert hints == list(range(len(own), -1, -1))
        assert all(0 < len(rows) <= size for rows in own)
        dealt.insert(0, own)
    return dealt, states


def rows_in(dealt):
    return sorted(n for own in dealt for rows in own for n in rows)


def check_resuming(ds, size, world, **options):
    dealt, states = of_ranks(ds, size, world, **options)
    for step, state in enumerate(states):
        assert of_ranks(ds, size, world, state, **options)[0] == [own[step:] for own in dealt]
    return dealt, states


def timed(seconds):
    return Dataset.from_arrays(n=np.arange(len(seconds)), seconds=np.asarray(seconds))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_without_shuffle_each_row_comes_once_and_ranks_have_as_many_batches(root, is_streamed):
    stored(root, "d", even_files(4, 5))
    whole = Dataset.from_cache("d").stream(1) if is_streamed else Dataset.from_cache("d")
    for length, size, world in itertools.product(range(15), (1, 2, 3), (1, 2, 4)):
        ds, steps = whole[:length], -(-length // (size * world))
        if steps * world <= length:
            dealt, _ = check_resuming(ds, size, world)
            assert rows_in(dealt) == list(range(length))
            assert {len(own) for own in dealt} == {steps}
            continue
        for rank in range(world):
            with pytest.raises(ValueError, match=r'"pad".*"exact"'):
                next(ds.iter_batches(size, rank=rank, world_size=world))
        padded, states = of_ranks(ds, size, world, remainder="pad")
        assert of_ranks(ds, size, world, states[0])[0] == padded


@settings(max_examples=120)
@given(
    seconds=st.lists(st.sampled_from([0, 0.1, 0.3, 1, 2.5, 3]), min_size=1, max_size=24),
    size=st.integers(1, 9),
    world=st.integers(1, 4),
    shuffle=st.booleans(),
    remainder=st.sampled_from(["pad", "drop", "exact"]),
    max_total=st.sampled_from([3, 4.5, 10]),
)
def test_batches_keep_to_a_budget(seconds, size, world, shuffle, remainder, max_total):
    ds, every_row = timed(seconds), list(range(len(seconds)))
    options = {"bucket_by": "seconds", "max_total": max_total, "shuffle": shuffle}
    dealt, states = check_resuming(ds, size, world, remainder=remainder, **options)
    for rows in itertools.chain(*dealt):
        assert len(rows) * max(seconds[n] for n in rows) <= max_total

    alone = len(of_ranks(ds, size, 1, epoch=1, **options)[0][0])
    steps = -(-alone // world)
    can_split = steps * world <= len(seconds)
    if can_split or remainder == "exact":
        assert rows_in(dealt) == every_row
    if can_split or remainder == "pad":
        assert {len(own) for own in dealt} == {steps}
        assert sorted(set(rows_in(dealt))) == every_row
        rest, _ = of_ranks(ds, size, 3, states[1], remainder="exact", **options)
        assert sorted({*rows_in(rest), *rows_in(own[:1] for own in dealt)}) == every_row
    elif remainder == "drop":
        assert {len(own) for own in dealt} == {steps - 1}


def test_a_budget_is_filled_with_other_batches_in_each_epoch():
    seconds = np.random.RandomState(0).lognormal(1, 0.6, 5000).clip(max=30)
    options = {"bucket_by": "seconds", "max_total": 100, "shuffle": True}
    first, second = (of_ranks(timed(seconds), 500, 1, epoch=n, **options)[0][0] for n in (0, 1))
    assert len(first) == len(second) < 1.1 * seconds.sum() / 100
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < len(first) / 4


def test_numbers_are_lengths():
    for ds in timed([2.5, 0.5, 2.25, 0.75]), timed([9, 1, 8, 2]), timed([9, 1, 8, 2]).map(tuple):
        assert numbers(ds.iter_batches(2, bucket_by="seconds")) == [1, 3, 2, 0]
    with_none = Dataset.from_arrays(n=[0, 1], seconds=[1.5, None])
    assert numbers(with_none.iter_batches(2, bucket_by="seconds")) == [1, 0]


@pytest.mark.parametrize(
    "buckets", [{}, {"bucket_by": "seconds"}, {"bucket_by": "seconds", "max_total": 12}]
)
def test_rows_are_drawn_by_weight_anew_in_each_epoch(buckets):
    ds = timed(np.arange(2000) % 4)
    options = {"weights": "seconds", **buckets}
    first, second = (of_ranks(ds, 50, 1, epoch=n, **options)[0] for n in (0, 1))
    assert len(rows_in(first)) == 2000 and rows_in(first) != rows_in(second)
    assert len(first[0]) == len(second[0])
    counts = np.bincount(np.array(rows_in(first)) % 4)
    assert counts[0] == 0 and counts[1:] / 2000 == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=0.03)
    assert of_ranks(ds, 50, 1, **options | {"weights": [0, 2, 4, 6] * 500})[0] == first
    check_resuming(ds[:30], 4, 2, **options)


def test_balance_makes_values_equally_likely():
    labels = ["common"] * 2900 + ["rare"] * 90 + [None] * 10
    batches = Dataset.from_arrays(label=labels).iter_batches(100, balance="label")
    counts = Counter(label for batch in batches for label in batch["label"])
    assert list(counts.values()) == pytest.approx([1000] * 3, abs=90)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1]}, "each of the 2 rows"),
        ({"weights": [1, -1]}, "not negative"),
        ({"weights": [0, 0]}, "not all zero"),
        ({"weights": [1, 1], "balance": "n"}, "not both"),
        ({"max_total": 5}, "needs bucket_by"),
        ({"bucket_by": "n", "max_total": 0}, "above 0"),
        ({"bucket_by": "n", "max_total": 0.5}, "longest row has a length of 1 "),
        ({"bucket_by": "seconds"}, "NaN"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        timed([1, np.nan]).iter_batches(1, **options)


def test_a_state_of_other_weights_or_another_budget_is_refused():
    ds, common = timed([1, 2]), {"shuffle": True, "bucket_by": "n"}
    kinds = [{}, {"weights": [1, 2]}, {"weights": [2, 1]}, {"max_total": 2}, {"max_total": 3}]
    for saved, loaded in itertools.permutations(kinds, 2):
        state = ds.iter_batches(1, **common, **saved).state_dict()
        with pytest.raises(ValueError, match="another order"):
            ds.iter_batches(1, **common, **loaded).load_state_dict(state)
