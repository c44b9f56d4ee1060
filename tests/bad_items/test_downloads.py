"""URLs that are dead."""

import socket

import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe, Source
from tests.bad_items.flaky import key_of, wheres, write_lines
from tests.support.checks import as_a_new_process
from tests.support.server import sha256


def content(n):
    return f"{n}a\n{n}b\n".encode()


def lines(numbers):
    return [f"{n}{letter}" for n in numbers for letter in "ab"]


@pytest.fixture
def urls(server):
    """Ten, of which 2.txt and 7.txt are not served."""
    listed = [server.add(f"{n}.txt", content(n)) for n in range(10)]
    del server.routes["/2.txt"], server.routes["/7.txt"]
    return listed


ALIVE = lines(n for n in range(10) if n not in (2, 7))


def corpus(sources, limit=2, keep=True, fn=str.strip, parallel=True, **options):
    rows = Pipe(sources).download(keep=keep).read_lines().map(fn, parallel=parallel)
    return rows.cache("corpus", max_errors=limit, **options)


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ({}, "all"),
        ({"parallel": False}, "all"),
        ({"keep": False}, "all"),
        ({"keep": False, "parallel": False}, "all"),
        ({}, "rows"),
    ],
)
def test_a_dead_url_is_left_out_until_a_retry_gets_it(urls, server, is_pinned, options, keep):
    sources = [Source(u, digest=sha256(content(n))) if is_pinned else u for n, u in enumerate(urls)]
    cachepipe.warm(first := corpus(sources, **options), keep=keep, jobs=1)
    assert list(first) == ALIVE
    assert [(e["stage"], e["where"]) for e in first.errors] == [
        ("download", "2.txt"),
        ("download", "7.txt"),
    ]
    assert "404" in first.errors[0]["message"]
    server.add("2.txt", content(2))
    server.requests.clear()
    as_a_new_process()
    assert corpus(sources, **options).is_warm()
    assert key_of(corpus(sources, 0.2, **options)) == key_of(first)
    assert not server.downloads
    cachepipe.warm(corpus(sources, **options), retry=True, keep=keep, jobs=1)
    if options.get("parallel", True):
        assert {request.path for request in server.downloads} == {"/2.txt", "/7.txt"}
    later = corpus(sources, **options)
    assert later.is_warm()
    assert (list(later), wheres(later)) == (lines(n for n in range(10) if n != 7), ["7.txt"])
    assert key_of(later) != key_of(first)


def test_a_new_build_asks_a_dead_url_again_and_a_strict_one_is_not_misled(urls, server):
    assert len(corpus(urls)) == 16
    with pytest.raises(CachepipeError, match=r"(?s)Could not get 2\.txt.*pass max_errors"):
        len(corpus(urls, 0))
    for n in (2, 7):
        server.add(f"{n}.txt", content(n))
    assert list(corpus(urls, fn=str.lower)) == lines(range(10))
    assert key_of(corpus(urls)) == key_of(corpus(urls, 0))


def test_a_closed_port_and_a_missing_path(urls, root):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"http://me:hunter2@127.0.0.1:{unused.getsockname()[1]}/a.txt?token=hunter2"
        dataset = corpus([dead, urls[0], "b.txt"])
        assert (list(dataset), wheres(dataset)) == (lines([0]), ["a.txt", "b.txt"])
    assert not any(b"hunter2" in path.read_bytes() for path in root.rglob("*") if path.is_file())
    assert corpus([dead, urls[0], "b.txt"]).is_warm()
    write_lines("b.txt", ["here"])
    assert not corpus([dead, urls[0], "b.txt"]).is_warm()


@pytest.mark.parametrize("limit", [3, 0.02])
def test_a_list_that_is_mostly_dead_is_given_up_early(server, limit):
    with pytest.raises(CachepipeError, match=r"(?s)Could not get 0\.txt.*failed so far"):
        len(corpus([f"{server.url}/{n}.txt" for n in range(300)], limit))
    assert len(server.requests) < 100


def test_a_pin_that_does_not_hold_is_no_bad_item(urls):
    with pytest.raises(CachepipeError, match="expected the digest"):
        len(corpus([urls[0], Source(urls[1], digest=sha256(b"other"))], 1.0))


def test_being_offline_makes_no_bad_item(urls, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    monkeypatch.setattr("cachepipe.sources.urls.needs_network", lambda url: True)
    with pytest.raises(CachepipeError, match="CACHEPIPE_OFFLINE"):
        len(corpus(urls[:1], 1.0))


def test_workers_build_the_shards_of_dead_urls(urls, eager_workers):
    cachepipe.warm(dataset := corpus(urls), jobs=2)
    assert (list(dataset), wheres(dataset)) == (ALIVE, ["2.txt", "7.txt"])


def test_into_a_remote_and_out_of_it(urls, server, tmp_path, monkeypatch):
    local = key_of(corpus(urls, root=tmp_path / "local"))
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    cachepipe.warm(corpus(urls), keep="nothing", jobs=1)
    server.requests.clear()
    streamed = corpus(urls, root=tmp_path / "b").stream("1GB")
    assert (list(streamed), wheres(streamed)) == (ALIVE, ["2.txt", "7.txt"])
    assert wheres(Dataset.from_cache("corpus", root=tmp_path / "c")) == ["2.txt", "7.txt"]
    monkeypatch.setenv("CACHEPIPE_ROOT", str(tmp_path / "d"))
    assert key_of(corpus(urls)) == local
    assert not server.downloads
    for n in (2, 7):
        server.add(f"{n}.txt", content(n))
    cachepipe.warm(corpus(urls), keep="nothing", retry=True, jobs=1)
    assert {request.path for request in server.downloads} == {"/2.txt", "/7.txt"}
    assert list(Dataset.from_cache("corpus", root=tmp_path / "e")) == lines(range(10))
