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

    def __init__(self, file: IO[bytes], empty: pa.Buffer) -> None:
        """`empty` is a file with no rows, which gives the schema and the metadata."""
        self._file, self._footer = file, _split(empty)[1]
        self._footer[_ROW_GROUPS][1][1].clear()
        file.write(_MAGIC)
        self.size = len(_MAGIC)

    def add(self, data: pa.Buffer) -> None:
        pages, footer = _split(data)
        shift = self.size - len(_MAGIC)
        for group in footer[_ROW_GROUPS][1][1]:
            group.pop(_ORDINAL, None)
            _move(group, (_GROUP_OFFSET,), shift)
            for chunk in group[_CHUNKS][1][1]:
                _move(chunk, (_CHUNK_OFFSET,), shift)
                _move(chunk[_CHUNK_METADATA][1], _PAGE_OFFSETS, shift)
            self._footer[_ROW_GROUPS][1][1].append(group)
        kind, rows = self._footer[_ROWS]
        self._footer[_ROWS] = kind, rows + footer[_ROWS][1]
        self._file.write(pages)
        self.size += len(pages)

    def finish(self) -> None:
        thrift.write_struct(footer := bytearray(), self._footer)
        self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)


def _split(data: pa.Buffer) -> tuple[memoryview, thrift.Struct]:
    memory = memoryview(data).cast("B")
    start = len(memory) - 8 - int.from_bytes(memory[-8:-4], "little")
    return memory[len(_MAGIC) : start], thrift.read_struct(io.BytesIO(memory[start:]))


def _move(struct: thrift.Struct, offsets: tuple[int, ...], shift: int) -> None:
    for number in offsets:
        kind, offset = struct.get(number, (0, 0))
        if offset:  # 0 stands for none
            struct[number] = kind, offset + 2 * shift  # in zigzag form
