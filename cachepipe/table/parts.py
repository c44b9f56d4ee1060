"""A table, and the functions through which its rows are read."""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from cachepipe.arrow.conflicts import RowConflict
from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.encode import KnownRows, Names, encode, with_shape
from cachepipe.arrow.json_exchange import imported
from cachepipe.arrow.labels import has_names
from cachepipe.arrow.passed_on import Fields, GivenValues, Slot, common_fields, fields_to_keep
from cachepipe.arrow.typed import is_never_inferred
from cachepipe.arrow.types import Array, Shape
from cachepipe.frozen import frozen, frozen_value
from cachepipe.keys import Function, versioned
from cachepipe.reads.hooks import calls_user_code, watched
from cachepipe.table.index import Draws, Index
from cachepipe.table.merging import ordered
from cachepipe.table.selection import (
    Renaming,
    named_values,
    rename_columns,
    select_columns,
    shaped_like,
)
from cachepipe.table.shapes import ShapeCheck, reshaped
from cachepipe.table.tables import Table
from cachepipe.tracebacks import note_call

if TYPE_CHECKING:
    from cachepipe.table.coding import Coding

RowsOrBatch: TypeAlias = list[Any] | pa.RecordBatch
NamedFields: TypeAlias = dict[str, pa.Field | None]  # None where the type is to be inferred
FieldTest: TypeAlias = Callable[[pa.Field], bool]

# A loop over the dataset would take it for the end, so it becomes another error.
_STOPPED = "A mapped function raised StopIteration."


@frozen_value
class Step:
    """One `Dataset.map`, or an edit of the columns of the rows that a `map` gives.

    An edit's function takes and gives a row's values by name. Unlike a user's function, it is
    known to leave the other columns as they are, with their types and their labels' names.
    """

    function: Function
    batch_size: int | None
    check: ShapeCheck | None = field(default=None, compare=False)  # if a concat follows it
    rng: bool | str = False
    beside: "Part | None" = None  # has columns to add, under the same row numbers

    @classmethod
    def selecting(cls, names: tuple[str, ...]) -> "Step":
        return cls(Function(functools.partial(select_columns, names, ())), None)

    @classmethod
    def renaming(cls, renaming: Renaming) -> "Step":
        return cls(Function(functools.partial(rename_columns, renaming)), None)

    @classmethod
    def coding(cls, coding: "Coding") -> "Step":
        from cachepipe.table.coding import code_labels

        return cls(Function(functools.partial(code_labels, coding)), None)

    @classmethod
    def adding(cls, beside: "Part") -> "Step":
        return cls(Function(add_columns), None, beside=beside)

    @cached_property
    def columns(self) -> tuple[str, ...] | None:
        """The columns that the step selects, if it is a selection."""
        return self._argument_of(select_columns)  # type: ignore[no-any-return]

    @cached_property
    def renames(self) -> Renaming | None:
        return self._argument_of(rename_columns)  # type: ignore[no-any-return]

    @cached_property
    def coded(self) -> "Coding | None":
        from cachepipe.table.coding import code_labels

        return self._argument_of(code_labels)  # type: ignore[no-any-return]

    @cached_property
    def is_edit(self) -> bool:
        return bool(self.columns or self.renames or self.coded or self.beside)

    def names_after(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """Return the columns that it gives, if they follow from `names` with no row being read."""
        if names and (self.columns or self.renames):
            return tuple(self.function.fn(dict.fromkeys(names)))
        return self.columns

    def edited(self, row: Any, names: Names, *added: Mapping[str, Any]) -> tuple[Any, Names]:
        """Apply an edit to a row. Rows that are no dicts come and go with their columns' names."""
        splits = names is None and self._names_positions
        values = self.function.fn(named_values(row, names, splits), *added)
        row = shaped_like(row, values, splits)
        return row, None if row is values else tuple(values)

    def edited_fields(self, given: KnownRows, *added: NamedFields) -> NamedFields:
        fields = named_fields(given, given.names is None and self._names_positions)
        if self.coded:
            return {**fields, self.coded.column: self.coded.field}
        return self.function.fn(fields, *added)  # type: ignore[no-any-return]

    @cached_property
    def _names_positions(self) -> bool:
        """A list that a function gives is one value, unless an edit names the positions in it."""
        names = [self.coded.column] if self.coded else self.columns or dict(self.renames or ())
        return bool(names) and "value" not in names

    def _argument_of(self, edit: Callable[..., Any]) -> Any:
        fn = self.function.fn
        return fn.args[0] if isinstance(fn, functools.partial) and fn.func is edit else None

    def identity(self) -> tuple[object, ...]:
        beside = [self.beside.identity()] if self.beside else []
        return (self.function, self.batch_size, *([self.rng] if self.rng else []), *beside)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # Lambdas must reach spawned workers; nothing else here needs it.

        state = (self.function.fn, self.function.key, self.batch_size, *self.function.ignore)
        return _load_step, (cloudpickle.dumps(state), self.check, self.rng, self.beside)

    def __call__(
        self,
        rows: list[Any],
        where: Callable[[int], str],
        draws: Draws | None = None,
        depth: int = 0,
    ) -> list[RowsOrBatch]:
        """`where` names one of `rows`, by its index. `depth` counts the steps that drew before."""
        size = self.batch_size
        pieces: list[RowsOrBatch]
        try:
            if self.rng:
                from cachepipe.table.draws import seeded  # It loads numpy.random.

                with seeded(self.function.fn, self.rng, draws, depth, len(rows)) as call:
                    pieces = [_call_on_each(call, self.function, rows, where)]
            elif size is None:
                pieces = [_call_on_each(self.function.fn, self.function, rows, where)]
            else:
                pieces = [
                    call_on_batch(self.function, rows[start : start + size], where, start)
                    for start in range(0, len(rows), size)
                ]
        except StopIteration as error:
            raise RuntimeError(_STOPPED) from error
        if self.check and rows:
            self.check(rows_of([pieces[0][:1]])[0])
        return pieces


@versioned("cachepipe.with_columns", 1)
def add_columns(values: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    return {**values, **added}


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


def _load_step(data: bytes, *others: Any) -> Step:
    fn, key, batch_size, *ignore = pickle.loads(data)
    return Step(Function(fn, key, ignore), batch_size, *others)


@frozen
class Part:
    table: Table
    steps: tuple[Step, ...] = ()
    new_shape: Shape | None = None  # what a concat turns the table's rows into
    draws: Draws | None = None  # of the rows that it is about to read

    @property
    def shape(self) -> Shape:
        """The shape of the rows before any step."""
        return self.new_shape or self.table.shape

    def stored_rows(self, rows: Index) -> list[Any]:
        table, found = self.table, self.table.rows(rows)
        if self.new_shape is None:
            return found
        return reshaped(found, table.names, table.shape, self.new_shape)

    def then(self, step: Step) -> "Part":
        """Add a step. Columns that are left out before any function runs are never read."""
        if self.steps or not (step.columns or step.renames):
            return Part(self.table, (*self.steps, step), self.new_shape)
        if step.columns:
            return replace(self, table=self.table.only(step.columns))
        from cachepipe.table.composed import renamed  # A hit does without it.

        columns = step.function.fn({name: name for name in self.table.names})
        return replace(self, table=renamed(self.table, columns))

    def walk(self) -> Iterator["Part"]:
        """Yield this part, and all those that its steps take columns from."""
        yield self
        for step in self.steps:
            if step.beside:
                yield from step.beside.walk()

    def with_steps(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> "Part":
        steps = (
            replace(step, beside=step.beside.with_steps(change)) if step.beside else step
            for step in change(self.steps)
        )
        return replace(self, steps=tuple(steps))

    def rows(self, rows: Index) -> list[Any]:
        stored = self.stored_rows(rows)
        return rows_of(self.mapped(stored, rows)) if self.steps else stored

    def pieces(self, rows: Index) -> list[RowsOrBatch]:
        """Return mapped rows, with their names and the types of the columns that were passed on."""
        return self.mapped(self.stored_rows(rows), rows, _any_field)

    def arrow(self, rows: Index) -> list[pa.RecordBatch]:
        if not self.steps:
            return [self._stored_batch(rows)]
        pieces = self.mapped(self.stored_rows(rows), rows, _is_kept_in_batch)
        return [_encoded(piece, self._fields) for piece in pieces]

    def mapped(
        self, stored: list[Any], rows: Index, follows: FieldTest | None = None, depth: int = 0
    ) -> list[RowsOrBatch]:
        """Put stored rows through the steps.

        Args:
            follows: Says which fields to look for in a function's results. Without it, no field is.
            depth: How many steps drew random numbers before this part's.
        """
        names = None if self.shape in ("dict", "list") else self.table.names
        pieces: list[RowsOrBatch] = [KnownRows(stored, names, self._fields if follows else {})]
        for is_edit, steps in self._runs:
            if is_edit:
                pieces = self._edited(steps[0], pieces, rows, follows, depth)
            else:
                pieces = self._called(steps, joined_pieces(pieces), rows, follows, depth)
            depth += sum(bool(each.rng) for step in steps for each in _with_those_beside(step))
        return pieces

    @cached_property
    def _runs(self) -> list[tuple[bool, tuple[Step, ...]]]:
        """Each edit, and each run of the user's functions, through which values are followed."""
        runs: list[tuple[bool, tuple[Step, ...]]] = []
        for is_edit, group in itertools.groupby(self.steps, lambda step: step.is_edit):
            steps = tuple(group)
            runs += [(True, (step,)) for step in steps] if is_edit else [(False, steps)]
        return runs

    def _called(
        self,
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
        for step in steps:
            pieces = step(rows_of(pieces), functools.partial(self._where, rows), self.draws, depth)
            depth += bool(step.rng)
        known, start = [], 0
        for piece in pieces:
            origins = range(start, start := start + len(piece))
            if isinstance(piece, list):
                piece = KnownRows(
                    piece, _fitting(names, piece[0]), values.passed_on(piece, origins)
                )
            known.append(piece)
        return known

    def _edited(
        self,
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
            other = replace(step.beside, draws=self.draws) if self.draws else step.beside
            added = joined_pieces(other.mapped(other.stored_rows(rows), rows, follows, depth))
            pairs = zip(given, added, strict=True)
            results = [step.edited(a, given.names, named_values(b, added.names)) for a, b in pairs]
            fields = step.edited_fields(given, named_fields(added))
        else:
            results = [step.edited(row, given.names) for row in given]
            fields = step.edited_fields(given)
        first, names = results[0]
        if step.check:
            step.check(first)
        slots: Iterable[Slot] = fields
        if names is not None:
            slots = range(len(names)) if isinstance(first, tuple) else [None]
        known = {s: f for s, f in zip(slots, fields.values(), strict=False) if f is not None}
        return [KnownRows((row for row, _ in results), names, known)]

    @cached_property
    def maps_singly(self) -> bool:
        """Whether `mapped_row` serves: no function takes a batch or draws, and none is beside."""
        return not any(step.batch_size or step.rng or step.beside for step in self.steps)

    def mapped_row(self, row: Any, number: int) -> Any:
        """Do what `mapped` does for one stored row, at far less cost."""
        names = None if self.shape in ("dict", "list") else self.table.names
        for is_edit, steps in self._runs:
            names = names if is_edit or isinstance(row, tuple) else None
            for step in steps:
                if is_edit:
                    row, names = step.edited(row, names)
                else:
                    row = _call_on_one(step.function.fn, row, self.table, number)
                if step.check:
                    step.check(row)
            names = names if is_edit else _fitting(names, row)
        return row

    def _where(self, rows: Index, index: int) -> str:
        return self.table.where(int(rows[index]))

    def _stored_batch(self, rows: Index) -> pa.RecordBatch:
        batch = self.table.arrow(rows)
        return with_shape(batch, self.new_shape) if self.new_shape else batch

    @cached_property
    def _fields(self) -> Fields:
        return fields_to_keep(self._stored_batch(range(0)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.table, self.steps, self.new_shape, self.draws)

    def identity(self) -> object:
        facts = self.table.identity(), tuple(step.identity() for step in self.steps)
        return (*facts, self.new_shape) if self.new_shape else facts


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
