"""Run the model test for longer than CI does, or replay a run that failed.

    python scripts/model_test.py --minutes 10
    python scripts/model_test.py --seed 7 --steps 12

The first tries seed after seed, and prints each failure with its steps and the command that replays
it. The second prints every step of one seed, and keeps its files. A seed fixes the files, the
program and the steps, though not how threads are scheduled. tests/model/__init__.py says more.
"""

import argparse
import itertools
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))  # an installed cachepipe goes first

from tests.model.commands import Commands
from tests.model.run import LARGE, run

OUTCOMES = ["compared", "rows", "refused", "unspecified", "killed", "ended first"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, help="run this seed alone, and print its steps")
    parser.add_argument("--first", type=int, help="the first seed to try; by default a random one")
    parser.add_argument("--minutes", type=float, default=5, help="start no run after so long")
    parser.add_argument("--steps", type=int, default=25, help="the steps in each run")
    parser.add_argument("--large", type=int, default=LARGE, help="the most rows in one file")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("CACHEPIPE_")]:
        del os.environ[name]
    os.environ["no_proxy"] = "127.0.0.1"

    is_replay = options.seed is not None
    first = random.randrange(10**9) if options.first is None else options.first
    deadline = time.monotonic() + 60 * options.minutes
    counts, passed, failed = Counter(), 0, []
    with Commands() as commands:
        for seed in [options.seed] if is_replay else itertools.count(first):
            folder = tempfile.mkdtemp(prefix=f"cachepipe-model-{seed}-")
            sizes = {"steps": options.steps, "large": options.large}
            try:
                counts += run(seed, folder, commands, echo=print if is_replay else None, **sizes)
            except Exception:
                print(f"Seed {seed} failed.\n{traceback.format_exc()}", flush=True)
                failed.append(seed)
            else:
                passed += 1
                if is_replay:
                    print(f"The files are in {folder}")
                else:
                    shutil.rmtree(folder)
            if time.monotonic() > deadline:
                break

    print(f"{passed} runs passed: " + ", ".join(f"{counts[name]} {name}" for name in OUTCOMES))
    if failed:
        sys.exit(f"{len(failed)} failed, with the seeds {failed}")


if __name__ == "__main__":
    main()
