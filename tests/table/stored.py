"""Datasets whose files and record batches are cut exactly as a test asks."""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from cachepipe.arrow.encode import encode
from cachepipe.arrow.schema import conform, unify
from cachepipe.pipe.dataset import Dataset
from cachepipe.table.view import open_view


def store(folder, rows, *, columns=None, schema=None, batch_rows=3, file_batches=2):
    blocks = [rows[start : start + batch_rows] for start in range(0, len(rows), batch_rows)]
    batches, shapes = zip(*(encode(block, columns, schema) for block in blocks), strict=True)
    unified = functools.reduce(
        functools.partial(unify, shape=shapes[0], all_rows=lambda: batches),
        batches,
        batches[0].schema,
    )
    folder = Path(tempfile.mkdtemp(dir=folder))
    paths = []
    for start in range(0, len(batches), file_batches):
        paths.append(folder / f"{start}.arrow")
        with pa.OSFile(str(paths[-1]), "wb") as file, pa.ipc.new_file(file, unified) as writer:
            for batch in batches[start : start + file_batches]:
                writer.write_batch(conform(batch, unified))
    return Dataset(_open(paths, shapes[0]))


def _open(paths, shape):
    reopen = functools.partial(_open, paths, shape)
    return open_view(paths, shape, key=str(paths[0]), name="stored", reopen=reopen)


def same(a, b):
    """Equality that also tells a list from a tuple, 1 from True, and one dtype from another."""
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b)
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(itertools.starmap(same, zip(a, b, strict=True)))
    return a == b
