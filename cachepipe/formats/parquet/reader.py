"""A Parquet file's rows, as record batches with the file's own types and metadata."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from cachepipe.arrow.schema import empty_batch
from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.formats.compression import codec_of
from cachepipe.formats.found import Found
from cachepipe.formats.parquet.leaves import Leaf, leaves_of
from cachepipe.formats.parquet.pandas_index import named_range
from cachepipe.formats.parquet.sizes import sized_batches
from cachepipe.formats.parquet.times import metadata_with_raw_times, units_of, with_times
from cachepipe.formats.streams import SharedFile, temporary_copy
from cachepipe.threads import checkpoint, map_in_threads, read_ahead

_MAGIC = b"PAR1"
_AHEAD_BYTES = 2**24  # of each row group that is decoded before its turn
_READ_BYTES = 2**18


def read_parquet(
    stream: BinaryIO,
    name: str,
    *,
    columns: Sequence[str] | None = None,
    may_lack: bool = False,
    threads: int = 1,
) -> Iterator[Found]:
    """Yield the rows in order. Row groups are decoded side by side, and none is held whole.

    A file with no rows gives one batch with none, which shows its columns.
    With `may_lack`, those of `columns` that the file does not have are left out.
    """
    with ExitStack() as stack:
        if not stream.seekable():  # the index is at the file's end
            copy = temporary_copy(iter(lambda: stream.read(2**20), b""), name)
            stream = stack.enter_context(copy)
        _check_ends(stream, name)
        with _blaming_file(name):
            groups = _RowGroups(SharedFile(stream), name, columns, may_lack)
        start = 0
        for batch in stack.enter_context(closing(groups.batches(threads))):
            if groups.index:
                batch = groups.index.added_to(batch, start)
            if groups.columns is not None:
                batch = batch.select(groups.columns)
            rows = [{} for _ in range(len(batch))] if groups.columns == [] else batch
            yield Found(rows, range(start, start := start + len(batch)))


class _RowGroups:
    def __init__(
        self, source: SharedFile, name: str, columns: Sequence[str] | None, may_lack: bool
    ) -> None:
        file = pq.ParquetFile(source.reader())
        self._source, self._metadata, self._name = source, file.metadata, name
        schema = file.schema_arrow
        self.index = named_range(schema, file.metadata.num_rows)
        present = [*schema.names, self.index.name] if self.index else schema.names
        if columns is not None and may_lack:
            columns = list(filter(set(present).__contains__, columns))
        _check_columns(present, columns, name)
        self.columns = None if columns is None else list(columns)
        wanted = set(schema.names).intersection(present if columns is None else columns)
        wanted = wanted or set(schema.names[:1])  # some column has to count the rows
        self._schema = pa.schema([f for f in schema if f.name in wanted], schema.metadata)
        self._leaves = [leaf for leaf in leaves_of(schema) if leaf.column in wanted]
        times = [leaf for leaf in self._leaves if pa.types.is_timestamp(leaf.kind)]
        int96 = [leaf for leaf in times if file.schema.column(leaf.number).physical_type == "INT96"]
        self._time_fields = self._choose_times(int96) if int96 else []

    def _choose_times(self, leaves: list[Leaf]) -> list[pa.Field]:
        """Have INT96 decoded as bytes from now on. Return the fields to convert its columns to."""
        schemas = {
            unit: self._opened(coerce_int96_timestamp_unit=unit).schema_arrow
            for unit in ("us", "ns")
        }
        self._metadata = metadata_with_raw_times(self._source)
        units = units_of(self._opened(), leaves, self._name)
        return [schemas[unit].field(column) for column, unit in units.items()]

    def _opened(self, **options: object) -> pq.ParquetFile:
        # Arrow seeks to learn a file's size without taking its own lock. On a file that the groups
        # shared, that would move another thread's read, so each gets its own reader.
        return pq.ParquetFile(
            self._source.reader(),
            metadata=self._metadata,
            buffer_size=_READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            **options,
        )

    def batches(self, threads: int) -> Generator[pa.RecordBatch, None, None]:
        numbers = range(self._metadata.num_row_groups)
        if not self._metadata.num_rows:
            yield empty_batch(self._schema)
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
        stated, count = self._metadata.row_group(number).num_rows, 0
        with _blaming_file(self._name):
            for batch in sized_batches(self._opened(), self._source, number, self._leaves):
                batch = self._with_times(batch) if self._time_fields else batch
                batch.validate(full=True)  # Parquet's reader does not check that text is UTF-8
                count += len(batch)
                yield batch
        if count != stated:
            raise _damaged(self._name, f"a group of {stated:,} rows holds {count:,}")

    def _with_times(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        fields, columns = list(batch.schema), batch.columns
        for field in self._time_fields:
            at = batch.schema.get_field_index(field.name)
            fields[at], columns[at] = field, with_times(columns[at], field.type)
        return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, batch.schema.metadata))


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
