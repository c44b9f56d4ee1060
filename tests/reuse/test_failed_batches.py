"""A batch with a bad item keeps the results of its other items."""

import os
import random

import pytest

import cachepipe
from cachepipe import Pipe
from tests.reuse.helpers import MODES, rebuilt, rows_of, write_lines

ALL_MODES = [*MODES, {"parallel": 2}]


def set_bad(*numbers):
    """No key sees where a link leads, so this stands for an outage."""
    if os.path.lexists("bad"):
        os.unlink("bad")
    os.symlink(" ".join(map(str, ["none", *numbers])), "bad")


def checked(numbers, calls):
    calls("-".join(map(str, numbers)))
    if set(map(str, numbers)) & set(os.readlink("bad").split()):
        raise ValueError("a bad item")
    return numbers


def sized(pipe, calls, mode, size=4):
    """Its rows show whether they were made in a batch or singly."""

    def with_size(rows):
        return [{"id": n, "of": len(rows)} for n in checked([row["id"] for row in rows], calls)]

    return pipe.map(with_size, batch_size=size, **mode)


def expanded(pipe, calls, mode, size=4):
    def repeated(batch):
        numbers = [n for n in checked(batch["id"].tolist(), calls) for _ in range(n % 3)]
        return {"id": numbers, "of": [len(batch["id"])] * len(numbers)}

    return pipe.map_batches(repeated, batch_size=size, **mode)


@pytest.mark.parametrize("stage", [sized, expanded])
@pytest.mark.parametrize("mode", ALL_MODES, ids=str)
def test_only_the_bad_items_are_tried_again(stage, mode, calls):
    def make(count=12, retry=False):
        dataset = stage(Pipe(rows_of(count)), calls, mode).cache("x", max_errors=5)
        cachepipe.warm(dataset, retry=retry)
        return dataset

    set_bad(1, 8, 11)
    assert len(make().errors) == 3
    assert sorted(rebuilt(lambda: make(13), calls)) == ["1", "11", "12", "8"]
    assert sorted(rebuilt(lambda: make(13, retry=True), calls)) == ["1", "11", "8"]
    set_bad(11)  # the first batch is now whole, as in an empty cache
    assert sorted(rebuilt(lambda: make(13, retry=True), calls)) == ["0-1-2-3", "1", "11", "8"]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_batch_that_fails_only_as_a_whole_is_kept(mode, calls):
    def alone(rows):
        calls(len(rows))
        [row] = rows
        return [row]

    def make(count):
        return Pipe(rows_of(count)).map(alone, batch_size=3, **mode).cache("x", max_errors=1)

    assert len(make(6)) == 6
    assert rebuilt(lambda: make(7), calls) == ["1"]


@pytest.mark.parametrize("seed", range(12))
def test_edits_and_outages_give_the_rows_and_errors_of_an_empty_cache(seed, calls):
    rng = random.Random(seed)
    stage, modes = rng.choice([sized, expanded]), rng.choices(ALL_MODES, k=2)
    rows, size = rows_of(40), rng.choice([2, 5, 16])

    def later(row):
        return row if row["id"] % 17 else 1 / 0

    def make():
        made = stage(Pipe(["a.jsonl"]).download().read_jsonl(), calls, modes[0], size)
        made = made.map(later, **modes[1]).filter(lambda row: row["id"] % 5, **modes[1])
        cachepipe.warm(dataset := made.cache("x", max_errors=30), retry=True)
        return dataset

    bad = set(rng.sample(range(40), 6))
    for turn in range(4):
        rng.choice(rows)["text"] = f"edit {turn}"
        write_lines("a.jsonl", rows)
        set_bad(*bad)
        rebuilt(make, calls)
        bad.pop()
