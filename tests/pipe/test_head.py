"""`Pipe.head`: the first items, for little traffic and with nothing stored."""

import gzip
import io
import random
import tempfile
import threading
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cachepipe import CachepipeError, Manifest, Pipe, Source
from cachepipe.engine.run import unstored_download
from tests.support.archives import each_layout
from tests.support.files import snapshot, tar_of
from tests.support.ranges import asked
from tests.support.server import sha256

RNG = random.Random(0)
MEMBERS = {f"{n // 2:03}.{'ab'[n % 2]}": RNG.randbytes(10_000) for n in range(400)}
FIRST = list(MEMBERS.items())[:3]
TAR = tar_of(MEMBERS, "w")


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    yield
    assert list(folder.glob("cachepipe-*")) == []


@pytest.fixture
def only_start(server):
    """Serve a file whose last quarter never comes."""
    ended = threading.Event()

    def add(name, data):
        def route(handler):
            handler.send_file(data, most=len(data) * 3 // 4)
            ended.wait(120)

        return Source(server.add(name, route), digest=sha256(data))

    yield add
    ended.set()


def pairs(members):
    return [(member.name, member.read()) for member in members]


def test_it_gives_at_most_n_items():
    assert Pipe(range(10**12)).head() == [0, 1, 2, 3, 4]
    assert (Pipe([1, 2]).head(3), Pipe([1, 2]).head(0)) == ([1, 2], [])
    with pytest.raises(ValueError, match="n "):
        Pipe([1]).head(-1)


@each_layout
@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)], ids=["tar", "tgz"])
def test_members_need_only_the_start_of_the_first_archive(server, only_start, root, layout, pack):
    sources = [only_start("a.tar", pack(TAR)), server.add("b.tar", TAR)]
    members = Pipe(sources).download().extract(layout=layout)
    assert pairs(members.head(3)) == FIRST
    assert members.group().head(1) == [{"__key__": "000", "a": FIRST[0][1], "b": FIRST[1][1]}]
    assert server.count("b.tar") == 0 and not root.exists()


def test_members_have_paths_if_the_layout_gives_them(only_start):
    members = Pipe([only_start("a.tar", TAR)]).download().extract(layout="files").head(3)
    assert [(member.path.name, member.path.read_bytes()) for member in members] == FIRST


def test_a_large_member_is_read_only_as_far_as_is_needed(only_start):
    text = b"".join(b"%d\n" % n for n in range(10**6)) * 2
    members = Pipe([only_start("a.tar", tar_of({"big.txt": text}, "w"))]).download().extract()
    assert members.filter(lambda m: m.size > 5).read_lines().head(2) == ["0", "1"]


def test_a_large_member_can_be_read_after_the_peek(server):
    data = RNG.randbytes(5 * 2**20)
    (member,) = Pipe([server.add("a.tar", tar_of({"big": data}, "w"))]).download().extract().head(1)
    assert member.read() == member.read() == data


@pytest.mark.parametrize("kind", ["zip", "parquet"])
@pytest.mark.parametrize("has_ranges", [True, False])
def test_an_index_at_the_end_is_fetched_in_ranges(server, monkeypatch, root, kind, has_ranges):
    monkeypatch.setattr(unstored_download, "LARGE_BYTES", 2**20)
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in MEMBERS.items():
                archive.writestr(name, data)
    else:
        table = pa.table({"name": list(MEMBERS), "data": list(MEMBERS.values())})
        pq.write_table(table, buffer, row_group_size=10, write_statistics=False)
    data = buffer.getvalue()
    files = Pipe([server.add("a", data if has_ranges else lambda h: h.reply(200, data))]).download()
    if kind == "zip":
        assert pairs(files.extract().head(3)) == FIRST
    else:
        assert [tuple(row.values()) for row in files.read_parquet().head(3)] == FIRST
    spans = list(filter(None, map(asked, server.requests)))
    assert bool(spans) == has_ranges and sum(end - start for start, end in spans) < len(data) / 2
    assert not root.exists()


@pytest.mark.parametrize("kind", ["zip", "parquet"])
def test_a_file_that_is_replaced_during_a_peek_is_named(server, monkeypatch, kind):
    monkeypatch.setattr(unstored_download, "LARGE_BYTES", 2**10)
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("a", RNG.randbytes(2**16))
    else:
        pq.write_table(pa.table({"data": [RNG.randbytes(2**16)]}), buffer)
    data = buffer.getvalue()

    def replaced_after_the_first_range(handler):
        ranges = sum("Range" in request.headers for request in server.requests)
        handler.send_file(data if ranges <= 1 else data[::-1])

    files = Pipe([url := server.add("a", replaced_after_the_first_range)]).download()
    with pytest.raises(CachepipeError, match=f"^Cannot read a part of {url}: the file changed"):
        (files.extract() if kind == "zip" else files.read_parquet()).head(1)


def test_whole_files_and_manifests_are_temporary(server, only_start, root):
    listed = Manifest(server.add("list.txt", b"001.b\n002.a\n199.b\n"))
    chosen = Pipe([only_start("a.tar", TAR)]).download().extract().filter_by_manifest(listed)
    assert [member.name for member in chosen.head(2)] == ["001.b", "002.a"]
    assert server.count("list.txt") == 1
    (file,) = Pipe([server.add("a.txt", b"one"), server.add("b.txt", b"two")]).download().head(1)
    assert file.path.read_bytes() == b"one" and server.count("b.txt") == 0
    assert not root.exists()


def test_local_files_and_folders_leave_no_record(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("texts").mkdir()
    for name in "ab":
        Path("texts", f"{name}.txt").write_text(f"{name}\n")
    Path("a.tar").write_bytes(TAR)
    assert Pipe(Source.glob("texts/*.txt")).download().read_lines().head(1) == ["a"]
    assert Pipe(["texts/"]).download().extract().read_lines().head() == ["a", "b"]
    assert pairs(Pipe(["a.tar"]).download().extract().head(3)) == FIRST
    assert not root.exists()
    with pytest.raises(CachepipeError, match=r"absent\.txt"):
        Pipe(["absent.txt"]).download().read_lines().head()


def test_what_is_cached_is_used(server, root):
    members = Pipe([server.add("a.tar", TAR)]).download().extract()
    assert len(list(members)) == len(MEMBERS)
    before = snapshot(root)
    assert pairs(members.head(3)) == FIRST
    assert len(server.requests) == 1 and snapshot(root) == before


def test_a_cold_dataset_is_not_built(only_start, root):
    members = Pipe([only_start("a.tar", TAR)]).download().extract()
    rows = members.map(lambda m: (m.name, m.size)).cache("sizes", columns=["name", "size"])
    assert Pipe(rows.select_columns("size")).head(2) == [(10_000,)] * 2
    assert Pipe(rows).head(2) == [("000.a", 10_000), ("000.b", 10_000)]
    assert not root.exists()
