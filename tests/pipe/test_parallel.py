import math
import os
import signal
import threading
import time
from contextlib import closing

import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe
from cachepipe.pipe.dataset import cached_of
from cachepipe.workers import executors
from tests.support.files import entries, run_python, tar_of


def slowly(value):
    """Long enough for the work to move to processes."""
    time.sleep(0.02)
    return value


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 3, 9])
def test_rows_batches_and_key_do_not_depend_on_the_workers(server, tmp_path, shards):
    members = {f"{n}": b"%d" % n for n in range(135 // shards)}
    sources = [server.pinned(f"{n}.tgz", tar_of(members)) for n in range(shards)]

    def build(jobs, parallel):
        dataset = (
            Pipe(sources, root=tmp_path / f"{jobs}-{parallel}")
            .download()
            .extract()
            .map(
                lambda b: slowly([(int(m.read()), len(b)) for m in b]),
                batch_size=4,
                parallel=parallel,
            )
            .filter(lambda row: row[0] % 3, parallel=parallel)
            .flat_map(lambda row: [row, row], parallel=parallel)
            .map(lambda b: [(*row, len(b)) for row in b], batch_size=7, parallel=parallel)
            .cache("numbers")
        )
        cachepipe.warm(dataset, jobs=jobs)
        return cached_of(dataset).key(), list(dataset)

    assert build(1, False) == build(1, True) == build(2, True)


def test_long_work_goes_to_other_processes_and_comes_back_in_order():
    dataset = Pipe(range(60)).map(lambda n: slowly((n, os.getpid())), parallel=True).cache("pids")
    cachepipe.warm(dataset, jobs=2)
    numbers, pids = zip(*dataset, strict=True)
    assert numbers == tuple(range(60))
    assert set(pids) - {os.getpid()}


@pytest.mark.parametrize(("left", "moves"), [(0, False), (3600, True)])
def test_work_that_is_nearly_done_starts_no_workers(monkeypatch, left, moves):
    monkeypatch.setattr(executors, "_SECONDS_BEFORE_WORKERS", 60)
    with closing(executors.Processes(2)) as cores:
        cores._patience = 0.001
        submit = cores.prepare(lambda n: slowly(os.getpid()), lambda: left)
        pids = [submit(n).result() for n in range(3)]
    assert pids[0] == os.getpid() and (pids[-1] != os.getpid()) == moves


@pytest.mark.parametrize("by_shards", [False, True])
def test_a_build_knows_how_much_work_is_left(monkeypatch, server, by_shards):
    prepare, estimates = executors.Processes.prepare, []

    def spied(self, task, left=None):
        submit = prepare(self, task, left)
        return lambda argument: estimates.append(left()) or submit(argument)

    monkeypatch.setattr(executors, "_SECONDS_BEFORE_WORKERS", 60)
    monkeypatch.setattr(executors.Processes, "prepare", spied)
    if by_shards:
        urls = [server.add(f"{n}.txt", b"%d\n" % n) for n in range(50)]
        pipe = Pipe(urls).download().read_lines().map(int, parallel=True)
    else:
        pipe = Pipe(cachepipe.Dataset.from_arrays(n=range(50))).map(sum, parallel=True)
    assert cachepipe.warm(pipe.cache("numbers"), jobs=2)[0].rows == 50
    assert estimates[0] == math.inf and 0 < estimates[-1] < math.inf


@pytest.mark.slow
@pytest.mark.parametrize("is_busy", [True, False])
def test_workers_start_during_a_large_input_and_not_during_a_slow_one(is_busy):
    code = """
    import multiprocessing, sys, time, cachepipe

    def count_workers(_):
        if sys.argv[1] == "False":
            time.sleep(1)
        deadline = time.monotonic() + 30
        while sys.argv[1] == "True" and time.monotonic() < deadline:
            if len(multiprocessing.active_children()) == 2:
                break
        return len(multiprocessing.active_children())

    counts = cachepipe.Pipe([0]).map(count_workers).map(int, parallel=True).cache("counts")
    cachepipe.warm(counts, jobs=2)
    print(counts[0], len(multiprocessing.active_children()))
    """
    assert run_python(code, is_busy) == ("2 0\n" if is_busy else "0 0\n")


def test_large_results_are_written_by_workers_and_merged_in_order():
    def text(n):
        return slowly(f"{n:04}" * (2**18 if n % 50 < 40 else 1))

    dataset = Pipe(range(100)).map(text, parallel=True).cache("large")
    cachepipe.warm(dataset, jobs=2)
    assert [(row[:4], len(row)) for row in dataset] == [
        (f"{n:04}", 2**20 if n % 50 < 40 else 4) for n in range(100)
    ]


def test_workers_see_a_module_as_it_is_here(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import time\nFACTOR = 1\ndef scale(n):\n    time.sleep(0.02)\n    return n * FACTOR\n"
    )
    code = """
    import sys, cachepipe
    sys.path.insert(0, sys.argv[1])
    import mine
    mine.FACTOR = 10
    scaled = cachepipe.Pipe([1] * 60).map(mine.scale, parallel=True).cache("scaled")
    cachepipe.warm(scaled, jobs=2)
    print(set(scaled))
    """
    assert run_python(code, tmp_path) == "{10}\n"


def test_what_cannot_be_pickled_runs_here_with_a_warning(eager_workers):
    lock = threading.Lock()
    dataset = Pipe(range(30)).map(lambda n: lock and n, key=1, parallel=True).cache("n")
    with pytest.warns(UserWarning, match="one core"):
        cachepipe.warm(dataset, jobs=2)
    assert list(dataset) == list(range(30))


def test_a_workers_error_arrives_as_itself(root):
    dataset = Pipe(range(60)).map(lambda n: slowly(1 // (n - 50)), parallel=True).cache("n")
    with pytest.raises(ZeroDivisionError):
        cachepipe.warm(dataset, jobs=2)
    assert not entries(root, "datasets") + entries(root, "tmp")


def test_a_killed_worker_is_an_error_and_not_a_hang(root):
    def die_in_worker(n, parent=os.getpid()):  # noqa: B008
        return slowly(n) if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(CachepipeError, match="worker process died"):
        cachepipe.warm(Pipe(range(60)).map(die_in_worker, parallel=True).cache("n"), jobs=2)
    assert not entries(root, "datasets")


@pytest.mark.parametrize("jobs", [1, 2])
def test_after_a_failure_only_the_unfinished_shards_are_built(server, tmp_path, root, jobs):
    def parse(line):
        # A file would be watched, and mending it would outdate the worker's later shards too.
        if line == os.readlink(tmp_path / "failing"):
            raise ValueError(line)
        with open(tmp_path / "calls", "a") as calls:
            print(line, file=calls)
        return int(line)

    sources = [server.pinned(f"{n}.txt", b"%d" % n) for n in range(40)]
    (tmp_path / "failing").symlink_to("36")
    numbers = Pipe(sources).download().read_lines().map(parse, parallel=True)
    with pytest.raises(ValueError, match="36"):
        cachepipe.warm(numbers.cache("n"), jobs=jobs)
    (tmp_path / "calls").unlink()
    (tmp_path / "failing").unlink()
    (tmp_path / "failing").symlink_to("none")
    cachepipe.warm(dataset := numbers.cache("n"), jobs=jobs)
    assert list(dataset) == list(range(40))
    assert "36" in set((tmp_path / "calls").read_text().split()) <= {"36", "37", "38", "39"}
    assert not entries(root, "shards")


def test_functions_that_keep_state_run_in_order_in_the_callers_thread(server):
    seen = []

    def number(line):
        seen.append(threading.current_thread())
        return len(seen)

    lines = Pipe([server.pinned(name, b"x\ny") for name in "ab"]).download().read_lines()
    datasets = [lines.map(number, key=name).cache(name) for name in ("first", "second")]
    cachepipe.warm(*datasets, jobs=2)
    assert [list(dataset) for dataset in datasets] == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert set(seen) == {threading.current_thread()}


@pytest.mark.parametrize("datasets", [1, 4])
def test_files_are_downloaded_side_by_side(server, datasets):
    all_four = threading.Barrier(4)

    def once_all_have_asked(handler):
        all_four.wait(20)
        handler.send_file(b"text")

    urls = [server.add(name, once_all_have_asked) for name in "abcd"]
    pipes = [Pipe(urls[n::datasets]).download().read_lines().map(len) for n in range(datasets)]
    reports = cachepipe.warm([pipe.cache(f"part {n}") for n, pipe in enumerate(pipes)])
    assert sum(report.rows for report in reports) == len(server.requests) == 4


def test_one_failure_does_not_stop_the_other_datasets(server):
    bad, good = (
        Pipe([url]).download().read_lines().cache("a")
        for url in (f"{server.url}/absent", server.add("a", b"a"))
    )
    with pytest.raises(CachepipeError, match="404"):
        cachepipe.warm(bad, good)
    assert good.is_warm()


def test_the_users_code_crosses_to_workers_and_back_unchanged(tmp_path):
    (tmp_path / "helper.py").write_text(
        "import dataclasses\nN = 1\n"
        "@dataclasses.dataclass\nclass Row:\n    pid: int\n    n: int\n"
        "    def live(self): return N\n"
    )
    code = """
    import functools, os, sys, time, cachepipe
    sys.path.insert(0, sys.argv[1])
    import helper
    helper.N = 2

    @functools.cache
    def table():
        return 10

    def make(_):
        import helper
        time.sleep(0.02)
        return helper.Row(os.getpid(), helper.N * table())

    rows = cachepipe.Pipe(range(80)).map(make, parallel=True)
    checked = rows.map(lambda row: (type(row) is helper.Row, row.n, row.pid != os.getpid()))
    cachepipe.warm(dataset := checked.cache("rows"), jobs=2)
    helper.N = 3
    print({row[:2] for row in dataset}, any(row[2] for row in dataset), helper.Row(0, 0).live())
    """
    assert run_python(code, tmp_path) == "{(True, 20)} True 3\n"
