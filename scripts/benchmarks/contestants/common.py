"""What the contestants share. Each is a script, run in its own environment for one step."""

import hashlib
import json
import os
import shutil
import sys
import tarfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

SPLITS = ("train", "val", "test")
ARCHIVES = ("cnn_stories.tgz", "dailymail_stories.tgz")
BATCH = 32
ROOT = Path(os.environ.get("BENCHMARK_ROOT", "."))
URL = os.environ.get("BENCHMARK_URL", "")

Row = tuple[str, str]
_SENTENCE_ENDS = tuple(".!?'`\")\u2019\u201d")


def parse_story(story: bytes) -> Row:
    """The plain way, line by line."""
    article, highlights = [], []
    section = article
    for line in story.decode().split("\n"):
        line = line.strip()
        if line.startswith("@highlight"):
            section = highlights
        elif line:
            is_finished = line.endswith(_SENTENCE_ENDS) or "@highlight" in line
            section.append(line if is_finished else line + " .")
    return " ".join(article), " ".join(highlights)


def download(url: str) -> Path:
    path = ROOT / "downloads" / url.rpartition("/")[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    with urllib.request.urlopen(url) as reply, open(path, "wb") as file:
        shutil.copyfileobj(reply, file, 2**20)
    return path


def stories(archive: str) -> Iterator[tuple[str, Row]]:
    """Download an archive, and yield each story's split and row, in one pass for all splits."""
    split_of = {}
    for split in SPLITS:
        with urllib.request.urlopen(f"{URL}/{archive.partition('_')[0]}_{split}.txt") as lines:
            split_of |= {hashlib.sha1(line.strip()).hexdigest(): split for line in lines}
    with tarfile.open(download(f"{URL}/{archive}"), "r:gz") as tar:
        for member in tar:
            story = tar.extractfile(member).read()
            yield split_of[member.name[-46:-6]], parse_story(story)
            tar.members.clear()


def summary(rows: Iterable[Row]) -> dict[str, Any]:
    digest, count = hashlib.sha256(), 0
    for row in rows:
        digest.update(json.dumps(row).encode() + b"\n")
        count += 1
    return {"rows": count, "sha256": digest.hexdigest()}


def compete(
    build: Callable[[], object],
    open_split: Callable[[str], Any],
    rows: Callable[[Any], Iterable[Row]],
    batch_sizes: Callable[[Any], Iterable[int]],
) -> None:
    """Do the step that the command line names. `build` and `first` are timed from outside."""
    step, result = sys.argv[1], {}
    if step == "build":
        build()
    elif step == "first":
        next(iter(rows(open_split("train"))))
    elif step == "check":
        result = {split: summary(rows(open_split(split))) for split in SPLITS}
    else:
        train = open_split("train")
        counts = (1 for _ in rows(train)) if step == "rows" else batch_sizes(train)
        started = time.perf_counter()
        result = {"rows": sum(counts), "seconds": time.perf_counter() - started}
    print("\n" + json.dumps(result))
