"""Record batches written in order into Arrow files of a capped size."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from cachepipe.arrow.encodings import compact_batch, has_dictionary, is_encoded, size_of
from cachepipe.arrow.files import ArrowFile
from cachepipe.arrow.schema import conform
from cachepipe.arrow.types import any_special
from cachepipe.store import FileInfo, Staging

SMALLEST_WHOLE_BATCH = 2**19  # smaller ones are joined, as each costs time to open and to read
_MOST_HELD_BATCHES = 1024


class RowFile(NamedTuple):
    name: str
    info: FileInfo
    rows: int
    schema: pa.Schema


def same_schema(first: pa.Schema, second: pa.Schema) -> bool:
    # Plain equality ignores the metadata that tells lists, tuples and arrays apart.
    return bool(first.equals(second, check_metadata=True))


def same_fields(first: pa.Schema, second: pa.Schema) -> bool:
    return same_schema(first.remove_metadata(), second.remove_metadata())


def may_stay(file: pa.Schema, dataset: pa.Schema, *, is_first: bool) -> bool:
    """Whether a file can be part of the dataset as it is.

    A dataset's metadata is that of its first file. The others may keep their own, as pandas gives
    each Parquet file different metadata.
    """
    return same_schema(file, dataset) if is_first else same_fields(file, dataset)


class RowFiles:
    """A new file starts at `file_bytes`, and where the schema changes.

    An Arrow file has one dictionary for each column, but each batch brings its own. So batches with
    dictionaries are held until they fill a file, and are written as one.
    """

    def __init__(self, staging: Staging, file_bytes: int) -> None:
        self.staging, self.file_bytes = staging, file_bytes
        self.finished: list[RowFile] = []
        self._schema: pa.Schema | None = None
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._file: ArrowFile | None = None
        self._rows_in_file = 0
        self._whole_batch = min(SMALLEST_WHOLE_BATCH, file_bytes // 4)
        self._is_encoded = self._has_dictionary = False  # of the batches under `_schema`

    def add(self, batch: pa.RecordBatch) -> None:
        """Add a batch whole, so that its columns can be shared as arrays."""
        self._turn_to(batch.schema)
        if self._is_encoded:
            batch = compact_batch(batch)
        self._hold(batch, size_of(batch))

    def _hold(self, batch: pa.RecordBatch, size: int) -> None:
        enough = self.file_bytes if self._has_dictionary else self._whole_batch
        if size + self._held_bytes * self._has_dictionary >= enough:
            self._write_held()
        self._held.append(batch)
        self._held_bytes += size
        if self._held_bytes >= enough or len(self._held) >= _MOST_HELD_BATCHES:
            self._write_held()

    def add_as(self, batch: pa.RecordBatch, schema: pa.Schema) -> None:
        """Add a batch under wider types. If those make it outgrow a file, it is cut after all."""
        widened = conform(batch, schema)
        if widened is not batch and size_of(batch) <= self.file_bytes < size_of(widened):
            self.add_in_pieces(widened)
        else:
            self.add(widened)

    def add_in_pieces(self, batch: pa.RecordBatch) -> None:
        """Add a batch, halving it until each piece takes half a file at most, or is one row."""
        self._turn_to(batch.schema)
        size, most = size_of(batch), max(self.file_bytes // 2, 1)
        if self._is_encoded:  # halving would not end, as a slice shares all of its parent's text
            step = max(len(batch) * most // max(size, 1), 1)
            for start in range(0, len(batch), step):
                self.add(batch[start : start + step])
        elif len(batch) == 1 or size <= most:
            self._hold(batch, size)
        else:
            self.add_in_pieces(batch[: len(batch) // 2])
            self.add_in_pieces(batch[len(batch) // 2 :])

    def adopt(self, folder: Path, file: RowFile) -> None:
        """Take a finished file as it is. One from another folder is linked."""
        self.end_file()
        if folder == self.staging.folder:
            self.staging.files[file.name] = file.info
        else:
            source, file = folder / file.name, file._replace(name=_new_name())
            self.staging.link(file.name, source, file.info)
        self.finished.append(file)

    def take_unwritten(self) -> list[pa.RecordBatch]:
        """If no file was started, give up the batches that were added. Otherwise return none."""
        if self._file or self.finished or self._is_encoded:
            return []
        held, self._held, self._held_bytes = self._held, [], 0
        return held

    def end_file(self) -> None:
        self._write_held()
        self._close_file()

    def facts(self) -> dict[str, Any]:
        """End the last file, and return what an entry's record says of them all."""
        self.end_file()
        counts = [file.rows for file in self.finished]
        return {
            "parts": [file.name for file in self.finished],
            "part_rows": counts,
            "rows": sum(counts),
        }

    def _turn_to(self, schema: pa.Schema) -> None:
        if self._schema is None or not same_schema(schema, self._schema):
            if self._schema is not None:
                self.end_file()
            self._schema = schema
            self._is_encoded = any_special(schema, is_encoded)
            self._has_dictionary = self._is_encoded and has_dictionary(schema)

    def _write_held(self) -> None:
        held, size, self._held, self._held_bytes = self._held, self._held_bytes, [], 0
        if not held:
            return
        if self._has_dictionary:
            self._write_own_files(held)
            return
        if self._file and self._file.size + size > self.file_bytes:
            self._close_file()
        self._write(_joined(held))

    def _write_own_files(self, batches: list[pa.RecordBatch]) -> None:
        try:
            batch = _joined(batches)
        except pa.ArrowInvalid:  # together they have more words than their codes can number
            self._write_own_files(batches[: len(batches) // 2])
            self._write_own_files(batches[len(batches) // 2 :])
        else:
            self._write(batch)
            self._close_file()

    def _write(self, batch: pa.RecordBatch) -> None:
        self._file = self._file or ArrowFile(self.staging, _new_name(), batch.schema)
        self._file.write(batch)
        self._rows_in_file += len(batch)

    def _close_file(self) -> None:
        if file := self._file:
            file.close()
            info = self.staging.files[file.name]
            self.finished.append(RowFile(file.name, info, self._rows_in_file, file.schema))
            self._file, self._rows_in_file = None, 0

    def __enter__(self) -> "RowFiles":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.abandon()


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _new_name() -> str:
    """Random, so that a reader never takes one build's file for another's of the same entry."""
    return f"rows-{os.urandom(8).hex()}.arrow"
