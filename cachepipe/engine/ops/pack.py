"""Joining rows of numbers, and cutting them into rows of one length."""

import reprlib
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import cast
from cachepipe.arrow.decode import numbers, python_values
from cachepipe.arrow.encode import with_shape
from cachepipe.arrow.infer import infer
from cachepipe.arrow.types import Array, Misfit
from cachepipe.arrow.widening import common_type
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.ops.columns import column_of
from cachepipe.engine.run.blocks import ArrowBlock, Block
from cachepipe.engine.run.item_locations import Given, Trail
from cachepipe.errors import CachepipeError
from cachepipe.plan.table_stages import Pack


class _Lists(NamedTuple):
    offsets: Array
    items: pa.Array


@runs(Pack)
class PackOp(Op):
    def __init__(self, node: Pack, context: object) -> None:
        self._node = node
        self._kind = pa.null()  # of all the numbers so far
        self._held: list[pa.Array] = []
        self._held_count = self._rows = 0
        self._leading = (
            0  # the empty rows before the first number, whose separators have no type yet
        )

    def push(self, block: Block) -> Iterator[Block]:
        column = column_of(block, self._node.column, "pack")
        try:
            lists = _as_lists(column)
        except Misfit:
            raise self._refusal(block, column) from None
        try:
            self._hold(lists)
        except Misfit as misfit:
            raise CachepipeError(
                f"pack cannot join the numbers from {block.where(0)} on to those before: {misfit}. "
                "Convert them to one type in an earlier stage."
            ) from None
        yield from self._whole_rows()

    def flush(self) -> Iterator[Block]:
        if self._leading:
            self._hold(_Lists(np.zeros(1, np.int64), pa.nulls(0)), is_last=True)
            yield from self._whole_rows()
        if self._held_count and not self._node.drop_last:
            yield self._cut(self._held_count, self._held_count)

    def _whole_rows(self) -> Iterator[Block]:
        if count := self._held_count // self._node.length * self._node.length:
            yield self._cut(count, self._node.length)

    def _hold(self, lists: _Lists, *, is_last: bool = False) -> None:
        items, ends = lists.items, lists.offsets[1:]
        if (separator := self._node.separator) is not None:
            kind = items.type if len(items) else self._kind
            if pa.types.is_null(kind) and not is_last:
                self._leading += len(ends)
                return
            ends, self._leading = np.pad(ends, (self._leading, 0)), 0
            values = numbers(cast(items, _type_that_holds(kind, separator)))
            items = types.arrow_numbers(np.insert(values, ends, separator))
        if not len(items):
            return
        if (kind := common_type(self._kind, items.type)) != self._kind:
            self._held, self._kind = [cast(each, kind) for each in self._held], kind
        self._held.append(cast(items, kind))
        self._held_count += len(items)

    def _cut(self, count: int, length: int) -> Block:
        items = self._held[0] if len(self._held) == 1 else pa.concat_arrays(self._held)
        self._held, self._held_count = [items[count:]], len(items) - count
        # Rows of a fixed size make a batch one array. A short last row rules that out.
        kind = pa.list_(self._kind, length if self._node.drop_last else -1)
        rows = types.make_list(kind, np.arange(0, count + 1, length), items[:count])
        positions = range(self._rows, self._rows + len(rows))
        self._rows = positions.stop
        batch = with_shape(pa.record_batch([rows], [self._node.column]), "dict")
        return ArrowBlock(batch, Trail.of(Given("packed row"), positions))

    def _refusal(self, block: Block, column: pa.Array | list[Any]) -> CachepipeError:
        values = python_values(column) if isinstance(column, pa.Array) else column
        index = next((index for index, value in enumerate(values) if not _is_list(value)), 0)
        return CachepipeError(
            f"pack needs a flat list of numbers in the column {self._node.column!r}, but "
            f"{block.where(index)} has {reprlib.repr(values[index])}. Tokenize or drop such rows "
            "in an earlier stage."
        )


def _as_lists(column: pa.Array | list[Any]) -> _Lists:
    if not isinstance(column, pa.Array):
        return _of_values(column)
    if types.is_list(column.type) and not column.null_count:
        offsets, items = types.list_items(column)
        if not len(items):
            return _Lists(offsets, pa.nulls(0))
        if types.number_dtype(items.type) is not None and not items.null_count:
            return _Lists(offsets, items)
    raise Misfit


def _of_values(rows: list[Any]) -> _Lists:
    """An empty row has no say in the numbers' type: `np.array([])` is of floats."""
    is_kept = [not _is_empty(row) for row in rows]
    kept = [list(row) if isinstance(row, tuple) else row for row in compress(rows, is_kept)]
    offsets, items = _as_lists(infer(kept or [[]]))
    return _Lists(offsets[np.cumsum([0, *is_kept])], items)


def _is_empty(row: Any) -> bool:
    return not row if isinstance(row, list | tuple) else getattr(row, "shape", None) == (0,)


def _is_list(value: Any) -> bool:
    try:
        _as_lists([value])
    except Misfit:
        return False
    return True


def _type_that_holds(kind: pa.DataType, separator: float) -> pa.DataType:
    """The numbers keep their type if the separator fits it."""
    alone = infer([separator])
    if pa.types.is_null(kind):
        return alone.type
    try:
        return kind if cast(alone, kind)[0].as_py() == separator else common_type(kind, alone.type)
    except Misfit:
        return common_type(kind, alone.type)
