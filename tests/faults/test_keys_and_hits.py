"""Caches that could be half built, or found under the wrong key."""

import os
import shutil
import tracemalloc

import pytest

import cachepipe
from cachepipe import CachepipeError, Manifest, Pipe, Source
from cachepipe.store.upkeep.maintenance import prune
from tests.faults.news import FILES, ROWS, STORIES, finish, news, parse, start
from tests.support.files import entries, run_python, snapshot, tar_of
from tests.support.server import sha256

KINDS = ("downloads", "extractions", "manifests", "selections", "datasets")


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
def test_taking_one_row_and_leaving_truncates_nothing(url, layout):
    peek = """
        import os
        url, layout = sys.argv[1:]
        archives = Pipe([f"{url}/home.tgz", f"{url}/world.tgz"]).download()
        members = iter(archives.extract(layout=layout))
        next(members)
        assert next(iter(news(url, layout=layout))) == ROWS[0]
        os._exit(0)
    """
    finish(start(peek, url, layout))
    members = Pipe([f"{url}/home.tgz", f"{url}/world.tgz"]).download().extract(layout=layout)
    assert {member.name: member.read() for member in members} == STORIES
    assert list(news(url, layout=layout)) == ROWS


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt, StopIteration])
def test_a_function_that_fails_halfway_publishes_nothing(root, failure):
    def fragile(number):
        if number == 50 and os.environ.get("FRAGILE"):
            raise failure
        return number

    def build():
        return list(Pipe(range(100)).map(fragile, key=1).cache("numbers"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAGILE", "1")
        with pytest.raises((failure, RuntimeError)):
            build()
    assert entries(root, "datasets") == entries(root, "tmp") == []
    assert build() == list(range(100))


@pytest.mark.parametrize("layout", ["packed", "files"])
def test_one_member_then_another_then_all(server, layout):
    archive = Pipe([server.pinned("x.tgz", tar_of({"a": b"1", "b": b"2", "c": b"3"}))]).download()

    def only(*wanted):
        members = archive.extract(lambda name: name if name in wanted else None, layout=layout)
        return [(member.name, member.read()) for member in members]

    assert only("a") == [("a", b"1")]
    assert only("b") == [("b", b"2")]
    assert [member.name for member in archive.extract(layout=layout)] == ["a", "b", "c"]
    assert server.count("x.tgz") == 1


def test_many_sources_keep_their_order_cold_half_warm_and_warm(server, root):
    count = int(os.environ.get("MANY_SOURCES", 150))
    texts = [f"{number:06}".encode() * 5000 for number in range(count)]
    sources = [server.pinned(f"{number}.txt", text) for number, text in enumerate(texts)]
    pipe = Pipe(sources).download().map(lambda file: int(file.read()[:6]))
    assert list(pipe) == list(range(count))
    for folder in entries(root, "downloads")[::2]:
        shutil.rmtree(folder)
    assert list(pipe) == list(range(count))
    tracemalloc.start()
    try:
        assert list(pipe) == list(range(count))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(map(len, texts)) / 4
    assert len(server.requests) == count + count // 2


def test_files_with_one_name_stay_apart(server):
    paths = ["a/x.tar", "b/x.tar", "uc?id=1", "uc?id=2"]
    urls = [server.add(path, tar_of({"m": path.encode()}, "w")) for path in paths]
    for _ in range(2):
        assert [m.read().decode() for m in Pipe(urls).download().extract()] == paths
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("change", "rebuilt"),
    [
        ({"archive": {"a": b"9", "b": b"2"}}, {"downloads", "extractions", "selections"}),
        ({"listing": b"b\n"}, {"downloads", "manifests", "selections"}),
        ({"suffix": "!"}, set()),
        ({"make": lambda suffix: lambda m: m.read().decode() * 2 + suffix}, set()),
        ({"make": lambda suffix: lambda m: suffix + m.read().decode() * 1}, set()),
    ],
    ids=["digest", "manifest", "captured value", "constant", "body"],
)
def test_a_change_rebuilds_its_stage_and_those_after(server, root, change, rebuilt):
    def build(archive, listing, suffix, make):
        source = server.pinned("x.tar", tar_of(archive, "w"))
        members = Pipe([source]).download().extract()
        chosen = members.filter_by_manifest(Manifest(server.pinned("list", listing)))
        return list(chosen.map(make(suffix)).cache("x"))

    settings = {
        "archive": {"a": b"1", "b": b"2"},
        "listing": b"a\n",
        "suffix": "?",
        "make": lambda suffix: lambda m: m.read().decode() * 1 + suffix,
    }
    assert build(**settings) == ["1?"]
    before = {kind: entries(root, kind) for kind in KINDS}
    assert build(**settings | change) != ["1?"]
    assert {kind for kind in KINDS if entries(root, kind) != before[kind]} == {"datasets", *rebuilt}


def lines_of(source):
    return Pipe([source]).download().read_lines().cache("lines")


def test_a_local_file_edited_in_place_with_its_time_put_back(tmp_path):
    path = tmp_path / "rows.txt"
    for text in ("old", "new"):
        path.write_text(text)
        os.utime(path, (1, 1))
        assert list(lines_of(path)) == [text]


def test_a_link_turned_to_a_file_of_the_same_size_and_times(tmp_path):
    one, two, link = (tmp_path / name for name in ("one", "two", "current.txt"))
    for _ in range(100):  # until both fall in one tick of the clock, as when an archive is unpacked
        one.write_text("one"), two.write_text("two")
        if one.stat().st_ctime_ns == two.stat().st_ctime_ns:
            break
    for target in (one, two):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert list(lines_of(link)) == [target.name]


def test_a_local_file_that_changes_during_the_build_is_not_cached(tmp_path, root):
    path = tmp_path / "rows.txt"
    path.write_text("old")

    def meddle(file):
        file.path.write_text("newer")
        return file.read()

    with pytest.raises(CachepipeError, match="changed while it was being read"):
        list(Pipe([path]).download().map(meddle).cache("x"))
    assert entries(root, "datasets") == []


def test_an_unpinned_url_keeps_its_content_until_a_refresh(server):
    url = server.add("rows.txt", b"old")
    assert list(lines_of(url)) == ["old"]
    server.add("rows.txt", b"new")
    dataset = lines_of(url)
    assert list(dataset) == ["old"]
    cachepipe.warm(dataset, refresh=True)
    assert list(dataset) == list(lines_of(url)) == ["new"]


def test_new_content_is_never_stored_under_the_old_contents_key(server, store):
    url = server.add("rows.txt", b"old")
    list(lines_of(url))
    prune(store)
    server.add("rows.txt", b"new")
    assert list(Pipe([url]).download().read_lines().cache("other")) == ["new"]
    pinned = Source(server.add("kept/rows.txt", b"old"), digest=sha256(b"old"))
    assert list(Pipe([pinned]).download().read_lines().cache("other")) == ["old"]


def test_the_hash_seed_is_no_part_of_a_key(root):
    code = """
        from cachepipe import Pipe
        stop = {"a", "the", "of", "and", "to", "in"}
        ds = Pipe(["a", "b"]).filter(lambda w: w not in stop and w not in {"x", "y"}).cache("w")
        print(ds.is_warm(), list(ds))
    """
    assert run_python(code, env={"PYTHONHASHSEED": "1"}) == "False ['b']\n"
    assert run_python(code, env={"PYTHONHASHSEED": "2"}) == "True ['b']\n"


@pytest.mark.parametrize("pinned", [True, False])
def test_a_copy_without_file_times_is_all_hits(server, url, root, tmp_path, pinned):
    list(news(url, pinned=pinned))
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(root)
    server.stop()
    before = snapshot(copy)
    assert list(news(url, copy, pinned=pinned)) == ROWS
    home = Source(f"{url}/home.tgz", digest=sha256(FILES["home.tgz"]) if pinned else None)
    assert len(list(Pipe([home], root=copy).download().extract().map(parse))) == 40
    assert snapshot(copy) == before


@pytest.mark.parametrize("pinned", [True, False])
def test_a_hit_is_free(server, url, store, pinned):
    list(news(url, pinned=pinned))
    prune(store)
    assert entries(store.root, "downloads") == entries(store.root, "extractions") == []
    before = snapshot(store.root)
    watched = """
        import fcntl, os
        costs = ("fcntl.", "socket.") if sys.argv[2] == "True" else "fcntl."
        def note(event, args):
            if event == "fcntl.flock" and args[1] == fcntl.LOCK_SH | fcntl.LOCK_NB:
                pass  # a reader's mark for `prune`, which waits for nothing
            elif event.startswith(costs):
                print(event)
            elif event == "open" and str(args[0]).startswith(os.environ["CACHEPIPE_ROOT"]):
                print(os.path.basename(args[0]), args[1])
        sys.addaudithook(note)
        assert list(news(sys.argv[1], pinned=sys.argv[2] == "True")) == ROWS
    """
    server.requests.clear()
    assert set(finish(start(watched, url, pinned)).splitlines()) == {"record.json r"}
    assert all("If-None-Match" in request.headers for request in server.requests)
    assert len(server.requests) == len({request.path for request in server.requests})
    assert snapshot(store.root) == before
