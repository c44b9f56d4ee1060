import os
import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.checks import as_a_new_process
from tests.support.server import Server
from tests.support.services import seaweedfs, wait_until

PROJECT = Path(__file__).resolve().parent.parent
GUARD = PROJECT / "tests" / "support" / "guard"

runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join([str(GUARD), str(PROJECT)])
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"  # gcsfs asks where it runs, even with no login
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # that part speaks gRPC, past the guard
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
for name in list(os.environ):
    if name.lower().endswith("_proxy"):  # a proxy on loopback would be a way out
        del os.environ[name]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """One folder for all, as `mktemp` lists its whole folder on every call."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def root(homes, monkeypatch):
    """Give each test a default cache that does not exist yet, and none of the user's settings."""
    for name in list(os.environ):
        if name.startswith("CACHEPIPE_") and name != "CACHEPIPE_SHARED":
            monkeypatch.delenv(name)
    as_a_new_process()  # ports and memory:// paths come again
    home = Path(tempfile.mkdtemp(dir=homes))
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


@pytest.fixture
def small_disk(tmp_path):
    """Yield a real file system of its own, and a function that changes its mount options."""

    def mount(*arguments):
        return subprocess.run(["mount", *arguments, tmp_path], capture_output=True).returncode

    def remount(options):
        assert mount("-o", f"remount,{options}") == 0

    if not shutil.which("mount") or mount("-t", "tmpfs", "-o", "size=8m", "tmpfs"):
        pytest.skip("mounting a tmpfs is not allowed here")
    yield tmp_path, remount
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Yield a client of a real S3 server, which has a bucket named "bucket"."""
    s3fs = pytest.importorskip("s3fs", reason="the extra cachepipe[s3] is not installed")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on PATH")
    with (
        seaweedfs(tmp_path_factory.mktemp("s3")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        client = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        wait_until(lambda: not client.mkdir("bucket"), "a bucket")
        wait_until(lambda: client.pipe_file("bucket/ready", b"yes"), "a first write")
        yield client
        s3fs.S3FileSystem.clear_instance_cache()
