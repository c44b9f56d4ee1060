"""An exception from a user's function keeps its type and its line, and names the item."""

import io
import os
import subprocess
import sys
import threading
import time
import traceback
import urllib.error
from pathlib import Path

import pyarrow as pa
import pytest

import cachepipe
from cachepipe import Dataset, Manifest, Pipe
from cachepipe.pipe.use import for_building
from cachepipe.pipe.warm import warm_each
from cachepipe.tracebacks import call_notes
from tests.support.files import tar_of

STORIES = {f"{letter}.story": letter.encode() for letter in "abcdefgh"}


def parse(item):
    text = item.read().decode() if hasattr(item, "read") else item
    if text == "f":
        raise LookupError("no highlight")
    return text


def parse_all(items):
    return list(map(parse, items))


def parse_lazily(item):
    yield parse(item)


def archive(**options):
    Path("cnn_stories.tgz").write_bytes(tar_of(STORIES))
    return Pipe(["cnn_stories.tgz"]).download().extract(**options)


def text_file(text):
    Path("a.txt").write_text(text)
    return Pipe(["a.txt"]).download()


def manifest(text, name_fn=None):
    Path("list.txt").write_text(text)
    return Manifest("list.txt", name_fn)


def read(member):
    return member.read().decode()


def nested():
    Path("all.tgz").write_bytes(tar_of({"in.tgz": tar_of(STORIES)}))
    return Pipe(["all.tgz"]).download().extract().extract()


MEMBER = "member f.story of cnn_stories.tgz"
NOTES = {
    f"in parse, {MEMBER}": [
        lambda p: archive().map(parse, parallel=p),
        lambda p: archive(layout="stream").map(parse, parallel=p),
        lambda p: archive(layout="files").filter(parse, parallel=p).map(read),
        lambda p: archive().filter_by_manifest(manifest("f.story\nc.story")).map(parse, parallel=p),
        lambda p: archive().map(read, parallel=p).filter(lambda t: t > "b").map(parse, parallel=p),
        lambda p: archive().flat_map(lambda m: ["x", read(m)], parallel=p).map(parse),
        lambda p: archive().map(lambda b: list(map(read, b)), batch_size=3, parallel=p).map(parse),
        lambda p: Pipe(["x"]).concat(archive()).map(list, batch_size=7).map(parse, parallel=p),
    ],
    f"in parse_lazily, {MEMBER}": [lambda p: archive().flat_map(parse_lazily, parallel=p)],
    f"in <lambda>, {MEMBER}": [
        lambda p: (
            archive()
            .flat_map(lambda m: pa.record_batch({"t": ["x", read(m)]}), parallel=p)
            .filter(lambda row: row["t"] != "x", parallel=p)
            .map(lambda row: parse(row["t"]), parallel=p)
        )
    ],
    f"in parse_all, a batch of 3 from member d.story of cnn_stories.tgz to {MEMBER}": [
        lambda p: archive().map(parse_all, batch_size=3, parallel=p)
    ],
    f"in parse, line 1 of {MEMBER}": [lambda p: archive().read_lines().map(parse, parallel=p)],
    "in parse, member f.story of member in.tgz of all.tgz": [
        lambda p: nested().map(parse, parallel=p)
    ],
    "in parse, line 4 of a.txt": [
        lambda p: text_file("f\na\n\nf").read_lines(skip=1).map(parse, parallel=p)
    ],
    "in parse, line 3 of a.txt": [
        lambda p: text_file('"a"\n\n"f"').read_jsonl().map(parse, parallel=p)
    ],
    "in parse, a.txt": [lambda p: text_file("f").map(parse, parallel=p)],
    "in parse, item 5": [lambda p: Pipe(list("abcdefg")).map(parse, parallel=p)],
    "in parse, row 1 of letters": [
        lambda p: Pipe(Pipe(["a", "f"]).cache("letters")).map(parse, parallel=p)
    ],
    "in <lambda>, member f.story of cnn_stories.tgz ": [
        lambda p: archive(filepath_fn=lambda name: parse(name[0])).map(read, parallel=p)
    ],
    "in parse, line 3 of list.txt": [
        lambda p: archive().filter_by_manifest(manifest("a\n\nf", parse)).map(read, parallel=p)
    ],
}


def frames_of(error):
    return traceback.extract_tb(error.__traceback__)


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("use", [list, lambda pipe: len(pipe.cache("x"))])
@pytest.mark.parametrize(
    ("note", "make"), [(note.strip(), make) for note, makers in NOTES.items() for make in makers]
)
def test_the_note_names_the_function_the_item_and_its_file(note, make, use, parallel):
    with pytest.raises(LookupError, match="no highlight") as failure:
        use(make(parallel))
    assert call_notes(failure.value) == [note]
    frames = frames_of(failure.value)
    assert frames[-1].line == 'raise LookupError("no highlight")'
    assert sum(frame.filename != __file__ for frame in frames) <= 3


@pytest.mark.parametrize(
    ("use", "note"),
    [
        (lambda ds: list(ds.map(parse)), "in parse, row 2 of letters"),
        (lambda ds: ds[::-1].map(parse)[1], "in parse, row 2 of letters"),
        (lambda ds: ds.map(parse).take([0, 2]), "in parse, row 2 of letters"),
        (lambda ds: len(ds.map(parse).cache("x")), "in parse, row 2 of letters"),
        (lambda ds: ds.filter(parse), "in parse, row 2 of letters"),
        (
            lambda ds: list(ds.map(parse_all, batch_size=2)),
            "in parse_all, a batch of 2 from row 2 of letters to row 3 of letters",
        ),
        (
            lambda _: list(Dataset.from_arrays(t=["a", "f"]).map(parse_all)),
            "in parse_all, row 1 of the dataset",
        ),
    ],
)
def test_a_function_of_a_dataset_names_the_row(use, note):
    with pytest.raises(LookupError) as failure:
        use(Pipe(list("abfg")).cache("letters"))
    assert call_notes(failure.value) == [note]


class BadRow(Exception):
    def __init__(self, name, why):
        super().__init__(f"{name}: {why}")
        self.why = why


class Prefixed(ValueError):
    def __init__(self, why):
        super().__init__(f"bad row: {why}")


class Locked(RuntimeError):
    def __init__(self):
        super().__init__("it holds a lock")
        self.lock = threading.Lock()


class Unsendable:
    def __reduce__(self):
        raise TypeError("it stays here")

    def __repr__(self):
        return "<unsendable>"


class NeedsItsFile(KeyError):
    def __str__(self):
        return f"closed: {self.file.closed}"


def needing_its_file():
    error = NeedsItsFile()
    with open(os.devnull) as error.file:
        return error


ERRORS = {
    "constructor": lambda: BadRow("row 5", "no label"),
    "text made twice": lambda: Prefixed("no label"),
    "attribute": Locked,
    "argument": lambda: ValueError("bad", Unsendable()),
    "http": lambda: urllib.error.HTTPError("u", 404, "Not Found", {}, io.BytesIO()),
    "file": lambda: FileNotFoundError(2, "No such file", "vocab.txt"),
    "unicode": lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
    "group": lambda: ExceptionGroup("two", [Locked(), BadRow("a", "b")]),
    "text needs a file": needing_its_file,
}


def test_exceptions_come_from_a_worker_as_themselves():
    def failing(kind):
        def fail_in_worker(n, parent=os.getpid()):  # noqa: B008
            time.sleep(0.05)
            if os.getpid() != parent:
                raise ERRORS[kind]() from BadRow("first", "cause")
            return n

        return Pipe(range(200)).map(fail_in_worker, parallel=True).cache(kind)

    with for_building(jobs=2) as use:  # one pool for all, to be quick
        errors = warm_each(list(map(failing, ERRORS)), use, {})
    for (kind, make), error in zip(ERRORS.items(), errors, strict=True):
        assert isinstance(error, type(make())), (kind, error)
        assert type(error) is type(make()) or kind == "text needs a file"
        assert (type(error).__name__, str(error)) == (type(make()).__name__, str(make()))
        assert error.__notes__[0].startswith("in fail_in_worker, item ")
        assert frames_of(error)[-1].line.startswith("raise ERRORS[kind]()")
        assert (type(error.__cause__), error.__cause__.why) == (BadRow, "cause")
    assert errors[4].code == 404


def test_a_deep_traceback_and_an_address_in_the_text_come_from_a_worker():
    def failing(kind):
        def fail_in_worker(n, parent=os.getpid()):  # noqa: B008
            time.sleep(0.05)
            if os.getpid() != parent:
                return fail_in_worker_again(0) if kind == "deep" else {}[object()]
            return n

        return Pipe(range(200)).map(fail_in_worker, parallel=True).cache(kind)

    with for_building(jobs=2) as use:
        errors = warm_each([failing("deep"), failing("address")], use, {})
    assert list(map(type, errors)) == [RecursionError, KeyError]
    assert frames_of(errors[0])[-1].line == "return fail_in_worker_again(depth + 1)"


def fail_in_worker_again(depth):
    return fail_in_worker_again(depth + 1)


def test_a_stray_stop_iteration_names_its_item():
    with pytest.raises(RuntimeError, match="StopIteration") as failure:
        len(archive().map(lambda m: m.name < "f" or next(iter(()))).cache("x"))
    assert call_notes(failure.value) == [f"in <lambda>, {MEMBER}"]


def test_a_readers_error_names_the_members_archive():
    with pytest.raises(cachepipe.CachepipeError, match="not valid JSON") as failure:
        list(archive().read_jsonl())
    assert failure.value.__notes__ == ["in read_jsonl, member a.story of cnn_stories.tgz"]


def test_a_failing_script_prints_a_few_lines():
    program = (
        "import cachepipe, os, time\n"
        "def parse(member, parent=os.getpid()):\n"
        "    time.sleep(0.15)\n"
        "    return 1 // (os.getpid() == parent or member.name != 'f.story')\n"
        "members = cachepipe.Pipe(['cnn_stories.tgz']).download().extract()\n"
        "cachepipe.warm(members.map(parse, parallel=True).cache('x'), jobs=2)\n"
    )
    archive()
    Path("main.py").write_text(program)
    lines = subprocess.run([sys.executable, "main.py"], capture_output=True, text=True).stderr
    lines = [line for line in lines.splitlines() if not line.startswith("cachepipe:")]
    assert "max_errors" in lines[-1]
    assert lines[-2] == f"in parse, {MEMBER}"
    assert lines[-3].startswith("ZeroDivisionError")
    assert any("return 1 // (os.getpid()" in line for line in lines)
    assert len(lines) <= 13


def test_a_function_that_reads_another_dataset_adds_its_own_note():
    inner = Pipe(["f"]).map(parse).cache("inner")
    with pytest.raises(LookupError) as failure:
        cachepipe.warm(Pipe([1, 2]).map(lambda _: len(inner)).cache("outer"))
    assert failure.value.__notes__[0] == "in parse, item 0"
