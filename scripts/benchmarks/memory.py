"""Whether memory is flat in bytes, and time grows in step with members.

Each job runs in a new process, on data made here, at full size and at a tenth of it. Full size is a
3 GB download, a 3 GB member read by lines, and an archive of 3 million small members. It needs
about 7 GB of disk.
"""

import functools
import http.server
import json
import random
import resource
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from isal import igzip

from cachepipe import Pipe
from scripts.benchmarks import report

BYTES = 3 * 10**9
MEMBERS = 3_000_000
LINE_BYTES = 100
BLOCK_BYTES = 10**6
MOST_GROWTH_MB = 32  # for ten times the bytes
MOST_BYTES_A_MEMBER = 128
MOST_TIME_RATIO = 12


def text_blocks(size: int) -> Iterator[bytes]:
    """Lines that pack about three times. A block is far longer than gzip's window."""
    rng = random.Random(0)
    words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(2000)]
    lines = (" ".join(rng.choices(words, k=40)) for _ in range(BLOCK_BYTES // LINE_BYTES))
    block = "".join(f"{line[: LINE_BYTES - 1]}\n" for line in lines).encode()
    return (block for _ in range(size // BLOCK_BYTES))


def header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def one_member(size: int) -> Iterator[bytes]:
    yield header("lines.txt", size)
    yield from text_blocks(size)
    yield bytes(-size % 512)


def small_members(count: int) -> Iterator[bytes]:
    """Only the name and the checksum differ, and `tarfile` would take minutes over the rest."""
    template, text = header("d/00000000.txt", LINE_BYTES), next(text_blocks(BLOCK_BYTES))
    base, padding = int(template[148:154], 8) - sum(b"00000000"), bytes(512 - LINE_BYTES)
    for number in range(count):
        digits, at = b"%08d" % number, number * LINE_BYTES % BLOCK_BYTES
        checksum = b"%06o" % (base + sum(digits))
        line = text[at : at + LINE_BYTES]
        yield b"".join([b"d/", digits, template[10:148], checksum, template[154:], line, padding])


def write_archive(path: Path, pieces: Iterable[bytes]) -> str:
    with igzip.open(path, "wb", compresslevel=1) as file:  # type: ignore[no-untyped-call]
        file.writelines(pieces)
        file.write(bytes(1024))
    return str(path)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        size = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        self.wfile.writelines(text_blocks(size))

    def log_message(self, format: str, *args: object) -> None:
        pass


def peak_bytes() -> int:
    if sys.platform == "linux":  # where ru_maxrss starts at the parent's
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run_job(job: str, source: str, root: str) -> None:
    """Print how many bytes or members came through, the seconds taken, and the peak memory."""
    started = time.perf_counter()
    files = Pipe([source], root=root).download()
    if job == "download":
        count = sum(file.size for file in files)
    elif job == "lines":
        count = sum(len(line) + 1 for line in files.extract().read_lines())
    else:
        count = sum(member.size == LINE_BYTES for member in files.extract())
    print(json.dumps([count, time.perf_counter() - started, peak_bytes()]))


def measure_job(job: str, amount: int, url: str, folder: Path) -> tuple[float, int]:
    source = f"{url}/{amount}"
    if job != "download":
        pieces = one_member(amount) if job == "lines" else small_members(amount)
        source = write_archive(folder / "archive.tgz", pieces)
    command = [sys.executable, "-m", __name__, job, source, str(folder / "cache")]
    count, seconds, peak = json.loads(subprocess.check_output(command))
    shutil.rmtree(folder / "cache")
    if count != amount:
        sys.exit(f"The {job} job gave {count:,}, not {amount:,}.")
    return seconds, peak


def result(name: str, value: float, target: int, **facts: float) -> dict[str, object]:
    rounded = {key: round(fact, 2) for key, fact in {**facts, "value": value}.items()}
    return {"measure": name, **rounded, "target": target, "met": value <= target}


def results(scale: float, url: str, folder: Path) -> Iterator[dict[str, object]]:
    run = functools.partial(measure_job, url=url, folder=folder)
    size = max(1, round(BYTES * scale / 10 / BLOCK_BYTES)) * BLOCK_BYTES * 10
    for job, name in (("download", "a download"), ("lines", "a member read by lines")):
        (_, small), (seconds, large) = run(job, size // 10), run(job, size)
        facts = {"bytes": size, "seconds": seconds, "peak_mb": large / 1e6}
        name = f"{name}: MB of peak memory added by ten times the bytes"
        yield result(name, (large - small) / 1e6, MOST_GROWTH_MB, **facts)
    few = max(1, round(MEMBERS * scale / 10))
    (brief, small), (seconds, large) = run("members", few), run("members", 10 * few)
    facts = {"members": 10 * few, "seconds": seconds, "peak_mb": large / 1e6}
    name = "small members: bytes of peak memory added by each"
    yield result(name, (large - small) / (9 * few), MOST_BYTES_A_MEMBER, **facts)
    name = "small members: time for ten times as many, as a ratio"
    yield result(name, seconds / brief, MOST_TIME_RATIO, **facts)


def measure(work: Path, scale: float) -> list[dict[str, object]]:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return list(results(scale, f"http://127.0.0.1:{server.server_port}", work))


def table(found: list[dict[str, Any]]) -> str:
    rows = ([r["measure"], r["value"], f"{r['target']}, {report.verdict(r['met'])}"] for r in found)
    return report.table(["Measure", "Value", "At most"], rows)


if __name__ == "__main__":
    run_job(*sys.argv[1:])
