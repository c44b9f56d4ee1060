import json

import numpy as np
import pytest

from cachepipe import Dataset
from tests.pytorch.launch import torchrun

pytest.importorskip("torchdata")

ROWS = 42


def test_two_ranks_build_once_share_the_rows_and_resume_after_a_kill(tmp_path):
    killed = torchrun(tmp_path, "rank.py", "killed", "3")
    assert "SIGKILL" in killed.stderr, killed.stderr
    resumed = torchrun(tmp_path, "rank.py", "resumed")
    assert resumed.returncode == 0, resumed.stderr

    assert (tmp_path / "parsed").read_text().split() == [str(n) for n in range(ROWS)]
    reference, epochs = Dataset.from_arrays(n=np.arange(ROWS)), [[], []]
    for rank in (0, 1):
        before, after = (
            list(map(json.loads, (tmp_path / f"{run}-{rank}.jsonl").read_text().splitlines()))
            for run in ("killed", "resumed")
        )
        assert len(before) == 3
        assert before + after == [
            [epoch, batch["n"].tolist()]
            for epoch in (0, 1)
            for batch in reference.iter_batches(
                4, shuffle=True, epoch=epoch, rank=rank, world_size=2
            )
        ]
        for epoch, rows in before + after:
            epochs[epoch] += rows
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(ROWS))
    assert epochs[0] != epochs[1]
