"""The cap, other processes, and a remote that is slow, failing or damaged."""

import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from cachepipe import CachepipeError, Dataset
from cachepipe.remote import Remote
from cachepipe.sources.net import transfer
from cachepipe.store import Store
from cachepipe.streaming import supply
from tests.streaming.buckets import (
    cap_for,
    even_files,
    numbered,
    numbers,
    peak_of,
    rows_on_disk,
    stored,
)
from tests.support.services import wait_until

READER = """
import sys
from cachepipe import Dataset
ds = Dataset.from_cache("d").stream(int(sys.argv[1]), window=2)
batches = ds.iter_batches(20, shuffle=True)
next(batches)
print("read", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def reader():
    """Start a process that reads one batch, and then waits with its files mapped."""
    started = []

    def start(cap, code=READER):
        command = [sys.executable, "-c", code, str(cap)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline() == b"read\n"
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def advised_size(caught):
    return re.search(r'max_size="(\w+)" or more', str(caught.value))[1]


def test_the_disk_keeps_to_the_cap_and_each_file_is_fetched_once(bucket, root):
    entry = bucket.put("d", even_files(20, 50))
    ds = Dataset.from_cache("d").stream(cap := cap_for(entry, 4), window=2)
    with peak_of(lambda: rows_on_disk(root)) as peak:
        assert sorted(numbers(ds.iter_batches(16, shuffle=True))) == list(range(1000))
    assert list(Counter(bucket.fetched()).values()) == [1] * 20
    assert 0 < peak[0] <= cap
    assert sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) <= cap


def test_a_second_epoch_that_fits_fetches_nothing(bucket, monkeypatch):
    entry = bucket.put("d", even_files(8, 10))
    ds = Dataset.from_cache("d").stream(cap := cap_for(entry, 8), window=2)
    list(ds.iter_batches(7, shuffle=True))
    assert len(bucket.fetched()) == 8
    assert len(numbers(ds.iter_batches(7, shuffle=True, epoch=1))) == 80
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    assert len(list(Dataset.from_cache("d").stream(cap, window=2))) == 80
    assert bucket.server.requests == []


@pytest.mark.parametrize("read", [lambda ds: ds.iter_batches(1), iter])
def test_two_windows_are_fetched_ahead_on_several_connections(bucket, read):
    entry, together = bucket.put("d", even_files(12, 2000)), threading.Barrier(3)
    for path in (paths := [bucket.path_of(entry, number) for number in range(6)])[:3]:

        def when_all_ask(handler, data=bucket.server.routes[path]):
            together.wait(60)
            handler.send_file(data)

        bucket.server.routes[path] = when_all_ask
    next(reading := read(Dataset.from_cache("d").stream("1GB", window=3)))
    wait_until(lambda: all(map(bucket.server.count, paths)), "the second window")
    assert sorted(bucket.fetched()) == sorted(paths) and reading


def test_a_cap_that_is_too_small_is_refused_with_one_that_would_do(bucket):
    entry = bucket.put("d", even_files(12, 10))
    with pytest.raises(CachepipeError, match=r"too small .* room for 6 of its files") as caught:
        Dataset.from_cache("d").stream(cap_for(entry, 5), window=3)
    assert bucket.fetched() == []
    ds = Dataset.from_cache("d").stream(advised_size(caught), window=3)
    assert len(numbers(ds.iter_batches(30, shuffle=True))) == 120
    with pytest.raises(CachepipeError, match="room for 9 of its files"):
        next(ds.iter_batches(31, shuffle=True))


def test_processes_share_the_files_and_the_cap(bucket, reader, monkeypatch):
    entry = bucket.put("d", even_files(20, 10))
    reader(cap := cap_for(entry, 4))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(CachepipeError, match="3 processes on this root need room for 12") as caught:
        next(Dataset.from_cache("d").stream(cap, window=2).iter_batches(20, shuffle=True))
    ds = Dataset.from_cache("d").stream(advised_size(caught), window=2)
    assert len(numbers(ds.iter_batches(20, shuffle=True))) == 200
    assert list(Counter(bucket.fetched()).values()) == [1] * 20


def test_an_idle_process_lets_go_of_its_files_when_another_needs_the_room(bucket, reader, root):
    entry = bucket.put("d", even_files(12, 10))
    idle = READER.replace("next(batches)", "ds.take(range(40))")
    reader(cap := cap_for(entry, 4), idle)
    ds = Dataset.from_cache("d").stream(cap, window=2)
    assert numbers(ds[40:].iter_batches(10)) == list(range(40, 120))
    assert rows_on_disk(root) <= cap


def test_a_killed_process_leaves_nothing_held(bucket, reader, root):
    entry, release = bucket.put("d", even_files(12, 10)), threading.Event()
    order = numbers(bucket.whole("d").stream(1, window=2).iter_batches(20, shuffle=True))
    path = bucket.path_of(entry, order[20] // 10)
    data, bucket.server.routes[path] = bucket.server.routes[path], lambda _: release.wait(60)
    process = reader(cap := cap_for(entry, 4))
    wait_until(lambda: bucket.server.count(path), "a download to be under way")
    process.send_signal(signal.SIGKILL)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # It stays a zombie, with its pid.
    bucket.server.routes[path] = data
    release.set()
    ds = Dataset.from_cache("d").stream(cap, window=2)
    assert numbers(ds.iter_batches(20, shuffle=True)) == order
    wait_until(
        lambda: not [*root.glob("v1/tmp/*"), *root.glob("v1/streamed/*/notes/*")], "tidiness"
    )


@pytest.mark.parametrize("error", [None, OSError(37, "No locks available")])
def test_rows_are_right_where_locks_lie_or_fail(bucket, monkeypatch, error):
    def flock(*_):
        if error:
            raise error

    entry = bucket.put("d", even_files(12, 10))
    monkeypatch.setattr(fcntl, "flock", flock)
    ds = Dataset.from_cache("d").stream(cap_for(entry, 4), window=2)
    assert sorted(numbers(ds.iter_batches(7, shuffle=True))) == list(range(120))


def failing(data, times):
    answers = iter(range(times))
    return lambda h: h.send_file(data) if next(answers, None) is None else h.reply(500)


def test_an_outage_longer_than_a_downloads_retries_is_waited_for(bucket, monkeypatch, capfd):
    monkeypatch.setattr(transfer, "_FIRST_WAIT_SECONDS", 0.001)
    entry, routes = bucket.put("d", even_files(4, 10)), bucket.server.routes
    for path in (bucket.path_of(entry, 2), f"/v1/datasets/{entry.id.key}/record.json"):
        routes[path] = failing(routes[path], 17)
    ds = Dataset.from_cache("d").stream("1MB", window=1)
    assert numbers(ds.iter_batches(7)) == list(range(40))
    assert f"waiting for {bucket.server.url}, to fetch the record of d" in capfd.readouterr().err


@pytest.mark.parametrize(("status", "message"), [(500, "It has failed for"), (403, "credentials")])
def test_a_remote_that_stays_away_is_an_error_that_skips_no_row(
    bucket, monkeypatch, status, message
):
    monkeypatch.setattr(transfer, "_FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(supply, "PATIENCE_SECONDS", 0.01)
    path = bucket.path_of(bucket.put("d", even_files(4, 10)), 1)
    bucket.server.routes[path] = lambda handler: handler.reply(status)
    first = next(batches := Dataset.from_cache("d").stream("1MB", window=1).iter_batches(10))
    with pytest.raises(CachepipeError, match=rf"fetch the file rows-1\.arrow of d .*{message}"):
        next(batches)
    bucket.serve()
    assert numbers([first, *batches]) == list(range(40))


def test_a_file_that_is_damaged_once_is_fetched_again(bucket):
    path = bucket.path_of(bucket.put("d", even_files(2, 10)), 1)
    answers = iter([bucket.server.routes[path][::-1], bucket.server.routes[path]])
    bucket.server.routes[path] = lambda handler: handler.send_file(next(answers))
    assert Dataset.from_cache("d").stream("1MB")[15]["n"] == 15
    assert bucket.fetched() == [path, path]


@pytest.mark.parametrize("damage", ["flipped", "short", "long", "missing"])
def test_a_file_that_stays_damaged_is_named(bucket, root, damage):
    entry = bucket.put("d", even_files(3, 10))
    data = bucket.server.routes.pop(path := bucket.path_of(entry, 1))
    if wrong := {"flipped": data[::-1], "short": data[:-9], "long": data + b"x"}.get(damage):
        bucket.server.routes[path] = wrong
    first = next(batches := Dataset.from_cache("d").stream("1MB", window=1).iter_batches(10))
    with pytest.raises(CachepipeError, match=r"rows-1\.arrow of d, .* twice.*push --force d"):
        next(batches)
    assert not list(root.glob(f"v1/streamed/*/rows/{path[-32:]}"))
    bucket.push(entry, force=True)
    assert numbers([first, *batches]) == list(range(30))


def test_a_record_that_does_not_fit_its_files_gives_no_rows(bucket):
    entry = bucket.put("d", [numbered(0, 4), numbered(4, 10)])
    for change, message in [
        ({"part_rows": [5, 5]}, "does not have the rows that its record lists"),
        ({"part_rows": [5, 6]}, "do not add up"),
        ({"parts": ["rows-0.arrow", "other"]}, "record cannot be used"),
        ({"schema": "bm90IEFycm93"}, "record cannot be used"),
    ]:
        Remote(bucket.folder).push(entry._replace(meta=entry.meta | change), force=True)
        bucket.serve()
        with pytest.raises(CachepipeError, match=message):
            Dataset.from_cache("d").stream("1MB")[0]


def test_files_that_are_spoilt_or_pruned_here_are_fetched_again(bucket, root):
    bucket.put("d", even_files(4, 10))
    list(Dataset.from_cache("d").stream("1MB"))
    cut, blank, *_ = root.glob("v1/streamed/*/rows/*")
    cut.write_bytes(b"short")
    blank.write_bytes(bytes(blank.stat().st_size))
    bucket.fetched()
    ds = Dataset.from_cache("d").stream("1MB", window=1)
    assert ds.take(range(40))["n"].tolist() == list(range(40)) and len(bucket.fetched()) == 2
    first = next(batches := Dataset.from_cache("d").stream("1MB", window=1).iter_batches(10))
    Store(root).discard(cut.parent.parent)
    assert numbers([first, *batches]) == list(range(40))


@pytest.mark.parametrize("files", [1, 3])
def test_what_the_first_release_pushed_is_streamed_or_says_how(bucket, tmp_path, files):
    entry = stored(bucket.builder, "d", even_files(files, 10))
    del entry.meta["part_rows"]
    Remote(bucket.folder).push(entry)  # It wrote no pointer either.
    bucket.serve()

    def chosen(root=None):
        return Dataset.from_cache("d", key=entry.id.key, root=root)

    if files > 1:
        with pytest.raises(CachepipeError, match=r"did not record.*cachepipe push --force d"):
            chosen().stream("1MB")
        assert len(chosen(tmp_path / "roomy")) == 30
        command = ["push", "--force", "d", "--json", f"--remote={bucket.folder}"]
        env = os.environ | {"CACHEPIPE_ROOT": str(tmp_path / "roomy")}
        printed = subprocess.check_output([sys.executable, "-m", "cachepipe", *command], env=env)
        assert json.loads(printed)["datasets"][0]["status"] == "pushed"
        bucket.serve()
    assert numbers(chosen().stream("1MB").iter_batches(4)) == list(range(10 * files))
