import os
import threading

import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe, Source
from cachepipe.remote import Remote
from cachepipe.remote.builds import listed_keys
from tests.remote.test_remote_cache import push, status
from tests.support.files import tar_of
from tests.support.server import sha256


def test_a_source_in_a_bucket(s3):
    archive = tar_of({"big": os.urandom(20 * 2**20), "a.txt": b"one\n"}, "w")
    s3.pipe_file("bucket/a.tar", archive)
    (file,) = Pipe([Source("s3://bucket/a.tar", digest=sha256(archive))]).download()
    assert file.read() == archive


def test_a_listing_is_remembered_until_a_refresh(s3):
    def words():
        return Pipe(Source.glob("s3://bucket/words/*.txt")).download().read_lines().cache("words")

    s3.pipe({"bucket/words/b.txt": b"b\n", "bucket/words/a.txt": b"a\n", "bucket/words/x.md": b"x"})
    assert list(words()) == ["a", "b"]
    s3.pipe({"bucket/words/c.txt": b"c\n", "bucket/words/a.txt": b"A\n"})
    assert list(words()) == ["a", "b"]
    cachepipe.warm(words(), refresh=True)
    assert list(words()) == ["A", "b", "c"]


def test_wrong_keys_and_missing_objects_are_explained(s3):
    s3.pipe_file("bucket/private.txt", b"text")
    options = {"key": "nobody", "secret": "wrong-secret"}
    with pytest.raises(CachepipeError, match=r"s3://bucket/private\.txt: Permission") as caught:
        list(Pipe([Source("s3://bucket/private.txt", storage_options=options)]).download())
    assert "wrong-secret" not in str(caught.value)
    with pytest.raises(CachepipeError, match="no such file"):
        list(Pipe(["s3://bucket/absent.txt"]).download())


def test_a_bucket_as_the_remote_cache(s3, tmp_path, monkeypatch):
    def words(root):
        return Pipe(Source.glob("s3://bucket/gone/*"), root=root).download().read_lines().cache("w")

    s3.pipe({"bucket/gone/1": b"one\n", "bucket/gone/2": b"two\n"})
    assert push(words(tmp_path / "first"), "s3://bucket/team")
    assert not push(words(tmp_path / "first"), "s3://bucket/team")
    assert listed_keys(Remote("s3://bucket/team")) == [words(tmp_path / "first").info["key"]]
    assert listed_keys(Remote("s3://bucket/no-push-yet")) == []
    with pytest.raises(CachepipeError, match="Cannot list"):
        listed_keys(Remote("s3://misspelt/team"))
    s3.rm("bucket/gone", recursive=True)
    monkeypatch.setenv("CACHEPIPE_REMOTE", "s3://bucket/team")
    assert status(words(tmp_path / "second")) == "fetched"
    assert list(words(tmp_path / "second")) == ["one", "two"]

    (rows,) = (p for p in s3.find("bucket/team/v1/datasets") if not p.endswith(".json"))
    s3.pipe_file(rows, s3.cat_file(rows).replace(b"two", b"tw0"))
    s3.pipe({"bucket/gone/1": b"one\n", "bucket/gone/2": b"two\n"})
    with pytest.warns(UserWarning, match="does not match its checksum"):
        assert list(words(tmp_path / "third")) == ["one", "two"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_an_object_comes_in_ranges_of_one_version(s3, monkeypatch, is_replaced):
    old, new, ranges = os.urandom(9 * 2**20), os.urandom(9 * 2**20), []
    s3.pipe_file("bucket/large", old)
    from s3fs import S3File

    fetch_range, is_split = S3File._fetch_range, threading.Event()

    def noting(file, start, end):
        ranges.append((start, end))
        if start == 2**18:  # the first connection's second read, which could outrun the trial
            assert is_split.wait(60)
        elif start > 2**20 and not is_split.is_set():
            is_split.set()
            if is_replaced:
                s3.pipe_file("bucket/large", new)
        return fetch_range(file, start, end)

    monkeypatch.setattr(S3File, "_fetch_range", noting)
    (file,) = Pipe(["s3://bucket/large"]).download()
    assert file.read() == (new if is_replaced else old)
    assert is_replaced or (len(ranges) > 8 and sum(b - a for a, b in ranges) < 1.2 * len(old))


def test_a_folder_in_a_bucket_is_a_place(s3):
    card = b"---\nconfigs:\n- {config_name: en, data_dir: en}\n---\n"
    files = {
        "README.md": card,
        "en/train-0.txt": b"a\n",
        "en/train-1.txt": b"",
        "en/test.txt": b"b",
    }
    s3.pipe({f"bucket/corpus/{name}": data for name, data in files.items()})
    s3.pipe_file("bucket/corpus-old/train.txt", b"c")
    assert list(cachepipe.load("s3://bucket/corpus", "train")) == ["a"]
    assert list(cachepipe.load("s3://bucket/corpus/en/", "test")) == ["b"]
    assert list(cachepipe.load("s3://bucket/corpus/en/test.txt")) == ["b"]
