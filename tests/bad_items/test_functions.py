"""Items on which a function fails."""

import errno
import io
import logging
import os
import random
from pathlib import Path

import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from tests.bad_items.flaky import key_of, lines_of, wheres, write_lines


def checked(n):
    if n % 10 == 3:
        raise ValueError(f"{n} is bad")
    return n


def twice_unless_bad(n):
    yield n
    yield checked(n)


def spoiling(rows):
    for row in rows:
        row["n"] = 2 * checked(row["n"])
    return rows


def rows_of(pipe):
    return pipe.map(lambda n: {"n": n}, parallel=True)


GOOD = [n for n in range(40) if n % 10 != 3]
DOUBLED = [{"n": 2 * n} for n in GOOD]
STAGES = {
    "map": (lambda p, **how: p.map(checked, **how), GOOD),
    "filter": (lambda p, **how: p.filter(lambda n: checked(n) > 4, **how), GOOD[4:]),
    "flat_map": (lambda p, **how: p.flat_map(twice_unless_bad, **how), sorted(2 * GOOD)),
    "batches": (lambda p, **how: rows_of(p).map(spoiling, batch_size=8, **how), DOUBLED),
    "columns": (
        lambda p, **how: rows_of(p).map_batches(
            lambda batch: {"n": [2 * checked(int(n)) for n in batch["n"]]}, batch_size=8, **how
        ),
        DOUBLED,
    ),
    "unique": (lambda p, **how: p.unique(checked), GOOD),
    "join": (
        lambda p, **how: p.join(Pipe(range(40)), on=checked, other_on=int),
        [(n, n) for n in GOOD],
    ),
}


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("stage", STAGES)
def test_a_failed_item_is_left_out_whole_and_listed(stage, parallel):
    make, expected = STAGES[stage]
    dataset = make(Pipe(range(40)), parallel=parallel).cache("x", max_errors=4)
    assert list(dataset) == expected
    found = [(e["where"], e["error"], e["message"]) for e in dataset.errors]
    assert found == [(f"item {n}", "ValueError", f"{n} is bad") for n in (3, 13, 23, 33)]
    assert dataset.errors.columns == ("stage", "where", "error", "message")


def test_workers_and_shards_give_the_rows_errors_and_key_of_a_serial_build(eager_workers, tmp_path):
    names = [write_lines(f"{n}.txt", range(10 * n, 10 * n + 10)) for n in range(9)]
    outcomes = []
    for number, (parallel, jobs) in enumerate([(False, 1), (True, 1), (True, 2)]):
        pipe = lines_of(*names).map(int, parallel=parallel).map(checked, parallel=parallel)
        dataset = pipe.cache("x", max_errors=0.1, root=tmp_path / str(number))
        cachepipe.warm(dataset, jobs=jobs)
        outcomes.append((list(dataset), wheres(dataset), key_of(dataset)))
    assert outcomes[0][1] == [f"line 4 of {name}" for name in names]
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_corrupt_jpegs_in_workers(eager_workers):
    image = pytest.importorskip("PIL.Image")
    Path("photos").mkdir()
    for n in range(20):
        data = io.BytesIO()
        image.frombytes("L", (64, 64), random.Random(n).randbytes(4096)).save(data, "JPEG")
        content = {5: data.getvalue()[:900], 11: b"<html>"}.get(n, data.getvalue())
        Path(f"photos/{n:02}.jpg").write_bytes(content)

    def thumbnail(file):
        return file.name, image.open(io.BytesIO(file.read())).resize((4, 4)).tobytes()

    photos = Pipe(["photos/"]).download().extract()
    thumbs = photos.map(thumbnail, parallel=True).cache("thumbs", max_errors=0.1)
    cachepipe.warm(thumbs, jobs=2)
    assert [name for name, _ in thumbs] == [f"{n:02}.jpg" for n in range(20) if n not in (5, 11)]
    assert [(e["where"], e["error"]) for e in thumbs.errors] == [
        ("member 05.jpg of photos", "OSError"),
        ("member 11.jpg of photos", "UnidentifiedImageError"),
    ]


@pytest.mark.parametrize("batch_size", [None, 4])
def test_the_map_of_a_dataset(batch_size):
    def on_rows(rows):
        return [checked(row) for row in rows]

    mapped = (
        Pipe(range(40))
        .cache("numbers")
        .map(on_rows if batch_size else checked, batch_size=batch_size)
    )
    dataset = mapped.cache("x", max_errors=0.1)
    assert list(dataset) == GOOD
    assert wheres(dataset) == [f"row {n} of numbers" for n in (3, 13, 23, 33)]


def test_a_column_that_is_passed_on_keeps_its_type():
    parent = Dataset.from_arrays(n=pa.array(range(40), pa.int8())).cache("parent")
    dataset = Pipe(parent).map(lambda row: (checked(row[0]),)).cache("x", max_errors=4)
    assert [n for (n,) in dataset] == GOOD
    assert dataset.schema.types == [pa.int8()]


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("limit", [3, 0.09])
def test_past_the_limit_the_first_error_is_raised_with_the_counts(limit, sharded, eager_workers):
    names = [write_lines(f"{n}.txt", range(10 * n, 10 * n + 10)) for n in range(9)]
    numbers = lines_of(*names).map(int, parallel=True) if sharded else Pipe(range(90))
    dataset = numbers.map(checked, parallel=True).cache("x", max_errors=limit)
    with pytest.raises(ValueError, match=r"^3 is bad") as failure:
        cachepipe.warm(dataset, jobs=2)
    place, counts = failure.value.__notes__
    assert place.startswith("in checked, ")
    assert f"past max_errors={limit}: " in counts
    assert "ValueError in map(checked" in counts
    assert not dataset.is_warm()


def test_the_first_error_is_raised_when_a_later_shard_alone_is_past_the_limit():
    lines = lines_of(write_lines("a.txt", [3]), write_lines("b.txt", [13, 23, 33]))
    dataset = lines.map(lambda line: checked(int(line)), parallel=True).cache("x", max_errors=2)
    with pytest.raises(ValueError, match=r"^3 is bad"):
        len(dataset)


@pytest.mark.parametrize("origin", ["items", "dataset", "file", "shard", "shards"])
def test_a_hopeless_build_stops_early(origin, calls):
    def broken(item):
        if int(item) % 100 == 0:
            calls("call")
        raise KeyError(item)

    def file(n):
        return write_lines(f"{n}.txt", range(20_000 // (20 if origin == "shards" else 1)))

    if origin in ("items", "dataset"):
        pipe = Pipe(range(20_000) if origin == "items" else Pipe(range(20_000)).cache("all"))
    else:
        pipe = lines_of(*map(file, range(20 if origin == "shards" else 1)))
    dataset = pipe.map(broken, parallel="shard" in origin).cache("x", max_errors=0.01)
    with pytest.raises(KeyError, match="have failed so far"):
        cachepipe.warm(dataset, jobs=1)
    # Of 200. How many shards share a task goes by the clock.
    assert len(calls.taken()) <= (100 if origin == "shards" else 40)


@pytest.mark.parametrize("from_file", [False, True])
def test_failures_that_all_come_first_are_not_hopeless(from_file):
    numbers = lines_of(write_lines("a.txt", range(15_000))) if from_file else Pipe(range(15_000))
    dataset = numbers.map(lambda n: 1 // (int(n) >= 1500)).cache("x", max_errors=0.1)
    assert (len(dataset), len(dataset.errors)) == (13_500, 1500)


def test_a_share_is_of_the_items_that_the_stage_was_given():
    few = Pipe(range(100)).map(checked).filter(lambda n: n == 0)
    assert list(few.cache("few", max_errors=0.1)) == [0]
    many = Pipe(range(100)).map(checked).flat_map(lambda n: [n] * 50)
    with pytest.raises(ValueError, match=r"max_errors=0\.09"):
        len(many.cache("many", max_errors=0.09))
    both = Pipe(range(100)).map(checked).map(lambda n: checked(n + 1))
    assert len(both.cache("both", max_errors=0.2)) == 80
    with pytest.raises(ValueError, match=r"max_errors=0\.19"):
        len(both.cache("both", max_errors=0.19))


def test_the_default_names_max_errors_and_a_pass_does_not():
    with pytest.raises(ValueError, match="pass max_errors="):
        len(Pipe(range(5)).map(checked).cache("x"))
    with pytest.raises(ValueError, match="3 is bad") as failure:
        list(Pipe(range(5)).map(checked))
    assert len(failure.value.__notes__) == 1


def wrapped_memory_error():
    error = RuntimeError("could not decode")
    error.__cause__ = MemoryError()
    return error


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    "make",
    [
        MemoryError,
        KeyboardInterrupt,
        wrapped_memory_error,
        lambda: OSError(errno.ENOSPC, "No space left on device"),
        lambda: type("OutOfMemoryError", (RuntimeError,), {})(),
    ],
)
def test_a_fault_of_the_machine_is_no_bad_item(make, batch_size):
    def fail(_):
        raise make()

    with pytest.raises((Exception, KeyboardInterrupt)) as failure:
        len(Pipe([1, 2]).map(fail, batch_size=batch_size, key="v1").cache("x", max_errors=1.0))
    assert type(failure.value).__name__ == type(make()).__name__


def test_a_dead_worker_is_no_bad_item(eager_workers):
    dataset = Pipe([1, 2]).map(os._exit, parallel=True).cache("x", max_errors=1.0)
    with pytest.raises(CachepipeError, match="worker process died"):
        cachepipe.warm(dataset, jobs=2)


def test_nothing_is_left_out_before_a_zip():
    pairs = Pipe(range(5)).map(checked).zip(Pipe(range(1, 6)).map(checked))
    with pytest.raises(ValueError, match="no item before zip"):
        len(pairs.cache("x", max_errors=5))


def test_a_pipe_that_a_function_iterates_leaves_nothing_out():
    dataset = Pipe([2, 5]).map(lambda n: sum(Pipe(range(n)).map(checked))).cache("x", max_errors=1)
    assert (list(dataset), wheres(dataset)) == ([1], ["item 1"])


def test_each_use_logs_how_many_were_left_out(caplog):
    for _ in range(2):
        caplog.clear()
        len(Pipe(range(40)).map(checked).cache("x", max_errors=4))
        [said] = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
        assert said.startswith("x leaves out 4 bad items (10%)")


def test_a_stored_message_has_no_secret_and_is_short(root):
    def fail(n):
        raise OSError(f"GET https://me:hunter2@host/a?token=hunter2 {'x' * n}https://me:hunter2@b/")

    dataset = Pipe(range(3900, 4000)).map(fail).cache("x", max_errors=1.0)
    assert len(dataset) == 0
    assert all(
        "https://host/a" in e["message"] and len(e["message"]) < 1100 for e in dataset.errors
    )
    assert not any(b"hunter2" in path.read_bytes() for path in root.rglob("*") if path.is_file())


@pytest.mark.parametrize("limit", [-1, 1.5, float("nan"), True, "5%", None])
def test_a_wrong_limit_is_refused_at_once(limit):
    with pytest.raises((TypeError, ValueError), match="max_errors"):
        Pipe([1]).cache("x", max_errors=limit)
