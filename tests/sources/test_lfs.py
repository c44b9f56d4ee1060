"""A Git LFS pointer is not taken for the file that it points to."""

import pytest

from cachepipe import CachepipeError, Pipe, Source
from cachepipe.errors import CachepipeWarning
from cachepipe.sources import lfs, references
from cachepipe.sources.local import files
from cachepipe.store import Store
from tests.support.files import entries, snapshot
from tests.support.server import sha256

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 9\n"


def lines(source):
    return Pipe([source]).download().read_lines().cache("lines")


@pytest.fixture(params=["local", "fetched"])
def put(request, folder, server):
    """Give train.txt these bytes, and return its path or URL."""

    def on_disk(data):
        (folder / "train.txt").write_bytes(data)
        return folder / "train.txt"

    return on_disk if request.param == "local" else lambda data: server.add("train.txt", data)


@pytest.mark.parametrize(
    "pointer",
    [
        POINTER,
        POINTER.replace(b"\n", b"\r\n"),
        POINTER.replace(b"git-lfs", b"hawser").rstrip(),
        POINTER.replace(b"oid", b"ext-0-gzip sha256:" + b"b" * 64 + b"\noid"),
    ],
)
def test_it_is_refused_by_name_until_the_file_is_there(put, pointer, root):
    place = put(pointer)
    for _ in range(2):
        with pytest.raises(CachepipeError, match=r"train\.txt: it is a Git LFS pointer"):
            len(lines(place))
    assert not entries(root, "downloads")
    assert list(lines(put(b"row"))) == ["row"]


@pytest.mark.parametrize(
    "text", [POINTER + b"That is a pointer.", b"# LFS\n" + POINTER, POINTER * 9]
)
def test_text_that_quotes_a_pointer_passes(put, text):
    assert list(lines(put(text))) == text.decode().splitlines()


def test_a_digest_lets_it_pass_for_that_source_alone(put):
    place = put(POINTER)
    assert len(lines(Source(place, digest=sha256(POINTER)))) == 3
    with pytest.raises(CachepipeError, match="LFS"):
        len(lines(place))


def test_the_digest_of_the_real_file_names_the_pointer_and_a_mirror_serves(put, server):
    place, digest = put(POINTER), sha256(b"row")
    with pytest.raises(CachepipeError, match="LFS"):
        len(lines(Source(place, digest=digest)))
    assert list(lines(Source(place, digest=digest, mirrors=[server.add("m", b"row")]))) == ["row"]


def test_rows_that_the_first_release_made_from_one_are_no_hit(put, monkeypatch):
    place = put(POINTER)
    with monkeypatch.context() as patch:
        patch.setattr(lfs, "SIZES", range(0))  # it knew of no pointers
        assert len(lines(place)) == 3
    assert not lines(place).is_warm()
    with pytest.raises(CachepipeError, match="LFS"):
        len(lines(place))
    assert list(lines(put(b"row"))) == ["row"]


def test_a_hit_does_not_read_a_local_file_of_a_pointers_size(folder, monkeypatch):
    (folder / "a.txt").write_text("x" * len(POINTER))
    len(lines("a.txt"))
    monkeypatch.delattr(lfs, "is_pointer_at")
    assert len(lines("a.txt")) == 1


def test_the_first_releases_record_of_such_a_file_stays_a_free_hit(folder, root):
    (folder / "a.txt").write_text("x" * len(POINTER))
    len(lines("a.txt"))
    reference = files.reference_to(folder / "a.txt", "sha256")
    facts = references.recall(Store(), reference)
    del facts["lfs_pointer"]
    references.remember(Store(), reference, "a.txt", facts)
    before = snapshot(root)
    assert len(lines("a.txt")) == 1 and snapshot(root) == before


def test_the_old_http_reader_warns_as_it_takes_no_digest(server):
    pytest.importorskip("torch")
    from cachepipe.compat.datapipes import HttpReader, IterableWrapper

    with pytest.warns(CachepipeWarning, match=r"a\.txt: it is a Git LFS pointer"):
        ((_, stream),) = HttpReader(IterableWrapper([server.add("a.txt", POINTER)]))
    assert stream.read() == POINTER
