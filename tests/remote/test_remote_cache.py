import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe, Source
from cachepipe.errors import CachepipeWarning
from cachepipe.pipe.dataset import cached_of
from cachepipe.remote import Remote
from cachepipe.remote.push import push_dataset
from cachepipe.store import FileInfo, Store
from cachepipe.store.entry import checksum_of
from tests.support.files import snapshot, tar_of
from tests.support.services import free_ports

ROWS = ["one", "two", "three"]


@pytest.fixture
def lines(server):
    source = server.pinned("a.tgz", tar_of({"a.txt": "\n".join(ROWS).encode()}))
    return lambda root: Pipe([source], root=root).download().extract().read_lines().cache("lines")


def push(dataset, url, force=False):
    cachepipe.warm(dataset)
    recipe = cached_of(dataset)
    return push_dataset(Store(recipe.root), recipe.entry(), Remote(url), force=force)


def status(dataset):
    return cachepipe.warm(dataset)[0].status


@pytest.fixture
def team(tmp_path, lines, server, monkeypatch):
    """A remote cache that holds `lines`, in use."""
    folder = tmp_path / "team"
    assert push(lines(tmp_path / "first"), folder)
    server.requests.clear()
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(folder))
    return folder


def rows_file(team):
    return next(p for p in team.glob("v1/datasets/*/*") if p.name != "record.json")


def test_a_miss_fetches_the_rows_and_nothing_before_them(team, lines, server, root):
    assert status(lines(root)) == "fetched"
    assert list(lines(root)) == ROWS
    assert not server.requests
    assert not (root / "v1" / "extractions").exists()


def test_a_hit_does_not_ask_the_remote(lines, server, root, monkeypatch):
    cachepipe.warm(lines(root))
    server.requests.clear()
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    assert status(lines(root)) == "hit"
    assert not server.requests


def test_a_web_server_with_no_listing_that_breaks_connections(
    team, lines, server, root, monkeypatch
):
    for path in filter(lambda path: path.is_file(), team.rglob("*")):
        data = path.read_bytes()
        server.add(f"team/{path.relative_to(team)}", lambda h, d=data: h.send_file(d, most=200))
    monkeypatch.setenv("CACHEPIPE_REMOTE", f"{server.url}/team?token=secret")
    assert status(lines(root)) == "fetched"
    assert list(lines(root)) == ROWS
    assert all(request.path.endswith("?token=secret") for request in server.requests)


def test_unpinned_urls_resolve_through_the_remote(server, tmp_path, root, monkeypatch):
    url = server.add("a.txt?token=secret", b"one\ntwo\nthree\n")

    def lines(root):
        return Pipe([url], root=root).download().read_lines().cache("lines")

    push(lines(tmp_path / "first"), tmp_path / "team")
    server.requests.clear()
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    assert list(lines(root)) == ROWS
    assert ["If-None-Match" in request.headers for request in server.requests] == [True]
    assert not any(b"secret" in p.read_bytes() for p in tmp_path.glob("team/v1/*/*/*"))


def test_a_second_push_writes_nothing(team, lines, tmp_path):
    before = snapshot(team)
    assert not push(lines(tmp_path / "first"), team)
    assert snapshot(team) == before


def test_an_interrupted_push_is_a_plain_miss_and_is_finished_by_the_next(team, lines, tmp_path):
    next(team.glob("v1/datasets/*/record.json")).unlink()
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert status(lines(tmp_path / "second")) == "built"
    assert push(lines(tmp_path / "second"), team)
    assert status(lines(tmp_path / "third")) == "fetched"


def test_a_push_that_fails_leaves_no_record(lines, tmp_path):
    dataset = lines(tmp_path / "first")
    cachepipe.warm(dataset)
    entry = cached_of(dataset).entry()
    target = tmp_path / "team" / "v1" / "datasets" / entry.id.key
    target.parent.mkdir(parents=True)
    target.write_text("a file where the entry's folder should go")
    with pytest.raises(CachepipeError, match="Cannot write to the remote cache"):
        push(dataset, tmp_path / "team")
    assert not list(tmp_path.glob("team/**/record.json"))


def test_readers_never_see_concurrent_pushes_half_done(team, lines, tmp_path):
    builds = [lines(tmp_path / f"builder-{n}") for n in range(3)]
    cachepipe.warm(builds)
    with (
        warnings.catch_warnings(action="error", category=UserWarning),
        ThreadPoolExecutor(4) as pool,
    ):
        pushes = [pool.submit(push, build, team, True) for build in builds * 10]
        statuses = {status(lines(tmp_path / f"reader-{n}")) for n in range(15)}
        assert all(each.result() for each in pushes)
    assert statuses == {"fetched"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes().replace(b"two", b"tw0")),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes() + b"more"),
        lambda path: path.unlink(),
        lambda path: path.with_name("record.json").write_text("<html>Sign in</html>"),
        lambda path: path.with_name("record.json").write_text("[" * 100_000),
    ],
    ids=["changed", "short", "long", "missing", "page", "nested"],
)
def test_damage_gives_a_warning_and_a_local_build(team, lines, root, tmp_path, damage):
    damage(rows_file(team))
    with pytest.warns(UserWarning, match="damaged entry"):
        assert status(lines(root)) == "built"
    assert list(lines(root)) == ROWS
    assert push(lines(root), team, force=True)
    assert status(lines(tmp_path / "third")) == "fetched"


@pytest.mark.parametrize(
    "forgery", ["../escaped", "/escaped", "part outside", "not arrow", "rows", "part_rows"]
)
def test_a_forged_record_is_refused(team, lines, root, tmp_path, forgery):
    entry = cached_of(lines(tmp_path / "first")).entry()
    (name,) = entry.meta["parts"]
    info = entry.files[name]
    files, meta = {name: info}, dict(entry.meta)
    if forgery == "part outside":
        meta["parts"] = [str(entry.folder / name)]
    elif forgery == "rows":
        meta["rows"] = 2
    elif forgery == "part_rows":
        meta["part_rows"] = [2]
    elif forgery == "not arrow":
        path = rows_file(team)
        path.write_bytes(b"text")
        files = {name: FileInfo(4, checksum_of(path))}
        path.rename(path.with_name(files[name].checksum))
    else:
        files, meta["parts"] = {forgery: info}, [forgery]
    next(team.glob("v1/datasets/*/record.json")).write_bytes(
        entry._replace(files=files, meta=meta).record()
    )
    with pytest.warns(UserWarning, match="damaged entry"):
        assert list(lines(root)) == ROWS
    assert not list(root.rglob("escaped"))


def test_an_unreachable_remote_warns_without_its_secret(lines, root, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", f"http://me:secret@127.0.0.1:{free_ports(1)[0]}/team")
    with pytest.warns(CachepipeWarning, match="cannot be read") as caught:
        assert list(lines(root)) == ROWS
    assert "secret" not in str(caught[0].message)


def test_offline_a_folder_still_serves_and_a_server_is_not_asked(
    team, lines, server, root, monkeypatch
):
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    assert status(lines(root)) == "fetched"
    shutil.rmtree(root)
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    with pytest.raises(CachepipeError, match="CACHEPIPE_OFFLINE"):
        len(lines(root))
    assert not server.requests


def test_offline_a_push_says_why_it_is_refused(lines, root, server, monkeypatch):
    cachepipe.warm(lines(root))
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    with pytest.raises(CachepipeError, match=r"Cannot push to .* CACHEPIPE_OFFLINE is set"):
        push(lines(root), server.url)


def test_a_file_systems_error_is_shown_without_its_token(lines, root):
    class Signing(fsspec.AbstractFileSystem):
        def cat_file(self, path):
            raise PermissionError("403 for https://store.invalid/team?sig=hunter2")

    fsspec.register_implementation("signing", Signing, clobber=True)
    with pytest.raises(CachepipeError, match="403 for") as raised:
        push(lines(root), "signing://team")
    assert "hunter2" not in str(raised.value)


def test_a_locally_damaged_dataset_is_not_pushed(lines, root, tmp_path):
    cachepipe.warm(lines(root))
    path = next(root.glob("v1/datasets/*/*.arrow"))
    path.write_bytes(path.read_bytes().replace(b"two", b"tw0"))
    with pytest.raises(CachepipeError, match="verify --repair"):
        push(lines(root), tmp_path / "team")
    assert not list(tmp_path.glob("team/**/record.json"))


def test_records_of_local_paths_stay_here(tmp_path, root):
    (tmp_path / "a.txt").write_text("one\n")
    push(Pipe([Source(tmp_path / "a.txt")]).download().read_lines().cache("a"), tmp_path / "team")
    records = [json.loads(path.read_text()) for path in tmp_path.glob("team/**/record.json")]
    kinds = sorted((record["kind"], record["name"]) for record in records)
    assert kinds == [("datasets", "a"), ("references", "a")]  # the second is the name's pointer
