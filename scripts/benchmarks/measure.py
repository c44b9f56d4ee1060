"""Running a command, and noting its time and the memory of all its processes."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

PROJECT = Path(__file__).resolve().parents[2]
CONTESTANTS = Path(__file__).resolve().with_name("contestants")
# The tests' guard keeps peers from reporting home. cachepipe has no need of it.
_GUARD = str(PROJECT / "tests" / "support" / "guard")
GUARDED = {"PYTHONPATH": os.pathsep.join(filter(None, [_GUARD, os.getenv("PYTHONPATH")]))}


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float  # with the workers, but without resource trackers, which end later
    peak_bytes: int
    printed: str

    @property
    def result(self) -> Any:
        return json.loads(self.printed.splitlines()[-1])


def python_of(environment: str) -> str:
    """Return the Python that scripts/benchmark set up, or else the one that is running."""
    python = PROJECT / f".venv-{environment}" / "bin" / "python"
    return str(python) if python.exists() else sys.executable


def run(
    command: Sequence[object],
    env: dict[str, str] | None = None,
    *,
    memory: bool = False,
    cwd: Path | None = None,
) -> Measured:
    peaks, ended = [0], threading.Event()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=err, env=os.environ | (env or {}), cwd=cwd
        )
        if memory:
            threading.Thread(target=_watch, args=(process.pid, peaks, ended), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0), err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{out.read()}{err.read()[-4000:]}")
        return Measured(seconds, usage.ru_utime + usage.ru_stime, max(peaks), out.read())


def _watch(pid: int, peaks: list[int], ended: threading.Event) -> None:
    """Sum the resident memory that is not mapped files, over a tree of processes."""
    family: list[psutil.Process] = []
    while not ended.wait(0.05):
        with suppress(psutil.Error):
            if len(peaks) % 5 == 1:  # finding children takes far longer than reading their memory
                family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
        total = 0
        for process in family:
            with suppress(psutil.Error):
                info = process.memory_info()
                total += info.rss - info.shared
        peaks.append(total)


def on_disk(folder: Path) -> tuple[int, int]:
    """Return the bytes that a folder takes up, and its number of files."""
    files = [path.stat() for path in folder.rglob("*") if path.is_file()]
    return sum({s.st_ino: s.st_blocks * 512 for s in files}.values()), len(files)


@contextmanager
def most_on_disk(folder: Path) -> Iterator[list[int]]:
    """Yield a list that gains the folder's size twenty times a second."""
    sizes, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.05):
            with suppress(FileNotFoundError):
                sizes.append(on_disk(folder)[0])

    (thread := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        ended.set()
        thread.join()
