import os
import runpy
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.server import Server

PROJECT = Path(__file__).resolve().parent.parent
GUARD = PROJECT / "tests" / "support" / "guard"

runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join([str(GUARD), str(PROJECT)])
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in list(os.environ):
    if name.lower().endswith("_proxy"):  # a proxy on loopback would be a way out
        del os.environ[name]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def root(tmp_path_factory, monkeypatch):
    """Give each test a default cache that does not exist yet, and none of the user's settings."""
    for name in list(os.environ):
        if name.startswith("CACHEPIPE_") and name != "CACHEPIPE_SHARED":
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CACHEPIPE_ROOT", str(home / "cache"))
    monkeypatch.setenv("TORCH_HOME", str(home / "torch"))
    return home / "cache"


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def shared():
    """The folder of real data, which is not part of the project."""
    folder = Path(os.environ.get("CACHEPIPE_SHARED", PROJECT.parent / "shared"))
    if not (folder / "real").is_dir():
        pytest.skip("the real data files are absent; CACHEPIPE_SHARED names their folder")
    return folder
