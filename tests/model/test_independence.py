"""Seeded steps choose independently of each other, even when all have the same seed."""

import math
from collections import Counter
from itertools import combinations

import pytest

from cachepipe import Dataset, ReservoirBuffer, mix

ROWS, BINS, SEEDS = 4000, 20, (0, 1, 7)
# Chance exceeds each of these limits less than once in a million times.
MOST_CHI_SQUARE, MOST_DEVIATIONS = 65, 5


def numbers():
    return Dataset.from_arrays(n=list(range(ROWS)))


def reservoir(ds, seed):
    buffer = ReservoirBuffer(len(ds) // 10, seed)
    buffer.update(ds)
    return buffer.dataset


def first_batch(ds, seed, epoch=0):
    batch = next(ds.iter_batches(len(ds) // 10, shuffle=True, seed=seed, epoch=epoch))
    return Dataset.from_arrays(n=batch["n"])


# Each keeps all the rows, or most.
STEPS = {
    "shuffle": lambda ds, seed: ds.shuffle(seed),
    "shuffle twice": lambda ds, seed: ds.shuffle(seed).shuffle(seed),
    "shuffle and cut": lambda ds, seed: ds.shuffle(seed)[:-1],
    "shuffle and cache": lambda ds, seed: ds.shuffle(seed).cache("shuffled"),
    "split": lambda ds, seed: ds.split([0.999, 0.001], seed=seed)[0],
    "split by": lambda ds, seed: ds.split([0.8, 0.2], seed=seed, by="n")[0],
    "mix": lambda ds, seed: mix([ds], [1], length=len(ds) - 2, seed=seed),
}
# Each picks a tenth of the rows.
PICKS = {
    "shuffle": lambda ds, seed: ds.shuffle(seed)[: len(ds) // 10],
    "split": lambda ds, seed: ds.split([0.9, 0.1], seed=seed)[1],
    "split by": lambda ds, seed: ds.split([0.9, 0.1], seed=seed, by="n")[1],
    "mix": lambda ds, seed: mix([ds], [1], length=len(ds) // 10, seed=seed),
    "reservoir": reservoir,
    "epoch": first_batch,
    "next epoch": lambda ds, seed: first_batch(ds, seed, epoch=1),
}


def values(ds):
    return ds.to_numpy("n").tolist()


def assert_spread(picked, order):
    """Hold that a tenth of `order` was picked, and evenly from all along it."""
    bin_of = {n: at * BINS // len(order) for at, n in enumerate(order)}
    counts, even = Counter(bin_of[n] for n in picked), len(order) / 10 / BINS
    assert sum((counts[at] - even) ** 2 / even for at in range(BINS)) < MOST_CHI_SQUARE


def assert_unrelated(first, second):
    """Hold that two picks share as many rows as chance would give them."""
    by_chance = len(first) * len(second) / ROWS
    assert abs(len({*first} & {*second}) - by_chance) < MOST_DEVIATIONS * math.sqrt(by_chance)


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("step", STEPS)
def test_a_pick_after_a_step_is_spread_over_the_rows(step, pick):
    for seed in SEEDS:
        view = STEPS[step](numbers(), seed)
        if step == pick == "split by":  # a value's side depends on the seed alone
            with pytest.raises(ValueError, match="seed"):
                PICKS[pick](view, seed)
            seed += 1
        picked = values(PICKS[pick](view, seed))
        assert_spread(picked, values(view))
        assert_spread(picked, sorted(values(view)))


@pytest.mark.parametrize("pick", [pick for pick in PICKS if pick != "split by"])
def test_a_shuffle_changes_what_is_picked(pick):
    for seed in SEEDS:
        views = [numbers(), numbers().shuffle(seed)]
        assert_unrelated(*(values(PICKS[pick](view, seed)) for view in views))


@pytest.mark.parametrize(("first", "second"), list(combinations(PICKS, 2)))
def test_two_picks_from_the_same_rows_are_unrelated(first, second):
    for seed in SEEDS:
        ours, theirs = (values(PICKS[pick](numbers(), seed)) for pick in (first, second))
        assert_unrelated(ours, theirs)
        assert_unrelated(ours, values(PICKS[second](numbers(), seed + 1)))


@pytest.mark.parametrize("pick", PICKS)
def test_a_seed_fixes_a_pick_and_another_seed_gives_an_unrelated_one(pick):
    picks = [values(PICKS[pick](numbers(), seed)) for seed in SEEDS]
    assert picks == [values(PICKS[pick](numbers(), seed)) for seed in SEEDS]
    for first, second in combinations(picks, 2):
        assert_unrelated(first, second)


def test_a_mix_samples_its_datasets_independently():
    twins = [numbers(), Dataset.from_arrays(n=list(range(ROWS, 2 * ROWS)))]
    picked = values(mix(twins, [1, 1], length=ROWS // 5))
    assert_unrelated([n for n in picked if n < ROWS], [n - ROWS for n in picked if n >= ROWS])
