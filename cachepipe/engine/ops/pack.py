"""Joining rows of numbers into longer rows: cut to one length, or fitted in whole."""

import reprlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.arrow import token_ids, types
from cachepipe.arrow.cast import cast
from cachepipe.arrow.decode import numbers, python_values
from cachepipe.arrow.encode import with_shape
from cachepipe.arrow.infer import infer
from cachepipe.arrow.types import Array, Misfit
from cachepipe.arrow.widening import common_type
from cachepipe.engine.ops.bad_rows import without_bad_rows
from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.ops.bins import fitted
from cachepipe.engine.ops.columns import column_of
from cachepipe.engine.run.blocks import ArrowBlock, Block
from cachepipe.engine.run.item_locations import Given, Trail
from cachepipe.errors import CachepipeError
from cachepipe.plan.table_stages import Pack

# With `cut=False`, a window ends at the row that brings it to so many numbers, or rows. These
# decide the rows, so a change to them needs another key.
_WINDOW_NUMBERS, _WINDOW_ROWS = 2**22, 2**17
_FEWEST_PACKED_ROWS = 64  # in a window, however long they are


class _Lists(NamedTuple):
    offsets: Array
    items: pa.Array


class _Column:
    """One column's numbers that are in no packed row yet, end to end, with their separators."""

    def __init__(self, name: str, separator: float | None) -> None:
        self.name, self._separator = name, separator
        self._kind = pa.null()  # of all the numbers so far
        self._are_ids = False
        self._held: list[pa.Array] = []
        self._leading = 0  # empty rows before the first number, whose separators have no type yet

    def lists_of(self, block: Block) -> _Lists:
        column = column_of(block, self.name, "pack")
        try:
            lists = _as_lists(column)
        except Misfit:
            first = python_values(column[:1])[0] if isinstance(column, pa.Array) else column[0]
            raise CachepipeError(
                f"pack needs a flat list of numbers in the column {self.name!r}, but "
                f"{block.where(0)} has {reprlib.repr(first)}. Tokenize or drop such rows in an "
                "earlier stage."
            ) from None
        # Ids that a function passed on are Python ints, and the block knows their type.
        known = column if isinstance(column, pa.Array) else block.fields.get(self.name)
        if known is not None and token_ids.are_ids(known.type):
            self._are_ids = True
            with suppress(Misfit):
                if pa.types.is_integer(lists.items.type):
                    lists = lists._replace(items=cast(lists.items, known.type.value_type))
        return lists

    def add(self, lists: _Lists, where: str) -> None:
        try:
            self._hold(lists)
        except Misfit as misfit:
            raise CachepipeError(
                f"pack cannot join the numbers from {where} on to those before, in the column "
                f"{self.name!r}: {misfit}. Convert them to one type in an earlier stage."
            ) from None

    @property
    def has_type(self) -> bool:
        return not pa.types.is_null(self._kind)

    def pop(self, count: int) -> pa.Array:
        if self._leading:
            self._hold(_Lists(np.zeros(1, np.int64), pa.nulls(0)), is_last=True)
        held = self._held or [pa.nulls(0)]
        items = held[0] if len(held) == 1 else pa.concat_arrays(held)
        self._held = [items[count:]]
        return items[:count]

    def put_back(self, items: pa.Array) -> None:
        self._held.insert(0, items)

    def as_lists(self, items: pa.Array, offsets: Array, size: int = -1) -> pa.Array:
        item = token_ids.item_field(items.type) if self._are_ids else items.type
        return types.make_list(pa.list_(item, size), offsets, items)

    def _hold(self, lists: _Lists, *, is_last: bool = False) -> None:
        items, ends = lists.items, lists.offsets[1:]
        if (separator := self._separator) is not None:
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


class _PackOp(Op):
    def __init__(self, node: Pack) -> None:
        self._node = node
        self._columns = [_Column(name, node.separator) for name in node.columns]
        self._rows = 0

    def push(self, block: Block) -> Iterator[Block]:
        for where, all_lists, lengths in without_bad_rows(self._node, self._checked, block):
            for column, lists in zip(self._columns, all_lists, strict=True):
                column.add(lists, where)
            yield from self._packed(lengths)

    def _packed(self, lengths: Array) -> Iterator[Block]:
        """Give the rows that are ready, now that the columns also hold rows of these lengths."""
        raise NotImplementedError

    def _checked(self, block: Block) -> tuple[str, list[_Lists], Array]:
        """Return where the rows start, each column's lists, and their lengths with separators."""
        node, where = self._node, block.where(0)
        all_lists = [column.lists_of(block) for column in self._columns]
        lengths, *others = (np.diff(lists.offsets).astype(np.int64) for lists in all_lists)
        for name, own in zip(node.columns[1:], others, strict=True):
            if (own != lengths).any():
                raise CachepipeError(
                    f"pack needs lists of equal lengths, but {where} has {lengths[0]:,} numbers "
                    f"in the column {node.columns[0]!r} and {own[0]:,} in {name!r}. Make them "
                    "equal in an earlier stage."
                )
        lengths += node.separator is not None
        if not node.cut and lengths.max() > node.length:
            counted = "" if node.separator is None else ", with the separator"
            raise CachepipeError(
                f"pack(cut=False) cannot fit {where} into {node.length:,} numbers: it has "
                f"{lengths[0]:,} in the column {node.columns[0]!r}{counted}. Raise the length, "
                "filter such rows out, or truncate them, as with tokenize(max_length=...)."
            )
        return where, all_lists, lengths

    def _block(self, columns: dict[str, pa.Array]) -> Block:
        batch = with_shape(pa.record_batch(list(columns.values()), list(columns)), "dict")
        positions = range(self._rows, self._rows + len(batch))
        self._rows = positions.stop
        return ArrowBlock(batch, Trail.of(Given("packed row"), positions))


class _CuttingOp(_PackOp):
    _count = 0  # of the numbers that each column holds

    def _packed(self, lengths: Array) -> Iterator[Block]:
        self._count += int(lengths.sum())
        if self._columns[0].has_type:
            yield from self._whole_rows()

    def flush(self) -> Iterator[Block]:
        yield from self._whole_rows()
        if self._count and not self._node.drop_last:
            yield self._cut(self._count, self._count)

    def _whole_rows(self) -> Iterator[Block]:
        if count := self._count // self._node.length * self._node.length:
            yield self._cut(count, self._node.length)

    def _cut(self, count: int, length: int) -> Block:
        self._count -= count
        # Rows of a fixed size make a batch one array. A short last row rules that out.
        offsets, size = np.arange(0, count + 1, length), length if self._node.drop_last else -1
        return self._block(
            {each.name: each.as_lists(each.pop(count), offsets, size) for each in self._columns}
        )


class _FittingOp(_PackOp):
    """Fits one window of rows at a time. Only the rows' lengths decide where a window ends."""

    def __init__(self, node: Pack) -> None:
        super().__init__(node)
        self._window = max(_WINDOW_NUMBERS, _FEWEST_PACKED_ROWS * node.length)
        self._lengths: list[Array] = []  # of the window's rows
        self._numbers = self._count = 0  # the window's, apart from the rows that it took over

    def _packed(self, lengths: Array) -> Iterator[Block]:
        # An empty row has nothing to pack. A 0 in `seq_lengths` would make TRL join two examples.
        lengths = lengths[lengths > 0]
        while len(lengths):
            filling = int(lengths.cumsum().searchsorted(self._window - self._numbers)) + 1
            taken, lengths = np.split(lengths, [min(filling, _WINDOW_ROWS - self._count)])
            self._lengths.append(taken)
            self._numbers += int(taken.sum())
            self._count += len(taken)
            if self._numbers >= self._window or self._count == _WINDOW_ROWS:
                yield self._fit(is_last=False)

    def flush(self) -> Iterator[Block]:
        if self._lengths:
            yield self._fit(is_last=True)

    def _fit(self, *, is_last: bool) -> Block:
        lengths = np.concatenate(self._lengths)
        bins = fitted(lengths, self._node.length)
        sizes = np.bincount(bins, lengths).astype(np.int64)
        if not is_last and len(sizes) > 1:  # the emptiest one's rows join the next window
            bins[bins == sizes.argmin()] = len(sizes)
            sizes = np.delete(sizes, sizes.argmin())
        order, counts = bins.argsort(kind="stable"), np.bincount(bins)
        bounds, offsets = _offsets(counts[counts > 0][: len(sizes)]), _offsets(sizes)
        parts, left = np.split(lengths[order], bounds[-1:])
        self._lengths, self._numbers, self._count = [left] if len(left) else [], 0, 0

        columns, starts = {}, _offsets(lengths)
        for column in self._columns:
            items = _reordered(column.pop(int(starts[-1])), starts, order)
            column.put_back(items[offsets[-1] :])
            columns[column.name] = column.as_lists(items[: offsets[-1]], offsets)
        seq_lengths = types.make_list(pa.list_(pa.int64()), bounds, types.arrow_numbers(parts))
        return self._block({**columns, "seq_lengths": seq_lengths})


@runs(Pack)
def _pack(node: Pack, context: object) -> Op:
    return _CuttingOp(node) if node.cut else _FittingOp(node)


def _reordered(items: pa.Array, starts: Array, order: Array) -> pa.Array:
    """Arrow copies a row of bytes at once, but a list's numbers one by one."""
    values = numbers(items)
    taken = types.make_bytes(values, starts * values.itemsize).take(types.arrow_numbers(order))
    return types.arrow_numbers(np.frombuffer(taken.buffers()[2], values.dtype, len(values)))


def _offsets(lengths: Array) -> Array:
    return np.concatenate([[0], lengths.cumsum()])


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


def _type_that_holds(kind: pa.DataType, separator: float) -> pa.DataType:
    """The numbers keep their type if the separator fits it."""
    alone = infer([separator])
    if pa.types.is_null(kind):
        return alone.type
    try:
        return kind if cast(alone, kind)[0].as_py() == separator else common_type(kind, alone.type)
    except Misfit:
        return common_type(kind, alone.type)
