"""Writing rows as a Parquet file."""

import functools
import io
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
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
from cachepipe.formats.parquet.joining import JoinedFile
from cachepipe.threads import in_order

_GROUP_BYTES = 2**23
_COLUMN_BYTES = 2**15  # a wide table has larger groups, as each column of each has a fixed cost
_MOST_THREADS = 4
_GROUP_ROWS = 2**20


def file_schema(stored: pa.Schema, shape: types.Shape) -> pa.Schema:
    """Return the schema to write, or refuse a column that Parquet cannot hold."""
    schema = with_small_json(for_others(stored))
    if (special := types.special_fields(schema)) and _fault_in(empty_batch(pa.schema(special))):
        for field in special:
            if fault := _fault_in(empty_batch(pa.schema([field]))):
                raise _refused(field, fault.rstrip("."))
    return as_written(schema, shape)


def encoded_groups(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, codec: str
) -> Generator[pa.Buffer, None, None]:
    """Yield each row group as a file of its own. Several are encoded at once."""

    def encode(group: pa.Table) -> pa.Buffer:
        _check_null_arrays(group)
        return _encoded(group.replace_schema_metadata(schema.metadata), codec)

    # The threads are kept, as Arrow's allocator sets memory aside for each new one.
    with ThreadPoolExecutor(threads := min(pa.cpu_count(), _MOST_THREADS)) as pool:
        yield from in_order((pool.submit(encode, g) for g in _row_groups(batches)), threads + 1)


def write_parquet(
    file: IO[bytes], schema: pa.Schema, groups: Iterator[pa.Buffer], most_bytes: float
) -> None:
    """Write row groups, until they end or the file has `most_bytes`."""
    joined = JoinedFile(file, next(groups, None) or _encoded(pa.Table.from_batches([], schema)))
    while joined.size < most_bytes and (group := next(groups, None)):
        joined.add(group)
    joined.finish()


def is_ours(file: IO[bytes]) -> bool:
    try:
        return types.WRITTEN_KEY in (pq.read_metadata(file).metadata or ())
    except pa.ArrowException:
        return False


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather the batches, and cut large ones, so that neither writer nor reader holds many."""
    held: list[pa.RecordBatch] = []
    size = rows = 0
    for batch in batches:
        row_bytes = size_of(batch) // len(batch) + 1
        most = min(max(_GROUP_BYTES, _COLUMN_BYTES * batch.num_columns), 8 * _GROUP_BYTES)
        step = max(min(most // 4 // row_bytes, _GROUP_ROWS // 4), 1)
        for start in range(0, len(batch), step):
            held.append(piece := with_small_json(for_others(batch.slice(start, step))))
            size, rows = size + len(piece) * row_bytes, rows + len(piece)
            if size >= most or rows >= _GROUP_ROWS:
                yield pa.Table.from_batches(held)
                held, size, rows = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)


def _encoded(table: pa.Table, codec: str = "none") -> pa.Buffer:
    # The name of a list's items says that it is a tuple or an array, so it must then be kept.
    kinds = (
        each for field in types.special_fields(table.schema) for each in types.walk(field.type)
    )
    has_plain_lists = all(types.stored_as(k) == types.LIST for k in kinds if types.is_list(k))
    pq.write_table(
        table,
        sink := io.BytesIO(),  # Arrow's own buffer would be copied each time that it doubles
        row_group_size=len(table) or None,
        compression=codec,
        use_compliant_nested_type=has_plain_lists,
        write_page_checksum=True,
        write_page_index=False,
    )
    return pa.py_buffer(sink.getbuffer())


def _fault_in(*batches: pa.RecordBatch) -> str | None:
    """Return why pyarrow cannot write the rows, or cannot read them back."""
    try:
        pq.ParquetFile(pa.BufferReader(_encoded(pa.Table.from_batches(batches)))).read(
            use_threads=False
        )
    except (pa.ArrowException, OSError) as error:
        return str(error)
    return None


@functools.cache
def _null_array_fault() -> str | None:
    return _fault_in(pa.RecordBatch.from_arrays([pa.nulls(1, pa.list_(pa.int8(), 1))], ["array"]))


def _check_null_arrays(group: pa.Table) -> None:
    """Older versions of pyarrow write a None among lists of fixed size, but cannot read it."""
    for field in types.special_fields(group.schema):
        has_fixed_size = any(types.fixed_size(kind) is not None for kind in types.walk(field.type))
        if not has_fixed_size or not _null_array_fault():
            continue
        if _fault_in(*group.select([field.name]).to_batches()):
            reason = f"pyarrow {pa.__version__} cannot read a None there, though newer ones can"
            raise _refused(field, reason)


def _refused(field: pa.Field, reason: str) -> CachepipeError:
    return CachepipeError(
        f"Parquet cannot hold the column {field.name!r}, of the type {brief(field.type)}: "
        f"{reason}. Convert its values in a map, or leave it out with drop_columns({field.name!r})."
    )
