"""A Parquet file's rows, as record batches with the file's own types and metadata."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.formats.compression import codec_of
from cachepipe.formats.found import Found
from cachepipe.formats.streams import SharedFile, temporary_copy
from cachepipe.threads import checkpoint, map_in_threads, read_ahead

_MAGIC = b"PAR1"
_BATCH_BYTES = 2**21
_MOST_BATCH_ROWS = (
    2**14
)  # a group's stated size is after dictionary encoding, so may be far too low
_AHEAD_BYTES = 2**24  # of each row group that is decoded before its turn
_READ_BYTES = 2**18


def read_parquet(
    stream: BinaryIO, name: str, *, columns: Sequence[str] | None = None, threads: int = 1
) -> Iterator[Found]:
    """Yield the rows in order. Row groups are decoded side by side, and none is held whole."""
    with ExitStack() as stack:
        if not stream.seekable():  # the index is at the file's end
            copy = temporary_copy(iter(lambda: stream.read(2**20), b""), name)
            stream = stack.enter_context(copy)
        _check_ends(stream, name)
        source = SharedFile(stream)
        with _blaming_file(name):
            file = pq.ParquetFile(source.reader())
            _check_columns(file.schema_arrow.names, columns, name)
        groups = _RowGroups(source, file.metadata, name, columns)
        start = 0
        for batch in stack.enter_context(closing(groups.batches(threads))):
            yield Found(batch, range(start, start := start + len(batch)))


class _RowGroups:
    def __init__(
        self,
        source: SharedFile,
        metadata: pq.FileMetaData,
        name: str,
        columns: Sequence[str] | None,
    ) -> None:
        self._source, self._metadata, self._name = source, metadata, name
        self._columns = None if columns is None else list(columns)

    def batches(self, threads: int) -> Generator[pa.RecordBatch, None, None]:
        numbers = range(self._metadata.num_row_groups)
        if threads == 1 or self._source.size < _READ_BYTES:
            for number in numbers:
                yield from self._batches_of(number)
            return
        with closing(map_in_threads(self._started, numbers, threads + 1)) as groups:
            for first, rest in groups:
                yield from first
                if rest:
                    with closing(read_ahead(partial(next, rest, None))) as ahead:
                        yield from ahead

    def _started(self, number: int) -> tuple[list[pa.RecordBatch], Iterator[pa.RecordBatch] | None]:
        """Return a group's first batches, and the others if it may have more."""
        batches, first, size = self._batches_of(number), [], 0
        for batch in batches:
            checkpoint()
            first.append(batch)
            if (size := size + batch.get_total_buffer_size()) >= _AHEAD_BYTES:
                return first, batches
        return first, None

    def _batches_of(self, number: int) -> Iterator[pa.RecordBatch]:
        group, count = self._metadata.row_group(number), 0
        rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        with _blaming_file(self._name):
            # Arrow seeks to learn a file's size without taking its own lock. On a file that the
            # groups shared, that would move another thread's read, so each gets its own reader.
            file = pq.ParquetFile(
                self._source.reader(),
                metadata=self._metadata,
                buffer_size=_READ_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            size = max(1, min(rows, _MOST_BATCH_ROWS))
            for batch in file.iter_batches(size, [number], self._columns, use_threads=False):
                batch.validate(full=True)  # Parquet's reader does not check that text is UTF-8
                if len(batch):
                    count += len(batch)
                    yield batch if self._columns is None else batch.select(self._columns)
        if count != group.num_rows:
            raise _damaged(self._name, f"a group of {group.num_rows:,} rows holds {count:,}")


def _check_ends(stream: BinaryIO, name: str) -> None:
    start = stream.read(16)
    if start.startswith(b"PARE"):
        raise CachepipeError(f"{name} is an encrypted Parquet file. Decrypt it first.")
    if not start.startswith(_MAGIC):
        found = f"starts with {start!r}" if start else "is empty"
        remedy = "If it is text, use read_jsonl, read_csv or read_lines, or that `format`."
        if codec_of(start) or start.startswith(b"PK"):
            remedy = "It is compressed, or an archive: put extract() before read_parquet()."
        raise CachepipeError(f"{name} is not a Parquet file: it {found}. {remedy}")
    stream.seek(-len(_MAGIC), os.SEEK_END)
    if stream.read() != _MAGIC:
        raise _damaged(name, "it does not end as a Parquet file does")


def _check_columns(present: list[str], wanted: Sequence[str] | None, name: str) -> None:
    counts = Counter(present)
    for column in present if wanted is None else wanted:
        if column not in counts:
            raise CachepipeError(
                f"{name} has no column {column!r}. {did_you_mean(column, present)}"
            )
        if counts[column] > 1:
            raise CachepipeError(
                f"{name} has several columns named {column!r}. Leave that name out of `columns`, "
                "or write the file with distinct names."
            )


@contextmanager
def _blaming_file(name: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise CachepipeError(
            f"pyarrow {pa.__version__} cannot read {name}: {error}. Try a newer pyarrow, or leave "
            "the column out with `columns`."
        ) from error
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):  # the disk's own error, which Arrow passes on
            raise
        raise _damaged(name, str(error).strip().rstrip(".")) from error


def _damaged(name: str, reason: str) -> CachepipeError:
    return CachepipeError(
        f"The Parquet file {name} is damaged or cut short: {reason}. "
        "Get a sound copy (`cachepipe warm --refresh` fetches a URL with no digest again)."
    )
