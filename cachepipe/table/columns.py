"""One column's rows, read as Python values, as a batch's column, or as Arrow."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import cast, decode, encodings, token_ids, types
from cachepipe.arrow.types import Array, ArrayLayout, CannotShare
from cachepipe.table import gather, merging, ragged
from cachepipe.table.cells import Reader, cell_reader
from cachepipe.table.index import Index, as_array, as_slice, grouped

# Copying this much takes about as long as cutting one row out of an Arrow array.
_BYTES_WORTH_A_SLICE = 2**12
# A call of Arrow's `take` costs about as much as cutting out this many rows.
_ROWS_WORTH_A_TAKE = 16
_SMALL_ROW_BYTES = 16


class ArrayColumn:
    """A caller's NumPy array of numbers."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.nbytes = array.nbytes
        # `take` is the quicker gather, but it first copies all of an array that is not contiguous.
        self._can_take = array.flags.c_contiguous and array.flags.aligned

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayColumn, (self.array,)

    def value(self, row: int) -> Any:
        return self.array.item(row) if self.array.ndim == 1 else self.array[row].copy()

    def values(self, rows: Index) -> list[Any]:
        return _rows_of(self.take(rows))

    def take(self, rows: Index) -> Array:
        if isinstance(rows, range):
            view = self.array[as_slice(rows)]
            view.flags.writeable = False
            return view
        return self.array.take(rows, 0) if self._can_take else self.array[rows]

    def arrow(self, rows: Index) -> pa.Array:
        from cachepipe.arrow.infer import from_numpy

        return from_numpy(self.take(rows))

    def share(self, rows: range) -> Array:
        return self.array[as_slice(rows)]


class ArrowColumn:
    """Arrow arrays of one type, end to end. None of them is empty."""

    def __init__(self, kind: pa.DataType, chunks: Sequence[pa.Array]) -> None:
        self.kind, self.chunks = kind, chunks
        self._starts = [0, *itertools.accumulate(map(len, chunks))]
        self._edges = np.array(self._starts)
        self._readers: dict[int, Reader] = {}
        self._whole = chunks[0] if len(chunks) == 1 else None

    # A table may have thousands of columns, of which few are read.

    @cached_property
    def _decode(self) -> Callable[[pa.Array], list[Any]]:
        return decode.decoder(self.kind)

    @cached_property
    def _layout(self) -> ArrayLayout | None:
        return _batch_layout(self.kind)

    @cached_property
    def _is_listed(self) -> bool:
        """Whether a batch holds a list of its values, whichever rows they are."""
        return self._layout is None and types.stored_as(self.kind) != types.ARRAY

    @cached_property
    def _widens(self) -> bool:
        return token_ids.are_narrow(self.kind)

    @cached_property
    def _is_small(self) -> bool:
        """Whether a joined copy would take no more memory than an index of the rows."""
        return self.nbytes <= _SMALL_ROW_BYTES * self._starts[-1]

    @cached_property
    def _demand(self) -> gather.Demand:
        return gather.Demand(self._starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowColumn, (self.kind, self.chunks)

    @cached_property
    def nbytes(self) -> int:
        return sum(chunk.get_total_buffer_size() for chunk in self.chunks)

    def value(self, row: int) -> Any:
        chunk = bisect.bisect_right(self._starts, row) - 1
        if (read := self._readers.get(chunk)) is None:
            read = self._readers[chunk] = cell_reader(self.chunks[chunk])
        return read(row - self._starts[chunk])

    def values(self, rows: Index) -> list[Any]:
        if isinstance(rows, range) and rows.step == 1:
            first, *others = map(self._decode, self._slices(rows))
            return list(itertools.chain(first, *others)) if others else first
        if isinstance(self._gather, gather.TextGather):
            return self._gather(as_array(rows))
        if self._gather is None or not len(rows):
            return self._decoded(rows)
        taken = self._gather(as_array(rows))
        if types.stored_as(self.kind) == types.ARRAY:
            return [np.ascontiguousarray(row) for row in taken]
        if self._layout is not None and len(self._layout.dims) < 2:
            lists: list[Any] = taken.tolist()
            return list(map(tuple, lists)) if types.stored_as(self.kind) == types.TUPLE else lists
        return self._decoded(rows)

    def take(self, rows: Index) -> Array | ragged.Ragged | list[Any]:
        return _as_int64(self._take(rows)) if self._widens else self._take(rows)

    def _take(self, rows: Index) -> Array | ragged.Ragged | list[Any]:
        if self._is_listed:
            return self.values(rows)
        if isinstance(rows, range):
            if rows.step == 1:
                return self._take_run(rows)
            rows = as_array(rows)
        if self._gather is None or not len(rows):
            return batch_column_of(merging.in_pieces(self.arrow, rows))
        return self._gather(rows)

    def arrow(self, rows: Index) -> pa.Array:
        if not len(rows):
            return pa.nulls(0, self.kind)
        if isinstance(rows, range) and rows.step == 1:
            slices = self._slices(rows)
            return slices[0] if len(slices) == 1 else encodings.concat(slices)
        rows = as_array(rows)
        if self._whole is None and self._is_small and self._demand.pays_for_index(rows):
            self._whole = encodings.concat(self.chunks)
        if self._whole is not None:
            return encodings.take(self._whole, rows)
        if self.nbytes <= min(_BYTES_WORTH_A_SLICE * len(rows), 2**26):
            return encodings.take(encodings.concat(self.chunks), rows)
        chunks = self._edges[1:].searchsorted(rows, "right")
        rows = rows - self._edges[chunks]
        if len(rows) > _ROWS_WORTH_A_TAKE * (np.ptp(chunks) + 1):
            groups, order = grouped(chunks, rows)
            taken = [encodings.take(self.chunks[chunk], as_array(own)) for chunk, own in groups]
            whole = encodings.concat(taken)
            return whole if order is None else encodings.take(whole, order)
        homes = zip(chunks.tolist(), rows.tolist(), strict=True)
        return encodings.concat([self.chunks[chunk].slice(row, 1) for chunk, row in homes])

    def share(self, rows: range) -> Array:
        if self._layout is None or None in self._layout.dims:
            raise CannotShare(f"it holds {self.kind}, not numbers of one shape")
        if self._layout.dtype.kind == "b":
            raise CannotShare("Arrow packs booleans into bits")
        if self._widens:
            raise CannotShare(f"its ids are stored as {self._layout.dtype}, and given as int64")
        low, high = sorted((rows[0], rows[-1])) if rows else (0, -1)
        first, last = (bisect.bisect_right(self._starts, row) for row in (low, high))
        if first < last:
            raise CannotShare(
                f"these rows are stored in {last - first + 1} pieces "
                "(Dataset.from_arrays(...).cache(name) stores a column whole)"
            )
        array = self._take_run(range(low, high + 1))
        if not isinstance(array, np.ndarray):
            raise CannotShare("it holds None")
        return array[:: rows.step]

    def _decoded(self, rows: Index) -> list[Any]:
        return list(
            itertools.chain.from_iterable(map(self._decode, merging.in_pieces(self.arrow, rows)))
        )

    def _slices(self, rows: range) -> list[pa.Array]:
        if not rows:
            return [pa.nulls(0, self.kind)]
        starts = self._starts
        first = bisect.bisect_right(starts, rows.start) - 1
        return [
            self.chunks[chunk][max(rows.start - starts[chunk], 0) : rows.stop - starts[chunk]]
            for chunk in range(first, bisect.bisect_left(starts, rows.stop))
        ]

    def _take_run(self, rows: range) -> Array | ragged.Ragged | list[Any]:
        chunk = bisect.bisect_right(self._starts, rows.start) - 1
        if rows and self._dense is not None and rows.stop <= self._starts[chunk + 1]:
            first = self._starts[chunk]
            return self._dense[chunk][rows.start - first : rows.stop - first]
        return batch_column_of(merging.in_pieces(self.arrow, rows))

    @cached_property
    def _unpacked(self) -> list[Any] | None:
        if self._layout is None or self._layout.dtype.kind == "b" or not self.chunks:
            return None
        unpacked = [gather.unpack(chunk) for chunk in self.chunks]
        return None if any(item is None for item in unpacked) else unpacked

    @cached_property
    def _dense(self) -> list[Array] | None:
        if self._layout is None or None in self._layout.dims or self._unpacked is None:
            return None
        shape: Any = (-1, *self._layout.dims)
        return [_read_only(values.reshape(shape)) for _, values in self._unpacked]

    @cached_property
    def _gather(self) -> gather.DenseGather | gather.RaggedGather | gather.TextGather | None:
        """The quick way to scattered rows, for text and numbers that have no nulls."""
        if self._dense is not None:
            return gather.DenseGather(self._dense, self._edges)
        if self._layout is not None and self._unpacked is not None:
            return gather.RaggedGather(self._unpacked, self._edges, self._layout)
        is_string = types.is_text(self.kind) or types.is_bytes(self.kind)
        if is_string and self.chunks and not any(chunk.null_count for chunk in self.chunks):
            return gather.TextGather(self.chunks, self._edges)
        return None


def batch_column(array: pa.Array) -> Array | ragged.Ragged | list[Any]:
    """Return an Arrow array as a batch holds it. Numbers are read-only, and shared if they can."""
    if types.is_basic(kind := array.type) and len(array):  # a table may have thousands of these
        is_dense = not array.null_count and types.number_dtype(kind) is not None
        return _read_only(decode.numbers(array)) if is_dense else decode.decoder(kind)(array)
    array = token_ids.widened(cast.cast(array, types.with_default_dtype(array.type)))
    layout = _batch_layout(array.type)
    if layout is None:
        return decode.decoder(array.type)(array)
    shape: Any = layout.dims
    if not len(array):
        if None not in shape:
            return np.empty((0, *shape), layout.dtype)
        empty = np.empty([size or 0 for size in shape], layout.dtype)
        return ragged.Ragged(empty, np.zeros(1, np.int64), shape.index(None))
    unpacked = gather.unpack(array) or gather.unpack(
        pa.concat_arrays([array])
    )  # Nulls may lie outside a slice.
    if unpacked is None:
        return decode.decoder(array.type)(array)
    offsets, values = unpacked
    if offsets is None:
        return _read_only(values.reshape(len(array), *shape))
    if shape[0] is None:
        step = math.prod(shape[1:])
        start, stop = offsets.item(0), offsets.item(-1)
        rows = values[start * step : stop * step].reshape(stop - start, *shape[1:])
        return ragged.Ragged(_read_only(rows), offsets.astype(np.int64) - start)
    rows_at = gather.RaggedGather([(offsets, values)], np.array([0, len(array)]), layout)
    return rows_at(np.arange(len(array)))


def batch_column_of(arrays: Sequence[pa.Array]) -> Array | ragged.Ragged | list[Any]:
    """Like `batch_column`, for arrays that are too large to be joined."""
    if len(arrays) == 1:
        return batch_column(arrays[0])
    column = merging.joined(list(map(batch_column, arrays)), None)
    if column is None:
        return [value for array in arrays for value in decode.decoder(array.type)(array)]
    return column  # type: ignore[no-any-return]


def _batch_layout(kind: pa.DataType) -> ArrayLayout | None:
    """Return the layout of numbers that a batch holds as an array or as `Ragged`."""
    layout = types.layout_of(kind)
    if layout is None or 0 in layout.dims or layout.dims.count(None) > 1:
        return None
    # Only an array's inner lists are sure to be of one length within a row.
    return layout if None not in layout.dims[1:] or types.stored_as(kind) == types.ARRAY else None


def _as_int64(column: Array | ragged.Ragged | list[Any]) -> Array | ragged.Ragged | list[Any]:
    def widened(array: Array) -> Array:
        return array.astype(np.int64, copy=False)

    if isinstance(column, ragged.Ragged):
        return ragged.map_arrays(column, widened)
    return widened(column) if isinstance(column, np.ndarray) else column


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _rows_of(array: Array) -> list[Any]:
    if array.ndim == 1:
        return array.tolist()  # type: ignore[no-any-return]
    return list(array if array.flags.writeable else array.copy())
