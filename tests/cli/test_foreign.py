"""No command deletes what it does not understand."""

import errno
import io
import json
import os
import shutil
from pathlib import Path

import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.keys import key_of
from cachepipe.store import EntryId, Store
from cachepipe.store.entry import record_checksum
from tests.support.files import entries

KEY = "0" * 32
REMOVALS = [
    "verify --repair",
    "prune",
    "prune d",
    "prune --before 0h",
    "prune --superseded",
    "prune --max-size 1",
]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def run_all_removals(cli, *options):
    for words in REMOVALS:
        cli(*words.split(), *options, status=None)


def numbers(count=2, root=None):
    return Pipe(range(count), root=root).cache("d")


@pytest.fixture
def remote(cli, server, monkeypatch):
    """Holds two builds of d, a URL's reference, an index of shards, and an upload under way."""
    len(numbers(1)), len(numbers(2))
    cli("push", "--remote", "bucket")
    with monkeypatch.context() as patch:
        patch.setenv("CACHEPIPE_REMOTE", "bucket")
        lines = Pipe([server.add("a.txt", b"a\n")]).download().read_lines().cache("lines")
        cachepipe.warm(lines, keep="nothing", jobs=1)
    (under_way := Path("bucket/v1/shards", KEY)).mkdir(parents=True)
    (under_way / f"{KEY}.{'a' * 12}.part").write_text("rows")
    return Path("bucket")


def test_a_remote_given_as_the_root_loses_nothing(cli, remote, monkeypatch):
    before = contents(remote)
    run_all_removals(cli, "--root", remote)
    with pytest.raises(CachepipeError, match="belongs to a remote cache"):
        len(numbers(root=remote))
    assert contents(remote) == before
    monkeypatch.setenv("CACHEPIPE_REMOTE", "bucket")
    assert list(Dataset.from_cache("d", root="trainer")) == [0, 1]


@pytest.mark.parametrize(("command", "status"), [("ls", 0), ("verify", 1)])
def test_a_remote_is_not_called_damaged(cli, remote, command, status):
    out = cli(command, "--root", remote, status=status).out
    assert "--repair" not in out and out.count("belongs to a remote cache") == 1
    found = cli(command, "--root", remote, "--json", status=status).json
    assert found["damaged"] == [] and {"d", "lines"} <= {e["name"] for e in found["foreign"]}
    assert ("lines (remote)" in out) == (command == "ls")


def test_a_dry_run_foresees_what_is_left(cli, remote):
    result = cli("prune", "d", "--dry-run", "--root", remote, "--json", status=1).json
    assert result["removed"] == [] and "remote cache" in result["failures"][0]


def rewrite(entry, is_signed, **fields):
    body = json.loads((entry / "record.json").read_text()) | fields
    del body["checksum"]
    body["checksum"] = record_checksum(body) if is_signed else "blake3:00"
    (entry / "record.json").write_text(json.dumps(body))


LATER = {
    "format": lambda entry: rewrite(entry, True, format=2),
    "format and checksum": lambda entry: rewrite(entry, False, format=2),
    "kind": lambda entry: rewrite(entry, True, kind="columns"),
    "files": lambda entry: rewrite(entry, True, files={"a": {"size": 1, "codec": "zstd"}}),
}


@pytest.mark.parametrize("change", LATER)
def test_a_later_releases_entry_stays(cli, root, change):
    len(numbers())
    [entry] = entries(root, "datasets")
    LATER[change](entry)
    before = contents(entry)
    run_all_removals(cli)
    with pytest.raises(CachepipeError, match="Upgrade cachepipe"):
        len(numbers())
    assert contents(entry) == before and "--repair" not in cli("ls").out


def test_a_flipped_bit_in_the_format_is_damage(cli, root):
    len(numbers())
    record = entries(root, "datasets")[0] / "record.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 3'))
    cli("verify", "--repair")
    assert entries(root, "datasets") == []


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
@pytest.mark.parametrize("failures", [1, 10**6])
def test_a_record_that_cannot_be_read_is_not_damage(cli, root, monkeypatch, code, failures):
    len(numbers())
    before, real_open, left = contents(root), io.open, iter(range(failures))

    def failing(path, *args, **options):
        if str(path).endswith("/record.json") and next(left, None) is not None:
            raise OSError(code, os.strerror(code), str(path))
        return real_open(path, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(io, "open", failing)
        patch.setattr("builtins.open", failing)
        cli("verify", "--repair", status=None)
        if failures > 1:
            run_all_removals(cli)
            with pytest.raises(CachepipeError, match=os.strerror(code)):
                len(numbers())
    assert contents(root) == before


def test_a_persons_files_stay_wherever_they_are(cli, root, folder):
    len(numbers(1)), len(numbers(2))
    with_notes, moved = entries(root, "datasets")
    shutil.move(moved, folder / "other-disk")
    moved.symlink_to(folder / "other-disk")
    (unmounted := moved.with_name("1" * 32)).symlink_to(folder / "absent")
    places = [f"datasets/{with_notes.name}/notes.txt", f"datasets/{KEY}/thesis.tex"]
    places += [f"downloads/{KEY}", f"columns/{KEY}/record.json", f"../v2/datasets/{KEY}/a"]
    places += ["locks/poetry.lock", "tmp/backup.tar.1.202401011200"]
    for path in (root / "v1" / place for place in places):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (1, 1))
    before = contents(root) | contents("other-disk")
    run_all_removals(cli)
    assert contents(root) | contents("other-disk") == before
    assert moved.is_symlink() and unmounted.is_symlink()
    assert "notes.txt" in cli("prune", "d", status=1).err


def test_a_rebuild_moves_a_persons_file_aside(root):
    len(numbers())
    [entry] = entries(root, "datasets")
    (entry / "notes.txt").write_text("mine")
    next(entry.glob("*.arrow")).unlink()
    assert list(numbers()) == [0, 1]
    assert [path.read_text() for path in root.rglob("notes.txt")] == ["mine"]


def test_a_dataset_that_stays_keeps_the_files_that_its_rows_name(cli, root, server):
    source = server.add("a.txt", b"a")
    [path] = Pipe([source]).download().map(lambda file: str(file.path)).cache("d")
    (entries(root, "datasets")[0] / "notes.txt").write_text("mine")
    run_all_removals(cli)
    assert Path(path).read_text() == "a"


def test_a_key_that_leads_out_of_the_cache_removes_nothing(root):
    len(numbers())
    (outside := root / key_of("mine")).mkdir()
    store = Store()
    with pytest.raises(CachepipeError, match="no entry"):
        store.discard(store.folder(EntryId("datasets", f"../../{outside.name}")))
    assert outside.exists()


def test_an_older_releases_build_is_marked_and_supersedes_none(cli, root):
    len(numbers(1)), len(numbers(2))
    ours, later = (Path(each["path"]) for each in cli("ls", "--json").json["datasets"])
    meta = json.loads((later / "record.json").read_text())["meta"]
    meta["made_by"] |= {"cachepipe": "0.2.0", "stages": ["read_parquet()"]}
    rewrite(later, True, meta=meta)
    assert [bool(each["doubt"]) for each in cli("ls", "--json").json["datasets"]] == [False, True]
    assert cli("ls").out.count("may be wrong") == 1
    cli("prune", "--superseded")
    assert entries(root, "datasets") == [ours]
