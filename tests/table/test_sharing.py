import gc

import numpy as np
import pytest

from cachepipe.pipe.dataset import Dataset, concat
from tests.table.stored import store

X = np.arange(24, dtype="f4").reshape(8, 3)


@pytest.fixture(params=["memory", "file"])
def dataset(request, tmp_path):
    if request.param == "memory":
        return Dataset.from_arrays(x=X.copy())
    return store(tmp_path, [(row,) for row in X], columns=("x",), batch_rows=8)


@pytest.mark.parametrize("cut", [slice(None), slice(2, 5), slice(1, None, 3), slice(6, 0, -4)])
def test_slices_are_shared_unless_a_copy_is_asked_for(dataset, cut):
    whole = dataset.to_numpy("x", copy=False)
    for copy in (False, None, True):
        array = dataset[cut].to_numpy("x", copy=copy)
        np.testing.assert_array_equal(array, X[cut], strict=True)
        assert np.shares_memory(array, whole) == (not copy)
    assert array.flags.writeable


@pytest.mark.parametrize(
    ("view", "reason"),
    [
        (lambda ds: ds.select([3, 0]), "shuffled or selected"),
        (lambda ds: ds.map(lambda row: row), "computed by map"),
        (lambda ds: concat([ds, Dataset.from_arrays(x=X)]), "several datasets"),
    ],
)
def test_a_refusal_gives_its_reason(dataset, view, reason):
    with pytest.raises(ValueError, match=reason):
        view(dataset).to_numpy("x", copy=False)
    np.testing.assert_array_equal(view(dataset).to_numpy("x"), [x for (x,) in view(dataset)])


def test_storage_that_cannot_be_shared(tmp_path):
    rows = [(n, n > 2, str(n), [n], None if n else 1) for n in range(6)]
    dataset = store(tmp_path, rows, columns=("n", "flag", "text", "ids", "gaps"))
    for column, reason in [("n", "2 pieces"), ("flag", "bits"), ("text", "not numbers")]:
        with pytest.raises(ValueError, match=reason):
            dataset.to_numpy(column, copy=False)
    assert dataset.to_numpy("n").tolist() == list(range(6))
    assert dataset.to_numpy("flag").tolist() == [n > 2 for n in range(6)]
    for column in ("text", "ids", "gaps"):
        with pytest.raises(ValueError, match="not one array of numbers"):
            dataset.to_numpy(column)
    with pytest.raises(ValueError, match="Did you mean 'flag'"):
        dataset.to_numpy("flags")


def test_a_copy_widens_for_later_rows():
    parts = [Dataset.from_arrays(x=np.arange(2000)), Dataset.from_arrays(x=np.array([0.5]))]
    assert concat(parts).to_numpy("x")[-2:].tolist() == [1999, 0.5]


def test_a_shared_array_is_read_only_and_outlives_its_dataset(tmp_path):
    array = store(tmp_path, list(X), columns=("x",), batch_rows=8).to_numpy("x", copy=False)
    gc.collect()
    np.testing.assert_array_equal(array, X)
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
