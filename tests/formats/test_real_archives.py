"""Archives from GNU tar, bsdtar, Info-ZIP, 7-Zip and Windows, and the advice that errors give."""

import bz2
import errno
import gzip
import io
import os
import random
import re
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest

from cachepipe import CachepipeError, Manifest, Pipe, Source
from cachepipe.cli import main
from cachepipe.formats.archives.reader import read_archive
from cachepipe.formats.compression import inflate
from cachepipe.formats.members import Allowance, Single
from tests.support.archives import (
    each_layout,
    members,
    refusal,
    shell,
    tar_with,
    toml_lines,
    write,
)
from tests.support.files import tar_of, zip_of
from tests.support.server import sha256

ROW = [("d/a.txt", b"row\n")]
TAR = tar_of(dict(ROW), "w")
each_codec = pytest.mark.parametrize("compress", [gzip.compress, bz2.compress], ids=["gz", "bz2"])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_disk(folder="d"):
    return [(str(p), p.read_bytes()) for p in sorted(Path(folder).rglob("*")) if p.is_file()]


def noisy_files():
    for n in range(4):
        write(f"d/{n}.bin", random.Random(n).randbytes(60_000))
    return on_disk()


def command_in(message, program):
    return re.search(rf"`({program} [^`]+)`", message)[1]


@pytest.mark.parametrize(
    "command",
    [
        "tar -cf a --format=ustar --exclude='long*' --exclude=soft d && rm d/long* d/soft",
        "tar -cf a --format=v7 --exclude='long*' --exclude=soft d && rm d/long* d/soft",
        "tar -cSf a --format=gnu d",
        "tar -cSf a --format=pax --sparse-version=0.0 d",
        "tar -cSf a --format=pax --sparse-version=0.1 d",
        "tar -cSzf a --format=pax d",
        "tar -cf a --listed-incremental=snapshot --label=backup d",
        "bsdtar -cf a d",
        "bsdtar -cjf a --format=pax d",
        "bsdtar -cf a --format=gnutar d",
        "bsdtar -cf - --format=zip d > a",
        "zip -qry a.zip d && mv a.zip a",
        "zip -qr -fz a.zip d && mv a.zip a",
        "zip -qr -s 9m a.zip d && mv a.zip a",
        "7zz a -ttar a.tar d && mv a.tar a",
        *(f"7zz a -mm={m} a.zip d && mv a.zip a" for m in ("BZip2", "Deflate64", "LZMA", "xz")),
    ],
)
def test_what_real_tools_write(command):
    if "Deflate64" in command:
        pytest.importorskip("inflate64")
    os.link(write("d/café", b"text"), "d/hard")
    for name in ("sparse é", "long é" + "g" * 120):
        with open(f"d/{name}", "wb") as file:
            for piece in range(1, 7):
                file.seek(piece * 2**14)
                file.write(b"piece")
            file.truncate(2**17)
    Path("d/soft").symlink_to("sparse é")
    with open("d/hole", "wb") as file:
        file.truncate(2**16)
    shell(command)
    assert sorted(members("a")) == on_disk()


def test_a_sparse_file_whose_stored_size_is_in_its_pax_header():
    """GNU tar writes that field, after the file's own size, once the data passes 8 GiB."""
    stored = b"1\n1024\n4\n".ljust(512, b"\0") + b"data"
    info = tarfile.TarInfo("GNUSparseFile.1/x")
    sparse = {"major": "1", "minor": "0", "name": "x", "realsize": "1028"}
    info.pax_headers = {f"GNU.sparse.{key}": value for key, value in sparse.items()}
    info.pax_headers["size"] = str(len(stored))
    data = info.tobuf(tarfile.PAX_FORMAT) + stored.ljust(1024, b"\0") + TAR
    assert members(write("a.tar", data)) == [("x", bytes(1024) + b"data"), *ROW]


@each_codec
@pytest.mark.parametrize("junk", [b"\n", b"\0\0\r\n", b"<!-- served in 3 ms -->", b"x" * 2**16])
def test_bytes_after_a_whole_stream(compress, junk):
    assert members(write("a", compress(TAR) + junk)) == ROW
    assert members(write("b", compress(b"one ") + compress(b"two") + junk)) == [("b", b"one two")]


@each_codec
def test_a_damaged_later_stream_is_not_junk(compress):
    second = compress(b"two")
    damaged = [b"?" + second[1:], second[:1], second[:2], b"junk" + second, b"x" * (2**16 + 1)]
    for rest in damaged:
        assert "damaged" in refusal(write("a", compress(b"one ") + rest))


def test_gzip_streams_with_names_that_come_in_small_reads():
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 997))

    texts, data = [random.Random(n).randbytes(n * 61) for n in range(120)], io.BytesIO()
    for text in texts:
        with gzip.GzipFile("a long name" * 9, "wb", fileobj=data) as file:
            file.write(text)
    chunks = inflate(Trickle(data.getvalue()), "gzip", Allowance("a", 1))
    assert b"".join(chunks) == b"".join(texts)


@each_layout
def test_a_tar_with_no_end_marker_needs_a_checksum_or_a_pin(layout):
    data = tar_with(*ROW, ("d/b", tarfile.SYMTYPE, "a.txt"))[:1536]
    expected = [*ROW, ("d/b", b"row\n")]
    assert members(write("a.tgz", gzip.compress(data)), layout=layout) == expected
    in_two = gzip.compress(data[:1024]) + gzip.compress(data[1024:])
    for doubtful in (data, in_two, gzip.compress(data) + b"junk"):
        assert "state its `digest`" in refusal(write("b", doubtful), layout)
        assert members(Source("b", digest=sha256(doubtful)), layout=layout) == expected
    nested = Pipe([write("c.zip", zip_of({"x.tar": data}))]).download().extract(layout=layout)
    assert [member.name for member in nested.extract()] == ["d/a.txt", "d/b"]


def test_a_pin_in_toml_excuses_a_missing_end_marker():
    with pytest.raises(CachepipeError, match="state its `digest`"):
        toml_lines(write("a.tar", TAR[:1024]))
    assert toml_lines("a.tar", source_options=f'digest = "{sha256(TAR[:1024])}"') == ["row"]


@pytest.mark.parametrize("size", [514, 1000, 1100, 1536, 2048])
def test_no_pin_excuses_a_tar_that_ends_inside_a_member(size):
    data = gzip.compress(tar_with(*ROW, ("long" * 30, b"1"))[:size])
    assert "damaged" in refusal(Source(write("a.tgz", data), digest=sha256(data)))


@each_layout
@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.AREGTYPE])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_old_style_folders_in_a_tar(kind, format, layout):
    long = "f" * 99 + "/" + "g" * 20  # its first 100 bytes end in a slash
    data = b""
    for name, content in [("./", b""), ("d/", b""), (f"{long}x/", b""), (long, b"1")]:
        info = tarfile.TarInfo(name)
        info.type, info.size = kind, len(content)
        data += info.tobuf(format) + (content.ljust(512, b"\0") if content else b"")
    assert members(write("a.tar", data + TAR), layout=layout) == [(long, b"1"), *ROW]


def test_a_folder_that_a_zip_marks_only_by_its_attributes():
    folder = zipfile.ZipInfo("d")
    folder.create_system, folder.external_attr = 0, 0x10
    assert members(write("a.zip", zip_of({folder: b"", **dict(ROW)})), layout="files") == ROW


@each_layout
def test_files_and_links_named_twice_to_gnu_tar(layout):
    os.link(write(*ROW[0]), "d/hard")
    os.symlink("a.txt", "d/soft")
    shell("find d | tar czf a.tgz -T -")
    assert sorted(members("a.tgz", layout=layout)) == on_disk()


@pytest.mark.parametrize("layout", ["packed", "files"])
@pytest.mark.parametrize("tool", ["bsdtar", "tar --hard-dereference"])
def test_a_file_that_is_stored_twice(tool, layout):
    files = noisy_files()
    shell(f"{tool} -cf a.tar d ./d/1.bin d")
    assert sorted(members("a.tar", layout=layout)) == files


def test_a_file_that_was_updated_in_a_tar():
    write(*ROW[0])
    shell("tar cf a.tar d && echo new > d/a.txt && tar rf a.tar d/a.txt")
    for layout in ("packed", "files", "stream"):
        assert re.search("twice, with different .* give the folder", refusal("a.tar", layout))
    shell("mkdir out && tar xf a.tar -C out")
    assert members("out") == [("d/a.txt", b"new\n")]


@each_layout
@pytest.mark.parametrize("command", ["tar czf a.zip d", "zip -qry a.zip d"])
def test_a_bad_link_stops_only_a_program_that_reads_it(command, layout):
    write(*ROW[0])
    for name, target in {"gone": "x/y", "out": "/usr/bin/env", "up": "../../x", "o": "o"}.items():
        os.symlink(target, f"d/{name}")
    os.symlink("a.txt", "d/b.txt")
    shell(command)
    pipe = Pipe(["a.zip"]).download().extract(layout=layout)
    for _ in ("a miss", "a hit"):
        assert re.search(r"The link 'd/.* Leave it out with \.filter", refusal("a.zip", layout))
    assert list(pipe.filter(lambda m: m.name.endswith(".txt")).read_lines()) == ["row", "row"]
    listed = Manifest(write("list", b"d/b.txt\n"))
    assert list(pipe.filter_by_manifest(listed).read_lines().cache("listed")) == ["row"]
    with pytest.raises(CachepipeError, match=r"'d/gone' in a\.zip leads to no member"):
        list(pipe.filter_by_manifest(Manifest(write("list", b"d/gone\n"))).read_lines())
    if layout != "files":
        assert toml_lines("a.zip", f'layout = "{layout}"\nmembers = "*.txt"') == ["row", "row"]
        with pytest.raises(CachepipeError, match=r"'d/out' in a\.zip points outside"):
            toml_lines("a.zip", f'layout = "{layout}"\nmembers = "*t"')


def test_a_link_in_a_tar_that_is_itself_streamed():
    outer = write("a.zip", zip_of({"x.tar": tar_with(("b", tarfile.SYMTYPE, "d/a.txt"), *ROW)}))
    streamed = Pipe([outer]).download().extract(layout="stream").extract(layout="stream")
    assert list(streamed.filter(lambda member: member.name != "b").read_lines()) == ["row"]
    with pytest.raises(CachepipeError, match=r"'b' in x\.tar is out of reach while .*stream"):
        list(streamed.read_lines())
    assert list(Pipe([outer]).download().extract().extract().read_lines()) == ["row", "row"]


def windows_zip(*names, extra=b"", system=0):
    """Return a zip whose names are these bytes, with no flag for UTF-8."""
    infos = [zipfile.ZipInfo(chr(ord("W") + n) * len(name)) for n, name in enumerate(names)]
    for info in infos:
        info.create_system, info.extra = system, extra
    data = zip_of(dict.fromkeys(infos, b""))
    for info, name in zip(infos, names, strict=True):
        data = data.replace(info.filename.encode(), name)
    return write("a.zip", data)


def names_in(source, filepath_fn=None):
    return [name for name, _ in members(source, filepath_fn)]


@pytest.mark.parametrize("system", [0, 3, 11])
def test_the_unicode_path_field(system):
    raw, name = "表/数据.txt".encode("gbk"), "表/数据.txt".encode()

    def field(checksum):
        return struct.pack("<HHBL", 0x7075, 5 + len(name), 1, checksum) + name

    assert names_in(windows_zip(raw, extra=field(zlib.crc32(raw)), system=system)) == [
        "表/数据.txt"
    ]
    renamed = windows_zip(b"renamed", extra=field(zlib.crc32(raw)), system=system)
    assert names_in(renamed) == ["renamed"]


@pytest.mark.parametrize("system", [0, 10, 11, 14])
def test_utf8_with_no_flag_and_with_backslashes(system):
    assert names_in(windows_zip("表\\pièce".encode(), system=system)) == ["表/pièce"]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("cp932", ["d/表示.txt", "d\\ｱソ\\能.txt", "data表"]),
        ("cp950", ["許功蓋.txt", "d\\功\\x.txt"]),
        ("gbk", ["数据\\乗.txt", "目录.txt", "ab图片"]),
        ("cp437", ["dir\\café.txt"]),
    ],
)
def test_names_in_a_code_page_are_not_cut_and_can_be_decoded(page, names):
    source = windows_zip(*(name.encode(page) for name in names))
    expected = [name.replace("\\", "/") for name in names]
    assert [name.count("/") for name in names_in(source)] == [n.count("/") for n in expected]
    assert names_in(source, lambda name: name.encode("cp437").decode(page)) == expected


@each_layout
def test_deflate64_without_its_extra_names_the_extra(layout, monkeypatch):
    monkeypatch.setitem(sys.modules, "inflate64", None)
    write("d/text", b"a line\n" * 500)
    shell("7zz a -mm=Deflate64 a.zip d")
    message = refusal("a.zip", layout)
    assert "cachepipe[deflate64]" in message and "damaged" not in message


@each_layout
def test_deflate64_that_reaches_back_64_kb(layout):
    pytest.importorskip("inflate64")
    noise = random.Random(0).randbytes(50_000)
    write("d/far", noise * 3)
    write("d/text", b"a line\n" * 500)
    shell("7zz a -mm=Deflate64 a.zip d")
    with zipfile.ZipFile("a.zip") as made:
        far = made.getinfo("d/far")
    assert (far.compress_type, far.compress_size // 10_000) == (9, 5)
    assert members("a.zip", layout=layout) == on_disk()
    data = bytearray(Path("a.zip").read_bytes())
    data[20_000] ^= 1
    assert "damaged" in refusal(write("b.zip", data), layout)


@pytest.mark.parametrize(
    "command",
    [
        "cat $(command -v unzipsfx) z.zip > a",
        "cat $(command -v unzipsfx) z.zip > a.exe && zip -qA a.exe && cat a.exe d/a.txt > a",
        "(echo '#!/bin/sh'; cat z.zip) > a",
        "(printf PK00; cat z.zip) > a",
    ],
)
def test_a_zip_behind_a_stub_or_a_marker(command):
    write(*ROW[0])
    shell(f"zip -qr z.zip d && {command}")
    assert members("a") == ROW
    outer = write("outer.tgz", tar_of({"a": Path("a").read_bytes()}))
    nested = Pipe([outer]).download().extract(layout="stream").extract()
    assert [member.name for member in nested] == ["d/a.txt"]


def test_a_zip_stored_in_something_else_is_not_taken_for_the_archive():
    inner = zip_of(dict(ROW))
    outer = io.BytesIO()
    with zipfile.ZipFile(outer, "w") as archive:
        archive.writestr("inner.zip", inner)
    assert "damaged" in refusal(write("a.exe", b"MZ stub" + outer.getvalue()[:-60]))
    assert "not an archive" in refusal(write("b", b"some header" + inner + b"more"))
    write("inner.zip", inner)
    shell("7zz a -m0=Copy c.7z inner.zip")
    assert re.search("is a 7z archive.*give the folder", refusal("c.7z"))


@pytest.mark.parametrize(
    ("command", "parts", "joiner", "whole"),
    [
        ("zip -qr -s 64k 'a b.zip' d", "a b.z*", "zip", "joined.zip"),
        ("zip -qr -fz -s 64k 'a b.zip' d", "a b.z*", "zip", "joined.zip"),
        ("tar cz d | split -b 100k - 'a $b.tar.gz.'", "a $b.*", "cat", "a $b.tar.gz"),
        ("tar c d | split -d -b 100k - ./-a.tar.part", "-a.*", "cat", "-a.tar"),
        ("zip -qr - d | split -b 100k - wav_part", "wav_*", "cat", "wav"),
        ("7zz a -v100k a.zip d", "a.zip.*", "cat", "a.zip"),
    ],
)
def test_each_part_of_a_split_archive_says_how_to_join_them(command, parts, joiner, whole):
    files = noisy_files()
    shell(command)
    messages = [refusal(part) for part in Path().glob(parts)]
    assert len(messages) >= 3
    assert all("one part of a split" in message for message in messages)
    (advised,) = {command_in(message, joiner) for message in messages}
    shell(advised)
    assert sorted(members(Path(whole))) == files


def test_a_pinned_part_is_not_whole():
    data = TAR[:1024]
    assert "cat a.tar.??" in refusal(Source(write("a.tar.aa", data), digest=sha256(data)))


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_each_volume_of_a_tar_is_refused(format):
    files = noisy_files()
    shell(f"tar -cM -L 150 --format={format} -f 1.tar -f 2.tar d")
    assert "one part of a split archive" in refusal("1.tar")
    advised = command_in(refusal("2.tar"), "tar")
    shell("mkdir out && " + advised.replace("FIRST -f SECOND ...", "1.tar -f 2.tar -C out"))
    assert members("out") == files


def test_joined_tars_can_be_unpacked_as_advised():
    advised = command_in(refusal(write("a.tar", TAR + tar_of({"b": b"2"}, "w"))), "tar")
    shell(f"mkdir out && {advised} a.tar -C out")
    assert members("out") == [("b", b"2"), *ROW]


def test_a_plain_file_that_is_named_like_an_archive_in_toml():
    with pytest.raises(CachepipeError, match="use a copy that is not named like an archive"):
        toml_lines(write("a.txt.gz", b"row\n"))
    assert toml_lines(write("a.txt", b"row\n")) == ["row"]


LINKED = tar_with(*ROW, ("b", tarfile.LNKTYPE, "d/a.txt"))


@pytest.mark.parametrize(
    "data",
    [
        LINKED,
        gzip.compress(LINKED),
        bz2.compress(b"x"),
        zip_of(dict(ROW)),
        b"#!" + zip_of(dict(ROW)),
    ],
    ids=["tar", "tgz", "bz2", "zip", "stub"],
)
def test_a_read_error_of_the_disk_is_not_called_damage(data):
    def read_failing_at(failing):
        calls = []

        def failable(method):
            def call(*args):
                calls.append(method)
                if len(calls) == failing:
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
                return method(*args)

            return call

        class Failing(io.BytesIO):
            read, seek = failable(io.BytesIO.read), failable(io.BytesIO.seek)

        for piece in read_archive(lambda: Failing(data), "a", len(data)):
            if isinstance(piece, Single):
                piece.open().read()
        return len(calls)

    for call in range(read_failing_at(None)):
        with pytest.raises(CachepipeError, match=r"^Cannot read a: Input/output error\. Check"):
            read_failing_at(call + 1)


@pytest.mark.parametrize("wrong", [TAR[:600], b"Try again later"], ids=["cut", "no archive"])
def test_refresh_replaces_a_bad_download(server, wrong):
    url = server.add("a.tar", wrong)
    Path("data.toml").write_text(
        f'[[datasets]]\nname = "d"\nformat = "lines"\n[datasets.sources]\n"a.tar" = "{url}"'
    )
    assert "`cachepipe warm --refresh`" in refusal(url)
    server.add("a.tar", TAR)
    with pytest.raises(SystemExit, match="0"):
        main(["warm", "--refresh", "-c", "data.toml"])
    assert members(url) == ROW


def test_a_link_to_outside_can_be_repacked_as_advised():
    write(*ROW[0])
    os.symlink(os.path.abspath(write("elsewhere", b"1")), "d/link")
    shell("tar cf a.tar d")
    shell(f"{command_in(refusal('a.tar'), 'tar')} -cf a.tar d")
    assert sorted(members("a.tar")) == [*ROW, ("d/link", b"1")]


@pytest.mark.parametrize("option", ["-psecret", "-mm=PPMd"])
def test_a_zip_that_only_another_tool_can_unpack(option):
    write("d/a.txt", b"row\n" * 99)
    shell(f"7zz a {option} a.zip d")
    assert "7-Zip, and give the folder" in refusal("a.zip")
    shell("7zz x -psecret -oout a.zip")
    assert members("out") == on_disk()
    assert toml_lines("out", 'members = "*.txt"') == ["row"] * 99
