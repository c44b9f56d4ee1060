"""Files that Python never opens: those of native code and child processes, and tested paths."""

import configparser
import contextlib
import functools
import glob
import itertools
import os
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.keys import Function
from cachepipe.pipe.dataset import cached_of
from tests.support.files import run_python

pytestmark = pytest.mark.filterwarnings("error::cachepipe.CachepipeWarning")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def watched_by(dataset):
    cachepipe.warm(dataset)
    read = cached_of(dataset).entry().meta["made_by"]["files"]
    return {name for name in read if not name.startswith("$")}  # without variables


def text(file):
    with file:
        return file.read().decode()


def native(name):
    return text(pa.OSFile(f"d/{name}.txt"))


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return fn(*args)

    return wrapper


@logged
def decorated(name):
    return text(pa.memory_map(path=os.path.join("d", name + ".txt")))


class Store:
    def __init__(self, name="a"):
        self.first = text(pa.OSFile(f"d/{name}.txt"))

    def __getitem__(self, name):
        return self.load(name)

    def load(self, name):
        return text(pa.OSFile(str(Path("d", name).with_suffix(".txt").absolute())))


class Chained:
    def __init__(self, *steps):
        self.steps = [{"step": step} for step in steps]

    def __call__(self, value):
        return functools.reduce(lambda value, each: each["step"](value), self.steps, value)


def in_a_pool(name):
    with ThreadPoolExecutor(1) as pool:
        return text(pool.submit(pa.memory_map, f"d/{name}.txt").result())


def in_a_thread(name):
    texts = []
    thread = threading.Thread(target=lambda: texts.append(native(name)))
    thread.start(), thread.join()
    return texts[0]


def through_a_shell(name):
    with subprocess.Popen(f"cat <'{name}.txt' | cat", shell=True, cwd="d", stdout=-1) as child:
        return child.stdout.read().decode()


def cached_helper():
    load = functools.cache(lambda name: text(pa.OSFile(f"d/{name}.txt")))
    return names().map(lambda name: load(name))


def names():
    return Pipe(["a"])


def paths():
    return Pipe(["d/a.txt"])


READERS = {
    "a computed name": lambda: names().map(native),
    "a decorated helper": lambda: names().map(lambda name: decorated(name)),
    "a constructor": lambda: names().map(lambda name: Store(name).first),
    "an index": lambda: names().map(lambda name: Store.__new__(Store)[name]),
    "deep in an object, under key=": lambda: names().map(Chained(str, native), key=1),
    "a cached helper": cached_helper,
    "a reader as the stage": lambda: paths().map(pa.memory_map).map(text),
    "a partial as the stage": lambda: (
        paths().map(functools.partial(pa.memory_map, mode="r")).map(text)
    ),
    "a reader given to map": lambda: paths().map(lambda p: text(*map(pa.memory_map, [p]))),
    "a reader given to starmap": lambda: names().map(
        lambda name: text(*itertools.starmap(pa.memory_map, ((f"d/{n}.txt",) for n in name)))
    ),
    "a reader as a default": lambda: paths().map(lambda path, by=pa.OSFile: text(by(path))),
    "a pool": lambda: names().map(in_a_pool),
    "a thread": lambda: names().map(in_a_thread),
    "a generator": lambda: names().flat_map(lambda name: (yield native(name))),
    "a batch": lambda: names().map(lambda batch: [*map(native, batch)], batch_size=2),
    "a mapped view": lambda: Dataset.from_arrays(n=[1]).map(lambda _: native("a"))[:1],
    "Dataset.map": lambda: names().cache("parent").map(native),
    "a child": lambda: paths().map(lambda p: subprocess.check_output(["cat", p], text=True)),
    "a shell": lambda: names().map(through_a_shell),
    "a shell's pattern": lambda: names().map(lambda _: subprocess.getoutput("cat d/*.txt")),
    "lost source": lambda: paths().map(eval("lambda path: text(pa.OSFile(path))")),
    "lost source, a computed name": lambda: names().map(
        eval("lambda name: [text(pa.memory_map(f'd/{n}.txt')) for n in name][0]")
    ),
    "lost source, a constant": lambda: names().map(eval("lambda _: text(pa.OSFile('d/a.txt'))")),
}


@pytest.mark.parametrize("kind", READERS)
def test_an_edit_rebuilds(kind):
    for content in ("old", "new"):
        write("d/a.txt", content)
        assert list(READERS[kind]().cache("x")) == [content]
        assert READERS[kind]().cache("x").is_warm()


def captured_handle():
    handle = pyarrow.dataset.dataset("t.csv", format="csv")
    return lambda _: handle.count_rows()


COUNTERS = {
    "a folder that native code reads": lambda _: len(pq.read_table("t/")),
    "a list of files": lambda _: len(pq.read_table(sorted(glob.glob("t/*")))),
    "a folder that a library lists": lambda _: len(fsspec.filesystem("file").find("t")),
    "a folder given to a child": lambda _: len(subprocess.check_output(["ls", "t"]).split()),
    "exists": lambda _: sum(os.path.exists(f"t/{n}.parquet") for n in range(5)),
    "is_file": lambda _: sum(Path(f"t/{n}.parquet").is_file() for n in range(5)),
    "access": lambda _: sum(os.access(f"t/{n}.parquet", os.R_OK) for n in range(5)),
}


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_file_that_comes_or_goes_rebuilds(kind):
    os.mkdir("t")
    for count in (2, 3, 1):
        for n in range(3):
            Path(f"t/{n}.parquet").unlink(missing_ok=True)
            if n < count:
                pq.write_table(pa.table({"n": [n]}), f"t/{n}.parquet")
        assert list(names().map(COUNTERS[kind]).cache("x")) == [count]
        assert names().map(COUNTERS[kind]).cache("x").is_warm()


def test_a_test_of_presence_does_not_depend_on_content():
    write("a", "old")
    assert list(names().filter(os.path.exists).cache("x")) == ["a"]
    write("a", "new")
    assert names().filter(os.path.exists).cache("x").is_warm()
    os.unlink("a")
    assert "a, which a function looks for" in names().filter(os.path.exists).cache("x").explain()


def test_an_object_that_pickles_as_its_path():
    for count in (1, 2):
        write("t.csv", "n\n" + "0\n" * count)
        assert list(names().map(captured_handle()).cache("x")) == [count]


def test_files_that_a_query_or_a_lazy_frame_names():
    duckdb, polars = pytest.importorskip("duckdb"), pytest.importorskip("polars")

    def query(_):
        local = pa.table({"m": [0]})  # noqa: F841 - the query finds it in this frame
        return duckdb.sql("select n + m from 't/*.parquet', local").fetchall()[0][0]

    def collect(frame):
        return lambda _: frame.collect()["n"][0]

    os.mkdir("t")
    for n in (1, 2):
        pq.write_table(pa.table({"n": [n]}), "t/1.parquet")
        assert list(names().map(query).cache("x")) == [n]
        assert list(names().map(collect(polars.scan_parquet("t/1.parquet"))).cache("y")) == [n]


def under_except(_):
    try:
        with contextlib.nullcontext():
            return native("a")
    except OSError:
        return ""


def under_suppress(_):
    with contextlib.suppress(OSError):
        return Path("d/a.txt").read_text()
    return ""


def by_configparser(_):
    return "".join(configparser.ConfigParser().read("d/a.txt"))


def under_finally(_):
    try:
        with contextlib.nullcontext():
            return native("a")
    finally:
        time.time()


@pytest.mark.parametrize(
    "read",
    [under_except, under_suppress, by_configparser, lambda _: os.popen("cat d/a.txt 2>&-").read()],
)
def test_an_optional_file_that_was_removed_rebuilds(read):
    write("d/a.txt", "[a]")
    assert names().map(read).cache("x")[0]
    os.unlink("d/a.txt")
    assert list(names().map(read).cache("x")) == [""]


def test_a_needed_file_that_is_absent_here_leaves_the_hit():
    write("d/a.txt", "text")
    len(names().map(under_finally).cache("x"))
    os.unlink("d/a.txt")
    assert list(names().map(under_finally).cache("x")) == ["text"]


def count_rows(_):
    with contextlib.closing(sqlite3.connect("a.db")) as database:
        return database.execute("select count(*) from t").fetchone()[0]


def test_what_sqlite_has_only_in_its_log():
    with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as writer:
        writer.executescript("pragma journal_mode=wal; create table t (n)")
        for rows in (1, 2):
            writer.execute("insert into t values (0)")
            assert list(names().map(count_rows).cache("x")) == [rows]
            assert names().map(count_rows).cache("x").is_warm()


def test_a_database_that_the_function_writes_is_no_input():
    def remember(name):
        with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as database:
            database.executescript("create table if not exists t (n); insert into t values (0)")
        return name

    remember("a"), time.sleep(0.02)
    assert watched_by(names().map(remember).cache("x")) <= {"a.db-wal"}


def test_outputs_are_not_watched():
    def convert(name):
        os.makedirs("out", exist_ok=True)
        if not os.path.exists(f"out/{name}.parquet"):
            pq.write_table(pa.table({"n": [1]}), f"out/{name}.parquet")
        pq.write_table(pq.read_table(f"out/{name}.parquet"), "last.parquet")
        subprocess.run(["cp", f"d/{name}.txt", "copy.txt"], check=True)
        os.system(f"cat d/{name}.txt >>log.txt")
        return text(pa.OSFile("copy.txt"))

    for name in ("d/a.txt", "d/b.txt", "last.parquet", "copy.txt", "log.txt"):
        write(name, name)
    time.sleep(0.02)
    assert list(dataset := Pipe(["a", "b"]).map(convert).cache("x")) == ["d/a.txt", "d/b.txt"]
    assert {name.rstrip("/") for name in watched_by(dataset)} == {"d/a.txt", "d/b.txt"}


def test_words_that_only_look_like_paths_watch_nothing():
    write("d/a.txt", "text")
    words = ["/", ".", "d", "and/or", "It rains. Often.", "3.14", "https://a.org/b.txt", "\0"]
    assert not watched_by(Pipe(words).map(lambda word: pa.scalar(word).as_py()).cache("x"))


def add_a_line():
    write("d/a.txt", os.urandom(4).hex())


def add_a_row():
    with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as writer:
        writer.executescript("create table if not exists t (n); insert into t values (0)")


@pytest.mark.parametrize(
    ("read", "edit", "name"),
    [
        (native, add_a_line, "d/a.txt"),
        (lambda _: Path("d/a.txt").read_text(), add_a_line, "d/a.txt"),
        (count_rows, add_a_row, "a.db"),
    ],
)
def test_an_input_that_someone_else_edits_during_the_build_is_an_error(read, edit, name):
    is_due, is_done = threading.Event(), threading.Event()
    editor = threading.Thread(target=lambda: (is_due.wait(30), edit(), is_done.set()))

    def wait(value):
        is_due.set(), is_done.wait(30)
        return value

    edit(), editor.start(), time.sleep(0.02)
    pipe = names().map(read).map(wait, key=1)
    with pytest.raises(CachepipeError, match=f"{name}.* changed while x was being built"):
        len(pipe.cache("x"))
    editor.join()
    assert list(pipe.cache("x")) == [read("a")]


def test_a_build_leaves_no_trace_in_the_function_or_in_os():
    def observe(name):
        local = name
        seen = pa.scalar(sorted(locals())).as_py()
        return [Function(native).digest, *seen, str(native.__code__ is codes[0]), local]

    codes, stat = [native.__code__], os.stat
    row = names().map(observe, key=1).cache("x")[0]
    assert row == [Function(native).digest, "codes", "local", "name", "False", "a"]
    assert native.__code__ is codes[0] and os.stat is stat


def test_tracebacks_and_warnings_point_at_the_users_line():
    def warns(_):
        say = warnings.warn
        say("careful")
        return (None or pa.array)(object())

    with pytest.warns(UserWarning, match="careful") as caught, pytest.raises(TypeError) as raised:
        len(names().map(warns).cache("x"))
    assert (caught[0].filename, caught[0].lineno) == (__file__, warns.__code__.co_firstlineno + 2)
    frames = traceback.extract_tb(raised.tb)
    at = [frame.name for frame in frames].index("warns")
    assert frames[at].line == "return (None or pa.array)(object())"
    assert "pyarrow" in frames[at + 1].filename


def test_source_that_was_edited_since_it_was_loaded_is_not_run(monkeypatch):
    write("steps.py", "import pyarrow as pa\ndef f(x): return pa.scalar(x + '1').as_py()\n")
    monkeypatch.syspath_prepend(os.getcwd())
    steps = __import__("steps")
    del sys.modules["steps"]
    write("steps.py", "import pyarrow as pa\ndef f(x): return pa.scalar(x + '22').as_py()\n")
    assert list(names().map(steps.f).cache("x")) == ["a1"]


def test_annotations_in_a_function_stay_as_they_were_written(monkeypatch):
    source = "from __future__ import annotations\ndef f(g):\n def h(x: g(1)): pass\n"
    write("noted.py", source + " return h.__annotations__['x']\n")
    monkeypatch.syspath_prepend(os.getcwd())
    assert list(names().map(__import__("noted").f).cache("x")) == ["g(1)"]
    del sys.modules["noted"]


def test_a_plugin_that_is_imported_by_name_in_a_program_given_with_c():
    program = """
    import importlib, cachepipe
    def read(name): return importlib.import_module(name).read()
    print(cachepipe.Pipe(["plugin"]).map(read).cache("x")[0])
    """
    write("plugin.py", "import pyarrow as pa\ndef read(n=1): return pa.OSFile(f'{n}.txt').read()")
    for content in ("old", "new"):
        write("1.txt", content)
        assert run_python(program) == f"b'{content}'\n"


@pytest.mark.slow
@pytest.mark.usefixtures("eager_workers")
def test_in_workers_only_the_shard_that_named_a_file_is_rebuilt(calls):
    def labelled(file):
        calls(file.name)
        time.sleep(0.04)
        return native(file.name)

    def build():
        dataset = Pipe(list("ABCDEFGHIJKL")).download().map(labelled, parallel=True).cache("x")
        cachepipe.warm(dataset, jobs=2)
        return "".join(dataset), calls.taken()

    for name in "ABCDEFGHIJKL":
        write(name, name), write(f"d/{name}.txt", name)
    assert build()[0] == "ABCDEFGHIJKL"
    write("d/K.txt", "!")
    assert build() == ("ABCDEFGHIJ!L", ["K"])


def test_a_model_that_loads_lazily_counts_for_every_shard_and_an_items_file_for_one(calls):
    def build():
        model = []

        def labelled(file):
            calls(file.name)
            if not model:
                model.append(Path("model.txt").read_text())
            return model[0] + native(file.name)

        dataset = Pipe(letters).download().map(labelled, parallel=True, key=1).cache("x")
        cachepipe.warm(dataset, jobs=1)
        return list(dataset), calls.taken()

    letters = list("ABCDEFGHIJKLMNOP")
    for name in letters:
        write(name, name), write(f"d/{name}.txt", name)
    write("model.txt", "1")
    assert build()[0] == [f"1{name}" for name in letters]
    write("d/O.txt", "!")
    assert build()[1] == ["O"]
    write("model.txt", "2")
    assert build()[0] == [f"2{name}".replace("O", "!") for name in letters]
