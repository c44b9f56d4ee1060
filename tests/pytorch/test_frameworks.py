"""Lightning, Fabric, accelerate and transformers' Trainer, on two ranks. See scenarios.py."""

from importlib.util import find_spec

import pytest

from cachepipe.remote import Remote
from cachepipe.remote.push import push_dataset
from cachepipe.store import Store
from tests.pytorch.launch import torchrun
from tests.streaming.buckets import even_files, stored

SCENARIOS = [
    "lightning_shares_out_a_loader_made_before_the_group",
    "lightning_resumes_from_each_step_and_each_epochs_end",
    "lightning_resumes_from_a_validation",
    "lightning_goes_on_from_where_max_steps_stopped_it",
    "lightning_validates_and_predicts_each_row_once",
    "fabric_resumes_from_each_step_and_each_epochs_end",
    "accelerate_resumes_by_its_state_and_by_skipping",
    "accelerate_gathers_each_row_once_and_steps_at_an_epochs_end",
    "transformers_trainer_resumes_on_a_dataset_and_on_a_loader",
]


@pytest.mark.slow
def test_two_ranks_get_the_batches_of_an_unbroken_run(tmp_path):
    for name in "torchdata", "lightning", "accelerate", "transformers":
        if find_spec(name) is None:
            pytest.skip(f"{name} is not installed")
    entry = stored(tmp_path / "builder", "numbers", even_files(6, 3))
    push_dataset(Store(tmp_path / "builder"), entry, Remote(tmp_path / "remote"))
    done = torchrun(tmp_path, "scenarios.py", *SCENARIOS, CACHEPIPE_REMOTE=str(tmp_path / "remote"))
    assert done.returncode == 0, done.stderr[:8000]
    assert [name for name in SCENARIOS if not (tmp_path / name).exists()] == []
