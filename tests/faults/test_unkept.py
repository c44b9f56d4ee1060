"""`download(keep=False)`: streams, and files that go once their items are made."""

import gzip
import pickle
import random
import tarfile
import threading

import pytest

from cachepipe import CachepipeError, Pipe, Source, warm
from cachepipe.engine.run import unstored_download
from cachepipe.workers import executors
from tests.support.archives import each_layout, tar_with
from tests.support.files import entries, tar_of, zip_of
from tests.support.server import etag_of, sha256

LINES = [f"line {n}" for n in range(3000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
MEMBERS = {f"{n}.txt": f"text {n}\n".encode() for n in range(5)}


def pair(member):
    return member.name, member.read()


def size_of(member):
    return len(member.read())


def assert_nothing_kept(store):
    kinds = ("downloads", "extractions", "selections", "shards")
    assert [entries(store.root, kind) for kind in kinds] == [[]] * 4
    assert store.work() == []


def lines_of(*sources, keep=False):
    return Pipe(sources).download(keep=keep).read_lines()


@each_layout
@pytest.mark.parametrize("pinned", [True, False])
def test_rows_and_key_are_the_same_and_each_file_is_fetched_once(
    server, store, tmp_path, layout, pinned
):
    files = {"a.tgz": tar_of(MEMBERS), "b.zip": zip_of(MEMBERS), "c.tar": tar_of(MEMBERS, "w")}
    sources = [
        server.pinned(name, data) if pinned else server.add(name, data)
        for name, data in files.items()
    ]

    def rows(keep, root=None):
        members = Pipe(sources, root=root).download(keep=keep).extract(layout=layout)
        return members.map(pair, parallel=True).cache("texts")

    assert list(rows(False)) == [*MEMBERS.items()] * 3
    assert len(server.requests) == 3
    assert_nothing_kept(store)
    assert rows(True).is_warm()
    assert list(rows(True, tmp_path)) == list(rows(False))
    assert [p.name for p in entries(tmp_path, "datasets")] == [
        p.name for p in entries(store.root, "datasets")
    ]


def test_an_unpinned_url_with_no_shards_is_fetched_once(server, store):
    rows = lines_of(server.add("a.txt", TEXT), server.add("b.txt", b"z\n")).map(str).cache("lines")
    assert list(rows) == [*LINES, "z"] and len(server.requests) == 2
    assert_nothing_kept(store)


def test_a_remembered_digest_is_streamed_and_a_change_is_noticed(server, store):
    url = server.add("a.txt", TEXT)
    assert list(lines_of(url).cache("one")) == LINES
    server.add("a.txt", TEXT + b"more\n")
    assert list(lines_of(url).cache("two")) == [*LINES, "more"]
    assert_nothing_kept(store)


def test_items_come_before_the_file_has_ended(server, store):
    data, got_one = TEXT * 200, threading.Event()

    def route(handler):
        handler.reply(200, data[:-10], {"Content-Length": len(data)})
        assert got_one.wait(60)
        handler.wfile.write(data[-10:])

    lines = iter(lines_of(server.add("a.txt", route)).concat([]))
    assert next(lines) == LINES[0] and not store.root.exists()
    got_one.set()
    assert sum(1 for _ in lines) == 200 * len(LINES) - 1


def test_the_read_ahead_is_bounded():
    drawn = []

    def chunks():
        while True:
            drawn.append(None)
            yield b"x" * 10

    ahead = unstored_download._ReadAhead(chunks(), 50)
    for taken in range(1, 200):
        next(ahead)
        assert len(drawn) <= taken + 5
    ahead.close()


def test_a_wrong_pin_is_found_at_the_end_and_nothing_is_cached(server, store):
    wrong = Source(server.add("a.txt", TEXT + b"extra\n"), digest=sha256(TEXT))
    with pytest.raises(CachepipeError, match=r"expected the digest.*leave out keep=False"):
        len(lines_of(wrong).cache("lines"))
    assert entries(store.root, "datasets") == []
    assert_nothing_kept(store)


def test_an_archive_inside_an_unverified_stream_is_not_cached(server, store):
    good, bad = (tar_of({"inner.tgz": tar_of({"a": text})}) for text in (b"good", b"evil"))
    source = Source(server.add("outer.tgz", bad + bytes(5000)), digest=sha256(good))

    def inner(keep):
        return Pipe([source]).download(keep=keep).extract(layout="stream").extract().map(pair)

    with pytest.raises(CachepipeError, match="expected the digest"):
        list(inner(False))
    server.add("outer.tgz", good)
    assert list(inner(True)) == [("a", b"good")]


@pytest.mark.parametrize("fault", ["absent", "page", "breaks off"])
def test_a_mirror_takes_over(server, fault):
    def breaking(handler):
        if "Range" in handler.headers:
            return handler.reply(404)
        return handler.send_file(TEXT, most=20_000)

    routes = {"absent": None, "page": b"<html>" + b" " * 9000, "breaks off": breaking}
    url, mirror = server.add("a.txt", routes[fault]), server.add("mirror/a.txt", TEXT)
    assert list(lines_of(Source(url, digest=sha256(TEXT), mirrors=[mirror]))) == LINES


def test_a_mirror_with_other_bytes_does_not_take_over(server):
    def breaking(handler):
        if "Range" in handler.headers:
            return handler.reply(404)
        return handler.reply(
            200, TEXT[:20_000], {"Content-Length": len(TEXT), "ETag": etag_of(TEXT)}
        )

    source = Source(server.add("a.txt", breaking), mirrors=[server.add("b/a.txt", TEXT.upper())])
    with pytest.raises(CachepipeError, match="does not start with the bytes"):
        list(lines_of(source))


def test_a_streamed_tar_follows_its_links(server):
    data = gzip.compress(tar_with(("link", tarfile.SYMTYPE, "a"), ("a", b"text")))
    members = Pipe([server.pinned("a.tgz", data)]).download(keep=False).extract(layout="stream")
    assert list(members.map(pair)) == [("link", b"text"), ("a", b"text")]


def test_what_is_cached_is_used_and_stays(server, store):
    source = server.pinned("a.txt", TEXT)
    assert list(lines_of(source, keep=True)) == list(lines_of(source)) == LINES
    assert len(server.requests) == len(entries(store.root, "downloads")) == 1


def test_a_file_lasts_as_long_as_an_item_refers_to_it(server, store):
    (file,) = Pipe([server.add("a.txt", TEXT)]).download(keep=False)
    path = pickle.loads(pickle.dumps(file)).path
    del file
    assert path.read_bytes() == TEXT
    del path
    assert_nothing_kept(store)


def test_workers_read_members_of_temporary_extractions(server, store, monkeypatch):
    monkeypatch.setattr(executors, "_SECONDS_BEFORE_WORKERS", 0)
    sources = [server.pinned(f"{n}.tgz", tar_of(MEMBERS)) for n in range(6)]
    members = Pipe(sources).download(keep=False).extract(layout="files")
    rows = members.filter(size_of, parallel=True).map(pair).cache("texts")
    warm(rows, jobs=2)
    assert list(rows) == [*MEMBERS.items()] * 6
    assert_nothing_kept(store)


def test_rows_must_not_hold_paths_of_deleted_files(server, store):
    def paths(keep):
        files = Pipe([server.pinned("a.txt", TEXT)]).download(keep=keep)
        return files.map(lambda file: str(file.path), parallel=True).cache("paths")

    with pytest.raises(CachepipeError, match="Leave out keep=False"):
        len(paths(False))
    with open(paths(True)[0], "rb") as file:
        assert file.read() == TEXT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "count", "pinned"),
    [("stream", 1, True), ("packed", 24, True), ("packed", 24, False)],
)
def test_three_times_the_disk_goes_through_it(server, small_disk, layout, count, pinned):
    root, rng = small_disk[0], random.Random(0)
    sources = []
    for number in range(count):
        data = tar_of({str(n): rng.randbytes(2**18) for n in range(96 // count)}, "w")
        name = f"{number}.tar"
        sources.append(server.pinned(name, data) if pinned else server.add(name, data))
    sizes = Pipe(sources, root=root).download(keep=False).extract(layout=layout)
    assert sum(sizes.map(size_of)) == 24 * 2**20
    warm(rows := sizes.map(size_of, parallel=True).cache("sizes"), jobs=2)
    assert sum(rows) == 24 * 2**20
