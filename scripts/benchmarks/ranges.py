"""One large file over a link that is slow for each connection, and over loopback."""

import hashlib
import os
import random
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from scripts.benchmarks import pairs, trees
from scripts.benchmarks.link import Link
from scripts.benchmarks.measure import run

SLOW_BYTES, LOOPBACK_BYTES = 90_000_000, 500_000_000
PER_CONNECTION = 5e6
MOST_OF_ONE_CONNECTION = 0.25
SLOW_ROUNDS, LOOPBACK_ROUNDS = 3, 10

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
    both = trees.prepare([trees.EARLIER], sys.executable, work)
    ours, root = both[trees.CHECKOUT], work / "root"
    (served := work / "served").mkdir()

    def timed(tool: trees.Tree | None, url: str, digest: str, connections: int = 8) -> float:
        shutil.rmtree(root, ignore_errors=True)
        os.sync()
        if tool:
            env = {"CACHEPIPE_CONNECTIONS": str(connections)}
            return tool.run(["-c", _DOWNLOAD, url, digest, root], env).seconds
        options = ["--no-conf", "--quiet", "-x8", "-s8", "-k1M", "--file-allocation=none"]
        return run(["aria2c", *options, f"--checksum=sha-256={digest}", "-d", root, url]).seconds

    digest = _random_file(served / "slow", size := int(SLOW_BYTES * scale))
    with Link(served, per_connection=PER_CONNECTION) as link:
        slow = {_ONE: [timed(ours, f"{link.url}/slow", digest, connections=1)]}
        tools = {_EIGHT: ours} | ({_ARIA: None} if shutil.which("aria2c") else {})
        for name in pairs.turns(list(tools), SLOW_ROUNDS):
            slow.setdefault(name, []).append(timed(tools[name], f"{link.url}/slow", digest))

    digest = _random_file(served / "fast", fast_size := int(LOOPBACK_BYTES * scale))
    loopback: dict[str, list[float]] = {name: [] for name in both}
    with Link(served) as link:
        for name in pairs.turns(list(both), LOOPBACK_ROUNDS):
            loopback[name].append(timed(both[name], f"{link.url}/fast", digest))
    return {"bytes": size, "slow": slow, "loopback_bytes": fast_size, "loopback": loopback}


def table(results: dict[str, Any]) -> str:
    def target(figure: float, most: float) -> str:
        return f"{most:g}, {'met' if figure <= most else '**missed**'}"

    rows = [["Download", "Tool", "Time", "Ratio", "At most"], ["---"] * 5]
    case = f"{results['bytes'] / 1e6:g} MB at {PER_CONNECTION / 1e6:g} MB/s a connection"
    times = {name: statistics.median(each) for name, each in results["slow"].items()}
    for name, seconds in times.items():
        share = seconds / times[_ONE]
        most = target(share, MOST_OF_ONE_CONNECTION) if name == _EIGHT else ""
        rows.append([case, name, f"{seconds:.2f} s", f"{share:.2f}", most])
    case = f"{results['loopback_bytes'] / 1e6:g} MB on loopback"
    ours, theirs = (results["loopback"][name] for name in (trees.CHECKOUT, trees.EARLIER))
    ratio = pairs.ratio(ours, theirs)
    low, high = ratio.interval or ratio.range
    spread = f"{ratio.median:.2f} ({low:.2f} to {high:.2f})"
    rows.append([case, "the last release", f"{statistics.median(theirs):.2f} s", "1.00", ""])
    # It is slower only if the whole interval is above 1.
    rows.append([case, _EIGHT, f"{statistics.median(ours):.2f} s", spread, target(low, 1)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
