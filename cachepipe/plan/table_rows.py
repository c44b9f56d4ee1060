"""An Arrow table or a data frame as a pipe's items."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from cachepipe.arrow import encodings, types
from cachepipe.arrow.decode import batch_rows, python_values
from cachepipe.arrow.json_exchange import imported_array

_ROWS_AT_ONCE = 1024
_BATCH_BYTES = 2**22


class TableRows:
    """The rows of an Arrow table or a data frame, as dicts. A loop would give its columns."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __iter__(self) -> Iterator[dict[str, Any]]:
        table = self._table
        if isinstance(table, pa.Table | pa.RecordBatch):
            for batch in pa.table(table).to_batches(_ROWS_AT_ONCE):
                yield from batch_rows(batch.replace_schema_metadata(None))
        elif hasattr(table, "iter_rows"):  # Polars
            yield from table.iter_rows(named=True)
        else:
            table = table.reset_index() if _has_named_index(table) else table
            for start in range(0, len(table), _ROWS_AT_ONCE):
                yield from _pandas_rows(table.iloc[start : start + _ROWS_AT_ONCE])

    def as_arrow(self) -> list[pa.RecordBatch] | None:
        """Return the rows with the types that their values would be given, without making those.

        Return None if the types of the columns do not tell.
        """
        table = self._table
        try:
            if hasattr(table, "iloc"):
                table = _pandas_table(table.reset_index() if _has_named_index(table) else table)
            elif hasattr(table, "iter_rows") and "Object" in str(table.schema):
                return None
            table = pa.table(table)
            schema = pa.schema(_inferred_fields(table.schema, columns := table.columns))
            table = pa.Table.from_arrays(list(map(_as_type, columns, schema.types)), schema=schema)
        except (pa.ArrowException, TypeError, ValueError):
            return None
        batches = list(filter(len, table.to_batches()))
        steps = (max(_BATCH_BYTES * len(b) // (encodings.size_of(b) + 1), 1) for b in batches)
        pairs = zip(batches, steps, strict=True)
        return [b.slice(at, step) for b, step in pairs for at in range(0, len(b), step)]

    def by_column(self) -> pa.RecordBatch | list[dict[str, Any]]:
        """Return a data frame's rows all at once, with numbers in their own types."""
        from cachepipe.table.batch_columns import rows_of_columns

        frame = self._table
        if hasattr(frame, "iter_rows"):
            pairs = zip(frame.columns, pa.table(frame).columns, strict=True)
            return rows_of_columns({n: imported_array(a, n, "a data frame") for n, a in pairs})
        frame = frame.reset_index() if _has_named_index(frame) else frame
        return rows_of_columns({name: frame[name] for name in frame.columns})


class ColumnValues:
    """The values of an Arrow column. A loop would give Arrow's scalars."""

    def __init__(self, column: pa.Array | pa.ChunkedArray) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            piece = self._column.slice(start, _ROWS_AT_ONCE)
            yield from python_values(imported_array(piece, "value", "a pipe's items"))


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """A cast takes long even to find that it has nothing to do, and columns may be thousands."""
    return column if types.is_basic(kind) and column.type == kind else column.cast(kind)


def _inferred_fields(fields: Any, columns: list[pa.ChunkedArray]) -> list[pa.Field]:
    names = [field.name for field in fields]
    if not names or len(set(names)) < len(names):
        raise TypeError
    return [pa.field(name, _inferred(each)) for name, each in zip(names, columns, strict=True)]


def _inferred(column: pa.ChunkedArray) -> pa.DataType:
    """Return the type that the column's Python values would be stored as, or raise TypeError."""
    kind = column.type
    if column.null_count == len(column):
        raise TypeError
    if pa.types.is_integer(kind):
        return pa.int64()
    if kind in (pa.float32(), pa.float64()):
        return pa.float64()
    if pa.types.is_boolean(kind) or pa.types.is_date32(kind):
        return kind
    if pa.types.is_timestamp(kind) and kind.tz is None and kind.unit != "ns":
        return pa.timestamp("us")
    if pa.types.is_dictionary(kind) and types.is_text(kind.value_type):
        return _inferred(column.cast(kind.value_type))
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return pa.binary()
    is_fixed_list = types.fixed_size(kind) and types.stored_as(kind) == types.LIST
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or is_fixed_list:
        items = [chunk.flatten() for chunk in column.chunks]
        return pa.list_(_inferred(pa.chunked_array(items, kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct(_inferred_fields(kind, column.flatten()))
    raise TypeError


def _pandas_table(frame: Any) -> pa.Table:
    """Raise TypeError unless every column is named by text, and holds numbers or text alone."""
    columns = []
    for name, column in frame.items():
        holds_objects = column.dtype == object and {*map(type, column)} - {str, type(None)}
        if type(name) is not str or holds_objects:
            raise TypeError
        columns.append(pa.array(column, from_pandas=True))
    return pa.table(columns, list(frame.columns))


def _has_named_index(frame: Any) -> bool:
    """Such an index is data, as after `set_index` or `groupby`."""
    return all(name and name not in frame.columns for name in frame.index.names)


def _pandas_rows(frame: Any) -> list[dict[str, Any]]:
    """pandas marks a missing value with NaN, NaT or NA, even among text. All become None."""
    rows: list[dict[str, Any]] = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return rows


def is_data_frame(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "columns") and (hasattr(kind, "iloc") or hasattr(kind, "iter_rows"))
