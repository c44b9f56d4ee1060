import gc
import shutil

import numpy as np
import pytest

from cachepipe.pipe.dataset import Dataset
from cachepipe.table.batch import Batch
from tests.table.stored import same, store

torch = pytest.importorskip("torch")

X = np.arange(24, dtype="f4").reshape(8, 3)


def stored(folder):
    return store(folder, [(row,) for row in X], columns=("x",), batch_rows=8)


def test_a_tensor_from_memory_is_shared_unless_a_copy_is_needed_or_asked_for():
    source = torch.tensor(X)
    dataset = Dataset.from_arrays(x=source)
    for options, shared in [
        ({"copy": False}, True),
        ({}, True),
        ({"dtype": torch.float32}, True),
        ({"dtype": torch.float64}, False),
        ({"copy": True}, False),
    ]:
        tensor = dataset.to_torch("x", **options)
        assert (tensor.data_ptr() == source.data_ptr()) == shared
        assert torch.equal(tensor, source.to(options.get("dtype", torch.float32)))


@pytest.mark.parametrize(
    ("array", "dtype", "reason"),
    [
        (X, torch.float16, "not torch.float16"),
        (X[::-1], None, "strides"),
        (X.astype(">f4"), None, "byte order"),
        (np.broadcast_to(X[0], (2, 3)), None, "read-only"),
    ],
)
def test_a_refusal_gives_its_reason(array, dtype, reason):
    dataset = Dataset.from_arrays(x=array)
    with pytest.raises(ValueError, match=reason):
        dataset.to_torch("x", dtype, copy=False)
    assert dataset.to_torch("x", dtype).tolist() == array.tolist()
    assert dataset.take([1, 0]).to_torch()["x"].tolist() == array[[1, 0]].tolist()


def test_writing_to_a_tensor_from_a_file_changes_nothing_else(tmp_path):
    dataset = stored(tmp_path)
    (path,) = tmp_path.rglob("*.arrow")
    path.chmod(0o444)
    before = path.read_bytes()
    changed, other = (dataset[1::2].to_torch("x", copy=False) for _ in range(2))
    changed += 100
    np.testing.assert_array_equal(dataset.to_numpy("x"), X)
    del dataset
    gc.collect()
    assert (changed.tolist(), other.tolist()) == ((X[1::2] + 100).tolist(), X[1::2].tolist())
    assert path.read_bytes() == before


def test_a_removed_or_replaced_file_is_copied_from_the_first_mapping(tmp_path):
    dataset = stored(tmp_path)
    (path,) = tmp_path.rglob("*.arrow")
    path.unlink()
    path.write_bytes(b"\0" * 4096)
    for reason in ("replaced", "cannot be mapped again"):
        with pytest.raises(ValueError, match=reason):
            dataset.to_torch("x", copy=False)
        assert dataset.to_torch("x").tolist() == X.tolist()
        shutil.rmtree(path.parent, ignore_errors=True)


@pytest.mark.parametrize("picks", [[0, 1], [1, 0]])
def test_a_batchs_tensors_are_copies(tmp_path, picks):
    dataset = store(tmp_path, [(1, [1, 2], "a"), (2, [3], "b")], columns=("n", "ids", "text"))
    batch = dataset.take(picks)
    tensors = batch.to_torch()
    padded, mask = batch["ids"].padded(-1)
    assert same([t.numpy() for t in tensors["ids"].padded(-1)], [padded, mask])
    assert same(tensors["ids"].row_ids().numpy(), batch["ids"].row_ids())
    assert tensors["text"] == batch["text"]
    tensors["n"].zero_()
    tensors["ids"].values.zero_()
    assert batch["n"].all()
    assert batch["ids"].values.all()


def test_what_a_collate_function_adds_to_a_batch_keeps_its_kind():
    mask = torch.ones(2)
    made = Batch(mask=mask, count=np.int64(2), task="summary").to_torch()
    assert (made["count"], made["task"]) == (2, "summary")
    assert made["mask"].zero_().shape == (2,) and mask.all()


def test_a_fill_does_not_wrap_around_in_a_tensor():
    ids = (
        Dataset.from_arrays(ids=[np.ones(1, "u1"), np.ones(2, "u1")]).take([0, 1]).to_torch()["ids"]
    )
    with pytest.raises(ValueError, match="uint8 cannot be padded with -100"):
        ids.padded(-100)


def test_tensors_in_rows_are_stored_as_arrays(tmp_path):
    row = (torch.ones(2, dtype=torch.int16), torch.tensor(0.5, requires_grad=True))
    assert same(store(tmp_path, [row])[0], (np.ones(2, "i2"), 0.5))
