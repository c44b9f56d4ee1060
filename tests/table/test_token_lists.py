import enum
import random

import numpy as np
import pytest

from cachepipe.arrow import infer, token_lists
from cachepipe.arrow.types import Misfit

ODD = [
    True,
    None,
    0.5,
    2**31,
    -(2**31) - 1,
    2**70,
    np.int8(3),
    enum.IntEnum("E", "a").a,
    "",
    b"",
    [],
]


def lists():
    rng = random.Random(0)
    ends = [-(2**31), 2**31 - 1, 0, ord("["), ord("i")]
    return [[], ends, *(rng.choices(range(50_000), k=rng.randrange(60)) for _ in range(40)), []]


def outcome(values):
    try:
        array = infer.infer(values)
    except Misfit as misfit:
        return str(misfit)
    return array.type, array.to_pylist()


def test_plain_ints_take_the_fast_path():
    assert token_lists.small_ints(lists()).to_pylist() == [n for each in lists() for n in each]


@pytest.mark.parametrize("odd", [7, *ODD], ids=repr)
def test_the_result_is_that_of_the_general_path(odd, monkeypatch):
    cases = [[*lists(), [1, odd, 2]], [*lists(), None, [odd]], [*lists(), (odd,)]]
    fast = list(map(outcome, cases))
    monkeypatch.setattr(infer, "small_ints", lambda lists: None)
    assert fast == list(map(outcome, cases))
