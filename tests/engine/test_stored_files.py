"""Rows are stored in files of about CACHEPIPE_FILE_BYTES, and the record has their row counts."""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.arrow.files import read_batches
from cachepipe.pipe.dataset import cached_of

CAP = 100_000
ROWS = [f"{n:04}" * 250 for n in range(3000)]


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", str(CAP))


def sizes_of(dataset):
    """Check the record's counts against the files, and return the files' sizes."""
    cachepipe.warm(dataset, jobs=2)
    entry = cached_of(dataset).entry()
    counts = [sum(map(len, read_batches(entry.folder / name))) for name in entry.meta["parts"]]
    assert entry.meta["part_rows"] == counts
    assert sum(counts) == entry.meta["rows"] == len(dataset)
    return [entry.files[name].size for name in entry.meta["parts"]]


def slowly(row):
    time.sleep(0.0003)
    return row


def lines(count):
    size = len(ROWS) // count
    for number in range(count):
        Path(str(number)).write_text("\n".join(ROWS[number * size : (number + 1) * size]))
    return Pipe(list(map(str, range(count)))).download().read_lines()


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: Pipe(ROWS),
        lambda: Pipe(ROWS).map(slowly, parallel=True),
        lambda: Pipe(Pipe(ROWS).cache("parent")),
        lambda: lines(1).map(slowly, parallel=True),
        lambda: lines(3),
        lambda: lines(300),
    ],
)
def test_files_are_capped(make):
    dataset = make().cache("x")
    sizes = sizes_of(dataset)
    assert max(sizes) <= 1.05 * CAP
    assert len(sizes) < 3 * 1000 * len(ROWS) / CAP
    assert list(dataset) == ROWS


def test_files_that_are_rewritten_under_wider_types_are_capped_too():
    rows = [{"n": n, "wide": None} for n in range(50_000)] + [{"n": 0.5, "wide": np.zeros(8)}]
    assert max(sizes_of(Pipe(rows).cache("x"))) <= 2 * CAP


def test_a_functions_record_batch_and_arrays_are_never_cut():
    batches = Pipe([0, 1]).flat_map(lambda _: pa.record_batch({"text": ROWS})).cache("batches")
    assert len(sizes_of(batches)) == 2
    arrays = Dataset.from_arrays(x=np.arange(100_000)).cache("arrays")
    assert len(sizes_of(arrays)) == 1
    assert arrays.to_numpy("x", copy=False)[-1] == 99_999


def test_a_row_that_is_larger_than_the_cap_gets_a_file_of_its_own():
    assert len(sizes_of(Pipe(["x" * 3 * CAP] * 4).cache("x"))) == 4


def test_an_empty_dataset_has_one_file_of_no_rows():
    assert len(sizes_of(Pipe([]).cache("x", columns=["a"]))) == 1


def test_the_cap_is_in_no_key(monkeypatch):
    len(Pipe(ROWS).cache("x"))
    monkeypatch.delenv("CACHEPIPE_FILE_BYTES")
    assert Pipe(ROWS).cache("x").is_warm()
    assert len(sizes_of(Pipe(ROWS).cache("y"))) == 1


def test_a_cap_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("CACHEPIPE_FILE_BYTES", "64MB")
    with pytest.raises(CachepipeError, match=r"CACHEPIPE_FILE_BYTES is '64MB'.*number of bytes"):
        len(Pipe([1]).cache("x"))
