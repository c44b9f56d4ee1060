"""Arrow's `take` and `filter` misread a slice of arrays that have two or more fixed axes."""

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import Dataset, Pipe

FORMS = {
    "array": lambda n: np.full((2, 3), n),
    "some None": lambda n: np.full((2, 3, 2), n) if n % 4 else None,
    "in a dict": lambda n: {"pixels": np.full((2, 3), n), "raw": b""},
    "ragged": lambda n: np.full((n % 3 + 1, 2, 3), n),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_row_keeps_its_own_array(form):
    ds = Pipe([{"n": n, "x": form(n)} for n in range(40)]).cache("images")
    for made in (
        ds[5:],
        Pipe(ds).filter(lambda row: row["n"] % 3).cache("filtered"),
        Pipe(ds[5:]).unique(lambda row: row["n"] // 2).cache("unique"),
        [row for row, _ in Pipe(ds[5:]).join([{"n": 7}, {"n": 30}], "n", missing="skip")],
    ):
        assert len(made) and all(repr(row["x"]) == repr(form(row["n"])) for row in made)


def test_a_callers_slice_is_gathered_rightly():
    matrices = pa.FixedSizeListArray.from_arrays(pa.array(range(24)), 2)
    matrices = pa.FixedSizeListArray.from_arrays(matrices, 2)[2:]
    found = Dataset.from_arrays(x=matrices).select([2, 0]).to_arrow()["x"].to_pylist()
    assert found == [matrices[2].as_py(), matrices[0].as_py()]
