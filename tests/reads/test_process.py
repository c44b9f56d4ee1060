"""Environment variables that only the data names, and `hash`, which differs between processes."""

import builtins
import dataclasses
import os
import string

import pytest

from cachepipe import CachepipeError, Pipe
from cachepipe.keys import process_inputs
from tests.support.files import run_python

READERS = {
    "expandvars": lambda name: os.path.expandvars(f"${name}"),
    "subscript": lambda name: os.environ[name] if name in os.environ else "unset",  # noqa: SIM401
    "getenv": lambda name: os.getenv(name, "unset"),
    "template": lambda name: string.Template(f"${name}").safe_substitute(os.environ),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_variable_that_an_item_names_is_an_input(read, monkeypatch, root):
    def dataset(**options):
        return Pipe(["A_FOLDER"]).map(read, **options).cache("x")

    assert list(dataset()) == [read("A_FOLDER")]
    for value in ("one", "two"):
        monkeypatch.setenv("A_FOLDER", value)
        assert "the environment variable A_FOLDER changed" in dataset().explain()
        assert list(dataset()) == [value]
        assert dataset().is_warm()
    assert not any("A_FOLDER/" in path.read_text() for path in root.rglob("record.json"))


def test_expandvars_itself_may_be_the_stage(monkeypatch):
    for value in ("one", "two"):
        monkeypatch.setenv("A_FOLDER", value)
        assert list(Pipe(["$A_FOLDER"]).map(os.path.expandvars).cache("x")) == [value]


@pytest.mark.parametrize(
    "copy", [lambda: dict(os.environ), lambda: os.environ.copy(), lambda: [*os.environ.items()]]
)
def test_a_copy_of_the_whole_environment_is_no_input(copy, monkeypatch):
    pipe = Pipe([0]).map(lambda _: bool(copy()))
    monkeypatch.setenv("UNRELATED", "one")
    len(pipe.cache("x"))
    monkeypatch.setenv("UNRELATED", "two")
    assert pipe.cache("x").is_warm()


def test_under_key_a_variable_that_is_changed_or_unset_is_refused(monkeypatch):
    def rows(**options):
        return list(Pipe([0]).map(lambda _: os.getenv("A_MODE"), key=1, **options).cache("x"))

    monkeypatch.setenv("A_MODE", "one")
    assert rows() == ["one"]
    for change in (lambda: monkeypatch.setenv("A_MODE", "2"), lambda: monkeypatch.delenv("A_MODE")):
        change()
        with pytest.raises(CachepipeError, match="A_MODE"):
            rows()
        assert rows(ignore="A_MODE") == ["one"]


@dataclasses.dataclass(frozen=True)
class Word:
    text: str


@pytest.fixture
def no_hash_seed(monkeypatch):
    monkeypatch.setattr(process_inputs, "hash_seed", lambda: None)


@pytest.mark.parametrize(
    "bucket", [hash, lambda w: hash(w) % 9, lambda w: hash((1, w)), lambda w: hash(Word(w))]
)
def test_hash_of_text_is_refused_in_a_build(bucket, no_hash_seed):
    real = builtins.hash
    with pytest.raises(CachepipeError, match=r"zlib\.crc32.*PYTHONHASHSEED"):
        len(Pipe(["rain"]).map(bucket).cache("x"))
    assert builtins.hash is real
    assert list(Pipe(["rain"]).map(bucket)) == [bucket("rain")]


def test_hash_of_numbers_and_in_sets_is_not(no_hash_seed):
    assert list(Pipe(["rain"]).map(lambda w: hash(len({Word(w), w}))).cache("x")) == [2]


def test_a_hash_seed_is_in_the_key_of_code_that_calls_hash(monkeypatch):
    program = "from cachepipe import Pipe\n"
    program += "print(Pipe(['a']).map(lambda w: hash(w)).cache('x')[0] == hash('a'))"
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert run_python(program).strip() == "True"
