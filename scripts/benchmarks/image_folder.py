"""Loading a folder of 50,000 images in 100 classes, beside `datasets`' imagefolder."""

import random
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from scripts.benchmarks.measure import CONTESTANTS, GUARDED, PROJECT, run
from scripts.benchmarks.pairs import ratio, turns

IMAGES, IMAGE_BYTES, CLASSES = 50_000, 4096, 100
ROUNDS = 1  # the peer takes a minute
STEPS = {"pass": "To the end of a first pass over the bytes", "open": "To open it again"}

Results = dict[str, list[float]]


def make_images(folder: Path, count: int) -> None:
    """Neither library decodes them, so random bytes stand for a JPEG's."""
    generator = random.Random(0)
    for number in range(count):
        path = folder / "train" / f"class-{number % CLASSES:03}" / f"{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\xff\xd8\xff" + generator.randbytes(IMAGE_BYTES - 3))


def measure(
    work: Path, scale: float = 1.0, clock: str = "seconds", rounds: int = ROUNDS
) -> Results:
    """Return the seconds of each step in each round. The images are in the page cache."""
    folder, cache = work / "images", work / "images-cache"
    make_images(folder, max(int(IMAGES * scale), CLASSES))
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(cache)}
    envs = {
        "cachepipe": {"CACHEPIPE_ROOT": str(cache), "PYTHONPATH": str(PROJECT)},
        "datasets": offline | GUARDED,
    }
    results: Results = defaultdict(list)
    answers = defaultdict(set)
    for name in turns(list(envs), rounds):
        print(f"image folder: {name}", file=sys.stderr)
        for step in STEPS:
            command = [sys.executable, CONTESTANTS / "image_folder.py", name, step, folder]
            found = run(command, envs[name]).result
            results[f"{name} {step}"].append(found[clock])
            answers[step].add(found["answer"])
        shutil.rmtree(cache)
    if any(len(each) > 1 for each in answers.values()):
        raise RuntimeError(f"The two gave different rows: {dict(answers)}")
    shutil.rmtree(folder)
    return dict(results)


def table(results: Results) -> str:
    lines = ["| | cachepipe | datasets | Times as fast |", "| --- | --- | --- | --- |"]
    for step, label in STEPS.items():
        ours, theirs = results[f"cachepipe {step}"], results[f"datasets {step}"]
        seconds = " | ".join(f"{statistics.median(each):.2f} s" for each in (ours, theirs))
        lines.append(f"| {label} | {seconds} | {ratio(theirs, ours).median:.1f}x |")
    return "\n".join([*lines, "", "Importing either library is not timed."])
