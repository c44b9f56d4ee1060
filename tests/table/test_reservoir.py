import pickle

import numpy as np
import pytest

from cachepipe.pipe.dataset import Dataset
from cachepipe.pipe.reservoir import ReservoirBuffer

STREAM = Dataset.from_arrays(n=np.arange(200))


def held(buffer):
    return [n for (n,) in buffer.dataset]


def test_every_row_is_equally_likely_to_be_held():
    trials, counts = 2000, np.zeros(20)
    for seed in range(trials):
        buffer = ReservoirBuffer(5, seed)
        for cut in (slice(0, 3), slice(3, 4), slice(4, 20)):
            buffer.update(STREAM[cut])
        assert len(set(held(buffer))) == 5
        counts[held(buffer)] += 1
    # Each count is binomial. 43.8 is the 99.9th percentile of chi-squared with 19 degrees.
    assert ((counts - trials / 4) ** 2 / (trials * 3 / 16)).sum() * 19 / 20 < 43.8


def test_the_sample_does_not_depend_on_how_rows_arrive():
    at_once, one_by_one = ReservoirBuffer(7, seed=3), ReservoirBuffer(7, seed=3)
    at_once.update(STREAM)
    for n in range(200):
        one_by_one.update(STREAM[n : n + 1])
        one_by_one.update(STREAM[:0])
    assert held(at_once) == held(one_by_one)
    assert (len(at_once), at_once.seen) == (7, 200)


def test_rows_keep_their_functions():
    buffer = ReservoirBuffer(4)
    assert list(buffer.dataset) == []
    buffer.update(STREAM[:2].map(lambda row: (-row[0],)))
    buffer.update(STREAM[2:3])
    assert held(buffer) == [0, -1, 2]


def test_a_checkpoint_carries_on_exactly():
    buffer, restored = ReservoirBuffer(7, seed=1), ReservoirBuffer(7)
    buffer.update(STREAM[:50].map(lambda row: row))
    saved = pickle.dumps(buffer.state_dict())
    buffer.update(STREAM[50:])
    restored.load_state_dict(pickle.loads(saved))
    restored.update(STREAM[50:])
    assert held(restored) == held(buffer)
    with pytest.raises(ValueError, match="max_size=7"):
        ReservoirBuffer(8).load_state_dict(buffer.state_dict())
