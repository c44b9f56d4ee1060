"""One key names one set of rows, whichever items fail."""

import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cachepipe
from cachepipe import Dataset, Pipe
from tests.bad_items.flaky import Outage, command, key_of, lines_of, wheres, write_lines


@pytest.fixture
def outage(tmp_path):
    return Outage(tmp_path)


@pytest.fixture
def numbers(outage):
    def make(limit=2, **options):
        asked = Pipe(range(10)).map(outage.check, parallel=True, key="v1")
        return asked.cache("numbers", max_errors=limit, **options)

    return make


def without(*missing):
    return [n for n in range(10) if n not in missing]


def test_other_failures_give_another_key_and_none_give_the_strict_one(outage, numbers):
    keys = []
    for root, failing in enumerate([(), (1,), (2,), (1, 2), (1,)]):
        outage.set(*failing)
        keys.append(key_of(numbers(root=str(root))))
    outage.set()
    assert keys[0] == key_of(numbers(0))
    assert len(set(keys[:4])) == 4
    assert keys[4] == keys[1]


def test_items_with_one_place_are_told_apart(outage):
    keys = set()
    for failing in (1, 2):
        outage.set(failing)
        asked = Pipe([3]).flat_map(range).map(outage.check, key="v1")
        keys.add(key_of(asked.cache("x", max_errors=1, root=str(failing))))
    assert len(keys) == 2


def test_no_message_enters_a_key():
    def fail(_):
        raise TimeoutError(f"at {time.perf_counter_ns()}")

    assert len({key_of(Pipe([1]).map(fail).cache("x", max_errors=1, root=r)) for r in "ab"}) == 1


@pytest.mark.parametrize(("limit", "is_hit"), [(2, 1), (9, 1), (0.2, 1), (1, 0), (0.1, 0), (0, 0)])
def test_a_build_is_a_hit_only_within_the_limit(outage, numbers, limit, is_hit):
    outage.set(1, 2)
    assert list(numbers()) == without(1, 2)
    outage.set()
    assert numbers(limit).is_warm() == is_hit
    assert "2 bad items" in numbers(limit).explain()
    assert list(numbers(limit)) == (without(1, 2) if is_hit else without())
    assert list(numbers()) == list(numbers(limit))  # the better build takes its place


def test_children_and_functions_that_capture_it_follow_the_final_key(outage, numbers):
    def descendants():
        parent = numbers()
        child = Pipe(parent).map(lambda n: -n).cache("child")
        return child, Pipe([0]).map(lambda _: sum(parent)).cache("total")

    outage.set(4, 5)
    assert [sum(each) for each in descendants()] == [-36, 36]
    assert all(each.is_warm() for each in descendants())
    outage.set(5)
    cachepipe.warm(descendants()[0], retry=True)
    assert [each.is_warm() for each in descendants()] == [True, False]
    assert [sum(each) for each in descendants()] == [-40, 40]
    outage.set(1)
    assert command("prune", "numbers") == 0
    assert list(Pipe(numbers()).map(lambda n: n).cache("other")) == without(1)
    assert [sum(each) for each in descendants()] == [-44, 44]


def test_copies_and_views_keep_to_their_build(outage, numbers):
    outage.set(3)
    first = numbers()
    key, pickled = key_of(first), pickle.dumps(first)
    outage.set()
    cachepipe.warm(numbers(), retry=True)
    assert (list(numbers()), wheres(numbers())) == (without(), [])
    for same in (first, pickle.loads(pickled), Dataset.from_cache("numbers", key=key)):
        assert (list(same), wheres(same)) == (without(3), ["item 3"])
    assert wheres(first.shuffle()[:2]) == wheres(first.map(str)) == ["item 3"]
    assert first.info["errors"] == 1
    assert command("prune", "--superseded", "--force") == command("verify") == 0
    assert numbers().is_warm()


def test_a_team_gets_the_build_and_then_its_retry(outage, numbers, tmp_path, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    for node, failing in enumerate([(3, 4), (4,), ()]):
        outage.set(*failing)
        cachepipe.warm(numbers(), retry=True)
        assert command("push", "numbers") == 0
        outage.set(*range(10))
        fetched = numbers(root=str(node))
        assert [each.status for each in cachepipe.warm(fetched)] == ["fetched"]
        assert (list(fetched), len(fetched.errors)) == (without(*failing), len(failing))
        if failing:
            with pytest.raises(ConnectionError):
                len(numbers(0, root=f"strict{node}"))


@pytest.mark.parametrize("still_failing", [(), ("3",)])
def test_losing_a_retried_build_brings_back_no_older_failure(outage, root, still_failing):
    def make():
        lines = lines_of("a.txt", "b.txt")
        return lines.map(outage.check, parallel=True, key="v1").cache("lines", max_errors=2)

    write_lines("a.txt", "12"), write_lines("b.txt", "34")
    outage.set("1", "3")
    assert list(make()) == ["2", "4"]
    outage.set(*still_failing)
    cachepipe.warm(make(), retry=True)
    rows, key = list(make()), key_of(make())
    shutil.rmtree(next(Path(root).rglob(f"datasets/{key}")))
    assert (list(make()), key_of(make())) == (rows, key) and "1" in rows


def test_builders_at_once_agree(calls):
    def inverse(n):
        calls(n)
        time.sleep(0.01)
        return 1 // n

    def build(_):
        return key_of(Pipe(range(5)).map(inverse, key="v1").cache("x", max_errors=1))

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(build, range(3)))) == 1
    assert calls.taken() == list("01234")


@pytest.fixture
def sharded(outage, calls):
    def ask(line):
        calls(line)
        return outage.check(int(line))

    def make(files, limit):
        names = [write_lines(f"{n}.txt", [2 * n, 2 * n + 1]) for n in range(files)]
        return lines_of(*names).map(ask, parallel=True, key="v1").cache("x", max_errors=limit)

    return make


def test_a_kept_shard_carries_its_failures(outage, calls, sharded):
    outage.set(1)
    assert len(sharded(4, 1)) == 7
    calls.taken()
    outage.set()
    grown = sharded(5, 1)
    assert (list(grown), wheres(grown)) == (without(1), ["line 2 of 0.txt"])
    assert calls.taken() == ["8", "9"]
    assert list(sharded(5, 0)) == without()


def test_a_build_past_its_limit_keeps_its_work_and_is_not_stuck(outage, calls, sharded):
    outage.set(0, 2, 4)
    with pytest.raises(ConnectionError, match="no answer for 0"):
        cachepipe.warm(sharded(5, 2), jobs=1)
    with pytest.raises(ConnectionError, match="no answer for 0"):
        cachepipe.warm(sharded(5, 2), jobs=1)
    outage.set()
    assert list(sharded(5, 2)) == without()


def test_a_higher_limit_goes_on_from_the_finished_work(outage, calls, sharded):
    outage.set(0, 2, 4)
    with pytest.raises(ConnectionError):
        cachepipe.warm(sharded(5, 2), jobs=1)
    calls.taken()
    assert list(sharded(5, 3)) == without(0, 2, 4)
    assert not {"1", "3", "5"} & set(calls.taken())


def test_a_retry_from_the_command_line(outage, capsys, monkeypatch):
    Path("asking.py").write_text(
        "from cachepipe import Pipe\n"
        "import os\n"
        "def check(n):\n"
        "    return n // (str(n) not in os.readlink('outage'))\n"
        "def numbers():\n"
        "    return Pipe(range(5)).map(check, parallel=True).cache('n', max_errors=2)\n"
    )
    monkeypatch.syspath_prepend(".")
    outage.set(1, 2)
    assert command("warm", "asking:numbers") == 0
    outage.set(2)
    assert command("warm", "asking:numbers", "--retry", "--json") == 0
    assert '"rows": 4' in capsys.readouterr().out
    assert command("warm", "asking:numbers", "--retry", "--check") == 2
