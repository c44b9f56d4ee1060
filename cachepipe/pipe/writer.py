"""Writing rows into an entry, as Arrow files that all have one schema."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from cachepipe import progress
from cachepipe.pipe.arrow_files import ArrowFile, read_batches, removed
from cachepipe.pipe.blocks import Block, items_of, weight
from cachepipe.pipe.plan import Plan
from cachepipe.pipe.run import Run
from cachepipe.store import FileInfo, Staging
from cachepipe.table.encode import Shape, encode
from cachepipe.table.schema import RowConflict, conform, rows_before, unify
from cachepipe.threads import checkpoint

_BATCH_BYTES = 2**21
_SMALLEST_WHOLE_BATCH = 2**19
_MOST_HELD_BATCHES = 1024
_SMALLEST_KEPT_FILE = 8 * 2**20  # smaller ones are merged, to keep a dataset's files few


class Declared(NamedTuple):
    columns: tuple[str, ...] | None
    schema: pa.Schema | None


class Written(NamedTuple):
    """Rows that are already in files: a worker's, or a shard's."""

    folder: Path
    files: dict[str, FileInfo]  # in the order of their rows
    shape: Shape


class RowWriter:
    def __init__(self, staging: Staging, declared: Declared) -> None:
        self.rows = 0
        self._staging, self._declared = staging, declared
        self._schema: pa.Schema | None = None
        self._shape: Shape = "tuple"  # until the first row says
        self._items: list[Any] = []  # not encoded yet
        self._batches: list[pa.RecordBatch] = []  # not written yet
        self._items_bytes = self._batches_bytes = 0
        self._file: ArrowFile | None = None
        self._schemas: dict[str, pa.Schema] = {}  # of each finished file, in order

    def add(self, block: Block | Written | RowConflict) -> None:
        checkpoint()
        if isinstance(block, Written | RowConflict | pa.RecordBatch):
            self._encode_items()
        if isinstance(block, RowConflict):
            raise block.shifted(self.rows)
        if isinstance(block, Written):
            for name, info in block.files.items():
                self._add_file(block.folder / name, info, block.shape)
        elif isinstance(block, pa.RecordBatch):
            self._encode(block)
        else:
            self._items += items_of(block)
            self._items_bytes += weight(block)
            if self._items_bytes >= _BATCH_BYTES:
                self._encode_items()

    def _encode_items(self) -> None:
        items, self._items, self._items_bytes = self._items, [], 0
        self._encode(items)

    def _encode(self, block: Block) -> None:
        if len(block):
            with rows_before(self.rows):
                batch, shape = encode(block, *self._declared)
            self._add_batch(batch, shape)

    def _add_batch(self, batch: pa.RecordBatch, shape: Shape) -> None:
        with rows_before(self.rows):
            self._admit(batch, shape)
            batch = conform(batch, self._schema)
        self.rows += len(batch)
        size = batch.nbytes
        if size >= _SMALLEST_WHOLE_BATCH:
            self._write_batches()
        self._batches.append(batch)
        self._batches_bytes += size
        if self._batches_bytes >= _SMALLEST_WHOLE_BATCH or len(self._batches) >= _MOST_HELD_BATCHES:
            self._write_batches()

    def _admit(self, batch: pa.RecordBatch, shape: Shape) -> None:
        """Widen the schema to hold `batch`. Files written before are mended at the end."""
        if self._schema is not None and shape != self._shape:
            raise RowConflict(
                0, None, f"it is a {shape}, but each row before it is a {self._shape}"
            )
        schema = batch.schema if self._schema is None else unify(self._schema, batch, shape)
        if self._schema is not None and not schema.equals(self._schema, check_metadata=True):
            self._close_file()
        self._schema, self._shape = schema, shape

    def _add_file(self, path: Path, info: FileInfo, shape: Shape) -> None:
        is_ours = path.parent == self._staging.folder
        try:
            batches = read_batches(path)
        except OSError as error:
            raise removed(path.parent, error) from error
        if info.size < _SMALLEST_KEPT_FILE:
            for batch in batches:
                self._add_batch(batch, shape)
            if is_ours:
                path.unlink(missing_ok=True)
            return
        self._close_file()
        for batch in batches:
            with rows_before(self.rows):
                self._admit(batch, shape)
            self.rows += len(batch)
        name = path.name if is_ours else _new_name()
        if is_ours:
            self._staging.files[name] = info
        else:
            self._staging.link(name, path, info)
        self._schemas[name] = batches[0].schema

    def _write_batches(self) -> None:
        batches, self._batches, self._batches_bytes = self._batches, [], 0
        if batches:
            self._file = self._file or ArrowFile(self._staging, _new_name(), self._schema)
            self._file.write(batches[0] if len(batches) == 1 else pa.concat_batches(batches))

    def _close_file(self) -> None:
        self._write_batches()
        if self._file:
            self._file.close()
            self._schemas[self._file.name], self._file = self._schema, None

    def finish(self) -> Written:
        self._encode_items()
        self._close_file()
        names, rows = [], 0
        for name, schema in self._schemas.items():
            if schema.equals(self._schema, check_metadata=True):
                names.append(name)
                continue
            path = self._staging.folder / name
            rows = sum(len(b) for n in names for b in read_batches(self._staging.folder / n))
            with ArrowFile(self._staging, _new_name(), self._schema) as widened:
                for batch in read_batches(path):
                    with rows_before(rows):
                        widened.write(conform(batch, self._schema))
                    rows += len(batch)
            names.append(widened.name)
            del self._staging.files[name]
            path.unlink()
        return Written(
            self._staging.folder, {n: self._staging.files[n] for n in names}, self._shape
        )

    def describe(self) -> None:
        """Finish, and say in the entry's record what its files hold."""
        written = self.finish()
        self._staging.meta.update(parts=list(written.files), shape=written.shape, rows=self.rows)

    def __enter__(self) -> "RowWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.abandon()


def _new_name() -> str:
    """Random, so that a reader never takes one build's file for another's of the same entry."""
    return f"rows-{os.urandom(8).hex()}.arrow"


def write_all(blocks: Iterable[Any], staging: Staging, declared: Declared) -> None:
    with RowWriter(staging, declared) as writer, progress.meter(staging.name, " rows") as advance:
        for block in blocks:
            before = writer.rows
            writer.add(block)
            advance(writer.rows - before)
        writer.describe()


def write_plan(plan: Plan, run: Run, staging: Staging, declared: Declared) -> None:
    # Workers on this machine write their rows themselves, and send back only the files' names.
    finish = functools.partial(_write_in_worker, staging.root, staging.folder, declared)
    blocks = plan.blocks(run, None if run.uses_cluster else finish)
    try:
        write_all(blocks, staging, declared)
    finally:
        getattr(blocks, "close", lambda: None)()  # stops the workers before their folder goes


def _write_in_worker(
    root: Path, folder: Path, declared: Declared, blocks: Iterable[Block]
) -> list[Written | RowConflict]:
    with RowWriter(Staging(root, folder), declared) as writer:
        try:
            for block in blocks:
                writer.add(block)
            return [writer.finish()]
        except RowConflict as conflict:
            return [conflict]  # only the receiver knows how many rows came before
