"""A table, and the steps through which its rows are read. `mapping.py` runs them."""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from cachepipe.arrow import encode, passed_on
from cachepipe.arrow.types import Shape
from cachepipe.frozen import frozen, frozen_value
from cachepipe.keys import Function, versioned
from cachepipe.table import selection, shapes
from cachepipe.table.index import Draws, Index
from cachepipe.table.tables import Table

if TYPE_CHECKING:
    from cachepipe.table.coding import Coding
    from cachepipe.table.shapes import ShapeCheck

RowsOrBatch: TypeAlias = list[Any] | pa.RecordBatch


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
    beside: Part | None = None  # has columns to add, under the same row numbers

    @classmethod
    def selecting(cls, names: tuple[str, ...]) -> Step:
        return cls(Function(functools.partial(selection.select_columns, names, ())), None)

    @classmethod
    def renaming(cls, renaming: selection.Renaming) -> Step:
        return cls(Function(functools.partial(selection.rename_columns, renaming)), None)

    @classmethod
    def coding(cls, coding: Coding) -> Step:
        from cachepipe.table.coding import code_labels

        return cls(Function(functools.partial(code_labels, coding)), None)

    @classmethod
    def adding(cls, beside: Part) -> Step:
        return cls(Function(add_columns), None, beside=beside)

    @cached_property
    def columns(self) -> tuple[str, ...] | None:
        """The columns that the step selects, if it is a selection."""
        return self._argument_of(selection.select_columns)  # type: ignore[no-any-return]

    @cached_property
    def renames(self) -> selection.Renaming | None:
        return self._argument_of(selection.rename_columns)  # type: ignore[no-any-return]

    @cached_property
    def coded(self) -> Coding | None:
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

    @cached_property
    def names_positions(self) -> bool:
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


@versioned("cachepipe.with_columns", 1)
def add_columns(values: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    return {**values, **added}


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
        return shapes.reshaped(found, table.names, table.shape, self.new_shape)

    def then(self, step: Step) -> Part:
        """Add a step. Columns that are left out before any function runs are never read."""
        if self.steps or not (step.columns or step.renames):
            return Part(self.table, (*self.steps, step), self.new_shape)
        if step.columns:
            return replace(self, table=self.table.only(step.columns))
        from cachepipe.table.composed import renamed  # A hit does without it.

        columns = step.function.fn({name: name for name in self.table.names})
        return replace(self, table=renamed(self.table, columns))

    def walk(self) -> Iterator[Part]:
        """Yield this part, and all those that its steps take columns from."""
        yield self
        for step in self.steps:
            if step.beside:
                yield from step.beside.walk()

    def with_steps(self, change: Callable[[tuple[Step, ...]], tuple[Step, ...]]) -> Part:
        steps = (
            replace(step, beside=step.beside.with_steps(change)) if step.beside else step
            for step in change(self.steps)
        )
        return replace(self, steps=tuple(steps))

    @cached_property
    def runs(self) -> list[tuple[bool, tuple[Step, ...]]]:
        """Each edit, and each run of the user's functions, through which values are followed."""
        runs: list[tuple[bool, tuple[Step, ...]]] = []
        for is_edit, group in itertools.groupby(self.steps, lambda step: step.is_edit):
            steps = tuple(group)
            runs += [(True, (step,)) for step in steps] if is_edit else [(False, steps)]
        return runs

    @cached_property
    def maps_singly(self) -> bool:
        """Whether no function takes a batch or draws, and no step has a part beside it."""
        return not any(step.batch_size or step.rng or step.beside for step in self.steps)

    def stored_batch(self, rows: Index) -> pa.RecordBatch:
        batch = self.table.arrow(rows)
        return encode.with_shape(batch, self.new_shape) if self.new_shape else batch

    @cached_property
    def kept_fields(self) -> passed_on.Fields:
        return passed_on.fields_to_keep(self.stored_batch(range(0)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.table, self.steps, self.new_shape, self.draws)

    def identity(self) -> object:
        facts = self.table.identity(), tuple(step.identity() for step in self.steps)
        return (*facts, self.new_shape) if self.new_shape else facts
