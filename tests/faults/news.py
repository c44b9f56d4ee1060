"""A small dataset that goes through every stage, for tests and for the processes they start."""

import gzip
import random
import subprocess
import sys
import textwrap

from cachepipe import Manifest, Pipe, Source, versioned
from tests.support.files import tar_of
from tests.support.server import sha256


def _stories(desk):
    rng = random.Random(desk)
    return {f"{desk}/{n:02}.txt": rng.randbytes(1500).hex().encode() for n in range(40)}


STORIES = _stories("home") | _stories("world")
LISTED = [name for number, name in enumerate(STORIES) if number % 4]
ROWS = [(name, STORIES[name].decode()) for name in LISTED]
FILES = {
    **{
        f"{desk}.tgz": gzip.compress(tar_of(_stories(desk), "w"), mtime=0)
        for desk in ("home", "world")
    },
    "list.txt": "".join(f"{name}\n" for name in LISTED).encode(),
}


def serve(server):
    for name, data in FILES.items():
        server.add(name, data)
    return server.url


@versioned("tests.news.parse", 1)
def parse(member):
    return member.name, member.read().decode()


def news(url, root=None, *, name="news/train", pinned=True, layout="packed"):
    home, world, listing = (
        Source(f"{url}/{file}", digest=sha256(data) if pinned else None)
        for file, data in FILES.items()
    )
    members = Pipe([home, world], root=root).download().extract(layout=layout)
    return members.filter_by_manifest(Manifest(listing)).map(parse, parallel=True).cache(name)


def start(code, *args):
    """Start a process that has this module's names, and `sys`."""
    code = f"import sys\nfrom tests.faults.news import *\n{textwrap.dedent(code)}"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code, *map(str, args)], text=True, **pipes)


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out
