"""Builders that die, that come in crowds, and that cannot trust their locks."""

import json
import subprocess
import sys
import threading

import pytest

from cachepipe.store.upkeep.maintenance import prune, verify
from tests.faults.news import FILES, ROWS, finish, news, start
from tests.support.files import entries, run_python

READ = "assert list(news(sys.argv[1], pinned=False)) == ROWS"
ON_CUE = f"print(flush=True); input(); {READ}"


def together(count, code, url):
    processes = [start(code, url) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    for process in processes:
        finish(process)


@pytest.mark.slow
def test_a_kill_at_any_step_needs_no_cleaning(url, tmp_path):
    command = [sys.executable, "-m", "tests.faults.crash_points", url, tmp_path, "23"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 8


@pytest.mark.parametrize("pinned", [True, False])
def test_a_kill_between_a_downloads_record_and_its_rename(server, url, root, pinned):
    killed = """
        import os
        from cachepipe.store import Staging
        Staging.sync = lambda self: os._exit(0)
        len(news(sys.argv[1], pinned=sys.argv[2] == "True"))
    """
    finish(start(killed, url, pinned))
    assert list(root.glob("v1/tmp/*/record.json"))
    assert list(news(url, pinned=pinned)) == ROWS


@pytest.mark.slow
def test_sixteen_processes_on_a_root_that_does_not_exist(server, url, root):
    together(16, ON_CUE, url)
    assert sorted(request.path[1:] for request in server.downloads) == sorted(FILES)
    assert len(entries(root, "datasets")) == 1
    assert entries(root, "tmp") == entries(root, "shards") == []


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["slow", "dead"])
def test_a_waiter_says_what_it_waits_for(server, url, fate):
    asked, go_on = threading.Event(), threading.Event()

    def stalling(handler):
        if not asked.is_set():
            asked.set()
            go_on.wait(60)
        handler.send_file(FILES["home.tgz"])

    server.add("home.tgz", stalling)
    code = "assert list(news(sys.argv[1])) == ROWS"
    builder = start(code, url)
    assert asked.wait(60)
    waiter = start(code, url)
    assert "waiting for another process, which is building news/train" in waiter.stderr.readline()
    if fate == "dead":
        builder.kill(), builder.communicate()
        finish(waiter)
    go_on.set()
    if fate == "slow":
        finish(builder), finish(waiter)
    assert server.count("home.tgz") == (1 if fate == "slow" else 2)


@pytest.mark.parametrize("answer", ["ENOLCK", "ENOSYS", "EOPNOTSUPP", None])
@pytest.mark.slow
def test_locks_that_fail_or_lie(url, store, answer):
    broken = f"""
        import errno, fcntl
        def flock(*args):
            if {answer!r}:
                raise OSError(getattr(errno, {answer!r}), "no locks here")
        fcntl.flock = flock
        {ON_CUE}
    """
    together(2 if answer else 4, broken, url)
    assert verify(store).faults == []
    prune(store)
    assert entries(store.root, "tmp") == entries(store.root, "locks") == []


def test_a_child_forked_during_a_build_does_not_keep_its_lock(url):
    forking = """
        import os
        def fork_and_die(number):
            if os.environ.get("FORKS") and os.fork():
                os._exit(0)
            if os.environ.get("FORKS"):
                print(flush=True)
                os.read(0, 1)
                os._exit(0)
            return number
        os.environ["FORKS"] = sys.argv[1]
        print(list(Pipe([1]).map(fork_and_die, key=1).cache("x")))
    """
    first = start(forking, "yes")
    first.stdout.readline()
    try:
        assert finish(start(forking, "")) == "[1]\n"
    finally:
        first.communicate()


SLOW_BUILD = """
import os, time
import cachepipe
print("started")
offset = 100
def slow(number):
    time.sleep(0.15)
    return number + offset, os.getpid()
dataset = cachepipe.Pipe(range(16)).map(slow, parallel=True).cache("slow")
cachepipe.warm(dataset, jobs=2)
print([number for number, _ in dataset], any(pid != os.getpid() for _, pid in dataset))
"""
SLOW_RESULT = f"started\n{list(range(100, 116))} True\n"


def test_workers_from_a_script_with_no_main_guard(tmp_path):
    (script := tmp_path / "train.py").write_text(SLOW_BUILD)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.stdout == SLOW_RESULT, done.stderr


def test_workers_from_a_cell_that_has_no_file_and_runs_in_an_event_loop():
    notebook = """
        import asyncio, sys
        async def kernel():
            exec(compile(sys.argv[1], "<cell 1>", "exec"), vars(sys.modules["__main__"]))
        asyncio.run(kernel())
    """
    assert run_python(notebook, SLOW_BUILD) == SLOW_RESULT


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_cold_build_inside_dataloader_workers(server, url):
    data = pytest.importorskip("torch.utils.data")
    loader = data.DataLoader(
        news(url), None, sampler=range(len(ROWS)), num_workers=2, multiprocessing_context="fork"
    )
    assert list(map(tuple, loader)) == ROWS
    assert len(server.requests) == len(FILES)


@pytest.mark.parametrize("locks", ["working", "lying"])
@pytest.mark.slow
def test_a_short_soak(request, locks):
    script = request.config.rootpath / "scripts" / "soak.py"
    command = [sys.executable, script, "--kills=25", "--processes=6", f"--locks={locks}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["kills"] >= 25
