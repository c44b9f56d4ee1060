import pickle
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import Dataset, Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.pipe.mixing import mix
from tests.table.stored import store

WEIGHTS = st.lists(st.integers(0, 20), min_size=1, max_size=4).filter(any)


def numbered(stop, start=0):
    return Dataset.from_arrays(n=np.arange(start, stop))


def numbers(dataset):
    return dataset.to_numpy("n").tolist()


@settings(max_examples=40)
@given(st.integers(0, 60), WEIGHTS, st.integers(0, 2**70), st.sampled_from([None, "n"]))
def test_a_split_has_each_row_once_and_in_order(length, weights, seed, by):
    fractions = [weight / sum(weights) for weight in weights]
    try:
        sides = list(map(numbers, numbered(length).split(fractions, seed=seed, by=by)))
    except ValueError as error:
        assert re.search(r"sides of .*\b0\b.* rows", str(error))
        assert by or min(filter(None, fractions)) * length < 1
        return
    assert sorted(n for side in sides for n in side) == list(range(length))
    for side, fraction in zip(sides, fractions, strict=True):
        assert side == sorted(side) and bool(fraction) == bool(side)
        assert by or abs(len(side) - fraction * length) < 1


def test_the_choices_never_change():
    assert numbers(numbered(20).split([0.8, 0.2], seed=1)[1]) == [14, 16, 18, 19]
    assert numbers(numbered(20).split([0.8, 0.2], seed=1, by="n")[1]) == [1, 7, 14, 15]
    mixed = mix([numbered(10), numbered(12, 10)], [1, 1], length=8, seed=1)
    assert numbers(mixed) == [3, 10, 4, 11, 5, 10, 8, 11]


def test_a_value_keeps_its_side_whatever_is_around_it(tmp_path):
    rows = [{"user": f"u{n % 40}" if n % 9 else None, "n": n} for n in range(200)]

    def tested(dataset):
        train, test = ({row["user"] for row in s} for s in dataset.split([0.7, 0.3], by="user"))
        assert not train & test
        return test

    whole = store(tmp_path, rows, batch_rows=50)
    assert 4 < len(expected := tested(whole)) < 20
    assert tested(whole.shuffle()) == tested(whole.map(dict)) == expected
    assert tested(whole[:20]) == expected & {row["user"] for row in rows[:20]}


def test_equal_numbers_of_two_types_take_one_side():
    floats = Dataset.from_arrays(n=np.arange(50, dtype="f4"))
    halves = [numbers(each.split([0.5, 0.5], by="n")[0]) for each in (floats, numbered(50))]
    assert halves[0] == halves[1]


def test_a_functions_values_need_no_common_type():
    def by_group(group):
        return numbered(40).map(lambda row: {"g": group(row[0])}).split([0.5, 0.5], by="g")[0]

    mixed = [row["g"] for row in by_group(lambda n: n if n % 2 else str(n))]
    assert [g for g in mixed if isinstance(g, int)] == [r["g"] for r in by_group(int) if r["g"] % 2]
    with pytest.raises(TypeError, match="Cannot split by 'g'"):
        by_group(lambda n: object())


def test_sides_have_their_shares_and_seeds_are_independent():
    first, second = (
        set(numbers(numbered(8000).split([0.5, 0.5], by="n", seed=s)[0])) for s in (0, 1)
    )
    assert abs(len(first) - 4000) < 200 and abs(len(first & second) - 2000) < 200


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"fractions": 0.1}, TypeError, "list of numbers"),
        ({"fractions": {"train": 1}}, TypeError, "list of numbers"),
        ({"fractions": [80, 20]}, ValueError, "add up to 100"),
        ({"fractions": [1.5, -0.5]}, ValueError, "not negative"),
        ({"fractions": [float("nan"), 1]}, ValueError, "finite"),
        ({"fractions": [1], "by": "m"}, ValueError, "no column 'm'"),
        ({"fractions": [1], "by": len}, TypeError, "name of one column"),
        ({"fractions": [1], "seed": None}, TypeError, "seed"),
    ],
)
def test_a_bad_split(arguments, error, words):
    with pytest.raises(error, match=words):
        numbered(4).split(**arguments)


@settings(max_examples=40)
@given(WEIGHTS, st.integers(1, 12), st.none() | st.integers(0, 80))
def test_a_mix_keeps_shares_passes_and_order(weights, size, length):
    datasets = [numbered(100 * at + size + at, 100 * at) for at in range(len(weights))]
    mixed = numbers(mix(datasets, weights, length=length))
    assert len(mixed) == (sum(map(len, datasets)) if length is None else length)
    for at, (dataset, weight) in enumerate(zip(datasets, weights, strict=True)):
        own = [n for n in mixed if n // 100 == at]
        assert abs(len(own) - len(mixed) * weight / sum(weights)) < 1
        passes = len(own) // len(dataset)
        whole, sample = own[: passes * len(dataset)], own[passes * len(dataset) :]
        assert whole == numbers(dataset) * passes and sample == sorted(set(sample))
        so_far = np.cumsum([n // 100 == at for n in mixed])
        assert np.all(abs(so_far - np.linspace(0, len(own), len(mixed) + 1)[1:]) <= 1.5)


def test_a_batch_of_a_mix_is_that_of_its_rows(tmp_path):
    first = store(tmp_path, [{"ids": [n] * n, "text": "a"} for n in range(7)])
    second = store(tmp_path, [{"text": "b", "ids": [-n] * (n % 3)} for n in range(5)])
    narrow = store(
        tmp_path,
        [{"ids": [1], "text": "c"}],
        schema=pa.schema({"ids": pa.list_(pa.int8()), "text": pa.string()}),
    )
    for datasets in [first, second], [first, second, narrow]:
        mixed = mix(datasets, [1] * len(datasets))
        for rows in range(12), [7, 0, 3, 3], [0, 1]:
            batch = mixed.take(rows)
            assert batch["ids"].tolist() == [mixed[n]["ids"] for n in rows]
            assert batch["text"] == [mixed[n]["text"] for n in rows]


@pytest.mark.parametrize(
    ("datasets", "weights", "error", "words"),
    [
        (numbered(2), [1], ValueError, "list of one or more"),
        ([Pipe([1])], [1], TypeError, "not Pipe"),
        ([numbered(2)], [1, 2], ValueError, "not 2 for 1"),
        ([numbered(2)], [0], ValueError, "not all zero"),
        ([numbered(2), numbered(0)], [1, 1], ValueError, r"datasets\[1\] is empty"),
        ([numbered(2), Dataset.from_arrays(m=[1])], [1, 1], ValueError, "select_columns"),
    ],
)
def test_a_bad_mix(datasets, weights, error, words):
    with pytest.raises(error, match=words):
        mix(datasets, weights)


def test_an_empty_dataset_may_have_the_weight_zero():
    assert Counter(numbers(mix([numbered(0), numbered(2)], [0, 1], length=4))) == {0: 2, 1: 2}


@pytest.mark.parametrize(
    "make",
    [
        lambda ds, seed: ds.split([0.5, 0.5], seed=seed)[0],
        lambda ds, seed: ds.split([0.5, 0.5], seed=seed, by="text")[0],
        lambda ds, seed: mix([ds[:20], ds[20:].map(dict)], [1, 2], length=20, seed=seed),
    ],
)
def test_views_pickle_without_rows_and_have_stable_keys(make):
    def view(seed=0):
        return make(Pipe([{"text": f"{n:01000}"} for n in range(40)]).cache("texts"), seed)

    assert len(data := pickle.dumps(view())) < 2500
    assert list(Pipe(view()).cache("copy")) == list(view())
    assert Pipe(pickle.loads(data)).cache("copy").is_warm()
    assert cached_of(view(0).cache("copy")).key() != cached_of(view(1).cache("copy")).key()
