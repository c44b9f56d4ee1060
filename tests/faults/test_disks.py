"""Disks that are shared, read-only or full."""

import gc
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from cachepipe import CachepipeError
from cachepipe.store import Store
from cachepipe.store.locks import owner
from cachepipe.store.upkeep.maintenance import prune, verify
from tests.faults.news import ROWS, finish, news, start
from tests.support.files import entries, snapshot

GROUP = 54321


def as_user(uid, code, url, root, umask=0o002):
    """Run `code` as another user, who may not be able to read Python's files: so import first."""
    if os.getuid():
        pytest.skip("only root can act as another user")
    preamble = f"""
        import os, tempfile
        from cachepipe import CachepipeError
        from cachepipe.store import Store
        from cachepipe.store.upkeep.maintenance import prune
        url, root = sys.argv[1:]
        with tempfile.TemporaryDirectory() as scratch:
            list(news(url, scratch))
        os.setgroups([{GROUP}]), os.setgid({uid}), os.setuid({uid}), os.umask({umask})
        try:
            {code}
        except CachepipeError as error:
            print(error)
    """
    return finish(start(preamble, url, root))


@pytest.fixture
def team_root():
    """A group's folder. pytest's own are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        if os.getuid() == 0:
            os.chown(folder, 0, GROUP)
        os.chmod(folder, 0o2775)
        yield Path(folder)


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_every_file_folder_and_lock_follows_the_umask(url, store, umask):
    before = os.umask(umask)
    try:
        list(news(url, pinned=False, layout="files"))
        with store.lock(store.ids("datasets")[0], "x"), store.staging("work"):
            paths = [store.root, *store.root.rglob("*")]
            modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}
    finally:
        os.umask(before)
    assert any(path.suffix == ".lock" for path in paths)
    assert modes == {(True, 0o777 & ~umask), (False, 0o666 & ~umask)}


@pytest.mark.slow
def test_a_second_user_reads_adds_and_prunes(url, team_root):
    assert as_user(50001, "print(list(news(url, root)) == ROWS)", url, team_root) == "True\n"
    second = (
        "print(news(url, root).is_warm(), list(news(url, root, name='more')) == ROWS, "
        "prune(Store(root), ['news']).failures, prune(Store(root)).failures)"
    )
    assert as_user(50002, second, url, team_root) == "True True [] []\n"
    files = [path for path in team_root.rglob("*") if path.is_file()]
    assert {(path.stat().st_uid, path.parent.parent.name) for path in files} == {
        (50002, "datasets")
    }


def test_a_partial_that_another_user_left_closed_does_not_block(server, url, team_root):
    data = server.routes["/home.tgz"]
    server.add(
        "home.tgz", lambda h: h.reply(403) if "Range" in h.headers else h.send_file(data, most=999)
    )
    before = os.umask(0o002)
    try:
        with pytest.raises(CachepipeError):
            list(news(url, team_root))
    finally:
        os.umask(before)
    # The failure may have stopped the other archive's download midway, which leaves a partial too.
    for left in filter(owner.owner_is_gone, Store(team_root).work()):
        for path in (left, *left.rglob("*")):
            path.chmod(path.stat().st_mode & ~0o022)
    server.add("home.tgz", data)
    assert as_user(50002, "print(list(news(url, root)) == ROWS)", url, team_root) == "True\n"
    *_, last = (request for request in server.requests if request.path == "/home.tgz")
    assert last.headers["Range"] == "bytes=999-"


def test_a_cache_that_this_user_may_only_read(url, team_root):
    team_root.chmod(0o755)
    list(news(url, team_root, pinned=False))
    before = snapshot(team_root)
    code = (
        "print(list(news(url, root, pinned=False)) == ROWS, len(prune(Store(root)).failures)); "
        "len(news(url, root, name='more'))"
    )
    hit, miss = as_user(50002, code, url, team_root).splitlines()
    assert hit == "True 8"
    assert str(team_root) in miss and "CACHEPIPE_ROOT" in miss
    assert snapshot(team_root) == before


def test_a_read_only_mount(url, small_disk):
    root, remount = small_disk
    list(news(url, root, pinned=False))
    remount("ro")
    assert list(news(url, root, pinned=False)) == ROWS
    with pytest.raises(CachepipeError, match=f"{root}.*Read-only.*CACHEPIPE_ROOT"):
        list(news(url, root, name="more"))


def test_a_root_that_is_a_file(url, tmp_path):
    (root := tmp_path / "file").write_text("mine")
    with pytest.raises(CachepipeError, match=f"{root}.*CACHEPIPE_ROOT"):
        list(news(url, root))


@pytest.mark.parametrize(
    ("option", "amounts", "layout"),
    [
        ("size={}k", range(4, 2000, 68), "packed"),
        ("size={}k", range(4, 2000, 172), "files"),
        ("nr_inodes={}", range(2, 200, 4), "packed"),
    ],
)
@pytest.mark.slow
def test_a_disk_that_fills_at_each_stage(url, small_disk, option, amounts, layout):
    disk, remount = small_disk
    store, reached = Store(disk / "cache"), set()
    for amount in amounts:
        shutil.rmtree(store.root, ignore_errors=True)
        gc.collect()  # a file takes room for as long as it is mapped
        remount(option.format(amount))
        try:
            assert list(news(url, store.root, layout=layout)) == ROWS
            break
        except CachepipeError as error:
            assert "The disk is full" in str(error)
        assert verify(store).faults == entries(store.root, "datasets") == []
        reached.add(tuple(bool(store.ids(k)) for k in ("downloads", "extractions", "shards")))
        remount("size=8m,nr_inodes=1000")
        assert list(news(url, store.root, layout=layout)) == ROWS
        prune(store)
    # A dataset links its shards' files, so after them it needs inodes but hardly any bytes.
    assert {(False, False, False), (True, True, option.startswith("nr_inodes"))} < reached


def test_a_limit_on_file_size_at_each_stage(url, root):
    limited = """
        import resource
        from cachepipe import CachepipeError
        from cachepipe.pipe.dataset import cached_of
        from cachepipe.store import Store
        sys.dont_write_bytecode = True
        for step, most in enumerate((30_000, 100_000, 50_000)):  # under a download, a pack, a shard
            if step == 2:
                resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, resource.RLIM_INFINITY))
                list(Pipe(cached_of(news(sys.argv[1])).sources()[:2]).download().extract())
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
            try:
                len(news(sys.argv[1]))
            except CachepipeError as error:
                print("disk is full" in str(error), len(Store().ids("extractions")))
    """
    assert finish(start(limited, url)).splitlines() == ["True 0", "True 0", "True 2"]
    assert entries(root, "datasets") == []
    assert list(news(url)) == ROWS


def test_a_build_lets_go_of_its_inputs_without_the_garbage_collector(url, store):
    gc.disable()
    try:
        assert list(news(url)) == ROWS
        assert prune(store).in_use == []
    finally:
        gc.enable()
    assert store.ids("manifests") == []
