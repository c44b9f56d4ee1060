"""`warm --refresh` renews a remote listing, however the program reads it."""

import json
import subprocess
import sys
import warnings

import pytest

import cachepipe
from cachepipe import CachepipeError, Pipe, Source
from cachepipe.errors import CachepipeWarning
from cachepipe.sources.refresh import expire_listings
from cachepipe.store import Store
from tests.support.files import run_python, zip_of

PATTERN = "memory://bucket/*.txt"
READINGS = {
    "list": list,
    "sorted": sorted,
    "slice": lambda files: files[-2:],
    "urls": lambda files: [source.url for source in files],
}
PROGRAM = """
from cachepipe import Pipe, Source

def files():
    return Source.glob("zip://*.txt::data.zip")

AT_IMPORT = list(Source.glob("zip://?.txt::data.zip"))

def datasets(root={root!r}):
    pipes = {{
        "whole": Pipe(files(), root=root),
        "listed": Pipe(list(files()), root=root),
        "sorted": Pipe(sorted(files()), root=root),
        "sliced": Pipe(files()[-2:], root=root),
        "imported": Pipe(AT_IMPORT, root=root),
        "staged": Pipe([0], root=root).flat_map(lambda _: files()),
    }}
    return {{name: pipe.download().read_lines().cache(name) for name, pipe in pipes.items()}}
"""


def lines(items, root=None):
    return Pipe(items, root=root).download().read_lines().cache("lines")


@pytest.fixture(params=[None, "own"])
def own_root(request):
    return request.param


@pytest.mark.parametrize(
    "arguments", [(), ("program:datasets",), ("program:datasets", "--root", "other")]
)
@pytest.mark.slow
def test_the_command(folder, own_root, arguments, monkeypatch):
    def rows():
        code = "import program; print({' '.join(d) for d in program.datasets().values()})"
        return run_python(code, env={"CACHEPIPE_ROOT": "other"} if "--root" in arguments else {})

    def refresh(*more):
        command = [sys.executable, "-m", "cachepipe", "warm", "--refresh", "--json", *more]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert json.loads(done.stdout)["ok"] and "Warning" not in done.stderr, done.stderr

    if "--root" in arguments:
        own_root = own_root and "other"
    (folder / "program.py").write_text(PROGRAM.format(root=own_root))
    (folder / "data.zip").write_bytes(zip_of({"a.txt": "a", "b.txt": "b"}))
    assert rows() == "{'a b'}\n"
    (folder / "data.zip").write_bytes(zip_of({"b.txt": "b", "c.txt": "c"}))
    refresh(*arguments)
    if own_root and not arguments:
        refresh("--root", own_root)
    if arguments:  # it has built them, so the archive is needed no more
        (folder / "data.zip").unlink()
    assert rows() == "{'b c'}\n"


def test_the_function_renews_a_pipe_of_the_listing_and_the_listing_itself(memory, own_root):
    memory.pipe("/bucket/a.txt", b"a")
    files = Source.glob(PATTERN)
    dataset = lines(files, own_root).map(str.upper).cache("upper")
    assert list(dataset) == ["A"] and len(files) == 1
    memory.pipe("/bucket/b.txt", b"b")
    with warnings.catch_warnings(action="error"):
        cachepipe.warm(dataset, refresh=True)
    assert list(dataset) == ["A", "B"] and len(files) == len(Source.glob(PATTERN)) == 2


def test_the_function_renews_a_listing_that_a_stage_reads(memory):
    def make():
        return lines(Pipe([PATTERN]).flat_map(Source.glob))

    memory.pipe("/bucket/a.txt", b"a")
    assert list(make()) == ["a"]
    memory.pipe("/bucket/b.txt", b"b")
    assert cachepipe.warm(make(), refresh=True)[0].rows == 2
    assert list(make()) == ["a", "b"]


@pytest.mark.parametrize("read", READINGS.values(), ids=READINGS)
def test_the_function_renews_the_listing_behind_a_list_and_says_so(memory, read, own_root):
    def make():
        return lines(read(Source.glob(PATTERN)), own_root)

    memory.pipe({"/bucket/a.txt": b"a", "/bucket/other/a.txt": b"a"})
    assert list(make()) == ["a"] and len(Source.glob("memory://bucket/other/*")) == 1
    memory.pipe({"/bucket/b.txt": b"b", "/bucket/other/b.txt": b"b"})
    with pytest.warns(CachepipeWarning, match="make the pipe again"):
        cachepipe.warm(make(), refresh=True)
    assert list(make()) == ["a", "b"] and len(Source.glob("memory://bucket/other/*")) == 1
    with warnings.catch_warnings(action="error"):
        cachepipe.warm(make(), refresh=True)


def test_an_expired_listing_still_serves_when_its_place_is_out_of_reach(folder, monkeypatch):
    def make():
        return lines(Source.glob("zip://*.txt::data.zip"))

    (folder / "data.zip").write_bytes(zip_of({"a.txt": "a"}))
    assert list(make()) == ["a"]
    assert expire_listings(Store()) == 1
    assert not make().is_warm()
    (folder / "data.zip").unlink()
    with pytest.warns(CachepipeWarning, match="Cannot list.*listed before"):
        assert list(make()) == ["a"]
    with pytest.raises(CachepipeError, match="Cannot list"):
        cachepipe.warm(make(), refresh=True)
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    with warnings.catch_warnings(action="error"):
        assert list(make()) == ["a"]


def test_fetching_does_not_change_a_sources_options(folder):
    (folder / "data.zip").write_bytes(zip_of({"a.txt": "a"}))
    options = {"zip": {}, "target_protocol": "file", "fo": "data.zip"}
    assert list(lines(Source.glob("zip://*.txt", storage_options=options))) == ["a"]
    assert options["zip"] == {}
