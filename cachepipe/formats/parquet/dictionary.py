"""Measuring the longest value in a column chunk's dictionary, without decoding the column."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cachepipe.formats import thrift
from cachepipe.formats.streams import SharedFile

# The numbers of a page header's fields in parquet.thrift.
_SIZE, _STORED_SIZE, _DICTIONARY_HEADER, _ENTRIES = 2, 3, 7, 1
_MOST_HEADER_BYTES = 64
_LENGTH_BYTES = 4  # in front of each value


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
