"""One schema for blocks of rows whose types were inferred apart."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow as pa

from cachepipe.arrow import labels, types
from cachepipe.arrow.cast import cast, follows, same_type
from cachepipe.arrow.conflicts import (
    CHANGE_TYPE,
    CONVERT,
    RowConflict,
    blaming_row,
    first_row_with,
    json_remedy,
    rows_before,
)
from cachepipe.arrow.decode import python_values
from cachepipe.arrow.json_text import DEEPEST_JSON, type_fits_json
from cachepipe.arrow.typed import is_never_inferred, typed
from cachepipe.arrow.types import Misfit, Shape
from cachepipe.arrow.widening import common_type, common_type_by_values

__all__ = [
    "AllRows",
    "RowConflict",
    "RowType",
    "check_depth",
    "conform",
    "conform_column",
    "empty_batch",
    "rows_before",
    "unify",
    "unnamed_columns",
]


# Reads all the rows so far again, those that are being added too. Types seldom need it.
AllRows = Callable[[], Iterable[pa.RecordBatch]]


def unify(
    known: pa.Schema, batch: pa.RecordBatch, shape: Shape = "dict", all_rows: AllRows | None = None
) -> pa.Schema:
    """Return the schema that holds the rows of both. Only dict rows may differ in their columns."""
    if known.equals(batch.schema, check_metadata=True):
        return known
    if shape != "dict" and batch.schema.names != known.names:
        if batch.num_columns != len(known):
            found, expected = tuple(batch.schema.names), tuple(known.names)
            reason = f"it has the columns {found}, but rows before it have {expected}"
            raise RowConflict(0, None, reason)
        # Such rows are matched by position. If their names disagree, neither is true of all.
        names = unnamed_columns(shape, len(known))
        known = pa.schema(map(pa.Field.with_name, known, names), known.metadata)
        batch = batch.rename_columns(names)
    given = set(batch.schema.names)
    fields = {f.name: f if f.name in given else f.with_nullable(True) for f in known}
    for field, array in zip(batch.schema, batch.columns, strict=True):
        old = fields.get(field.name, field.with_nullable(True))
        common = _common_field(old, field, array, all_rows)
        fields[field.name] = common.with_nullable(old.nullable or field.nullable)
    return pa.schema(fields.values(), known.metadata)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """`Schema.empty_table` fails on some extension types."""
    batch = pa.RecordBatch.from_struct_array(pa.nulls(0, pa.struct(schema)))
    return batch.replace_schema_metadata(schema.metadata)


def unnamed_columns(shape: Shape, count: int) -> list[str]:
    return ["value"] if shape == "value" else list(map(str, range(count)))


def _common_field(
    known: pa.Field, new: pa.Field, array: pa.Array, all_rows: AllRows | None
) -> pa.Field:
    try:
        kind = _common_column_type(known, new, all_rows)
    except Misfit as misfit:
        fits_json = type_fits_json(known.type) and type_fits_json(new.type)
        remedy = json_remedy(known.name) if fits_json else CONVERT
        row = first_row_with(array, misfit.path) or 0
        raise RowConflict(row, known.name, str(misfit), remedy, misfit.path) from None
    field = labels.with_common_names(types.without_inferred_mark(known.with_type(kind)), known, new)
    is_inferred = types.is_json(kind) and not (_is_given_json(known) or _is_given_json(new))
    return types.with_inferred_mark(field) if is_inferred else field


def _common_column_type(known: pa.Field, new: pa.Field, all_rows: AllRows | None) -> pa.DataType:
    both = known.type, new.type
    if same_type(*both):
        return known.type
    # JSON that stands for dicts takes only more dicts, as a struct does.
    for field, other in ((known, new.type), (new, known.type)):
        if types.is_json(field.type) and not _is_given_json(field) and _has_no_dicts(other):
            raise follows(*both)
    try:
        return common_type(*both)
    except Misfit:
        if all_rows is None or not any(map(types.holds_json, both)):
            raise
    arrays = (batch[known.name] for batch in all_rows() if known.name in batch.schema.names)
    return common_type_by_values(*both, arrays)


def _is_given_json(field: pa.Field) -> bool:
    return types.is_json(field.type) and types.INFERRED_KEY not in (field.metadata or ())


def _has_no_dicts(kind: pa.DataType) -> bool:
    """None and empty lists fit any type, so they count as dicts."""
    nested = list(types.walk(kind))
    if any(types.is_dict(each) or types.is_json(each) for each in nested):
        return False
    return not all(types.is_list(each) or pa.types.is_null(each) for each in nested)


def check_depth(batch: pa.RecordBatch) -> None:
    """Raise `RowConflict` if the batch could not be written to a file."""
    for field in types.special_fields(batch.schema):
        if (path := types.path_past(field.type, types.DEEPEST_TYPE)) is not None:
            name, array = field.name, batch[field.name]
            fits_json = types.path_past(array.type, DEEPEST_JSON) is None
            remedy = json_remedy(name) if fits_json and type_fits_json(array.type) else CONVERT
            raise RowConflict(first_row_with(array, path) or 0, name, types.TOO_DEEP, remedy, path)


class RowType(NamedTuple):
    """The schema and the shape of all rows so far. There is no schema before the first row."""

    schema: pa.Schema | None = None
    shape: Shape = "tuple"
    # The columns of dict rows that have held only None. Their types give way to any other.
    unfilled: frozenset[str] = frozenset()

    def widened(
        self,
        batch: pa.RecordBatch,
        shape: Shape,
        all_rows: AllRows | None = None,
        unfilled: frozenset[str] | None = None,
    ) -> "RowType":
        """Return the type that also holds `batch`, or raise `RowConflict`.

        A batch with no rows may stand for others, whose `unfilled` columns are then given.
        """
        if unfilled is None:
            pairs = zip(batch.schema.names, batch.columns, strict=True) if shape == "dict" else ()
            unfilled = frozenset(name for name, array in pairs if array.null_count == len(array))
        if (known := self.schema) is None:
            return RowType(batch.schema, shape, unfilled)
        if shape != self.shape:
            raise RowConflict(0, None, f"it is a {shape}, but each row before it is a {self.shape}")
        filled = set(batch.schema.names) - unfilled
        still_unfilled = self.unfilled.union(unfilled.difference(known.names)) - filled
        for name in (self.unfilled | unfilled).intersection(known.names, batch.schema.names):
            old, new = known.field(name), batch.schema.field(name)
            if same_type(old.type, new.type):
                continue
            if name in filled or (name in self.unfilled and pa.types.is_null(old.type)):
                known = known.set(known.get_field_index(name), new.with_nullable(True))
            else:
                nulls, at = pa.nulls(len(batch)), batch.schema.get_field_index(name)
                batch = batch.set_column(at, name, nulls)
        return RowType(unify(known, batch, shape, all_rows), shape, still_unfilled)


def conform(
    batch: pa.RecordBatch, schema: pa.Schema, *, is_declared: bool = False
) -> pa.RecordBatch:
    """Return the same rows under `schema`, with `None` in the columns that the batch lacks."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    names, wanted = batch.schema.names, set(schema.names)
    if extra := [name for name in names if name not in wanted]:
        is_by_position = schema.names in (["value"], unnamed_columns("tuple", len(names)))
        if is_declared or not is_by_position or len(names) != len(schema):
            raise RowConflict(0, extra[0], f"it is not among the columns {schema.names}")
        names = schema.names
    arrays = dict(zip(names, batch.columns, strict=True))
    absent = pa.nulls(len(batch))
    columns = [
        conform_column(arrays.get(field.name, absent), field, is_declared) for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def conform_column(array: pa.Array, field: pa.Field, is_declared: bool) -> pa.Array:
    """`is_declared` says that the field's type is the user's choice, and was not inferred."""

    def attempt(count: int) -> pa.Array:
        head = array.slice(0, count)
        if head.null_count and not field.nullable:
            raise Misfit("found None where the schema allows none")
        return _converted(head, field.type)

    def remedy() -> str:
        if types.is_json(field.type):
            return CONVERT
        if is_declared:
            return CHANGE_TYPE
        return json_remedy(field.name) if type_fits_json(field.type) else CONVERT

    return blaming_row(field.name, len(array), attempt, remedy)


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast in Arrow where that is possible. JSON, and structs that become maps, need Python."""
    if same_type(array.type, kind):
        return array
    if types.holds_json(array.type) or types.holds_json(kind):
        return typed(python_values(array), kind)
    try:
        return cast(array, kind)
    except Misfit:
        if not is_never_inferred(array.type) and not is_never_inferred(kind):
            raise
    return typed(python_values(array), kind)
