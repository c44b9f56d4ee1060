import os
import socket
import subprocess
import sys
from pathlib import Path

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "HF_HUB_OFFLINE": "1",
}


def torchrun(folder, script, *args, **variables):
    """Run a script of this folder on two ranks."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.run(
        [*launcher, *address, str(Path(__file__).with_name(script)), *args],
        cwd=folder,
        env=os.environ | LOOPBACK | variables,
        capture_output=True,
        text=True,
        timeout=400,
    )
