"""`load` on files whose types it has to work out, beside `datasets`.

Each build is a new process. Its imports are not timed.
"""

import json
import random
import shutil
import sys
import time
from pathlib import Path
from typing import Any

ROWS = 300_000
ROUNDS = 2
FILES = {
    "gaps.csv": "CSV of numbers with gaps",
    "chats.jsonl": "JSON Lines of chats",
    "tools.jsonl": "JSON Lines of chats with tool calls",
}


def write_file(file: Path, count: int) -> None:
    rng = random.Random(0)

    def words(length: int) -> str:
        return " ".join(rng.choices(["rain", "sun", "cloud", "wind", "snowfall", "a"], k=length))

    def chat(number: int) -> str:
        answer: dict[str, Any] = {"role": "assistant", "content": words(40)}
        if file.stem == "tools":
            answer["calls"] = [{"args": {rng.choice("abc"): number}}]
        return json.dumps(
            {"id": number, "messages": [{"role": "user", "content": words(20)}, answer]}
        )

    def reading(number: int) -> str:
        return f"{number},{rng.choice([f'{rng.random():.5f}'] * 8 + ['', 'NA'])},{words(3)}"

    with open(file, "w") as out:
        if file.suffix == ".csv":
            out.writelines(["id,level,sky\n", *(f"{reading(n)}\n" for n in range(4 * count))])
        else:
            out.writelines(f"{chat(n)}\n" for n in range(count // 2))


def timed_build(contestant: str, file: Path, folder: Path) -> tuple[float, int]:
    if contestant == "datasets":
        import datasets

        datasets.disable_progress_bars()
        read = datasets.Dataset.from_csv if file.suffix == ".csv" else datasets.Dataset.from_json
        started = time.process_time()
        count = len(read(str(file), cache_dir=str(folder)))
    else:
        import pandas  # noqa: F401  pyarrow imports it on first use, and `datasets` has by now

        import cachepipe.config.places.dataset

        started = time.process_time()
        count = len(cachepipe.load(file, "train", root=folder))
    return time.process_time() - started, count


def measure(work: Path, scale: float) -> dict[str, Any]:
    from scripts.benchmarks import pairs
    from scripts.benchmarks.measure import GUARDED, run

    offline = GUARDED | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    results = {}
    for name in FILES:
        write_file(file := work / name, max(1000, round(ROWS * scale)))
        seconds: dict[str, list[float]] = {"cachepipe": [], "datasets": []}
        counts = set()
        for contestant in pairs.turns(list(seconds), ROUNDS):
            command = [sys.executable, "-P", __file__, contestant, file, work / "rows"]
            taken, count = run(command, offline if contestant == "datasets" else None).result
            seconds[contestant].append(taken)
            counts.add(count)
            shutil.rmtree(work / "rows")
        if len(counts) > 1:
            raise RuntimeError(f"The contestants' numbers of rows in {name} differ.")
        results[name] = {"bytes": file.stat().st_size} | {k: min(v) for k, v in seconds.items()}
        file.unlink()
    return results


def table(results: dict[str, Any]) -> str:
    lines = ["| To cached rows, CPU | `load` | `datasets` | Ratio |", "| --- | --- | --- | --- |"]
    for name, found in results.items():
        ours, theirs = found["cachepipe"], found["datasets"]
        lines.append(
            f"| {FILES[name]}, {found['bytes'] / 1e6:,.0f} MB | {ours:.2f} s | {theirs:.2f} s "
            f"| {ours / theirs:.2f}x |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    print(json.dumps(timed_build(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))))
