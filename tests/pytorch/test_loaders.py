import itertools
import json

import numpy as np
import pytest

from cachepipe.pipe.dataset import Dataset
from cachepipe.table.graphs import collate_graphs
from tests.table.stored import store

torch = pytest.importorskip("torch")
pytest.importorskip("torchdata")

from torch.utils.data import DataLoader, DistributedSampler  # noqa: E402
from torchdata import nodes  # noqa: E402
from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: E402

from cachepipe.torch import as_node, loader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def numbered(stop, start=0):
    return Dataset.from_arrays(n=np.arange(start, stop))


def flat(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


@pytest.mark.parametrize(
    ("workers", "start"), [(0, None), (2, "fork"), (3, "fork"), (2, "spawn"), (3, "spawn")]
)
def test_a_plain_dataloader_gives_each_row_once(tmp_path, workers, start):
    dataset = store(tmp_path, [(n, str(n)) for n in range(11)]).map(lambda row: (-row[0], row[1]))
    batches = DataLoader(
        dataset, 2, shuffle=True, num_workers=workers, multiprocessing_context=start
    )
    rows = [row for numbers, texts in batches for row in zip(numbers.tolist(), texts, strict=True)]
    assert sorted(rows, reverse=True) == [(-n, str(n)) for n in range(11)]


def test_a_distributed_sampler_shares_out_the_rows():
    dataset = numbered(12)
    loaders = [DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 2, r)) for r in (0, 1)]
    assert sorted(n for each in loaders for (batch,) in each for n in batch.tolist()) == [
        *range(12)
    ]


WORKERS = [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}]


@pytest.mark.parametrize("options", WORKERS)
def test_each_pass_is_the_next_epoch_of_iter_batches(options):
    dataset = numbered(11)
    batches = loader(dataset, 2, shuffle=True, seed=5, **options)
    assert isinstance(batches, StatefulDataLoader)
    assert (len(batches), len(batches.dataset)) == (6, 11)
    expected = [flat(dataset.iter_batches(2, shuffle=True, seed=5, epoch=e)) for e in range(4)]
    iter(batches)
    assert flat(batches) == expected[0]
    assert flat(itertools.islice(batches, 2)) == expected[1][:4]
    assert flat(batches) == expected[2]
    batches.set_epoch(1)
    assert flat(batches) == expected[1]


def test_spawned_workers_fetch_batches(tmp_path):
    dataset = store(tmp_path, [([n] * n,) for n in range(5)], columns=("ids",))
    batches = loader(dataset, 2, num_workers=1, multiprocessing_context="spawn")
    assert [row for batch in batches for row in batch["ids"].tolist()] == [
        [n] * n for n in range(5)
    ]


@pytest.mark.parametrize("options", WORKERS)
def test_resuming_at_row_seven_gives_three_rows_and_then_ten(options):
    first = loader(numbered(10), 1, shuffle=True, num_workers=1)
    rest = iter(first)
    head = flat(itertools.islice(rest, 7))
    state = json.loads(json.dumps(first.state_dict()))

    resumed = loader(numbered(10), 1, shuffle=True, **options)
    resumed.load_state_dict(state)
    resumed.set_epoch(0)
    assert resumed.state_dict() == state
    tail = flat(resumed)
    assert tail == flat(rest)
    assert sorted(head + tail) == list(range(10))
    assert flat(resumed) == flat(first) != head + tail
    resumed.load_state_dict(state)
    assert flat(resumed) == tail


def test_resuming_reads_nothing_that_it_skips():
    read = []
    resumed = loader(numbered(10).map(lambda row: read.append(row[0]) or row), 2)
    skipped = numbered(10).iter_batches(8)
    next(skipped)
    resumed.load_state_dict(skipped.state_dict())
    assert flat(resumed) == read == [8, 9]


def test_a_state_saved_in_the_last_step_ends_its_epoch_and_a_later_one_begins_the_next():
    batches = loader(numbered(4), 2)
    inside = [batches.state_dict() for _ in batches][-1]
    after = batches.state_dict()
    for state, expected in [(inside, []), (after, [0, 1, 2, 3])]:
        batches.load_state_dict(state)
        assert flat(batches) == expected
    assert after["epoch"] == 1


def test_the_rank_comes_from_the_launcher(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert flat(loader(numbered(8), 2)) == [2, 3, 6, 7]
    assert flat(loader(numbered(3), 2, rank=0, world_size=1)) == [0, 1, 2]
    with pytest.raises(ValueError, match="both"):
        loader(numbered(8), 2, rank=0)
    with pytest.raises(TypeError, match="drop_last"):
        loader(numbered(8), 2, drop_last=True)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_loaders_tensors_are_the_callers_own(shuffle):
    dataset = numbered(6)
    for batch in loader(dataset, 2, shuffle=shuffle):
        batch["n"].zero_()
    assert dataset.to_numpy("n").tolist() == list(range(6))


def test_a_collate_function_takes_a_batch(tmp_path):
    graph = {"x": np.ones((2, 1), "f4"), "edge_index": np.array([[0], [1]])}
    (joined,) = loader(store(tmp_path, [graph] * 2), 2, collate_fn=collate_graphs)
    assert torch.equal(joined["edge_index"], torch.tensor([[0, 2], [1, 3]]))


def test_a_node_gives_rows_or_batches_and_reshuffles():
    rows = nodes.Loader(as_node(numbered(9), shuffle=True))
    epochs = [[n for (n,) in rows] for _ in range(2)]
    batches = nodes.Loader(as_node(numbered(9), 4, shuffle=True))
    assert [flat(batches), flat(batches)] == epochs
    assert epochs[0] != epochs[1]


def mixture():
    sources = {
        "small": as_node(numbered(10), shuffle=True),
        "large": as_node(numbered(400, 100), shuffle=True),
    }
    mixed = nodes.MultiNodeWeightedSampler(sources, {"small": 0.75, "large": 0.25})
    return nodes.Loader(nodes.Prefetcher(nodes.Mapper(mixed, lambda row: row[0]), 4))


def test_weighted_mixing_keeps_its_weights_and_resumes_exactly():
    whole = mixture()
    epochs = [list(whole), list(whole)]
    assert {n for n in epochs[0] if n >= 100} == set(range(100, 400))
    assert np.mean(np.array(epochs[0]) < 100) == pytest.approx(0.75, abs=0.05)

    first, resumed = mixture(), mixture()
    head = list(itertools.islice(first, 137))
    resumed.load_state_dict(first.state_dict())
    assert [head + list(resumed), list(resumed)] == epochs
