"""A plain tar in the cache is the pack of its own extraction, and is stored once."""

import errno
import gzip
import os
import pickle
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from cachepipe import CachepipeError, Pipe, Source
from cachepipe.remote import team_cache
from cachepipe.remote.push import push_dataset
from cachepipe.store import Store, entry
from cachepipe.store.upkeep import maintenance
from tests.support.archives import members, shell, tar_with, write
from tests.support.files import entries, tar_of, zip_of
from tests.support.server import sha256

FILES = {f"d/{n}": random.Random(n).randbytes(size) for n, size in enumerate([0, 9, 2**21, 600])}
FILES["long" * 40] = b"behind a PAX header"
TAR = tar_of(FILES, "w")
INNER = {f"{n}.tar": tar_of({f"{n}/{k}": v for k, v in FILES.items()}, "w") for n in range(3)}
NESTED = [(f"{n}/{name}", data) for n in range(3) for name, data in FILES.items()]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hashed(monkeypatch):
    """The sizes of the large files that are read for their checksums."""
    sizes, checksum_of = [], entry.checksum_of

    def counted(path):
        sizes.extend(size for size in [path.stat().st_size] if size > 2**20)
        return checksum_of(path)

    monkeypatch.setattr(entry, "checksum_of", counted)
    return sizes


def disk_used(root):
    statuses = [path.stat() for path in root.rglob("*") if path.is_file()]
    return sum({status.st_ino: status.st_size for status in statuses}.values())


def without_hard_links(monkeypatch):
    def refuse(*args, **options):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", refuse)


def test_a_downloaded_tar_is_stored_once_and_not_hashed_again(server, root, hashed):
    pipe = Pipe([server.pinned("a.tar", TAR)]).download().extract()
    assert {member.name: member.read() for member in pipe} == FILES
    assert {member.name: member.open().read() for member in pipe} == FILES
    assert disk_used(root) < 1.01 * len(TAR)
    assert hashed == []
    assert maintenance.verify(Store(root)).faults == []


def test_members_in_many_chunks(server):
    files = {str(n): random.Random(n).randbytes(9_000 + n) for n in range(1000)}
    assert dict(members(server.pinned("a.tar", tar_of(files, "w")))) == files


def test_links_and_filepath_fn(server, root, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "absent")  # a plain tar's links need no copy
    links = [("ahead", tarfile.SYMTYPE, "d/2"), ("hard", tarfile.LNKTYPE, "d/1")]
    data = tar_with(links[0], *FILES.items(), links[1], ("d/3", FILES["d/3"]))
    kept = members(
        server.pinned("a.tar", data), lambda name: None if name[-1] in "012g" else name.upper()
    )
    assert kept == [("AHEAD", FILES["d/2"]), ("D/3", FILES["d/3"]), ("HARD", FILES["d/1"])]
    assert disk_used(root) < 1.01 * len(data)


def test_a_sparse_member_is_copied_unless_it_is_skipped(server, root):
    with open("sparse", "wb") as file:
        file.seek(2**17)
        file.write(b"end")
    write("dense", b"1")
    shell("tar -cSf a.tar dense sparse")
    source = server.pinned("a.tar", Path("a.tar").read_bytes())
    assert members(source) == [("dense", b"1"), ("sparse", bytes(2**17) + b"end")]
    assert members(source, lambda name: name if name == "dense" else None) == [("dense", b"1")]
    assert sorted(path.stat().st_nlink for path in root.rglob("members.bin")) == [1, 2]
    assert maintenance.verify(Store(root)).faults == []


@pytest.mark.parametrize("pin", [None, sha256(TAR)])
def test_a_users_own_tar_is_never_linked(pin):
    before = os.stat(write("own/a.tar", TAR))
    assert dict(members(Source("own/a.tar", digest=pin))) == FILES
    assert {m.name: m.read() for m in Pipe(["own"]).download().extract().extract()} == FILES
    after = os.stat("own/a.tar")
    assert (after.st_nlink, after.st_ctime_ns) == (1, before.st_ctime_ns)


@pytest.mark.parametrize(
    ("pack", "layout", "copies"),
    [
        (lambda files: tar_of(files, "w"), "packed", 1),
        (lambda files: tar_of(files, "w"), "files", 2),
        (lambda files: gzip.compress(tar_of(files, "w"), 0), "packed", 2),
        (zip_of, "packed", 2),
    ],
    ids=["tar", "files", "tgz", "zip"],
)
def test_tars_inside_an_archive_take_no_room(server, root, pack, layout, copies):
    pipe = Pipe([server.pinned("a", pack(INNER))]).download().extract(layout=layout).extract()
    assert [(member.name, member.open().read()) for member in pipe] == NESTED
    assert disk_used(root) < (copies + 0.01) * sum(map(len, INNER.values()))
    assert maintenance.verify(Store(root)).faults == []


def test_three_levels_share_one_file_one_mapping_and_one_check(server, root, hashed):
    data = tar_of({"before": b"1", "middle.tar": tar_of(INNER, "w")}, "w")
    outer = Pipe([server.pinned("a.tar", data)]).download().extract()
    found = list(outer.filter(lambda member: member.name != "before").extract().extract())
    assert [(member.name, member.read()) for member in found] == NESTED
    assert len({id(member._extraction.pack.obj) for member in found}) == 1
    assert maintenance.verify(Store(root)).faults == []
    assert hashed == [len(data)]


def test_a_disk_with_no_hard_links(server, root, monkeypatch):
    without_hard_links(monkeypatch)
    pipe = Pipe([server.pinned("a.tar", tar_of(INNER, "w"))]).download().extract().extract()
    assert [(member.name, member.read()) for member in pipe] == NESTED
    assert maintenance.verify(Store(root)).faults == []


def test_damage_to_the_shared_file_is_found_in_both_entries_and_mended(server, root):
    pipe = Pipe([server.pinned("a.tar", TAR)]).download().extract()
    assert len(list(pipe)) == len(FILES)
    with open(next(root.rglob("members.bin")), "r+b") as file:
        file.seek(2**20)
        file.write(b"damage")
    faults = maintenance.verify(Store(root)).faults
    assert sorted(fault.id.kind for fault in faults) == ["downloads", "extractions"]
    assert dict(pipe.map(lambda member: (member.name, member.read())).cache("rows")) == FILES
    assert maintenance.verify(Store(root)).faults == []


def test_the_extraction_outlives_its_download(server, root):
    source = server.pinned("a.tar", TAR)
    members(source)
    shutil.rmtree(root / "v1" / "downloads")
    assert dict(members(source)) == FILES
    assert server.count("a.tar") == 1


def test_prune_frees_the_tar_once(server, root):
    pipe = Pipe([server.pinned("a.tar", TAR)]).download().extract()
    assert len(pipe.map(lambda member: member.size).cache("sizes")) == len(FILES)
    assert len(TAR) < maintenance.prune(Store(root)).freed < 1.01 * len(TAR)
    assert entries(root, "downloads") == entries(root, "extractions") == []


def test_offsets_are_never_used_on_a_pack_of_another_form(server, root, monkeypatch):
    source = server.pinned("a.tar", TAR)
    large = list(Pipe([source]).download().extract())[2]
    sent = pickle.dumps(large)
    shutil.rmtree(root / "v1" / "extractions")
    without_hard_links(monkeypatch)
    assert dict(members(source)) == FILES
    assert large.read() == FILES["d/2"]
    for use in (large.open, lambda: pickle.loads(sent)):
        with pytest.raises(CachepipeError, match="made again in another form"):
            use()


def test_a_push_carries_the_rows_and_not_the_tar(server, tmp_path, monkeypatch):
    source = server.pinned("a.tar", TAR)

    def sizes(root):
        return Pipe([source], root=root).download().extract().map(lambda m: m.size).cache("sizes")

    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "remote"))
    rows = list(sizes("one"))
    store = Store("one")
    push_dataset(store, store.read(*store.ids("datasets")), team_cache())
    assert list(sizes("two")) == rows
    assert server.count("a.tar") == 1
    assert disk_used(tmp_path / "remote") < 2**16
