"""Real processes are killed, and the next build goes on where they were."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from tests.reuse.helpers import rows_of, write_lines
from tests.support.files import entries

pytestmark = pytest.mark.slow

# No build watches a link's text, so these steer the job and change no key.
PROGRAM = """
import json, os, signal, sys, time
import cachepipe
from cachepipe import Pipe
from cachepipe.engine.ops import concurrent
from cachepipe.engine.reuse import early, stretches
from cachepipe.engine.run import tasks
from cachepipe.workers import executors

stretches.SECONDS = concurrent._SECONDS_OF_A_STALL = early._SECONDS_BETWEEN_SAVES = 0.05
tasks._TASK_SECONDS, tasks._MOST_TASK_SECONDS, executors._SECONDS_BEFORE_WORKERS = 0.02, 0.1, 0

def called(number, seconds=0.002):
    stall_at, kill_at = int(os.readlink("stall_at")), int(os.readlink("kill_at"))
    if number == stall_at or number > kill_at > 0 > stall_at:
        time.sleep(60)
    if number == kill_at:
        time.sleep(1)  # the calls in flight end, and the clock comes round
        os.killpg(0, signal.SIGKILL)
    time.sleep(seconds)
    with open("calls", "a") as calls:
        calls.write(f"{number}\\n")

def label(row):
    called(row["id"])
    return {**row, "label": row["id"] % 7}

rows = Pipe(["a.jsonl"]).download().read_jsonl()
"""
END = """
cachepipe.warm(dataset, keep=sys.argv[1], jobs=2)
print(json.dumps([list(dataset), [[s["rows_in"], s["rows_out"]] for s in dataset.info["stages"]]]))
"""


def run(code, *, kill_at=-1, stall_at=-1, keep="all", **variables):
    """Return what it printed, and the items whose calls ended."""
    for name, number in ("kill_at", kill_at), ("stall_at", stall_at):
        Path(name).unlink(missing_ok=True)
        os.symlink(str(number), name)
    Path("calls").write_text("")
    Path("job.py").write_text(PROGRAM + textwrap.dedent(code) + END)
    command = [sys.executable, "job.py", keep]
    ended = subprocess.run(
        command, capture_output=True, process_group=0, env=os.environ | variables
    )
    assert ended.returncode == (0 if kill_at < 0 else -signal.SIGKILL), ended.stderr.decode()
    return json.loads(ended.stdout or "null"), list(map(int, Path("calls").read_text().split()))


def labelled(count):
    return [{**row, "label": row["id"] % 7} for row in rows_of(count)]


@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ("parallel=1", "all"),
        ("concurrency=16", "all"),
        ("parallel=True", "all"),
        ("parallel=2, concurrency=4", "all"),
        ("parallel=True", "nothing"),
    ],
)
def test_a_job_that_is_killed_twice(options, keep, root):
    def attempt(machine, **how):
        """A build into the remote goes on from there, on any machine."""
        moved = {"CACHEPIPE_ROOT": machine, "CACHEPIPE_REMOTE": os.path.abspath("remote")}
        code = f"dataset = rows.map(label, {options}).cache('x')"
        return run(code, keep=keep, **how, **(moved if keep == "nothing" else {}))

    write_lines("a.jsonl", rows_of(1024))
    _, first = attempt("one", kill_at=660)
    _, second = attempt("two", kill_at=900)
    (rows, counts), third = attempt("three")
    assert rows == labelled(1024) and counts[-1] == [1024, 1024]
    # The caller's thread hands its results on twice a second, which is 250 of these calls.
    assert len(set(first) & {*second, *third}) <= 300 and 0 not in second + third
    assert not entries(root, "results") + entries(Path("remote"), "results")
    write_lines("a.jsonl", rows_of(1025))
    (rows, _), last = attempt("four")
    assert rows == labelled(1025) and last == [1024]


@pytest.mark.parametrize(
    "stages",
    [
        ".map(label, concurrency=4)",
        ".flat_map(lambda row: [row], parallel=1).map(label, concurrency=4).map(dict, parallel=1)",
        ".map(lambda rows: list(map(label, rows)), batch_size=5, concurrency=4)",
    ],
)
def test_the_calls_that_ended_behind_a_stalled_one_are_kept(stages, root):
    write_lines("a.jsonl", rows_of(300))
    code = f"dataset = rows{stages}.cache('x')"
    _, first = run(code, stall_at=10, kill_at=200)
    (rows, counts), second = run(code)
    assert rows == labelled(300) and counts[-1] == [300, 300]
    assert len(first) > 250 and not set(first) & set(second)
    assert not entries(root, "results")


@pytest.mark.parametrize("slow", ["concurrency=4", "parallel=2", "parallel=1"])
def test_a_cheap_parallel_stage_holds_back_no_work_of_a_slow_one(slow):
    write_lines("a.jsonl", rows_of(200))
    code = f"""
        tasks._TASK_SECONDS, tasks._MOST_HELD_SECONDS = 0.1, 0.05

        def slow(row):
            called(row["id"], 0.02)
            return {{**row, "label": row["id"] % 7}}

        dataset = rows.map(slow, {slow}).map(dict, parallel=True).cache("x")
    """
    run(code, kill_at=190)
    (rows, _), second = run(code)
    assert rows == labelled(200) and min(second) > 80


@pytest.mark.parametrize("options", ["parallel=1", "parallel=True"])
def test_a_function_that_is_too_cheap_to_record_goes_on_from_its_written_rows(options, root):
    write_lines("a.jsonl", rows_of(3000))
    code = f"""
        def cheap(row):
            called(row["id"], 0.0005)
            return {{**row, "label": row["id"] % 7 if row["id"] != 50 else 1 / 0}}

        kept = rows.map(cheap, {options}).filter(lambda row: row["id"] % 2, {options})
        dataset = kept.cache("x", max_errors=1)
        from cachepipe.engine.build import results
        results._FREE_ITEMS_WITH_MAX_ERRORS = 0
    """
    never = {"CACHEPIPE_REUSE_MICROSECONDS": "9999999"}
    run(code, kill_at=2500, **never)
    (rows, counts), second = run(code, **never)
    assert rows == labelled(3000)[1::2] and counts[-2:] == [[3000, 2999], [2999, 1500]]
    assert min(second) > 500 and max(Counter(second).values()) == 1
    assert not entries(root, "results")


@pytest.mark.parametrize("options", ["parallel=1", "parallel=True"])
def test_a_function_that_turns_slow_is_recorded_from_then_on(options):
    write_lines("a.jsonl", rows_of(6000))
    code = f"""
        def sometimes(row):
            tasks._MOST_TASK_SECONDS = 0.1  # in workers too, or a few tasks take all the slow rows
            if row["id"] == int(os.readlink("kill_at")):
                time.sleep(3)  # the tasks before this one end
            if row["id"] >= 5000:
                called(row["id"], 0.003)
            return {{**row, "label": row["id"] % 7}}

        stretches.SECONDS = 999
        dataset = rows.map(sometimes, {options}).cache("x")
    """
    usual = {"CACHEPIPE_REUSE_MICROSECONDS": "50"}
    _, first = run(code, kill_at=5999, **usual)
    (rows, _), second = run(code, **usual)
    assert rows == labelled(6000) and set(first) - set(second)
