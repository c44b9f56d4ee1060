"""Ranks that got different builds stop. Run as a script, this file is one such rank."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from cachepipe import CachepipeError, Pipe

pytest.importorskip("torchdata")


def test_all_ranks_raise_for_other_rows_and_none_for_another_key(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with ExitStack() as stack:
        ranks = []
        for rank in ("0", "1"):
            command = [sys.executable, __file__, rank, str(tmp_path / "store")]
            ranks.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(ranks[-1].kill)
        outputs = [each.communicate(timeout=300)[0].splitlines() for each in ranks]
    for lines in outputs:
        assert lines[:3] == ["same 2", "other keys 2", "own rows 4"]
        assert len(lines) == 5
        assert all("different rows for changed" in line for line in lines[3:])


def main(rank, store):
    import torch.distributed

    from cachepipe.torch import agreement, as_node, loader

    def numbers(name, first=0, unused=0):
        return Pipe(range(first, first + 4)).map(lambda n: n + 0 * unused).cache(name)

    agreement._SECONDS_TO_WAIT = 200  # a busy machine may hold one rank up
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    print("same", len(list(loader(numbers("same"), 1))))
    print("other keys", len(list(loader(numbers("alike", unused=rank), 1))))
    print("own rows", len(list(loader(numbers("own", rank), 1, rank=0, world_size=1))))
    for make in (loader, as_node):
        with pytest.raises(CachepipeError) as raised:
            next(iter(make(numbers("changed", rank).shuffle(seed=0), 1)))
        print(raised.value)
    torch.distributed.barrier()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
