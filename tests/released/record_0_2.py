"""Record a cache, a remote, pickles and loader states of release 0.2.0 in release-0.2/.

It was run from the project's folder, under Python 3.11 with torchdata:

    release=$(mktemp -d)
    git archive e1438d2 cachepipe | tar -x -C "$release"
    PYTHONPATH="$release:." python -P -m tests.released.record_0_2

That folder stands for what users already have, so it is never written again.
"""

import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import cachepipe
from tests.released import release_0_2 as release
from tests.released.recording import add_pickle, add_to_json
from tests.released.release_0_2 import INPUTS, RECORDED, REMOTE
from tests.released.workplace import ROOT, contents, read_json, spelled
from tests.support.files import tar_of
from tests.support.server import Server

RELEASE_DIGEST = "e4400a5599aadb3429b9f7c1448518ec3a96a02a60a30cb391f2bfead1f59ba6"
PACKAGE = Path(cachepipe.__file__).absolute().parent


def write_inputs():
    INPUTS.mkdir(parents=True)
    calls = [{"city": "Oslo", "n": 3}, {"query": "rain", "n": 2.5}, None]
    texts = {
        "lines.txt": "rain\nsun\n\nb\u00eata\n",
        "reviews.csv": 'label,text\n1,good\n0,"bad, very"\n',
        "calls.jsonl": "".join(
            json.dumps({"id": n, "call": call}) + "\n" for n, call in enumerate(calls)
        ),
    }
    for part in range(5):
        texts[f"part-{part}.txt"] = "".join(f"line {part}.{n}\n" for n in range(5 + part))
    for name, text in texts.items():
        (INPUTS / name).write_bytes(text.encode())
    members = {"0.jpg": b"a", "0.cls": b"1", "1.jpg": b"b", "1.cls": b"2"}
    tar = tar_of(members, "w", format=tarfile.USTAR_FORMAT)
    (INPUTS / "samples.tar").write_bytes(tar[:5120])  # less padding to keep
    scores = pa.table({"id": list("abcde"), "score": [0.5, 1.5, 2.5, 3.5, 4.5]})
    pq.write_table(scores, INPUTS / "scores.parquet", row_group_size=2)
    turns = pa.array(['[{"role": "user"}]', "3", None], pa.json_())
    pq.write_table(pa.table({"turns": turns}), INPUTS / "json.parquet")


def record_datasets():
    with Server() as server:
        for path in INPUTS.iterdir():
            server.add(path.name, path.read_bytes())
        release.build(server.url)
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    subprocess.run([sys.executable, "-m", "cachepipe", "push"], env=environment, check=True)
    found = {}
    for record in map(read_json, REMOTE.glob("v1/datasets/*/record.json")):
        dataset = cachepipe.Dataset.from_cache(record["name"], key=record["key"], root="elsewhere")
        found[record["name"]] = {"key": record["key"], **contents(dataset)}
    add_to_json(RECORDED / "datasets.json", dict(sorted(found.items())))


def record_pickles():
    views = release.VIEWS | release.REDRAWN
    for name, make in (views | release.OTHERS).items():
        add_pickle(RECORDED / "pickles" / f"{name}.pickle", make())
    rows = {name: contents(make()) for name, make in views.items()}
    buffer = release.reservoir()
    buffer.update(release.stored("more"))
    add_to_json(RECORDED / "pickled-rows.json", rows | {"reservoir": contents(buffer.dataset)})


def record_states():
    found, views = {}, release.VIEWS | release.REDRAWN
    for kind, (name, (view, arguments)) in itertools.product(
        release.READERS, release.STATES.items()
    ):
        reader = release.reader(kind, views[view](), arguments)
        if kind == "loader":
            list(reader)  # so that the state is not of the first epoch
        batches = iter(reader)
        list(itertools.islice(batches, 2))
        found[f"{kind}/{name}"] = {"state": reader.state_dict(), "rest": spelled(list(batches))}
    add_to_json(RECORDED / "states.json", found)


def main():
    modules = sorted(PACKAGE.glob("**/*.py"))
    if hashlib.sha256(b"".join(map(Path.read_bytes, modules))).hexdigest() != RELEASE_DIGEST:
        sys.exit(f"{PACKAGE} is not the package of release 0.2.0.\n\n{__doc__}")
    if RECORDED.exists():
        sys.exit(f"{RECORDED} is recorded already.")
    write_inputs()
    (RECORDED / ".gitattributes").write_text("* -text\n")
    with (
        tempfile.TemporaryDirectory() as folder,
        release.workplace(Path(folder).resolve(), cache=False, remote=False),
    ):
        os.environ["CACHEPIPE_REMOTE"] = str(REMOTE.absolute())
        record_datasets()
        record_pickles()
        record_states()
        for kept in (ROOT, REMOTE):
            unkept = shutil.ignore_patterns("tmp", "locks", "notes")
            shutil.copytree(kept, RECORDED / kept, ignore=unkept)


if __name__ == "__main__":
    main()
