"""A function may edit its row, and a generator may reuse one."""

import collections
import copy
import dataclasses
import types

import numpy as np
import pyarrow as pa
import pytest

from cachepipe import CachepipeError, Pipe


@dataclasses.dataclass
class Record:
    ids: list


Pair = collections.namedtuple("Pair", "name ids")
HOLDERS = {
    "list": (lambda ids: ids, lambda row: row),
    "dict": (lambda ids: {"a": {"ids": ids}}, lambda row: row["a"]["ids"]),
    "tuple": (lambda ids: ("a", [ids]), lambda row: row[1][0]),
    "array": (lambda ids: {"ids": np.array(ids)}, lambda row: row["ids"]),
    "ordered": (lambda ids: collections.OrderedDict(ids=ids), lambda row: row["ids"]),
    "user dict": (lambda ids: collections.UserDict(ids=ids), lambda row: row["ids"]),
    "named tuple": (lambda ids: Pair("a", ids), lambda row: row.ids),
    "dataclass": (Record, lambda row: row.ids),
    "namespace": (lambda ids: types.SimpleNamespace(ids=ids), lambda row: row.ids),
}


@pytest.mark.parametrize("given", [list, iter, collections.deque, collections.UserList])
@pytest.mark.parametrize("holder", HOLDERS)
def test_an_edit_is_made_once_and_not_to_the_programs_items(holder, given):
    make, ids_of = HOLDERS[holder]

    def bump(row):
        ids_of(row)[0] += 1
        return int(ids_of(row)[0])

    item = make([0, 0])
    pipe = Pipe(given([item, item])).map(bump)
    assert pipe.head(1) == [1]
    assert list(pipe) == list(pipe.cache("x")) == [1, 1]
    assert ids_of(item)[0] == 0


def growing(count):
    row = {"seen": []}
    for number in range(count):
        row["seen"].append(number)
        yield row


class Growing:
    def __iter__(self):
        return growing(5)


def test_a_row_that_is_yielded_again_has_each_of_its_values():
    right = [copy.deepcopy(row) for row in growing(5)]
    pipes = [Pipe(growing(5)), Pipe(Growing()), Pipe([5]).flat_map(growing)]
    for number, pipe in enumerate(pipes):
        assert list(pipe) == list(pipe.cache(str(number))) == right


def tagged(row):
    row["tags"].append("new")
    return row


def test_rows_that_share_a_value_are_each_edited_once():
    shared, numbers = {"tags": ["old"]}, Pipe(range(4))
    other = Pipe([{"key": 0, **shared}])
    pipes = [
        numbers.map(lambda _: shared),
        numbers.map(lambda batch: [shared] * len(batch), batch_size=3),
        Pipe([4]).flat_map(lambda count: [shared] * count),
        Pipe([{"key": 0}] * 4).join(other, on="key").map(lambda pair: tagged(pair[1])),
    ]
    for pipe in pipes[:3]:
        assert [row["tags"] for row in pipe.map(tagged)] == [["old", "new"]] * 4
    assert [row["tags"] for row in pipes[3]] == [["old", "new"]] * 4


def test_a_filters_edit_is_not_kept_however_the_rows_are_held():
    rows = [{"tags": ["old"]}] * 3
    as_arrow = Pipe(rows).map_batches(lambda batch: batch, arrow=True)
    for pipe in (Pipe(rows), as_arrow, Pipe(Pipe(rows).cache("rows"))):
        assert list(pipe.filter(tagged)) == list(pipe.filter(tagged).cache("x")) == rows


def test_a_reused_row_keeps_the_types_that_it_passes_on():
    def twice(row):
        for row["n"] in (0, 1):
            yield row

    batch = pa.record_batch({"ids": pa.array([[1, 2], [3]], pa.list_(pa.int8()))})
    ds = Pipe([0]).flat_map(lambda _: batch).flat_map(twice).cache("x")
    assert [(row["ids"], row["n"]) for row in ds] == [([1, 2], 0), ([1, 2], 1), ([3], 0), ([3], 1)]
    assert ds.to_arrow().schema.field("ids").type.value_type == pa.int8()


def test_an_iterator_that_another_pipe_used_up_is_refused():
    for items in (growing(1), map(str, [1])):
        assert len(Pipe(items).cache("train")) == 1
        with pytest.raises(CachepipeError, match="used it up"):
            len(Pipe(items).cache("test"))
    assert list(Pipe(growing(0))) == []


def test_a_list_is_stored_as_it_was_before_a_later_function_edited_it():
    rows = [{"ids": [1]}, {"ids": [2]}]

    def bump(row):
        rows[0]["ids"][0] += 10
        return row

    both = Pipe(rows).concat(Pipe([{"ids": [3]}]).map(bump)).cache("both")
    assert [row["ids"] for row in both] == [[1], [2], [3]]


def test_a_pass_with_no_stage_gives_copies():
    rows = [{"ids": [1]}]
    next(iter(Pipe(rows)))["ids"].append(2)
    assert list(Pipe(rows).cache("rows")) == rows == [{"ids": [1]}]
