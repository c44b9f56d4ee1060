"""A view's rows as record batches that all have one schema, which is known before the first."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from cachepipe.arrow import features, types
from cachepipe.arrow.cast import brief
from cachepipe.arrow.decode import batch_shape
from cachepipe.arrow.encode import for_others
from cachepipe.arrow.encodings import size_of
from cachepipe.arrow.json_exchange import retyped
from cachepipe.arrow.schema import conform, empty_batch, rows_before, unify
from cachepipe.errors import CachepipeError
from cachepipe.table.merging import unified
from cachepipe.table.view import View

T = TypeVar("T")

# A function's types are taken from this many of its first rows, or from fewer if they are large.
_SAMPLE_ROWS = 1024
_SAMPLE_BYTES = 2**24
_LONG_RUN = 256  # rows


class Widened(CachepipeError):
    """A row does not fit the types of those before it."""


class Batches:
    """One pass over a view. Its batches have the stored types, and `for_others` converts them."""

    def __init__(self, view: View, at_least: pa.Schema | None = None) -> None:
        self._rest, self._first = _as_they_come(view), deque[pa.RecordBatch]()
        self._rows_given = 0
        if view.known_names is None:
            self._take_sample()
        empty = [part.stored_batch(range(0)) for part in view.parts if not part.steps]
        if at_least is not None:
            empty.insert(0, empty_batch(at_least))
        known = [*empty, *self._first]
        self._widest = unified(known)[0].schema if known else pa.schema([])
        if view.known_names is None:  # a function may yet give None
            fields = [field.with_nullable(True) for field in self._widest]
            self._widest = pa.schema(fields, self._widest.metadata)
        self.shape = batch_shape(known[0]) if known else "dict"
        self.schema = self._widest
        if types.any_special(self.schema, features.holds_files):
            self.schema = retyped(self.schema, _with_typed_files)
            self._take_sample()
            self.schema = features.with_media(self.schema, self._first)
        elif stated := features.stated(self.schema):
            self.schema = features.stating(self.schema, stated)

    def _take_sample(self) -> None:
        rows, size = sum(map(len, self._first)), sum(map(size_of, self._first))
        while rows < _SAMPLE_ROWS and size < _SAMPLE_BYTES:
            if (batch := next(self._rest, None)) is None:
                return
            self._first.append(batch)
            rows, size = rows + len(batch), size + size_of(batch)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        while (batch := self._next()) is not None:
            with rows_before(self._rows_given):
                if not batch.schema.equals(self._widest, check_metadata=True):
                    self._require_fit(batch)
                fitted = conform(batch, self.schema)
            self._rows_given += len(batch)
            yield fitted

    def _next(self) -> pa.RecordBatch | None:
        return self._first.popleft() if self._first else next(self._rest, None)

    def _require_fit(self, batch: pa.RecordBatch) -> None:
        wider = unify(self.schema, batch, all_rows=lambda: [batch])
        names = set(self.schema.names)
        for field in wider:
            known = self.schema.field(field.name) if field.name in names else None
            if known is not None and types.is_encoding(known.type):
                continue  # dictionaries that cannot be merged come as plain text
            if known is None or known.type != field.type:
                self._widest = wider
                before = "lack it" if known is None else f"have {brief(known.type)}"
                raise Widened(
                    f"The column {field.name!r} needs the type {brief(field.type)} somewhere after "
                    f"row {self._rows_given:,}, but the first rows {before}, and their types are "
                    "already handed over. Hand over ds.cache(name) or ds.to_arrow(), which infer "
                    "the types from all rows."
                )

    def widest(self) -> pa.Schema:
        """After `Widened`, go through the remaining rows for the types that hold them all."""
        for batch in self._rest:
            self._widest = unify(self._widest, batch, all_rows=lambda: [batch])  # noqa: B023
        return self._widest


def with_all_types(view: View, write: Callable[[Batches], T]) -> T:
    """Have the rows written. If a late row needs wider types, they are written again with those."""
    batches = Batches(view)
    try:
        return write(batches)
    except Widened:
        schema = batches.widest()
    return write(Batches(view, schema))


def reader_of(view: View) -> pa.RecordBatchReader:
    batches = Batches(view)
    return pa.RecordBatchReader.from_batches(for_others(batches.schema), map(for_others, batches))


def _as_they_come(view: View) -> Iterator[pa.RecordBatch]:
    """The datasets of a plain `concat` are read one by one, as their rows then need no copy."""
    runs = list(itertools.islice(view.runs_of_one_part(), len(view) // _LONG_RUN + 2))
    is_mixed = len(runs) > len(view) // _LONG_RUN + 1 or view.streamed
    start = 0
    for piece in [view] if is_mixed or len(runs) == 1 else map(view.select, runs):
        for cut in piece.arrow_cuts() if len(piece) else ():
            with rows_before(start):
                batches = piece.batches(cut)
            start += len(cut)
            yield from batches


def _with_typed_files(kind: pa.DataType) -> pa.DataType:
    """`datasets` knows a file only by its exact type, which paths that are all None do not give."""
    if not features.holds_files(kind):
        return kind
    return types.with_children(kind, _with_typed_files) if types.is_list(kind) else features.FILE
