"""Stages with several calls in flight, in threads and as tasks."""

import asyncio
import functools
import itertools
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe
from cachepipe.engine.run import call_pool

PATIENCE = 20


class Flight:
    """Holds each call until `wanted` are in flight, and notes the most that ever were."""

    def __init__(self, wanted):
        self.wanted, self.now, self.most, self.total = wanted, 0, 0, 0
        self.lock, self.is_full = threading.Lock(), threading.Event()

    def __enter__(self):
        with self.lock:
            self.now, self.total = self.now + 1, self.total + 1
            self.most = max(self.most, self.now)
            if self.now >= self.wanted:
                self.is_full.set()

    def __exit__(self, *_):
        with self.lock:
            self.now -= 1

    def in_threads(self, fn):
        def call(item, flight=self):
            with flight:
                assert flight.is_full.wait(PATIENCE)
                return fn(item)

        return call

    def as_tasks(self, fn):
        async def call(item, flight=self):
            with flight:
                async with asyncio.timeout(PATIENCE):
                    while not flight.is_full.is_set():
                        await asyncio.sleep(0.002)
                return fn(item)

        return call


def plainly(fn):
    return fn


def awaited(fn):
    async def call(item):
        await asyncio.sleep(0)
        return fn(item)

    return call


def through_a_lambda(fn):
    inner = awaited(fn)
    return lambda item: inner(item)


WAYS = pytest.mark.parametrize("way", [plainly, awaited, through_a_lambda])
KINDS = pytest.mark.parametrize("kind", ["in_threads", "as_tasks"])


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


def edited(row):
    row["small"] = row["small"] + 1000
    return row


def repeated(row):
    for n in range(row["small"] % 3):
        row["n"] = n
        row["tags"].append("more")
        yield row


STAGES = {
    "map": lambda pipe, way, **how: pipe.map(way(edited), **how),
    "filter": lambda pipe, way, **how: pipe.filter(way(lambda r: edited(r)["small"] % 2), **how),
    "flat_map": lambda pipe, way, **how: pipe.flat_map(way(repeated), **how),
    "batched": lambda pipe, way, **how: pipe.map(
        way(lambda rows: [row | {"n": len(rows)} for row in rows]), batch_size=7, **how
    ),
    "map_batches": lambda pipe, way, **how: pipe.map_batches(way(dict), batch_size=7, **how),
}


@WAYS
@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_rows_and_types_are_those_of_one_call_at_a_time(stage, way):
    rows = [{"small": n, "ratio": n / 4, "tags": ["a"], "free": {"k": [n, "x"]}} for n in range(50)]
    types = {"small": pa.int8(), "ratio": pa.float32()}
    pipe = Pipe(Pipe(rows).cache("rows", schema=types, json=["free"]))
    expected = stage(pipe, plainly).cache("one")
    got = stage(pipe, way, concurrency=5).cache("many")
    assert list(got) == list(expected)
    assert got.schema == expected.schema


def test_the_numbers_of_calls_and_workers_are_in_no_key():
    ways = [{}, {"concurrency": 3}, {"parallel": 1}, {"parallel": 5, "concurrency": 9}]
    statuses = [cachepipe.warm(Pipe([1]).map(str, **how).cache("n"))[0].status for how in ways]
    assert statuses == ["built", "hit", "hit", "hit"]


@KINDS
@pytest.mark.parametrize("origin", ["items", "batches", "sources"])
def test_so_many_calls_are_in_flight_across_blocks_and_sources(kind, origin, server):
    flight, numbers = Flight(12), range(40)
    if origin == "sources":
        pipe = Pipe([server.add(f"{n}", b"%d" % n) for n in numbers]).download().read_lines()
    else:
        pipe = Pipe(list(numbers)).map(str)
    if origin == "batches":
        fn, size = getattr(flight, kind)(lambda texts: list(map(int, texts))), 2
    else:
        fn, size = getattr(flight, kind)(int), None
    assert list(pipe.map(fn, batch_size=size, concurrency=12, key=1).cache("n")) == list(numbers)
    assert flight.most == 12


def test_an_async_function_gets_64_tasks_in_one_thread():
    flight = Flight(64)
    counts = list(Pipe(range(200)).map(flight.as_tasks(lambda _: threading.active_count())))
    assert flight.most == 64
    assert max(counts) == threading.active_count() + 1


@WAYS
def test_a_slow_call_does_not_idle_the_others(way):
    last_is_done = threading.Event()

    def ask(n):
        if n == 999:
            last_is_done.set()
        return n

    async def slowly(n):
        assert n or await asyncio.to_thread(last_is_done.wait, PATIENCE)
        return ask(n)

    fn = {plainly: lambda n: asyncio.run(slowly(n)) if n == 0 else ask(n), awaited: slowly}
    pipe = Pipe(range(1000)).map(fn.get(way, lambda n: slowly(n)), concurrency=4)
    assert list(pipe) == list(range(1000))


def test_results_do_not_pile_up_behind_a_slow_call(monkeypatch):
    monkeypatch.setattr(call_pool, "MOST_BYTES", 100_000)
    made = []

    def make(n):
        if n == 0:
            time.sleep(0.3)
            return len(made)
        made.append(n)
        return bytes(10_000)

    first, *others = Pipe(range(500)).map(make, concurrency=4)
    assert first < 20
    assert len(others) == 499


@pytest.mark.parametrize("is_async", [False, True])
def test_an_endless_generator_is_read_as_it_runs_and_then_closed(is_async):
    open_now = set()

    def count(n):
        open_now.add(n)
        try:
            yield from itertools.count(n)
        finally:
            open_now.remove(n)

    async def count_async(n):
        for each in count(n):
            yield each

    items = iter(Pipe([0, 5, 7]).flat_map(count_async if is_async else count, concurrency=2))
    assert list(itertools.islice(items, 10_000)) == list(range(10_000))
    items.close()
    assert not open_now


def test_a_lambda_may_return_an_async_generator():
    async def upto(n):
        for each in range(n):
            yield each

    assert list(Pipe([2, 0, 1]).flat_map(lambda n: upto(n), concurrency=2)) == [0, 1, 0]


@WAYS
def test_a_peek_makes_few_calls(way, calls):
    assert Pipe(range(1000)).map(way(lambda n: calls(n) or n), concurrency=64).head(3) == [0, 1, 2]
    assert len(calls.taken()) <= 7


@WAYS
def test_the_first_error_in_order_is_raised_and_no_more_calls_start(way, calls):
    def ask(n):
        calls(n)
        if n >= 10:
            raise KeyError(n)
        return n

    seen = []
    with pytest.raises(KeyError, match="10") as caught:
        seen.extend(Pipe(range(1000)).map(way(ask), concurrency=4))
    assert seen == list(range(10))
    assert "item 10" in caught.value.__notes__[0]
    assert len(calls.taken()) <= 14


@pytest.mark.parametrize("size", [None, 1])
def test_an_error_cancels_the_other_tasks_and_lets_them_clear_up(size):
    started, cleared = [], []

    async def ask(item):
        while item in (0, [0]):
            await asyncio.sleep(0.002)
            assert len(started) < 3
        started.append(item)
        try:
            await asyncio.sleep(1000)
        finally:
            await asyncio.sleep(0.01)
            cleared.append(item)

    with pytest.raises(AssertionError):
        list(Pipe(range(100)).map(ask, concurrency=4, batch_size=size))
    assert sorted(cleared) == sorted(started)


@pytest.mark.parametrize(
    "body", ["def ask(n): time.sleep", "async def ask(n): await asyncio.sleep"]
)
def test_ctrl_c_does_not_wait_for_the_calls(body):
    script = f"""
import asyncio, os, signal, time
from cachepipe import Pipe
signal.signal(signal.SIGINT, signal.default_int_handler)
{body}(n == 3 and os.kill(os.getpid(), signal.SIGINT) or 1000)
len(Pipe(range(99)).map(ask, concurrency=8).cache("n"))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert ended.returncode == -signal.SIGINT
    assert ended.stderr.endswith(b"KeyboardInterrupt\n")


def test_a_client_that_is_made_at_first_use_serves_later_builds_too(server):
    aiohttp = pytest.importorskip("aiohttp")
    address = server.add("a", b"answer")
    client = functools.cache(lambda: aiohttp.ClientSession())

    async def ask(item):
        if item == "end":
            return await client().close()
        async with client().get(address) as reply:
            return await reply.text()

    assert Pipe([1]).map(ask).head() == ["answer"]
    assert list(Pipe([1, 2]).map(ask, key=1).map(ask, key=1).cache("a")) == ["answer"] * 2
    list(Pipe(["end"]).map(ask))


def test_it_works_under_a_running_loop():
    async def cell():
        return list(Pipe(range(5)).map(awaited(str)).cache("n"))

    assert asyncio.run(cell()) == list("01234")


def test_an_async_function_cannot_wait_for_its_own_loop():
    with pytest.raises(CachepipeError, match="to_thread"):
        list(Pipe([1]).map(awaited(lambda n: list(Pipe([n]).map(awaited(str))))))


def read(name):
    return Path(name).read_text()


async def read_in_a_task(name):
    return await asyncio.create_task(awaited(read)(name))


async def read_in_a_thread(name):
    return await asyncio.to_thread(Path(name).read_text)


async def read_in_an_executor(name):
    return await asyncio.get_running_loop().run_in_executor(None, Path(name).read_text)


@pytest.mark.parametrize("fn", [read, read_in_a_task, read_in_a_thread, read_in_an_executor])
def test_files_that_calls_read_are_watched(fn):
    for text in ("old", "newer"):
        Path("prompt.txt").write_text(text)
        assert list(Pipe(["prompt.txt"]).map(fn, concurrency=2).cache("n")) == [text]


def test_threads_load_a_cached_model_once(calls):
    @functools.cache
    def model():
        calls("load")
        time.sleep(0.1)
        return 2

    assert sum(Pipe(range(20)).map(lambda n: n * model(), concurrency=8).cache("n")) == 380
    assert calls.taken() == ["load"]


def test_what_cannot_be_awaited_is_refused():
    never, pipe = awaited(lambda _: False), Pipe([1])
    ds = pipe.cache("n")
    for use in (ds.map, pipe.unique, pipe.group, pipe.extract, functools.partial(pipe.join, [1])):
        with pytest.raises(TypeError, match="cannot be awaited here"):
            use(never)
    for use in (ds.filter, pipe.filter):
        with pytest.raises(TypeError, match="concurrency=N"):
            list(use(lambda item: never(item)))

    async def several(item):
        yield item

    with pytest.raises(TypeError, match="flat_map"):
        pipe.map(several)


@pytest.mark.parametrize("how", [{"concurrency": 0}, {"concurrency": True}, {"parallel": -1}])
def test_numbers_are_checked(how):
    with pytest.raises((TypeError, ValueError), match=next(iter(how))):
        cachepipe.Pipe([1]).map(str, **how)
