"""Timing a verb beside its yardstick, and what the yardsticks share."""

import gc
import hashlib
import itertools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from scripts.benchmarks.pairs import to_take

# A verb, how cachepipe does it, and how a plain program does. Both give a count, which must agree.
Race = tuple[str, Callable[[], int], Callable[[], int]]

_ROUNDS, _ENOUGH_SECONDS = 6, 0.6


class Scratch:
    """A folder for a size's inputs, and new paths that last for one round."""

    def __init__(self, work: Path) -> None:
        self.folder, self._numbers = Path(tempfile.mkdtemp(dir=work)), itertools.count()
        self.root = self.folder / "root"
        self.clear()

    def new(self, suffix: str = "") -> Path:
        return self.folder / "round" / f"{next(self._numbers)}{suffix}"

    def clear(self) -> None:
        shutil.rmtree(self.folder / "round", ignore_errors=True)
        (self.folder / "round").mkdir()

    def built(self, pipe: Any) -> int:
        return len(pipe.cache("result", root=self.new()))

    def stored(self, rows: Any) -> int:
        """Write a table, or a list of dicts, as a plain program that caches it would."""
        table = pa.Table.from_pylist(rows) if isinstance(rows, list) else rows
        with open(self.new(), "wb") as file:
            with pa.ipc.new_file(file, table.schema) as writer:
                writer.write(table)
            file.flush()
            os.fsync(file.fileno())
        return len(table)

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder)


def hashed(path: Path) -> bytes:
    hashlib.sha256(data := path.read_bytes()).digest()
    return data


def count(items: Iterable[object]) -> int:
    return sum(1 for _ in items)


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(ours: Any, plain: Any, scratch: Scratch, label: str) -> list[float]:
    """Return each side's least time. A slow verb gets one round, and a quick one several."""
    times: list[list[float]] = [[], []]
    gc.freeze()  # or whoever sets off a full collection pays for all the inputs and libraries
    while len(times[0]) < to_take(_ROUNDS) and sum(times[0]) < _ENOUGH_SECONDS:
        counts = []
        for side, its in zip((ours, plain), times, strict=True):
            started = _cpu_seconds()
            counts.append(side())
            its.append(_cpu_seconds() - started)
        if counts[0] != counts[1]:
            raise RuntimeError(f"{label}: cachepipe counts {counts[0]}, and not {counts[1]}")
        scratch.clear()
    return [min(each) for each in times]
