"""The verbs that take files, along their number and their size."""

import csv
import io
import json
import os
import random
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import xxhash

import cachepipe
from cachepipe import Dataset, Manifest, Pipe, Source
from scripts.benchmarks.stand_in import invented_lines
from scripts.benchmarks.sweep.races import Race, Scratch, count, hashed


def _files(number: int, size: int, scratch: Scratch) -> list[Path]:
    """Write files of one row each, as JSON Lines and as CSV, and return the former."""
    rng = random.Random(0)
    lines = invented_lines(rng)
    for kind in "jsonl", "csv":
        (scratch.folder / kind).mkdir()
    for n in range(number):
        row = {"id": n, "text": "\n".join(rng.choices(lines, k=size // 150 + 1))}
        (scratch.folder / f"jsonl/{n:06}.jsonl").write_text(json.dumps(row) + "\n")
        with open(scratch.folder / f"csv/{n:06}.csv", "w", newline="") as file:
            csv.writer(file).writerows([row.keys(), row.values()])
    return sorted((scratch.folder / "jsonl").iterdir())


def sizes(scale: float) -> dict[str, Callable[[Scratch], list[Path]]]:
    many, large = max(int(12_000 * scale), 20), max(round(50 * scale), 1)
    return {
        "10 files of a line": partial(_files, 10, 0),
        f"{many:,} files of a line": partial(_files, many, 0),
        f"2 files of a {large} MB field": partial(_files, 2, large * 10**6),
    }


def _parse(file: Any) -> dict[str, Any]:
    return json.loads(file.read())


def races(paths: list[Path], scratch: Scratch) -> Iterator[Race]:
    for some in _loose, _archives, _streams:
        yield from some(paths, scratch)


def _loose(paths: list[Path], scratch: Scratch) -> Iterator[Race]:
    folder, tables = paths[0].parent, scratch.folder / "csv"

    def listed(root: Path | None = None) -> Pipe:
        return Pipe(Source.glob(f"{folder}/*.jsonl"), root=root or scratch.new()).download()

    def parsed() -> list[dict[str, Any]]:
        return [json.loads(hashed(path)) for path in sorted(folder.iterdir())]

    def plain() -> int:
        return scratch.stored(parsed())

    def plain_csv() -> int:
        csv.field_size_limit(2**31 - 1)
        texts = (io.StringIO(hashed(path).decode(), "") for path in sorted(tables.iterdir()))
        rows = [row | {"id": int(row["id"])} for text in texts for row in csv.DictReader(text)]
        return scratch.stored(rows)

    def hit() -> int:
        return len(listed(scratch.root).read_jsonl().cache("hit"))

    yield (
        "`load` of JSON Lines",
        lambda: len(cachepipe.load(folder, "train", root=scratch.new())),
        plain,
    )
    yield (
        "`load` of CSV",
        lambda: len(cachepipe.load(tables, "train", root=scratch.new())),
        plain_csv,
    )
    yield "`read_jsonl`", lambda: len(listed().read_jsonl().cache("rows")), plain
    yield "`map` of each file", lambda: len(listed().map(_parse).cache("rows")), plain
    yield (
        "`unique`",
        lambda: len(listed().read_jsonl().unique("text").cache("rows")),
        lambda: scratch.stored([*{row["text"]: row for row in parsed()}.values()]),
    )
    hit()
    yield "A hit, beside `stat`s", hit, lambda: count(map(os.stat, folder.iterdir()))


def _archives(paths: list[Path], scratch: Scratch) -> Iterator[Race]:
    tar_path, zip_path = scratch.folder / "all.tar", scratch.folder / "all.zip"
    with tarfile.open(tar_path, "w") as tar, zipfile.ZipFile(zip_path, "w") as zipped:
        for path in paths:
            tar.add(path, path.name)
            zipped.write(path, path.name)
    (names := scratch.folder / "names.txt").write_text("\n".join(p.name for p in paths[::2]))

    def members(archive: Path = tar_path) -> Pipe:
        return Pipe([archive], root=scratch.new()).download().extract()

    def from_tar() -> list[bytes]:
        with tarfile.open(fileobj=io.BytesIO(hashed(tar_path))) as tar:
            return [tar.extractfile(member).read() for member in tar]

    def from_zip() -> list[bytes]:
        with zipfile.ZipFile(io.BytesIO(hashed(zip_path))) as zipped:
            return list(map(zipped.read, zipped.namelist()))

    def plain(read: Callable[[], list[bytes]], step: int = 1) -> int:
        return scratch.stored(list(map(json.loads, read()[::step])))

    yield (
        "`extract` of a tar",
        lambda: len(members().read_jsonl().cache("rows")),
        partial(plain, from_tar),
    )
    yield (
        "Of a zip",
        lambda: len(members(zip_path).read_jsonl().cache("rows")),
        partial(plain, from_zip),
    )
    yield (
        "`group`",
        lambda: len(members().group().cache("rows")),
        lambda: scratch.stored([{"jsonl": data} for data in from_tar()]),
    )
    yield (
        "`filter_by_manifest`",
        lambda: len(members().filter_by_manifest(Manifest(names)).map(_parse).cache("rows")),
        partial(plain, from_tar, 2),
    )


def _streams(paths: list[Path], scratch: Scratch) -> Iterator[Race]:
    """The remote is a folder, with a file for every twelve rows. It is not compressed."""
    remote = scratch.folder / "remote"
    settings = {"CACHEPIPE_REMOTE": str(remote), "CACHEPIPE_COMPRESSION": "none"}
    with mock.patch.dict(os.environ, settings, CACHEPIPE_FILE_BYTES="4096"):
        rows = Pipe([__file__], root=scratch.root).download()
        texts = [path.read_text() for path in paths]
        rows = rows.flat_map(lambda _: ({"text": text} for text in texts), parallel=True)
        cachepipe.warm(rows.cache("rows"), keep="nothing", jobs=1)

    def read(streams: bool) -> int:
        with mock.patch.dict(os.environ, settings):
            rows = Dataset.from_cache("rows", root=scratch.new())
            return count(rows.stream("1GB") if streams else rows)

    def plain() -> int:
        (folder := scratch.new()).mkdir()
        total = 0
        for path in remote.glob("v1/datasets/*/*"):
            if xxhash.xxh3_128_hexdigest(path.read_bytes()) == path.name:
                copy = shutil.copyfile(path, folder / path.name)
                with open(copy, "rb") as file:
                    os.fsync(file.fileno())
                    if file.read(6) == b"ARROW1":
                        total += len(
                            pa.ipc.open_file(pa.memory_map(str(copy))).read_all().to_pylist()
                        )
        return total

    yield "Pulling from a remote", partial(read, False), plain
    yield "`stream`", partial(read, True), plain
