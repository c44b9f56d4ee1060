"""Members that would pass for rows: a Git LFS pointer, and the outdated copy of a file."""

import io
import tarfile

import pytest

from cachepipe import CachepipeError, Pipe
from tests.support.files import tar_of

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"a" * 64)


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
def test_a_pointer_is_refused_only_when_it_is_read(tmp_path, layout):
    (tmp_path / "a.tgz").write_bytes(tar_of({"big.txt": POINTER, "small.txt": b"x" * 200}))
    members = Pipe([tmp_path / "a.tgz"]).download().extract(layout=layout)
    others = members.filter(lambda member: member.name != "big.txt").read_lines()
    for use in (lambda pipe: pipe.head(1), list):
        assert use(others) == ["x" * 200]
        for pipe in (members.read_lines(), members.map(lambda member: member.read())):
            with pytest.raises(CachepipeError, match=r"big\.txt is a Git LFS pointer"):
                use(pipe)


@pytest.mark.parametrize("size", [10, 5_000_000])
@pytest.mark.parametrize("later", [b"a", b"b", b"aa"])
def test_a_streamed_member_may_be_repeated_only_with_the_same_bytes(tmp_path, size, later):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, data in ("a", b"a" * size), ("./a", b"a" * (size - 1) + later):
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    members = Pipe([tmp_path / "a.tar"]).download().extract(layout="stream")
    ds = members.map(lambda member: len(member.read())).cache("x")
    if later == b"a":
        assert list(ds) == [size, size]
    else:
        with pytest.raises(CachepipeError, match="twice, with different"):
            len(ds)
