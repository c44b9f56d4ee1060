import inspect
import json
import pickle
import re
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, IterDataPipe, random_split

from cachepipe import Dataset, datasets
from cachepipe.compat import datapipes, torchtext
from cachepipe.compat.datapipes import registry
from tests.support.files import run_python


def train():
    return torchtext.AG_NEWS(split="train", sample=True)


def loaded(loader):
    return [tuple(row) for row in loader]


@pytest.mark.parametrize("name", datasets.__all__)
def test_each_constructor_gives_its_datasets_rows(name):
    old, new = getattr(torchtext, name), getattr(datasets, name)
    assert name in torchtext.__all__
    assert inspect.signature(old) == inspect.signature(new)
    pipes, splits = old(sample=True), new(sample=True)
    assert isinstance(pipes, tuple) == isinstance(splits, tuple)
    pipe, rows = (pipes[-1], splits[-1]) if isinstance(pipes, tuple) else (pipes, splits)
    assert isinstance(pipe, IterDataPipe)
    assert (len(pipe), list(pipe)) == (len(rows), list(rows))


def test_making_a_pipe_and_its_loader_reads_nothing(root):
    DataLoader(train().map(str).batch(2), shuffle=True)
    assert not root.exists()


@pytest.mark.parametrize("workers", [0, 3])
def test_a_loader_gives_each_row_once_in_a_new_order_each_epoch(workers):
    assert loaded(DataLoader(train(), batch_size=None, num_workers=workers)) == list(train())
    loader = DataLoader(
        train(), None, shuffle=True, num_workers=workers, persistent_workers=bool(workers)
    )
    first, second = loaded(loader), loaded(loader)
    assert sorted(first) == sorted(second) == sorted(train())
    assert list(train()) != first != second


def test_torchs_seed_decides_the_order():
    def order(seed):
        torch.manual_seed(seed)
        return loaded(DataLoader(train(), batch_size=None, shuffle=True))

    assert order(1) == order(1) != order(2)


def test_the_shuffle_reaches_past_any_buffer():
    pipe = torchtext._Shard(torchtext._Split(Dataset.from_arrays(n=torch.arange(100_000))))
    first = [int(n) for (n,) in DataLoader(pipe.header(50), batch_size=None, shuffle=True)]
    assert max(first) > 50_000


def test_a_pipe_pickles_cold_and_warm():
    cold = pickle.loads(pickle.dumps(train()))
    assert list(cold) == list(pickle.loads(pickle.dumps(cold))) == list(train())


def test_two_ranks_share_out_one_shuffle_of_a_cold_dataset(tmp_path):
    program = """
        import json, multiprocessing, pathlib, sys
        import torch, torch.distributed as dist
        from cachepipe.compat.torchtext import AG_NEWS

        def main(rank):
            dist.init_process_group("gloo", f"file://{sys.argv[1]}/group", rank=rank, world_size=2)
            torch.manual_seed(rank)
            pipes = {workers: AG_NEWS(split="train", sample=True) for workers in (2, 0)}
            epochs = [
                list(torch.utils.data.DataLoader(pipe, None, shuffle=True, num_workers=workers))
                for workers, pipe in pipes.items()
            ]
            pathlib.Path(sys.argv[1], str(rank)).write_text(json.dumps(epochs))
            dist.barrier()
            dist.destroy_process_group()

        ranks = [multiprocessing.get_context("fork").Process(target=main, args=[n]) for n in (0, 1)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
        sys.exit(any(rank.exitcode for rank in ranks))
    """
    loopback = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
    run_python(program, tmp_path, env={"GLOO_SOCKET_IFNAME": loopback})
    ranks = [json.loads((tmp_path / rank).read_text()) for rank in "01"]
    for first, second in zip(*ranks, strict=True):
        assert len(first) == len(second)
        assert sorted(loaded(first + second)) == sorted(train())


def test_to_map_style_dataset():
    indexed = torchtext.to_map_style_dataset(train())
    parts = random_split(indexed, [0.75, 0.25])
    assert sorted(row for part in parts for row in part) == sorted(train())
    assert list(torchtext.to_map_style_dataset(iter("abc"))) == ["a", "b", "c"]


def test_the_docs_name_every_pipe():
    page = (Path(__file__).parents[2] / "docs" / "compat.md").read_text()
    named = set(re.findall(r"`(\w+)`", page))
    assert {*datapipes.__all__, *(m or c for c, m in registry.NOT_COVERED.items())} <= named
