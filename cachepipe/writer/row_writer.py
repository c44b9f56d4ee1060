"""Writing rows into an entry, as Arrow files that all have one schema."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from cachepipe.arrow.declared import Declared
from cachepipe.arrow.encode import KnownRows, Shape, encode
from cachepipe.arrow.files import read_batches
from cachepipe.arrow.passed_on import are_same_fields
from cachepipe.arrow.schema import (
    RowConflict,
    RowType,
    check_depth,
    conform,
    conform_column,
    rows_before,
)
from cachepipe.arrow.sparse import SparseKeys
from cachepipe.arrow.types import READ_KEY
from cachepipe.arrow.weight import weight
from cachepipe.store import Staging
from cachepipe.threads import checkpoint
from cachepipe.writer.row_files import RowFile, RowFiles, may_stay, same_fields, same_schema

_BATCH_BYTES = 2**21
_SMALLEST_KEPT_FILE = 8 * 2**20  # smaller ones are merged, to keep a dataset's files few

Where = Callable[[int], str]

# A conflict is nearly always found in the rows at hand, so only the latest blocks are remembered.
_BLOCKS_KEPT = 4096
_ROWS_KEPT = 2**18  # a block may hold a line number for each row


class RowLocations:
    """Where a writer's rows came from, so that a conflict can name a file and a line."""

    def __init__(self) -> None:
        self._blocks: deque[tuple[range, Where]] = deque()

    def add(self, rows: range, where: Where | None) -> None:
        if where is not None:
            self._blocks.append((rows, where))

    def extend(self, other: "RowLocations", start: int) -> None:
        """Add the blocks of another writer, whose first row is row `start` of this one."""
        for rows, where in other._blocks:
            self.add(range(start + rows.start, start + rows.stop), where)

    def forget_old(self) -> None:
        blocks = self._blocks
        while len(blocks) > _BLOCKS_KEPT or (
            blocks and blocks[-1][0].start - blocks[0][0].stop > _ROWS_KEPT
        ):
            blocks.popleft()

    def name(self, row: int) -> str | None:
        return next((where(row - rows.start) for rows, where in self._blocks if row in rows), None)


class Written(NamedTuple):
    """Rows that another writer has put in the same folder."""

    files: list[RowFile]
    shape: Shape
    locations: RowLocations


class _Usual(NamedTuple):
    """A schema whose batches need no conversion, as long as the rows' type is `type`."""

    schema: pa.Schema
    type: RowType
    metadata: dict[bytes, bytes] | None
    may_cut: bool


def _halves(rows: KnownRows | pa.RecordBatch) -> list[KnownRows | pa.RecordBatch]:
    halves = [rows[: len(rows) // 2], rows[len(rows) // 2 :]]
    if isinstance(rows, KnownRows):
        return [KnownRows(half, rows.names, rows.fields) for half in halves]
    return halves


class RowWriter:
    """Infers the rows' types as they come. Files written before a type widened are rewritten."""

    def __init__(
        self, staging: Staging, declared: Declared, file_bytes: int, may_warn: bool = False
    ) -> None:
        self.staging, self.declared, self.file_bytes = staging, declared, file_bytes
        self.files = RowFiles(staging, file_bytes)
        self.type = RowType()
        self.columns_if_empty: pa.RecordBatch | None = None  # a batch with no rows
        # If it is set, a row that does not fit those before it is given to this, and not stored.
        self.leave_out: Callable[[RowConflict], None] | None = None
        self.left_out: list[int] = []  # their numbers among the rows that were offered
        self._encoded = 0
        self._items = KnownRows([], None, {})  # not encoded yet
        self._items_bytes = 0
        self._usual: _Usual | None = None
        self._locations = RowLocations()
        # A worker's writer may not warn. The process that gets its rows gives the warning.
        self._sparse = SparseKeys(declared.typed_names, may_warn=may_warn)

    @property
    def rows(self) -> int:
        return self._encoded + len(self._items)

    @property
    def offered(self) -> int:
        return self.rows + len(self.left_out)

    def add(self, rows: list[Any] | pa.RecordBatch, where: Where | None = None) -> None:
        """`where` names the file and line that a row came from, by its index in `rows`."""
        checkpoint()
        if not (count := len(rows)):
            return
        known = (rows.names, rows.fields) if isinstance(rows, KnownRows) else (None, {})
        is_alike = known[0] == self._items.names and are_same_fields(known[1], self._items.fields)
        if not is_alike or not isinstance(rows, list):
            self.encode_held()
            self._items = KnownRows([], *known)
        first = self.offered
        self._locations.add(range(first, first + count), where)
        if isinstance(rows, list):
            self._items += rows
            self._items_bytes += weight(rows)
            if self._items_bytes >= _BATCH_BYTES:
                self.encode_held()
        else:
            self._add_batch(rows)

    def _add_batch(self, given: pa.RecordBatch) -> None:
        """Most batches are like the one before, and need only the stored schema's metadata."""
        schema, usual = given.schema, self._usual
        is_usual = usual and usual.type is self.type and not self._fills_a_column(given)
        if usual and is_usual and same_schema(schema, usual.schema):
            batch = given.replace_schema_metadata(usual.metadata)
            (self.files.add_in_pieces if usual.may_cut else self.files.add)(batch)
            self._encoded += len(batch)
        else:
            may_cut = READ_KEY in (schema.metadata or ())
            self._store_rows(given, may_cut=may_cut)
            stored: pa.Schema | None = self.type.schema
            if stored is not None and same_fields(schema, stored) and not self.left_out:
                self._usual = _Usual(schema, self.type, stored.metadata, may_cut)
        self._locations.forget_old()

    def add_written(self, written: Written) -> None:
        self.encode_held()
        self._locations.extend(written.locations, self._encoded)
        folder = self.staging.folder
        for file in written.files:
            is_kept = file.info.size >= min(_SMALLEST_KEPT_FILE, self.file_bytes // 2)
            for batch in read_batches(folder / file.name):
                with self._at(self._encoded):
                    if is_kept:
                        self._admit(batch, written.shape)
                        self._encoded += len(batch)
                    else:
                        self._store(batch, written.shape, may_cut=False)
            if is_kept:
                self.files.adopt(folder, file)
            else:
                (folder / file.name).unlink(missing_ok=True)
        self._locations.forget_old()

    def encode_held(self) -> None:
        if items := self._items:
            self._items, self._items_bytes = KnownRows([], items.names, items.fields), 0
            if self.declared.names is None:
                self._sparse.check_rows(items)
            self._store_rows(items, may_cut=True)
            self._locations.forget_old()

    def _store_rows(self, rows: KnownRows | pa.RecordBatch, *, may_cut: bool) -> None:
        """With `leave_out`, a block with a conflict is halved until the rows at fault are alone."""
        if self.leave_out is None:
            with self._at(self._encoded):
                self._store(*self._encode(rows), may_cut=may_cut)
            return
        pending = [rows]
        while pending:
            piece, before = pending.pop(), self.type
            try:
                batch, shape = self._encode(self._with_a_column(piece))
                self._admit(batch, shape)
                self._check_stored_rows(before.schema)
                self._store(batch, shape, may_cut=may_cut)
            except RowConflict as conflict:
                self.type = before
                if len(piece) > 1:
                    pending += reversed(_halves(piece))
                    continue
                self.left_out.append(row := self._encoded + len(self.left_out))
                self.leave_out(conflict.shifted(row - conflict.row).at(self._locations.name(row)))

    def _with_a_column(self, rows: KnownRows | pa.RecordBatch) -> KnownRows | pa.RecordBatch:
        """Empty dicts fit other dicts, though by themselves they would have nothing to store."""
        schema = self.type.schema if self.type.shape == "dict" else None
        if schema and isinstance(rows, KnownRows) and all(type(r) is dict and not r for r in rows):
            return KnownRows([{schema.names[0]: None}] * len(rows), rows.names, rows.fields)
        return rows

    def _check_stored_rows(self, known: pa.Schema | None) -> None:
        """Raise if an earlier row does not fit the wider type, as a huge int fits no float."""
        if known is None or known is self.type.schema:
            return
        for old, new in zip(known, self.type.schema or (), strict=False):
            if old.type != new.type and not pa.types.is_null(old.type):
                for batch in self._stored_batches():
                    if old.name in batch.schema.names and batch[old.name].null_count < len(batch):
                        conform_column(batch[old.name], new, is_declared=False)

    def type_if_empty(self) -> RowType | None:
        """If there are no rows, return the columns that their source states, as declared."""
        if not self.rows and (empty := self.columns_if_empty) is not None and empty.num_columns:
            with contextlib.suppress(RowConflict):  # no row is at fault
                return RowType().widened(*self._encode(empty))
        return None

    def finish(self) -> Written:
        self.encode_held()
        self.files.end_file()
        written, self.files.finished, rows = self.files.finished, [], 0
        folder, schema = self.staging.folder, self.type.schema
        for file in written:
            if may_stay(file.schema, schema, is_first=not rows):
                self.files.adopt(folder, file)
                rows += file.rows
                continue
            for batch in read_batches(folder / file.name):
                with self._at(rows):
                    self.files.add_as(batch, schema)
                rows += len(batch)
            del self.staging.files[file.name]
            (folder / file.name).unlink()
        self.files.end_file()
        return Written(self.files.finished, self.type.shape, self._locations)

    @contextlib.contextmanager
    def _at(self, row: int) -> Iterator[None]:
        """Give a conflict in a block that starts at `row` its number, its file and its line."""
        try:
            with rows_before(row):
                yield
        except RowConflict as conflict:
            raise conflict.at(self._locations.name(conflict.row)) from None

    def _encode(self, rows: list[Any] | pa.RecordBatch) -> tuple[pa.RecordBatch, Shape]:
        declared = self.declared
        return encode(rows, declared.columns, declared.schema, declared.column_types)

    def _admit(self, batch: pa.RecordBatch, shape: Shape) -> None:
        """Widen the type of all rows, so that it holds these too."""
        known = self.type.schema
        is_known = known is not None and shape == self.type.shape
        if is_known and same_schema(known, batch.schema) and not self._fills_a_column(batch):
            return
        check_depth(batch)
        if shape != "dict":  # a later dict may still bring the column
            self.declared.check_found(batch.schema.names)
        self.type = self.type.widened(batch, shape, lambda: [*self._stored_batches(), batch])
        if known is None or known != self.type.schema:
            self._sparse.check_batch(known, self.type.schema, batch)

    def _fills_a_column(self, batch: pa.RecordBatch) -> bool:
        names = self.type.unfilled and self.type.unfilled.intersection(batch.schema.names)
        return any(batch[name].null_count < len(batch) for name in names)

    def _stored_batches(self) -> Iterator[pa.RecordBatch]:
        self.files.end_file()
        for file in self.files.finished:
            yield from read_batches(self.staging.folder / file.name)

    def _store(self, batch: pa.RecordBatch, shape: Shape, *, may_cut: bool) -> None:
        self._admit(batch, shape)
        if may_cut:
            self.files.add_in_pieces(conform(batch, self.type.schema))
        else:
            self.files.add_as(batch, self.type.schema)
        self._encoded += len(batch)

    def __enter__(self) -> "RowWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.files.__exit__()
