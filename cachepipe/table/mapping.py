"""Putting a part's stored rows through its steps: users' functions, and edits of columns."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, TypeAlias

import pyarrow as pa

from cachepipe.arrow.conflicts import RowConflict
from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.encode import KnownRows, Names, encode, with_shape
from cachepipe.arrow.json_exchange import imported
from cachepipe.arrow.labels import has_names
from cachepipe.arrow.passed_on import Fields, GivenValues, Slot, common_fields, fields_to_keep
from cachepipe.arrow.typed import is_never_inferred
from cachepipe.arrow.types import Array
from cachepipe.keys import Function
from cachepipe.reads.hooks import calls_user_code, watched
from cachepipe.table.index import Draws, Index
from cachepipe.table.merging import ordered
from cachepipe.table.parts import Part, RowsOrBatch, Step
from cachepipe.table.selection import named_values, shaped_like
from cachepipe.table.tables import Table
from cachepipe.tracebacks import note_call

NamedFields: TypeAlias = dict[str, pa.Field | None]  # None where the type is to be inferred
FieldTest: TypeAlias = Callable[[pa.Field], bool]

# A loop over the dataset would take it for the end, so it becomes another error.
_STOPPED = "A mapped function raised StopIteration."


def mapped_rows(part: Part, rows: Index) -> list[Any]:
    return rows_of(_mapped(part, part.stored_rows(rows), rows))


def mapped_pieces(part: Part, rows: Index) -> list[RowsOrBatch]:
    """Return mapped rows, with their names and the types of the columns that were passed on."""
    return _mapped(part, part.stored_rows(rows), rows, _any_field)


def record_batches(part: Part, rows: Index) -> list[pa.RecordBatch]:
    if not part.steps:
        return [part.stored_batch(rows)]
    pieces = _mapped(part, part.stored_rows(rows), rows, _is_kept_in_batch)
    return [_encoded(piece, part.kept_fields) for piece in pieces]


def _mapped(
    part: Part, stored: list[Any], rows: Index, follows: FieldTest | None = None, depth: int = 0
) -> list[RowsOrBatch]:
    """Put stored rows through the steps.

    Args:
        follows: Says which fields to look for in a function's results. Without it, no field is.
        depth: How many steps drew random numbers before this part's.
    """
    names = None if part.shape in ("dict", "list") else part.table.names
    pieces: list[RowsOrBatch] = [KnownRows(stored, names, part.kept_fields if follows else {})]
    for is_edit, steps in part.runs:
        if is_edit:
            pieces = _edited(part, steps[0], pieces, rows, follows, depth)
        else:
            pieces = _called(part, steps, joined_pieces(pieces), rows, follows, depth)
        depth += sum(bool(each.rng) for step in steps for each in _with_those_beside(step))
    return pieces


def mapped_row(part: Part, row: Any, number: int) -> Any:
    """Do what `mapped_rows` does for one stored row, at far less cost."""
    names = None if part.shape in ("dict", "list") else part.table.names
    for is_edit, steps in part.runs:
        names = names if is_edit or isinstance(row, tuple) else None
        for step in steps:
            if is_edit:
                row, names = _edited_row(step, row, names)
            else:
                row = _call_on_one(step.function.fn, row, part.table, number)
            if step.check:
                step.check(row)
        names = names if is_edit else _fitting(names, row)
    return row


def _where(part: Part, rows: Index, index: int) -> str:
    return part.table.where(int(rows[index]))


def _called(
    part: Part,
    steps: tuple[Step, ...],
    given: KnownRows,
    rows: Index,
    follows: FieldTest | None,
    depth: int,
) -> list[RowsOrBatch]:
    fields = {slot: each for slot, each in given.fields.items() if follows and follows(each)}
    values = GivenValues(given, fields)
    # Tuples that a function makes of tuples of the same length keep the columns' names.
    names = given.names if given and isinstance(given[0], tuple) else None
    pieces: list[RowsOrBatch] = [given]
    where = functools.partial(_where, part, rows)
    for step in steps:
        pieces = _results(step, rows_of(pieces), where, part.draws, depth)
        depth += bool(step.rng)
    known, start = [], 0
    for piece in pieces:
        origins = range(start, start := start + len(piece))
        if isinstance(piece, list):
            piece = KnownRows(piece, _fitting(names, piece[0]), values.passed_on(piece, origins))
        known.append(piece)
    return known


def _edited(
    part: Part,
    step: Step,
    pieces: list[RowsOrBatch],
    rows: Index,
    follows: FieldTest | None,
    depth: int,
) -> list[RowsOrBatch]:
    if step.columns and (batches := _batches_with(step.columns, pieces)):
        return [batch.select(step.columns) for batch in batches]  # No other is decoded.
    given = joined_pieces(pieces)
    if step.beside:
        other = replace(step.beside, draws=part.draws) if part.draws else step.beside
        added = joined_pieces(_mapped(other, other.stored_rows(rows), rows, follows, depth))
        pairs = zip(given, added, strict=True)
        results = [
            _edited_row(step, a, given.names, named_values(b, added.names)) for a, b in pairs
        ]
        fields = _edited_fields(step, given, named_fields(added))
    else:
        results = [_edited_row(step, row, given.names) for row in given]
        fields = _edited_fields(step, given)
    first, names = results[0]
    if step.check:
        step.check(first)
    slots: Iterable[Slot] = fields
    if names is not None:
        slots = range(len(names)) if isinstance(first, tuple) else [None]
    known = {s: f for s, f in zip(slots, fields.values(), strict=False) if f is not None}
    return [KnownRows((row for row, _ in results), names, known)]


def _edited_row(step: Step, row: Any, names: Names, *added: Mapping[str, Any]) -> tuple[Any, Names]:
    """Apply an edit to a row. Rows that are no dicts come and go with their columns' names."""
    splits = names is None and step.names_positions
    values = step.function.fn(named_values(row, names, splits), *added)
    row = shaped_like(row, values, splits)
    return row, None if row is values else tuple(values)


def _edited_fields(step: Step, given: KnownRows, *added: NamedFields) -> NamedFields:
    fields = named_fields(given, given.names is None and step.names_positions)
    if step.coded:
        return {**fields, step.coded.column: step.coded.field}
    return step.function.fn(fields, *added)  # type: ignore[no-any-return]


def _results(
    step: Step,
    rows: list[Any],
    where: Callable[[int], str],
    draws: Draws | None = None,
    depth: int = 0,
) -> list[RowsOrBatch]:
    """`where` names one of `rows`, by its index. `depth` counts the steps that drew before."""
    size = step.batch_size
    pieces: list[RowsOrBatch]
    try:
        if step.rng:
            from cachepipe.table.draws import seeded  # It loads numpy.random.

            with seeded(step.function.fn, step.rng, draws, depth, len(rows)) as call:
                pieces = [_call_on_each(call, step.function, rows, where)]
        elif size is None:
            pieces = [_call_on_each(step.function.fn, step.function, rows, where)]
        else:
            pieces = [
                call_on_batch(step.function, rows[start : start + size], where, start)
                for start in range(0, len(rows), size)
            ]
    except StopIteration as error:
        raise RuntimeError(_STOPPED) from error
    if step.check and rows:
        step.check(rows_of([pieces[0][:1]])[0])
    return pieces


@calls_user_code
def _call_on_one(fn: Callable[[Any], Any], row: Any, table: Table, number: int) -> Any:
    try:
        return watched(fn)(row)
    except Exception as error:
        note_call(error, fn, table.where(number))
        if isinstance(error, StopIteration):
            raise RuntimeError(_STOPPED) from error
        raise


@calls_user_code
def _call_on_each(
    call: Callable[[Any], Any], function: Function, rows: list[Any], where: Callable[[int], str]
) -> list[Any]:
    results, call = [], watched(call)
    try:
        for row in rows:
            results.append(call(row))
    except Exception as error:
        note_call(error, function.fn, where(len(results)))
        raise
    return results


@calls_user_code
def call_on_batch(
    function: Function, rows: list[Any], where: Callable[[int], str], first: int = 0
) -> RowsOrBatch:
    """Call a batched function, and check its result. `where(first)` names the first of `rows`."""
    count = len(rows)
    try:
        result = watched(function.fn)(rows)
    except Exception as error:
        batch = f"a batch of {count:,} from {where(first)} to {where(first + count - 1)}"
        note_call(error, function.fn, where(first) if count == 1 else batch)
        raise
    name = getattr(function.fn, "__qualname__", repr(function.fn))
    if not isinstance(result, list | pa.RecordBatch) and not _lists_rows(result):
        raise TypeError(
            f"With batch_size, {name} must return a list of rows or a pyarrow.RecordBatch, "
            f"not {type(result).__name__}."
        )
    if len(result) != count:
        raise ValueError(f"{name} was given {count} rows and returned {len(result)}.")
    if isinstance(result, pa.RecordBatch):
        return imported(result, lambda: f"a batch from {name}")
    return result if isinstance(result, list) else list(result)


def _lists_rows(result: object) -> bool:
    """A data frame's length counts its rows, but a loop over it gives its columns."""
    if isinstance(result, Mapping | Set | str | bytes) or hasattr(result, "columns"):
        return False
    return hasattr(result, "__len__")


def _any_field(field: pa.Field) -> bool:
    return True


def _is_kept_in_batch(field: pa.Field) -> bool:
    """Numbers are inferred, so that a batch's dtype never depends on which rows were changed."""
    return is_never_inferred(field.type) or has_names(field)


def _with_those_beside(step: Step) -> list[Step]:
    others = step.beside.walk() if step.beside else ()
    return [step, *(each for part in others for each in part.steps)]


def _fitting(names: Names, row: Any) -> Names:
    return names if names and isinstance(row, tuple) and len(row) == len(names) else None


def named_fields(rows: KnownRows, splits_list: bool = False) -> NamedFields:
    """Return the columns of the first row, and any others whose fields are known."""
    first, fields = rows[0], rows.fields
    names = list(named_values(first, rows.names, splits_list))
    if isinstance(first, Mapping):
        return dict.fromkeys(names) | {s: f for s, f in fields.items() if isinstance(s, str)}
    is_split = isinstance(first, tuple) or (splits_list and isinstance(first, list))
    return {name: fields.get(at if is_split else None) for at, name in enumerate(names)}


def joined_pieces(pieces: Sequence[RowsOrBatch], order: Array | None = None) -> KnownRows:
    """Return the pieces' rows, with what is known of them all."""
    first = pieces[0]
    if len(pieces) == 1 and isinstance(first, KnownRows):
        return first
    each = [p.fields if isinstance(p, KnownRows) else fields_to_keep(p) for p in pieces]
    names = first.names if isinstance(first, KnownRows) else None
    return KnownRows(ordered([rows_of(pieces)], order), names, common_fields(each))


def _encoded(piece: RowsOrBatch, fields: Fields) -> pa.RecordBatch:
    """Return a mapped piece as Arrow. Values with no one type try that of the stored column."""
    try:
        return with_shape(*encode(piece, None, None))
    except RowConflict:
        if not isinstance(piece, KnownRows):
            raise
    stored = {slot: field for slot, field in fields.items() if is_never_inferred(field.type)}
    as_stored = KnownRows(piece, piece.names, {**stored, **piece.fields})
    return with_shape(*encode(as_stored, None, None))


def _batches_with(names: tuple[str, ...], pieces: list[RowsOrBatch]) -> list[pa.RecordBatch]:
    """Return the pieces if all are record batches that have these columns, and otherwise none."""
    fit = all(not isinstance(b, list) and set(names) <= set(b.schema.names) for b in pieces)
    return pieces if fit else []


def rows_of(pieces: Sequence[RowsOrBatch]) -> list[Any]:
    lists = [piece if isinstance(piece, list) else batch_rows(piece) for piece in pieces]
    return lists[0] if len(lists) == 1 else [row for rows in lists for row in rows]
