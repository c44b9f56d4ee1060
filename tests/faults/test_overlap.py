"""Archives that are extracted while they arrive."""

import gzip
import logging
import math
import random
import tarfile
import threading
from pathlib import Path

import pytest

from cachepipe import CachepipeError, Pipe, Source, warm
from cachepipe.engine.run import extract_during_download
from cachepipe.extraction import index
from cachepipe.store.upkeep.maintenance import verify
from tests.faults.news import start
from tests.support.archives import tar_with
from tests.support.files import entries, tar_of, zip_of
from tests.support.server import etag_of, sha256


def stories(desk):
    rng = random.Random(desk)
    return {f"{desk}/{n:03}": rng.randbytes(8000) for n in range(200)}


def packed(members):
    return gzip.compress(tar_of(members, "w"), 1, mtime=0)


HOME, WORLD = stories("home"), stories("world")
HOME_TGZ, WORLD_TGZ = packed(HOME), packed(WORLD)
SEEN = {}  # an event for each desk, set when a member of it has been named


def noting(name):
    logging.getLogger("cachepipe.tests").debug(name.partition("/")[0])  # a key cannot hold an event
    return name


@pytest.fixture(autouse=True)
def always_follows(monkeypatch, caplog):
    monkeypatch.setattr(extract_during_download, "_SMALLEST_BYTES", 2**12)
    monkeypatch.setattr(extract_during_download, "_MOST_CPU_SHARE", math.inf)
    monkeypatch.setattr(extract_during_download, "_POLL_SECONDS", 0.005)
    SEEN.update((desk, threading.Event()) for desk in ("home", "world", "0", "1", "2", "3"))
    caplog.set_level(logging.DEBUG, "cachepipe")
    monkeypatch.setattr(logging.getLogger("cachepipe.tests"), "filters", [see])


def see(record):
    SEEN[record.msg].set()


def held_until_seen(data, desk, *, meanwhile=lambda: None, breaks_off=False):
    """A route that keeps a file's end back until its extraction has begun."""

    def route(handler):
        handler.reply(200, data[:-1000], {"Content-Length": len(data), "ETag": etag_of(data)})
        assert SEEN[desk].wait(60)
        meanwhile()
        if not breaks_off:
            handler.wfile.write(data[-1000:])

    return route


def in_turn(*routes):
    waiting = list(routes)
    return lambda handler: (waiting.pop(0) if waiting[1:] else waiting[0])(handler)


def contents(source, layout="packed", fn=noting):
    return {m.name: m.read() for m in Pipe([source]).download().extract(fn, layout=layout)}


def followed(caplog):
    return sum("was extracted as it arrived" in message for message in caplog.messages)


def assert_clean(store):
    assert store.work() == [] and verify(store).faults == []


@pytest.mark.parametrize("layout", ["packed", "files"])
@pytest.mark.parametrize("pinned", [True, False])
def test_nothing_is_published_while_the_extraction_runs_ahead(
    server, store, caplog, pinned, layout
):
    published = []

    def look():
        published.append(entries(store.root, "downloads") + entries(store.root, "extractions"))

    url = server.add("home.tgz", held_until_seen(HOME_TGZ, "home", meanwhile=look))
    assert contents(Source(url, digest=sha256(HOME_TGZ) if pinned else None), layout) == HOME
    assert (published, followed(caplog)) == ([[]], 1)
    assert_clean(store)


def test_a_plain_tar_is_still_its_own_pack_with_links_and_repeats(server, store, caplog):
    repeat = next(iter(HOME.items()))
    data = tar_with(*HOME.items(), repeat, ("home/link", tarfile.SYMTYPE, "001"))
    url = server.add("home.tar", held_until_seen(data, "home"))
    assert contents(url) == HOME | {"home/link": HOME["home/001"]}
    (download,), (extraction,) = (entries(store.root, k) for k in ("downloads", "extractions"))
    assert (extraction / "members.bin").samefile(download / "file" / "home.tar")
    assert followed(caplog) == 1
    assert_clean(store)


def test_a_wrong_digest_leaves_nothing(server, store):
    url = server.add("home.tgz", held_until_seen(WORLD_TGZ, "world"))
    with pytest.raises(CachepipeError, match="expected the digest"):
        contents(Source(url, digest=sha256(HOME_TGZ)))
    assert entries(store.root, "extractions") == []
    assert_clean(store)


def test_a_mirror_starts_afresh(server, store, caplog):
    wrong = server.add("home.tgz", held_until_seen(WORLD_TGZ, "world"))
    mirror = server.add("mirror/home.tgz", held_until_seen(HOME_TGZ, "home"))
    assert contents(Source(wrong, digest=sha256(HOME_TGZ), mirrors=[mirror])) == HOME
    assert followed(caplog) == 1
    assert_clean(store)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_restart_throws_the_staged_work_away(server, store, caplog, is_damaged):
    old = WORLD_TGZ[:900_000] + b"\xff" * 700_000 if is_damaged else WORLD_TGZ
    routes = held_until_seen(old, "world", breaks_off=True), held_until_seen(HOME_TGZ, "home")
    assert contents(server.add("news.tgz", in_turn(*routes))) == HOME
    assert followed(caplog) == 1
    assert_clean(store)


def until_logged(caplog, words):
    """Return an event that is set once the log has these words."""
    event = threading.Event()

    def look(record):
        if words in record.getMessage():
            event.set()
        return True

    caplog.handler.addFilter(look)
    return event


def test_a_build_gets_no_member_of_bytes_that_were_thrown_away(server, store, caplog, monkeypatch):
    monkeypatch.setattr(index, "_BATCH_ROWS", 10)
    routes = held_until_seen(WORLD_TGZ, "world", breaks_off=True), held_until_seen(HOME_TGZ, "home")
    members = Pipe([server.add("news.tgz", in_turn(*routes))]).download().extract(noting)
    assert dict(members.map(lambda member: (member.name, member.read())).cache("rows")) == HOME
    assert followed(caplog) == 1


def test_the_limit_on_expansion_holds_whatever_size_is_declared(server, store, caplog, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_EXPANSION", "2")
    bomb = packed({"home/zeros": bytes(2**23)} | HOME)
    refused, waits = until_logged(caplog, "past the limit"), []

    def lying(handler):
        handler.reply(200, bomb[:-1000], {"Content-Length": 10**12})
        waits.append(refused.wait(60))
        handler.close_connection = True

    url = server.add("home.tgz", in_turn(lying, lambda handler: handler.reply(200, bomb)))
    with pytest.raises(CachepipeError, match="CACHEPIPE_MAX_EXPANSION"):
        contents(url)
    assert waits == [True] and entries(store.root, "extractions") == []


def test_a_zip_is_extracted_afterwards(server, store, caplog):
    data = zip_of(HOME)
    SEEN["zip"] = until_logged(caplog, "cannot be read from its start")
    assert contents(server.add("home.zip", held_until_seen(data, "zip"))) == HOME
    assert followed(caplog) == 0
    assert_clean(store)


def name_of(member):
    return member.name


@pytest.mark.parametrize("pinned", [True, False])
def test_shards_in_workers_find_their_archives_extracted(server, store, caplog, pinned):
    sources, names = [], []
    for desk in "0123":
        data = packed(members := stories(desk))
        url = server.add(f"{desk}.tgz", held_until_seen(data, desk))
        sources.append(Source(url, digest=sha256(data) if pinned else None))
        names += members
    rows = Pipe(sources).download().extract(noting).map(name_of, parallel=True).cache("news")
    warm(rows, jobs=1)
    assert list(rows) == names and followed(caplog) == 4
    assert_clean(store)


def test_a_file_that_filepath_fn_reads_meanwhile_is_in_the_key(server, caplog, tmp_path):
    prefix = tmp_path / "prefix.txt"
    path = str(prefix)

    def renamed(name):
        return Path(path).read_text() + noting(name)

    url = server.add("home.tgz", held_until_seen(HOME_TGZ, "home"))
    for text in ("a/", "bb/"):
        prefix.write_text(text)
        assert list(contents(url, fn=renamed)) == [text + name for name in HOME]
    assert followed(caplog) == 1


def test_a_kill_during_the_overlap_loses_nothing(server, store):
    url = server.add("home.tgz", HOME_TGZ)
    died = threading.Event()

    def stalling(handler):
        handler.send_file(HOME_TGZ, most=len(HOME_TGZ) - 1000)
        died.wait(60)

    server.add("home.tgz", stalling)
    code = """
        import math, os, signal
        from cachepipe.engine.run import extract_during_download
        extract_during_download._MOST_CPU_SHARE = math.inf
        kill = lambda name: os.kill(os.getpid(), signal.SIGKILL)
        list(Pipe([sys.argv[1]]).download().extract(kill))
    """
    process = start(code, url)
    process.communicate(timeout=120)
    died.set()
    assert process.returncode == -9 and len(store.work()) == 2
    server.add("home.tgz", HOME_TGZ)
    assert contents(url) == HOME
    assert "Range" in server.requests[-1].headers
    assert_clean(store)
