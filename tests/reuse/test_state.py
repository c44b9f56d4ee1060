"""A function that keeps state is given all its items, whether or not it says so."""

import hashlib
import itertools
import random

import numpy as np
import pytest

from cachepipe import Pipe
from tests.reuse.helpers import rebuilt


def numbering():
    count = itertools.count()
    return lambda word: next(count)


def with_previous():
    last = ""

    def pair(word):
        nonlocal last
        both, last = last + word, word
        return both

    return pair


def in_brackets():
    """Its state is back at the start after each bracket, and at the end."""
    stack = []

    def depth(word):
        stack.append(word) if word == "(" else stack.pop() if word == ")" else None
        return len(stack)

    return depth


def in_a_large_table():
    table = dict.fromkeys([*map(str, range(999)), *"ab()cdx"], 0)

    def seen(word):
        table["0"] += 1
        return table["0"]

    return seen


def drawing():
    rng = np.random.default_rng(1)
    return lambda word: float(rng.random())


def drawing_through_a_library():
    import statistics

    random.seed(1)
    return lambda word: statistics.NormalDist().samples(1)[0]


def late():
    """It keeps state only from an item on that the first build never saw."""
    marks = []
    return lambda word: (word == "x" and marks.append(word)) or len(marks)


@pytest.fixture(autouse=True)
def unseeded_afterwards():
    yield
    random.seed()


@pytest.mark.parametrize("key", [None, "v1"])
@pytest.mark.parametrize(
    "new",
    [
        numbering,
        with_previous,
        in_brackets,
        in_a_large_table,
        drawing,
        drawing_through_a_library,
        late,
    ],
)
def test_a_function_that_keeps_state_gives_the_rows_of_an_empty_cache(calls, new, key):
    def make(words):
        return Pipe(list(words)).map(new(), key=key).cache("x")

    len(make("ab(c)d"))
    rebuilt(lambda: make("x(ab)cd"), calls)
    rebuilt(lambda: make("dcba"), calls)


def test_what_has_no_digest_under_a_key_may_be_state(calls):
    def make(words):
        running = hashlib.md5()
        pipe = Pipe(words).map(lambda word: running.update(word) or running.hexdigest(), key="v1")
        return pipe.cache("x")

    len(make([b"a", b"b"]))
    rebuilt(lambda: make([b"b", b"a"]), calls)


def test_the_stages_around_one_that_keeps_state_are_still_reused(calls):
    def make(numbers):
        before = Pipe(numbers).map(lambda n: calls(f"before{n}") or n, parallel=1)
        after = before.filter((lambda seen: lambda n: not seen.add(n))(set()))
        return after.map(lambda n: calls(f"after{n}") or n).cache("x")

    len(make(range(99)))
    len(make(range(100)))  # the first build did not know where to cut until its first item
    assert rebuilt(lambda: make(range(101)), calls) == ["after100", "before100"]


@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"key": "v1"}])
def test_what_the_build_of_a_parent_filled_in_is_part_of_a_result(calls, options):
    def make(words):
        ids = {}
        parent = Pipe(words).map(lambda w: ids.setdefault(w, len(ids)) * 0 or w).cache("words")
        return Pipe(parent).map(lambda word: ids[word], **options).cache("ids")

    assert list(make(["a", "b"])) == [0, 1]
    assert list(make(["b", "a"])) == [0, 1]


def test_a_client_is_no_state(calls, server):
    import requests

    urls = [server.add(f"{n}.txt", b"x" * n) for n in range(4)]

    def make(count):
        session = requests.Session()
        sizes = Pipe(urls[:count]).map(
            lambda u: calls("call") or len(session.get(u).text), key="v1"
        )
        return sizes.cache("x")

    len(make(3))
    assert rebuilt(lambda: make(4), calls) == ["call"]
