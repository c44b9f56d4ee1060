"""Archives as real tools write them, and as accidents and attackers leave them."""

import bz2
import gzip
import io
import lzma
import os
import random
import stat
import tarfile
import zipfile

import pytest

from cachepipe import CachepipeError, Pipe
from cachepipe.formats.archives.reader import read_archive
from cachepipe.formats.members import MemberBatch, UnreadBatch
from tests.support.archives import each_layout, tar_with
from tests.support.files import entries, tar_of, zip_of

try:
    from compression import zstd
except ImportError:
    from backports import zstd


def zstd_of(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


CODECS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd_of}
MEMBERS = {f"d/{n}.txt": random.Random(n).randbytes(20 + n) for n in range(4)}
PLAIN = tar_of(MEMBERS, "w")

tar_or_zip = pytest.mark.parametrize("pack", [tar_of, zip_of])


@pytest.fixture
def extract(tmp_path):
    def extract(data, filepath_fn=None, layout="packed", name="archive"):
        (tmp_path / name).write_bytes(data)
        members = Pipe([tmp_path / name]).download().extract(filepath_fn, layout=layout)
        return {member.name: member.read() for member in members}

    return extract


def read(data, name="archive"):
    """Read with no cache, which is quick enough to try each cut and each flipped bit."""
    try:
        members = read_pieces(data, name, in_batches=False)
    except CachepipeError:
        with pytest.raises(CachepipeError):
            read_pieces(data, name, in_batches=True)
        raise
    assert list(read_pieces(data, name, in_batches=True).items()) == list(members.items())
    return members


def read_pieces(data, name, in_batches):
    members = {}
    for given in read_archive(lambda: io.BytesIO(data), name, len(data), in_batches=in_batches):
        piece = given.read() if isinstance(given, UnreadBatch) else given
        if isinstance(piece, MemberBatch):
            members.update(zip(piece.names, map(bytes, piece.contents), strict=True))
        elif content := piece.open():
            members[piece.name] = content.read()
    return members


def zip_with_link(name, target):
    link = zipfile.ZipInfo(name)
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zip_of({"d/file": b"data", link: target})


@each_layout
@tar_or_zip
def test_macos_litter_and_dot_prefixes(extract, pack, layout):
    litter = ["./._a", "__MACOSX/d/._b", "./d/.DS_Store", "d/._b", "._.", "./__MACOSX/x"]
    members = {"./a": b"1", "././d//b": b"2", ".hidden": b"3", "d/x._y": b"4"}
    data = pack(dict.fromkeys(litter, b"\0\5\x16\7") | members)
    expected = {"a": b"1", "d/b": b"2", ".hidden": b"3", "d/x._y": b"4"}
    assert extract(data, layout=layout) == expected
    assert extract(data, lambda name: name if name == "d/b" else None, layout) == {"d/b": b"2"}


ESCAPES = {
    "tar up": lambda out: tar_of({"a": b"", f"d/../../../../../..{out}": b"x"}),
    "tar absolute": lambda out: tar_of({out: b"x"}),
    "zip up": lambda out: zip_of({f"../../../../../..{out}": b"x"}),
    "zip absolute": lambda out: zip_of({out: b"x"}),
    "symbolic link": lambda out: tar_with(("escaped", tarfile.SYMTYPE, out), ("escaped/x", b"")),
    "relative link": lambda out: tar_with(("d/escaped", tarfile.SYMTYPE, "../../x")),
    "hard link": lambda out: tar_with(("escaped", tarfile.LNKTYPE, "../x")),
    "zip link": lambda out: zip_with_link("escaped", out),
}


@each_layout
@pytest.mark.parametrize("how", ESCAPES)
def test_what_points_outside_is_refused_by_name(extract, root, tmp_path, how, layout):
    with pytest.raises(CachepipeError, match=r"escaped.*outside the archive"):
        extract(ESCAPES[how](str(tmp_path / "escaped")), layout=layout)
    assert os.listdir(tmp_path) == ["archive"]
    assert entries(root, "tmp") == []
    assert not any(path.is_symlink() for path in root.rglob("*"))
    assert "link" in how or entries(root, "extractions") == []


@pytest.mark.parametrize("path", ["../x", "a/../../x", "{}/x", "", ".", "a\0b", b"x", 7, False])
def test_filepath_fn_cannot_lead_outside(extract, root, tmp_path, path):
    path = path.format(tmp_path) if isinstance(path, str) else path
    with pytest.raises(CachepipeError, match=r"filepath_fn gave .* for the member 'd/0\.txt'"):
        extract(PLAIN, lambda name: path, "files")
    assert entries(root, "extractions") == []


@pytest.mark.parametrize("layout", ["packed", "files"])
@tar_or_zip
def test_two_members_with_one_path(extract, root, pack, layout):
    with pytest.raises(CachepipeError, match=r"'a/x' and 'b/x' .* 'x'"):
        extract(pack({"a/x": b"1", "y": b"", "b/x": b"2"}), os.path.basename, layout)
    assert entries(root, "extractions") == []


@pytest.mark.parametrize("names", [("a", "a/b"), ("a/b", "a")])
def test_a_file_and_a_folder_with_one_path(extract, names):
    with pytest.raises(CachepipeError, match=f"'{names[0]}' and '{names[1]}'"):
        extract(tar_of(dict.fromkeys(names, b"")), layout="files")


@pytest.mark.parametrize("name", ["x" * 300, "/".join(["x" * 200] * 30)], ids=["name", "path"])
def test_a_name_too_long_for_a_file(extract, name):
    assert extract(tar_of({name: b"1"})) == {name: b"1"}
    with pytest.raises(CachepipeError, match="too long"):
        extract(tar_of({name: b"1"}), layout="files")


SOUND = {
    **{codec: compress(PLAIN) for codec, compress in CODECS.items()},
    **{f"{c} in two": pack(PLAIN[:2000]) + pack(PLAIN[2000:]) for c, pack in CODECS.items()},
    "zip": zip_of(MEMBERS),
}


@pytest.mark.parametrize("form", SOUND)
def test_no_cut_gives_fewer_members(form):
    data = SOUND[form]
    assert read(data) == MEMBERS
    for size in range(len(data)):
        with pytest.raises(CachepipeError, match=r"x\.tgz"):
            read(data[:size], "x.tgz")


def test_no_cut_of_a_plain_tar_gives_fewer_members():
    for size in range(0, 1024 * len(MEMBERS) + 512, 64):
        with pytest.raises(CachepipeError, match="archive"):
            read(PLAIN[:size])


@pytest.mark.parametrize("form", [*CODECS, "zip"])
def test_no_flipped_bit_gives_other_members(form):
    for at in range(len(SOUND[form])):
        data = bytearray(SOUND[form])
        data[at] ^= 1 << at % 8
        try:
            assert read(bytes(data)) == MEMBERS, at
        except CachepipeError as error:
            assert "archive" in str(error)


def test_a_wrong_length_in_a_zips_directory():
    data = bytearray(zip_of(MEMBERS))
    data[data.index(b"PK\1\2") + 33] = 1  # the first comment now swallows the other entries
    assert len(zipfile.ZipFile(io.BytesIO(data)).namelist()) == 1
    with pytest.raises(CachepipeError, match="lists 1 of 4 members"):
        read(bytes(data))


def test_a_cut_zip_is_not_taken_for_the_zip_stored_in_it():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as outer:
        outer.writestr("inner.zip", zip_of(MEMBERS))
    with pytest.raises(CachepipeError, match="damaged"):
        read(buffer.getvalue()[:-60])


BROKEN = {
    "wrong CRC": gzip.compress(PLAIN)[:-8] + bytes(4) + len(PLAIN).to_bytes(4, "little"),
    "first header": b"X" + PLAIN[1:],
    "later header": PLAIN[:2050] + b"X" + PLAIN[2051:],
    "zeroed header": PLAIN[:2048] + bytes(512) + PLAIN[2560:],
    "zeroed member": PLAIN[:2048] + bytes(1024) + PLAIN[3072:],
    "zeroed start": bytes(1024) + PLAIN[1024:],
    "joined": PLAIN + tar_of({"more": b""}, "w"),
    "joined and signed": PLAIN + tar_of({"more": b""}, "w") + b"signature",
    "cut": gzip.compress(PLAIN)[:-20],
}


@each_layout
@pytest.mark.parametrize("how", BROKEN)
def test_a_damaged_archive_never_becomes_a_dataset(server, root, how, layout):
    members = Pipe([server.pinned("data.bin", BROKEN[how])]).download().extract(layout=layout)
    with pytest.raises(CachepipeError, match=r"data\.bin is damaged"):
        len(members.map(lambda member: member.read()).cache("x"))
    assert entries(root, "extractions") == entries(root, "datasets") == []


@pytest.mark.parametrize(
    "data",
    [
        PLAIN[:5120] + (PLAIN[:4096] * 2)[:5120],
        PLAIN + b"\n",
        PLAIN[:4608],
        gzip.compress(PLAIN) + bytes(999),
    ],
    ids=["an old tar's stale buffer", "a newline", "half a marker", "a padded gzip"],
)
def test_what_may_follow_the_last_member(data):
    assert read(data) == MEMBERS


@each_layout
@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_unusual_members(extract, format, layout):
    members = {
        "long/" * 60 + "name": b"1",
        "caf\u00e9/\u65e5\u672c.txt": b"2",
        "empty": b"",
        "record.json": b"3",
        "x" * 100: b"4",
        "last.zip": zip_of({"inner": b"5"}),
    }
    assert extract(tar_of(members, "w", format=format), layout=layout) == members


def test_a_name_that_is_not_utf8(extract):
    assert extract(tar_of({"caf\udce9": b"1"}, format=tarfile.GNU_FORMAT)) == {"caf\udce9": b"1"}


@pytest.mark.parametrize(
    "data",
    [tar_of({}, "w"), tar_of({}, "w", pax_headers={"comment": "x"}), zip_of({})],
    ids=["tar", "git", "zip"],
)
def test_an_empty_archive(extract, data):
    assert extract(data) == {}


@each_layout
def test_links_stand_for_their_targets_and_devices_for_nothing(extract, layout):
    data = tar_with(
        ("ahead", tarfile.SYMTYPE, "alias/file"),
        ("d/file", b"data"),
        ("hard", tarfile.LNKTYPE, "./d/file"),
        ("d/chain", tarfile.SYMTYPE, "../hard"),
        ("alias", tarfile.SYMTYPE, "d"),
        ("pipe", tarfile.FIFOTYPE, ""),
        ("label", b"V", ""),
    )
    expected = dict.fromkeys(["ahead", "d/file", "hard", "d/chain"], b"data")
    assert extract(gzip.compress(data), layout=layout) == expected
    assert extract(zip_with_link("d/l", "file"), layout=layout) == {
        "d/file": b"data",
        "d/l": b"data",
    }


def test_a_link_to_a_name_that_occurs_again(extract):
    links = [("hard", tarfile.LNKTYPE, "x"), ("soft", tarfile.SYMTYPE, "x")]
    data = tar_with(("x", b"1"), ("x", b"2"), *links, ("x", b"3"))
    assert extract(data, lambda name: None if name == "x" else name) == {"hard": b"2", "soft": b"3"}


@pytest.mark.parametrize("target", ["absent", "link", "link/deeper"])
def test_a_link_that_leads_nowhere(extract, target):
    for data in (tar_with(("link", tarfile.SYMTYPE, target)), zip_with_link("link", target)):
        with pytest.raises(CachepipeError, match=r"'link' .* leads to no member"):
            extract(data)


def test_no_room_for_the_copy_that_links_need(extract, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(CachepipeError, match="TMPDIR"):
        extract(gzip.compress(tar_with(("a", b""), ("b", tarfile.LNKTYPE, "a"))))


def test_a_zip_from_powershell(extract):
    member = zipfile.ZipInfo("d\\x")
    member.create_system = 0
    assert extract(zip_of({member: b"1"})) == {"d/x": b"1"}


def test_a_zip_with_a_password(extract):
    data = bytearray(zip_of(MEMBERS))
    data[data.index(b"PK\1\2") + 8] |= 1
    with pytest.raises(CachepipeError, match=r"password.*another tool"):
        extract(bytes(data))


@pytest.mark.parametrize("codec", CODECS)
def test_a_lone_compressed_file_in_several_streams(extract, codec):
    data = CODECS[codec](b"one ") + CODECS[codec](b"two")
    assert extract(data, name=f"x.txt.{codec}") == {"x.txt": b"one two"}


def test_zstd_with_a_long_window():
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    assert read(packer.compress(b"text") + packer.flush(), "x.zst") == {"x": b"text"}


@pytest.mark.parametrize("outer", ["packed", "stream"])
def test_archives_in_an_archive(server, outer):
    data = tar_of({"a.zip": zip_of({"a": b"1"}), "b.tgz": tar_of({"b": b"2"})})
    members = Pipe([server.pinned("x", data)]).download().extract(layout=outer).extract()
    assert [(member.name, member.read()) for member in members] == [("a", b"1"), ("b", b"2")]


def test_a_file_that_is_no_archive(extract):
    with pytest.raises(CachepipeError, match=r"x\.tgz is not an archive: it starts with b'a,b"):
        extract(b"a,b\n", name="x.tgz")


def test_bombs_are_refused_at_the_default_limit():
    claims = tarfile.TarInfo("big")
    claims.size = 2**40
    with pytest.raises(CachepipeError, match=r"limit of 200 times.*CACHEPIPE_MAX_EXPANSION"):
        read(gzip.compress(claims.tobuf()))
    bomb = zstd_of(bytes(2**24)) * 10_000  # 160 GB
    with pytest.raises(CachepipeError, match="CACHEPIPE_MAX_EXPANSION"):
        for piece in read_archive(lambda: io.BytesIO(bomb), "x.zst", 2**20):
            while piece.open().read(2**22):
                pass


BIG = bytes(2**20 + 1)
EXPANDING = {
    "tar": tar_of({"x": BIG}),
    "small members": tar_of({str(n): bytes(2**12) for n in range(300)}),
    "zip": zip_of({"x": BIG}),
    "lone file": gzip.compress(BIG),
    "links": tar_with(("x", BIG[: 2**18]), *((str(n), tarfile.LNKTYPE, "x") for n in range(5))),
}


@pytest.mark.parametrize("form", EXPANDING)
def test_the_limit_on_expansion_can_be_set(extract, root, monkeypatch, form):
    monkeypatch.setenv("CACHEPIPE_MAX_EXPANSION", "1")
    with pytest.raises(CachepipeError, match="set CACHEPIPE_MAX_EXPANSION to a higher"):
        extract(EXPANDING[form])
    assert entries(root, "extractions") == entries(root, "tmp") == []
    monkeypatch.setenv("CACHEPIPE_MAX_EXPANSION", "2")
    assert extract(EXPANDING[form])


@tar_or_zip
def test_the_limit_on_members_can_be_set(extract, monkeypatch, pack):
    for value, message in [("3", "limit of 3 members"), ("1e6", "whole number of members")]:
        monkeypatch.setenv("CACHEPIPE_MAX_MEMBERS", value)
        with pytest.raises(CachepipeError, match=message):
            extract(pack(MEMBERS))
    monkeypatch.setenv("CACHEPIPE_MAX_MEMBERS", "4")
    assert extract(pack(MEMBERS)) == MEMBERS


@each_layout
def test_a_zip_s_small_members_keep_their_order_around_large_ones(extract, layout):
    members = {
        f"d{n % 3}/{n}": bytes([n % 251]) * (2**17 if n % 999 == 7 else n % 5) for n in range(2500)
    }
    assert list(extract(zip_of(members), layout=layout).items()) == list(members.items())


def test_a_zip_s_member_that_is_left_out_is_not_read(extract):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in "first", "damaged", "last":
            archive.writestr(name, name.upper())
    data = buffer.getvalue().replace(b"DAMAGED", b"DAMAGES")
    found = extract(data, lambda name: None if name == "damaged" else name)
    assert found == {"first": b"FIRST", "last": b"LAST"}
