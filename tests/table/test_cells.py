"""`ds[i]` reads buffers by itself, and must give what a pass over the rows gives."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

from cachepipe.arrow.decode import python_values
from cachepipe.arrow.infer import infer
from cachepipe.table.cells import cell_reader
from tests.table.stored import same

VALUES = [
    [1, -(2**63), 3],
    [0.5, -0.0, 1e300],
    [True, False, True],
    ["", "é😀", "text"],
    ["", "", ""],
    [b"", b"\xff\0", b"x"],
    [[1, 2], [], [3]],
    [[], [], []],
    [[1, None], [2], [3]],
    [[True], [False, True], []],
    [(1, 2), (3,), (4, 5)],
    [(1, "a"), (2, "b"), (3, "c")],
    [["a"], [], ["b", "c"]],
    [[[1], [2, 3]], [], [[4]]],
    [np.arange(n, dtype="u2") for n in (2, 0, 3)],
    [np.full((2, 3), n, "f4") for n in range(3)],
    [np.full((n, 2, 3), n, "i1") for n in (1, 0, 2)],
    [np.full((2, n), n) for n in (1, 3, 2)],
    [np.full(2, n, "f2") for n in range(3)],
    [np.zeros((n, 0)) for n in (1, 2, 3)],
    [{"bytes": b"x", "at": {"n": n}, "ids": [n], "path": None} for n in range(3)],
    [{"a": 1}, {"b": 2}, {}],
    [datetime.date(2020, 1, n) for n in (1, 2, 3)],
]
ARRAYS = [
    *(infer(values * 4) for values in VALUES),
    *(infer([None, *values] * 3) for values in VALUES),
    *(pa.array(np.arange(12, dtype=dtype)) for dtype in ["i1", "u1", "i2", "u4", "u8", "f2", "f4"]),
    pa.array([[n, n + 1] for n in range(12)], pa.list_(pa.int8(), 2)),
    pa.array([[n] for n in range(12)], pa.large_list(pa.int8())),
    pa.array([[("k", n)] for n in range(12)], pa.map_(pa.string(), pa.int8())),
    pa.array(list("abcabcabcabc"), pa.large_string()),
    pa.array(list("abcabcabcabc")).dictionary_encode(),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.type))
def test_each_value_is_what_decoding_the_array_gives(array):
    for piece in array, array[1:], array[9:11]:
        assert same(list(map(cell_reader(piece), range(len(piece)))), python_values(piece))


def test_an_array_is_the_callers_to_change():
    read = cell_reader(infer([np.ones(2), np.ones(2)]))
    read(0)[:] = 0
    assert read(0).tolist() == [1, 1]
