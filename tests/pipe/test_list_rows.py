"""In `map_batches`, rows that are lists do what lists do, or refuse."""

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import Pipe

ROWS = [{"ids": [5, 6], "answer": [7, 8]}, {"ids": [0], "answer": [9]}, {"ids": [], "answer": [1]}]
EQUAL = [{"ids": [5, 6], "answer": [7, 8]}, {"ids": [0, 0], "answer": [9, 9]}]
FIXED = dict.fromkeys(EQUAL[0], pa.list_(pa.uint8(), 2))


def extended(ids, answer):
    both = [1]
    both += ids
    both += answer
    return both


EDITS = [
    lambda ids, _: ids + [300],  # noqa: RUF005
    lambda ids, _: [1] + ids[:1] + [2],  # noqa: RUF005
    lambda ids, answer: ids + answer,
    lambda ids, answer: sum([ids, answer], []),  # noqa: RUF017
    lambda ids, answer: ids if ids else answer,
    lambda ids, _: ids + [2] if len(ids) > 1 else ids,  # noqa: RUF005
    lambda ids, _: ids[1:],
    lambda ids, answer: answer if ids == [5, 6] or ids != list(ids) else ids,
    lambda ids, answer: [ids[:1], answer],
    lambda ids, _: {"ids": ids, f"has {len(ids)}": True},
    extended,
]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("source", ["values", "a dataset", "lists of one length"])
def test_an_edit_gives_what_it_gives_on_lists(source, edit):
    rows = EQUAL if source == "lists of one length" else ROWS
    given = (
        rows if source == "values" else Pipe(rows).cache("d", schema=FIXED if rows is EQUAL else {})
    )

    def on_batch(batch):
        return {"ids": list(map(edit, batch["ids"], batch["answer"]))}

    expected = [{"ids": edit(list(row["ids"]), list(row["answer"]))} for row in rows]
    assert repr(list(Pipe(given).map_batches(on_batch).cache("edited"))) == repr(expected)


def test_what_only_arrays_do_still_works():
    def on_batch(batch):
        ids = batch["ids"][0]
        return {"found": [[*(ids + 1), *ids[ids > 5], ids.sum(), *(np.asarray(ids) * 2)]]}

    assert list(Pipe(ROWS).map_batches(on_batch)) == [{"found": [6, 7, 6, 11, 10, 12]}]


def test_rows_that_are_arrays_add_up():
    rows = Pipe([{"a": np.array([1, 2])}, {"a": np.array([3])}])
    added = rows.map_batches(lambda batch: {"a": [a + a for a in batch["a"]]})
    assert [row["a"].tolist() for row in added] == [[2, 4], [6]]


@pytest.mark.parametrize(
    ("row", "edit"), [([1], lambda a: a * 2), ([1], lambda a: 2 * a), ([0.5], lambda a: a + a)]
)
def test_what_could_mean_either_is_refused(row, edit):
    with pytest.raises(TypeError, match=r"row\.tolist\(\).*numpy\.asarray\(row\)"):
        list(Pipe([{"a": row}]).map_batches(lambda batch: {"a": list(map(edit, batch["a"]))}))


def test_growing_a_row_in_place_is_refused():
    def append(batch):
        for ids in batch["ids"]:
            ids += [0]
        return batch

    with pytest.raises(TypeError, match=r"row = row \+ more"):
        list(Pipe(ROWS).map_batches(append))


def test_numpys_functions_and_edits_of_a_copy_act_as_on_arrays():
    def on_batch(batch):
        copies = [row.copy() for row in batch["a"]]
        for copy in copies:
            copy *= 2.0
            copy += 1
        row = batch["a"][0]
        return {"a": [[*copies[0], *(np.ones_like(row) + row), np.trapezoid(row)]]}

    assert list(Pipe([{"a": [1.0, 3.0]}]).map_batches(on_batch)) == [{"a": [3, 7, 2, 4, 2]}]


@pytest.mark.parametrize("depth", [400, 900])
def test_a_list_too_deep_for_arrow_is_left_a_list(tmp_path, depth):
    (tmp_path / "a.jsonl").write_text('{"a": ' + "[" * depth + "1" + "]" * depth + "}")
    rows = Pipe([tmp_path / "a.jsonl"]).download().read_jsonl()
    assert list(rows.map_batches(lambda batch: {"n": [len(batch["a"])]})) == [{"n": 1}]
