"""A local folder as a source."""

import os
import pickle
import shutil
import warnings
from pathlib import Path

import pytest

from cachepipe import CachepipeError, Manifest, Pipe, Source, warm
from cachepipe.sources.local import folders as listing
from cachepipe.sources.local.folder_source import Names
from cachepipe.store import Store
from tests.sources.test_lfs import POINTER
from tests.support.calls import calls  # noqa: F401
from tests.support.files import entries, snapshot, tar_of
from tests.support.hashing import hashed, write  # noqa: F401

PETS = {"cat/a.txt": b"purr\n", "cat-2/b.txt": b"hiss\n", "dog/c.txt": b"woof\nwoof\n", "z": b""}


def members(*folders, **options):
    return Pipe(list(folders or ["pets/"])).download().extract(**options)


def content(member):
    return member.name, member.read()


def pets(*folders, parallel=False):
    return members(*folders).map(content, parallel=parallel).cache("pets")


@pytest.fixture(autouse=True)
def _pets(folder):
    write("pets", PETS)


@pytest.mark.parametrize("layout", ["packed", "files", "stream"])
def test_its_files_are_sorted_members_that_stay_where_they_are(layout, root):
    write("pets", {".hidden": b"x", ".git/config": b"x", "__MACOSX/cat/a": b"x"})
    os.mkfifo("pets/pipe")
    found = list(members(layout=layout))
    assert list(map(content, found)) == sorted(PETS.items())
    assert [m.path for m in found] == [Path("pets", name).absolute() for name in sorted(PETS)]
    assert [m.size for m in found] == [len(PETS[m.name]) for m in found]
    assert len(list(root.glob("v1/*/*/record.json"))) == 1
    assert not any(b"woof" in path.read_bytes() for path in root.rglob("*") if path.is_file())


def test_links_are_followed():
    write("elsewhere", {"d.txt": b"tweet"})
    os.symlink("../elsewhere", "pets/bird")
    os.symlink("cat", "pets/kitten")
    os.symlink("dog/c.txt", "pets/link")
    more = {"bird/d.txt": b"tweet", "kitten/a.txt": b"purr\n", "link": PETS["dog/c.txt"]}
    assert list(pets()) == sorted((PETS | more).items())


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ({"pets/cat/up": ".."}, "pets/cat/up makes a loop"),
        ({"pets/out": ".."}, "pets/out makes a loop"),
        ({"pets/me": "me"}, "pets/me makes a loop"),
        ({"pets/cat/d": "../dog", "pets/dog/c": "../cat"}, "makes a loop"),
        ({"pets/lost": "gone"}, "pets/lost is broken: it leads to gone"),
    ],
)
def test_a_bad_link_is_named(links, message):
    for link, target in links.items():
        os.symlink(target, link)
    assert "is cold" in pets().explain()
    for use in (pets(), members()):
        with pytest.raises(CachepipeError, match=message):
            list(use)
    for link in map(Path, links):
        link.rename(link.with_name(f".{link.name}"))
    assert len(pets()) == len(PETS)


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        (lambda: Pipe(["pets"]).download().read_lines(), "is a folder, not a file. Put .extract()"),
        (
            lambda: Pipe([Source("pets", digest="0" * 64)]).download(),
            "only a file can have a digest",
        ),
        (lambda: members("empty"), "empty has no files"),
    ],
)
def test_misuse_is_explained(pipe, message):
    os.mkdir("empty")
    with pytest.raises(CachepipeError, match=message):
        list(pipe())


def test_it_is_identified_by_its_files_alone(root, hashed):  # noqa: F811
    assert warm(pets())[0].status == "built"
    before = snapshot(root)
    hashed.clear()
    assert warm(pets())[0].status == "hit"
    assert (hashed, snapshot(root)) == ([], before)
    shutil.copytree("pets", "copy")
    write("copy", {".DS_Store": b"x"})
    assert warm(pets("copy"))[0].status == "hit"
    os.rename("copy/z", "copy/y")
    assert pets("copy")[-1] == ("y", b"")


def test_an_edit_hashes_that_file_alone(hashed):  # noqa: F811
    warm(pets())
    hashed.clear()
    times = os.stat("pets/cat/a.txt")
    write("pets", {"cat/a.txt": b"meow\n"})
    os.utime("pets/cat/a.txt", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "the source pets changed" in pets().explain()
    hashed.clear()
    assert dict(pets())["cat/a.txt"] == b"meow\n"
    assert hashed == ["a.txt"]
    os.remove("pets/z")
    assert (len(pets()), hashed) == (3, ["a.txt"])


def test_a_cache_inside_the_folder_is_left_out(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_ROOT", "pets/cache")
    assert [warm(pets())[0].status for _ in range(2)] == ["built", "hit"]


def test_the_stages_of_an_archive_work_after_it():
    Path("list.txt").write_text("C.TXT\nA.TXT\n")
    renamed = members(
        filepath_fn=lambda name: name.rpartition("/")[2].upper() if "/" in name else None
    )
    assert [m.name for m in renamed] == ["B.TXT", "A.TXT", "C.TXT"]
    assert next(iter(renamed)).path.name == "b.txt"
    lines = renamed.filter_by_manifest(Manifest("list.txt")).read_lines(with_name=True)
    assert list(lines.cache("lines")) == [("A.TXT", "purr"), ("C.TXT", "woof"), ("C.TXT", "woof")]
    with pytest.raises(CachepipeError, match="would both need the path 'same'"):
        list(members(filepath_fn=lambda name: "same"))


def test_archives_in_it_can_be_extracted():
    write("tars", {"a/one.tgz": tar_of({"x": b"1"}), "b/one.tgz": tar_of({"x": b"2"})})
    assert list(members("tars").extract().map(content).cache("x")) == [("x", b"1"), ("x", b"2")]


def test_each_folder_is_a_kept_shard(calls):  # noqa: F811
    def parse(member):
        calls(member.name)
        return member.read()

    write("more", {"e": b"moo"})
    warm(members("pets").map(parse, parallel=True).cache("x"), jobs=1)
    calls.taken()
    warm(grown := members("pets", "more").map(parse, parallel=True).cache("x"), jobs=1)
    assert (calls.taken(), grown[-1]) == (["e"], b"moo")


def test_a_worker_is_sent_only_its_members_and_names_the_one_that_fails():
    write("pets", {f"many/{n:04}": b"" for n in range(500)})
    found = list(members())
    assert len(pickle.dumps(found[1])) < 1000
    assert content(pickle.loads(pickle.dumps(found[1]))) == ("cat/a.txt", b"purr\n")

    sent = pickle.dumps(Names(os.path.abspath("pets"), Store(), [m.name for m in found]))
    assert len(sent) < 1000
    assert pickle.loads(sent).at(2) == "dog/c.txt"
    os.remove("pets/cat/a.txt")
    assert pickle.loads(sent).at(2) == "number 3"


def test_an_exception_names_the_file():
    pipe = members(filepath_fn=lambda name: None if "cat" in name else name)
    with pytest.raises(ZeroDivisionError) as caught:
        list(pipe.map(lambda m: 1 / m.size))
    assert "member z of pets" in caught.value.__notes__[0]


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("edited", ["cat-2/b.txt", "dog/c.txt"])
def test_an_edit_during_a_build_caches_nothing(parallel, edited, root):
    def parse(member):
        if member.name == "cat/a.txt":
            write("pets", {edited: b"other"})
        return member.path.read_bytes()

    with pytest.raises(CachepipeError, match=f"{edited} .*changed"):
        warm(members().map(parse, parallel=parallel).cache("x"), jobs=1)
    assert not entries(root, "datasets") + entries(root, "shards")


@pytest.mark.parametrize("use", [lambda m: m.read(), lambda m: m.open().close(), lambda m: m.path])
def test_a_member_that_is_held_gives_its_bytes_or_an_error(use):
    member = next(iter(members()))
    os.utime("pets/cat-2/b.txt", (1, 1))
    use(member)
    write("pets", {"cat-2/b.txt": b"HISS\n"})
    with pytest.raises(CachepipeError, match=r"b\.txt has changed since its folder was listed"):
        use(member)


def test_rows_of_paths_follow_a_folder_that_moves():
    def paths(where):
        return members(where).map(lambda m: str(m.path)).cache("paths")

    assert paths("pets")[-1] == os.path.abspath("pets/z")
    os.rename("pets", "moved")
    assert paths("moved")[-1] == os.path.abspath("moved/z")


def test_a_function_may_open_any_number_of_files_beside_its_own():
    write("big", {f"{n}.{kind}": b"1" for n in range(1010) for kind in ("jpg", "cls")})
    images = members("big").filter(lambda m: m.name.endswith(".jpg"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(images.map(lambda m: m.path.with_suffix(".cls").read_text()).cache("x")) == 1010


def test_a_folder_that_a_function_reads_through_a_pipe_is_watched():
    def totals():
        return Pipe([0]).map(lambda _: sum(len(m.read()) for m in members())).cache("x")

    assert list(totals()) == [20]
    write("pets", {"z": b"1"})
    assert list(totals()) == [21]
    write("pets", {"dog/new": b"1"})
    assert list(totals()) == [22]


def test_a_git_lfs_pointer_is_refused_when_it_is_read():
    write("pets", {"big.bin": POINTER})
    assert len(members().filter(lambda m: m.name != "big.bin").map(content).cache("x")) == 4
    with pytest.raises(CachepipeError, match=r"big\.bin: it is a Git LFS pointer"):
        list(pets())


def test_a_name_need_not_be_utf_8():
    name = os.fsdecode(b"caf\xe9")
    write("latin", {name: b"1"})
    assert [list(map(content, members("latin"))) for _ in range(2)] == [[(name, b"1")]] * 2


def test_a_cold_build_lists_its_folder_once(monkeypatch):
    listed, files_in = [], listing.files_in
    monkeypatch.setattr(listing, "files_in", lambda *given: listed.append(1) or files_in(*given))
    assert list(pets()) == sorted(PETS.items()) and len(listed) == 1
