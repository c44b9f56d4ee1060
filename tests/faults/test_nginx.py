"""Ranges, limits and TLS, against a real nginx."""

import random
import shutil
import subprocess

import pytest

from cachepipe import CachepipeError, Pipe
from tests.faults.test_downloads import fetch
from tests.support.nginx import nginx
from tests.support.ranges import small_ranges
from tests.support.services import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not on PATH")

DATA = random.Random(0).randbytes(600_000)


def log_of(folder):
    """Return (path, status, range, connection) for each request that has ended."""
    return [line.split()[:4] for line in (folder / "access.log").read_text().splitlines()]


def test_a_limit_on_each_connections_rate(tmp_path):
    """At the real sizes. The first request is the slowest, so the trial cannot come too late."""
    (tmp_path / "x").write_bytes(data := DATA * 15)
    first_is_slow = "if ($http_range = '') { set $limit_rate 600k; }"
    with nginx(tmp_path, f"root .; limit_rate 4m; {first_is_slow}") as url:
        assert fetch(f"{url}/x") == data
        wait_until(lambda: len(log_of(tmp_path)) >= 7, "the log")
    assert [status for _, status, _, _ in log_of(tmp_path)].count("200") <= 1
    assert len({connection for *_, connection in log_of(tmp_path)}) > 2


@pytest.mark.slow
@pytest.mark.parametrize(("most", "status"), [(1, 503), (1, 429), (1, 403), (3, 503), (3, 444)])
def test_a_limit_on_connections(tmp_path, monkeypatch, most, status):
    small_ranges(monkeypatch)
    (tmp_path / "x").write_bytes(DATA)
    limits = f"limit_rate 500k; limit_conn clients {most}; limit_conn_status {status};"
    with nginx(tmp_path, f"root .; {limits}") as url:
        assert fetch(f"{url}/x") == DATA
    assert sum(line[1] == str(status) for line in log_of(tmp_path)) <= 16


@pytest.mark.slow
def test_many_files_from_a_server_that_takes_one_connection(tmp_path, monkeypatch):
    monkeypatch.setattr("cachepipe.sources.net.transfer._FIRST_WAIT_SECONDS", 0.02)
    for number in range(4):
        (tmp_path / str(number)).write_bytes(DATA[number:])
    with nginx(tmp_path, "root .; limit_rate 450k; limit_conn clients 1;") as url:
        files = Pipe([f"{url}/{number}" for number in range(4)]).download()
        assert [file.read() for file in files] == [DATA[number:] for number in range(4)]


def test_ranges_that_are_switched_off(tmp_path, monkeypatch):
    small_ranges(monkeypatch)
    (tmp_path / "x").write_bytes(DATA)
    with nginx(tmp_path, "root .; limit_rate 500k; max_ranges 0;") as url:
        assert fetch(f"{url}/x") == DATA
    assert len(log_of(tmp_path)) <= 2


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_each_error_about_certificates_leads_to_the_remedy(tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem "
        "-out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "x").write_bytes(b"text")
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    directives = "root .; ssl_certificate cert.pem; ssl_certificate_key key.pem;"
    with nginx(tmp_path, directives, tls=True) as url:
        with pytest.raises(CachepipeError, match=r"self.signed.*REQUESTS_CA_BUNDLE"):
            fetch(f"{url}/x")
        for name, fault in ("absent.pem", "does not exist"), ("x", "cannot be read"):
            monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / name))
            with pytest.raises(CachepipeError, match=f"{fault}; check CURL_CA_BUNDLE=.*{name}"):
                fetch(f"{url}/x")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert.pem"))
        assert fetch(f"{url}/x") == b"text"
