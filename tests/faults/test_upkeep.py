import os
import time

import pytest

from cachepipe import CachepipeError, Dataset, Manifest, Pipe
from cachepipe.store.locks import owner
from cachepipe.store.upkeep.inventory import inventory
from cachepipe.store.upkeep.maintenance import prune, verify
from tests.faults.news import FILES, ROWS, finish, news, parse, start
from tests.support.files import entries, snapshot

KEY = "0" * 32


def kinds(store):
    return {folder.name for folder in store.base.iterdir() if any(folder.iterdir())}


def names(store):
    return [lineage.dataset.name for lineage in inventory(store).datasets]


def test_a_cache_that_does_not_exist_is_not_made(store):
    assert inventory(store) == ([], [], [], [], [], [], 0)
    assert verify(store, repair=True) == (0, 0, [])
    assert prune(store) == ([], [], 0, [])
    assert not store.root.exists()


def test_inventory_says_what_came_from_what(server, url, store):
    list(news(url).map(len).cache("lengths"))
    list(Pipe([server.pinned("loose.txt", b"loose")]).download())
    found = inventory(store)
    lengths, train = found.datasets
    assert {e.name: e.size for e in train.inputs if e.id.kind == "downloads"} == {
        name: len(data) for name, data in FILES.items()
    }
    assert {e.id for e in lengths.inputs} == {e.id for e in (train.dataset, *train.inputs)}
    assert [entry.name for entry in found.unused] == ["loose.txt"]
    assert found.size == sum(p.stat().st_size for p in store.root.rglob("*") if p.is_file())

    next(train.dataset.folder.glob("*.arrow")).unlink()
    assert [fault.name for fault in inventory(store).damaged] == ["news/train"]


@pytest.mark.parametrize("pinned", [True, False])
def test_prune_leaves_datasets_warm_and_says_what_it_freed(server, url, store, pinned):
    list(news(url, pinned=pinned))
    size, before = inventory(store).size, snapshot(store.root)
    foreseen = prune(store, dry_run=True)
    assert snapshot(store.root) == before
    assert prune(store) == foreseen
    assert foreseen.freed == size - inventory(store).size > 0
    assert kinds(store) == ({"datasets"} if pinned else {"datasets", "references"})
    server.stop()
    assert list(news(url, pinned=pinned)) == ROWS


def test_prune_keeps_what_no_finished_dataset_came_from(server, store):
    first, second = server.pinned("1.txt", b"one"), server.pinned("2.txt", b"two")
    del server.routes["/2.txt"]
    dataset = Pipe([first, second]).download().read_lines().cache("lines")
    with pytest.raises(CachepipeError, match="404"):
        list(dataset)
    assert prune(store).removed == []
    assert kinds(store) == {"downloads", "shards"}


def test_prune_by_name_takes_only_what_no_other_dataset_came_from(url, store):
    for name in ("news/train", "news/val", "newsletter"):
        list(news(url, name=name, pinned=False))
    assert [r.name for r in prune(store, ["NEWS"]).removed] in (
        ["news/train", "news/val"],
        ["news/val", "news/train"],
    )
    assert news(url, name="newsletter", pinned=False).is_warm()
    prune(store, "newsletter")
    assert kinds(store) == set()


def test_an_unknown_name_removes_nothing(url, store):
    list(news(url))
    with pytest.raises(ValueError, match="Did you mean 'news'"):
        prune(store, ["news/train", "nwes"])
    with pytest.raises(ValueError, match="no dataset named ''"):
        prune(store, [""])
    assert names(store) == ["news/train"]


def test_prune_by_date_and_name(store):
    list(Pipe([1]).cache("a")), list(Pipe([1]).cache("b"))
    between = time.time()
    list(Pipe([2]).cache("a"))
    prune(store, ["a"], before=between)
    assert names(store) == ["a", "b"] and Pipe([2]).cache("a").is_warm()
    prune(store, before=between)
    assert names(store) == ["a"]


def test_a_parent_and_its_child_go_only_when_named(server, url, store):
    def child():
        return news(url, pinned=False).map(len).cache("child")

    list(child())
    prune(store)
    assert names(store) == ["child", "news/train"]
    prune(store, ["news"])
    server.stop()
    assert list(child()) == [2] * len(ROWS)


def test_a_file_with_two_names_is_freed_by_the_last(store, tmp_path):
    list(Dataset.from_arrays(x=list(range(10_000))).cache("x"))
    [file] = entries(store.root, "datasets")[0].glob("*.arrow")
    left = store.tmp / owner.released_name(KEY)
    left.mkdir()
    os.link(file, left / "one"), os.link(file, left / "two")
    assert inventory(store).size < 2 * file.stat().st_size
    assert prune(store, dry_run=True).freed == 0
    size = file.stat().st_size
    assert prune(store, ["x"]).freed < size
    assert prune(store).freed == size


def test_a_persons_files_are_never_removed(server, url, store, tmp_path):
    by_hand = store.root / "datasets" / "home.tgz"
    theirs = [by_hand, *(store.base / k / "mine" / "x" for k in ("tmp", "downloads", "locks"))]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_bytes(FILES["home.tgz"])
        os.utime(path, (1, 1)), os.utime(path.parent, (1, 1))
    (store.tmp / owner.released_name(KEY)).symlink_to(by_hand.parent)
    assert list(news(url)) == ROWS and server.count("home.tgz") == 0
    prune(store), verify(store, repair=True), prune(store, ["news"])
    assert all(path.exists() for path in theirs)


def test_work_is_removed_only_once_its_owner_is_gone(store):
    worker = start(f"""
        from cachepipe.store import EntryId, Store
        with Store().lock(EntryId("datasets", {KEY!r}), "x"), Store().staging({KEY!r}) as staging:
            staging.write("part", b"12345")
            print(flush=True)
            input()
    """)
    worker.stdout.readline()
    assert prune(store).removed == []
    assert [work[1:] for work in inventory(store).unfinished] == [(5, False)]
    worker.kill(), worker.communicate()
    assert [(r.kind, r.freed) for r in prune(store).removed] == [("unfinished", 5), ("locks", 0)]
    assert kinds(store) == set()


def test_another_machines_work_is_left_until_it_has_lain_still_for_a_day(store):
    work = store.tmp / f"{KEY}.0123456789abcdef.999999.{'a' * 12}"
    work.mkdir(parents=True)
    (work / "part").write_bytes(b"x")
    os.utime(work, (1, 1))
    assert prune(store).removed == []
    os.utime(work / "part", (1, 1))
    assert [removal.path for removal in prune(store).removed] == [work]


def test_without_proc_a_dead_owner_is_still_told_from_a_living_one(store):
    without_proc = f"""
        import os, pathlib
        from cachepipe.store import Store
        from cachepipe.store.locks import owner
        from cachepipe.store.upkeep.maintenance import prune
        owner._BOOT_ID, owner._PID_NAMESPACE = pathlib.Path("/absent"), "/absent"
        import uuid; uuid.getnode = lambda: 1  # a container may have no network card
        with Store().staging({KEY!r}):
            print(len(prune(Store()).removed), flush=True)
            os._exit(0)
    """
    assert [finish(start(without_proc)) for _ in range(2)] == ["0\n", "1\n"]


def test_readers_keep_their_rows_when_all_is_pruned_under_them(url, store):
    dataset = news(url)
    rows = iter(dataset)
    members = iter(Pipe([f"{url}/home.tgz"]).download().extract())
    first, _ = next(rows), next(members)
    prune(store, ["news"], force=True)
    assert store.ids("extractions") == store.ids("datasets") == []
    assert [first, *rows] == ROWS == list(dataset)
    assert [len(member.read()) for member in members] == [3000] * 39


def test_a_loose_member_that_was_pruned_is_a_clear_error(url, store):
    list(news(url, layout="files"))
    members = iter(Pipe([f"{url}/home.tgz"]).download().extract(layout="files"))
    member = next(members)
    prune(store)
    assert member.read()  # a plain prune keeps what is being read
    prune(store, before=float("inf"), force=True)
    with pytest.raises(CachepipeError, match="pruned while in use"):
        member.read()


def test_shards_left_by_a_builder_killed_after_publishing_are_pruned(url, store):
    finish(
        start(
            """
            import os
            from cachepipe.store import Store
            Store.discard = lambda *_: os._exit(0)
            len(news(sys.argv[1]))
            """,
            url,
        )
    )
    assert store.ids("shards") and names(store) == ["news/train"]
    prune(store)
    assert kinds(store) == {"datasets"}


def test_a_download_that_only_gave_a_digest_is_pruned_too(server, store):
    members = Pipe([server.pinned("home.tgz", FILES["home.tgz"])]).download().extract()
    for name in ("one", "twin"):
        manifest = Manifest(server.add(name, b"home/01.txt"))
        assert len(members.filter_by_manifest(manifest).map(parse).cache(name)) == 1
    prune(store)
    assert kinds(store) == {"datasets", "references"}


def test_a_date_alone_also_takes_old_entries_that_belong_to_no_dataset(server, store):
    old, used, new = (Pipe([server.pinned(name, name.encode())]).download() for name in "abc")
    list(old), list(used)
    between = time.time()
    list(used.read_lines().cache("lines")), list(new)
    assert prune(store, ["lines"], before=between).removed == []
    assert [removal.name for removal in prune(store, before=between).removed] == ["a"]
