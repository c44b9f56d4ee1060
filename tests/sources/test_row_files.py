"""`fetch`: the files that rows name."""

import base64
import gzip
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa
import pytest

from cachepipe import CachepipeError, Pipe, Source, warm
from cachepipe.sources.net import transfer
from cachepipe.sources.rows import connection
from cachepipe.sources.rows.fetcher import FetchError, RowFetcher
from tests.support.calls import folder  # noqa: F401
from tests.support.server import Handler, Server


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(transfer, "_FIRST_WAIT_SECONDS", 0.002)
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    monkeypatch.setattr(Handler, "disable_nagle_algorithm", True)


@pytest.fixture
def silent():
    """Makes ports that accept connections and never answer."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=128))


def url_of(port):
    return f"http://127.0.0.1:{port.getsockname()[1]}"


def connections_to(port):
    port.setblocking(False)
    for count in range(1000):
        try:
            port.accept()[0].close()
        except BlockingIOError:
            return count
    raise AssertionError


def rows(*values, **options):
    return Pipe([{"url": value} for value in values]).fetch("url", **options)


def fetched(*values, **options):
    return [row["data"] for row in rows(*values, **options)]


def redirect(target, **headers):
    return lambda handler: handler.reply(302, headers={"Location": target, **headers})


def raw(*parts):
    def send(handler):
        handler.close_connection = True
        for part in parts:
            handler.wfile.write(part)

    return send


def test_rows_keep_their_order_and_types_and_nothing_else_is_stored(server, root):
    urls = [server.add(f"{n}", b"%d" % n) for n in range(40)] + [None]
    table = Pipe(
        Pipe({"url": url, "small": 1} for url in urls).cache("urls", schema={"small": pa.int8()})
    )
    for status in ("built", "hit"):
        ds = table.fetch("url", into="jpg", concurrency=len(status)).cache("files")
        assert warm(ds)[0].status == status
    assert [row["jpg"] for row in ds] == [b"%d" % n for n in range(40)] + [None]
    assert ds.schema.field("small").type == pa.int8()
    assert len(server.requests) == 40
    assert not list(root.glob("*/downloads/*"))


def test_a_host_gets_few_connections_which_are_kept_alive(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "3")
    ports, together = set(), threading.Barrier(3, timeout=20)

    def answer(handler):
        ports.add(handler.client_address)
        together.wait()
        handler.reply(200, b"x")

    assert fetched(*[server.add("x", answer)] * 30) == [b"x"] * 30
    assert len(ports) == 3


def test_failures_that_pass_are_tried_again_and_others_are_not(server):
    cut = raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
    cut_chunks = raw(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
    hinted = raw(b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 200 OK\r\n\r\nwhole")
    turns = iter([lambda handler: handler.reply(503), cut, cut_chunks, hinted])
    assert fetched(server.add("a", lambda handler: next(turns)(handler))) == [b"whole"]
    with pytest.raises(FetchError, match=r"/b\?token=\.\.\.': HTTP 404") as caught:
        fetched(f"{server.url}/b?token=secret")
    assert caught.value.__notes__ == ["in fetch, item 0"]
    assert len(server.requests) == 5


def test_a_connection_that_the_server_closed_is_replaced(server):
    url = server.add("a", raw(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nab"))
    assert fetched(*[url] * 20, concurrency=1) == [b"a"] * 20


def test_odd_characters_are_escaped_and_add_no_header(server):
    server.add("caf%C3%A9%20a%2Fb", b"x")
    server.add("aX:%201", redirect("/caf\xc3\xa9 a%2Fb"))
    assert fetched(f" {server.url}/café a%2Fb#part", f"{server.url}/a\r\nX: 1") == [b"x", b"x"]


@pytest.mark.parametrize("url", ["http://", "http://[x", "http://127.0.0.1:x/", "http://a b/"])
def test_a_malformed_url_is_one_rows_error(url):
    with pytest.raises(FetchError, match="malformed"):
        fetched(url)


def test_encoded_bodies_are_inflated_unless_they_are_the_file(server):
    def encoded(name, label, body):
        return server.add(name, lambda h: h.reply(200, body, {"Content-Encoding": label}))

    packed = gzip.compress(b"text")
    urls = encoded("a", "gzip", packed), encoded("b", "deflate", zlib.compress(b"text"))
    assert fetched(*urls, encoded("c.gz", "gzip", packed)) == [b"text", b"text", packed]
    for label, body in ("gzip", packed[:-4]), ("br", b"x"):
        with pytest.raises(FetchError, match=label):
            fetched(encoded("d", label, body))


def endless(head, part, pause=0):
    def send(handler):
        handler.wfile.write(head)
        while True:
            handler.wfile.write(part)
            time.sleep(pause)

    return send


@pytest.mark.parametrize(
    "route",
    [
        bytes(1001),
        lambda h: h.reply(200, gzip.compress(bytes(10**5)), {"Content-Encoding": "gzip"}),
        lambda h: h.reply(200, zlib.compress(bytes(10**5)), {"Content-Encoding": "deflate"}),
        endless(b"HTTP/1.1 200 OK\r\n\r\n", bytes(2**16)),
        endless(b"", b"HTTP/1.1 100 Continue\r\nX: " + b"x" * 2**15 + b"\r\n\r\n"),
    ],
    ids=["declared", "gzip", "deflate", "endless", "endless preamble"],
)
def test_a_file_has_a_limit(route, server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_FETCH_BYTES", "1000")
    assert fetched(server.add("fits", bytes(1000))) == [bytes(1000)]
    with pytest.raises(FetchError, match="1,000 bytes, which CACHEPIPE_MAX_FETCH_BYTES"):
        fetched(server.add("a", route))
    assert server.count("a") == 1


def test_a_dripping_server_is_given_up(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_TIMEOUT", "1")
    with pytest.raises(FetchError, match="kB a second"):
        fetched(server.add("a", endless(b"HTTP/1.1 200 OK\r\nX: ", b"x", 0.05)))


def test_a_dead_host_is_tried_for_a_few_of_its_urls(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        tries, connect = [], socket.socket.connect_ex
        monkeypatch.setattr(socket.socket, "connect_ex", lambda *a: tries.append(1) or connect(*a))
        fetcher = RowFetcher("url", "data", None)
        for n in range(100):
            with pytest.raises(FetchError, match="refused"):
                fetcher({"url": f"{url_of(closed)}/{n}"})
    assert len(tries) == 3 * 5


def test_failing_urls_do_not_take_a_live_host_with_them(server):
    fetcher, broken = RowFetcher("url", "data", None), server.add("a", lambda h: h.reply(500))
    for _ in range(5):
        with pytest.raises(FetchError, match="500"):
            fetcher({"url": broken})
    assert fetcher({"url": server.add("b", b"x")})["data"] == b"x"


def test_silent_hosts_do_not_hold_up_the_others(server, silent, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_BEFORE_STEPPING_ASIDE", 0)
    ports = [silent() for _ in range(3)]

    def last(handler):
        handler.reply(200)
        for port in ports:
            port.close()

    dead = [f"{url_of(port)}/{n}" for n in range(30) for port in ports]
    with pytest.raises(FetchError, match="refused"):  # and not the silence, 30 s later
        fetched(*dead, *[server.add("a", b"x")] * 50, server.add("last", last), concurrency=4)
    assert server.count("a") == 50


def test_a_host_that_never_answered_gets_one_try(silent, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_TIMEOUT", "1")
    with pytest.raises(FetchError, match="no answer came in 1 s"):
        fetched(url_of(port := silent()))
    assert connections_to(port) == 1


def test_leaving_a_pass_ends_its_requests(server, silent):
    port, before = silent(), set(threading.enumerate())
    items = iter(rows(server.add("a", b"x"), *[url_of(port)] * 20))
    assert next(items)["data"] == b"x"
    items.close()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


BARRED = ["169.254.0.9", "fe80::9%1", "::ffff:169.254.0.9", "64:ff9b::a9fe:9", "2002:a9fe:9::"]


def test_which_addresses_are_barred():
    assert all(map(connection.is_barred, [*BARRED, "::a9fe:9", "fd00:ec2::9", "febf::1"]))
    assert not any(map(connection.is_barred, ["127.0.0.1", "::1", "10.0.0.1", "169.255.0.1"]))


@pytest.mark.parametrize("way", ["name", "redirect", "proxy"])
def test_no_connection_is_tried_to_a_link_local_address(way, server, monkeypatch):
    tried, connect, look_up = [], socket.socket.connect_ex, socket.getaddrinfo

    def only_to_the_server(self, address):
        if address != ("127.0.0.1", server.server_port):
            tried.append(address)
            pytest.fail(f"it would have connected to {address}")
        return connect(self, address)

    def answer(host, port, *_):
        own = look_up("127.0.0.1", port, 0, socket.SOCK_STREAM)
        return own if host == "127.0.0.1" else [*own, (*own[0][:4], (BARRED[0], port))]

    monkeypatch.setattr(socket.socket, "connect_ex", only_to_the_server)
    monkeypatch.setattr(socket.socket, "connect", only_to_the_server)
    monkeypatch.setattr(socket, "getaddrinfo", answer)
    if way == "proxy":
        monkeypatch.setenv("http_proxy", server.url)
    url = "http://images.invalid/a"
    with pytest.raises(FetchError, match="link-local"):
        fetched(server.add("a", redirect(url)) if way == "redirect" else url)
    assert (tried, len(server.requests)) == ([], way == "redirect")


def test_only_http_urls_are_followed(server, tmp_path):
    (secret := tmp_path / "secret").write_text("x")
    for value in (secret.as_uri(), "memory://a", f"simplecache::{secret}", "ftp://127.0.0.1/a"):
        with pytest.raises(FetchError, match="only an HTTP or HTTPS URL"):
            fetched(value, base=tmp_path)
    with pytest.raises(FetchError, match="redirects to something other"):
        fetched(server.add("a", redirect(secret.as_uri())))
    with pytest.raises(FetchError, match="do not end"):
        fetched(server.add("b", redirect("/b")))
    with pytest.raises(FetchError, match="base="):
        fetched("secret")


def test_local_paths_stay_under_the_base(tmp_path):
    Path("images/deep").mkdir(parents=True)
    Path("images2").mkdir()
    for path in ("images/a", "images2/a", "secret"):
        Path(path).write_text(path)
    for link, target in {"images/in": "a", "images/out": "../secret", "images/up": ".."}.items():
        os.symlink(target, link)
    os.symlink("images", "alias")
    os.mkfifo("images/pipe")
    assert fetched("a", "deep/../a", "in", Path("a"), base="alias") == [b"images/a"] * 4
    outside = ["../secret", "../images2/a", "out", "up/secret", str(tmp_path / "secret")]
    for value in (*outside, "%2e%2e/secret", "pipe", "deep", "", "a\0", "absent"):
        with pytest.raises(FetchError):
            fetched(value, base="images")


def test_paths_stay_under_a_url(server):
    server.add("images/a%20b%3F", b"x")
    assert fetched("a b?", "deep/../a b?", base=f"{server.url}/images") == [b"x", b"x"]
    for value in ("../a", "a/../../b", "%2e%2e/a", "%252e%252e%252fa", "..\\a", "..;/a", "//b/a"):
        with pytest.raises(FetchError, match="base="):
            fetched(value, base=f"{server.url}/images")
    assert len(server.requests) == 2


def test_local_files_are_inputs():
    def built(base="one"):
        ds = rows("a", "b", base=base).cache("files")
        return warm(ds)[0].status, b"".join(row["data"] for row in ds)

    for path in ("one/a", "one/b", "two/a", "two/b"):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(path[0])
    assert [built(), built(), built("two")] == [("built", b"oo"), ("hit", b"oo"), ("built", b"tt")]
    Path("one/b").write_text("new")
    assert built() == ("built", b"onew")
    Path("one/a").unlink()
    with pytest.raises(FetchError, match="No such file"):
        built()


def test_credentials_go_only_with_the_paths_under_their_base(server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    base = Source(f"{server.url}/files?token=secret", headers={"X-Key": "secret"})
    with Server() as other:
        server.add("files/a", redirect("/files/b", **{"Set-Cookie": "session=secret"}))
        server.add("files/b", redirect(other.add("c", b"x")))
        named = server.add("named", b"x")
        assert fetched("a", named, f"{other.url}/c", base=base, concurrency=1) == [b"x"] * 3
    login = f"Basic {base64.b64encode(b'me:secret').decode()}"
    for path, headers in server.requests + other.requests:
        private = {name: headers.get(name) for name in ("X-Key", "Authorization", "Cookie")}
        expected = ["secret", login, None] if path.startswith("/files") else [None] * 3
        assert list(private.values()) == expected
    assert server.count("files/a?token=secret") == 1
    assert "secret" not in repr(rows("a", base=base))


def test_a_rows_own_login_goes_to_its_host_alone(server):
    with Server() as other:
        url = server.add("a", redirect(other.add("b", b"x")))
        assert fetched(url.replace("//", "//me:secret@")) == [b"x"]
    assert "Authorization" in server.requests[0].headers
    assert "Authorization" not in other.requests[0].headers


def test_offline_serves_hits_and_local_files(server, monkeypatch):
    Path("a").write_text("x")
    warm(rows(url := server.add("a", b"x")).cache("files"))
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    assert len(rows(url).cache("files")) == len(fetched("a", base=".")) == 1
    with pytest.raises(CachepipeError, match="CACHEPIPE_OFFLINE"):
        fetched(url)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("item", "words"), [("a", "dicts"), ({"urls": "a"}, "'urls'"), ({"url": 1}, "not a int")]
)
def test_other_rows_are_explained(item, words):
    with pytest.raises((TypeError, CachepipeError), match=words):
        list(Pipe([item]).fetch("url"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_https_directly_and_through_a_proxy(server, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem "
        "-out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")

    def relay(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def tunnel(handler):
        server.requests.append(handler.headers["Proxy-Authorization"])
        handler.reply(200)
        with socket.create_connection(secure.server_address) as far:
            threading.Thread(target=relay, args=(far, handler.connection), daemon=True).start()
            relay(handler.connection, far)

    with Server() as secure:
        accept = secure.get_request
        secure.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), "")
        url = secure.add("a", bytes(10**5)).replace("http:", "https:")
        with pytest.raises(FetchError, match=r"self.signed.*REQUESTS_CA_BUNDLE"):
            fetched(url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "cert.pem")
        assert fetched(url, url, concurrency=1) == [bytes(10**5)] * 2
        monkeypatch.setattr(Handler, "do_CONNECT", tunnel, raising=False)
        monkeypatch.setenv("https_proxy", server.url.replace("//", "//me:secret@"))
        assert fetched(url, url, concurrency=1) == [bytes(10**5)] * 2
    assert server.requests == [f"Basic {base64.b64encode(b'me:secret').decode()}"]
    assert not any("Proxy-Authorization" in each.headers for each in secure.requests)
