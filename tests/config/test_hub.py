"""hf:// places, through huggingface_hub's own file system, against a stand-in on loopback."""

import sys

import pytest

from cachepipe import CachepipeError, Pipe, Source, load, warm
from cachepipe.cli import main
from cachepipe.sources.net import commits, hosts
from tests.support.files import snapshot
from tests.support.hub import Hub

pytest.importorskip("huggingface_hub", reason="the extra cachepipe[hf] is not installed")

PLACE = "hf://datasets/grove/trees"
CARD = b"""---
configs:
- config_name: en
  default: true
  data_files:
  - {split: train, path: en/train-*}
  - {split: test, path: en/held out.jsonl}
- config_name: de
  data_files: de/*
---
"""


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from huggingface_hub import HfFileSystem, constants

    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with Hub() as running:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, running.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", running.url)
        running.files = {
            ".gitattributes": b"*.parquet filter=lfs",
            "README.md": CARD,
            "en/train-0.jsonl": b'{"name": "oak"}\n',
            "en/train-1.jsonl": b'{"name": "elm"}\n',
            "en/train-2.jsonl": b"",
            "en/held out.jsonl": b'{"name": "yew"}\n',
            "de/all.jsonl": b'{"name": "Eiche"}\n',
        }
        running.repos["grove/trees"] = {"main": running.files}
        yield running
    HfFileSystem.clear_instance_cache()


def names(dataset):
    return [row["name"] for row in dataset]


def command(*args):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, args)))
    assert exit.value.code == 0


def test_subsets_splits_folders_files_and_patterns(hub):
    assert names(load(PLACE, "train")) == ["oak", "elm"]
    assert names(load(PLACE, "test")) == ["yew"]
    assert names(load(PLACE, subset="de")) == ["Eiche"]
    assert names(load(f"{PLACE}/de/")) == ["Eiche"]
    assert names(load(f"{PLACE}/en/train-1.jsonl")) == ["elm"]
    assert names(load(f"{PLACE}/en/train-*.jsonl")) == ["oak", "elm"]
    assert list(Pipe(Source.glob(f"{PLACE}/**/all.*")).download().read_jsonl()) == [
        {"name": "Eiche"}
    ]


@pytest.mark.parametrize("revision", ["v1", "refs/convert/parquet"])
def test_a_revision_is_another_dataset(hub, revision):
    hub.repos["grove/trees"][revision] = {"data/train.jsonl": b'{"name": "ash"}\n'}
    assert names(load(PLACE, "train")) == ["oak", "elm"]
    assert names(load(f"{PLACE}@{revision}", "train")) == ["ash"]


def test_a_hit_makes_no_request_and_no_write_even_after_a_prune(hub, root):
    len(load(PLACE, "train"))
    command("prune")
    hub.requests.clear()
    before = snapshot(root)
    assert names(load(PLACE, "train")) == ["oak", "elm"]
    assert (hub.requests, snapshot(root)) == ([], before)


def test_a_push_carries_the_listing(hub, tmp_path, monkeypatch):
    command("warm", PLACE, "--split", "train")
    command("push", PLACE, "--split", "train", "--remote", tmp_path / "team")
    hub.requests.clear()
    monkeypatch.setenv("CACHEPIPE_REMOTE", str(tmp_path / "team"))
    assert names(load(PLACE, "train", root=tmp_path / "other")) == ["oak", "elm"]
    assert [request.path for request in hub.requests] == ["/api/datasets/grove/trees/revision/main"]


def test_a_refresh_sees_new_files_and_keeps_the_splits_apart(hub):
    train, test = load(PLACE, ("train", "test"))
    warm(train, test)
    hub.files["en/train-3.jsonl"] = b'{"name": "fir"}\n'
    assert names(load(PLACE, "train")) == ["oak", "elm"]
    warm(train, test, refresh=True)
    assert (names(train), names(test)) == (["oak", "elm", "fir"], ["yew"])
    hub.files["README.md"] = CARD.replace(b"en/train-*", b"en/train-0*")
    command("warm", "--refresh", PLACE)
    assert names(load(PLACE, "train")) == ["oak"]


def test_calls_of_the_api_do_not_grow_with_the_files(hub):
    hub.files.update({f"en/train-{n}.jsonl": b'{"name": "%d"}\n' % n for n in range(40)})
    assert len(load(PLACE, "train")) == 40
    assert sum(request.path.startswith("/api/") for request in hub.requests) < 20


def test_a_private_dataset_takes_a_token_which_goes_no_further(hub, root, monkeypatch):
    hub.token = "hf_wordsandwords"
    with pytest.raises(CachepipeError, match="private"):
        load(PLACE, "train")
    assert names(load(PLACE, "test", storage_options={"token": hub.token})) == ["yew"]
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert names(load(PLACE, "train")) == ["oak", "elm"]
    assert not any("Authorization" in request.headers for request in hub.storage.requests)
    stored = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    assert hub.token.encode() not in stored


def test_a_config_names_a_place_and_the_variable_of_its_token(hub, tmp_path, monkeypatch):
    hub.token = "hf_wordsandwords"
    config = tmp_path / "data.toml"
    config.write_text(
        f'[[datasets]]\nname = "{PLACE}"\n'
        'args = { subset = "de", storage_options.token.env = "TREES_TOKEN" }'
    )
    with pytest.raises(CachepipeError, match="TREES_TOKEN, which is unset"):
        load(PLACE, config=config)
    monkeypatch.setenv("TREES_TOKEN", hub.token)
    assert names(load(PLACE, config=config)) == ["Eiche"]
    monkeypatch.delenv("TREES_TOKEN")
    assert names(load(PLACE, config=config)) == ["Eiche"]


@pytest.mark.parametrize(
    ("place", "said"),
    [
        ("hf://datasets/grove/shrubs", "repository not found"),
        (f"{PLACE}@v9", "revision not found"),
        (f"{PLACE}/fr", "not found"),
    ],
)
def test_what_is_absent_is_named(hub, place, said):
    with pytest.raises(CachepipeError, match=said):
        load(place)


SPLITS = {"train.txt": b"oak\n", "test.txt": b"yew\n"}


@pytest.mark.parametrize("ending", ["", "/*.txt", "/{train,test}.txt", "@v1", "@refs/pr/1/*.txt"])
@pytest.mark.parametrize("prefix", ["", "simplecache::"])
def test_a_branch_that_moves_between_two_splits_leaks_no_row(hub, prefix, ending):
    files = dict(SPLITS)
    hub.repos["grove/trees"] = dict.fromkeys(("main", "v1", "refs/pr/1"), files)
    place = prefix + PLACE + ending
    assert list(load(place, "train")) == ["oak"]
    files.update({"train.txt": b"yew\n", "test.txt": b"oak\n"})
    assert list(load(place, "test")) == ["yew"]
    command("warm", "--refresh", place)
    assert [list(split) for split in load(place, ("train", "test"))] == [["yew"], ["oak"]]


def test_a_new_commit_costs_only_the_files_that_changed(hub):
    files = {"a.txt": b"oak", "b.bin": b"elm", "c.txt": b"yew"}
    hub.repos["grove/trees"] = {"main": files}

    def fetched():
        hub.storage.requests.clear()
        contents = [file.read() for file in Pipe(Source.glob(f"{PLACE}/*")).download()]
        assert contents == list(files.values())
        return len(hub.storage.requests)

    assert len(list(Pipe([f"{PLACE}/a.txt"]).download())) == 1  # by its branch
    assert fetched() == 2
    files["c.txt"] = b"fir"
    command("warm", "--refresh")
    assert fetched() == 1


@pytest.mark.parametrize("place", [PLACE, PLACE + "/{train,test}.txt"])
def test_a_place_with_no_commit_serves_offline_and_gets_one_online(hub, place, monkeypatch):
    hub.repos["grove/trees"] = {"main": (files := dict(SPLITS))}
    with monkeypatch.context() as patch:
        patch.setattr(commits, "may_move", lambda url: False)
        assert list(load(place, "train")) == ["oak"]
    files.update({"train.txt": b"yew\n", "test.txt": b"oak\n"})
    with monkeypatch.context() as patch:
        patch.setenv("CACHEPIPE_OFFLINE", "1")
        assert list(load(place, "train")) == ["oak"]
    assert [list(split) for split in load(place, ("test", "train"))] == [["oak"], ["yew"]]


def test_a_revision_may_be_a_storage_option(hub):
    hub.repos["grove/trees"] = {"main": {"a.txt": b"new"}, "next/v1": {"a.txt": b"old"}}
    options = {"revision": "next/v1"}
    for sources in (
        [Source(f"{PLACE}/a.txt", storage_options=options)],
        [Source(f"simplecache::{PLACE}/a.txt", storage_options={"hf": options})],
        Source.glob(f"{PLACE}/*", storage_options=options),
    ):
        assert [file.read() for file in Pipe(sources).download()] == [b"old"]
    assert list(load(PLACE, "train", storage_options=options)) == ["old"]
    with pytest.raises(CachepipeError, match="not the same"):
        load(f"{PLACE}@main", storage_options=options)


@pytest.mark.parametrize("use", [load, lambda file: Pipe([file]).download().read_jsonl()])
def test_the_rate_limit_of_the_api_is_waited_for(hub, use, monkeypatch):
    waits = []
    monkeypatch.setattr(hosts.Host, "pause", lambda host, seconds: waits.append(seconds))
    hub.refusals = [{"RateLimit": '"api";r=0;t=41'}] * 2
    assert names(use(f"{PLACE}/de/all.jsonl")) == ["Eiche"]
    assert set(waits) == {42}


@pytest.mark.parametrize("ending", ["", "/de/all.jsonl"])
def test_a_gated_dataset_says_how_to_get_in(hub, ending):
    hub.is_gated = True
    with pytest.raises(CachepipeError, match=r"gated.*HF_TOKEN"):
        list(load(PLACE + ending, "train"))


def test_a_missing_package_is_named_with_its_command(hub, monkeypatch):
    from fsspec.registry import _registry

    monkeypatch.delitem(_registry, "hf", raising=False)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for use in (lambda: load(PLACE), lambda: list(Pipe([f"{PLACE}/de/all.jsonl"]).download())):
        with pytest.raises(CachepipeError, match=r'pip install "cachepipe\[hf\]"'):
            use()
