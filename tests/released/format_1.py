"""The pipes whose cache is kept in format-1/, and the script that wrote it.

    python -m tests.released.format_1

That folder stands for the caches that users already have, so it is never written again: a release
that cannot open it is what needs mending. A new format gets a folder and a script of its own.
"""

import shutil
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np

from cachepipe import CachepipeError, Dataset, Manifest, Pipe, Source, versioned
from tests.support.files import tar_of
from tests.support.server import Server, sha256

FOLDER = Path(__file__).with_name("format-1")


def _tar(members):
    return tar_of(members, "w", format=tarfile.USTAR_FORMAT)[:4096]  # less padding to keep


FILES = {
    "one.tar": _tar({"./d/a.txt": b"alpha", "./d/b.txt": "b\u00eata".encode()}),
    "two.tar": _tar({"./d/c.txt": b"gamma", "./d/e.txt": b""}),
    "list.txt": b"d/e.txt\nd/b.txt\nd/c.txt\n",
    "first.txt": b"1\n2\n",
    "second.txt": b"3\n",
    "values.jsonl": b'{"id": 1, "tags": ["x"], "at": {"y": 0.5}}\n'
    b'{"id": 2, "tags": [], "at": null}\n',
}


@versioned("released.story", 1)
def story(member):
    return member.name, member.read().decode()


@versioned("released.length", 1)
def length(row):
    return len(row[1])


class Pipes:
    def __init__(self, url, root):
        def pinned(*names):
            return [Source(f"{url}/{name}", digest=sha256(FILES[name])) for name in names]

        def download(sources):
            return Pipe(sources, root=root).download()

        self.second = download(pinned("second.txt"))
        self.loose = download(pinned("one.tar")).extract(layout="files")
        self.members = download(pinned("one.tar", "two.tar")).extract()
        self.listed = self.members.filter_by_manifest(Manifest(*pinned("list.txt")))
        stories = self.listed.map(story, parallel=True).cache("stories", columns=("name", "text"))
        unpinned = Source(f"{url}/values.jsonl", key="values")
        self.datasets = {
            "stories": stories,
            "lengths": stories.map(length).cache("lengths"),
            "values": download([unpinned]).read_jsonl().cache("values"),
            "globbed": download(Source.glob("memory://released/*.csv")).read_csv().cache("globbed"),
            "arrays": Dataset.from_arrays(x=np.arange(4, dtype="<f4").reshape(2, 2)).cache(
                "arrays", root=root
            ),
        }
        self.interrupted = download(pinned("first.txt", "second.txt")).read_lines().cache("lines")


def write():
    if FOLDER.exists():
        sys.exit(f"{FOLDER} is already written.")
    fsspec.filesystem("memory").pipe("/released/rows.csv", b"a,b\nc,d\n")
    with Server() as server:
        for name in FILES.keys() - {"second.txt"}:
            server.add(name, FILES[name])
        pipes = Pipes(server.url, FOLDER)
        with suppress(CachepipeError):
            len(pipes.interrupted)
        # Only its shard is left of the first file, so finishing that build must use the shard.
        shutil.rmtree(next(FOLDER.glob("v1/downloads/*/file/first.txt")).parents[1])
        server.add("second.txt", FILES["second.txt"])
        for rows in (pipes.second, pipes.loose, *pipes.datasets.values()):
            list(rows)
    for name in ("tmp", "locks"):
        (FOLDER / "v1" / name).rmdir()


if __name__ == "__main__":
    write()
