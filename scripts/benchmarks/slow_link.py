"""Work that overlaps a link of 25 MB/s in all: a cold warm, a first look, and a stream."""

import hashlib
import io
import random
import statistics
import sys
import tarfile
import time
import zlib
from pathlib import Path
from typing import Any

from scripts.benchmarks import pairs, stand_in, trees
from scripts.benchmarks.cnndm import Contest
from scripts.benchmarks.link import Link
from scripts.benchmarks.measure import CONTESTANTS, GUARDED, most_on_disk, python_of, run

RATE = 25e6
TAR_BYTES, SAMPLE_BYTES = 1_000_000_000, 100_000
MOST_OF_LINK, MOST_HEAD_BYTES, MOST_DISK_BYTES = 1.2, 10e6, 100e6
WARM_ROUNDS, HEAD_ROUNDS = 1, 5  # the link sets a warm's time, so it hardly varies

_SCRIPT = CONTESTANTS / "slow_link.py"


def _cold_warm(data: Path, work: Path, tree: trees.Tree) -> dict[str, Any]:
    with Link(data, in_all=RATE) as link:
        contest = Contest(data, work, link.url, tree)
        seconds = [contest.build().seconds for _ in range(WARM_ROUNDS)]
        contest.check()
    return {"bytes": sum((data / n).stat().st_size for n in contest.places), "seconds": seconds}


def _make_tar(path: Path, size: int) -> tuple[str, list[int]]:
    """Return the tar's digest and each sample's checksum."""
    rng, checksums = random.Random(0), []
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number in range(max(3, size // SAMPLE_BYTES)):
            info = tarfile.TarInfo(f"{number:08}.jpg")
            info.size = len(image := rng.randbytes(SAMPLE_BYTES))
            tar.addfile(info, io.BytesIO(image))
            checksums.append(zlib.crc32(image))
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), checksums


def measure(work: Path, scale: float) -> dict[str, Any]:
    data = stand_in.kept_beside(work, scale)
    tree = trees.prepare([], sys.executable, work)[trees.CHECKOUT]
    results: dict[str, Any] = {"warm": _cold_warm(data, work / "warm", tree), "head": {}}

    (served := work / "served").mkdir()
    (disk := work / "disk").mkdir()
    digest, checksums = _make_tar(served / "shard.tar", int(TAR_BYTES * scale))
    results["tar_bytes"] = (served / "shard.tar").stat().st_size
    env = {"CACHEPIPE_ROOT": str(disk / "root"), "TMPDIR": str(disk)}

    def over_link(step: str, expected: list[int]) -> dict[str, float]:
        with Link(served, in_all=RATE) as link:
            command = [_SCRIPT, step, f"{link.url}/shard.tar", digest]
            if step == "webdataset":
                done = run([python_of("peers"), *command], GUARDED).result
            else:
                done = tree.run(command, env).result
            time.sleep(0.1)  # the server may still be sending
            if done["sum"] != sum(expected):
                raise RuntimeError(f"{step} gave other samples than the tar has")
            return {"seconds": done["seconds"], "bytes": link.sent}

    for step in pairs.turns(["head", "webdataset"], HEAD_ROUNDS):
        results["head"].setdefault(step, []).append(over_link(step, checksums[:3]))
    with most_on_disk(disk) as most:
        results["stream"] = over_link("stream", checksums)
    results["stream"]["disk"] = max(most)
    return results


def table(results: dict[str, Any]) -> str:
    def target(figure: float, most: float, text: str) -> str:
        return f"{text}, {'met' if figure <= most else '**missed**'}"

    def median(step: str, field: str) -> float:
        return statistics.median(each[field] for each in results["head"][step])

    warm, stream, tar = results["warm"], results["stream"], f"{results['tar_bytes'] / 1e6:.0f} MB"
    seconds = statistics.median(warm["seconds"])
    share = seconds / (warm["bytes"] / RATE)
    ours, theirs = median("head", "seconds"), median("webdataset", "seconds")
    read, their_read = median("head", "bytes"), median("webdataset", "bytes")
    rows = [
        [f"Over {RATE / 1e6:g} MB/s in all", "Time", "Figure", "At most"],
        ["---"] * 4,
        [
            f"A cold warm of CNN/DailyMail, {warm['bytes'] / 1e6:.0f} MB",
            f"{seconds:.1f} s",
            f"{share:.2f} times the link's time",
            target(share, MOST_OF_LINK, f"{MOST_OF_LINK:g}"),
        ],
        [
            f"`head(3)` of a tar of {tar}",
            f"{ours:.3f} s",
            f"{read / 1e6:.1f} MB read",
            target(read, MOST_HEAD_BYTES, f"{MOST_HEAD_BYTES / 1e6:g} MB"),
        ],
        ["The same by webdataset", f"{theirs:.3f} s", f"{their_read / 1e6:.1f} MB read", ""],
        [
            "All of it with `keep=False`",
            f"{stream['seconds']:.1f} s",
            f"{stream['disk'] / 1e6:.1f} MB on disk",
            target(stream["disk"], MOST_DISK_BYTES, f"{MOST_DISK_BYTES / 1e6:g} MB"),
        ],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
