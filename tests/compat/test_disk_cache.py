import hashlib
import multiprocessing
import os
import pickle
import shutil
import signal
import time
import tracemalloc
from functools import partial
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from cachepipe import CachepipeError
from cachepipe.compat.datapipes import HttpReader, IterableWrapper
from cachepipe.sources import digests
from tests.support.files import snapshot, tar_of

MEMBERS = {name: name.encode() * 3 for name in "cadb"}
PATHS = [f"out/{name}" for name in MEMBERS]
# Forked, as a new interpreter would spend seconds on importing torch.
Process = multiprocessing.get_context("fork").Process


@pytest.fixture(autouse=True)
def in_a_folder_with_an_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.tgz").write_bytes(tar_of(MEMBERS))


def in_out(name):
    return f"out/{os.path.basename(name)}"


def noted(item):
    with open("log", "a") as log:
        log.write(".")
    return item


def members_read():
    return len(Path("log").read_text())


def extracted(claim="marker", step=noted, archives=("x.tgz",), place=in_out):
    pipe = IterableWrapper(archives).on_disk_cache(claim if callable(claim) else lambda _: claim)
    return pipe.open_files(mode="b").load_from_tar().map(step).end_caching(filepath_fn=place)


def downloaded(urls, pins=None, **options):
    pins = pins and {path: hashlib.sha256(data).hexdigest() for path, data in pins.items()}
    pipe = IterableWrapper(urls).on_disk_cache(in_out, pins)
    return HttpReader(pipe, **options).end_caching(same_filepath_fn=True)


def place(path, data):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(data)


def in_folder():
    return {path.name: path.read_bytes() for path in Path("out").glob("*")}


def finish(*processes):
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    return [process.exitcode for process in processes]


@pytest.mark.parametrize(("claim", "paths"), [("marker", PATHS), (sorted(PATHS), sorted(PATHS))])
def test_an_early_stop_leaves_every_file_in_the_same_order(claim, paths):
    assert next(iter(extracted(claim))) == paths[0]
    assert list(extracted(claim)) == paths
    assert in_folder() == MEMBERS
    assert members_read() == 4


@pytest.mark.parametrize("claim", ["marker", PATHS])
@pytest.mark.parametrize("moment", ["extracting", "renaming"])
def test_a_kill_leaves_nothing_that_is_taken_for_the_whole(claim, moment):
    def die_at_d(item):
        if item[0].endswith("d") and moment == "extracting":
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    def build():
        replace = os.replace
        os.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), signal.SIGKILL))
        list(extracted(claim, die_at_d))

    assert finish(Process(target=build)) == [-signal.SIGKILL]
    assert list(extracted(claim)) == PATHS
    assert in_folder() == MEMBERS


def test_a_generator_may_list_the_files_and_repeat_them():
    pipe = extracted(lambda _: map(Path, PATHS * 2))
    assert list(pipe) == list(pipe) == PATHS


def test_an_archive_damaged_at_its_very_end_lands_nothing():
    Path("x.tgz").write_bytes(tar_of(MEMBERS)[:-8] + bytes(8))
    with pytest.raises(CachepipeError, match=r"x\.tgz is damaged"):
        list(extracted(PATHS))
    assert in_folder() == {}


def test_torchdatas_short_list_is_not_trusted():
    place("out/c", MEMBERS["c"])
    Path("marker.torchdata_list").write_text("out/c\n")
    assert list(extracted()) == PATHS


def test_a_file_with_no_hash_is_adopted_unless_torchdata_was_killed_writing_it(server):
    place("out/kept", b"by hand")
    place("out/cut", b"wh")
    place("out/cut.promise.0b1c", b"")
    pipe = downloaded([server.add("kept", b"other"), server.add("cut", b"whole")])
    for _ in range(2):
        assert [Path(path).read_bytes() for path in pipe] == [b"by hand", b"whole"]
    assert len(server.requests) == 1


@pytest.mark.parametrize("harm", [os.unlink, partial(os.truncate, length=1)])
@pytest.mark.parametrize("claim", ["marker", PATHS])
def test_a_missing_or_shortened_file_is_made_again(claim, harm):
    list(extracted(claim))
    harm("out/d")
    assert list(extracted(claim)) == PATHS
    assert in_folder() == MEMBERS


def test_a_changed_archive_is_extracted_again():
    list(extracted())
    Path("x.tgz").write_bytes(tar_of({"e": b"new"}))
    assert list(extracted()) == ["out/e"]


def test_losing_the_store_costs_only_a_rebuild(root):
    list(extracted())
    shutil.rmtree(root)
    assert in_folder() == MEMBERS
    assert list(extracted()) == PATHS


def test_many_hits_keep_their_order_among_misses(server):
    urls = [server.add(str(n), b"%d" % n) for n in range(1200)]
    for n in set(range(1200)) - {0, 1100, 1199}:
        place(f"out/{n}", b"%d" % n)
    for _ in range(2):
        assert [int(Path(path).read_bytes()) for path in downloaded(urls)] == list(range(1200))
    assert len(server.requests) == 3


def test_separate_processes_build_once(server):
    def slowly(handler):
        time.sleep(0.3)
        handler.send_file(tar_of(MEMBERS))

    def read():
        archives = downloaded([url]).on_disk_cache(lambda _: "marker").open_files(mode="b")
        assert list(archives.load_from_tar().map(noted).end_caching(filepath_fn=in_out)) == PATHS

    url = server.add("x.tgz", slowly)
    assert finish(*(Process(target=read) for _ in range(4))) == [0] * 4
    assert (len(server.requests), members_read()) == (1, 4)


def test_workers_share_one_build():
    loader = DataLoader(extracted().sharding_filter(), batch_size=None, num_workers=2)
    assert list(loader) == PATHS
    assert members_read() == 4


def test_a_pickled_pipe_works(server):
    assert list(pickle.loads(pickle.dumps(downloaded([server.add("a", b"1")])))) == ["out/a"]


@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_hit_hashes_and_writes_nothing_until_the_file_changes(
    server, root, monkeypatch, is_adopted
):
    data = bytes(2**21)
    pipe = downloaded([server.add("big", data)], {"out/big": data})
    if is_adopted:
        place("out/big", data)
    list(pipe)
    before = snapshot(root), snapshot(Path())
    with monkeypatch.context() as patch:
        patch.delattr(digests, "hasher")
        assert list(pipe) == ["out/big"]
    assert (snapshot(root), snapshot(Path())) == before
    place("out/big", b"\1" + data[1:])
    list(pipe)
    assert in_folder() == {"big": data}
    assert len(server.requests) == 2 - is_adopted


def test_a_changed_hash_is_held_against_the_cached_file(server):
    list(downloaded([server.add("a", b"1")], {"out/a": b"1"}))
    list(downloaded([server.add("a", b"2")], {"out/a": b"2"}))
    assert in_folder() == {"a": b"2"}


def test_a_download_is_not_held_in_memory_or_kept_twice(server, root):
    def send(handler):
        handler.reply(200, headers={"Content-Length": 48 * 2**20})
        for _ in range(48):
            handler.wfile.write(bytes(2**20))

    pipe = downloaded([server.add("big", send)])
    tracemalloc.start()
    try:
        list(pipe)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert os.path.getsize("out/big") == 48 * 2**20
    assert peak < 16 * 2**20
    assert sum(size for size, _ in snapshot(root).values()) < 2**20


def test_a_web_page_is_not_cached(server):
    with pytest.raises(CachepipeError, match="a web page came"):
        list(downloaded([server.add("get", b"<html>Please sign in")]))
    assert in_folder() == {}


@pytest.mark.filterwarnings("ignore:Could not get")
def test_a_set_with_a_skipped_download_is_tried_again(server):
    urls = [server.add("a", b"1"), f"{server.url}/b"]
    pipe = IterableWrapper([urls]).on_disk_cache(lambda _: "marker").flatmap()
    pipe = HttpReader(pipe, skip_on_error=True).end_caching(filepath_fn=in_out)
    assert list(pipe) == ["out/a"]
    server.add("b", b"2")
    assert list(pipe) == ["out/a", "out/b"]


def test_two_urls_with_one_path_are_refused(server):
    first, second = server.add("a/x", b"1"), server.add("b/x", b"2")
    assert list(downloaded([first, first])) == ["out/x"] * 2
    with pytest.raises(CachepipeError, match=r"/a/x and .*/b/x would both be cached as out/x"):
        list(downloaded([first, second]))


def test_a_later_archive_may_not_overwrite_an_earlier_ones_file():
    Path("same.tgz").write_bytes(tar_of({"a": MEMBERS["a"]}))
    Path("other.tgz").write_bytes(tar_of({"a": b"other"}))
    with pytest.raises(CachepipeError, match=r"other\.tgz/a and a file of an earlier item"):
        list(extracted("{}.done".format, archives=["x.tgz", "same.tgz", "other.tgz"]))
    assert in_folder() == MEMBERS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"place": lambda _: "out/one"}, r"x\.tgz/c and x\.tgz/a would both be cached"),
        ({"claim": [*PATHS, "out/z"]}, "1 of the 5 files .* such as out/z"),
        ({"claim": "out/a"}, "out/a, but that is one of 4 files"),
        ({"place": "x.tgz/{}".format}, "Cannot save x.tgz/x.tgz/c"),
    ],
)
def test_paths_that_cannot_be_right_land_nothing(options, message):
    with pytest.raises(CachepipeError, match=message):
        list(extracted(**options))
    assert in_folder() == {}


def test_wrong_calls():
    start = IterableWrapper(["x.tgz"]).on_disk_cache(in_out)
    with pytest.raises(RuntimeError, match="end_caching returns"):
        list(start)
    with pytest.raises(ValueError, match="one worker's share"):
        start.open_files(mode="b").load_from_tar().sharding_filter().end_caching()
    with pytest.raises(ValueError, match="not both"):
        start.end_caching(filepath_fn=in_out, same_filepath_fn=True)
    with pytest.raises(RuntimeError, match="not yet ended"):
        start.end_caching().end_caching()


def fetched(url, step=bytes.strip, **options):
    pipe = IterableWrapper([url]).on_disk_cache(lambda _: "train.txt")
    pipe = HttpReader(pipe, **options).map(lambda pair: (pair[0], step(pair[1].read())))
    [path] = pipe.end_caching(same_filepath_fn=True)
    return Path(path).read_bytes()


def test_files_follow_their_url_and_their_functions(server):
    first, second = (server.pinned(name, name.encode()).url for name in ("one", "two"))
    assert [fetched(first), fetched(second)] == [b"one", b"two"]
    assert fetched(second, bytes.upper) == b"TWO"
    before = snapshot(Path())
    assert fetched(second, bytes.upper, headers={"Authorization": "made-up"}) == b"TWO"
    assert fetched(f"{second}?token=made-up", bytes.upper) == b"TWO"
    assert snapshot(Path()) == before


def test_an_adopted_file_follows_its_url_from_then_on(server):
    first, second = (server.pinned(name, name.encode()).url for name in ("one", "two"))
    Path("train.txt").write_bytes(b"by hand")
    assert [fetched(first), fetched(first), fetched(second)] == [b"by hand", b"by hand", b"two"]


def test_a_readers_credential_is_in_no_error_and_no_saved_pickle(server):
    url = server.pinned("a.txt", b"\xff").url.replace("//", "//me:made-up@")
    with pytest.raises(CachepipeError, match="line 1") as raised:
        list(HttpReader(IterableWrapper([url])).readlines(decode=True))
    assert "made-up" not in str(raised.value)
    with pytest.raises(CachepipeError, match="credential"):
        pickle.dumps(HttpReader(IterableWrapper([]), auth=("me", "made-up")))
