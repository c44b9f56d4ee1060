"""Time functions with and without a watch, and a hit beside its files' stats. Print CPU seconds."""

import json
import os
import random
import re
import sys
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

import tokenizers

from cachepipe import Pipe
from cachepipe.keys import Function
from cachepipe.reads import digests
from cachepipe.reads.record import Reads
from cachepipe.reads.watch import Watch, watching

ROUNDS = 9


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def functions(lines, tokenizer):
    vocabulary = {word: n for n, word in enumerate({w for line in lines for w in line.split()})}

    def clean(word):
        return re.sub(r"\W", "", word.lower())

    def words(line):
        ids = []
        for word in line.split():
            if len(word := clean(word)) > 1:
                ids.append(vocabulary.get(word, 0))
        return ids

    return {"words": words, "tokenizer": lambda line: tokenizer.encode(line).ids}


def time_calls(name, fn, lines, results):
    """Only the calls are timed, as writing rows would hide the cost."""
    watch = Watch.over([Function(fn).fixed()])
    for number in range(2 * ROUNDS):
        is_watched = number % 4 in (0, 3)
        with watching(watch, Reads()) if is_watched else nullcontext():
            taken = seconds(lambda: [fn(line) for line in lines])
        results[f"{name} {'ours' if is_watched else 'bare'}"].append(taken)


def label(number):
    with open(f"labels/{number // 1000}/{number}.txt") as file:
        return file.read()


def labels_of(numbers):
    return "".join(map(label, range(*numbers)))


def time_hits(count, results):
    paths = [f"labels/{number // 1000}/{number}.txt" for number in range(count)]
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")

    def hit():
        digests.known.clear()  # as in a new process
        assert Pipe([(0, count)], root="cache").map(labels_of).cache("labels")[0] == "x" * count

    def stat_all():
        for path in paths:
            os.stat(path)

    hit()
    for _ in range(ROUNDS):
        results["hit ours"].append(seconds(hit))
        results["hit bare"].append(seconds(stat_all))


def main(folder, count):
    os.chdir(folder)
    sentences, generator = Path("lines.txt").read_text().splitlines(), random.Random(0)
    lines = generator.choices(sentences, k=4000)
    results = defaultdict(list)
    for name, fn in functions(
        lines, tokenizers.Tokenizer.from_file("tokenizer.json").compile()
    ).items():
        time_calls(name, fn, lines, results)
    time_hits(int(count), results)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
