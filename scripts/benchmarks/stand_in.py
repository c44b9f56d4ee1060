"""A stand-in for the CNN/DailyMail download, with its layout, its counts and about its size."""

import hashlib
import io
import itertools
import json
import os
import random
import string
import subprocess
import sys
import tarfile
from pathlib import Path

from scripts.benchmarks.contestants.common import SPLITS, parse_story

PROJECT = Path(__file__).resolve().parents[2]
COUNTS = {"cnn": (90_266, 1_220, 1_093), "dailymail": (196_961, 12_148, 10_397)}


def ensure(folder: Path, scale: float) -> None:
    """Use the replica of real paragraphs where the shared data is at hand, or invent words."""
    if (folder / "expected.json").exists():
        return
    shared = Path(os.environ.get("CACHEPIPE_SHARED", PROJECT.parent / "shared"))
    if (replica := shared / "tools" / "replica.py").exists():
        subprocess.run([sys.executable, replica, folder, f"--scale={scale}"], check=True)
    else:
        invent(folder, scale)


def kept_beside(work: Path, scale: float) -> Path:
    """Return the stand-in's folder. It outlives a part's `work`, for other parts and runs."""
    ensure(folder := work.parent / f"data-{scale:g}", scale)
    return folder


def invented_lines(rng: random.Random) -> list[str]:
    """Return 20,000 sentences of made-up words, whose frequencies follow Zipf's law."""
    words = [
        "".join(rng.choices(string.ascii_lowercase, k=2 + n.bit_length() // 2))
        for n in range(20_000)
    ]
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    ends = [".", ".", ".", "", "\u201d", " "]
    return [
        " ".join(rng.choices(words, cum_weights=zipf, k=rng.randint(8, 50))) + rng.choice(ends)
        for _ in range(20_000)
    ]


def invent(folder: Path, scale: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    lines = invented_lines(rng)
    urls: dict[str, list[str]] = {split: [] for split in SPLITS}
    digests = {split: hashlib.sha256() for split in SPLITS}
    for publisher, counts in COUNTS.items():
        members = []
        for split, count in zip(SPLITS, counts, strict=True):
            stem = f"http://{publisher}.example/{split}/{'headline-' * 12}"
            listed = [f"{stem}{n}" for n in range(max(1, round(count * scale)))]
            (folder / f"{publisher}_{split}.txt").write_text("\n".join(listed) + "\n")
            urls[split] += listed
            members += [(url, split) for url in listed]
        rng.shuffle(members)
        with tarfile.open(folder / f"{publisher}_stories.tgz", "w:gz", compresslevel=6) as tar:
            for url, split in members:
                article = "\n\n".join(rng.choices(lines, k=rng.randint(4, 40)))
                story = "\n\n@highlight\n\n".join([article, *rng.choices(lines, k=3)]).encode()
                name = hashlib.sha1(url.encode()).hexdigest()
                info = tarfile.TarInfo(f"./{publisher}/stories/{name}.story")
                info.size = len(story)
                tar.addfile(info, io.BytesIO(story))
                tar.members.clear()
                digests[split].update(json.dumps(parse_story(story)).encode() + b"\n")
    for split, listed in urls.items():
        (folder / f"all_{split}.txt").write_text("\n".join(listed) + "\n")
    expected = {s: {"rows": len(urls[s]), "sha256": digests[s].hexdigest()} for s in SPLITS}
    (folder / "expected.json").write_text(json.dumps(expected))
