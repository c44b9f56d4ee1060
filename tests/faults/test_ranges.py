"""Large files in ranges, from servers that serve them well, badly or not at all."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from cachepipe import CachepipeError, Pipe, Source
from cachepipe.sources.net import hosts
from cachepipe.sources.net.partial import Abandoned, Restarted, Version, partial_download
from cachepipe.sources.net.stream import stream
from cachepipe.sources.net.transport import Refused
from tests.faults.news import start
from tests.faults.test_downloads import fetch, file_of, in_turn, reply
from tests.remote.test_remote_cache import push, status
from tests.support.files import entries
from tests.support.ranges import Ranged, asked, small_ranges
from tests.support.server import Server, etag_of, sha256
from tests.support.services import wait_until

DATA = random.Random(0).randbytes(600_000)
OTHER = random.Random(1).randbytes(600_000)
LATE = 480_000  # past all that can be asked for while the first connection is still open

either_way = pytest.mark.parametrize("digest", [sha256(DATA), None], ids=["pinned", "unpinned"])


@pytest.fixture(autouse=True)
def _small_ranges(monkeypatch):
    small_ranges(monkeypatch)


@either_way
@pytest.mark.parametrize("connections", [3, None])
def test_all_connections_are_used_and_no_more(server, monkeypatch, digest, connections):
    if connections:
        monkeypatch.setenv("CACHEPIPE_CONNECTIONS", str(connections))
    count, full = connections or 8, threading.Event()

    def when_all_are_open(handler, start, end):
        if len(route.open_ranges) == count:
            full.set()
        assert full.wait(60)
        time.sleep(0.002)
        most.append(len(route.open_ranges))
        route.open_ranges.discard(start)
        handler.send_file(DATA)

    route, most = Ranged(DATA, when_all_are_open), []
    assert fetch(server.add("x", route), digest=digest) == DATA
    assert full.is_set() and max(most) <= count
    assert sum(end - start for start, end in route.ranges) < len(DATA)


@pytest.mark.parametrize("etag", [None, 'W/"1"'])
def test_without_a_strong_validator_ranges_need_a_pin(server, etag):
    headers = {"ETag": etag, "Last-Modified": "Thu, 01 Jan 1970 00:00:01 GMT"}
    assert fetch(server.add("x", file_of(DATA, headers=headers))) == DATA
    assert len(server.requests) == 1
    route = Ranged(DATA, headers=headers)
    assert fetch(server.add("y", route), digest=sha256(DATA)) == DATA
    assert route.ranges


def test_a_connection_that_keeps_up_is_left_alone(server, monkeypatch):
    monkeypatch.setattr("cachepipe.sources.net.ranges._LAG_SECONDS", 600)
    assert fetch(server.add("x", DATA)) == DATA and len(server.requests) == 1


def test_one_connection_asks_for_no_range(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "1")
    assert fetch(server.add("x", DATA)) == DATA and len(server.requests) == 1
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "0")
    with pytest.raises(CachepipeError, match="CACHEPIPE_CONNECTIONS is '0'"):
        fetch(server.add("y", DATA))


def part(body, start, end, total=600_000, **headers):
    span = {"Content-Range": f"bytes {start}-{end - 1}/{total}", "ETag": etag_of(DATA)}
    return reply(206, body, span | {k.replace("_", "-"): v for k, v in headers.items()})


BAD = {
    "ignored": lambda a, b: reply(200, DATA, {"ETag": etag_of(DATA)}),
    "as 200, unlabelled": lambda a, b: reply(200, DATA[a:b], {"ETag": etag_of(DATA)}),
    "another start": lambda a, b: part(DATA[a - 1 : b], a - 1, b),
    "to the end": lambda a, b: part(DATA[a:], a, len(DATA)),
    "another total": lambda a, b: part(DATA[a:b], a, b, 700_000),
    "too long a body": lambda a, b: part(DATA[: b - a + 9], a, b),
    "too long a body, unsized": lambda a, b: part(DATA[a:b] + b"x", a, b, Content_Length=None),
    "no body": lambda a, b: part(b"", a, b, Content_Length=None),
    "encoded": lambda a, b: part(OTHER[a:b], a, b, Content_Encoding="gzip"),
    "hung up on": lambda a, b: lambda handler: None,
    **{
        f"HTTP {status}": lambda a, b, status=status: reply(status)
        for status in (400, 403, 416, 429, 501, 503)
    },
}


@pytest.mark.parametrize("how", BAD)
@pytest.mark.parametrize(
    ("when", "digest"), [("from the trial on", None), ("later", None), ("later", sha256(DATA))]
)
def test_ranges_that_are_answered_badly(server, digest, how, when):
    def badly(handler, start, end):
        if when == "later" and start < 40_000:
            return handler.send_file(DATA)
        spoiled.append(start)
        return BAD[how](start, end)(handler)

    spoiled = []
    route = Ranged(DATA, badly, trial=None if when == "later" else badly)
    assert fetch(server.add("x", route), digest=digest) == DATA
    wait_until(lambda: spoiled, "a bad answer")
    assert when == "later" or len(server.requests) == 2


def test_a_server_that_sends_the_files_start_for_any_range(server):
    def wrongly(handler, start, end):
        part(DATA[: end - start], start, end)(handler)

    assert fetch(server.add("x", Ranged(DATA, wrongly, trial=wrongly))) == DATA
    assert len(server.requests) == 2


def test_a_digest_exposes_wrong_bytes_under_right_headers(server):
    route = Ranged(DATA, lambda handler, a, b: part(OTHER[a:b], a, b)(handler))
    assert fetch(server.add("x", route), digest=sha256(DATA)) == DATA
    assert route.ranges and server.requests[-1].headers.get("Range") is None


@either_way
@pytest.mark.parametrize("how", ["capped", "broken off"])
def test_ranges_that_come_in_part(server, digest, how):
    def partly(handler, start, end):
        if how == "broken off":
            return handler.send_file(DATA, most=10_000)
        end = min(end, start + 10_000)
        return part(DATA[start:end], start, end)(handler)

    assert fetch(server.add("x", Ranged(DATA, partly)), digest=digest) == DATA
    assert all(span and span[1] for span in map(asked, server.requests[1:]))


@pytest.mark.parametrize("checks_if_range", [True, False])
def test_a_file_that_changes_between_ranges_is_not_mixed(server, checks_if_range):
    def changed(handler):
        if not checks_if_range:
            del handler.headers["If-Range"]
        handler.send_file(OTHER)

    def changing(handler, start, end):
        if start < LATE:
            return handler.send_file(DATA)
        server.add("x", changed)
        return changed(handler)

    assert fetch(server.add("x", Ranged(DATA, changing))) == OTHER


def test_ranges_go_where_the_redirect_ended_and_an_expired_url_is_renewed(server):
    def expiring(handler, start, end):
        return handler.send_file(DATA) if start < LATE else handler.reply(403)

    with Server() as store:
        targets = [store.add("old", Ranged(DATA, expiring)), store.add("new", DATA)]
        url = server.add("x", in_turn(*(reply(302, b"", {"Location": to}) for to in targets)))
        assert fetch(url, headers={"X-Api-Key": "s3cr3t"}) == DATA
    assert len(server.requests) == 2 and asked(server.requests[1])[0] >= 100_000
    assert "s3cr3t" not in repr(store.requests)


def test_ranges_carry_the_sources_credentials(server):
    route = Ranged(DATA)
    assert fetch(server.add("x", route), headers={"Authorization": "Bearer t"}) == DATA
    assert route.ranges
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer t"}


def test_a_server_that_answers_one_request_at_a_time(server):
    done = threading.Event()
    assert fetch(server.add("x", Ranged(DATA, trial=lambda *_: done.wait(60)))) == DATA
    done.set()
    assert len(server.requests) == 2


def test_a_rate_limit_holds_back_every_file_of_its_host(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "1")
    times = []

    def limited(handler):
        times.append(time.monotonic())
        if len(times) == 1:
            return handler.reply(429, b"", {"Retry-After": 1})
        return handler.send_file(DATA)

    files = Pipe([server.add(name, limited) for name in "abc"]).download()
    assert [file.read() for file in files] == [DATA] * 3
    assert min(times[1:]) - times[0] >= 1


def test_connections_go_to_first_requests_and_then_to_the_largest_file(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "1")
    host, order = hosts.host_of("http://127.0.0.1/"), []
    ranks = {size: hosts.rank_by_size(hosts.first_rank(), size) for size in (500, 1000, 1010, 4000)}
    ranks["new"] = hosts.first_rank()

    def take_a_turn(name):
        with host.slot(ranks[name]):
            order.append(name)

    with ThreadPoolExecutor(len(ranks)) as pool, host.slot(ranks[500]) as slot:
        assert not host.wants_back(slot, is_idle=False)
        for name in ranks:
            pool.submit(take_a_turn, name)
        wait_until(lambda: len(host._waiting) == len(ranks), "all to queue")
        assert host.wants_back(slot, is_idle=False)
    assert order == ["new", 4000, 1000, 1010, 500]


def test_a_stream_that_is_not_read_holds_up_no_other(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "1")
    monkeypatch.setattr(hosts, "_PARKED_SECONDS", 0.01)
    with closing(stream(Source(server.add("x", DATA)))) as paused:
        head = next(paused)
        assert fetch(server.add("y", OTHER)) == OTHER
        assert head + b"".join(paused) == DATA


def test_memory_is_bounded_while_the_consumer_pauses(server):
    data = DATA * 4
    route = Ranged(data)
    with closing(stream(Source(url := server.add("x", route)))) as chunks:
        head = b""
        while len(head) < 100_000:
            head += next(chunks)
        wait_until(lambda: len(route.ranges) >= 12, "the read-ahead to fill")
        time.sleep(0.1)
        assert max(end for _, end in route.ranges) < len(head) + 14 * 2**15
        host = hosts.host_of(url)
    assert host.reserved_bytes == 0


@pytest.mark.parametrize("then", [DATA, OTHER, DATA[:1000]], ids=["same", "other", "shorter"])
def test_a_stream_never_repeats_or_mixes_bytes_after_a_restart(server, then):
    first = reply(200, DATA[:50_000], {"Content-Length": len(DATA)})
    chunks = stream(Source(server.add("x", in_turn(first, reply(200, then)))), in_ranges=False)
    if then is DATA:
        assert b"".join(chunks) == DATA
    else:
        with pytest.raises(Refused, match="changed on the server"):
            b"".join(chunks)


@either_way
def test_a_kill_leaves_a_prefix_with_no_holes_and_it_is_resumed(server, root, digest):
    gap, done = [], threading.Event()

    def with_a_gap(handler, start, end):
        if not start <= 300_000 < end:
            return handler.send_file(DATA)
        gap.append(start)
        return done.wait(60)

    route = Ranged(DATA, with_a_gap)
    code = """
        from tests.support.ranges import SMALL
        for module, name, value in SMALL:
            setattr(module, name, value)
        list(Pipe([Source(sys.argv[1], digest=sys.argv[2] or None)]).download())
    """
    process = start(code, url := server.add("x", route), digest or "")
    try:
        wait_until(lambda: gap and max(route.ranges)[0] > gap[0] + 100_000, "later ranges")
        (partial,) = root.glob("v1/tmp/*/file/x")
        wait_until(lambda: partial.stat().st_size >= gap[0], "the bytes before the gap")
    finally:
        process.kill(), process.communicate(), done.set()
    assert partial.read_bytes() == DATA[: gap[0]]
    server.add("x", DATA)
    assert fetch(url, digest=digest) == DATA
    rests = [r.headers["Range"] for r in server.requests[1:] if not asked(r)[1]]
    assert rests == [f"bytes={gap[0]}-"] and entries(root, "tmp") == []


@pytest.mark.parametrize("is_spoiled", [False, True])
def test_the_remote_caches_files_come_in_ranges_with_no_etag(
    server, tmp_path, monkeypatch, is_spoiled
):
    def rows(root):
        return Pipe([DATA], root=root).cache("rows")

    def zeros(handler, start, end):
        part(bytes(end - start), start, end, size)(handler)

    push(rows(tmp_path / "first"), team := tmp_path / "team")
    for path in filter(Path.is_file, team.rglob("*")):
        route = data = path.read_bytes()
        if len(data) > len(DATA):
            size = len(data)
            route = large = Ranged(data, zeros if is_spoiled else None, headers={"ETag": None})
        server.add(str(path.relative_to(team)), route)
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    assert status(rows(tmp_path / "second")) == "fetched"
    assert list(rows(tmp_path / "second")) == [DATA] and large.ranges


def test_a_follower_reads_the_download_as_it_grows(store):
    with ThreadPoolExecutor(1) as pool, partial_download(store, "label", "x", "md5") as partial:
        with partial.follow() as first:
            partial.write(b"old")
            assert first.read(3) == b"old"
            waiting = pool.submit(first.read, 1)
            partial.restart(Version())
            partial.write(b"new ")
            assert isinstance(waiting.exception(), Restarted)
        second = partial.follow()
        whole = pool.submit(second.read)
        partial.write(b"bytes")
        assert not whole.done()
        partial.finish()
        assert whole.result() == b"new bytes"
    second.close()


def test_a_follower_never_sees_the_end_of_a_download_that_failed(store):
    with pytest.raises(Refused), partial_download(store, "label", "x", "md5") as partial:
        follower = partial.follow()
        partial.write(b"some")
        raise Refused
    with follower, pytest.raises(Abandoned):
        follower.read()
    with pytest.raises(Abandoned):
        partial.follow()
