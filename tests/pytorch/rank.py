"""One rank of a training run: `rank.py NEW_RUN STEP_AT_WHICH_TO_DIE`, or `rank.py RESUMED_RUN`."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from cachepipe import Pipe
from cachepipe.torch import loader

ROWS, EPOCHS = 42, 2


def parse(n):
    with open("parsed", "a") as file:
        print(n, file=file)
    time.sleep(0.01)  # Long enough that the other rank arrives during the build.
    return (n,)


def main(run, last_step=None):
    dist.init_process_group("gloo")
    dataset = Pipe(range(ROWS), root="cache").map(parse).cache("numbers", columns=("n",))
    batches = loader(dataset, 4, shuffle=True)
    checkpoint = Path("checkpoint.json")
    if last_step is None:
        batches.load_state_dict(json.loads(checkpoint.read_text()))
    dist.barrier()
    step = 0
    for epoch in range(batches.state_dict()["epoch"], EPOCHS):
        for batch in batches:
            dist.all_reduce(torch.ones(1))  # This hangs unless the ranks have equal batch counts.
            with open(f"{run}-{dist.get_rank()}.jsonl", "a") as file:
                print(json.dumps([epoch, batch["n"].tolist()]), file=file)
            if dist.get_rank() == 1:
                checkpoint.write_text(json.dumps(batches.state_dict()))
            dist.barrier()
            step += 1
            if str(step) == last_step and dist.get_rank() == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
