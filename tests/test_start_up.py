"""What a new process imports, since that is most of the time to a first row or a small build."""

import importlib.util
import pkgutil
import subprocess
import sys
from pathlib import Path

import platformdirs
import pytest

from cachepipe.engine import ops
from cachepipe.engine.ops import base
from cachepipe.store.folders import default_root
from tests.support.files import run_python

OWN_PIPE = """
from cachepipe import Pipe
Pipe(["a.txt"]).download().read_lines().map(lambda line: {"text": line}).cache("own")[0]
"""
CATALOG = """
from cachepipe.datasets import CNNDM
CNNDM(split="val", sample=True)[0]
"""
PLACE = """
import cachepipe
cachepipe.load("./a.txt")[0]
"""
NEVER_IN_A_HIT = """
    click concurrent.futures csv filelock fractions fsspec html.parser loky multiprocessing
    numpy.random pandas platformdirs pyarrow.compute pydantic ray requests torch urllib3
"""
OURS_NEVER_IN_A_HIT = """
    arrow.cast arrow.encode arrow.infer datasets.glue engine extraction formats.compression
    plan.item_replay plan.table_rows plan.table_stages reads.record remote sources.address
    sources.copies sources.fetch sources.file sources.freshness sources.net.transport store.foreign
    table.arrays table.file_by_file table.gather table.mapping table.order.epoch threads workers
"""


@pytest.fixture(autouse=True)
def text_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("one")


def loaded_by(code):
    return set(run_python(f"{code}\nimport sys; print(*sys.modules)").splitlines()[-1].split())


@pytest.mark.parametrize("code", [OWN_PIPE, CATALOG, PLACE], ids=["own", "catalog", "place"])
def test_a_first_warm_row_imports_nothing_that_only_builds(code, tmp_path, monkeypatch):
    if sys.platform == "linux":  # so that the root is the default one
        monkeypatch.setenv("HOME", str(tmp_path))
        for variable in ("CACHEPIPE_ROOT", "XDG_CACHE_HOME"):
            monkeypatch.delenv(variable, raising=False)
    assert "cachepipe.engine" in loaded_by(code)
    ours = {f"cachepipe.{name}" for name in OURS_NEVER_IN_A_HIT.split()}
    assert all(map(importlib.util.find_spec, ours))
    assert loaded_by(code) & {*ours, *NEVER_IN_A_HIT.split()} == set()


def test_opening_a_local_build_by_name_imports_nothing_for_a_remote():
    loaded_by(OWN_PIPE)
    loaded = loaded_by("from cachepipe import Dataset; Dataset.from_cache('own')[0]")
    assert loaded & {"cachepipe.remote.remote", *NEVER_IN_A_HIT.split()} == set()


def test_a_deferred_module_is_imported_on_first_use_and_then_is_the_module():
    code = """
    import pickle, sys
    from cachepipe import limits as deferred
    print("cachepipe.limits" in sys.modules, deferred.DOWNLOADS_AT_ONCE)
    module = sys.modules["cachepipe.limits"]
    module.DOWNLOADS_AT_ONCE, deferred.added = 3, 4
    print(deferred.DOWNLOADS_AT_ONCE, module.added, hasattr(deferred, "absent"))
    print(pickle.loads(pickle.dumps(deferred)) is module)
    """
    assert run_python(code) == "False 8\n3 4 False\nTrue\n"


def test_help_imports_no_command_and_no_arrow():
    code = "from cachepipe.cli import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    assert loaded_by(code) & {"numpy", "pyarrow", "cachepipe.cli.ls", "cachepipe.store"} == set()


def test_a_build_imports_only_the_ops_of_its_stages():
    loaded = loaded_by(OWN_PIPE)
    used = {name for name in base._MODULES if f"{ops.__name__}.{name}" in loaded}
    assert {"calls", "read"} <= used and not {"join", "manifest", "pack", "tokenize"} & used


def test_every_op_is_listed_under_its_module():
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    registered = {(op.__module__, node.__name__) for node, op in base._OPS.items()}
    assert {each for each in registered if each[0].startswith(ops.__name__)} == {
        (f"{ops.__name__}.{module}", name)
        for module, names in base._MODULES.items()
        for name in names
    }


@pytest.mark.parametrize("switch", ["enable", "disable", "freeze"])
def test_imports_leave_the_garbage_collector_as_it_was(switch):
    code = f"""
    import gc
    gc.{switch}()
    def state(): return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 1000
    before = state()
    from cachepipe.datasets import CNNDM
    from cachepipe import Pipe
    print(state() == before)
    """
    assert run_python(code) == "True\n"


def test_garbage_from_before_an_import_is_still_collected_at_exit():
    code = """
    import cachepipe
    class Cycle:
        def __del__(self): print("collected")
    cycle = Cycle()
    cycle.itself = cycle
    cachepipe.Pipe
    del cycle
    """
    assert run_python(code) == "collected\n"


def test_a_key_does_not_depend_on_which_names_were_loaded():
    code = """
    import sys
    import cachepipe
    from cachepipe import datasets
    if sys.argv[1:]:
        datasets.IMDB, cachepipe.datasets.SST2, cachepipe.mix
    def count(_):
        return len(datasets.IMDB(split="test", sample=True)) + len(cachepipe.datasets.SST2.__name__)
    print(cachepipe.warm(cachepipe.Pipe([1]).map(count).cache("a"))[0].status)
    """
    assert [run_python(code), run_python(code, "loaded")] == ["built\n", "hit\n"]


def test_a_command_flushes_the_files_that_the_users_module_left_open(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from cachepipe import Pipe\n"
        "notes = open('notes.txt', 'w')\n"
        "def numbers():\n"
        "    notes.write('called')\n"
        "    return Pipe([1]).cache('numbers')\n"
    )
    subprocess.run([sys.executable, "-m", "cachepipe", "warm", "mine:numbers"], check=True)
    assert (tmp_path / "notes.txt").read_text() == "called"


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME"])
@pytest.mark.parametrize("value", ["/some/where", "/some/where/", ""])
def test_the_default_root_is_the_platforms(monkeypatch, variable, value):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, value)
    assert default_root() == Path(platformdirs.user_cache_dir("cachepipe")).absolute()
