"""Run the thread scenarios of tests/threads again and again, each time on other data.

    python scripts/thread_stress.py --seconds 600
    python scripts/thread_stress.py parquet_row_groups --seed 17

A seed fixes the data, and not the order of the threads, so a failure may need many runs to recur.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.threads.scenarios import SCENARIOS, run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(SCENARIOS)}")
    parser.add_argument("--seconds", type=float, default=300, help="start no new seed after this")
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--rounds", type=int, default=5, help="for each scenario and seed")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"there is no scenario named {min(unknown)}")
    for variable in [name for name in os.environ if name.startswith("CACHEPIPE_")]:
        del os.environ[variable]  # such as a remote, which would be sent these datasets
    os.environ["no_proxy"] = "127.0.0.1"

    names, failures = options.names or list(SCENARIOS), Counter[str]()
    deadline = time.monotonic() + options.seconds
    for seed in itertools.count(options.seed):
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    run(name, seed, options.rounds, folder)
                except Exception:
                    failures[name] += 1
                    print(f"{name} failed with seed {seed}:\n{traceback.format_exc()}", flush=True)
        if time.monotonic() >= deadline:
            break
    for name in names:
        print(f"{name}: {failures[name]} of {seed - options.seed + 1} runs failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
