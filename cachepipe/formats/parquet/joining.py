"""Joining Parquet files of one schema into one, without decoding their pages.

pyarrow encodes a file on one core. So row groups are encoded side by side, each as a file of its
own. A page does not say where it lies, and only the offsets in the footer have to change.
"""

import io
from typing import IO

import pyarrow as pa

from cachepipe.formats import thrift

_MAGIC = b"PAR1"
# The numbers of fields in parquet.thrift.
_ROWS, _ROW_GROUPS = 3, 4  # of the footer
_CHUNKS, _GROUP_OFFSET, _ORDINAL = 1, 5, 7  # of a row group
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3  # of a column's chunk
_PAGE_OFFSETS = (9, 10, 11)  # of a chunk's metadata


class JoinedFile:
    """The files that are added must have no page index and no Bloom filter."""

    def __init__(self, file: IO[bytes], first: pa.Buffer) -> None:
        """The first file gives the schema and the metadata."""
        start, self._first_footer = _split(first)
        self._file, self.size = file, len(start)
        self._footer: thrift.Struct = {}  # a wide table's is long, so it is read only if it changes
        file.write(start)

    def add(self, data: pa.Buffer) -> None:
        self._footer = self._footer or _moved(self._first_footer, 0)
        start, encoded = _split(data)
        footer = _moved(encoded, self.size - len(_MAGIC))
        self._footer[_ROW_GROUPS][1][1].extend(footer[_ROW_GROUPS][1][1])
        kind, rows = self._footer[_ROWS]
        self._footer[_ROWS] = kind, rows + footer[_ROWS][1]
        self._file.write(pages := start[len(_MAGIC) :])
        self.size += len(pages)

    def finish(self) -> None:
        if self._footer:
            thrift.write_struct(footer := bytearray(), self._footer)
        else:
            footer = bytearray(self._first_footer)
        self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)


def _split(data: pa.Buffer) -> tuple[memoryview, memoryview]:
    """Return what comes before a file's footer, and the footer."""
    memory = memoryview(data).cast("B")
    start = len(memory) - 8 - int.from_bytes(memory[-8:-4], "little")
    return memory[:start], memory[start:-8]


def _moved(encoded: memoryview, shift: int) -> thrift.Struct:
    """Return a footer whose row groups lie `shift` bytes later."""
    footer = thrift.read_struct(io.BytesIO(encoded))
    for group in footer[_ROW_GROUPS][1][1]:
        group.pop(_ORDINAL, None)
        _move(group, (_GROUP_OFFSET,), shift)
        for chunk in group[_CHUNKS][1][1]:
            _move(chunk, (_CHUNK_OFFSET,), shift)
            _move(chunk[_CHUNK_METADATA][1], _PAGE_OFFSETS, shift)
    return footer


def _move(struct: thrift.Struct, offsets: tuple[int, ...], shift: int) -> None:
    for number in offsets:
        kind, offset = struct.get(number, (0, 0))
        if offset:  # 0 stands for none
            struct[number] = kind, offset + 2 * shift  # in zigzag form
