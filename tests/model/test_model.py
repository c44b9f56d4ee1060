import ast
import functools
import sys
from collections import Counter
from pathlib import Path

import pytest

from cachepipe import Dataset, Pipe
from tests.model.changes import CHANGES
from tests.model.commands import Commands
from tests.model.files import FORMATS, PACKINGS, PLACES
from tests.model.programs import HOLDERS, STAGES, VIEWS
from tests.model.reading import READS, assert_same
from tests.model.run import run
from tests.model.uses import USES

SEEDS = range(12)


@pytest.fixture(scope="module")
def run_seed(tmp_path_factory):
    with Commands() as commands:
        yield lambda seed, **sizes: run(seed, tmp_path_factory.mktemp("model"), commands, **sizes)


@pytest.fixture(scope="module")
def counts_of(run_seed):
    return functools.cache(run_seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rows_are_the_oracles_after_every_step(counts_of, seed):
    assert counts_of(seed)["compared"]


def test_every_entry_of_every_table_is_reached(counts_of):
    """An entry that never suits would test nothing. Further seeds run while any is missing."""
    tables = [FORMATS, PACKINGS, PLACES, STAGES, VIEWS, HOLDERS, READS, CHANGES, USES]
    entries = [entry for table in tables for entry in table]
    entries += ["manifest", "json=", "refused", "errors"]
    assert len(set(entries)) == len(entries), "two tables share a name"

    counts, missing = sum(map(counts_of, SEEDS), Counter()), entries
    for seed in range(len(SEEDS), 100):
        missing = [entry for entry in missing if not counts[entry]]
        if not missing:
            break
        counts += counts_of(seed, steps=3, large=30)
    assert missing == []
    assert counts["killed"] > counts["ended first"]
    assert counts["compared"] > 5 * counts["unspecified"]


def test_a_wrong_row_fails_with_the_steps_and_a_way_to_replay_them(run_seed, monkeypatch):
    rows_of = Dataset.__iter__
    monkeypatch.setattr(Dataset, "__iter__", lambda ds: iter(list(rows_of(ds))[:-1]))
    with pytest.raises(AssertionError, match="differs") as failure:
        run_seed(SEEDS[0])
    notes = "\n".join(failure.value.__notes__)
    assert "def d0():" in notes and f"scripts/model_test.py --seed {SEEDS[0]} --steps" in notes


@pytest.mark.parametrize(
    ("got", "expected"),
    [(3.0, 3), (True, 1), ((1,), [1]), ({"a": {"x": 1, "y": 2}}, {"a": {"y": 2, "x": 1}})],
)
def test_rows_that_only_python_calls_equal_differ(got, expected):
    with pytest.raises(AssertionError, match="row 0 differs"):
        assert_same(Pipe([got]), [expected])


def test_the_oracle_imports_only_itself_and_the_standard_library():
    paths = Path(__file__).with_name("oracle").glob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    others = {name for name in modules if not name.startswith("tests.model.oracle.")}
    assert others and others <= sys.stdlib_module_names
