import gc
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from cachepipe.pipe.dataset import Dataset, concat
from cachepipe.table.ragged import Ragged
from tests.table.stored import same, store

COLUMNS = ("image", "label", "flag", "text", "ids", "edges")
ROWS = [
    (
        np.full((2, 2), n, "u1"),
        np.int16(n),
        n % 2 == 0,
        f"row {n}",
        list(range(n % 4)),
        np.arange(2 * (n % 3)).reshape(2, -1) + n,
    )
    for n in range(20)
]


@pytest.mark.parametrize("how", ["pieces", "whole", "joined", "mapped"])
@pytest.mark.parametrize("picks", [[7, 0, 19, 7, 3], range(3, 6), range(2, 17), range(19, 0, -2)])
def test_take_gives_each_kind_of_column_its_form(tmp_path, how, picks):
    dataset = store(tmp_path, ROWS, columns=COLUMNS, batch_rows=100 if how == "whole" else 3)
    if how == "joined":
        dataset = concat([dataset[:5], store(tmp_path, ROWS[5:], columns=COLUMNS)])
    if how == "mapped":
        dataset = dataset.map(lambda row: (row[0], np.int16(row[1]), *row[2:]))
    image, label, flag, text, ids, edges = zip(*(ROWS[i] for i in picks), strict=True)
    batch = dataset.take(picks)
    assert tuple(batch) == COLUMNS
    np.testing.assert_array_equal(batch["image"], np.stack(image), strict=True)
    np.testing.assert_array_equal(batch["label"], np.array(label), strict=True)
    np.testing.assert_array_equal(batch["flag"], np.array(flag), strict=True)
    assert batch["text"] == list(text)
    assert batch["ids"].tolist() == list(ids)
    assert batch["edges"].tolist() == [array.tolist() for array in edges]


def test_rows_are_the_same_before_and_after_a_column_is_indexed(tmp_path):
    rows = [("é" * (n % 3) * (n > 99), n, np.full(5, n)) for n in range(640)]
    dataset = store(tmp_path, rows, batch_rows=50)
    for picks in np.random.default_rng(0).permutation(640).reshape(-1, 4):
        assert same(dataset.__getitems__(picks), [rows[i] for i in picks])


def test_none_makes_a_list_only_of_the_batch_that_holds_it(tmp_path):
    dataset = store(tmp_path, [(1, [1]), (None, [None]), (3, [3, 4])], columns=("n", "ids"))
    assert dataset.take([1, 0]) == {"n": [None, 1], "ids": [[None], [1]]}
    for picks in ([2], [2, 2]):
        batch = dataset.take(picks)
        assert batch["n"].tolist() == [3] * len(picks)
        assert batch["ids"].values.tolist() == [3, 4] * len(picks)


def test_sliced_and_large_arrow_arrays_are_read_right():
    dataset = Dataset.from_arrays(
        text=pa.array(["no", "a", "bc", "d"], pa.large_string())[1:],
        ids=pa.array([[9], [1], [], [2, 3]], pa.large_list(pa.int8()))[1:],
        pair=pa.array([[9, 9], [1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2))[1:],
    )
    assert dataset.__getitems__([2, 0]) == [("d", [2, 3], [5, 6]), ("a", [1], [1, 2])]
    assert dataset.take([1, 2])["ids"].tolist() == [[], [2, 3]]


def test_consecutive_rows_are_a_read_only_view(tmp_path):
    x = np.arange(40.0).reshape(20, 2)
    for dataset in (
        Dataset.from_arrays(x=x),
        store(tmp_path, [(row,) for row in x], columns=("x",), batch_rows=20),
    ):
        joined = concat([Dataset.from_arrays(x=x + 1), dataset])
        for batch in (
            dataset.take(slice(4, 8)),
            dataset.take([4, 5, 6, 7]),
            joined.take(range(24, 28)),
            next(dataset[4:].iter_batches(4)),
        ):
            assert np.shares_memory(batch["x"], dataset.to_numpy("x")[4:8])
            assert not batch["x"].flags.writeable
    assert x.flags.writeable


def test_even_the_first_take_allocates_only_for_its_batch(tmp_path):
    count = 200_000
    ids = pa.ListArray.from_arrays(np.arange(count + 1) * 3, np.arange(count * 3))
    rows = pa.record_batch({"ids": ids, "n": np.arange(count), "text": ["abc"] * count})
    stored = store(tmp_path, rows, batch_rows=count // 8)
    strided = Dataset.from_arrays(x=np.zeros((count, 4))[:, ::2])
    pool = pa.proxy_memory_pool(default := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        batch = stored.take([count - 1, 5])
        strided.take([count - 1, 5])
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)
    assert batch["ids"][1].tolist() == [15, 16, 17]
    assert peak < count / 2


def test_memory_stays_flat_over_many_epochs(tmp_path):
    dataset = store(tmp_path, ROWS * 20, columns=COLUMNS)

    def held_after(epochs):
        for epoch in epochs:
            for _ in dataset.iter_batches(100, shuffle=True, epoch=epoch):
                pass
        gc.collect()
        return tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()

    tracemalloc.start()
    try:
        early, late = held_after(range(10)), held_after(range(10, 100))
    finally:
        tracemalloc.stop()
    assert late - early < 50_000  # keeping each epoch's order alone would take more


def test_ragged_pads_with_a_mask():
    ragged = Ragged(np.array([1, 2, 3], "i4"), np.array([0, 2, 2, 3]))
    padded, mask = ragged.padded(-1)
    assert (padded.tolist(), padded.dtype) == ([[1, 2], [-1, -1], [3, -1]], "i4")
    assert mask.tolist() == [[True, True], [False, False], [True, False]]
    assert ragged.padded(length=3)[0].tolist() == [[1, 2, 0], [0, 0, 0], [3, 0, 0]]
    assert ragged.row_ids().tolist() == [0, 0, 2]
    assert ragged[-1].tolist() == [3]
    with pytest.raises(ValueError, match="cut short"):
        ragged.padded(length=1)
    with pytest.raises(ValueError, match="offsets"):
        Ragged([1, 2], [0, 3])


@pytest.mark.parametrize("fill", [-100, 256, 0.5, float("nan")])
def test_a_fill_that_the_values_type_would_change_is_refused(fill):
    ragged = Ragged(np.arange(3, dtype="u1"), np.array([0, 1, 3]))
    with pytest.raises(ValueError, match="uint8 cannot be padded"):
        ragged.padded(fill)
    assert ragged.padded(255.0)[0].tolist() == [[0, 255], [1, 2]]


def test_booleans_are_padded_only_with_a_boolean():
    ragged = Ragged(np.zeros(3, bool), np.array([0, 1, 3]))
    with pytest.raises(ValueError, match="bool cannot be padded"):
        ragged.padded(-100)
    assert ragged.padded(True)[0].tolist() == [[False, True], [False, False]]


def test_a_ragged_axis_and_row_may_count_from_the_end():
    ragged = Ragged(np.arange(8).reshape(2, 4), np.array([0, 1, 4]), axis=-1)
    assert ragged[-2].tolist() == [[0], [4]]
    assert ragged.padded()[0].shape == (2, 2, 3)
    with pytest.raises(IndexError, match="Row 2 is out of range"):
        ragged[2]


def test_ragged_pads_along_its_own_axis():
    ragged = Ragged(np.array([[1, 2, 3], [4, 5, 6]]), np.array([0, 1, 3]), axis=1)
    assert ragged.padded()[0].tolist() == [[[1, 0], [4, 0]], [[2, 3], [5, 6]]]


def numbered(count):
    return Dataset.from_arrays(n=np.arange(count))


def listed(batches):
    return [batch["n"].tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def test_the_shuffle_order_is_pinned():
    assert listed(numbered(10).iter_batches(10, shuffle=True, seed=7, epoch=2)) == [
        [1, 8, 7, 0, 9, 3, 6, 2, 4, 5]
    ]
    assert [n for (n,) in numbered(10).shuffle(7)] == [8, 6, 9, 1, 4, 0, 3, 5, 2, 7]


def test_a_sorted_file_is_shuffled_as_a_whole_and_anew_each_epoch(tmp_path):
    dataset = store(tmp_path, [(n,) for n in range(600)], columns=("n",), batch_rows=50)
    orders = [flat(listed(dataset.iter_batches(60, shuffle=True, epoch=e))) for e in range(3)]
    assert len(set(map(tuple, orders))) == 3
    for order in orders:
        assert sorted(order) == list(range(600))
        assert len({n // 100 for n in order[:60]}) == 6


@pytest.mark.parametrize(
    ("remainder", "expected"),
    [
        ("pad", [[[0, 1], [4]], [[2, 3], [0]]]),
        ("drop", [[[0, 1]], [[2, 3]]]),
        ("exact", [[[0, 1], [4]], [[2, 3]]]),
    ],
)
def test_five_rows_on_two_ranks(remainder, expected):
    ranks = [numbered(5).iter_batches(2, rank=r, world_size=2, remainder=remainder) for r in (0, 1)]
    assert list(map(listed, ranks)) == expected


@pytest.mark.parametrize("remainder", ["pad", "drop", "exact"])
@pytest.mark.parametrize("world", [1, 2, 3, 5])
def test_ranks_share_any_number_of_rows(world, remainder):
    for count in range(18):
        options = {"shuffle": True, "world_size": world, "remainder": remainder}
        ranks = [listed(numbered(count).iter_batches(3, rank=r, **options)) for r in range(world)]
        rows = flat(flat(ranks))
        total = {"pad": count + -count % world, "drop": count - count % world, "exact": count}
        assert len(rows) == total[remainder]
        assert len(set(rows)) == min(count, len(rows))
        if remainder != "exact":
            assert len({tuple(map(len, batches)) for batches in ranks}) == 1


@pytest.mark.parametrize(("world", "size"), [(2, 2), (3, 4), (1, 5)])
def test_any_ranks_state_resumes_any_world(world, size):
    dataset = numbered(23)
    options = {"shuffle": True, "seed": 1, "remainder": "exact"}
    before = [dataset.iter_batches(2, epoch=4, rank=r, world_size=2, **options) for r in (0, 1)]
    rows = flat(listed(next(batches) for batches in before * 2))
    assert before[0].state_dict() == before[1].state_dict()
    for rank in range(world):
        after = dataset.iter_batches(size, rank=rank, world_size=world, **options)
        after.load_state_dict(json.loads(json.dumps(before[1].state_dict())))
        rows += flat(listed(after))
    assert sorted(rows) == list(range(23))


def test_a_state_of_another_order_is_refused():
    state = numbered(9).iter_batches(2, shuffle=True).state_dict()
    for other, message in [
        (numbered(8).iter_batches(2, shuffle=True), "length=9"),
        (numbered(9).iter_batches(2, shuffle=True, seed=1), "seed=0"),
        (numbered(9).iter_batches(2), "shuffle=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(state)
    with pytest.raises(ValueError, match="lacks"):
        numbered(9).iter_batches(2).load_state_dict({})


@pytest.mark.parametrize(
    "wrong", [{"size": 0}, {"size": 1.5}, {"rank": 1}, {"seed": -1}, {"remainder": "keep"}]
)
def test_wrong_arguments_are_refused_at_once(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        numbered(3).iter_batches(**{"size": 1, **wrong})
