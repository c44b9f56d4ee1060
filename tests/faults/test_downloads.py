"""Servers that break off, lie about ranges, or send something else."""

import gzip
import itertools
import random
import threading
import time

import pytest

from cachepipe import CachepipeError, Pipe, Source
from cachepipe.store.locks import owner
from tests.faults.news import start
from tests.support.files import entries, tar_of
from tests.support.server import Server, sha256

DATA = random.Random(0).randbytes(600_000)
OTHER = random.Random(1).randbytes(600_000)
PIECE = 2**16

either_way = pytest.mark.parametrize("digest", [sha256(DATA), None], ids=["pinned", "unpinned"])


def fetch(url, **options):
    [file] = Pipe([Source(url, **options)]).download()
    return file.read()


def in_turn(*routes):
    """Answer with each route once, and with the last from then on."""
    turns = itertools.chain(routes, itertools.repeat(routes[-1]))
    return lambda handler: next(turns)(handler)


def file_of(data, **options):
    return lambda handler: handler.send_file(data, **options)


def reply(*arguments):
    return lambda handler: handler.reply(*arguments)


def ranges(server):
    return [request.headers.get("Range") for request in server.requests]


@either_way
@pytest.mark.parametrize("etag", [True, False])
def test_a_server_that_keeps_breaking_off(server, digest, etag):
    assert fetch(server.add("x", file_of(DATA, most=PIECE, etag=etag)), digest=digest) == DATA
    assert len(server.requests) == 10


def test_a_server_that_caps_each_range(server):
    def capped(handler):
        start = int(handler.headers.get("Range", "bytes=0-")[6:-1])
        part = DATA[start : start + PIECE]
        span = f"bytes {start}-{start + len(part) - 1}/{len(DATA)}"
        handler.reply(206, part, {"Content-Range": span, "ETag": '"1"'})

    assert fetch(server.add("x", capped)) == DATA


STUCK = {
    "sends nothing more": in_turn(file_of(DATA, most=PIECE), file_of(DATA, most=0)),
    "ignores ranges": reply(200, DATA[:PIECE], {"Content-Length": len(DATA)}),
    "refuses ranges": lambda h: (
        h.reply(416) if "Range" in h.headers else h.send_file(DATA, most=PIECE)
    ),
    "changes every time": lambda h: h.send_file(random.randbytes(len(DATA)), most=PIECE),
}


@pytest.mark.parametrize("how", STUCK)
def test_it_gives_up_when_no_progress_is_made(server, root, how):
    with pytest.raises(CachepipeError, match="5 tries with no progress"):
        fetch(server.add("x", STUCK[how]))
    assert len(server.requests) <= 11 and entries(root, "downloads") == []


def test_a_late_restart_on_a_flaky_server_still_finishes(server):
    assert (
        fetch(server.add("x", in_turn(file_of(OTHER, most=550_000), file_of(DATA, most=PIECE))))
        == DATA
    )


def kill_at_four_fifths(server, root, digest, **options):
    done = threading.Event()

    def stalling(handler):
        handler.send_file(DATA, most=480_000, **options)
        done.wait(60)

    url = server.add("x", stalling)
    code = "list(Pipe([Source(sys.argv[1], digest=sys.argv[2] or None)]).download())"
    process = start(code, url, digest or "")
    while [path.stat().st_size for path in root.glob("v1/tmp/*/file/x")] != [480_000]:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill(), process.communicate(), done.set()
    return server.add("x", file_of(DATA, **options))


@either_way
def test_after_a_kill_only_the_rest_is_fetched(server, root, digest):
    assert fetch(kill_at_four_fifths(server, root, digest), digest=digest) == DATA
    assert ranges(server) == [None, "bytes=480000-"]
    assert entries(root, "tmp") == []


def test_nothing_is_resumed_when_nothing_could_show_a_change(server, root):
    kill_at_four_fifths(server, root, None, etag=False)
    changed = b"new" + DATA[3:]
    assert fetch(server.add("x", file_of(changed, etag=False))) == changed


@either_way
def test_holes_that_a_power_cut_left_in_a_partial(server, root, digest, monkeypatch):
    url = server.add("x", in_turn(file_of(DATA, most=PIECE), reply(403), file_of(DATA)))
    with pytest.raises(CachepipeError):
        fetch(url, digest=digest)
    [partial] = root.glob("v1/tmp/*/file/x")
    partial.write_bytes(bytes(PIECE))
    monkeypatch.setattr(owner, "boot", lambda: "the next")
    assert fetch(url, digest=digest) == DATA


BAD_RESUMES = {
    "200": reply(200, DATA),
    "416": reply(416),
    "another start": reply(206, DATA[5:], {"Content-Range": "bytes 5-599999/600000"}),
    "from the top": reply(206, DATA, {"Content-Range": "bytes 0-599999/600000"}),
    "another total": reply(206, DATA[PIECE:-1], {"Content-Range": f"bytes {PIECE}-599998/599999"}),
    "no range": reply(206, DATA[PIECE:]),
    "too much": reply(206, DATA, {"Content-Range": f"bytes {PIECE}-599999/600000"}),
    "the rest as 200": reply(200, DATA[PIECE:]),
    "the rest as 200, unsized": reply(200, DATA[PIECE:], {"Content-Length": None}),
    "a range as 200": reply(200, DATA[PIECE:], {"Content-Range": f"bytes {PIECE}-599999/600000"}),
}


@either_way
@pytest.mark.parametrize("how", BAD_RESUMES)
def test_a_bad_answer_to_a_range(server, digest, how):
    url = server.add("x", in_turn(file_of(DATA, most=PIECE), BAD_RESUMES[how], file_of(DATA)))
    assert fetch(url, digest=digest) == DATA


@either_way
@pytest.mark.parametrize("server_kind", ["checks If-Range", "ignores If-Range", "has no ETag"])
def test_the_file_changes_between_two_requests(server, digest, server_kind):
    etag = server_kind != "has no ETag"

    def changed(handler):
        if server_kind == "ignores If-Range":
            del handler.headers["If-Range"]
        handler.send_file(DATA, etag=etag)

    url = server.add("x", in_turn(file_of(OTHER, most=PIECE, etag=etag), changed))
    assert fetch(url, digest=digest) == DATA


@pytest.mark.parametrize(
    ("route", "message"),
    [
        (reply(200, b"1234", {"Content-Length": 10}), "4 of 10 bytes"),
        (reply(200), "0 bytes"),
        (reply(200, b"", {"Content-Length": None}), "0 bytes"),
        (reply(204), "HTTP 204"),
        (
            reply(200, b"4\r\n1234\r\n", {"Transfer-Encoding": "chunked", "Content-Length": None}),
            "broke",
        ),
        (
            reply(
                200,
                gzip.compress(DATA)[:999],
                {"Content-Encoding": "gzip", "Content-Length": 10**6},
            ),
            "broke",
        ),
        (lambda handler: handler.wfile.write(b"SSH-2.0-OpenSSH\r\n"), "broke"),
        (reply(302, b"", {"Location": "/x"}), "redirects do not end"),
        (reply(302, b"", {"Location": "http://["}), "malformed"),
        (reply(302, b"", {"Location": "file:///absent"}), "malformed"),
    ],
)
def test_a_short_or_senseless_reply_is_not_cached(server, root, route, message):
    with pytest.raises(CachepipeError, match=message):
        fetch(server.add("x", route))
    assert entries(root, "downloads") == entries(root, "references") == []
    assert fetch(server.add("x", DATA)) == DATA


def test_an_empty_file_with_its_digest(server):
    assert fetch(server.add("x", b""), digest=sha256(b"")) == b""


@pytest.mark.parametrize(
    ("name", "encoding", "sent", "kept"),
    [
        ("x.csv", "gzip", gzip.compress(DATA), DATA),
        ("x.tgz", "gzip", gzip.compress(DATA, mtime=0), gzip.compress(DATA, mtime=0)),
        ("x.tar.gz", "x-gzip", gzip.compress(DATA, mtime=0), gzip.compress(DATA, mtime=0)),
    ],
    ids=["in transit", "mislabelled", "old label"],
)
def test_content_encoding(server, name, encoding, sent, kept):
    assert fetch(server.add(name, reply(200, sent, {"Content-Encoding": encoding}))) == kept


def test_a_label_that_is_no_compression_does_not_prevent_resuming(server):
    route = file_of(DATA, most=PIECE, headers={"Content-Encoding": "aws-chunked"})
    assert fetch(server.add("x", route)) == DATA


@either_way
@pytest.mark.parametrize(
    "page",
    [
        b"<!DOCTYPE html><html><body>Sign in</body></html>",
        b"\xef\xbb\xbf\r\n <!-- proxy --> <HTML>",
        b"<h1>Moved</h1>",
        b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    ],
)
def test_a_web_page_in_place_of_an_archive(server, root, digest, page):
    with pytest.raises(CachepipeError, match="a web page came"):
        fetch(
            server.add("x.tgz", reply(200, page, {"Content-Type": "application/gzip"})),
            digest=digest,
        )
    assert entries(root, "downloads") == entries(root, "tmp") == []


def test_what_only_looks_like_a_stray_page(server):
    page, tar = b"<html>wanted</html>", tar_of({"<unk>.txt": b"x"}, "w")
    assert fetch(server.add("page.html", page)) == page
    assert fetch(server.add("page.txt", page), digest=sha256(page)) == page
    assert fetch(server.add("x.tar", reply(200, tar, {"Content-Type": "text/html"}))) == tar


HTML = {"Content-Type": "text/html; charset=utf-8"}


@either_way
def test_drives_form_is_filled_in_afresh_for_each_try(server, digest):
    issued, numbers = set(), itertools.count()

    def warning(handler):
        issued.add(uuid := f"u{next(numbers)}")
        fields = {"id": "7", "export": "download", "confirm": "t", "uuid": uuid}
        inputs = "".join(f'<input type="hidden" name="{k}" value="{v}">' for k, v in fields.items())
        page = (
            "<!DOCTYPE html><title>Google Drive - Virus scan warning</title>"
            f'<form id="download-form" action="{server.url}/download">{inputs}</form>'
        )
        handler.reply(200, page.encode(), HTML | {"Set-Cookie": "NID=1"})

    def download(handler):
        query, _, uuid = handler.path.partition("&uuid=")
        if (query, handler.headers["Cookie"]) != (
            "/download?id=7&export=download&confirm=t",
            "NID=1",
        ):
            return handler.reply(400)
        issued.remove(uuid)
        return handler.send_file(DATA, most=250_000, headers={"Content-Disposition": "attachment"})

    server.add("download", download)
    assert fetch(server.add("uc?id=7", warning), digest=digest) == DATA
    assert ranges(server)[1::2] == [None, "bytes=250000-", "bytes=500000-"]


def test_drives_quota_page_is_not_retried(server):
    page = (
        b"<!DOCTYPE html><title>Google Drive - Quota exceeded</title>"
        b'<p class="uc-error-subcaption">Too many users have viewed this file.</p>'
    )
    url = server.add("uc?id=7", reply(200, page, HTML))
    with pytest.raises(CachepipeError, match=r"Quota exceeded\. Too many users"):
        fetch(url)
    assert fetch(url, mirrors=[server.add("x", DATA)]) == DATA
    assert server.count("uc?id=7") == 2


def test_mirrors_are_tried_in_order_and_each_failure_is_told(server, root):
    with Server() as gone:
        closed = f"{gone.url}/x"
    bad = [server.add("a/x", reply(403)), f"{server.url}/b/x", server.add("c/x", OTHER), closed]
    with pytest.raises(CachepipeError) as failure:
        fetch(bad[0], mirrors=bad[1:], digest=sha256(DATA))
    _, *lines, advice = str(failure.value).splitlines()
    for line, url, why in zip(lines, bad, ["403", "404", sha256(OTHER), "refused"], strict=True):
        assert url in line and why in line
    assert entries(root, "downloads") == []
    assert (
        fetch(bad[0], mirrors=[*bad[1:], server.add("d/x", DATA)], digest=sha256(DATA), name="y")
        == DATA
    )

    spot = root / "datasets" / "x"
    assert str(spot) in advice
    spot.parent.mkdir()
    spot.write_bytes(DATA)
    server.requests.clear()
    assert fetch(bad[0], digest=sha256(DATA)) == DATA and server.requests == []


def test_a_good_mirror_is_not_blamed_for_a_bad_ones_bytes(server):
    bad = server.add("a/x", in_turn(file_of(OTHER, most=PIECE), reply(403)))
    assert fetch(bad, mirrors=[server.add("b/x", DATA)], digest=sha256(DATA)) == DATA


def test_retry_after_is_waited_for(server, capsys):
    times = []
    busy = in_turn(
        reply(503),
        reply(429, b"", {"Retry-After": "1"}),
        reply(503, b"", {"Retry-After": "soon"}),
        file_of(DATA),
    )
    assert fetch(server.add("x", lambda h: (times.append(time.monotonic()), busy(h)))) == DATA
    assert times[2] - times[1] >= 1 and "waiting 1 s" in capsys.readouterr().err


def test_a_wait_of_hours_is_refused_at_once(server):
    with pytest.raises(CachepipeError, match="asks for a wait of 7200 s"):
        fetch(server.add("x", reply(429, b"", {"Retry-After": "7200"})))


@pytest.mark.parametrize("sent", [None, 1000], ids=["before the headers", "in the body"])
def test_a_server_that_falls_silent(server, monkeypatch, sent):
    done = threading.Event()

    def silent(handler):
        if sent:
            handler.reply(200, DATA[:sent], {"Content-Length": len(DATA)})
        done.wait(60)

    monkeypatch.setenv("CACHEPIPE_TIMEOUT", "1")
    monkeypatch.setattr("cachepipe.sources.net.transfer._TRIES_WITHOUT_PROGRESS", 1)
    with pytest.raises(CachepipeError, match=r"timed out after 1 s.*CACHEPIPE_TIMEOUT"):
        fetch(server.add("x", silent))
    done.set()
