"""Scattered rows of a column that lies in many record batches, at the cost of the rows alone.

Arrow's `take` first joins all the batches, and a loop over the batches pays Python's price for
each. But every batch is already in this process's address space, so a row's address is arithmetic,
and one NumPy gather reads rows from any number of batches and files.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.decode import numbers
from cachepipe.arrow.types import Array, ArrayLayout
from cachepipe.table.paging import will_need
from cachepipe.table.ragged import Ragged

# Above this many items a row, copying row by row beats computing each item's position.
_LONG_ROW = 64
_WIDE_ROW_BYTES = 2**14
# An index takes up to 16 bytes a row, in each process that reads it.
_MOST_INDEXED_ROWS = 2**21


class Span:
    """Read-only arrays of one dtype, addressed as one: `arrays[k][i]` is `flat[bases[k] + i]`.

    What lies between the arrays is not ours, and may not be mapped. `flat` is only ever indexed or
    sliced within one of them, and never leaves this module.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays  # They keep the memory alive.
        size = arrays[0].itemsize
        addresses = [array.__array_interface__["data"][0] for array in arrays]
        held = [(at, array) for at, array in zip(addresses, arrays, strict=True) if len(array)]
        low, lowest = min(held, key=lambda pair: pair[0], default=(0, arrays[0]))
        high = max((at + array.nbytes for at, array in held), default=0)
        self.bases = (np.array(addresses) - low) // size
        self.flat = np.lib.stride_tricks.as_strided(
            lowest, ((high - low) // size,), (size,), writeable=False
        )
        self.memory = memoryview(self.flat)  # type: ignore[arg-type]

    def windows(self, width: int) -> Array:
        """Return an array whose item `i` is the bytes of `flat[i : i + width]`."""
        size = self.flat.itemsize
        count = len(self.flat) - width + 1
        return np.ndarray((count,), f"V{width * size}", self.memory, strides=(size,))

    def join(self, starts: Array, stops: Array) -> Array:
        memory = self.memory
        pieces = [memory[a:b] for a, b in zip(starts.tolist(), stops.tolist())]  # noqa: B905
        return np.frombuffer(bytearray().join(pieces), self.flat.dtype)


class Records:
    """`width` items for each row, where one row's begin `stride` items after the last one's.

    `edges` holds each chunk's first row, and then the number of rows.
    """

    def __init__(self, arrays: Sequence[Array], edges: Array, stride: int, width: int) -> None:
        self._span, self._stops = Span(arrays), edges[1:]
        self._dtype = arrays[0].dtype
        self._origins = self._span.bases - edges[:-1] * stride
        self._stride, self._width = stride, width
        narrow = width * self._dtype.itemsize <= _WIDE_ROW_BYTES
        self._windows = self._span.windows(width) if narrow else None

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """Return where each row's items start, and each row's chunk."""
        chunks = self._stops.searchsorted(rows, "right")
        starts = self._origins[chunks]
        starts += rows if self._stride == 1 else rows * self._stride
        return starts, chunks

    def read(self, starts: Array) -> Array:
        if self._windows is None:
            return self._span.join(starts, starts + self._width)
        records: Array = self._windows[starts]
        return records.view(self._dtype)


class Demand:
    """Says when so many rows have been read that indexing them all costs little beside it."""

    def __init__(self, length: int) -> None:
        self.length, self._read = length, 0

    def pays_for_index(self, rows: Array) -> bool:
        self._read += len(rows)
        return self.length <= min(32 * self._read, _MOST_INDEXED_ROWS)


class DenseGather:
    def __init__(self, values: Sequence[Array], edges: Array) -> None:
        self._values = values
        self._shape = (-1, *values[0].shape[1:])
        width = math.prod(self._shape[1:])
        self._records = Records([array.reshape(-1) for array in values], edges, width, width)
        self._demand = Demand(edges.item(-1))
        self._whole = values[0] if len(values) == 1 else None
        self._index: Array | None = None

    def __call__(self, rows: Array) -> Array:
        if self._whole is not None:
            return self._whole.take(rows, 0)
        if self._index is not None:
            return self._records.read(self._index.take(rows)).reshape(self._shape)
        if self._demand.pays_for_index(rows):
            if self._values[0][:1].nbytes <= 16:  # Labels are no larger than their index.
                will_need(self._values)
                self._whole = np.concatenate(self._values)
            else:
                self._index, _ = self._records.locate(np.arange(self._demand.length))
        starts, _ = self._records.locate(rows)
        return self._records.read(starts).reshape(self._shape)


class TextGather:
    def __init__(self, arrays: Sequence[pa.Array], edges: Array) -> None:
        self._stored_offsets = list(map(types.buffer_offsets, arrays))
        self._offsets = Records(self._stored_offsets, edges, 1, 2)
        self._data = Span([np.frombuffer(a.buffers()[2] or b"", np.uint8) for a in arrays])
        self._is_text = types.is_text(arrays[0].type)
        self._demand = Demand(edges.item(-1))
        self._index: Array | None = None

    def __call__(self, rows: Array) -> list[Any]:
        if self._index is None and self._demand.pays_for_index(rows) and len(self._data.flat):
            will_need(self._stored_offsets)
            index = self._ends(np.arange(self._demand.length))
            index[index[:, 0] > index[:, 1]] = (0, -1)  # An empty row has no byte of its own.
            self._index = index
        if self._index is None:
            ends = self._ends(rows)
        else:
            ends = self._index.take(rows, 0)
            # Touching all the rows' ends at once lets the processor wait for their pages together.
            self._data.flat.take(ends)
        # A list for each row would keep the garbage collector busy.
        memory, pairs = self._data.memory, zip(*ends.T.tolist(), strict=True)
        if self._is_text:
            return [str(memory[first : last + 1], "utf-8") for first, last in pairs]
        return [memory[first : last + 1].tobytes() for first, last in pairs]

    def _ends(self, rows: Array) -> Array:
        """Return the places of each row's first and last byte."""
        starts, chunks = self._offsets.locate(rows)
        ends: Array = self._offsets.read(starts).reshape(-1, 2) + self._data.bases[chunks, None]
        ends[:, 1] -= 1
        return ends


class RaggedGather:
    """Rows that vary along one axis. With axes before it, a row is several equal runs."""

    def __init__(
        self, parts: Sequence[tuple[Array, Array]], edges: Array, layout: ArrayLayout
    ) -> None:
        self._axis = layout.dims.index(None)
        sizes = [size for size in layout.dims if size is not None]
        self._before, self._after = sizes[: self._axis], sizes[self._axis :]
        self._runs, self._step = math.prod(self._before), math.prod(self._after)
        self._bounds = Records([offsets for offsets, _ in parts], edges, self._runs, 2)
        self._data = Span([values for _, values in parts])

    def __call__(self, rows: Array) -> Ragged:
        places, chunks = self._bounds.locate(rows)
        bounds = self._bounds.read(places).astype(np.int64)
        starts = bounds[::2]
        sizes = bounds[1::2] - starts
        offsets = np.zeros(len(rows) + 1, np.int64)
        np.add.accumulate(sizes, out=offsets[1:])
        total, firsts = offsets.item(-1), offsets[:-1]
        if self._step > 1:
            starts, sizes, firsts = starts * self._step, sizes * self._step, firsts * self._step
        starts = starts + self._data.bases[chunks]
        if total * self._step > _LONG_ROW * len(rows):
            if self._runs > 1:
                starts = (starts + np.arange(self._runs)[:, None] * sizes).ravel()
                sizes = np.tile(sizes, self._runs)
            values = self._data.join(starts, starts + sizes)
        else:
            places = (starts - firsts).repeat(sizes)
            places += np.arange(len(places))
            if self._runs > 1:
                places = places + np.arange(self._runs)[:, None] * sizes.repeat(sizes)
            values = self._data.flat[places]
        return Ragged(values.reshape(*self._before, total, *self._after), offsets, self._axis)


def unpack(array: pa.Array) -> tuple[Array | None, Array] | None:
    """Return the offsets of the one axis that varies, if any, and the flat numbers they count.

    Nothing is copied but booleans. An array with a null at any level gives `None`.
    """
    offsets = None
    while not array.null_count and types.is_list(array.type):
        size = types.fixed_size(array.type)
        if size is None:
            offsets, array = types.buffer_offsets(array), array.values
        else:
            array = array.values.slice(array.offset * size, len(array) * size)
    return None if array.null_count else (offsets, numbers(array))
