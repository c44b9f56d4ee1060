"""One large file over a link that is slow for each connection."""

import hashlib
import os
import random
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from scripts.benchmarks import pairs, report, trees
from scripts.benchmarks.link import Link
from scripts.benchmarks.measure import run

BYTES = 90_000_000
PER_CONNECTION = 5e6
MOST_OF_ONE_CONNECTION = 0.25
ROUNDS = 3

_ONE, _EIGHT, _ARIA = "cachepipe, one connection", "cachepipe", "aria2c, eight connections"
_DOWNLOAD = """
import sys
from cachepipe import Pipe, Source
list(Pipe([Source(sys.argv[1], digest=sys.argv[2])], root=sys.argv[3]).download())
"""


def _random_file(path: Path, size: int) -> str:
    """Write a file, and return its SHA-256."""
    rng, digest = random.Random(0), hashlib.sha256()
    with open(path, "wb") as file:
        for start in range(0, size, 2**20):
            digest.update(chunk := rng.randbytes(min(2**20, size - start)))
            file.write(chunk)
    return digest.hexdigest()


def measure(work: Path, scale: float) -> dict[str, Any]:
    """Time whole processes. Each checks the file's SHA-256, and fails if it is wrong."""
    ours, root = trees.prepare([], sys.executable, work)[trees.CHECKOUT], work / "root"
    (served := work / "served").mkdir()

    def timed(tool: trees.Tree | None, url: str, digest: str, connections: int = 8) -> float:
        shutil.rmtree(root, ignore_errors=True)
        os.sync()
        if tool:
            env = {"CACHEPIPE_CONNECTIONS": str(connections)}
            return tool.run(["-c", _DOWNLOAD, url, digest, root], env).seconds
        options = ["--no-conf", "--quiet", "-x8", "-s8", "-k1M", "--file-allocation=none"]
        return run(["aria2c", *options, f"--checksum=sha-256={digest}", "-d", root, url]).seconds

    digest = _random_file(served / "slow", size := int(BYTES * scale))
    with Link(served, per_connection=PER_CONNECTION) as link:
        slow = {_ONE: [timed(ours, f"{link.url}/slow", digest, connections=1)]}
        tools = {_EIGHT: ours} | ({_ARIA: None} if shutil.which("aria2c") else {})
        for name in pairs.turns(list(tools), ROUNDS):
            slow.setdefault(name, []).append(timed(tools[name], f"{link.url}/slow", digest))
    return {"bytes": size, "slow": slow}


def table(results: dict[str, Any]) -> str:
    times = {name: statistics.median(each) for name, each in results["slow"].items()}
    rows = []
    for name, seconds in times.items():
        share = seconds / times[_ONE]
        target = f"{MOST_OF_ONE_CONNECTION:g}, {report.verdict(share <= MOST_OF_ONE_CONNECTION)}"
        rows.append([name, f"{seconds:.2f} s", f"{share:.2f}", target if name == _EIGHT else ""])
    case = f"{results['bytes'] / 1e6:g} MB at {PER_CONNECTION / 1e6:g} MB/s a connection"
    return report.table([case, "Time", "Ratio", "At most"], rows)
