"""A function that does not say that it keeps no state is given all its items."""

import itertools
import mimetypes
import random

import pytest

from cachepipe import Pipe
from cachepipe.engine.ops import counted
from tests.reuse.helpers import rebuilt


def numbering():
    count = itertools.count()
    return lambda word: next(count)


def drawing_through_a_library():
    import statistics

    random.seed(1)
    return lambda word: statistics.NormalDist().samples(1)[0]


def in_a_librarys_globals():
    """No look at what the function captures could show this state."""
    mimetypes.add_type("start", ".last")

    def previous(word):
        last, _ = mimetypes.guess_type("a.last")
        mimetypes.add_type(word, ".last")
        return last

    return previous


@pytest.fixture(autouse=True)
def unseeded_afterwards():
    yield
    random.seed()


@pytest.mark.parametrize("key", [None, "v1"])
@pytest.mark.parametrize("new", [numbering, drawing_through_a_library, in_a_librarys_globals])
def test_a_function_that_keeps_state_gives_the_rows_of_an_empty_cache(calls, new, key):
    def make(words):
        return Pipe(list(words)).map(new(), key=key).cache("x")

    len(make("ab(c)d"))
    rebuilt(lambda: make("x(ab)cd"), calls)
    rebuilt(lambda: make("dcba"), calls)


def test_the_stages_around_one_that_keeps_state_are_still_reused(calls):
    def make(numbers):
        before = Pipe(numbers).map(lambda n: calls(f"before{n}") or n, parallel=1)
        after = before.filter((lambda seen: lambda n: not seen.add(n))(set()))
        return after.map(lambda n: calls(f"after{n}") or n, parallel=1).cache("x")

    len(make(range(100)))
    assert rebuilt(lambda: make(range(101)), calls) == ["after100", "before100"]


@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"parallel": 1, "key": "v1"}])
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
            lambda u: calls("call") or len(session.get(u).text), key="v1", parallel=1
        )
        return sizes.cache("x")

    len(make(3))
    assert rebuilt(lambda: make(4), calls) == ["call"]


@pytest.mark.parametrize("parallel", [False, 1])
def test_a_slow_function_that_is_not_reused_is_named(parallel, monkeypatch, capsys):
    monkeypatch.setattr(counted, "_SECONDS_WORTH_A_NOTICE", 0)
    len(Pipe(["a", "b"]).map(str.upper, parallel=parallel).cache("x"))
    assert capsys.readouterr().err.count("pass parallel=True or parallel=1") == (not parallel)
