"""A file that a function opens by itself decides the rows, so it is watched."""

import functools
import json
import linecache
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import cachepipe
from cachepipe import CachepipeWarning, Dataset, Manifest, Pipe, Source
from cachepipe.cli import main
from cachepipe.pipe.dataset import cached_of
from cachepipe.reads import digests
from cachepipe.store import Store
from cachepipe.store.upkeep.maintenance import prune
from tests.support.files import entries, run_python, snapshot, tar_of

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def vocab(_=None):
    return Path("vocab.txt").read_text()


def in_a_thread(_):
    texts = []
    thread = threading.Thread(target=lambda: texts.append(vocab()))
    thread.start(), thread.join()
    return texts[0]


def in_a_pool(_):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(Path("vocab.txt").read_text).result()


def by_descriptor(_):
    with os.fdopen(os.open(os.path.abspath("vocab.txt"), os.O_RDONLY)) as file:
        return file.read()


def for_update(_):
    with open("vocab.txt", "r+") as file:
        return file.read()


def one():
    return Pipe([1])


def archive():
    if not os.path.exists("a.tar"):
        Path("a.tar").write_bytes(tar_of({"1": b"1", "2": b"2"}, "w"))
    return Pipe(["a.tar"]).download()


def text_of(member):
    return member.read().decode()


def capturing():
    words = one().map(vocab).cache("words")
    return one().map(lambda _: words[0])


READERS = {
    "map": lambda: one().map(vocab),
    "parallel map": lambda: one().map(vocab, parallel=True),
    "key=": lambda: one().map(vocab, key=1),
    "batches": lambda: one().map(lambda batch: [vocab()], batch_size=2),
    "flat_map": lambda: one().flat_map(lambda _: (yield vocab())),
    "filter": lambda: Pipe(["1", "2"]).filter(lambda word: word == vocab()),
    "a library": lambda: one().map(lambda _: str(np.loadtxt("vocab.txt", int))),
    "a library's function": lambda: Pipe([Path("vocab.txt")]).map(Path.read_text),
    "r+": lambda: one().map(for_update),
    "os.open": lambda: one().map(by_descriptor),
    "a thread": lambda: one().map(in_a_thread),
    "a pool": lambda: one().map(in_a_pool),
    "an inner pipe": lambda: one().flat_map(lambda _: Pipe(["vocab.txt"]).download().read_lines()),
    "an inner dataset": lambda: one().flat_map(
        lambda _: Pipe(["vocab.txt"]).download().read_lines().cache("inner")
    ),
    "Dataset.map": lambda: one().cache("parent").map(vocab),
    "a mapped view": lambda: Dataset.from_arrays(n=[1, 2]).map(vocab)[:1],
    "a parent": lambda: Pipe(one().map(vocab).cache("parent")),
    "a grandparent": lambda: one().map(vocab).cache("a").map(str).cache("b").map(str),
    "a captured dataset": capturing,
    "filepath_fn": lambda: archive().extract(lambda n: n if n == vocab() else None).map(text_of),
    "name_fn": lambda: (
        archive()
        .extract()
        .filter_by_manifest(Manifest(write("list.txt", "x"), lambda _: vocab()))
        .map(text_of, parallel=True)
    ),
}


@pytest.mark.parametrize("kind", READERS)
def test_an_edit_rebuilds_and_the_old_content_hits_again(kind):
    for text, is_warm in [("1", False), ("1", True), ("2", False), ("2", True), ("1", True)]:
        write("vocab.txt", text)
        dataset = READERS[kind]().cache("x")
        assert dataset.is_warm() == is_warm
        assert list(dataset) == [text]
        prune(Store())


def test_one_key_never_names_two_sets_of_rows():
    write("vocab.txt", "old")
    old = one().map(vocab).cache("x")
    checkpoint = pickle.dumps(old[:])
    write("vocab.txt", "new")
    assert list(new := one().map(vocab).cache("x")) == ["new"]
    assert cached_of(new).key() != cached_of(old).key()
    assert list(pickle.loads(checkpoint)) == ["old"]


def test_a_hit_writes_nothing_and_hashes_only_a_file_whose_times_changed(root, monkeypatch):
    write("vocab.txt", "text")
    len(one().map(vocab).cache("x"))
    hashed, real = [], digests.checksum_of
    monkeypatch.setattr(digests, "checksum_of", lambda path: hashed.append(path) or real(path))

    def hit():
        digests.known.clear()  # as in a new process
        assert cachepipe.warm(one().map(vocab).cache("x"))[0].status == "hit"

    before = snapshot(root)
    hit()
    assert (hashed, snapshot(root)) == ([], before)
    os.utime("vocab.txt", (1, 1))
    hit(), hit()
    assert len(hashed) == 1


def test_a_file_that_is_absent_here_leaves_the_hit():
    write("vocab.txt", "text")
    len(one().map(vocab).cache("x"))
    os.unlink("vocab.txt")
    assert list(one().map(vocab).cache("x")) == ["text"]


def test_a_file_that_was_looked_for_in_vain_rebuilds_when_it_comes():
    def optional(_):
        try:
            return vocab()
        except FileNotFoundError:
            return "none"

    assert list(one().map(optional).cache("x")) == ["none"]
    assert one().map(optional).cache("x").is_warm()
    write("vocab.txt", "text")
    assert list(one().map(optional).cache("x")) == ["text"]
    os.unlink("vocab.txt")
    assert list(one().map(optional).cache("x")) == ["none"]


def test_a_database_is_watched():
    def count(_):
        with closing(sqlite3.connect("a.db")) as database:
            return database.execute("select count(*) from t").fetchone()[0]

    for rows in (1, 2):
        with closing(sqlite3.connect("a.db", isolation_level=None)) as database:
            database.executescript("create table if not exists t (n); insert into t values (0)")
        assert list(one().map(count).cache("x")) == [rows]
        assert one().map(count).cache("x").is_warm()


def test_a_folder_that_a_function_lists_and_writes_in_is_still_watched():
    def count(_):
        write("d/log", "x")
        return sum(name != "log" for name in os.listdir("d"))

    for files in (1, 2):
        write(f"d/{files}", "x")
        assert list(one().map(count).cache("x")) == [files]
        assert one().map(count).cache("x").is_warm()


def test_tracebacks_tokens_and_scratch_files_are_not_watched(tmp_path, monkeypatch):
    def busy(_):
        linecache.clearcache(), traceback.format_stack()
        Path(os.environ["HF_HOME"], "token").read_text()
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["sh", "-c", "for n in $(seq 600); do echo >$n; done"], cwd=folder)
            return sum(len(path.read_text()) for path in Path(folder).iterdir())

    monkeypatch.setenv("HF_HOME", str(tmp_path))
    write("token", "secret")
    assert list(dataset := Pipe([1, 2]).map(busy).cache("x")) == [600, 600]
    assert cached_of(dataset).entry().meta["made_by"]["files"] == {}


def test_a_module_that_an_earlier_dataset_imported_counts_for_the_next():
    program = """
    import importlib, cachepipe
    names = cachepipe.Pipe(["words"])
    first = names.map(lambda name: importlib.import_module(name).TEXT).cache("first")
    second = names.map(lambda name: importlib.import_module(name).TEXT * 2).cache("second")
    print(first.is_warm(), second.is_warm(), first[0], second[0])
    """
    for text in ("a", "bb"):
        write("words.py", f"TEXT = {text!r}")
        assert run_python(program) == f"False False {text} {text * 2}\n"


@pytest.mark.parametrize("kind", ["listdir", "glob", "listing"])
def test_a_folder_that_a_function_lists_is_watched(kind):
    def counted():
        listing = Source.glob("d/*")
        count = {
            "listdir": lambda _: len(os.listdir("d")),
            "glob": lambda _: len(list(Path("d").glob("*"))),
            "listing": lambda _: sum(1 for _ in Source.glob("d/*")) + 0 * (listing is None),
        }
        return one().map(count[kind]).cache("x")

    for count in (1, 2):
        write(f"d/{count}", "x")
        assert list(counted()) == [count]
        assert counted().is_warm()


def test_what_the_build_wrote_its_sources_and_libraries_are_not_watched(calls):
    def busy(file):
        calls(file.name)
        Path(calls.path).read_text()
        Path("new").write_text("x"), os.replace("new", "moved"), Path("moved").read_text()
        subprocess.run(["sh", "-c", f"echo {file.name} >scratch"], check=True)
        Path("scratch").read_text(), Path(np.__file__).read_text(), Path(json.__file__).read_text()
        Path("/proc/self/stat").exists() and Path("/proc/self/stat").read_text()
        return file.read() + Path("a").read_bytes()

    dataset = Pipe([write(name, name) for name in "ab"]).download().map(busy).cache("x")
    assert list(dataset) == [b"aa", b"ba"]
    assert set(cached_of(dataset).entry().meta["made_by"]["files"]) <= {"scratch"}
    assert Pipe(["a", "b"]).download().map(busy).cache("x").is_warm()


def test_every_file_is_watched_however_many():
    paths = [Path(write(f"d/{n}", "x")) for n in range(1100)]
    for last in "xy":
        write(paths[-1], last)
        dataset = Pipe(paths).map(Path.read_text).cache("x")
        assert dataset[-1] == last
        assert Pipe(paths).map(Path.read_text).cache("x").is_warm()
    write(paths[-2], "z")
    assert "d/1098, which a function reads" in Pipe(paths).map(Path.read_text).cache("x").explain()


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("names", ["abc", "abcdefghijkl"])
@pytest.mark.parametrize("reader", [Path.read_text, lambda path: str(np.loadtxt(path, str))])
def test_only_the_shards_that_read_a_file_are_rebuilt(calls, jobs, names, reader):
    def labelled(file):
        calls(file.name)
        time.sleep(0.12 if jobs > 1 else 0)
        return reader(Path(f"{file.name}.label"))

    def build():
        dataset = Pipe(list(names)).download().map(labelled, parallel=True).cache("x")
        cachepipe.warm(dataset, jobs=jobs)
        return "".join(dataset), calls.taken()

    for name in names:
        write(name, name), write(f"{name}.label", name)
    assert build() == (names, list(names))
    for name in (names[1], names[-1]):
        write(f"{name}.label", "!")
        assert build()[1] == [name]
    assert build() == (f"a!{names[2:-1]}!", [])


LAZY = {
    "functools.cache": "@functools.cache\ndef load(): return open('vocab.txt').read()\n",
    "a global": (
        "held = None\ndef load():\n global held\n held = held or open('vocab.txt').read()\n"
        " return held\n"
    ),
    "a module": "def load(): return importlib.import_module(open('name.txt').read()).TEXT\n",
}
SHARDED = """
def parse(file):
    time.sleep(0.12)
    return load()
ds = cachepipe.Pipe(list("abcdefghijkl")).download().map(parse, parallel=True, key=KEY).cache("x")
cachepipe.warm(ds, jobs=2)
print(*set(ds))
"""


@pytest.mark.parametrize(
    ("kind", "key"),
    [("functools.cache", None), ("a global", None), ("a global", 1), ("a module", 1)],
)
@pytest.mark.slow
def test_a_file_that_is_loaded_once_counts_for_every_shard_after(kind, key):
    for name in "abcdefghijkl":
        write(name, name)
    write("name.txt", "words")
    program = f"import cachepipe, functools, importlib, time\nKEY = {key}\n{LAZY[kind]}{SHARDED}"
    for text in ("old", "newer"):
        write("vocab.txt", text), write("words.py", f"TEXT = {text!r}")
        assert run_python(program) == f"{text}\n"


def test_a_cached_helper_counts_for_every_dataset_that_uses_it():
    @functools.cache
    def load():
        return vocab()

    def both():
        return [one().map(lambda _: load()).cache("a"), one().map(lambda _: load() * 2).cache("b")]

    write("vocab.txt", "1")
    assert [list(dataset) for dataset in both()] == [["1"], ["11"]]
    write("vocab.txt", "2")
    assert [dataset.is_warm() for dataset in both()] == [False, False]
    with pytest.warns(CachepipeWarning, match="start a new process"):
        assert list(both()[0]) == ["1"]
    load.cache_clear()
    assert [list(dataset) for dataset in both()] == [["2"], ["22"]]


def test_a_cached_helper_that_ran_before_any_build_is_an_input():
    @functools.cache
    def early():
        return Path("vocab.txt").read_text()

    for text in "12":
        write("vocab.txt", text)
        early.cache_clear()
        early()
        assert list(one().map(lambda _: early()).cache("x")) == [text]


def test_an_interrupted_builds_shards_are_checked_too():
    def parse(file):
        return vocab() + str(1 // len(file.read().strip()))

    def dataset():
        return Pipe(list("abcde")).download().map(parse, parallel=True).cache("x")

    for name in "abcd":
        write(name, name)
    write("e", " "), write("vocab.txt", "old")
    with pytest.raises(ZeroDivisionError):
        cachepipe.warm(dataset(), jobs=1)
    write("e", "e"), write("vocab.txt", "new")
    cachepipe.warm(built := dataset(), jobs=1)
    assert set(built) == {"new1"}


def test_a_copy_of_a_program_checks_the_file_beside_its_own_source():
    program = (
        "import pathlib, cachepipe\n"
        "def read(_): return pathlib.Path(__file__).with_name('vocab.txt').read_text()\n"
        "ds = cachepipe.Pipe([1]).map(read).cache('x')\n"
        "print(ds.is_warm(), ds[0])\n"
    )
    printed = []
    for copy, text in [("a", "same"), ("b", "same"), ("c", "other"), ("a", "same")]:
        write(f"{copy}/main.py", program), write(f"{copy}/vocab.txt", text)
        printed.append(subprocess.check_output([sys.executable, f"{copy}/main.py"], text=True))
    assert printed == ["False same\n", "True same\n", "False other\n", "True same\n"]


def test_a_team_shares_each_build_and_no_absolute_path(tmp_path, monkeypatch):
    path = str(tmp_path / "secret-folder" / "vocab.txt")

    def child(root):
        monkeypatch.setenv("CACHEPIPE_ROOT", str(tmp_path / root))
        return one().map(lambda _: Path(path).read_text()).cache("parent").map(str).cache("child")

    monkeypatch.setenv("CACHEPIPE_REMOTE", "team")
    for text in ("1", "2"):
        write(path, text)
        assert cachepipe.warm(child(f"builder-{text}"))[0].status == "built"
        with pytest.raises(SystemExit, match="0"):
            main(["push"])
    pushed = b"".join(file.read_bytes() for file in Path("team").rglob("record.json"))
    assert b"secret-folder" not in pushed and str(tmp_path).encode() not in pushed
    for text, status in [("1", "fetched"), ("2", "fetched"), ("3", "built"), (None, "fetched")]:
        write(path, text) if text else shutil.rmtree(Path(path).parent)
        assert cachepipe.warm(dataset := child(f"reader-{text}"))[0].status == status
        assert list(dataset) == [text or "2"]
    assert len(entries(tmp_path / "reader-1", "datasets")) == 1
