"""S3, Google Cloud Storage and Azure, through their own libraries, against stand-ins."""

import gzip
import hashlib
import io
import random
import zipfile
from contextlib import ExitStack

import fsspec
import pytest

from cachepipe import CachepipeError, CachepipeWarning, Dataset, Pipe, Source, warm
from cachepipe.sources import servers
from cachepipe.sources.net import hosts, transfer
from cachepipe.sources.net.random_access import open_in_ranges
from tests.support.checks import as_a_new_process
from tests.support.server import sha256
from tests.support.stores import AZURE_KEY, S3, Azure, Google

every_store = pytest.mark.parametrize("kind", [S3, Google, Azure])
inflating_stores = pytest.mark.parametrize("kind", [Google, Azure])
OLD, NEW = b"o" * 9 * 2**20, b"n" * 9 * 2**20


@pytest.fixture
def start(monkeypatch):
    """Yield a function that starts a store, and has the environment name it."""
    monkeypatch.setattr(transfer, "_FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    with ExitStack() as stack:

        def started(kind):
            pytest.importorskip(kind.library)
            store = stack.enter_context(kind())
            for name, value in store.variables.items():
                monkeypatch.setenv(name, value)
            return store

        yield started


def fetched(source, **options):
    (data,) = [file.read() for file in Pipe([source]).download(**options)]
    return data


def replace_at_read(store, number, name, data):
    store.before_read = lambda now: now == number and store.put(name, data)


@every_store
@pytest.mark.parametrize(("connections", "number"), [("1", 2), ("8", 6)])
def test_an_object_that_is_replaced_is_fetched_again(start, kind, connections, number, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", connections)
    monkeypatch.setattr("cachepipe.sources.net.ranges._LAG_SECONDS", -1)
    url = (store := start(kind)).put("a.bin", OLD)
    replace_at_read(store, number, "a.bin", NEW)
    assert set(fetched(url)) == set(b"n")


@every_store
def test_a_stream_gives_no_row_of_a_second_version(start, kind):
    url = (store := start(kind)).put("a.txt", b"old row\n" * 2**20)
    replace_at_read(store, 2, "a.txt", b"new row\n" * 2**20)
    seen = set()
    with pytest.raises(CachepipeError, match="changed"):
        seen.update(Pipe([url]).download(keep=False).read_lines())
    assert seen <= {"old row"}


@every_store
def test_random_access_keeps_to_one_version(start, kind):
    url = (store := start(kind)).put("a.bin", OLD)
    with open_in_ranges(Source(url)) as file:
        assert file.read(3) == b"ooo"
        store.put("a.bin", NEW)
        file.seek(2**22)
        with pytest.raises(CachepipeError, match=r"a\.bin: the file changed"):
            file.read(3)


@every_store
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_later_run_resumes_only_the_same_version(start, kind, is_replaced, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "1")
    url = (store := start(kind)).put("a.bin", OLD)
    store.before_read = lambda now: now == 3 and setattr(store, "refusal", (403, "Denied"))
    with pytest.raises(CachepipeError):
        fetched(url)
    store.refusal = None
    store.requests.clear()
    if is_replaced:
        store.put("a.bin", NEW)
    assert fetched(url) == (NEW if is_replaced else OLD)
    assert any("bytes=0-" in str(each.headers) for each in store.requests) == is_replaced


@inflating_stores
def test_an_archive_in_a_chain_is_read_in_one_version(start, kind):
    def archive(data):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
            zipped.writestr("a.bin", data)
        return buffer.getvalue()

    url = (store := start(kind)).put("a.zip", archive(b"old"))
    store.before_read = lambda now: now == 1 and store.put("a.zip", archive(b"newer"))
    assert fetched(f"zip://a.bin::{url}") == b"newer"


@inflating_stores
def test_a_file_under_a_chained_folder_is_read_in_one_version(start, kind):
    (store := start(kind)).put("in/a.bin", OLD)
    replace_at_read(store, 1, "in/a.bin", NEW + b"n")
    assert fetched(f"dir://a.bin::{kind.protocol}://box/in") == NEW + b"n"


@inflating_stores
def test_a_gzip_encoded_object_is_what_its_name_says(start, kind):
    store, text = start(kind), random.Random(0).randbytes(2**16).hex().encode()
    packed = gzip.compress(text[:99]) + gzip.compress(text[99:])
    assert fetched(store.put("a.txt", packed, "gzip")) == text
    assert fetched(store.put("a.gz", packed, "gzip")) == packed
    assert fetched(store.put("twice.gz", gzip.compress(packed), "gzip")) == packed
    assert fetched(store.put("plain.txt", text, "gzip")) == text
    assert fetched(Source(store.put("b.gz", packed, "gzip"), digest=sha256(text))) == text
    assert fetched(Source(store.put("b.txt", packed, "gzip"), digest=sha256(packed))) == packed
    with pytest.raises(CachepipeError, match="cut short"):
        fetched(store.put("cut.txt", packed[:-9], "gzip"))


@inflating_stores
def test_a_gzip_encoded_object_of_many_requests(start, kind):
    store = start(kind)
    assert fetched(store.put("a.bin", gzip.compress(OLD, 0), "gzip")) == OLD
    assert store.reads > 3


@every_store
def test_a_refusal_is_final(start, kind):
    url = (store := start(kind)).put("a.txt", b"row")
    store.refusal = 403, "Denied"
    with pytest.raises(CachepipeError, match="check that the credentials") as refusal:
        fetched(url)
    assert "gave up" not in str(refusal.value) and AZURE_KEY not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "refusal"),
    [(Azure, (429, "TooManyRequests")), (Google, (403, "User Rate Limit Exceeded"))],
)
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_rate_limit_is_waited_for(start, kind, refusal, is_listed, monkeypatch):
    url = (store := start(kind)).put("a.txt", b"row")
    store.refusal = refusal
    monkeypatch.setattr(hosts.Host, "pause", lambda _, wait: wait and setattr(store, "refusal", ()))
    assert fetched(Source.glob(url + "*")[0] if is_listed else url) == b"row"


@every_store
def test_each_server_has_its_own_files_and_no_secret_is_stored(start, kind, root, monkeypatch):
    first, second = start(kind), start(kind)
    for store, data in ((first, b"staging"), (second, b"release")) * 2:
        for name, value in store.variables.items():
            monkeypatch.setenv(name, value)
        assert fetched(store.put("a.txt", data)) == data
    assert (first.reads, second.reads) == (1, 1)
    stored = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    assert AZURE_KEY.encode() not in stored


def test_a_listing_follows_an_environment_that_is_set_after_it_was_made(start):
    listing, found = Source.glob("gs://box/*"), []
    for name in ("a.txt", "b.txt"):
        start(Google).put(name, b"row")
        found += [file.name for file in Pipe(listing).download()]
    assert found == ["a.txt", "b.txt"]


@pytest.fixture
def fetch_with_no_server(monkeypatch):
    def fetch(url):
        with monkeypatch.context() as patch:
            patch.setattr(servers, "from_environment", lambda url, options: [])
            fetched(url)

    return fetch


@every_store
def test_a_copy_from_an_unnamed_server_serves_if_its_checksum_agrees(
    start, kind, fetch_with_no_server
):
    first = start(kind)
    for name in ("a.txt", "b.txt", "c.txt", "other.txt"):
        fetch_with_no_server(first.put(name, b"old"))
    second = start(kind)
    assert fetched(second.put("a.txt", b"old")) == b"old"
    assert list(Pipe([second.put("b.txt", b"old")]).download().read_lines().cache("b")) == ["old"]
    assert list(Pipe([second.put("c.txt", b"old")]).download(keep=False).read_lines()) == ["old"]
    assert second.reads == 0
    assert fetched(second.put("other.txt", b"new")) == b"new"
    second.requests.clear()
    assert (fetched(f"{kind.protocol}://box/a.txt"), second.requests) == (b"old", [])


def test_offline_such_a_copy_is_refused_with_a_way_on(start, fetch_with_no_server, monkeypatch):
    fetch_with_no_server(url := start(Azure).put("a.txt", b"row"))
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    with pytest.raises(CachepipeError, match=r"not known to be from http://127.*unset") as refusal:
        fetched(url)
    assert AZURE_KEY not in str(refusal.value)
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    assert fetched(url) == b"row"


def test_the_checksums_of_objects_that_came_in_parts(tmp_path):
    from cachepipe.sources.net.checksums import _is_object

    (path := tmp_path / "a").write_bytes(OLD)
    for part in (5 * 2**20, 8 * 2**20):
        joined = hashlib.md5(OLD[:part]).digest() + hashlib.md5(OLD[part:]).digest()
        assert _is_object(
            path, {"size": len(OLD), "ETag": f'"{hashlib.md5(joined).hexdigest()}-2"'}
        )
    assert not _is_object(path, {"size": len(OLD), "ETag": f'"{"0" * 32}-2"'})
    pytest.importorskip("google_crc32c")
    path.write_bytes(b"123456789")
    assert _is_object(path, {"crc32c": "4waSgw=="}) and not _is_object(path, {"crc32c": "AAAAAA=="})


def lines(folder):
    (folder / "a.txt").write_text("row\n")
    return Pipe([folder / "a.txt"]).download().read_lines().cache("lines")


@pytest.mark.parametrize("protocol", ["az", "abfss", "simplecache::abfs"])
def test_a_copy_in_azure_ends_before_its_source_goes(start, protocol, folder, monkeypatch):
    store = start(Azure)
    monkeypatch.setenv("CACHEPIPE_REMOTE", f"{protocol}://box/team")
    warm(lines(folder), keep="nothing")
    assert set(store.outcomes.values()) == {"success"}
    assert list(Dataset.from_cache("lines", root=folder / "trainer")) == ["row"]


def test_a_copy_that_fails_publishes_nothing_and_keeps_its_source(start, folder, monkeypatch):
    store = start(Azure)
    store.copies_fail = True
    monkeypatch.setenv("CACHEPIPE_REMOTE", "az://box/team")
    with pytest.raises(CachepipeError, match="copy ended as failed"):
        warm(lines(folder), keep="nothing")
    assert any("/shards/" in name for name in store.blobs)
    assert not any("/datasets/" in name and name.endswith(".json") for name in store.blobs)
    store.copies_fail = False
    warm(lines(folder), keep="nothing")
    assert list(Dataset.from_cache("lines", root=folder / "trainer")) == ["row"]


def test_a_copy_does_not_empty_the_file_that_a_rival_has_just_made(start):
    from cachepipe.sources.net import azure, filesystems

    store = start(Azure)
    filesystem, source = filesystems.opened(Source(store.put("shard", b"rows")))
    store.before_put, store.copies_fail = lambda name: store.put(name, b"rows"), True
    azure.copy(filesystem, source, "box/dataset", 4)
    assert store.blobs["dataset"].data == b"rows"


def test_a_refusal_by_azure_is_no_miss_of_the_remote(start, folder, monkeypatch):
    start(Azure).refusal = 403, "AuthenticationFailed"
    monkeypatch.setenv("CACHEPIPE_REMOTE", "az://box/team")
    with pytest.warns(CachepipeWarning, match="cannot be read"):
        assert list(lines(folder)) == ["row"]


@every_store
@pytest.mark.parametrize("pattern", ["*.txt", "{0..8}.txt", "{a,b,c}/{0..2}.txt"])
def test_one_listing_checks_all_of_a_buckets_files(start, kind, pattern):
    def rows():
        as_a_new_process()
        store.requests.clear()
        url = f"{kind.protocol}://box/data/{pattern}"
        sources = Source.glob(url) if "*" in pattern else Source.expand(url)
        return list(Pipe(sources).download().read_lines().cache("x"))

    store = start(kind)
    names = [
        f"data/{'abc'[n // 3]}/{n % 3}.txt" if "/" in pattern else f"data/{n}.txt" for n in range(9)
    ]
    for name in names:
        store.put(name, b"old")
    assert rows() == rows() == ["old"] * 9
    assert len(store.requests) == 1 + (kind is Azure)  # adlfs first asks if it is a folder
    store.put(names[-1], b"new")
    assert rows() == ["old"] * 8 + ["new"] and store.reads == 10
