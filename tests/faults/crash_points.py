"""Kill a build before one step on the file system after another, and check the next run.

Usage: crash_points.py URL FOLDER STRIDE. Each run is a fork, which spares it the imports.
"""

import itertools
import os
import signal
import sys
import traceback
from pathlib import Path

from cachepipe.store import Store
from cachepipe.store.upkeep.maintenance import prune, verify
from tests.faults.news import ROWS, news

STEPS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link")


def build(url, root, pinned, dies_at):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    steps = itertools.count()

    def count(event, args):
        if event in STEPS and str(args[0]).startswith(str(root)) and next(steps) == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    signal.alarm(60)
    try:
        assert list(news(url, root, pinned=pinned)) == ROWS
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    return os._exit(0)


def main(url, folder, stride):
    list(news(url, Path(folder, "imports")))
    for number in itertools.count():
        store, pinned = Store(Path(folder, str(number))), number % 2 == 0
        step = number * int(stride) // 2
        if (status := build(url, store.root, pinned, step)) == 0:
            print(number)
            return
        assert status == -signal.SIGKILL, step
        assert verify(store).faults == [], step
        assert build(url, store.root, pinned, None) == 0, step
        prune(store)
        left = {kind.name for kind in store.base.iterdir() if any(kind.iterdir())}
        assert left <= {"datasets", "references"}, (step, left)


if __name__ == "__main__":
    main(*sys.argv[1:])
