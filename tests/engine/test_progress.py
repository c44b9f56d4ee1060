"""Progress is measured from inside a stage, at a known row, so that no test depends on a clock."""

import gzip
import io
import json
import re
import sys
import time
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


def test_a_filter_that_drops_every_row_moves_too(tmp_path, measures):
    done, total = progress_at(150, parquet(tmp_path), measures, "filter")
    assert total == pytest.approx(400) and done == pytest.approx(150, abs=1)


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


def test_lines_tell_the_time_left_and_grow_rare(monkeypatch, capsys):
    now, ticks = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress, "every_tick", contextmanager(lambda f: iter([ticks.append(f)])))
    with progress.meter("job", " rows", 100_000, done=50_000) as advance:  # half was reused
        for _ in range(36_000):
            now[0] += 1
            advance(1)
            ticks[0]()
    lines = capsys.readouterr().err.splitlines()
    assert lines[1] == "cachepipe: job: 50,012 of 100,000 rows [00:12, 13:53:08 left, 1.00 rows/s]"
    assert 100 < len(lines) < 200 and "\r" not in "".join(lines)
