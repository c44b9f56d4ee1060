"""What a remote cache's 401, 403 and 503 mean, over HTTP and through s3fs."""

import http.server
import random
import re
import threading

import pytest

from cachepipe import CachepipeError, CachepipeWarning, Dataset, Pipe
from cachepipe.sources.net import transfer
from tests.remote.test_remote_cache import push, status

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(transfer, "_FIRST_WAIT_SECONDS", 0.001)


def numbers(root=None):
    return Pipe([1, 2], root=root).cache("numbers")


class Answering(dict):
    """A server's routes, with an answer for every other path."""

    def __init__(self, otherwise):
        self.otherwise = otherwise

    def get(self, path, default=None):
        return super().get(path, self.otherwise)


def serve_folder(server, folder, send=lambda handler, data: handler.send_file(data)):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        server.add(str(path.relative_to(folder)), lambda h, p=path: send(h, p.read_bytes()))


def test_403_is_a_quiet_miss_and_the_next_dataset_is_still_fetched(server, tmp_path, monkeypatch):
    push(numbers(tmp_path / "first"), tmp_path / "team")
    server.routes = Answering(lambda handler: handler.reply(403))
    serve_folder(server, tmp_path / "team")
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    assert (status(Pipe([3]).cache("other")), status(numbers())) == ("built", "fetched")


def test_401_is_not_a_miss_and_the_advised_login_works(server, tmp_path, monkeypatch):
    def send(handler, data):
        handler.send_file(data) if "Authorization" in handler.headers else handler.reply(401)

    push(numbers(tmp_path / "first"), tmp_path / "team")
    serve_folder(server, tmp_path / "team", send)
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    with pytest.warns(CachepipeWarning, match="HTTP 401.*credentials, which go in CACHEPIPE_REM"):
        assert status(numbers()) == "built"
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url.replace("//", "//me:dummy@"))
    assert status(numbers(tmp_path / "second")) == "fetched"


def test_a_busy_remote_is_waited_for(server, tmp_path, monkeypatch):
    refusals = [503, 429, 502]

    def send(handler, data):
        handler.reply(refusals.pop()) if refusals else handler.send_file(data)

    push(numbers(tmp_path / "first"), tmp_path / "team")
    serve_folder(server, tmp_path / "team", send)
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    assert status(numbers()) == "fetched"


def test_a_large_file_that_came_wrong_is_fetched_again_whole(server, tmp_path, monkeypatch):
    data, spoiled = random.Random(0).randbytes(9 * 2**20), []

    def send(handler, content):
        if len(content) > len(data) and not spoiled:
            spoiled.append(content := content[:999] + b"wrong" + content[1004:])
        handler.reply(200, content)

    push(Pipe([data], root=tmp_path / "first").cache("large"), tmp_path / "team")
    serve_folder(server, tmp_path / "team", send)
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    assert list(Dataset.from_cache("large")) == [data] and spoiled


class Bucket(http.server.BaseHTTPRequestHandler):
    """S3 as a client sees it that may get and put objects, and may not list them."""

    protocol_version = "HTTP/1.1"

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": '"1"', **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def deny(self, code):
        self.reply(403, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def do_GET(self):
        data = self.server.objects.get(self.path)
        if self.server.fault or data is None:
            return self.deny(self.server.fault or "AccessDenied")
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.reply(200, data)
        return self.reply(206, data[int(asked[1]) : int(asked[2]) + 1])

    do_HEAD = do_GET

    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.fault:
            return self.deny(self.server.fault)
        self.server.objects[self.path] = data
        return self.reply(200)

    def log_message(self, *args):
        pass


@pytest.fixture
def bucket(monkeypatch):
    s3fs = pytest.importorskip("s3fs", reason="the extra cachepipe[s3] is not installed")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.fault = {}, None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-access-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret-key")
        monkeypatch.setenv("CACHEPIPE_REMOTE", "s3://bucket/team")
        s3fs.S3FileSystem.clear_instance_cache()
        yield server
        s3fs.S3FileSystem.clear_instance_cache()
        server.shutdown()


def test_a_bucket_that_may_not_be_listed_is_pushed_to_and_read(bucket, tmp_path):
    assert push(numbers(), "s3://bucket/team")
    assert not push(numbers(), "s3://bucket/team")
    del bucket.objects[next(path for path in bucket.objects if not path.endswith(".json"))]
    assert push(numbers(), "s3://bucket/team")
    assert list(Dataset.from_cache("numbers", root=tmp_path / "other")) == [1, 2]

    bucket.fault = "InvalidAccessKeyId"
    with pytest.warns(CachepipeWarning, match="cannot be read"):
        assert status(numbers(tmp_path / "third")) == "built"
    with pytest.raises(CachepipeError, match=r"Cannot write.*InvalidAccessKeyId"):
        push(numbers(), "s3://bucket/team")
