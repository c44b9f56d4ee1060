"""Brace patterns, fsspec's chained URLs, empty files in listings, and Google Drive's links."""

import shutil
import subprocess
import tarfile

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachepipe import CachepipeError, Pipe, Source, load
from cachepipe.sources import urls
from cachepipe.sources.net.drive import direct_url
from tests.support.files import zip_of

_PIECES = [*"{{}},,ac13.", "..", "..", "03", "-2", "10", "\\{", "\\,", "{08..11}", "{9..1..4}"]
_PATTERNS = st.lists(st.sampled_from(_PIECES), max_size=8).map(lambda p: "s3://b/" + "".join(p))


def contents(sources):
    return [file.read() for file in Pipe(sources).download()]


@pytest.fixture
def memory(tmp_path):
    def write(files):
        fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/{n}": d for n, d in files.items()})
        return f"memory://{tmp_path.name}"

    return write


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
@settings(max_examples=15)
@given(st.lists(_PATTERNS, min_size=30, max_size=30))
def test_braces_expand_as_in_bash(patterns):
    script = "\n".join(f"echo {pattern}" for pattern in patterns)
    lines = subprocess.check_output(["bash", "-f"], input=script, text=True).splitlines()
    assert [" ".join(source.url for source in Source.expand(p)) for p in patterns] == lines


def test_each_expanded_source_has_the_headers(server):
    server.add("09.txt", b"a"), server.add("10.txt", b"b")
    sources = Source.expand(f"{server.url}/{{09..10}}.txt", headers={"X-Token": "t"})
    assert contents(sources) == [b"a", b"b"]
    assert {request.headers["X-Token"] for request in server.requests} == {"t"}


@pytest.mark.parametrize("braces", ["{0..99999999999999}", "{a,b}" * 200, "{0..999}" * 3])
def test_too_many_sources_are_refused_before_any_is_made(braces):
    with pytest.raises(CachepipeError, match="more than 1,000,000 sources") as raised:
        Source.expand(f"https://me:hunter2@host/{braces}")
    assert "hunter2" not in str(raised.value)


def test_the_limit_on_braces_can_be_set(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_BRACE_SOURCES", "3")
    assert len(Source.expand("{1..3}")) == 3
    with pytest.raises(CachepipeError, match="CACHEPIPE_MAX_BRACE_SOURCES"):
        Source.expand("{1..4}")


@pytest.mark.parametrize(
    ("url", "name", "needs_network"),
    [
        ("simplecache::s3://b/rows.csv.gz", "rows.csv.gz", True),
        ("filecache://::https://host/a%20b.csv?v=1", "a b.csv", True),
        ("simplecache::zip://d/a.txt::s3://b/a.zip", "a.txt", True),
        ("zip://d/a.txt::simplecache::gs://b/a.zip", "a.txt", True),
        ("ftp://[::1]:21/d/a.txt", "a.txt", True),
        ("reference://a.txt::/data/references.json", "a.txt", True),
        ("zip://a.txt::s3", "a.txt", True),
        ("zip://d/a.txt::/data/a.zip", "a.txt", False),
        ("tar://a.txt::zip://a.tar::file:///data/a.zip", "a.txt", False),
        ("blockcache::memory://b/a.txt", "a.txt", False),
        ("/data/a::b.txt", "a::b.txt", False),
    ],
)
def test_a_chained_url_is_read_link_by_link(url, name, needs_network):
    assert (Source(url).name, urls.needs_network(url)) == (name, needs_network)


def test_globs_in_chains_work_offline(tmp_path, memory, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    archive = zip_of({"d/x.txt": "x", "d/y.txt": "y", "z.txt": "z"})
    (local := tmp_path / "a [1].zip").write_bytes(archive)
    folder = memory({"a.zip": archive, "w.txt": b"w"})
    assert contents(Source.glob(f"zip://d/*.txt::{local}")) == [b"x", b"y"]
    assert contents(Source.glob(f"zip://d/x.txt::{local}")) == [b"x"]
    assert contents(Source.glob(f"zip://*.txt::simplecache::{folder}/a.zip")) == [b"z"]
    assert contents(Source.glob(f"simplecache::{folder}/*.txt")) == [b"w"]
    with pytest.raises(CachepipeError, match="only the first path"):
        list(Source.glob(f"zip://z.txt::{folder}/*.zip"))
    with pytest.raises(CachepipeError, match="CACHEPIPE_OFFLINE"):
        list(Source.glob("zip://*.txt::s3://bucket/a.zip"))


def tar_at(path, compression):
    (rows := path.with_name("rows.csv")).write_text("a,b\n1,2\n")
    with tarfile.open(path, f"w:{compression}") as archive:
        archive.add(rows, rows.name)
    return path


@pytest.mark.parametrize("chain", ["tar://::", "tar://rows.csv::", "tar://::simplecache::"])
@pytest.mark.parametrize(
    ("name", "compression"), [("a.tgz", "gz"), ("a.tbz2", "bz2"), ("a.txz", "xz"), ("a.tar", "")]
)
def test_a_chain_reads_a_tar_with_a_short_suffix(tmp_path, chain, name, compression):
    assert list(load(f"{chain}{tar_at(tmp_path / name, compression)}")) == [{"a": 1, "b": 2}]


def test_a_tar_whose_name_hides_its_compression_is_explained(tmp_path):
    path = tar_at(tmp_path / "a.tar", "gz")
    with pytest.raises(CachepipeError, match=r"does not show its compression.*\.extract\(\)"):
        list(load(f"tar://::{path}"))
    assert [file.read() for file in Pipe([path]).download().extract()] == [b"a,b\n1,2\n"]


def test_an_empty_file_in_a_listing_is_an_empty_file(memory):
    folder = memory({"part-0": b"1\n", "part-1": b""})
    for _ in ("listed", "remembered"):
        assert contents(Source.glob(f"{folder}/part-*")) == [b"1\n", b""]


@pytest.mark.parametrize(
    "link",
    [
        "https://drive.google.com/file/d/0B-x_1/view?usp=sharing&resourcekey=0-abc",
        "https://drive.google.com/file/u/1/d/0B-x_1/edit?resourcekey=0-abc#top",
        "http://docs.google.com/file/d/0B-x_1?resourcekey=0-abc",
        "https://drive.google.com/a/example.org/file/d/0B-x_1/preview?resourcekey=0-abc",
        "https://drive.google.com/open?resourcekey=0-abc&id=0B-x_1&usp=drive_fs",
        "https://drive.google.com/u/0/open?id=0B-x_1&resourcekey=0-abc",
        "https://drive.google.com/uc?export=download&id=0B-x_1&resourcekey=0-abc",
    ],
)
def test_each_form_of_a_drive_link_leads_to_the_file(link):
    assert direct_url(link) == (
        "https://drive.google.com/uc?export=download&id=0B-x_1&resourcekey=0-abc"
    )
    assert "0-abc" not in urls.redacted(link)


def test_other_links_are_left_alone():
    for link in (
        "https://docs.google.com/spreadsheets/d/1x/export?format=csv",
        "https://drive.google.com.example/file/d/1x/view",
    ):
        assert direct_url(link) == link


def test_a_drive_folder_is_refused_with_no_request():
    with pytest.raises(CachepipeError, match="link of each file"):
        contents(["https://drive.google.com/drive/u/0/folders/1x?usp=sharing"])
