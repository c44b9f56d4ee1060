"""The commands know the results that builds keep, and damage to those costs only work."""

import json
import shutil
from pathlib import Path

import pytest

from cachepipe import Pipe
from tests.bad_items.flaky import command
from tests.reuse.helpers import rebuilt
from tests.support.files import entries


@pytest.fixture
def make(calls):
    def make(numbers, name="x"):
        inverses = Pipe(numbers).map(lambda n: calls(n) or 1 / n, parallel=1)
        return (inverses.unique() if name == "unique" else inverses).cache(name)

    return make


def fail(make, name="x"):
    with pytest.raises(ZeroDivisionError):
        len(make([1, 2, 3, 0], name))


def test_an_unfinished_builds_results_are_listed_and_outlast_a_plain_prune(
    make, calls, capsys, root
):
    fail(make)
    assert command("ls") == command("verify") == command("prune") == 0
    assert "results for x" in capsys.readouterr().out
    assert rebuilt(lambda: make([1, 2, 3, 4]), calls) == ["4"]
    assert not entries(root, "results")


@pytest.mark.parametrize("arguments", [["x"], ["--max-size", "0"], ["--before", "0h"]])
@pytest.mark.parametrize("is_finished", [False, True])
def test_what_is_pruned_is_made_again(make, calls, root, arguments, is_finished):
    len(make([1, 2, 3])) if is_finished else fail(make)
    assert command("prune", *arguments) == 0
    assert not entries(root, "results")
    assert rebuilt(lambda: make([1, 2, 4]), calls) == ["1", "2", "4"]


def test_a_small_trial_under_the_same_name_spares_an_unfinished_build(make, calls, root):
    fail(make)
    len(make([7]))
    assert rebuilt(lambda: make([3, 7]), calls) == []
    assert command("prune") == 0
    assert not entries(root, "results")


def test_results_that_are_not_rows_stay_and_go_with_their_build(make, calls, root, capsys):
    len(make([1, 2], "unique"))
    assert command("prune") == 0
    assert rebuilt(lambda: make([1, 2, 3], "unique"), calls) == ["3"]
    assert len(entries(root, "results")) == 2
    assert command("prune", "--superseded") == 0
    capsys.readouterr()
    assert command("ls", "--json") == 0
    [dataset] = json.loads(capsys.readouterr().out)["datasets"]
    assert [each["kind"] for each in dataset["inputs"]] == ["results"]
    assert command("prune", "unique") == 0
    assert not entries(root, "results")


@pytest.mark.parametrize("removes", [False, True])
@pytest.mark.parametrize("pattern", ["values.bin", "table.bin", "results-*.bin", "rows-*.arrow"])
def test_damage_costs_only_work(make, calls, root, pattern, removes):
    fail(make) if pattern in ("values.bin", "table.bin") else len(make([1, 2, 3]))
    paths = list(Path(root).rglob(pattern))
    for path in paths:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        shutil.rmtree(path.parent) if removes else path.write_bytes(data)
    assert paths and command("verify") == (0 if removes else 1)
    assert rebuilt(lambda: make([1, 2, 3, 4]), calls) == ["1", "2", "3", "4"]


def test_a_finished_build_keeps_under_32_bytes_a_row(root):
    dataset = Pipe(range(2000)).map(lambda n: {"n": n, "text": "x" * 99}, concurrency=2).cache("x")
    len(dataset)
    [table] = Path(root).rglob("results-*.bin")
    assert table.stat().st_size < 32 * 2000 and not entries(root, "results")
