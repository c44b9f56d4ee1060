"""Writing rows as a Parquet file."""

import functools
from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from cachepipe.arrow import types
from cachepipe.arrow.cast import brief
from cachepipe.arrow.encode import as_written, for_others
from cachepipe.arrow.encodings import size_of
from cachepipe.arrow.json_exchange import with_small_json
from cachepipe.arrow.schema import empty_batch
from cachepipe.errors import CachepipeError

_GROUP_BYTES = 2**25
_GROUP_ROWS = 2**20


def row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather the batches, and cut large ones, so that neither writer nor reader holds many."""
    held: list[pa.RecordBatch] = []
    size = rows = 0
    for batch in batches:
        row_bytes = size_of(batch) // len(batch) + 1
        step = max(min(_GROUP_BYTES // 4 // row_bytes, _GROUP_ROWS // 4), 1)
        for start in range(0, len(batch), step):
            held.append(piece := with_small_json(for_others(batch.slice(start, step))))
            size, rows = size + len(piece) * row_bytes, rows + len(piece)
            if size >= _GROUP_BYTES or rows >= _GROUP_ROWS:
                yield pa.Table.from_batches(held)
                held, size, rows = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)


def file_schema(stored: pa.Schema, shape: types.Shape) -> pa.Schema:
    """Return the schema to write, or refuse a column that Parquet cannot hold."""
    schema = with_small_json(for_others(stored))
    if _fault_in(pa.table(empty_batch(schema))):
        for field in schema:
            if fault := _fault_in(pa.table(empty_batch(pa.schema([field])))):
                raise _refused(field, fault.rstrip("."))
    return as_written(schema, shape)


def write_parquet(
    file: IO[bytes], schema: pa.Schema, groups: Iterator[pa.Table], codec: str, most_bytes: float
) -> None:
    """Write row groups, until they end or the file has `most_bytes`."""
    with _writer(file, schema, codec) as writer:
        for group in groups:
            _check_null_arrays(group)
            writer.write_table(group, len(group))
            if file.tell() >= most_bytes:
                return


def is_ours(file: IO[bytes]) -> bool:
    try:
        return types.WRITTEN_KEY in (pq.read_metadata(file).metadata or ())
    except pa.ArrowException:
        return False


def _writer(file: object, schema: pa.Schema, codec: str = "none") -> pq.ParquetWriter:
    # The name of a list's items says that it is a tuple or an array, so it must then be kept.
    kinds = (each for kind in schema.types for each in types.walk(kind) if types.is_list(each))
    has_plain_lists = all(types.stored_as(kind) == types.LIST for kind in kinds)
    return pq.ParquetWriter(
        file,
        schema,
        compression=codec,
        use_compliant_nested_type=has_plain_lists,
        write_page_checksum=True,
    )


def _fault_in(table: pa.Table) -> str | None:
    """Return why pyarrow cannot write the table, or cannot read it back."""
    sink = pa.BufferOutputStream()
    try:
        with _writer(sink, table.schema) as writer:
            writer.write_table(table)
        pq.ParquetFile(pa.BufferReader(sink.getvalue())).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        return str(error)
    return None


@functools.cache
def _null_array_fault() -> str | None:
    return _fault_in(pa.table([pa.nulls(1, pa.list_(pa.int8(), 1))], ["array"]))


def _check_null_arrays(group: pa.Table) -> None:
    """Older versions of pyarrow write a None among lists of fixed size, but cannot read it."""
    for field, column in zip(group.schema, group.columns, strict=True):
        has_fixed_size = any(types.fixed_size(kind) is not None for kind in types.walk(field.type))
        if has_fixed_size and _null_array_fault() and _fault_in(pa.table([column], ["array"])):
            reason = f"pyarrow {pa.__version__} cannot read a None there, though newer ones can"
            raise _refused(field, reason)


def _refused(field: pa.Field, reason: str) -> CachepipeError:
    return CachepipeError(
        f"Parquet cannot hold the column {field.name!r}, of the type {brief(field.type)}: "
        f"{reason}. Convert its values in a map, or leave it out with drop_columns({field.name!r})."
    )
