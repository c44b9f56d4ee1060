"""Who can reach a cache's folders, and what a file's name can do to a terminal."""

import logging
import os
import stat
import time
import traceback

import pytest

from cachepipe import CachepipeError, Pipe, progress
from cachepipe.store import Store
from tests.support.files import tar_of

NAME = "a\x1b[2J\x9b\u202e.txt"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def members(tmp_path):
    (tmp_path / "a.tgz").write_bytes(tar_of({f"in/{NAME}": b"\xff"}))
    return Pipe([tmp_path / "a.tgz"]).download().extract(layout="files")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def build(members):
    assert list(members.map(lambda member: member.size).cache("x")) == [1]


def test_the_default_root_is_its_owners_alone(members, tmp_path, monkeypatch):
    monkeypatch.delenv("CACHEPIPE_ROOT")
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    build(members)
    assert mode(Store().root) == mode(tmp_path / "home") == 0o700


def test_a_named_root_follows_the_umask(members, root):
    build(members)
    assert {mode(path) for path in (root, *root.rglob("*")) if path.is_dir()} == {0o755}


@pytest.mark.parametrize("shared", [0o2775, 0o2770])
def test_folders_under_a_groups_root_take_its_mode(members, root, shared):
    root.mkdir()
    root.chmod(shared)
    build(members)
    assert {mode(path) for path in root.rglob("*") if path.is_dir()} == {shared}


def is_harmless(text):
    return "a\\x1b[2J" in text and text.replace("\n", "").isprintable()


def test_a_name_is_escaped_in_a_traceback(members):
    for pipe in (members.map(int), members.read_lines()):
        with pytest.raises((TypeError, CachepipeError)) as raised:
            list(pipe)
        assert is_harmless("".join(traceback.format_exception(raised.value)))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_name_is_escaped_in_progress(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    with progress.meter(NAME, "B") as advance:
        advance(1)
        time.sleep(0.6)
    assert is_harmless(capsys.readouterr().err.replace("\r", ""))


def test_a_name_is_escaped_in_the_log(tmp_path, caplog):
    (tmp_path / NAME).write_bytes(tar_of({"a": b""}))
    with caplog.at_level(logging.DEBUG, "cachepipe"):
        list(Pipe([tmp_path / NAME]).download().extract())
    assert is_harmless(caplog.text)
