"""Steps that are given one seed must act as if each had been given its own."""

import itertools
import pickle

import numpy as np
import pytest

from cachepipe import Dataset, Pipe, ReservoirBuffer, concat, mix

ROWS = 4000


def numbered(length=ROWS):
    return Dataset.from_arrays(n=np.arange(length))


def numbers(dataset):
    return dataset.to_numpy("n")


def epoch_of(dataset, seed, epoch=0):
    return next(dataset.iter_batches(len(dataset), shuffle=True, seed=seed, epoch=epoch))["n"]


def reservoir(dataset, seed):
    buffer = ReservoirBuffer(len(dataset) // 2, seed)
    buffer.update(dataset)
    return buffer.dataset


def half_of_a_mix(dataset, seed, at):
    weights = [at == 0, at == 1]
    return numbers(mix([dataset, dataset], weights, length=len(dataset) // 2, seed=seed))


# Each chooses about half of the rows.
HALVES = {
    "shuffle": lambda ds, seed: numbers(ds.shuffle(seed)[: len(ds) // 2]),
    "split": lambda ds, seed: numbers(ds.split([0.5, 0.5], seed=seed)[0]),
    "split by": lambda ds, seed: numbers(ds.split([0.5, 0.5], seed=seed, by="n")[0]),
    "mix": lambda ds, seed: half_of_a_mix(ds, seed, 0),
    "second of a mix": lambda ds, seed: half_of_a_mix(ds, seed, 1),
    "reservoir": lambda ds, seed: numbers(reservoir(ds, seed)),
    "epoch 0": lambda ds, seed: epoch_of(ds, seed)[: len(ds) // 2],
    "epoch 1": lambda ds, seed: epoch_of(ds, seed, 1)[: len(ds) // 2],
}
VIEWS = {
    "shuffle": lambda ds, seed: ds.shuffle(seed),
    "shuffle, less a row": lambda ds, seed: ds.shuffle(seed)[:-1],
    "shuffle twice": lambda ds, seed: ds.shuffle(seed).shuffle(seed),
    "split": lambda ds, seed: ds.split([0.9, 0.1], seed=seed)[0],
    "both sides": lambda ds, seed: concat(ds.split([0.5, 0.5], seed=seed)),
    "mix": lambda ds, seed: mix([ds], [1], length=len(ds) - 10, seed=seed),
    "reservoir": reservoir,
}


def check_even(chosen, among):
    """Each tenth of the rows has its share of those chosen, to within five standard deviations."""
    for tenth in np.array_split(np.sort(among), 10):
        assert abs(np.isin(tenth, chosen).mean() - 0.5) < 5 * 0.5 / len(tenth) ** 0.5


@pytest.mark.parametrize("seed", [0, 7])
@pytest.mark.parametrize("first", VIEWS)
def test_no_step_undoes_the_one_before(first, seed):
    view = VIEWS[first](numbered(), seed)
    for half in HALVES.values():
        check_even(half(view, seed), numbers(view))


@pytest.mark.parametrize("seed", [0, 7])
def test_two_steps_choose_independently(seed):
    halves = [half(numbered(), seed) for half in HALVES.values()]
    for one, other in itertools.combinations(halves, 2):
        assert abs(np.isin(one, other).mean() - 0.5) < 0.05


def test_buffers_of_one_seed_merge_evenly():
    first, second = (reservoir(numbered(2 * ROWS)[at : at + ROWS], 0) for at in (0, ROWS))
    merged, resumed = ReservoirBuffer(ROWS // 2), ReservoirBuffer(ROWS // 2)
    merged.update(first[:5])
    resumed.load_state_dict(pickle.loads(pickle.dumps(merged.state_dict())))
    for buffer in merged, resumed:
        buffer.update(concat([first[5:], second]))
    check_even(numbers(merged.dataset), numbers(concat([first, second])))
    assert list(merged.dataset) == list(resumed.dataset)
    assert list(merged.dataset) == list(reservoir(concat([first, second]), 0))


def test_a_shuffle_is_the_same_for_equal_lengths_and_unrelated_for_others():
    order = numbers(numbered().shuffle())
    assert (numbers(Dataset.from_arrays(n=-np.arange(ROWS)).shuffle()) == -order).all()
    shorter = numbers(numbered(ROWS - 1).shuffle())
    assert np.isin(order[-400:], shorter[-400:]).mean() < 0.2


def test_a_longer_mix_has_the_rows_of_a_shorter_one():
    short, long = (numbers(mix([numbered()], [1], length=n)) for n in (100, 200))
    assert np.isin(short, long).all()


@pytest.mark.parametrize(("side", "fractions"), [(0, [0.5, 0.5]), (0, [0.9, 0.1]), (1, [0.5, 0.5])])
def test_a_side_is_not_split_by_the_same_column_and_seed(side, fractions):
    rows = numbered().split([0.8, 0.2], by="n")[side]
    with pytest.raises(ValueError, match=r"earlier split by 'n' with seed=0.*another seed"):
        rows.split(fractions, by="n")
    first, _ = rows.split(fractions, by="n", seed=1)
    assert abs(len(first) / len(rows) - fractions[0]) < 0.06


def test_a_split_by_value_is_not_refused_if_its_shares_hold():
    nearly_all = numbered(50_000).split([0.995, 0.005], by="n")[0]
    assert abs(len(nearly_all.split([0.5, 0.5], by="n")[0]) - 25_000) < 500
    for seed in range(200):
        assert all(map(len, numbered(40).split([0.5, 0.5], by="n", seed=seed)))


def test_an_empty_side_must_be_asked_for():
    with pytest.raises(ValueError, match=r"sides of \[4, 0\] rows.*larger fraction"):
        numbered(4).split([0.9, 0.1])
    with pytest.raises(ValueError, match="write stratify='label'"):
        Dataset.from_arrays(label=[1] * 100).split([0.9, 0.1], by="label")
    assert list(map(len, numbered(4).split([1, 0]))) == [4, 0]


@pytest.mark.parametrize(
    "derive",
    [
        lambda ds: ds.split([0.5, 0.5])[0].select_columns("n"),
        lambda ds: concat([numbered(2), ds.map(tuple)]),
        lambda ds: pickle.loads(pickle.dumps(ds)),
        lambda ds: ds.cache("copy")[1:],
        lambda ds: Pipe(Pipe([(1,)]).concat(ds).cache("first")).cache("second"),
        lambda ds: (len(cached := ds.cache("copy")) and cached).stream("1MB"),
    ],
)
def test_a_state_says_whether_its_rows_were_drawn(derive):
    drawn = derive(numbered(8).shuffle())
    state = derive(numbered(8)).iter_batches(2).state_dict()
    with pytest.raises(ValueError, match=r"load state \| \{'draws': 2\}"):
        drawn.iter_batches(2).load_state_dict(state)
    assert drawn.iter_batches(2).state_dict() == state | {"draws": 2}
    drawn.iter_batches(2).load_state_dict(state | {"draws": 2})


def test_a_state_over_a_shuffle_loads_over_its_stored_copy():
    batches = numbered(8).shuffle().cache("copy").iter_batches(2)
    next(batches)
    resumed = Dataset.from_cache("copy").iter_batches(2)
    resumed.load_state_dict(batches.state_dict())
    assert [batch["n"].tolist() for batch in resumed] == [batch["n"].tolist() for batch in batches]
