"""Every path that has threads, run with many of them on inputs of many small blocks.

A scenario makes up rows in plain Python, writes them to files, and returns a function that reads
them back through cachepipe from an empty cache. The rows that it made up are the oracle.
"""

import csv
import faulthandler
import gzip
import hashlib
import io
import json
import math
import os
import random
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cachepipe import CachepipeError, Dataset, Pipe, Source, warm
from cachepipe.engine.run import extract_during_download
from cachepipe.extraction import peeked
from cachepipe.formats import chunks, compression, found
from cachepipe.formats.parquet import reader, sizes
from cachepipe.reads import ledger
from cachepipe.sources import File
from cachepipe.workers import executors
from cachepipe.writer import row_writer
from tests.support.files import tar_of, zip_of
from tests.support.ranges import SMALL, Ranged
from tests.support.server import Server

THREADS = 8
SCENARIOS = {}
_SECONDS_OF_A_DEADLOCK = 120
_CONSTANTS = [
    *SMALL,
    (chunks, "CHUNK_BYTES", 2**13),
    (found, "SMALLEST_ARROW_FILE", 1),
    (compression, "CHUNK_BYTES", 2**14),
    (reader, "_READ_BYTES", 2**12),
    (reader, "_AHEAD_BYTES", 2**13),
    (sizes, "_BATCH_BYTES", 2**13),
    (peeked, "_LARGEST_IN_MEMORY", 2**10),
    (peeked, "_COPY_BYTES", 2**10),
    (ledger, "_THREADED_BYTES", 1),
    (ledger, "_TASK_BYTES", 2**12),
    (row_writer, "_BATCH_BYTES", 2**13),
    (extract_during_download, "_SMALLEST_BYTES", 2**12),
    (extract_during_download, "_MOST_CPU_SHARE", math.inf),
    (extract_during_download, "_POLL_SECONDS", 0.002),
    # Work stays in this process's threads.
    (executors, "_SECONDS_BEFORE_WORKERS", 3600),
    (executors, "_CPU_SECONDS_OF_LARGE_INPUT", math.inf),
]


def run(name, seed, rounds, folder):
    """Raise an error if any round goes wrong. `folder` must be empty."""
    with pytest.MonkeyPatch.context() as patch, Server() as server:
        for constant in _CONSTANTS:
            patch.setattr(*constant)
        usual_open = File.open
        patch.setattr(File, "open", lambda file: _SlowFile(usual_open(file).detach()))
        patch.chdir(folder)
        patch.setenv("CACHEPIPE_FILE_BYTES", str(2**15))
        one_round = SCENARIOS[name](random.Random(seed), server)
        for number in range(rounds):
            patch.setenv("CACHEPIPE_ROOT", str(root := Path(folder, f"cache-{number}")))
            with _switching_often(random.Random(f"{seed} {number}")):
                one_round()
            shutil.rmtree(root, ignore_errors=True)


@contextmanager
def _switching_often(rng):
    """A tiny interval is not enough on a busy or single core, so new threads also nap at random."""

    def nap_at_times(*_):
        if rng.random() < 0.004:
            _nap()

    def run_with_naps(thread):
        with installing:  # Python 3.11 refuses two at once, so `threading.setprofile` ends threads
            sys.setprofile(nap_at_times)
        usual_run(thread)

    interval, usual_run, installing = (
        sys.getswitchinterval(),
        threading.Thread.run,
        threading.Lock(),
    )
    sys.setswitchinterval(1e-6)
    threading.Thread.run = run_with_naps
    faulthandler.dump_traceback_later(_SECONDS_OF_A_DEADLOCK, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        threading.Thread.run = usual_run
        sys.setswitchinterval(interval)


def _nap():
    time.sleep(1e-5)


class _SlowFile(io.BufferedReader):
    """Lets other threads in after each seek. No profile function sees a seek by native code."""

    def seek(self, *where):
        position = super().seek(*where)
        _nap()
        return position


def scenario(make):
    SCENARIOS[make.__name__] = make
    return make


def same(got, expected):
    """Name the first difference. A whole diff of thousands of rows would take minutes."""
    for number, (one, wanted) in enumerate(zip(got, expected, strict=True)):
        assert one == wanted, f"item {number} is {one!r:.200}, not {wanted!r:.200}"


def built(pipe, name="rows"):
    warm(dataset := pipe.cache(name), jobs=THREADS)
    return dataset


def together(work):
    """Start `work(0)`, `work(1)` and so on at the same moment, and return their results."""
    ready = threading.Barrier(THREADS)

    def start(number):
        ready.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


def records(rng, count):
    words = ["rain", "sun", 'a "gale"', "fog, then\nhail", "été"]
    return [
        {
            "n": rng.getrandbits(62),
            "text": f"{number} {rng.choice(words)}",
            "ids": [rng.randrange(50_000) for _ in range(rng.randint(1, 6))],
        }
        for number in range(count)
    ]


def blobs(rng, count, most):
    return {f"{n % 7}/{n:04}": rng.randbytes(rng.randint(1, most)) for n in range(count)}


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_parquet(rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), out := io.BytesIO(), **options)
    return out.getvalue()


def named_content(member):
    return member.name, member.read()


@scenario
def parquet_row_groups(rng, server):
    """The columns are alike and unchecked, so bytes from the wrong place can pass for rows."""
    rows = [{name: rng.getrandbits(62) for name in "abc"} for _ in range(5000)]
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    write("a.parquet", as_parquet(rows, row_group_size=50, **plain))
    return lambda: same(built(Pipe(["a.parquet"]).download().read_parquet()), rows)


@scenario
def parquet_in_archives(rng, server):
    rows = records(rng, 3000)
    write("a.zip", zip_of({"a": as_parquet(rows, row_group_size=500, data_page_size=500)}))

    def one_round():
        for layout in "packed", "files", "stream":
            members = Pipe(["a.zip"]).download().extract(layout=layout)
            same(built(members.read_parquet()), rows)

    return one_round


@scenario
def csv_blocks(rng, server):
    rows = [{"n": row["n"], "text": row["text"]} for row in records(rng, 8000)]
    table = csv.DictWriter(out := io.StringIO(), ["n", "text"])
    table.writeheader()
    table.writerows(rows)
    files = Pipe([write("a.csv.gz", gzip.compress(out.getvalue().encode(), 1))]).download()
    columns = {"n": "int", "text": "string"}
    return lambda: same(built(files.read_csv(header=True, columns=columns)), rows)


@scenario
def json_blocks(rng, server):
    """Keys turn up late, so the schema changes while later blocks are being parsed."""
    rows, late = records(rng, 4000), ["x", "y", "z"]
    for number, row in enumerate(rows):
        row.update(dict.fromkeys(late[: number // 1000], number))
    write("a.jsonl", as_lines(rows))
    expected = [dict.fromkeys(late) | row for row in rows]
    return lambda: same(built(Pipe(["a.jsonl"]).download().read_jsonl()), expected)


@scenario
def ranges_with_extraction_meanwhile(rng, server):
    members = blobs(rng, 150, 6000)
    data = tar_of(members)
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"

    def one_round():
        source = Source(server.add("a.tgz", route := Ranged(data)), digest=digest)
        same(built(Pipe([source]).download().extract().map(named_content)), members.items())
        assert route.ranges

    return one_round


@scenario
def datasets_that_share_downloads(rng, server):
    parts = [blobs(rng, 30, 3000) for _ in range(6)]
    packers = [tar_of, zip_of, lambda members: tar_of(members, "w")]
    urls = [server.add(f"{n}", packers[n % 3](part)) for n, part in enumerate(parts)]

    def one_round():
        pipes = (Pipe(urls[n:]).download().extract().map(named_content) for n in range(4))
        datasets = [pipe.cache(f"from-{n}") for n, pipe in enumerate(pipes)]
        warm(datasets, jobs=THREADS)
        for n, dataset in enumerate(datasets):
            same(dataset, [item for part in parts[n:] for item in part.items()])

    return one_round


@scenario
def hashing_a_folder(rng, server):
    """Once a file is touched, reading it compares its bytes with the digest that was noted."""
    files = dict(sorted(blobs(rng, 150, 6000).items()))
    for name, data in files.items():
        write(f"folder/{name}", data)

    def one_round():
        members = list(Pipe(["folder"]).download().extract())
        for name in files:
            os.utime(f"folder/{name}", (0, rng.randrange(10**9)))
        same(map(named_content, members), files.items())

    return one_round


def read_in_every_way(dataset, rows, seed):
    rng = random.Random(seed)
    for _ in range(2):
        at = [rng.randrange(len(rows)) for _ in range(40)]
        batch = dataset.take(at)
        same(batch["n"].tolist(), [rows[n]["n"] for n in at])
        same(batch["text"], [rows[n]["text"] for n in at])
        same(batch["ids"].tolist(), [rows[n]["ids"] for n in at])
        same([dataset[n] for n in at[:5]], [rows[n] for n in at[:5]])
        same(dataset[at[0] : at[0] + 100], rows[at[0] : at[0] + 100])
        same(dataset.select_columns("text").select(at), [{"text": rows[n]["text"]} for n in at])


@scenario
def one_cold_dataset_in_many_threads(rng, server):
    """Its files are mapped, and its indexes made, by whichever thread needs them first."""
    rows = records(rng, 4000)
    write("a.jsonl", as_lines(rows))

    def one_round():
        dataset = Pipe(["a.jsonl"]).download().read_jsonl().cache("rows")
        together(lambda number: read_in_every_way(dataset, rows, number))

    return one_round


@scenario
def one_remote_dataset_in_many_threads(rng, server):
    rows = records(rng, 4000)
    write("a.jsonl", as_lines(rows))

    def one_round():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CACHEPIPE_REMOTE", "remote")
            pipe = Pipe(["a.jsonl"], root="builder").download().read_jsonl()
            warm(pipe.cache("rows"), keep="nothing", jobs=THREADS)
            streamed = Dataset.from_cache("rows").stream("10MB", window=1)
            together(lambda number: read_in_every_way(streamed, rows, number))
            same(Dataset.from_cache("rows", root="fetcher"), rows)
        for folder in "remote", "builder", "fetcher":
            shutil.rmtree(folder)

    return one_round


def read_in_pieces(file):
    with file.open() as stream:
        return b"".join(iter(lambda: stream.read(10_000), b""))


@scenario
def one_member_in_many_threads(rng, server):
    members = blobs(rng, 5, 30_000) | {"large": rng.randbytes(2**20 + 1)}
    archive = tar_of(members, "w")
    url = server.add("a.tar", archive)

    def read_by_all(member):
        return set(together(lambda _: read_in_pieces(member)))

    def one_round():
        files, expected = Pipe([url]).download(), [{data} for data in members.values()]
        same(files.extract().map(read_by_all).head(3), expected[:3])  # nothing is stored yet
        same(map(read_by_all, files), [{archive}])
        for layout in "packed", "files":
            same(map(read_by_all, files.extract(layout=layout)), expected)

    return one_round


@scenario
def streamed_members_read_while_the_next_is_drawn(rng, server):
    """Such a read may come too late, and is then refused. It never gives other bytes."""
    members = blobs(rng, 40, 100_000)
    write("a.tgz", tar_of(members))

    def read(member, has_begun):
        try:
            with member.open() as stream:
                start = stream.read(1)
                has_begun.set()
                assert start + stream.read() == members[member.name]
        except CachepipeError as error:
            assert "can no longer be read" in str(error)
        finally:
            has_begun.set()
        return member.name

    def one_round():
        reads = []
        with ThreadPoolExecutor(THREADS) as pool:
            for member in Pipe(["a.tgz"]).download().extract(layout="stream"):
                reads.append(pool.submit(read, member, has_begun := threading.Event()))
                has_begun.wait()
        same([each.result() for each in reads], members)

    return one_round
