import os
import random

import pytest

import cachepipe
from cachepipe import CachepipeError, Manifest, Pipe, Source
from cachepipe.store import Store
from cachepipe.store.locks.claims import Claims
from cachepipe.store.upkeep.inventory import size_of
from tests.support.files import snapshot, tar_of
from tests.support.server import sha256

INPUTS = ("downloads", "extractions", "manifests", "selections")


def inputs_in(root):
    return [entry_id for kind in INPUTS for entry_id in Store(root).ids(kind)]


def name_of(member):
    return member.name


def bytes_of(member):
    return member.read()


class Archives:
    """Pinned tars, with a note of how many downloads the cache held as each was asked for."""

    def __init__(self, server, root, count, size=10):
        self.held, self.sources = [], []
        for number in range(count):
            data = tar_of({f"{number}.bin": random.Random(number).randbytes(size)}, "w")

            def serve(handler, data=data):
                self.held.append(len(Store(root).ids("downloads")))
                handler.send_file(data)

            self.sources.append(Source(server.add(f"{number}.tar", serve), digest=sha256(data)))
        self.names = [f"{number}.bin" for number in range(count)]

    def members(self, which=slice(None), **options):
        return Pipe(self.sources[which]).download().extract(**options)


@pytest.mark.parametrize("jobs", [1, 2])
def test_only_the_sources_under_way_are_held_and_the_rows_are_left(server, root, jobs):
    archives = Archives(server, root, 14, 2**20)
    dataset = archives.members().map(bytes_of, parallel=True).cache("all")
    (warmed,) = cachepipe.warm(dataset, keep="rows", jobs=jobs)
    assert len(archives.held) == 14
    assert max(archives.held) <= jobs + 2
    assert size_of([root]) < 1.05 * warmed.size
    assert list(dataset) == [random.Random(n).randbytes(2**20) for n in range(14)]


def test_datasets_that_share_sources_fetch_each_once_in_any_order(server, root):
    archives = Archives(server, root, 8)
    forward = archives.members().map(name_of, parallel=True).cache("forward")
    backward = archives.members(slice(None, None, -1)).map(name_of, parallel=True).cache("back")
    serial = archives.members(slice(3)).map(name_of).cache("serial")
    parent = archives.members(slice(5, 8)).map(name_of, parallel=True).cache("parent")
    child = Pipe(parent).map(len).cache("child")
    cachepipe.warm(forward, backward, serial, child, keep="rows", jobs=1)
    assert len(archives.held) == 8
    assert not inputs_in(root)
    assert list(forward) == list(backward)[::-1] == archives.names
    assert (list(serial), list(child)) == (archives.names[:3], [5] * 3)


def test_datasets_with_no_shards_are_dropped_one_by_one(server, root):
    archives = Archives(server, root, 4)
    each = [archives.members(slice(n, n + 1)).map(name_of).cache(f"d{n}") for n in range(4)]
    cachepipe.warm(each, keep="rows")
    assert archives.held == [0] * 4


def test_a_captured_dataset_that_is_named_too_is_built_first(server, root):
    lines = Pipe([server.pinned(f"{n}.txt", b"%d\n" % n) for n in range(12)]).download()
    words = lines.read_lines().cache("words")
    sized = lines.map(lambda file: file.size + len(words), parallel=True).cache("sized")
    cachepipe.warm(sized, words, keep="rows", jobs=1)
    assert list(sized) == [14] * 10 + [15] * 2
    assert not inputs_in(root)


def test_a_hit_drops_what_was_kept_and_then_writes_nothing(server, root):
    url = server.add("a.tgz", tar_of({"a": b"1", "b": b"2"}))
    manifest = Manifest(server.add("list.txt", b"b\n"))

    def chosen():
        members = Pipe([url]).download().extract().filter_by_manifest(manifest)
        return Pipe(members.map(bytes_of, parallel=True).cache("parent")).cache("child")

    cachepipe.warm(chosen())
    assert {entry_id.kind for entry_id in inputs_in(root)} == set(INPUTS)
    server.requests.clear()
    assert cachepipe.warm(chosen(), keep="rows")[0].status == "hit"
    assert not inputs_in(root)
    before = snapshot(root)
    assert cachepipe.warm(chosen(), keep="rows")[0].status == "hit"
    assert (snapshot(root), server.requests, list(chosen())) == (before, [], [b"2"])


def test_unpinned_files_go_and_the_list_that_a_hit_reads_stays(server, root):
    listed = "\n".join(server.add(f"{name}.txt", name.encode()) for name in "ab")
    urls = Pipe([server.add("urls.txt", listed.encode())]).download().read_lines()
    for status in ("built", "hit"):
        (warmed,) = cachepipe.warm(urls.download().read_lines().cache("ab"), keep="rows", jobs=1)
        assert (warmed.status, warmed.rows, len(server.requests)) == (status, 2, 3)
        assert [path.name for path in root.glob("v1/downloads/*/file/*")] == ["urls.txt"]


def test_the_sources_of_a_dataset_that_failed_stay(server, root):
    archives = Archives(server, root, 3)
    good = archives.members().map(name_of, parallel=True).cache("good")
    manifest = Manifest(server.pinned("list.txt", b"absent\n"))
    bad = archives.members(slice(1)).filter_by_manifest(manifest).map(name_of).cache("bad")
    with pytest.raises(CachepipeError, match="no archive holds"):
        cachepipe.warm(good, bad, keep="rows", jobs=1)
    assert [path.name for path in root.glob("v1/downloads/*/file/*.tar")] == ["0.tar"]


def test_files_whose_paths_are_in_rows_stay(server, root):
    archives = Archives(server, root, 3)
    members = archives.members(layout="files")
    paths = members.map(lambda member: str(member.path), parallel=True).cache("paths")
    cachepipe.warm(paths, keep="rows", jobs=1)
    cachepipe.warm(members.map(name_of, parallel=True).cache("names"), keep="rows", jobs=1)
    assert all(map(os.path.exists, paths))
    assert not Store(root).ids("downloads")


def test_what_another_build_uses_stays_and_so_do_the_users_files(server, root, tmp_path):
    (local := tmp_path / "own.tar").write_bytes(tar_of({"own": b"x"}, "w"))
    dataset = Pipe([local, *Archives(server, root, 1).sources]).download().extract().map(name_of)
    cachepipe.warm(dataset.cache("names"))
    other, (download,) = Claims(), Store(root).ids("downloads")
    other.add(Store(root), [download])
    cachepipe.warm(dataset.cache("names"), keep="rows")
    other.close()
    assert inputs_in(root) == [download] and local.exists()


def test_an_unknown_choice_is_refused():
    with pytest.raises(ValueError, match="keep='row'"):
        cachepipe.warm(Pipe([1]).cache("one"), keep="row")
