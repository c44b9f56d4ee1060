"""What a pass over a loader or a node depends on: ranks, workers and prefetching."""

import itertools
import json
import pickle
import threading

import numpy as np
import pytest

from cachepipe import Dataset, Ragged
from tests.pytorch.launch import LOOPBACK

torch = pytest.importorskip("torch")
nodes = pytest.importorskip("torchdata.nodes")

from cachepipe.torch import as_node, loader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def numbered(stop):
    return Dataset.from_arrays(n=np.arange(stop))


def flat(batches, column="n"):
    return [n for batch in batches for n in batch[column].tolist()]


def spawned_rank(rank, batches, folder):
    address = (folder / "group").as_uri()
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
    (folder / str(rank)).write_text(json.dumps([len(batches), flat(batches)]))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_spawned_ranks_share_a_loader_that_their_parent_made(tmp_path, monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    batches = loader(numbered(9), 2, num_workers=1, multiprocessing_context="fork")
    assert len(batches) == 5
    torch.multiprocessing.spawn(spawned_rank, (batches, tmp_path), 2)
    seen = [json.loads((tmp_path / rank).read_text()) for rank in "01"]
    assert seen == [[3, [0, 1, 4, 5, 7]], [3, [2, 3, 6, 8]]]


def test_the_rank_is_read_at_each_pass_and_never_from_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_NTASKS", "2")
    both = loader(numbered(8), 2), nodes.Loader(as_node(numbered(8), 2))
    assert list(map(flat, both)) == [list(range(8))] * 2
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert list(map(flat, both)) == [[2, 3, 6, 7]] * 2


def test_a_resumed_loader_goes_on_padding_where_a_new_one_refuses():
    batches = loader(numbered(3), 1, rank=1, world_size=2)
    with pytest.raises(ValueError, match="exact"):
        next(iter(batches))
    batches.load_state_dict(batches.state_dict())
    assert [flat(batches), flat(batches)] == [[1, 0], [1, 0]]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="an older DataLoader calls it too")
def test_a_loader_needs_no_set_vital(monkeypatch):
    def removed(*args):
        raise AttributeError("set_vital")

    monkeypatch.setitem(vars(torch), "set_vital", removed)
    assert flat(loader(numbered(3), 2, num_workers=1)) == [0, 1, 2]


def test_torchs_draws_are_the_same_in_workers_and_are_restored():
    ds = numbered(40).map(lambda row: {"n": torch.randint(2**50, ()).item()}, rng="global")
    before = torch.get_rng_state()
    alone = flat(loader(ds, 3))
    assert torch.equal(torch.get_rng_state(), before)
    assert len(set(alone)) == 40
    assert flat(loader(ds, 2, num_workers=2)) == alone
    assert [row["n"] for row in as_node(ds)] == alone


def varied(batch):
    first = int(batch["n"][0])
    return {
        "small": torch.full((2, 3), first).T,
        "large": torch.full((2**18,), first) if first % 50 == 7 else torch.zeros(0),
        "brain": torch.tensor(first, dtype=torch.bfloat16),
        "learned": torch.ones(1, requires_grad=True),
        "ragged": Ragged(torch.tensor([first, 1]), torch.tensor([0, 2])),
        "text": [str(first)],
    }


@pytest.mark.parametrize("persistent", [False, True])
def test_batches_cross_from_workers_unchanged(persistent):
    options = {"collate_fn": varied, "shuffle": True}
    alone = loader(numbered(120), 1, **options)
    batches = loader(numbered(120), 1, num_workers=2, persistent_workers=persistent, **options)
    for count in 50, None:
        for got, expected in zip(
            *(itertools.islice(b, count) for b in (batches, alone)), strict=True
        ):
            assert got.pop("text") == expected.pop("text")
            assert got.pop("ragged").tolist() == expected.pop("ragged").tolist()
            torch.testing.assert_close(got, expected)
            assert got["learned"].requires_grad
            got["small"].zero_()
        assert batches.state_dict() == alone.state_dict()
    assert pickle.loads(pickle.dumps(batches)).state_dict() == alone.state_dict()


def test_small_batches_travel_together_and_large_ones_alone():
    def longest_run(width, rows):
        def collate(batch):
            return torch.utils.data.get_worker_info().id, torch.zeros(width)

        workers = [id for id, _ in loader(numbered(rows), 1, collate_fn=collate, num_workers=2)]
        return max(len(list(run)) for _, run in itertools.groupby(workers))

    assert (longest_run(1, 120), longest_run(2**19, 20)) == (16, 1)


def test_the_batches_before_a_bad_one_are_handed_over():
    def check(row):
        if row[0] == 101:
            raise KeyError("bad row")
        return row

    batches, seen = loader(numbered(400).map(check), 1, num_workers=2), []
    with pytest.raises(KeyError, match="bad row"):
        seen.extend(batches)
    assert flat(seen) == list(range(101))
    assert batches.state_dict()["position"] == 101


@pytest.mark.parametrize("prefetched", [2, 8])
def test_a_prefetcher_skips_no_epoch_and_repeats_none(prefetched):
    was_read = threading.Semaphore(0)

    def collate(batch):
        was_read.release()
        return batch

    node = as_node(numbered(12), 4, shuffle=True, collate_fn=collate)
    graph = nodes.Loader(nodes.Prefetcher(node, prefetched))
    epochs = [flat(numbered(12).iter_batches(4, shuffle=True, epoch=n)) for n in range(3)]
    iter(graph)
    assert was_read.acquire(timeout=60) and was_read.acquire(timeout=60)
    assert flat(graph) == epochs[0]
    assert flat(itertools.islice(graph, 1)) == epochs[1][:4]
    assert flat(graph) == epochs[2]


def test_a_node_goes_on_to_the_next_epoch_in_a_new_graph():
    node, batches = as_node(numbered(12), 4, shuffle=True), loader(numbered(12), 4, shuffle=True)
    assert [flat(nodes.Loader(node)) for _ in range(3)] == [flat(batches) for _ in range(3)]


def test_a_loaders_sampler_has_its_ranks_rows():
    batches = loader(numbered(11), 2, shuffle=True, rank=1, world_size=2)
    batches.sampler.set_epoch(3)
    assert (len(batches.sampler), list(batches.sampler)) == (6, flat(batches))


def test_accelerate_moves_batches_to_its_device_also_after_skipping(monkeypatch):
    accelerate = pytest.importorskip("accelerate")
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)  # it keeps its device
    ds = Dataset.from_arrays(ids=[[1, 2], [3], [4]])
    try:
        accelerator = accelerate.Accelerator()
        batches = accelerator.prepare(loader(ds, 1, num_workers=1, persistent_workers=True))
        for each, count in (batches, 3), (accelerator.skip_first_batches(batches, 1), 2):
            assert [batch["ids"].values.is_meta for batch in each] == [True] * count
        [batch] = accelerator.prepare(loader(ds, 3), device_placement=[False])
        assert not batch["ids"].values.is_meta
        accelerator.dataloader_config.split_batches = True
        with pytest.raises(ValueError, match="batch size of one rank"):
            accelerator.prepare(loader(ds, 2))
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def test_accelerate_skips_batches_of_a_loader_that_it_did_not_prepare():
    accelerate = pytest.importorskip("accelerate")
    ds = numbered(12).map(lambda row, rng: (int(rng.integers(2**40)),), rng=True)
    unbroken, batches = (loader(ds, 4, shuffle=True, num_workers=n) for n in (0, 1))
    try:
        assert flat(accelerate.skip_first_batches(batches, 1)) == flat(unbroken)[4:]
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    assert flat(batches) == flat(unbroken)


def test_a_ragged_moves_like_a_tensor():
    [batch] = loader(Dataset.from_arrays(ids=[[5, 6], [], [7]]), 3)
    ids = batch["ids"]
    assert ids.positions().tolist() == [0, 1, 0]
    for moved in ids.to("meta", non_blocking=True), ids.to(torch.ones(1, device="meta"), True):
        assert moved.values.is_meta and moved.offsets.is_meta and len(moved) == 3
    floats = ids.to(torch.float16)
    assert (floats.values.dtype, floats.offsets.dtype) == (torch.float16, ids.offsets.dtype)
    assert ids.to("cpu").values is ids.values
    assert ids.to("cpu", copy=True).offsets is not ids.offsets


def test_what_is_padded_from_pinned_memory_is_pinned(monkeypatch):
    """Pinning needs a device, so a list stands in for its allocator."""
    pinned = []
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda t: pinned.append(t.clone()) or pinned[-1]
    )
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda t: any(t is each for each in pinned))
    ids = Ragged([1, 2, 3], [0, 2, 3]).to("cpu")
    assert [each.is_pinned() for each in ids.padded()] == [False, False]
    assert [each.is_pinned() for each in ids.pin_memory().padded(dtype="int32")] == [True, True]
