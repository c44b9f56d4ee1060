"""Each process asks once whether an unpinned URL or a remote listing has changed."""

import base64
import itertools
import multiprocessing
import pickle
import threading
import time
from email.utils import formatdate

import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe, Source
from cachepipe.pipe.dataset import cached_of
from cachepipe.remote.pointers import pointer_id
from cachepipe.sources import Wanted, references
from cachepipe.sources.location import as_final
from cachepipe.sources.net import patience
from cachepipe.sources.net.validators import SAMPLE_BYTES
from cachepipe.store import Store
from tests.support.checks import as_a_new_process
from tests.support.files import run_python, zip_of
from tests.support.server import Server, etag_of

LONG_AGO = "Mon, 01 Jan 2001 00:00:00 GMT"


def lines(items, root=None, **options):
    return Pipe(items, root=root).download(**options).read_lines()


def rows(items, root=None):
    """Return what a program that starts now reads."""
    as_a_new_process()
    return list(lines(items, root).cache("lines"))


def with_headers(data, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.reply(200, data, named)


def stamps(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def drop_validators(url):
    """Leave a reference as earlier releases wrote it."""
    source, store = Source(url), Store()
    reference = Wanted(source, None, None).reference
    facts = {"digest": references.recall(store, reference)["digest"]}
    references.remember(store, reference, source.name, facts)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(patience, "_MOST_SECONDS", 1)
    monkeypatch.setattr(patience, "_left_alone_until", {})


USES = {
    "cache": lambda urls: list(lines(urls).cache("x")),
    "unkept": lambda urls: list(lines(urls, keep=False).cache("x")),
    "pass": lambda urls: list(lines(urls)),
    "made URLs": lambda urls: list(Pipe(urls).map(str).download().read_lines()),
    "head": lambda urls: lines(urls).head(5),
    "child": lambda urls: list(Pipe(lines(urls).cache("x")).cache("child")),
    "pickle": lambda urls: list(pickle.loads(pickle.dumps(lines(urls).cache("x")))),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_each_use_sees_a_change(server, use):
    urls = [server.add("a.txt", b"old"), server.add("b.txt", b"same")]
    assert list(lines(urls)) == use(urls) == ["old", "same"]
    server.add("a.txt", b"new")
    assert use(urls) == ["old", "same"] and len(server.requests) == 2
    as_a_new_process()
    assert use(urls) == ["new", "same"] and server.count("b.txt") == 2


@pytest.mark.parametrize(
    ("header", "old", "new"),
    [("ETag", 'W/"1"', 'W/"2"'), ("Last_Modified", formatdate(9e8, usegmt=True), LONG_AGO)],
)
def test_weak_validators_serve_too(server, header, old, new):
    url = server.add("a.txt", with_headers(b"old", **{header: old}))
    assert rows([url]) == rows([url]) == ["old"] and len(server.requests) == 2
    server.add("a.txt", with_headers(b"new", **{header: new}))
    assert rows([url]) == ["new"]


def test_a_hit_asks_once_writes_nothing_and_leaves_the_engine_alone(server, root):
    def answer(handler):
        is_same = handler.headers["If-None-Match"] == etag_of(b"rain")
        return handler.reply(304) if is_same else handler.send_file(b"rain")

    url = server.add("a.txt", answer)
    assert rows([url]) == ["rain"]
    before = stamps(root)
    program = f"""
import sys, cachepipe
for _ in range(2):
    print(*cachepipe.Pipe([{url!r}]).download().read_lines().cache("lines"))
print("cachepipe.engine" in sys.modules)
"""
    assert run_python(program).split() == ["rain", "rain", "False"]
    assert stamps(root) == before
    assert [r.headers.get("If-None-Match") for r in server.requests] == [None, etag_of(b"rain")]


def test_urls_are_checked_side_by_side(server):
    urls = [server.add(f"{n}.txt", b"rain") for n in range(4)]
    rows(urls)
    meeting = threading.Barrier(4, timeout=20)
    for n in range(4):
        server.add(f"{n}.txt", lambda handler: (meeting.wait(), handler.send_file(b"snow")))
    assert rows(urls) == ["snow"] * 4 and not meeting.broken


def test_a_new_validator_for_the_same_bytes_costs_one_download(server):
    url = server.add("a.txt", with_headers(b"rain", ETag='"one"'))
    rows([url])
    server.add("a.txt", with_headers(b"rain", ETag='"two"'))
    as_a_new_process()
    assert cachepipe.warm(lines([url]).cache("lines"))[0].status == "hit"
    for tag in ('"one"', '"two"'):
        server.requests.clear()
        server.add("a.txt", with_headers(b"rain", ETag=tag))
        assert rows([url]) == ["rain"] and len(server.requests) == 1


_numbers = itertools.count()
NO_USE = {
    "withdrawn": lambda h: h.reply(404),
    "refused": lambda h: h.reply(403),
    "failing": lambda h: h.reply(500),
    "busy": lambda h: h.reply(429, headers={"Retry-After": 100}),
    "a login page": with_headers(b"<html><body>Log in</body></html>", ETag='"page"'),
    "no validator": with_headers(b"newer"),
    "a new ETag each time": lambda h: h.reply(200, b"new", {"ETag": f'"{next(_numbers)}"'}),
    "dated now": lambda h: h.reply(200, b"new", {"Last-Modified": formatdate(usegmt=True)}),
}


@pytest.mark.parametrize("answer", NO_USE.values(), ids=NO_USE)
def test_the_copy_serves_if_the_answer_is_of_no_use(server, root, answer):
    url = server.add("a.txt", b"old")
    rows([url])
    before = stamps(root)
    server.add("a.txt", answer)
    assert rows([url]) == ["old"] and stamps(root) == before


def test_the_copy_serves_offline_and_when_the_server_is_gone(monkeypatch):
    with Server() as server, monkeypatch.context() as patch:
        rows([url := server.add("a.txt", b"old")])
        server.add("a.txt", b"new")
        patch.setenv("CACHEPIPE_OFFLINE", "1")
        assert rows([url]) == ["old"] and len(server.requests) == 1
    assert rows([url]) == ["old"]


def test_a_silent_server_costs_one_wait_for_all_its_files(server, impatient):
    urls = [server.add(f"{n}.txt", b"old") for n in range(20)]
    rows(urls)
    released = threading.Event()
    server.routes = dict.fromkeys(server.routes, lambda handler: released.wait(60))
    server.requests.clear()
    try:
        assert rows(urls) == ["old"] * 20 and len(server.requests) <= 8
    finally:
        released.set()


def test_a_change_that_cannot_be_fetched_is_an_error_whose_advice_works(server, monkeypatch):
    def only_checks(handler):
        return handler.send_file(b"new") if handler.headers["If-None-Match"] else handler.reply(403)

    rows([url := server.add("a.txt", b"old")])
    server.add("a.txt", only_checks)
    with pytest.raises(CachepipeError, match=r"has changed.*CACHEPIPE_OFFLINE"):
        rows([url])
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    assert list(lines([url]).cache("lines")) == ["old"]


def test_what_cannot_change_is_not_asked_about(server):
    sources = [
        server.pinned("a.txt", b"a"),
        server.add(f"o/r/resolve/{'0123456789' * 4}/b.txt", b"b"),
        as_final(Source(server.add("c.txt", b"c"))),
        server.add("d.txt", with_headers(b"d")),
    ]
    assert rows(sources) == rows(sources) == list("abcd") and len(server.requests) == 4


def test_a_copy_is_checked_with_the_mirror_that_gave_it(server):
    source = Source(f"{server.url}/gone/a.txt", mirrors=[server.add("mirror/a.txt", b"old")])
    assert rows([source]) == rows([source]) == ["old"] and server.count("gone/a.txt") == 1
    server.add("mirror/a.txt", b"new")
    assert rows([source]) == ["new"]


def test_a_member_of_a_chain_follows_its_archive(folder):
    for text in ("old", "newer"):
        (folder / "a.zip").write_bytes(zip_of({"a.txt": text}))
        assert rows(["zip://a.txt::a.zip"]) == [text]


def _send_rows(url, queue):
    queue.put(list(lines([url]).cache("lines")))


def test_workers_go_by_their_parents_answer(server):
    url = server.add("a.txt", b"old")
    assert rows([url]) == rows([url]) == ["old"]
    server.add("a.txt", b"new")
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=_send_rows, args=(url, queue := context.Queue()))
    child.start()
    in_pool = Pipe([url, url]).map(lambda each: list(lines([each])), parallel=True)
    assert list(in_pool) == [["old"], ["old"]] and queue.get(timeout=120) == ["old"]
    child.join()
    assert len(server.requests) == 2


def test_a_listing_shows_new_changed_and_removed_files(memory, root):
    def listed():
        return rows(Source.glob("memory://bucket/*.txt"))

    memory.pipe({"/bucket/a.txt": b"a", "/bucket/b.txt": b"b"})
    assert listed() == ["a", "b"]
    before = stamps(root)
    assert listed() == ["a", "b"] and stamps(root) == before
    memory.pipe({"/bucket/b.txt": b"B", "/bucket/c.txt": b"c"})
    memory.rm("/bucket/a.txt")
    assert listed() == ["B", "c"]
    memory.pipe("/bucket/d.txt", b"d")
    as_a_new_process()
    assert len(Source.glob("memory://bucket/*.txt")) == 3
    memory.rm("/bucket", recursive=True)
    memory.pipe("/bucket/other.csv", b"")
    as_a_new_process()
    assert len(Source.glob("memory://bucket/*.txt")) == 3


def test_a_place_shows_a_new_file(memory):
    for count, name in enumerate(("a", "b"), 1):
        memory.pipe(f"/bucket/train-{name}.jsonl", b'{"n": 1}\n')
        as_a_new_process()
        assert len(cachepipe.load("memory://bucket", split="train")) == count


def test_a_slow_listing_is_waited_for_while_its_server_answers(memory, impatient, monkeypatch):
    memory.pipe("/bucket/a.txt", b"a")
    rows(Source.glob("memory://bucket/*.txt"))
    memory.pipe("/bucket/b.txt", b"b")
    glob = type(memory).glob
    monkeypatch.setattr(type(memory), "glob", lambda *a, **k: time.sleep(1.3) or glob(*a, **k))
    assert rows(Source.glob("memory://bucket/*.txt")) == ["a", "b"]


def test_a_remotes_reference_is_checked_and_spares_a_download(server, folder, monkeypatch):
    def warm_into_remote(root):
        as_a_new_process()
        cachepipe.warm(lines(urls, root).cache("lines"), keep="nothing")

    monkeypatch.setenv("CACHEPIPE_REMOTE", str(folder / "team"))
    urls = [server.add("a.txt", b"old"), server.add("b.txt", b"same")]
    warm_into_remote("builder")
    assert rows(urls, "trainer") == ["old", "same"]
    server.add("a.txt", b"new")
    warm_into_remote("empty")
    assert list(Dataset.from_cache("lines")) == rows(urls, "trainer") == ["new", "same"]
    assert not list((folder / "trainer").rglob("*.txt"))
    assert len(server.downloads) == 3


def test_a_shard_that_a_failed_build_pushed_is_checked(server, folder, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(folder / "team"))
    urls = [server.add("a.txt", b"old"), server.add("b.txt", b"same"), f"{server.url}/c.txt"]
    with pytest.raises(CachepipeError, match="404"):
        cachepipe.warm(lines(urls, "first").cache("x"), keep="nothing", jobs=1)
    server.add("a.txt", b"new")
    server.add("c.txt", b"late")
    cachepipe.warm(lines(urls, "second").cache("x"), keep="nothing", jobs=1)
    assert list(Dataset.from_cache("x")) == ["new", "same", "late"]
    assert "If-None-Match" in [r for r in server.requests if r.path == "/b.txt"][-1].headers


LARGE = b"x" * SAMPLE_BYTES


@pytest.mark.parametrize(
    ("old", "now", "modified", "is_hit"),
    [
        (b"old", b"old", None, True),
        (b"old", b"new", None, False),
        (LARGE + b"old", LARGE + b"old", LONG_AGO, True),
        (LARGE + b"old", LARGE + b"newer", None, False),
        (b"old" + LARGE, b"new" + LARGE, None, False),
        (LARGE + b"old", LARGE + b"new", formatdate(time.time() + 1e5, usegmt=True), False),
    ],
    ids=["small", "small and changed", "large", "another size", "another start", "a later date"],
)
def test_a_download_with_no_recorded_validator(server, old, now, modified, is_hit):
    rows([url := server.add("a.txt", old)])
    drop_validators(url)
    server.add("a.txt", with_headers(now, ETag='"now"', Last_Modified=modified))
    assert rows([url]) == [now.decode()] and (len(server.requests) == 2) == is_hit
    server.add("a.txt", with_headers(now[:-1] + b"!", ETag='"later"'))
    assert rows([url]) == [now[:-1].decode() + "!"]


def by_user(handler):
    login = (handler.headers["Authorization"] or "Basic YW5u").split()[1]  # by default, ann
    handler.send_file(base64.b64decode(login).partition(b":")[0])


def test_two_logins_are_two_files_and_an_older_copy_serves_its_owner(server, monkeypatch):
    url = server.add("a.txt", by_user)
    ann, bob = (url.replace("//", f"//{name}:dummy@") for name in ("ann", "bob"))
    assert rows([url]) == ["ann"]
    drop_validators(url)
    with monkeypatch.context() as patch, pytest.raises(CachepipeError, match="this login"):
        patch.setenv("CACHEPIPE_OFFLINE", "1")
        rows([bob])
    assert rows([ann]) == ["ann"] and len(server.requests) == 2
    assert rows([bob, ann]) == ["bob", "ann"]
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    assert rows([ann, bob.replace("dummy", "rotated")]) == ["ann", "bob"]


def test_two_tokens_are_told_apart_by_their_validators(server):
    url = server.add("a.txt", lambda h: h.send_file(h.headers["X-Token"].encode()))
    sources = [Source(url, headers={"X-Token": token}) for token in ("one", "two")]
    assert [list(lines([each]).cache("x")) for each in sources] == [["one"], ["two"]]
    assert rows(sources) == ["one", "two"]


@pytest.mark.parametrize("status", [401, 403, None])
def test_an_unreadable_remote_gives_from_cache_no_older_build(server, folder, monkeypatch, status):
    key = cached_of(dataset := Pipe(["old"]).cache("x")).key()
    assert list(dataset) == ["old"]
    server.add(f"v1/references/{pointer_id('x').key}/record.json", lambda h: h.reply(status))
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url if status else str(folder / "unmounted"))
    with pytest.raises(CachepipeError, match=r"remote cache.*cannot be read.*key="):
        Dataset.from_cache("x")
    assert list(Dataset.from_cache("x", key=key)) == ["old"]
    assert len(server.requests) == bool(status)
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    assert list(Dataset.from_cache("x")) == ["old"]
