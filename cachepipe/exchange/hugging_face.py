"""A view as a `datasets.Dataset`.

`datasets` writes the results of its `map` beside a dataset's first file, and finds them again by
the dataset's fingerprint. So each dataset gets a file in the cache of `datasets`, and a fingerprint
of its content. That file holds the rows only if they are stored nowhere else.

Users' pickles name `_mapped_rows`.
"""

import os
import pickle
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.cast import brief, storable_type
from cachepipe.arrow.encode import for_others
from cachepipe.arrow.json_exchange import retyped, with_small_json
from cachepipe.arrow.json_text import type_fits_json
from cachepipe.arrow.schema import conform
from cachepipe.errors import CachepipeError
from cachepipe.exchange.batches import Batches, with_all_types
from cachepipe.exchange.libraries import imported
from cachepipe.keys import key_of
from cachepipe.store.entry import checksum_of
from cachepipe.table.checked import CheckedTable
from cachepipe.table.index import as_array
from cachepipe.table.view import View

_FILE_NAME = "rows.arrow"


def to_datasets(view: View) -> Any:
    datasets = imported("datasets", "to_datasets()")
    mapped = datasets.table.MemoryMappedTable
    if (shared := _shared(view)) is None:
        path = with_all_types(view, lambda rows: _stored(_schema_of(rows.schema), _converted(rows)))
        return datasets.Dataset(mapped.from_file(str(path)), fingerprint=path.parent.name)
    # `datasets` unpickles a table by opening its file and replaying the calls that were made on it.
    path = _stored(pa.schema([], {"rows": shared.key}), [])
    table = mapped.from_file(str(path), [("from_batches", (shared, shared.schema), {})])
    indices, fingerprint = None, path.parent.name
    if (chosen := _positions(view)) is not None:
        batch = pa.record_batch({"indices": types.arrow_numbers(chosen.astype(np.uint64))})
        path = _stored(batch.schema, [batch])
        indices, fingerprint = mapped.from_file(str(path)), key_of(fingerprint, path.parent.name)
    return datasets.Dataset(table, indices_table=indices, fingerprint=fingerprint)


class MappedRows:
    """All the rows of some cached tables. While it lives, `prune` passes over them."""

    def __init__(self, tables: list[Any], stored: pa.Schema) -> None:
        self._tables, self._stored = tables, stored
        self.schema = _schema_of(stored)
        # A function that draws random numbers may have made other rows under the same key.
        checksums = [list(source.checksums) for table in tables for source, _ in table.sources()]
        identities = [table.identity() for table in tables], checksums
        self.key = key_of(identities, self.schema.serialize().to_pybytes())
        self._batches = [b for table in tables for b in _converted(Batches(View.of(table), stored))]
        _in_use[self.key] = self

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return iter(self._batches)

    def __deepcopy__(self, memo: object) -> "MappedRows":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped_rows, (self.key, pickle.dumps((self._tables, self._stored)))


_in_use: "weakref.WeakValueDictionary[str, MappedRows]" = weakref.WeakValueDictionary()


def _mapped_rows(key: str, pickled: bytes) -> MappedRows:
    """A forked worker uses the mappings that it inherited, which outlive even a forced prune."""
    return _in_use.get(key) or MappedRows(*pickle.loads(pickled))


def _shared(view: View) -> MappedRows | None:
    """Return the rows of the view's tables, if `datasets` can read them where they are stored."""
    if view.known_names is None or view.streamed:
        return None
    for source, rows in (each for table in view.tables for each in table.sources()):
        if not (isinstance(source, CheckedTable) and isinstance(rows, range) and rows.step == 1):
            return None
    first, *others = (table.arrow(range(0)).schema.types for table in view.tables)
    kinds = (each for kind in first for each in types.walk(kind))
    if any(types.is_encoding(kind) or pa.types.is_map(kind) for kind in kinds):
        return None
    if any(own != first for own in others):
        return None
    schema = Batches(view).schema
    with suppress(ValueError):  # a row that the view leaves out may have no label
        return MappedRows(view.tables, schema)
    return None


def _positions(view: View) -> types.Array | None:
    """Return where the view's rows are among all those of its tables, or None if they are all."""
    starts = np.cumsum([0, *(table.length for table in view.tables)])
    if view.owners is None and isinstance(view.index, range) and view.index == range(starts[-1]):
        return None
    chosen = as_array(view.index) + (0 if view.owners is None else starts[view.owners])
    is_all = len(chosen) == starts[-1] and (chosen == np.arange(len(chosen))).all()
    return None if is_all else chosen


def _schema_of(stored: pa.Schema) -> pa.Schema:
    return with_small_json(for_others(_known_to_datasets(stored)))


def _converted(batches: Batches) -> Iterator[pa.RecordBatch]:
    schema = _known_to_datasets(batches.schema)
    for batch in batches:
        yield with_small_json(for_others(conform(batch, schema)))


def _known_to_datasets(schema: pa.Schema) -> pa.Schema:
    from datasets import Features

    schema = retyped(schema, lambda kind: _without_maps(storable_type(kind)))
    for field in for_others(schema):
        try:
            Features.from_arrow_schema(pa.schema([field]))
        except ValueError:
            raise CachepipeError(
                f"`datasets` has no feature for the column {field.name!r}, of the type "
                f"{brief(field.type)}. Convert its values in a map, such as to text, or leave it "
                f"out with drop_columns({field.name!r})."
            ) from None
    return pa.schema([field.with_nullable(True) for field in schema], schema.metadata)


def _without_maps(kind: pa.DataType) -> pa.DataType:
    """`datasets` has no maps, but gives the same dicts from JSON."""
    if pa.types.is_map(kind) and type_fits_json(kind):
        return types.JSON
    return types.with_children(kind, _without_maps)


def _stored(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Path:
    """Write a file as `datasets` does, into a folder that is named after the file's content."""
    from datasets import config

    home = Path(config.HF_DATASETS_CACHE, "cachepipe").absolute()
    unfinished = home / f"{os.urandom(8).hex()}.part"
    try:
        home.mkdir(parents=True, exist_ok=True)
        try:
            with pa.OSFile(str(unfinished), "wb") as file:
                with pa.ipc.new_stream(file, schema) as stream:
                    for batch in batches:
                        stream.write_batch(batch)
                os.fsync(file.fileno())
            folder = home / checksum_of(unfinished)
            folder.mkdir(exist_ok=True)
            return unfinished.replace(folder / _FILE_NAME)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        error.add_note(f"to_datasets() writes in {home}. HF_DATASETS_CACHE chooses another folder.")
        raise
