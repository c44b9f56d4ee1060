"""What stands in for `dataclass` and `re.compile`, held to those."""

import copy
import pickle
import re
from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from cachepipe.frozen import frozen, frozen_value
from cachepipe.patterns import regex


def classes(decorate):
    @decorate
    class Base:
        first: int
        last: tuple = field(default=(), kw_only=True)

    @decorate
    class Row(Base):
        made: tuple = field(default_factory=tuple)
        hidden: int = field(default=0, compare=False, repr=False)
        unhashed: object = field(default=None, hash=False)

        def __post_init__(self):
            if self.first < 0:
                raise ValueError

    return Row


CALLS = [
    ((1,), {}),
    ((), {"last": (2,), "first": 1}),
    ((1, (2,), 3, [4]), {"last": (5,)}),
    ((1,), {"hidden": 9}),
    ((1,), {"unhashed": {}}),
    ((), {}),
    ((-1,), {}),
    ((1,), {"first": 1}),
    ((1,), {"other": 1}),
    ((1, 2, 3, 4, 5), {}),
]


@pytest.mark.parametrize(("args", "named"), CALLS)
def test_a_frozen_value_behaves_as_a_frozen_dataclass(args, named):
    def outcome(cls):
        try:
            row = cls(*args, **named)
        except (TypeError, ValueError) as error:
            return type(error)
        plain, changed = cls(1), replace(row, first=7)
        return list(vars(row).items()), repr(row), hash(row), row == plain, row == 1, repr(changed)

    assert outcome(classes(frozen_value)) == outcome(classes(dataclass(frozen=True)))


@frozen
class Point:
    x: int


def test_a_frozen_object_is_copied_and_pickled_but_never_changed():
    point = Point(1)
    assert point != Point(1) and pickle.loads(pickle.dumps(point)).x == copy.copy(point).x == 1
    with pytest.raises(FrozenInstanceError):
        point.x = 2
    with pytest.raises(FrozenInstanceError):
        del point.x


def test_a_pattern_is_compiled_when_it_is_used():
    broken = regex("(")
    assert regex("a+", re.IGNORECASE).sub("-", "bAab") == "b-b"
    with pytest.raises(re.error):
        broken.match("")
