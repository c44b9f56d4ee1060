"""The origin of a pipe that starts from a Hugging Face `datasets.Dataset`.

Its fingerprint is never used. That may be random, and stays the same when a file is replaced.
"""

import bisect
import copy
import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from cachepipe.arrow import features, labels, types
from cachepipe.arrow.encode import KnownRows
from cachepipe.arrow.schema import empty_batch
from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen
from cachepipe.keys import Function, key_of
from cachepipe.plan.arrow_input import as_stored, digest_of, schema_identity
from cachepipe.plan.bind import Binder
from cachepipe.plan.origins import ArrowRows
from cachepipe.reads.digests import Stamp, has_stamp, stamps_of
from cachepipe.reads.hooks import calls_user_code, declared, watched
from cachepipe.sources import urls
from cachepipe.sources.local.files import FolderLedger
from cachepipe.table.parts import RowsOrBatch
from cachepipe.tracebacks import note_call

_BATCH_BYTES = 2**21
_BATCH_ROWS = 4096
_FEW_ROWS = 64  # if they may grow, as by their files or by decoding
_TABLE_FORMATS = (None, "arrow", "pandas", "polars")


@frozen
class DatasetsRows(ArrowRows):
    dataset: Any = None
    transform: Function | None = None
    stamps: tuple[tuple[str, Stamp], ...] = ()  # of the files whose digests are in the key

    keeps_state = True

    @classmethod
    def of(cls, dataset: Any) -> Self:
        transform = dataset.format["format_kwargs"].get("transform")
        # `set_format` changes a dataset in place.
        return cls(dataset=copy.copy(dataset), transform=transform and Function(transform))

    def __str__(self) -> str:
        return "a datasets.Dataset"

    def functions(self) -> list[Function]:
        return [self.transform] if self.transform else []

    def bind(self, binder: Binder) -> Self:
        dataset, transform = self.dataset, self.transform and self.transform.fixed()
        files, indices = _Files(binder), dataset._indices  # it has no public name
        stated = dataset.format
        options = transform or sorted((k, repr(v)) for k, v in stated["format_kwargs"].items())
        digest = key_of(
            _identity(dataset.data, files),
            None if indices is None else digest_of(_batches_of(indices.table)),
            schema_identity(dataset.features.arrow_schema),
            [stated["type"], options, self._shown_columns(), stated["columns"]],
            files.digests(sorted(set(self._named_files()))),
        )
        return replace(self, transform=transform, digest=digest, stamps=tuple(files.stamps))

    def pieces(self, *, is_peek: bool) -> Iterator[RowsOrBatch]:
        if self.dataset.format["type"] in _TABLE_FORMATS:
            schema = self._plain().features.arrow_schema
            yield as_stored(empty_batch(schema), str(self))
            for batch in self._batches():
                columns = [_with_bytes(column) for column in batch.columns]
                yield as_stored(pa.RecordBatch.from_arrays(columns, schema=schema), str(self))
        else:
            yield from self._formatted()
        for path, stamp in self.stamps:
            if not has_stamp(path, stamp):
                raise CachepipeError(f"{path} changed while it was being read. Run again.")

    def _shown_columns(self) -> list[str]:
        stated, names = self.dataset.format, self.dataset.column_names
        return [n for n in names if stated["output_all_columns"] or n in stated["columns"]]

    def _plain(self) -> Any:
        return self.dataset.with_format("arrow").select_columns(self._shown_columns())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        plain = self._plain()
        size = _BATCH_BYTES * plain.data.num_rows // (plain.data.nbytes + 1)
        has_files = any(map(features.holds_files, plain.data.schema.types))
        for table in plain.iter(max(min(size, _FEW_ROWS if has_files else _BATCH_ROWS), 1)):
            yield from table.combine_chunks().to_batches()

    def _named_files(self) -> Iterator[str]:
        """Yield the local files that the rows name in place of their bytes, as a folder's do."""
        data = self.dataset.data
        if names := [n for n in self._shown_columns() if any(map(_paths_in, data[n].chunks))]:
            for table in self._plain().select_columns(names).iter(_BATCH_ROWS):
                for chunk in (chunk for column in table.columns for chunk in column.chunks):
                    yield from filter(None, _paths_in(chunk))

    def _formatted(self) -> Iterator[KnownRows]:
        """Yield rows as a loop over the dataset gives them. Unchanged labels keep their names."""
        dataset = self.dataset
        schema = as_stored(empty_batch(dataset.features.arrow_schema), str(self)).schema
        named = list(filter(labels.has_names, schema))
        stored = dataset.with_format(None, [field.name for field in named])
        if self.transform:
            options = {name: dataset.format[name] for name in ("columns", "output_all_columns")}
            dataset = dataset.with_transform(partial(_transformed, self.transform.fn), **options)
        for start in range(0, len(dataset), _FEW_ROWS):
            positions = range(len(dataset))[start : start + _FEW_ROWS]
            rows = [dataset[position] for position in positions]
            given = stored[start : positions.stop] if named else {}
            kept = (f for f in named if _are_equal([r.get(f.name) for r in rows], given[f.name]))
            yield KnownRows(rows, None, {field.name: field for field in kept})


@calls_user_code
def _transformed(fn: Any, batch: dict[str, list[Any]]) -> Any:
    try:
        return watched(fn)(batch)
    except Exception as error:
        note_call(error, fn, "a row of a datasets.Dataset")
        raise


class _Files:
    """Gives the digests of local files. One that has not changed is not read again."""

    def __init__(self, binder: Binder) -> None:
        self._binder = binder
        self.stamps: list[tuple[str, Stamp]] = []

    def digests(self, paths: list[str]) -> list[str]:
        if not paths:
            return []
        paths, binder = list(map(os.path.abspath, paths)), self._binder
        stamps = [stamp for stamp in stamps_of(paths) if stamp]
        found = [""] * len(paths)
        if len(stamps) == len(paths):
            ledger = FolderLedger(
                binder.store, os.path.commonpath(list(map(os.path.dirname, paths)))
            )
            found = ledger.hashes(paths, stamps, may_write=binder.policy.may_write).digests
            binder.used.append(ledger.id)
        if not all(found):
            path = next((p for p in paths if not os.path.isfile(p)), paths[found.index("")])
            raise CachepipeError(
                f"A datasets.Dataset names the file {path}, which cannot be read. Put it back, or "
                "load that dataset again."
            )
        self.stamps += zip(paths, stamps, strict=True)
        return found


def _identity(table: Any, files: _Files) -> object:
    """Identify each block by its file and the calls made on it, or else by its content."""
    grid = getattr(table, "blocks", [[table]])
    mappings = _mappings()
    mapped = [block for row in grid for block in row if _is_still_mapped(block, mappings)]
    paths = sorted({block.path for block in mapped})
    digests, chosen = dict(zip(paths, files.digests(paths), strict=True)), set(map(id, mapped))

    def of(block: Any) -> object:
        if id(block) not in chosen:
            return digest_of(_batches_of(block.table.replace_schema_metadata(None)))
        calls = [call for call in block.replays if call[0] != "replace_schema_metadata"]
        return digests[block.path], pickle.dumps(calls, 5)

    return [list(map(of, row)) for row in grid]


def _batches_of(table: pa.Table) -> list[pa.RecordBatch]:
    return [empty_batch(table.schema.remove_metadata()), *table.to_batches(_BATCH_ROWS)]


def _mappings() -> list[tuple[int, int, str]]:
    """Return the start, the end and the file's present name for each of this process's mappings."""
    found = []
    with suppress(OSError), declared(), open("/proc/self/maps", "rb") as lines:
        for span, *_, name in (line.rstrip(b"\n").split(None, 5) for line in lines):
            start, end = (int(number, 16) for number in span.split(b"-"))
            found.append((start, end, os.fsdecode(name)))
    return found


def _is_still_mapped(block: Any, mappings: list[tuple[int, int, str]]) -> bool:
    """Whether the block reads the file that is now at its path, and not one that was replaced."""
    if not hasattr(block, "replays"):
        return False
    path = os.path.realpath(block.path)
    for column in block.table.columns:
        for buffer in filter(None, column.chunk(0).buffers() if column.num_chunks else ()):
            at = bisect.bisect_right(mappings, buffer.address, key=lambda each: each[0]) - 1
            if at >= 0 and buffer.address < mappings[at][1] and mappings[at][2] == path:
                return True
    return False


def _paths_in(array: pa.Array) -> list[str | None]:
    """Return, for each file of a column, its local path if the row lacks its bytes."""
    if not features.holds_files(array.type):
        return []
    data, paths = (array.flatten() if types.is_list(array.type) else array).flatten()
    if not data.null_count:
        return []
    pairs = zip(paths.to_pylist(), data.is_null().to_pylist(), strict=True)
    return [path if lacks and path and urls.is_local(path) else None for path, lacks in pairs]


def _with_bytes(array: pa.Array) -> pa.Array:
    """Read the files that a column names. Their folders are this machine's, and are left out."""
    if not any(paths := _paths_in(array)):
        return array
    values = array.to_pylist()
    files = [f for each in values for f in each or ()] if types.is_list(array.type) else values
    for file, path in zip(files, paths, strict=True):
        if path:
            with declared(), open(path, "rb") as opened:
                file.update(bytes=opened.read(), path=os.path.basename(path))
    return pa.array(values, array.type)


def _are_equal(values: list[Any], labels: list[int | None]) -> bool:
    """A format may give each label as an array or a tensor with no axes."""
    plain = [value.item() if getattr(value, "ndim", None) == 0 else value for value in values]
    return all(isinstance(value, int | None) for value in plain) and plain == labels
