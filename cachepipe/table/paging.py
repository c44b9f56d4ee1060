"""Reading no more of a mapped file from disk than is needed.

The kernel answers a page fault by reading a whole window around it, 128 kB or more. That suits
rows that are read in order, so mappings keep that default. It is avoided only for a file's headers
and for scattered rows. All of this is advice: it changes no result, and failures are ignored.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import resource
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.lengths import has_offsets
from cachepipe.table.index import Index, as_array

Stretch = tuple[pa.Array, int, int]  # an array, and the start and stop of some of its items

# Rows this close together, on average, are read quicker by the kernel's windows.
_NEAR_BYTES = 2**14
# Fetching one scattered row takes about as long as reading this many bytes in order.
_ROW_COST_BYTES = 2**16
_CELL_COST_BYTES = 2**13  # for each column, if that is more
# Once this many rows in a row have needed no disk, the table is taken to be in memory.
_PROBE_ROWS = 32
_FIXED_WIDTH = (
    pa.types.is_primitive,
    pa.types.is_decimal,
    pa.types.is_fixed_size_binary,
    pa.types.is_dictionary,
)


@contextlib.contextmanager
def without_readahead(memory: pa.Buffer) -> Iterator[None]:
    """Have the kernel read only the pages of this mapping that are touched."""
    _advise(memory.address, memory.size, mmap.MADV_RANDOM)
    try:
        yield
    finally:
        _advise(memory.address, memory.size, mmap.MADV_NORMAL)


def will_need(arrays: Sequence[types.Array]) -> None:
    """Start reading these contiguous arrays from disk, and nothing around them."""
    for array in arrays:
        _advise(array.__array_interface__["data"][0], array.nbytes, mmap.MADV_WILLNEED)


class RowFetcher:
    """Asks for exactly the pages of scattered rows before they are read, all at once.

    It rests while the process reads nothing from disk. For a table that fits in memory it stops
    for good once it has cost as much as reading all of it would, as in a shuffled epoch.
    """

    def __init__(
        self, batches: Sequence[pa.RecordBatch], names: Sequence[str], edges: types.Array, size: int
    ) -> None:
        """`edges` is the batches' first rows, and then the end. The named columns take `size`."""
        self._batches, self._names, self._edges = batches, names, edges
        self._near_rows = max(_NEAR_BYTES * edges.item(-1) // max(size, 1), 2)
        fits = size < os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
        row_cost = max(_ROW_COST_BYTES, _CELL_COST_BYTES * len(names))
        self._rows_left = size // row_cost if fits else float("inf")
        self._disk_reads, self._idle_rows = -1, 0
        self._last_row, self._rows_to_pass = -self._near_rows - 1, 0

    def before_row(self, row: int) -> None:
        """Asking whether the disk is in use costs as much as a row, so it is seldom asked."""
        if self._rows_to_pass:
            self._rows_to_pass -= 1
            self._last_row = row
        elif self._rows_left > 0 and self._is_disk_in_use() and self._is_far(row):
            self._fetch(np.array([row]))
            self._idle_rows += 1
            self._rows_left -= 1
        else:
            self._last_row, self._rows_to_pass = row, _PROBE_ROWS // 2

    def before_reading(self, rows: Index) -> None:
        if self._rows_left <= 0 or not len(rows):
            return
        is_run = isinstance(rows, range) and len(rows) > 1 and abs(rows.step) <= self._near_rows
        if is_run or not self._is_disk_in_use() or not self._are_scattered(rows):
            return
        rows, start = as_array(rows), 0
        while start < len(rows) and self._rows_left > 0 and self._is_disk_in_use():
            self._fetch(some := rows[start : start + _PROBE_ROWS])
            self._idle_rows += len(some)
            self._rows_left -= len(some)
            start += len(some)

    def _are_scattered(self, rows: Index) -> bool:
        if len(rows) == 1:
            return self._is_far(int(rows[0]))
        return int(np.ptp(as_array(rows))) > self._near_rows * len(rows)

    def _is_far(self, row: int) -> bool:
        before, self._last_row = self._last_row, row
        return abs(row - before) > self._near_rows

    def _is_disk_in_use(self) -> bool:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        if (reads := usage.ru_inblock + usage.ru_majflt) != self._disk_reads:
            self._disk_reads, self._idle_rows = reads, 0
        return self._idle_rows < _PROBE_ROWS

    def _fetch(self, rows: types.Array) -> None:
        chunks = self._edges[1:].searchsorted(rows, "right")
        places = list(zip(chunks.tolist(), (rows - self._edges[chunks]).tolist(), strict=True))
        level = [(self._batches[n][name], at, at + 1) for name in self._names for n, at in places]
        # Offsets say where the next level is. All of a level is asked for before any is awaited.
        while level:
            for stretch in level:
                _fetch_own_buffers(*stretch)
            level = [inner for stretch in level for inner in _inside(*stretch)]


def _fetch_own_buffers(array: pa.Array, start: int, stop: int) -> None:
    kind, first = array.type, array.offset + start
    if isinstance(array, pa.ExtensionArray) or pa.types.is_null(kind):
        return
    if array.null_count and (validity := array.buffers()[0]):
        _fetch_bits(validity, first, stop - start)
    if has_offsets(kind):
        will_need([types.buffer_offsets(array)[start : stop + 1]])
    elif any(is_kind(kind) for is_kind in _FIXED_WIDTH):
        _fetch_bits(array.buffers()[1], first * kind.bit_width, (stop - start) * kind.bit_width)


def _inside(array: pa.Array, start: int, stop: int) -> list[Stretch]:
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return [(array.storage, start, stop)]
    if pa.types.is_struct(kind):
        return [(array.field(number), start, stop) for number in range(kind.num_fields)]
    if (size := types.fixed_size(kind)) is not None:
        return [(array.values, (array.offset + start) * size, (array.offset + stop) * size)]
    if not has_offsets(kind):
        return []
    offsets = types.buffer_offsets(array)
    start, stop = offsets.item(start), offsets.item(stop)
    if kind.num_fields:
        return [(array.values, start, stop)] if start < stop else []
    _fetch_bits(array.buffers()[2], 8 * start, 8 * (stop - start))
    return []


def _fetch_bits(buffer: pa.Buffer, first: int, count: int) -> None:
    if count:
        start, stop = first // 8, -(-(first + count) // 8)
        _advise(buffer.address + start, stop - start, mmap.MADV_WILLNEED)


def _advise(address: int, size: int, advice: int) -> None:
    within_page = address % mmap.PAGESIZE
    _madvise()(address - within_page, size + within_page, advice)


@functools.cache
def _madvise() -> Any:
    """Not `mmap.madvise`: an `mmap` object holds a descriptor for as long as it lives."""
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )
