"""A real S3 server and a real Ray cluster, which keep to loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

GUARD = Path(__file__).parent / "guard"
_RAY_NODES = """
import os, pathlib, signal, sys
from ray.cluster_utils import Cluster

cluster, home = Cluster(), os.environ["HOME"]
for root in sys.argv[1:]:
    os.environ["CACHEPIPE_ROOT"] = root
    cluster.add_node(
        num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False,
        dashboard_agent_listen_port=0
    )
pathlib.Path(home, "address").write_text(cluster.address)
signal.pause()
"""


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if condition():
                return
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


@contextmanager
def service(command, log, env=None):
    with open(log, "wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=env, cwd=log.parent, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def seaweedfs(folder):
    """Yield the variables that lead a client to the server."""
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    keys = {"accessKey": "dummy-access-key", "secretKey": "dummy-secret-key"}
    user = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=10MiB"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with service(command, folder / "weed.log"):
        address = ("127.0.0.1", ports["s3.port"])
        wait_until(lambda: not socket.create_connection(address).close(), "SeaweedFS")
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def ray_cluster(roots):
    """Start a node of one core for each cache root. Yield the address and a client's variables."""
    with ExitStack() as stack:
        # Ray's socket paths must be short, which pytest's temporary folders are not.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        # Without this file Ray asks cloud metadata services where it is, even with statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {
            "HOME": str(home),
            "PYTHONPATH": str(GUARD),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "RAY_TMPDIR": str(home),
        }
        log = home / "cluster.log"
        command = [sys.executable, "-c", _RAY_NODES, *map(str, roots)]
        nodes = stack.enter_context(service(command, log, os.environ | settings))

        def has_started():
            assert nodes.poll() is None, log.read_text()
            return (home / "address").read_text()

        wait_until(has_started, "Ray")
        yield has_started(), settings
