"""Commands and calls on one small dataset, along the number of datasets in its cache."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from cachepipe import Dataset, Pipe
from scripts.benchmarks.sweep.races import Race, Scratch, python

_RECORDS = """
import click, json, pathlib, sys, xxhash
records = [*pathlib.Path(sys.argv[1]).glob("v1/datasets/*/record.json")]
for path in records:
    for name in json.loads(path.read_bytes())["files"]:
        (path.parent / name).stat()
        if sys.argv[2:]:
            xxhash.xxh3_128_digest((path.parent / name).read_bytes())
print(len(records))
"""
_FIRST_ROWS = """
import click, numpy, pyarrow as pa, sys
print(len(pa.ipc.open_file(pa.memory_map(sys.argv[1])).read_all().to_pylist()))
"""
_PROGRAM = 'from cachepipe import Pipe\nrows = Pipe([{"n": 0}]).cache("set-0")\n'


def _dataset(number: int, scratch: Scratch) -> Dataset:
    return Pipe([{"n": number}], root=scratch.root).cache(f"set-{number}")


def _filled(datasets: int, scratch: Scratch) -> int:
    return sum(len(_dataset(number, scratch)) for number in range(datasets))


def sizes(scale: float) -> dict[str, Callable[[Scratch], int]]:
    many = max(int(3000 * scale), 20)
    return {f"{count:,} datasets": partial(_filled, count) for count in (10, many)}


def races(datasets: int, scratch: Scratch) -> Iterator[Race]:
    (program := scratch.folder / "program.py").write_text(_PROGRAM)
    file = next(scratch.root.glob("v1/datasets/*/rows-*.arrow"))

    def command(*words: str, gives: int) -> int:
        """A command that fails raises an error, so its count is only passed on."""
        json.loads(python("-m", "cachepipe", *words, "--json", "--root", scratch.root))
        return gives

    def records(*more: str) -> int:
        return int(python("-c", _RECORDS, scratch.root, *more))

    def mapped() -> int:
        json.loads(file.with_name("record.json").read_bytes())
        return len(pa.ipc.open_file(pa.memory_map(str(file))).read_all())

    for verb in "warm", "head", "explain":
        yield (
            f"`cachepipe {verb}`",
            partial(command, verb, f"{program}:rows", gives=1),
            lambda: int(python("-c", _FIRST_ROWS, file)),
        )
    yield "`cachepipe ls`", partial(command, "ls", gives=datasets), records
    yield "`cachepipe verify`", partial(command, "verify", gives=datasets), partial(records, "all")
    yield "`cachepipe prune`", partial(command, "prune", gives=datasets), records
    yield "A hit", lambda: len(_dataset(0, scratch)), mapped
    yield "`from_cache`", lambda: len(Dataset.from_cache("set-0", root=scratch.root)), mapped
    numbers = iter(range(datasets, 2 * datasets))
    yield (
        "A build of one row",
        lambda: len(_dataset(next(numbers), scratch)),
        lambda: scratch.stored([{"n": 0}]),
    )
