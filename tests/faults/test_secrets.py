"""Credentials reach the host that they are for, and nothing else."""

import logging
import traceback

import pytest
import requests

from cachepipe import CachepipeError, Pipe, Source
from tests.support.server import Server

SECRET = "s3cr3t"
HEADERS = {"Authorization": f"Bearer {SECRET}", "X-Api-Key": SECRET}


@pytest.fixture(autouse=True)
def nothing_leaks(root, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    yield
    logged = [record.getMessage() for record in caplog.get_records("call")]
    stored = [(path, path.is_file() and path.read_bytes()) for path in root.rglob("*")]
    assert SECRET not in repr((logged, stored, capsys.readouterr()))


def build(source):
    return list(Pipe([source]).download().read_lines().cache("lines"))


def test_headers_follow_a_redirect_on_their_own_host_only(server):
    with Server() as other:
        target = other.add("x", b"row")
        server.add("b", lambda handler: handler.reply(302, b"", {"Location": target}))
        url = server.add("a", lambda handler: handler.reply(302, b"", {"Location": "/b"}))
        assert build(Source(url, headers=HEADERS)) == ["row"]
    assert all(HEADERS.items() <= request.headers.items() for request in server.requests)
    assert other.requests and SECRET not in repr(other.requests)


def test_a_mirror_gets_no_header_and_no_login(server):
    url = server.url.replace("://", f"://me:{SECRET}@")
    with Server() as other:
        assert build(Source(f"{url}/x", headers=HEADERS, mirrors=[other.add("x", b"row")])) == [
            "row"
        ]
    assert not HEADERS.keys() & other.requests[0].headers.keys()


def test_signed_urls_are_logged_without_their_signatures(server, caplog):
    server.add("signed", b"row")
    url = server.add("x", lambda h: h.reply(302, b"", {"Location": f"/signed?sig={SECRET}"}))
    assert build(f"{url}?token={SECRET}") == ["row"]
    assert "/signed?sig=..." in caplog.text
    requests.get(f"{server.url}/signed?mine=1")
    assert "/signed?mine=1" in caplog.text


ROUTES = {
    "refused": lambda handler: handler.reply(403),
    "cut": lambda handler: handler.reply(200, b"1234", {"Content-Length": 10}),
    "bad header": lambda handler: handler.wfile.write(b"HTTP/1.0 500 x\r\nno colon\r\n\r\n"),
    "endless": lambda handler: handler.reply(302, b"", {"Location": handler.path}),
}


def refusal_of(source):
    with pytest.raises(CachepipeError) as failure:
        build(source)
    return "".join(traceback.format_exception(failure.value)) + repr(source)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("form", ["http://{}/x?token={}", "http://{}/x?{}", "http://me:{1}@{0}/x"])
def test_errors_hold_no_secret(server, route, form):
    server.add("x", ROUTES[route])
    told = refusal_of(Source(form.format(server.url[7:], SECRET), headers=HEADERS))
    assert f"{server.url}/x" in told and SECRET not in told


@pytest.mark.parametrize("value", [f"{SECRET}\n", f" {SECRET}", f"{SECRET}\u2026"])
def test_a_token_that_was_pasted_badly(server, value):
    told = refusal_of(Source(server.add("x", b"row"), headers={"X-Api-Key": value}))
    assert "malformed" in told and SECRET not in told


@pytest.mark.parametrize("mark", "/?#")
def test_a_password_that_was_not_escaped(server, mark):
    url = server.url.replace("://", f"://localhost:{SECRET}{mark}{SECRET}@")
    assert SECRET not in refusal_of(Source(f"{url}/x"))


def test_another_file_systems_errors_hold_no_secret():
    assert SECRET not in refusal_of(Source(f"unknown://me:{SECRET}@bucket/x?sig={SECRET}"))
