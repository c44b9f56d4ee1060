"""Credentials, rate limits, proxies and transcoding, as real services have them."""

import base64
import gzip
import time

import pytest

from cachepipe import CachepipeError, Source, load
from cachepipe.sources.net import hosts
from cachepipe.sources.net.stream import stream
from cachepipe.sources.net.transport import Absent, Forbidden, GaveUp, Refused
from tests.faults.test_downloads import fetch, file_of, in_turn, reply
from tests.support.server import Handler, Server, sha256


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def guarded(expected, status=401):
    def answer(handler):
        is_known = handler.headers["Authorization"] == expected
        return handler.reply(200, b"row") if is_known else handler.reply(status)

    return answer


def redirect(target, **headers):
    return reply(302, b"", {"Location": target, **headers})


@pytest.fixture(autouse=True)
def netrc(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return tmp_path / "netrc"


@pytest.mark.parametrize("path", ["x", "moved"])
def test_a_header_wins_over_a_login_which_wins_over_netrc(server, netrc, path):
    netrc.write_text("default login anonymous password guest\n")
    server.add("moved", redirect(server.add("x", b"row")))
    with_login = f"{server.url.replace('://', '://me:p%40ss@')}/{path}"
    for url, headers, expected in [
        (with_login, {"authorization": "Bearer t"}, "Bearer t"),
        (with_login, None, basic("me:p@ss")),
        (f"{server.url}/{path}", None, basic("anonymous:guest")),
    ]:
        server.requests.clear()
        assert fetch(url, headers=headers, key=expected) == b"row"
        sent = [{k.lower(): v for k, v in each.headers.items()} for each in server.requests]
        assert {each["authorization"] for each in sent} == {expected}


def test_a_cookie_follows_redirects_on_its_host_and_comes_back_from_another(server):
    with Server() as other:
        away = other.add("login", redirect(server.add("x", b"row")))
        server.add("b", redirect(away))
        url = server.add("a", redirect("/b", **{"Set-Cookie": "served=1"}))
        assert fetch(url, headers={"Cookie": "mine=1", "X-Api-Key": "k"}) == b"row"
    cookies = [request.headers["Cookie"] for request in server.requests]
    assert cookies == ["mine=1", "mine=1; served=1", "mine=1; served=1"]
    assert server.requests[-1].headers["X-Api-Key"] == "k"
    assert "mine" not in repr(other.requests) and "X-Api-Key" not in other.requests[0].headers


@pytest.mark.parametrize("status", [401, 403])
def test_the_advice_on_credentials_works(server, netrc, tmp_path, status):
    url = server.add("x.txt", guarded(basic("me:pw"), status))
    with pytest.raises(CachepipeError, match=r"credentials.*`headers`.*127.0.0.1 in ~/.netrc"):
        fetch(url)
    with pytest.raises(CachepipeError, match="credentials were not accepted"):
        fetch(url, headers={"Authorization": "Bearer old"})
    assert len(server.requests) == 2
    assert fetch(url, headers={"Authorization": basic("me:pw")}, key="header") == b"row"

    source = f'{{ url = "{url}", headers = {{ Authorization = "{basic("me:pw")}" }} }}'
    (config := tmp_path / "own.toml").write_text(
        f'[[datasets]]\nname = "own"\nformat = "lines"\nsources = {{ x = {source} }}\n'
    )
    assert list(load("own", "train", config=config)) == ["row"]

    netrc.write_text("machine 127.0.0.1 login me password pw\n")
    assert fetch(url, key="netrc") == b"row"


def test_the_advice_on_credentials_after_a_redirect_works(server, netrc):
    headers = {"Authorization": basic("me:pw")}
    with Server() as other:
        url = server.add("x", redirect(direct := other.add("x", guarded(basic("me:pw")))))
        with pytest.raises(CachepipeError, match=r"a redirect led to 127\.0\.0\.1"):
            fetch(url, headers=headers)
        assert fetch(direct, headers=headers) == b"row"
        netrc.write_text("machine 127.0.0.1 login me password pw\n")
        assert fetch(url) == b"row"


@pytest.fixture
def pauses(monkeypatch):
    """The waits that hosts were told to make. None is made."""
    noted = []
    monkeypatch.setattr(hosts.Host, "pause", lambda _, seconds: noted.append(seconds))
    return noted


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"RateLimit": '"resolvers";r=0;t=300'}, 301),
        (429, {"RateLimit": '"day";r=9;t=9000, "burst"; t=7; r=0', "Retry-After": 2}, 8),
        (429, {"RateLimit-Remaining": 0, "RateLimit-Reset": 20}, 21),
        (403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 2_000_000_050}, 51),
        (522, {"Retry-After": 120}, 120),
    ],
)
def test_the_wait_that_a_server_asks_for(server, monkeypatch, pauses, status, headers, wait):
    monkeypatch.setattr(time, "time", lambda: 2e9)
    url = server.add("x", in_turn(reply(status, b"", headers), file_of(b"row")))
    assert b"".join(stream(Source(url))) == b"row"
    assert set(pauses) == {wait}


def test_a_rate_limit_with_no_advice_is_given_a_minute(server, monkeypatch, pauses):
    monkeypatch.setattr("cachepipe.sources.net.transfer._FIRST_WAIT_SECONDS", 0.2)
    with pytest.raises(CachepipeError, match="HTTP 429"):
        fetch(server.add("x", reply(429, b"", {"RateLimit": "senseless;t=;r"})))
    waits = list(filter(None, pauses))
    assert min(waits) > 3 and 60 <= sum(waits) <= 120


@pytest.mark.parametrize("status", range(520, 525))
def test_cloudflare_waiting_for_its_origin(server, status):
    assert fetch(server.add("x", in_turn(reply(status), file_of(b"row")))) == b"row"


@pytest.mark.parametrize(
    ("route", "kind", "message", "requests"),
    [
        (reply(404), Absent, "404", 1),
        (reply(401), Refused, "credentials", 1),
        (reply(403), Forbidden, "credentials", 1),
        (reply(403, b"", {"cf-mitigated": "challenge"}), Forbidden, "only a web browser", 1),
        (reply(526), Refused, "Cloudflare does not trust", 1),
        (reply(503), GaveUp, "5 tries", 5),
    ],
)
def test_each_refusal_has_its_kind(server, route, kind, message, requests):
    with pytest.raises(Refused, match=message) as caught:
        list(stream(Source(server.add("x", route))))
    assert (caught.type, len(server.requests)) == (kind, requests)


TEXT = b"rows\n" * 1000
PACKED = gzip.compress(TEXT, mtime=0)
TWICE = gzip.compress(PACKED)


def transcoding(stored, most=None):
    """Google Cloud Storage, with an object whose Content-Encoding is gzip."""

    def answer(handler):
        label = {"x-goog-stored-content-encoding": "gzip"}
        if "gzip" in handler.headers["Accept-Encoding"]:
            return handler.send_file(
                stored, most=most, headers={"Content-Encoding": "gzip"} | label
            )
        return handler.reply(200, gzip.decompress(stored), {"Content-Length": None} | label)

    return answer


@pytest.mark.parametrize(
    ("name", "route", "digest", "expected"),
    [
        ("x.txt.gz", transcoding(PACKED), None, PACKED),
        ("x.txt.gz", transcoding(PACKED, most=20), sha256(PACKED), PACKED),
        ("x.txt.gz", transcoding(PACKED), sha256(TEXT), TEXT),
        ("x.txt.gz", transcoding(TWICE), None, PACKED),
        ("x.txt", transcoding(PACKED), None, TEXT),
    ],
    ids=["stored", "resumed", "pinned as inflated", "compressed twice", "meant to be inflated"],
)
def test_an_object_that_is_inflated_as_it_is_served(server, name, route, digest, expected):
    assert fetch(server.add(name, route), digest=digest) == expected


def test_a_proxy_that_wants_a_login(server, monkeypatch):
    def relay(handler):
        is_known = handler.headers["Proxy-Authorization"] == basic("me:pw")
        return handler.reply(200, b"row") if is_known else handler.reply(407)

    url = server.add("x", b"direct")
    with Server() as proxy:
        proxy.routes[url] = relay
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        with pytest.raises(CachepipeError, match=f"407.*{proxy.url[7:]} in HTTP_PROXY.*user:pass"):
            fetch(url)
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("://", "://me:pw@"))
        assert fetch(url) == b"row"


@pytest.mark.parametrize(("status", "advice"), [(407, "user:password"), (403, "NO_PROXY")])
def test_a_proxy_that_refuses_a_tunnel(server, monkeypatch, status, advice):
    monkeypatch.setattr(Handler, "do_CONNECT", lambda h: h.reply(status), raising=False)
    url = server.add("x", b"row")
    with Server() as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.replace("://", "://me:s3cr3t@"))
        with pytest.raises(CachepipeError, match=f"in https_proxy .*{status}.*{advice}") as caught:
            fetch(url.replace("http", "https"))
        assert fetch(url.replace("http", "https"), mirrors=[url]) == b"row"
    assert "s3cr3t" not in str(caught.value)


def test_a_proxy_that_is_down(server, monkeypatch):
    with Server() as gone:
        monkeypatch.setenv("HTTP_PROXY", gone.url)
    with pytest.raises(CachepipeError, match=r"cannot reach the proxy .* in HTTP_PROXY.*NO_PROXY"):
        fetch(url := server.add("x", b"row"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert fetch(url) == b"row"


def test_a_missing_ca_bundle_does_not_stop_the_mirrors(server, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
    url = server.add("x", b"row")
    assert fetch(url.replace("http", "https"), mirrors=[url]) == b"row"
