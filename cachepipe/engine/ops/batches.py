"""Calling a function on a batch's columns."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.arrow import labels, token_ids
from cachepipe.arrow.conflicts import RowConflict
from cachepipe.arrow.encode import KnownRows, encode, for_others, with_shape
from cachepipe.arrow.json_exchange import imported_array
from cachepipe.arrow.passed_on import Fields, are_same, in_type, is_passed_on
from cachepipe.arrow.typed import is_never_inferred
from cachepipe.arrow.types import Array, Misfit
from cachepipe.engine.ops.base import runs
from cachepipe.engine.ops.calls import BatchOp
from cachepipe.engine.ops.columns import columns_of, fields_by_name
from cachepipe.engine.run.blocks import Block, block_of
from cachepipe.engine.run.item_locations import Trail
from cachepipe.errors import CachepipeError
from cachepipe.plan.nodes import Stage
from cachepipe.plan.table_rows import TableRows, is_data_frame
from cachepipe.plan.table_stages import MapBatches
from cachepipe.reads.hooks import calls_user_code, watched
from cachepipe.table.batch import Batch
from cachepipe.table.batch_columns import as_batch_column, rows_of_columns
from cachepipe.table.columns import batch_column
from cachepipe.table.list_rows import with_list_rows
from cachepipe.table.parts import RowsOrBatch
from cachepipe.table.ragged import Ragged
from cachepipe.tracebacks import function_name, note_call


class _MadeOf(NamedTuple):
    """The rows that a function made of a batch, of which only the ends are kept."""

    function: str
    size: int
    first: Trail
    last: Trail

    @classmethod
    def of(cls, function: str, batch: Trail, size: int) -> "_MadeOf":
        return cls(function, size, batch.slice(0, 1), batch.slice(size - 1, size))

    def batch(self) -> str:
        if self.size == 1:
            return self.first.where(0)
        return f"a batch of {self.size:,} from {self.first.where(0)} to {self.last.where(0)}"

    def name(self, position: int) -> str:
        return f"row {position} that {self.function} made of {self.batch()}"


def trail_of_results(node: Stage, batch: Trail, positions: Array) -> Trail:
    """Return the trail of some of the rows that a stage made of a batch."""
    if not node.renumbers:
        return batch.take(positions)
    name = function_name(node.functions()[0].fn)
    size = sum(len(each) for _, each in batch.runs)
    serials = None if batch.serials is None else positions + batch.serials[0]
    return Trail(((_MadeOf.of(name, batch, size), positions),), batch.source, serials)


@runs(MapBatches)
class MapBatchesOp(BatchOp):
    def __init__(self, node: MapBatches, context: object) -> None:
        super().__init__(node, context)
        self._takes_arrow, self._name = node.arrow, function_name(node.function.fn)

    def _blocks_of(self, block: Block) -> Iterator[Block]:
        trail = block.trail
        place = _MadeOf.of(self._name, trail, len(block))
        given, columns = (_arrow_of(block), {}) if self._takes_arrow else _batch_of(block)
        result = self._call(given, place)
        try:
            pieces = self._pieces_of(result, columns)
        except Misfit as misfit:
            raise TypeError(
                f"{self._name} returned {misfit}, for {place.batch()}. A function for map_batches "
                "returns a dict of columns, a pyarrow RecordBatch or Table, or a data frame."
            ) from None
        start = 0
        for rows in pieces:
            positions = range(start, start := start + len(rows))
            if not isinstance(rows, list):
                rows = with_shape(token_ids.recast(rows, token_ids.narrowed), "dict")
            its_trail = Trail.of(place, positions, trail.source)
            if trail.serials is not None:
                serials = range((first := trail.serials[0]) + positions.start, first + start)
                its_trail = its_trail._replace(serials=serials)
            yield block_of(rows, its_trail)

    def _pieces_of(self, result: Any, given: dict[str, "_Given"]) -> list[RowsOrBatch]:
        if isinstance(result, Mapping):
            by_id = {id(each.shown): each for each in given.values()}
            columns, named = {}, {}
            for name, column in result.items():
                if isinstance(column, pa.Array | pa.ChunkedArray):
                    column = imported_array(column, name, f"a batch from {self._name}")
                elif source := by_id.get(id(column)) or given.get(name) or _copied(column, given):
                    column = source.keeping_type(column)
                    if source.label_names and source.is_unchanged(column):
                        named[name] = source.label_names
                columns[name] = column
            return [_with_label_names(rows_of_columns(columns), named)]
        if isinstance(result, pa.RecordBatch):
            return [self._imported(result)]
        if isinstance(result, pa.Table):
            return list(map(self._imported, result.to_batches()))
        if is_data_frame(result):
            return [TableRows(result).by_column()]
        raise Misfit("None" if result is None else f"a {type(result).__name__}")

    @calls_user_code
    def _call(self, batch: Batch | pa.RecordBatch, place: _MadeOf) -> Any:
        try:
            return watched(self._function.fn)(batch)
        except Exception as error:
            note_call(error, self._function.fn, place.batch())
            raise


class _Given(NamedTuple):
    """A column of the batch, with what it takes to keep its type if the function passes it on."""

    shown: Any  # what the function got
    array: pa.Array | list[Any] | None  # what `shown` shows, if the function cannot edit it
    values: list[Any] | None  # the values as they were, if `kind` is known
    kind: pa.DataType | None  # its type, if inference might not find that again
    label_names: list[labels.Name] | None = None

    def is_unchanged(self, column: Any) -> bool:
        """Whether `keeping_type` gave the labels that the function got."""
        if not isinstance(column, pa.Array):
            return False
        return column is self.array or column.to_pylist() == self.values

    def keeping_type(self, column: Any) -> Any:
        """Return what the function made of this column, as Arrow if it was passed on."""
        values = column
        if column is self.shown and self.array is not None:
            if self.values is None:
                return self.array
            values = self.values
        if self.values is None or not isinstance(values, list):
            return column
        if is_passed_on(values, self.values, self.kind):
            array = in_type(values, self.kind)
            return column if array is None else array
        return column


def _copied(column: Any, given: dict[str, _Given]) -> _Given | None:
    """Return the JSON or map column whose very values a new list holds."""
    kept = (each for each in given.values() if each.kind and is_never_inferred(each.kind))
    found = (each for each in kept if are_same(column, each.values or ()))
    return next(found, None) if isinstance(column, list) else None


def _arrow_of(block: Block) -> pa.RecordBatch:
    if (batch := block.arrow()) is None:
        columns = columns_of(block, "map_batches")
        names, fields = tuple(columns), fields_by_name(block, list(columns))
        by_position: Fields = {at: fields[name] for at, name in enumerate(names) if name in fields}
        rows = KnownRows(zip(*columns.values(), strict=True), names, by_position)
        try:
            batch, _ = encode(rows, None, None)
        except RowConflict as conflict:
            raise CachepipeError(
                f"map_batches(arrow=True) cannot give {block.where(conflict.row)} as Arrow: in the "
                f"column {conflict.column!r}, {conflict.reason}. Leave out arrow=True, or convert "
                "such values in an earlier stage."
            ) from None
    # A column that the function replaces then loses its names.
    return labels.names_in_fields(for_others(token_ids.recast(batch, token_ids.widened)))


def _with_label_names(rows: RowsOrBatch, named: dict[str, list[labels.Name]]) -> RowsOrBatch:
    def marked(field: pa.Field) -> pa.Field:
        return labels.with_names(field, named[field.name]) if field.name in named else field

    if isinstance(rows, KnownRows):
        rows.fields = {slot: marked(field) for slot, field in rows.fields.items()}
    elif named and isinstance(rows, pa.RecordBatch):
        return labels.with_schema(rows, pa.schema(map(marked, rows.schema)))
    return rows


def _batch_of(block: Block) -> tuple[Batch, dict[str, _Given]]:
    given = {}
    if (arrow := block.arrow()) is None:
        columns = columns_of(block, "map_batches")
        fields = fields_by_name(block, list(columns))
        for name, values in columns.items():
            shown, array = as_batch_column(values)
            array = array if _is_read_only(shown) else None
            kept = (list(values), fields[name].type) if name in fields else (None, None)
            given[name] = _Given(shown, array, *kept)
    else:
        fields = fields_by_name(block, arrow.schema.names)
        for name, array in zip(arrow.schema.names, arrow.columns, strict=True):
            shown = with_list_rows(batch_column(array), array.type)
            if _is_read_only(shown):
                given[name] = _Given(shown, array, None, None)
            elif isinstance(shown, list) and name in fields:
                given[name] = _Given(shown, None, list(shown), array.type)
            else:
                given[name] = _Given(shown, None, None, None)
    for name, field in fields.items():
        given[name] = given[name]._replace(label_names=labels.names_in(field))
    return Batch({name: each.shown for name, each in given.items()}), given


def _is_read_only(column: Any) -> bool:
    values = column.values if isinstance(column, Ragged) else column
    return isinstance(values, np.ndarray) and not values.flags.writeable
