"""Progress is measured from inside a stage, at a known row, so that no test depends on a clock."""

import gzip
import io
import json
import re
import sys
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import Pipe, progress
from tests.support.server import sha256

CALLS = []
ROWS = [{"n": n} for n in range(400)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


@pytest.fixture
def measures(monkeypatch):
    """The function that tells each bar's progress, by its label."""
    found, showing = {}, progress.showing

    @contextmanager
    def noting(label, unit, measure):
        found[label] = measure
        with showing(label, unit, measure):
            yield

    monkeypatch.setattr(progress, "showing", noting)
    CALLS.clear()  # each takes a second, and nothing else takes any time
    monkeypatch.setattr("cachepipe.engine.run.tally.perf_counter", lambda: len(CALLS))
    return found


def progress_at(call, pipe, measures, stage="map"):
    seen = []

    def step(item):
        CALLS.append(None)
        if len(CALLS) == call:
            seen.append(measures["slow"]())
        return item if stage == "map" else False

    cachepipe.warm(getattr(pipe, stage)(step, key="step").cache("slow"), jobs=1)
    return seen[0]


def written(path, data):
    path.write_bytes(data)
    return Pipe([path]).download()


def folder_of_files(folder):
    for row in ROWS:
        (folder / f"{row['n']}.txt").write_text("x")
    return Pipe([folder]).download().extract().map(lambda member: member.name)


def parquet(folder):
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "a.parquet", row_group_size=64)
    return Pipe([folder / "a.parquet"]).download().read_parquet()


def halves(folder):
    for name in "ab":
        (folder / name).write_text(f"{name}\n" * 200)
    return Pipe([folder / "a", folder / "b"]).download().read_lines()


def listed_members(folder):
    """The first archive holds most of the members, and few of those that are listed."""
    for name, numbers in {"a.zip": range(-2000, 100), "b.zip": range(100, 400)}.items():
        with zipfile.ZipFile(folder / name, "w") as archive:
            for number in numbers:
                archive.writestr(str(number), "x")
    (folder / "list").write_text("".join(f"{n}\n" for n in range(400)))
    members = Pipe([folder / "a.zip", folder / "b.zip"]).download().extract()
    return members.filter_by_manifest(cachepipe.Manifest(folder / "list"))


PIPES = {
    "list": lambda _: Pipe(ROWS),
    "dataset": lambda _: Pipe(Pipe(ROWS).cache("parent")),
    "folder": folder_of_files,
    "parquet": parquet,
    "lines": lambda at: written(at / "a.jsonl", LINES).read_jsonl(),
    "gzip": lambda at: written(at / "a.jsonl.gz", gzip.compress(LINES)).read_jsonl(),
    "csv": lambda at: written(at / "a.csv", b"n\n" + b"1\n" * 400).read_csv(header=True),
    "sources": halves,
    "concat": lambda _: Pipe(ROWS[:300]).concat(Pipe(ROWS[300:])),
    "join": lambda _: Pipe(ROWS).join(Pipe(ROWS), on="n"),
}


@pytest.mark.parametrize("kind", PIPES)
def test_the_total_is_known_and_each_row_counts(kind, tmp_path, measures):
    done, total = progress_at(150, PIPES[kind](tmp_path), measures)
    assert total == pytest.approx(400) and done == pytest.approx(150, abs=1)


def test_no_row_is_done_before_the_first_call_has_ended(measures, monkeypatch):
    monkeypatch.setattr("cachepipe.engine.run.tally.perf_counter", lambda: 0)  # as in a worker
    assert progress_at(1, Pipe(ROWS), measures) == (pytest.approx(0, abs=1.5), 400)


def test_a_filter_that_drops_every_row_moves_too(tmp_path, measures):
    done, total = progress_at(150, parquet(tmp_path), measures, "filter")
    assert total == pytest.approx(400) and done == pytest.approx(150, abs=1)


@pytest.mark.parametrize("parallel", [False, 1])
def test_a_manifest_tells_the_total(parallel, tmp_path, measures):
    def step(member):
        CALLS.append(member.name in ("50", "100") and measures["slow"]())
        return member.name

    pipe = listed_members(tmp_path).map(step, parallel=parallel, key="step")
    cachepipe.warm(pipe.cache("slow"), jobs=1)
    assert [CALLS[50][1], CALLS[100][1]] == [400, 400]
    assert CALLS[100][0] == pytest.approx(100, abs=2)


def test_a_file_that_can_be_read_only_once_has_no_total(server, measures):
    source = cachepipe.Source(server.add("a.jsonl", LINES), digest=sha256(LINES))
    pipe = Pipe([source]).download(keep=False).read_jsonl()
    done, total = progress_at(150, pipe, measures)
    assert (done, total) == (400, None)


class Terminal(io.StringIO):
    """It ends the workers' wait once it has shown a line that matches."""

    def __init__(self, pattern, flag):
        super().__init__()
        self.pattern, self.flag = pattern, flag

    def isatty(self):
        return True

    def write(self, text):
        if re.search(self.pattern, text):
            self.flag.touch()
        return super().write(text)


def wait_at(line, flag):
    def step(text):
        deadline = time.monotonic() + 30
        while text == line and not Path(flag).exists():
            assert time.monotonic() < deadline, "the progress was never shown"
            time.sleep(0.02)
        return text

    return step


def test_a_shard_shows_its_rows_while_a_worker_is_at_it(tmp_path, server, monkeypatch):
    lines = "".join(f"{n}\n" for n in range(100))
    urls = [server.add(f"{name}.txt", f"{name}\n{lines}".encode()) for name in "ab"]
    monkeypatch.setattr(sys, "stderr", Terminal(r"\| 1[0-2]\d/202 rows", tmp_path / "shown"))
    step = wait_at("60", str(tmp_path / "shown"))
    pipe = Pipe(urls).download().read_lines().map(step, parallel=True, key="step")
    cachepipe.warm(pipe.cache("shards"), jobs=2)


@pytest.fixture
def second(monkeypatch):
    """Call it to let a second go by."""
    now, ticks = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress, "every_tick", contextmanager(lambda f: iter([ticks.append(f)])))

    def go_by():
        now[0] += 1
        ticks[0]()

    return go_by


@pytest.mark.parametrize("creep", [0, 0.001])
def test_a_stall_is_called_one_and_has_no_time_left(creep, second, capsys):
    with progress.meter("job", " rows", 100_000) as advance:
        for step in [1] * 5 + [creep] * 100:
            advance(step)
            second()
    last = capsys.readouterr().err.splitlines()[-1]
    assert last == "cachepipe: job: 5 of 100,000 rows [01:42, no progress for 01:37]"


def test_lines_tell_the_time_left_and_grow_rare(second, capsys):
    with progress.meter("job", " rows", 100_000, done=50_000) as advance:  # half was reused
        for _ in range(36_000):
            advance(1)
            second()
    lines = capsys.readouterr().err.splitlines()
    assert lines[1] == "cachepipe: job: 50,012 of 100,000 rows [00:12, 13:53:08 left, 1.00 rows/s]"
    assert 100 < len(lines) < 200 and "\r" not in "".join(lines)
