"""The quick form. scripts/thread_stress.py runs the same scenarios for as long as you like."""

import pytest

from tests.threads.scenarios import SCENARIOS, run


@pytest.mark.parametrize("name", SCENARIOS)
def test_rows_are_right_however_threads_interleave(name, tmp_path):
    run(name, seed=0, rounds=2, folder=tmp_path)
