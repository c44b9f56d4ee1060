import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from cachepipe import Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.pipe.use import for_building
from cachepipe.threads import Cancelled, in_thread
from cachepipe.workers.pool import Workers
from tests.support.services import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use /proc and cgroups")

HOLDS_THE_GIL = """
import os, re, signal, time, cachepipe

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it

def match_for_hours(n, parent=os.getpid()):
    time.sleep(0.1)
    if os.getpid() != parent:
        open(f"{os.getpid()}.pid", "w").close()
        re.match("(a+)+$", "a" * 50 + "b")

cachepipe.warm(cachepipe.Pipe(range(99)).map(match_for_hours, parallel=True).cache("x"), jobs=2)
"""


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_worker_that_holds_the_gil_ends_with_its_parent(ending):
    command = [sys.executable, "-c", HOLDS_THE_GIL]
    parent = subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: list(Path().glob("*.pid")), "a worker")
        time.sleep(0.2)
        parent.send_signal(ending)
        parent.wait(60)
        pids = [path.stem for path in Path().glob("*.pid")]
        wait_until(lambda: all(map(has_ended, pids)), "the workers to end", 20)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(parent.pid, signal.SIGKILL)


def test_workers_outlive_the_thread_that_first_used_them():
    workers, pids = Workers(1), []
    try:
        thread = threading.Thread(target=lambda: pids.append(workers.submit(os.getpid).result()))
        thread.start(), thread.join()
        time.sleep(0.2)
        assert [workers.submit(os.getpid).result()] == pids
    finally:
        workers.close()


@pytest.mark.parametrize(("quota", "most"), [("100000 100000", 1), ("max 100000", 16)])
def test_the_default_number_of_workers_heeds_a_containers_quota(quota, most):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("this needs a mount namespace of its own")
    code = "from cachepipe.workers.executors import Processes; print(Processes(None).jobs)"
    script = (
        'mount -t tmpfs none /sys/fs/cgroup && echo "$1" >/sys/fs/cgroup/cpu.max && "$2" -c "$3"'
    )
    command = ["unshare", "--mount", "sh", "-c", script, "sh", quota, sys.executable, code]
    assert int(subprocess.check_output(command)) == min(len(os.sched_getaffinity(0)), most)


def test_a_build_that_nobody_waits_for_starts_no_more_tasks(calls):
    def slowly(n):
        calls(n)
        time.sleep(0.3)
        return n

    dataset = Pipe(range(100)).map(slowly, parallel=True).cache("x")
    with for_building(jobs=2) as use:
        build = in_thread(cached_of(dataset).ensure, use)
        wait_until(lambda: len(Path(calls.path).read_text().split()) > 3, "the workers")
        build.cancel()  # as Ctrl-C does to warm's threads
        assert isinstance(build.exception(), Cancelled)
    assert len(calls.taken()) < 50
