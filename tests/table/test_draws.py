"""The random numbers of `map(fn, rng=...)`."""

import pickle
import random

import numpy as np
import pytest

from cachepipe import Dataset, Pipe, concat
from tests.streaming.buckets import even_files, stored


def noisy(row, rng):
    return {**row, "noise": [*row.get("noise", ()), int(rng.integers(2**50))]}


def by_globals(row):
    return {**row, "noise": [random.getrandbits(32), int(np.random.randint(2**32))]}


def numbered(stop, start=0):
    return Dataset.from_arrays(n=np.arange(start, stop)).map(lambda row: {"n": row[0]})


def pairs(batches):
    return [
        (n, *noise)
        for batch in batches
        for n, noise in zip(batch["n"].tolist(), batch["noise"].tolist(), strict=True)
    ]


def streamed(root):
    stored(root, "d", even_files(4, 6))
    return Dataset.from_cache("d").stream(1, window=2).map(noisy, rng=True)


VIEWS = {
    "plain": lambda root: numbered(24).map(noisy, rng=True),
    "global": lambda root: numbered(24).map(by_globals, rng="global"),
    "twice": lambda root: numbered(24).map(noisy, rng=True).map(noisy, rng=True),
    "joined": lambda root: concat(
        [numbered(9).map(noisy, rng=True), numbered(24, 9).map(by_globals, rng="global")]
    ).shuffle(),
    "repeated": lambda root: numbered(2).map(noisy, rng=True).select([0, 1] * 12),
    "streamed": streamed,
}


@pytest.mark.parametrize("name", VIEWS)
def test_draws_hold_under_other_ranks_and_after_a_resume(root, name):
    ds = VIEWS[name](root)
    whole = pairs(ds.iter_batches(5, shuffle=True, epoch=2))
    begun = ds.iter_batches(6, shuffle=True, epoch=2)
    seen = pairs([next(begun)])
    for rank in range(3):
        resumed = pickle.loads(pickle.dumps(ds)).iter_batches(
            2, shuffle=True, rank=rank, world_size=3
        )
        resumed.load_state_dict(begun.state_dict())
        seen += pairs(resumed)
    assert sorted(seen) == sorted(whole)

    others = pairs(ds.iter_batches(5, epoch=1)) + pairs(ds.iter_batches(5, epoch=2, seed=1))
    for rank in range(5):  # One row comes again as padding.
        others += pairs(ds.iter_batches(2, shuffle=True, rank=rank, world_size=5))
    noises = [noise for _, *each in whole + others for noise in each]
    assert len(set(noises)) == len(noises)


@pytest.mark.parametrize("name", ["plain", "global", "joined"])
def test_a_cache_has_the_draws_of_seed_0_and_other_reads_draw_afresh(root, name):
    ds = concat([VIEWS[name](root)] * 5)
    expected = pairs(ds.iter_batches(7))
    for cached in ds.cache("a"), Pipe(ds).map(dict, parallel=True).cache("b"):
        assert pairs(cached.iter_batches(7)) == expected
    reads = [ds[0], ds[0], next(iter(ds)), ds.__getitems__([0])[0]]
    assert len({row["noise"][0] for row in reads}) == 4


def test_rng_enters_the_key():
    def either(row, rng=None):
        return rng is None

    ds = Dataset.from_arrays(n=[1]).cache("one")
    for view in (lambda mapped: mapped), (lambda mapped: mapped[:]):
        assert list(view(ds.map(either)).cache("a")) == [True]
        assert list(view(ds.map(either, rng=True)).cache("a")) == [False]


def test_the_numbers_never_change():
    assert pairs(numbered(1).map(noisy, rng=True).iter_batches(1)) == [(0, 262019842027385)]


def test_spawned_generators_are_fixed_too():
    ds = numbered(3).map(
        lambda row, rng: {**row, "noise": [c.random() for c in rng.spawn(2)]}, rng=True
    )
    first = pairs(ds.iter_batches(3))
    assert first == pairs(ds.iter_batches(1))
    assert len({noise for _, *each in first for noise in each}) == 6


def test_the_global_generators_are_restored_even_after_an_error():
    def failing(row):
        by_globals(row)
        raise KeyError

    random.seed(1)
    np.random.seed(1)
    expected = by_globals({})
    random.seed(1)
    np.random.seed(1)
    with pytest.raises(KeyError) as raised:
        next(numbered(2).map(failing, rng="global").iter_batches(2))
    assert by_globals({}) == expected
    assert "failing" in raised.value.__notes__[0]


def test_what_chooses_rows_is_the_same_in_every_process():
    def chosen():
        ds = numbered(40).map(noisy, rng=True)
        sized = ds.map(lambda row: {**row, "size": row["noise"][0]})
        kept = ds.filter(lambda row: row["noise"][0] % 2)
        epochs = (
            kept.iter_batches(3),
            *(sized.iter_batches(3, **{name: "size"}) for name in ("bucket_by", "weights")),
        )
        return list(map(pairs, epochs))

    assert chosen() == chosen()


def test_bad_arguments():
    with pytest.raises(TypeError, match="True, False or"):
        numbered(1).map(noisy, rng=np.random.default_rng())
    with pytest.raises(ValueError, match="no batch_size"):
        numbered(1).map(noisy, rng=True, batch_size=2)
