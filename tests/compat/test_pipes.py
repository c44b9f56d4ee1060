"""Where the pipes differ from torchdata's on purpose, and what its programs cannot show."""

import bz2
import gzip
import hashlib
import importlib.util
import io
import lzma
import random
import stat
import sys
import threading
import time
import warnings
import zipfile

import numpy as np
import pytest

from cachepipe import CachepipeError
from cachepipe.compat import datapipes
from cachepipe.compat.datapipes import (
    FileOpener,
    GDriveReader,
    HttpReader,
    IterableWrapper,
    IterDataPipe,
    functional_datapipe,
    registry,
)
from cachepipe.sources import digests
from tests.support.files import tar_of, zip_of

LARGE = random.Random(0).randbytes(9 * 2**20)


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def open_file(name, data, mode="b"):
        (tmp_path / name).write_bytes(data)
        return FileOpener([name], mode=mode)

    monkeypatch.chdir(tmp_path)
    return open_file


def contents(pipe):
    return [(name, stream.read()) for name, stream in pipe]


@pytest.mark.parametrize(
    ("pack", "loader"), [(lambda m: tar_of(m, "w"), "load_from_tar"), (zip_of, "load_from_zip")]
)
def test_large_members_can_be_sought_and_read_late(opened, pack, loader):
    pipe = getattr(opened("x", pack({"a": LARGE, "b": b"small", "c": LARGE[::-1]})), loader)()
    assert contents(list(pipe)) == [("x/a", LARGE), ("x/b", b"small"), ("x/c", LARGE[::-1])]
    _, first = next(iter(pipe))
    assert first.read(3) == LARGE[:3]
    first.seek(-5, io.SEEK_END)
    assert first.read() == LARGE[-5:]
    first.seek(0)
    assert first.read() == LARGE
    first.close()
    assert "cachepipe" not in [thread.name for thread in threading.enumerate()]


def test_a_decompressed_stream_can_be_sought(opened):
    saved = io.BytesIO()
    np.savez(saved, a=np.arange(100_000))
    [(_, stream)] = opened("a.npz.gz", gzip.compress(saved.getvalue())).decompress()
    assert np.load(stream)["a"].tolist() == list(range(100_000))


def test_a_tar_inside_a_compressed_stream(opened):
    pipe = opened("x.tar.bz2", bz2.compress(tar_of({"a": b"1"}, "w"))).load_from_bz2()
    assert contents(pipe.load_from_tar()) == [("x.tar/a", b"1")]


def test_only_the_suffix_leaves_a_name(opened):
    assert contents(opened("fizz.xz", lzma.compress(b"1")).load_from_xz()) == [("fizz", b"1")]
    assert contents(opened("web2.bz2", bz2.compress(b"1")).load_from_bz2()) == [("web2", b"1")]


def test_a_link_in_a_zip_is_passed_over(opened):
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    assert contents(opened("x", zip_of({"a": b"1", link: b"a"})).load_from_zip()) == [("x/a", b"1")]


def test_macos_litter_is_passed_over(opened):
    members = {"._a": b"?", "a": b"1", "__MACOSX/a": b"?"}
    assert contents(opened("x", tar_of(members)).load_from_tar()) == [("x/a", b"1")]
    assert contents(opened("x", zip_of(members)).load_from_zip()) == [("x/a", b"1")]


@pytest.mark.parametrize(
    ("data", "pipe", "message"),
    [
        (tar_of({"a": b"1", "b": b"2"}, "w")[:1024], "load_from_tar", "damaged or cut short"),
        (tar_of({"../a": b"1"}), "load_from_tar", "points outside"),
        (zip_of({"/etc/a": b"1"}), "load_from_zip", "points outside"),
        (gzip.compress(b"text"), "load_from_tar", "Read it with decompress"),
        (lzma.compress(b"text")[:-9], "load_from_xz", "damaged or cut short"),
        (b"text", "decompress", "Set file_type="),
    ],
    ids=range(6),
)
def test_bad_archives_are_errors(opened, data, pipe, message):
    with pytest.raises(CachepipeError, match=message):
        contents(getattr(opened("x", data), pipe)())


def test_a_bomb_is_refused(opened, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_MAX_EXPANSION", "2")
    with pytest.raises(CachepipeError, match="CACHEPIPE_MAX_EXPANSION"):
        contents(opened("x.gz", gzip.compress(bytes(2**23))).decompress())


def test_an_archive_must_come_as_a_binary_stream(opened):
    for pipe in opened("x", tar_of({}), mode="t"), IterableWrapper(["x"]):
        with pytest.raises(TypeError, match='mode="b"'):
            list(pipe.load_from_tar())


def test_check_hash_reads_a_large_file_again_only_when_it_changes(opened, monkeypatch):
    pipe = opened("x", LARGE).check_hash({"x": hashlib.sha256(LARGE).hexdigest().upper()})
    assert contents(pipe) == [("x", LARGE)]
    with monkeypatch.context() as patch:
        patch.delattr(digests, "hasher")
        assert contents(pipe) == [("x", LARGE)]
    opened("x", LARGE[::-1])
    with pytest.raises(CachepipeError, match="x should have the hash"):
        contents(pipe)


@pytest.mark.parametrize("mode", ["b", "t"])
def test_a_byte_order_mark_and_crlf_change_nothing(opened, mode):
    table = opened("t", b'\xef\xbb\xbf"id",text\r\n1,a\r\n', mode)
    assert list(table.parse_csv_as_dict()) == [{"id": "1", "text": "a"}]
    assert list(table.readlines(decode=True, return_path=False)) == ['"id",text', "1,a"]
    assert list(opened("j", b"\xef\xbb\xbf[1]\r\n", mode).parse_json_files()) == [("j", [1])]


def test_utf16_must_be_opened_as_text(opened):
    with pytest.raises(ValueError, match="Open it as text"):
        list(opened("t", "a,b\n".encode("utf-16")).parse_csv(encoding="utf-16"))
    assert list(FileOpener(["t"], mode="t", encoding="utf-16").parse_csv()) == [["a", "b"]]


def test_a_csv_field_may_be_long(opened):
    assert list(opened("t", b"x" * 200_000).parse_csv()) == [["x" * 200_000]]


def test_bytes_are_dropped_only_when_asked(opened):
    file = opened("t", b"a\ncaf\xe9\nn\xe9\n")
    with pytest.raises(UnicodeDecodeError, match=r"t, line 2: not valid utf-8.*ignore"):
        list(file.parse_csv())
    with warnings.catch_warnings(action="error"):
        assert list(file.parse_csv(errors="ignore")) == [["a"], ["caf"], ["n"]]
    with pytest.raises(CachepipeError, match="encoding="):
        list(file.parse_csv(errors="strict"))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(TypeError):
        list(IterableWrapper([(tmp_path / "a", b"not text")]).save_to_disk())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_broken_connection_is_resumed(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_CONNECTIONS", "1")
    url = server.add("a.bin", lambda handler: handler.send_file(LARGE, most=2**22))
    assert contents(HttpReader(IterableWrapper([url]))) == [(url, LARGE)]
    assert len(server.requests) == 3


def test_an_uncached_url_is_read_anew(server):
    pipe = HttpReader(IterableWrapper([server.add("a.txt", b"1")])).readlines(return_path=False)
    assert list(pipe) == [b"1"]
    server.add("a.txt", b"2")
    assert list(pipe) == [b"2"]


def test_the_timeout_is_kept(server):
    def late_once(handler):
        is_first = len(server.requests) == 1
        time.sleep(3 * is_first)
        handler.send_file(b"late" if is_first else b"again")

    url = server.add("a.txt", late_once)
    assert contents(HttpReader(IterableWrapper([url]), timeout=0.2)) == [(url, b"again")]


def test_drives_scan_warning_is_answered_and_its_name_holds_no_folder(server):
    name = {"Content-Disposition": 'attachment; filename="../x.tgz"'}
    target = server.add("download", lambda handler: handler.send_file(b"file", headers=name))
    page = (
        "<html><title>Google Drive - Virus scan warning</title>"
        f'<form id="download-form" action="{target}"><input type="hidden" name="id" value="1">'
    )
    url = server.add("uc", lambda h: h.reply(200, page.encode(), {"Content-Type": "text/html"}))
    assert contents(GDriveReader(IterableWrapper([url]))) == [("x.tgz", b"file")]


def test_an_error_holds_no_secret(server):
    urls = IterableWrapper([f"{server.url}/a.txt?token=SECRET"])
    pipe = HttpReader(urls, headers={"X-Key": "SECRET"}, auth=("u", "SECRET"))
    with pytest.raises(OSError, match="404") as caught:
        list(pipe.readlines())
    assert "SECRET" not in str(caught.value)


def test_offline_makes_no_request(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    urls = IterableWrapper([server.add("a.txt", b"1")])
    for pipe in HttpReader(urls, skip_on_error=True), urls.open_files_by_fsspec():
        with pytest.raises(CachepipeError, match="CACHEPIPE_OFFLINE"):
            list(pipe)
    assert not server.requests


def test_in_memory_cache_counts_the_items_bytes():
    made = []
    source = IterableWrapper(range(5)).map(lambda n: made.append(n) or (n, bytes(400_000)))
    pipe = source.in_memory_cache(size=1)
    assert list(pipe) == list(pipe) == [(n, bytes(400_000)) for n in range(5)]
    assert made == [0, 1, 2, 3, 4, 0, 1, 2]


def test_an_empty_cycle_ends():
    assert list(IterableWrapper([]).cycle()) == []


def test_a_pipe_that_is_not_covered_says_so():
    with pytest.raises(ImportError, match=r"PinMemory .* does not cover"):
        from cachepipe.compat.datapipes import PinMemory  # noqa: F401
    with pytest.raises(AttributeError, match=r"pin_memory .* does not cover"):
        datapipes.iter.IterableWrapper([]).pin_memory()
    with pytest.raises(AttributeError, match=r"to_iter_datapipe .* does not cover"):
        IterableWrapper([]).to_map_datapipe().to_iter_datapipe()
    with pytest.raises(AttributeError, match=r"does not cover torchdata\.datapipes\.map"):
        datapipes.map.SequenceWrapper([])
    assert not hasattr(datapipes, "Nonsense")


def test_an_import_may_keep_its_iter():
    from cachepipe.compat.datapipes.iter import HttpReader

    assert HttpReader is datapipes.HttpReader


def test_a_program_may_supply_a_pipe_that_is_not_covered(monkeypatch):
    monkeypatch.setattr(IterDataPipe, "functions", dict(IterDataPipe.functions))
    functional_datapipe("repeat")(datapipes.Cycler)
    assert list(IterableWrapper([1]).repeat(2)) == [1, 1]


def test_torchdatas_pipes_cannot_be_loaded_after_these():
    theirs = type("Pipe", (IterDataPipe,), {"__module__": "torchdata.datapipes.iter.load.aisio"})
    with pytest.raises(ImportError, match="cannot be loaded in one process"):
        functional_datapipe("list_files_by_ais")(theirs)


def test_these_cannot_be_loaded_after_torchdatas(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchdata.datapipes.iter", object())
    with pytest.raises(ImportError, match="cannot be loaded in one process"):
        registry.__spec__.loader.exec_module(importlib.util.module_from_spec(registry.__spec__))
