"""The origin of a pipe that starts from an Arrow stream."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from cachepipe.arrow import encodings, features, labels
from cachepipe.arrow.content import content_digest
from cachepipe.arrow.encode import as_read
from cachepipe.arrow.json_exchange import imported
from cachepipe.arrow.schema import empty_batch
from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen
from cachepipe.keys import key_of
from cachepipe.plan.bind import Binder
from cachepipe.plan.item_replay import Drawn
from cachepipe.plan.origins import ArrowRows
from cachepipe.table.parts import RowsOrBatch

_BATCH_BYTES = 2**22


@frozen
class StreamRows(ArrowRows):
    """A stream is keyed by its content. The rows are then those that were drawn for the key."""

    stream: Any = None
    drawn: Iterable[pa.RecordBatch] | None = None

    @classmethod
    def of(cls, stream: Any) -> Self:
        if isinstance(stream, Sized):  # a table or a query, which gives a new stream each time
            return cls(stream=stream)
        if not isinstance(stream, pa.RecordBatchReader):
            return cls(stream=stream, drawn=_Spool(_batches_in(stream)))
        # A pipe that only looked at a reader's first rows leaves them for the next pipe.
        if stream not in _spools or _spools[stream].is_finished:
            _spools[stream] = _Spool(_batches_in(stream))
        return cls(stream=stream, drawn=_spools[stream])

    def __str__(self) -> str:
        return "an Arrow stream"

    def bind(self, binder: Binder) -> Self:
        drawn = self._all_drawn()
        return replace(self, drawn=drawn, digest=digest_of(drawn))

    def pieces(self, *, is_peek: bool) -> Iterator[RowsOrBatch]:
        drawn = (self.drawn or _batches_in(self.stream)) if is_peek else self._all_drawn()
        return (as_stored(batch, str(self)) for batch in drawn)

    def _all_drawn(self) -> Iterable[pa.RecordBatch]:
        """A query is read to its end at once, as a stage may need its connection."""
        if self.drawn is not None:
            return self.drawn
        batches = _batches_in(self.stream)
        if isinstance(self.stream, pa.Table | pa.RecordBatch):
            return list(batches)
        return _Spool(batches).filled()


def digest_of(batches: Iterable[pa.RecordBatch]) -> str:
    """The first batch has no rows, and gives the schema."""
    rest = iter(batches)
    return key_of(schema_identity(next(rest).schema), content_digest(rest))


def schema_identity(schema: pa.Schema) -> object:
    schema = _without_fingerprint(schema)
    metadata = sorted((schema.metadata or {}).items())
    return schema.remove_metadata().serialize().to_pybytes(), metadata


def as_stored(batch: pa.RecordBatch, origin: str) -> pa.RecordBatch:
    """Return the rows as dicts, with their own types, JSON columns and labels' names."""
    batch = batch.replace_schema_metadata(_without_fingerprint(batch.schema).metadata)
    return as_read(labels.names_in_fields(imported(batch, lambda: origin)))


def _without_fingerprint(schema: pa.Schema) -> pa.Schema:
    stated = features.stated(schema)
    return features.stating(schema, stated) if stated else schema


def _batches_in(stream: Any) -> Iterator[pa.RecordBatch]:
    """Open the stream now, but read it later. Batches are cut to suit a pipe."""
    return _cut(
        pa.RecordBatchReader.from_stream(stream), stream if isinstance(stream, Sized) else None
    )


def _cut(reader: pa.RecordBatchReader, sized: Sized | None) -> Iterator[pa.RecordBatch]:
    names = reader.schema.names
    if len(set(names)) < len(names):
        raise CachepipeError(f"A pipe needs columns with distinct names, not {names}. Rename one.")
    yield empty_batch(reader.schema)
    is_empty = True
    for batch in filter(len, reader):
        is_empty = False
        step = max(_BATCH_BYTES * len(batch) // (encodings.size_of(batch) + 1), 1)
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))
    if is_empty and (sized is None or len(sized)):
        raise CachepipeError(
            "The Arrow stream that a pipe draws from gives no rows. It can be read only once, so "
            "something else may have used it up. Make a new one for each pipe, or give Pipe "
            "pyarrow.table(stream), which may be empty."
        )


class _Spool:
    """Lets a stream be read again. Past a bound on memory, what was drawn waits in a file."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches, self._drawn = batches, Drawn()
        self._failure: BaseException | None = None
        self._lock = threading.Lock()
        self.is_finished = False

    def filled(self) -> Self:
        while self._has(self._drawn.count):
            pass
        return self

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        kept, position = iter(self._drawn), 0
        while self._has(position):
            yield encodings.deserialized(next(kept))
            position += 1

    def _has(self, position: int) -> bool:
        with self._lock:
            if position < self._drawn.count:
                return True
            if self._failure is not None:  # a stream that failed would now seem to end
                raise CachepipeError(
                    f"The Arrow stream that this pipe draws from failed ({self._failure!r}), and "
                    "cannot go on. Make the stream and the pipe again."
                ) from self._failure
            try:
                if (batch := next(self._batches, None)) is None:
                    self.is_finished = True
                    return False
                self._drawn.add([encodings.serialized(batch).to_pybytes()])
            except BaseException as error:
                self._failure = error
                raise
            return True


_spools: "weakref.WeakKeyDictionary[Any, _Spool]" = weakref.WeakKeyDictionary()
