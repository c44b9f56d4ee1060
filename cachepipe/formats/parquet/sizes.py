"""How many rows of a Parquet row group to decode at once.

A file states the size of its encoded values. Decoded, they can be any number of times larger: a
dictionary stores a repeated value once, and DELTA_BYTE_ARRAY does the same for a shared prefix.
"""

import io
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cachepipe.formats import thrift
from cachepipe.formats.parquet.leaves import Leaf
from cachepipe.formats.streams import SharedFile

_BATCH_BYTES = 2**21
_BYTES_A_LEAF = 2**12  # each leaf costs time in each batch, so a wide file gets larger batches
_MOST_ROWS = 2**14
_WORST_CASE = 8  # times the usual bytes, if every row should hold its group's longest values
_MOST_ROWS_WITH_PREFIXES = 2**9  # only decoding shows how long such values are
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}
_OFFSET_BYTES = 4
# The numbers of a page header's fields in parquet.thrift.
_SIZE, _STORED_SIZE, _DICTIONARY_HEADER, _ENTRIES = 2, 3, 7, 1
_MOST_HEADER_BYTES = 64
_LENGTH_BYTES = 4  # in front of each value


def sized_batches(
    file: pq.ParquetFile, source: SharedFile, number: int, leaves: list[Leaf]
) -> Iterator[pa.RecordBatch]:
    """Yield a row group's rows. Batches that prove much smaller than was feared are joined."""
    numbers = [leaf.number for leaf in leaves]
    batches = filter(len, file.reader.iter_batches(1, [number], numbers, use_threads=False))
    # One row is read before any size is looked up. A read reports a chunk whose description is
    # damaged or encrypted, whereas `RowGroupMetaData.column` aborts the process.
    if not (held := list(itertools.islice(batches, 1))):
        return
    sizes = _Sizes(source, file.metadata, number, leaves)
    held_rows, held_bytes = 1, 0
    file.reader.set_batch_size(sizes.rows)
    for batch in batches:
        sizes.follow(len(batch), size := sizes.size_of(batch))
        file.reader.set_batch_size(sizes.rows)
        held.append(batch)
        held_rows, held_bytes = held_rows + len(batch), held_bytes + size
        if 2 * held_bytes >= sizes.wanted_bytes or 2 * held_rows >= _MOST_ROWS:
            joined, held, held_rows, held_bytes = _joined(held), [], 0, 0
            yield joined
    if held:
        yield _joined(held)


class _Sizes:
    """Starts with the rows that are safe, and then follows the size of those that were decoded."""

    def __init__(
        self, source: SharedFile, metadata: pq.FileMetaData, number: int, leaves: list[Leaf]
    ) -> None:
        group = metadata.row_group(number)
        self.wanted_bytes = max(_BATCH_BYTES, _BYTES_A_LEAF * len(leaves))
        self._group_rows = group.num_rows
        self._has_dictionaries = any(pa.types.is_dictionary(leaf.kind) for leaf in leaves)
        worst_bytes = _WORST_CASE * self.wanted_bytes
        # The group's bytes as stated, and the most that repeated values and prefixes could add.
        stated = repeats = prefixes = 0
        for leaf in leaves:
            chunk = group.column(leaf.number)
            count, size = chunk.num_values, chunk.total_uncompressed_size
            if chunk.physical_type != "BYTE_ARRAY":
                width = _WIDTHS.get(chunk.physical_type)
                stated += count * (width or metadata.schema.column(leaf.number).length)
                continue
            stated += count * _OFFSET_BYTES + size
            if pa.types.is_dictionary(leaf.kind):  # it stays encoded
                continue
            if "DELTA_BYTE_ARRAY" in (encodings := chunk.encodings):
                prefixes += count * size
            elif any("DICTIONARY" in each for each in encodings):
                repeats += count * longest_repeated(source, chunk, worst_bytes // len(leaves))
        most = min(
            self._rows_in(self.wanted_bytes, stated), self._rows_in(worst_bytes, stated + repeats)
        )
        self.rows = min(most, self._rows_in(worst_bytes, stated + repeats + prefixes))
        self._most = min(most, max(self.rows, _MOST_ROWS_WITH_PREFIXES))

    def _rows_in(self, size: int, group_size: int) -> int:
        rows: int = size * self._group_rows // max(group_size, 1)
        return max(1, min(rows, self._group_rows, _MOST_ROWS))

    def follow(self, rows: int, size: int) -> None:
        fitting = self.wanted_bytes * rows // max(size, 1)
        self.rows = max(1, min(fitting, 4 * self.rows, self._most))

    def size_of(self, batch: pa.RecordBatch) -> int:
        if self._has_dictionaries:  # a dictionary does not shrink with its batch, so leave it out
            return sum(part.size for array in batch.columns for part in array.buffers() if part)
        return int(batch.get_total_buffer_size())


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def longest_repeated(source: SharedFile, chunk: pq.ColumnChunkMetaData, harmless: int) -> int:
    """Return a length that no repeated value exceeds, or 0 if all repeats fit `harmless` bytes.

    On anything unusual that is the chunk's size. If it is damage, decoding the column reports it.
    """
    whole: int = chunk.total_uncompressed_size
    start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
    try:
        stream = io.BytesIO(source.read_at(max(start, 0), _MOST_HEADER_BYTES))
        header = thrift.read_struct(stream)
        size, stored_size = header[_SIZE][1] // 2, header[_STORED_SIZE][1] // 2
        entries = header[_DICTIONARY_HEADER][1][_ENTRIES][1] // 2
        if (chunk.num_values - entries) * size <= harmless:
            return 0
        if size > whole:
            return whole
        page = source.read_at(start + stream.tell(), stored_size)
        if chunk.compression != "UNCOMPRESSED":
            codec = "lz4_raw" if chunk.compression == "LZ4" else chunk.compression
            page = pa.decompress(page, size, codec)
    except (LookupError, TypeError, ValueError, OSError, pa.ArrowException):
        return whole
    return _longest_of_short_text(page) or _longest(memoryview(page))


def _longest_of_short_text(page: bytes) -> int | None:
    """Guess that lengths end where zero bytes do, and check that each leads to the next."""
    data = np.frombuffer(page, np.uint8)
    is_zero = data == 0
    starts = np.flatnonzero(is_zero[2:-2] & is_zero[3:-1] & ~is_zero[4:])
    if not len(starts) or starts[0]:
        return None
    lengths = data[starts] + 256 * data[starts + 1].astype(np.int64)
    ends = starts + _LENGTH_BYTES + lengths
    return int(lengths.max()) if ends[-1] == len(data) and (ends[:-1] == starts[1:]).all() else None


def _longest(page: memoryview) -> int:
    at = longest = 0
    while at < len(page):
        length = int.from_bytes(page[at : at + _LENGTH_BYTES], "little")
        at, longest = at + _LENGTH_BYTES + length, max(longest, length)
    return longest
