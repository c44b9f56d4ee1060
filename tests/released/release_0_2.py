"""The programs whose cache, remote, pickles and loader states release 0.2.0 left in release-0.2/.

Keys and pickles name the functions here by this module's path, so do not move or edit them.
"""

import os
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np

from cachepipe import Dataset, Manifest, Pipe, ReservoirBuffer, Source, concat, mix, warm
from tests.released.workplace import ROOT, read_json
from tests.support.server import sha256

RECORDED = Path(__file__).with_name("release-0.2")
INPUTS = RECORDED / "inputs"
REMOTE = Path("remote")
GLOB = "memory://inputs/part-*.txt"

# The datasets that were read from Parquet, or made from one that was.
FROM_PARQUET = ("parquet", "from-parquet", "view-of-parquet", "captures-parquet", "arrow-json")
# This one was built with keep="nothing", so only the remote has it. It has all the others too.
ONLY_AT_REMOTE = "corpus"


@contextmanager
def workplace(folder, *, cache=True, remote=True):
    """Work in `folder`, with copies of the recorded cache and remote as the default ones."""
    settings = {"CACHEPIPE_ROOT": str(folder / ROOT)}
    if cache:
        shutil.copytree(RECORDED / ROOT, folder / ROOT)
    if remote:
        shutil.copytree(RECORDED / REMOTE, folder / REMOTE)
        settings["CACHEPIPE_REMOTE"] = str(folder / REMOTE)
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/inputs/{path.name}": path.read_bytes() for path in INPUTS.glob("part-*")})
    try:
        with chdir(folder), mock.patch.dict(os.environ, settings):
            yield
    finally:
        memory.rm("/inputs", recursive=True)


def recorded(name):
    """Return a dataset's `key`, `rows` and `columns`, as the release gave them."""
    return read_json(RECORDED / "datasets.json")[name]


def stored(name):
    return Dataset.from_cache(name, key=recorded(name)["key"])


def doubled(row):
    return {"id": row["id"], "twice": 2 * row["score"]}


def described(row):
    return {"text": row[0].upper(), "n": row[1], "odd": row[1] % 2 == 1}


def datasets(url="http://127.0.0.1"):
    """Return the programs' datasets by name. Their downloads are pinned, and are in the cache."""

    def download(*names):
        digests = [sha256((INPUTS / name).read_bytes()) for name in names]
        pairs = zip(names, digests, strict=True)
        return Pipe([Source(f"{url}/{name}", digest=digest) for name, digest in pairs]).download()

    parquet = download("scores.parquet").read_parquet().cache("parquet")

    def score_of(line):
        return parquet[len(line) % len(parquet)]["score"]

    table = [(f"t{n}" + "x" * (n * 7 % 5), n, list(range(n * 3 % 7))) for n in range(24)]
    more = [(f"m{n}", n, [n]) for n in range(100, 107)]
    arrays = Dataset.from_arrays(x=np.arange(6, dtype="<f4").reshape(3, 2), y=[True, False, None])
    found = [
        download("lines.txt").read_lines().cache("lines"),
        download("reviews.csv").read_csv(header=True).cache("csv"),
        download("calls.jsonl").read_jsonl().cache("json-column", json=["call"]),
        download("calls.jsonl").read_jsonl().cache("structs"),
        parquet,
        Pipe(parquet).map(doubled).cache("from-parquet"),
        parquet[1:].cache("view-of-parquet"),
        download("lines.txt").read_lines().map(score_of).cache("captures-parquet"),
        download("json.parquet").read_parquet().cache("arrow-json"),
        download("samples.tar").extract().group().cache("samples"),
        Pipe(Source.glob(GLOB)).download().read_lines().cache("globbed"),
        Pipe(table).cache("table", columns=("text", "n", "ids")),
        Pipe(more).cache("more", columns=("text", "n", "ids")),
        arrays.cache("arrays"),
    ]
    named = {dataset._cached.name: dataset for dataset in found}
    parts = download(*(path.name for path in sorted(INPUTS.glob("part-*"))))
    return named | {ONLY_AT_REMOTE: parts.read_lines().cache(ONLY_AT_REMOTE)}


def build(url):
    programs = datasets(url)
    with mock.patch.dict(os.environ, CACHEPIPE_FILE_BYTES="64"):  # so that it has several files
        warm(programs.pop(ONLY_AT_REMOTE), keep="nothing")
    warm(*programs.values())


def streamed():
    return stored(ONLY_AT_REMOTE).stream("1MB", window=2)


def in_memory():
    return Dataset.from_arrays(text=["x", "y"], n=np.array([-1, -2]), ids=[[7], []])


# Views whose rows are the same in every release.
VIEWS = {
    "table": lambda: stored("table"),
    "dicts": lambda: stored("structs"),
    "json-column": lambda: stored("json-column")[::-1],
    "columns": lambda: stored("table").select_columns("ids", "text"),
    "columns-of-a-view": lambda: stored("table")[2:9].select_columns("n"),
    "columns-after-map": lambda: stored("table").map(described).select_columns("odd", "text"),
    "columns-of-a-mapped-view": lambda: stored("table").map(described).select_columns("n")[:5],
    "split": lambda: stored("table").split([0.75, 0.25], seed=1)[0],
    "split-by": lambda: stored("table").split([0.5, 0.5], by="text")[1],
    "concat": lambda: concat([stored("table")[:3], stored("more"), in_memory()]),
    "mix-of-whole-passes": lambda: mix([stored("table"), stored("more")], [24, 14], length=38),
    "stream": streamed,
    "view-of-a-stream": lambda: streamed()[3:-2].map(str.upper),
}
# Later releases draw other rows for these calls. Their pickles keep the rows that they had.
REDRAWN = {
    "shuffle": lambda: stored("table").shuffle(3),
    "head-of-a-shuffle": lambda: stored("table").shuffle()[:10],
    "split-of-a-shuffle": lambda: stored("table").shuffle().split([0.75, 0.25])[0],
    "mix": lambda: mix([stored("table"), stored("more")], [1, 1], length=20, seed=2),
}


def reservoir():
    buffer = ReservoirBuffer(4, seed=2)
    buffer.update(stored("table"))
    return buffer


OTHERS = {
    "batch": lambda: stored("table").take([5, 1, 3]),
    "reservoir": lambda: reservoir().state_dict(),
    "glob": lambda: Source.glob(GLOB),
    "source": lambda: Source("https://example.org/a.tgz", digest="sha256:" + "ab" * 32),
    "manifest": lambda: Manifest("https://example.org/train.txt", str.lower, missing="warn"),
    "warmed": lambda: warm(stored("table"))[0]._replace(seconds=0.5),
}

# The view and the arguments with which each state was saved, after two batches.
STATES = {
    "shuffled": ("table", {"shuffle": True, "seed": 5}),
    "split": ("split", {"shuffle": True, "rank": 1, "world_size": 2}),
    "buckets": ("table", {"bucket_by": "ids"}),
    "shuffled-buckets": ("table", {"bucket_by": "text", "shuffle": True, "seed": 1}),
    "stream": ("stream", {}),
    "shuffled-stream": ("stream", {"shuffle": True, "seed": 4, "rank": 1, "world_size": 2}),
    "mix-of-whole-passes": ("mix-of-whole-passes", {"shuffle": True}),
    "shuffle": ("shuffle", {}),
    "split-of-a-shuffle": ("split-of-a-shuffle", {"shuffle": True}),
    "mix": ("mix", {"shuffle": True}),
}
READERS = ("iter_batches", "loader", "as_node")


def reader(kind, dataset, arguments):
    if kind == "iter_batches":
        return dataset.iter_batches(3, **arguments)
    import cachepipe.torch

    return getattr(cachepipe.torch, kind)(dataset, 3, **arguments)
