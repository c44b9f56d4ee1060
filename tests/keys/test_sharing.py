"""Values that share objects: the work of a key, and its independence of what is shared."""

import random

import numpy as np
import pytest

from cachepipe import CachepipeError
from cachepipe.keys import Function, hasher, key_of
from cachepipe.keys.fingerprint import Fingerprint
from tests.keys.programs import visits


class Node:
    def __init__(self, *links):
        self.links = list(links)


def doubled(depth, leaf=0, pair=lambda below: [below, below]):
    for _ in range(depth):
        leaf = pair(leaf)
    return leaf


def web(size, label=0):
    nodes = [Node() for _ in range(size)]
    for node in nodes:
        node.links = list(nodes)
    nodes[-1].label = label
    return nodes


def unshared(value):
    return [unshared(item) for item in value] if isinstance(value, list) else value


SHAPES = {
    "lists": lambda leaf: doubled(60, leaf),
    "equal lists": lambda leaf: doubled(60, [leaf], lambda below: [[*below], [*below]]),
    "dicts": lambda leaf: doubled(60, leaf, lambda below: {"a": below, "b": below}),
    "objects": lambda leaf: doubled(30, leaf, lambda below: Node(below, below)),
    "sets": lambda leaf: doubled(40, leaf, lambda s: frozenset({(s, 1), (s, 2)})),
    "one table in many rows": lambda leaf: [[n, t] for t in [[leaf] * 5000] for n in range(5000)],
    "cycles": lambda leaf: web(30, leaf),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_work_follows_the_number_of_objects(shape):
    keys = []

    def take(leaf):
        value = shape(leaf)
        keys.append(key_of(Function(lambda _: value)))

    assert visits(lambda: take(1)) < 300_000
    take(1)
    take(2)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("large", ["a" * 2**20, np.zeros(2**17)], ids=["text", "array"])
def test_a_shared_buffer_is_hashed_a_few_times(large):
    fingerprint = Fingerprint()
    fingerprint.add([large] * 1000)
    assert fingerprint._stream.written * 128 < 20 * 2**20


def test_items_that_share_a_table_walk_it_a_few_times():
    table = list(range(5000))
    items = [Node(n, table) for n in range(100)]
    together, apart = Fingerprint(), Fingerprint()
    assert visits(lambda: together.add_items(items)) < 100_000
    for item in items:
        apart.add(item)
    assert together.hexdigest() == apart.hexdigest()


def test_an_item_that_is_changed_and_given_again_is_read_again():
    def digest(last):
        fingerprint, item = Fingerprint(), [0] * 5000
        for n in [0] * 50 + [last]:
            item[0] = n
            fingerprint.add(item)
        return fingerprint.hexdigest()

    assert digest(0) != digest(1)


@pytest.mark.parametrize("seed", range(30))
def test_sharing_never_changes_a_key(monkeypatch, seed):
    monkeypatch.setattr(hasher, "_FREE_REPEATS", 200)
    monkeypatch.setattr(hasher, "_REPEATS_PER_NEW_STEP", 1)
    rng = random.Random(seed)
    made = [[rng.randrange(2)] * rng.choice([1, 60, 126, 127, 600]) for _ in range(3)]
    for _ in range(6):
        made.append([*rng.choices(made, k=rng.randint(1, 3)), *[0] * rng.choice([0, 130])])
    assert key_of(made) == key_of(unshared(made))


def test_references_tell_which_value_is_repeated():
    first, second = [1] * 5000, [2] * 5000
    start = [first, second] * 30
    assert len({key_of([*start, last]) for last in (first, second, [3] * 5000)}) == 3


def test_a_web_of_sets_is_refused_and_does_not_hang(monkeypatch):
    monkeypatch.setattr("cachepipe.keys.fingerprint._MOST_WALKS_OF_A_MEMBER", 50)
    nodes = web(20)
    for node in nodes:
        node.links = set(node.links)
    with pytest.raises(CachepipeError, match=r"refer to each other.*key="):
        key_of(nodes)
