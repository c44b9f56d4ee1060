"""Small builds which between them go through every kind of I/O. See io_points.py."""

import gzip
import io
import os
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from cachepipe import Manifest, Pipe, Source, versioned, warm
from cachepipe.pipe.dataset import cached_of
from cachepipe.remote import Remote
from cachepipe.remote.push import push_dataset
from cachepipe.sources.local import many_files
from cachepipe.sources.net import transfer
from cachepipe.store import Store
from tests.support.files import tar_of, zip_of
from tests.support.server import Server

HOME = {"home/1.txt": b"rain", "home/2.txt": b"sun"}
WORLD = {"world/1.txt": b"snow", "world/2.txt": b"hail"}
TEXTS = [data.decode() for data in (HOME | WORLD).values()]


class Build(NamedTuple):
    run: Callable  # takes the cache's root, and returns the rows
    rows: list


@versioned("tests.io_builds.text", 1)
def text(file):
    return file.read().decode()


def written(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return [str(folder / name) for name in files]


def cached(pipe_of, rows):
    """`pipe_of` takes a function that starts a pipe of downloads."""

    def run(root):
        return list(pipe_of(lambda *sources: Pipe(sources, root=root).download()).cache("rows"))

    return Build(run, rows)


def builds(folder):
    """Yield each build's name and itself."""
    transfer._FIRST_WAIT_SECONDS = 0.001
    os.environ["TORCH_HOME"] = str(folder / "torch")
    with Server() as server:
        yield from _of_downloads(server, folder)
    yield from _of_local_files(folder / "local")


def _of_downloads(server, folder):
    lines = server.add("lines.txt", b"rain\nsun\n")
    home, world = server.pinned("home.tgz", tar_of(HOME)), server.add("world.zip", zip_of(WORLD))
    listed = Manifest(server.pinned("list.txt", b"home/2.txt\nworld/1.txt\n"))

    def shards(get):
        return get(home, world).extract().filter_by_manifest(listed).map(text, parallel=True)

    yield "download", cached(lambda get: get(lines).read_lines(), TEXTS[:2])
    yield "shards and a manifest", cached(shards, TEXTS[1:3])
    for layout in ("files", "stream"):
        pipe_of = lambda get, layout=layout: get(home).extract(layout=layout).map(text)  # noqa: E731
        yield f"extraction as {layout}", cached(pipe_of, TEXTS[:2])

    def kept_shards(root):
        for sources in ([home], [home, world]):
            pipe = Pipe(sources, root=root).download().extract().map(text, parallel=True)
            warm(dataset := pipe.cache("rows"), jobs=1)
        return list(dataset)

    yield "warm, and add a source", Build(kept_shards, TEXTS)

    warm(pushed := Pipe([lines], root=folder / "theirs").download().read_lines().cache("rows"))
    push_dataset(Store(folder / "theirs"), cached_of(pushed).entry(), Remote(folder / "remote"))
    with mock.patch.dict(os.environ, CACHEPIPE_REMOTE=str(folder / "remote")):
        yield "pull", cached(lambda get: get(lines).read_lines(), TEXTS[:2])


def _of_local_files(folder):
    pq.write_table(pa.table({"word": TEXTS}), parquet := io.BytesIO())
    rows = [{"word": word} for word in TEXTS]
    files = {
        "a.csv": "\n".join(["word", *TEXTS]).encode(),
        "a.jsonl.gz": gzip.compress(b'{"word": "rain"}\n'),
        "a.parquet": parquet.getvalue(),
        "a.tar": tar_of({"home.tar": tar_of(HOME, "w")}, "w"),
        "a.zip": zip_of(WORLD),
    }
    csv, jsonl, table, tar, zipped = written(folder, files)
    yield "local CSV", cached(lambda get: get(csv).read_csv(header=True), rows)
    yield "local JSON", cached(lambda get: get(jsonl).read_jsonl(), rows[:1])
    yield "local Parquet", cached(lambda get: get(table).read_parquet(), rows)
    yield "local tars", cached(lambda get: get(tar).extract().extract().map(text), TEXTS[:2])
    yield "local zip", cached(lambda get: get(zipped).extract().map(text), TEXTS[2:])

    written(folder / "tree", HOME | WORLD)
    yield "folder", cached(lambda get: get(f"{folder}/tree/").extract().map(text), TEXTS)
    with mock.patch.object(many_files, "MANY", 2):
        yield (
            "many files",
            cached(lambda get: get(*Source.glob(f"{folder}/tree/*/*.txt")).map(text), TEXTS),
        )
    yield (
        "uncached",
        Build(lambda root: list(Pipe([csv], root=root).download().read_lines(skip=1)), TEXTS),
    )
