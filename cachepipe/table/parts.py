"""A table, and the functions through which its rows are read."""

import functools
import pickle
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import pyarrow as pa

from cachepipe.arrow.conflicts import RowConflict
from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.encode import KnownRows, encode, with_shape
from cachepipe.arrow.json_exchange import imported
from cachepipe.arrow.labels import has_names
from cachepipe.arrow.passed_on import Fields, GivenValues, fields_to_keep
from cachepipe.arrow.typed import is_never_inferred
from cachepipe.arrow.types import Shape
from cachepipe.keys import Function
from cachepipe.reads.hooks import calls_user_code, watched
from cachepipe.table.coding import Coding, coded_row, given_labels
from cachepipe.table.index import Draws, Index
from cachepipe.table.selection import select_columns
from cachepipe.table.shapes import ShapeCheck, reshaped
from cachepipe.table.tables import Table
from cachepipe.tracebacks import note_call

RowsOrBatch: TypeAlias = list[Any] | pa.RecordBatch


@dataclass(frozen=True)
class Step:
    """One `Dataset.map` or `Dataset.select_columns`."""

    function: Function
    batch_size: int | None
    check: ShapeCheck | None = field(default=None, compare=False)  # if a concat follows it
    rng: bool | str = False

    @classmethod
    def selecting(cls, names: tuple[str, ...], tuple_names: tuple[str, ...] = ()) -> "Step":
        return cls(Function(functools.partial(select_columns, names, tuple_names)), None)

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns that the step selects, or None for a `map`."""
        fn = self.function.fn
        is_selection = isinstance(fn, functools.partial) and fn.func is select_columns
        return fn.args[0] if is_selection else None  # type: ignore[attr-defined]

    @property
    def coded(self) -> tuple[Coding, int] | None:
        """For `encode_labels`, its coding and the column's position."""
        fn = self.function.fn
        return fn.args if isinstance(fn, functools.partial) and fn.func is coded_row else None

    def identity(self) -> tuple[object, ...]:
        return (self.function, self.batch_size, *([self.rng] if self.rng else []))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # Lambdas must reach spawned workers; nothing else here needs it.

        state = (self.function.fn, self.function.key, self.batch_size, *self.function.ignore)
        return _load_step, (cloudpickle.dumps(state), self.check, self.rng)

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
        except StopIteration as error:  # A loop over the dataset would take it for the end.
            raise RuntimeError("A mapped function raised StopIteration.") from error
        if self.check and rows:
            self.check(rows_of([pieces[0][:1]])[0])
        return pieces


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


def _load_step(data: bytes, check: ShapeCheck | None = None, rng: bool | str = False) -> Step:
    fn, key, batch_size, *ignore = pickle.loads(data)
    return Step(Function(fn, key, ignore), batch_size, check, rng)


@dataclass(frozen=True, eq=False)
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
        """Add a step. Columns that are selected before any function runs are never read."""
        if step.columns is None:
            return Part(self.table, (*self.steps, step), self.new_shape)
        if not self.steps:
            return replace(self, table=self.table.only(step.columns))
        return replace(self, steps=(*self.steps, Step.selecting(step.columns, self._tuple_names)))

    def pieces(self, rows: Index, fields: Fields | None = None) -> list[RowsOrBatch]:
        """Return mapped rows, with their names and the types of the columns that were passed on.

        Only `fields` are looked for, if they are given.
        """
        stored = self.stored_rows(rows)
        given = [GivenValues(stored, self._fields if fields is None else fields)]
        pieces, start = [], 0
        for piece in self._mapped(stored, rows, given):
            origins = range(start, start + len(piece))
            if isinstance(piece, list):
                kept = {s: f for each in given for s, f in each.passed_on(piece, origins).items()}
                piece = KnownRows(piece, self.names_for(piece), kept)
            pieces.append(piece)
            start = origins.stop
        return pieces

    def _mapped(
        self, stored: list[Any], rows: Index, given: list[GivenValues] | None = None
    ) -> list[RowsOrBatch]:
        """The labels that a step numbers are added to `given`."""
        pieces: list[RowsOrBatch] = [stored]
        depth = 0
        for step in self.steps:
            if (names := step.columns) and (batches := _batches_with(names, pieces)):
                pieces = [batch.select(names) for batch in batches]  # This keeps their types.
            else:
                where = functools.partial(self._where, rows)
                pieces = step(rows_of(pieces), where, self.draws, depth)
                depth += bool(step.rng)
            if given and (coded := step.coded):
                given.append(given_labels(*coded, rows_of(pieces), self._tuple_names))
        return pieces

    def _where(self, rows: Index, index: int) -> str:
        return self.table.where(int(rows[index]))

    def rows(self, rows: Index) -> list[Any]:
        stored = self.stored_rows(rows)
        return rows_of(self._mapped(stored, rows)) if self.steps else stored

    def arrow(self, rows: Index) -> list[pa.RecordBatch]:
        if not self.steps:
            return [self._stored_batch(rows)]
        # Numbers are inferred, so that a batch's dtype never depends on which rows were changed.
        fields = {
            s: f for s, f in self._fields.items() if is_never_inferred(f.type) or has_names(f)
        }
        return [_encoded(piece, fields) for piece in self.pieces(rows, fields)]

    def _stored_batch(self, rows: Index) -> pa.RecordBatch:
        batch = self.table.arrow(rows)
        return with_shape(batch, self.new_shape) if self.new_shape else batch

    def names_for(self, piece: RowsOrBatch) -> tuple[str, ...] | None:
        """Tuples that a function makes of tuples of the same length keep the columns' names."""
        names = self._tuple_names
        if isinstance(piece, list) and names:
            return names if isinstance(piece[0], tuple) and len(piece[0]) == len(names) else None
        return None

    @property
    def _fields(self) -> Fields:
        return fields_to_keep(self._stored_batch(range(0)))

    @property
    def _tuple_names(self) -> tuple[str, ...]:
        stored = self.table.names if self.shape == "tuple" else ()
        return next((step.columns for step in reversed(self.steps) if step.columns), stored)

    def identity(self) -> object:
        facts = self.table.identity(), tuple(step.identity() for step in self.steps)
        return (*facts, self.new_shape) if self.new_shape else facts


def _encoded(piece: RowsOrBatch, fields: Fields) -> pa.RecordBatch:
    """Return a mapped piece as Arrow. Values with no one type try that of the stored column."""
    try:
        return with_shape(*encode(piece, None, None))
    except RowConflict:
        if not isinstance(piece, KnownRows):
            raise
    as_stored = KnownRows(piece, piece.names, {**fields, **piece.fields})
    return with_shape(*encode(as_stored, None, None))


def _batches_with(names: tuple[str, ...], pieces: list[RowsOrBatch]) -> list[pa.RecordBatch]:
    """Return the pieces if all are record batches that have these columns, and otherwise none."""
    fit = all(not isinstance(b, list) and set(names) <= set(b.schema.names) for b in pieces)
    return pieces if fit else []


def rows_of(pieces: Sequence[RowsOrBatch]) -> list[Any]:
    lists = [piece if isinstance(piece, list) else batch_rows(piece) for piece in pieces]
    return lists[0] if len(lists) == 1 else [row for rows in lists for row in rows]
