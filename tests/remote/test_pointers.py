import json
import pickle
import shutil

import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.cli import main
from cachepipe.pipe.dataset import cached_of
from cachepipe.remote import Remote
from cachepipe.remote.pointers import pointer_id
from cachepipe.store import Entry, Store
from tests.remote.test_remote_cache import push
from tests.support.files import snapshot

from_cache = Dataset.from_cache


def build(rows, root=None, name="news/train"):
    dataset = Pipe(rows, root=root).cache(name)
    cachepipe.warm(dataset)
    return dataset


def key_of(dataset):
    return cached_of(dataset).key()


def run(*args):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, args)), prog_name="cachepipe")
    assert exit.value.code == 0


@pytest.fixture
def team(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    return tmp_path / "team"


@pytest.fixture
def builder(tmp_path):
    return tmp_path / "builder"


def test_the_only_build_is_opened_and_nothing_is_written(root):
    build([1, 2])
    before = snapshot(root)
    assert list(from_cache("news/train")) == [1, 2]
    assert snapshot(root) == before


def test_several_builds_are_listed_and_a_key_chooses():
    old, new = key_of(build([1])), key_of(build([1, 2]))
    with pytest.raises(CachepipeError, match=f"(?s)2 builds.*{new}  2 rows.*{old}.*'{new[:8]}'"):
        from_cache("news/train")
    assert list(from_cache("news/train", key=new[:8])) == [1, 2]
    assert list(from_cache("news/train", key=old.upper())) == [1]
    with pytest.raises(CachepipeError, match=f"(?s)begins with 0{{32}}.*{new}"):
        from_cache("news/train", key="0" * 32)


def test_digits_that_begin_two_keys_are_refused():
    firsts = [key_of(build([n]))[0] for n in range(17)]
    with pytest.raises(CachepipeError, match="more of its digits"):
        from_cache("news/train", key=max(firsts, key=firsts.count))


def test_wrong_names_and_keys_are_explained(root):
    with pytest.raises(CachepipeError, match="warm it first"):
        from_cache("news/train")
    assert not root.exists()
    build([1])
    with pytest.raises(CachepipeError, match="Did you mean 'news/train'"):
        from_cache("news")
    for key in ("", "../x", "a" * 33):
        with pytest.raises(ValueError, match="hex digits"):
            from_cache("news/train", key=key)
    with pytest.raises(TypeError, match="must be text"):
        from_cache("news/train", key=123)


def test_choosing_fetches_no_rows_and_the_choice_outlasts_the_pointer(team, builder, root):
    push(build([1], builder), team)
    running = from_cache("news/train")
    sent_to_worker = pickle.dumps(running)
    assert not running.is_warm() and "cold" in running.explain()
    assert not root.exists()
    push(build([2], builder), team)
    assert list(from_cache("news/train")) == [2]
    assert list(pickle.loads(sent_to_worker)) == list(running) == [1]


def test_a_key_finds_an_earlier_push_and_never_another_dataset(team, builder):
    old, other = build([1], builder), build([3], builder, "other")
    for each in (old, build([2], builder), other):
        push(each, team)
    assert list(from_cache("news/train", key=key_of(old)[:6])) == [1]
    with pytest.raises(CachepipeError, match=f"{key_of(old)}  pushed to"):
        from_cache("news/train", key=key_of(other))


def test_a_push_with_no_pointer_opens_by_key_or_after_the_advised_push(team, builder, tmp_path):
    entry = cached_of(build([1], builder)).entry()
    Remote(team).push(entry)
    assert list(from_cache("news/train", key=entry.id.key, root=tmp_path / "other")) == [1]
    with pytest.raises(CachepipeError, match="`cachepipe push news/train`"):
        from_cache("news/train")
    run("push", "news/train", "--root", builder)
    assert list(from_cache("news/train")) == [1]


def test_a_bare_push_never_moves_a_name_back_and_a_named_one_does(team, builder, tmp_path):
    build([1], stale := tmp_path / "stale")
    build([2], builder), build([3], builder)
    run("push", "--root", builder)
    before = snapshot(team)
    run("push", "--root", builder)
    assert snapshot(team) == before
    run("push", "--root", stale)
    assert list(from_cache("news/train")) == [3]
    run("push", "news", "--root", stale)
    assert list(from_cache("news/train")) == [1]


def test_a_pull_keeps_the_builders_time(team, builder):
    push(built := build([1], builder), team)
    assert cached_of(build([1])).entry().created == cached_of(built).entry().created


def test_a_child_has_the_key_that_the_builders_code_gives_it(team, builder):
    push(built := build([1], builder), team)
    assert key_of(Pipe(from_cache("news/train")).cache("c")) == key_of(Pipe(built).cache("c"))


def test_a_forged_pointer_is_an_error_and_a_push_replaces_it(team):
    push(built := build([1]), team)
    entry_id = pointer_id("news/train")
    path = team / "v1" / "references" / entry_id.key / "record.json"
    forged = Entry(Store().root, entry_id, "news/train", 0, {}, (), {"dataset": "../../x"})
    path.write_bytes(forged.record())
    with pytest.raises(CachepipeError, match="damaged entry"):
        from_cache("news/train")
    assert push(built, team)
    assert json.loads(path.read_text())["meta"]["dataset"] == key_of(built)


def test_a_pointer_to_rows_that_are_gone_says_so(team, builder):
    push(build([1], builder), team)
    shutil.rmtree(team / "v1" / "datasets")
    with pytest.raises(CachepipeError, match=r"The remote cache .* lacks it"):
        len(from_cache("news/train"))


def test_offline_the_remote_is_not_asked(server, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REMOTE", server.url)
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    with pytest.raises(CachepipeError, match="CACHEPIPE_OFFLINE"):
        from_cache("news/train")
    build([1])
    assert list(from_cache("news/train")) == [1]
    assert not server.requests
