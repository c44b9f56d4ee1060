"""Stages with `parallel=N`."""

import asyncio
import functools
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from cachepipe import CachepipeError, Pipe, warm, worker_index


def lazy_model(calls):
    @functools.cache
    def model():
        calls(f"{os.getpid()}:{worker_index()}")
        return 2

    return lambda text: int(text) * model()


class Model:
    def __init__(self, calls):
        self.calls, self.weights = calls, None

    def __call__(self, text):
        if self.weights is None:
            self.calls(f"{os.getpid()}:{worker_index()}")
            self.weights = 2
        return int(text) * self.weights


def served(server, count):
    return Pipe([server.add(f"{n}", b"%d\n" % n * 5) for n in range(count)]).download().read_lines()


@pytest.mark.parametrize(("make", "sources"), [(lazy_model, 20), (Model, 1)])
def test_each_worker_loads_a_model_once_and_the_caller_never(make, sources, calls, server):
    doubled = served(server, sources).map(make(calls), parallel=2).cache("n")
    assert list(doubled) == [2 * n for n in range(sources) for _ in range(5)]
    processes, indices = zip(*(each.split(":") for each in calls.taken()), strict=True)
    assert len(set(processes)) == len(set(indices)) == len(processes)
    assert str(os.getpid()) not in processes
    assert set(indices) <= {"0", "1"}


def test_one_job_still_spares_the_caller():
    ds = Pipe(range(9)).map(lambda _: os.getpid(), parallel=4).cache("n")
    warm(ds, jobs=1)
    assert len(set(ds) - {os.getpid()}) == len(set(ds)) == 1


def test_the_number_one_is_the_caller_alone(calls, server, monkeypatch):
    monkeypatch.setattr("cachepipe.workers.executors._SECONDS_BEFORE_WORKERS", 0)
    pipe = served(server, 20).map(Model(calls), parallel=1)
    assert set(pipe.map(lambda _: threading.get_ident(), parallel=1).cache("n")) == {
        threading.get_ident()
    }
    assert calls.taken() == [f"{os.getpid()}:0"]


def test_workers_share_the_calls_in_flight():
    in_flight = []

    async def ask(n):
        in_flight.append(n)
        await asyncio.sleep(0.01)
        seen = len(in_flight)
        in_flight.remove(n)
        return n, os.getpid(), seen

    numbers, processes, seen = zip(
        *Pipe(range(99)).map(ask, parallel=2, concurrency=8), strict=True
    )
    assert numbers == tuple(range(99))
    assert os.getpid() not in processes
    assert max(seen) == 4


def test_a_file_that_a_worker_loaded_is_an_input_of_every_shard(server):
    factor = functools.cache(lambda: int(Path("factor.txt").read_text()))
    for value in (2, 30):
        Path("factor.txt").write_text(str(value))
        ds = served(server, 6).map(lambda text: int(text) * factor(), parallel=2).cache("n")
        assert list(ds)[::5] == [n * value for n in range(6)]


def test_a_bar_in_a_worker_leaves_no_warning_at_exit():
    code = (
        "import cachepipe, io, tqdm\n"
        "bar = lambda n: sum(tqdm.tqdm([n], file=io.StringIO()))\n"
        "print(*cachepipe.Pipe([7]).map(bar, parallel=2))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("7\n", "")


def test_what_cannot_be_sent_is_refused_and_not_run_here():
    lock = threading.Lock()
    with pytest.raises(CachepipeError, match="parallel=1"):
        list(Pipe([1]).map(lambda _: lock.locked(), parallel=2))
